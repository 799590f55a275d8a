"""How far the objective's numbers can be believed near a point: noise, kinks and false Hessians."""

from typing import NamedTuple

import numpy as np

from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.verdicts.region import Region, inner

# How far a point may be from the critical point that it is judged by, in length scales. Along stiff
# directions the tighter bound holds, which catches cycles, unless the run met a tolerance.
NEAR, TIGHT = 0.1, 0.01


class Noise(NamedTuple):
    """What a move of a rounding error does, beyond what the derivatives predict."""

    value: np.ndarray
    grad: np.ndarray  # For each coordinate, so that small ones keep their precision.
    jitter: np.ndarray  # The part of `grad` that is not due to the rounding of the point.
    hessian: np.ndarray
    jump: np.ndarray  # The measured part of `grad`, as a norm.

    def along(self, directions: np.ndarray) -> np.ndarray:
        """The noise in the slope along unit directions of shape (n, m, d)."""
        return host_norm(directions * self.grad[:, None])


def measure_noise(region: Region, hessian_norm: np.ndarray) -> Noise:
    eps, tiny = region.layout.eps, np.finfo(region.layout.dtype).tiny
    nudges = region.nudges(3 if region.layout.size < 2**16 else 1)
    nudges = region.rounded(region.x[:, None] + np.concatenate([nudges, -nudges], 1)) - region.x[:, None]
    directions, sizes = host_unit(nudges), host_norm(nudges)[..., None]
    here, there = region.samples((0.0, directions), (nudges, directions))
    predicted = sizes * here.product
    surprise = np.abs(there.grad - here.grad - predicted).max(1)
    value = np.abs(there.value - here.value - inner(here.grad, nudges)) + eps * np.abs(here.value)
    least = max(eps, region.problem.spacing**2)
    drift = np.maximum(host_norm(there.product - here.product).max(1), least * hessian_norm)
    # A coordinate that follows even these moves has no coarser grain.
    grain = np.where(surprise < np.abs(predicted).max(1) / 4, 0, _grain(region, hessian_norm))
    jitter = np.maximum(surprise, grain) + 4 * tiny * region.units
    return Noise(
        value=value.max(1),
        grad=jitter + np.abs(predicted).max(1) / 2,
        jitter=jitter,
        hessian=4 * drift + 4 * tiny * region.units.min(1),
        jump=host_norm(surprise),
    )


def _grain(region: Region, hessian_norm: np.ndarray) -> np.ndarray:
    """The rounding of terms that cancel, as in 1 + cos(x) at pi, which no tiny move stirs.

    Over moves of several sqrt(eps), it is the change in the gradient that Simpson's rule on the Hessian
    misses. A kink in that range does so too, so the result is capped at what rounding could explain.
    """
    eps, length = region.layout.eps, region.length[:, None, None]
    directions = host_unit(region.random_directions(3 if region.layout.size < 2**16 else 1))
    directions = np.concatenate([directions, -directions], 1)
    # Each half is a whole number of rounding units, so that the three points are evenly spaced.
    half = region.rounded(region.x[:, None] + 4 * np.sqrt(eps) * length * directions) - region.x[:, None]
    along = host_unit(half)
    first, middle, last, far = region.samples(
        *((i * half, along) for i in range(3)), (length * directions, 0.0)
    )
    simpson = host_norm(half)[..., None] * (first.product + 4 * middle.product + last.product) / 3
    grad = 2 * np.abs(last.grad - first.grad - simpson).max(1)

    secant = host_norm(far.grad - first.grad) / length[..., 0]
    terms = np.fmax(np.fmax.reduce(secant, axis=1), hessian_norm) * (region.length + host_norm(region.x))
    return np.fmin(grad, 16 * eps * terms[:, None])


def _change_nearby(region: Region, grad: np.ndarray) -> np.ndarray:
    """How much the gradient changes over `NEAR` length scales."""
    reach = NEAR * region.length[:, None, None] * host_unit(region.random_directions(1))
    far = region.sample(np.concatenate([reach, -reach], 1)).grad - grad[:, None]
    return np.fmax.reduce(host_norm(far), axis=1)


def at_kink(region: Region, grad: np.ndarray, noise: Noise, hessian_norm: np.ndarray) -> np.ndarray:
    """Whether a rounding error changes the gradient by a good part of what a long move does."""
    rounding = 100 * region.layout.eps * hessian_norm * (region.length + host_norm(region.x))
    found = noise.jump > rounding
    if found.any():
        change = np.fmax(_change_nearby(region[found], grad[found]), host_norm(grad[found]))
        found[found] = noise.jump[found] > 0.01 * change
    return found


def curvature_jumps(region: Region, grad: np.ndarray, noise: Noise) -> np.ndarray:
    """Whether a rounding error changes the Hessian by about the whole of the curvature nearby."""
    change, jump = _change_nearby(region, grad), noise.hessian
    if region.problem.by_differences:  # These spread a jump over their step.
        direction = host_unit(region.random_directions(1))
        steps = 2 * region.problem.spacing * region.length[:, None, None] * np.array([[1], [-1]])
        jump = host_norm(np.diff(region.sample(steps * direction, direction).product, axis=1))[:, 0]
    return (jump * NEAR * region.length > change / 2) & (change > 100 * host_norm(noise.grad))


def kink_ahead(region: Region, grad: np.ndarray, noise: Noise) -> np.ndarray:
    """Whether the way downhill soon turns uphill by a jump, as where descent chatters across a kink."""
    downhill = -host_unit(grad)[:, None]

    def slope(rows: np.ndarray, distance: np.ndarray) -> np.ndarray:
        return inner(region[rows].sample(distance[:, None, None] * downhill[rows]).grad, downhill[rows])[:, 0]

    found = np.zeros(len(region), bool)
    reach = np.nan_to_num(NEAR / region.distance(downhill)[:, 0], posinf=0)
    rows = np.flatnonzero(slope(np.arange(len(region)), reach) > 0)
    if not len(rows):
        return found
    low, width = np.zeros(len(rows)), reach[rows]
    for _ in range(18):
        width = width / 2
        low = np.where(slope(rows, low + width) < 0, low + width, low)
    # Across a jump the slope changes as much over this bracket as over one 64 times as wide.
    narrow = slope(rows, low + width) - slope(rows, low)
    wide = slope(rows, low + 32 * width) - slope(rows, low - 32 * width)
    found[rows] = (narrow > wide / 2) & (narrow > 100 * host_norm(noise.grad[rows]))
    return found


def hessian_is_false(region: Region, noise: Noise) -> np.ndarray:
    """Whether a Hessian-vector product contradicts a difference of gradients, in any coordinate."""
    step = 256 * region.nudges(1)
    samples = region.sample(step * np.array([-1.0, 0.0, 1.0])[:, None], host_unit(step))
    products = 2 * host_norm(step)[..., None] * samples.product
    actual, predicted = samples.grad[:, 2] - samples.grad[:, 0], products[:, 1]
    signal = np.maximum(np.abs(actual), np.abs(predicted))
    allowed = 0.1 * signal + 0.01 * signal.max(1, keepdims=True) + 16 * noise.grad + np.ptp(products, axis=1)
    return (np.abs(actual - predicted) > allowed + 8 * region.layout.eps * np.abs(samples.grad[:, 1])).any(1)
