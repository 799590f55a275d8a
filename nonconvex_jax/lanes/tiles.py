"""Many rows through a function of one row, a tile of lanes at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax import runtime
from nonconvex_jax.lanes.interpreter import across_lanes
from nonconvex_jax.lanes.registers import in_registers
from nonconvex_jax.records import PyTree

# Under 64 lanes the CPU compiler unrolls the lane loop instead of vectorising it.
_CPU_MIN_WIDTH, _CPU_MAX_WIDTH = 64, 1024
_CPU_TILE_BYTES = 2**16
_CPU_LARGE_LANE_BYTES, _CPU_MAX_TILE_BYTES = 2**12, 2**24
_ACCELERATOR_TILE_BYTES = 2**27
_ACCELERATOR_MIN_WIDTH, _ACCELERATOR_MAX_WIDTH = 32, 2**20


def choose_width(bytes_per_lane: int, num_rows: int, has_loop: bool = False) -> int:
    """A power of two of lanes: few enough to stay in a CPU's cache, or enough to fill an accelerator."""

    def round_down(number: float) -> int:
        return 1 << max(int(number).bit_length() - 1, 0)

    if not runtime.on_cpu():
        fitting = min(round_down(_ACCELERATOR_TILE_BYTES / bytes_per_lane), _ACCELERATOR_MAX_WIDTH)
        return min(fitting, max(round_down(2 * num_rows - 1), _ACCELERATOR_MIN_WIDTH))
    is_mostly_idle = num_rows <= (32 if bytes_per_lane >= _CPU_LARGE_LANE_BYTES else 8)
    if is_mostly_idle or bytes_per_lane * _CPU_MIN_WIDTH > _CPU_MAX_TILE_BYTES:
        return 1
    # A loop in the objective launches many kernels on small arrays, and more lanes share their cost.
    wider = 4 if has_loop else 1
    fitting = round_down(min(wider * _CPU_TILE_BYTES / bytes_per_lane, wider * num_rows / 16, _CPU_MAX_WIDTH))
    return max(fitting, _CPU_MIN_WIDTH)


def map_rows(function: Callable[..., PyTree], rows: tuple[PyTree, ...], count: Any, width: int) -> PyTree:
    """Apply `function` to the first `count` rows, where `count` may be traced.

    The arrays' length must be at least `width`. Outputs have that length too; their later rows hold
    nothing of use.
    """
    capacity = len(jax.tree.leaves(rows)[0])

    def tile(first: Any) -> PyTree:
        lanes = jax.tree.map(lambda a: jnp.moveaxis(lax.dynamic_slice_in_dim(a, first, width), 0, -1), rows)
        outputs = in_registers(function, *lanes)
        if outputs is None:
            outputs = across_lanes(function)(*lax.optimization_barrier(lanes))
        return jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), lax.optimization_barrier(outputs))

    traced = jax.jit(tile)  # Traced once, for its shapes and for the loop.
    shapes = traced.eval_shape(np.int32(0))

    def store(number: Any, outputs: PyTree) -> PyTree:
        first = jnp.int32(number * width)
        return jax.tree.map(
            lambda a, new: lax.dynamic_update_slice_in_dim(a, new, first, 0), outputs, traced(first)
        )

    empty = jax.tree.map(lambda s: jnp.zeros((capacity, *s.shape[1:]), s.dtype), shapes)
    return lax.fori_loop(0, (count + width - 1) // width, store, empty)


def pad_rows(array: np.ndarray, capacity: int) -> np.ndarray:
    """Lengthen an array to `capacity` rows by repeating its last, which keeps idle lanes harmless."""
    if len(array) == capacity:
        return array
    padded = np.empty((capacity, *array.shape[1:]), array.dtype)
    padded[: len(array)], padded[len(array) :] = array, array[-1]
    return padded
