"""The default step: constant where the objective is tame, and shortened by each run where it is not.

The last two gradients show whether a step was too long (Malitsky and Mishchenko 2020).
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nonconvex_jax.core.records import PyTree, pytree
from nonconvex_jax.methods.base import Method, Retry, Scales
from nonconvex_jax.methods.watcher import Watcher
from nonconvex_jax.problem import Point, Problem
from nonconvex_jax.problem.kinks import has_kinks

SHORTENED = "shortened_steps"
_TAME = 4  # Curvature up to this many times the typical one gets a step that never needs shortening.
_SHORT_MOVE = 0.3  # Of a typical coordinate's length. It is taken even if the gradient changes wholly.
_MAX_CHANGE = 0.75  # Of the gradient, over any longer move.
# At a kink, every step looks too long. A run whose step has shrunk to this share, and whose moves are tiny,
# goes on with moves of about `_CHATTER` short ones.
_JAMMED, _CHATTER = 1e-3, 0.02


def default_step(scales: Scales) -> float:
    """Half of 1/L: the theory needs a step under 1/L, and a sample can only underestimate L."""
    is_tame = scales.max_curvature <= _TAME * scales.typical_curvature
    return 0.5 / (scales.max_curvature if is_tame else scales.typical_curvature)


def guarded(tuned: Any, problem: Problem, scales: Scales, *, unless: Any = None) -> Method:
    """Guard a method that has a `step_size`, unless the user chose it.

    The change from one batch's gradient to the next says nothing of the step, so minibatches get no guard.
    """
    if unless is not None or problem.batches is not None:
        return tuned
    short = _SHORT_MOVE * scales.length / math.sqrt(problem.layout.size)
    chatter = _CHATTER * short if has_kinks(problem) else None
    return Guarded(tuned, tuned.step_size, short, scales.length, scales.rounding, chatter)


class GuardState(NamedTuple):
    inner: PyTree
    params: jax.Array  # Where the last step began,
    grad: jax.Array  # and the gradient there.
    share: jax.Array  # Of the method's own move, that this step took.
    num_shortened: jax.Array
    num_retries: jax.Array
    has_jammed: jax.Array | None  # If the objective has kinks.


class _LastStep(NamedTuple):
    move: jax.Array  # The largest of any coordinate.
    is_resolved: jax.Array  # It stands clear of rounding.
    stiffness: jax.Array  # The step times the curvature that it met; zero if that is negative.
    size: jax.Array  # Of the largest parameter.


@pytree
class Guarded(Watcher):
    inner: Method
    step_size: Any
    short_move: Any
    length: Any
    rounding: Any
    chatter: Any = None

    @property
    def name(self) -> str:
        return self.inner.name

    def settings(self) -> dict[str, Any]:
        return self.inner.settings()

    def init(self, problem: Problem, point: Point, key: jax.Array) -> GuardState:
        inner, none = self.inner.init(problem, point, key), jnp.int32(0)
        whole, has_jammed = (
            jnp.ones((), point.params.dtype),
            None if self.chatter is None else jnp.bool_(False),
        )
        return GuardState(inner, point.params, jnp.zeros_like(point.params), whole, none, none, has_jammed)

    def step(self, problem: Problem, point: Point, state: GuardState) -> tuple[jax.Array, GuardState]:
        last = self._last_step(point, state)
        params, inner = self.inner.step(problem, point, state.inner)
        move = jnp.where(jnp.isnan(params), 0, params - point.params)
        share = jnp.clip(state.share / jnp.maximum(last.stiffness, 0.5), jnp.finfo(move.dtype).tiny, 1)
        if (has_jammed := state.has_jammed) is not None:
            has_jammed |= (share < _JAMMED) & (last.move < self.chatter / 16)
            steady = jnp.minimum(jnp.minimum(1.05 * state.share, 1), self.chatter / jnp.max(jnp.abs(move)))
            share = jnp.where(has_jammed, steady, share)
        # A run that falls for ever may double its size at each step, and so is seen to diverge.
        share = jnp.minimum(share, (2 * self.length + last.size) / jnp.max(jnp.abs(move)))
        is_short = share < 1
        params = jnp.where(is_short | jnp.isnan(params), point.params + share * move, params)
        inner = self.inner.braked(inner, is_short)
        counts = state.num_shortened + is_short, state.num_retries
        return params, GuardState(inner, point.params, _whole(point), share, *counts, has_jammed)

    def retry(self, point: Point, state: GuardState) -> Retry:
        last = self._last_step(point, state)
        is_lost = ~jnp.isfinite(point.value + jnp.max(jnp.abs(point.grad)))
        has_leapt = (last.move > self.short_move) & (last.stiffness > _MAX_CHANGE)
        shrink = jnp.minimum(0.25, self.short_move / last.move)
        return Retry(
            last.is_resolved & (is_lost | has_leapt),
            state.params + shrink * (point.params - state.params),
            state._replace(
                inner=self.inner.braked(state.inner, jnp.bool_(True)),
                share=shrink * state.share,
                num_shortened=state.num_shortened + (state.share == 1),
                num_retries=state.num_retries + 1,
            ),
        )

    def resume(self, problem: Problem, point: Point, state: GuardState) -> tuple[jax.Array, GuardState]:
        params, state = super().resume(problem, point, state)
        return params, state._replace(params=params, grad=_whole(point))  # A kick is no step to take back.

    def counters(self, state: GuardState) -> dict[str, jax.Array]:
        counters = self.inner.counters(state.inner)
        extra = counters.get("extra_gradients", 0) + state.num_retries
        return counters | {SHORTENED: state.num_shortened, "extra_gradients": extra}

    def _last_step(self, point: Point, state: GuardState) -> _LastStep:
        moved, size = point.params - state.params, jnp.max(jnp.abs(point.params))
        move = jnp.max(jnp.abs(moved))
        is_resolved = move > 64 * jnp.maximum(self.rounding, jnp.finfo(moved.dtype).eps * size)
        # In units of the move, whose squares neither overflow nor underflow.
        scale = 1 / jnp.where(move > 0, move, self.length)
        moved, change = scale * moved, (_whole(point) - state.grad) * (state.share * self.step_size) * scale
        if point.held is not None:
            change = jnp.where(moved == 0, 0, change)
        ratio = jnp.sqrt(jnp.sum(change**2) / jnp.maximum(jnp.sum(moved**2), 1))
        # Within rounding the change is noise, which must not shorten a step that has served so far.
        counts = (jnp.sum(moved * change) > 0) & (is_resolved | (state.share < 1))
        return _LastStep(move, is_resolved, jnp.where(counts, jnp.minimum(ratio, 1e18), 0), size)


def _whole(point: Point) -> jax.Array:
    """The projected gradient jumps at an edge, however short the step."""
    return point.grad if point.held is None else point.grad + point.held
