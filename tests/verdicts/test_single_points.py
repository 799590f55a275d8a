"""`classify` on points whose kind is known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from objectives import factorization

import nonconvex_jax as ncj
from nonconvex_jax import Outcome, Reason

pytestmark = pytest.mark.as_shipped

ISOLATED, FLAT = Reason.POSITIVE_CURVATURE, Reason.NO_DESCENT_FOUND
STRICT, DEGENERATE = Reason.NEGATIVE_CURVATURE, Reason.HIGHER_ORDER_DESCENT
sg = jax.lax.stop_gradient

# f(x, y), then points with their right reasons or outcomes.
CASES = {
    "rosenbrock": (
        lambda x, y: 100 * (y - x**2) ** 2 + (1 - x) ** 2,
        {(0.9999, 0.9998): ISOLATED, (0.5, 0.25): Outcome.NOT_CONVERGED},
    ),
    "soft well": (lambda x, y: x**2 + 1e-4 * y**2 + y**3, {(1e-5, 1e-6): ISOLATED}),
    "quartic": (lambda x, y: x**4 - x**6 + y**2, {(6.3e-3, 0): FLAT, (0, 0): FLAT}),
    "ring": (lambda x, y: (x**2 + y**2 - 1) ** 2, {(0.599994, 0.799992): FLAT, (1, 0): FLAT, (0, 0): STRICT}),
    "hyperbola": (lambda x, y: (x * y - 1) ** 2, {(2, 0.49999): FLAT, (0, 0): STRICT}),
    "cross": (lambda x, y: x**2 * y**2, {(0, 0): FLAT, (1e-3, 2e-3): FLAT, (0.1, 0): FLAT}),
    "soft saddle": (lambda x, y: x**2 - 1e-4 * y**2 + y**4, {(3e-7, 1e-6): STRICT}),
    "cubic": (
        lambda x, y: x**3 + y**2,
        {(5.8e-4, 0): DEGENERATE, (-5.8e-4, 0): DEGENERATE, (0, 0): DEGENERATE},
    ),
    "cap": (lambda x, y: x**2 - y**6, {(1e-7, 3e-3): DEGENERATE, (0, 0): DEGENERATE}),
    "monkey": (lambda x, y: x**3 - 3 * x * y**2, {(0, 0): DEGENERATE, (1e-3, 2e-3): DEGENERATE}),
    "peano": (lambda x, y: (y - x**2) * (y - 2 * x**2), {(0, 1e-7): DEGENERATE}),
    "sensing": (
        lambda x, y: 2 * x**4 - 4 * x**2 + 8 * x**2 * y**2 + 2 * y**4 - 2 * y**2 + 2,
        {(0, 0.5**0.5): DEGENERATE, (1, 0): ISOLATED},
    ),
    "narrow cone": (
        lambda x, y: (x - 2 * y) ** 2 * (x**2 + y**2) - 1e-3 * (x**2 + y**2) ** 2,
        {(0, 0): DEGENERATE},
    ),
    "turning valley": (lambda x, y: x * y**4, {(0.1, 0): FLAT, (-0.1, 0): DEGENERATE}),
    "tail": (
        lambda x, y: jnp.exp(-x) + y**2,
        {(13.8, 0): Outcome.NOT_CONVERGED, (30, 0): Outcome.NOT_CONVERGED},
    ),
    "gaussian": (lambda x, y: -jnp.exp(-(x**2) - y**2), {(3, 2.6): Outcome.NOT_CONVERGED}),
    "ramp": (lambda x, y: 1e-7 * x + y**2, {(1, 0): Outcome.NOT_CONVERGED}),
    "bowl": (lambda x, y: x**2 + y**2, {(0.4, 0.4): Outcome.NOT_CONVERGED, (0, 0): ISOLATED}),
    "far wells": (
        lambda x, y: ((x - 1000) ** 2 - 1) ** 2 + y**2,
        {(1000.7, 0): Outcome.NOT_CONVERGED, (1001, 0): ISOLATED, (1000, 0): STRICT},
    ),
    "far cubic": (lambda x, y: (x - 1000) ** 3 + y**2, {(1000.001, 0): DEGENERATE}),
    "abs": (lambda x, y: jnp.abs(x) + y**2, dict.fromkeys([(0, 0), (1e-3, 0)], Reason.MINIMUM_AT_KINK)),
    "relu": (lambda x, y: jax.nn.relu(x - 1) + y**2, {(1, 0): Reason.MINIMUM_AT_KINK, (0.9, 0): FLAT}),
    "half parabola": (lambda x, y: x * jnp.abs(x) + y**2, {(1e-4, 0): Reason.NEGATIVE_CURVATURE}),
    "where": (lambda x, y: jnp.where(x > 0, x, -x) + y**2, {(0, 0): Reason.NOT_SMOOTH}),
    "ledge": (lambda x, y: y**2 - 1e-3 * jax.nn.relu(x + y - 0.02), {(0, 0): FLAT, (-0.15, 0): FLAT}),
    "norm": (lambda x, y: jnp.linalg.norm(jnp.stack([x, y])) ** 2, {(0, 0): Reason.NAN_DERIVATIVE}),
    "stop_gradient": (lambda x, y: 2 * x * sg(x) - x * x / 2 + y**2, {(0, 0): Reason.INCONSISTENT_HESSIAN}),
    "constant": (lambda x, y: 0 * x + 1, {(0.3, 0): Reason.PLATEAU}),
    "log": (lambda x, y: jnp.log(x) + y**2, {(-1, 0): Reason.NOT_FINITE}),
}


@pytest.mark.parametrize("name", CASES)
def test_known_points_at_any_scale_of_the_objective(name, dtype):
    f, points = CASES[name]
    for point, right in points.items():
        for height in (1e-6, 1.0, 1e6):
            verdict = ncj.classify(lambda w, height: height * f(*w), point, args=(height,))
            assert (verdict.reason if isinstance(right, Reason) else verdict.outcome) is right, (
                point,
                height,
                verdict,
            )


def test_spectrum_and_direction_at_a_factorization_saddle(dtype):
    target = np.diag([3.0, 2.0, 1.0, 0.0])
    saddle = np.array([[3**0.5, 0], [0, 0], [0, 1], [0, 0]])
    verdict = ncj.classify(factorization, saddle, args=(target,))
    assert (verdict.outcome, verdict.index, verdict.nullity, verdict.counts_are_bounds) == (
        Outcome.STRICT_SADDLE,
        1,
        1,
        False,
    )
    assert verdict.min_eigenvalue == pytest.approx(-1, abs=100 * float(np.finfo(dtype).eps))
    assert factorization(saddle + 0.1 * verdict.direction, target) < verdict.value
    minimum = ncj.classify(
        factorization, np.array([[3**0.5, 0], [0, 2**0.5], [0, 0], [0, 0]]), args=(target,)
    )
    assert (minimum.outcome, minimum.nullity, minimum.direction) == (Outcome.MINIMUM, 1, None)


def test_direction_at_a_degenerate_saddle_descends(dtype):
    def f(w):
        return (jnp.prod(w) - 1) ** 2 / 2

    verdict = ncj.classify(f, [0, 0, 0])
    assert (verdict.outcome, verdict.nullity) == (Outcome.DEGENERATE_SADDLE, 3)
    assert f(0.1 * verdict.direction) < 0.5


def test_symmetries_are_found_without_being_declared(dtype):
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(5, 2)), rng.normal(size=(4, 2))
    assert ncj.classify(lambda w: jnp.sum((w[0] @ w[1].T - u @ v.T) ** 2), (u, v)).nullity == 4

    sensing, signal = rng.normal(size=(24, 3, 2)) @ [1, 1j], rng.normal(size=(3, 2))

    def intensities(z):
        return jnp.abs(sensing @ (z[:, 0] + 1j * z[:, 1])) ** 2

    phases = ncj.classify(lambda z: jnp.mean((intensities(z) - intensities(signal)) ** 2), signal)
    assert (phases.outcome, phases.nullity) == (Outcome.MINIMUM, 1)

    def thomson(p):
        first, second = np.triu_indices(4, 1)
        return jnp.sum(1 / jnp.linalg.norm(p[first] - p[second], axis=1))

    tetrahedron = ncj.classify(
        thomson, [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], space=ncj.Sphere(-1)
    )
    assert (tetrahedron.outcome, tetrahedron.nullity) == (Outcome.MINIMUM, 3)


def test_sphere_has_the_riemannian_spectrum(dtype):
    eigenvalues = np.array([-3.0, 2.0, 2.5, 7.0])
    for j, point in enumerate(np.eye(4)):
        verdict = ncj.classify(lambda w: eigenvalues @ w**2 / 2, point, space=ncj.Sphere())
        assert (verdict.index, verdict.nullity) == (j, 0)
        assert verdict.min_eigenvalue == pytest.approx(
            np.delete(eigenvalues - eigenvalues[j], j).min(), rel=1e-5
        )


def test_masked_pair_potential_names_the_nan(dtype):
    def energy(p):
        distance = jnp.linalg.norm(p[:, None] - p[None], axis=-1)
        return jnp.sum(jnp.where(jnp.eye(2, dtype=bool), 0, (distance - 1) ** 2))

    verdict = ncj.classify(energy, [[0, 0], [1, 0]])
    assert verdict.reason is Reason.NAN_DERIVATIVE
    assert np.isnan(verdict.min_eigenvalue)
    assert ncj.minimize(energy, [[0, 0], [2, 0]], ncj.gd(0.1)).reason is Reason.NAN_DERIVATIVE


@pytest.mark.thorough
def test_objectives_without_a_forward_mode(dtype):
    def fit(rate):
        end = odeint(lambda y, t, rate: -rate * y, jnp.ones(()), jnp.array([0.0, 1.0]), rate)[1]
        return (end - np.exp(-1)) ** 2

    verdict = ncj.classify(fit, 1.0)
    assert verdict.reason is ISOLATED
    assert verdict.min_eigenvalue == pytest.approx(2 * np.exp(-2), rel=1e-3)


@pytest.mark.parametrize(
    "name", ["rosenbrock", "quartic", "ring", "soft saddle", "cubic", "cap", "peano", "sensing"]
)
def test_critical_points_in_any_units_of_the_parameters(name, dtype):
    f, points = CASES[name]
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    for point, right in points.items():
        for unit in (1e-6, 1e-3, 1e3, 1e6) if isinstance(right, Reason) else ():
            verdict = ncj.classify(lambda w, unit: f(*(turn @ w / unit)), unit * (point @ turn), args=(unit,))
            # Turned off the axes, the soft saddle's wells are about as shallow as float32's rounding.
            excused = (
                {Outcome.UNDECIDED, Outcome.NOT_CONVERGED}
                if (name, dtype) == ("soft saddle", np.float32)
                else set()
            )
            assert verdict.outcome in {right.outcome} | excused, (point, unit, verdict)


def test_a_tiny_cloud_of_starts_does_not_hide_a_degenerate_saddle(dtype):
    def f(w):
        return CASES["sensing"][0](*w)

    starts = ncj.normal((2,), scale=1e-5, mean=[0, 0.5**0.5])
    assert (
        ncj.run_study(f, ncj.gd(0.05), starts=starts, num_starts=100).rate("degenerate_saddle").count == 100
    )


def test_a_nearly_saturated_unit_is_no_minimum_but_a_quartic_beside_one_that_works_is():
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(12, 2)).astype("f"), rng.normal(size=12).astype("f")

    def loss(w):
        return jnp.mean((jnp.tanh(inputs @ w[:2] + w[2]) @ w[3] - labels) ** 2)

    # Where L-BFGS ended. Every unit is saturated for all but a few inputs, so the loss is on a tail.
    end = [
        [-8.2531185, 87.33281, -13.138814],
        [-1.7705275, 31.972351, 54.622715],
        [20.449635, 57.01039, -10.51653],
        [-0.23274869, 0.43122256, -0.31539392],
    ]
    verdict = ncj.classify(loss, np.float32(end), length_scale=120)
    assert verdict.outcome >= ncj.Outcome.UNDECIDED
    verdict = ncj.classify(lambda w: (w[0] - 1) ** 4 + (jnp.tanh(w[1]) - 0.5) ** 2, [1.0, np.arctanh(0.5)])
    assert (verdict.outcome, verdict.nullity) == (ncj.Outcome.MINIMUM, 1)
