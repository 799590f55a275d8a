"""A CPU as the processor of a kernel: vectors of lanes, and tables in NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonconvex_jax.backends.native import machine
from nonconvex_jax.backends.native.code import ALIGNMENT, Code
from nonconvex_jax.backends.native.programs import as_cells
from nonconvex_jax.backends.native.values import INDEX


class Cpu(NamedTuple):
    """Implements `programs.Processor`."""

    width: int

    def code(self, is_hot: bool) -> Code:
        return Code(self.width, machine.host())

    def load(self, code: Code) -> "_Program":
        return _Program(code)

    def tables(self, num_rows: int, likes: Sequence[Any]) -> list[np.ndarray]:
        return [np.empty((num_rows, *shape), dtype) for shape, dtype in map(as_cells, likes)]

    def counters(self, count: int) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        zeros = np.zeros(count, INDEX)
        return zeros, lambda: zeros


class _Program:
    def __init__(self, code: Code) -> None:
        self._loaded = machine.Loaded(code.text())
        self._arguments, self._arena_bytes = code.arguments, code.arena_bytes

    def bound(self, arrays: Sequence[Any], num_runs: int) -> Callable[[], None]:
        room = np.zeros(self._arena_bytes + ALIGNMENT, np.uint8)
        each = iter([room[-address(room) % ALIGNMENT :], *(np.asarray(array, order="C") for array in arrays)])
        listed = [next(each) if constant is None else constant for constant in self._arguments]
        table = np.array(list(map(address, listed)), np.uintp)
        return lambda keep=(self, listed): self._loaded.call(address(table))  # type: ignore[misc]


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
