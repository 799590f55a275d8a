"""The Pallas kernel around a function that is written out entry by entry."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from nonconvex_jax import runtime
from nonconvex_jax.lanes.registers import support
from nonconvex_jax.lanes.registers.evaluator import Evaluator
from nonconvex_jax.lanes.registers.moves import filled
from nonconvex_jax.lanes.registers.writer import Load
from nonconvex_jax.records import PyTree
from nonconvex_jax.tracing import all_equations

_WARP = 32  # Lanes that wait for each other in a loop.
_MAX_OPERATIONS = 16_000  # Bounds the time to compile.


def in_registers(function: Callable[..., PyTree], *args: PyTree) -> PyTree | None:
    """`across_lanes(function)(*args)`, or None if the device or the function does not suit.

    The function must have a loop, few entries in its arrays, and only plain arithmetic.
    """
    leaves, structure = jax.tree.flatten(args)
    width = leaves[0].shape[-1]
    if not runtime.on_recent_nvidia() or width % _WARP:
        return None
    results = []

    def on_words(*words: jax.Array) -> list[jax.Array]:
        results.append(function(*structure.unflatten(map(_like, words, leaves))))
        return [_words(jnp.asarray(leaf)) for leaf in jax.tree.leaves(results[0])]

    inputs = [jnp.moveaxis(_words(leaf), leaf.ndim - 1, -1) for leaf in leaves]
    closed = jax.make_jaxpr(on_words)(*(jax.ShapeDtypeStruct(x.shape[:-1], x.dtype) for x in inputs))
    has_loop = any(eqn.primitive.name in ("scan", "while") for eqn in all_equations(closed.jaxpr))
    if not has_loop or support.count_operations(closed) > _MAX_OPERATIONS:
        return None
    if not all(aval.size for aval in (*closed.in_avals, *closed.out_avals)):
        return None
    outputs = _launch(closed, inputs, width)

    def restore(words: jax.Array, example: Any) -> jax.Array:
        return _like(jnp.moveaxis(words, -1, jnp.ndim(example)), example)

    examples, structure = jax.tree.flatten(results[0])
    return structure.unflatten(map(restore, outputs, examples))


def _launch(closed: Any, inputs: list[jax.Array], width: int) -> list[jax.Array]:
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton

    # Every JAX that this package accepts has that backend.
    warnings.filterwarnings("ignore", "The Pallas Triton backend is deprecated", DeprecationWarning)
    shared = [_words(jnp.asarray(array)) for array in closed.consts]

    def kernel(*refs: Any) -> None:
        lanes, evaluator = pl.ds(pl.program_id(0) * _WARP, _WARP), Evaluator(_WARP)
        arrays = [
            filled(array.shape, map(functools.partial(Load, ref), range(array.size)))
            for ref, array in zip(refs, shared)
        ]
        for ref, array in zip(refs[len(shared) :], inputs):
            arrays.append(filled(array.shape[:-1], (ref[i, lanes] for i in range(ref.shape[0]))))
        outputs = evaluator.evaluate(closed, arrays)
        for ref, array in zip(refs[len(arrays) :], outputs):
            for i, entry in enumerate(array.flat):
                ref[i, lanes] = evaluator.widened(entry)

    outputs = pl.pallas_call(
        kernel,
        [jax.ShapeDtypeStruct((aval.size, width), aval.dtype) for aval in closed.out_avals],
        grid=width // _WARP,
        compiler_params=triton.CompilerParams(num_warps=1, num_stages=1),
        interpret=jax.default_backend() == "cpu",  # So that it can be tested anywhere.
    )(*(array.ravel() for array in shared), *(x.reshape(math.prod(x.shape[:-1]), width) for x in inputs))
    return [output.reshape(*aval.shape, width) for output, aval in zip(outputs, closed.out_avals)]


def _is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _words(array: jax.Array) -> jax.Array:
    return jax.random.key_data(array) if _is_key(array) else array


def _like(words: jax.Array, example: Any) -> jax.Array:
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(example)) if _is_key(example) else words
