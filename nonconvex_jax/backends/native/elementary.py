"""Elementary functions of one entry, within two rounding units, and right on infinities, NaN and zeros.

Each reduces its argument to a short interval, and sums a series there. The harder ones are computed in
float64 for a float32 argument, and are left to the C library for a float64 one.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nonconvex_jax.backends.native.memory import from_c_library, unless_rare
from nonconvex_jax.backends.native.values import DOUBLE, FLOAT, Value

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")
_LARGEST_ANGLE = {FLOAT: 1e5, DOUBLE: 1e9}  # Past this, three floats hold too few digits of pi.

# For each series, its kth coefficient and its interval. All but the first are in the argument's square.
_SERIES: dict[str, tuple[Callable[[int], Fraction], float, float]] = {
    "exp": (lambda k: Fraction(1, math.factorial(k + 2)), -0.35, 0.35),  # (exp(r) - 1 - r) / r²
    "log": (lambda k: Fraction(2, 2 * k + 3), 0, 0.03),  # (2 atanh(s) - 2s) / s³
    "sin": (lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + 3)), 0, 0.65),  # (sin(r) - r) / r³
    "cos": (lambda k: Fraction((-1) ** k, math.factorial(2 * k + 4)), 0, 0.65),  # (cos(r) - 1 + r²/2) / r⁴
    "atan": (lambda k: Fraction((-1) ** k, 2 * k + 1), 0, 0.172),  # atan(t) / t
}


def polynomial(x: Value, coefficients: Sequence[Any]) -> Value:
    """The constant term comes first."""
    return functools.reduce(lambda total, c: total.fma(x, c), coefficients[-2::-1], x.like(coefficients[-1]))


def _series(name: str, x: Value, tolerance: float) -> Value:
    return polynomial(x, _economized(name, tolerance))


@functools.cache
def _economized(name: str, tolerance: float) -> list[float]:
    """Taylor's series, with its last terms traded for Chebyshev polynomials while the error allows."""
    term, low, high = _SERIES[name]
    terms, error = np.array([term(k) for k in range(20)]), 0.0
    middle, half = Fraction(round(500 * (low + high)), 1000), Fraction(round(500 * (high - low)), 1000)
    line = np.array([-middle / half, 1 / half])
    chebyshev = [np.array([Fraction(1)]), line]
    while len(chebyshev) < len(terms):
        chebyshev.append(2 * np.convolve(line, chebyshev[-1]) - np.append(chebyshev[-2], [0, 0]))
    while (error := error + abs(weight := terms[-1] / chebyshev[len(terms) - 1][-1])) < tolerance:
        terms = (terms - weight * chebyshev[len(terms) - 1])[:-1]
    return list(map(float, terms))


def _pieces(constant: Fraction, dtype: np.dtype, count: int) -> list[float]:
    """Floats whose sum is the constant, to `count` times their digits."""
    first = float(dtype.type(constant))
    return [first, *_pieces(constant - Fraction(first), dtype, count - 1)] if count else []


def _eps(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def _rounded(x: Value, factor: float) -> tuple[Value, Value]:
    """The integer nearest to `x * factor`: as a float, and in the low bits of an integer."""
    large = 1.5 / _eps(x)
    raised = x.fma(factor, large)
    return raised - large, raised.bits


def _less_multiple(x: Value, times: Value, constant: Fraction, count: int) -> Value:
    return functools.reduce(lambda rest, c: times.fma(-c, rest), _pieces(constant, x.dtype, count), x)


def with_sign_of(size: Value, x: Value) -> Value:
    return size.call("copysign", x)


# Exponentials.


def _split(x: Value) -> tuple[Value, Value]:
    """n and r such that x = n log(2) + r. The first is in the place of a float's exponent."""
    times, low_bits = _rounded(x, 1 / math.log(2))
    return low_bits << np.finfo(x.dtype).nmant, _less_multiple(x, times, _LOG_2, 2)


def _expm1_near_zero(r: Value) -> Value:
    return (r * r).fma(_series("exp", r, _eps(r)), r)


def _exponential(exponent: Value, rest: Value, x: Value, log_base: float = 1.0) -> Value:
    """2ⁿ exp(rest), or else what the size of `x` calls for."""
    limits = np.finfo(x.dtype)
    low, high = (np.nextafter(x.dtype.type(math.log(end) / log_base), 0) for end in (limits.tiny, limits.max))
    result = (polynomial(rest, [1, 1, *_economized("exp", 2 * _eps(x))]).bits + exponent).view(x.dtype)
    return (x < low).where(0, (x <= high).where(result, x * math.inf))


def exp(x: Value) -> Value:
    return _exponential(*_split(x), x)


def exp2(x: Value) -> Value:
    times, low_bits = _rounded(x, 1)
    return _exponential(low_bits << np.finfo(x.dtype).nmant, (x - times) * math.log(2), x, math.log(2))


def _scaled_expm1(x: Value, scale: float) -> Value:
    """For an `x` that neither overflows nor underflows, and a scale that is a power of two."""
    exponent, rest = _split(x)
    power = (exponent + x.like(scale).bits).view(x.dtype)
    return power.fma(_expm1_near_zero(rest), power - scale)


def expm1(x: Value) -> Value:
    half = _scaled_expm1(x.at_least(-50).at_most(math.log(np.finfo(x.dtype).max) + 0.1), 0.5)
    return (abs(x) < _eps(x) / 4).where(x, half + half)


def logistic(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    grown = _scaled_expm1(2 * abs(x).at_most(20), 1)
    return with_sign_of(grown / (grown + 2), x)


def sinh(x: Value) -> Value:
    grown = _scaled_expm1(abs(x), 1)
    return unless_rare(abs(x) > 80, with_sign_of((grown + grown / (grown + 1)) * 0.5, x), "sinh", x)


def cosh(x: Value) -> Value:
    grown = _scaled_expm1(abs(x), 1)
    return unless_rare(abs(x) > 80, (0.5 * grown).fma(grown / (grown + 1), 1), "cosh", x)


# Logarithms and powers.


def _log_parts(x: Value, tolerance: float) -> tuple[Value, Value]:
    """n and log(1 + f), where x = 2ⁿ(1 + f), and 1 + f lies between the square roots of a half and of two."""
    digits = np.finfo(x.dtype).nmant
    exponent = (x.bits - x.like(math.sqrt(0.5)).bits) >> digits
    f = (x.bits - (exponent << digits)).view(x.dtype) - 1
    s = f / (f + 2)
    rest = (-s).fma((s * s).fma(-_series("log", s * s, tolerance), f), f)
    return exponent.astype(np.int32).astype(x.dtype), rest


def _log_of_normal(x: Value, correction: Value | None = None, tolerance: float | None = None) -> Value:
    (times, rest), (high, low) = _log_parts(x, tolerance or 8 * _eps(x)), _pieces(_LOG_2, x.dtype, 2)
    return times.fma(high, times.fma(low, rest if correction is None else rest + correction))


def _at_ends_of_log(x: Value, usual: Value) -> Value:
    tiny = np.finfo(x.dtype).tiny  # A GPU keeps subnormal doubles.
    return (x >= tiny).where((x < math.inf).where(usual, x), (x > -tiny).where(x.like(-math.inf), math.nan))


def log(x: Value) -> Value:
    return _at_ends_of_log(x, _log_of_normal(x))


def log2(x: Value) -> Value:
    times, rest = _log_parts(x, 8 * _eps(x))
    return _at_ends_of_log(x, rest.fma(1 / math.log(2), times))


def log1p(x: Value) -> Value:
    total = 1 + x
    lost = (x - (total - 1)) / total
    return total.eq(1).where(x, _at_ends_of_log(total, _log_of_normal(total, lost)))


def integer_power(x: Any, exponent: int, multiply: Callable[[Any, Any], Any] = Value.__mul__) -> Any:
    """For a positive exponent, by squaring."""
    if exponent == 1:
        return x
    result = integer_power(multiply(x, x), exponent // 2, multiply)
    return multiply(x, result) if exponent % 2 else result


def power(x: Value, y: Value) -> Value:
    if y.number is not None and abs(y.number) <= 3 and 2 * y.number % 1 == 0:
        return _small_power(x, float(y.number))
    wide, y = x.astype(DOUBLE), y.astype(DOUBLE)
    if x.dtype == DOUBLE:
        return from_c_library("pow", x, y)
    if y.number is not None and abs(y.number) <= 64 and y.number % 1 == 0:
        return integer_power(wide if y.number > 0 else 1 / wide, abs(int(y.number))).astype(FLOAT)
    product = y * _log_of_normal(wide, tolerance=1e-9)
    times = (product * (1 / math.log(2))).astype(FLOAT).call("roundeven")
    rest = times.astype(DOUBLE).fma(-math.log(2), product).astype(FLOAT)
    usual = _exponential(_rounded(times, 1)[1] << 23, rest, product.astype(FLOAT))
    is_usual = (x > 0) & (x < math.inf) & (abs(y) < math.inf)
    return unless_rare(~is_usual, usual, "pow", x, y)


def _small_power(x: Value, exponent: float) -> Value:
    result = x.like(1)
    if exponent % 1:
        x = x.eq(-math.inf).where(math.inf, x + 0.0)  # A half power of minus zero or infinity has no sign.
        result = x.call("sqrt") if exponent > 0 else 1 / x.call("sqrt")
    for _ in range(int(abs(exponent))):
        result = result * x if exponent > 0 else result / x
    return result


# Circular functions.


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(|x| + quarter_turns π/2). A sine and a cosine of one angle share all but the last steps."""
    times, quadrant = _rounded(abs(x), 2 / math.pi)
    rest = _less_multiple(abs(x), times, _PI / 2, 3)
    square, quadrant = rest * rest, quadrant + quarter_turns if quarter_turns else quadrant
    sine = (rest * square).fma(_series("sin", square, _eps(x) / 4), rest)
    cosine = polynomial(square, [1, -0.5, *_economized("cos", _eps(x) / 2)])
    top = 8 * x.dtype.itemsize - 1
    size = ((quadrant << top) < 0).where(cosine, sine)
    return (size.bits ^ (quadrant >> 1 << top)).view(x.dtype)


def sin(x: Value) -> Value:
    odd = (_sine(x, 0).bits ^ (x.bits & x.like(-0.0).bits)).view(x.dtype)
    return unless_rare(abs(x) > _LARGEST_ANGLE[x.dtype], odd, "sin", x)


def cos(x: Value) -> Value:
    return unless_rare(abs(x) > _LARGEST_ANGLE[x.dtype], _sine(x, 1), "cos", x)


def in_double(function: Callable[..., Value]) -> Callable[..., Value]:
    """Decorates a formula on doubles that is good to float32. It has the name of the C library's function."""

    def either(*operands: Value) -> Value:
        if operands[0].dtype == DOUBLE:
            return from_c_library(function.__name__, *operands)
        return function(*(x.astype(DOUBLE) for x in operands)).astype(FLOAT)

    return either


def _angle(y: Value, x: Value) -> Value:
    across, up = abs(x).at_most(1e300), abs(y).at_most(1e300)
    is_steep = up > across
    small, large = is_steep.where(across, up), is_steep.where(up, across).at_least(1e-300)
    is_wide = small > math.tan(math.pi / 8) * large
    t = is_wide.where(small - large, small) / is_wide.where(small + large, large)
    angle = t.fma(_series("atan", t * t, 2e-8), is_wide.where(t.like(math.pi / 4), 0))
    angle = is_steep.where(math.pi / 2 - angle, angle)
    return with_sign_of((x.bits < 0).where(math.pi - angle, angle), y)


def _other_leg(x: Value) -> Value:
    return (-x).fma(x, 1).call("sqrt")


@in_double
def tan(x: Value) -> Value:
    return sin(x) / cos(x)


@in_double
def atan2(y: Value, x: Value) -> Value:
    return _angle(y, x)


@in_double
def atan(x: Value) -> Value:
    return _angle(x, x.like(1))


@in_double
def asin(x: Value) -> Value:
    return _angle(x, _other_leg(x))


@in_double
def acos(x: Value) -> Value:
    return _angle(_other_leg(x), x)


@in_double
def asinh(x: Value) -> Value:
    size = abs(x) + x.fma(x, 1).call("sqrt")
    return (abs(x) < 1e-4).where(x, with_sign_of(log(size), x))


@in_double
def acosh(x: Value) -> Value:
    return (x < 1).where(math.nan, log(x + x.fma(x, -1).call("sqrt")))


@in_double
def atanh(x: Value) -> Value:
    return (abs(x) < 1e-4).where(x, log((1 + x) / (1 - x)) * 0.5)
