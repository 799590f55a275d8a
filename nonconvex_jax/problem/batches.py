"""Which rows a step sees: a function of the run's seed and the step's number, with no state."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core.hashing import mixed
from nonconvex_jax.core.records import pytree, static
from nonconvex_jax.problem.tracing import Traced


@pytree
class Batches:
    """Attributes:
    objective: Traced for a batch.
    places: Of the batched arrays, among the objective's.
    """

    objective: Traced
    places: range = static()
    num_rows: int = static()
    size: int = static()
    replace: bool = static()

    @property
    def steps_per_epoch(self) -> int:
        return max(self.num_rows // self.size, 1)

    def rows(self, words: jax.Array, step: Any) -> jax.Array:
        """`words` are the run's two random ones. JAX's generator would cost more than a step."""
        places, step = jnp.arange(self.size, dtype=np.uint32), jnp.asarray(step).astype(np.uint32)
        if self.replace:
            return (_hash(places, _folded(words, step)) % np.uint32(self.num_rows)).astype(np.int32)
        epoch, within = jnp.divmod(step, np.uint32(self.steps_per_epoch))
        return _shuffled(within * np.uint32(self.size) + places, self.num_rows, _folded(words, epoch))


def _folded(words: jax.Array, number: jax.Array) -> tuple[jax.Array, jax.Array]:
    return mixed(words[0] ^ number), words[1] + number


def _hash(numbers: jax.Array, words: Any) -> jax.Array:
    return mixed(mixed(numbers + words[0]) ^ words[1])


def _shuffled(places: jax.Array, count: int, words: Any) -> jax.Array:
    """Entries of a random permutation, which is never stored: a Feistel cipher on a grid of cells.

    The grid has a few cells too many. From one of those, the cipher goes on until it is back in range.
    """
    num_columns = math.isqrt(count - 1) + 1
    sides = np.uint32([-(-count // num_columns), num_columns])
    # After r double rounds, two cells are tied to each other by a chance of 1 / side^r.
    keys = _hash(jnp.arange(2 * max(3, math.ceil(12 / math.log2(num_columns + 0.5))), dtype=np.uint32), words)

    def double_round(halves: Any, keys: jax.Array) -> tuple[Any, None]:
        row = (halves[0] + (mixed(halves[1] + keys[0]) >> 1)) % sides[0]
        return (row, (halves[1] + (mixed(row + keys[1]) >> 1)) % sides[1]), None

    def enciphered(cells: jax.Array) -> jax.Array:
        (row, column), _ = jax.lax.scan(double_round, jnp.divmod(cells, sides[1]), keys.reshape(-1, 2))
        return row * sides[1] + column

    def onward(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        cells, is_first = carry
        return jnp.where(is_first | (cells >= count), enciphered(cells), cells), jnp.bool_(False)

    cells, _ = jax.lax.while_loop(lambda c: c[1] | jnp.any(c[0] >= count), onward, (places, jnp.bool_(True)))
    return cells.astype(np.int32)
