"""Loops over arrays: which axes are unrolled, which sums share a pass, and in what order jobs run.

The order in which a sum adds its terms depends on shapes and the team, so no bit depends on the width.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nonconvex_jax.backends.native import teams
from nonconvex_jax.backends.native.code import SHORT, Code, Scope, deepest
from nonconvex_jax.backends.native.memory import Memory
from nonconvex_jax.backends.native.values import Element, Index, Place, Shifted, Value, each_part

Shape = tuple[int, ...]

_MAX_UNROLLED_AXIS, _MAX_UNROLLED = 8, 12  # Entries of a larger one.
_SUM_BLOCK = 128  # A longer sum is one of partial sums, so that its rounding error grows slowly.

_job_numbers = itertools.count()


def offset(index: Index, shape: Shape) -> Place:
    total, stride = 0, 1
    for place, extent in zip(index[::-1], shape[::-1]):
        total, stride = place * stride + total, stride * extent
    return total


@functools.lru_cache(maxsize=4096)
def looped_axes(shape: Shape) -> tuple[bool, ...]:
    """The shortest axes are unrolled."""
    if math.prod(shape) <= SHORT and 0 not in shape:
        return (False,) * len(shape)
    is_looped, unrolled = [True] * len(shape), 1
    for axis in sorted(range(len(shape)), key=shape.__getitem__):
        if shape[axis] <= _MAX_UNROLLED_AXIS and unrolled * shape[axis] <= _MAX_UNROLLED:
            is_looped[axis], unrolled = False, unrolled * max(shape[axis], 1)
    return tuple(is_looped)


def num_unrolled(shape: Shape) -> int:
    return math.prod(extent for extent, is_looped in zip(shape, looped_axes(shape)) if not is_looped)


class _Axis(NamedTuple):
    """A loop over all of an axis, `tile` entries at a time, in a nest that is written in `region`."""

    region: Scope
    extent: int
    tile: int


@contextlib.contextmanager
def _over_axes(
    code: Code, region: Scope, extents: Shape, tiles: Sequence[int] = (), group: int | None = 1
) -> Iterator[list[list[Place]]]:
    """Yields the places of one turn along each axis. With a `group`, a team divides the turns."""
    axes = [_Axis(region, *pair) for pair in zip(extents, tiles or itertools.repeat(1))]
    with contextlib.ExitStack() as loops:
        if code.team > 1 and group and axes:
            turns = loops.enter_context(teams.dealt(code, [-(-n // tile) for _, n, tile in axes], group))
            counters = [turn * axis.tile for turn, axis in zip(turns, axes)]
        else:
            counters = [loops.enter_context(code.loop(0, n, tile)) for _, n, tile in axes]
        yield list(map(_places, counters, axes))


def _places(counter: Value, axis: _Axis) -> list[Place]:
    is_ragged = axis.extent % axis.tile  # Then the last tile overlaps the one before.
    first = counter.at_most(axis.extent - axis.tile) if is_ragged else counter
    counter.code.sweeps[first] = axis
    return [Shifted(first, i) for i in range(axis.tile)]


def _indices(shape: Shape, is_looped: Sequence[bool], counters: Sequence[list[Place]]) -> list[Index]:
    each = iter(counters)
    return list(itertools.product(*(next(each) if loops else range(n) for n, loops in zip(shape, is_looped))))


@contextlib.contextmanager
def every_index(code: Code, shape: Shape) -> Iterator[list[Index]]:
    """Open the loops over a shape, whose turns may run in any order. Yields the indices of one turn."""
    is_looped = looped_axes(shape)
    with _over_axes(code, code.scope, tuple(itertools.compress(shape, is_looped))) as counters:
        yield _indices(shape, is_looped, counters)


@contextlib.contextmanager
def updates_to(memory: Memory, shape: Shape, may_collide: Sequence[bool]) -> Iterator[list[Index]]:
    """Like `every_index`, but one thread takes in order all the turns that differ only along those axes."""
    code: Any = memory.code
    region, is_looped = code.scope, looped_axes(shape)
    is_dealt = [memory.is_for_team and not collides for collides in may_collide]
    outer, inner = (
        [axis for axis, loops in enumerate(is_looped) if loops and is_dealt[axis] == wanted]
        for wanted in (True, False)
    )
    with (
        code.one_thread() if memory.is_for_team and not outer else contextlib.nullcontext(),
        _over_axes(code, region, tuple(shape[axis] for axis in outer)) as dealt,
        _over_axes(code, region, tuple(shape[axis] for axis in inner), group=None) as in_order,
    ):
        counters = dict(zip(outer + inner, dealt + in_order))
        yield _indices(shape, is_looped, [counters[axis] for axis in sorted(counters)])


def covers(code: Code, region: Scope, shape: Shape, bases: Sequence[Any], indices: list[Index]) -> bool:
    """Whether a finished nest of loops in that region took those indices over the whole shape."""
    counters = [base for base in bases if base]
    if len(set(counters)) < len(counters) or any(base.scope.is_open for base in counters):
        return False
    axes = [code.sweeps.get(base) if base else _Axis(region, n, n) for base, n in zip(bases, shape)]
    if not all(axis and axis[:2] == (region, n) for axis, n in zip(axes, shape)):
        return False
    places = ([Shifted(base, i) if base else i for i in range(axis.tile)] for base, axis in zip(bases, axes))  # type: ignore[union-attr]
    return not counters[0].scope.inside(region).is_open and set(indices) == set(itertools.product(*places))


def store_afterwards(memory: Memory, shape: Shape, entries: dict[Index, Element], mask: Any = None) -> None:
    """Store entries at the end of the loop that computed them, even a closed one; or, with no loop, here."""
    for index, entry in entries.items():
        scopes = [place.base.scope for place in index if isinstance(place, Shifted)]
        with memory.code.at(deepest(*scopes) if scopes else memory.code.scope) as scope:
            # What is hoisted out of a closed loop would land behind it.
            pin = functools.partial(Value.pinned, scope=scope)
            place = offset(
                tuple(Shifted(pin(p.base), p.offset) if isinstance(p, Shifted) else p for p in index), shape
            )
            entry = each_part(pin, entry)
            memory.store(place, entry if mask is None else mask.where(entry, memory.read(place)))


def is_safe_in_place(shape: Shape, entries: Iterable[Index], reads: list[Place]) -> bool:
    """Whether a loop that overwrites those entries reads no others, nor does anything after it."""
    return not (reads and any(looped_axes(shape))) or {offset(i, shape) for i in entries}.issuperset(reads)


class Job:
    """Code that fills memory. It is written once, in its region, when something needs that memory.

    Attributes:
        kind: Jobs of one kind are written together.
        turns: Of its loops.
    """

    def __init__(self, code: Code, region: Scope, needs: frozenset["Job"], write: Callable[[], None]) -> None:
        self.code, self.region, self.needs, self._write = code, region, needs, write
        self.number, self.is_done, self.turns = next(_job_numbers), False, 0
        self.kind: Hashable = self

    def write(self, jobs: list[Any]) -> None:
        self._write()


class Sweep(Job):
    """For each index of `shape`, a total over the indices of `over`."""

    def __init__(
        self,
        region: Scope,
        needs: frozenset[Job],
        memory: Memory,
        shape: Shape,
        over: Shape,
        add_term: Callable[[Element, Index, Index], Element],
        join: Any = None,
        first: Element = None,
        is_across: bool = False,
        is_product: bool = False,
    ) -> None:
        """`add_term(total, index, inner)` is given None for an empty total.

        Args:
            join: Combines two totals, of which `first` is the empty one.
            is_across: Whether it runs down its operand's columns. A sum along the rows would then compute
                other entries in the same turn, and gain nothing from sharing the loop.
            is_product: Whether neighbouring totals share their factors.
        """
        super().__init__(memory.code, region, needs, NotImplemented)
        self.memory, self.shape, self.over, self.add_term = memory, shape, over, add_term
        self.join, self.first, self.is_product = join, first, is_product
        is_looped = looped_axes(shape + over)
        self.kept_axes, self.summed_axes = is_looped[: len(shape)], is_looped[len(shape) :]
        self.kept = tuple(itertools.compress(shape, self.kept_axes))
        self.summed = tuple(itertools.compress(over, self.summed_axes))
        self.kind = region, self.kept, self.summed, is_across and bool(self.kept)
        self.turns = math.prod(self.kept + self.summed)
        # The threads that share each total.
        self.group = teams.group_size(self.code.team, math.prod(self.kept), math.prod(self.summed), is_across)

    def write(self, jobs: list["Sweep"]) -> None:
        with _over_axes(self.code, self.region, self.kept, self._tiles(jobs), self.group) as counters:
            cells = [(job, index) for job in jobs for index in _indices(job.shape, job.kept_axes, counters)]

            def store(totals: list[Element]) -> None:
                for (job, index), total in zip(cells, totals):
                    job.memory.store(offset(index, job.shape), total)

            if self.group == 1:
                store(self._totals(cells, []))
            else:
                sums = [(job.memory.dtype, job.join) for job, _ in cells]
                teams.join_parts(self.code, self.group, sums, lambda: self._totals(cells, []), store)

    def _tiles(self, jobs: list["Sweep"]) -> list[int]:
        """For a product, as many totals at once as the registers hold."""
        tiles, target = [1] * len(self.kept), self.code.target
        if self.summed and any(job.is_product for job in jobs):
            used = sum(job.memory.num_bytes for job in jobs) / math.prod(self.kept)
            factors = (
                max(job.memory.num_bytes / max(job.memory.size, 1) for job in jobs) + 2 * target.vector_bytes
            )
            room = min(int((target.num_registers * target.vector_bytes - factors) / max(used, 1)), 12)
            if self.code.team > 1:  # No thread is to be left idle.
                room = min(room, math.prod(self.kept) * self.group // self.code.team)
            for axis in reversed(range(len(tiles))[-2:]):
                share = math.isqrt(room) if axis == len(tiles) - 1 > 0 else room
                turns = -(-self.kept[axis] // max(share, 1))
                tiles[axis] = -(-self.kept[axis] // turns)
                room //= tiles[axis]
        return tiles

    def _totals(
        self, cells: list[tuple["Sweep", Index]], counters: list[Any], start: Any = 0, span: int = 0
    ) -> list[Element]:
        """Over the summed loops that have no counter yet. The next covers `span` entries from `start`."""
        if not self.summed:
            return self._with_terms(cells, [None] * len(cells), [])
        code, extents = (
            self.code,
            self.summed if self.group == 1 else (-(-math.prod(self.summed) // self.group),),
        )
        extent = extents[len(counters)]
        span = span or extent
        step = 1 if span <= _SUM_BLOCK else _block(span)
        totals = [Memory(code, job.memory.dtype, 1, job.memory.varying) for job, _ in cells]
        for total, (job, _) in zip(totals, cells):
            total.store(0, job.first)
        stop = extent if span == extent else (start + span).at_most(extent)
        with code.loop(start, stop, step) as counter, contextlib.ExitStack() as own_share:
            inner = [*counters, counter]
            if step == 1 and len(inner) == len(extents):
                if self.group > 1:
                    inner = own_share.enter_context(teams.terms(code, counter, self.summed, self.group))
                places = [_places(each, _Axis(self.region, n, 1)) for each, n in zip(inner, self.summed)]
                grown = self._with_terms(cells, [total.read() for total in totals], places)
            else:
                parts = (
                    self._totals(cells, inner) if step == 1 else self._totals(cells, counters, counter, step)
                )
                grown = [job.join(total.read(), part) for (job, _), total, part in zip(cells, totals, parts)]
            for total, value in zip(totals, grown):
                total.store(0, value)
        return [total.read() for total in totals]

    def _with_terms(
        self, cells: list[tuple["Sweep", Index]], totals: list[Element], counters: list[Any]
    ) -> list[Element]:
        for i, (job, index) in enumerate(cells):
            for inner in _indices(job.over, job.summed_axes, counters):
                totals[i] = job.add_term(totals[i], index, inner)
        return [job.first if total is None else total for (job, _), total in zip(cells, totals)]


def _block(span: int) -> int:
    """The largest power of half the `_SUM_BLOCK` that is less than the span."""
    step = _SUM_BLOCK // 2
    while step * _SUM_BLOCK < span:
        step *= _SUM_BLOCK // 2
    return step


def run(wanted: Iterable[Job]) -> None:
    """Write those jobs and all that they need. Long loops wait, so that more sums can share them."""
    waiting: dict[Job, int] = {}  # With the number of needs that are not met.
    users: dict[Job, list[Job]] = {}
    found = [job for job in wanted if not job.is_done]
    while found:
        if (job := found.pop()) not in waiting:
            needs = [need for need in job.needs if not need.is_done]
            waiting[job] = len(needs)
            found += needs
            for need in needs:
                users.setdefault(need, []).append(job)
    ready = [job for job, count in waiting.items() if not count]
    while ready:
        ready.sort(key=lambda job: (job.turns, job.number))
        first = ready[0]
        group = [job for job in ready if job.kind == first.kind]
        ready = [job for job in ready if job.kind != first.kind]
        with first.code.at(first.region):
            first.write(group)
        for job in group:
            job.is_done = True
            for user in users.get(job, ()):
                waiting[user] -= 1
                ready += [user] * (not waiting[user])
