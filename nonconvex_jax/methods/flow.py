"""The gradient flow, followed closely enough to tell which minimum it leads to."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nonconvex_jax.core.records import pytree, select
from nonconvex_jax.linalg.vectors import norm, unit
from nonconvex_jax.methods.base import Method, Scales
from nonconvex_jax.problem import Point, Problem

_CHANGE = 0.25  # The share of itself by which the gradient may change in one step.


class FlowState(NamedTuple):
    longest: jax.Array  # The longest move allowed, for where the curvature passes through zero.
    moved: jax.Array
    grad: jax.Array


@pytree
class GradientFlow(Method):
    """Taylor's method of the second order for x' = -grad f, from one Hessian-vector product in each step."""

    name = "gradient_flow"
    _length: Any = None

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> Method:
        return self.filled(_length=scales.length)

    def init(self, problem: Problem, point: Point, key: jax.Array) -> FlowState:
        first = jnp.asarray(self._length / 256, point.params.dtype)
        return FlowState(first, first, point.grad)

    def step(self, problem: Problem, point: Point, state: FlowState) -> tuple[jax.Array, FlowState]:
        slope, down = norm(point.grad), -unit(point.grad)
        bend = problem.tangent_geometry(point.params)[2](down)
        # Where the Hessian is not finite but the gradient is, as for |x|^1.5 at 0, the gradient must do.
        rate = jnp.nan_to_num(norm(bend) / slope, nan=0, posinf=0)
        has_leapt = norm(point.grad - state.grad) > 3 * _CHANGE * norm(state.grad)
        longest = jnp.where(has_leapt, state.moved / 2, jnp.maximum(2 * state.moved, state.longest * 0.9))
        length = jnp.minimum(_CHANGE / rate, longest)
        turn = jnp.where(rate > 0, length * rate / 2 * unit(bend), 0)
        params = point.params + length * (down - turn)
        # A state that holds still lets the engine see that the run can move no more.
        is_stuck = jnp.all(params == point.params) & ((length < longest) | (slope == 0))
        return params, select(is_stuck, state, FlowState(longest, length, point.grad))
