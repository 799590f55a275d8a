"""Faces of a space with edges. On one face the objective is smooth, so all that is built for that applies."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core.records import pytree, static
from nonconvex_jax.problem.geometry import Geometry


@pytree
class Face:
    """Attributes:
    side: For each coordinate, -1 or 1 if it is held at its lower or its upper bound, and 0 if it is free.
        None ignores the edges altogether, and the equations that come with them.
    anchor: Where each folded coordinate turns.
    fold: Unless this is zero, the coordinate y stands for anchor + fold * (y - anchor)^2. Both ways then
        lead to one side, so a search with no constraints explores a cone.
    is_closed: Whether the free coordinates keep their bounds.
    """

    side: Any = None
    anchor: Any = None
    fold: Any = None
    is_closed: bool = static(default=False)

    def nearest(self, geometry: Geometry, x: jax.Array) -> jax.Array:
        return geometry.nearest(x, None if self.side is None else self._bounds(geometry))

    def unfolded(self, geometry: Geometry, x: jax.Array) -> jax.Array:
        """The parameters that a point of the face stands for."""
        if self.fold is None:
            return x
        bent = self.anchor + self.fold * (x - self.anchor) ** 2
        low, high = (jnp.where(self.fold != 0, bent, bound) for bound in self._bounds(geometry))
        return geometry.nearest(x, (low, high))

    def _bounds(self, geometry: Geometry) -> tuple[jax.Array, jax.Array]:
        low, high = geometry.limits()
        held = jnp.where(self.side < 0, low, high)
        free = (low, high) if self.is_closed else (-np.inf, np.inf)
        return jnp.where(self.side != 0, held, free[0]), jnp.where(self.side != 0, held, free[1])


def blocked(geometry: Geometry, grad: jax.Array, touches: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sides that stop steepest descent, of those that the point `touches`, and the projected gradient."""
    low, high = geometry.limits()
    is_fixed = low == high
    limits = jnp.where((touches < 0) | is_fixed, 0, -np.inf), jnp.where((touches > 0) | is_fixed, 0, np.inf)
    move = geometry.direction(-grad, *limits)
    side = jnp.where(move == 0, touches, 0)
    return holding(geometry, side, multipliers(geometry, grad, side) > 0), -move


def holding(geometry: Geometry, side: jax.Array, holds: jax.Array) -> jax.Array:
    """Those sides where `holds` is true. A coordinate with equal bounds is always held."""
    low, high = geometry.limits()
    return jnp.where(low == high, -1, jnp.where(holds, side, 0))


def multipliers(geometry: Geometry, grad: jax.Array, side: jax.Array) -> jax.Array:
    """How fast the value rises as each held coordinate leaves its bound, and the free ones follow."""

    def move(lift: jax.Array) -> jax.Array:
        low, high = (jnp.where(side != 0, lift, free) for free in (-np.inf, np.inf))
        return geometry.direction(jnp.zeros_like(grad), low, high)

    return -side * jax.vjp(move, jnp.zeros_like(grad))[1](grad)[0]


def along(geometry: Geometry, vector: jax.Array, side: jax.Array) -> jax.Array:
    """The part of a vector that the face allows."""
    return geometry.direction(vector, jnp.where(side != 0, 0, -np.inf), jnp.where(side != 0, 0, np.inf))
