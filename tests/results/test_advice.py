"""Each piece of advice is given where it fits, and following it makes the runs converge."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nonconvex_jax as ncj

ROUND, SCALED = np.array([[1.0, 0.2], [0.2, 0.5]]), np.array([[1.0, 1e-3], [1e-3, 1e-5]])
NARROW = np.array([[1.0, 0.99995], [0.99995, 1.0]])
LBFGS = optax.lbfgs()


def bowl(w, hessian):
    return jnp.sqrt(1 + w @ hessian @ w)  # A long step cycles on this, where it would blow up on a quadratic.


def study(method, hessian=ROUND, objective=bowl, **options):
    return ncj.run_study(
        objective, method, starts=ncj.normal((2,)), num_starts=32, args=(hessian,), **options
    )


def assert_converges(*arguments, **options):
    found = study(*arguments, **options)
    assert found.rate("minimum").count == 32 and "Many runs" not in str(found), found


def sgd(rate):
    return ncj.from_optax(optax.sgd, learning_rate=rate)


@pytest.mark.parametrize(("build", "step"), [(ncj.gd, "step_size"), (sgd, "the learning rate")])
def test_steps_that_are_too_short_or_too_long(build, step):
    assert f"still falling: raise max_steps, or {step}." in str(study(build(1e-3), max_steps=500))
    assert_converges(build(1e-3), max_steps=50_000)
    assert_converges(build(0.1), max_steps=500)
    assert f"oscillate: lower {step}, or let it decay." in str(study(build(3.0)))
    assert_converges(build(0.5))


def test_a_decaying_step_ends_an_oscillation():
    assert_converges(ncj.decaying_gd(3.0))


def test_conditioning_is_told_from_scaling(tmp_path):
    narrow = study(None, NARROW, max_steps=1000)
    assert "narrow valley: use optax.lbfgs()" in str(narrow)
    assert_converges(LBFGS, NARROW, max_steps=1000)
    assert "badly scaled: rescale them" in str(study(None, SCALED, max_steps=1000))
    assert_converges(None, SCALED / np.sqrt(np.outer(*[np.diag(SCALED)] * 2)), max_steps=1000)

    summary = study(None, NARROW, max_steps=1000, keep="summary")
    for result in (narrow, summary):
        result.save(tmp_path / "saved.npz")
        assert str(ncj.load(tmp_path / "saved.npz")) == str(narrow)


def test_a_default_step_is_not_the_users_to_change():
    assert "still falling: raise max_steps." in str(study(None, max_steps=1))


def test_runs_that_met_a_loose_tolerance_are_not_told_to_take_more_steps():
    gentle = 1e-3 * ROUND
    assert "They met grad_tol on a gentle slope: lower it." in str(study(None, gentle, grad_tol=1e-2))
    assert_converges(None, gentle, grad_tol=1e-6)


def test_runs_that_diverge():
    def quadratic(w, hessian):
        return w @ hessian @ w

    assert "Many runs diverged. Lower step_size, or use gd()" in str(study(ncj.gd(3.0), objective=quadratic))
    assert_converges(None, objective=quadratic)
    assert "diverged. The objective may have no lower bound" in str(study(None, -ROUND, objective=quadratic))


@pytest.mark.parametrize("keep", ["all", "summary"])
def test_runs_that_were_lost_at_their_starts_are_not_blamed_on_the_step(keep, tmp_path):
    missing = study(ncj.gd(0.1), np.where(ROUND < 0.3, np.nan, ROUND), keep=keep)
    assert "its data hold NaN or infinite numbers" in str(missing) and "Lower step_size" not in str(missing)
    missing.save(tmp_path / "saved.npz")
    assert str(ncj.load(tmp_path / "saved.npz")) == str(missing)
    negative_root = study(ncj.gd(0.1), -1e6 * ROUND, keep=keep)
    assert "not finite at their starts: start where both are" in str(negative_root)


def test_runs_on_a_tail():
    def separable(w, penalty):
        return jnp.exp(-w[0]) + w[1] ** 2 + penalty * w @ w

    assert "add a penalty on the parameters" in str(study(ncj.gd(0.2), 0.0, separable))
    assert_converges(ncj.gd(0.2), 0.01, separable)


def test_the_report_gives_quantiles_of_the_ends():
    found = study(ncj.gd(1e-3), max_steps=500)
    for name, precision in (("value", 5e-4), ("grad_norm", 5e-2)):
        shown = list(found.summary()["quantiles"][name].values())
        exact = np.quantile(getattr(found, name), [0, 0.25, 0.5, 0.75, 1], method="nearest")
        np.testing.assert_allclose(shown, exact, rtol=precision)
    assert f"{found.value.max():.4g}" in str(found)


@pytest.mark.parametrize(
    ("optimizer", "name"),
    [
        (optax.adam(1e-2), "optax.adam(learning_rate=0.01)"),
        (optax.nadam(1e-2), "optax.nadam(learning_rate=0.01)"),
        (optax.sgd(0.1, momentum=0.9), "optax.sgd(learning_rate=0.1, momentum=0.9)"),
        (LBFGS, "optax.lbfgs()"),
        (
            optax.chain(optax.clip(1.0), optax.sgd(0.1)),
            "optax.chain(clip(max_delta=1), scale(step_size=-0.1))",
        ),
        (
            optax.GradientTransformation(lambda params: (), lambda grads, state, params: (grads, state)),
            "an optax optimizer",
        ),
    ],
)
def test_optax_optimizers_are_named_where_that_can_be_known(optimizer, name):
    assert ncj.methods.as_method(optimizer).describe() == name
