"""The objective around a batch of points, for the host: one compiled kernel, and NumPy in float64."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.backends import RowKernel, Tiling, devices, tiling
from nonconvex_jax.core.records import slices, take_rows
from nonconvex_jax.linalg.hessian import normal_stiffness
from nonconvex_jax.linalg.vectors import host_norm, probe_vectors
from nonconvex_jax.problem import Problem
from nonconvex_jax.problem.layout import Layout

_GROUP = 4  # Samples that share one copy of a run's own data. Copying them costs as much as a few samples.


class Sample(NamedTuple):
    value: np.ndarray
    grad: np.ndarray
    product: np.ndarray  # Of the Hessian with a vector.


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """Points `x` of shape (n, d), each with a length scale and, on a space, a normal stiffness.

    Attributes:
        units: What each coordinate of `x`, and of every vector, is measured in. They are powers of two, so
            the user's points `x * units` round alike.
        slack: How many times the length scale each coordinate's own is, in those units.
        data_eps: The rounding of the objective's data, if that is coarser than its arithmetic.
        data: Rows of the runs' own data, if they have any. Each point has row `data_rows`.
    """

    problem: Problem
    x: np.ndarray
    length: np.ndarray
    stiffness: np.ndarray
    units: np.ndarray  # This and `slack` have one column where they are 1 throughout.
    slack: np.ndarray
    data: list[np.ndarray] | None
    data_rows: np.ndarray
    heartbeat: Callable[[], None] = lambda: None
    width: int | None = None  # Of the kernel's tiles, if not the backend's choice.
    data_eps: float = 0.0

    @classmethod
    def around(
        cls, problem: Problem, x: np.ndarray, length: Any, data: Any, heartbeat: Callable[[], None]
    ) -> "Region":
        region = dataclasses.replace(
            cls.at(problem, x, data), length=np.full(len(x), length, float), heartbeat=heartbeat
        )
        if not problem.geometry.constrains or not len(x):
            return region
        stiffness = _stiffness(
            problem, region.tiling, (x.astype(problem.layout.dtype), data), heartbeat=heartbeat
        )
        return dataclasses.replace(region, stiffness=stiffness.astype(float))

    @classmethod
    def at(cls, problem: Problem, x: np.ndarray, data: Any = None, width: int | None = None) -> "Region":
        """Just the points, to sample the objective at."""
        zeros, ones = np.zeros(len(x)), np.ones((len(x), 1))
        return cls(problem, x, zeros, zeros, ones, ones, data, np.arange(len(x)), width=width)

    @classmethod
    def compile_for(cls, problem: Problem, width: int | None = None) -> None:
        """Compile the kernel that takes samples, and on a space the one that finds stiffnesses."""
        size, dtype, data = problem.layout.size, problem.layout.dtype, problem.no_data()
        shape = cls.at(problem, np.zeros((0, size)), data, width).tiling
        if data is None:
            _evaluate.compile(problem, shape, np.empty((0, 2 * size + 2), dtype))
        else:
            _evaluate_group.compile(problem, shape, (np.empty((0, _GROUP, 2 * size + 2), dtype), data))
        if problem.geometry.constrains and width is None:
            _stiffness.compile(problem, shape, (np.empty((0, size), dtype), data))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> "Region":
        columns = "x", "length", "stiffness", "units", "slack", "data_rows"
        return dataclasses.replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def own_data(self) -> list[np.ndarray]:
        """A row of the runs' own data for each point, without any faces."""
        tables = self.data or []
        return take_rows(tables[: len(tables) - self.problem.face_columns], self.data_rows)

    def first_problem(self) -> Problem:
        """With the data and the stiffness of the first point."""
        own = jax.tree.map(lambda table: jnp.asarray(table[self.data_rows[0]]), self.data)
        return self.problem.with_data(own).with_stiffness(self.layout.dtype.type(self.stiffness[0]))

    @property
    def layout(self) -> Layout:
        return self.problem.layout

    def rounded(self, points: np.ndarray) -> np.ndarray:
        return points.astype(self.layout.dtype).astype(float)

    def moved_to(self, x: np.ndarray) -> "Region":
        return dataclasses.replace(self, x=self.rounded(x))

    def with_length(self, length: np.ndarray) -> "Region":
        return dataclasses.replace(self, length=length)

    def in_units(self, units: np.ndarray, slack: np.ndarray) -> "Region":
        return dataclasses.replace(self, x=self.x * self.units / units, units=units, slack=slack)

    def in_users_units(self) -> "Region":
        return self.in_units(*np.ones((2, len(self), 1)))

    @property
    def is_rescaled(self) -> np.ndarray:
        return (self.units != 1).any(1)

    def distance(self, moves: np.ndarray) -> np.ndarray:
        """The size of moves of shape (n, d) or (n, m, d), in length scales."""
        scale = self.length[:, None] * self.slack
        return host_norm(moves / (scale if moves.ndim == 2 else scale[:, None]))

    def random_directions(self, count: int) -> np.ndarray:
        """Shape (1, count, d), with entries of size about 1."""
        return probe_vectors(count, self.layout)[None].astype(float)

    def nudges(self, count: int) -> np.ndarray:
        """Moves of about two rounding units in every coordinate, of shape (n, count, d)."""
        size = np.abs(self.x) + self.length[:, None] / np.sqrt(self.layout.size)
        return 2 * self.layout.eps * size[:, None] * self.random_directions(count)

    def sample(self, offsets: Any = 0.0, vectors: Any = 0.0) -> Sample:
        """Evaluate at x + offsets. Both arguments broadcast to (n, m, d), which the results follow."""
        return self.samples((offsets, vectors))[0]

    def sample_where(self, wanted: np.ndarray, offsets: np.ndarray, vectors: np.ndarray) -> Sample:
        """`sample(offsets, vectors)[wanted]`, with no work spent on the rest."""
        chosen = self[np.nonzero(wanted)[0]].sample(offsets[wanted][:, None], vectors[wanted][:, None])
        return Sample(*(column[:, 0] for column in chosen))

    def samples(self, *requests: tuple[Any, Any]) -> list[Sample]:
        """`sample` for several pairs of arguments, in one call."""
        x, size = self.x[:, None], self.layout.size
        units = self.units[:, None] if self.units.shape[1] > 1 else None
        ends = list(itertools.accumulate(np.broadcast(x, *request).shape[1] for request in requests))
        parts = list(map(slice, [0, *ends], ends))
        # A call costs more for each array than for its entries, so all go in one.
        rows = np.empty((len(x), ends[-1], 2 * size + 2), self.layout.dtype)
        rows[..., -2], rows[..., -1] = self.stiffness[:, None], self.length[:, None]
        for part, (offsets, vectors) in zip(parts, requests):
            points = x + offsets
            if units is not None:
                points, vectors, sizes = points * units, vectors * units, host_norm(vectors + 0 * x)
                rows[:, part, -1] *= np.nan_to_num(host_norm(vectors) / sizes)
            rows[:, part, :size], rows[:, part, size:-2] = points, vectors
        if rows.size:
            rows = self._evaluated(rows)

        def sample(part: slice) -> Sample:
            vectors = (rows[:, part, first : first + size] for first in (0, size))
            scaled = (v.astype(float) if units is None else v * units for v in vectors)
            return Sample(rows[:, part, -1].astype(float), *scaled)

        return list(map(sample, parts))

    def _evaluated(self, rows: np.ndarray) -> np.ndarray:
        count, each, width = rows.shape
        if self.data is None:
            flat = _evaluate(self.problem, self.tiling, rows.reshape(-1, width), heartbeat=self.heartbeat)
            return flat.reshape(count, each, -1)
        groups = np.pad(rows, [(0, 0), (0, -each % _GROUP), (0, 0)], "edge").reshape(-1, _GROUP, width)
        owners, shape = self.data_rows.repeat(len(groups) // count), self.tiling
        parts = [
            _evaluate_group(
                self.problem, shape, (groups[p], take_rows(self.data, owners[p])), heartbeat=self.heartbeat
            )
            for p in slices(len(groups), shape.capacity)
        ]
        return np.concatenate(parts).reshape(count, -1, width - 1)[:, :each]

    @property
    def tiling(self) -> Tiling:
        row_bytes = self.layout.size * self.layout.dtype.itemsize + self.problem.own_bytes
        with devices.placed(self.problem.device):
            return tiling.policy_for(self.problem).for_short_calls(
                4 * self.problem.bytes_per_lane, row_bytes, self.width
            )


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Inner products over the last axis."""
    return np.einsum("...i,...i->...", a, b)


def _evaluate_one(problem: Problem, row: jax.Array) -> jax.Array:
    """From a point, a vector, a stiffness and a span, to the gradient, the product and the value."""
    x, vector = jnp.split(row[:-2], 2)
    point, product = problem.with_stiffness(row[-2]).linearize(x, row[-1])
    return jnp.concatenate([point.grad, product(vector), point.value[None]])


_evaluate = RowKernel(_evaluate_one)


@RowKernel
def _evaluate_group(problem: Problem, row: Any) -> jax.Array:
    samples, data = row
    return jax.lax.map(functools.partial(_evaluate_one, problem.with_data(data)), samples)


@RowKernel
def _stiffness(problem: Problem, row: Any) -> Any:
    x, data = row
    return normal_stiffness(problem.with_data(data), x)
