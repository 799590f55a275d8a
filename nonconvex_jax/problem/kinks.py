"""The kinks of abs, max and min in an objective, and a copy of it in which they are rounded off.

Each kink lies where a number, its switch, is zero: the argument of abs, or the difference of those of max.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core import jaxprs
from nonconvex_jax.problem.problem import Problem
from nonconvex_jax.problem.program import CUSTOM_DERIVATIVES, Program
from nonconvex_jax.problem.tracing import trace

Larger = Callable[[jax.Array, jax.Array], jax.Array]


def _largest(larger: Larger, x: jax.Array, axes: Sequence[int]) -> jax.Array:
    """By a knockout among pairs."""
    x = jnp.moveaxis(x, axes, range(len(axes)))
    x = x.reshape(-1, *x.shape[len(axes) :])
    while (half := len(x) // 2) > 0:
        x = jnp.concatenate([larger(x[:half], x[half : 2 * half]), x[2 * half :]])
    return x[0]


_RULES: dict[str, Callable[..., jax.Array]] = {
    "abs": lambda larger, x: larger(x, -x),
    "max": lambda larger, a, b: larger(a, b),
    "min": lambda larger, a, b: -larger(-a, -b),
    "clamp": lambda larger, low, x, high: -larger(-larger(x, low), -high),
    "reduce_max": _largest,
    "reduce_min": lambda larger, x, axes: -_largest(larger, -x, axes),
}
# A function with a derivative of its own is opened only if it is made of these, as relu is.
_PLAIN = frozenset([*_RULES, "jit", "convert_element_type", "broadcast_in_dim"])


def has_kinks(problem: Problem) -> bool:
    """Whether the gradient passes through any, outside loops and branches."""
    return _has_kinks(problem.objective.program, len(problem.layout.shapes))


def switches(problem: Problem, x: jax.Array) -> jax.Array:
    """All of them, as one vector."""
    found = []

    def larger(a: jax.Array, b: jax.Array) -> jax.Array:
        found.append(jnp.ravel(a - b).astype(x.dtype))
        return jnp.maximum(a, b)

    params = problem.layout.unflatten(problem.nearest(x))
    _run(
        problem.objective.program.jaxpr,
        [*problem.objective.data, *jax.tree.leaves((params, problem.args))],
        larger,
    )
    return jnp.concatenate(found)


def rounded_off(problem: Problem, count: int) -> Problem:
    """Each run brings one more array: for each of the `count` switches, the width of its rounding."""
    widths = jax.ShapeDtypeStruct((count,), problem.layout.dtype)

    def value(params: Any, args: list[jax.Array]) -> jax.Array:
        rest = args[-1]

        def larger(a: jax.Array, b: jax.Array) -> jax.Array:
            nonlocal rest
            switch = a - b
            width, rest = rest[: switch.size].reshape(switch.shape).astype(switch.dtype), rest[switch.size :]
            is_near = jnp.abs(switch) < width
            share = jnp.where(is_near, switch, 0) / jnp.where(is_near, width, 1)
            return jnp.where(is_near, b + width * (1 + share) ** 2 / 4, jnp.maximum(a, b))

        inputs = [*problem.objective.data, *jax.tree.leaves((params, args[:-1]))]
        return _run(problem.objective.program.jaxpr, inputs, larger)[0]

    shapes = jax.eval_shape(lambda: problem.with_blank_data().args)
    objective, _ = trace(value, problem.layout.example(), [*shapes, widths])
    return dataclasses.replace(
        problem,
        objective=objective,
        args=[*problem.args, None],
        own_types=(*problem.own_types, widths),
        batches=None,
    )


def _run(jaxpr: Any, inputs: list[Any], larger: Larger) -> list[Any]:
    def apply(eqn: Any, values: list[Any]) -> list[Any]:
        if _is_kink(eqn):
            axes = [eqn.params["axes"]] if "axes" in eqn.params else []
            return [_RULES[eqn.primitive.name](larger, *map(jnp.asarray, values), *axes)]
        if (body := _opened(eqn)) is not None:
            return _run(getattr(body, "jaxpr", body), [*getattr(body, "consts", ()), *values], larger)
        return jaxprs.bind(eqn, values)

    return jaxprs.interpret(jaxpr, inputs, apply)


def _is_kink(eqn: Any) -> bool:
    if eqn.primitive.name not in _RULES:
        return False
    return all(jnp.issubdtype(x.aval.dtype, np.floating) and 0 not in x.aval.shape for x in eqn.invars)


def _opened(eqn: Any) -> Any:
    """The body of a call, if its kinks count."""
    name = eqn.primitive.name
    if name not in jaxprs.CALLS:
        return None
    body = eqn.params[jaxprs.CALLS[name]]
    used = {inner.primitive.name for inner in jaxprs.all_equations(getattr(body, "jaxpr", body))}
    return None if name in CUSTOM_DERIVATIVES and not (used <= _PLAIN and used & _RULES.keys()) else body


@functools.lru_cache(maxsize=256)
def _has_kinks(program: Program, num_params: int) -> bool:
    def search(jaxpr: Any, inputs: Sequence[Any]) -> bool:
        cut = jaxpr.replace(eqns=[eqn for eqn in jaxpr.eqns if eqn.primitive.name != "stop_gradient"])
        varying = jaxprs.downstream(cut, inputs)
        for eqn in jaxprs.live_equations(cut):
            marks = [any(var in varying for var in jaxprs.variables([atom])) for atom in eqn.invars]
            body = _opened(eqn) if any(marks) else None
            body = getattr(body, "jaxpr", body)
            if any(marks) and _is_kink(eqn):
                return True
            if body is not None and search(body, [var for var, mark in zip(body.invars, marks) if mark]):
                return True
        return False

    return search(program.jaxpr, program.jaxpr.invars[:num_params])
