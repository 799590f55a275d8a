"""The length scale of a verdict: that of the run's journey, or else the landscape's own."""

from typing import Any

import numpy as np

from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.verdicts import units
from nonconvex_jax.verdicts.region import Region
from nonconvex_jax.verdicts.smoothness import NEAR

MUCH_WIDER = 4
# A point with no history keeps its scale unless the landscape's is out by this factor. Only one that is
# creeping toward a degenerate point, where distance says little, needs no more than `MUCH_WIDER`.
FAR_OUT = 256


def of_journey(travel: Any, size: Any, spread: Any, eps: float) -> Any:
    """From the distance travelled and the norm of the end, as NumPy's arrays or JAX's."""
    xp = travel.__array_namespace__()
    return xp.maximum(xp.maximum(travel, spread), 1000 * eps * size)


def journey(start: Any, end: Any, spreads: Any) -> Any:
    """The same for each coordinate. It is zero, for unknown, where all starts agree."""
    xp = end.__array_namespace__()
    return xp.where(spreads > 0, xp.maximum(spreads, xp.abs(end - start)), 0)


def max_lag(journey: Any, length: Any, is_lenient: Any, eps: float, extent: Any = 0) -> Any:
    """How far each coordinate may be from a minimum: a share of its own journey, whatever the others'.

    There is no limit where the journey is unknown, or for a run that met a tolerance and so `is_lenient`.
    The centre of a cloud may also be off by the cloud's `extent` in that coordinate.
    """
    xp = journey.__array_namespace__()
    limit = xp.maximum(NEAR * journey.shape[-1] ** 0.5 * journey, 16 * eps * length)
    return xp.where(is_lenient | (journey == 0), xp.inf, xp.maximum(limit, extent))


def or_bare(region: Region, spread: float) -> Region:
    """One start that hardly moves tells nothing of the scale, so its end is treated as having no history."""
    if spread:
        return region
    length, rows = region.length.copy(), np.flatnonzero(region.length <= 0.01 * host_norm(region.x))
    length[rows] = bare_length(region[rows])
    return region.with_length(length)


def bare_length(region: Region) -> np.ndarray:
    """max(|x|, 1); but less, down to 1, where the objective bends much sooner, as far from the origin."""
    length = np.maximum(host_norm(region.x), 1)
    if (length <= 10).all():
        return length
    finest = max(64 * region.layout.eps, 0.1 / length.max())
    even = units.balanced(region.with_length(length), journey=0 * region.x)
    bend = _bend_length(even, 2.0 ** np.arange(np.floor(np.log2(finest)), -3))
    return np.clip(10 * bend, 1, length)


def wider_length(region: Region) -> np.ndarray:
    """The landscape's own scale where it is larger than the region's. A quadratic has none, and gets zero."""
    factors, bend = 4.0 ** np.arange(1, 24), np.full(len(region), np.inf)
    may_bend = ~_is_quadratic(region, factors[::11])  # A quadratic would be sampled at every factor.
    bend[may_bend] = _bend_length(region[may_bend], factors)
    return np.where(np.isfinite(bend), bend / 4, 0)


def finer_length(region: Region) -> np.ndarray:
    """The same where it is far smaller than that of a region of one point, or else zero."""
    finest = max(1e3 * region.layout.eps * host_norm(region.x[0]) / region.length[0], 2.0**-60)
    factors = 2.0 ** np.arange(-np.log2(FAR_OUT), np.log2(finest), -1)[::-1]
    bend = _bend_length(region, factors)
    # A pure power bends at once at its critical point, and has no scale.
    return np.where(np.isfinite(bend) & (bend > factors[:1].sum() * region.length), bend, 0)


def _is_quadratic(region: Region, factors: np.ndarray) -> np.ndarray:
    """Whether the Hessian here predicts the gradient to three digits at all those multiples of the scale."""
    direction = host_unit(region.random_directions(1))
    distances = np.outer(region.length, np.concatenate([factors, -factors]))[..., None]
    here, far = region.samples((0.0, direction), (distances * direction, 0.0))
    predicted = distances * here.product
    return (host_norm(far.grad - here.grad - predicted) < 1e-3 * host_norm(predicted)).all(1)


def _bend_length(region: Region, factors: np.ndarray) -> np.ndarray:
    """The first of `factors` times the length scale at which the gradient is far from linear, or infinity."""
    directions = host_unit(region.random_directions(1)) * np.array([1.0, -1.0])[:, None]
    here = region.sample(vectors=directions)
    found = np.full(len(region), np.inf)
    for factor in factors:
        rows = np.flatnonzero(np.isinf(found))
        if not len(rows):
            break
        distance = factor * region.length[rows, None, None]
        predicted = distance * here.product[rows]
        error = region[rows].sample(distance * directions).grad - here.grad[rows] - predicted
        rounding = 16 * region.layout.eps * host_norm(here.grad[rows])
        bent = (host_norm(error) > host_norm(predicted) / 2 + rounding) & np.isfinite(host_norm(error))
        found[rows] = np.where(bent.any(1), distance[:, 0, 0], np.inf)
    return found
