"""Arithmetic on entries: NumPy scalars, loads, and traced values that are shared or have lanes."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.lanes.registers.moves import filled
from nonconvex_jax.tracing import bind

_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "max": np.maximum,
    "min": np.minimum, "and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert, "eq": np.equal,
    "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
_RENAMED = {"and": "bitwise_and", "or": "bitwise_or"}


@dataclasses.dataclass(frozen=True, eq=False)
class Load:
    """An entry of shared data, which is read where it is used."""

    ref: Any
    position: Any


class Writer:
    """Writes the operations of one block of a kernel. It writes none twice, and few on constants alone."""

    def __init__(self, width: int, known: Any = None) -> None:
        self._width = width
        self._known = collections.ChainMap() if known is None else known.new_child()

    def widened(self, entry: Any) -> jax.Array:
        """The entry with one element for each lane."""
        if getattr(entry, "ndim", 0):
            return entry
        return self._once(("widen", entry), lambda: lax.broadcast(self._loaded(entry), (self._width,)))

    def _inside(self) -> Self:
        """For a loop or a branch, whose values must not be used outside it."""
        return type(self)(self._width, self._known)

    def _once(self, parts: tuple[Any, ...], write: Callable[[], Any]) -> Any:
        key = tuple(map(_identity, parts))
        for known in self._known.maps:
            if key in known:
                return known[key][0]
        self._known[key] = found = write(), parts  # Holding the parts keeps their ids apart.
        return found[0]

    def _loaded(self, entry: Any) -> Any:
        return self._once((entry,), lambda: entry.ref[entry.position]) if isinstance(entry, Load) else entry

    def _operate(self, name: str, *entries: Any, eqn: Any = None) -> Any:
        name, eqn = ("add", None) if name == "add_any" else (name, eqn)
        fixed = [isinstance(entry, np.generic) for entry in entries]
        if name == "select_n":
            return self._choose(*entries)
        if name == "clamp":
            return self._operate("min", self._operate("max", *entries[:2]), entries[2])
        if name == "convert_element_type" and fixed[0]:
            return entries[0].astype(eqn.params["new_dtype"])
        if name in _ON_CONSTANTS and all(fixed):
            with np.errstate(all="ignore"):
                return _ON_CONSTANTS[name](*entries)
        if name in ("add", "mul"):
            for side in (0, 1):
                if fixed[side] and entries[side] == (name == "mul"):
                    return entries[1 - side]
        is_symmetric = name in ("add", "mul", "max", "min", "and", "or")
        parts = sorted(entries, key=lambda entry: hash(_identity(entry))) if is_symmetric else entries

        def write() -> Any:
            values = [self._loaded(entry) for entry in entries]
            if all(fixed) or name in ("pow", "atan2", "rem"):
                values = [self.widened(entry) for entry in entries]
            if name == "pow":
                values[1] = values[1].astype(values[0].dtype)
            result = getattr(lax, _RENAMED.get(name, name))(*values) if eqn is None else bind(eqn, values)[0]
            if name in ("max", "min") and jnp.issubdtype(result.dtype, jnp.floating):
                for value, is_fixed in zip(values, fixed):  # A kernel's own would drop a NaN.
                    if not is_fixed or np.isnan(value):
                        result = self._choose(lax.ne(value, value), result, value)
            return result

        return self._once((name + repr(eqn.params if eqn and len(entries) == 1 else ""), *parts), write)

    def _choose(self, which: Any, *cases: Any) -> Any:
        if isinstance(which, np.generic):
            return cases[int(which)]
        result, which = cases[0], self._loaded(which)
        for number, case in enumerate(cases[1:], 1):
            if _identity(case) != _identity(result):
                test = which if which.dtype == bool else self._equals(which, number)
                operands = test, result, case
                result = self._once(("select", *operands), lambda: lax.select_n(*map(self.widened, operands)))  # noqa: B023
        return result

    def _equals(self, index: Any, number: int) -> Any:
        index = self._loaded(index)
        return self._operate("eq", index, np.dtype(index.dtype).type(number))

    def _each(self, function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
        spread = np.broadcast_arrays(*arrays)
        return filled(spread[0].shape, map(function, *(array.flat for array in spread)))

    def _fold(self, name: str, terms: Sequence[Any]) -> Any:
        if len(terms) > 8:  # Shorter chains wait less, and round less.
            terms = [self._fold(name, half) for half in (terms[: len(terms) // 2], terms[len(terms) // 2 :])]
        return functools.reduce(functools.partial(self._operate, name), terms)


def _identity(part: Any) -> Any:
    if isinstance(part, np.generic):
        return part.dtype.char, part.tobytes()
    return part if isinstance(part, str) else id(part)
