"""Perturbed descent, plain and accelerated, against the papers' algorithms and in float32."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from methods.driving import KnownScales, drive, iterates, nesterov, problem_for, wells, wells_grad

import nonconvex_jax as ncj
from nonconvex_jax.engine.source import noise_key
from nonconvex_jax.problem.starts import unit_ball

THEOREM = {"lipschitz": 1, "hessian_lipschitz": 1, "eps": 1e-3, "delta": 0.1, "gap": 1}


def ball_points(key):
    """The engine's draws at each event of a run. A test uses up a draw, as a kick does."""
    while True:
        key, kick_key = jax.random.split(key)
        yield np.asarray(unit_ball(kick_key, 3, np.float64))


def papers_pgd(x, draws, step, radius, wait, grad_tol, min_decrease):
    kicked_at, anchor, kicks = -wait - 1, None, 0
    for t in itertools.count():
        if np.linalg.norm(wells_grad(x)) <= grad_tol and t - kicked_at > wait:
            anchor, kicked_at, kicks = x, t, kicks + 1
            x = x + radius * next(draws)
        if t - kicked_at == wait:
            next(draws)
            if wells(x) - wells(anchor) > -min_decrease:
                break
        x = x - step * wells_grad(x)
    return anchor, t, kicks


@pytest.mark.parametrize("wait", [7, 60])  # After 7 steps, only some kicks have escaped.
def test_perturbed_gd_is_the_papers_algorithm(wait, float64):
    starts = np.random.default_rng(0).normal(size=(24, 3)) * [0.5, 0, 0.5]
    settings = {"radius": 0.01, "wait": wait, "grad_tol": 1e-4, "min_decrease": 1e-4}
    study = ncj.run_study(wells, ncj.perturbed_gd(0.2, **settings), starts=starts, key=3, num_lanes=8)
    ends, steps, kicks = zip(
        *(
            papers_pgd(x, ball_points(noise_key(jax.random.key(3), np.uint32(i))), 0.2, **settings)
            for i, x in enumerate(starts)
        )
    )
    np.testing.assert_allclose(study.params, ends, atol=1e-12)
    np.testing.assert_array_equal(study.num_steps, steps)
    np.testing.assert_array_equal(study.counters["kicks"], kicks)
    assert (0 < study.rate("strict_saddle").count < 24) == (wait == 7)


def test_with_no_stop_the_kicks_go_on(float64):
    method = ncj.perturbed_gd(0.2, radius=1e-3, wait=9, grad_tol=0.1, stop=False)
    end = drive(problem_for(wells, np.ones(3)), method, np.ones(3), 95)[-1]
    assert (end.status, end.state.num_kicks) == (ncj.Status.MAX_STEPS, 10)  # At steps 0, 10, ..., 90.


def test_a_run_stops_at_the_point_before_all_its_tries(float64):
    method = ncj.perturbed_gd(0.2, radius=1e-3, wait=9, tries=4)
    end = drive(problem_for(wells, np.ones(3)), method, np.ones(3), 95)[-1]
    assert (end.status, end.num_steps, end.state.num_kicks) == (ncj.Status.METHOD_TEST, 36, 4)
    np.testing.assert_array_equal(end.params, 1)


def on_the_line(method, scale=1.0, offset=0.0, center=0.0):
    starts = ncj.normal((2,), scale=[1, 0], mean=center)
    return ncj.run_study(nesterov, method, starts=starts, num_starts=50_000, args=(scale, offset, center))


@pytest.mark.parametrize("build", [ncj.perturbed_gd, ncj.perturbed_agd])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"scale": 1e-6},
        {"scale": 1e6},
        {"offset": 0.25},
        {"offset": 1e4},
        {"center": 1.0},
        {"center": 1e3},
    ],
    ids=str,
)
@pytest.mark.as_shipped
def test_float32_defaults_always_leave_the_stable_manifold(build, change):
    study = on_the_line(build(), **change)
    assert study.rate("minimum").count == study.num_starts
    assert (study.status == ncj.Status.METHOD_TEST).all()


def test_a_single_kick_can_be_held_by_rounding_in_float32():
    assert on_the_line(ncj.perturbed_gd(tries=1), center=1e3).rate("strict_saddle").count > 0


@pytest.mark.thorough
def test_float32_defaults_factor_a_matrix_from_a_tiny_start_and_stop_at_its_flat_minima():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 3)))[0]
    target = jnp.asarray(basis * [10, 3, 1] @ basis.T)
    study = ncj.run_study(
        lambda u: jnp.sum((u @ u.T - target) ** 2) / 4,
        ncj.perturbed_gd(),
        starts=ncj.normal((5, 3), 1e-8),
        num_starts=256,
    )
    assert study.value.max() < 1e-6  # The lowest saddle is at 1/4.
    assert (study.status == ncj.Status.METHOD_TEST).all()
    assert (study.outcome == ncj.Outcome.MINIMUM).all() and (study.nullity == 3).all()  # Rotations.


def theorem_settings(dtype=np.float64, rounding=2e-16, **changes):
    problem = problem_for(wells, np.zeros(10, dtype))
    return (
        ncj.theorem_pgd(**THEOREM | changes).tuned(problem, KnownScales(rounding=rounding), None).settings()
    )


def test_the_theorems_settings_follow_its_formulas(float64):
    chi = 3 * math.log(10 * 3 * 7 / (0.5 * 1e-6 * 0.1))
    assert theorem_settings(lipschitz=3, hessian_lipschitz=5, gap=7, c=0.5) == pytest.approx(
        {
            "step_size": 0.5 / 3,
            "radius": 0.5**0.5 / chi**2 * 1e-3 / 3,
            "grad_tol": 0.5**0.5 / chi**2 * 1e-3,
            "min_decrease": 0.5 / chi**3 * (1e-9 / 5) ** 0.5,
            "wait": math.ceil(chi / 0.25 * 3 / 5e-3**0.5),
            "tries": 1,
        },
        rel=1e-12,
        abs=0,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": np.float32}, r"a decrease of 1.9e-10, but float32 rounds the values .* work in float64"),
        ({"rounding": 1e-6}, r"steps of 3.3e-07, but float64 rounds the parameters by about 1e-06; raise"),
        ({"c": 1e-4}, "more than a run can take"),
        ({"eps": 2}, "pass at most lipschitz"),
        ({"c": 2}, "c is 2"),
        ({"delta": 1}, "delta is 1"),
    ],
)
def test_the_theorems_settings_are_refused_where_they_cannot_work(changes, message, float64):
    with pytest.raises(ValueError, match=message):
        theorem_settings(**changes)


# The paper's settings for L = 11, rho = 12 and eps = 0.01, with constants that hold for |w| <= 2.
STEP, FRICTION = 1 / 44, 1 / (4 * math.sqrt(11 / math.sqrt(0.12)))
GAMMA = FRICTION**2 / STEP
JUMP = GAMMA / 48


def test_accelerated_descent_is_the_papers_algorithm_and_never_gains_energy(float64):
    start = np.array([1e-3, 0.02, -0.01])
    x, v, expected, branches = start, np.zeros(3), [start], set()
    for _ in range(600):
        y = x + (1 - FRICTION) * v
        if wells(x) < wells(y) + wells_grad(y) @ (x - y) - GAMMA / 2 * (x - y) @ (x - y) - 1e-14:
            move = JUMP * v / np.linalg.norm(v)
            branches.add(bool(short := np.linalg.norm(v) < JUMP))
            x, v = min(x + move, x - move, key=wells) if short else x, 0 * v
        else:
            x, v = y - STEP * wells_grad(y), y - STEP * wells_grad(y) - x
        expected.append(x)
    assert branches == {True, False}

    method = ncj.perturbed_agd(STEP, friction=FRICTION, jump=JUMP, grad_tol=1e-30)
    runs = drive(problem_for(wells, start), method, start, 600)
    np.testing.assert_allclose(iterates(runs), expected, atol=1e-10)
    params, velocities = np.array([(run.params, run.state.velocity) for run in runs]).swapaxes(0, 1)
    energy = np.array([wells(x) + v @ v / (2 * STEP) for x, v in zip(params, velocities)])
    assert np.diff(energy).max() <= 4 * np.finfo(float).eps


def test_acceleration_pays_on_an_ill_conditioned_bowl(float64):
    problem, start = problem_for(lambda w: (w[0] ** 2 + 1e-2 * w[1] ** 2) / 2, np.ones(2)), np.ones(2)
    method = ncj.perturbed_agd(1.0, friction=0.2, grad_tol=1e-8, wait=1)
    plain_steps = math.log(1e-8 / 1e-2) / math.log(1 - 1e-2)
    # The rate improves from 1/100 to about its square root.
    assert drive(problem, method, start, 2000)[-1].num_steps < plain_steps / 5
