"""Generated programs through each backend's batching, against plain JAX on one key at a time.

For a longer search, name more seeds: NONCONVEX_JAX_SEEDS="1 2 3" pytest tests/backends -k generated
"""

import contextlib
import os

import jax
import jax.numpy as jnp
import numpy as np
import programs
import pytest
from natively import natively

from nonconvex_jax import backends
from nonconvex_jax.backends import native
from nonconvex_jax.backends.lanes import control_flow, rules
from nonconvex_jax.core.jaxprs import CALLS, all_equations
from nonconvex_jax.problem import Definition
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.problem.tracing import trace

SEEDS = [int(seed) for seed in os.environ.get("NONCONVEX_JAX_SEEDS", "0").split()]
NUM_PARTS, NUM_KEYS = 8, 64
NUMBERS = np.arange(NUM_KEYS, dtype=np.uint32)


def outputs(cases, number, widens=False):
    key = jax.random.fold_in(jax.random.key(0), number)
    return [programs.generate(*case, widens=widens)(key) for case in cases]


def under_xla(backend, cases):
    problem = Definition(jnp.sum, Layout.of("x", np.ones(1))).problem.on_backend(backend)
    traced, _ = trace(lambda number: outputs(cases, number), NUMBERS[0])  # As a user's function is.
    kernel = backends.RowKernel(lambda _, number, function: function(number))
    return kernel(problem, backends.Tiling(NUM_KEYS, NUM_KEYS), NUMBERS, traced)


def primitives_of(case):
    jaxpr = jax.make_jaxpr(programs.generate(*case))(jax.random.key(0)).jaxpr
    return {eqn.primitive.name for eqn in all_equations(jaxpr)}


def assert_same_as_plain_jax(cases, backend="lanes"):
    """Each case is the arguments of `programs.generate`. Returns the names of those that ran natively."""
    plain = jax.jit(lambda numbers: jax.lax.map(lambda n: outputs(cases, n, widens=True), numbers))(NUMBERS)
    # Terms are at most 4 in size, and no sum is more than a few dozen roundings deep.
    tolerance, written = 64 * np.finfo(plain[0].dtype).eps, []
    for case, theirs, *ours in zip(cases, plain, under_xla(backend, cases)):
        with contextlib.suppress(native.NoRule):
            ours += natively(lambda number, case=case: outputs([case], number), NUMBERS)
            written.append(case[0])
        for found in ours:
            np.testing.assert_allclose(found, theirs, rtol=tolerance, atol=tolerance, err_msg=str(case))
    return written


# Each has a type or a parameter that its primitives' rules do not cover.
PARTLY_KNOWN = {
    "at.apply", "complex sqrt", "half product", "half sum", "rbg", "reduce_precision", "to narrow floats",
    "unsafe_rbg",
}  # fmt: skip


def assert_all_backends_agree(cases):
    written = assert_same_as_plain_jax(cases)
    assert not [
        c[0] for c in cases if c[0] not in {*written, *PARTLY_KNOWN} and primitives_of(c) <= native.KNOWN
    ]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("part", range(NUM_PARTS))
@pytest.mark.thorough(but=["0-0", "1-0"])
def test_every_operation(part, seed):
    with jax.enable_x64(seed % 2 == 1):
        assert_all_backends_agree([(name, seed) for name in list(programs.OTHERS)[part::NUM_PARTS]])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.thorough(but=["8-0"])
def test_every_index_type(bits, seed, float64):
    kinds = [np.dtype(f"int{bits}"), np.dtype(f"uint{bits}")]
    # With one seed, each operation meets each width with one sign. The next seed gives it the other.
    turns = enumerate(programs.INDEXING, seed + bits.bit_length())
    assert_all_backends_agree([(name, seed, kinds[turn % 2]) for turn, name in turns])


def test_vmap_draws_each_run_from_its_own_key():
    names = "rbg", "unsafe_rbg", "rng_bit_generator", "scatter_max", "eigh"
    assert_same_as_plain_jax([(name, 0, np.dtype(np.uint8)) for name in names], "vmap")


def test_the_programs_reach_every_rule():
    reached = set().union(*(primitives_of((name, 0)) for name in programs.OTHERS | programs.INDEXING))
    # Only derivatives have `add_any`, the next few compute nothing, and not every JAX has the last.
    excused = {"add_any", "device_put", "empty", "empty2", "name", "random_clone", *CALLS}
    recent = "fma", "fmuladd", "log2", "one_minus_square", "polynomial", "stack", "tile", "unstack"
    excused |= {name for name in recent if not hasattr(jax.lax, name)}
    assert {*rules.RULES, *control_flow.RULES, *native.KNOWN} - reached <= excused
