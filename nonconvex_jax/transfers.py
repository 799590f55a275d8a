"""Bringing rows from a device to the host, which on a GPU takes longer than computing them."""

from typing import Any, TypeVar

import jax
import numpy as np

from nonconvex_jax import runtime

T = TypeVar("T")

_FEW_ROWS = 256
_WORTH_PINNING_BYTES, _WORTH_A_THREAD_BYTES = 2**20, 2**22


def fetch(table: T, count: int) -> T:
    """The first rows of a tree of arrays, as read-only NumPy arrays."""
    arrays = jax.tree.leaves(table)
    is_on_gpu = isinstance(arrays[0], jax.Array) and next(iter(arrays[0].devices())).platform == "gpu"
    if is_on_gpu and sum(array.nbytes for array in arrays) > _WORTH_PINNING_BYTES:
        # Pinned memory is filled twenty times as fast, and NumPy reads it in place.
        table = jax.device_put(table, arrays[0].sharding.with_memory_kind("pinned_host"))
    return jax.tree.map(lambda array: array[:count], jax.device_get(table))


def fetch_rows(table: T, rows: np.ndarray) -> T:
    """Some rows of a tree of arrays. A few are picked out on the accelerator, which saves copying all."""
    first = jax.tree.leaves(table)[0]
    is_few_of_many = len(rows) <= _FEW_ROWS and len(first) > 16 * _FEW_ROWS
    if runtime.on_cpu() or not is_few_of_many or isinstance(first, np.ndarray):
        return jax.tree.map(lambda array: array[rows], fetch(table, len(first)))
    return fetch(_pick(table, np.resize(rows.astype(np.int32), _FEW_ROWS)), len(rows))


def copy_into(targets: T, sources: T) -> None:
    """Copy a tree of NumPy arrays, except those that are already in place."""
    pairs = list(zip(jax.tree.leaves(targets), jax.tree.leaves(sources), strict=True))
    pairs = [(target, source) for target, source in pairs if not np.may_share_memory(target, source)]
    size = sum(target.nbytes for target, _ in pairs)
    shares = max(min(size // _WORTH_A_THREAD_BYTES, runtime.spare_cores()), 1)

    def copy(share: int) -> None:
        for target, source in pairs:
            rows = slice(share * len(target) // shares, (share + 1) * len(target) // shares)
            target[rows] = source[rows]

    runtime.map_on_spare_cores(copy, range(shares))


@jax.jit
def _pick(table: T, rows: Any) -> T:
    return jax.tree.map(lambda array: array[rows], table)
