"""The native elementary functions over their whole range, against a wider type."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from natively import natively

EDGES = [
    0.0,
    1.0,
    0.5,
    2.0,
    3.0,
    np.inf,
    np.nan,
    1e-30,
    1e30,
    np.pi,
    np.pi / 2,
    88.7,
    87.3,
    89.2,
    709.7,
    710.3,
]
COUNT = 2**16

OF_ONE = {
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh, "atan": np.arctan,
    "atanh": np.arctanh, "cos": np.cos, "cosh": np.cosh, "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1,
    "log": np.log, "log1p": np.log1p, "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x), "sin": np.sin, "sinh": np.sinh, "sqrt": np.sqrt, "tan": np.tan,
    "tanh": np.tanh, "log2": np.log2,
}  # fmt: skip


def arguments(dtype, seed=0):
    """Every exponent, the ranges where functions bend, the neighbours of one and of multiples of pi/2."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [
        2.0 ** rng.uniform(limits.minexp, limits.maxexp - 1e-3, COUNT),
        2.0 ** rng.uniform(-30, 34, COUNT),
        *(rng.uniform(0, top, COUNT) for top in (1, 4, 20, 1.02 * np.log(limits.max))),
        1 + rng.choice([-1, 1], COUNT) * 2.0 ** rng.uniform(-limits.nmant, 0, COUNT),
        np.pi / 2 * np.arange(COUNT),
        [*EDGES, limits.tiny, limits.max],
    ]
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([sizes, -sizes])


def assert_within_two_units(ours, function, *operands):
    """A result that is subnormal, or would round to that, may be zero."""
    limits = np.finfo(ours.dtype)
    if ours.dtype == np.float64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("NumPy has no type that is wider than float64 here.")
    with np.errstate(all="ignore"):
        exact = function(*(x.astype(np.longdouble if ours.dtype == np.float64 else float) for x in operands))
        rounded = exact.astype(ours.dtype)
        is_right = np.abs(ours - exact) <= 2 * limits.eps * np.abs(exact)
    is_right |= (np.abs(exact) < 1.001 * limits.tiny) & (np.abs(ours) <= 1.001 * limits.tiny)
    is_right = np.where(
        np.isfinite(rounded), is_right, (ours == rounded) | (np.isnan(ours) & np.isnan(exact))
    )
    is_right &= (exact != 0) | (np.signbit(ours) == np.signbit(exact))
    assert is_right.all(), [x[~is_right][:4] for x in (*operands, ours, exact)]


@pytest.mark.parametrize("name", [name for name in OF_ONE if hasattr(lax, name)])
def test_functions_of_one_number(name, dtype):
    x = arguments(dtype)
    assert_within_two_units(natively(getattr(lax, name), x), OF_ONE[name], x)


@pytest.mark.parametrize("name", ["erf", "erfc", "cbrt"])
def test_float32_functions_that_scipy_has_in_float64(name):
    x = arguments(np.float32)
    assert_within_two_units(natively(getattr(lax, name), x), getattr(scipy.special, name), x)


@pytest.mark.parametrize(("ours", "exact"), [(lax.atan2, np.arctan2), (lax.pow, np.power)])
def test_functions_of_two_numbers(ours, exact, dtype):
    edges = np.array([*EDGES, *np.negative(EDGES)], dtype)
    x, y = arguments(dtype), np.random.default_rng(1).permutation(arguments(dtype))
    x, y = np.concatenate([x, edges.repeat(len(edges))]), np.concatenate([y, np.tile(edges, len(edges))])
    assert_within_two_units(natively(ours, x, y), exact, x, y)


@pytest.mark.parametrize("exponent", [0.0, 0.5, -0.5, 1.5, -1.5, 2.0, -2.5, 3.0, -3.0, -6.0, 13.0, 0.3])
def test_fixed_powers(exponent, dtype):
    x = arguments(dtype)
    wide = np.full_like(x, exponent)  # NumPy would take a square root for one exponent of a half.
    assert_within_two_units(natively(lambda x: x**exponent, x), np.power, x, wide)


@pytest.mark.as_shipped
@pytest.mark.parametrize("draw", [jax.random.normal, jax.random.uniform])
def test_draws_have_the_bits_of_jax(draw, dtype):
    def sampler(number):
        first, second = jax.random.split(jax.random.fold_in(jax.random.key(7), number))
        return jnp.concatenate([draw(first, (3,), dtype), draw(second, (5, 20), dtype).ravel()])

    numbers = np.arange(4096, dtype=np.uint32)
    ours, theirs = natively(sampler, numbers), jax.jit(jax.vmap(sampler))(numbers)
    if draw is jax.random.normal and getattr(jax.config, "jax_accurate_erf_inv", False):
        # Since 0.12, JAX keeps the digits of 1 - u² that XLA's formula loses in the tails.
        allowed = np.finfo(dtype).eps * (32 * np.abs(theirs) + 2 * np.exp(theirs**2 / 2))
        assert (np.abs(ours - theirs) <= allowed).all()
    elif draw is jax.random.normal and dtype == np.float64 and jax.__version_info__ >= (0, 11):
        np.testing.assert_allclose(ours, theirs, rtol=32 * np.finfo(dtype).eps)  # As above, less the tails.
    else:
        np.testing.assert_array_equal(ours, theirs)


def test_exact_values_and_bounds_hold(dtype):
    """A cosine of a little over one would make NaN of an arccosine."""
    zeros, angles = np.zeros(8, dtype), arguments(dtype)
    assert all((natively(function, zeros) == 1).all() for function in (lax.cos, lax.cosh, lax.exp))
    assert not any((np.abs(natively(f, angles)) > 1).any() for f in (lax.sin, lax.cos, lax.tanh, lax.erf))
