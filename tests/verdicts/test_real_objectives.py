"""Objectives that are stiff, unscaled, deep or lack a second derivative, with no `length_scale` given."""

from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import ortho_group

import nonconvex_jax as ncj
from nonconvex_jax import Outcome, Reason
from nonconvex_jax.verdicts import inverses

STRICT, DEGENERATE = Outcome.STRICT_SADDLE, Outcome.DEGENERATE_SADDLE


def many_flat(u):
    return u[0] ** 3 + jnp.linspace(1, 3, len(u) - 40) @ u[40:] ** 2 / 2 + jnp.sum(u**4)


SADDLES = {
    "stiff": (lambda u: -(u[0] ** 2) + 100 * u[0] ** 4 + 1e7 * u[1] ** 2, 2, STRICT),
    "faint cubic": (lambda u: 0.01 * u[0] ** 3 + u[0] ** 4 + u[1] ** 2, 2, DEGENERATE),
    "curved descent": (lambda u: u[0] ** 4 + u[1] ** 8 - 3 * u[0] ** 2 * u[1] ** 4, 2, DEGENERATE),
    "one cubic among 40 flat": (many_flat, 60, DEGENERATE),
}


@pytest.mark.parametrize("name", SADDLES)
def test_hidden_saddles_come_with_a_lower_point(name, dtype):
    form, size, outcome = SADDLES[name]

    def f(w, turn, centre):
        return form(turn @ (w - centre))

    for turn, centre in [
        (np.eye(size), 0.0),
        (ortho_group.rvs(size, random_state=0), 0.0),
        (np.eye(size), 0.5),
    ]:
        args, point = (turn.astype(dtype), centre), np.full(size, centre, dtype)
        verdict = ncj.classify(f, point, args=args)
        assert verdict.outcome is outcome, (centre, verdict)
        assert f(verdict.lower_point, *args) < f(point, *args)


@pytest.mark.thorough
def test_the_search_needs_no_basis_of_the_flat_directions(monkeypatch):
    monkeypatch.setattr(inverses, "EXACT_LIMIT", 0)
    turn = ortho_group.rvs(300, random_state=0).astype("f")
    verdict = ncj.classify(lambda w: many_flat(turn @ w), np.zeros(300, "f"))
    assert (verdict.outcome, verdict.counts_are_bounds) == (DEGENERATE, True)
    assert many_flat(turn @ verdict.lower_point) < 0


def test_a_deep_linear_network_has_no_spurious_minimum():
    """Every local minimum is global (Kawaguchi 2016). Small starts linger at degenerate saddles."""

    def loss(w):
        return jnp.sum((w[0] @ w[1] @ w[2] - jnp.diag(jnp.array([1.0, 0.3]))) ** 2) / 2

    saddles = 0
    for scale, grad_tol, max_steps in [(0.1, 1e-3, 10_000), (0.03, 1e-4, 10_000), (0.1, None, 300)]:
        options = {"num_starts": 64, "grad_tol": grad_tol, "max_steps": max_steps}
        study = ncj.run_study(loss, ncj.gd(0.1), starts=ncj.normal((3, 2, 2), scale), **options)
        assert (study.value[study.mask("minimum")] < 0.01).all()  # The lowest saddle has 0.045.
        for run in np.flatnonzero(study.mask(STRICT) | study.mask(DEGENERATE))[:3]:
            assert loss(study.lower_point(run)) < loss(study.params[run])
            saddles += 1
    assert saddles >= 3
    with pytest.raises(ValueError, match="whose outcome is not converged; pass one that ended at a saddle"):
        study.lower_point(np.argmax(study.mask("not_converged")))


# Coupled, so that the rounding of one coordinate reaches the others. Each is critical at (1, 1, 1).
KINDS = {
    (Outcome.MINIMUM, 0, 0): [1, 1, 0, 0],
    (Outcome.MINIMUM, 0, 1): [1, 0, 0, 1],
    (STRICT, 1, 0): [1, -1, 0, 1],
    (STRICT, 1, 1): [-1, 0, 0, 0],
    (DEGENERATE, 0, 1): [1, 0, 1, 0],
}


def test_verdicts_do_not_depend_on_the_units_of_each_coordinate(dtype):
    def f(w, units, weights):
        x, y, z = w / units - 1
        a, b, c = jnp.expm1(x + y / 2), y + z / 2 + x**2, z - x / 2
        return a**2 + weights @ jnp.stack([b**2, c**2, c**3, c**4])

    rng = np.random.default_rng(0)
    for kind, weights in KINDS.items():
        for units in (10 ** rng.uniform(-5, 5, (6, 3))).astype(dtype):
            verdict = ncj.classify(f, units, args=(units, np.array(weights, dtype)))
            assert (verdict.outcome, verdict.index, verdict.nullity) == kind, (units, verdict)


def test_a_regression_on_age_and_income_has_an_isolated_minimum():
    rng = np.random.default_rng(0)
    x = np.stack([np.ones(400), rng.normal(45, 12, 400), rng.normal(5000, 1500, 400)], 1)
    y, best = rng.gamma(5, np.exp(x @ [0.5, 0.01, 1e-4]) / 5), np.array([0.5, 0.01, 1e-4])
    for _ in range(20):
        ratio = y * np.exp(-x @ best)
        hessian = (x.T * ratio) @ x / 400
        best -= np.linalg.solve(hessian, x.T @ (1 - ratio) / 400)

    def loss(w, x, y):
        return jnp.mean(x @ w + y * jnp.exp(-x @ w))

    verdict = ncj.classify(loss, best, args=(x, y))
    assert (verdict.outcome, verdict.nullity) == (Outcome.MINIMUM, 0)
    assert verdict.min_eigenvalue == pytest.approx(np.linalg.eigvalsh(hessian)[0], rel=1e-3)
    # This is a hundredth of the norm away, and fifty times the income's own coefficient.
    assert ncj.classify(loss, best + [0, 0, 0.005], args=(x, y)).outcome is Outcome.NOT_CONVERGED


def test_a_small_coordinate_is_judged_and_settles_in_its_own_units():
    def f(w):
        return w[0] ** 2 / 2 + 0.05 * (w[1] ** 2 - 1) ** 2 / 4

    options = {"starts": ncj.normal((2,), scale=[1e5, 1.0]), "num_starts": 200}
    study = ncj.run_study(f, ncj.gd(0.5), **options)
    assert np.abs(np.abs(study.params[:, 1]) - 1).max() < 1e-3
    early = ncj.run_study(f, ncj.gd(0.5), max_steps=32, **options)
    on_its_way = np.abs(np.abs(early.params[:, 1]) - 0.5) < 0.4
    assert on_its_way.sum() > 10 and set(early.outcome[on_its_way]) == {Outcome.NOT_CONVERGED}
    # No critical point is named there, so nothing is claimed about one.
    assert early.counts_are_bounds[on_its_way].all()


def test_counts_are_exact_at_a_large_saddle():
    curvatures = np.repeat([-1.0, 0.0, 2.0], [72, 40, 188])
    verdict = ncj.classify(lambda w: curvatures @ w**2 + jnp.sum(w**4), np.zeros(300))
    assert (verdict.index, verdict.nullity, verdict.counts_are_bounds) == (72, 40, False)


def test_the_same_steps_get_the_same_reason():
    landscape = ncj.landscapes.critical_step()
    ours, theirs = (ncj.run_study(landscape, m, num_starts=64) for m in (ncj.gd(1.0), optax.sgd(1.0)))
    assert Reason.NEGATIVE_CURVATURE in ours.reason
    np.testing.assert_array_equal(ours.reason, theirs.reason)


def test_a_dead_relu_is_flat_whatever_else_the_objective_uses():
    def f(w):
        return jnp.cosh(w[0]) + jax.nn.relu(1 - w[1]) + jax.nn.relu(1 - w[2]) ** 2

    verdict = ncj.classify(f, [0.0, 3.0, 3.0])
    assert (verdict.outcome, verdict.nullity) == (Outcome.MINIMUM, 2)
    assert ncj.classify(lambda w: w[0] ** 2 + 2.0 ** -w[1], [0.0, 200.0]).outcome >= Outcome.UNDECIDED


def test_a_unit_that_weight_decay_has_switched_off_is_one_flat_direction(dtype):
    """The bias has no effect once the weight after it is zero, so the minima form a line."""

    def f(w):
        offset, weight, bias = w
        return (offset + weight * jnp.sin(bias) - 1) ** 2 + 1e-3 * weight**2

    for weight in (1e-5, 1e-8, 1e-12):
        verdict = ncj.classify(f, np.array([1, weight, 0.7], dtype))
        assert (verdict.outcome, verdict.nullity) == (Outcome.MINIMUM, 1), weight


def test_a_minimum_on_the_edge_of_a_jump_is_not_called_flat(dtype):
    def f(w):
        return (w[0] - 1) ** 2 + (w[1] + jnp.where(w[1] < 0, 100, 0)) ** 2

    assert ncj.classify(f, np.array([1, 1e-4], dtype)).reason in (
        Reason.NOT_SMOOTH,
        Reason.POSITIVE_CURVATURE,
    )


def test_repeated_singular_values():
    def f(w):
        return jnp.sum((jnp.linalg.svd(w, compute_uv=False) - 2) ** 2) + jnp.sum((w - 2 * jnp.eye(3)) ** 2)

    assert ncj.classify(f, 2 * np.eye(3)).reason is Reason.POSITIVE_CURVATURE
    # The first term curves only along symmetric matrices. Differences keep two thirds of the digits.
    np.testing.assert_allclose(ncj.eigenvalues(f, 2 * np.eye(3)), [2] * 3 + [4] * 6, rtol=1e-3)


@pytest.mark.thorough
def test_an_objective_with_no_second_derivative_rule():
    def pole_placement(k):
        poles = jnp.linalg.eigvals(jnp.array([[0.0, 1.0], [-k[0], -k[1]]]))
        return jnp.sum((poles.real + 1) ** 2 + (jnp.abs(poles.imag) - 2) ** 2)

    study = ncj.run_study(
        pole_placement, starts=ncj.normal((2,), 0.2, mean=np.float32([5, 2])), num_starts=16
    )
    assert set(study.reason) == {Reason.POSITIVE_CURVATURE}
    np.testing.assert_allclose(study.critical_points()[0].params, [5, 2], atol=1e-3)
    np.testing.assert_allclose(ncj.hvp(pole_placement, [5.0, 2.0], [1.0, 0.0]), [0.25, -0.25], rtol=1e-3)


def test_differences_do_not_make_a_degenerate_point_look_curved():
    def f(w, sign):
        x, y = jnp.sort(jnp.linalg.eigvals(jnp.diag(w + jnp.array([0, 5]))).real)
        return sign * x**3 + x**4 + (y - 5) ** 2

    assert ncj.classify(f, [0.0, 0.0], args=(1.0,)).outcome is DEGENERATE
    assert ncj.classify(f, [0.0, 0.0], args=(0.0,)).reason is Reason.NO_DESCENT_FOUND


@pytest.mark.thorough
def test_a_diffrax_solve_with_its_default_adjoint():
    def loss(rate):
        term = diffrax.ODETerm(lambda t, y, rate: -rate * y)
        return (
            diffrax.diffeqsolve(term, diffrax.Heun(), 0, 1, 0.02, 1.0, rate, max_steps=64).ys[0] - np.exp(-1)
        ) ** 2

    verdict = ncj.classify(loss, 1.0)
    assert verdict.reason is Reason.POSITIVE_CURVATURE
    assert verdict.min_eigenvalue == pytest.approx(2 * np.exp(-2), rel=1e-2)


def test_part_of_the_corpus(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import accuracy

    for name in ("poisson with dummy trap", "low pass filter"):
        entry = accuracy.seen.MAKERS[name](np.random.default_rng(0))
        grades = [
            accuracy.grade(case, 2.0**-23) for case in accuracy.cases(entry, np.float32, 8, methods=["gd"])
        ]
        assert grades.count("right") >= 8 and set(grades) <= {"right", "ungraded"}


def charges_on_a_sphere(points):
    points = points / jnp.linalg.norm(points, axis=1, keepdims=True)
    squared = jnp.sum((points[:, None] - points[None]) ** 2, -1) + jnp.eye(len(points))
    return jnp.sum(jax.lax.rsqrt(squared) * (1 - jnp.eye(len(points)))) / 2


@pytest.mark.parametrize("num_starts", [8, 64])  # The first is too few for the quick test.
def test_loose_ends_beside_a_manifold_of_scales_and_rotations_are_minima(num_starts):
    starts = np.random.default_rng(0).normal(size=(num_starts, 12, 3)).astype(np.float32)
    starts *= np.linspace(0.7, 2, 12)[:, None] / np.linalg.norm(starts, axis=2, keepdims=True)
    study = ncj.run_study(charges_on_a_sphere, ncj.gd(0.05), starts=starts, grad_tol=1e-3)
    is_icosahedron = (np.abs(study.value - 49.165253) < 1e-3) & (study.grad_norm <= 1e-3)
    is_icosahedron &= np.abs(study.params).max((1, 2)) < 30  # A collision can fling a charge away.
    assert is_icosahedron.mean() > 0.7
    assert (study.outcome[is_icosahedron] == ncj.Outcome.MINIMUM).all()
    assert (study.nullity[is_icosahedron] == 12 + 3).all()
