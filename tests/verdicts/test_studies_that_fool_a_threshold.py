"""Ordinary studies that `eigvalsh(hessian)` against a fixed threshold gets wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from objectives import factorization, lennard_jones, low_rank_target, nesterov
from scipy import optimize

import nonconvex_jax as ncj
from nonconvex_jax import Outcome, Reason, Status

pytestmark = [pytest.mark.as_shipped, pytest.mark.usefixtures("a_backend_for_each_case")]

TARGET = low_rank_target(6, [10.0, 1.0])


def factorize(scale, step=0.03, height=1.0, **options):
    starts = ncj.normal((6, 2), scale)
    return ncj.run_study(
        factorization, ncj.gd(step / height), starts=starts, num_starts=200, args=(TARGET, height), **options
    )


def assert_all(study, outcome, nullity=None):
    assert study.rate(outcome).count == study.num_starts, study
    if nullity is not None:
        assert set(study.nullity) == {nullity}


def test_factorization(dtype):
    for height in (1.0, 1e-6, 1e6):
        study = factorize(1e-3, height=height)
        assert_all(study, "minimum", nullity=1)
        error = study.params @ study.params.mT - TARGET
        # Descent stalls where step * curvature * error is a rounding error of U U^T.
        assert np.abs(error).max() < 4 * 10 * np.finfo(dtype).eps / 0.03
    assert_all(factorize(1e-3, grad_tol=1e-6), "minimum", nullity=1)

    blown_up = factorize(3.0)
    assert blown_up.rate("diverged").count > 100
    assert np.array_equal(blown_up.outcome == Outcome.DIVERGED, ~np.isfinite(blown_up.value))
    assert blown_up.rate("diverged").count + blown_up.rate("minimum").count == 200

    assert_all(factorize(0.1, step=1.05 * 2 / 20), "not_converged")  # A 2-cycle: the top curvature is 20.

    passing = factorize(1e-5)
    assert passing.rate("minimum").count >= (195 if dtype == np.float32 else 200)
    assert set(passing.reason) <= {Reason.NO_DESCENT_FOUND, Reason.HELD_BY_ROUNDING}
    stopped = factorize(1e-5, grad_tol=1e-4)
    beside_saddle = stopped.value > 0.2  # Saddles have values of 1/4 and more, and minima 0.
    assert beside_saddle.sum() > 100
    assert np.array_equal(stopped.outcome, np.where(beside_saddle, Outcome.STRICT_SADDLE, Outcome.MINIMUM))

    tiny = factorize(1e-8)
    frozen = tiny.value > 0.2
    assert frozen.sum() > 50 if dtype == np.float32 else not frozen.any()
    assert np.array_equal(tiny.outcome, np.where(frozen, Outcome.STRICT_SADDLE, Outcome.MINIMUM))
    assert np.array_equal(tiny.reason == Reason.HELD_BY_ROUNDING, frozen)
    assert ("rounding alone" in str(tiny)) == frozen.any()


def test_deep_linear_network_has_minima_of_nullity_eight(dtype):
    def loss(layers):
        return jnp.sum((layers[2] @ layers[1] @ layers[0] - jnp.array([[1.0, 0.3], [-0.2, 0.8]])) ** 2) / 2

    starts = ncj.normal([np.eye(2)] * 3, scale=0.3, mean=np.eye(2))
    assert_all(ncj.run_study(loss, ncj.gd(0.05), starts=starts, num_starts=200), "minimum", nullity=8)


def gaps(clusters):
    """The longest link that is needed to join all atoms of each cluster."""
    distances = np.linalg.norm(clusters[:, :, None] - clusters[:, None], axis=-1).astype(float)
    for k in range(clusters.shape[1]):
        distances = np.minimum(distances, np.maximum(distances[:, :, k, None], distances[:, None, k]))
    return distances.max((1, 2))


def test_lennard_jones(dtype):
    starts = ncj.normal((7, 3), 0.7)
    clipped = optax.chain(optax.clip_by_global_norm(10.0), optax.sgd(2e-3))
    study = ncj.run_study(lennard_jones, clipped, starts=starts, num_starts=100)
    known = np.abs(study.value[:, None] - [-16.505384, -15.935043, -15.593211, -15.533060]).min(1) < 1e-4
    assert known.sum() > 80
    assert set(study.outcome[known]) == {Outcome.MINIMUM}
    assert set(study.nullity[known]) == {6}
    assert set(study.outcome[study.value > -15.5]) <= {Outcome.NOT_CONVERGED}

    for grad_tol in (None, 1e-3):
        study = ncj.run_study(lennard_jones, ncj.gd(2e-3), starts=starts, num_starts=100, grad_tol=grad_tol)
        assert (gaps(study.params) > 100).sum() > 30
        assert set(study.outcome[gaps(study.params) > 100]) == {Outcome.DIVERGED}
        assert set(study.outcome[gaps(study.params) > 3]) <= {Outcome.DIVERGED, Outcome.NOT_CONVERGED}


def test_a_third_of_runs_end_at_the_inflection_point(dtype):
    def f(x):
        return x**4 / 4 - x**3 / 3

    starts = np.random.default_rng(0).uniform(-1, 2, 3000)
    for grad_tol in (None, 1e-4):
        study = ncj.run_study(f, ncj.gd(0.1), starts=starts, grad_tol=grad_tol)
        # A start just right of 0 has not left it yet when the run stops; beyond 0.01 all have.
        clear = (starts < 0) | (starts > 0.011)
        expected = np.where(starts < 0, Outcome.DEGENERATE_SADDLE, Outcome.MINIMUM)
        assert np.array_equal(study.outcome[clear], expected[clear])
    assert abs(study.rate("degenerate_saddle").estimate - 1 / 3) < 4 * np.sqrt(2 / 9 / 3000)


def logistic_loss(w):
    inputs = np.random.default_rng(0).normal(size=(20, 2))
    margins = inputs * np.sign(inputs @ [1.0, 0.5])[:, None]
    return jnp.mean(jax.nn.softplus(-margins.astype(w.dtype) @ w))


@pytest.mark.parametrize("f", [lambda w: jnp.exp(-w[0]) + w[1] ** 2, logistic_loss], ids=["exp", "logistic"])
def test_tails_are_not_converged(f, dtype):
    for scale, grad_tol in [(1.0, None), (1e-3, None), (1.0, 1e-3), (1e-3, 1e-2)]:
        study = ncj.run_study(
            f, ncj.gd(0.2), starts=ncj.normal((2,), scale), num_starts=100, grad_tol=grad_tol
        )
        assert_all(study, "not_converged")


def test_a_tail_followed_to_underflow_is_no_minimum(dtype):
    study = ncj.run_study(
        lambda w: jnp.exp(-w[0]) + w[1] ** 2,
        optax.lbfgs(),
        starts=ncj.normal((2,)),
        num_starts=8,
        max_steps=300,
    )
    assert study.rate(study.outcome >= Outcome.UNDECIDED).count == 8, study


def test_outcomes_ignore_units_and_origin(dtype):
    def disguised(x, height, offset, length, rotation, centre):
        w = rotation @ (x - centre) / length
        return height * (nesterov(w) + w[2] ** 4 / 4 - w[2] ** 3 / 3) + offset

    rng = np.random.default_rng(0)
    starts = rng.uniform(0.2, 1.3, (96, 3)) * rng.choice([-1, 1], (96, 3)) * [1, 1, 0.7]
    expected = np.where(starts[:, 2] < 0, Outcome.DEGENERATE_SADDLE, Outcome.MINIMUM)
    plain = {"height": 1.0, "offset": 0.0, "length": 1.0, "rotation": np.eye(3), "centre": 0.0}
    turned = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    changes = [
        {},
        {"height": 1e-6},
        {"height": 1e6},
        {"height": 1e-25},
        {"offset": 1e6},
        {"length": 1e-6},
        {"length": 1e6},
    ]
    for change in [*changes, {"rotation": turned}, {"centre": 1000.0}, {"rotation": turned, "centre": 100.0}]:
        form = plain | change
        points = form["centre"] + form["length"] * starts @ form["rotation"]
        method = ncj.gd(0.1 * form["length"] ** 2 / form["height"])
        study = ncj.run_study(disguised, method, starts=points, args=tuple(form.values()))
        assert np.array_equal(study.outcome, expected), (change, study)


def test_a_run_that_passes_a_saddle_has_not_landed(dtype):
    starts = np.array([[1.0, 0.0], [1.0, 1e-30], [0.0, 1e-20], [1.0, -1e-10]])
    study = ncj.run_study(nesterov, ncj.gd(0.1), starts=starts)
    assert list(study.reason) == [Reason.NEGATIVE_CURVATURE] + [Reason.POSITIVE_CURVATURE] * 3
    assert study.status[0] == Status.STALLED
    assert_all(ncj.run_study(nesterov, ncj.gd(0.1), starts=starts, grad_tol=1e-3), "strict_saddle")
    assert_all(ncj.run_study(nesterov, ncj.gd(0.1), starts=starts[:3], max_steps=200), "strict_saddle")


def test_a_run_stopped_on_its_way_is_not_converged_even_far_from_the_origin(dtype):
    def wells(x, centre):
        return jnp.sum(((x - centre) ** 2 - 1) ** 2)

    for centre in (0.0, 1000.0):
        starts = centre + np.random.default_rng(0).uniform(0.3, 0.7, (64, 2)) * np.tile(
            [[1, -1], [-1, 1]], (32, 1)
        )
        assert_all(
            ncj.run_study(wells, ncj.gd(0.01), starts=starts, args=(centre,), max_steps=3), "not_converged"
        )
        assert_all(ncj.run_study(wells, ncj.gd(0.05), starts=starts, args=(centre,)), "minimum", nullity=0)


@pytest.mark.thorough
def test_saturated_networks_get_no_minimum_that_a_search_in_float64_contradicts():
    rng, lbfgs = np.random.default_rng(0), optax.lbfgs()
    inputs, noise, teacher = (rng.normal(size=shape).astype("f") for shape in ((12, 2), 12, (4, 3)))

    def network(w):
        return jnp.tanh(inputs @ w[:2] + w[2]) @ w[3]

    def loss(w, labels):
        return jnp.mean((network(w) - labels) ** 2)

    minima = 0
    # Noise drives nearly every run into saturation. A teacher's labels also have true minima.
    for labels, scale in [(noise, 5.0), (np.asarray(network(teacher)), 1.0)]:
        starts = ncj.normal((4, 3), scale)
        study = ncj.run_study(loss, lbfgs, starts=starts, num_starts=256, max_steps=300, args=(labels,))
        assert (study.outcome >= Outcome.UNDECIDED).sum() > 128
        with jax.enable_x64(True):
            both = jax.jit(jax.value_and_grad(lambda w, y=labels: 1e6 * loss(w.reshape(4, 3), y)))
            for end in study.params[study.mask("minimum")].reshape(-1, 12).astype(float):
                box = optimize.Bounds(end - 0.5, end + 0.5)
                lowest = optimize.minimize(both, end, jac=True, bounds=box, tol=1e-14).fun
                # A fall of 1e-6 is eight rounding units of a label. One to zero ends at a true minimum.
                assert both(end)[0] - lowest < 1 or lowest < 1e-6
                minima += 1
    assert minima >= 3


def test_rounding_is_not_blamed_for_a_step_that_lands_on_the_stable_manifold():
    landscape = ncj.landscapes.critical_step()
    starts = np.random.default_rng(0).uniform([20, -1], [30, 1], (8, 2))
    assert set(ncj.run_study(landscape, ncj.gd(1.0), starts=starts).reason) == {Reason.NEGATIVE_CURVATURE}


CANCELLING = {
    "sine": (lambda x: jnp.sin(x) + x, Outcome.DEGENERATE_SADDLE),
    "expanded cube": (lambda x: x**3 + 3 * x**2 + 3 * x, Outcome.DEGENERATE_SADDLE),
    "cosine": (lambda x: jnp.cos(x) + x**2 / 2, Outcome.MINIMUM),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_gradients_that_cancel_to_zero_do_not_make_a_degenerate_point_look_curved(name, dtype):
    f, outcome = CANCELLING[name]
    starts = np.linspace(0.5, 2, 8)
    for max_steps in (10_000, 100_000):
        study = ncj.run_study(
            lambda w: f(w[0]) + w[1] ** 2, ncj.gd(0.1), starts=np.c_[starts, starts], max_steps=max_steps
        )
        assert_all(study, outcome, nullity=1)
    centre = {"sine": -np.pi, "expanded cube": -1, "cosine": 0}[name]
    for offset in (0, 1e-8, 1e-4, -4e-4, 1.6e-3, 0.01):
        verdict = ncj.classify(f, centre + offset)
        assert (verdict.outcome, verdict.nullity) == (outcome, 1), (offset, verdict)


def test_a_run_down_a_gentle_valley_has_not_flown_away(float64):
    """A straight line through yearly data is a convex quadratic, with a condition number of 2e11."""
    years = np.arange(1990.0, 2020.0)
    study = ncj.run_study(
        lambda w: jnp.mean((w[0] * years + w[1] - (years - 1984) / 2) ** 2),
        ncj.newton_cg(),
        starts=ncj.normal((2,)),
        num_starts=64,
    )
    assert_all(study, "not_converged")
