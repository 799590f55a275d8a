"""Judging from Hessian-vector products alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from objectives import factorization, low_rank_target

import nonconvex_jax as ncj
from nonconvex_jax import Outcome, Reason
from nonconvex_jax.linalg import lanczos
from nonconvex_jax.linalg.minres import minres
from nonconvex_jax.verdicts.inverses import DENSE_LIMIT


def quadratic(x, eigenvalues, mirror):
    """A chosen spectrum, turned off the axes by a reflection."""
    turned = x - 2 * mirror * (mirror @ x)
    return eigenvalues @ turned**2 / 2 + jnp.sum(x**2) ** 2


def spectrum(eigenvalues):
    mirror = np.random.default_rng(0).normal(size=len(eigenvalues))
    return np.asarray(eigenvalues, float), mirror / np.linalg.norm(mirror)


def test_chosen_spectra(dtype):
    origin = np.zeros(500)
    hidden = spectrum([-1e-3, *np.logspace(-3, 2, 499)])
    verdict = ncj.classify(quadratic, origin, args=hidden)
    assert (verdict.outcome, verdict.index, verdict.counts_are_bounds) == (Outcome.STRICT_SADDLE, 1, False)
    assert verdict.direction @ ncj.hvp(quadratic, origin, verdict.direction, args=hidden) < -0.9e-3

    verdict = ncj.classify(quadratic, origin, args=spectrum(np.logspace(-2, 2, 500)))
    assert verdict.reason is Reason.POSITIVE_CURVATURE
    assert verdict.min_eigenvalue == pytest.approx(1e-2, rel=1e-2)
    assert "failure probability 1e-09" in str(verdict)

    verdict = ncj.classify(quadratic, origin, args=spectrum([2] * 500))  # Lanczos breaks down at once.
    assert (verdict.outcome, verdict.min_eigenvalue) == (Outcome.MINIMUM, pytest.approx(2, rel=1e-5))
    verdict = ncj.classify(quadratic, origin, args=spectrum([0] * 500))
    assert (verdict.outcome, verdict.min_eigenvalue, verdict.nullity) == (Outcome.MINIMUM, 0, 500)


@pytest.mark.parametrize("rows", [DENSE_LIMIT // 3, DENSE_LIMIT // 3 + 1])
@pytest.mark.thorough
def test_factorization_on_either_side_of_the_switch(rows):
    target = low_rank_target(rows, [3.0, 2.0, 1.0])
    study = ncj.run_study(
        factorization, ncj.gd(0.1), starts=ncj.normal((rows, 3), 0.05), num_starts=4, args=(target,)
    )
    assert set(zip(study.outcome, study.nullity, study.counts_are_bounds)) == {(Outcome.MINIMUM, 3, False)}
    assert ("Lanczos" in str(study)) == (3 * rows > DENSE_LIMIT)


def test_no_array_grows_with_the_square_of_the_size():
    def wells(x):
        return jnp.sum((x**2 - 1) ** 2) / 4

    point = np.ones(200_000)  # Its Hessian would take 160 GB.
    assert ncj.classify(wells, point).reason is Reason.POSITIVE_CURVATURE
    point[123_456] = 0
    verdict = ncj.classify(wells, point)
    assert (verdict.outcome, verdict.min_eigenvalue) == (Outcome.STRICT_SADDLE, pytest.approx(-1, rel=1e-3))
    assert abs(verdict.direction[123_456]) > 0.999


def test_lanczos_bounds_hold_and_a_proof_ends_it_early(float64):
    @jax.jit
    def lowest(eigenvalues, start):
        return lanczos.lowest_pair(lambda v: eigenvalues * v, start, 1e-2)

    rng = np.random.default_rng(0)
    for gap in (1e-3, 1e-2, 1.0):
        rest = gap + 0.1 + np.cos(np.linspace(0, np.pi, 999)) + 1  # The hardest spacing for Lanczos.
        pair = lowest(np.array([0.1, *rest]), rng.normal(size=1000))
        assert 0.05 <= pair.lower_bound <= 0.1 <= pair.value + 1e-12
    assert lowest(np.array([-1, *rest]), rng.normal(size=1000)).num_steps <= 30


def test_minres_matches_a_dense_solve_on_an_indefinite_matrix(float64):
    rng = np.random.default_rng(0)
    matrix = low_rank_target(40, rng.uniform(0.1, 1, 40) * rng.choice([-1, 1], 40))
    target = jnp.asarray(rng.normal(size=40))
    solution, escaped = minres(lambda v: matrix @ v, target, 1e-10, 1e9, 1000)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, target), atol=1e-8)
    short, stopped = minres(lambda v: matrix @ v, target, 1e-10, 1.0, 1000)
    assert stopped and not escaped and np.linalg.norm(short) <= 1
