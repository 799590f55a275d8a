"""The catalogue's known answers, against plain autodiff, closed forms and the studies themselves."""

import functools
import math

import jax
import numpy as np
import pytest
from scipy import stats

import nonconvex_jax as ncj
from nonconvex_jax import landscapes
from nonconvex_jax.landscapes import CATALOGUE

FALSE_ALARM = 1e-4
# These are tabulated to six decimals. All other known points are exact.
TABULATED = {"himmelblau", "muller_brown", "six_hump_camel"}
TESTED_BY_STUDIES = "lennard_jones", "thomson", "concave_box", "maximal_cliques", "spin_ring", "brockett"
VARIANTS = {
    "rayleigh_quotient, repeated": functools.partial(landscapes.rayleigh_quotient, (3, -1, -1)),
    "phase_retrieval, limit": functools.partial(landscapes.phase_retrieval, 5, None),
    "deep_linear, two layers": functools.partial(landscapes.deep_linear, 2, 3),
    "two_layer_relu, wide": functools.partial(landscapes.two_layer_relu, 3, 4),
    "octopus, reshaped": functools.partial(landscapes.octopus, 4, 3.0, 2.0, 0.5),
}


def derivatives(landscape, points):
    """The values, flat gradients and Hessians at stacked points. On a sphere, those of f(nearest(x))."""
    points = np.asarray(points, float)

    def flat(x):
        x = x.reshape(points.shape[1:])
        return landscape(x if landscape.space is None else landscape.space.nearest(x))

    everything = jax.default_matmul_precision("highest")(
        jax.jit(jax.vmap(lambda x: (flat(x), jax.grad(flat)(x), jax.hessian(flat)(x))))
    )
    return jax.device_get(everything(points.reshape(len(points), -1)))


@pytest.mark.parametrize("name", [name for name in CATALOGUE | VARIANTS if name not in TESTED_BY_STUDIES])
def test_known_points_are_critical_and_of_their_kind(name, float64):
    landscape = (CATALOGUE | VARIANTS)[name]()
    known = landscape.known
    kinds = [kind for kind in ("minima", "saddles", "degenerate_saddles") for _ in known.get(kind, ())]
    points = np.concatenate([known[kind] for kind in dict.fromkeys(kinds)])
    values, grads, hessians = derivatives(landscape, points)
    error = 1e-6 if name in TABULATED else 1e-12
    for kind, grad, spectrum in zip(kinds, grads, np.linalg.eigvalsh(hessians)):
        scale = max(np.abs(spectrum).max(), 1)
        assert np.linalg.norm(grad) <= error * scale
        # The ReLU loss has its Hessian to sqrt(eps) at parallel neurons.
        num_negative, num_flat = np.sum(spectrum < -1e-6 * scale), np.sum(np.abs(spectrum) <= 1e-6 * scale)
        assert (num_negative > 0) == (kind == "saddles")
        if kind == "minima":
            assert num_flat == known.get("nullity", 0) + (landscape.space is not None)
        if kind == "degenerate_saddles":
            assert num_flat > 0
    if "minima" in known:
        assert values.min() == pytest.approx(known["min_value"], abs=error * max(1, abs(values.min())))


@pytest.mark.parametrize("name", CATALOGUE)
def test_objective_keeps_the_float_width_of_its_parameters(name, dtype):
    landscape = CATALOGUE[name]()
    assert landscape.name == name
    start = jax.eval_shape(landscape.starts, jax.random.key(0))
    assert start.dtype == dtype
    for width in {dtype, np.dtype(np.float32)}:
        value = jax.eval_shape(lambda x: landscape(x), jax.ShapeDtypeStruct(start.shape, width))
        assert (value.shape, value.dtype) == ((), width)


# A study takes seconds to compile, so one landscape stands for each family. The reproductions run more.
@pytest.mark.parametrize(
    "name", ["muller_brown", "tilted_wells", "matrix_sensing", "phase_retrieval", "deep_linear"]
)
@pytest.mark.thorough(but=["tilted_wells", "deep_linear"])
def test_default_study_ends_at_minima_and_finds_the_lowest(name):
    landscape = CATALOGUE[name]()
    known = landscape.known
    study = ncj.run_study(landscape, num_starts=2000 if "global_rate" in known else 64)
    assert study.rate("minimum").count == study.num_starts
    tol = 64 * float(np.finfo(np.float32).eps) * max(1, abs(known["min_value"]))
    assert study.value.min() == pytest.approx(known["min_value"], abs=tol)
    lowest = study.value <= known["min_value"] + tol
    assert (study.nullity[lowest] == known.get("nullity", 0)).all()
    if "global_rate" in known:
        assert stats.binomtest(lowest.sum(), study.num_starts, known["global_rate"]).pvalue > FALSE_ALARM


def test_a_third_of_the_quartics_starts_end_at_its_degenerate_saddle():
    study = ncj.run_study(landscapes.degenerate_quartic(), num_starts=300)
    stuck = study.rate("degenerate_saddle").count
    assert stuck + study.rate("minimum").count == 300
    assert stats.binomtest(stuck, 300, 1 / 3).pvalue > FALSE_ALARM


def test_default_study_diverges_where_there_is_no_lower_bound():
    assert ncj.run_study(landscapes.negative_square(), num_starts=64).rate("diverged").count == 64


@pytest.mark.parametrize("name", sorted(TABULATED))
def test_planar_lists_satisfy_the_euler_count(name, float64):
    landscape = CATALOGUE[name]()
    hessians = derivatives(
        landscape, np.concatenate([landscape.known["minima"], landscape.known["saddles"]])
    )[2]
    assert np.sign(np.linalg.det(hessians)).sum() == 1  # Minima - saddles + maxima.


@pytest.mark.parametrize(
    ("name", "corner"),
    [("nesterov", [1, 2]), ("degenerate_quartic", [2]), ("tilted_wells", [2]), ("rastrigin", [5]),
     ("critical_step", [30, 12])],
)  # fmt: skip
def test_known_lipschitz_constant_is_the_largest_curvature_on_a_grid(name, corner, float64):
    landscape = CATALOGUE[name](**({"dim": 1} if len(corner) == 1 else {}))
    low = [-1] if name == "degenerate_quartic" else np.negative(corner)
    grid = np.stack(np.meshgrid(*np.linspace(low, corner, 301).T), axis=-1).reshape(-1, len(corner))
    largest = np.abs(np.linalg.eigvalsh(derivatives(landscape, grid)[2])).max()
    assert largest == pytest.approx(landscape.known["lipschitz"], rel=1e-12)


@pytest.mark.parametrize(
    ("landscape", "seams"),
    [
        (landscapes.octopus(2), [[math.e, 0.7], [2 * math.e, 0.7], [-math.e, 2 * math.e], [0, 0]]),
        (landscapes.critical_step(), [[20, 1], [3, 1 + np.pi], [0, 2 + np.pi], [-20, -1]]),
        (landscapes.slow_descent(0.5, num_knots=3), [[0], [0.5], [0.5 + 0.5 * 2**-0.51]]),
    ],
    ids=lambda item: getattr(item, "name", ""),
)
def test_piecewise_functions_have_two_continuous_derivatives(landscape, seams, float64):
    around = np.concatenate([np.add(seams, shift) for shift in (-1e-9, 0, 1e-9)])
    for derivative in derivatives(landscape, around):
        below, at, above = np.split(derivative, 3)
        # No derivative up to the third exceeds 1,000.
        np.testing.assert_allclose([below, above], [at, at], rtol=0, atol=1e-6)


def test_octopus_is_the_published_function_in_a_tube(float64):
    stiffness = tau = math.e
    drop = (37 * stiffness + 13) * tau**2 / 6
    a, b, c, d = 3.3 * tau, 1.4 * tau, 0.6, -0.9  # One coordinate is through, one on its way, and two wait.
    g1 = (
        -(b**2)
        + (10 - 14 * stiffness) * (b - tau) ** 3 / (3 * tau)
        + (5 * stiffness - 3) * (b - tau) ** 4 / (2 * tau**2)
    )
    z = (b - 2 * tau) / tau
    g2 = -1 - (stiffness + 1) * (10 * z**3 + 15 * z**4 + 6 * z**5)
    expected = stiffness * (a - 4 * tau) ** 2 - drop + g1 + g2 * c**2 + stiffness * d**2
    assert float(landscapes.octopus(4)(np.array([-a, b, c, d]))) == pytest.approx(expected, rel=1e-13)


def test_relu_loss_is_the_mean_over_gaussian_inputs(float64):
    rng = np.random.default_rng(0)
    w, inputs = rng.normal(size=(4, 3)), rng.normal(size=(400_000, 3))
    w[0] = 0
    losses = (np.maximum(inputs @ w.T, 0).sum(axis=1) - np.maximum(inputs, 0).sum(axis=1)) ** 2 / 2
    assert abs(jax.jit(landscapes.two_layer_relu(3, 4))(w) - losses.mean()) < 4 * stats.sem(losses)


def relu_gradient(w):
    """The closed form, with angles from chords, which keep their precision near 0 and pi."""
    units = w / np.linalg.norm(w, axis=1, keepdims=True)

    def pull(others):
        norms = np.linalg.norm(others, axis=1)
        chords = [np.linalg.norm(units[:, None] + sign * others / norms[:, None], axis=2) for sign in (-1, 1)]
        angles = 2 * np.arctan2(*chords)
        return ((np.sin(angles) @ norms)[:, None] * units + (np.pi - angles) @ others) / (2 * np.pi)

    return pull(w) - pull(np.eye(w.shape[1]))


def test_relu_derivatives_are_right_at_every_angle(dtype):
    generic = np.random.default_rng(0).normal(size=(3, 3))
    parallel, opposed = generic[[0, 0, 1]] * [[1], [2], [1]], generic[[0, 0, 1]] * [[1], [-1], [1]]
    points = np.stack([generic, np.eye(3), parallel, opposed, np.eye(3) + 1e-4 * generic])
    _, grads, hessians = derivatives(landscapes.two_layer_relu(3), points)
    eps, shifts = np.finfo(dtype).eps, 1e-8 * np.eye(9).reshape(9, 3, 3)
    for w, grad, hessian in zip(points, grads, hessians):
        np.testing.assert_allclose(grad, relu_gradient(w).ravel(), rtol=0, atol=32 * eps)
        differences = [
            (relu_gradient(w + shift) - relu_gradient(w - shift)).ravel() / 2e-8 for shift in shifts
        ]
        # A cosine that is rounded near 1 gives the angle to sqrt(eps). So do the differences, in float64.
        np.testing.assert_allclose(hessian, differences, rtol=0, atol=8 * eps**0.5)


def test_a_tetrahedron_is_the_minimum_for_four_atoms_and_for_four_charges(float64):
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    for landscape, points, energy, num_normal in (
        (landscapes.lennard_jones(4), corners * 2 ** (1 / 6) / 8**0.5, -6, 0),
        (landscapes.thomson(4), corners / 3**0.5, 6 / (8 / 3) ** 0.5, 4),
    ):
        value, grad, hessian = derivatives(landscape, [points])
        assert [value[0], landscape.known["min_value"]] == pytest.approx([energy, energy], abs=1e-9)
        assert np.abs(grad).max() < 1e-12
        assert np.sum(np.linalg.eigvalsh(hessian) < 1e-9) == landscape.known["nullity"] + num_normal


def test_rastrigins_global_rate_is_the_share_of_a_grid_that_descends_to_zero():
    x = np.linspace(-5.12, 5.12, 20_001)
    for _ in range(100):
        x -= (2 * x + 20 * np.pi * np.sin(2 * np.pi * x)) / 400
    rate = landscapes.rastrigin(1).known["global_rate"]
    assert np.mean(np.abs(x) < 1e-6) == pytest.approx(rate, abs=2 / len(x))


def test_tensor_rates_match_the_closed_form_for_two_components():
    # The ratio of two normal numbers has a Cauchy law.
    rates = landscapes.tensor_decomposition((1, 3)).known["component_rates"]
    np.testing.assert_allclose(rates, 2 / np.pi * np.arctan([3**-0.5, 3**0.5]), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("tilted_wells", "tilt", 1.5), ("rastrigin", "dim", 0), ("rayleigh_quotient", "eigenvalues", 3),
        ("rayleigh_quotient", "eigenvalues", "abc"), ("tensor_decomposition", "weights", (1, -2)),
        ("matrix_factorization", "rank", 8), ("matrix_sensing", "oversampling", 0),
        ("matrix_completion", "observed", 2), ("phase_retrieval", "seed", -1), ("deep_linear", "depth", 1),
        ("two_layer_relu", "k", 2.5), ("lennard_jones", "num_atoms", 1), ("thomson", "num_points", None),
        ("octopus", "gamma", 5), ("slow_descent", "step_size", 2),
    ],
)  # fmt: skip
def test_bad_setting_is_named_with_a_remedy(name, setting, value):
    with pytest.raises((TypeError, ValueError), match=f"^{setting} (is|holds) .*; pass "):
        CATALOGUE[name](**{setting: value})
