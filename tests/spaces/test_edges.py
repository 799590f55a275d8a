"""Boxes and simplices: verdicts against exact answers, and ends against SciPy and scikit-learn."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, stats
from sklearn import decomposition

import nonconvex_jax as ncj

Reason, UNIT = ncj.Reason, ncj.Box(0, 1)


def polynomial(w, c):
    x, y = w
    return c @ jnp.stack([x, y, x * x + y * y, x * y, x**3])


@pytest.mark.parametrize(
    ("coefficients", "reason", "curvature"),
    [
        ((0, 0, 0, 1, 0), Reason.NO_DESCENT_FOUND, 0),
        ((0, 0, 0, -1, 0), Reason.NEGATIVE_CURVATURE, -1),
        ((0, 0, 1, -4, 0), Reason.NEGATIVE_CURVATURE, -2),
        ((0, 0, 1, 4, 0), Reason.POSITIVE_CURVATURE, 2),  # The Hessian is indefinite, and copositive.
        ((0, 1, -1, 0, 0), Reason.NEGATIVE_CURVATURE, -2),
        ((1, 1, -1, 0, 0), Reason.POSITIVE_CURVATURE, np.nan),
        ((0, 1, 0, 0, 1), Reason.NO_DESCENT_FOUND, 0),
        ((0, 1, 0, 0, -1), Reason.HIGHER_ORDER_DESCENT, 0),
        ((-1, 1, 1, 0, 0), Reason.FAR_FROM_CRITICAL, 2),
    ],
)
def test_verdicts_at_a_corner(coefficients, reason, curvature):
    c = np.array(coefficients, np.float32)
    verdict = ncj.classify(polynomial, [0.0, 0.0], args=(c,), space=UNIT)
    assert (verdict.reason, verdict.num_active) == (reason, 2)
    assert verdict.grad_norm == np.linalg.norm(np.minimum(c[:2], 0))
    if reason.outcome is not ncj.Outcome.NOT_CONVERGED:
        np.testing.assert_allclose(verdict.min_eigenvalue, curvature, atol=1e-5)
    if verdict.direction is not None:
        assert verdict.direction.min() >= 0 and verdict.lower_point.min() >= 0
        assert polynomial(verdict.lower_point, c) < 0 and polynomial(0.1 * verdict.direction, c) < 0


def quadratic(w, matrix):
    return w @ matrix @ w / 2


@pytest.mark.parametrize("size", [4, 14])  # All faces are tried, and they are searched.
@pytest.mark.thorough(but=["4"])
def test_copositivity_agrees_with_many_local_searches(size):
    rng, outcomes = np.random.default_rng(size), set()
    for _ in range(6):
        matrix = rng.normal(size=(size, size))
        matrix = (matrix + matrix.T) / 2 + (0.3 if size == 4 else 1.3) + np.eye(size) / 2
        least = min(
            optimize.minimize(
                lambda w, a=matrix: w @ a @ w / (w @ w),
                rng.uniform(size=size) ** 4,
                bounds=[(1e-9, 1)] * size,
            ).fun
            for _ in range(20)
        )
        verdict = ncj.classify(quadratic, np.zeros(size), args=(matrix,), space=UNIT)
        assert verdict.outcome.name == ("MINIMUM" if least > 0 else "STRICT_SADDLE")
        assert least > 0 or (verdict.direction.min() >= 0 and quadratic(verdict.direction, matrix) < 0)
        lowest = np.linalg.eigvalsh(matrix)[0]  # If that is positive, the bounds need not be looked at.
        assert size > 4 or verdict.min_eigenvalue == pytest.approx(lowest if lowest > 0 else least, abs=1e-4)
        outcomes.add(verdict.outcome)
    assert len(outcomes) == 2


@pytest.mark.thorough
def test_each_coordinate_of_a_concave_box_ends_on_its_own_side():
    box = ncj.landscapes.concave_box()
    study = ncj.run_study(box, num_starts=2000)
    np.testing.assert_array_equal(study.params, study.start(np.arange(2000)) > 0.4)
    assert (study.reason == Reason.POSITIVE_CURVATURE).all() and (study.num_active == 3).all()
    points = study.critical_points()
    assert len(points) == 8 and points[0].value == pytest.approx(box.known["min_value"])
    assert stats.binomtest(points[0].rate.count, 2000, box.known["global_rate"]).pvalue > 1e-4
    assert study.eigenvalues(0).shape == (0,) and np.isnan(ncj.min_eigenpair(box, np.ones(3)).value)
    saddle = box.known["saddles"][0]
    assert ncj.classify(box, saddle).index == 1 and ncj.eigenvalues(box, saddle).tolist() == [-1]
    assert ncj.hvp(box, saddle, np.ones(3)).tolist() == [-1, 0, 0]


def test_the_minima_on_a_simplex_are_the_maximal_cliques(tmp_path):
    pairs = [pair for pair in itertools.combinations(range(7), 2) if (pair[0] * 3 + pair[1] ** 2) % 5 < 3]
    subsets = [set(s) for k in range(1, 8) for s in itertools.combinations(range(7), k)]
    cliques = [s for s in subsets if set(itertools.combinations(sorted(s), 2)) <= set(pairs)]
    expected = sorted(sorted(s) for s in cliques if not any(s < other for other in cliques))
    graph = ncj.landscapes.maximal_cliques(pairs)
    assert sorted(np.flatnonzero(x).tolist() for x in graph.known["minima"]) == expected

    ncj.run_study(graph, num_starts=2000).save(tmp_path / "study.npz")
    study = ncj.load(tmp_path / "study.npz")
    assert (study.outcome <= ncj.Outcome.STRICT_SADDLE).all() and study.params.min() == 0
    np.testing.assert_array_equal(study.to_dataframe()["num_active"], (study.params == 0).sum(1))
    minima = [point for point in study.critical_points() if point.outcome is ncj.Outcome.MINIMUM]
    assert sorted(np.flatnonzero(point.params).tolist() for point in minima) == expected
    for point in minima:
        assert point.value == pytest.approx(1 / (2 * np.count_nonzero(point.params)) - 1, abs=1e-6)


RNG = np.random.default_rng(0)
DESIGN, TARGET = RNG.normal(size=(12, 6)), 3 * RNG.normal(size=12)
LOW, HIGH = np.array([0, -np.inf, -0.2]), np.array([np.inf, 0.1, -0.2])
MIXED = {"box": ncj.Box(LOW, HIGH), "shares": ncj.Simplex()}


def misfit(w):
    return jnp.mean((DESIGN @ jnp.concatenate([w["box"], w["shares"]]) - TARGET) ** 2) / 2


def best_fit():
    bounds = optimize.Bounds([*LOW, 0, 0, 0], [*HIGH, 1, 1, 1])
    total = optimize.LinearConstraint([0, 0, 0, 1, 1, 1], 1, 1)
    value = lambda w: np.mean((DESIGN @ w - TARGET) ** 2) / 2  # noqa: E731
    return optimize.minimize(value, np.zeros(6), bounds=bounds, constraints=total, tol=1e-14).x


METHODS = {
    "gd": ncj.gd(), "armijo_gd": ncj.armijo_gd(), "noisy_gd": ncj.noisy_gd(),
    "perturbed_agd": ncj.perturbed_agd(), "newton_cg": ncj.newton_cg(),
    "negative_curvature_descent": ncj.negative_curvature_descent(),
    "adam": optax.adam(0.02), "lbfgs": optax.lbfgs(),
}  # fmt: skip


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.thorough(but=["gd"])
def test_methods_find_what_scipy_does_on_a_tree_of_spaces(name):
    starts = ncj.normal({"box": np.zeros(3), "shares": np.zeros(3)})
    study = ncj.run_study(misfit, METHODS[name], starts=starts, num_starts=32, space=MIXED)
    ends, best = np.hstack([study.params["box"], study.params["shares"]]), best_fit()
    assert study.rate("minimum").count == 32 and study.settings.backend == "native"
    assert np.abs(ends - best).max() < 1e-4 + 4 * study.cloud_radius.max()
    assert (ends[:, :3] >= LOW.astype(ends.dtype)).all() and (ends[:, 3:] >= 0).all()
    on_bounds = np.isclose(best, [*LOW, 0, 0, 0], atol=1e-7) | np.isclose(best, [*HIGH, 2, 2, 2], atol=1e-7)
    assert (study.num_active == on_bounds.sum()).all() and on_bounds.sum() > 2


def test_gd_is_projected_gd_and_its_minima_are_those_of_lbfgsb():
    coupling = np.random.default_rng(1).normal(size=(5, 5))

    def waves(w, xp=jnp):
        return xp.sum(xp.sin(coupling @ w))

    def grad(w):
        return np.cos(coupling @ w) @ coupling

    study = ncj.run_study(waves, ncj.gd(0.05), starts=ncj.normal((5,)), num_starts=100, space=ncj.Box(-1, 1))
    path = study.replay(0).params
    np.testing.assert_allclose(path[1:], [np.clip(w - 0.05 * grad(w), -1, 1) for w in path[:-1]], atol=1e-6)
    assert study.rate("minimum").count == 100
    for point in study.critical_points():
        nearby = point.params + 1e-2 * np.sin(np.arange(5))
        found = optimize.minimize(waves, nearby, (np,), "L-BFGS-B", bounds=[(-1, 1)] * 5, tol=1e-13)
        free, run = np.abs(found.x) < 1, point.first_run
        hessian = -(coupling.T * np.sin(coupling @ found.x) @ coupling)[np.ix_(free, free)]
        np.testing.assert_allclose(point.params, found.x, atol=1e-3)
        np.testing.assert_allclose(study.eigenvalues(run), np.linalg.eigvalsh(hessian), atol=1e-3)
        assert not free.any() or study.min_eigenvalue[run] == pytest.approx(
            study.eigenvalues(run)[0], rel=1e-2
        )


@pytest.mark.thorough
def test_nonnegative_factorizations_are_flat_minima_as_good_as_scikit_learns():
    table, space = np.random.default_rng(0).uniform(size=(8, 6)), ncj.Box(0, np.inf)

    def loss(factors):
        return jnp.sum((factors[0] @ factors[1] - table) ** 2) / 2

    theirs = decomposition.NMF(2, init="random", tol=1e-12, max_iter=100_000, random_state=0)
    factors = theirs.fit_transform(table), theirs.components_
    verdict = ncj.classify(loss, factors, space=space)
    assert (
        verdict.reason is Reason.NO_DESCENT_FOUND and verdict.nullity >= 2
    )  # One rescaling for each factor.
    study = ncj.run_study(loss, starts=ncj.uniform(factors, 0, 1), num_starts=50, space=space)
    assert study.rate("minimum").count == 50 and study.nullity.min() >= 2
    assert study.value.min() == pytest.approx(theirs.reconstruction_err_**2 / 2, rel=1e-5)
    assert (
        ncj.classify(loss, jax.tree.map(np.zeros_like, factors), space=space).outcome.name == "STRICT_SADDLE"
    )


@pytest.mark.thorough
def test_a_large_box_and_runs_with_their_own_data():
    def wells(w, centre):
        return jnp.sum((w - centre) ** 2) / 2

    centres = ncj.per_run(lambda key: jax.random.normal(key, (300,)))
    study = ncj.run_study(wells, starts=ncj.normal((300,)), num_starts=4, args=(centres,), space=UNIT)
    assert (study.reason == Reason.POSITIVE_CURVATURE).all()
    assert study.evaluate(lambda w, centre: jnp.abs(w - centre.clip(0, 1)).max()).max() < 1e-5
    np.testing.assert_allclose(study.min_eigenvalue, 1, rtol=1e-2)


def test_an_objective_that_has_no_values_outside():
    def cost(w):
        return jnp.sqrt(w[0]) + w[1] ** 1.5 - w[1]

    study = ncj.run_study(cost, ncj.gd(0.1), starts=ncj.uniform((2,), 0.1, 1), num_starts=20, space=UNIT)
    assert study.rate("minimum").count == 20
    np.testing.assert_allclose(study.params, np.tile([0, 4 / 9], (20, 1)), atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ncj.Box(1, 0), "the box is empty: low is 1 where high is 0"),
        (lambda: ncj.Box(0, [1, -1]), "the box is empty"),
        (lambda: ncj.Box(0, np.nan), "the box is empty"),
        (lambda: ncj.Box(0, None), "pass np.inf"),
        (lambda: ncj.Box(0, [1, 1, 1]), r"does not fit the shapes \[\(3, 2\)\]"),
        (lambda: ncj.Box(1, 1), "no way to move"),
        (lambda: ncj.Simplex(2), "pass an axis that every leaf has"),
        (lambda: {"w": UNIT}, "pass a space or None for each"),
        (lambda: ncj.Simplex, "space holds"),
    ],
)
def test_bad_spaces_are_refused_with_the_cause(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ncj.run_study(jnp.sum, starts=ncj.normal((3, 2)), num_starts=4, space=make())


@pytest.mark.thorough
def test_rare_rate_takes_a_box():
    def nesterov(w):
        return w[0] ** 2 / 2 + w[1] ** 4 / 4 - w[1] ** 2 / 2

    options = {"starts": ncj.normal((2,), 0.5), "space": ncj.Box(-0.8, 0.8), "grad_tol": 1e-2}
    counted = ncj.run_study(nesterov, ncj.gd(0.1), num_starts=200_000, **options).rate("strict_saddle", 0.999)
    rare = ncj.rare_rate(nesterov, ncj.gd(0.1), **options)
    assert rare.low < counted.high and counted.low < rare.high and counted.count > 50


def test_a_simplex_beside_much_larger_parameters_holds_its_bound():
    """As a mixture's weights do beside its means. The third weight is pressed to 0 with a slope of 3/2."""

    def objective(p):
        return jnp.sum((p["w"] - jnp.array([1.0, 0.5, -1.25])) ** 2) / 2 + (p["mean"] - 50) ** 2 / 2

    starts = ncj.uniform({"w": (3,), "mean": 0.0}, 0, {"w": 1, "mean": 100})
    study = ncj.run_study(objective, starts=starts, num_starts=16, space={"w": ncj.Simplex(), "mean": None})
    assert study.rate("minimum").count == 16 and (study.num_active == 1).all()
    np.testing.assert_allclose(study.critical_points()[0].params["w"], [0.75, 0.25, 0], atol=1e-5)
