"""One run: its state, a step, and when it stops."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.hints import reused
from nonconvex_jax.core.records import PyTree, select
from nonconvex_jax.methods import Method
from nonconvex_jax.problem import Point, Problem

# A run has settled when a block of steps moves no coordinate by more than this many rounding units.
_SETTLED_ULPS = 4


class Stop(NamedTuple):
    """The stopping rule, as numbers, so that changing it compiles nothing."""

    grad_scale: Any  # Gradients are multiplied by this before squaring, lest they underflow.
    grad_limit: Any  # For the scaled square. Negative: no gradient is small enough.
    max_steps: Any
    may_settle: Any
    spread: Any  # Of the starts.

    @classmethod
    def make(
        cls, grad_tol: float | None, max_steps: int, may_settle: bool, spread: float, dtype: Any
    ) -> "Stop":
        scale, limit = 1.0, -1.0
        if grad_tol is not None:
            largest = np.finfo(dtype).maxexp - 2
            exponent = np.clip(-np.frexp(grad_tol)[1], -largest, largest) if grad_tol else largest
            scale = 2.0 ** int(exponent)
            limit = min(grad_tol * scale, 1e18) ** 2
        number = np.dtype(dtype).type
        return cls(number(scale), number(limit), np.int32(max_steps), np.bool_(may_settle), number(spread))


class Run(NamedTuple):
    params: jax.Array
    state: PyTree
    num_steps: jax.Array
    status: jax.Array


def begin(problem: Problem, method: Method, params: jax.Array, key: jax.Array) -> Run:
    state = jax.tree.map(jnp.asarray, method.init(problem, problem.evaluate(params), key))
    return Run(params, state, jnp.int32(0), jnp.int32(Status.RUNNING))


def advance(problem: Problem, method: Method, stop: Stop, run: Run) -> tuple[Run, Point]:
    """Take one step, unless the run has stopped or stops here. Also returns the point that it was at."""
    point, problem = problem.at(run.params)
    squared = jnp.sum((point.grad * stop.grad_scale) ** 2)
    wanted = method.status(point, run.state, squared <= stop.grad_limit)
    status = jnp.where(
        (wanted <= Status.PAUSED) & (run.num_steps >= stop.max_steps), Status.MAX_STEPS, wanted
    )
    status = jnp.where(jnp.isnan(squared), Status.NOT_FINITE, status)
    retry = method.retry(point, run.state)
    if retry:
        status = jnp.where(retry.is_refused, Status.RUNNING, status)
    status = reused(jnp.where(run.status == Status.RUNNING, status.astype(jnp.int32), run.status))
    moving = counts = status == Status.RUNNING
    params, state = method.step(problem, point, run.state)
    if retry:
        params, state = select(retry.is_refused, (retry.params, retry.state), (params, state))
        counts = moving & ~retry.is_refused
    params, state = select(moving, (problem.nearest(params), state), (run.params, run.state))
    return Run(params, state, run.num_steps + counts, status), point


def resume(problem: Problem, method: Method, run: Run) -> Run:
    """Serve the rare event that a run has paused for."""
    params, state = method.resume(problem, problem.evaluate(run.params), run.state)
    params = jnp.where(jnp.all(params == run.params), params, problem.nearest(params))
    served = Run(params, state, run.num_steps, jnp.int32(Status.RUNNING))
    return select(run.status == Status.PAUSED, served, run)


def review(method: Method, stop: Stop, before: Run, run: Run, start: jax.Array, spreads: jax.Array) -> Run:
    """After a block of steps, stop a run that has blown up, has settled, or can move no more."""
    blown_up = (run.status == Status.RUNNING) & ~jnp.all(jnp.isfinite(run.params))
    run = run._replace(status=jnp.where(blown_up, jnp.int32(Status.NOT_FINITE), run.status))
    if method.stops_itself:
        return run
    moved = reused(jnp.abs(run.params - before.params))
    # A coordinate that tends to zero is measured against its own journey; or, with none, against the others'.
    travel = jnp.abs(run.params - start)
    shared = jnp.maximum(stop.spread, jnp.max(travel)) / np.sqrt(moved.size).item()
    floor = jnp.where((spreads == 0) & (start == 0), shared, jnp.maximum(spreads, travel))
    resolution = _SETTLED_ULPS * jnp.finfo(moved.dtype).eps * jnp.maximum(jnp.abs(run.params), floor)
    settled = stop.may_settle & jnp.all(moved <= resolution)
    same_state = jnp.bool_(True)
    for new, old in zip(jax.tree.leaves(run.state), jax.tree.leaves(before.state)):
        same_state &= jnp.all(new == old)
    # While its state changes, as in a warm-up, a motionless run may yet move; unless no steps are left.
    stalled = (jnp.max(moved) == 0) & (same_state | (run.num_steps + method.block_steps > stop.max_steps))
    status = jnp.where(settled, Status.SETTLED, jnp.where(stalled, Status.STALLED, Status.RUNNING))
    return run._replace(status=jnp.where(run.status == Status.RUNNING, status.astype(jnp.int32), run.status))
