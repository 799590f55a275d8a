"""Gathering the evidence on points: measure the noise, polish a copy, trust what stays put, search the rest.

Nothing here has an absolute threshold. Every comparison is with measured noise or with the length scale.
"""

from typing import NamedTuple

import numpy as np

from nonconvex_jax.core.codes import Reason
from nonconvex_jax.core.records import put_rows, take_rows
from nonconvex_jax.linalg.newton import Iterates
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.verdicts import saturation, search, smoothness
from nonconvex_jax.verdicts.decision import Evidence, decide
from nonconvex_jax.verdicts.quadratic import Model, Modes, NewtonMove, finite_newton
from nonconvex_jax.verdicts.region import Region, inner
from nonconvex_jax.verdicts.smoothness import NEAR, TIGHT, Noise, measure_noise

_MIN_POLISH_STEPS, _MAX_POLISH_STEPS, _TREND_STEPS = 8, 24, 5


class Demands(NamedTuple):
    """What is asked about each point."""

    max_distance: np.ndarray  # From its critical point along stiff axes, in length scales. Or else -1.
    max_lag: np.ndarray  # The same for each coordinate at a minimum, in the user's units.
    journey: np.ndarray  # How far each coordinate is known to matter, or zero.
    wants_search: np.ndarray  # If not, its flat directions pass unexamined.
    chatter: np.ndarray  # The length of the steps in which the run goes to and fro, or zero.


class _Polished(NamedTuple):
    x: np.ndarray
    has_left: np.ndarray
    is_on_tail: np.ndarray
    is_closing_in: np.ndarray


def gather(region: Region, model_type: type[Model], demands: Demands) -> Evidence:
    model, seen = model_type(region), Evidence.blank(*region.x.shape)
    seen.value[:], seen.grad_norm[:] = model.value, host_norm(model.grad / region.units)
    seen.critical_point[:] = region.x * region.units
    # A run that was cut off on its way down needs none of the hundred samples that measure noise.
    rows = np.flatnonzero(~(model.least_distance() > demands.max_distance))
    if len(rows):
        put_rows(seen, rows, _around(model[rows], take_rows(seen, rows), take_rows(demands, rows)))
    rows = np.flatnonzero((decide(seen) >= Reason.NOT_SMOOTH) & np.isfinite(model.norm))
    if len(rows):
        seen.min_eigenvalue[rows] = model[rows].lowest_eigenvalue()
        is_far = rows[~seen.is_near[rows]]
        seen.critical_point[is_far] = (region.x * region.units)[is_far]
        seen.descent[is_far] = (model.downhill() * region.units)[is_far]
    return seen


def _around(model: Model, seen: Evidence, demands: Demands) -> Evidence:
    region, noise = model.region, measure_noise(model.region, model.norm)
    seen.lacks_derivative[:] = ~np.isfinite(host_norm(model.grad) + model.norm)
    seen.slope_jumps[:] = ~np.isfinite(noise.jump) | smoothness.at_kink(region, model.grad, noise, model.norm)
    seen.lacks_derivative[:] |= ~seen.slope_jumps & ~np.isfinite(noise.hessian)
    seen.value_noise[:] = noise.value
    is_smooth = decide(seen) == Reason.FAR_FROM_CRITICAL
    polished, final = _polish(model, noise, is_smooth)
    seen.is_on_tail[:] = polished.is_on_tail

    rows = np.flatnonzero(is_smooth & ~polished.has_left & ~polished.is_on_tail)
    if len(rows):
        if len(final.region) != len(region) or not np.array_equal(final.region.x, polished.x[rows]):
            final = type(model)(region[rows].moved_to(polished.x[rows]))
        has_moved = not np.array_equal(final.region.x, region.x[rows])
        there = measure_noise(final.region, final.norm) if has_moved else take_rows(noise, rows)
        part, asked, is_closing_in = take_rows((seen, demands, polished.is_closing_in), rows)
        _at_critical_points(final, there, region[rows], part, asked, is_closing_in)
        put_rows(seen, rows, part)

    rows = np.flatnonzero(decide(seen) == Reason.FAR_FROM_CRITICAL)
    if len(rows):
        seen.slope_jumps[rows] = smoothness.kink_ahead(region[rows], model.grad[rows], take_rows(noise, rows))
    return seen


def _polish(model: Model, noise: Noise, wanted: np.ndarray) -> tuple[_Polished, Model]:
    """Take Newton steps on a copy of each wanted point, until they vanish or show where they are going.

    Toward x^p the steps shrink steadily, by (p - 2) / (p - 1). On a tail they stay as long, or grow.
    Also returns the last model that was made.
    """
    region, move = model.region, NewtonMove(model.on_the_floor(noise, wanted), noise)
    newton = Iterates(move.model.region.x, np.flatnonzero(wanted), move)
    polished = _Polished(newton.x, *np.zeros((3, len(region)), bool))
    blur = 64 * host_norm(region.nudges(1)[:, 0])
    recent = np.zeros((_TREND_STEPS, len(region)))
    for turn, size in enumerate(newton.steps(_MAX_POLISH_STEPS), 1):
        newton.keep(size != 0)
        rows = newton.rows
        recent[:, rows] = np.vstack([recent[1:, rows], size[size != 0]])
        polished.has_left[:] = ~(region.distance(newton.x - region.x) <= NEAR)
        newton.keep(~polished.has_left[rows])
        if turn >= _MIN_POLISH_STEPS:
            rows = newton.rows
            shrinking = recent[1:, rows] < 0.9 * recent[:-1, rows]
            polished.is_closing_in[rows] = shrinking.all(0)
            newton.keep(shrinking.any(0) & ~shrinking.all(0) & (recent[:, rows].max(0) > blur[rows]))

    rows = newton.rows
    is_unshrinking = (recent[1] > 0) & (recent[-1] > np.maximum(0.75 * recent[-4:-1].max(0), blur))
    is_unshrinking[rows] |= recent[-1, rows] > np.maximum(0.1 * recent[:, rows].max(0), blur[rows])
    polished.is_on_tail[:] = is_unshrinking & ~polished.has_left
    return polished, move.model


def _at_critical_points(
    model: Model, noise: Noise, ends: Region, seen: Evidence, demands: Demands, is_closing_in: np.ndarray
) -> None:
    """Add to `seen` what holds at the polished points of `model`, which came from `ends`."""
    region, newton = model.region, finite_newton(model, noise)
    seen.lacks_derivative[:] = ~np.isfinite(model.norm + noise.hessian + noise.jump)
    seen.is_near[:] = ~seen.lacks_derivative & ~newton.blocked & (region.distance(newton.step) <= TIGHT)
    if not seen.is_near.any():
        return

    model, modes = model.spectrum(noise, newton.step)
    flat, negative = ~modes.trusted, modes.trusted & (modes.values < 0)
    travel = region.x - ends.x
    travel -= (np.where(flat, inner(modes.vectors, travel[:, None]), 0)[:, None] @ modes.vectors)[:, 0]
    seen.is_near[:] &= region.distance(travel) <= demands.max_distance
    seen.is_near[:] &= negative.any(1) | (np.abs(travel * region.units) <= demands.max_lag).all(1)
    seen.slope_jumps[:] = seen.is_near & smoothness.at_kink(region, model.grad, noise, model.norm)
    seen.curvature_jumps[:] = seen.is_near & smoothness.curvature_jumps(region, model.grad, noise)
    seen.hessian_is_false[:] = smoothness.hessian_is_false(region, noise)
    seen.critical_point[:], seen.level[:] = region.x * region.units, model.value
    seen.num_negative[:], seen.nullity[:] = negative.sum(1), flat.sum(1)
    seen.counts_are_bounds[:], seen.is_unresolved[:] = modes.is_partial, ~modes.is_resolved
    seen.resolution[:] = modes.resolution / region.units.min(1) ** 2

    at_ends = inner(ends.sample(vectors=modes.vectors).product, modes.vectors)
    seen.is_steady[:] = (flat | (np.abs(at_ends - modes.values) <= 0.1 * np.abs(modes.values))).all(1)
    values = np.where(seen.is_steady[:, None], at_ends, modes.values)
    values[flat] = 0
    seen.min_eigenvalue[:], direction = model.lowest_pair(modes._replace(values=values))
    move = np.where(negative.any(1)[:, None], direction, 0)
    move *= np.nan_to_num(search.REACH / region.distance(move), posinf=0)[:, None]

    rows = np.flatnonzero(np.isin(decide(seen), _SEARCHED) & flat.any(1) & demands.wants_search)
    if len(rows):
        part = take_rows(seen, rows)
        move[rows] = _search(model[rows], *take_rows((modes, noise, is_closing_in), rows), part)
        put_rows(seen, rows, part)
    seen.descent[:], seen.descent_scale[:] = move * region.units, model.norm * inner(move, move)


_SEARCHED = Reason.NO_DESCENT_FOUND, Reason.UNRESOLVED_SPECTRUM


def _search(
    model: Model, modes: Modes, noise: Noise, is_closing_in: np.ndarray, seen: Evidence
) -> np.ndarray:
    """Add to `seen` what lies along the flat directions. Returns the moves to any lower points."""
    region = model.region
    valley = search.Valley(region, model.value, model.grad, noise, model.splitter(modes))
    found = search.survey(valley, model.norm)
    seen.is_on_tail[:] = found.fades & ~is_closing_in
    seen.descends[:], seen.rises[:] = found.descends, found.rises
    # Polishing has ended and left an eigenvalue well below the noise, but where the point is cannot be told
    # finely enough to trust it.
    lowest = np.maximum(modes.values.min(1), -model.norm)
    seen.is_unresolved[:] |= (lowest < -16 * noise.hessian) & ~is_closing_in
    is_featureless = ~(found.rises | modes.trusted.any(1) | (model.norm > noise.hessian))
    way_back = valley.flat_part(-region.x[:, None])[:, 0]
    seen.is_plateau[:] = is_featureless | saturation.is_saturated(region, way_back, noise.grad)
    return found.descent
