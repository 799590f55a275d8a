"""The GPU kernels that keep a lane in registers. Without a GPU, Pallas interprets them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from objectives import nesterov

import nonconvex_jax as ncj
from nonconvex_jax import runtime
from nonconvex_jax.lanes import in_registers
from nonconvex_jax.lanes.registers import kernel

DATA = np.random.default_rng(0).normal(size=(5, 3)) / 2
SAFE = {"mode": "promise_in_bounds"}


def row_of(a):
    return jnp.floor(4 * jnp.sin(a[0, 0])).astype(jnp.int32)  # Also out of range.


# Each maps two 3 x 3 matrices to another, and can be differentiated.
OPERATIONS = [
    lambda a, b: jnp.tanh(a * b + 1) - b[0] / (1 + a[:, :1] ** 2) + jnp.eye(3),
    lambda a, b: a @ b.T / 3 + (DATA @ a)[::2] + jnp.einsum("ij,ij,ik->ik", a, b, DATA[:3]),
    lambda a, b: jnp.outer(a.sum(0), b.max(1)) / 3 + (a * b).mean() + jnp.log1p(jnp.exp(a).min()),
    lambda a, b: jnp.concatenate([a[::-1, :1], jnp.pad(b[1:, 1:], ((1, 0), (0, 0)))], 1),
    lambda a, b: jnp.stack(jnp.split(a, 3)[::-1], 2)[0] + jnp.roll(b, 1, 0) + jnp.stack([*a][::-1]),
    lambda a, b: jnp.where(a > b, jax.nn.relu(a), jax.nn.softmax(b)) + jax.nn.sigmoid(jnp.abs(a) ** 1.5),
    lambda a, b: lax.dynamic_update_slice(
        a, lax.dynamic_slice(b, (row_of(a),) * 2, (2, 1)), (row_of(b),) * 2
    ),
    lambda a, b: lax.switch(row_of(b), [jnp.sin, jnp.abs, jnp.transpose], a),
    lambda a, b: (
        a[np.array([2, 0, 2])] + b[:, np.array([1, 1, 0])] + a[np.array([0, 1, 1]), np.array([2, 0, 0])]
    ),
    lambda a, b: (
        a.at[row_of(b) % 3].set(b[0], **SAFE).at[:, np.array([0, 0])].add(b[:, 1:], **SAFE)
        * 0.9 ** (row_of(a) % 3)
    ),
    lambda a, b: lax.scan(lambda c, row: (jnp.tanh(c @ a + row), c), jnp.zeros(3), b, reverse=True)[1],
    lambda a, b: (
        a * lax.while_loop(lambda c: c < 9, lambda c: 2 * c, 1 + lax.stop_gradient(b[0, 0]) ** 2) / 9
    ),
]


@pytest.fixture
def gpu_code(monkeypatch):
    """Takes the accelerator's paths, and counts the kernels that are written."""
    launches, launch = [], kernel._launch
    jax.clear_caches()
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    monkeypatch.setattr(runtime, "on_recent_nvidia", lambda: True)
    monkeypatch.setattr(kernel, "_launch", lambda *args: launches.append(1) or launch(*args))
    yield launches
    jax.clear_caches()


def looped(function):
    return lambda *args: lax.fori_loop(0, 1, lambda _, xs: function(*xs), args)


@pytest.mark.parametrize("first", range(0, len(OPERATIONS), 2))
def test_programs_and_their_gradients_match_vmap(first, float64, gpu_code):
    def program(a, b):
        c = OPERATIONS[first](a, b)
        return jnp.sum(jnp.sin(c + OPERATIONS[first + 1](c, a)))

    function = looped(jax.grad(program, (0, 1)))
    args = np.random.default_rng(first).normal(size=(2, 3, 3, 64))
    expected = jax.jit(jax.vmap(function, in_axes=-1, out_axes=-1))(*args)
    found = jax.jit(lambda *args: in_registers(function, *args))(*args)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_a_maximum_keeps_a_nan(gpu_code):
    x = jnp.ones((3, 32)).at[1, 5].set(jnp.nan)
    (found,) = in_registers(looped(lambda x: (jnp.full(3, jnp.minimum(jnp.max(x), 2)),)), x)
    assert np.flatnonzero(np.isnan(found[0])).tolist() == [5]


@pytest.mark.parametrize("function", [jnp.sort, lambda x: jnp.outer(x, x).sum(0)])
def test_what_is_unknown_or_too_large_is_left_to_xla(function, gpu_code):
    assert in_registers(looped(lambda x: (function(x),)), jnp.ones((200, 32))) is None


@pytest.mark.parametrize(
    "method", [ncj.gd(0.1), ncj.perturbed_gd(0.1, radius=0.1, wait=40, min_decrease=0.01)]
)
def test_a_study_in_registers_matches_one_in_memory(method, gpu_code, monkeypatch):
    def study():
        return ncj.run_study(nesterov, method, starts=ncj.normal((2,), 0.5), num_starts=256, grad_tol=0.1)

    found = study()
    assert len(gpu_code) >= 2  # The pool and the quick test.
    monkeypatch.setattr(runtime, "on_recent_nvidia", lambda: False)
    jax.clear_caches()
    expected = study()
    np.testing.assert_array_equal(found.reason, expected.reason)
    np.testing.assert_array_equal(found.num_steps, expected.num_steps)
    np.testing.assert_allclose(found.params, expected.params, atol=1e-5)
    np.testing.assert_allclose(found.min_eigenvalue, expected.min_eigenvalue, atol=1e-4)
