"""Seeded chains of array operations, on shapes that are unrolled, looped, tiled and summed in blocks.

Entries are small integers held as floats, so that every sum is exact and two right answers are equal.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from natively import natively

SEEDS = range(int(os.environ.get("NONCONVEX_JAX_CHAINS", 40)))
EXTENTS = [1, 2, 3, 5, 8, 13, 17, 24, 37, 131]
NUM_ROWS = 11


def small(x):
    """Back to integers below 8 in size, by arithmetic that is costly enough to be worth storing."""
    return x - 7 * jnp.floor((x + 0.5) / 7) - 3


def fitted(x, shape):
    return jnp.resize(x, shape) if x.size < 4 * np.prod(shape) else x.ravel()[: np.prod(shape)].reshape(shape)


def step(rng, x, other, depth):
    """One operation on `x`, which may also read `other` at an index that differs between runs."""
    axis = int(rng.integers(x.ndim))
    extent, where = x.shape[axis], (other.ravel()[-1] * 5).astype(np.int32)
    new = int(rng.choice([n for n in EXTENTS if n * x.size <= 3000 * extent] or [1]))
    places = rng.integers(-2, extent + 2, new)
    at = x.at[(slice(None),) * axis + (places + rng.integers(2) * where,)] if rng.random() < 0.5 else None
    at = at or x.at[(slice(None),) * axis + (places,)]

    def nested(y):
        return fitted(step(rng, step(rng, y, other, depth + 1), y, depth + 1), x.shape)

    def scan():
        last, stacked = lax.scan(
            lambda c, row: (small(jnp.flip(c) * row + c.max()), c - row), x[0], x, reverse=bool(axis)
        )
        return stacked + last

    def swapping():
        def turn(carry):
            return carry[0] - 4, nested(carry[2]), small(carry[1] + jnp.roll(carry[2], 1, axis))

        return sum(lax.while_loop(lambda carry: carry[0] > 0, turn, (where, x, -x))[1:])

    plain = [
        lambda: x * fitted(other, x.shape) + x,
        lambda: x * x.sum(axis, keepdims=True) + x.sum(),
        lambda: x - x.max(axis, keepdims=True) * x.min(x.ndim - 1 - axis, keepdims=True),
        lambda: jnp.tensordot(x, fitted(other, (extent, new)), (axis, 0)),
        lambda: jnp.tensordot(rng.integers(-2, 3, (new, extent)).astype(np.float32), x, (1, axis)),
        lambda: x.transpose(rng.permutation(x.ndim)),
        lambda: x.reshape(x.shape[::-1]),
        lambda: x.reshape(extent, -1),
        lambda: (
            x[..., None] * fitted(other, (min(new, 5),)) if x.ndim < 3 and x.size < 900 else x.sum(0)[None]
        ),
        lambda: jnp.concatenate([x, jnp.flip(x, axis) + 1], axis)[
            (slice(None),) * axis + (slice(1, None, 2),)
        ],
        lambda: lax.pad(
            x, 2.0, [(int(rng.integers(-1, 3)), 1, int(a == axis < 40 / extent)) for a in range(x.ndim)]
        ),
        lambda: at.get(mode="fill", fill_value=3),
        lambda: at.add(fitted(other, at.get().shape), mode=rng.choice(["clip", "drop"])),
        lambda: lax.dynamic_slice_in_dim(x, where, min(new, extent), axis),
        lambda: lax.dynamic_update_slice_in_dim(
            x, lax.slice_in_dim(-x, 0, min(new, extent), axis=axis), where, axis
        ),
        lambda: jnp.cumsum(x, axis) + jnp.argmax(x, axis, keepdims=True),
        lambda: jax.grad(lambda y: jnp.sum(jnp.diff(y, axis=axis) ** 2 * where))(x),
    ]
    control = [scan, swapping, lambda: lax.cond(where > 0, nested, jnp.negative, x)]
    options = plain + control * (depth < 2)
    return small(options[rng.integers(len(options))]().astype(np.float32))


def chain(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice(EXTENTS, rng.integers(1, 4))
    shape = tuple(shape if shape.prod() < 3000 else shape[:1])

    def program(x):
        own, arrays = np.random.default_rng(seed), [x]
        for _ in range(6):
            first, second = (
                arrays[-1 if own.random() < odds else own.integers(len(arrays))] for odds in (0.7, 0)
            )
            arrays.append(step(own, first, second, 0))
        return arrays[3], arrays[-1], sum(array.sum() for array in arrays)

    return program, rng.integers(-3, 4, (NUM_ROWS, *shape)).astype(np.float32)


def assert_chain_gives_what_jax_does(seed, **options):
    program, inputs = chain(seed)
    run = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(program)(inputs[0]))
    ours = natively(run, inputs, **options)
    with jax.default_device(jax.devices("cpu")[0]):
        plain = jax.jit(lambda rows: lax.map(run, rows))(inputs)
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_array_equal(found, expected)
