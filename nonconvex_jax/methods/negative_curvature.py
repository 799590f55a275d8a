"""Negative-curvature descent, after the dynamic method of Curtis and Robinson."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import pytree
from nonconvex_jax.linalg.vectors import norm
from nonconvex_jax.methods.base import Method, Scales
from nonconvex_jax.methods.line_search import Search, armijo_trial, backtrack, grown, long_step
from nonconvex_jax.methods.second_order import ProbeState, SecondOrder
from nonconvex_jax.problem import Point, Problem


class Estimates(NamedTuple):
    step_size: jax.Array  # 1/L.
    rho: jax.Array


@pytree
class NegativeCurvatureDescent(SecondOrder):
    name = "negative_curvature_descent"
    step_size: Any = None
    probe_every: Any = None

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> Method:
        return super().tuned(problem, scales, grad_tol).filled(step_size=long_step(problem, scales))

    def first_knobs(self, dtype: Any) -> Estimates:
        return Estimates(jnp.asarray(self.step_size, dtype), jnp.asarray(self.hessian_lipschitz, dtype))

    def probe_is_due(self, state: ProbeState) -> jax.Array:
        return state.age >= self.probe_every

    def search(self, problem: Problem, point: Point, state: ProbeState) -> Search:
        bend, slope = state.bend, norm(point.grad)

        def bends(estimates: Estimates) -> jax.Array:
            """Whether the curvature step promises more than the gradient step."""
            length, fall = bend.cubic_step(point.grad, estimates.rho)
            return (bend.curvature < 0) & (length * fall >= estimates.step_size * slope * slope / 2)

        def propose(estimates: Estimates) -> tuple[jax.Array, jax.Array]:
            length, fall = bend.cubic_step(point.grad, estimates.rho)
            trial, gradient_fall = armijo_trial(problem, point, estimates.step_size, 0.5)
            chosen = bends(estimates)
            trial = jnp.where(chosen, point.params + length * bend.direction, trial)
            return trial, jnp.where(chosen, fall, gradient_fall)

        def rescaled(old: Estimates, factor: float) -> Estimates:
            """The estimate behind the chosen step, changed to make that step longer by about this factor."""
            chosen = bends(old)
            step_size = jnp.where(chosen, old.step_size, grown(old.step_size, factor))
            return Estimates(step_size, jnp.where(chosen, old.rho / factor, old.rho))

        search = backtrack(
            problem,
            point,
            propose,
            lambda old: rescaled(old, 0.5),
            state.knobs,
            state.costs,
            self._value_scale,
        )
        return search._replace(knobs=rescaled(search.knobs, 2.0))


def negative_curvature_descent(
    step_size: float | None = None,
    *,
    hessian_lipschitz: float | None = None,
    grad_tol: float | None = None,
    curvature_tol: float | None = None,
    probe_every: int = 200,
) -> Method:
    """Gradient steps, and steps along the lowest eigenvector where those promise more.

    With estimates of the Lipschitz constants L and rho, it tries whichever step guarantees the larger fall.
    An estimate doubles when its step falls short, and halves when it succeeds. Lanczos looks for negative
    curvature at each small gradient; the run stops when none is found. New numbers compile nothing.

    Args:
        step_size: The first estimate of 1/L. None picks it as `armijo_gd` does.
        hessian_lipschitz: The first estimate of rho. None picks the curvature at a typical end point, over
            the problem's length.
        grad_tol: The gradient norm that counts as small. By default the study's `grad_tol` or, with none,
            one just above rounding.
        curvature_tol: The run stops with no eigenvalue below minus this. None picks the curvature at a
            typical end point, times the square root of the float width's epsilon.
        probe_every: Lanczos also runs after this many steps without it. 1 weighs both steps every time.
    """
    return NegativeCurvatureDescent(
        grad_tol=checks.optional_positive("grad_tol", grad_tol),
        curvature_tol=checks.optional_positive("curvature_tol", curvature_tol),
        hessian_lipschitz=checks.optional_positive("hessian_lipschitz", hessian_lipschitz),
        step_size=checks.optional_positive("step_size", step_size),
        probe_every=checks.count("probe_every", probe_every),
    )
