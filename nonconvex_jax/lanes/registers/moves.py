"""The primitives that only rearrange entries, on NumPy arrays of objects."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def filled(shape: Sequence[int], entries: Any) -> np.ndarray:
    return np.fromiter(entries, object, math.prod(shape)).reshape(shape)


def constant(value: Any, dtype: Any) -> np.ndarray:
    array = np.asarray(value).astype(dtype)
    return filled(array.shape, array.flat)


def _broadcast(array: np.ndarray, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, array.shape))
    return np.broadcast_to(array.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _pad(array: np.ndarray, filler: np.ndarray, *, padding_config: Any) -> np.ndarray:
    for axis, (low, high, gap) in enumerate(padding_config):
        places = low + (gap + 1) * np.arange(array.shape[axis])
        length = low + high + array.shape[axis] + gap * max(array.shape[axis] - 1, 0)
        moved, kept = np.moveaxis(array, axis, 0), (places >= 0) & (places < length)
        padded = np.broadcast_to(filler, (length, *moved.shape[1:])).copy()
        padded[places[kept]] = moved[kept]
        array = np.moveaxis(padded, 0, axis)
    return array


def _slice(array: np.ndarray, *, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    place: Any = (*map(slice, start_indices, limit_indices, strides or [1] * array.ndim), ...)
    return array[place]


def _iota(*, dtype: Any, shape: Any, dimension: int, **_: Any) -> np.ndarray:
    return constant(np.indices(shape)[dimension], dtype)


MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["copy", "stop_gradient", "random_wrap", "random_unwrap"], lambda a, **_: a),
    "optimization_barrier": lambda *arrays: arrays,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "empty2": lambda dtype, **_: constant(0, dtype),
    "iota": _iota,
    "pad": _pad,
    "reshape": lambda a, new_sizes, dimensions, **_: a.transpose(dimensions or range(a.ndim)).reshape(
        new_sizes
    ),
    "rev": lambda a, dimensions: np.flip(a, dimensions),
    "slice": _slice,
    "split": lambda a, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda a, dimensions: a.squeeze(tuple(dimensions)),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "unstack": lambda a, axis: [row[0, ...] for row in np.split(np.moveaxis(a, axis, 0), a.shape[axis])],
}
