"""A fixed pool of lanes that works through a queue of starts.

Under `vmap(while_loop)` every start waits for the slowest. Here lanes take blocks of masked steps; between
blocks, finished lanes are stored and refilled, and paused ones are served. Every start runs to its end.
"""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.backends import devices, native
from nonconvex_jax.backends.batching import BACKENDS
from nonconvex_jax.backends.kernels import Kernel, calling
from nonconvex_jax.backends.tiling import Tiling
from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import PyTree, join_rows, select, take_rows
from nonconvex_jax.problem import Problem

_SLICE_SECONDS = 0.2  # The host sees progress, and Ctrl-C, between slices of the work.
_FIRST_SLICE_BYTES = 2**23

# Told how many more runs have finished. It may raise, to abandon the work.
Heartbeat = Callable[[int], None]


class Stepper(Protocol):
    """A PyTree that takes one run to its end. A run is a PyTree with a `status`."""

    def begin(self, problem: Problem, start: jax.Array, start_id: jax.Array, data: Any) -> Any: ...

    def idle(self, problem: Problem, start: jax.Array, data: Any) -> Any:
        """A run that has stopped, and is harmless to evaluate."""

    def block(self, problem: Problem, run: Any, unroll: int) -> Any:
        """Take some steps. A run that is not running stays as it is."""

    def recorded_block(self, problem: Problem, run: Any) -> tuple[Any, PyTree]:
        """The same steps, and what was seen at each."""

    def resume(self, problem: Problem, run: Any) -> Any:
        """Serve a run if it has paused."""

    def end(self, run: Any) -> PyTree:
        """What to keep of a run that has stopped."""


class Queue(NamedTuple):
    """Starts to run, as the first `count` rows."""

    starts: jax.Array
    ids: jax.Array
    count: Any  # type: ignore[assignment]
    data: PyTree = None  # More rows, which a run carries along.


class _Pool(NamedTuple):
    runs: Any  # One in each lane.
    rows: jax.Array  # Each lane's row in the queue. At or past its count, the lane is empty.
    next_row: jax.Array
    ends: PyTree  # As many rows as the queue has.


def run(problem: Problem, stepper: Stepper, queue: Queue, tiling: Tiling, heartbeat: Heartbeat) -> PyTree:
    """The `end` of every run in the queue, as rows on the device."""
    work = _begin(problem, stepper, queue, tiling)
    first_bytes = _FIRST_SLICE_BYTES * (1 if devices.on_cpu() else 2**7)
    finished, max_blocks = 0, max(first_bytes // (problem.bytes_per_lane * tiling.width), 1)
    while True:
        began, before = time.perf_counter(), finished
        finished, ends = work(max_blocks)
        heartbeat(finished - before)
        if finished == queue.count:
            return ends
        growth = min(_SLICE_SECONDS / (time.perf_counter() - began), 16)
        max_blocks = int(np.clip(max_blocks * growth, 1, 2**24))


def warm_up(problem: Problem, stepper: Stepper, queue: Queue, tiling: Tiling) -> None:
    """Compile what `run` needs, and take no step."""
    _begin(problem, stepper, queue._replace(count=np.int32(0)), tiling)(0)


def record(problem: Problem, stepper: Stepper, queue: Queue, tiling: Tiling) -> PyTree:
    """What the queue's one run sees at each step of each of its blocks, as NumPy arrays."""
    if problem.backend == "native":
        processor = devices.native_processor(1, tiling.team)
        return join_rows(list(native.recorded_blocks(problem, stepper, queue, processor)))
    pool = _empty_pool(problem, stepper, queue, width=tiling.width)
    blocks: list[PyTree] = []
    while not blocks or np.asarray(pool.runs.status)[0] <= Status.PAUSED:
        pool, frames = _record_block(problem, stepper, queue, pool)
        blocks.append(jax.device_get(frames))
    return join_rows(blocks)


def _begin(
    problem: Problem, stepper: Stepper, queue: Queue, tiling: Tiling
) -> Callable[[int], tuple[int, PyTree]]:
    """A function that takes some more blocks. It returns how many runs have finished, and the ends."""
    if problem.backend == "native":
        with calling(problem, ()):
            processor = devices.native_processor(tiling.width, tiling.team)
            return native.begin_pool(problem, stepper, queue, processor, tiling.width)
    queue = jax.device_put(queue)
    pool = _empty_pool(problem, stepper, queue, width=tiling.width)

    def work(max_blocks: int) -> tuple[int, PyTree]:
        nonlocal pool
        pool, finished = _work(problem, stepper, queue, pool, np.int32(max_blocks))
        return int(finished), pool.ends

    return work


@functools.partial(Kernel, static_argnames="width")
def _empty_pool(problem: Problem, stepper: Stepper, queue: Queue, width: int) -> _Pool:
    def repeated(tree: PyTree, count: int) -> PyTree:
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), tree)

    # Idle lanes and unused rows are evaluated too. At zeros, a loop in the objective might never end.
    idle, capacity = stepper.idle(problem, *take_rows((queue.starts, queue.data), 0)), len(queue.starts)
    runs = BACKENDS[problem.backend].to_lanes(repeated(idle, width))
    return _Pool(
        runs, jnp.full(width, capacity, jnp.int32), jnp.int32(0), repeated(stepper.end(idle), capacity)
    )


@functools.partial(Kernel, donate_argnames="pool")
def _work(
    problem: Problem, stepper: Stepper, queue: Queue, pool: _Pool, max_blocks: Any
) -> tuple[_Pool, jax.Array]:
    """Take up to `max_blocks` blocks. Returns the pool, and the number of runs that have finished."""
    width, on_cpu = len(pool.rows), devices.on_cpu()
    block = BACKENDS[problem.backend].batched(lambda run: stepper.block(problem, run, 1 if on_cpu else 2))
    # A refill costs about as much as a block of the cheapest steps, so there it waits for more idle lanes.
    patience = width // (3 if problem.bytes_per_lane <= 64 else 8) if on_cpu else width // 4

    def num_finished(pool: _Pool) -> jax.Array:
        return pool.next_row - jnp.sum(pool.rows < queue.count, dtype=jnp.int32)

    def worth_going_on(state: tuple[Any, Any], next_row: jax.Array) -> jax.Array:
        status = state[0].status
        running = jnp.sum(status == Status.RUNNING)
        waiting = jnp.where(next_row < queue.count, width - running, jnp.sum(status == Status.PAUSED))
        return (state[1] > 0) & (running > 0) & (waiting <= jnp.minimum(patience, running))

    def turn(state: tuple[_Pool, Any]) -> tuple[_Pool, Any]:
        pool = _refill(problem, stepper, queue, state[0])
        runs, budget = lax.while_loop(
            functools.partial(worth_going_on, next_row=pool.next_row),
            lambda state: (block(state[0]), state[1] - 1),
            (pool.runs, state[1]),
        )
        return pool._replace(runs=runs), budget

    pool, _ = lax.while_loop(
        lambda s: (s[1] > 0) & (num_finished(s[0]) < queue.count), turn, (pool, max_blocks)
    )
    return pool, num_finished(pool)


@functools.partial(Kernel, donate_argnames="pool")
def _record_block(problem: Problem, stepper: Stepper, queue: Queue, pool: _Pool) -> tuple[_Pool, PyTree]:
    backend, pool = BACKENDS[problem.backend], _refill(problem, stepper, queue, pool)
    runs, frames = backend.batched(functools.partial(stepper.recorded_block, problem))(pool.runs)
    return pool._replace(runs=runs), jax.tree.map(lambda rows: rows[0], backend.to_rows(frames))


def _refill(problem: Problem, stepper: Stepper, queue: Queue, pool: _Pool) -> _Pool:
    """Store the lanes that have finished, load new starts into them, and serve those that have paused."""
    backend, capacity = BACKENDS[problem.backend], len(queue.starts)
    done = pool.runs.status > Status.PAUSED
    target, finished = (
        jnp.where(done, pool.rows, capacity),
        backend.to_rows(backend.batched(stepper.end)(pool.runs)),
    )
    ends = jax.tree.map(lambda rows, new: rows.at[target].set(new, mode="drop"), pool.ends, finished)

    rank = jnp.cumsum(done, dtype=jnp.int32)
    new_rows = pool.next_row + rank - 1
    loading, source = done & (new_rows < queue.count), jnp.clip(new_rows, 0, queue.count - 1)
    items = queue.starts, queue.ids, queue.data
    items = backend.to_lanes(jax.tree.map(lambda rows: rows.at[source].get(mode="promise_in_bounds"), items))

    def load(run: Any, item: Any, loading: Any) -> Any:
        return select(loading, stepper.begin(problem, *item), stepper.resume(problem, run))

    runs = backend.batched(load)(pool.runs, items, loading)
    rows = jnp.where(loading, new_rows, jnp.where(done, capacity, pool.rows))
    return _Pool(runs, rows, jnp.minimum(pool.next_row + rank[-1], queue.count), ends)
