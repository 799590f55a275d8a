"""The lowest eigenvectors along a search, and the climb along those of negative curvature."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonconvex_jax.linalg.lanczos import Operator
from nonconvex_jax.linalg.tracking import Pair, turn_lower, unit_within
from nonconvex_jax.linalg.vectors import dot, norm
from nonconvex_jax.methods.saddles.trust import Trust

_ORBIT = 2.5  # The radius of a symmetry's orbit is taken to be this many length scales.


class Modes(NamedTuple):
    """One row for each."""

    vectors: jax.Array
    lasts: Pair
    is_negative: jax.Array  # Too much so for a symmetry.
    may_be_negative: jax.Array

    @classmethod
    def guessed(cls, vectors: jax.Array) -> "Modes":
        no = jnp.zeros(len(vectors), bool)
        return cls(vectors, Pair.zero(vectors), no, no)


def climb(
    hessian: Operator, tangent: Operator, old: Modes, grad: jax.Array, trust: Trust, least: Any
) -> tuple[Modes, Pair, jax.Array]:
    """Refine each mode, and take Newton's step up along those whose curvature is below minus `least`.

    Also returns the number of products.
    """
    numbers = jnp.arange(len(old.vectors))

    def follow(carry: tuple[jax.Array, Pair], each: Any) -> tuple[tuple[jax.Array, Pair], Any]:
        (done, move), (number, (vector, last, was_negative, _)) = carry, each
        project, hint = without(done, tangent), trust.move.vector * ~was_negative
        vector = unit_within(project, vector)
        mode, last, spent, _ = turn_lower(hessian, project, vector, last, hint, most_products(grad))
        # A symmetry's orbit is curved, and so a slope across it passes for curvature along it.
        across = norm(project(grad) - dot(mode.vector, grad) * mode.vector)
        is_negative = mode.curvature < -(across / (_ORBIT * trust.length) + least)
        length = dot(mode.vector, grad + move.image) / norm(mode.image)
        move = move.plus(jnp.where(is_negative, jnp.clip(length, -trust.radius, trust.radius), 0), mode)
        done = jnp.where((numbers == number)[:, None], mode.vector, done)
        return (done, move), (spent, last, is_negative, mode.curvature < -least)

    first = jnp.zeros_like(old.vectors), Pair.zero(grad)
    (vectors, move), (spent, *rest) = lax.scan(follow, first, (numbers, old))
    return Modes(vectors, *rest), move, jnp.sum(spent, dtype=jnp.int32)


def most_products(x: jax.Array) -> int:
    """For one mode in one step. A small problem gains more from a new Hessian than from the old one."""
    return min(max(math.isqrt(x.size) // 3, 2), 64)


def without(rows: jax.Array, tangent: Operator) -> Operator:
    """The projection on the tangents that are orthogonal to those rows, which are orthonormal or zero."""
    return lambda vector: tangent(vector) - jnp.sum(jnp.sum(rows * vector, axis=1)[:, None] * rows, axis=0)
