"""Runs that end at rows of a census. Only the ends that it does not recognize are judged."""

import dataclasses
from typing import Any

import jax
import numpy as np

from nonconvex_jax.backends.pool import Heartbeat
from nonconvex_jax.core.codes import Outcome, Status
from nonconvex_jax.core.records import join_rows, take_rows
from nonconvex_jax.engine import audit, stages, streaming
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.points import locating
from nonconvex_jax.points.census import Census
from nonconvex_jax.points.table import PointTable

_FIRST_SAMPLE = 16


def descend(experiment: Experiment) -> Chunk:
    """All of its runs, on the host and not judged."""

    def work(there: Experiment, ids: range, heartbeat: Heartbeat) -> Any:
        return stages.descend(there, stages.draw(there, ids), heartbeat).only(np.arange(len(ids)))[1:-1]

    return Chunk(np.arange(experiment.num_starts), *join_rows(list(streaming.deal(experiment, work))))


def identify(
    experiment: Experiment, ends: Chunk, rows: np.ndarray, census: Census, audits: bool
) -> np.ndarray:
    """Each run's row in the census, which gains any that are new; or -1 for none, or if not among `rows`."""
    x = experiment.problem.geometry.wrapped(ends.params, locating.SEAM).astype(float)
    labels, size = np.full(len(x), -1), _FIRST_SAMPLE
    left = rows[(ends.status[rows] != Status.NOT_FINITE.value) & np.isfinite(x[rows]).all(1)]
    while len(left):
        labels[left], cells = census.recognize(x[left], experiment.method.settings().get("index", 0))
        cells, left = cells[labels[left] < 0], left[labels[left] < 0]
        # Ends that share a cell may yet differ, so an ever larger sample goes along.
        sample = np.union1d(left[np.unique(cells, return_index=True)[1]], left[:: len(left) // size + 1])
        if len(sample):
            found = _described(experiment, ends.only(sample), audits)
            labels[sample[found.first_run]] = census.add(found)
        left, size, audits = np.setdiff1d(left, sample), 4 * size, False
    return labels


def _described(experiment: Experiment, ends: Chunk, audits: bool) -> PointTable:
    """The critical points among those ends. `first_run` is each one's position in the chunk."""

    @np.errstate(all="ignore")
    def work(there: Experiment, ids: range, heartbeat: Heartbeat) -> PointTable:
        some, context = ends.only(np.array(ids)), there.context
        judged = stages.judge(there, some, heartbeat)
        if audits and ids.start == 0 and audit.is_needed(there.problem):
            audit.check_runs(there, judged)
        rows = np.flatnonzero(judged.findings.reason // 10 < Outcome.UNDECIDED)
        parts = [PointTable.blank(0, there.problem.layout.size)]
        for batch in context.batches(len(rows)) if len(rows) else ():
            heartbeat(0)
            columns = take_rows((some.params, judged.findings, some.start), rows[batch])
            parts.append(locating.describe(context, *columns)._replace(first_run=ids.start + rows[batch]))
        return join_rows(parts)

    return join_rows(list(streaming.deal(dataclasses.replace(experiment, num_starts=len(ends.ids)), work)))


def from_points(experiment: Experiment, points: np.ndarray, number: int) -> Experiment:
    """Each `number` has noise of its own."""
    moved = experiment.starting_at(points)
    source = dataclasses.replace(moved.source, key=jax.random.fold_in(moved.source.key, np.uint32(number)))
    return dataclasses.replace(moved, source=source)
