"""A float32 problem, computed in float64.

Its traced program is run again with wider numbers. Tracing the user's function anew would give another
function where it draws random numbers, and fails where it names a dtype or closes over a NumPy index.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from nonconvex_jax.core.jaxprs import all_equations, bind, interpret
from nonconvex_jax.core.records import pytree
from nonconvex_jax.problem.problem import Linear, Point, Problem

_WIDER: dict[Any, Any] = {
    np.dtype(np.float32): np.dtype(np.float64),
    np.dtype(np.complex64): np.dtype(np.complex128),
}


@pytree
class _Wide(Problem):
    def value(self, params: jax.Array) -> jax.Array:
        return self._widened(lambda narrow, x: narrow.value(x), params)

    def evaluate(self, params: jax.Array) -> Point:
        return self._widened(lambda narrow, x: narrow.evaluate(x), params)

    def linearize(self, params: jax.Array, span: Any = 0) -> tuple[Point, Linear]:
        if self.by_differences or not self.is_smooth:
            return super().linearize(params, span)
        return self.evaluate(params), lambda vector: self._widened(
            lambda narrow, x, v: narrow.linearize(x)[1](v), params, vector
        )

    def _widened(self, function: Callable[..., Any], *arrays: jax.Array) -> Any:
        narrow, inputs = _as(Problem, self, np.float32), (self.stiffness, arrays)
        shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(jnp.shape(array), np.float32), inputs)
        closed, outputs = jax.make_jaxpr(
            lambda stiffness, rest: function(narrow.with_stiffness(stiffness), *rest), return_shape=True
        )(*shapes)
        return jax.tree.unflatten(jax.tree.structure(outputs), _run(closed, *jax.tree.leaves(inputs)))


def in_float64(problem: Problem) -> Problem | None:
    """Use it under `jax.enable_x64`. None unless JAX itself computes all of the objective, in float32."""
    if problem.layout.dtype != np.float32 or problem.coarsest_float != np.float32:
        return None
    # Callbacks and foreign kernels declare their results, and keep to those types.
    equations = all_equations(problem.objective.program.jaxpr)
    if any("result_avals" in eqn.params or "out_avals" in eqn.params for eqn in equations):
        return None
    return _as(_Wide, problem, np.float64)


def _as(kind: type[Problem], problem: Problem, dtype: Any) -> Problem:
    layout = dataclasses.replace(problem.layout, dtype=np.dtype(dtype))
    return dataclasses.replace(kind(**vars(problem)), layout=layout)


def _run(jaxpr: Any, *inputs: Any) -> list[Any]:
    values = [*map(_wide, getattr(jaxpr, "consts", ())), *map(_wide, inputs)]
    return interpret(getattr(jaxpr, "jaxpr", jaxpr), values, _apply, _wide)


def _apply(eqn: Any, inputs: list[Any]) -> list[Any]:
    if "call_jaxpr" in eqn.params:  # Derivatives have been taken, so a custom rule has no more to do.
        return _run(eqn.params["call_jaxpr"], *inputs)
    if eqn.primitive is core.primitives.bitcast_convert_type_p:
        return list(map(_wide, bind(eqn, [inputs[0].astype(eqn.invars[0].aval.dtype)])))
    return list(map(_wide, bind(eqn, inputs, **{name: _wide_parameter(x) for name, x in eqn.params.items()})))


def _wide_parameter(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return _WIDER.get(value, value)
    if isinstance(value, tuple) and any(core.jaxprs_in_params({"": value})):
        return jax.tree.map(_wide_parameter, value)
    if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return value
    avals: list[Any] = [atom.aval for atom in getattr(value, "jaxpr", value).invars]
    closed = jax.make_jaxpr(lambda *inputs: _run(value, *inputs))(
        *(jax.ShapeDtypeStruct(aval.shape, _WIDER.get(aval.dtype, aval.dtype)) for aval in avals)
    )
    return closed if isinstance(value, core.ClosedJaxpr) else closed.jaxpr


def _wide(array: Any) -> Any:
    dtype = _WIDER.get(getattr(array, "dtype", None))
    if dtype is None:
        return array
    if isinstance(array, jax.Array):
        return array.astype(dtype)
    return np.asarray(np.asarray(array, array.dtype), dtype)  # A literal may hold more digits than its type.
