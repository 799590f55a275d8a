"""A jaxpr that is known by its content, and what can be read from it."""

import functools
import hashlib
import math
import re
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from nonconvex_jax.core import checks
from nonconvex_jax.core.jaxprs import all_equations, computed_from

CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")


class Program:
    """A jaxpr that is equal to every other jaxpr with the same content."""

    def __init__(self, jaxpr: Any, outputs: Any, rules: Hashable = None) -> None:
        self.jaxpr = jaxpr
        self.outputs = outputs
        self._content = (describe_jaxpr(jaxpr), outputs, rules)
        self._hash = hash(self._content)
        names = [eqn.primitive.name for eqn in all_equations(jaxpr)]
        self.primitives, self.length = frozenset(names), len(names)
        self.largest_array = functools.cache(functools.partial(_largest_array, jaxpr))
        self.computed_floats = functools.cache(functools.partial(_computed_floats, jaxpr))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._content == other._content)

    @property
    def has_constant_output(self) -> bool:
        return not all(self._varying_outputs())

    @property
    def has_varying_output(self) -> bool:
        return any(self._varying_outputs())

    def _varying_outputs(self) -> list[bool]:
        varying = computed_from(self.jaxpr, len(self.jaxpr.invars))
        return [isinstance(atom, core.Var) and atom in varying for atom in self.jaxpr.outvars]

    @functools.cached_property
    def clamped_index(self) -> str | None:
        """A fixed index that is out of range. JAX reads the nearest entry in its place."""
        fixed: dict[int, Any] = {}
        for eqn in all_equations(self.jaxpr):
            # An index in range makes a plain slice. Any other is first chosen from i and i + size.
            name, inputs = eqn.primitive.name, eqn.invars
            if name == "lt" and all(map(_is_fixed_integer, inputs)):
                fixed[id(eqn.outvars[0])] = inputs[0].val
            elif name == "select_n" and id(inputs[0]) in fixed and _is_fixed_integer(inputs[1]):
                fixed[id(eqn.outvars[0])] = int(inputs[1].val)
            elif name == "dynamic_slice":
                for atom, size in zip(inputs[1:], inputs[0].aval.shape):
                    if id(atom) in fixed and not -size <= fixed[id(atom)] < size:
                        return f"index {fixed[id(atom)]} on an axis of size {size}"
        return None

    def text(self) -> str:
        """The content, in a form that is the same in another process."""
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(self._content))


def _is_fixed_integer(atom: Any) -> bool:
    return (
        isinstance(atom, core.Literal) and np.ndim(atom.val) == 0 and np.asarray(atom.val).dtype.kind == "i"
    )


def _largest_array(jaxpr: Any, num_inputs: int) -> int:
    """The number of entries in the largest array computed from the first inputs."""
    computed = computed_from(jaxpr, num_inputs).difference(jaxpr.invars)
    return max((math.prod(getattr(var.aval, "shape", ())) for var in computed), default=1)


def _computed_floats(jaxpr: Any, num_inputs: int) -> frozenset[Any]:
    """The float types of all that is computed from the first inputs, in nested jaxprs too."""
    varying = computed_from(jaxpr, num_inputs)
    equations = [eqn for eqn in jaxpr.eqns if not varying.isdisjoint(eqn.outvars)]
    nested = [e for eqn in equations for j in core.jaxprs_in_params(eqn.params) for e in all_equations(j)]
    dtypes = {getattr(var.aval, "dtype", bool) for eqn in equations + nested for var in eqn.outvars}
    return frozenset(dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating))


def describe_jaxpr(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return atom.aval, describe(np.asarray(atom.val))
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def equation(eqn: Any) -> Hashable:
        custom = eqn.primitive.name in CUSTOM_DERIVATIVES  # Its other parameters are fresh closures.
        params = {"call": eqn.params["call_jaxpr"]} if custom else eqn.params
        described = tuple((key, describe(value)) for key, value in params.items())
        return eqn.primitive, described, tuple(map(name, eqn.invars)), tuple(map(name, eqn.outvars))

    inputs = tuple(map(name, jaxpr.constvars)), tuple(map(name, jaxpr.invars))
    return inputs, tuple(map(equation, jaxpr.eqns)), tuple(map(name, jaxpr.outvars))


def describe(value: Any) -> Hashable:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        consts = tuple(map(describe, getattr(value, "consts", ())))
        return describe_jaxpr(getattr(value, "jaxpr", value)), consts
    if isinstance(value, tuple | list):
        return tuple(map(describe, value))
    if isinstance(value, jax.Array) and checks.is_key(value):
        return describe(jax.random.key_data(value))
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return array.dtype, array.shape, hashlib.blake2b(array.tobytes(), digest_size=16).digest()
    try:
        hash(value)
    except TypeError:
        return object()  # Equal to nothing: compiling again is the safe side.
    return value
