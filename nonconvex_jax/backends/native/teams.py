"""How the threads of a GPU share one run.

All threads of a team take the same path, and each computes the run's scalars and short arrays for itself.
They divide the turns of each loop over a longer array, and wait for each other before and after it.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nonconvex_jax.backends.native.memory import Memory
from nonconvex_jax.backends.native.values import INDEX, Code, Element, Shifted, Value, each_part

WARP = 32  # So many threads can exchange numbers with no memory.
_SECTOR = 8  # So many neighbouring numbers come from memory at once.


def group_size(team: int, num_totals: int, num_terms: int, is_across: bool) -> int:
    """How many threads share each total of a sweep."""
    if num_totals == 1 and num_terms > 8 * WARP:
        return team
    least = _SECTOR if num_terms >= 8 * _SECTOR and not is_across else 1
    wanted = min(max(team // num_totals, least), num_terms // 2, WARP, team)
    return 1 << max(wanted.bit_length() - 1, 0)


@contextlib.contextmanager
def dealt(code: Code, extents: Sequence[int], group: int = 1) -> Iterator[list[Value]]:
    """One loop over all those axes, whose turns are dealt to groups of threads. Yields a counter for each."""
    groups = code.team // group
    with (
        code.divided(),
        code.loop(0, math.prod(extents), groups) as first,
        _counters(code, first + _quotient(code.thread, group), extents, groups) as counters,
    ):
        yield counters


def terms(code: Code, turn: Value, extents: Sequence[int], group: int) -> Any:
    """Like `dealt`, for the terms of a total that one group of threads shares."""
    return _counters(code, turn * group + (code.thread & (group - 1)), extents, group)


@contextlib.contextmanager
def _counters(code: Code, number: Value, extents: Sequence[int], step: int) -> Iterator[list[Value]]:
    """Each axis gets a scope, as a nest of loops would give it, so that arrays see what is repeated."""
    count = math.prod(extents)
    with contextlib.ExitStack() as scopes:
        if count % step:
            scopes.enter_context(code.when(number < count))
        bits = [scopes.enter_context(code.nested("", "", repeats=True)).bit for _ in extents]
        rest, counters = number, []
        for axis, bit in enumerate(bits):
            stride = math.prod(extents[axis + 1 :])
            place = _quotient(rest, stride)
            counters.append(code.define(f"add {place}, 0", INDEX, False, code.scope, number.uses | bit))
            rest -= place * stride
        yield counters


def _quotient(number: Value, divisor: int) -> Value:
    return number if divisor == 1 else number.binary(("udiv",) * 3, divisor)


def join_parts(
    code: Code,
    group: int,
    sums: Sequence[tuple[Any, Callable[[Element, Element], Element]]],
    own_parts: Callable[[], list[Element]],
    store: Callable[[list[Element]], None],
) -> None:
    """Compute each thread's parts of some totals, join those of a group, and store the results.

    `sums` has the type of each total, and the function that joins two parts of it.
    """
    lanes = min(group, WARP)

    def joined() -> list[Element]:
        """They are right in the first of the lanes."""
        totals = own_parts()
        for power in range(lanes.bit_length() - 1):
            others = [_exchanged(total, code.thread ^ (1 << power), lanes) for total in totals]
            totals = [join(*pair) for (_, join), *pair in zip(sums, totals, others)]
        return totals

    is_first = (code.thread & (lanes - 1)).eq(0)
    if code.scope.is_divided:
        totals = joined()
        with code.when(is_first):
            store(totals)
    elif group <= WARP:  # Each thread keeps a copy.
        with code.divided():
            totals = [_exchanged(total, code.thread & -lanes, lanes) for total in joined()]
        store(totals)
    else:
        by_warp = [Memory(code, dtype, group // WARP, True) for dtype, _ in sums]
        with code.divided():
            totals = joined()
            with code.when(is_first):
                for memory, total in zip(by_warp, totals):
                    memory.store(Shifted(_quotient(code.thread, WARP)), total)
        store([functools.reduce(join, map(x.read, range(x.size))) for x, (_, join) in zip(by_warp, sums)])


def _exchanged(element: Element, source: Value, lanes: int) -> Element:
    """What another thread holds. That many neighbours must all ask at once."""
    code, word = source.code, np.dtype(np.uint32)
    members = code.number(2**lanes - 1, word)
    if lanes < WARP:
        members = members << (code.thread & (WARP - lanes)).astype(word)

    def moved(value: Value) -> Value:
        if value.dtype.itemsize == 8:
            whole = value.view(np.uint64)
            low, high = (moved(half.astype(word)).astype(np.uint64) for half in (whole, whole >> 32))
            return (low | (high << 32)).view(value.dtype)
        if value.dtype.kind == "f":
            return moved(value.view(word)).view(value.dtype)
        return code.shuffle(value.astype(word), source & (WARP - 1), members).astype(value.dtype)

    return each_part(moved, element)
