"""What a verdict depends on, besides the point."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from nonconvex_jax.backends import REFERENCE, devices
from nonconvex_jax.core.records import slices
from nonconvex_jax.linalg.lanczos import FAILURE_PROBABILITY
from nonconvex_jax.problem import Problem, widening
from nonconvex_jax.verdicts import edges
from nonconvex_jax.verdicts.inverses import EXACT_LIMIT, is_dense
from nonconvex_jax.verdicts.krylov import KrylovModel
from nonconvex_jax.verdicts.quadratic import DenseModel, Model
from nonconvex_jax.verdicts.region import Region

_BATCH_ENTRIES, _WORTH_A_THREAD = 2**20, 64


@dataclasses.dataclass(frozen=True, eq=False)
class Context:
    """Make it with `of`.

    Attributes:
        problem: On the backend and the device that judge it.
        beside_host: A copy on the CPU, if the full rule is faster there.
        length_scale: The user's, if any.
        spread: That of the starts.
        spreads: The same for each coordinate.
        capacity: The most points that are screened at once. It fixes the shapes that are compiled.
        heartbeat: Called often; it may raise, to abandon the work.
    """

    problem: Problem
    beside_host: Problem | None
    length_scale: float | None
    spreads: np.ndarray
    spread: float = 0.0
    capacity: int = 1
    heartbeat: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, problem: Problem, length_scale: float | None, capacity: int = 1) -> "Context":
        copy = devices.beside_host(problem) if is_dense(problem.layout) else None
        spreads = np.zeros(problem.layout.size, problem.layout.dtype)
        return cls(problem, copy, length_scale, spreads, capacity=capacity)

    @property
    def is_dense(self) -> bool:
        """Whether the full rule forms the whole Hessian."""
        # Each of the Krylov kernels holds the objective again, which a long one makes too slow to compile.
        layout = self.problem.layout
        return is_dense(layout) or (self.problem.is_long and layout.size <= EXACT_LIMIT)

    @property
    def failure_probability(self) -> float:
        """For each minimum, the chance that an eigenvalue below its resolution was missed."""
        return 0.0 if self.is_dense else FAILURE_PROBABILITY

    @property
    def model_type(self) -> type[Model]:
        return DenseModel if self.is_dense else KrylovModel

    @property
    def host_problem(self) -> Problem:
        """The problem as the full rule evaluates it."""
        return self.beside_host or self.problem

    def in_float64(self) -> "Context | None":
        """For a second opinion, if the objective and the device allow one. Call it under `jax.enable_x64`."""
        wide = widening.in_float64(self.problem) if devices.has_float64() else None
        if wide is None:
            return None
        # It is asked about few points, which do not repay the time that the lanes take to compile.
        there = Context.of(wide.on_backend(REFERENCE) if wide.backend == "lanes" else wide, self.length_scale)
        return dataclasses.replace(self, problem=there.problem, beside_host=there.beside_host)

    def region(self, x: np.ndarray, length: Any, data: Any = None) -> Region:
        """On a space with edges, each point is on the face that it suggests."""
        problem, x = self.host_problem, x.astype(float)
        if not (problem.geometry.is_bounded and len(x)):
            return Region.around(problem, x, length, data, self.heartbeat)
        bare = Region.at(problem, x, data).with_length(np.full(len(x), length, float))
        bare = dataclasses.replace(bare, heartbeat=self.heartbeat)
        return edges.on_faces(bare, edges.holds_at(bare).side)

    def batches(self, count: int) -> list[slice]:
        """That many points, in groups whose models fit in memory together."""
        size = self.problem.layout.size
        fitting = max(_BATCH_ENTRIES // (size * max(size, 32)), 1) if self.is_dense else 1
        return list(slices(count, min(fitting, max(-(-count // devices.spare_cores()), _WORTH_A_THREAD))))
