"""`rare_rate`, against quadrature and plain counting. Most tests share one objective, to compile once."""

import json
import math

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
from scipy import stats

import nonconvex_jax as ncj
from benchmarks.rare_rates import by_bisection, closed_form, nesterov
from nonconvex_jax import Doubt
from nonconvex_jax.cli import main
from nonconvex_jax.methods import as_method
from nonconvex_jax.problem import Definition
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.rare.saddle_passes import WithDips

PLAIN, ROTATED = ncj.landscapes.nesterov().objective, nesterov(rotated=True)
STARTS = ncj.normal((2,), 0.5)
# For intervals that must hold the truth: each has a false alarm in about 1,000 seeds.
SURE = 0.999


def rate_of(objective=PLAIN, method=None, **changes):
    keywords = {"starts": STARTS, "grad_tol": 1e-6, "num_runs": 20_000, "confidence": SURE} | changes
    return ncj.rare_rate(objective, method or ncj.gd(0.1), **keywords)


def assert_estimates(rate, truth):
    assert rate.doubt is None
    assert rate.low < truth < rate.high


def assert_bounds(rate, truth, *doubts):
    assert rate.doubt in doubts and rate.doubt.value in str(rate)
    assert rate.is_bound and math.isnan(rate.estimate)
    assert rate.low == 0 and truth < rate.high < 1


@pytest.fixture(scope="module")
def deep():
    return rate_of(num_runs=500_000)


def test_the_two_references_agree():
    assert by_bisection(1e-3, bend=0.0) == pytest.approx(closed_form(1e-3), rel=0.01)


def test_a_rate_of_4e_minus_11_is_found_within_the_runs_allowed(deep):
    assert_estimates(deep, closed_form(1e-6))
    assert 1 / 1.5 < deep.estimate / closed_form(1e-6) < 1.5
    assert deep.num_runs <= 500_000


def test_one_call_gives_the_curve(deep):
    curve = {point.cutoff: point for point in deep.curve}
    for tol in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
        assert curve[tol].low < closed_form(tol) < curve[tol].high


def test_examples_stop_at_the_saddle(deep):
    x, y = deep.examples.T
    closest = np.full(len(x), np.inf)
    for _ in range(200):
        closest = np.minimum(closest, np.hypot(x, y))
        x, y = 0.9 * x, y - 0.1 * (y**3 - y)
    assert deep.num_examples == len(x) > 100
    assert closest.max() <= 1e-6 * (1 + 1e-9)
    assert deep.replay().rate("strict_saddle").estimate == 1


def test_float64_is_used_locally_only(deep):
    assert deep.settings.dtype == deep.examples.dtype == "float64"
    assert jnp.zeros(1).dtype == np.float32


def test_the_report_and_the_picture_show_the_curve(deep):
    assert f"{deep.estimate:.2e}" in str(deep)
    assert json.loads(json.dumps(deep.summary(), allow_nan=False))["curve"][-1]["estimate"] == deep.estimate
    plt.switch_backend("agg")
    ax = ncj.plot.rare_rate(deep)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), np.array(deep.curve)[:, :2])
    plt.close(ax.figure)


def test_new_numbers_compile_nothing_and_a_key_repeats(deep, compilations):
    first, again, other = (rate_of(method=ncj.gd(0.11), grad_tol=1e-2, key=key) for key in (1, 1, 2))
    assert first.curve == again.curve != other.curve
    assert compilations == []


@pytest.mark.thorough
def test_intervals_cover():
    rates = [rate_of(grad_tol=1e-2, key=key, confidence=0.95) for key in range(12)]
    covered = sum(rate.low < closed_form(1e-2) < rate.high for rate in rates if not rate.is_bound)
    assert covered >= stats.binom.ppf(1 - SURE, 12, 0.95)
    # Nor do they cover by being wide: they match the spread of the estimates.
    spread = np.std([math.log(rate.estimate) for rate in rates], ddof=1)
    claimed = np.mean([math.log(rate.high / rate.estimate) / 2 for rate in rates])
    low, high = np.sqrt(stats.chi2.interval(SURE, 11)) / math.sqrt(11)
    assert low < spread / claimed < high


@pytest.mark.as_shipped
@pytest.mark.thorough
def test_a_bent_and_rotated_manifold_in_20_dimensions():
    rate = rate_of(nesterov(20, True, 0.3), starts=ncj.normal((20,), 0.5), grad_tol=1e-3, num_runs=80_000)
    assert_estimates(rate, by_bisection(1e-3, bend=0.3, first_stop=1))


def test_uniform_starts():
    rate = rate_of(starts=ncj.uniform((2,), -1, 1), grad_tol=1e-4, num_runs=100_000)
    assert_estimates(rate, closed_form(1e-4, stats.uniform(0, 1).pdf, across=0.5))


@pytest.mark.parametrize(
    "sampler", [ncj.normal((3,), 2, 1), ncj.uniform((3,), -1, 3), ncj.ball((3,), 2, 1)], ids=type
)
def test_normals_map_to_the_samplers_own_law(sampler):
    mapped = sampler.from_normals(np.random.default_rng(0).standard_normal((4000, sampler.num_normals)))
    drawn = np.asarray(jax.jit(jax.vmap(sampler))(jax.random.split(jax.random.key(0), 4000)))
    for statistic in (lambda x: x[:, 0], lambda x: np.linalg.norm(x - 1, axis=1)):
        assert stats.ks_2samp(statistic(mapped), statistic(drawn)).pvalue > 1 - SURE


@pytest.mark.thorough
def test_a_tree_on_the_sphere_agrees_with_counting():
    def objective(p):
        return p["a"] ** 2 + 2 * p["b"][0] ** 2 + 0.5 * p["a"] * p["b"][1]

    starts = ncj.ball({"a": 0.0, "b": np.zeros(2, np.float32)}, 1.0)
    shared = {"starts": starts, "space": ncj.Sphere(), "grad_tol": 2e-2}
    rate = rate_of(objective, num_runs=60_000, **shared)
    counted = ncj.run_study(objective, ncj.gd(0.1), num_starts=200_000, **shared).rate("strict_saddle", SURE)
    assert rate.doubt is None and counted.count > 0
    assert rate.low < counted.high and counted.low < rate.high
    np.testing.assert_equal(rate.examples["b"].shape, (rate.num_examples, 2))


def test_a_users_score():
    rate = rate_of(score=lambda end: jnp.linalg.norm(end.start - 0.5), threshold=1e-3, num_runs=200_000)
    assert_estimates(rate, math.pi * 1e-3**2 * stats.norm(scale=0.5).pdf(0.5) ** 2)
    assert np.linalg.norm(rate.examples - 0.5, axis=1).max() <= 1e-3


def test_a_common_event_is_counted():
    rate = rate_of(starts=ncj.normal((2,), [0.5, 0.0]), num_runs=10_000)
    assert rate.doubt is None and rate.counted[:2] == (10_000, 10_000)
    assert rate.low < rate.estimate == 1


def test_momentum_makes_no_dip_at_a_minimum():
    with jax.enable_x64(True):
        problem = Definition(PLAIN, Layout.of("params", np.zeros(2))).problem
        method = WithDips(as_method(optax.sgd(0.1, momentum=0.9)))

        @jax.jit
        def fly(start):
            def step(carry, _):
                point = problem.evaluate(carry[0])
                return method.step(problem, point, carry[1]), jnp.linalg.norm(point.grad)

            state = method.init(problem, problem.evaluate(start), jax.random.key(0))
            (_, state), norms = jax.lax.scan(step, (start, state), length=600)
            return method.counters(state)["dip"], norms

        (dip, norms), (saddle_dip, saddle_norms) = jax.device_get(
            [fly(np.array([0, y])) for y in (1.1, 1e-3)]
        )
    assert (norms[1:] > 2 * np.minimum.accumulate(norms)[:-1]).any() and dip == np.inf
    assert saddle_dip == pytest.approx(saddle_norms[0])


def test_no_saddle_in_reach_gives_the_bound_of_a_count():
    rate = rate_of(starts=ncj.uniform((2,), [-1, 1], [1, 2]))
    assert_bounds(rate, 0, Doubt.NO_APPROACH)
    assert rate.high == ncj.Rate.of(0, 20_000, SURE).high
    assert json.loads(json.dumps(rate.summary(), allow_nan=False))["estimate"] is None
    with pytest.raises(ValueError, match="no examples"):
        rate.replay()


def test_dips_with_a_floor_give_a_bound():
    rate = rate_of(starts=ncj.uniform((2,), [-0.001, 0.01], [0.001, 0.1]), num_runs=200_000)
    assert_bounds(rate, 0, Doubt.SCORE_STALLS)


def test_chains_that_cannot_mix_give_a_bound():
    def scrambled(end):  # Uniform, and unrelated between any two narrow strips of starts.
        return jax.random.uniform(jax.random.key(jnp.floor(1e11 * end.start[0]).astype(jnp.int64)))

    assert_bounds(rate_of(score=scrambled, threshold=1e-9, num_runs=100_000), 1e-9, Doubt.POOR_MIXING)


def test_too_few_runs_give_a_bound():
    assert_bounds(rate_of(num_runs=10_000), closed_form(1e-6), Doubt.OUT_OF_RUNS, Doubt.POOR_MIXING)


def test_a_set_too_thin_for_float32_gives_a_bound():
    rate = rate_of(ROTATED, widen=False, num_runs=200_000)
    assert rate.settings.dtype == "float32"
    assert_bounds(rate, closed_form(1e-6), Doubt.TOO_THIN)
    assert rate.high < ncj.Rate.of(0, 200_000, SURE).high


def test_a_cast_inside_the_objective_sets_the_resolution(float64):
    def coarsest(objective):
        return Definition(objective, Layout.of("params", np.zeros(2))).problem.coarsest_float

    assert coarsest(lambda w: jnp.sum(w.astype(jnp.float32) ** 2)) == np.float32
    assert coarsest(lambda w: jnp.sum(w * jnp.ones(2, jnp.float32))) == np.float64


def test_a_function_of_a_key_is_counted():
    rate = rate_of(ROTATED, starts=lambda key: 0.5 * jax.random.normal(key, (2,)), grad_tol=1e-2)
    assert rate.doubt is Doubt.FIXED_SAMPLER and rate.counted.total == 20_000
    assert 0 < rate.low < closed_form(1e-2) < rate.high
    assert rate.num_examples == rate.counted.count


def test_a_noisy_method_is_counted():
    rate = rate_of(ROTATED, ncj.perturbed_gd(0.1, radius=0.01, wait=100), grad_tol=1e-2, num_runs=10_000)
    assert rate.doubt is Doubt.NOISY_METHOD and rate.settings.dtype == "float32"
    assert rate.counted.total == 10_000 and rate.high == rate.counted.high


def test_the_command(capsys, tmp_path):
    line = ["study", "nesterov", "--scale", "0.5", "--step-size", "0.1", "--rare", "3e4"]
    assert main([*line, "--grad-tol", "0.01", "--json", "--plot", str(tmp_path / "curve.png")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert 1 / 1.5 < report["estimate"] / closed_form(1e-2) < 1.5
    assert (tmp_path / "curve.png").stat().st_size > 0
    assert main(line) == main([*line, "--grad-tol", "0.01", "--num-starts", "5"]) == 1
    assert [row.split()[2] for row in capsys.readouterr().err.splitlines()] == ["--grad-tol", "--num-starts"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grad_tol": None}, "grad_tol is missing"),
        ({"grad_tol": 0}, "grad_tol is 0"),
        ({"num_runs": 100}, "num_runs is 100"),
        ({"confidence": 95}, "confidence is 95"),
        ({"starts": None}, "starts is missing"),
        ({"starts": np.zeros((5, 2))}, "count those with run_study"),
        ({"threshold": 1.0}, "score is missing"),
        ({"score": "dip", "threshold": 1.0}, "score is 'dip'"),
        ({"score": lambda end: end.value}, "threshold is None"),
        ({"score": lambda end: end.params, "threshold": 0}, "score returns"),
        ({"score": lambda end: end.value < 0, "threshold": 0}, "score returns"),
        ({"score": lambda end: max(end.value, 0), "threshold": 0}, "score cannot be traced"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rate_of(**changes)
