"""One function of LLVM's instructions, as a tree of loops and branches.

A pure instruction goes into the outermost scope that has its operands, and is written there once. A nested
scope joins its parent when it is closed, so whatever is hoisted meanwhile comes before it.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from nonconvex_jax.backends.native.machine import Target
from nonconvex_jax.backends.native.values import BOOL, INDEX, POINTER, Value, spelled, type_name

ALIGNMENT = 64
SHORT = 16  # An array of so few entries is unrolled whole.
MAX_WIDTH = 64  # The lanes' flags must fit in one word.
_MAX_ON_STACK, _MAX_STACK_BYTES = 32, 2**18  # Entries of one array, and bytes of all.


class Scope:
    """Attributes:
    repeats: Whether it is the body of a loop.
    mask: The lanes whose results will be used. The others compute too, but no loop waits for them.
    is_divided: Whether the threads of a team do different work in it.
    copies: Of it in the machine code, once LLVM has unrolled its loop.
    """

    __slots__ = (
        "bit",
        "copies",
        "depth",
        "is_divided",
        "is_open",
        "known",
        "lines",
        "mask",
        "parent",
        "repeats",
    )

    def __init__(self, parent: Any = None, repeats: bool = False) -> None:
        self.parent, self.repeats, self.is_open = parent, repeats, True
        self.depth: int = parent.depth + 1 if parent else 0
        self.mask: Any = parent and parent.mask
        self.is_divided: bool = bool(parent and parent.is_divided)
        self.bit, self.copies = 1 << self.depth, 1
        self.lines: list[str | Scope] = []
        self.known: dict[str, Value] = {}

    def inside(self, outer: "Scope") -> "Scope":
        """The child of `outer` that this scope is in; or this one, if it is no deeper than that."""
        return self if self.depth <= outer.depth + 1 else self.parent.inside(outer)

    def text(self) -> str:
        return "\n".join(line if isinstance(line, str) else line.text() for line in self.lines)

    def size(self) -> int:
        return sum(1 if isinstance(line, str) else line.copies * line.size() for line in self.lines)


def deepest(*scopes: Scope) -> Scope:
    return max(scopes, key=lambda scope: scope.depth)


class Code:
    """For a CPU. The function takes a table of pointers. The first is to its arena, where arrays are stored.

    Attributes:
        width: The number of lanes. With one, no number is a vector.
        team: The number of threads that share a run.
        scope: Where statements go now.
        arguments: For each pointer, the constant array that it is to, or None if the caller gives it.
        sweeps: For the counter of each loop over an axis, what `schedule` knows of it.
    """

    team = 1
    library_prefix = ""  # Of the names of the C library's functions.

    def __init__(self, width: int, target: Target) -> None:
        self.width, self.target, self.arena_bytes, self.stack_bytes = width, target, 0, 0
        self.root = self.scope = Scope()
        self.arguments: list[np.ndarray | None] = []
        self.declarations: set[str] = set()
        self.sweeps: dict[Value, Any] = {}
        self._names = itertools.count()
        self._prologue = Scope()
        self._types: dict[tuple[np.dtype, bool], str] = {}
        self._numbers: dict[tuple[np.dtype, str], Value] = {}
        self.root.mask = self.number(True, BOOL)
        self._arena = self.argument()

    def text(self) -> str:
        enter, leave = self.target.flushing_subnormals()
        body = self._prologue.text(), enter, self.root.text(), leave, "ret void"
        return "\n".join(
            ["define void @kernel(ptr %table) nounwind {", *body, "}", *sorted(self.declarations)]
        )

    # Types and numbers.

    def is_vector(self, varying: bool) -> bool:
        return varying and self.width > 1

    def type_of(self, dtype: np.dtype, varying: bool) -> str:
        if (dtype, varying) not in self._types:
            name = type_name(dtype)
            self._types[dtype, varying] = f"<{self.width} x {name}>" if self.is_vector(varying) else name
        return self._types[dtype, varying]

    def suffix(self, dtype: np.dtype, varying: bool) -> str:
        """The type, as it is spelled in the name of an intrinsic."""
        return f"v{self.width}" * self.is_vector(varying) + (
            f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
        )

    def number(self, number: Any, dtype: np.dtype) -> Value:
        number = dtype.type(number)
        name = spelled(number)
        if (dtype, name) not in self._numbers:
            self._numbers[dtype, name] = value = Value(self, name, dtype, False, self.root)
            value.number = number
        return self._numbers[dtype, name]

    def lane_numbers(self) -> Value:
        listed = ", ".join(f"i32 {lane}" for lane in range(self.width))
        return Value(self, f"<{listed}>", INDEX, True, self.root)

    # Instructions.

    def apply(self, template: str, dtype: np.dtype, *operands: Value) -> Value:
        """A pure instruction on each lane. The template is given the operands, and the result's `type`."""
        scope, uses, varying = self.root, 0, False
        for operand in operands:
            scope = operand.scope if operand.scope.depth > scope.depth else scope
            uses, varying = uses | operand.uses, varying or operand.varying
        if varying:
            operands = tuple(self.spread(operand, scope) for operand in operands)
        return self.pure(
            template.format(*operands, type=self.type_of(dtype, varying)), dtype, varying, scope, uses
        )

    def pure(self, text: str, dtype: np.dtype, varying: bool, scope: Scope, uses: int = 0) -> Value:
        if text not in scope.known:
            scope.known[text] = self.define(text, dtype, varying, scope, uses)
        return scope.known[text]

    def define(self, text: str, dtype: np.dtype, varying: bool, scope: Scope, uses: int = 0) -> Value:
        name = f"%v{next(self._names)}"
        scope.lines.append(f"{name} = {text}")
        return Value(self, name, dtype, varying, scope, uses)

    def here(self, text: str, dtype: np.dtype, varying: bool = False) -> Value:
        """An instruction that is neither hoisted nor shared."""
        return self.define(text, dtype, varying, self.scope, 2 * self.scope.bit - 1)

    def do(self, statement: str) -> None:
        self.scope.lines.append(statement)

    def spread(self, value: Value, scope: Scope) -> Value:
        """The value in every lane. It is spread where it is used, so that only the scalar has to be kept."""
        if value.varying or self.width == 1:
            return value
        if value.number is not None:
            return Value(self, f"splat ({value})", value.dtype, True, self.root)
        vector, dtype = self.type_of(value.dtype, True), value.dtype
        first = self.pure(f"insertelement {vector} poison, {value}, i32 0", dtype, True, scope)
        zeros = f"{self.type_of(INDEX, True)} zeroinitializer"
        return self.pure(f"shufflevector {first}, {vector} poison, {zeros}", dtype, True, scope)

    def lane_bits(self, flags: Value) -> Value:
        """One number for all lanes, whose bits are their flags."""
        word, scope, packed = np.dtype(np.uint64), flags.scope, f"i{self.width}"
        bits = self.pure(f"bitcast {self.spread(flags, scope)} to {packed}", word, False, scope)
        return (
            bits if self.width == 64 else self.pure(f"zext {packed} {bits.name} to i64", word, False, scope)
        )

    def any(self, flags: Value) -> Value:
        return self.lane_bits(flags).ne(0) if self.is_vector(flags.varying) else flags

    # Pointers.

    def argument(self, constant: np.ndarray | None = None, num_bytes: int | None = None) -> Value:
        """`num_bytes` is given for one array that is only read, and not for a table of rows."""
        slot = self._at_entry(f"getelementptr ptr, ptr %table, i32 {len(self.arguments)}")
        self.arguments.append(constant)
        return self._at_entry(f"load ptr, {slot}")

    def is_for_team(self, size: int) -> bool:
        """Whether an array that is first used here is one for all threads, and not a copy for each."""
        return False

    def room(self, cell: str, count: int, size: int, num_bytes: int) -> Value:
        """For an array of that size. On the stack, LLVM replaces it by registers if every index is fixed."""
        if size != 1 and (size > _MAX_ON_STACK or self.stack_bytes >= _MAX_STACK_BYTES):
            return self.in_arena(num_bytes)
        self.stack_bytes += num_bytes * (size > 1)
        return self._at_entry(f"alloca [{count} x {cell}], align {ALIGNMENT}")

    def in_arena(self, num_bytes: int) -> Value:
        first = self.arena_bytes
        # An odd number of cache lines, so that arrays which are read together fall in different sets.
        self.arena_bytes += (-(-num_bytes // ALIGNMENT) | 1) * ALIGNMENT
        return self._at_entry(f"getelementptr i8, {self._arena}, i64 {first}")

    def add_to(self, counter: Value, amount: Value) -> Value:
        """Add to the integer at that address. Returns what it was."""
        old = self.here(f"load i32, {counter}", INDEX)
        self.do(f"store {old + amount}, {counter}")
        return old

    def _at_entry(self, text: str) -> Value:
        return self.define(text, POINTER, False, self._prologue).pinned(self.root)

    # Control.

    @contextlib.contextmanager
    def at(self, scope: Scope) -> Iterator[Scope]:
        """Put statements into another scope for a while."""
        before, self.scope = self.scope, scope
        yield scope
        self.scope = before

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        """Yields the counter. There is always a first turn."""
        start, stop, step = map(self.number(0, INDEX).like, (start, stop, step))
        n = next(self._names)
        head = f"br label %before{n}\nbefore{n}:\nbr label %body{n}\nbody{n}:\n"
        head += f"%i{n} = phi i32 [{start.name}, %before{n}], [%next{n}, %turn{n}]"
        tail = f"br label %turn{n}\nturn{n}:\n%next{n} = add nsw i32 %i{n}, {step.name}\n"
        tail += (
            f"%more{n} = icmp slt i32 %next{n}, {stop.name}\nbr i1 %more{n}, label %body{n}, label %end{n}"
        )
        with self.nested(head, tail, repeats=True) as scope:
            yield Value(self, f"%i{n}", INDEX, False, scope, start.uses | scope.bit)
        if all(x.number is not None for x in (start, stop, step)):
            turns = len(range(start.number, stop.number, step.number))
            self.scope.lines[-1] = tail + self._loop_hint(scope, turns, n)
        self.do(f"end{n}:")

    def _loop_hint(self, body: Scope, turns: int, number: int) -> str:
        return ""

    @contextlib.contextmanager
    def over_rows(self, count: Value) -> Iterator[Value]:
        """Yields the first row of each tile. The last one overlaps the one before."""
        with self.loop(0, count, self.width) as counter:
            yield counter.at_most(count - self.width)

    @contextlib.contextmanager
    def forever(self) -> Iterator[Any]:
        """Yields a function that leaves the loop unless a flag is set."""
        n = next(self._names)

        def go_on_if(flag: Value) -> None:
            label = f"on{next(self._names)}"
            self.do(f"br {flag}, label %{label}, label %end{n}\n{label}:")

        with self.nested(f"br label %body{n}\nbody{n}:", f"br label %body{n}\nend{n}:", repeats=True):
            yield go_on_if

    @contextlib.contextmanager
    def when(self, flag: Value) -> Iterator[Scope]:
        n = next(self._names)
        head = f"br {flag}, label %then{n}, label %end{n}\nthen{n}:"
        with self.nested(head, f"br label %end{n}\nend{n}:", repeats=False) as scope:
            yield scope

    @contextlib.contextmanager
    def nested(self, head: str, tail: str, repeats: bool) -> Iterator[Scope]:
        with self.at(Scope(self.scope, repeats)) as scope:
            yield scope
        scope.is_open = False
        self.scope.lines += [head, scope, tail]
