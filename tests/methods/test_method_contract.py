"""What every method must do. One objective and shape throughout, so that the judge compiles once."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from methods.driving import KnownScales, problem_for, wells

import nonconvex_jax as ncj
from nonconvex_jax.engine import run as one

pytestmark = pytest.mark.usefixtures("a_backend_for_each_case")

PULLS = np.array([1.0, 0.5, -1.0])
LIKE = {"pair": np.zeros(2), "rest": ({"last": np.zeros(())},)}
# The squares of the coordinates at a minimum. On the sphere they are the pulls less 1/4, where positive.
SQUARES = {None: [1, 0.5, 0], ncj.Sphere(): [0.75, 0.25, 0]}


def objective(params, scale):
    w = jnp.append(params["pair"], params["rest"][0]["last"])
    return scale * jnp.sum(w**4 / 4 - PULLS.astype(w.dtype) * w**2 / 2)


def perturbed_sgd(learning_rate, radius):
    return ncj.perturbed(optax.sgd(learning_rate), radius=radius, grad_tol=1e-5, min_decrease=1e-5)


def warm_up(top):
    return lambda k: (top * (k + 1) / (k + 9))[0]  # An array that it closes over is traced.


LBFGS = optax.lbfgs()

# Each method for f times `scale`, and with its numbers changed by `change`.
BUILDERS = {
    "gd": lambda scale, change: ncj.gd(),
    "constant_gd": lambda scale, change: ncj.gd((0.04 if change else 0.03) / scale),
    "decaying_gd": lambda scale, change: ncj.decaying_gd(power=0.1 if change else 0.2),
    "armijo_gd": lambda scale, change: ncj.armijo_gd(shrink=0.3 if change else 0.5),
    "noisy_gd": lambda scale, change: ncj.noisy_gd(noisy_steps=change and 200 or 1000),
    "perturbed_gd": lambda scale, change: ncj.perturbed_gd(radius=change and 0.01, wait=change and 900),
    "theorem_pgd": lambda scale, change: ncj.theorem_pgd(
        lipschitz=8 * scale,
        hessian_lipschitz=9 * scale,
        eps=(change or 2) * scale / 1e3,
        delta=0.1,
        gap=scale,
    ),
    "perturbed_agd": lambda scale, change: ncj.perturbed_agd(friction=change and 0.1),
    "negative_curvature_descent": lambda scale, change: ncj.negative_curvature_descent(
        probe_every=change or 200
    ),
    "newton_cg": lambda scale, change: ncj.newton_cg(max_move=change and 0.3, max_cg_steps=change and 5),
    "schedule": lambda scale, change: ncj.gd(warm_up(np.array([(0.1 if change else 0.2) / scale]))),
    "optax_momentum": lambda scale, change: ncj.from_optax(
        optax.sgd, learning_rate=0.05 / scale, momentum=0.6 if change else 0.5
    ),
    "optax_perturbed": lambda scale, change: ncj.from_optax(
        perturbed_sgd, learning_rate=0.1, radius=0.02 if change else 0.01
    ),
    "optax_lbfgs": lambda scale, change: LBFGS,
}
ESCAPING = {
    "noisy_gd", "perturbed_gd", "theorem_pgd", "perturbed_agd", "negative_curvature_descent", "newton_cg",
    "optax_perturbed",
}  # fmt: skip


def study(name, space, scale=1.0, change=None, second=0.4, **options):
    starts = ncj.normal(LIKE, {"pair": np.array([0.4, second]), "rest": ({"last": 0.4},)})
    options = {"num_starts": 48, "num_lanes": 16, "max_steps": 50_000} | options
    return ncj.run_study(
        objective, BUILDERS[name](scale, change), starts=starts, args=(scale,), space=space, **options
    )


def flat(result):
    return np.column_stack(jax.tree.leaves(result.params))


def assert_all_at_minima(result, space):
    assert result.rate("minimum").count == result.num_starts, result
    # Far closer than to any other critical point, where some square differs by 1/4 or more.
    np.testing.assert_allclose(flat(result) ** 2, np.tile(SQUARES[space], (result.num_starts, 1)), atol=2e-3)
    assert not result.mask(result.status == ncj.Status.MAX_STEPS).any()


@pytest.fixture(params=[(ncj.Sphere(), "float32"), (None, "float64")], ids=["sphere-32", "euclidean-64"])
def space(request):
    with jax.enable_x64(request.param[1] == "float64"):
        yield request.param[0]


def test_every_method_of_the_catalogue_is_under_contract():
    assert set(ncj.methods.CATALOGUE) <= {
        *BUILDERS,
        "saddle_search",
    }  # It seeks no minima: see test_saddles.py.
    assert all(getattr(ncj, name) is build for name, build in ncj.methods.CATALOGUE.items())


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.thorough(but=[*(f"euclidean-64-{name}" for name in BUILDERS), "sphere-32-gd"])
def test_contract(name, space, compilations):
    if name == "theorem_pgd" and space is not None:
        with pytest.raises(ValueError, match="work in float64"):
            study(name, space)
        with jax.enable_x64(True):
            assert_all_at_minima(study(name, space, second=0.0), space)
        return

    first = study(name, space)
    assert_all_at_minima(first, space)
    assert jax.tree.structure(first.params) == jax.tree.structure(LIKE)
    assert flat(first).dtype == jnp.zeros(()).dtype
    if space is not None:
        np.testing.assert_allclose(np.linalg.norm(flat(first), axis=1), 1, atol=4 * np.finfo(np.float32).eps)

    compilations.clear()
    assert_all_at_minima(study(name, space, change=1, key=1, max_steps=60_000), space)
    if name not in ("optax_perturbed", "optax_lbfgs"):  # Those hold fixed tolerances.
        for scale in (2.0**-20, 2.0**20):  # Powers of two change no rounding.
            scaled = study(name, space, scale=scale)
            np.testing.assert_array_equal(scaled.num_steps, first.num_steps)
            np.testing.assert_allclose(flat(scaled), flat(first), atol=1e-6)
    assert compilations == []

    if name in ESCAPING:  # Starts whose second coordinate is 0 lie on the stable manifold of a saddle.
        assert_all_at_minima(study(name, space, second=0.0), space)

    if space is None:
        other = study(name, space, num_lanes=5)
        np.testing.assert_array_equal(other.outcome, first.outcome)
        np.testing.assert_allclose(flat(other), flat(first), atol=1e-6)  # The same one of the four minima.


@pytest.mark.parametrize("name", [name for name in BUILDERS if name != "theorem_pgd"])
def test_float32_parameters_stay_float32_under_x64(name, float64):
    start = np.ones(3, np.float32)
    problem = problem_for(wells, start)
    method = ncj.methods.as_method(BUILDERS[name](1.0, None)).tuned(problem, KnownScales(), None)
    stop = one.Stop.make(None, 10, True, 1.0, np.float32)

    def after_each_call(method):
        run = one.begin(problem, method, start, jax.random.key(0))
        return run, one.advance(problem, method, stop, run)[0], one.resume(problem, method, run)

    begun, *later = (
        [leaf.dtype for leaf in jax.tree.leaves(run)] for run in jax.eval_shape(after_each_call, method)
    )
    assert begun[0] == np.float32 and later == [begun, begun]


class Metered:
    """A problem that counts what is really evaluated."""

    def __init__(self, problem):
        self.problem, self.counts = problem, {"values": 0, "gradients": 0, "hvps": 0}

    def __getattr__(self, name):
        return getattr(self.problem, name)

    def counted(self, name, function, x):
        jax.debug.callback(lambda: self.counts.update({name: self.counts[name] + 1}))
        return function(x)

    def value(self, x):
        return self.counted("values", self.problem.value, x)

    def evaluate(self, x):
        return self.counted("gradients", self.problem.evaluate, x)

    def linearize(self, x):
        point, product = self.problem.linearize(x)
        return point, functools.partial(self.counted, "hvps", product)

    def smooth_at(self, x):
        return self

    def tangent_geometry(self, x):
        return type(self.problem).tangent_geometry(self, x)


@pytest.mark.parametrize(
    "method",
    [
        ncj.armijo_gd(),
        ncj.perturbed_agd(0.05, jump=0.3),
        ncj.negative_curvature_descent(probe_every=3),
        ncj.newton_cg(),
    ],
    ids=lambda method: method.name,
)
def test_counters_agree_with_the_evaluations_made(method, float64):
    start = np.array([0.1, 1.7, -0.2])
    # The constant hides decreases in rounding, so that gradients are called on too.
    offset = 0 if method.name == "perturbed_agd" else 1e14
    problem = Metered(problem_for(lambda w: wells(w) + offset, start))
    method = method.tuned(problem, KnownScales(), None)
    step, resume = (jax.jit(functools.partial(call, problem)) for call in (method.step, method.resume))
    point = problem.problem.evaluate(start)
    state = method.init(problem, point, jax.random.key(0))
    for number in range(7):
        if number == 1 and hasattr(method, "curvature_tol"):
            state = resume(point, state)[1]
        params, state = step(point, state)
        point = problem.problem.evaluate(params)
    jax.effects_barrier()
    counters = method.counters(state)
    counted = [int(counters[name]) for name in ("extra_values", "extra_gradients", "hvps")]
    assert counted == list(problem.counts.values())
    assert min(counted[:2]) > 0


@pytest.mark.parametrize(
    ("optimizer", "counter"),
    [
        (LBFGS, "extra_gradients"),
        (optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20)), "extra_values"),
        (ncj.perturbed(LBFGS, grad_tol=1.0, wait=2, stop=False), "extra_gradients"),
    ],
    ids=["zoom", "backtracking", "perturbed"],
)
def test_line_searches_of_optax_are_counted(optimizer, counter, float64):
    start = np.array([0.1, 2.7, -0.2])
    problem = Metered(problem_for(wells, start))
    method = ncj.methods.as_method(optimizer).tuned(problem.problem, KnownScales(), None)
    step = jax.jit(lambda x, state: method.step(problem, problem.problem.evaluate(x), state))
    carry = start, method.init(problem, problem.problem.evaluate(start), jax.random.key(0))
    for _ in range(8):
        carry = step(*carry)
    jax.effects_barrier()
    assert method.counters(carry[1])[counter] == problem.counts["values"] > 0


@pytest.mark.parametrize(
    ("build", "settings", "message"),
    [
        (ncj.gd, {"step_size": -1}, "step_size is -1; pass"),
        (ncj.gd, {"step_size": 0.1, "lipschitz": 2}, "pass only one"),
        (ncj.gd, {"lipschitz": 0}, "lipschitz is 0"),
        (ncj.decaying_gd, {"power": -1}, "power is -1"),
        (ncj.armijo_gd, {"shrink": 1}, "shrink is 1"),
        (ncj.armijo_gd, {"grow": 0.5}, "grow is 0.5"),
        (ncj.noisy_gd, {"noisy_steps": 1.5}, "noisy_steps is 1.5"),
        (ncj.perturbed_gd, {"radius": float("nan")}, "radius is nan"),
        (ncj.perturbed_gd, {"tries": 0}, "tries is 0"),
        (ncj.perturbed_agd, {"friction": 2}, "friction is 2"),
        (ncj.negative_curvature_descent, {"probe_every": 0}, "probe_every is 0"),
        (ncj.newton_cg, {"curvature_tol": "small"}, "curvature_tol is 'small'"),
        (ncj.perturbed, {"inner": ncj.gd()}, "pass an optax optimizer"),
        (ncj.perturbed, {"inner": LBFGS, "radius": -1}, "radius is -1"),
    ],
)
def test_bad_settings_fail_at_once(build, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(**settings)
