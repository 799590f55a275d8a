"""The restart heuristic: run from a fixed start and from random ones, and keep the best end."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.records import PyTree, put_rows
from nonconvex_jax.engine.source import make_source
from nonconvex_jax.methods import MethodLike
from nonconvex_jax.problem import Objective
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.problem.starts import given_points, is_drawn, stack_of_one
from nonconvex_jax.results.single import Result
from nonconvex_jax.results.study import Study
from nonconvex_jax.studies.arguments import make_request, on_devices, starts_of
from nonconvex_jax.studies.driver.loop import run_request
from nonconvex_jax.studies.driver.origin import BestOf
from nonconvex_jax.studies.driver.sinks import EveryRun


def restart(
    objective: Objective,
    params: PyTree,
    method: MethodLike | None = None,
    *,
    starts: Any = None,
    num_restarts: int = 1,
    key: Any = 0,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
    grad_tol: float | None = None,
    max_steps: int = 10_000,
    progress: bool | None = None,
    length_scale: float | None = None,
    num_lanes: int | None = None,
    devices: Any = None,
    backend: str = "auto",
) -> Result:
    """Run a method from `params` and from a random start, and return the run that ends lower.

    This is one trial of `restart_study`, and takes the same options.

    >>> import nonconvex_jax as ncj
    >>> result = restart(lambda w: (w**2 - 1) ** 2, 0.0, starts=ncj.normal(()))  # 0 is a maximum.
    >>> result.outcome.name
    'MINIMUM'
    """
    return restart_study(
        objective, params, method, starts=starts, num_starts=1, num_restarts=num_restarts, key=key, args=args,
        has_aux=has_aux, space=space, grad_tol=grad_tol, max_steps=max_steps, progress=progress,
        length_scale=length_scale, num_lanes=num_lanes, devices=devices, backend=backend,
    ).result(0)  # fmt: skip


def restart_study(
    objective: Objective,
    params: PyTree,
    method: MethodLike | None = None,
    *,
    starts: Any = None,
    num_starts: int,
    num_restarts: int = 1,
    key: Any = 0,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
    grad_tol: float | None = None,
    max_steps: int = 10_000,
    progress: bool | None = None,
    length_scale: float | None = None,
    num_lanes: int | None = None,
    devices: Any = None,
    backend: str = "auto",
) -> Study:
    """Many independent trials of `restart`, to measure how often it succeeds.

    Each row is the best run of one trial: the one with the lowest value, among those that did not diverge if
    there are any. Ties go to the earlier run. `num_steps` and the counters are totals over the trial, and
    `counters["best_run"]` is 0 where the fixed start won and j where restart j did. Defaults are measured
    apart for the fixed start and the random ones; the report shows the latter.

    Args:
        params: The fixed start.
        starts: A sampler, or a function from a key to parameters. A `Landscape` brings its own.
        num_starts: The number of trials.
        num_restarts: The random starts in each trial. The first are those of `run_study` with this `key`.

    The other arguments are those of `run_study`.
    """
    num_restarts = checks.count("num_restarts", num_restarts)
    if not is_drawn(starts := starts_of(objective, starts)):
        raise TypeError(
            "starts is a set of points; pass a sampler such as normal((2,)), or a function of a key."
        )
    with on_devices(devices):
        request = make_request(
            objective, method, starts=starts, num_starts=num_starts, key=key, args=args, has_aux=has_aux,
            space=space, grad_tol=grad_tol, max_steps=max_steps, length_scale=length_scale,
            num_lanes=num_lanes, devices=devices, shared=devices is None, backend=backend,
        )  # fmt: skip
        # The fixed start is run in every trial, since a method may have noise of its own.
        samplers = [_constant_sampler(params, request.source.layout), *[starts] * num_restarts]
        key, arguments = request.source.key, request.definition.arguments
        sources = (  # All runs of a trial have the same data.
            dataclasses.replace(make_source(sampler, _key_of(key, n), arguments), data_key=key)
            for n, sampler in enumerate(samplers)
        )
        best = _best_of(
            run_request(dataclasses.replace(request, source=s), EveryRun, progress) for s in sources
        )
    label = f"the best of a fixed start and {num_restarts} random, by {best.settings.method}"
    return dataclasses.replace(best, settings=dataclasses.replace(best.settings, method=label))


def _key_of(key: jax.Array, number: int) -> jax.Array:
    """Starts fold in their numbers from 0 upwards, so the keys of a trial's runs count down from the top."""
    return key if number == 1 else jax.random.fold_in(key, np.uint32(2**32 - 1 - number))


def _constant_sampler(params: PyTree, drawn: Layout) -> Callable[[jax.Array], PyTree]:
    """The fixed start as a sampler, in the float width of the random ones."""
    given, rows = given_points("params", stack_of_one("params", params))
    checks.shaped_like("params", given.example(), "the starts", drawn.example())
    return lambda key: drawn.unflatten(rows[0].astype(drawn.dtype))


def _best_of(studies: Iterator[Study]) -> Study:
    """Row by row, the best of those runs, at the cost of them all."""
    best = next(studies)
    origins: list[Any] = [best.origin]
    winner, own_steps = np.zeros(best.num_starts, np.int32), best.num_steps
    for number, new in enumerate(studies, 1):
        wins = _score(new) < _score(best)
        winner[wins], own_steps = number, np.where(wins, new.num_steps, own_steps)
        columns = best.columns(np.arange(best.num_starts))
        put_rows(columns, wins, new.columns(wins))
        counters = {name: best.counters[name] + counts for name, counts in new.counters.items()}
        best = dataclasses.replace(
            Study.from_columns(columns, new.schema),
            num_steps=best.num_steps + new.num_steps,
            counters=counters,
        )
        origins.append(new.origin)
    origin = BestOf(**vars(origins[-1]), origins=tuple(origins), winner=winner, num_steps=own_steps)
    return dataclasses.replace(best, counters=best.counters | {"best_run": winner}, origin=origin)


def _score(study: Study) -> np.ndarray:
    return np.where(study.mask(Outcome.DIVERGED) | np.isnan(study.value), np.inf, study.value)
