"""Choosing the face on which a point of a space with edges is judged.

A bound is held only if its multiplier is clearly positive. The others are lifted, since a minimum without a
constraint is one with it too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.backends import RowKernel
from nonconvex_jax.linalg.vectors import probe_vectors
from nonconvex_jax.problem import Problem, faces
from nonconvex_jax.problem.faces import Face
from nonconvex_jax.problem.geometry import Geometry
from nonconvex_jax.verdicts.region import Region
from nonconvex_jax.verdicts.smoothness import NEAR


class Holds(NamedTuple):
    side: Any  # As in `Face`.
    multipliers: Any
    value: Any  # These two are the point's own, wherever that face lies.
    grad: Any


def holds(problem: Problem, x: jax.Array, length: Any) -> Holds:
    """The bounds that a point of the space is on, or that a Newton step would take it to."""
    geometry, layout, (low, high) = problem.geometry, problem.layout, problem.geometry.limits()
    raw, product = problem.on_face(Face()).linearize(x, length)
    grad, probes = jnp.nan_to_num(raw.grad, nan=np.nan), jnp.asarray(probe_vectors(2, layout))
    sizes = jnp.abs(x) + length / np.sqrt(layout.size).item()
    images = jnp.nan_to_num(jnp.abs(lax.map(product, jnp.concatenate([probes, sizes * probes]))), posinf=0)
    curvature, noise = images[:2].max(0), 8 * layout.eps * images[2:].max(0) + 8 * layout.eps * jnp.abs(grad)

    slack, nearer = jnp.minimum(x - low, high - x), jnp.where(x - low <= high - x, -1, 1).astype(x.dtype)
    reach = NEAR * length + 4 * layout.eps * jnp.max(jnp.abs(x))
    projected = faces.blocked(geometry, grad, jnp.where(slack <= 0, nearer, 0))[1]
    # Being near is not enough: beside much larger parameters, all of a simplex is, and none would be free.
    is_heading = (slack <= reach) & (slack * curvature < -8 * nearer * projected)
    side, _ = faces.blocked(geometry, grad, jnp.where((slack <= 0) | is_heading, nearer, 0))
    push = faces.multipliers(geometry, grad, side)
    side = faces.holding(geometry, side, (push > noise) & (slack * curvature <= 4 * push))
    # The slope that is left says how much the multipliers may still change.
    share = curvature / jnp.maximum(jnp.max(curvature), np.finfo(x.dtype).tiny)
    doubt = 4 * jnp.max(jnp.abs(faces.along(geometry, grad, side))) * share
    side = faces.holding(geometry, side, push > noise + doubt)
    return Holds(side, faces.multipliers(geometry, grad, side), raw.value, projected)


def still_hold(problem: Problem, before: Holds, x: jax.Array) -> jax.Array:
    """Whether the multipliers have kept half of their size on the way to the critical point `x`."""
    grad, (low, high) = problem.on_face(Face()).evaluate(x).grad, problem.geometry.limits()
    after = faces.multipliers(problem.geometry, grad, before.side)
    return jnp.all((before.side == 0) | (low == high) | (2 * after >= before.multipliers))


def num_free(geometry: Geometry, side: Any) -> Any:
    """The dimension of each face."""
    low, high = geometry.bounds
    return len(low) - geometry.num_normals - ((side != 0) & (low < high)).sum(-1)


def holds_at(region: Region) -> Holds:
    """For the nearest points of the space. Any faces that the region has are ignored."""
    problem, dtype = region.problem.with_own_faces(()), region.layout.dtype
    rows = region.x.astype(dtype), region.length.astype(dtype), region.own_data() or None
    return _holds(problem, region.tiling, rows, heartbeat=region.heartbeat)


def on_faces(region: Region, *columns: np.ndarray) -> Region:
    """`columns` hold the fields of a `Face` for each point."""
    problem, data = region.problem.with_own_faces(columns), [*region.own_data(), *columns]
    return Region.around(problem, region.x, region.length, data, region.heartbeat)


def off_faces(region: Region) -> Region:
    """To sample the objective at the nearest points of the space."""
    problem, data = region.problem.with_own_faces(()), region.own_data() or None
    return Region.at(problem, region.x, data).with_length(region.length)


def sides(region: Region) -> np.ndarray:
    assert region.data is not None
    return region.data[-region.problem.face_columns][region.data_rows]


def with_moves_given(region: Region, moves: np.ndarray, is_given: np.ndarray) -> np.ndarray:
    """The nearest moves along the space that agree with these where `is_given`."""
    rows = moves.astype(region.layout.dtype), is_given
    return _with_moves_given(region.problem.without_objective(), region.tiling, rows).astype(float)


@RowKernel
def _holds(problem: Problem, row: Any) -> Holds:
    x, length, data = row
    return holds(problem.with_data(data), problem.nearest(x), length)


@RowKernel
def _with_moves_given(problem: Problem, row: Any) -> jax.Array:
    move, is_given = row
    return problem.geometry.direction(move, *(jnp.where(is_given, move, free) for free in (-np.inf, np.inf)))
