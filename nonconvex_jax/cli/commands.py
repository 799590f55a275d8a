"""What each command does."""

import argparse
import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import nonconvex_jax as ncj
from nonconvex_jax.cli import inputs, outputs
from nonconvex_jax.cli.parser import make_parser

_SWEPT_OPTIONS = ("scale", "grad_tol", "max_steps", "key", "num_starts")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Any failure is one line on standard error, and a non-zero exit status."""
    options = make_parser().parse_args(argv)
    try:
        if options.command == "list":
            print(_list(), flush=True)
        elif options.command == "report":
            outputs.show(ncj.load(options.file), options)
        else:
            _run(options)
    except KeyboardInterrupt:
        print("nonconvex-jax: interrupted", file=sys.stderr, flush=True)
        os._exit(130)  # A normal exit would wait for a compilation that cannot be interrupted.
    except BrokenPipeError:  # The reader has seen enough, as `head` does. Python would flush again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if getattr(options, "traceback", False):
            raise
        kind = "" if type(error) in (ValueError, TypeError) else f"{type(error).__name__}: "
        cause = str(error).strip().partition("\n")[0]
        print(f"nonconvex-jax: error: {kind}{cause}", file=sys.stderr)
        return 1
    return 0


def _run(options: argparse.Namespace) -> None:
    import jax

    if options.float64:
        jax.config.update("jax_enable_x64", True)  # The command owns its process.
    save, draw = outputs.saver(options), outputs.artist(options)
    commands = {"study": _study, "compare": _compare, "sweep": _sweep, "explore": _explore}
    try:
        # What the user's file prints must not end up inside the JSON.
        with contextlib.redirect_stdout(sys.stderr):
            result = commands[options.command](options)
    except ncj.Interrupted as error:
        if options.command in ("study", "explore") and error.study is not None:
            outputs.show(error.study, options)
            save(error.study)
        raise
    try:
        outputs.show(result, options, with_points=getattr(options, "points", False))
    finally:  # A closed pipe must not lose the runs.
        save(result)
    draw(result)


def _study(options: argparse.Namespace) -> Any:
    if options.group_by and not options.points:
        raise ValueError("--group-by is given, but --points is missing; add --points.")
    if options.rare is not None:
        return _rare(options)
    objective = inputs.objective(options)
    keywords = inputs.study_keywords(objective, options) | {
        "keep": options.keep,
        "checkpoint": options.checkpoint,
    }
    return ncj.run_study(objective, inputs.method(options.method, options), **keywords)


def _rare(options: argparse.Namespace) -> Any:
    defaults = make_parser().parse_args(["study", "TARGET"])
    for name in ("num_starts", "points", "keep", "checkpoint", "save", "picture"):
        if getattr(options, name) != getattr(defaults, name):
            raise ValueError(f"--{name.replace('_', '-')} does not apply with --rare; leave it out.")
    if options.grad_tol is None:
        raise ValueError("--grad-tol is missing; --rare needs the tolerance of a stop, such as 1e-6.")
    objective = inputs.objective(options)
    keywords = inputs.study_keywords(objective, options) | {"num_runs": options.rare}
    del keywords["num_starts"]
    return ncj.rare_rate(objective, inputs.method(options.method, options), **keywords)


def _explore(options: argparse.Namespace) -> Any:
    objective = inputs.objective(options)
    return ncj.explore(
        objective,
        max_index=options.max_index,
        max_searches=options.max_searches,
        invariant=(lambda params: 0) if options.group_by else None,  # The value alone is left.
        **inputs.problem_keywords(objective, options),
    )


def _compare(options: argparse.Namespace) -> Any:
    methods = {}
    for name, settings in options.method or [("gd", {}), ("perturbed_gd", {})]:
        label = name + ":" * bool(settings) + ",".join(f"{key}={value}" for key, value in settings.items())
        if label in methods:
            raise ValueError(f"--method is {label!r} twice; tell them apart, as in {name}:step_size=0.1.")
        methods[label] = inputs.method((name, settings), options)
    objective = inputs.objective(options)
    return ncj.compare(objective, methods, **inputs.study_keywords(objective, options))


def _sweep(options: argparse.Namespace) -> Any:
    name = options.over
    shared = None if name.startswith("with.") else inputs.objective(options)

    def arguments(value: float) -> tuple[Any, Any, dict[str, Any]]:
        varied, choice = argparse.Namespace(**vars(options)), options.method
        if shared is None:
            varied.options = [*options.options, (name.removeprefix("with."), value)]
        elif name in _SWEPT_OPTIONS:
            if not value >= 0:
                raise ValueError(f"--values holds {value}; pass values of {name} that are zero or more.")
            setattr(varied, name, value)
        else:
            method, settings = choice or ("gd", {})
            choice = method, settings | {name: value}
        objective = inputs.objective(varied) if shared is None else shared
        return objective, inputs.method(choice, varied), inputs.study_keywords(objective, varied)

    prepared = {value: arguments(value) for value in options.values}  # A bad value fails before any run.

    def build(value: float) -> Any:
        objective, method, keywords = prepared[value]
        return ncj.run_study(objective, method, **keywords)

    return ncj.sweep(build, options.values, name=name.removeprefix("with."))


def _list() -> str:
    def section(title: str, catalogue: dict[str, Callable[..., Any]]) -> str:
        width = max(map(len, catalogue))
        summaries = {
            name: (inspect.getdoc(build) or "").partition("\n")[0] for name, build in catalogue.items()
        }
        return "\n".join([title, *(f"  {name:{width}}  {summary}" for name, summary in summaries.items())])

    landscapes = section("Landscapes:", ncj.landscapes.CATALOGUE)
    return landscapes + "\n\n" + section("Methods, besides optax's:", ncj.methods.CATALOGUE)
