"""A trust radius for moves that may go uphill, so that only the gradient can test the quadratic model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nonconvex_jax.linalg.tracking import Pair
from nonconvex_jax.linalg.vectors import norm
from nonconvex_jax.problem import Point

# The model's error. Under the first, the length scale grows; under the second, the radius does; over the
# third it shrinks; and over the fourth the move is taken back.
_EXACT, _GOOD, _POOR, _WRONG = 0.02, 0.15, 0.4, 2.0
_FIRST_RADIUS, _MAX_RADIUS = 1 / 32, 1 / 8  # In length scales.


class Trust(NamedTuple):
    radius: jax.Array
    length: jax.Array  # The scale of the landscape.
    has_bent: jax.Array  # Until the model first errs, that scale may be larger: the starts may be huddled.
    move: Pair  # The last one.
    grad: jax.Array  # Where that move began.
    is_modelled: jax.Array  # Whether the model had a say in it.

    @classmethod
    def after_kick(cls, kick: jax.Array, length: jax.Array, has_bent: jax.Array) -> "Trust":
        zero = jnp.zeros_like(kick)
        return cls(_FIRST_RADIUS * length, length, has_bent, Pair(kick, zero), zero, jnp.bool_(False))

    def after_step(self, move: Pair, grad: jax.Array) -> "Trust":
        return self._replace(move=move, grad=grad, is_modelled=jnp.any(move.vector != 0))

    def rounding(self, params: jax.Array) -> jax.Array:
        return jnp.finfo(params.dtype).eps * jnp.maximum(norm(params), self.length / 16)

    def reviewed(self, point: Point, max_move: Any, stiffness: Any, is_climbing: jax.Array) -> "Trust":
        """At the point that the last move led to."""
        moved, (miss, size) = norm(self.move.vector), self._error(point)
        radius = jnp.where(
            miss < _GOOD * size, jnp.clip(4 * moved, self.radius, 2 * self.radius), self.radius
        )
        radius = jnp.where(miss > _POOR * size, jnp.minimum(moved, radius) / 2, radius)
        is_exact = miss <= _EXACT * norm(self.move.image) + 4 * stiffness * self.rounding(point.params)
        has_bent = self.has_bent | ~is_exact
        # On the way down, stiff directions that are all but quadratic may hide what the rest do.
        implied = (self.is_modelled & ~has_bent) * jnp.where(is_climbing, moved / _FIRST_RADIUS, 4 * moved)
        length = jnp.maximum(self.length, implied)
        longest = jnp.where(has_bent, _MAX_RADIUS, 1) * length if max_move is None else max_move
        return self._replace(radius=jnp.minimum(radius, longest), length=length, has_bent=has_bent)

    def retreat(self, point: Point) -> tuple[jax.Array, jax.Array, "Trust"]:
        """Whether the last move is to be shortened, and the point and the trust that would result."""
        miss, size = self._error(point)
        is_wrong = ~jnp.isfinite(point.value + norm(point.grad)) | (miss > _WRONG * size)
        move = self.move.times(0.25)
        shorter = self._replace(radius=jnp.minimum(norm(move.vector), self.radius), move=move)
        return is_wrong & self._is_resolved(point), point.params - 3 * move.vector, shorter

    def _error(self, point: Point) -> tuple[jax.Array, jax.Array]:
        """How far the gradient is from the model's, and what to compare that with; or two zeros."""
        miss, size = norm(point.grad - self.grad - self.move.image), norm(self.grad) + norm(self.move.image)
        return jnp.where(self.is_modelled, miss, 0), size

    def _is_resolved(self, point: Point) -> jax.Array:
        return norm(self.move.vector) > 1024 * self.rounding(point.params)
