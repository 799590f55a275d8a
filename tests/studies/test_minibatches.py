"""Steps on random batches, and runs that hover."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import nonconvex_jax as ncj
from nonconvex_jax.problem.batches import Batches

NOISE = np.random.default_rng(0).normal(size=(200, 20))
NOISE -= NOISE.mean(0)
Y = 3 + NOISE[:, 0]
HOVERING = ncj.Reason.HOVERING_AT_MINIMUM


def squares(w, y):
    return jnp.mean((w - y) ** 2) / 2


def fit(method, batches, **changes):
    options = {"starts": ncj.normal(()), "num_starts": 4000, "max_steps": 2000}
    return ncj.run_study(squares, method, args=(batches,), **options | changes)


@pytest.mark.parametrize(("size", "backend"), [(1, "auto"), (8, "auto"), (8, "vmap"), (8, "lanes")])
@pytest.mark.thorough(but=["1-auto", "8-auto"])
def test_the_cloud_has_the_variance_that_theory_gives(size, backend):
    study = fit(ncj.gd(0.2), ncj.minibatch(Y, size), backend=backend)
    variance = 0.2 * Y.var() / (size * (2 - 0.2))
    assert abs(study.params.var() / variance - 1) < 4 * math.sqrt(2 / 4000)
    # About 500 steps of correlation 0.8 lose 9/500 of it to their own mean.
    np.testing.assert_allclose(np.mean(study.cloud_radius**2), variance * (1 - 9 / 500), rtol=0.02)
    assert (study.reason == HOVERING).all() and f"on batches of {size}" in str(study)
    np.testing.assert_allclose(study.value, np.mean((study.params[:, None] - Y) ** 2, 1) / 2, rtol=1e-5)
    np.testing.assert_allclose(study.grad_norm, np.abs(study.params - 3), atol=1e-5)
    (point,) = study.critical_points()
    assert point.rate.count == 4000 and abs(point.params - 3) < 1e-5


def test_a_run_settles_only_where_no_batch_moves_it():
    """With a whole step, each iterate is one of the rows, and an epoch often ends where it began."""
    restless, calm = (fit(ncj.gd(1.0), ncj.minibatch([1.0, y], 1), num_starts=64) for y in (2.0, 1.0))
    assert (restless.num_steps == 2000).all() and (calm.status == ncj.Status.SETTLED).all()


def test_an_epoch_without_replacement_sees_each_row_once():
    """With steps of 1/k, the iterate is the mean of all the rows that it has seen."""
    study = fit(
        ncj.gd(lambda k: 1 / (k + 1)), ncj.minibatch(Y, 8, replace=False), max_steps=50, num_starts=64
    )
    np.testing.assert_allclose(study.params, 3, atol=1e-5)
    assert abs(study.replay(5).params[12] - 3) > 1e-3


def rows(count, size, replace, runs, steps):
    batches = Batches(None, range(0), count, size, replace)
    each_step = jax.vmap(batches.rows, (None, 0))
    return np.asarray(
        jax.vmap(each_step, (0, None))(
            jax.random.bits(jax.random.key(0), (runs, 2), np.uint32), np.arange(steps)
        )
    )


@pytest.mark.parametrize("count", [1, 2, 5, 12, 1009])
def test_shuffles_are_permutations_with_no_favoured_pair(count):
    drawn = rows(count, 1, False, 2000 if count < 100 else 4, 2 * count).reshape(-1, count)
    assert (np.sort(drawn) == np.arange(count)).all()
    if 1 < count < 100:
        pairs = np.bincount(drawn[:, 0] * count + drawn[:, 1], minlength=count**2)
        assert stats.chisquare(pairs[~np.eye(count, dtype=bool).ravel()]).pvalue > 1e-4


def test_draws_with_replacement_are_independent_within_and_between_steps_and_runs():
    drawn = rows(12, 16, True, 50, 50)
    for axis in range(3):
        pairs = 12 * np.moveaxis(drawn, axis, 0)[::2] + np.moveaxis(drawn, axis, 0)[1::2]
        assert stats.chisquare(np.bincount(pairs.ravel(), minlength=144)).pvalue > 1e-4


def test_a_step_sees_one_batch_and_only_all_rows_can_stop_a_run():
    """Nearly every batch has a gradient of zero at the start."""

    def hinge(w, y):
        return jnp.mean(jax.nn.relu(y - w) ** 2)

    y = np.zeros(64)
    y[17] = 2
    study = ncj.run_study(hinge, ncj.gd(0.2), starts=np.ones(32), args=(ncj.minibatch(y, 1),), grad_tol=1e-4)
    assert (study.status == ncj.Status.GRAD_TOL).all() and (study.grad_norm <= 1e-4).all()
    history = study.replay(3)
    assert set(np.round(np.diff(history.params) / (2 - history.params[:-1]), 3)) == {0, np.float32(0.4)}
    np.testing.assert_allclose(history.value, (2 - history.params) ** 2 / 64, atol=1e-7)


def wells(w, noise):
    return (w[0] ** 2 - 1) ** 2 / 4 + jnp.sum(w[1:] ** 2) / 2 - noise.mean(0) @ w


def in_wells(method, scale, size=2, **changes):
    options = {"starts": ncj.normal((size,)), "num_starts": 200, "max_steps": 2000}
    return ncj.run_study(
        wells, method, args=(ncj.minibatch(scale * NOISE[:, :size], 1),), **options | changes
    )


@pytest.mark.parametrize(
    "method",
    [
        None,
        optax.adam(0.01),
        optax.sgd(0.02, 0.8),
        ncj.decaying_gd(0.1),
        ncj.perturbed_gd(),
        ncj.perturbed_agd(0.02),
    ],
    ids=["default", "adam", "momentum", "decay", "kicks", "agd"],
)
@pytest.mark.thorough(but=["default", "adam"])
def test_any_method_hovers_in_a_well(method):
    study = in_wells(method, 0.3)
    assert np.mean(study.reason == HOVERING) > 0.93  # The default step is short, and forgets slowly.
    assert np.abs(np.abs(study.params[:, 0]) - 1).max() < 0.4
    np.testing.assert_array_equal(study.replay(9).params[-1], study.params[9])


def test_a_kick_frees_runs_whose_batches_all_hold_them_at_a_saddle():
    options = {"starts": np.tile([0.0, 1.0], (16, 1)), "num_starts": 16, "grad_tol": 0.05, "max_steps": 4000}
    held, kicked = (
        in_wells(method, np.array([0, 0.2]), **options)
        for method in (ncj.gd(0.05), ncj.perturbed_gd(0.05, radius=0.01, wait=200, min_decrease=0.01))
    )
    assert held.rate("strict_saddle").count == kicked.rate("minimum").count == 16
    history = kicked.replay(2)
    assert history.kicked.any() and (history.params[-1] == kicked.params[2]).all()


def test_noise_that_misses_the_way_down_hovers_at_the_saddle():
    study = in_wells(ncj.gd(0.1), np.array([0, 1.0]), starts=np.tile([0.0, 1.0], (16, 1)), num_starts=16)
    assert (study.reason == ncj.Reason.HOVERING_AT_SADDLE).all() and (study.index == 1).all()


@pytest.mark.parametrize(("size", "count"), [(2, 64), (20, 64), (2, 8)])
@pytest.mark.thorough
def test_runs_that_hop_between_wells_are_at_neither(size, count):
    """Their mean is often near the saddle between. The stiff coordinates hide the hops in the radius."""
    study = in_wells(ncj.gd(0.05), 2.5, size, num_starts=count)
    sides = np.array([np.sign(study.replay(run).params[1500:, 0]) for run in range(count)])
    has_hopped = np.abs(sides.mean(1)) < 0.8
    assert has_hopped.sum() >= count / 8 and not study.cloud_radius[has_hopped].any()
    assert (study.outcome[study.reason != HOVERING] == ncj.Outcome.NOT_CONVERGED).mean() > 0.9


def test_a_slow_escape_is_no_hovering_although_other_noise_hides_it():
    def shallow(w, y):
        return squares(w[0], y) + 1e-3 * (w[1] ** 2 - 1) ** 2 / 4

    starts = np.column_stack([np.zeros(32), np.linspace(0.01, 0.05, 32)])
    study = ncj.run_study(shallow, ncj.gd(0.1), starts=starts, args=(ncj.minibatch(Y, 4),), max_steps=4000)
    assert study.rate("not_converged").count == 32


def test_a_run_that_leaps_over_ripples_is_not_at_the_one_that_it_ends_on():
    def rippled(w, y):
        return squares(w, y) + 0.005 * jnp.cos(40 * w)

    study = ncj.run_study(
        rippled,
        ncj.gd(0.1),
        starts=ncj.normal(()),
        num_starts=300,
        args=(ncj.minibatch(Y, 4),),
        max_steps=1000,
    )
    assert study.rate("strict_saddle").count == 0 and study.rate("not_converged").count >= 294


def test_runs_that_still_drift_have_not_converged():
    study = fit(ncj.gd(1e-3), ncj.minibatch(Y, 4), num_starts=200, starts=ncj.normal((), 0.5))
    assert study.rate("not_converged").count == 200 and not study.cloud_radius.any()


def ring(w):
    return (w @ w - 1) ** 2 / 4


@pytest.mark.parametrize("count", [100, 4])
def test_noisy_gd_hovers_on_a_ring_of_minima(count):
    method = ncj.noisy_gd(0.1, noise=0.1, noisy_steps=10**6)
    study = ncj.run_study(ring, method, starts=ncj.normal((2,)), num_starts=count, max_steps=1000)
    assert np.mean(study.reason == HOVERING) > 0.9 and (study.nullity[study.reason == HOVERING] == 1).all()


def test_adam_with_a_constant_step_hovers_and_the_result_is_kept(tmp_path):
    def run(**changes):
        options = {
            "starts": ncj.normal((2,)),
            "num_starts": 300,
            "max_steps": 4000,
            "args": (np.zeros((1, 2)),),
        }
        return ncj.run_study(wells, optax.adam(0.2, b1=0.0), **options | changes)

    study = run(checkpoint=tmp_path / "runs")
    hovers = study.reason == HOVERING
    assert (hovers == (study.status != ncj.Status.SETTLED)).all() and "minimum, hovering" in str(study)
    iterates = study.replay(first := hovers.argmax()).params[3000:]
    np.testing.assert_allclose(study.result(first).cloud_radius, np.sqrt(iterates.var(0).sum()), rtol=0.02)
    assert str(run(keep="summary")) == str(study)
    np.testing.assert_array_equal(ncj.load(tmp_path / "runs").cloud_radius, study.cloud_radius)


def test_each_run_may_take_batches_of_its_own_rows():
    own = ncj.per_run(lambda key: jax.random.normal(key, (50,)))
    study = fit(ncj.gd(0.05), ncj.minibatch(own, 5, replace=False), num_starts=100)
    assert (study.reason == HOVERING).all()
    np.testing.assert_allclose(study.params, study.evaluate(lambda w, y: y.mean()), atol=0.05)


def test_one_point_is_judged_on_all_rows():
    assert ncj.classify(squares, 3.0, args=(ncj.minibatch(Y, 2),)).outcome is ncj.Outcome.MINIMUM


REFUSALS = {
    "same number of rows": lambda: ncj.minibatch((NOISE, Y[:-1]), 4),
    "size is 201, but there are 200 rows": lambda: ncj.minibatch(Y, 201, replace=False),
    "shapes \\[\\(2,\\), \\(1,\\)": lambda: ncj.minibatch(([1.0, 2.0], [3.0]), 1),
    "size is 0": lambda: ncj.minibatch(Y, 0),
    "would not be paired": lambda: ncj.minimize(lambda w, x, y: w, 0.0, args=(ncj.minibatch(Y, 4),) * 2),
    "not a batch of 4": lambda: ncj.minimize(lambda w, x: w * x @ Y, 0.0, args=(ncj.minibatch(Y, 4),)),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSALS)
def test_bad_input_is_refused_with_its_cause(cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        REFUSALS[cause]()
