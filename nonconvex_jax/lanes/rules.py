"""How single primitives act on arrays whose last axis is the lanes.

A rule returns its outputs, all with lanes, or None to leave the case to `jax.vmap`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from nonconvex_jax import runtime
from nonconvex_jax.lanes import random_bits, trigonometry
from nonconvex_jax.lanes.values import Value
from nonconvex_jax.tracing import bind

T = TypeVar("T")
Rule = Callable[[Any, list[Value], int], list[Any] | None]

_MAX_UNROLLED_TERMS, _STAGE_TERMS = 32, 16
# Above this many multiply-adds per lane, a library's matrix product wins despite the transposes.
_MAX_SMALL_PRODUCT = 2**16
_MAX_SMALL_MATRIX = 512  # Entries of shared data. Up to here, calling the library costs more than the sums.
_MIN_SINES = 128  # For fewer, checking their range costs more than it saves.

_ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type copy
    cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt
    max min mul ne neg not or pow rem round rsqrt select_n shift_left shift_right_logical sign sinh sqrt
    square stop_gradient sub tan tanh xor
""".split()  # noqa: SIM905


def materialize(tree: T) -> T:
    """Have each array computed once and stored, on a CPU.

    XLA otherwise fuses a producer into each of its consumers and computes it again there, up to ten times
    slower. On an accelerator, fewer and larger kernels are the better trade.
    """
    return jax.tree.map(lax.optimization_barrier, tree) if runtime.on_cpu() else tree


def _elementwise(eqn: Any, inputs: list[Value], width: int) -> list[Any]:
    shape = (*eqn.outvars[0].aval.shape, width)

    def spread(value: Value) -> Any:
        rank = jnp.ndim(value.array) - value.batched
        if jnp.shape(value.array) == shape and value.batched:
            return value.array
        axes = (*range(rank), len(shape) - 1) if value.batched else tuple(range(rank))
        return lax.broadcast_in_dim(value.array, shape, axes)

    return bind(eqn, [spread(value) for value in inputs])


def _same_axes(eqn: Any, inputs: list[Value], width: int) -> list[Any]:
    """For primitives whose parameters count axes from the front, and so never name the lanes."""
    return bind(eqn, [value.widened(width) for value in inputs])


def _broadcast(eqn: Any, inputs: list[Value], width: int) -> list[Any]:
    shape, axes = eqn.params["shape"], eqn.params["broadcast_dimensions"]
    return [lax.broadcast_in_dim(inputs[0].array, (*shape, width), (*axes, len(shape)))]


def _reshape(eqn: Any, inputs: list[Value], width: int) -> list[Any] | None:
    if eqn.params["dimensions"] is not None:
        return None
    return [lax.reshape(inputs[0].array, (*eqn.params["new_sizes"], width))]


def _transpose(eqn: Any, inputs: list[Value], width: int) -> list[Any]:
    order = eqn.params["permutation"]
    return [lax.transpose(inputs[0].array, (*order, len(order)))]


def _pad(eqn: Any, inputs: list[Value], width: int) -> list[Any] | None:
    operand, filler = inputs
    if filler.batched:
        return None
    return [lax.pad(operand.array, filler.array, (*eqn.params["padding_config"], (0, 0, 0)))]


def _dynamic_slice(eqn: Any, inputs: list[Value], width: int) -> list[Any] | None:
    """One row for each lane, gathered without transposing the operand."""
    (operand, row), sizes = inputs[:2], eqn.params["slice_sizes"]
    shape = eqn.invars[0].aval.shape
    if not (operand.batched and row.batched) or sizes != (1, *shape[1:]):
        return None
    index = jnp.clip(row.array, 0, shape[0] - 1).reshape((1,) * len(shape) + (width,))
    return [materialize(jnp.take_along_axis(operand.array, index, axis=0, mode="promise_in_bounds"))]


def _gather(eqn: Any, inputs: list[Value], width: int) -> list[Any] | None:
    """With the same indices in every lane, the lanes are one more axis of each slice."""
    (operand, indices), axes = inputs, eqn.params["dimension_numbers"]
    if indices.batched:
        return None
    axes = axes._replace(offset_dims=(*axes.offset_dims, eqn.outvars[0].aval.ndim))
    sizes = (*eqn.params["slice_sizes"], width)
    return materialize(bind(eqn, [operand.array, indices.array], dimension_numbers=axes, slice_sizes=sizes))


def _scatter(eqn: Any, inputs: list[Value], width: int) -> list[Any] | None:
    (operand, indices, updates), axes = inputs, eqn.params["dimension_numbers"]
    if indices.batched:
        return None
    axes = axes._replace(update_window_dims=(*axes.update_window_dims, eqn.invars[2].aval.ndim))
    arrays = [operand.widened(width), indices.array, materialize(updates.widened(width))]
    return bind(eqn, arrays, dimension_numbers=axes)


def _sine(eqn: Any, inputs: list[Value], width: int) -> list[Any]:
    angle = inputs[0].array
    if not runtime.on_cpu() or angle.size < _MIN_SINES or angle.dtype not in (jnp.float32, jnp.float64):
        return bind(eqn, [angle])
    angle = materialize(angle)
    is_large = jnp.abs(angle) > trigonometry.largest_angle(angle.dtype)
    value = trigonometry.sine(angle, quarter_turns=int(eqn.primitive.name == "cos"))
    any_large = jnp.any(_fold(lax.bitwise_or, [is_large.reshape(-1, width)]))

    def mend(value: jax.Array) -> jax.Array:
        return jnp.where(is_large, bind(eqn, [angle])[0], value)

    return [lax.cond(any_large, mend, lambda value: value, value)]


def _to_front(array: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Merge `axes` into one leading axis."""
    moved = jnp.moveaxis(array, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])


def _fold(combine: Callable[[Any, Any], Any], operands: Sequence[jax.Array]) -> jax.Array:
    """Combine the operands' products over their leading axis, by elementwise operations alone.

    XLA's own reductions do not fuse with what they sum. A long axis is folded in stages, which bounds the
    size of the program.
    """
    length = len(operands[0])
    rows = -(-length // _STAGE_TERMS) if length > _MAX_UNROLLED_TERMS else 1

    def term(first: int, last: int) -> jax.Array:
        return functools.reduce(lax.mul, [lax.slice_in_dim(array, first, last) for array in operands])

    whole = length - length % rows
    total = functools.reduce(combine, (term(first, first + rows) for first in range(0, whole, rows)))
    if rows == 1:
        return materialize(total[0]) if length > 1 else total[0]
    total = _fold(combine, [materialize(total)])
    return total if whole == length else combine(total, _fold(combine, [term(whole, length)]))


def _reduction(combine: Callable[[Any, Any], Any]) -> Rule:
    def rule(eqn: Any, inputs: list[Value], width: int) -> list[Any]:
        if inputs[0].array.size == 0 or not runtime.on_cpu():
            return bind(eqn, [inputs[0].array])
        return [_fold(combine, [_to_front(inputs[0].array, eqn.params["axes"])])]

    return rule


def _dot(eqn: Any, inputs: list[Value], width: int) -> list[Any] | None:
    summed, paired = eqn.params["dimension_numbers"]
    output = eqn.outvars[0].aval
    shapes = [atom.aval.shape for atom in eqn.invars]
    own = [
        [a for a in range(len(shapes[side])) if a not in (*summed[side], *paired[side])] for side in (0, 1)
    ]
    num_terms = math.prod(shapes[0][axis] for axis in summed[0])
    if num_terms == 0 or output.dtype == bool:
        return None
    shared = [side for side in (0, 1) if not inputs[side].batched]
    sides = [num_terms, *(math.prod(shapes[side][axis] for axis in own[side]) for side in shared)]
    if shared and min(sides) > 4 and math.prod(sides) > _MAX_SMALL_MATRIX * runtime.on_cpu():
        # Data times parameters is one real matrix product, whose columns are the lanes.
        if shared == [0]:
            return bind(eqn, [value.array for value in inputs])
        swapped = bind(
            eqn, [inputs[1].array, inputs[0].array], dimension_numbers=(summed[::-1], paired[::-1])
        )
        moved = range(len(paired[0]), len(paired[0]) + len(own[1]))
        return [jnp.moveaxis(swapped[0], moved, [axis + len(own[0]) for axis in moved])]
    if num_terms * math.prod(output.shape) > _MAX_SMALL_PRODUCT and not shared:
        return None

    # Lay both out as (term, paired axes, left's own axes, right's own axes, lane).
    def arrange(side: int) -> jax.Array:
        array = inputs[side].array if inputs[side].batched else jnp.asarray(inputs[side].array)[..., None]
        ordered = jnp.transpose(
            array.astype(output.dtype), (*summed[side], *paired[side], *own[side], array.ndim - 1)
        )
        first = 1 + len(paired[side]) + (len(own[0]) if side == 0 else 0)
        return jnp.expand_dims(
            _to_front(ordered, range(len(summed[side]))), range(first, first + len(own[1 - side]))
        )

    if not runtime.on_cpu():
        return [jnp.sum(arrange(0) * arrange(1), axis=0, dtype=output.dtype)]
    return [_fold(lax.add, [arrange(0), arrange(1)])]


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(["squeeze", "concatenate", "split", "rev", "optimization_barrier"], _same_axes),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "pad": _pad,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "scatter": _scatter,
    "scatter-add": _scatter,
    "sin": _sine,
    "cos": _sine,
    "dot_general": _dot,
    "reduce_sum": _reduction(lax.add),
    "reduce_max": _reduction(lax.max),
    "reduce_min": _reduction(lax.min),
    "reduce_and": _reduction(lax.bitwise_and),
    "reduce_or": _reduction(lax.bitwise_or),
    **random_bits.RULES,
}
