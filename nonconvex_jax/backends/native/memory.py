"""Loads and stores. A varying array keeps the lanes of each entry side by side."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from nonconvex_jax.backends.native.code import ALIGNMENT, Code, Scope, deepest
from nonconvex_jax.backends.native.values import (
    BOOL,
    DOUBLE,
    INDEX,
    POINTER,
    Element,
    NoRule,
    Pair,
    Place,
    Shifted,
    Value,
    as_value,
    parts,
)  # fmt: skip

RUN = 4  # Entries, in `Memory.load_run`.


@functools.cache
def cells_of(dtype: Any) -> tuple[np.dtype, int]:
    """The type of the numbers in one entry, and how many there are."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        if dtype != jax.eval_shape(functools.partial(jax.random.key, 0, impl="threefry2x32")).dtype:
            raise NoRule(f"there is no rule for keys of type {dtype}")
        return np.dtype(np.uint32), 2
    return (np.dtype(f"f{dtype.itemsize // 2}"), 2) if dtype.kind == "c" else (np.dtype(dtype), 1)


class Memory:
    """Room for a flat array. It is taken when it is first used.

    Attributes:
        reads: The places that `load` has been asked for, each with the scope of its load.
        is_for_team: Whether the threads of a run share it. That is known once it has a `pointer`.
    """

    def __init__(
        self, code: Code, dtype: Any, size: int, varying: bool, pointer: Value | None = None
    ) -> None:
        """With a `pointer`, the array is laid out as NumPy's are."""
        self.code, self.dtype, self.size, self.varying = code, dtype, size, varying
        self._kind, self._count = cells_of(dtype)
        # A flag of our own is as wide as a float, which spares packing and unpacking it.
        self._cell = self._kind if self._kind != BOOL else np.dtype(np.int8) if pointer else INDEX
        self._pointer, self._is_ours, self.is_for_team = pointer, pointer is None, False
        self.reads: list[tuple[Place, Scope]] = []
        if size * self._count * (code.width if varying else 1) >= 2**31:
            raise NoRule(f"an array of {size:,} entries is too large")

    @property
    def num_bytes(self) -> int:
        return self.size * self._count * self._cell.itemsize * (self.code.width if self.varying else 1)

    @property
    def pointer(self) -> Value:
        if self._pointer is None:
            cell, self.is_for_team = (
                self.code.type_of(self._cell, self.varying),
                self.code.is_for_team(self.size),
            )
            self._pointer = self.code.room(cell, self.size * self._count, self.size, self.num_bytes)
        return self._pointer

    def persist(self) -> "Memory":
        """Keep it in the arena, where it lasts from one call to the next."""
        self._pointer = self.code.in_arena(self.num_bytes)
        return self

    def load(self, place: Place, region: Scope) -> Element:
        """An entry that does not change within `region`, so that the load may be hoisted that far."""
        scope, uses = region, region.bit
        if isinstance(place, Shifted):
            scope, uses = deepest(region, place.base.scope), uses | place.base.uses
        self.reads.append((place, scope))
        return self._load(place, scope, uses)

    def read(self, place: Place = 0) -> Element:
        """An entry as it is at this point of the code."""
        return self._load(place, self.code.scope, 2 * self.code.scope.bit - 1)

    def load_run(self, row: Place, further: Value) -> list[Value]:
        """`RUN` entries, from that much further than each lane's own `row`. The array must not be varying.

        One load for each lane, and a transposition, take a tenth of the time of a gather for each entry.
        """
        code, kind, width = self.code, self._kind, self.code.width
        cell, firsts = code.type_of(kind, False), as_value(code, row)
        firsts = code.spread(firsts, firsts.scope)

        def shuffled(a: str, b: str, count: int, picks: Iterable[int]) -> str:
            listed = [f"i32 {pick}" for pick in picks]
            text = f"shufflevector <{count} x {cell}> {a}, <{count} x {cell}> {b}, <{len(listed)} x i32> "
            return code.here(f"{text}<{', '.join(listed)}>", kind).name

        def runs(lanes: range) -> str:
            """Of those lanes, end to end."""
            if len(lanes) > 1:
                half = len(lanes) // 2
                return shuffled(runs(lanes[:half]), runs(lanes[half:]), RUN * half, range(RUN * len(lanes)))
            first = code.pure(f"extractelement {firsts}, i32 {lanes[0]}", INDEX, False, firsts.scope)
            address = self._moved(self._moved(self.pointer, cell, first), cell, further)
            return code.here(f"load <{RUN} x {cell}>, {address}, align {kind.itemsize}", kind).name

        def mixed(a: str, b: str, *pattern: int) -> str:
            """The same choice from each four entries of `a` (0 to 3) and of `b` (4 to 7)."""
            picks = (at + pick % RUN + pick // RUN * width for at in range(0, width, RUN) for pick in pattern)
            return shuffled(a, b, width, picks)

        a, b, c, d = (runs(range(lane, width, RUN)) for lane in range(RUN))
        halves = [[mixed(x, y, i, i + 4, i + 1, i + 5) for x, y in ((a, b), (c, d))] for i in (0, 2)]
        names = [mixed(x, y, i, i + 1, i + 4, i + 5) for x, y in halves for i in (0, 2)]
        return [Value(code, name, kind, True, code.scope) for name in names]

    def store(self, place: Place, element: Element) -> None:
        code: Any = self.code
        is_contested = self.pointer and self.is_for_team and not code.scope.is_divided
        with code.one_thread() if is_contested else contextlib.nullcontext():
            for part, value in enumerate(parts(element)):
                self._store_cell(self._address(place, part, code.scope), self._as_cell(value))

    def _store_cell(self, address: Value, cell: Value) -> None:
        code = self.code
        cell = code.spread(cell, code.scope) if self.varying else cell
        if code.is_vector(self.varying) and self._kind != BOOL:
            # Or else LLVM turns a choice with the old entry into a masked store, which is slow on AMD chips.
            cell = code.here(f"freeze {cell}", cell.dtype, varying=True)
        if code.is_vector(address.varying):
            self._declare("scatter", "void", f"{cell.type}, {address.type}, i32, {{flags}}")
            code.do(f"call void {self._masked('scatter')}({cell}, {address}, {self._all_lanes})")
        else:
            code.do(f"store {cell}, {address}, align {self._alignment}")

    def add_to(self, place: int, amount: Value) -> Value:
        """Count up an integer that all threads share. Returns what it was."""
        return self.code.add_to(self._address(place, 0, self.code.scope), amount)

    def lane(self, lane: Value) -> "Memory":
        """A view of one lane, whose entries are a width apart. It has one number for each entry."""
        pointer = self._moved(self.pointer, self.code.type_of(self._cell, False), lane)
        view = Memory(self.code, self._kind, self.size * self._count, False, pointer)
        view._cell, view._is_ours, view.is_for_team = self._cell, self._is_ours, self.is_for_team
        return view

    def row(self, number: Value, varying: bool = False) -> "Memory":
        """A view of one of the arrays of this size that follow each other, with one number for each entry.

        If it is `varying`, the arrays must have one number each, and the next rows are its lanes.
        """
        cell = f"[{self.size * self._count} x {self.code.type_of(self._cell, False)}]"
        pointer = self._moved(self.pointer, cell, number)
        return Memory(self.code, self._kind, self.size * self._count, varying, pointer)

    def _load(self, place: Place, scope: Scope, uses: int) -> Element:
        def part(number: int) -> Value:
            address = self._address(place, number, scope)
            varying = self.varying or address.varying
            kind = self.code.type_of(self._cell, varying)
            text = f"load {kind}, {address}, align {self._alignment}"
            if self.code.is_vector(address.varying):
                self._declare("gather", kind, f"{address.type}, i32, {{flags}}, {kind}")
                text = f"call {kind} {self._masked('gather')}({address}, {self._all_lanes}, {kind} poison)"
            cell = self.code.define(text, self._cell, varying, scope, uses)
            if self._kind != BOOL:
                return cell
            return cell < 0 if self._is_ours else cell.ne(0)

        return part(0) if self._count == 1 else Pair(part(0), part(1))

    def _as_cell(self, value: Value) -> Value:
        if self._kind != BOOL:
            return value
        return value.where(self.code.number(-1 if self._is_ours else 1, self._cell), 0)

    def _address(self, place: Place, part: int, scope: Scope) -> Value:
        code, place, pointer = self.code, place * self._count + part, self.pointer
        if isinstance(place, Shifted) and code.is_vector(place.base.varying):
            cell = as_value(code, place)
            cell = cell * code.width + code.lane_numbers() if self.varying else cell
            return self._moved(pointer, code.type_of(self._cell, False), cell)
        kind = code.type_of(self._cell, self.varying)
        if isinstance(place, Shifted):
            pointer, place = self._moved(pointer, kind, place.base), place.offset
        if not place:
            return pointer
        return code.pure(f"getelementptr {kind}, {pointer}, i32 {place}", POINTER, False, scope)

    def _moved(self, pointer: Value, kind: str, count: Value) -> Value:
        scope = deepest(pointer.scope, count.scope)
        return self.code.pure(f"getelementptr {kind}, {pointer}, {count}", POINTER, count.varying, scope)

    @property
    def _alignment(self) -> int:
        is_whole = self.varying and self._is_ours
        return min(self._cell.itemsize * (self.code.width if is_whole else 1), ALIGNMENT)

    @property
    def _all_lanes(self) -> str:
        return f"i32 1, {self.code.type_of(BOOL, True)} splat (i1 true)"

    def _masked(self, name: str) -> str:
        return f"@llvm.masked.{name}.{self.code.suffix(self._cell, True)}.v{self.code.width}p0"

    def _declare(self, name: str, result: str, arguments: str) -> None:
        arguments = arguments.format(flags=self.code.type_of(BOOL, True))
        self.code.declarations.add(f"declare {result} {self._masked(name)}({arguments})")


def variable(first: Value, varying: bool = False) -> Memory:
    """Room for one number that changes."""
    memory = Memory(first.code, first.dtype, 1, varying or first.varying)
    memory.store(0, first)
    return memory


def from_c_library(name: str, *operands: Value) -> Value:
    """One of the C library's functions of doubles, for one lane at a time."""
    with operands[0].code.at(deepest(*(x.scope for x in operands))):
        return _call_here(name, operands)


def unless_rare(is_rare: Value, usual: Value, name: str, *operands: Value) -> Value:
    """`usual`, except in the lanes where it cannot be used, which get `from_c_library`."""
    code = usual.code
    with code.at(deepest(is_rare.scope, usual.scope)):
        result = variable(usual, is_rare.varying)
        with code.when(code.any(is_rare)):
            result.store(0, is_rare.where(_call_here(name, operands), usual))
        return result.read()


def _call_here(name: str, operands: tuple[Value, ...]) -> Value:
    code, dtype, varying = operands[0].code, operands[0].dtype, any(x.varying for x in operands)
    name = f"@{code.library_prefix}{name}"
    code.declarations.add(f"declare double {name}({', '.join(['double'] * len(operands))})")

    def call(read: Callable[[int], Value]) -> Value:
        listed = ", ".join(str(read(i).pinned(code.scope).astype(DOUBLE)) for i in range(len(operands)))
        text = f"call double {name}({listed}) noinline"
        return code.define(text, DOUBLE, varying and code.width == 1, code.scope).astype(dtype)

    if not code.is_vector(varying):
        return call(operands.__getitem__)
    stored = [variable(x, varying=True) for x in operands]
    with code.loop(0, code.width) as lane:
        stored[0].lane(lane).store(0, call(lambda i: stored[i].lane(lane).read()))
    return stored[0].read()
