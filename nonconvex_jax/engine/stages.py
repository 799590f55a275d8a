"""The way of a chunk through a study. Each stage is a function of the experiment and the chunk so far."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from nonconvex_jax import verdicts
from nonconvex_jax.backends import Tiling, pool, transfers
from nonconvex_jax.backends.pool import Heartbeat
from nonconvex_jax.core.codes import Reason, Status
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import PyTree, put_rows, pytree
from nonconvex_jax.engine import descent, twins
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.engine.source import Ids, take_ids
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.methods import Method
from nonconvex_jax.methods.watcher import Watcher
from nonconvex_jax.problem import Point, Problem


def unwatched(num_finished: int) -> None:
    """The heartbeat of work that no one follows."""


def run_chunk(
    experiment: Experiment, ids: Ids, heartbeat: Heartbeat = unwatched, num_examples: int | None = None
) -> Chunk:
    """Take those starts through every stage. There may be as many as the plan's capacity.

    Past `num_examples` clear minima, any that end at the same point as an earlier one are only counted.
    """

    def uncounted(_: int) -> None:
        heartbeat(0)

    chunk = draw(experiment, ids)
    chunk = descend(experiment, chunk, heartbeat)
    chunk = judge(experiment, chunk, uncounted, num_examples)
    chunk = run_on(experiment, chunk, uncounted)
    return finish(experiment, blame_rounding(experiment, chunk, uncounted))


def draw(experiment: Experiment, ids: Ids) -> Chunk:
    return Chunk(ids, *experiment.source.on_device(experiment.problem, experiment.plan.tiling, ids))


def descend(experiment: Experiment, chunk: Chunk, heartbeat: Heartbeat = unwatched) -> Chunk:
    ends = pool.run(*pool_arguments(experiment, chunk), heartbeat)
    return chunk._replace(
        params=ends.params,
        counters=ends.counters,
        cloud=ends.cloud,
        chatter=ends.chatter,
        **descent.decode(ends.codes),
    )


def judge(
    experiment: Experiment, chunk: Chunk, heartbeat: Heartbeat = unwatched, num_examples: int | None = None
) -> Chunk:
    """The chunk that this returns is on the host."""
    context = dataclasses.replace(experiment.context, heartbeat=lambda: heartbeat(0))
    if chunk.cloud is None:
        return _judge_ends(context, chunk, num_examples)
    radius = transfers.fetch(chunk.cloud.radius, len(chunk.ids))
    if radius.any():
        return _judge_clouds_first(context, chunk, radius)
    judged = _judge_ends(context, chunk, num_examples)
    return judged._replace(cloud_radius=np.zeros(len(judged.ids), radius.dtype))


def _judge_clouds_first(context: verdicts.Context, chunk: Chunk, radius: np.ndarray) -> Chunk:
    count, rows = len(chunk.ids), np.flatnonzero(radius)
    some = chunk.only(rows)
    hovering, found = verdicts.judge_clouds(context, some.journeys, some.cloud)
    hovers, findings, is_stray = (
        np.zeros(count, bool),
        Findings.blank(count, radius.dtype),
        np.zeros(count, bool),
    )
    hovers[rows[hovering]] = True
    put_rows(findings, hovers, found)
    if not hovers.all():
        rest = chunk.only(np.flatnonzero(~hovers))
        put_rows(
            (findings, is_stray), ~hovers, verdicts.judge_last_iterates(context, rest.journeys, rest.cloud)
        )
    return chunk.on_host()._replace(findings=findings, is_stray=is_stray, cloud_radius=radius * hovers)


def _judge_ends(context: verdicts.Context, chunk: Chunk, num_examples: int | None) -> Chunk:
    seen = verdicts.screen(context, chunk.journeys, len(chunk.ids))
    if num_examples is not None and len(chunk.ids) > 2 * num_examples and seen.certificate is not None:
        rows, left = twins.leave(chunk, seen.certificate, num_examples)
        chunk, seen = chunk.only(rows)._replace(twins=left), transfers.fetch_rows(seen, rows)
    findings, is_stray = verdicts.judge_ends(context, chunk.journeys, len(chunk.ids), seen)
    return chunk.on_host()._replace(findings=findings, is_stray=is_stray)


def run_on(experiment: Experiment, chunk: Chunk, heartbeat: Heartbeat = unwatched) -> Chunk:
    """A run that settled anywhere but at a minimum may only have been passing slowly.

    It is run again, until it can move no more.
    """
    rows = np.flatnonzero(~chunk.findings.is_minimum)
    rows = rows[chunk.status[rows] == Status.SETTLED.value]
    if not len(rows):
        return chunk
    patient = experiment.with_stop(may_settle=False)
    again = descend(patient, draw(patient, take_ids(chunk.ids, rows)), heartbeat)
    return chunk.with_rows(rows, judge(patient, again, heartbeat))


def blame_rounding(experiment: Experiment, chunk: Chunk, heartbeat: Heartbeat = unwatched) -> Chunk:
    """Name the saddles at which rounding alone holds a run."""
    rows = np.flatnonzero(chunk.is_stray)
    rows = rows[chunk.status[rows] == Status.STALLED.value]
    if not len(rows):
        return chunk
    # A gradient that is left over would move the run, but for rounding. One of zero may have underflowed.
    is_held = chunk.findings.grad_norm[rows] > 1e6 * np.finfo(chunk.params.dtype).tiny
    if len(unsure := rows[~is_held]):
        is_held[~is_held] = _stay_stuck(
            experiment, take_ids(chunk.ids, unsure), chunk.params[unsure], heartbeat
        )
    reason = chunk.findings.reason.copy()
    reason[rows[is_held]] = Reason.HELD_BY_ROUNDING
    return chunk._replace(findings=chunk.findings._replace(reason=reason))


def finish(experiment: Experiment, chunk: Chunk) -> Chunk:
    """Periodic coordinates are wrapped only now, so that all before sees journeys with no jumps."""
    geometry = experiment.problem.geometry
    with np.errstate(invalid="ignore"):
        num_active = geometry.num_active(chunk.params) if geometry.is_bounded else None
    return chunk._replace(params=geometry.wrapped(chunk.params), num_active=num_active)


def starts(experiment: Experiment, ids: Ids) -> np.ndarray:
    """What `draw` gives, for any number of starts, on the host."""
    return experiment.source.on_host(experiment.problem, experiment.plan.tiling, ids)


def data(experiment: Experiment, ids: Ids) -> list[np.ndarray] | None:
    """The same for the runs' own data, if they have any."""
    return experiment.source.data_on_host(experiment.problem, experiment.plan.tiling, ids)


def pool_arguments(experiment: Experiment, drawn: Chunk) -> tuple[Problem, pool.Stepper, pool.Queue, Tiling]:
    key = experiment.source.key_for(drawn.ids)
    stepper = descent.Descent(experiment.method, experiment.stop, key, experiment.context.spreads)
    queue = pool.Queue(drawn.start, drawn.seed, np.int32(len(drawn.ids)), drawn.data)
    return experiment.problem, stepper, queue, experiment.plan.tiling


def _stay_stuck(
    experiment: Experiment, ids: np.ndarray, ends: np.ndarray, heartbeat: Heartbeat
) -> np.ndarray:
    """Whether these runs stall at the same saddles with every step a little shorter.

    A step of exactly 1/curvature can land on a stable manifold in exact arithmetic too, and is undone by
    any change. What survives one is the work of rounding.
    """
    changed = experiment.with_method(_Shorter(experiment.method)).with_stop(may_settle=False)
    again = descend(changed, draw(changed, ids), heartbeat)
    start, other_ends = transfers.fetch((again.start, again.params), len(ids))
    with np.errstate(all="ignore"):
        return host_norm(other_ends - ends) <= 0.05 * host_norm(ends - start)


class _Inner(NamedTuple):
    inner: PyTree


@pytree
class _Shorter(Watcher):
    inner: Method

    def init(self, problem: Problem, point: Point, key: jax.Array) -> _Inner:
        return _Inner(self.inner.init(problem, point, key))

    def step(self, problem: Problem, point: Point, state: _Inner) -> tuple[jax.Array, _Inner]:
        params, inner = self.inner.step(problem, point, state.inner)
        return point.params + 0.99 * (params - point.params), _Inner(inner)
