"""A space, or a tree of them, as it acts on flat parameters."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core.records import PyTree
from nonconvex_jax.problem.bounded import BoundedSpace
from nonconvex_jax.problem.layout import Layout, per_coordinate
from nonconvex_jax.problem.spaces import Space, Torus

SpaceLike: TypeAlias = Space | PyTree | None  # A tree of spaces follows the branches of the parameters.


class _Part(NamedTuple):
    """Some leaves that lie together in the flat vector, and their space."""

    space: Any
    layout: Layout
    is_bounded: bool


@dataclasses.dataclass(frozen=True)
class Geometry:
    """Make it with `of`. The default is Euclidean space of any size."""

    parts: tuple[_Part, ...] = ()

    @classmethod
    def of(cls, space: SpaceLike, layout: Layout) -> "Geometry":
        """Check what the user passed as `space`."""
        if space is None:
            return cls()
        structure: Any
        spaces, structure = jax.tree.flatten(space, is_leaf=lambda node: node is None or _is_space(node))
        for found in spaces:
            if found is not None and not _is_space(found):
                raise TypeError(
                    f"space holds {reprlib.repr(found)}; pass None, a space such as Sphere() or Box(0, 1), "
                    "or a tree of those."
                )
        try:
            subtrees = structure.flatten_up_to(layout.example())
        except ValueError:
            raise ValueError(
                f"space has the structure {structure}, and the parameters have {layout.structure}; pass a "
                "space or None for each of their branches."
            ) from None
        return _checked(
            tuple(
                _Part(
                    found,
                    dataclasses.replace(Layout.of("params", tree), dtype=layout.dtype),
                    _has_edges(found),
                )
                for found, tree in zip(spaces, subtrees)
                if jax.tree.leaves(tree)
            )
        )

    @functools.cached_property
    def constrains(self) -> bool:
        """Whether any point has to be projected. Runs on a torus are not, until they are reported."""
        return any(part.space is not None and not isinstance(part.space, Torus) for part in self.parts)

    @functools.cached_property
    def is_bounded(self) -> bool:
        return any(part.is_bounded for part in self.parts)

    @functools.cached_property
    def num_normals(self) -> int:
        """The number of directions that lead out of the space everywhere."""
        return sum(p.layout.size - p.space.dimension(p.layout.example()) for p in self.parts if p.space)

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """Two rows, as the float width rounds them."""

        def of(part: _Part) -> list[np.ndarray]:
            pair = part.space.bounds(part.layout.example()) if part.is_bounded else (-np.inf, np.inf)
            return [per_coordinate("a bound", bound, part.layout) for bound in pair]

        with np.errstate(over="ignore"):
            return np.concatenate([of(part) for part in self.parts], axis=1).astype(
                self.parts[0].layout.dtype
            )

    @functools.cached_property
    def periods(self) -> np.ndarray | None:
        """Zero for a coordinate that does not repeat, and None if none does."""
        given = [getattr(p.space, "periods", lambda _: 0)(p.layout.example()) for p in self.parts]
        flat = [per_coordinate("periods", period, part.layout) for period, part in zip(given, self.parts)]
        return np.concatenate(flat) if any(map(np.any, flat)) else None

    def limits(self) -> tuple[Any, Any]:
        """`bounds` for a kernel: one that is the same throughout is a number, which needs no memory."""
        low, high = (row[0] if (row == row[0]).all() else row for row in self.bounds)
        return low, high

    def nearest(self, x: jax.Array, bounds: tuple[Any, Any] | None = None) -> jax.Array:
        """With no `bounds`, the parts that have edges are left as they are."""

        def project(part: _Part, params: PyTree, *within: PyTree) -> PyTree:
            if part.is_bounded:
                return part.space.nearest_within(params, *within) if within else params
            return params if part.space is None else part.space.nearest(params)

        return self._map(project, x, *bounds or ()) if self.constrains else x

    def direction(self, vector: jax.Array, low: Any, high: Any) -> jax.Array:
        """The nearest move that the parts with edges allow."""
        return self._map(
            lambda part, *trees: part.space.direction_within(*trees) if part.is_bounded else trees[0],
            vector, low, high,
        )  # fmt: skip

    def wrapped(self, rows: np.ndarray, first: float = 0.0) -> np.ndarray:
        """Periodic coordinates in one period, which begins at `first` periods."""
        if self.periods is None:
            return rows
        with np.errstate(invalid="ignore"):
            turned = np.mod(rows - first * self.periods, self.periods).astype(rows.dtype)
            turned = np.where(turned >= self.periods.astype(rows.dtype), 0, turned) + first * self.periods
        return np.where((self.periods > 0) & np.isfinite(rows), turned, rows).astype(rows.dtype)

    def num_active(self, rows: np.ndarray) -> np.ndarray:
        """The coordinates of each row that are on a bound, up to a few rounding units of the largest."""
        slack = np.minimum(rows - self.bounds[0], self.bounds[1] - rows)
        reach = np.minimum(np.abs(rows).max(1, keepdims=True), self.bounds[1] - self.bounds[0])
        return np.sum(slack <= 4 * np.finfo(rows.dtype).eps * reach, axis=1, dtype=np.int32)

    def _map(self, function: Callable[..., PyTree], x: jax.Array, *others: Any) -> jax.Array:
        """`function(part, *trees)` for each part. Each of `others` is a flat vector, or a number."""
        cuts = np.cumsum([part.layout.size for part in self.parts[:-1]]).tolist()
        vectors = x, *(jnp.broadcast_to(other, x.shape).astype(x.dtype) for other in others)
        pieces = zip(*(jnp.split(vector, cuts) if cuts else [vector] for vector in vectors))
        results = []
        for part, own in zip(self.parts, pieces):
            layout = dataclasses.replace(part.layout, dtype=x.dtype)
            results.append(layout.flatten(function(part, *map(layout.unflatten, own))))
        return jnp.concatenate(results) if cuts else results[0]


def _is_space(node: Any) -> bool:
    return not isinstance(node, type) and isinstance(node, Space)


def _has_edges(space: Any) -> bool:
    return isinstance(space, BoundedSpace)


def _checked(parts: tuple[_Part, ...]) -> Geometry:
    try:
        hash(parts)
    except TypeError as error:
        raise TypeError(f"space cannot be hashed ({error}); make it a frozen dataclass of numbers.") from None
    geometry = _first_equal(Geometry(parts))
    if geometry.num_normals >= sum(part.layout.size for part in parts):
        spaces = ", ".join(repr(part.space) for part in parts)
        raise ValueError(f"space is {spaces}, which leaves these parameters no way to move; pass more.")
    return geometry


@functools.lru_cache(maxsize=32)
def _first_equal(geometry: Geometry) -> Geometry:
    """It has worked out its properties already."""
    return geometry
