"""Bringing rows from a device to the host, which on a GPU takes longer than computing them."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.backends import devices
from nonconvex_jax.core.records import take_rows

T = TypeVar("T")

_PICKED_ROWS = 2**8, 2**12, 2**16
_WORTH_PINNING_BYTES, _WORTH_A_THREAD_BYTES = 2**20, 2**22


def send(array: np.ndarray) -> Any:
    """To the current device. On a CPU it is there already."""
    return array if devices.on_cpu() else jax.device_put(array)


def count_from(first: int, length: int) -> Any:
    """Consecutive 32-bit numbers, made on the current device."""
    return np.uint32(first) + (np if devices.on_cpu() else jnp).arange(length, dtype=np.uint32)


def fetch(table: T, count: int) -> T:
    """The first rows of a tree of arrays, as read-only NumPy arrays."""
    if num_picked := _worth_picking(table, count):
        table = _first(table, num_picked)
    arrays = jax.tree.leaves(table)
    if _platform(arrays[0]) == "gpu" and sum(array.nbytes for array in arrays) > _WORTH_PINNING_BYTES:
        # Pinned memory is filled twenty times as fast, and NumPy reads it in place.
        table = jax.device_put(table, arrays[0].sharding.with_memory_kind("pinned_host"))
    table = table if _platform(arrays[0]) == "cpu" else jax.device_get(table)  # All copies start at once.
    return jax.tree.map(lambda array: np.asarray(array)[:count], table)


def fetch_rows(table: T, rows: np.ndarray) -> T:
    """Some rows of a tree of arrays, as NumPy arrays."""
    if num_picked := _worth_picking(table, len(rows)):
        return fetch(_pick(table, np.resize(rows.astype(np.int32), num_picked)), len(rows))
    return take_rows(fetch(table, len(jax.tree.leaves(table)[0])), rows)


def copy_into(targets: T, sources: T) -> None:
    """Copy a tree of NumPy arrays, except those that are already in place."""
    pairs = list(zip(jax.tree.leaves(targets), jax.tree.leaves(sources), strict=True))
    pairs = [(target, source) for target, source in pairs if not np.may_share_memory(target, source)]
    size = sum(target.nbytes for target, _ in pairs)
    shares = max(min(size // _WORTH_A_THREAD_BYTES, devices.spare_cores()), 1)

    def copy(share: int) -> None:
        for target, source in pairs:
            rows = slice(share * len(target) // shares, (share + 1) * len(target) // shares)
            target[rows] = source[rows]

    devices.map_on_spare_cores(copy, range(shares))


def _platform(array: Any) -> str:
    return next(iter(array.devices())).platform if isinstance(array, jax.Array) else "cpu"


def _worth_picking(table: Any, count: int) -> int:
    """How many rows to pick out on the accelerator, if that saves copying many more. Each number compiles."""
    first = jax.tree.leaves(table)[0]
    fitting = next((size for size in _PICKED_ROWS if count <= size), len(first))
    return fitting if len(first) >= 16 * fitting and _platform(first) != "cpu" else 0


_pick = jax.jit(take_rows)
_first = jax.jit(lambda table, count: take_rows(table, slice(count)), static_argnums=1)
