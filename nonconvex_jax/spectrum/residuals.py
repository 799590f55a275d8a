"""Solving with the clearly positive part of a symmetric operator, by conjugate residuals (Stiefel 1955)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonconvex_jax.spectrum.lanczos import Operator
from nonconvex_jax.spectrum.vectors import dot, norm, unit

_MAX_STEPS = 512


class _State(NamedTuple):
    solution: jax.Array
    residual: jax.Array
    direction: jax.Array
    image: jax.Array  # Of the direction.
    energy: jax.Array
    num_steps: jax.Array
    is_over: jax.Array


def split_target(operator: Operator, target: jax.Array, tol: Any, cut: Any) -> tuple[jax.Array, jax.Array]:
    """An x, and the residual `target - operator(x)`. The operator has norm near 1.

    It stops once the residual is `tol` times the target, or lies along eigenvalues below `cut`. Unlike
    conjugate gradients, it does not then run away along them.
    """

    def step(old: _State) -> _State:
        bent = operator(old.residual)
        energy, size = dot(old.residual, bent), dot(old.residual, old.residual)
        is_over = ~((size > tol**2) & (dot(bent, bent) > cut**2 * size) & (energy > 0))
        kept = jnp.where(is_over, 0, energy / old.energy)
        direction, image = old.residual + kept * old.direction, bent + kept * old.image
        stride = jnp.where(is_over, 0, energy / dot(image, image))
        moved = old.solution + stride * direction, old.residual - stride * image
        return _State(*moved, direction, image, energy, old.num_steps + 1, is_over)

    zeros, one = jnp.zeros_like(target), jnp.ones((), target.dtype)
    first = _State(zeros, unit(target), zeros, zeros, one, jnp.int32(0), jnp.bool_(False))
    last = lax.while_loop(lambda state: ~state.is_over & (state.num_steps < _MAX_STEPS), step, first)
    return norm(target) * last.solution, norm(target) * last.residual
