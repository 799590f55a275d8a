"""The objective as the rest of the package sees it: value, gradient and HVP of a flat vector."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.hints import reused
from nonconvex_jax.core.records import pytree, static
from nonconvex_jax.problem import faces
from nonconvex_jax.problem.batches import Batches
from nonconvex_jax.problem.data import filled
from nonconvex_jax.problem.faces import Face
from nonconvex_jax.problem.geometry import Geometry
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.problem.tracing import Traced, trace

Linear = Callable[[jax.Array], jax.Array]

_LONG_PROGRAM = 200  # Equations.
_LARGE_DATA_BYTES = 2**19


class Point(NamedTuple):
    """Flat parameters, with the objective's value and gradient there."""

    params: jax.Array
    value: jax.Array
    grad: jax.Array  # On a space with edges, it is projected on the directions that they allow.
    held: Any = None  # What that projection took away.


@pytree
class Problem:
    """F(x) = f(nearest(x)), so that no method needs to know the space.

    On the space, F's gradient is the Riemannian one. So is its Hessian at a critical point, except for a
    false zero in each normal direction. A positive `stiffness` replaces those zeros by that number.

    A space with edges is smooth only on each `face`. With none set, or a closed one, derivatives are taken on
    the face that steepest descent keeps to.

    Where runs have data of their own, `args` has gaps, and only the result of `with_data` can be evaluated.
    """

    objective: Traced
    args: list[Any]
    layout: Layout = static()
    geometry: Geometry = static()
    stiffness: Any = None
    face: Face | None = None
    face_columns: int = static(default=0)  # How many of a run's own arrays, at the end, make up its face.
    by_differences: bool = static(default=False)  # Whether Hessian products come from gradients alone.
    own_types: tuple[jax.ShapeDtypeStruct, ...] = static(default=())  # Of the arrays that fill the gaps.
    batches: Batches | None = None
    whole: "Problem | None" = None  # The problem that this is one batch of.
    # Only `backends` reads these two.
    device: Any = static(default=None)  # Where its data has been put, if not on the default device.
    backend: str = static(default="vmap")  # What its kernels are compiled by.

    def on_backend(self, backend: str) -> "Problem":
        return dataclasses.replace(self, backend=backend)

    def with_stiffness(self, stiffness: Any) -> "Problem":
        return dataclasses.replace(self, stiffness=stiffness)

    def with_differences(self) -> "Problem":
        return dataclasses.replace(self, by_differences=True)

    def with_data(self, own: Sequence[Any] | None) -> "Problem":
        """One run's problem."""
        if not own:
            return self
        count = len(own) - self.face_columns
        face = Face(*own[count:]) if self.face_columns else self.face
        args = filled(self.args, own[:count])
        return dataclasses.replace(self, args=args, own_types=(), face=face, face_columns=0)

    def on_face(self, face: Face) -> "Problem":
        return dataclasses.replace(self, face=face)

    def with_own_faces(self, columns: Sequence[Any]) -> "Problem":
        """Each run is to bring a face among its data, with arrays like a row of each of those."""
        types = tuple(jax.ShapeDtypeStruct((self.layout.size,), column.dtype) for column in columns)
        others = self.own_types[: len(self.own_types) - self.face_columns]
        return dataclasses.replace(self, own_types=others + types, face_columns=len(types))

    @property
    def has_own_data(self) -> bool:
        """Whether each run has a landscape of its own."""
        return len(self.own_types) > self.face_columns

    def with_blank_data(self) -> "Problem":
        """For a trace, in which the numbers do not matter."""
        return self.with_data([jnp.zeros(like.shape, like.dtype) for like in self.own_types])

    def no_data(self) -> list[np.ndarray] | None:
        """Tables for the runs' own data that have no rows, to compile for."""
        return [np.empty((0, *like.shape), like.dtype) for like in self.own_types] or None

    def on_batch(self, words: jax.Array, step: Any) -> "Problem":
        """As that step of the run with that seed sees it."""
        if self.batches is None:
            return self
        rows, args = reused(self.batches.rows(words, step)), list(self.args)
        for place in self.batches.places:
            args[place] = reused(
                jnp.asarray(args[place]).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
            )
        return dataclasses.replace(
            self, objective=self.batches.objective, args=args, batches=None, whole=self
        )

    def without_objective(self) -> "Problem":
        """For a kernel that needs only the layout and the space, and so compiles once for all objectives."""
        return dataclasses.replace(
            self, objective=_no_objective(), args=[], own_types=(), face_columns=0, batches=None
        )

    def nearest(self, params: jax.Array) -> jax.Array:
        """The nearest point of the space, or of the face."""
        if self.face is not None:
            return self.face.nearest(self.geometry, params)
        if not self.geometry.is_bounded:
            return self.geometry.nearest(params)
        low, high = self.geometry.limits()
        nearest = self.geometry.nearest(params, (low, high))
        # The rounding of a sum must not lift a coordinate off its bound.
        is_still = jnp.abs(nearest - params) <= 4 * self.layout.eps * jnp.max(jnp.abs(params))
        return jnp.where(((params == low) | (params == high)) & is_still, params, nearest)

    def within_edges(self, params: jax.Array) -> jax.Array:
        """`nearest` if the space has edges, which can cut a move short; and otherwise no work."""
        return self.nearest(params) if self.geometry.is_bounded else params

    def value(self, params: jax.Array) -> jax.Array:
        nearest = self.nearest(params)
        point = nearest if self.face is None else self.face.unfolded(self.geometry, nearest)
        value = jnp.asarray(self.objective(self.layout.unflatten(point), self.args), self.layout.dtype)
        if not self.geometry.constrains or self.stiffness is None:
            return value
        return value + self.stiffness / 2 * jnp.sum((params - nearest) ** 2)

    def evaluate(self, params: jax.Array) -> Point:
        if not self.is_smooth:
            return self.at(self.nearest(params))[0]._replace(params=params)
        value, grad = jax.value_and_grad(self.value)(params)
        return Point(params, value, reused(grad))

    @property
    def is_smooth(self) -> bool:
        """Whether no edge of the space can be met."""
        return not self.geometry.is_bounded or (self.face is not None and not self.face.is_closed)

    def at(self, params: jax.Array, is_closed: bool = True) -> tuple[Point, "Problem"]:
        """A point of the space, and the problem on the face that steepest descent from there keeps to."""
        if self.is_smooth:
            return self.evaluate(params), self
        raw, (low, high) = self.on_face(Face()).evaluate(params), self.geometry.limits()
        touches = jnp.where(params <= low, -1, (params >= high).astype(params.dtype))
        side, grad = reused(faces.blocked(self.geometry, raw.grad, touches))
        return Point(params, raw.value, grad, raw.grad - grad), self.on_face(Face(side, is_closed=is_closed))

    def smooth_at(self, params: jax.Array) -> "Problem":
        return self if self.is_smooth else self.at(params, is_closed=False)[1]

    def linearize(self, params: jax.Array, span: Any = 0) -> tuple[Point, Linear]:
        """The point, and the function that multiplies by the Hessian there.

        `span` is the size of the landscape's features, if that is known. Only differences need it.
        """
        if not self.is_smooth:
            nearest = self.nearest(params)
            point, product = self.smooth_at(nearest).linearize(nearest, span)
            return point._replace(params=params), product
        if self.by_differences:
            return self.evaluate(params), functools.partial(self._difference, params, span)

        def grad_and_value(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            return jax.value_and_grad(self.value)(x)[::-1]

        if "custom_vjp_call" in self.objective.program.primitives:  # These have no forward mode.
            grad, pullback, value = jax.vjp(grad_and_value, params, has_aux=True)
            product = lambda vector: pullback(vector)[0]  # noqa: E731
        else:
            grad, product, value = jax.linearize(grad_and_value, params, has_aux=True)
        return Point(params, value, grad), product

    def _difference(self, params: jax.Array, span: Any, vector: jax.Array) -> jax.Array:
        largest = jnp.max(jnp.abs(vector))
        direction = vector / jnp.where(largest > 0, largest, 1)
        size = jnp.maximum(jnp.linalg.norm(direction), 1)
        extent = jnp.linalg.norm(params * direction) / size  # A step must stand clear of its rounding.
        span = jnp.where(span > 0, jnp.maximum(span, 4 * self.spacing * extent), jnp.maximum(extent, 1))
        step = self.spacing * span / size
        signs = jnp.array([1, -1], params.dtype)
        ahead, behind = jax.lax.map(lambda sign: self.evaluate(params + sign * step * direction).grad, signs)
        return (ahead - behind) / (2 * step) * largest

    def tangent_geometry(self, params: jax.Array) -> tuple[Point, Linear, Linear]:
        """A point of the space, the projection on its tangents, and the Hessian on those.

        Away from a critical point the Hessian of F also couples normal directions to the gradient, which
        would pass for negative curvature.
        """
        smooth = self.smooth_at(params)
        point, product = smooth.linearize(params)
        tangent = jax.linearize(smooth.nearest, params)[1]
        return point, tangent, lambda vector: tangent(product(tangent(vector)))

    @property
    def spacing(self) -> float:
        """The step of a difference of gradients, in spans: it balances rounding against truncation."""
        return self.layout.eps ** (1 / 3) / 2 if self.by_differences else 0.0

    @property
    def coarsest_float(self) -> Any:
        """The narrowest float that the objective computes from the parameters; it may cast them down."""
        floats = self.objective.program.computed_floats(len(self.layout.shapes))
        return max([self.layout.dtype, *floats], key=lambda dtype: float(jnp.finfo(dtype).eps))

    @property
    def has_loop(self) -> bool:
        return not self.objective.program.primitives.isdisjoint(["scan", "while"])

    @property
    def num_operations(self) -> int:
        """Each leaf of the parameters costs two: it is cut out of the flat vector, and reshaped."""
        return self.objective.program.length + 2 * len(self.layout.shapes)

    @property
    def is_long(self) -> bool:
        """Whether each copy of the objective in a program takes seconds to compile."""
        return self.num_operations > _LONG_PROGRAM

    @property
    def data_bytes(self) -> int:
        """Of those that all runs share."""
        arrays = jax.tree.leaves((self.objective.data, self.args))
        return sum(array.nbytes for array in arrays if not checks.is_key(array))

    @property
    def own_bytes(self) -> int:
        """Of one run's own data."""
        return sum(like.size * like.dtype.itemsize for like in self.own_types)

    @property
    def data_per_lane(self) -> float:
        """The size of large data that the objective multiplies by, over `bytes_per_lane`; or else zero."""
        size = self.data_bytes
        is_multiplied = size >= _LARGE_DATA_BYTES and "dot_general" in self.objective.program.primitives
        return size / self.bytes_per_lane if is_multiplied else 0.0

    @property
    def bytes_per_lane(self) -> int:
        """A measure of the memory that one evaluation works through."""
        largest = self.objective.program.largest_array(len(self.layout.shapes))
        return max(max(self.layout.size, largest) * self.layout.dtype.itemsize, self.own_bytes)


@functools.cache
def _no_objective() -> Traced:
    return trace(lambda: ())[0]
