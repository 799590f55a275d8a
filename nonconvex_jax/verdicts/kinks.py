"""Verdicts at the kinks of abs, max and min.

With the kinks rounded off very finely, a convex one that holds the point is a huge positive eigenvalue, and a
concave one a huge negative one. The other eigenvalues are those along the kinks. Since that Hessian sees only
one side of a kink that holds nothing, the verdict also rests on descents from points all around.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.backends import RowKernel
from nonconvex_jax.core.codes import Outcome, Reason
from nonconvex_jax.core.records import put_rows, take_rows, writable
from nonconvex_jax.linalg.vectors import host_norm, host_unit, probe_vectors
from nonconvex_jax.problem import Problem, kinks
from nonconvex_jax.verdicts import examining, units
from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.decision import Evidence, decide, outcome
from nonconvex_jax.verdicts.evidence import Demands
from nonconvex_jax.verdicts.inverses import is_dense
from nonconvex_jax.verdicts.landing import FINEST, SLOPE_TOLERANCE, Kinked, Landed
from nonconvex_jax.verdicts.region import Region, inner
from nonconvex_jax.verdicts.smoothness import NEAR, TIGHT

# All are in the scales of `landing`.
_KINK, _FLAT = 1e3, 1e-5  # Eigenvalues above the first are kinks, and those under the second are zero.
_NUM_RESTARTS, _RESTART_DISTANCE, _LEAST_FALL = 12, 1e-3, 1e-8
_CLOSE = 1e-4  # A way down must be open this near to the point.
_MAX_ENTRIES = 2**21


class Place(NamedTuple):
    """A stationary point at a kink, for the list of critical points."""

    x: np.ndarray
    radius: np.ndarray
    value: np.ndarray
    value_error: np.ndarray


def are_judged(problem: Problem) -> bool:
    return is_dense(problem.layout) and not problem.geometry.is_bounded and kinks.has_kinks(problem)


def look(context: Context, region: Region, demands: Demands, seen: Evidence) -> None:
    """Replace the evidence on points near kinks that are not known to be minima."""
    is_open = (
        (outcome(seen) > Outcome.MINIMUM) & (outcome(seen) < Outcome.DIVERGED) & (demands.max_distance > 0)
    )
    rows = np.flatnonzero(is_open & np.isfinite(seen.grad_norm))
    if not len(rows) or not are_judged(context.problem):
        return
    reach = np.minimum(np.maximum(demands.max_distance, 2 * demands.chatter / region.length), NEAR)
    for part in _batches(region, rows):
        with _kinked(context, region[part], demands.journey[part], reach[part]) as (kinked, near):
            if len(some := part[near]):
                found = _judged(kinked, take_rows(demands, some), reach[some], take_rows(seen, some))
                put_rows(seen, some, found)


def places(context: Context, region: Region, is_saddle: np.ndarray) -> tuple[np.ndarray, Place]:
    """Of runs that have a verdict, those whose stationary points are at kinks, and where."""
    found, is_at_kink = Place(region.x.copy(), *np.zeros((3, len(region)))), np.zeros(len(region), bool)
    for climbs in (False, True):
        for part in _batches(region, np.flatnonzero(is_saddle == climbs)):
            with _kinked(context, region[part], 0 * region.x[part], NEAR) as (kinked, near):
                if not len(rows := part[near]):
                    continue
                landed = kinked.land(0 * kinked.region.x, np.full(len(near), TIGHT / 4), climbs)
            length, unit = kinked.region.length, kinked.slope * kinked.region.length
            x = region.x[rows] + kinked.in_users_units(landed.offset)
            put_rows(found, rows, (x, _CLOSE * length, unit * landed.model.value, 8 * FINEST * unit))
            is_at_kink[rows] = landed.is_stationary & (np.abs(landed.model.hessian).max((1, 2)) > _KINK)
    return np.flatnonzero(is_at_kink), take_rows(found, is_at_kink)


def _batches(region: Region, rows: np.ndarray) -> list[np.ndarray]:
    each = _NUM_RESTARTS * max(region.layout.size**2, region.problem.bytes_per_lane // 4)
    return np.array_split(rows, min(-(-len(rows) * each // _MAX_ENTRIES), len(rows))) if len(rows) else []


@contextlib.contextmanager
def _kinked(
    context: Context, region: Region, journey: np.ndarray, reach: Any
) -> Iterator[tuple[Kinked, np.ndarray]]:
    """The points that have a kink within reach, and their rows. There are none without float64."""
    region, dtype = units.balanced(region, journey), region.layout.dtype
    own = region.own_data()
    steps = np.broadcast_to(region.units * region.length[:, None], region.x.shape)
    rows = (region.x * region.units).astype(dtype), steps.astype(dtype), own
    switches, widths = _switches(region.problem, region.tiling, rows, heartbeat=region.heartbeat)
    moves = region.length[:, None, None] * host_unit(region.random_directions(2)) / 4
    here, around = region.samples((0.0, 0.0), (np.concatenate([moves, -moves], 1), 0.0))
    slope = 4 * np.fmax.reduce(host_norm(around.grad - here.grad), axis=1)
    is_near = (np.abs(switches) < 2 * np.reshape(reach, (-1, 1)) * widths).any(1)
    near = np.flatnonzero(is_near & (slope > 0) & np.isfinite(slope))

    problem = kinks.rounded_off(region.problem, widths.shape[1])
    data = [*own, np.nan_to_num(widths, posinf=0)]
    region = dataclasses.replace(region, problem=problem, data=data, data_rows=np.arange(len(region)))
    with examining.in_float64(
        dataclasses.replace(context, problem=problem, beside_host=None), region
    ) as wide:
        near = near if wide[1].layout.dtype == np.float64 else near[:0]
        yield Kinked(wide[1], slope)[near], near


def _judged(kinked: Kinked, demands: Demands, reach: np.ndarray, before: Evidence) -> Evidence:
    region, count = kinked.region, len(kinked.region)
    before.slope_jumps[before.descends] = True  # The search for smooth points may have crossed a kink.
    width = np.clip(np.maximum(reach / 16, demands.chatter / region.length / 2), _CLOSE, TIGHT)
    landed = writable(kinked.land(0 * region.x, width, climbs=False))
    is_near = _is_near(kinked, landed, demands, reach)
    has_left = ~is_near & (landed.has_left | landed.is_stationary)
    if len(rows := np.flatnonzero(~is_near)):
        put_rows(landed, rows, kinked[rows].land(0 * region.x[rows], width[rows], climbs=True))
        is_near = _is_near(kinked, landed, demands, reach)
    has_left &= ~is_near & (decide(before) == Reason.NOT_SMOOTH)

    values, unit = np.linalg.eigvalsh(landed.model.hessian), kinked.slope * region.length
    is_along = np.abs(values) < _KINK
    seen = Evidence.blank(count, region.layout.size)._replace(
        value=before.value,
        value_noise=_LEAST_FALL * unit,
        grad_norm=before.grad_norm,
        critical_point=region.x * region.units + kinked.in_users_units(landed.offset),
        level=unit * landed.model.value,
        min_eigenvalue=_lowest_along_kinks(kinked, landed, values),
        num_negative=np.sum(is_along & (values < -_FLAT), 1, np.int32),
        nullity=np.sum(np.abs(values) <= _FLAT, 1, np.int32),
        resolution=_FLAT * kinked.slope / region.length / region.units.min(1) ** 2,
        slopes_down=values[:, 0] <= -_KINK,
        is_near=np.ones(count, bool),
        is_at_kink=np.ones(count, bool),
    )
    # Where no kink acts, the rule for smooth points knew better.
    is_near &= ~is_along.all(1) | (decide(before) == Reason.NOT_SMOOTH)
    if len(rows := np.flatnonzero(is_near & demands.wants_search)):
        part = take_rows(seen, rows)
        is_near[rows] = _look_around(kinked[rows], take_rows(landed, rows), part)
        put_rows(seen, rows, part)
    before.slope_jumps[has_left] = before.curvature_jumps[has_left] = before.is_near[has_left] = False
    put_rows(seen, ~is_near, take_rows(before, ~is_near))
    return seen


def _is_near(kinked: Kinked, landed: Landed, demands: Demands, reach: np.ndarray) -> np.ndarray:
    """As for smooth points, travel along flat directions is held only to `NEAR`."""
    values, vectors = np.linalg.eigh(landed.model.hessian)
    parts = np.where(np.abs(values) > _FLAT, inner(vectors.mT, landed.offset[:, None]), 0)
    travel = inner(vectors, parts[:, None])
    lag = np.maximum(demands.max_lag, 2 * demands.chatter[:, None])
    is_close = (kinked.distance(travel) <= reach) & (np.abs(kinked.in_users_units(travel)) <= lag).all(1)
    return landed.is_stationary & is_close


def _lowest_along_kinks(kinked: Kinked, landed: Landed, values: np.ndarray) -> np.ndarray:
    """In the user's units. It is NaN where the kinks leave no direction."""
    region, points = kinked.region, np.arange(len(values))
    scales = np.broadcast_to(region.units, region.x.shape)
    own = np.linalg.eigvalsh(landed.model.hessian / scales[:, None] / scales[..., None])
    first = np.argmax(values > -_KINK, axis=1)
    lowest = np.where(np.abs(values[points, first]) <= _FLAT, 0, own[points, first])
    num_along = np.sum(np.abs(values) < _KINK, 1) - region.problem.geometry.num_normals
    return np.where(num_along > 0, lowest * kinked.slope / region.length, np.nan)


def _look_around(kinked: Kinked, landed: Landed, seen: Evidence) -> np.ndarray:
    """Add to `seen` what descents from nearby find. Returns where that settles the verdict."""
    region = kinked.region
    cells = np.round(
        seen.critical_point / region.units / 2.0 ** np.round(np.log2(_CLOSE * region.length[:, None]))
    )
    if len(region.problem.own_types) > 1:  # Each run has a landscape of its own.
        cells = np.arange(len(region))[:, None]
    _, leaders, leader_of = np.unique(cells + 0.0, axis=0, return_index=True, return_inverse=True)
    leader_of = leader_of.ravel()  # In NumPy 2.0.0 it is a column.
    way, slopes, is_isolated = _restarts(kinked[leaders], take_rows(landed, leaders))
    seen.descent[:], (near, far) = kinked[leaders].in_users_units(way)[leader_of], slopes[leader_of].T

    # The Hessian may have seen only the curved side of a flat region's edge.
    is_edge = ~is_isolated[leader_of] & ~seen.descent.any(1) & (seen.nullity == 0)
    seen.nullity[is_edge], seen.min_eigenvalue[is_edge], seen.counts_are_bounds[is_edge] = 1, 0, True

    falls, is_open = seen.descent.any(1), (near < -SLOPE_TOLERANCE) & (far < 0)
    is_saddle = outcome(seen) == Outcome.STRICT_SADDLE
    # Four times as far out, the slope is the same for descent of first order, and fourfold for curvature.
    is_new = falls & ~is_saddle & is_open & (far > 6 * near)
    seen.slopes_down[:] |= is_new & (far > 2 * near)
    bends = is_new & ~seen.slopes_down
    seen.num_negative[bends], seen.counts_are_bounds[is_new] = 1, True
    seen.min_eigenvalue[bends] = (near / _CLOSE * kinked.slope / region.length)[bends]
    return is_new | (falls == is_saddle)


def _restarts(kinked: Kinked, landed: Landed) -> tuple[np.ndarray, ...]:
    """The move to the lowest end, or zero; its slopes at two places near its start; and if all came back."""
    count, size = landed.offset.shape
    draws = np.random.default_rng(0).standard_normal((_NUM_RESTARTS // 2, size))
    # Descent of higher order shows only further out. Along flat directions, no other basin is in the way.
    values, vectors = np.linalg.eigh(landed.model.hessian)
    flat = vectors * (np.abs(values) <= _FLAT)[:, None]
    moves = _RESTART_DISTANCE * host_unit(draws) + np.zeros((count, 1, 1))
    moves[:, :2] += TIGHT * host_unit(draws[:2] @ flat @ flat.mT)
    starts = landed.offset[:, None] + np.concatenate([moves, -moves], 1)
    each = kinked[np.arange(count).repeat(_NUM_RESTARTS)]
    ends = each.land(starts.reshape(-1, size), np.full(len(each.slope), _CLOSE), climbs=False)
    values = np.nan_to_num(ends.model.value, nan=np.inf).reshape(count, -1)
    way = ends.offset.reshape(starts.shape)[np.arange(count), values.argmin(1)] - landed.offset
    way *= (values.min(1) < landed.model.value - _LEAST_FALL)[:, None]
    grads = (kinked.model(landed.offset + t * host_unit(way), FINEST).grad for t in (_CLOSE, 4 * _CLOSE))
    are_back = host_norm(ends.offset.reshape(starts.shape) - landed.offset[:, None]) < _CLOSE / np.sqrt(size)
    return way, np.stack([inner(grad, host_unit(way)) for grad in grads], 1), are_back.all(1)


@RowKernel
def _switches(problem: Problem, row: Any) -> tuple[jax.Array, jax.Array]:
    """With about how much each changes over a length scale."""
    x, steps, data = row
    found, change = jax.linearize(lambda x: kinks.switches(problem.with_data(data), x), x)
    changes = lax.map(change, steps * jnp.asarray(probe_vectors(4, problem.layout)))
    return found, jnp.max(jnp.abs(changes), axis=0)
