"""A point beside a saddle at which the objective is lower, so that one call of it confirms the verdict."""

import numpy as np

from nonconvex_jax.linalg.vectors import host_unit
from nonconvex_jax.verdicts.decision import Evidence
from nonconvex_jax.verdicts.inverses import is_dense
from nonconvex_jax.verdicts.quadratic import DenseModel
from nonconvex_jax.verdicts.region import Region, inner

_SHARES = 2.0 ** np.arange(-30, 1)  # Of the longest move along a line.
_MAX_LINES = 32
_MAX_ENTRIES = 2**21


def lower_point(region: Region, seen: Evidence, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Go down from each critical point until the value is `margin` below that at the point of `seen`.

    The way is found by slopes, so it leads downhill even where rounding hides that from the values. The
    region is in the user's units. Returns the points, and how much lower they are.
    """
    region = region.moved_to(seen.critical_point)
    # A search's own point may lie along a curve, where no straight line would find it.
    ways = [_down_a_line(region, sign * seen.descent) for sign in (1, -1)]
    own_move: np.ndarray = seen.descent * seen.descends[:, None]
    moves = np.stack([own_move, *(move for move, _ in ways)], 1)
    sample = region.sample(moves)
    own_fall: np.ndarray = np.where(seen.descends, np.inf, 0)
    falls = np.stack([own_fall, *(fall for _, fall in ways)], 1)
    is_clear = np.ptp(sample.value, axis=1) > margin
    best = np.where(is_clear, np.nan_to_num(sample.value, nan=np.inf).argmin(1), falls.argmax(1))
    x = region.rounded(region.x + moves[np.arange(len(region)), best])
    for turn in range(_MAX_LINES):
        sample = region.moved_to(x).sample()
        fall = seen.value - sample.value[:, 0]
        rows = np.flatnonzero(~(fall > margin))
        if not len(rows):
            break
        here = region[rows].moved_to(x[rows])
        way = -here.length[:, None] * host_unit(sample.grad[rows, 0])
        if turn % 2 and is_dense(region.layout):  # Gradients alone only zigzag across a narrow valley.
            way = np.nan_to_num(DenseModel(here).downhill())
        x[rows] = region.rounded(x[rows] + _down_a_line(here, way)[0])
    return x, seen.value - region.moved_to(x).sample().value[:, 0]


def _down_a_line(region: Region, way: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of each move that ends lowest, by the integral of the slope, and the fall to there."""
    shares = _SHARES[:: -max(len(_SHARES) * region.layout.size // _MAX_ENTRIES, 1)][::-1]
    slopes = inner(region.sample(shares[:, None] * way[:, None]).grad, way[:, None])
    slopes = np.nan_to_num(slopes, nan=np.inf, posinf=np.inf)
    # Each stretch is charged the worse of its two slopes, so that the fall is never overstated.
    before: np.ndarray = np.hstack([slopes[:, :1], slopes[:, :-1]])
    changes: np.ndarray = np.maximum(slopes, before) * np.diff(shares, prepend=0)
    falls = -np.cumsum(changes, axis=1)
    best = np.nan_to_num(falls, nan=-np.inf).argmax(1)
    fall = falls[np.arange(len(way)), best]
    return np.where(fall > 0, shares[best], 0)[:, None] * way, fall
