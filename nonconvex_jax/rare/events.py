"""Rare events, each as a score that is at most a target: stopping at a saddle, or a user's own."""

import abc
import dataclasses
import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.backends import RowKernel
from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.engine import stages
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.engine.run import Stop
from nonconvex_jax.problem import Problem
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.problem.tracing import Traced, trace

_POINTS_PER_DECADE = 2


class RunEnd(NamedTuple):
    """One run, as a user's `score` sees it. The fields between the first and the last are those of `Study`.

    Attributes:
        start: The parameters that it started from.
        dip: The smallest gradient norm that it passed through and escaped from; infinite if there is none.
    """

    start: PyTree
    params: PyTree
    value: Any
    grad_norm: Any
    num_steps: Any
    status: Any
    outcome: Any
    min_eigenvalue: Any
    dip: Any


class Event(abc.ABC):
    """A family of nested events, one for each cutoff. The rarest, at `cutoff`, is the one asked for."""

    cutoff: float

    @property
    def target(self) -> float:
        return self.score_at(self.cutoff)

    @abc.abstractmethod
    def score_at(self, cutoff: float) -> float:
        """The score at or below which the event for this cutoff may have happened."""

    @abc.abstractmethod
    def scores(self, experiment: Experiment, chunk: Chunk) -> np.ndarray:
        """The score of each of these runs."""

    def clocks(self, chunk: Chunk) -> np.ndarray:
        """For how many steps each run amplified a change of its start. A poor guess only slows the chains."""
        return chunk.num_steps.astype(float)

    @abc.abstractmethod
    def cutoffs(self, lower: float, upper: float) -> list[float]:
        """The curve's points whose scores lie above `lower` and up to `upper`, in falling order."""

    @abc.abstractmethod
    def at(self, cutoff: float, experiment: Experiment) -> tuple["Event", Experiment]:
        """The event for another cutoff, with the experiment that decides it."""


@dataclasses.dataclass(frozen=True)
class SaddleStop(Event):
    """The run stops at a strict saddle, by its verdict. The cutoff is `grad_tol`; scores are logarithms."""

    cutoff: float

    def score_at(self, cutoff: float) -> float:
        return math.log(cutoff)

    def scores(self, experiment: Experiment, chunk: Chunk) -> np.ndarray:
        with np.errstate(divide="ignore"):
            dips = np.log(chunk.counters["dip"].astype(float))
        near_misses = np.maximum(dips, np.nextafter(self.target, np.inf))
        return np.where(chunk.findings.outcome == Outcome.STRICT_SADDLE, self.target, near_misses)

    def clocks(self, chunk: Chunk) -> np.ndarray:
        at_saddle = chunk.findings.outcome == Outcome.STRICT_SADDLE
        return np.where(at_saddle, chunk.counters["approach"], chunk.counters["dip_approach"])

    def cutoffs(self, lower: float, upper: float) -> list[float]:
        count = int((upper - self.target) / math.log(10) * _POINTS_PER_DECADE) + 1
        # Rounding makes 1e-7 * 10**4 exactly 1e-3.
        grid = [float(f"{self.cutoff * 10 ** (k / _POINTS_PER_DECADE):.12g}") for k in range(count, 0, -1)]
        return [cutoff for cutoff in grid if lower < self.score_at(cutoff) <= upper]

    def at(self, cutoff: float, experiment: Experiment) -> tuple[Event, Experiment]:
        old, dtype = experiment.stop, experiment.problem.layout.dtype
        stop = Stop.make(experiment.method.threshold(cutoff), old.max_steps, False, old.spread, dtype)
        return SaddleStop(cutoff), experiment.with_stop(**stop._asdict())


@dataclasses.dataclass(frozen=True)
class LowScore(Event):
    """A user's score is at most the cutoff."""

    cutoff: float
    score: Traced

    @classmethod
    def make(cls, score: Callable[[RunEnd], Any], threshold: float, layout: Layout) -> "LowScore":
        real, whole = jax.ShapeDtypeStruct((), layout.dtype), jax.ShapeDtypeStruct((), np.int32)
        example = RunEnd(layout.example(), layout.example(), real, real, whole, whole, whole, real, real)
        try:
            traced, output = trace(score, example)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"score cannot be traced by JAX ({type(error).__name__}); write it with jax.numpy, and use "
                "jnp.where in place of `if`."
            ) from error
        if getattr(output, "shape", None) != () or output.dtype == bool:
            raise ValueError(f"score returns {output}; return one number, which falls as the event nears.")
        return cls(threshold, traced)

    def score_at(self, cutoff: float) -> float:
        return cutoff

    def scores(self, experiment: Experiment, chunk: Chunk) -> np.ndarray:
        layout, found, starts = (
            experiment.problem.layout,
            chunk.findings,
            stages.starts(experiment, chunk.ids),
        )
        ends = RunEnd(
            layout.unflatten(starts), layout.unflatten(chunk.params), found.value, found.grad_norm,
            chunk.num_steps, chunk.status.astype(np.int32), found.outcome.astype(np.int32),
            found.min_eigenvalue, chunk.counters["dip"],
        )  # fmt: skip
        scores = _score(
            experiment.problem.without_objective(), experiment.plan.tiling, ends, self.score
        ).astype(float)
        return np.where(np.isnan(scores), np.inf, scores)

    def cutoffs(self, lower: float, upper: float) -> list[float]:
        return [upper] if upper > lower else []

    def at(self, cutoff: float, experiment: Experiment) -> tuple[Event, Experiment]:
        return dataclasses.replace(self, cutoff=cutoff), experiment


def check_score(score: Any, threshold: Any, grad_tol: Any) -> None:
    """Check that the arguments name exactly one event."""
    if score is None:
        if threshold is not None:
            raise TypeError(f"threshold is {threshold!r}, but score is missing; pass both or neither.")
        if grad_tol is None:
            raise TypeError("grad_tol is missing; pass the tolerance at which a run stops, such as 1e-6.")
    elif not callable(score):
        raise TypeError(f"score is {reprlib.repr(score)}; pass a function from a run's end to one number.")
    elif np.ndim(threshold) or np.asarray(threshold).dtype.kind not in "iuf" or not np.isfinite(threshold):
        raise TypeError(
            f"threshold is {reprlib.repr(threshold)}; pass the finite score that the event is under."
        )


@RowKernel
def _score(problem: Problem, end: RunEnd, score: Traced) -> jax.Array:
    return jnp.asarray(score(end), end.value.dtype)
