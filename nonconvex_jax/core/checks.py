"""Argument checks whose messages give the name, the value and the remedy."""

import inspect
import math
import operator
import reprlib
from collections.abc import Sequence
from typing import Any

import chex
import jax
import numpy as np

_INT32_MAX = 2**31 - 1


def positive(name: str, value: Any, *, zero_ok: bool = False) -> float:
    """Return `value` as a finite float above zero, or raise."""
    wanted = "a finite number " + ("that is zero or more" if zero_ok else "above zero")
    if isinstance(value, bool | str | bytes) or np.ndim(value) != 0:
        raise TypeError(f"{name} is {reprlib.repr(value)}; pass {wanted}.")
    try:
        number = float(value)
    except TypeError:
        raise TypeError(f"{name} is {reprlib.repr(value)}; pass {wanted}.") from None
    if not math.isfinite(number) or number < 0 or (number == 0 and not zero_ok):
        raise ValueError(f"{name} is {number:g}; pass {wanted}.")
    return number


def optional_positive(name: str, value: Any, *, zero_ok: bool = False) -> float | None:
    """As `positive`, but None passes."""
    return None if value is None else positive(name, value, zero_ok=zero_ok)


def probability(name: str, value: Any) -> float:
    """Return `value` as a float strictly between 0 and 1, or raise."""
    if positive(name, value) >= 1:
        raise ValueError(f"{name} is {value}; pass a fraction between 0 and 1, such as 0.95.")
    return float(value)


def count(name: str, value: Any, *, least: int = 1, most: int = _INT32_MAX) -> int:
    """Return `value` as an int in [least, most], or raise. Whole floats such as 1e6 pass."""
    remedy = f"pass a whole number from {least} to {most:,}."
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"{name} is {reprlib.repr(value)}; {remedy}")
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name} is {value}; {remedy}")
    return operator.index(value)


def takes_one_argument(function: Any) -> bool:
    """True also if it has no signature to tell by."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:
        pass
    return True


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    """Return `value` if it is one of the options, or raise."""
    if not (isinstance(value, str) and value in options):
        *others, last = (f'"{option}"' for option in options)
        raise ValueError(f"{name} is {reprlib.repr(value)}; pass {', '.join(others)} or {last}.")
    return value


def shaped_like(name: str, tree: Any, model_name: str, model: Any) -> None:
    """Raise unless the two trees have one structure, and their leaves the same shapes."""
    try:
        chex.assert_trees_all_equal_shapes(tree, model)
    except AssertionError:
        found, wanted = (
            f"{list(map(np.shape, jax.tree.leaves(t)))} in {jax.tree.structure(t)}" for t in (tree, model)
        )
        raise ValueError(
            f"{name} has shapes {found}; pass one shaped like {model_name}, with {wanted}."
        ) from None


def is_key(value: Any) -> bool:
    """Whether this is an array of typed keys, or the shape of one."""
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def off_mesh(array: Any) -> Any:
    """The whole array on one device, if it was laid out on a mesh. Each pool needs all of its data."""
    if not isinstance(getattr(array, "sharding", None), jax.sharding.NamedSharding):
        return array
    if is_key(array):
        return jax.random.wrap_key_data(off_mesh(jax.random.key_data(array)), impl=jax.random.key_impl(array))
    return jax.device_put(np.asarray(array))


def prng_key(key: Any) -> jax.Array:
    """Return one typed key from an int, a typed key or a raw `PRNGKey`."""
    if isinstance(key, jax.Array) and is_key(key):
        if key.shape == ():
            return off_mesh(key)
    elif getattr(key, "dtype", None) == np.uint32 and np.shape(key) == (2,):
        return jax.random.wrap_key_data(off_mesh(key), impl="threefry2x32")
    elif np.ndim(key) == 0 and hasattr(key, "__index__"):
        # Both words are kept: without x64, `jax.random.key` drops the high one.
        words = divmod(count("key", key, least=0, most=2**64 - 1), 2**32)
        return jax.random.wrap_key_data(jax.device_put(np.array(words, np.uint32)), impl="threefry2x32")
    raise TypeError(f"key is {reprlib.repr(key)}; pass an int or one JAX key, such as jax.random.key(0).")


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")
