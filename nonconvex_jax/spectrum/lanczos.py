"""The low end of a spectrum from matrix-vector products alone, in the memory of a few vectors."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonconvex_jax.spectrum.tridiagonal import Tridiagonal
from nonconvex_jax.spectrum.vectors import dot, magnitude, norm, unit

Operator = Callable[[jax.Array], jax.Array]

MAX_STEPS = 8192
FAILURE_PROBABILITY = 1e-9
_CLEARLY_NEGATIVE = 1e-3  # Of the norm. Nearer zero, the caller may yet put a negative value down to noise.


class Recurrence(NamedTuple):
    previous: jax.Array
    vector: jax.Array
    off: jax.Array

    @classmethod
    def starting_from(cls, start: jax.Array) -> "Recurrence":
        return cls(jnp.zeros_like(start), unit(start), jnp.zeros((), start.dtype))

    def step(self, operator: Operator) -> tuple["Recurrence", jax.Array]:
        """The next state and the diagonal entry. After a breakdown the vectors are zero, never NaN."""
        image = operator(self.vector) - self.off * self.previous
        diagonal = dot(image, self.vector)
        rest = image - diagonal * self.vector
        off = jnp.sqrt(dot(rest, rest))
        return Recurrence(self.vector, rest / jnp.where(off > 0, off, 1), off), diagonal


class LowestPair(NamedTuple):
    value: jax.Array  # The Rayleigh quotient of `vector`, so never below the lowest eigenvalue.
    vector: jax.Array
    lower_bound: jax.Array  # On the lowest eigenvalue; wrong with at most FAILURE_PROBABILITY.
    num_steps: jax.Array


def top_eigenvalue(operator: Operator, start: jax.Array, num_steps: int, bits: int) -> jax.Array:
    """The top Ritz value of a positive operator after a fixed number of steps. Made to run across lanes."""

    def step(state: Recurrence, _: None) -> tuple[Recurrence, tuple[jax.Array, jax.Array]]:
        state, diagonal = state.step(operator)
        return state, (-diagonal, state.off)

    matrix = Tridiagonal(*lax.scan(step, Recurrence.starting_from(start), length=num_steps)[1], num_steps)
    low, high = matrix.lowest_eigenvalue(-matrix.norm_bound, jnp.min(matrix.diagonal), bits)
    return -(low + high) / 2


def lowest_pair(operator: Operator, start: jax.Array, rel_tol: Any, abs_tol: Any = 0.0) -> LowestPair:
    """The lowest eigenpair, by Lanczos from a normal random `start`.

    It stops once the residual is under `rel_tol` times the eigenvalue and the sign is settled: a clearly
    negative Ritz value is a proof, and any other needs `lower_bound` within half of it. Near zero, both
    tests give way to `abs_tol` or to rounding. No basis is kept: a second pass rebuilds it for the vector.
    """
    scaled, scale = _normalized(operator, start)
    matrix, weights, _, lower_bound = _search(scaled, start, rel_tol, abs_tol / scale, MAX_STEPS)

    def accumulate(i: Any, carry: tuple[Recurrence, jax.Array]) -> tuple[Recurrence, jax.Array]:
        return carry[0].step(scaled)[0], carry[1] + weights[i] * carry[0].vector

    first = Recurrence.starting_from(start), jnp.zeros_like(start)
    vector = unit(lax.fori_loop(0, matrix.size, accumulate, first)[1])
    return LowestPair(dot(vector, operator(vector)), vector, lower_bound * scale, matrix.size)


def lowest_value(
    operator: Operator, start: jax.Array, rel_tol: Any, abs_tol: Any, max_steps: int
) -> tuple[jax.Array, jax.Array]:
    """The value and lower bound of `lowest_pair`, in one pass, for an operator with norm near 1."""
    return _search(operator, start, rel_tol, abs_tol, max_steps)[2:]


def _normalized(operator: Operator, start: jax.Array) -> tuple[Operator, jax.Array]:
    scale = magnitude(operator(unit(start))) * math.sqrt(start.size)
    return lambda vector: operator(vector) / scale, scale


def _search(
    operator: Operator, start: jax.Array, rel_tol: Any, abs_tol: Any, max_steps: int
) -> tuple[Any, ...]:
    """The tridiagonal matrix, its lowest eigenvector and eigenvalue, and a lower bound for the operator."""
    limits = jnp.finfo(start.dtype)
    # P(|component of a random unit vector| <= c) <= c * sqrt(2 d / pi).
    needed_growth = math.log(math.sqrt(2 * start.size / math.pi) / FAILURE_PROBABILITY)
    max_steps = min(max_steps, 64 * start.size)

    def extend(carry: tuple[Recurrence, Tridiagonal]) -> tuple[Recurrence, Tridiagonal]:
        (state, diagonal), (diagonals, offs, size) = carry[0].step(operator), carry[1]
        return state, Tridiagonal(diagonals.at[size].set(diagonal), offs.at[size].set(state.off), size + 1)

    def stage(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        goal = jnp.minimum(carry[1].size * 5 // 4 + 12, max_steps)
        state, matrix = lax.while_loop(
            lambda c: (c[1].size < goal) & ((c[1].size == 0) | (c[0].off > 0)), extend, carry[:2]
        )
        bound = jnp.maximum(matrix.norm_bound, limits.eps)
        low, value = matrix.lowest_eigenvalue(-2 * bound, 2 * bound, limits.nmant + 3, bits_per_pass=6)
        weights = matrix.lowest_eigenvector(low - limits.eps * bound)
        residual = state.off * jnp.abs(weights[matrix.size - 1])
        shifts = low - bound * 2.0 ** (2 - jnp.arange(2 * limits.nmant + 8, dtype=start.dtype) / 2)
        proven = (matrix.log_growth(shifts) >= needed_growth) | (state.off == 0)
        lower_bound = jnp.max(jnp.where(proven, shifts, -jnp.inf))
        floor = jnp.maximum(abs_tol, 4 * limits.eps * bound)
        settled = (value < -_CLEARLY_NEGATIVE * bound) | (
            value - lower_bound <= jnp.maximum(jnp.abs(value) / 2, floor)
        )
        done = (settled & (residual <= jnp.maximum(rel_tol * jnp.abs(value), floor))) | ~(state.off > 0)
        return state, matrix, weights, value, lower_bound, done | (matrix.size >= max_steps)

    first, zeros = Recurrence.starting_from(start), jnp.zeros(max_steps, start.dtype)
    carry = first, Tridiagonal(zeros, zeros, jnp.int32(0)), zeros, zeros[0], zeros[0], jnp.bool_(False)
    return lax.while_loop(lambda c: ~c[-1], stage, carry)[1:-1]


def operator_norm(operator: Operator, start: jax.Array, num_steps: int = 12) -> jax.Array:
    """A lower estimate of the largest absolute eigenvalue, by power iteration."""
    return norm(lax.fori_loop(0, num_steps, lambda _, vector: operator(unit(vector)), start))
