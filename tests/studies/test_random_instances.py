"""Data for each run, through every call that takes them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nonconvex_jax as ncj
from nonconvex_jax.verdicts import inverses

TILT = ncj.per_run(lambda key: jax.random.uniform(key, maxval=0.8))
LINE = ncj.uniform((), -2.0, 2.0)


def tilted(x, t):
    """Its slope is (x² - 1)(x - t)."""
    return x**4 / 4 - t * x**3 / 3 - x**2 / 2 + t * x


def run(**changes):
    options = {"starts": LINE, "num_starts": 20_000, "args": (TILT,)}
    return ncj.run_study(tilted, changes.pop("method", ncj.gd(0.05)), **options | changes)


@pytest.fixture(scope="module")
def study():
    return run()


def test_each_run_ends_on_its_own_side_of_its_own_ridge(study):
    tilts, starts = study.evaluate(lambda x, t: t), study.start(np.arange(20_000))
    np.testing.assert_allclose(study.params, np.sign(starts - tilts), atol=1e-4)
    np.testing.assert_allclose(study.min_eigenvalue, 2 - 2 * study.params * tilts, rtol=1e-3)
    assert abs(study.rate(study.params < 0).estimate - 0.6) < 4 * math.sqrt(0.24 / 20_000)
    assert abs(np.corrcoef(tilts, starts)[0, 1]) < 4 / math.sqrt(20_000)
    assert study.settings.backend == "native" or jax.default_backend() != "cpu"
    assert study.args(77) == (tilts[77],) and "each with its own data" in str(study)
    np.testing.assert_array_equal(study.replay(77).params[-1], study.params[77])
    np.testing.assert_allclose(study.eigenvalues(77), study.min_eigenvalue[77], rtol=1e-3)


@pytest.mark.parametrize("changes", [{"backend": "vmap"}, {"backend": "lanes"}, {"num_lanes": 4}], ids=str)
def test_a_run_has_the_same_instance_in_any_study(study, changes):
    np.testing.assert_allclose(run(num_starts=300, **changes).value, study.value[:300], atol=1e-5)


def test_methods_are_compared_on_the_same_instances(study):
    methods = {"default": None, "kicks": ncj.perturbed_gd(), "adam": optax.adam(0.01)}
    for each in ncj.compare(tilted, methods, starts=LINE, num_starts=200, args=(TILT,)).values():
        assert each.rate("minimum").count == 200
        assert np.mean(np.abs(each.value - study.value[:200]) < 1e-4) > 0.9


def test_summaries_files_and_checkpoints(study, tmp_path):
    assert str(run(keep="summary")) == str(study)
    run(num_starts=5000, checkpoint=tmp_path / "runs")
    np.testing.assert_array_equal(run(checkpoint=tmp_path / "runs").value, study.value)
    other = ncj.per_run(lambda key: jax.random.uniform(key, maxval=0.7))
    with pytest.raises(ValueError, match="another data for each run"):
        run(checkpoint=tmp_path / "runs", args=(other,))
    study.save(tmp_path / "study.npz")
    for result in (study, ncj.load(tmp_path / "study.npz"), run(keep="summary")):
        with pytest.raises(ValueError, match="each run had data of its own"):
            result.critical_points()


def test_restarts_share_their_trials_instance():
    best = ncj.restart_study(
        tilted, 1.5, ncj.gd(0.05), starts=LINE, num_starts=200, num_restarts=3, args=(TILT,)
    )
    assert set(best.counters["best_run"]) == {0, 1, 2, 3}
    np.testing.assert_allclose(best.evaluate(tilted), best.value, atol=1e-6)


def test_a_rare_rate_is_counted_and_its_examples_keep_their_instances():
    found = ncj.rare_rate(
        tilted, ncj.gd(0.05), starts=LINE, args=(TILT,), num_runs=20_000, score=lambda end: end.value,
        threshold=-0.75,
    )  # fmt: skip
    # At -1 the value is -1/4 - 2t/3, so t > 0.75; and the start must lie below t.
    assert found.doubt is ncj.Doubt.RANDOM_DATA and found.low < 0.05 / 0.8 * 2.775 / 4 < found.high
    assert (found.replay().value <= -0.75).all()


def quadratic(x, curvatures):
    return curvatures @ x**2 / 2


@pytest.mark.parametrize("dense_limit", [256, 0])
def test_runs_that_end_at_one_place_each_get_their_own_verdict(dense_limit, monkeypatch):
    """The instances have the same gradient and trace there, and differ in the sign of an eigenvalue."""
    monkeypatch.setattr(inverses, "DENSE_LIMIT", dense_limit)
    rows = np.tile([[1.0, 2, 3], [5, -1, 2], [8, -1, -1], [6, 0, 0]], (20 if dense_limit else 2, 1))
    starts = np.tile([1.0, 0, 0], (len(rows), 1))
    study = ncj.run_study(quadratic, ncj.gd(0.1), starts=starts, args=(ncj.per_run(rows),))
    np.testing.assert_array_equal(study.index, (rows < 0).sum(1))
    np.testing.assert_array_equal(study.nullity, (rows == 0).sum(1))
    assert quadratic(study.lower_point(1), rows[1]) < 0


def test_each_flat_minimum_gets_its_own_second_look():
    def valley(w, faint):
        return (w[0] + w[1]) ** 2 + faint * (w[0] - w[1]) ** 2

    faint, starts = np.tile([0, 0, -1e-9, 1e-9], 8), np.repeat(np.linspace(1, 2, 32)[:, None], 2, 1)
    study = ncj.run_study(valley, ncj.gd(0.1), starts=starts, args=(ncj.per_run(faint),))
    np.testing.assert_array_equal(study.index, faint < 0)
    np.testing.assert_array_equal(study.nullity, faint == 0)


def test_spectral_starts_on_a_sphere_with_aux():
    def instance(key):
        noise = jax.random.normal(key, (5, 5))
        return {"matrix": noise + noise.T, "key": key}

    def objective(x, data, scale):
        return scale * x @ data["matrix"] @ x, jax.random.key_data(data["key"])

    second = ncj.from_data(lambda key, data, scale: jnp.linalg.eigh(scale * data["matrix"])[1][:, 1])
    study = ncj.run_study(
        objective, ncj.gd(0.02), starts=second, num_starts=40, args=(ncj.per_run(instance), 2.0),
        space=ncj.Sphere(), has_aux=True, grad_tol=1e-3,
    )  # fmt: skip
    assert (study.index == 1).all() and len(np.unique(study.aux, axis=0)) == 40
    data, _ = study.args(31)
    np.testing.assert_allclose(study.value[31], 2 * np.linalg.eigvalsh(data["matrix"])[1], atol=1e-4)
    np.testing.assert_array_equal(study.aux[31], jax.random.key_data(data["key"]))


@pytest.mark.parametrize("size", [2, 3, 5, 12])
def test_the_lowest_eigenvalue_is_right_on_every_instance(size):
    factors = np.random.default_rng(size).normal(size=(300, 8 * size, size))
    hessians = factors.mT @ factors / (8 * size)
    study = ncj.run_study(
        lambda x, h: x @ h @ x / 2, ncj.gd(0.3), starts=ncj.normal((size,)), args=(ncj.per_run(hessians),)
    )
    np.testing.assert_allclose(study.min_eigenvalue, np.linalg.eigvalsh(hessians)[:, 0], rtol=1e-4)


def test_two_samplers_draw_apart():
    study = ncj.run_study(lambda x, s, t: (x - s + t) ** 2, starts=LINE, num_starts=500, args=(TILT, TILT))
    assert abs(np.corrcoef(study.evaluate(lambda x, s, t: (s, t)))[0, 1]) < 4 / math.sqrt(500)


FRESH = np.random.default_rng(0)
REFUSALS = {
    "same number of rows": lambda: ncj.per_run({"a": np.zeros(3), "b": np.zeros(4)}),
    "is ragged": lambda: ncj.per_run([[1.0, 2.0], [3.0]]),
    "a list of like items": lambda: ncj.per_run([np.zeros(3), np.ones(3)]),
    "pass from_data": lambda: run(starts=lambda key, t: t),
    "use study.evaluate": lambda: run(num_starts=20).rate(lambda x, t: x > t),
    "pass arrays of numbers": lambda: ncj.per_run(np.array(["a", "b"])),
    "20,000 starts, but per_run has 3 rows": lambda: run(args=(ncj.per_run(np.zeros(3)),)),
    "as with numpy.random": lambda: run(args=(ncj.per_run(lambda key: FRESH.random()),)),
    "gives other data each time": lambda: run(
        args=(ncj.per_run(lambda key: FRESH.random(2) @ jax.random.normal(key, (2,))),)
    ),
    "ignores its key": lambda: run(args=(ncj.per_run(lambda key: np.random.default_rng(0).random()),)),
    "cannot be traced": lambda: run(args=(ncj.per_run(lambda key: float(jax.random.normal(key))),)),
    "starts gives another point": lambda: run(starts=ncj.from_data(lambda key, t: t + FRESH.random())),
    "this call has no runs": lambda: ncj.classify(tilted, 1.0, args=(TILT,)),
    "fn cannot be traced": lambda: run(num_starts=20).evaluate(lambda x, t: float(x)),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSALS)
def test_bad_input_is_refused_with_its_cause(cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        REFUSALS[cause]()
