"""`across_lanes` against `jax.vmap`, on random programs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from nonconvex_jax import backends
from nonconvex_jax.backends.lanes import across_lanes
from nonconvex_jax.problem import Definition
from nonconvex_jax.problem.layout import Layout

DATA = np.random.default_rng(0).normal(size=(40, 6)) / 3


@jax.custom_vjp
def false_sine(x):
    return jnp.sin(x)


false_sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (2 * g * x,))


def first_large(a):
    return jnp.argmax(a[:, 0])


# Each maps two 6 x 6 matrices to another, and can be differentiated.
OPERATIONS = [
    lambda a, b: jnp.tanh(a * b + 1) - b[0] / (1 + a[:, :1] ** 2),
    lambda a, b: a @ b.T / 3,
    lambda a, b: (DATA @ a)[3:9] + (b @ DATA.T)[:, ::7] + DATA[:6, :2] @ a[:2],
    lambda a, b: jnp.einsum("ij,ik,il->kl", a, b, DATA[:6]) / 6,
    lambda a, b: jnp.einsum("bij,bjk->bik", a.reshape(2, 3, 6), np.stack([DATA[:6], DATA[6:12]])).reshape(
        6, 6
    ),
    lambda a, b: jnp.outer(a.sum(0), b.max(1)) / 6 + (a * b).mean() + jnp.sum(DATA[:37] @ a[0]) / 9,
    lambda a, b: jnp.concatenate([a[::-1, :2], jnp.pad(b[1:, 2:], ((1, 0), (0, 0)))], 1),
    lambda a, b: jnp.stack(jnp.split(a, 2)[::-1], 1).reshape(6, 6) + jnp.cumsum(b, 1) / 3,
    lambda a, b: jnp.where(a > b, jax.nn.relu(a), jax.nn.softmax(b)),
    lambda a, b: a + b[first_large(a)] + a[np.array([0, 0, 2, 5, 1, 1])].at[1].add(b[2]),
    lambda a, b: jnp.sort(a, 0) + jnp.linalg.inv(b @ b.T + jnp.eye(6)),
    lambda a, b: false_sine(a) + jax.checkpoint(jnp.cos)(b) + lax.stop_gradient(a),
    lambda a, b: lax.cond(a[0, 0] > 0, lambda: a * b, lambda: jnp.ones((6, 6))),
    lambda a, b: lax.switch(first_large(b) % 3, [jnp.sin, jnp.abs, jnp.transpose], a),
    lambda a, b: lax.scan(lambda c, row: (jnp.tanh(c @ a + row), c), jnp.zeros(6), b, reverse=True)[1],
    lambda a, b: lax.fori_loop(0, 3, lambda i, c: jnp.sin(c) + b[i], a),
    lambda a, b: (
        a * lax.while_loop(lambda c: c < 9, lambda c: 2 * c, 1 + lax.stop_gradient(b[0, 0]) ** 2) / 9
    ),
    lambda a, b: lax.platform_dependent(cpu=lambda: a + b, default=lambda: a - b),
    lambda a, b: a.at[2 * first_large(b) - 3].set(b[0]).at[2 * first_large(a)].set(b[1], mode="clip"),
    lambda a, b: lax.dynamic_update_index_in_dim(
        a, jnp.tile(b, (3, 1))[3 * first_large(a)], first_large(b), 0
    ),
    lambda a, b: (
        (1 + a**2) ** -1.5 + b**3.0 / 9 + (2 + jnp.sin(b)) ** 0.5 + (1 + a**2) ** 0.3 + (9 + a) ** -2.0
    ),
    lambda a, b: (
        jnp.exp(1j * a - b**2).real * jnp.cross(a[:, :3], b[:, 3:])[:, 1:2]
        + jnp.pad(b[2:3], ((1, 4), (0, 0)))
    ),
    lambda a, b: jnp.einsum("ijk,kji->j", a.reshape(2, 6, 3), b.reshape(3, 6, 2)) * a / 6,
    lambda a, b: jnp.tanh((a[:, None] * b).sum((2, 0)) + (a.reshape(2, 3, 6) @ b).max((0, 1))) * b,
]


def any_problem():
    return Definition(jnp.sum, Layout.of("x", np.ones(1))).problem


def assert_same_as_vmap(function, *args):
    ours = jax.jit(across_lanes(function))(*args)
    theirs = jax.jit(jax.vmap(function, in_axes=-1, out_axes=-1))(*args)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9, strict=True), ours, theirs
    )


@pytest.mark.parametrize("seed", range(len(OPERATIONS) // 2))
@pytest.mark.thorough(but=["0", "1", "2", "3"])
def test_random_programs_and_their_gradients_match_vmap(seed, float64):
    rng = np.random.default_rng(seed)
    order = rng.permutation([2 * seed, 2 * seed + 1, *rng.integers(len(OPERATIONS), size=2)])
    inputs = [rng.integers(2 + step, size=2) for step in range(len(order))]

    def program(a, b):
        values = [a, b]
        for number, (left, right) in zip(order, inputs):
            values.append(OPERATIONS[number](values[left], values[right]))
        return jnp.sum(jnp.sin(sum(values[2:])))

    assert_same_as_vmap(jax.value_and_grad(program, (0, 1)), *rng.normal(size=(2, 6, 6, 16)))


def test_large_products_with_data_match_vmap(float64):
    data = np.random.default_rng(1).normal(size=(2, 30, 30))

    def products(a):
        z, mixed = a[0] + 1j * a[1], data[0] + 1j * data[1]
        return data @ a, a.mT @ data, mixed @ z, z.T @ mixed, data[0] @ z, a[0].T @ mixed

    assert_same_as_vmap(products, np.random.default_rng(2).normal(size=(2, 30, 3, 5)))


@pytest.mark.parametrize("backend", ["lanes", "vmap"])
def test_any_number_of_rows_goes_through_one_compiled_shape(backend, compilations):
    total = backends.RowKernel(lambda _, row, scale: {"sum": scale * row.sum()})
    problem, rows = any_problem().on_backend(backend), np.arange(60, dtype=np.float32).reshape(30, 2)
    for count in (1, 12, 13, 30):
        found = total(problem, backends.Tiling(width=4, capacity=12), rows[:count], 3.0)
        np.testing.assert_array_equal(found["sum"], 3 * rows[:count].sum(1))
    assert len(compilations) == 1
    # Tiles past the count are skipped.
    first = total.once(problem, backends.Tiling(4, 12), rows[:12], 5, 1.0)["sum"]
    np.testing.assert_array_equal(first, [*rows.sum(1)[:8], 0, 0, 0, 0])
