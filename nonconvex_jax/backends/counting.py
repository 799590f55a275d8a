"""Counting rows where they lie, so that only the counts come to the host. Arrays are NumPy's or JAX's."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.backends import devices, transfers

T = TypeVar("T")


class Distinct(NamedTuple):
    keys: np.ndarray  # Rising.
    counts: np.ndarray


def where_it_is_quickest(table: T, count: int) -> T:
    """The first rows, and perhaps more. NumPy sorts faster than XLA on a CPU, and a TPU has no float64."""
    return table if _counts_on_device() else transfers.fetch(table, count)


def distinct(keys: Any, is_wanted: Any) -> Distinct:
    if isinstance(keys, np.ndarray):
        return Distinct(*np.unique(keys[is_wanted], return_counts=True))
    *table, _, size = _grouped(keys, is_wanted)
    return Distinct(*transfers.fetch(table, int(size)))


def firsts(keys: Any, is_wanted: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """The first wanted row with each key, how many have that key, and which wanted rows are not a first."""
    if isinstance(keys, np.ndarray):
        wanted, is_later = np.flatnonzero(is_wanted), is_wanted.copy()
        _, first, counts = np.unique(keys[wanted], return_index=True, return_counts=True)
        is_later[wanted[first]] = False
        return wanted[first], counts, is_later
    _, counts, rows, size = _grouped(keys, is_wanted)
    return *transfers.fetch((rows, counts), int(size)), is_wanted.at[rows].set(False, mode="drop")


def rows_where(flags: Any) -> np.ndarray:
    if isinstance(flags, np.ndarray):
        return np.flatnonzero(flags)
    rows, size = _nonzero(flags)
    return transfers.fetch(rows, int(size))


def _counts_on_device() -> bool:
    return not devices.on_cpu() and devices.has_float64()


@jax.jit
def _grouped(keys: jax.Array, is_wanted: jax.Array) -> tuple[jax.Array, ...]:
    """Each key of the wanted rows, its count and its first row, all padded; and how many there are."""
    rows, size = _nonzero(is_wanted)
    places = jnp.arange(len(keys), dtype=np.int32)
    # The padding goes last, since the sort is stable.
    keys, rows = jax.lax.sort((jnp.where(places < size, keys[rows], jnp.nanmax(keys)), rows), num_keys=1)
    begins, number = _nonzero((places < size) & ((places == 0) | (keys != jnp.roll(keys, 1))))
    counts = jnp.where(places + 1 < number, jnp.roll(begins, -1), size) - begins
    return keys[begins], counts, jnp.where(places < number, rows[begins], len(keys)), number


@jax.jit
def _nonzero(flags: jax.Array) -> tuple[jax.Array, jax.Array]:
    rank, length = jnp.cumsum(flags, dtype=np.int32), len(flags)
    rows = jnp.arange(length, dtype=np.int32)
    return jnp.zeros_like(rows).at[jnp.where(flags, rank - 1, length)].set(rows, mode="drop"), rank[-1]
