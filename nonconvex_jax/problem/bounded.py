"""Spaces with edges: bounds on the coordinates, and perhaps linear equations among them."""

import dataclasses
import functools
import hashlib
import reprlib
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.core.records import PyTree
from nonconvex_jax.problem.layout import Layout, as_arrays, per_coordinate
from nonconvex_jax.problem.spaces import Space, num_lines, real_size


@runtime_checkable
class BoundedSpace(Space, Protocol):
    """Its faces are made by changing its bounds: a coordinate is held by two equal ones, or loses them."""

    def bounds(self, like: PyTree) -> tuple[PyTree, PyTree]:
        """The lowest and highest values: numbers, arrays that broadcast, or trees like the parameters."""

    def nearest_within(self, params: PyTree, low: PyTree, high: PyTree) -> PyTree:
        """`nearest` with those bounds. A coordinate on its bound counts as free, unless it is held."""

    def direction_within(self, vector: PyTree, low: PyTree, high: PyTree) -> PyTree:
        """The same for a move along the space, whose bounds are zero or infinite."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Box:
    """Bounds on every coordinate. Each is a number, an array that broadcasts, or a tree like the parameters.

    A bound may be infinite, and equal bounds fix a coordinate. New bounds compile again.

    >>> Box(0, [1.0, np.inf]).nearest(jnp.array([2.0, 2.0]))
    Array([1., 2.], dtype=float32)
    """

    low: PyTree
    high: PyTree

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            bound = getattr(self, name)
            if bound is None:
                raise TypeError(f"{name} is None; pass {'-' * (name == 'low')}np.inf for no bound.")
            copy = jax.tree.map(lambda leaf: np.array(leaf, float), as_arrays(name, bound))
            object.__setattr__(self, name, copy)
        if all(getattr(bound, "shape", None) == () for bound in (self.low, self.high)):
            self.bounds(np.zeros(1))

    @functools.cached_property
    def _text(self) -> str:
        """It tells any two boxes apart, for checkpoints and compiled programs."""
        leaves, structure = jax.tree.flatten((self.low, self.high))
        if sum(leaf.size for leaf in leaves) <= 8:
            return "Box({}, {})".format(*jax.tree.map(np.ndarray.tolist, (self.low, self.high)))
        content = repr([structure, *((leaf.shape, leaf.tobytes()) for leaf in leaves)])
        return f"Box(bounds with digest {hashlib.blake2b(content.encode(), digest_size=8).hexdigest()})"

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and self._text == other._text

    def bounds(self, like: PyTree) -> tuple[PyTree, PyTree]:
        layout = Layout.of("params", like)
        low, high = (per_coordinate(name, getattr(self, name), layout) for name in ("low", "high"))
        is_empty = ~(low <= high) | (low == np.inf) | (high == -np.inf)
        if is_empty.any():
            where = np.argmax(is_empty)
            raise ValueError(
                f"the box is empty: low is {low[where]:g} where high is {high[where]:g}; pass low <= high."
            )
        return layout.unflatten(low), layout.unflatten(high)

    def dimension(self, like: PyTree) -> int:
        size = real_size(self, like)
        return size - sum(int(np.sum(a == b)) for a, b in zip(*map(jax.tree.leaves, self.bounds(like))))

    def nearest(self, params: PyTree) -> PyTree:
        return self.nearest_within(params, *self.bounds(params))

    def nearest_within(self, params: PyTree, low: PyTree, high: PyTree) -> PyTree:
        return jax.tree.map(_clipped, params, low, high)

    def direction_within(self, vector: PyTree, low: PyTree, high: PyTree) -> PyTree:
        return self.nearest_within(vector, low, high)


@dataclasses.dataclass(frozen=True)
class Simplex:
    """Probability vectors: along that axis of every leaf, entries are nonnegative and sum to 1.

    >>> Simplex().nearest(jnp.array([1.0, 0.5, -2.0]))
    Array([0.75, 0.25, 0.  ], dtype=float32)
    """

    axis: int = -1

    def __post_init__(self) -> None:
        if not isinstance(self.axis, int | np.integer):
            raise TypeError(f"axis is {reprlib.repr(self.axis)}; pass the axis along which entries sum to 1.")

    def bounds(self, like: PyTree) -> tuple[PyTree, PyTree]:
        return 0.0, np.inf

    def dimension(self, like: PyTree) -> int:
        return real_size(self, like) - num_lines(self, self.axis, like)

    def nearest(self, params: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: self._with_sum(1, leaf, 0, np.inf), params)

    def nearest_within(self, params: PyTree, low: PyTree, high: PyTree) -> PyTree:
        return jax.tree.map(functools.partial(self._with_sum, 1), params, low, high)

    def direction_within(self, vector: PyTree, low: PyTree, high: PyTree) -> PyTree:
        return jax.tree.map(functools.partial(self._with_sum, 0), vector, low, high)

    def _with_sum(self, total: int, x: jax.Array, low: Any, high: Any) -> jax.Array:
        """Shift the free entries alike, and hold those that fall below their bound (Michelot 1986)."""

        def shift_for(x: jax.Array, low: Any, is_held: jax.Array) -> jax.Array:
            count = jnp.sum(jnp.where(is_held, 0, jnp.ones_like(x)), self.axis, keepdims=True)
            return (jnp.sum(jnp.where(is_held, low, x), self.axis, keepdims=True) - total) / count

        def held_at(shift: Any) -> jax.Array:
            return (low == high) | (fixed - shift < floor)

        def rise(now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            shift = shift_for(fixed, floor, held_at(now[0]))
            return jnp.maximum(shift, now[0]), jnp.any(shift > now[0])

        if total:  # A large common part would round it away, and could leave no entry free.
            top = lax.stop_gradient(jnp.max(jnp.where(low == high, -np.inf, x), self.axis, keepdims=True))
            x = x - jnp.where(jnp.abs(top) > 2, top, 0)
        fixed, floor = lax.stop_gradient((x, low))
        first = shift_for(fixed, floor, jnp.broadcast_to(low == high, x.shape)), jnp.bool_(True)
        is_held = held_at(lax.while_loop(lambda now: now[1], rise, first)[0])
        shifted = x - shift_for(x, low, is_held)
        return jnp.where(is_held | (shifted < low), low, shifted)


def _clipped(x: jax.Array, low: Any, high: Any) -> jax.Array:
    return jnp.where((x < low) | (low == high), low, jnp.where(x > high, high, x)).astype(x.dtype)
