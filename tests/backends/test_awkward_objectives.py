"""Objectives that a batch can get wrong, hang on, or take minutes to compile."""

import diffrax
import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from natively import FAST
from objectives import nesterov
from scipy import optimize

import nonconvex_jax as ncj
from nonconvex_jax.backends import choose_backend, kernels, serial
from nonconvex_jax.backends.batching import BACKENDS
from nonconvex_jax.core.jaxprs import all_equations, rewritten
from nonconvex_jax.problem import Definition
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.verdicts import region

pytestmark = pytest.mark.as_shipped


def wells(w):
    return jnp.sum((w**2 - 1) ** 2) / 4


@pytest.mark.parametrize(
    "method", [ncj.gd(0.1), ncj.perturbed_gd(0.1), optax.lbfgs()], ids=["gd", "pgd", "lbfgs"]
)
@pytest.mark.thorough(but=["gd"])
def test_all_backends_end_alike_and_replay_their_runs(method, float64):
    options = {"starts": ncj.normal((2,), 0.5), "num_starts": 300, "grad_tol": 1e-6}
    studies = [ncj.run_study(nesterov, method, backend=name, **options) for name in ("auto", "lanes", "vmap")]
    assert [study.settings.backend for study in studies] == [FAST, "lanes", "vmap"]
    for study in studies:
        np.testing.assert_array_equal(study.reason, studies[-1].reason)
        np.testing.assert_allclose(study.params, studies[-1].params, atol=2e-6)  # No curvature is under 1.
    for study in studies[::2]:
        np.testing.assert_array_equal(
            study.replay(299).params[[0, -1]], [study.start(299), study.params[299]]
        )


@pytest.mark.thorough
def test_vmap_has_no_compiler_options_and_no_barriers(monkeypatch):
    texts, run = {}, kernels.Kernel.__call__

    def watched(kernel, *args, **static):
        traced = kernel.jitted(args[0]).trace(*args, **static)
        texts[traced.fun_name] = traced.lower().as_text()
        return run(kernel, *args, **static)

    monkeypatch.setattr(kernels.Kernel, "__call__", watched)
    ncj.run_study(nesterov, ncj.gd(0.1), starts=ncj.normal((2,)), num_starts=200, max_steps=1, backend="vmap")
    assert {"_work", "_screen", "_evaluate_one"} <= set(texts)
    assert not any("optimization_barrier" in text for text in texts.values())

    assert BACKENDS["vmap"].compiler_options(is_long=False) is None


def test_inverse_trigonometry():
    """At a vector width of 512 bits, XLA gets these wrong on Intel's chips."""

    def angles(w):
        return jnp.stack(
            [jnp.arctan(w[0]), jnp.arctan2(w[1], 1.0), jnp.arcsin(jnp.tanh(w[2])), jnp.angle(1 + 1j * w[3])]
        )

    study = ncj.run_study(
        lambda w: jnp.sum((angles(w) - 0.5) ** 2), ncj.gd(0.5), starts=ncj.normal((4,), 0.3), num_starts=2000
    )
    assert (study.settings.backend, study.rate("minimum").count) == (FAST, 2000)
    exact = [np.tan(0.5), np.tan(0.5), np.arctanh(np.sin(0.5)), np.tan(0.5)]
    np.testing.assert_allclose(study.params, np.tile(exact, (2000, 1)), rtol=1e-5)


def test_narrow_indices_read_and_write_a_long_table():
    table, one_row = jnp.linspace(-1, 1, 300), lax.ScatterDimensionNumbers((), (0,), (0,))

    def objective(w):
        row = w[1].astype(jnp.uint8)
        return ((w[0] - table) ** 2)[row] + lax.scatter_add(0 * table, row[None], w[2] ** 2, one_row).sum()

    starts = np.stack([np.zeros(256), np.arange(256) + 0.5, np.ones(256)], 1)
    study = ncj.run_study(objective, ncj.gd(0.25), starts=starts, grad_tol=1e-5)
    assert study.settings.backend == FAST
    np.testing.assert_allclose(study.params[:, ::2], np.stack([table[:256], np.zeros(256)], 1), atol=1e-5)
    np.testing.assert_array_equal(ncj.hvp(objective, starts[200], np.ones(3)), [2, 0, 2])


@pytest.mark.parametrize("backend", ["auto", "lanes"])
@pytest.mark.thorough
def test_rbg_keys_give_each_run_its_own_start_and_noise(backend):
    key, sampler, method = jax.random.key(0, impl="rbg"), ncj.normal((3,)), ncj.noisy_gd(0.01, noise=0.01)
    study = ncj.run_study(wells, method, starts=sampler, num_starts=50, key=key, max_steps=5, backend=backend)
    for i in (0, 17, 41):
        np.testing.assert_allclose(study.start(i), sampler(jax.random.fold_in(key, i)), rtol=1e-6)
        np.testing.assert_array_equal(study.replay(i).params[[0, -1]], [study.start(i), study.params[i]])


@pytest.mark.thorough
def test_eigvalsh_in_the_objective_ends_at_the_dimerised_chain():
    def chain(u, xp=jnp):
        hopping = xp.diag(u - 1, 1)
        return 2 * xp.linalg.eigvalsh(hopping + hopping.T)[:12].sum() + 2 * u @ u

    study = ncj.run_study(chain, ncj.gd(0.1), starts=ncj.normal((23,), 0.1), num_starts=200, max_steps=200)
    assert study.rate("minimum").count == 200
    np.testing.assert_allclose(study.value, optimize.minimize(chain, np.zeros(23), args=(np,)).fun, rtol=1e-5)


def test_no_lapack_call_is_left_with_a_batch():
    def decompose(matrix):
        definite, linalg = matrix @ matrix.T + jnp.eye(3), lax.linalg
        return jax.tree.leaves([
            jnp.linalg.solve(definite, matrix), jnp.linalg.eigvals(definite), linalg.cholesky(definite),
            linalg.eigh(definite), linalg.svd(matrix), linalg.qr(matrix, pivoting=True), linalg.schur(matrix),
            linalg.hessenberg(matrix), linalg.tridiagonal(definite),
            linalg.tridiagonal_solve(matrix[0], 9 + matrix[1], matrix[2], matrix),
        ])  # fmt: skip

    stack, plain = np.random.default_rng(0).normal(size=(7, 2, 3, 3)), jax.vmap(jax.vmap(decompose))
    safe = jax.jit(rewritten(plain, serial.one_matrix_at_a_time))
    text = safe.trace(stack).lower(lowering_platforms=("cpu",)).as_text()
    calls = [line for line in text.splitlines() if "@lapack_" in line]
    assert len(calls) >= 10 and not any("<7x2x" in call or "<14x" in call for call in calls)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), safe(stack), plain(stack))


@pytest.mark.thorough
def test_a_callback_needs_no_batching_method():
    def sine(quarter_turns):
        @jax.custom_jvp
        def shifted(x):
            shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
            return jax.pure_callback(lambda x: np.sin(np.asarray(x) + quarter_turns * np.pi / 2), shape, x)

        shifted.defjvp(lambda x, dx: (shifted(*x), sine(quarter_turns + 1)(*x) * dx[0]))
        return shifted

    study = ncj.run_study(
        lambda w: sine(0)(w).sum(), ncj.gd(1.0), starts=ncj.normal((2,), 0.2), num_starts=20
    )
    assert study.rate("minimum").count == 20
    np.testing.assert_allclose(study.params, -np.pi / 2, rtol=1e-5)


def test_a_debugging_callback_is_not_written_out_for_each_lane():
    printed = rewritten(lambda x: jax.debug.print("{}", x) or x, serial.one_run_at_a_time)
    assert len(list(all_equations(jax.make_jaxpr(jax.vmap(printed))(np.ones(1024)).jaxpr))) < 10


def test_idle_lanes_are_not_evaluated_at_made_up_points():
    def objective(w):
        doubled = lax.while_loop(lambda x: x < 9, lambda x: 2 * x, lax.stop_gradient(w @ w))  # Not at zero.
        return jnp.sum((w - 1) ** 2) * (doubled > 0)

    study = ncj.run_study(objective, ncj.gd(0.25), starts=ncj.normal((2,), 0.1, mean=2), num_starts=20)
    assert study.rate("minimum").count == 20


@pytest.mark.thorough
def test_an_adaptive_ode_solver_with_its_direct_adjoint():
    def misfit(w):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, w: -w[0] * y), diffrax.Heun(), 0, 1, 0.5, 1.0, args=w, max_steps=15,
            adjoint=diffrax.DirectAdjoint(), stepsize_controller=diffrax.PIDController(rtol=1e-2, atol=1e-2),
        )  # fmt: skip
        return (solution.ys[0] - np.exp(-0.5)) ** 2

    study = ncj.run_study(
        misfit, ncj.gd(1.0), starts=ncj.normal((1,), 0.05, 0.5), num_starts=16, grad_tol=1e-5
    )
    assert study.rate("minimum").count == 16
    np.testing.assert_allclose(study.params, 0.5, atol=0.02)  # The solver's tolerance, over the slope.


@pytest.mark.thorough
def test_a_tree_of_many_leaves_has_a_whole_hessian_and_few_kernels(compilations):
    starts = ncj.normal([np.zeros(6)] * 50)
    study = ncj.run_study(
        lambda tree: sum(map(wells, tree)), ncj.gd(0.05), starts=starts, num_starts=16, backend="vmap"
    )
    assert (study.settings.backend, study.rate("minimum").count) == ("vmap", 16)
    np.testing.assert_allclose(study.min_eigenvalue, 2, rtol=1e-4)
    assert compilations.count("jit(_evaluate_one)") == 1 and "jit(_lowest_pair)" not in compilations


@pytest.mark.skipif(FAST != "native", reason="needs a CPU")
def test_auto_leaves_to_vmap_long_vectors_long_programs_and_what_has_no_rule():
    def chosen(objective, size, num_starts):
        return choose_backend(
            "auto", Definition(objective, Layout.of("x", np.zeros(size))).problem, num_starts
        )

    assert [chosen(wells, *case) for case in [(10, 1), (10**5, 1), (10**5, 64)]] == [
        "native",
        "vmap",
        "native",
    ]
    assert chosen(lambda w: jnp.abs(jnp.fft.fft(w)).sum(), 8, 1000) == "vmap"
    assert chosen(lambda w: sum(map(wells, w)), 200, 1000) == "vmap"


def test_runs_that_are_cut_off_on_a_large_table_take_few_samples(monkeypatch):
    rng, once, counts = np.random.default_rng(0), region._evaluate.once, []
    x = rng.normal(size=(100_000, 4)).astype(np.float32)
    y = x @ (truth := np.float32([0.5, -0.3, 0.2, 0.1]))
    monkeypatch.setattr(region._evaluate, "once", lambda *args: counts.append(args[3]) or once(*args))
    study = ncj.run_study(
        lambda w, x, y: jnp.mean(jnp.log1p((x @ w - y) ** 2)), ncj.gd(0.1),
        starts=ncj.normal((4,), 0.02, truth), num_starts=32, args=(x, y), max_steps=3,
    )  # fmt: skip
    assert set(study.reason) == {ncj.Reason.FAR_FROM_CRITICAL}
    lowest = np.linalg.eigvalsh(2 * x.T.astype(float) @ x / len(x))[0]
    np.testing.assert_allclose(study.min_eigenvalue, lowest, rtol=9 * 0.05**2)  # That close to truth.
    assert sum(counts) < 32 * 40  # Measuring the noise alone takes 36 for each run, and the rest 60 more.


def test_a_stack_of_networks_is_taken_as_given_starts():
    def loss(layer):
        return jnp.sum((layer(jnp.ones(2)) - 1) ** 2)

    first = ncj.run_study(
        loss, ncj.gd(0.1), starts=lambda key: equinox.nn.Linear(2, 1, key=key), num_starts=4
    )
    assert ncj.run_study(loss, ncj.gd(0.1), starts=first.params).rate("minimum").count == 4
