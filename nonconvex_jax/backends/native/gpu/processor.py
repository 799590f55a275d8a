"""A GPU as the processor of a kernel: a thread or a team for each run, and tables in JAX's arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonconvex_jax.backends.native.cpu import address
from nonconvex_jax.backends.native.gpu.card import Card
from nonconvex_jax.backends.native.gpu.code import ThreadCode
from nonconvex_jax.backends.native.programs import as_cells
from nonconvex_jax.backends.native.values import INDEX

_ARENA_SHARE = 1 / 32  # Of the card's memory. Past it, fewer runs are in flight.


class Gpu(NamedTuple):
    """Implements `programs.Processor`."""

    card: Card
    team: int

    @property
    def width(self) -> int:
        return 1

    def code(self, is_hot: bool) -> ThreadCode:
        return ThreadCode(self.team, is_hot)

    def load(self, code: Any) -> "_Program":
        return _Program(self.card, code)

    def tables(self, num_rows: int, likes: Sequence[Any]) -> list[Any]:
        num_rows = _rounded_up(num_rows)
        return self.card.zeros(tuple(((num_rows, *shape), dtype) for shape, dtype in map(as_cells, likes)))

    def counters(self, count: int) -> tuple[Any, Callable[[], np.ndarray]]:
        (zeros,) = self.card.zeros((((count,), INDEX),))
        return zeros, lambda: self.card.read(zeros)


class _Program:
    def __init__(self, card: Card, code: ThreadCode) -> None:
        self._card, self._block_size, self._runs_per_block = (
            card,
            code.block_size,
            code.block_size // code.team,
        )
        self._kernel, resident = card.load(code.text(), code.block_size, owner=self)
        self._block_bytes = code.arena_bytes * self._runs_per_block
        self._max_blocks = max(min(resident, int(_ARENA_SHARE * card.num_bytes / (self._block_bytes + 1))), 1)
        self._offsets, self._copied_bytes = code.offsets, code.copied_bytes
        self._arguments = [
            constant if constant is None or offset is not None else card.put([constant])[0]
            for constant, offset in zip(code.arguments, code.offsets)
        ]

    def bound(self, arrays: Sequence[Any], num_runs: int) -> Callable[[], None]:
        card, num_blocks = self._card, min(-(-num_runs // self._runs_per_block), self._max_blocks)
        if not num_blocks:
            return lambda: None
        room = min(_rounded_up(num_blocks), self._max_blocks) * self._block_bytes
        each = iter([*card.zeros((((room // 4,), INDEX),)), *arrays])
        listed = [next(each) if constant is None else constant for constant in self._arguments]
        small = [(offset, np.asarray(x)) for offset, x in zip(self._offsets, listed) if offset is not None]
        large = card.put([x for offset, x in zip(self._offsets, listed) if offset is None])
        copied, pointers = (
            np.zeros(self._copied_bytes, np.uint8),
            np.array(list(map(card.address, large)), np.uintp),
        )
        table = np.array([address(copied), *(address(pointers) + 8 * np.arange(len(pointers)))], np.uintp)

        def call(keep: Any = (large, pointers)) -> None:
            for offset, array in small:  # The caller may have changed them since the last call.
                copied.data[offset : offset + array.nbytes] = array.tobytes()
            card.launch(self._kernel, num_blocks, self._block_size, table)

        return call


def _rounded_up(count: int) -> int:
    """To a power of two, since JAX compiles a program for each size of array that it makes."""
    return 1 << (count - 1).bit_length() if count else 0
