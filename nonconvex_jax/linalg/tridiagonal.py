"""The symmetric tridiagonal matrix that Lanczos builds, and what it says about the operator."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax


class Tridiagonal(NamedTuple):
    """The first `size` rows count. `off[i]` joins rows i and i + 1; the last is Lanczos's remainder."""

    diagonal: jax.Array
    off: jax.Array
    size: Any

    @property
    def used(self) -> jax.Array:
        return jnp.arange(len(self.diagonal)) < self.size

    @property
    def norm_bound(self) -> jax.Array:
        """By Gershgorin's discs."""
        radii = self.off + jnp.pad(self.off[:-1], (1, 0))
        return jnp.max(jnp.where(self.used, jnp.abs(self.diagonal) + radii, 0))

    def _fold_pivots(self, shift: jax.Array, combine: Any, initial: Any) -> Any:
        """Fold over the pivots of T - shift * I, all of which are positive just if shift < its spectrum."""

        def row(i: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            coupling, total = carry
            pivot = self.diagonal[i] - shift - coupling
            return self.off[i] ** 2 / pivot, combine(total, pivot, self.off[i])

        carry = jnp.zeros_like(shift), initial
        if not isinstance(self.size, int):
            return lax.fori_loop(0, self.size, row, carry)[1]
        for i in range(self.size):
            carry = row(i, carry)
        return carry[1]

    def is_below(self, shift: jax.Array) -> jax.Array:
        """Whether each shift lies below every eigenvalue (Sturm's test)."""
        return self._fold_pivots(shift, lambda ok, pivot, _: ok & (pivot > 0), jnp.ones(shift.shape, bool))

    def lowest_eigenvalue(self, low: Any, high: Any, bits: int, bits_per_pass: int = 1) -> tuple[Any, Any]:
        """Narrow a bracket of the lowest eigenvalue by a factor of 2^bits."""
        parts = 2**bits_per_pass
        cuts = jnp.arange(1, parts, dtype=self.diagonal.dtype)

        def narrow(_: Any, bracket: tuple[Any, Any]) -> tuple[Any, Any]:
            low, width = bracket[0], bracket[1] / parts
            return low + width * jnp.sum(self.is_below(low + width * cuts), dtype=low.dtype), width

        low, width = lax.fori_loop(0, -(-bits // bits_per_pass), narrow, (low, high - low))
        return low, low + width

    def log_growth(self, shift: jax.Array) -> jax.Array:
        """log |p(shift)| for shifts below the spectrum, where p(H) maps the first Lanczos vector to the next.

        That vector has norm 1, and |p| grows below the shift. So an eigenvector with a lower eigenvalue has
        a component of at most 1/|p(shift)| in the first vector.
        """
        tiny = jnp.finfo(shift.dtype).tiny

        def add(total: Any, pivot: Any, off: Any) -> Any:
            return total + jnp.where(pivot > 0, jnp.log(pivot) - jnp.log(jnp.maximum(off, tiny)), -jnp.inf)

        return self._fold_pivots(shift, add, jnp.zeros_like(shift))

    def lowest_eigenvector(self, shift: jax.Array) -> jax.Array:
        """Inverse iteration from the first row, for a shift just below the lowest eigenvalue.

        Starting there gives the right blend when rounding has made copies of that eigenvalue.
        """
        # The matrix is all but singular, so the elimination is written out, to keep its pivots positive.
        zeros, zero = jnp.zeros_like(self.diagonal), jnp.zeros_like(shift)
        least = jnp.finfo(shift.dtype).eps ** 2 * jnp.maximum(self.norm_bound, 1)

        def solve(_: Any, target: jax.Array) -> jax.Array:
            def eliminate(i: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
                ratios, partial, coupling, carried = carry
                pivot = jnp.maximum(self.diagonal[i] - shift - coupling, least)
                ratio, entry = self.off[i] / pivot, (target[i] - carried) / pivot
                return (
                    ratios.at[i].set(ratio),
                    partial.at[i].set(entry),
                    self.off[i] * ratio,
                    self.off[i] * entry,
                )

            ratios, partial, _, _ = lax.fori_loop(0, self.size, eliminate, (zeros, zeros, zero, zero))

            def substitute(turn: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
                i = self.size - 1 - turn
                entry = partial[i] - ratios[i] * carry[1]
                return carry[0].at[i].set(entry), entry

            vector = lax.fori_loop(0, self.size, substitute, (zeros, zero))[0]
            return vector / jnp.max(jnp.abs(vector))

        vector = lax.fori_loop(0, 3, solve, zeros.at[0].set(1))
        return vector / jnp.linalg.norm(vector)
