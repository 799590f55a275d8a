"""Verdicts at kinks, against exact answers, scikit-learn's lasso and a brute-force search."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn import linear_model

import nonconvex_jax as ncj

Reason = ncj.Reason


def pieces(w, c):
    x, y = w
    terms = [
        abs(x),
        x,
        y**2,
        y**3,
        y**4,
        jax.nn.relu(y),
        jax.nn.relu(y) ** 2,
        jnp.stack([x, y, -x - y]).max(),
    ]
    return c @ jnp.stack(terms)


@pytest.mark.parametrize(
    ("terms", "reason", "curvature"),
    [
        ({0: 1, 2: 1}, Reason.MINIMUM_AT_KINK, 2),
        ({0: 1, 2: -1}, Reason.NEGATIVE_CURVATURE, -2),
        ({0: -1, 2: 1}, Reason.DESCENT_FROM_KINK, 2),
        ({0: 1, 1: 0.9, 4: 1}, Reason.MINIMUM_AT_KINK, 0),
        ({0: 1, 5: 1, 2: -1}, Reason.NEGATIVE_CURVATURE, -2),  # The way down is open on one side only.
        ({0: 1, 6: 1}, Reason.MINIMUM_AT_KINK, 0),
        ({0: 1, 6: -1}, Reason.NEGATIVE_CURVATURE, None),
        ({7: 1}, Reason.MINIMUM_AT_KINK, np.nan),
        ({0: 1, 1: 1.1, 2: 1}, Reason.FAR_FROM_CRITICAL, None),
        ({0: -1, 1: 2, 2: 1}, Reason.FAR_FROM_CRITICAL, None),
        ({0: 1, 3: 1}, Reason.NOT_SMOOTH, None),  # Descent of higher order is seen, and not named.
        ({0: 1, 4: -1}, Reason.NOT_SMOOTH, None),
    ],
)
def test_verdicts_at_the_origin(terms, reason, curvature):
    c = np.array([terms.get(i, 0) for i in range(8)], np.float32)
    verdict = ncj.classify(pieces, [0.0, 0.0], args=(c,))
    assert verdict.reason is reason
    if curvature is not None:
        np.testing.assert_allclose(verdict.min_eigenvalue, curvature, atol=1e-3)
    assert verdict.lower_point is None or pieces(verdict.lower_point, c) < 0


RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 10))
Y = X[:, :3] @ [1, -2, 0.5] + 0.1 * RNG.normal(size=40)


def lasso(w):
    return jnp.mean((X @ w - Y) ** 2) / 2 + 0.1 * jnp.abs(w).sum()


@pytest.mark.parametrize("method", [ncj.gd(), optax.adam(0.01)])
def test_the_lasso_has_the_minimum_of_scikit_learn(method):
    best = linear_model.Lasso(0.1, fit_intercept=False, tol=1e-12).fit(X, Y).coef_
    study = ncj.run_study(lasso, method, starts=ncj.normal((10,)), num_starts=40, max_steps=3000)
    (point,) = study.critical_points()
    assert point.outcome is ncj.Outcome.MINIMUM and point.rate.count == 40
    np.testing.assert_allclose(point.params, best, atol=1e-5)
    support = X[:, best != 0]
    np.testing.assert_allclose(
        study.min_eigenvalue, np.linalg.eigvalsh(support.T @ support / 40)[0], rtol=1e-4
    )
    early = ncj.run_study(lasso, method, starts=ncj.normal((10,)), num_starts=40, max_steps=3)
    assert early.rate("not_converged").count == 40


@pytest.mark.thorough
def test_a_network_gets_verdicts_that_a_search_confirms():
    inputs = np.random.default_rng(1).normal(size=(20, 2))
    targets = np.sin(2 * inputs[:, 0]) + inputs[:, 1] ** 2 / 2

    def loss(w, xp=jnp):
        hidden = xp.maximum(inputs @ w[..., :6].reshape(*w.shape[:-1], 2, 3) + w[..., None, 6:9], 0)
        misses = xp.sum(hidden * w[..., None, 9:], -1) - targets
        return xp.mean(misses**2, -1) / 2 + xp.sum(w * w, -1) / 200

    def lowest_within(radius, centre):
        """By an evolution strategy, which uses only values."""
        rng, best = np.random.default_rng(0), centre
        for scale in np.geomspace(radius / 2, radius / 1000, 40):
            offsets = best - centre + scale * rng.normal(size=(200, 12)) * (rng.uniform(size=(200, 12)) < 0.4)
            offsets /= np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True) / radius, 1)
            trials = np.vstack([best, centre + offsets])
            best = trials[loss(trials, np).argmin()]
        return loss(best, np)

    study = ncj.run_study(loss, starts=ncj.normal((12,), 0.7), num_starts=40, max_steps=40_000)
    converged = study.outcome < ncj.Outcome.NOT_CONVERGED
    assert converged.sum() >= 30 and np.mean(study.outcome[converged] != ncj.Outcome.UNDECIDED) >= 0.9
    points = study.critical_points()
    assert {point.outcome.name for point in points} == {"MINIMUM", "STRICT_SADDLE"}
    for point, x in zip(points, points.table.x):
        if point.outcome is ncj.Outcome.MINIMUM:  # The point is within a ten-millionth of its kinks.
            assert loss(x, np) - lowest_within(2e-3, x) < 5e-7
    for run in np.flatnonzero(study.outcome == ncj.Outcome.STRICT_SADDLE)[:5]:
        assert loss(study.lower_point(run), np) < study.value[run]
