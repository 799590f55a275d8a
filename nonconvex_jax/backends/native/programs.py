"""What both kinds of kernel need: tracing a function of trees, arguments, and a cache."""

import functools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import jax
import numpy as np

from nonconvex_jax.backends.native import teams
from nonconvex_jax.backends.native.arrays import Array
from nonconvex_jax.backends.native.code import Code
from nonconvex_jax.backends.native.interpreter import evaluate
from nonconvex_jax.backends.native.memory import Memory, cells_of
from nonconvex_jax.backends.native.values import NoRule, Shifted, Value
from nonconvex_jax.core.records import PyTree

T = TypeVar("T")


class Program(Protocol):
    """Machine code, with the constants that it reads."""

    def bound(self, arrays: Sequence[Any], num_runs: int) -> Callable[[], None]:
        """The call on those arrays, for up to that many runs at once. Its arena lasts from call to call."""


class Processor(Hashable, Protocol):
    """What a kernel is written for, and where its tables are kept."""

    @property
    def width(self) -> int: ...

    def code(self, is_hot: bool) -> Code:
        """A kernel `is_hot` if it is worth a longer compilation."""

    def load(self, code: Code) -> Program: ...

    def tables(self, num_rows: int, likes: Sequence[Any]) -> list[Any]:
        """Room for at least that many rows of each shape and type."""

    def counters(self, count: int) -> tuple[Any, Callable[[], np.ndarray]]:
        """A table of zeros, and a function that reads it."""


class Shared:
    """The arguments that all lanes have in common.

    Attributes:
        kind: All that the code depends on: their structure, their types and JAX's settings.
    """

    def __init__(self, tree: PyTree) -> None:
        leaves, structure = jax.tree.flatten(tree)
        avals = tuple(map(jax.typeof, leaves))
        self.arrays = [as_argument(leaf, aval.dtype) for leaf, aval in zip(leaves, avals)]
        self.kind = structure, avals, jax.enable_x64.value, jax.threefry_partitionable.value


def as_argument(array: Any, dtype: Any) -> Any:
    """Keys become their words. An array that is on a device stays there."""
    if not isinstance(dtype, np.dtype):
        return jax.random.key_data(array)
    return (
        array
        if isinstance(array, jax.Array) and array.dtype == dtype
        else np.asarray(array, dtype, order="C")
    )


class RowType(NamedTuple):
    structure: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    def example(self) -> PyTree:
        return self.structure.unflatten([jax.ShapeDtypeStruct(*pair) for pair in self.leaves])


def as_tables(rows: PyTree) -> tuple[list[Any], RowType]:
    leaves, structure = jax.tree.flatten(rows)
    types = tuple((leaf.shape[1:], jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in leaves)
    return [as_argument(leaf, dtype) for leaf, (_, dtype) in zip(leaves, types)], RowType(structure, types)


def as_cells(like: Any) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the type in which NumPy holds such an array."""
    return (
        (like.shape, like.dtype) if isinstance(like.dtype, np.dtype) else ((*like.shape, 2), np.dtype("u4"))
    )


class Tracer:
    """Turns functions of the shared arguments, and of one lane's own, into arrays of one kernel."""

    def __init__(self, kind: Any, code: Code) -> None:
        self._code, self._examples = code, kind[0].unflatten(kind[1])
        self._shared = [Array.in_memory(a.shape, given(code, a), code.root) for a in kind[1]]

    def trace(
        self, function: Callable[..., PyTree], *own: PyTree
    ) -> tuple[Callable[..., list[Array]], PyTree]:
        """For `function(shared, *own)`: the same on flat lists of arrays, and the shapes of its result."""
        closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(
            self._examples, *own
        )
        return lambda arrays: evaluate(self._code, closed, [*self._shared, *arrays]), shapes


def given(code: Code, like: Any) -> Memory:
    """The kernel's next argument: an array of that shape and type, which it only reads."""
    size, (cell, count) = math.prod(like.shape), cells_of(like.dtype)
    return Memory(code, like.dtype, size, False, code.argument(num_bytes=size * count * cell.itemsize))


def table(code: Code, like: Any) -> Memory:
    """The kernel's next argument: any number of such arrays in a row."""
    return Memory(code, like.dtype, math.prod(like.shape), False, code.argument())


def copy(target: Memory, source: Memory, target_step: int = 1, source_step: int = 1) -> None:
    """Between views with one number for each entry, which are that many numbers apart."""
    code = target.code

    def move(place: Any) -> None:
        target.store(place * target_step, source.read(place * source_step))

    if target.is_for_team or source.is_for_team:
        with teams.dealt(code, [target.size]) as (counter,):
            move(Shifted(counter))
    elif target.size > 8:
        with code.loop(0, target.size) as counter:
            move(Shifted(counter))
    else:
        for place in range(target.size):
            move(place)


def row_to_lane(lanes: Memory, lane: Value, rows: Memory, row: Value) -> None:
    copy(lanes.lane(lane), rows.row(row), target_step=lanes.code.width)


def lane_to_row(rows: Memory, row: Value, lanes: Memory, lane: Value) -> None:
    copy(rows.row(row), lanes.lane(lane), source_step=lanes.code.width)


class Cache(Generic[T]):
    """Like `functools.lru_cache`, but threads wait for one compilation, and a refusal is remembered too."""

    def __init__(self, build: Callable[..., T]) -> None:
        self._build, self._lock = build, threading.Lock()
        self._slots: Any = functools.lru_cache(maxsize=128)(lambda *key: (threading.Lock(), []))

    def __call__(self, *key: Hashable) -> T:
        with self._lock:
            lock, built = self._slots(*key)
        with lock, np.errstate(all="ignore"):  # Constants may overflow as they are folded.
            if not built:
                try:
                    built.append(self._build(*key))
                except NoRule as error:
                    built.append(str(error))
        if isinstance(built[0], str):
            raise NoRule(built[0])
        return built[0]
