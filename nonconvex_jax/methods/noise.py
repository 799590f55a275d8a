"""Gradient descent with Gaussian noise at every step."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import pytree
from nonconvex_jax.methods.base import Method, Scales
from nonconvex_jax.methods.guard import default_step, guarded
from nonconvex_jax.methods.kicks import default_radius
from nonconvex_jax.problem import Point, Problem


class NoiseState(NamedTuple):
    num_draws: jax.Array
    key: jax.Array


@pytree
class NoisyGD(Method):
    name = "noisy_gd"
    step_size: Any
    noise: Any
    noisy_steps: Any

    @property
    def may_hover(self) -> bool:
        return True

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> Method:
        step_size = self.step_size or default_step(scales)
        method = self.filled(step_size=step_size, noise=self.noise or default_radius(scales) / step_size)
        return guarded(method, problem, scales, unless=self.step_size)

    def init(self, problem: Problem, point: Point, key: jax.Array) -> NoiseState:
        return NoiseState(jnp.int32(0), key)

    def step(self, problem: Problem, point: Point, state: NoiseState) -> tuple[jax.Array, NoiseState]:
        def with_noise() -> jax.Array:
            key = jax.random.fold_in(state.key, state.num_draws)
            draw = jax.random.normal(key, point.grad.shape, point.grad.dtype)
            return point.grad + self.noise / math.sqrt(draw.size) * draw

        noisy = state.num_draws < self.noisy_steps
        grad = lax.cond(noisy, with_noise, lambda: point.grad)
        return point.params - self.step_size * grad, state._replace(num_draws=state.num_draws + noisy)

    def status(self, point: Point, state: NoiseState, stationary: jax.Array) -> jax.Array:
        return super().status(point, state, stationary & (state.num_draws >= self.noisy_steps))


def noisy_gd(
    step_size: float | None = None, *, noise: float | None = None, noisy_steps: int = 1000
) -> Method:
    """Gradient descent with Gaussian noise at every step, then plain steps to finish.

    The first `noisy_steps` are w <- w - step_size * (grad f(w) + xi), with xi ~ N(0, noise^2 / d) in each of
    the d coordinates. The noise keeps the gradient from vanishing, so the study's `grad_tol` applies only
    after them. New numbers compile nothing.

    Args:
        step_size: A constant step. None picks it as `gd` does.
        noise: The root mean square of |xi|. None makes it move the parameters, in each step, by a
            thousandth of the problem's length.
        noisy_steps: How many steps have noise. Keep it well under the study's `max_steps`.
    """
    return NoisyGD(
        checks.optional_positive("step_size", step_size),
        checks.optional_positive("noise", noise),
        checks.count("noisy_steps", noisy_steps, least=0),
    )
