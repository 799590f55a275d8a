"""Pilot runs, which measure the scales that default settings are chosen from."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.backends import RowKernel, tiling
from nonconvex_jax.core.records import select, take_rows
from nonconvex_jax.linalg.vectors import host_norm, host_unit, norm, probe_vectors, unit
from nonconvex_jax.problem import Problem

_WARM_UP, _NUM_STEPS = 12, 100


def num_pilots(problem: Problem) -> int:
    return 64 if problem.bytes_per_lane <= 2**14 else 8


class Flight(NamedTuple):
    """One pilot: descent with steps of 1/curvature, while a power iteration tracks that curvature."""

    params: Any
    value: Any
    grad: Any
    vector: Any
    curvature: Any
    first_curvature: Any
    late_curvature: Any  # Halfway.
    max_curvature: Any
    max_slope: Any
    damping: Any


class Pilot:
    """The scales of a problem, each measured when it is first read."""

    def __init__(self, problem: Problem, starts: np.ndarray, data: Any = None) -> None:
        self._problem = problem
        self._starts, self._data = take_rows((starts, data), np.isfinite(starts).all(axis=1))
        if not len(self._starts):
            remedy = "finite starts" + (", with a nearest point of the space" * problem.geometry.constrains)
            raise ValueError(f"starts gives only points that are not finite; pass {remedy}.")

    @functools.cached_property
    def spread(self) -> float:
        """The median distance of a start from the middle of them all."""
        starts = self._starts.astype(float)
        return float(np.median(host_norm(starts - starts.mean(axis=0))))

    @functools.cached_property
    def spreads(self) -> np.ndarray:
        """About the standard deviation of each coordinate of the starts, whatever their tails."""
        offsets = self._starts.astype(float) - self._starts[0]  # Exactly zero where all starts agree.
        return 1.5 * np.median(np.abs(offsets - offsets.mean(axis=0)), axis=0)

    @functools.cached_property
    def _flights(self) -> tuple[Flight, np.ndarray]:
        """The pilots' last states, and which of them did not run away."""
        vector = probe_vectors(1, self._problem.layout)[0]
        # Starts on a stable manifold would never show the curvature that a kicked run goes on to meet.
        size = self.spread or float(np.max(host_norm(self._starts))) or 1.0
        rows = self._starts + (1e-3 * size * host_unit(vector)).astype(vector.dtype)
        shape = tiling.policy_for(self._problem).for_one_call(len(rows))
        flown = _fly(self._problem, shape, (rows, self._data, np.arange(len(rows), dtype=np.int32)), vector)
        flights = jax.tree.map(lambda array: array.astype(float), flown)
        slowing = host_norm(flights.grad) <= flights.max_slope / 2
        return flights, slowing & np.isfinite(flights.max_curvature)

    @functools.cached_property
    def max_curvature(self) -> float:
        flights, landed = self._flights
        # Where f has no lower bound, the curvature on the way down has none either, and means nothing.
        curvatures = np.where(landed, flights.max_curvature, flights.first_curvature)
        largest = np.max(curvatures, where=np.isfinite(curvatures), initial=0)
        if largest > 0:
            return float(largest)
        slope = np.max(flights.max_slope, where=np.isfinite(flights.max_slope), initial=0)
        return float(100 * slope / (self.spread or 1)) or 1.0

    @functools.cached_property
    def typical_curvature(self) -> float:
        if self._problem.batches is not None:  # Every run meets steep batches.
            return self.max_curvature
        flights, landed = self._flights
        is_steady = landed & (4 * flights.curvature > flights.late_curvature)
        # Slow pilots, such as those on a steep wall, leave the choice to the others.
        curvatures = flights.first_curvature if is_steady.mean() < 1 / 8 else flights.curvature[is_steady]
        curvatures = curvatures[np.isfinite(curvatures) & (curvatures > 0)]
        return float(np.median(curvatures)) if len(curvatures) else self.max_curvature

    @functools.cached_property
    def end_curvature(self) -> float:
        flights, landed = self._flights
        typical = float(np.median(flights.curvature[landed])) if landed.any() else 0.0
        return typical or self.max_curvature

    @functools.cached_property
    def length(self) -> float:
        flights, landed = self._flights
        travel = np.median(host_norm(flights.params - self._starts)[landed]) if landed.any() else 0
        return float(max(self.spread, travel)) or float(np.max(host_norm(self._starts))) or 1.0

    @functools.cached_property
    def rounding(self) -> float:
        flights, landed = self._flights
        ends = np.where(landed[:, None], flights.params, self._starts)
        return self._problem.layout.eps * max(float(np.max(host_norm(ends))), self.length)


@RowKernel
def _fly(problem: Problem, row: Any, vector: jax.Array) -> Flight:
    """With minibatches, each pilot keeps to one batch."""
    start, data, pilot = row
    problem = problem.with_data(data).on_batch(jnp.zeros(2, np.uint32), pilot)

    def step(number: Any, old: Flight) -> Flight:
        stride = jnp.where((number >= _WARM_UP) & (old.curvature > 0), old.damping / old.curvature, 0)
        trial = problem.nearest(jnp.where(stride > 0, old.params - stride * old.grad, old.params))
        point, product = problem.linearize(trial)
        image = product(old.vector)
        curvature = norm(image)
        new = Flight(
            *point[:3],
            # A little of the first vector keeps the iteration able to find a direction that grows later.
            vector=unit(unit(image) + 0.02 * unit(vector)),
            curvature=curvature,
            first_curvature=jnp.where(number < _WARM_UP, curvature, old.first_curvature),
            late_curvature=jnp.where(number < _WARM_UP + _NUM_STEPS // 2, curvature, old.late_curvature),
            max_curvature=jnp.maximum(old.max_curvature, curvature),
            max_slope=jnp.maximum(old.max_slope, norm(point.grad)),
            damping=jnp.minimum(2 * old.damping, 1),
        )
        rounding = 4 * problem.layout.eps * jnp.abs(old.value)
        # A step that lands on a much steeper wall overshot, even if the value is lower there.
        accepted = (point.value <= old.value + rounding) & (stride * curvature <= 2)
        refused = old._replace(damping=old.damping / 4)
        return select(accepted | (number < _WARM_UP), new, refused)

    zero = jnp.zeros((), start.dtype)
    first = Flight(start, zero, 0 * start, unit(vector), zero, zero, zero, zero, zero, zero + 1)
    return lax.fori_loop(0, _WARM_UP + _NUM_STEPS, step, first)
