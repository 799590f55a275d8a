"""`sweep`."""

import inspect
import itertools
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.results.study import Study
from nonconvex_jax.results.sweep import Sweep


def sweep(
    build: Callable[..., Study],
    values: Iterable[Any] | Mapping[str, Iterable[Any]],
    *,
    name: str | None = None,
) -> Sweep:
    """Run `build(value)` for each value, or `build(**cell)` for each cell of a grid, and collect the rates.

    Only the first study compiles, if the values change only numbers: those of a method or a sampler,
    `grad_tol`, `max_steps`, `key` or `args`. With one key, all the studies share their random draws.

    Args:
        build: A function from a value, or from one keyword for each axis of a grid, to a `Study`.
        values: Numbers, or anything else, such as data sets. For a grid, a dict with a list for each axis.
        name: What the values are, for tables and axes. By default, the name of `build`'s argument.
    """
    if not callable(build):
        raise TypeError(f"build is {reprlib.repr(build)}; pass a function from a value to a Study.")
    if not isinstance(values, Mapping):
        values = _listed("values", values)
        label = _argument_name(build) if name is None else str(name)
        return Sweep(label, values, tuple(_checked(build(value)) for value in values))
    if not values or not all(isinstance(axis, str) for axis in values):
        raise TypeError(f"values is {reprlib.repr(values)}; pass a dict from build's keywords to lists.")
    axes = {axis: _listed(f"values[{axis!r}]", listed) for axis, listed in values.items()}
    cells = tuple(itertools.product(*axes.values()))
    studies = tuple(_checked(build(**dict(zip(axes, cell)))) for cell in cells)
    label = ", ".join(axes) if name is None else str(name)
    if len(axes) == 1:
        return Sweep(label, tuple(value for (value,) in cells), studies)
    return Sweep(label, cells, studies, axes)


def _listed(name: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, str) or not np.iterable(values):
        raise TypeError(f"{name} is {reprlib.repr(values)}; pass a list, such as [0.01, 0.1].")
    values = tuple(
        v.item() if isinstance(v, np.generic | np.ndarray | jax.Array) and _is_number(v) else v
        for v in values
    )
    if not values:
        raise ValueError(f"{name} is empty; pass at least one value.")
    return values


def _checked(study: Any) -> Study:
    if not isinstance(study, Study):
        raise TypeError(f"build returns {type(study).__name__}; return the Study that run_study gives.")
    return study


def _is_number(array: Any) -> bool:
    return array.ndim == 0 and not checks.is_key(array)


def _argument_name(function: Callable[..., Any]) -> str:
    try:
        return next(iter(inspect.signature(function).parameters), "value")
    except ValueError:  # Some built-in callables have no signature.
        return "value"
