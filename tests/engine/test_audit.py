"""The audit catches planted faults, and the study then gives what the vmap backend gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import nonconvex_jax as ncj
from nonconvex_jax.backends.native import scalars
from nonconvex_jax.verdicts import quick

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="plants faults in the CPU's backend")

NUM_STARTS = 200


@pytest.fixture
def plant(monkeypatch):
    """Makes the native rule for a primitive wrong. Use it on primitives that no cached kernel holds."""

    def plant(name, change):
        right = scalars.FUNCTIONS[name]
        monkeypatch.setitem(scalars.FUNCTIONS, name, lambda x: change(right(x)))

    return plant


def wells(w):
    return jnp.sum((w**2 - 1) ** 2) / 4


def bent(w):
    return jnp.sum((jnp.arcsinh(w) - 0.5) ** 2)


def study(objective, method=None, **options):
    options = {"starts": ncj.normal((2,), 0.3), "num_starts": NUM_STARTS} | options
    return ncj.run_study(objective, method or ncj.gd(0.3), **options)


def assert_moves_to_vmap(cause, *args, **options):
    with pytest.warns(RuntimeWarning, match=f"disagrees with plain JAX.*{cause}") as caught:
        audited = study(*args, **options)
    assert caught[0].filename == __file__
    assert audited.settings.backend == "vmap"
    plain = study(*args, **options | {"backend": "vmap", "checkpoint": None})
    np.testing.assert_array_equal(audited.params, plain.params)
    np.testing.assert_array_equal(audited.reason, plain.reason)
    return audited


@pytest.mark.thorough
def test_a_rule_that_is_off_by_a_thousandth_is_caught_by_every_call(plant, tmp_path):
    plant("asinh", lambda y: 1.001 * y)
    path = tmp_path / "checkpoint"
    right = assert_moves_to_vmap("the value", bent, checkpoint=path)
    np.testing.assert_allclose(right.params, np.sinh(0.5), rtol=1e-5)
    assert ncj.load(path).settings.backend == "vmap"
    assert study(bent, checkpoint=path, num_starts=NUM_STARTS + 1).settings.backend == "vmap"

    with pytest.warns(RuntimeWarning, match="the value differs"):
        assert ncj.classify(bent, right.params[0], backend="native").value < 1e-10
    with pytest.warns(RuntimeWarning, match="disagrees"):
        assert ncj.minimize(bent, [0.1, 0.2], ncj.gd(0.3), backend="native").value < 1e-10
    with pytest.warns(RuntimeWarning, match="disagrees"):
        rare = ncj.rare_rate(
            bent, ncj.gd(0.3), starts=lambda key: jax.random.normal(key, (2,)), grad_tol=1e-3, num_runs=10_000
        )
    assert rare.settings.backend == "vmap"


def test_a_fault_at_the_ends_alone_is_caught_also_in_a_pool_that_has_passed(plant, tmp_path):
    def tilted(w, far):
        return jnp.sum((w - far) ** 2 + lax.erf(w - 20)) / 2

    plant("erf", lambda y: (y > 0).where(y + 0.1, y))
    path = tmp_path / "checkpoint"
    assert study(tilted, args=(1.0,), checkpoint=path).settings.backend == "native"
    assert_moves_to_vmap("the value", tilted, ncj.gd(0.1), args=(25.0,))

    saved = path.read_bytes()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match='holds runs of the "native"'):
        patch.setattr("nonconvex_jax.engine.audit._plain_draws", lambda *args: [np.ones((len(args[-1]), 2))])
        study(tilted, args=(1.0,), checkpoint=path, num_starts=NUM_STARTS + 1)
    assert path.read_bytes() == saved


@pytest.mark.thorough
def test_a_wrong_draw_is_caught(plant):
    plant("cbrt", lambda y: -y)
    assert_moves_to_vmap(
        "drawn differently", wells, starts=lambda key: jnp.cbrt(jax.random.normal(key, (2,)))
    )


def test_a_fault_in_the_method_alone_is_caught(plant):
    @ncj.pytree
    class Tamed(ncj.Method):
        def step(self, problem, point, state):
            return point.params - 0.3 * jnp.arctanh(jnp.tanh(point.grad)), state

    plant("atanh", lambda y: 0.9 * y)
    assert_moves_to_vmap("first steps", wells, Tamed())


@pytest.mark.thorough
def test_a_fault_in_the_quick_test_alone_is_caught(monkeypatch):
    certify = quick.certify

    def faulty(problem, case):
        seen, end = certify(problem, case)
        return (seen._replace(value=seen.value + 0.01 * (problem.backend == "native"))), end

    monkeypatch.setattr(quick, "certify", faulty)
    assert_moves_to_vmap("reported value", lambda w: wells(w) + 0.125)


@pytest.mark.thorough
def test_a_program_with_no_rule_runs_on_vmap_unless_native_is_named():
    def ranked(w):
        return wells(w) + 0 * lax.top_k(w, 1)[0][0]

    def narrow(w):  # This is found only while the kernel is written.
        return wells(w) + 0 * w.astype(jnp.float16).sum()

    for objective, cause in (ranked, "top_k"), (narrow, "numbers of type float16"):
        with pytest.raises(
            ValueError, match=f'"native", which cannot take this program.*no rule for {cause}'
        ):
            study(objective, backend="native")
        found = study(objective)
        assert (found.settings.backend, found.rate("minimum").count) == ("vmap", NUM_STARTS)


def test_a_sampler_with_no_rule_is_drawn_by_vmap_for_a_native_study():
    def sampler(key):
        return lax.top_k(jax.random.uniform(key, (5,)), 2)[0]

    found = study(wells, starts=sampler)
    assert (found.settings.backend, found.rate("minimum").count) == ("native", NUM_STARTS)
    np.testing.assert_array_equal(found.start(7), sampler(jax.random.fold_in(jax.random.key(0), 7)))


ROWS = np.random.default_rng(0).normal(size=(2, 5000)).astype(np.float32)
ROUGH = {
    "terms that cancel": lambda w: jnp.mean((1e3 + w[0] * ROWS[0] + w[1] - (1e3 + ROWS[1])) ** 2),
    "a kink at the end": lambda w: jnp.sum(jnp.abs(w - 0.1)) + jnp.sum(jax.nn.relu(w) ** 1.5),
    "half precision": lambda w: jnp.sum((w.astype(jnp.bfloat16) * 3 - 1) ** 2 / 9).astype(w.dtype),
    "overflow": lambda w: jnp.sum(jnp.exp(200 * w) + jnp.log(w + 0.2) ** 6.0 + jnp.sin(1e5 * w)),
}


@pytest.mark.as_shipped
@pytest.mark.parametrize("name", ROUGH)
@pytest.mark.thorough(but=["terms that cancel", "a kink at the end", "overflow"])
def test_rounding_raises_no_alarm(name):
    for key in range(5):
        backend = "lanes" if name == "half precision" else "native"
        assert (
            study(ROUGH[name], key=key, max_steps=60, num_starts=64, backend=backend).settings.backend
            == backend
        )


def test_a_sum_of_data_that_cancels_raises_no_alarm(dtype):
    noise = np.random.default_rng(0).normal(size=(4096, 2))
    study = ncj.run_study(
        lambda w, noise: w @ w / 2 - noise.mean(0) @ w,
        ncj.gd(0.1),
        starts=ncj.normal((2,), 1e-9),
        num_starts=100,
        args=(noise - noise.mean(0),),
        backend="native",
    )
    assert study.settings.backend == "native"
