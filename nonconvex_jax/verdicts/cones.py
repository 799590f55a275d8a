"""From a verdict on a face to one under the constraints: the second-order conditions on the critical cone."""

import itertools

import numpy as np

from nonconvex_jax.core.codes import Outcome, Reason
from nonconvex_jax.core.records import put_rows, take_rows
from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.verdicts import edges, examining, search
from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.decision import Evidence, decide, outcome
from nonconvex_jax.verdicts.evidence import Demands
from nonconvex_jax.verdicts.quadratic import DenseModel
from nonconvex_jax.verdicts.region import Region, inner
from nonconvex_jax.verdicts.smoothness import TIGHT, measure_noise

_MAX_FACES_TRIED = 4
_MAX_ENUMERATED, _MAX_ENTRIES = (
    10,
    2**22,
)  # Bounds with no multiplier; and in the Hessians of all their faces.


def examine(context: Context, region: Region, demands: Demands, is_bare: bool) -> Evidence:
    """`examining.examine`, for a region on the faces that its points suggest."""
    first, seen = edges.holds_at(region), examining.examine(context, region, demands, is_bare)
    side = _settle_faces(context, region, demands, is_bare, first, seen)
    _at_lifted_bounds(context, region, demands, side, seen)
    seen.descent[side != 0] = 0
    seen.min_eigenvalue[edges.num_free(context.problem.geometry, side) == 0] = np.nan
    return seen._replace(value=first.value.astype(float), grad_norm=host_norm(first.grad.astype(float)))


def lower_point(region: Region, seen: Evidence) -> np.ndarray:
    """The lowest point of the space on the projected line of descent."""
    region, shares = edges.off_faces(region).moved_to(seen.critical_point), 2.0 ** -np.arange(24)
    moves = np.concatenate([shares, -shares])[:, None] * seen.descent[:, None]
    best = np.nan_to_num(region.sample(moves).value, nan=np.inf).argmin(1)
    return region.x + moves[np.arange(len(best)), best]


def _settle_faces(
    context: Context, region: Region, demands: Demands, is_bare: bool, first: edges.Holds, seen: Evidence
) -> np.ndarray:
    """Judge again, on another face, the points whose critical point calls for that. Returns the sides."""
    side, rows, (low, high) = first.side.copy(), np.arange(len(region)), context.problem.geometry.bounds
    has_faded = np.zeros(side.shape, bool)
    for turn in range(_MAX_FACES_TRIED):
        rows = rows[outcome(seen)[rows] < Outcome.UNDECIDED]
        if not len(rows):
            break
        now = edges.holds_at(region[rows].moved_to(seen.critical_point[rows]))
        was_held = (side[rows] != 0) & (low < high)
        has_faded[rows] |= was_held & ~(2 * now.multipliers >= first.multipliers[rows].clip(min=0))
        wanted = np.where(has_faded[rows], 0, now.side)
        is_let_go = (was_held & (wanted != side[rows])).any(1)
        is_unsettled = is_let_go | ((wanted != side[rows]).any(1) & (outcome(seen)[rows] != Outcome.MINIMUM))
        rows = rows[is_unsettled]
        side[rows] = wanted[is_unsettled]
        if turn == _MAX_FACES_TRIED - 1:
            seen.is_near[rows] = False
        elif len(rows):
            again = edges.on_faces(region[rows], side[rows])
            put_rows(seen, rows, examining.examine(context, again, take_rows(demands, rows), is_bare))
    return side


def _at_lifted_bounds(
    context: Context, region: Region, demands: Demands, side: np.ndarray, seen: Evidence
) -> None:
    """A way down that was found with some bounds lifted may not be open."""
    (low, high), x = context.problem.geometry.bounds, seen.critical_point
    slack = np.where(side == 0, np.minimum(x - low, high - x), np.inf)
    rounding = 16 * region.layout.eps * (np.abs(x) + region.length[:, None] / np.sqrt(x.shape[1]))
    blur = rounding + np.abs(x - region.x) / 4
    is_open = (outcome(seen) > Outcome.MINIMUM) & (outcome(seen) < Outcome.NOT_CONVERGED)
    is_outside = is_open & (slack < -blur).any(1)
    seen.is_near[is_outside] = False
    inward = np.where(x - low <= high - x, 1, -1) * (slack <= blur)
    rows = np.flatnonzero(is_open & ~is_outside & inward.any(1))
    if not len(rows):
        return
    points = edges.on_faces(region[rows].moved_to(x[rows]), side[rows])
    found = _on_cones(context, points, take_rows(demands, rows), inward[rows], take_rows(seen, rows))
    put_rows(seen, rows, found)


def _on_cones(
    context: Context, points: Region, demands: Demands, inward: np.ndarray, lifted: Evidence
) -> Evidence:
    """`inward` is the sign that each coordinate's move must have, or zero if it may have either."""
    least, direction, noise = _least_curvatures(context, points, inward)
    # Curvature decides nothing at a point that is not smooth, or not known to be critical.
    least[outcome(lifted) >= Outcome.UNDECIDED] = np.nan
    seen = take_rows(lifted, np.arange(len(points)))
    rows = np.flatnonzero(~(np.abs(least) > noise))
    if len(rows):
        found = _search_folded(context, points[rows], take_rows(demands, rows), inward[rows], noise[rows])
        put_rows(seen, rows, found)
    rows = np.flatnonzero(np.abs(least) > noise)
    falls = least[rows] < 0
    seen.min_eigenvalue[rows], seen.num_negative[rows], seen.counts_are_bounds[rows] = (
        least[rows],
        falls,
        falls,
    )
    seen.descent[rows] = (search.REACH * points.length[rows] * falls)[:, None] * direction[rows]
    seen.nullity[rows], seen.descends[rows], seen.resolution[rows] = 0, False, noise[rows]
    return seen


def _least_curvatures(context: Context, points: Region, inward: np.ndarray) -> tuple[np.ndarray, ...]:
    """The least curvature on each cone, or NaN where it has too many faces; its direction; and its noise.

    It is the lowest eigenvalue on one of the faces, with an eigenvector that points inward.
    """
    size, side = points.layout.size, edges.sides(points)
    least, direction = np.full(len(points), np.nan), np.zeros(points.x.shape)
    norm = host_norm(points.sample(vectors=host_unit(points.random_directions(2))).product).max(1)
    noise = 4 * measure_noise(points, norm).hessian + points.layout.eps ** (2 / 3) * norm
    for row, signs in enumerate(inward):
        weak = np.flatnonzero(signs)
        if not context.is_dense or len(weak) > _MAX_ENUMERATED or 2 ** len(weak) * size**2 > _MAX_ENTRIES:
            continue
        sides = np.repeat(side[row, None], 2 ** len(weak), axis=0)
        sides[:, weak] = np.array(list(itertools.product((0, 1), repeat=len(weak)))) * -signs[weak]
        sides = sides[edges.num_free(context.problem.geometry, sides) > 0]
        model = DenseModel(edges.on_faces(points[np.full(len(sides), row)], sides))
        values, vectors = model.lowest_eigenpair()
        vectors = np.where(sides == 0, vectors, 0)
        vectors *= np.where(inner(vectors, signs) < 0, -1, 1)[:, None]
        is_open = (vectors * signs >= -(points.layout.eps**0.5)).all(1)
        if is_open.any():
            best = np.where(is_open, values, np.inf).argmin()
            least[row], direction[row] = values[best], np.where(vectors[best] * signs < 0, 0, vectors[best])
    return least, direction, noise


def _search_folded(
    context: Context, points: Region, demands: Demands, inward: np.ndarray, noise: np.ndarray
) -> Evidence:
    """The usual rule, in coordinates that cannot leave the cone. In those, curvature is of fourth order."""
    dtype, length = points.layout.dtype, points.length[:, None]
    fold = inward / (search.REACH * length)
    folded = edges.on_faces(points, edges.sides(points), points.x.astype(dtype), fold.astype(dtype))
    anywhere = np.full(points.x.shape, np.inf)
    wishes = demands._replace(
        max_distance=np.full(len(points), TIGHT), max_lag=anywhere, journey=0 * points.x
    )
    seen = examining.examine(context, folded, wishes, is_bare=False)

    turn = seen.critical_point - points.x
    way = np.where(inward != 0, fold * ((turn + seen.descent) ** 2 - turn**2), seen.descent)
    way = edges.with_moves_given(
        points, way * (edges.sides(points) == 0), (inward != 0) | (edges.sides(points) != 0)
    )
    curvature = inner(points.sample(vectors=host_unit(way)[:, None]).product[:, 0], host_unit(way))
    is_strict = (outcome(seen) != Outcome.MINIMUM) & (curvature < -noise)
    is_strict &= outcome(seen) < Outcome.UNDECIDED
    # Folding turns a slope into curvature.
    seen.is_near[(decide(seen) == Reason.NEGATIVE_CURVATURE) & ~is_strict] = False
    seen.num_negative[is_strict], seen.min_eigenvalue[is_strict] = 1, curvature[is_strict]
    seen.nullity[is_strict], seen.counts_are_bounds[is_strict] = 0, True
    return seen._replace(descent=way, critical_point=np.where(inward != 0, points.x, seen.critical_point))
