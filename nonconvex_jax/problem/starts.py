"""Where runs start: samplers, users' own functions of a key, or given points."""

import abc
import dataclasses
import reprlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.problem.layout import Layout, as_arrays, per_coordinate


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler(abc.ABC):
    """A law `center + extent * unit`, coordinate by coordinate. Call it with a key to draw one point."""

    like: PyTree
    center: np.ndarray
    extent: np.ndarray

    @abc.abstractmethod
    def draw_unit(self, key: jax.Array, dtype: np.dtype) -> jax.Array:
        """One flat draw from the law before it is moved and stretched."""

    @abc.abstractmethod
    def unit_from_normals(self, normals: np.ndarray) -> np.ndarray:
        """Rows of the unit law, from rows of `num_normals` independent standard normal variables."""

    @property
    def num_normals(self) -> int:
        return self.center.size

    def from_normals(self, normals: np.ndarray) -> np.ndarray:
        """Flat starts in float64. A small change of the normals makes a small change of the start."""
        return self.center + self.extent * self.unit_from_normals(normals)

    def place(self, unit: jax.Array) -> PyTree:
        """The parameters for a flat draw from the unit law."""
        layout = Layout.of("like", self.like)
        return layout.unflatten(self.center.astype(layout.dtype) + self.extent.astype(layout.dtype) * unit)

    def __call__(self, key: jax.Array) -> PyTree:
        return self.place(self.draw_unit(key, Layout.of("like", self.like).dtype))


class Normal(Sampler):
    def draw_unit(self, key: jax.Array, dtype: np.dtype) -> jax.Array:
        return jax.random.normal(key, self.center.shape, dtype)

    def unit_from_normals(self, normals: np.ndarray) -> np.ndarray:
        return normals


class Uniform(Sampler):
    def draw_unit(self, key: jax.Array, dtype: np.dtype) -> jax.Array:
        return jax.random.uniform(key, self.center.shape, dtype)

    def unit_from_normals(self, normals: np.ndarray) -> np.ndarray:
        return special.ndtr(normals)


class Ball(Sampler):
    def draw_unit(self, key: jax.Array, dtype: np.dtype) -> jax.Array:
        return unit_ball(key, self.center.size, dtype)

    @property
    def num_normals(self) -> int:
        return self.center.size + 2

    def unit_from_normals(self, normals: np.ndarray) -> np.ndarray:
        return normals[:, :-2] / np.linalg.norm(normals, axis=1, keepdims=True)


def unit_ball(key: jax.Array, size: int, dtype: Any) -> jax.Array:
    """A uniform point of the unit ball: a point of the sphere in two more dimensions, less those two."""
    normals = jax.random.normal(key, (size + 2,), dtype)
    return normals[:size] / jnp.linalg.norm(normals)


def normal(like: PyTree, scale: PyTree = 1.0, mean: PyTree = 0.0) -> Sampler:
    """Starts with independent normal coordinates.

    Args:
        like: A shape, or an example tree of parameters, which also sets the float width.
        scale: The standard deviation: a number, an array that broadcasts, or a tree like `like`.
        mean: The mean, in any of the same forms.

    >>> normal((2,), scale=[0.0, 1.0], mean=3.0)(jax.random.key(0))[0]
    Array(3., dtype=float32)
    """
    like = _example(like)
    extent = _per_coordinate("scale", scale, like)
    if (extent < 0).any():
        raise ValueError(f"scale is {reprlib.repr(scale)}; pass standard deviations of zero or more.")
    return Normal(like, _per_coordinate("mean", mean, like), extent)


def uniform(like: PyTree, low: PyTree, high: PyTree) -> Sampler:
    """Starts uniform on a box. The arguments take the same forms as those of `normal`."""
    like = _example(like)
    lows, highs = _per_coordinate("low", low, like), _per_coordinate("high", high, like)
    if (lows > highs).any():
        raise ValueError(f"low is {reprlib.repr(low)} and high is {reprlib.repr(high)}; pass low <= high.")
    return Uniform(like, lows, highs - lows)


def ball(like: PyTree, radius: float, center: PyTree = 0.0) -> Sampler:
    """Starts uniform in a Euclidean ball over the whole tree."""
    like = _example(like)
    extent = _per_coordinate("radius", checks.positive("radius", radius), like)
    return Ball(like, _per_coordinate("center", center, like), extent)


@dataclasses.dataclass(frozen=True, eq=False)
class FromData:
    function: Callable[..., PyTree]


def from_data(function: Callable[..., PyTree]) -> FromData:
    """Starts that depend on the data, as a spectral start does.

    Args:
        function: A JAX function `function(key, *args)` that returns parameters. It gets the run's own data
            in the place of a `per_run`, and all rows in the place of a `minibatch`.
    """
    if not callable(function):
        raise TypeError(f"function is {reprlib.repr(function)}; pass a function of a key and the args.")
    return FromData(function)


def is_drawn(starts: Any) -> bool:
    return callable(starts) or isinstance(starts, FromData)


def given_points(name: str, points: PyTree) -> tuple[Layout, np.ndarray]:
    """Check points stacked on a leading axis. Returns their layout and a copy of them as flat rows."""
    tree = as_arrays(name, points)
    shapes = [leaf.shape for leaf in jax.tree.leaves(tree)]
    if not shapes or () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            f"{name} has leaves of shapes {reprlib.repr(shapes)}; stack the points on a leading axis of one "
            "length, or pass a sampler such as normal(shape)."
        )
    if type(tree) is list and len(set(shapes)) == 1 and len(shapes[0]) == 1 and shapes[0][0] > 1:
        # Read as a tree, it would silently be the transpose of what was meant.
        raise ValueError(
            f"{name} is a list of separate points; pass np.stack({name}), or a tuple if these are the "
            "stacked leaves of a tree."
        )
    if shapes[0][0] == 0:
        raise ValueError(f"{name} holds no points; pass at least one.")
    layout = Layout.of(name, tree, stacked=True)
    rows = layout.flatten_rows(tree)
    finite = np.isfinite(rows).all(axis=1)
    if not finite.all():
        where = f" in point {np.argmin(finite)}" if len(rows) > 1 else ""
        bad = rows[~np.isfinite(rows)][0]
        raise ValueError(f"{name} holds {bad}{where}, as {layout.dtype}; pass finite numbers.")
    return layout, rows


def stack_of_one(name: str, params: PyTree) -> PyTree:
    """One point, with a leading axis of length one."""
    tree = as_arrays(name, params)
    Layout.of(name, tree)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree)


def _example(like: PyTree) -> PyTree:
    """A tree of shapes and dtypes. A bare shape takes JAX's default width at the time of drawing."""
    if isinstance(like, int | np.integer):
        like = (like,)

    def is_shape(node: Any) -> bool:
        is_sizes = type(node) is tuple and all(isinstance(size, int | np.integer) for size in node)
        return is_sizes and (bool(node) or node is like)

    def example(node: Any) -> Any:
        if not is_shape(node):
            return node
        return jax.ShapeDtypeStruct(tuple(checks.count("a size in like", size) for size in node), np.float64)

    tree = as_arrays("like", jax.tree.map(example, like, is_leaf=is_shape))
    Layout.of("like", tree)
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def _per_coordinate(name: str, value: PyTree, like: PyTree) -> np.ndarray:
    flat = per_coordinate(name, value, Layout.of("like", like), is_place=name in ("mean", "center"))
    if not np.isfinite(flat).all():
        raise ValueError(f"{name} is {reprlib.repr(value)}; pass finite numbers.")
    return flat
