"""Rules for reading and writing at computed indices.

Every index is clamped into its array before memory is touched. Where JAX fills or drops, a flag does that.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from nonconvex_jax.backends.native import schedule
from nonconvex_jax.backends.native.arrays import Array, assign, needs_of
from nonconvex_jax.backends.native.code import deepest
from nonconvex_jax.backends.native.memory import RUN, Memory
from nonconvex_jax.backends.native.rules import Rule, clamped, result, scalar_function
from nonconvex_jax.backends.native.schedule import Job, Shape, offset
from nonconvex_jax.backends.native.values import (
    INDEX,
    Element,
    Index,
    NoRule,
    Shifted,
    Value,
    as_place,
    as_value,
)

_MODES = lax.GatherScatterMode


def _start(wanted: Value, last: int) -> tuple[Value, Value]:
    """The nearest start from zero to `last`, and whether that is the wanted one."""
    nearest = clamped(wanted, min(last, np.iinfo(wanted.dtype).max) + 1)
    return nearest.astype(INDEX), nearest.eq(wanted)


def _read(x: Array, index: Index) -> Element:
    """Along one short axis, choosing among all entries is faster than a load for each lane."""
    axes = [axis for axis, place in enumerate(index) if isinstance(place, Shifted) and place.base.varying]
    if len(axes) != 1 or x.shape[axes[0]] > schedule.SHORT:
        return x.at_computed(index)
    (axis,), wanted = axes, as_value(x.code, index[axes[0]])
    entries = [x.at_computed((*index[:axis], i, *index[axis + 1 :])) for i in range(x.shape[axis])]
    return functools.reduce(
        lambda rest, i: wanted.eq(i).where(entries[i], rest), range(1, len(entries)), entries[0]
    )


def _starts(x: Array, sizes: Shape, starts: Sequence[Array]) -> list[Value]:
    return [_start(start.at(()), extent - size)[0] for start, extent, size in zip(starts, x.shape, sizes)]


def _dynamic_slice(eqn: Any, x: Array, *starts: Array) -> Array:
    def rule(index: Index) -> Element:
        firsts = _starts(x, eqn.params["slice_sizes"], starts)
        return _read(x, tuple(as_place(first) + place for first, place in zip(firsts, index)))

    # Read now, the slice leaves a loop free to overwrite its source in place.
    array = result(eqn, rule, [x, *starts], cost=4)
    return array.computed() if any(start.varying for start in starts) else array


def _dynamic_update_slice(eqn: Any, x: Array, update: Array, *starts: Array) -> Array:
    def rule(index: Index) -> Element:
        is_inside, nearest = x.code.root.mask, list(index)
        for axis, first in enumerate(_starts(x, update.shape, starts)):
            if update.shape[axis] < x.shape[axis]:
                wanted = as_value(x.code, index[axis]) - first
                near = clamped(wanted, update.shape[axis])
                is_inside, nearest[axis] = is_inside & near.eq(wanted), as_place(near)
        return is_inside.where(_read(update, tuple(nearest)), x.at(index))

    return result(eqn, rule, [x, update, *starts], cost=2) if update.size else x


class _Windows:
    """How a gather, or a scatter, finds the entry of the operand for an index of its windows' array."""

    def __init__(self, operand: Array, starts: Array, shape: Shape, dimensions: Any) -> None:
        """`dimensions` are JAX's for either, whose fields are alike but for their names."""
        self._window_axes, dropped, self._indexed, self._shared, self._shared_starts = dimensions
        self._operand, self._starts, self._shape = operand, starts, shape
        self._spanned = [axis for axis in range(len(operand.shape)) if axis not in (*dropped, *self._shared)]
        self._sizes = {axis: shape[window] for axis, window in zip(self._spanned, self._window_axes)}

    @property
    def has_long_rows(self) -> bool:
        """Whether the last axis of the windows is a run of real numbers that lie together in the operand."""
        last, operand = len(self._operand.shape) - 1, self._operand
        is_last = self._spanned[-1:] == [last] and self._window_axes[-1] == len(self._shape) - 1
        is_real = isinstance(operand.dtype, np.dtype) and operand.dtype.kind in "fiu"
        return is_last and is_real and self._sizes[last] >= RUN and 0 not in self._shape

    def may_collide(self, axis: int) -> bool:
        """Whether two indices that differ along that axis may find the same entry."""
        if axis in self._window_axes:
            return self._spanned[self._window_axes.index(axis)] in self._indexed
        return axis - sum(window < axis for window in self._window_axes) not in self._shared_starts

    def find(self, index: Index) -> tuple[Index, Value]:
        """The clamped index, and whether the whole window was in range."""
        batch = tuple(place for axis, place in enumerate(index) if axis not in self._window_axes)
        found: list[Any] = [0] * len(self._operand.shape)
        for axis, window in zip(self._spanned, self._window_axes):
            found[axis] = index[window]
        for axis, source in zip(self._shared, self._shared_starts):
            found[axis] = batch[source]
        is_inside = self._operand.code.root.mask
        for number, axis in enumerate(self._indexed):
            last = self._operand.shape[axis] - self._sizes.get(axis, 1)
            first, fits = _start(self._starts.at((*batch, number)), last)
            found[axis], is_inside = as_place(first) + found[axis], is_inside & fits
        return tuple(found), is_inside


def _gather(eqn: Any, x: Array, starts: Array) -> Array:
    if not x.size:
        raise NoRule("there is no rule for a gather from an empty array")
    windows = _Windows(x, starts, eqn.outvars[0].aval.shape, eqn.params["dimension_numbers"])
    fills = eqn.params["mode"] == _MODES.FILL_OR_DROP
    filler = Array.constant(x.code, np.asarray(eqn.params["fill_value"], x.dtype), x.dtype) if fills else None

    if starts.varying and not (x.varying or fills) and windows.has_long_rows and x.code.width >= RUN:
        return _gather_rows(eqn.outvars[0].aval.shape, x, starts, windows)

    def rule(index: Index) -> Element:
        found, is_inside = windows.find(index)
        return _read(x, found) if filler is None else is_inside.where(_read(x, found), filler.at(()))

    return result(eqn, rule, [x, starts], cost=2)


def _gather_rows(shape: Shape, x: Array, starts: Array, windows: _Windows) -> Array:
    """Where each lane takes its own rows of a shared table, as for a minibatch."""
    code, memory = x.code, Memory(x.code, x.dtype, math.prod(shape), True)

    def write() -> None:
        table, length = x.stored(), shape[-1]
        with contextlib.ExitStack() as loops:
            outer = [Shifted(loops.enter_context(code.loop(0, extent))) for extent in shape[:-1]]
            # The last run overlaps the one before.
            index = *outer, Shifted(loops.enter_context(code.loop(0, length, RUN)).at_most(length - RUN))
            row = offset(windows.find((*outer, 0))[0], x.shape)
            for i, entry in enumerate(table.load_run(row, index[-1].base)):
                memory.store(offset(index, shape) + i, entry)

    region = deepest(x.region, starts.region)
    return Array.in_memory(shape, memory, region, Job(code, region, needs_of([x, starts]), write))


def _scatter(name: str | None, eqn: Any, x: Array, starts: Array, updates: Array) -> Array:
    if not x.size:
        return x
    if name is None and eqn.params["update_jaxpr"] is not None:
        raise NoRule("there is no rule for a scatter that applies a function")
    combine: Callable[..., Element] = scalar_function(name, [x.dtype], {}) if name else lambda _, new: new
    windows, sources = (
        _Windows(x, starts, updates.shape, eqn.params["dimension_numbers"]),
        (x, starts, updates),
    )
    memory = Memory(x.code, x.dtype, x.size, any(source.varying for source in sources))

    def write() -> None:
        assign([memory], [x])
        if x.code.team > 1 and updates.costs_over(2):  # All threads can share that work.
            updates.stored()
        may_collide = list(map(windows.may_collide, range(len(updates.shape))))
        with schedule.updates_to(memory, updates.shape, may_collide) as indices:
            for index in indices:
                found, is_inside = windows.find(index)
                old = memory.read(place := offset(found, x.shape))
                new = combine(old, updates.at(index))
                memory.store(place, new if eqn.params["mode"] == _MODES.CLIP else is_inside.where(new, old))

    region = deepest(*(source.region for source in sources))
    return Array.in_memory(x.shape, memory, region, Job(x.code, region, needs_of(sources), write))


RULES: dict[str, Rule] = {
    **{f"scatter-{name}": functools.partial(_scatter, name) for name in ("add", "max", "min", "mul", "sub")},
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": functools.partial(_scatter, None),
}
