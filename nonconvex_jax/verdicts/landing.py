"""Finding the stationary point near a kink: Newton's method, while the kinks are rounded off less and less.

A spring ties each point to where it began. It slackens with the rounding, and keeps the point from sliding
along a symmetry that the rounding tilts. All lengths are in the region's units and length scales, and slopes
are in those of the landscape around the point. It needs float64.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.backends import RowKernel
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.problem import Problem
from nonconvex_jax.verdicts.region import Region, inner
from nonconvex_jax.verdicts.smoothness import NEAR

FINEST = 1e-7  # The last width. With the spring, it leaves float64 five digits of the Hessian's least part.
SLOPE_TOLERANCE = 1e-6
_SPRING = 300  # Times the width.
_NUM_WIDTHS, _MAX_STEPS, _BISECTIONS = 5, 40, 32
_WIDER = 1 + 1 / 64


class Quadratic(NamedTuple):
    value: np.ndarray
    grad: np.ndarray
    hessian: np.ndarray
    drift: np.ndarray  # The gradient's derivative by the logarithm of the width.


class Landed(NamedTuple):
    offset: np.ndarray
    model: Quadratic  # There, at the finest width.
    has_left: np.ndarray
    is_stationary: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Kinked:
    """Attributes:
    region: Of the problem with its kinks rounded off. Its last data are the widths, for a width of 1.
    slope: The size of the gradients around each point.
    """

    region: Region
    slope: np.ndarray

    def __getitem__(self, rows: Any) -> "Kinked":
        return Kinked(self.region[rows], self.slope[rows])

    def model(self, offset: np.ndarray, width: Any) -> Quadratic:
        value, grad, hessian, wider = self._call(_model, offset, width)
        scale = self._steps / (self.slope * self.region.length)[:, None]
        hessian = np.nan_to_num(scale[:, None] * hessian * self._steps[..., None], posinf=0, neginf=0)
        drift = scale * (wider - grad) / (1 - 1 / _WIDER)  # Exact, since a kink's part is one over the width.
        return Quadratic(
            value / self.slope / self.region.length, scale * grad, (hessian + hessian.mT) / 2, drift
        )

    def land(self, start: np.ndarray, first_width: np.ndarray, climbs: bool) -> Landed:
        """With `climbs`, it goes uphill along negative curvature, and so can reach a saddle."""
        x, anchor, rows = start.copy(), start, np.arange(len(start))
        widths = np.geomspace(first_width, FINEST, _NUM_WIDTHS)
        for width, following in zip([*widths, widths[-1]], [*widths[1:], widths[-1], widths[-1]]):
            if len(rows):
                x[rows] = self[rows]._settle(x[rows], anchor[rows], width[rows], following[rows], climbs)
            rows = rows[self[rows].distance(x[rows] - start[rows]) <= NEAR]
            anchor = (
                x.copy() if (width == widths[-1]).all() else anchor
            )  # The last turn undoes the spring's bias.
        model, has_left = self.model(x, FINEST), ~(self.distance(x - start) <= NEAR)
        return Landed(x, model, has_left, ~has_left & (host_norm(model.grad) <= SLOPE_TOLERANCE))

    def distance(self, offset: np.ndarray) -> np.ndarray:
        return self.region.distance(offset * self.region.length[:, None])

    def in_users_units(self, offset: np.ndarray) -> np.ndarray:
        return offset * self._steps

    def _settle(
        self, x: np.ndarray, anchor: np.ndarray, width: np.ndarray, following: np.ndarray, climbs: bool
    ) -> np.ndarray:
        """Reach the stationary point for one width, and predict that for the following one."""
        spring, rows, radius = _SPRING * width, np.arange(len(x)), np.full(len(x), NEAR / 2)
        ahead = np.zeros_like(x)
        for _ in range(_MAX_STEPS):
            part, pull = self[rows], spring[rows, None] * (x[rows] - anchor[rows])
            model = part.model(x[rows], width[rows])
            values, vectors = np.linalg.eigh(model.hessian)
            is_up = climbs & (values < -2 * spring[rows, None])
            curvature = np.where(is_up, values, np.abs(values) + spring[rows, None])

            def solved(vector: np.ndarray, is_wanted: Any = True) -> np.ndarray:
                return inner(vectors, (is_wanted * inner(vectors.mT, vector[:, None]) / curvature)[:, None])  # noqa: B023

            ahead[rows] = solved(model.drift) * (1 - following / width)[rows, None]
            down, up = (_cut(-solved(model.grad + pull, side), radius[rows]) for side in (~is_up, is_up))
            share = part._share(x[rows], down, pull, spring[rows], width[rows])
            radius[rows] /= np.where(share == 0, 4, 1)
            x[rows] += share[:, None] * down + up
            least: np.ndarray = spring[rows] * width[rows]
            goes_on = host_norm(model.grad + pull) > least.clip(min=SLOPE_TOLERANCE / 64)
            rows = rows[goes_on & (part.distance(x[rows] - anchor[rows]) <= NEAR) & (radius[rows] > FINEST)]
            if not len(rows):
                break
        return x + _cut(np.nan_to_num(ahead), np.sqrt(x.shape[1]) * 4 * width)

    def _share(
        self, x: np.ndarray, move: np.ndarray, pull: np.ndarray, spring: Any, width: Any
    ) -> np.ndarray:
        """Of each move, that leads to the lowest point on its line."""
        unit = self.slope * self.region.length
        terms = np.stack([inner(pull, move), spring * inner(move, move)], 1) * unit[:, None]
        return self._call(_line_search, x, width, move * self._steps, terms)

    @functools.cached_property
    def _steps(self) -> np.ndarray:
        return np.broadcast_to(self.region.units * self.region.length[:, None], self.region.x.shape)

    def _call(self, kernel: RowKernel, offset: np.ndarray, width: Any, *more: np.ndarray) -> Any:
        region = self.region
        *own, widths = region.own_data()
        own.append((widths * np.reshape(width, (-1, 1))).astype(widths.dtype))
        rows = region.x * region.units + offset * self._steps, region.stiffness, own, *more
        return kernel(region.problem, region.tiling, rows, heartbeat=region.heartbeat)


def _cut(moves: np.ndarray, most: np.ndarray) -> np.ndarray:
    return moves * np.fmin(1, most / host_norm(moves))[:, None]


@RowKernel
def _model(problem: Problem, row: Any) -> tuple[jax.Array, ...]:
    x, stiffness, own = row
    problem = problem.with_stiffness(stiffness)
    point, product = problem.with_data(own).linearize(x)
    wider = problem.with_data([*own[:-1], own[-1] * own[-1].dtype.type(_WIDER)]).evaluate(x).grad
    return point.value, point.grad, lax.map(product, jnp.eye(len(x), dtype=x.dtype)), wider


@RowKernel
def _line_search(problem: Problem, row: Any) -> jax.Array:
    """Bisection on the slope, which finds a kink however narrow. It is zero if that leads uphill."""
    x, stiffness, own, move, (pull, spring) = row
    problem = problem.with_stiffness(stiffness).with_data(own)

    def halve(now: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple[jax.Array, jax.Array], None]:
        share, step = now
        slope = problem.evaluate(x + share * move).grad @ move + pull + spring * share
        return (jnp.where(slope < 0, share + step, share - step), step / 2), None

    one = jnp.ones((), x.dtype)
    share = lax.scan(halve, (one, one / 2), length=_BISECTIONS)[0][0]
    before, after = lax.map(problem.value, jnp.stack([x, x + share * move]))
    rise = after - before + share * (pull + spring * share / 2)
    return jnp.where(rise <= 1e-13 * (jnp.abs(before) + jnp.abs(pull)), share, 0)
