"""Counting the steps that a method takes near strict saddles, by wrapping it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import PyTree, pytree, slices
from nonconvex_jax.engine import stages
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.linalg.lanczos import top_eigenvalue
from nonconvex_jax.linalg.vectors import norm, probe_vectors, unit
from nonconvex_jax.methods import Method
from nonconvex_jax.methods.watcher import Watcher
from nonconvex_jax.problem import Point, Problem

_COUNTER = "steps_near_saddles"
_MAX_LANCZOS_STEPS = 24


def steps_near_saddles(
    experiment: Experiment, runs: np.ndarray, status: np.ndarray, radius: float
) -> np.ndarray:
    """Two rows: the steps that each of those runs takes near a saddle, and all its steps.

    `status` says how each ended in the study.
    """
    clocked, steps = (
        experiment.with_method(_SaddleClock(experiment.method, radius)),
        np.zeros((2, len(runs)), np.int64),
    )
    # A run that the study ran on, past where it first settled, is run on here too.
    for may_settle in (True, False):
        again, alike = (
            clocked.with_stop(may_settle=may_settle),
            np.flatnonzero((status == Status.SETTLED) == may_settle),
        )
        for rows in (alike[part] for part in slices(len(alike), experiment.plan.tiling.capacity)):
            chunk = stages.descend(again, stages.draw(again, runs[rows])).on_host()
            steps[:, rows] = chunk.counters[_COUNTER], chunk.num_steps
    return steps


class _State(NamedTuple):
    inner: PyTree
    num_near: jax.Array


@pytree
class _SaddleClock(Watcher):
    """`inner`, which also counts its steps from points with |g| <= radius * -(lowest eigenvalue)."""

    name = "saddle_clock"
    inner: Method
    radius: Any

    def init(self, problem: Problem, point: Point, key: jax.Array) -> PyTree:
        return _State(self.inner.init(problem, point, key), jnp.int32(0))

    def step(self, problem: Problem, point: Point, state: PyTree) -> tuple[jax.Array, PyTree]:
        params, inner = self.inner.step(problem, point, state.inner)
        # A count that went on rising at a standstill would hide from the engine that the run has stalled.
        moves = jnp.any(problem.nearest(params) != point.params)
        return params, _State(inner, state.num_near + (moves & self._is_near(problem, point)))

    def counters(self, state: PyTree) -> dict[str, jax.Array]:
        return {_COUNTER: state.num_near}

    def _is_near(self, problem: Problem, point: Point) -> jax.Array:
        layout = problem.layout
        point, product = (problem.whole or problem).linearize(point.params)
        probe = unit(jnp.asarray(probe_vectors(1, layout)[0]))
        scale = norm(product(probe))
        num_steps = min(layout.size, _MAX_LANCZOS_STEPS)
        fall = top_eigenvalue(lambda vector: -product(vector) / scale, probe, num_steps, 20)
        # Rounding gives flat directions eigenvalues of either sign.
        return (fall > layout.eps**0.5) & (norm(point.grad) <= self.radius * fall * scale)
