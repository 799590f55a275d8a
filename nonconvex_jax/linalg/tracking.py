"""Conjugate gradients on a Hessian that changes a little between calls: for its lowest mode, and for a step.

Each call takes a few products, and hands its last direction to the next.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonconvex_jax.core.records import select
from nonconvex_jax.linalg.lanczos import Operator
from nonconvex_jax.linalg.vectors import dot, norm, unit

_TOLERANCE = 0.05  # The Hessian will have changed by the next call.


class Pair(NamedTuple):
    """A vector, and the Hessian times it."""

    vector: jax.Array
    image: jax.Array

    @classmethod
    def zero(cls, like: jax.Array) -> "Pair":
        return cls(jnp.zeros_like(like), jnp.zeros_like(like))

    @property
    def curvature(self) -> jax.Array:
        return dot(self.vector, self.image)

    def times(self, factor: Any) -> "Pair":
        return Pair(factor * self.vector, factor * self.image)

    def plus(self, factor: Any, other: "Pair") -> "Pair":
        return Pair(self.vector + factor * other.vector, self.image + factor * other.image)


def unit_within(project: Operator, vector: jax.Array) -> jax.Array:
    """The projection with norm 1, or zero if nothing but rounding is left of it."""
    again = project(unit(project(vector)))
    squared = dot(again, again)
    return again * jnp.where(squared > 0.25, lax.rsqrt(squared), 0)


class Tracked(NamedTuple):
    found: Pair
    last: Pair  # The last direction of search, for the next call.
    num_products: jax.Array
    is_done: jax.Array


def turn_lower(
    hessian: Operator, project: Operator, vector: jax.Array, last: Pair, hint: jax.Array, most: int
) -> Tracked:
    """Turn a unit vector toward the lowest eigenvector in a subspace, at most that many times.

    A `hint` that is not zero is tried first. A vector that is exactly some other eigenvector needs one.
    """

    def turn(old: Tracked) -> Tracked:
        mode, is_hinted = old.found, (old.num_products == 1) & jnp.any(hint != 0)
        residual = project(mode.image) - mode.curvature * mode.vector
        direction = jnp.where(is_hinted, hint, _conjugate(residual, old.last))
        direction = unit_within(lambda v: project(v) - dot(v, mode.vector) * mode.vector, direction)
        other = Pair(direction, hessian(direction))
        cos, sin = _lowest_in_plane(mode, other)
        mode, across = mode.times(cos).plus(sin, other), other.times(cos).plus(-sin, mode)
        last = _remembered(across._replace(image=across.image - mode.curvature * across.vector))
        is_done = ~is_hinted & (norm(residual) <= _TOLERANCE * jnp.abs(mode.curvature))
        return Tracked(mode, select(is_hinted, old.last, last), old.num_products + 1, is_done)

    return _repeat(turn, Pair(vector, hessian(vector)), last, 1, most)


def relax(
    hessian: Operator, project: Operator, grad: jax.Array, last: Pair, radius: Any, most: int
) -> Tracked:
    """A move down the quadratic model in a subspace, of at most that radius and that many steps."""
    goal = _TOLERANCE * norm(project(grad))

    def step(old: Tracked) -> Tracked:
        residual = project(grad + old.found.image)
        direction = unit_within(project, _conjugate(residual, old.last))
        along, slope = Pair(direction, hessian(direction)), dot(direction, residual)
        room = jnp.maximum(radius - norm(old.found.vector), 0)
        is_inside = jnp.abs(slope) < room * along.curvature
        move = old.found.plus(jnp.where(is_inside, -slope / along.curvature, -jnp.sign(slope) * room), along)
        last = select(is_inside, _remembered(along), Pair.zero(grad))
        return Tracked(move, last, old.num_products + 1, ~is_inside | (norm(residual) <= goal))

    return _repeat(step, Pair.zero(grad), last, 0, most)


def _repeat(step: Callable[[Tracked], Tracked], found: Pair, last: Pair, spent: int, most: int) -> Tracked:
    first = Tracked(found, last, jnp.int32(spent), jnp.bool_(False))
    return lax.while_loop(lambda now: ~now.is_done & (now.num_products < spent + most), step, first)


def _conjugate(residual: jax.Array, last: Pair) -> jax.Array:
    """Daniel's rule, which asks nothing of the residual before."""
    return dot(residual, last.image) * last.vector - residual


def _remembered(direction: Pair) -> Pair:
    """With its image scaled to a curvature of 1. Conjugacy means nothing where that is not positive."""
    curvature = direction.curvature
    return direction._replace(image=jnp.where(curvature > 0, direction.image / curvature, 0))


def _lowest_in_plane(first: Pair, second: Pair) -> tuple[jax.Array, jax.Array]:
    """The weights of two orthonormal vectors in their blend of least curvature. The second may be zero."""
    half_gap, coupling = (second.curvature - first.curvature) / 2, dot(second.vector, first.image)
    wide = jnp.abs(half_gap) + jnp.hypot(half_gap, coupling)
    tangent = jnp.where(wide > 0, -coupling / wide, 0)
    major = lax.rsqrt(1 + tangent**2)
    swaps = (half_gap < 0) & jnp.any(second.vector != 0)
    return jnp.where(swaps, tangent * major, major), jnp.where(swaps, major, tangent * major)
