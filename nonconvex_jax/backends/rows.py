"""Any number of rows through a function of one row, with one compiled shape."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.backends import devices, native, transfers
from nonconvex_jax.backends.batching import BACKENDS, Vmap
from nonconvex_jax.backends.kernels import Kernel, calling
from nonconvex_jax.backends.tiling import Tiling
from nonconvex_jax.core.records import PyTree, join_rows, slices, take_rows
from nonconvex_jax.problem import Problem


class RowKernel:
    """Decorates `function(problem, row, *shared)`. A row may be a tree, and so may its result."""

    def __init__(self, function: Callable[..., PyTree]) -> None:
        def many(problem: Problem, rows: PyTree, count: Any, shared: tuple[Any, ...], width: int) -> PyTree:
            backend = BACKENDS[problem.backend]
            return _map_tiles(backend, lambda row: function(problem, row, *shared), rows, count, width)

        many.__name__ = function.__name__
        self._kernel = Kernel(many, static_argnames="width")
        self._of_shared = lambda shared, row: function(shared[0], row, *shared[1])

    def __call__(
        self,
        problem: Problem,
        tiling: Tiling,
        rows: PyTree,
        *shared: Any,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> PyTree:
        """The results for one or more rows on the host, as NumPy arrays that may be read-only."""
        parts = []
        for part in slices(len(jax.tree.leaves(rows)[0]), tiling.capacity):
            heartbeat()
            count = part.stop - part.start
            parts.append(
                transfers.fetch(self.once(problem, tiling, take_rows(rows, part), count, *shared), count)
            )
        return join_rows(parts)

    def once(self, problem: Problem, tiling: Tiling, rows: PyTree, count: int, *shared: Any) -> PyTree:
        """One call, for the first `count` rows. Its results stay on the device, and may have more rows."""
        if (results := self._natively(problem, tiling, rows, count, shared)) is not None:
            return results
        with devices.placed(problem.device):
            rows = pad_rows(rows, tiling.capacity)
            return self._kernel(problem, rows, np.int32(count), shared, width=tiling.width)

    def compile(self, problem: Problem, tiling: Tiling, like: PyTree, *shared: Any) -> None:
        """Compile for rows like those of `like`, which may have none."""
        if problem.backend == "native":  # What it has no rule for compiles when it is first called.
            self._natively(problem, tiling, like, 0, shared)
            return
        rows = jax.tree.map(lambda array: np.empty((tiling.capacity, *array.shape[1:]), array.dtype), like)
        with devices.placed(problem.device):
            self._kernel.compile(problem, rows, np.int32(0), shared, width=tiling.width)

    def _natively(self, problem: Problem, tiling: Tiling, rows: PyTree, count: int, shared: Any) -> PyTree:
        """None on another backend, or where this one has no rule, as for an unusual sampler."""
        if problem.backend != "native":
            return None
        with devices.placed(problem.device), calling(problem, ()), contextlib.suppress(native.NoRule):
            processor = devices.native_processor(tiling.width, tiling.team)
            if 0 < count < processor.width:
                rows = pad_rows(take_rows(jax.tree.map(np.asarray, rows), slice(count)), processor.width)
            return native.map_rows(self._of_shared, (problem, shared), rows, count, processor)


def pad_rows(rows: PyTree, capacity: int) -> PyTree:
    """Lengthen each array to `capacity` rows by repeating its last, which keeps idle lanes harmless."""

    def pad(array: np.ndarray) -> np.ndarray:
        if len(array) == capacity:
            return array
        padded = np.empty((capacity, *array.shape[1:]), array.dtype)
        padded[: len(array)], padded[len(array) :] = array, array[-1]
        return padded

    return jax.tree.map(pad, rows)


def _map_tiles(
    backend: Vmap, function: Callable[[PyTree], PyTree], rows: PyTree, count: Any, width: int
) -> PyTree:
    """Take `width` rows at a time, up to `count`, which is traced. Later results hold nothing of use."""
    capacity = len(jax.tree.leaves(rows)[0])

    @jax.jit  # Traced once, for its shapes and for the loop.
    def tile(first: Any) -> PyTree:
        lanes = backend.to_lanes(jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, width), rows))
        return backend.to_rows(backend.batched(function)(lanes))

    def store(number: Any, outputs: PyTree) -> PyTree:
        first = jnp.int32(number * width)
        return jax.tree.map(
            lambda a, new: lax.dynamic_update_slice_in_dim(a, new, first, 0), outputs, tile(first)
        )

    empty = jax.tree.map(lambda s: jnp.zeros((capacity, *s.shape[1:]), s.dtype), tile.eval_shape(np.int32(0)))
    return lax.fori_loop(0, (count + width - 1) // width, store, empty)
