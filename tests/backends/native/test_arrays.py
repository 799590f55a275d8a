"""The native compiler's arrays: their loops, their sums, and what they give on any processor."""

import chains
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from natively import natively

from nonconvex_jax.backends.native import machine, programs, rows
from nonconvex_jax.backends.native.code import Code


@pytest.mark.parametrize("seed", chains.SEEDS)
def test_a_chain_gives_what_jax_gives_for_one_row_at_a_time(seed):
    chains.assert_chain_gives_what_jax_does(seed, width=[1, 4, 8][seed % 3], team=[1, 32, 128][seed % 3])


def network(w, inputs):
    hidden = jnp.tanh(inputs @ w[:-20].reshape(-1, 20))
    return jnp.mean(jnp.log1p(jnp.sin(hidden @ w[-20:]) ** 2))


def test_bits_do_not_depend_on_the_width_the_lane_or_the_neighbours():
    rng = np.random.default_rng(0)
    points, inputs = (
        rng.normal(size=(40, 80)).astype(np.float32),
        rng.normal(size=(300, 3)).astype(np.float32),
    )
    alone = natively(jax.grad(network), points, width=1, shared=(inputs,))
    among = np.stack([np.full_like(points, np.nan), points, 1e30 * points], 1).reshape(-1, 80)
    for width in (8, 32):
        np.testing.assert_array_equal(
            natively(jax.grad(network), among, width=width, shared=(inputs,))[1::3], alone
        )


def test_a_long_sum_loses_few_digits():
    terms = np.random.default_rng(0).uniform(0.1, 0.2, 10**6 + 3).astype(np.float32)
    total = natively(lambda x, terms: jnp.sum(x * terms), np.ones(8, np.float32), shared=(terms,))
    # Added one by one, they would be wrong by some hundred units.
    np.testing.assert_allclose(total, terms.sum(dtype=float), rtol=4 * np.finfo(np.float32).eps)


def test_a_deep_program_does_not_exhaust_the_stack():
    def deep(x):
        for _ in range(1500):
            x = 1 - x[::-1]
        return x

    points = np.arange(8 * 40, dtype=np.float32).reshape(8, 40)
    np.testing.assert_array_equal(natively(deep, points), points)


def test_a_kernel_leaves_subnormal_numbers_to_the_rest_of_the_process():
    tiny = np.finfo(np.float32).tiny
    assert (natively(lambda x: x / 3, np.full(8, tiny)) == 0).all()
    assert np.float32(tiny) / np.float32(3) > 0


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (machine.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), "fmla"),
        (machine.Target("arm64-apple-darwin", "apple-m1", "+neon"), "fmla"),
        (machine.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+fma,+avx512f"), "zmm"),
        (machine.Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"), "vfmadd"),
    ],
)
def test_other_processors_get_vector_code(target, instruction):
    def function(inputs, w):
        picked = inputs[jnp.argmax(w)].sum() * jax.random.normal(jax.random.key(w[0].astype(int)))
        return jax.grad(network)(w.at[jnp.argmin(w)].add(picked), inputs)

    kind = programs.Shared(np.zeros((300, 3), np.float32)).kind
    rows.write(code := Code(16, target), function, kind, jax.ShapeDtypeStruct((80,), np.float32))
    assert target.is_supported
    assert instruction in machine.assembly(code.text(), target)


@pytest.mark.parametrize(("width", "shape"), [(4, (9, 4)), (8, (50, 3, 7)), (16, (6, 33)), (32, (20, 5))])
def test_each_lane_gathers_its_own_rows_of_a_shared_table(width, shape, dtype):
    rng = np.random.default_rng(0)
    table, picks = rng.normal(size=shape).astype(dtype), rng.integers(-3, shape[0] + 3, (37, 2, 5), np.int32)

    def gathered(rows, table):
        return [jnp.take(x, rows, axis=0, mode="clip") for x in (table, (9 * table).astype(np.int8))]

    expected = jax.vmap(gathered, (0, None))(picks, table)
    jax.tree.map(
        np.testing.assert_array_equal, natively(gathered, picks, width=width, shared=(table,)), expected
    )
