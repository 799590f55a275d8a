"""Finding, from the end of a run, its critical point, how well that is known, and whether it is isolated."""

import dataclasses
from typing import NamedTuple

import numpy as np

from nonconvex_jax.core.records import take_rows
from nonconvex_jax.linalg.newton import Iterates
from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.points.table import PointTable
from nonconvex_jax.verdicts.quadratic import DenseModel, Model, NewtonMove
from nonconvex_jax.verdicts.region import Region, inner
from nonconvex_jax.verdicts.smoothness import NEAR, TIGHT, measure_noise

_MAX_NEWTON_STEPS = 32
_PROBE_REACHES = (NEAR / 2, NEAR / 32)  # In length scales. The second is for manifolds that bend sharply.


class _Settled(NamedTuple):
    x: np.ndarray
    to_go: np.ndarray  # Twice the sum of the steps still to come, where they shrink only geometrically.


def describe(ends: Region, model_type: type[Model], is_flat: np.ndarray) -> PointTable:
    """Polish those ends. Fills in the columns that say where each point is, and its value and curvature."""
    settled = _settle(ends, model_type)
    region = ends.moved_to(settled.x)
    model = model_type(region)
    noise = measure_noise(region, model.norm)
    modes = model.modes(noise, np.zeros_like(region.x))
    curvatures = np.where(modes.trusted | ~is_flat[:, None], np.abs(modes.values), np.inf)
    softest, lowest = curvatures.min(1), np.where(np.isfinite(curvatures), modes.values, 0).min(1)
    if model_type is DenseModel:
        slopes = np.abs(inner(modes.vectors, model.grad[:, None])) + 2 * noise.along(modes.vectors)
        blur = 2 * host_norm(slopes / curvatures)
    else:
        blur = 4 * (host_norm(model.grad) + host_norm(noise.grad)) / softest
        lowest = model.extreme_eigenvalue(1) if lowest[0] else lowest
    rounding = host_norm(region.nudges(1)[:, 0])
    radius = np.fmin(blur + rounding + is_flat * settled.to_go, NEAR * region.length)
    # Along a flat direction nothing bounds the distance that the slope acts over, but the verdict does.
    reach = np.maximum(radius, is_flat * TIGHT * region.length)
    table = PointTable.blank(*region.x.shape)._replace(
        x=region.x,
        radius=radius,
        value=model.value,
        value_error=4 * noise.value + host_norm(model.grad) * reach + 16 * model.norm * rounding**2,
        min_eigenvalue=lowest,
        max_eigenvalue=np.where(np.isfinite(softest) | modes.is_partial, _highest(model), 0),
        softest=softest,
    )
    rows = np.flatnonzero(is_flat)
    if len(rows):
        vectors = np.where(modes.trusted[rows, :, None], 0, modes.vectors[rows])
        weights = np.random.default_rng(0).uniform(0.5, 1.5, vectors.shape[1])
        table.on_manifold[rows], table.radius[rows] = _explore(
            region[rows],
            model_type,
            host_unit(weights @ vectors),
            take_rows(table, rows),
            settled.to_go[rows],
        )
    return table


def along_manifold(region: Region, model_type: type[Model], softest: np.ndarray) -> np.ndarray:
    """Another point of each point's manifold, a fair step away."""
    flat = model_type(region).flat_part(region.random_directions(1)[0] + 0 * region.x, softest / 2)
    return _settle(region.moved_to(region.x + NEAR * region.length[:, None] * host_unit(flat)), model_type).x


def _settle(region: Region, model_type: type[Model]) -> _Settled:
    """Newton's method, until its steps are lost in the noise."""
    model = model_type(region)
    newton = Iterates(region.x, np.arange(len(region)), NewtonMove(model, measure_noise(region, model.norm)))
    jitter = 16 * host_norm(region.nudges(1)[:, 0])
    before_last, last = np.zeros((2, len(region)))
    for size in newton.steps(_MAX_NEWTON_STEPS):
        is_real = size > jitter[newton.rows]
        rows = newton.rows[is_real]
        before_last[rows], last[rows] = last[rows], size[is_real]
        newton.keep(size > jitter[newton.rows] / 16)
    ratio = np.minimum(np.where(before_last > 0, last / before_last, 0), 0.95)
    return _Settled(newton.x, 2 * last * ratio / (1 - ratio))


def _explore(
    region: Region, model_type: type[Model], flat: np.ndarray, points: PointTable, own_to_go: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each flat point lies on a manifold of critical points, and its radius if it does not.

    A step along `flat` is polished again. At x^4 it comes back. On a manifold it stays away, and level.
    """
    is_isolated, is_open, radius = (
        np.zeros(len(region), bool),
        np.ones(len(region), bool),
        points.radius.copy(),
    )

    def probe(rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x, to_go = _settle(region[rows].moved_to(region.x[rows] + offsets), model_type)
        distance = host_norm(x - region.x[rows])
        is_back = distance <= 2 * (to_go + points.radius[rows])
        # The blur across a manifold may be wider than this step along it, and is no sign of a return.
        is_back &= distance <= np.maximum(host_norm(offsets) / 2, 2 * (to_go + own_to_go[rows]))
        radius[rows[is_back]] = np.maximum(radius[rows], distance + to_go)[is_back]
        rise = region[rows].moved_to(x).sample().value[:, 0] - points.value[rows]
        return is_back, ~is_back & (np.abs(rise) <= 4 * points.value_error[rows]), x - region.x[rows]

    for reach in _PROBE_REACHES:
        both_back = is_open.copy()
        for sign in (1, -1):
            rows = np.flatnonzero(is_open)
            if not len(rows):
                break
            is_back, is_level, offsets = probe(rows, sign * reach * region.length[rows, None] * flat[rows])
            if is_level.any():  # It may only have found a twin, with a barrier in between.
                is_back[is_level], is_level[is_level], _ = probe(rows[is_level], offsets[is_level] / 4)
            both_back[rows] &= is_back
            is_open[rows[is_level]] = False
        is_isolated |= both_back
        is_open &= ~both_back
    return ~is_isolated, radius


def _highest(model: Model) -> np.ndarray:
    region = model.region
    if region.problem.geometry.constrains:  # Its normal directions must leave the top of the spectrum.
        model = type(model)(dataclasses.replace(region, stiffness=-region.stiffness))
    return model.extreme_eigenvalue(-1)
