"""One run from its start to its end, in the form that a backend's pool drives."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import pytree
from nonconvex_jax.engine import minibatches
from nonconvex_jax.engine import run as one
from nonconvex_jax.engine.clouds import Watch
from nonconvex_jax.engine.minibatches import Sampling
from nonconvex_jax.engine.source import noise_key
from nonconvex_jax.linalg.vectors import norm
from nonconvex_jax.methods import Method
from nonconvex_jax.problem import Problem
from nonconvex_jax.verdicts import Cloud, kinks

_LEAPT = 16  # Added to a stored status if one block made much of the run's journey.


class Journey(NamedTuple):
    run: one.Run
    start: jax.Array
    longest_block: jax.Array  # The largest move of any coordinate in one block.
    data: Any  # The run's own, if any.
    sampling: Sampling | None  # With minibatches.
    watch: Watch | None  # If the run may hover.
    chatter: jax.Array | None  # With kinks: its longest step in the last block, if that went to and fro.

    @property
    def status(self) -> jax.Array:
        return self.run.status


class End(NamedTuple):
    params: jax.Array
    codes: jax.Array  # Two integers, since each array costs the pool a scatter. See `decode`.
    counters: dict[str, jax.Array]
    cloud: Cloud | None
    chatter: jax.Array | None


class Frame(NamedTuple):
    """What a run sees at one step."""

    params: Any
    value: Any
    grad: Any
    num_steps: Any
    running: Any


@pytree
class Descent:
    """Implements `backends.pool.Stepper`."""

    method: Method
    stop: one.Stop
    key: jax.Array
    spreads: Any  # Of each coordinate of the starts.

    def begin(self, problem: Problem, start: jax.Array, start_id: Any, data: Any) -> Journey:
        key, has_batches = noise_key(self.key, start_id), problem.batches is not None
        run = one.begin(problem.with_data(data), self.method, start, key)
        watch = Watch.about(start, 0, 0) if has_batches or self.method.may_hover else None
        zero, sampling = jnp.zeros((), start.dtype), Sampling.first(key) if has_batches else None
        return Journey(run, start, zero, data, sampling, watch, zero if kinks.are_judged(problem) else None)

    def idle(self, problem: Problem, start: jax.Array, data: Any) -> Journey:
        shapes = jax.eval_shape(lambda: self.begin(problem, start, jnp.uint32(0), data))
        blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        run = blank.run._replace(params=start, status=jnp.int32(Status.MAX_STEPS))
        return blank._replace(run=run, start=start, data=data)

    def block(self, problem: Problem, run: Journey, unroll: int) -> Journey:
        """With minibatches a block is an epoch, so that all lanes look at all rows at the same time."""
        problem, before, data = problem.with_data(run.data), run.run, run.data
        run = run._replace(data=None)  # No loop is to carry them.
        if run.sampling is None:
            run = self._steps(problem, run, unroll)
        else:
            run = lax.while_loop(
                _is_in_epoch,
                lambda now: self._steps(problem, now, unroll),
                self._looked(problem, run),
            )
        after = one.review(self.method, self.stop, before, run.run, run.start, self.spreads)
        if run.sampling is not None:
            after = after._replace(status=minibatches.reviewed_status(after.status, run.sampling))
        return run._replace(run=after, data=data)

    def recorded_block(self, problem: Problem, run: Journey) -> tuple[Journey, Frame]:
        def step(now: tuple[one.Run, Any], _: None) -> tuple[tuple[one.Run, Any], Frame]:
            before = now[0]
            after, sampling, point = minibatches.advance(problem, self.method, self.stop, *now)
            is_refused = (after.status == Status.RUNNING) & (after.num_steps == before.num_steps)
            return (after, sampling), Frame(
                *point[:3], before.num_steps, (before.status == Status.RUNNING) & ~is_refused
            )

        problem, sampling = problem.with_data(run.data), run.sampling
        if sampling is not None:
            sampling = lax.cond(
                sampling.blocks_left > 0, lambda: run.sampling, lambda: self._looked(problem, run).sampling
            )
        # There is no review: a recording is told where to stop, and must see its last point.
        (after, sampling), frames = lax.scan(step, (run.run, sampling), length=self.method.block_steps)
        if sampling is not None:  # After a pause, `block` begins a new epoch too.
            sampling = sampling._replace(
                blocks_left=(sampling.blocks_left - 1) * (after.status == Status.RUNNING)
            )
        return run._replace(run=after, sampling=sampling), frames

    def resume(self, problem: Problem, run: Journey) -> Journey:
        if not self.method.can_pause:
            return run
        serve = functools.partial(one.resume, problem.with_data(run.data), self.method)
        return run._replace(run=lax.cond(run.status == Status.PAUSED, serve, lambda r: r, run.run))

    def end(self, run: Journey) -> End:
        last = run.run
        leapt = 4 * run.longest_block > jnp.max(jnp.abs(last.params - run.start))
        codes = jnp.stack([last.num_steps, last.status + jnp.int32(_LEAPT) * leapt])
        cloud = run.watch and run.watch.cloud(last, self.stop.max_steps, self.method.block_steps)
        return End(last.params, codes, self.method.counters(last.state), cloud, run.chatter)

    def _looked(self, problem: Problem, run: Any) -> Journey:
        return run._replace(sampling=minibatches.look(problem, self.method, self.stop, run.run, run.sampling))

    def _steps(self, problem: Problem, run: Journey, unroll: int) -> Journey:
        def step(now: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], None]:
            after, sampling, _point = minibatches.advance(problem, self.method, self.stop, *now[:2])
            strides = now[3] and _with_stride(now[3], norm(after.params - now[0].params))
            return (after, sampling, watch and watch.with_step(now[2], now[0], after), strides), None

        before, zero = run.run, jnp.zeros_like(run.longest_block)
        watch = run.watch and run.watch.before_block(before, self.stop.max_steps)
        first = before, run.sampling, watch and watch.sums, None if run.chatter is None else (zero, zero)
        (after, sampling, sums, strides), _ = lax.scan(
            step, first, length=self.method.block_steps, unroll=unroll
        )
        if strides is not None and run.chatter is not None:
            longest, path = strides
            chatter = jnp.where(path > 2 * norm(after.params - before.params), longest, 0)
            run = run._replace(chatter=jnp.where(path > 0, chatter, run.chatter))
        return run._replace(
            run=after,
            longest_block=jnp.maximum(run.longest_block, jnp.max(jnp.abs(after.params - before.params))),
            sampling=sampling and sampling._replace(blocks_left=sampling.blocks_left - 1),
            watch=watch and watch.after_block(sums, before, after),
        )


def _with_stride(strides: tuple[jax.Array, jax.Array], stride: jax.Array) -> tuple[jax.Array, jax.Array]:
    longest, path = strides
    return jnp.maximum(longest, stride), path + stride


def _is_in_epoch(run: Any) -> jax.Array:
    return (run.sampling.blocks_left > 0) & (run.status == Status.RUNNING)


def decode(codes: Any) -> dict[str, Any]:
    """Columns of a chunk, from rows of `End.codes`."""
    status = (codes[:, 1] & (_LEAPT - 1)).astype(jnp.int8)
    met_test = (status == Status.GRAD_TOL) | (status == Status.METHOD_TEST)
    return {"num_steps": codes[:, 0], "status": status, "met_test": met_test, "leapt": codes[:, 1] >= _LEAPT}
