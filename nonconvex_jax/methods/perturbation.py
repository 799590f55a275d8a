"""Perturbed gradient descent (Jin, Ge, Netrapalli, Kakade and Jordan 2017)."""

import math
from typing import Any

import jax

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import PyTree, pytree
from nonconvex_jax.methods.base import Costs, Method, Scales
from nonconvex_jax.methods.guard import default_step, guarded
from nonconvex_jax.methods.kicks import KickState, checked_kicks, default_kicks, kick_or_test, weak_curvature
from nonconvex_jax.problem import Point, Problem


@pytree
class PerturbedGD(Method):
    name = "perturbed_gd"
    step_size: Any = None
    radius: Any = None
    wait: Any = None
    grad_tol: Any = None
    min_decrease: Any = None
    tries: Any = None

    @property
    def stops_itself(self) -> bool:
        return True

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> Method:
        method = self.filled(step_size=self.step_size or default_step(scales), grad_tol=grad_tol or None)
        if None in method.settings().values():  # Or else no pilot runs are needed.
            rate = math.log1p(method.step_size * weak_curvature(scales))
            method = method.filled(**default_kicks(scales, method.step_size, rate, self.radius, self.tries))
        return guarded(method, problem, scales, unless=self.step_size)

    def threshold(self, grad_tol: float | None) -> float:
        return self.grad_tol

    def init(self, problem: Problem, point: Point, key: jax.Array) -> PyTree:
        return KickState.before_any(point.params, key)

    def step(self, problem: Problem, point: Point, state: PyTree) -> tuple[jax.Array, PyTree]:
        return point.params - self.step_size * point.grad, state.tick()

    def status(self, point: Point, state: PyTree, stationary: jax.Array) -> jax.Array:
        return state.status(stationary)

    def resume(self, problem: Problem, point: Point, state: PyTree) -> tuple[jax.Array, PyTree]:
        settings = self.radius, self.wait, self.min_decrease, self.tries
        return kick_or_test(point.params, point.value, state, *settings)

    def counters(self, state: PyTree) -> dict[str, jax.Array]:
        # The gradient that calls for a kick is not the one that the next step uses.
        return Costs.none().plus(gradients=state.num_kicks)._asdict() | {"kicks": state.num_kicks}


def perturbed_gd(
    step_size: float | None = None,
    *,
    radius: float | None = None,
    wait: int | None = None,
    grad_tol: float | None = None,
    min_decrease: float | None = None,
    tries: int | None = None,
    stop: bool = True,
) -> Method:
    """Perturbed gradient descent: a kick at each small gradient, until one fails to escape.

    At a small gradient, add a uniform point of a ball and take `wait` steps. If the value has not fallen
    by then, stop at the point before the kick (Jin, Ge, Netrapalli, Kakade and Jordan 2017). Settings left
    as None are chosen from pilot runs and shown in the report. New numbers compile nothing.

    Args:
        step_size: A constant step. None picks it as `gd` does.
        radius: The radius of the ball. By default a thousandth of the problem's length, if rounding allows.
        wait: The steps between a kick and its test. By default, all tries together grow a kick by e^16 along
            a curvature of a tenth of the largest, in at most 2,000 steps.
        grad_tol: The gradient norm that calls for a kick. By default the study's `grad_tol`, if it has one.
        min_decrease: The fall in value that counts as an escape. By default, what that curvature gives over
            one radius. Where a large constant in f hides it, an escape is a move of over four radii.
        tries: The kicks in a row, `wait` steps apart, that must fail before the run stops. The paper has 1,
            which is the default if `wait` is given. Otherwise float32 gets several, because rounding can
            hold one kick at a saddle.
        stop: False keeps kicking until `max_steps`.
    """
    kicks = checked_kicks(radius, wait, grad_tol, min_decrease, tries, stop)
    return PerturbedGD(checks.optional_positive("step_size", step_size), **kicks)
