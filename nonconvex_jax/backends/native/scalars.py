"""The primitives that work on each entry by itself, for real numbers, integers and flags.

To add one, put a function of `Value`s in `FUNCTIONS`. It is given the equation's parameters that it names.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from nonconvex_jax.backends.native import elementary, special
from nonconvex_jax.backends.native.memory import from_c_library
from nonconvex_jax.backends.native.values import BOOL, Element, NoRule, Value


def _is_overflow(x: Value, y: Value) -> Value:
    return x.eq(np.iinfo(x.dtype).min) & y.eq(-1) if x.dtype.kind == "i" else x.code.number(False, BOOL)


def _safe_divisor(x: Value, y: Value) -> Value:
    """The processor traps where XLA defines a result."""
    return (y.eq(0) | _is_overflow(x, y)).where(1, y)


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.dtype.kind == "f" else y.eq(0).where(~x.like(0), x / _safe_divisor(x, y))


def _remainder(x: Value, y: Value) -> Value:
    return from_c_library("fmod", x, y) if x.dtype.kind == "f" else y.eq(0).where(x, x % _safe_divisor(x, y))


def _extreme(beats: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """NaN if either is."""
    x, y = (y, x) if y.number is not None else (x, y)
    best = beats(x, y).where(x, y)
    return x.ne(x).where(x, best) if x.dtype.kind == "f" else best


def _sign(x: Value) -> Value:
    if x.dtype.kind == "f":
        return (abs(x) > 0).where(elementary.with_sign_of(x.like(1), x), x)
    return (x > 0).where(1, x.ne(0).where(~x.like(0), x))


def _shift(shift: Callable[[Value, Value], Value], kind: str, x: Value, by: Value) -> Value:
    """A shift by the whole width or more leaves zeros, or copies of the sign."""
    size = x.dtype.itemsize
    by = by.view(f"u{size}")
    result = shift(x.view(f"{kind}{size}"), by.at_most(8 * size - 1).view(f"{kind}{size}")).view(x.dtype)
    return result if kind == "i" else (by < 8 * size).where(result, 0)


def _integer_power(x: Value, y: int) -> Value:
    result = elementary.integer_power(x, abs(y)) if y else x.like(1)
    return 1 / result if y < 0 else result


def _round(x: Value, rounding_method: Any) -> Value:
    return x.call("round" if rounding_method == lax.RoundingMethod.AWAY_FROM_ZERO else "roundeven")


def _next_after(x: Value, toward: Value) -> Value:
    """The one function that tells subnormal numbers apart, so it works on bits."""

    def rank(value: Value) -> Value:
        size = abs(value).bits
        return (value.bits < 0).where(-size, size)

    here, there = rank(x), rank(toward)
    grows = (here < there).eq(here > 0)
    moved = (x.bits + grows.where(here.like(1), -1)).view(x.dtype)
    moved = here.eq(0).where(elementary.with_sign_of(here.like(1).view(x.dtype), toward), moved)
    return (x.ne(x) | toward.ne(toward)).where(math.nan, here.eq(there).where(toward, moved))


def _reduce_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    """`jax.checkpoint` leaves one that drops nothing."""
    limits = np.finfo(x.dtype)
    if exponent_bits < limits.nexp or mantissa_bits < limits.nmant:
        raise NoRule("there is no rule for reduce_precision")
    return x


def select(which: Value, *cases: Element) -> Element:
    if which.dtype == BOOL:
        return which.where(cases[-1], cases[0])
    return functools.reduce(
        lambda rest, n: (which >= n).where(cases[n], rest), range(1, len(cases)), cases[0]
    )


def add_any(x: Value, y: Value) -> Value:
    """A sum of derivatives, most of whose zeros are padding. The sign of a zero may be lost."""
    return y if x.number == 0 else x if y.number == 0 else x + y


maximum, minimum = functools.partial(_extreme, operator.gt), functools.partial(_extreme, operator.lt)

_ELEMENTARY = (
    "acos acosh asin asinh atan atan2 atanh cos cosh exp exp2 expm1 log log1p log2 logistic sin sinh tan tanh"
)
COSTLY: dict[str, Callable[..., Value]] = {
    **{name: getattr(elementary, name) for name in _ELEMENTARY.split()},
    **{name: getattr(special, name) for name in ("erf", "erf_inv", "erfc")},
    **{name: functools.partial(from_c_library, name) for name in ("cbrt", "lgamma")},
    "pow": elementary.power,
}
DIVISIONS: dict[str, Callable[..., Value]] = {
    "div": _divide,
    "rem": _remainder,
    "rsqrt": lambda x: 1 / x.call("sqrt"),
    "sqrt": lambda x: x.call("sqrt"),
}
FUNCTIONS: dict[str, Callable[..., Element]] = (
    COSTLY
    | DIVISIONS
    | {
        **{
            name: getattr(operator, name)
            for name in ("abs", "add", "ge", "gt", "le", "lt", "mul", "neg", "sub", "xor")
        },
        "add_any": add_any,
        "and": operator.and_,
        "ceil": lambda x: x.call("ceil"),
        "clamp": lambda low, x, high: minimum(maximum(low, x), high),
        "convert_element_type": lambda x, new_dtype: x.astype(new_dtype),
        "eq": Value.eq,
        "floor": lambda x: x.call("floor"),
        "fma": Value.fma,
        "fmuladd": Value.fma,
        "integer_pow": _integer_power,
        "is_finite": lambda x: abs(x) < math.inf,
        "max": maximum,
        "min": minimum,
        "ne": Value.ne,
        "nextafter": _next_after,
        "not": operator.invert,
        "one_minus_square": lambda x: (-x).fma(x, 1),
        "or": operator.or_,
        "polynomial": lambda x, *coefficients: elementary.polynomial(x, coefficients),
        "population_count": lambda x: x.call("ctpop"),
        "reduce_precision": _reduce_precision,
        "round": _round,
        "select_n": select,
        "shift_left": functools.partial(_shift, operator.lshift, "u"),
        "shift_right_arithmetic": functools.partial(_shift, operator.rshift, "i"),
        "shift_right_logical": functools.partial(_shift, operator.rshift, "u"),
        "sign": _sign,
        "square": lambda x: x * x,
    }
)
