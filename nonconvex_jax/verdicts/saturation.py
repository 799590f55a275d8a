"""Telling a direction that is flat from one whose slope has only faded below rounding, as that of tanh(30).

On the way back to the origin, such a slope wakes exponentially. Along a symmetry or at x^4 it grows as a
power from the start, and at the edge of a dead ReLU it jumps, or grows as a power from there.
"""

from typing import Any

import numpy as np

from nonconvex_jax.verdicts.region import Region

# Of the way back. There are two early ones, since a slope may pass through zero at either by chance.
SHARES = np.array([0.125, 0.08, 0.5, 0.9, 0.99])
_MAX_ORDER = 5


def wakes(changes: Any, noise: Any, magnified: Any) -> Any:
    """Which coordinates of the gradient hardly change at the early `SHARES`, and much later on.

    The arrays may be NumPy's or JAX's. `changes` has the shares on its next to last axis. Where scale does
    not matter, the way back magnifies the point's rounding without bound: `magnified` is what that rounding
    does to the gradient at the last share.
    """
    xp = changes.__array_namespace__()
    early, peak = xp.max(changes[..., :2, :], axis=-2), xp.max(changes, axis=-2)
    return (
        (early - noise < SHARES[0] ** _MAX_ORDER * peak) & (peak > 4096 * noise) & ~(peak < 256 * magnified)
    )


def is_saturated(region: Region, way_back: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """`way_back` is the flat part of the move to the origin, and `noise` that in each slope."""
    here = region.sample().grad

    def changes(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return np.abs(region[rows].sample(shares[..., None] * way_back[rows, None]).grad - here[rows])

    coarse, found = np.nan_to_num(changes(np.arange(len(region)), SHARES)), np.zeros(len(region), bool)
    magnified = np.abs(region.sample(SHARES[-1] * way_back[:, None], region.nudges(3)).product).max(1)
    is_waking = wakes(coarse, noise, magnified)
    rows = np.flatnonzero(is_waking.any(1))
    if not len(rows):
        return found
    peak = np.where(is_waking, coarse.max(1), np.inf)[rows]
    faintest = np.maximum(4 * (noise[rows] / peak).max(1), 1e-6)
    levels = faintest[:, None] ** np.array([1, 0.5, 0]) * 0.03 ** np.array([0, 0.5, 1])
    # Where the signal first passes each of three levels in equal ratio, narrowed down sixteenfold at a time.
    low, width, grid = np.zeros((len(rows), 3)), 1.0, np.arange(1, 17) / 16
    for _ in range(4):
        shares = low[..., None] + width * grid
        signal = np.nan_to_num(changes(rows, shares.reshape(len(rows), -1)) / peak[:, None]).max(2)
        is_past = signal.reshape(shares.shape) > levels[..., None]
        width /= 16
        low += width * np.where(is_past.any(2), is_past.argmax(2), 15)
    first, second = np.diff(low, axis=1).T
    # An exponential takes equally long for each ratio, and a power longer for the second.
    found[rows] = (first > 2 * width) & (second < first * (levels[:, 1] / levels[:, 0]) ** (1 / 9))
    return found
