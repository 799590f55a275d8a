"""Reading, running and changing jaxprs."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
from jax.extend import core

V = TypeVar("V")

# Calls that are replaced by their bodies, with the parameter that holds the body.
CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
# From the equations of one jaxpr to those that replace them.
Rewrite = Callable[[list[Any]], list[Any]]


def variables(atoms: Sequence[Any]) -> list[Any]:
    """The atoms that are not literals."""
    return [atom for atom in atoms if isinstance(atom, core.Var)]


def all_equations(jaxpr: Any) -> Iterator[Any]:
    """The equations of a jaxpr and of those nested in it."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from all_equations(inner)


def live_equations(jaxpr: Any) -> list[Any]:
    """The equations that an output or an effect needs."""
    needed, live = set(variables(jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or not needed.isdisjoint(eqn.outvars):
            live.append(eqn)
            needed.update(variables(eqn.invars))
    return live[::-1]


def computed_from(jaxpr: Any, num_inputs: int) -> set[Any]:
    """The first inputs, and the variables that depend on them."""
    return downstream(jaxpr, jaxpr.invars[:num_inputs])


def downstream(jaxpr: Any, inputs: Sequence[Any]) -> set[Any]:
    varying = set(inputs)
    for eqn in jaxpr.eqns:
        if not varying.isdisjoint(variables(eqn.invars)):
            varying.update(eqn.outvars)
    return varying


def marked_outputs(closed: Any, marked_inputs: Sequence[bool]) -> list[bool]:
    """Which outputs may depend on a marked input."""
    jaxpr = closed.jaxpr
    varying = downstream(jaxpr, [var for var, mark in zip(jaxpr.invars, marked_inputs) if mark])
    return [isinstance(atom, core.Var) and atom in varying for atom in jaxpr.outvars]


def marked_carry(body: Any, before: list[bool], carry: list[bool], after: list[bool]) -> list[bool]:
    """Which carried values may depend on a marked input after any number of turns."""
    while True:
        outputs = marked_outputs(body, before + carry + after)
        grown = [old or new for old, new in zip(carry, outputs)]
        if grown == carry:
            return carry
        carry = grown


def split_scan_inputs(eqn: Any, inputs: list[V]) -> tuple[list[V], list[V], list[V]]:
    """The constants, the first carry, and the stacked inputs."""
    body = eqn.params["jaxpr"]

    def num_unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        # Read from the shapes, because the parameters that say so differ between JAX versions.
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner))

    num_carried = num_unstacked(eqn.outvars, body.jaxpr.outvars)
    first_stacked = num_unstacked(eqn.invars, body.jaxpr.invars)
    first_carried = first_stacked - num_carried
    return inputs[:first_carried], inputs[first_carried:first_stacked], inputs[first_stacked:]


def split_while_inputs(eqn: Any, inputs: list[V]) -> tuple[list[V], list[V], list[V]]:
    """The test's constants, the body's, and the first carry."""
    first_const = eqn.params["cond_nconsts"]
    first_carried = first_const + eqn.params["body_nconsts"]
    return inputs[:first_const], inputs[first_const:first_carried], inputs[first_carried:]


def interpret(
    jaxpr: Any,
    inputs: Sequence[V],
    apply: Callable[[Any, list[V]], Sequence[V]],
    literal: Callable[[Any], V] = lambda number: number,
    equations: Sequence[Any] | None = None,
) -> list[V]:
    """The outputs of a jaxpr, with `apply` for each of its equations. `inputs` begins with the constants."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: Sequence[Any]) -> list[V]:
        return [literal(atom.val) if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns if equations is None else equations:
        values.update(zip(eqn.outvars, apply(eqn, read(eqn.invars))))
    return read(jaxpr.outvars)


def rewritten(function: Callable[..., Any], *rewrites: Rewrite) -> Callable[..., Any]:
    """The function with its equations rewritten, by each rewrite in turn. Take any derivatives inside it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        closed, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        outputs = core.jaxpr_as_fun(functools.reduce(rewrite_jaxpr, rewrites, closed))()
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return call


def rewrite_jaxpr(jaxpr: Any, rewrite: Rewrite) -> Any:
    """A nested jaxpr that needs no change stays the same object, so that JAX's caches still know it."""
    done: dict[Any, Any] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, tuple) and any(map(_is_jaxpr, value)):
            items = jax.tree.map(visit, value)
            return value if _are_same(items, value) else items
        if not _is_jaxpr(value):
            return value
        if value not in done:
            if isinstance(value, core.Jaxpr):
                equations = rewrite([visit_equation(eqn) for eqn in value.eqns])
                done[value] = value if _are_same(equations, value.eqns) else value.replace(eqns=equations)
            else:
                inner = visit(value.jaxpr)
                done[value] = value if inner is value.jaxpr else value.replace(jaxpr=inner)
        return done[value]

    def visit_equation(eqn: Any) -> Any:
        params = {name: visit(param) for name, param in eqn.params.items()}
        return eqn if _are_same(params.values(), eqn.params.values()) else eqn.replace(params=params)

    return visit(jaxpr)


def bind(eqn: Any, inputs: list[Any], **changes: Any) -> list[Any]:
    """Apply an equation's primitive to new inputs, with some of its parameters changed."""
    outputs = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params | changes))
    return list(outputs) if eqn.primitive.multiple_results else [outputs]


def as_call(eqn: Any, function: Callable[..., list[Any]]) -> Any:
    """An equation that computes the outputs of `eqn` by calling `function` on its inputs."""
    avals = [atom.aval for atom in eqn.invars]
    inputs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in avals]
    (call,) = jax.make_jaxpr(jax.jit(function))(*inputs).eqns
    return call.replace(invars=eqn.invars, outvars=eqn.outvars)


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def _are_same(new: Any, old: Any) -> bool:
    return len(new) == len(old) and all(a is b for a, b in zip(new, old))
