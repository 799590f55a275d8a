"""Backtracking that keeps working when values no longer resolve a decrease, and Armijo's rule on it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import PyTree, pytree
from nonconvex_jax.linalg.vectors import dot, norm, unit
from nonconvex_jax.methods.base import Costs, Method, Scales
from nonconvex_jax.problem import Point, Problem

_MAX_TRIALS = 256


def value_scale(scales: Scales) -> float:
    """The size of the terms that a value is summed from. They set its rounding, even where they cancel."""
    return scales.end_curvature * scales.length**2


def value_rounding(value: jax.Array, scale: Any) -> jax.Array:
    """A difference in value that rounding alone could make."""
    return 8 * jnp.finfo(value.dtype).eps * (jnp.abs(value) + scale)


def long_step(problem: Problem, scales: Scales) -> float:
    """A first trial that errs on the long side. Not a power of 2 over the curvature, so never exactly 1/L."""
    return min(3 / scales.end_curvature, float(np.finfo(problem.layout.dtype).max) / 4)


def grown(step_size: jax.Array, factor: Any) -> jax.Array:
    return jnp.minimum(step_size * factor, jnp.finfo(step_size.dtype).max)


class Search(NamedTuple):
    """A search in progress, or its result."""

    params: jax.Array  # The accepted point; the point that it began at if there is none.
    knobs: PyTree
    costs: Costs
    num_trials: jax.Array
    done: jax.Array
    stuck: jax.Array  # Trials were refused until they were too short to move the parameters.


def backtrack(
    problem: Problem,
    point: Point,
    propose: Callable[[PyTree], tuple[jax.Array, jax.Array]],
    retreat: Callable[[PyTree], PyTree],
    knobs: PyTree,
    costs: Costs,
    scale: Any,
) -> Search:
    """Try points until the value falls steeply enough on the way to one.

    Args:
        propose: From the knobs, a trial point and the fall in value that it must show per unit of distance.
        retreat: The knobs to try after a refusal.
        scale: The `value_scale`.
    """
    # A run that has left the floats takes its first trial, so that the engine sees it and ends it.
    lost = ~jnp.isfinite(point.value) | ~jnp.isfinite(point.grad).all()

    def attempt(search: Search) -> Search:
        trial, slope = propose(search.knobs)
        trial = problem.within_edges(trial)
        moves = jnp.any(trial != point.params)
        surplus = point.value - problem.value(trial) - slope * norm(trial - point.params)
        doubtful = moves & (jnp.abs(surplus) <= value_rounding(point.value, scale))

        def by_gradients() -> jax.Array:
            # The trapezoid rule gives the fall with no cancellation, and exactly for a quadratic.
            # The test is strict, so that it refuses where both sides underflow.
            return dot(point.grad + problem.evaluate(trial).grad, unit(point.params - trial)) > 2 * slope

        done = lax.cond(doubtful, by_gradients, lambda: surplus >= 0) | ~moves | lost
        return Search(
            params=jnp.where(done, trial, point.params),
            knobs=jax.tree.map(lambda a, b: jnp.where(done, a, b), search.knobs, retreat(search.knobs)),
            costs=search.costs.plus(values=moves, gradients=doubtful),
            num_trials=search.num_trials + 1,
            done=done,
            stuck=~moves & (search.num_trials > 0),
        )

    first = Search(point.params, knobs, costs, jnp.int32(0), jnp.bool_(False), jnp.bool_(False))
    return lax.while_loop(lambda search: ~search.done & (search.num_trials < _MAX_TRIALS), attempt, first)


def armijo_trial(
    problem: Problem, point: Point, step_size: jax.Array, sufficient: Any
) -> tuple[jax.Array, jax.Array]:
    """A gradient step, and that share of the slope along the move that rounding leaves of it."""
    trial = problem.within_edges(point.params - step_size * point.grad)
    return trial, sufficient * dot(point.grad, unit(point.params - trial))


class ArmijoState(NamedTuple):
    step_size: jax.Array  # The next search's first trial.
    costs: Costs


@pytree
class Armijo(Method):
    name = "armijo_gd"
    step_size: Any
    sufficient: Any
    shrink: Any
    grow: Any
    _value_scale: Any = None

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> Method:
        return self.filled(step_size=long_step(problem, scales), _value_scale=value_scale(scales))

    def init(self, problem: Problem, point: Point, key: jax.Array) -> ArmijoState:
        return ArmijoState(jnp.asarray(self.step_size, point.grad.dtype), Costs.none())

    def step(self, problem: Problem, point: Point, state: ArmijoState) -> tuple[jax.Array, ArmijoState]:
        search = backtrack(
            problem,
            point,
            lambda step_size: armijo_trial(problem, point, step_size, self.sufficient),
            lambda step_size: step_size * self.shrink,
            state.step_size,
            state.costs,
            self._value_scale,
        )
        following = state.step_size if self.grow is None else grown(search.knobs, self.grow)
        # A step of zero holds the state still, from which the engine sees that the run can move no more.
        at_rest = search.stuck | jnp.all(point.grad == 0)
        return search.params, ArmijoState(jnp.where(at_rest, 0, following), search.costs)

    def counters(self, state: ArmijoState) -> dict[str, jax.Array]:
        return state.costs._asdict()


def armijo_gd(
    step_size: float | None = None,
    *,
    sufficient: float = 0.25,
    shrink: float = 0.5,
    grow: float | None = 2.0,
) -> Method:
    """Gradient descent with Armijo backtracking; it needs no Lipschitz constant.

    A step a is accepted when f(w - a g) <= f(w) - sufficient * a * |g|^2. Where rounding hides whether that
    holds, the gradients at both ends decide, so runs reach working precision in float32 too. New numbers
    compile nothing.

    Args:
        step_size: The first trial. None picks 3 over the curvature at a typical end point.
        sufficient: The share of the first-order decrease that a step must achieve. The customary 1e-4
            lets a step off a steep wall, as between two close atoms, fling the parameters far away.
        shrink: The factor on a refused step.
        grow: Each search begins at this multiple of the last accepted step. With None, each begins at
            `step_size`, as in the textbooks.
    """
    if grow is not None and checks.positive("grow", grow) < 1:
        raise ValueError(f"grow is {grow}; pass a factor of 1 or more, or None.")
    return Armijo(
        checks.optional_positive("step_size", step_size),
        checks.probability("sufficient", sufficient),
        checks.probability("shrink", shrink),
        None if grow is None else float(grow),
    )
