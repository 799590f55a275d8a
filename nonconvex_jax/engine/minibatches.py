"""Steps that see a batch of rows, and a look at all rows once in each epoch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.core.codes import Status
from nonconvex_jax.engine import run as one
from nonconvex_jax.methods import Method
from nonconvex_jax.problem import Point, Problem

_STREAM = 0xFFFF_FFFF  # Folded into the key of a run's noise. No method counts this far.


class Sampling(NamedTuple):
    words: jax.Array  # The seed of the batches.
    is_stationary: jax.Array  # By all rows. It holds for the one step after a look.
    blocks_left: jax.Array  # Until the next look.
    has_moved: jax.Array  # Since that look, in any one step, by more than rounding.

    @classmethod
    def first(cls, noise_key: jax.Array) -> "Sampling":
        key, no = jax.random.fold_in(noise_key, np.uint32(_STREAM)), jnp.bool_(False)
        return cls(jax.random.bits(key, (2,), np.uint32), no, jnp.int32(0), no)


def look(problem: Problem, method: Method, stop: one.Stop, run: one.Run, sampling: Sampling) -> Sampling:
    def is_stationary() -> jax.Array:
        return jnp.sum((problem.evaluate(run.params).grad * stop.grad_scale) ** 2) <= stop.grad_limit

    assert problem.batches is not None
    return sampling._replace(
        is_stationary=lax.cond(stop.grad_limit >= 0, is_stationary, lambda: jnp.bool_(False)),
        blocks_left=jnp.int32(-(-problem.batches.steps_per_epoch // method.block_steps)),
        has_moved=jnp.bool_(False),
    )


def advance(
    problem: Problem, method: Method, stop: one.Stop, run: one.Run, sampling: Sampling | None
) -> tuple[one.Run, Sampling | None, Point]:
    """`run.advance`, on the next batch if there are any. No batch's gradient stops a run by being small."""
    if sampling is None:
        after, point = one.advance(problem, method, stop, run)
        return after, None, point
    limit = jnp.where(sampling.is_stationary, np.inf, -1).astype(run.params.dtype)
    batch = problem.on_batch(sampling.words, run.num_steps)
    after, point = one.advance(batch, method, stop._replace(grad_limit=limit), run)
    rounding = 16 * problem.layout.eps * (jnp.abs(run.params) + stop.spread)
    has_moved = sampling.has_moved | jnp.any(jnp.abs(after.params - run.params) > rounding)
    return after, sampling._replace(is_stationary=jnp.bool_(False), has_moved=has_moved), point


def reviewed_status(status: jax.Array, sampling: Sampling) -> jax.Array:
    """Another batch may move a run that has stalled, and chance may end an epoch just where it began."""
    goes_on = (status == Status.STALLED) | ((status == Status.SETTLED) & sampling.has_moved)
    return jnp.where(goes_on, jnp.int32(Status.RUNNING), status)
