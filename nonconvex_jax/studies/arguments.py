"""Checking the arguments that the public calls share, and filling in those that a landscape brings."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from nonconvex_jax import backends
from nonconvex_jax.backends import settings
from nonconvex_jax.backends.devices import checked, mesh_of, on_mesh_of, placed
from nonconvex_jax.core import checks
from nonconvex_jax.engine.experiment import Request
from nonconvex_jax.engine.source import Source, make_source
from nonconvex_jax.landscapes import Landscape
from nonconvex_jax.methods import Method, MethodLike, as_method, gd
from nonconvex_jax.problem import Definition, Objective
from nonconvex_jax.problem.data import Arguments
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.problem.layout import Layout


@contextlib.contextmanager
def on_devices(devices: Any) -> Iterator[None]:
    """Our JAX settings, with the first of those devices as the default."""
    with placed(None if devices is None else checked(devices)[0]), settings.ours():
        yield


def make_request(
    objective: Objective,
    method: MethodLike | None,
    *,
    starts: Any,
    num_starts: int | None,
    key: Any,
    args: Any,
    has_aux: bool,
    space: SpaceLike,
    grad_tol: float | None,
    max_steps: int,
    length_scale: float | None,
    backend: str,
    num_lanes: int | None = None,
    devices: Any = None,
    shared: bool = False,
) -> Request:
    """Check every argument. Call it under `settings.ours`."""
    method, key = method_of(objective, method), checks.prng_key(key)
    arguments = Arguments(args_of(objective, args), key)
    is_counted = num_starts is not None or arguments.num_rows is not None
    source = make_source(starts_of(objective, starts), key, arguments, is_counted)
    definition = define(objective, source.layout, arguments, space, has_aux)
    spans_mesh = mesh_of((definition.problem, source.samplers)) is not None
    return Request(
        definition,
        method,
        source,
        num_starts=_number_of_starts(source, num_starts, arguments.num_rows),
        grad_tol=checks.optional_positive("grad_tol", grad_tol, zero_ok=True),
        max_steps=checks.count("max_steps", max_steps, least=0, most=2**31 - 1024),
        length_scale=checks.optional_positive("length_scale", length_scale),
        backend=checks.choice("backend", backend, backends.CHOICES),
        num_lanes=None if num_lanes is None else checks.count("num_lanes", num_lanes, most=2**24),
        devices=checked(devices)[: 1 if spans_mesh else None],  # Then one program runs on all of its devices.
        shared=shared and jax.process_count() > 1,
    )


def define(objective: Objective, layout: Layout, args: Any, space: SpaceLike, has_aux: bool) -> Definition:
    """Trace an objective that is to be judged."""
    definition = Definition(objective, layout, args_of(objective, args), space_of(objective, space), has_aux)
    with on_mesh_of(definition.problem):
        definition = definition.differentiable()
        definition.check_periods()
    _ = definition.aux  # Traced now, while the objective is as the caller left it.
    return definition


def method_of(objective: Objective, method: MethodLike | None) -> Method:
    if method is None and isinstance(objective, Landscape):
        method = objective.method
    return as_method(gd() if method is None else method)


def args_of(objective: Objective, args: Any) -> Any:
    is_left_out = isinstance(objective, Landscape) and isinstance(args, tuple) and not args
    return jax.tree.map(checks.off_mesh, objective.args if is_left_out else args)  # type: ignore[attr-defined]


def space_of(objective: Objective, space: SpaceLike) -> SpaceLike:
    return objective.space if isinstance(objective, Landscape) and space is None else space


def starts_of(objective: Objective, starts: Any) -> Any:
    if starts is None and isinstance(objective, Landscape):
        starts = objective.starts
    if starts is None:
        raise TypeError(
            "starts is missing; pass a sampler such as normal((2,)), a function of a key, or points."
        )
    return starts


def _number_of_starts(source: Source, num_starts: int | None, num_rows: int | None) -> int:
    """By default, one for each of the rows of data that are given."""
    count = _number_asked(source, num_rows if num_starts is None and source.points is None else num_starts)
    if num_rows is not None and count > num_rows:
        raise ValueError(
            f"there are {count:,} starts, but per_run has {num_rows:,} rows; pass a row for each start, or a "
            "function of a key."
        )
    return count


def _number_asked(source: Source, num_starts: int | None) -> int:
    if source.points is None:
        if num_starts is None:
            raise TypeError("num_starts is missing; pass the number of starts to draw, such as 10_000.")
        return checks.count("num_starts", num_starts, most=2**60)
    if num_starts is not None and checks.count("num_starts", num_starts) != len(source.points):
        raise ValueError(
            f"num_starts is {num_starts}, but starts holds {len(source.points)} points on its leading axis; "
            "leave num_starts out, or pass a sampler."
        )
    return len(source.points)
