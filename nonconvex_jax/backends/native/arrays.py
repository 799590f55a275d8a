"""An array as a rule from an index to an entry. Nothing is computed, or stored, until something reads it."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nonconvex_jax.backends.native import schedule
from nonconvex_jax.backends.native.code import Code, Scope, deepest
from nonconvex_jax.backends.native.memory import Memory, cells_of
from nonconvex_jax.backends.native.schedule import Job, Shape, Sweep, offset
from nonconvex_jax.backends.native.values import Element, Index, Pair, Place, Shifted

# Costs, in instructions for each entry, above which an array is stored and not computed again: on every turn
# of a loop, or once more by a later loop.
_WORTH_HOISTING, _WORTH_KEEPING = 3, 8
_MAX_KEPT_BYTES = 2**21
_MAX_COPIES = 96  # Of a rule in the code.
_MAX_DEPTH = 48  # Of rules that call each other. Python's stack is finite.


class Array:
    """Attributes:
    region: The outermost scope in which it has one value.
    needs: The jobs that must have run before it is read.
    memory: Where it is, once it is stored.
    factors: The two arrays that it is the product of, if it is one.
    """

    def __init__(
        self,
        shape: Shape,
        dtype: Any,
        rule: Callable[[Index], Element],
        sources: Sequence["Array"],
        cost: int = 0,
        region: Scope | None = None,
        code: Code | None = None,
    ) -> None:
        """`cost` is the rule's own. One that costs nothing is a view, and leaves storing to its sources."""
        self.shape, self.dtype = tuple(shape), dtype
        self.code: Code = code or sources[0].code
        self.region: Scope = deepest(region or self.code.root, *(source.region for source in sources))
        self.varying: bool = any(source.varying for source in sources)
        self.needs: frozenset[Job] = frozenset().union(*(source.needs for source in sources))
        self.memory: Memory | None = None
        self.factors: tuple[Array, Array] | None = None
        self._rule, self._sources, self._cost = rule, sources, cost
        self._depth: int = 1 + max((source._depth for source in sources), default=0)
        self._known: dict[Index, Element] = {}
        self._visits: dict[tuple[Any, ...], list[Index]] = {}  # Its indices, by their bases.

    @classmethod
    def in_memory(cls, shape: Shape, memory: Memory, region: Scope, job: Job | None = None) -> "Array":
        """What the memory holds throughout that region, after the job."""
        array = cls(shape, memory.dtype, NotImplemented, (), region=region, code=memory.code)
        array.memory, array.varying, array.needs = memory, memory.varying, frozenset([job] if job else [])
        return array

    @classmethod
    def constant(cls, code: Code, numbers: np.ndarray, dtype: Any) -> "Array":
        """Keys are given by their words."""
        kind, count = cells_of(dtype)
        cells = np.ascontiguousarray(numbers).reshape(-1).view(kind).reshape(-1, count)
        shape = numbers.shape if numbers.dtype == dtype else numbers.shape[:-1]
        if len(cells) and cells.tobytes() == cells[0].tobytes() * len(cells):
            entry = [code.number(cell, kind) for cell in cells[0]]
            return cls(shape, dtype, lambda _: entry[0] if count == 1 else Pair(*entry), (), code=code)
        return cls.in_memory(
            shape, Memory(code, dtype, len(cells), False, code.argument(cells, cells.nbytes)), code.root
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, index: Index) -> Element:
        if index not in self._known:
            if self.memory is None and self._cost and any(type(place) is Shifted for place in index):
                self._consider_storing(index)
            if self.memory is None:
                self._known[index] = self._rule(index)
            else:
                self._known[index] = self.memory.load(offset(index, self.shape), self.region)
        return self._known[index]

    def at_computed(self, index: Index) -> Element:
        """For an index that no loop steps through in order, which would share no work with its neighbours."""
        places = [place.base for place in index if isinstance(place, Shifted)]
        if any(place.varying for place in places) or (places and self.costs_over(_WORTH_HOISTING)):
            self.stored()
        return self.at(index)

    def stored(self) -> Memory:
        """Call it while reading, when its needs have been met."""
        if self.memory is None:
            memory = self.blank()
            if not self._store_from_an_earlier_loop(memory):
                with self.code.at(self.region):
                    self.fill(memory)
            self.memory = memory
        return self.memory

    def blank(self) -> Memory:
        return Memory(self.code, self.dtype, self.size, self.varying)

    def fill(self, memory: Memory) -> None:
        with schedule.every_index(self.code, self.shape) as indices:
            for index in indices:
                memory.store(offset(index, self.shape), self._known.get(index) or self._rule(index))

    def computed(self) -> "Array":
        """The same array, stored by a job of its own before anything reads it."""
        array = swept(self.shape, self.dtype, (), lambda _, index, __: self.at(index), [self])
        array.factors = self.factors
        return array

    def shallow(self) -> "Array":
        return self if self._depth < _MAX_DEPTH else self.computed()

    def costs_over(self, limit: int) -> bool:
        waiting, seen = [self], set()
        while waiting and limit >= 0:
            array = waiting.pop()
            if array not in seen:
                seen.add(array)
                limit -= 1 if array.memory else array._cost
                waiting += () if array.memory else array._sources
        return limit < 0

    def _consider_storing(self, index: Index) -> None:
        bases = tuple(place.base if type(place) is Shifted else None for place in index)
        if bases in self._visits:
            self._visits[bases].append(index)
            if len(self._known) > _MAX_COPIES and self.costs_over(_WORTH_KEEPING):
                self.stored()
            return
        if self._is_repeated(filter(None, bases)) and self.costs_over(_WORTH_HOISTING):
            self.stored()
        elif self._visits and self.costs_over(_WORTH_KEEPING):
            memory = self.blank()
            if memory.num_bytes <= _MAX_KEPT_BYTES and self._store_from_an_earlier_loop(memory):
                self.memory = memory
        self._visits[bases] = [index]

    def _is_repeated(self, bases: Iterable[Any]) -> bool:
        """Whether some loop around the place where this entry would be computed has no say in it."""
        scope, uses = self.region, 0
        for base in bases:
            scope, uses = deepest(scope, base.scope), uses | base.uses
        while scope.depth > self.region.depth and (uses & scope.bit or not scope.repeats):
            scope = scope.parent
        return scope.depth > self.region.depth

    def _store_from_an_earlier_loop(self, memory: Memory) -> bool:
        """If a finished loop computed every entry, add stores to it."""
        for bases, indices in self._visits.items():
            indices = [index for index in indices if index in self._known]
            if schedule.covers(self.code, self.region, self.shape, bases, indices):
                schedule.store_afterwards(
                    memory, self.shape, {index: self._known[index] for index in indices}
                )
                return True
        return False


def swept(
    shape: Shape, dtype: Any, over: Shape, add_term: Any, sources: Sequence[Array], **options: Any
) -> Array:
    """The result of a `Sweep`."""
    region = deepest(*(source.region for source in sources))
    memory = Memory(sources[0].code, dtype, math.prod(shape), any(source.varying for source in sources))
    return Array.in_memory(
        shape, memory, region, Sweep(region, needs_of(sources), memory, shape, over, add_term, **options)
    )


def needs_of(arrays: Iterable[Array]) -> frozenset[Job]:
    return frozenset().union(*(array.needs for array in arrays))


def assign(targets: Sequence[Memory], sources: Sequence[Array], mask: Any = None) -> None:
    """Overwrite memory here, in the mask's lanes, with arrays that may be computed from what it holds."""
    schedule.run(needs_of(sources))
    if mask is not None and mask.code.width == 1:  # A lane that is alone would not have come here.
        mask = None
    by_shape: dict[Shape, list[tuple[Memory, Array]]] = {}
    for target, source in zip(targets, sources, strict=True):
        if source.memory is not target:
            by_shape.setdefault(source.shape, []).append((target, source))
    # All is computed before anything is stored. Arrays without loops go first, and wait in registers.
    computed: list[tuple[Memory, Shape, dict[Index, Element], list[Place], int]] = []
    for shape in sorted(by_shape, key=lambda shape: any(schedule.looped_axes(shape))):
        code, pairs = targets[0].code, by_shape[shape]
        here, firsts = code.scope, [len(target.reads) for target, _ in pairs]
        with schedule.every_index(code, shape) as indices:
            nest, found = code.scope.inside(here), [{i: x.at(i) for i in indices} for _, x in pairs]
        for (target, _), first, entries in zip(pairs, firsts, found):
            in_nest = [place for place, scope in target.reads[first:] if scope.inside(here) is nest]
            computed.append((target, shape, entries, in_nest, len(target.reads)))
    delayed = []
    for target, shape, entries, in_nest, later in computed:
        if schedule.is_safe_in_place(shape, entries, in_nest + [place for place, _ in target.reads[later:]]):
            schedule.store_afterwards(target, shape, entries, mask)
        else:
            spare = Memory(target.code, target.dtype, target.size, target.varying)
            schedule.store_afterwards(spare, shape, entries)
            delayed.append((target, Array.in_memory(shape, spare, target.code.scope)))
    if delayed:
        assign([target for target, _ in delayed], [spare for _, spare in delayed], mask)
