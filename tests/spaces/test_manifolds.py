"""The torus, the Stiefel manifold, spheres of any radius, and complex parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nonconvex_jax as ncj
from nonconvex_jax.cli import main


def test_a_ring_of_spins_has_five_minima_in_any_kind_of_study():
    ring = ncj.landscapes.spin_ring()
    study = ncj.run_study(ring, num_starts=5000)
    assert study.params.min() >= 0 and study.params.max() < 2 * np.pi
    np.testing.assert_array_equal(study.replay(3).params[-1], study.params[3])
    for result in (study, ncj.run_study(ring, num_starts=5000, keep="summary")):
        points = result.critical_points()
        np.testing.assert_allclose([p.value for p in points], [-12, -10.392, -10.392, -6, -6], atol=1e-3)
        assert all(np.abs(ring.known["minima"] - p.params).max(1).min() < 1e-3 for p in points)


def test_an_objective_that_does_not_repeat_is_refused():
    with pytest.raises(ValueError, match="changes by .* over whole periods"):
        ncj.classify(lambda w: jnp.cos(w).sum(), [0.0, 1.0], space=ncj.Torus(360))


@pytest.mark.thorough
def test_stiefel_has_a_minimum_for_each_choice_of_signs():
    landscape = ncj.landscapes.brockett()
    study = ncj.run_study(landscape, num_starts=200)
    assert study.settings.backend == "native" and (study.reason == ncj.Reason.POSITIVE_CURVATURE).all()
    points = study.critical_points()
    misses = [np.abs(landscape.known["minima"] - point.params).max((1, 2)) for point in points]
    assert sorted(np.argmin(misses, 1)) == [0, 1, 2, 3] and np.min(misses, 1).max() < 1e-4
    assert ncj.classify(landscape, landscape.known["saddles"][0]).index == 7


def test_stiefel_has_the_geometry_of_pymanopt(float64, monkeypatch):
    with monkeypatch.context() as patch:  # Importing it would turn on float64 for every later test.
        patch.setattr(jax.config, "update", lambda *_: None)
        import pymanopt

    landscape, manifold = ncj.landscapes.brockett(), pymanopt.manifolds.Stiefel(5, 2)
    matrix, (outside, vector) = landscape.known["matrix"], np.random.default_rng(0).normal(size=(2, 5, 2))
    left, _, right = np.linalg.svd(outside, full_matrices=False)
    x = left @ right
    tangent, grad = manifold.projection(x, vector), 2 * matrix @ x * [2, 1]
    product = manifold.euclidean_to_riemannian_hessian(x, grad, 2 * matrix @ tangent * [2, 1], tangent)
    np.testing.assert_allclose(ncj.hvp(landscape, outside, vector), product, atol=1e-10)
    step = ncj.minimize(landscape, outside, ncj.gd(0.05), max_steps=1).params
    polar = pymanopt.manifolds.Stiefel(5, 2, retraction="polar")
    np.testing.assert_allclose(step, polar.retraction(x, -0.05 * manifold.projection(x, grad)), atol=1e-10)


def test_a_wide_matrix_and_a_start_of_low_rank_are_refused():
    with pytest.raises(ValueError, match=r"shape \(2, 3\), which cannot have orthonormal columns"):
        ncj.classify(jnp.sum, np.ones((2, 3)), space=ncj.Stiefel())
    with pytest.raises(ValueError, match="no nearest point"):
        ncj.classify(jnp.sum, [[1.0, 0], [0, 0], [0, 0]], space=ncj.Stiefel())


@pytest.mark.thorough
def test_a_tree_of_spaces_gives_the_singular_value_decomposition():
    table = np.random.default_rng(0).normal(size=(4, 3))

    def loss(w):
        return jnp.sum((w["u"] * w["s"] @ w["v"].T / 2 - table) ** 2) + (w["b"] - 1) ** 2

    like = {"u": np.zeros((4, 1)), "s": np.zeros(1), "v": np.zeros((3, 1)), "b": 0.0}
    space = {"u": ncj.Stiefel(), "s": ncj.Box(0, np.inf), "v": ncj.Sphere(radius=2), "b": None}
    study = ncj.run_study(loss, starts=ncj.normal(like), num_starts=64, space=space)
    at_top = np.isclose(study.params["s"][:, 0], np.linalg.norm(table, 2), rtol=1e-4)
    # The others have been pushed to s = 0, where u and v have no effect.
    assert at_top.sum() > 16 and (study.params["s"][~at_top] == 0).all() and study.rate("minimum").count == 64
    np.testing.assert_array_equal(study.nullity, np.where(at_top, 0, 5))


@pytest.mark.parametrize("method", [ncj.gd(), optax.adam(0.02)])
@pytest.mark.thorough(but=["method0"])
def test_complex_runs_find_the_roots_of_unity(method, tmp_path):
    starts = ncj.normal({"z": np.zeros((), complex), "x": 0.0})
    study = ncj.run_study(
        lambda w: jnp.abs(w["z"] ** 3 - 1) ** 2 + w["x"] ** 2, method, starts=starts, num_starts=200
    )
    study.save(tmp_path / "study.npz")
    loaded = ncj.load(tmp_path / "study.npz")
    assert loaded.params["z"].dtype == np.complex64 and loaded.params["x"].dtype == np.float32
    np.testing.assert_array_equal(loaded.params["z"], study.params["z"])
    roots = [point.params["z"] for point in loaded.critical_points()]
    np.testing.assert_allclose(np.sort(np.angle(roots)), [-2 * np.pi / 3, 0, 2 * np.pi / 3], atol=1e-5)
    assert study.rate("minimum").count > 190


def test_one_complex_parameter_has_a_map_of_basins():
    study = ncj.run_study(lambda z: jnp.abs(z**3 - 1) ** 2, starts=ncj.normal(0j), num_starts=100)
    assert ncj.plot.basins(study, resolution=8).get_ylabel() == "Im params"


def test_complex_directions_count_twice():
    rng = np.random.default_rng(0)
    half = rng.normal(size=(3, 3)) + 1j * rng.normal(size=(3, 3))
    values, vectors = np.linalg.eigh(matrix := half + half.conj().T)

    def energy(z):
        return jnp.real(jnp.vdot(z, matrix @ z)) / 2

    verdict = ncj.classify(energy, vectors[:, 1], space=ncj.Sphere())
    assert (verdict.index, verdict.nullity) == (2, 1) and energy(verdict.lower_point) < verdict.value
    assert verdict.min_eigenvalue == pytest.approx(values[0] - values[1], rel=1e-4)
    np.testing.assert_allclose(ncj.hvp(energy, vectors[:, 0], half[0]), matrix @ half[0], atol=1e-5)
    draws = jax.vmap(ncj.normal(half[0], scale=2, mean=1))(jax.random.split(jax.random.key(0), 4000))
    assert abs(draws.mean() - 1) < 0.1 and abs(draws.imag.std() - 2) < 0.1  # Five standard errors.


def test_the_command_takes_a_space(capsys):
    assert not main(["study", "himmelblau", "--space", "box:0,inf", "--num-starts", "100", "--points"])
    assert "on Box(0.0, inf)" in (report := capsys.readouterr().out) and "(3, 2)" in report
    assert (
        main(["study", "himmelblau", "--space", "box:0"]) and "--space is 'box:0'" in capsys.readouterr().err
    )
