"""The GPU's kernels, with their queue, barriers and shuffles, on threads of this CPU."""

import sys

import chains
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import simulated_gpu
from natively import natively
from objectives import nesterov

import nonconvex_jax as ncj
from nonconvex_jax.backends import choose_backend, pool
from nonconvex_jax.problem import Definition
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.studies.driver.sinks import OnlyTotals

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "cpu" or sys.platform != "linux", reason="the stand-in needs Linux, and no GPU"
)

TIMES = np.linspace(0, 3, 150, dtype=np.float32)
PAIRS = np.triu_indices(10, 1)


@pytest.mark.parametrize("seed", chains.SEEDS[::3])
def test_a_chain_gives_what_jax_gives(seed, monkeypatch):
    simulated_gpu.install(monkeypatch, team := [8, 4, 8, 1][seed // 3 % 4])
    chains.assert_chain_gives_what_jax_does(seed, team=team)


@pytest.mark.parametrize("team", [4, 8])
def test_a_team_joins_totals_of_every_type(team, monkeypatch, float64):
    def totals(x):
        kinds = x, x + 1j * x[::-1], x.astype(np.int8), x.astype(np.int64) << 33
        return [(y.sum(), y[0].sum(), y.sum(1), y[:2].sum(1)) for y in kinds], (x > 2).any(1), x.max()

    simulated_gpu.install(monkeypatch, team)
    rows = np.random.default_rng(0).integers(-3, 4, (3, 17, 27)).astype(float)
    jax.tree.map(np.testing.assert_array_equal, natively(totals, rows, team=team), jax.vmap(totals)(rows))


def test_a_team_loses_few_digits_of_a_long_sum(monkeypatch):
    simulated_gpu.install(monkeypatch, team=4)
    terms = np.random.default_rng(0).uniform(0.1, 0.2, 10**6 + 3).astype(np.float32)
    total = natively(lambda x, terms: jnp.sum(x * terms), np.ones(2, np.float32), team=4, shared=(terms,))
    np.testing.assert_allclose(total, terms.sum(dtype=float), rtol=4 * np.finfo(np.float32).eps)


def tones(w):
    return jnp.mean((jnp.sin(TIMES[:, None] * w[:3]) @ w[3:] - np.sin(2 * TIMES)) ** 2) + 0.1 * w @ w


def springs(x):
    gaps = jnp.sum((x[PAIRS[0]] - x[PAIRS[1]]) ** 2, axis=1)
    return jnp.mean((gaps - 1) ** 2) + jnp.sum(np.array([0.1, 0.3]) * (x - 0.2 * np.eye(10, 2)) ** 2)


@pytest.mark.parametrize(
    ("objective", "shape", "method", "team"),
    [
        (tones, (6,), ncj.perturbed_gd(0.1, wait=20), 1),
        (tones, (6,), optax.sgd(0.5, momentum=0.5), 8),
        (springs, (10, 2), ncj.perturbed_gd(0.3, wait=5), 4),
    ],
)
@pytest.mark.thorough(but=["tones-shape1-method1-8"])
def test_a_study_ends_where_the_reference_does(objective, shape, method, team, monkeypatch):
    options = {"starts": ncj.normal(shape, 0.7), "num_starts": 9, "max_steps": 600, "grad_tol": 1e-3}
    plain = ncj.run_study(objective, method, backend="vmap", **options)
    simulated_gpu.install(monkeypatch, team)
    monkeypatch.setattr(pool, "_SLICE_SECONDS", 0)  # So that runs are put away and fetched after each block.
    monkeypatch.setattr(pool, "_FIRST_SLICE_BYTES", 0)
    ours = ncj.run_study(objective, method, backend="native", **options)
    assert ours.settings.backend == "native" and ours.rate("minimum").count > 4
    np.testing.assert_array_equal(ours.outcome, plain.outcome)
    np.testing.assert_allclose(ours.params, plain.params, atol=0.02)
    assert np.median(np.abs(ours.num_steps - plain.num_steps)) == 0
    np.testing.assert_array_equal(ours.replay(7).params[-1], ours.params[7])


@pytest.mark.thorough
def test_a_summary_copies_back_few_runs_and_counts_them_all(monkeypatch):
    options = {"starts": ncj.normal((2,), 0.5), "num_starts": 30_000, "grad_tol": 1e-2, "backend": "native"}
    whole = ncj.run_study(nesterov, **options)
    simulated_gpu.install(monkeypatch, team=1)
    copied, reduce = [], OnlyTotals.reduce
    monkeypatch.setattr(OnlyTotals, "reduce", lambda *args: copied.append(len(args[2].ids)) or reduce(*args))
    summary = ncj.run_study(nesterov, keep="summary", **options)
    assert sum(copied) < 1500
    # A thread adds its terms in the order that a CPU's lane does, so every digit agrees.
    assert (str(summary), str(summary.durations())) == (str(whole), str(whole.durations()))
    assert summary.summary() == whole.summary()
    ours, theirs = (sorted((p.first_run, p.rate) for p in s.critical_points()) for s in (summary, whole))
    assert ours == theirs


def test_a_gpu_takes_native_kernels_only_when_asked(monkeypatch):
    simulated_gpu.install(monkeypatch, team=1)
    problem = Definition(nesterov, Layout.of("x", np.ones(2))).problem
    assert [choose_backend(name, problem, 10**6) for name in ("auto", "native")] == ["lanes", "native"]
