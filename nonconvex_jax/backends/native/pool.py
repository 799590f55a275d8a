"""The whole pool as one kernel: store the lanes that have ended, load new starts, take a block of steps."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from nonconvex_jax.backends.native import programs
from nonconvex_jax.backends.native.code import Code
from nonconvex_jax.backends.native.control_flow import Results
from nonconvex_jax.backends.native.memory import Memory, variable
from nonconvex_jax.backends.native.programs import Processor
from nonconvex_jax.backends.native.rows import map_rows
from nonconvex_jax.backends.native.values import INDEX, Value
from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import PyTree, take_rows

_COUNT, _MAX_BLOCKS = range(2)  # What the caller asks for.
_NEXT_ROW, _FINISHED = range(2)  # What the kernel counts.
_PAUSED_SHARE = 4  # Lanes that have paused wait until one in this many has, since serving one costs all.


def begin_pool(
    problem: Any, stepper: Any, queue: Any, processor: Processor, width: int
) -> Callable[[int], tuple[int, PyTree]]:
    """See `backends.pool`."""
    given, (inputs, item) = programs.Shared((problem, stepper)), programs.as_tables(_items(queue))
    program, shapes, structure = _compiled(given.kind, item, processor)
    assert all(len(array) >= queue.count for array in inputs)
    ends, orders = processor.tables(len(inputs[0]), shapes), np.array([queue.count, 0], INDEX)
    counts, read_counts = processor.counters(2)
    call = program.bound([*given.arrays, orders, counts, *inputs, *ends], min(width, int(queue.count)))

    def work(max_blocks: int) -> tuple[int, PyTree]:
        orders[_MAX_BLOCKS] = max_blocks
        call()
        return int(read_counts()[_FINISHED]), structure.unflatten(ends)

    return work


def recorded_blocks(problem: Any, stepper: Any, queue: Any, processor: Processor) -> Iterator[PyTree]:
    """What the queue's first run sees in each block. One lane gives the same bits as any other number."""
    item = take_rows(_items(queue), slice(1))
    run = map_rows(_first_state, (problem, stepper), item, 1, processor)
    while True:
        run, status, frames = map_rows(_next_state, (problem, stepper), (item, run), 1, processor)
        yield take_rows(jax.device_get(frames), 0)
        if np.asarray(status)[0] > Status.PAUSED:
            return


def _items(queue: Any) -> tuple[Any, ...]:
    return queue.starts, queue.ids, queue.data


def _first_state(shared: Any, item: Any) -> list[jax.Array]:
    return _words(shared[1].begin(shared[0], *item))


def _next_state(shared: Any, row: Any) -> tuple[list[jax.Array], jax.Array, PyTree]:
    (problem, stepper), (item, words) = shared, row
    structure: Any
    like, structure = jax.tree.flatten(jax.eval_shape(stepper.begin, problem, *item))
    leaves = [
        jax.random.wrap_key_data(x, impl="threefry2x32") if checks.is_key(key) else x
        for x, key in zip(words, like)
    ]
    run, frames = stepper.recorded_block(problem, stepper.resume(problem, structure.unflatten(leaves)))
    return _words(run), run.status, frames


def _words(run: PyTree) -> list[jax.Array]:
    """NumPy has no type for keys."""
    return [jax.random.key_data(leaf) if checks.is_key(leaf) else leaf for leaf in jax.tree.leaves(run)]


@programs.Cache
def _compiled(
    kind: Any, item: programs.RowType, processor: Processor
) -> tuple[programs.Program, list[Any], Any]:
    pool = Pool(processor.code(is_hot=True), kind, item.example())
    return processor.load(pool.write()), *jax.tree.flatten(pool.end_shapes)


class Pool:
    """Writes the kernel. On a GPU, each thread or team is a pool of one lane, and all share the queue."""

    def __init__(self, code: Code, kind: Any, item: tuple[Any, ...]) -> None:
        tracer, self._code = programs.Tracer(kind, code), code
        self._begin, run = tracer.trace(lambda both, *item: both[1].begin(both[0], *item), *item)
        self._block, _ = tracer.trace(lambda both, run: both[1].block(both[0], run, 1), run)
        self._resume, _ = tracer.trace(lambda both, run: both[1].resume(both[0], run), run)
        self._end, self.end_shapes = tracer.trace(lambda both, run: both[1].end(run), run)
        self._status, _ = tracer.trace(lambda _, run: run.status, run)

        ends, leaves, items = map(jax.tree.leaves, (self.end_shapes, run, item))
        orders = programs.given(code, np.zeros(2, INDEX))
        self._count, self._blocks_left = orders.read(_COUNT), variable(orders.read(_MAX_BLOCKS))
        self._counts, self._finished = programs.table(code, np.zeros(2, INDEX)), variable(self._count.like(0))
        self._has_more = variable(self._counts.add_to(_NEXT_ROW, self._count.like(0)) < self._count)
        self._queue, self._ends = ([programs.table(code, like) for like in side] for side in (items, ends))
        self._runs, self._arriving, self._leaving = (
            Results(code, x, [True] * len(x)) for x in (leaves, items, ends)
        )
        self._rows = Memory(code, INDEX, 1, True)  # For each lane, one more than its row; or zero, if empty.

    def write(self) -> Code:
        code = self._code
        with self._kept_between_calls(), code.forever() as go_on_if:
            is_held, has_more = self._is_held(), self._has_more.read()
            with self._for_lanes(is_held.where(self._statuses() > Status.PAUSED, has_more)) as lanes:
                self._refill(lanes)
            self._serve_paused()
            is_held, left = self._is_held(), self._blocks_left.read()
            go_on_if(code.any(is_held) & (left > 0))
            self._blocks_left.store(0, left - 1)
            code.scope.mask = is_held & self._statuses().eq(Status.RUNNING)
            self._runs.write(self._block(self._runs.now()))
        self._counts.add_to(_FINISHED, self._finished.read())
        return code

    @contextlib.contextmanager
    def _kept_between_calls(self) -> Iterator[None]:
        """The runs stay in the arena. That is slow on a GPU, so a call there works on a copy."""
        code, memories = self._code, [*self._runs.memories, self._rows]
        if not code.target.is_gpu:
            for memory in memories + self._arriving.memories:
                memory.persist()
            yield
            return
        lane = code.number(0, INDEX)
        pairs = [(x.lane(lane), Memory(code, x.dtype, x.size, True).persist().lane(lane)) for x in memories]
        for own, kept in pairs:
            programs.copy(own, kept)
        yield
        for own, kept in pairs:
            programs.copy(kept, own)

    def _is_held(self) -> Value:
        return self._rows.read() > 0

    def _statuses(self) -> Value:
        return self._status(self._runs.now())[0].at(())

    @contextlib.contextmanager
    def _for_lanes(self, mask: Value, is_due: Value | None = None) -> Iterator[Value]:
        with self._code.when(self._code.any(mask) if is_due is None else is_due) as scope:
            scope.mask = mask
            yield mask

    def _refill(self, mask: Value) -> None:
        self._leaving.write(self._end(self._runs.now()))
        with self._each_lane(mask) as lane:
            self._swap(lane)
        with self._for_lanes(mask & self._is_held()) as loading:
            self._runs.write(self._begin(self._arriving.now()), loading)

    @contextlib.contextmanager
    def _each_lane(self, mask: Value) -> Iterator[Value]:
        code = self._code
        if code.width == 1:
            yield code.number(0, INDEX)
            return
        waiting = variable(code.lane_bits(mask))
        with code.forever() as go_on_if:
            bits = waiting.read()
            rest = bits & (bits - 1)
            yield ((bits ^ rest) - 1).call("ctpop").astype(INDEX)
            waiting.store(0, rest)
            go_on_if(rest.ne(0))

    def _swap(self, lane: Value) -> None:
        """Store one lane's end, and fetch its next start."""
        code, own_row = self._code, self._rows.lane(lane)
        with code.when((old := own_row.read()) > 0):
            for rows, lanes in zip(self._ends, self._leaving.memories):
                programs.lane_to_row(rows, old - 1, lanes, lane)
            self._finished.store(0, self._finished.read() + 1)
        own_row.store(0, old.like(0))
        new = self._counts.add_to(_NEXT_ROW, self._has_more.read().astype(INDEX))
        self._has_more.store(0, new < self._count)
        with code.when(new < self._count):
            for rows, lanes in zip(self._queue, self._arriving.memories):
                programs.row_to_lane(lanes, lane, rows, new)
            own_row.store(0, new + 1)

    def _serve_paused(self) -> None:
        runs = self._runs.now()
        if all(new is old for new, old in zip(self._resume(runs), runs)):
            return
        is_held = self._is_held()
        is_paused = is_held & self._statuses().eq(Status.PAUSED)
        is_due = None
        if self._code.width > _PAUSED_SHARE:
            num_paused, num_held = (self._code.lane_bits(x).call("ctpop") for x in (is_paused, is_held))
            is_due = (num_paused > 0) & (_PAUSED_SHARE * num_paused >= num_held)
        with self._for_lanes(is_paused, is_due):
            self._runs.write(self._resume(self._runs.now()), is_paused)
