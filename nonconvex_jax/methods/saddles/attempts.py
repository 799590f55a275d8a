"""One try at a saddle: it settles on a floor, pushes up from there, and may fail."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from nonconvex_jax.linalg.vectors import norm
from nonconvex_jax.problem import Point

_FIRST_PATIENCE = 64  # Steps in which the gradient must halve.
_REACH = 2.0  # In length scales, for the first attempt.


class Attempt(NamedTuple):
    home: jax.Array  # The run's start, until it has settled on a floor; and then that.
    has_floor: jax.Array
    number: jax.Array
    patience: jax.Array
    age: jax.Array
    is_settling: jax.Array
    is_lost: jax.Array
    least_slope: jax.Array
    num_idle: jax.Array  # Steps since that was halved.

    @classmethod
    def first(cls, start: jax.Array) -> "Attempt":
        zero, no, slope = jnp.int32(0), jnp.bool_(False), jnp.asarray(jnp.inf, start.dtype)
        return cls(start, no, zero, zero + _FIRST_PATIENCE, zero, ~no, no, slope, zero)

    def next(self) -> "Attempt":
        patience = self.patience + (self.num_idle >= self.patience) * (self.patience // 4)
        return Attempt.first(self.home)._replace(
            has_floor=self.has_floor, number=self.number + 1, patience=patience
        )

    def after_step(
        self, point: Point, is_pushing: jax.Array, lands: jax.Array, is_lost: jax.Array
    ) -> "Attempt":
        slope = norm(point.grad)
        gains = ~is_pushing & (2 * slope < self.least_slope)
        return self._replace(
            home=jnp.where(lands & ~self.has_floor, point.params, self.home),
            has_floor=self.has_floor | lands,
            age=self.age + 1,
            is_settling=self.is_settling & ~lands,
            is_lost=is_lost,
            least_slope=jnp.where(lands, jnp.inf, jnp.where(gains, slope, self.least_slope)),
            num_idle=(self.num_idle + 1) * ~(gains | lands),
        )

    def has_failed(self, params: jax.Array, length: jax.Array) -> jax.Array:
        has_strayed = norm(params - self.home) > _REACH * length * (1 + self.number / 4)
        return self.is_lost | (self.num_idle >= self.patience) | (has_strayed & (self.age > 0))
