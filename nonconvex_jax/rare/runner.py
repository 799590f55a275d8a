"""Runs starts on the engine, scores them, and keeps the account of runs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nonconvex_jax.core.records import join_rows, take_rows
from nonconvex_jax.engine import stages, streaming
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.engine.source import take_ids
from nonconvex_jax.rare.events import Event

_MAX_EXAMPLES = 100


class Scored(NamedTuple):
    """One row for each run."""

    score: np.ndarray
    clock: np.ndarray
    params: np.ndarray


class Count(NamedTuple):
    """How often the event happened among independent runs, with the flat starts of a few where it did."""

    hits: int
    total: int
    examples: np.ndarray
    runs: np.ndarray  # The numbers of those, which decide their noise and their data.

    @classmethod
    def of(cls, hits: np.ndarray, starts_of: Callable[[np.ndarray], np.ndarray], first: int = 0) -> "Count":
        rows = np.flatnonzero(hits)[:_MAX_EXAMPLES]
        return cls(int(hits.sum()), len(hits), starts_of(rows), first + rows)

    def plus(self, other: "Count") -> "Count":
        examples = take_rows(join_rows([self[2:], other[2:]]), slice(_MAX_EXAMPLES))
        return Count(self.hits + other.hits, self.total + other.total, *examples)


@dataclasses.dataclass
class Runner:
    """Makes at most `budget` runs, if its callers heed `left`.

    Attributes:
        report: Told how many more runs have been made.
    """

    experiment: Experiment
    event: Event
    budget: int
    report: Callable[[int], object]
    spent: int = 0

    @property
    def left(self) -> int:
        return self.budget - self.spent

    def run(self, points: np.ndarray, cutoff: float | None = None) -> Scored:
        """Run flat starts, and score them for the event at `cutoff`; by default, the one asked for."""
        event, experiment = self.event, self.experiment.starting_at(points)
        if cutoff is not None:
            event, experiment = event.at(cutoff, experiment)

        def score(there: Experiment, chunk: Chunk) -> Scored:
            return Scored(event.scores(there, chunk), event.clocks(chunk), chunk.params)

        scored = join_rows(streaming.run_all(experiment, score))
        self.spent += len(points)
        self.report(len(points))
        return scored

    def count(self) -> Count:
        """Spend what is left on the sampler's own starts: those of a plain study with the same key."""

        def count(there: Experiment, chunk: Chunk) -> Count:
            self.report(len(chunk.ids))
            hits = self.event.scores(there, chunk) <= self.event.target
            return Count.of(hits, lambda rows: stages.starts(there, take_ids(chunk.ids, rows)), chunk.ids[0])

        parts = (
            streaming.run_all(dataclasses.replace(self.experiment, num_starts=self.left), count)
            if self.left
            else []
        )
        self.spent = self.budget
        return functools.reduce(
            Count.plus, parts, Count(0, 0, stages.starts(self.experiment, range(0)), np.arange(0))
        )
