"""Where the parameters live. A space is known by the nearest point that it holds."""

import dataclasses
import math
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.problem.layout import Layout

_POLAR_TOLERANCE, _MAX_POLAR_STEPS = 1e-4, 100


@runtime_checkable
class Space(Protocol):
    """A smooth surface in parameter space. Instances must be hashable.

    A space with edges is a `BoundedSpace`. A space whose coordinates repeat also has `periods(like)`, which
    gives a number, or a tree like the parameters.
    """

    def nearest(self, params: PyTree) -> PyTree:
        """The point of the space that is nearest to `params`. JAX takes two derivatives of this."""

    def dimension(self, like: PyTree) -> int:
        """The dimension of the space, for parameters shaped as `like`. It raises if they do not fit."""


@dataclasses.dataclass(frozen=True, repr=False)
class Sphere:
    """A fixed norm over the whole tree or, with `axis`, along that axis of every leaf.

    >>> Sphere(axis=-1).nearest(jnp.array([[3.0, 4.0], [0.0, 2.0]]))
    Array([[0.6, 0.8],
           [0. , 1. ]], dtype=float32)
    """

    axis: int | None = None
    radius: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", checks.positive("radius", self.radius))

    def __repr__(self) -> str:
        return f"Sphere(axis={self.axis}{f', radius={self.radius}' * (self.radius != 1)})"

    def nearest(self, params: PyTree) -> PyTree:
        whole = optax.tree.norm(params) if self.axis is None else None

        def scaled(leaf: jax.Array) -> jax.Array:
            norm = jnp.linalg.norm(leaf, axis=self.axis, keepdims=True) if whole is None else whole
            return leaf / (norm if self.radius == 1 else norm / self.radius)

        return jax.tree.map(scaled, params)

    def dimension(self, like: PyTree) -> int:
        return Layout.of("params", like).size - (1 if self.axis is None else num_lines(self, self.axis, like))


@dataclasses.dataclass(frozen=True)
class Stiefel:
    """Orthonormal columns, in the last two axes of every leaf."""

    def nearest(self, params: PyTree) -> PyTree:
        return jax.tree.map(_polar_factor, params)

    def dimension(self, like: PyTree) -> int:
        size = Layout.of("params", like).size
        for leaf in jax.tree.leaves(like):
            if len(leaf.shape) < 2 or leaf.shape[-2] < leaf.shape[-1]:
                raise ValueError(
                    f"space is {self}, but a parameter has shape {leaf.shape}, which cannot have orthonormal "
                    "columns; pass matrices that are at least as tall as they are wide."
                )
            width = leaf.shape[-1]
            fixed = width**2 if np.dtype(leaf.dtype).kind == "c" else width * (width + 1) // 2
            size -= math.prod(leaf.shape[:-2]) * fixed
        return size


@dataclasses.dataclass(frozen=True)
class Torus:
    """Coordinates that repeat with this period. They are reported in [0, period)."""

    period: float = 2 * math.pi

    def __post_init__(self) -> None:
        object.__setattr__(self, "period", checks.positive("period", self.period))

    def nearest(self, params: PyTree) -> PyTree:
        return params

    def dimension(self, like: PyTree) -> int:
        return real_size(self, like)

    def periods(self, like: PyTree) -> PyTree:
        return self.period


def num_lines(space: object, axis: int, like: PyTree) -> int:
    """The number of lines along that axis, in all leaves."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(like)]
    for shape in shapes:
        if not -len(shape) <= axis < len(shape):
            raise ValueError(
                f"space is {space}, but a parameter has shape {shape}; pass an axis that every leaf has."
            )
    return sum(math.prod(shape) // shape[axis] for shape in shapes)


def real_size(space: object, like: PyTree) -> int:
    layout = Layout.of("params", like)
    if layout.complex_leaves:
        raise TypeError(f"space is {space}, but a parameter is complex; pass real parameters.")
    return layout.size


def _polar_factor(matrix: jax.Array) -> jax.Array:
    """By the iteration of Newton and Schulz. The derivative of an SVD is NaN at equal singular values.

    Only the last two steps are differentiated. On the manifold, that gives three exact derivatives.
    """
    identity = jnp.eye(matrix.shape[-1], dtype=matrix.dtype)

    def excess(x: jax.Array) -> jax.Array:
        return x.conj().mT @ x - identity

    def is_short(now: tuple[jax.Array, ...]) -> jax.Array:
        return (jnp.max(jnp.abs(now[2])) > _POLAR_TOLERANCE) & (now[3] < _MAX_POLAR_STEPS)

    def step(now: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        x, factor = (array - array @ now[2] / 2 for array in now[:2])
        return x, factor, excess(x), now[3] + 1

    fixed = lax.stop_gradient(matrix)
    gram = excess(fixed) + identity
    # The iteration needs singular values under sqrt(3), and this bounds the square of the largest.
    bound = jnp.max(jnp.sum(jnp.abs(gram), -1, keepdims=True), -2, keepdims=True)
    scale = lax.rsqrt(bound)
    first: tuple[jax.Array, ...] = fixed * scale, identity * scale, gram / bound - identity, jnp.int32(0)
    _, factor, _, num_steps = lax.while_loop(is_short, step, first)
    x = matrix @ jnp.where(num_steps < _MAX_POLAR_STEPS, factor, jnp.nan)
    for _ in range(2):
        x -= x @ excess(x) / 2
    return x
