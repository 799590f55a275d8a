"""Numbers in the code that is being written, and arithmetic on them."""

import operator
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# Those of `code`, which is built on this module.
Code: TypeAlias = Any
Scope: TypeAlias = Any

BOOL, INDEX, POINTER = np.dtype(bool), np.dtype(np.int32), np.dtype(object)
FLOAT, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

_TYPES: dict[np.dtype, str] = {BOOL: "i1", FLOAT: "float", DOUBLE: "double", POINTER: "ptr"}
_TYPES |= {np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)}


class NoRule(Exception):
    """The program holds something that this compiler cannot write."""


def type_name(dtype: np.dtype) -> str:
    if dtype not in _TYPES:
        raise NoRule(f"there is no rule for numbers of type {dtype}")
    return _TYPES[dtype]


def spelled(number: np.generic) -> str:
    if number.dtype.kind == "f":
        return f"0x{struct.pack('>d', float(number) if number == number else np.nan).hex()}"  # type: ignore[arg-type]
    return str(int(number))  # type: ignore[call-overload]


class Value:
    """One number for each lane, or one for them all if it is not `varying`.

    Attributes:
        scope: Where it is computed.
        uses: The bits of the scopes whose counters it depends on.
        number: Its value, if that is known now.
    """

    __slots__ = ("code", "dtype", "name", "number", "scope", "type", "uses", "varying")

    def __init__(
        self, code: Code, name: str, dtype: np.dtype, varying: bool, scope: Scope, uses: int = 0
    ) -> None:
        self.code, self.name, self.dtype, self.varying = code, name, dtype, varying
        self.scope, self.uses, self.type = scope, uses, code.type_of(dtype, varying)
        self.number: Any = None

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def pinned(self, scope: Scope) -> "Value":
        """The same number, but nothing that is computed from it is hoisted out of that scope."""
        if self.number is not None:
            return self
        return Value(self.code, self.name, self.dtype, self.varying, scope, self.uses)

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.code.number(other, self.dtype)

    def binary(
        self, opcodes: tuple[str, str, str], other: Any, fold: Any = None, dtype: np.dtype | None = None
    ) -> "Value":
        """`opcodes` are those for floats, for signed integers, and for the rest."""
        other, dtype = self.like(other), dtype or self.dtype
        if fold and self.number is not None and other.number is not None:
            return self.code.number(fold(self.number, other.number), dtype)
        opcode = opcodes["fi".find(self.dtype.kind)]
        return self.code.apply(opcode + " {0}, {1.name}", dtype, self, other)

    def __add__(self, other: Any) -> "Value":
        return self.binary(("fadd", "add", "add"), other, operator.add)

    def __sub__(self, other: Any) -> "Value":
        return self.binary(("fsub", "sub", "sub"), other, operator.sub)

    def __rsub__(self, other: Any) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Any) -> "Value":
        other = self.like(other)
        if self.number == 1 or other.number == 1:
            return other if self.number == 1 else self
        first, second = (self, other) if self.name < other.name else (other, self)
        return first.binary(("fmul", "mul", "mul"), second, operator.mul)

    def __truediv__(self, other: Any) -> "Value":
        other = self.like(other)
        if self.dtype.kind == "f" and other.number is not None and abs(np.frexp(other.number)[0]) == 0.5:
            inverse = 1 / other.number  # Of a power of two, which is exact.
            if abs(inverse) >= np.finfo(self.dtype).tiny:
                return self * inverse
        return self.binary(("fdiv", "sdiv", "udiv"), other, self.dtype.kind == "f" and operator.truediv)

    def __rtruediv__(self, other: Any) -> "Value":
        return self.like(other) / self

    def __mod__(self, other: Any) -> "Value":
        return self.binary(("", "srem", "urem"), other)

    def __neg__(self) -> "Value":
        if self.dtype.kind != "f":
            return 0 - self
        return (
            self.code.apply("fneg {0}", self.dtype, self) if self.number is None else self.like(-self.number)
        )

    def __abs__(self) -> "Value":
        return self.call("fabs") if self.dtype.kind == "f" else (self < 0).where(-self, self)

    def __and__(self, other: Any) -> "Value":
        other = self.like(other)
        if self.dtype == BOOL and (self.number or other.number):
            return other if self.number else self
        return self.binary(("and",) * 3, other, operator.and_)

    def __or__(self, other: Any) -> "Value":
        return self.binary(("or",) * 3, other, operator.or_)

    def __xor__(self, other: Any) -> "Value":
        return self.binary(("xor",) * 3, other, operator.xor)

    def __invert__(self) -> "Value":
        return self ^ ~self.dtype.type(0)

    def __lshift__(self, other: Any) -> "Value":
        return self.binary(("shl",) * 3, other)

    def __rshift__(self, other: Any) -> "Value":
        return self.binary(("", "ashr", "lshr"), other)

    def __lt__(self, other: Any) -> "Value":
        return self.binary(("fcmp olt", "icmp slt", "icmp ult"), other, operator.lt, BOOL)

    def __le__(self, other: Any) -> "Value":
        return self.binary(("fcmp ole", "icmp sle", "icmp ule"), other, operator.le, BOOL)

    def __gt__(self, other: Any) -> "Value":
        return self.like(other) < self

    def __ge__(self, other: Any) -> "Value":
        return self.like(other) <= self

    def eq(self, other: Any) -> "Value":
        return self.binary(("fcmp oeq", "icmp eq", "icmp eq"), other, operator.eq, BOOL)

    def ne(self, other: Any) -> "Value":
        return self.binary(("fcmp une", "icmp ne", "icmp ne"), other, operator.ne, BOOL)

    __radd__, __rmul__ = __add__, __mul__

    def where(self, yes: Any, no: Any) -> Any:
        """At least one of the two is a `Value`, or both are a `Pair`."""
        if isinstance(yes, Pair):
            return Pair(*map(self.where, yes, no))
        yes = yes if isinstance(yes, Value) else no.like(yes)
        no = yes.like(no)
        if self.number is not None or yes is no:
            return yes if self.number else no
        return self.code.apply("select {0}, {1}, {2}", yes.dtype, self, yes, no)

    def at_most(self, limit: Any) -> "Value":
        """NaN stays NaN."""
        return (self > limit).where(limit, self)

    def at_least(self, limit: Any) -> "Value":
        return (self < limit).where(limit, self)

    def fma(self, factor: Any, addend: Any) -> "Value":
        """The product and the sum, rounded once."""
        factor = self.like(factor)
        if self.dtype.kind != "f" or self.number == 1 or factor.number == 1:
            return self * factor + addend
        return self.call("fma", factor, addend)

    def call(self, intrinsic: str, *others: Any) -> "Value":
        """One of LLVM's functions, whose arguments and result all have this type."""
        operands = self, *map(self.like, others)
        name = f"@llvm.{intrinsic}.{self.code.suffix(self.dtype, any(x.varying for x in operands))}"
        listed = ", ".join(f"{{{i}}}" for i in range(len(operands)))
        return self.code.apply(f"call {{type}} {name}({listed})", self.dtype, *operands)

    def view(self, dtype: Any) -> "Value":
        """The same bits, as another type."""
        dtype = np.dtype(dtype)
        if self.number is not None:
            return self.code.number(self.number.view(dtype), dtype)
        return self._cast("bitcast", dtype)

    @property
    def bits(self) -> "Value":
        return self.view(f"i{self.dtype.itemsize}")

    def astype(self, dtype: Any) -> "Value":
        """As in XLA, a float that is out of an integer's range gives its nearest end, and NaN gives zero."""
        old, new = self.dtype, np.dtype(dtype)
        if new in (old, BOOL):
            return self if new == old else self.ne(0)
        if old == BOOL:
            return self.where(self.code.number(1, new), 0)
        if old.kind == "f" and new.kind != "f":
            kinds = ".".join(self.code.suffix(kind, self.varying) for kind in (new, old))
            name = f"@llvm.fpto{'s' if new.kind == 'i' else 'u'}i.sat.{kinds}"
            return self.code.apply(f"call {{type}} {name}({{0}})", new, self)
        if self.number is not None:
            return self.code.number(self.number.astype(new), new)
        if new.kind == "f":
            widening = "fpext" if new == DOUBLE else "fptrunc"
            return self._cast({"f": widening, "i": "sitofp", "u": "uitofp"}[old.kind], new)
        if new.itemsize > old.itemsize:
            return self._cast("sext" if old.kind == "i" else "zext", new)
        return self._cast("trunc" if new.itemsize < old.itemsize else "bitcast", new)

    def _cast(self, opcode: str, dtype: np.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        # The comment keeps a signed result apart from an unsigned one.
        return self.code.apply(f"{opcode} {{0}} to {{type}} ; {dtype.kind}", dtype, self)


class Pair(NamedTuple):
    """A complex number, or the two words of a random key."""

    first: Value
    second: Value


Element = Any  # One entry of an array: a `Value` or a `Pair`.


def parts(element: Element) -> tuple[Value, ...]:
    return element if isinstance(element, Pair) else (element,)


def each_part(function: Callable[..., Value], *elements: Element) -> Element:
    return Pair(*map(function, *elements)) if isinstance(elements[0], Pair) else function(*elements)


class Shifted(NamedTuple):
    """An index that is not known until the code runs. Neighbours share a base, and so an address."""

    base: Value
    offset: int = 0

    def __add__(self, other: Any) -> "Shifted":  # type: ignore[override]
        if not isinstance(other, Shifted):
            return Shifted(self.base, self.offset + other)
        return Shifted(self.base.binary(("add nsw",) * 3, other.base), self.offset + other.offset)

    def __mul__(self, factor: Any) -> "Shifted":  # type: ignore[override]
        base = self.base if factor == 1 else self.base.binary(("mul nsw",) * 3, factor)
        return Shifted(base, self.offset * factor)

    def __radd__(self, other: int) -> "Shifted":
        return self + other


Place = Any  # Along one axis: an `int` or a `Shifted`.
Index = tuple[Place, ...]


def as_place(value: Value) -> Place:
    return Shifted(value) if value.number is None else int(value.number)


def as_value(code: Code, place: Place) -> Value:
    if not isinstance(place, Shifted):
        return code.number(place, INDEX)
    return place.base + place.offset if place.offset else place.base
