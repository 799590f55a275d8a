"""From the command's options to the arguments of the public calls."""

import argparse
import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nonconvex_jax as ncj


def study_keywords(objective: Any, options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `run_study`."""
    return problem_keywords(objective, options) | {"grad_tol": options.grad_tol}


def problem_keywords(objective: Any, options: argparse.Namespace) -> dict[str, Any]:
    """Those that `explore` takes too."""
    starts, count = _starts(objective, options), options.num_starts
    if count is None and (starts is not None or _is_endless(objective)):
        count = options.default_starts
    shared = {name: getattr(options, name) for name in ("key", "max_steps", "has_aux", "backend")}
    return {"starts": starts, "num_starts": count, "space": _space(options), **shared}


def _is_endless(landscape: Any) -> bool:
    """Whether neither given points nor given rows of data set its number of starts."""
    import jax

    from nonconvex_jax.problem.data import Arguments
    from nonconvex_jax.problem.starts import is_drawn

    return is_drawn(landscape.starts) and Arguments(landscape.args, jax.random.key(0)).num_rows is None


def _starts(objective: Any, options: argparse.Namespace) -> Any:
    """None for a landscape's own."""
    like = options.shape
    if options.scale is not None and options.uniform is not None:
        raise ValueError("--scale and --uniform are both given; leave one out.")
    if isinstance(objective, ncj.Landscape):
        if like is not None:
            raise ValueError("--shape is given, but a landscape has its own; leave it out, or use --with.")
        if options.scale is None and options.uniform is None:
            return None
        like = _example_of(objective)
    elif like is None:
        raise ValueError(
            f"--shape is missing; give the shape of the parameters of {options.target}, such as 2; or "
            "name a Landscape, for a tree of parameters or for data."
        )
    if options.uniform is not None:
        return ncj.uniform(like, *options.uniform)
    return ncj.normal(like, 1.0 if options.scale is None else options.scale)


def _example_of(landscape: Any) -> Any:
    import jax

    from nonconvex_jax.engine.source import make_source
    from nonconvex_jax.problem.data import Arguments

    key = jax.random.key(0)
    return make_source(landscape.starts, key, Arguments(landscape.args, key)).layout.example()


def _space(options: argparse.Namespace) -> Any:
    if options.space is None:
        return options.sphere and ncj.Sphere(-1 if options.sphere == "rows" else None)
    if options.sphere:
        raise ValueError("--space and --sphere are both given; leave one out.")
    forms: dict[tuple[str, int], Callable[..., Any]] = {
        ("box", 2): ncj.Box, ("simplex", 0): ncj.Simplex, ("stiefel", 0): ncj.Stiefel,
        ("torus", 0): ncj.Torus, ("torus", 1): ncj.Torus,
        ("sphere", 0): ncj.Sphere, ("sphere", 1): functools.partial(ncj.Sphere, None),
    }  # fmt: skip
    name, _, text = options.space.partition(":")
    try:
        numbers = [float(number) for number in text.split(",") if text]
        make = forms[name, len(numbers)]
    except (KeyError, ValueError):
        raise ValueError(
            f"--space is {options.space!r}; pass one such as box:0,inf, simplex, stiefel, torus or sphere:2."
        ) from None
    return make(*numbers)


def objective(options: argparse.Namespace) -> Any:
    target, settings = options.target, dict(options.options)
    file, colon, name = target.rpartition(":")
    if not colon:
        catalogue = ncj.landscapes.CATALOGUE
        if name.replace("-", "_") not in catalogue:
            raise ValueError(
                f"TARGET is {target!r}; pass file.py:function, or one of {', '.join(catalogue)}."
            )
        return _build(catalogue[name.replace("-", "_")], settings)
    if settings:
        raise ValueError(f"--with is given, but {target} is not a built-in landscape; leave it out.")
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location("_nonconvex_jax_target", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ValueError(f"TARGET names {file!r}, which is not a Python file; pass file.py:function.")
    sys.path.insert(0, str(path.parent))  # As for a script, its neighbours can be imported.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise ValueError(f"TARGET names {name!r}, which {file} does not define; pass file.py:function.")
    return getattr(module, name)


def method(choice: tuple[str, dict[str, Any]] | None, options: argparse.Namespace) -> Any:
    """The method of one --method. Its own settings override --set, which overrides --step-size."""
    import optax

    name, own = choice or ("gd", {})
    settings = (
        ({} if options.step_size is None else {"step_size": options.step_size}) | dict(options.set) | own
    )
    if choice is None and not settings:
        return None
    if name in ncj.methods.CATALOGUE:
        return _build(ncj.methods.CATALOGUE[name], settings)
    factory = getattr(optax, name, None)
    parameters = inspect.signature(factory).parameters if inspect.isfunction(factory) else {}
    if factory is None or "learning_rate" not in parameters:
        ours = ", ".join(ncj.methods.CATALOGUE)
        raise ValueError(f"--method is {name!r}; pass one of {ours}, or an optax optimizer such as adam.")
    if "step_size" in settings:
        settings.setdefault("learning_rate", settings.pop("step_size"))
    elif parameters["learning_rate"].default is inspect.Parameter.empty and "learning_rate" not in settings:
        raise ValueError(f"--step-size is missing; give the learning rate of {name}, such as 0.01.")
    if "key" in parameters:
        settings.setdefault("key", 0)  # Each start mixes in its own.
    _check_names(factory, settings)
    return ncj.from_optax(factory, **settings)


def _build(factory: Callable[..., Any], settings: dict[str, Any]) -> Any:
    _check_names(factory, settings)
    return factory(**settings)


def _check_names(factory: Callable[..., Any], settings: dict[str, Any]) -> None:
    known = inspect.signature(factory).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        return
    for name in settings:
        if name not in known:
            remedy = f"pass one of {', '.join(known)}" if known else "it has none"
            raise ValueError(f"{name} is not a setting of {factory.__name__}; {remedy}.")
