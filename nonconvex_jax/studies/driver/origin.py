"""The experiment behind a result, kept so that the result can be asked more."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.backends import settings
from nonconvex_jax.core.codes import Status, Trouble
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import join_rows, take_rows, writable
from nonconvex_jax.engine import auxiliary, diagnosis, replay, saddle_time, stages, streaming
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.points.locating import locate
from nonconvex_jax.points.table import Located
from nonconvex_jax.problem import Problem
from nonconvex_jax.results.single import History
from nonconvex_jax.verdicts import Journeys, judge_ends, lower_point_beside, spectrum
from nonconvex_jax.verdicts.region import Region


@dataclasses.dataclass(frozen=True, eq=False)
class Rerun:
    """Implements `results.origin.Origin`, under the JAX settings that were in force when it was made."""

    experiment: Experiment
    settings: Callable[[], contextlib.AbstractContextManager[None]] = dataclasses.field(
        default_factory=settings.captured
    )

    def starts(self, runs: np.ndarray) -> np.ndarray:
        with self.settings():
            return stages.starts(self.experiment, runs)

    def args(self, run: int) -> tuple[Any, ...]:
        with self.settings():
            return self.experiment.definition.arguments.tree(self._problem_of(run).args)

    def evaluate(self, function: Callable[..., Any], ends: np.ndarray) -> Any:
        with self.settings():
            traced = self.experiment.definition.traced(function)
            leaves = auxiliary.evaluate(self.experiment, traced, ends, range(len(ends)))
        return traced.program.outputs.unflatten(writable(leaves))

    def _problem_of(self, run: int) -> Problem:
        own = take_rows(stages.data(self.experiment, np.array([run])), 0)
        return self.experiment.problem.with_data(jax.tree.map(jnp.asarray, own))

    def history(self, run: int, end: tuple[int, Status] | None = None) -> History:
        with self.settings():
            if end is None:
                chunk = stages.run_chunk(self.experiment, np.array([run]))
                end = int(chunk.num_steps[0]), Status(chunk.status[0])
            frames, kicked = replay.trajectory(self.experiment, run, *end)
        problem = self.experiment.problem
        params = problem.layout.unflatten(problem.geometry.wrapped(frames.params))
        return History(params, frames.value, host_norm(frames.grad).astype(frames.value.dtype), kicked)

    def end(self, run: int) -> np.ndarray:
        with self.settings():
            return stages.run_chunk(self.experiment, np.array([run])).params[0]

    def eigenvalues(self, run: int, point: np.ndarray, k: int | None, which: str) -> np.ndarray:
        with self.settings():
            return spectrum.eigenvalues(self._problem_of(run), point, k, which)

    def lower_point(self, run: int, end: np.ndarray, status: Status) -> np.ndarray:
        met_test = np.array([status in (Status.GRAD_TOL, Status.METHOD_TEST)])
        journey = Journeys(self.starts(np.array([run])), end[None], met_test, np.array([False]))
        with self.settings():
            journey = journey._replace(data=stages.data(self.experiment, np.array([run])))
            point, problem = lower_point_beside(self.experiment.context, journey), self.experiment.problem
            return problem.geometry.wrapped(np.asarray(problem.nearest(jnp.asarray(point, end.dtype))))

    def diagnose(self, runs: np.ndarray, ends: np.ndarray, num_steps: np.ndarray) -> Trouble:
        with self.settings():
            return diagnosis.diagnose(self.experiment, runs, ends, num_steps)

    def diagnose_divergence(self, runs: np.ndarray) -> Trouble:
        with self.settings():
            return diagnosis.diagnose_divergence(self.experiment, runs, self.starts(runs))

    def locate(self, ends: np.ndarray, findings: Findings) -> Located:
        with self.settings():
            return locate(self.experiment.context, ends, findings, self.starts)

    def steps_near_saddles(self, runs: np.ndarray, status: np.ndarray, radius: float) -> np.ndarray:
        with self.settings():
            return saddle_time.steps_near_saddles(self.experiment, runs, status, radius)

    def values(self, points: np.ndarray) -> np.ndarray:
        with self.settings():
            return Region.at(self.experiment.problem, points).sample().value[:, 0]

    def locate_from(self, points: np.ndarray, spread: float, descends: bool) -> Located:
        moved = self.experiment.starting_at(points).with_stop(
            spread=max(spread, self.experiment.context.spread)
        )
        with self.settings():
            if descends:
                ends, findings = join_rows(
                    streaming.run_all(moved, lambda _, chunk: (chunk.params, chunk.findings), None)
                )
            else:  # As runs of no steps that met a loose tolerance.
                ends, yes = stages.starts(moved, range(len(points))), np.ones(len(points), bool)
                findings = judge_ends(moved.context, Journeys(ends, ends, yes, ~yes), len(ends)).findings
        return Rerun(moved, self.settings).locate(ends, findings)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class BestOf(Rerun):
    """For a study whose row `i` is run `i` of `origins[winner[i]]`, which took `num_steps[i]` steps."""

    origins: tuple[Rerun, ...]
    winner: np.ndarray
    num_steps: np.ndarray

    def starts(self, runs: np.ndarray) -> np.ndarray:
        layout = self.experiment.problem.layout
        rows = np.empty((len(runs), layout.size), layout.dtype)
        for origin, won in self._each(runs):
            rows[won] = origin.starts(runs[won])
        return rows

    def history(self, run: int, end: tuple[int, Status] | None = None) -> History:
        return self.origins[self.winner[run]].history(run, end and (int(self.num_steps[run]), end[1]))

    def steps_near_saddles(self, runs: np.ndarray, status: np.ndarray, radius: float) -> np.ndarray:
        steps = np.zeros((2, len(runs)), np.int64)
        for origin, won in self._each(runs):
            steps[:, won] = origin.steps_near_saddles(runs[won], status[won], radius)
        return steps

    def diagnose(self, runs: np.ndarray, ends: np.ndarray, num_steps: np.ndarray) -> Trouble:
        origin, won = next(self._each(runs))
        return origin.diagnose(runs[won], ends[won], self.num_steps[runs[won]])

    def _each(self, runs: np.ndarray) -> Iterator[tuple[Rerun, np.ndarray]]:
        return (
            (self.origins[number], self.winner[runs] == number) for number in np.unique(self.winner[runs])
        )
