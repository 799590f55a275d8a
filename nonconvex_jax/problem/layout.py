"""Between the user's tree of parameters and the one flat vector that everything inside works on."""

import dataclasses
import itertools
import math
import numbers
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core.records import PyTree


@dataclasses.dataclass(frozen=True)
class Layout:
    """The structure, shapes and float width of the parameters.

    Attributes:
        complex_leaves: Their numbers. In the flat vector, each real part comes before its imaginary one.
    """

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtype: np.dtype
    complex_leaves: tuple[int, ...] = ()

    @classmethod
    def of(cls, name: str, tree: PyTree, *, stacked: bool = False) -> "Layout":
        """The layout of a tree of arrays or shapes; with `stacked`, that of one of its rows."""
        leaves, structure = jax.tree.flatten(tree)
        shapes, dtype = tuple(leaf.shape[stacked:] for leaf in leaves), _float_width(name, leaves)
        layout = cls(structure, shapes, dtype, tuple(i for i, x in enumerate(leaves) if _is_complex(x)))
        if layout.size == 0:
            raise ValueError(f"{name} holds no parameters; pass at least one number to optimize.")
        return layout

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes)) + sum(math.prod(self.shapes[i]) for i in self.complex_leaves)

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def example(self) -> PyTree:
        """The tree, with a shape and a dtype for each leaf."""
        kinds = self.dtype, np.result_type(self.dtype, np.complex64)
        return self.structure.unflatten(
            [jax.ShapeDtypeStruct(x, kinds[i in self.complex_leaves]) for i, x in enumerate(self.shapes)]
        )

    def flatten(self, tree: PyTree) -> jax.Array:
        leaves = [jnp.ravel(leaf).astype(self.dtype) for leaf in self._as_reals(jax.tree.leaves(tree), jnp)]
        return leaves[0] if len(leaves) == 1 else jnp.concatenate(leaves)

    def flatten_rows(self, tree: PyTree) -> np.ndarray:
        """A tree stacked on a leading axis, as a new NumPy array with one row for each point."""
        leaves = self._as_reals([np.asarray(leaf) for leaf in jax.tree.leaves(tree)], np)
        rows = [leaf.reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves]
        with np.errstate(over="ignore"):  # Callers check that the result is finite.
            return np.concatenate(rows, axis=1, dtype=self.dtype, casting="unsafe")

    def unflatten(self, flat: Any) -> PyTree:
        """The tree for a JAX or NumPy array whose last axis is flat. Leading axes are kept."""
        shapes = [shape + (2,) * (i in self.complex_leaves) for i, shape in enumerate(self.shapes)]
        cuts = list(itertools.accumulate(map(math.prod, shapes)))[:-1]
        split: Any = np.split if isinstance(flat, np.ndarray) else jnp.split
        pieces = split(flat, cuts, axis=-1) if cuts else [flat]
        leaves = [piece.reshape(flat.shape[:-1] + shape) for piece, shape in zip(pieces, shapes)]
        for i in self.complex_leaves:
            leaves[i] = _from_pairs(leaves[i])
        return self.structure.unflatten(leaves)

    def _as_reals(self, leaves: list[Any], xp: Any) -> list[Any]:
        for i, leaf in enumerate(leaves):
            if i in self.complex_leaves:
                leaves[i] = xp.stack([xp.real(leaf), xp.imag(leaf)], axis=-1)
            elif xp.iscomplexobj(leaf):
                raise TypeError("a complex array stands in the place of a real parameter; pass a real one.")
        return leaves


def _is_complex(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.complexfloating)


def _from_pairs(pairs: Any) -> Any:
    if isinstance(pairs, np.ndarray):
        return np.ascontiguousarray(pairs).view(np.result_type(pairs, np.complex64))[..., 0]
    return jax.lax.complex(pairs[..., 0], pairs[..., 1])


def per_coordinate(name: str, value: PyTree, layout: Layout, *, is_place: bool = False) -> np.ndarray:
    """A number, an array that broadcasts or a tree like the parameters, as a flat vector in float64.

    A real number stands for both parts of a complex coordinate, unless it `is_place`, as a mean is.
    """
    parts, own_structure = jax.tree.flatten(as_arrays(name, value))
    try:
        whole = jax.tree_util.treedef_is_leaf(own_structure)
        parts = parts * len(layout.shapes) if whole else layout.structure.flatten_up_to(value)
        spread = [np.broadcast_to(part, x)[None] for part, x in zip(parts, layout.shapes, strict=True)]
    except ValueError:
        raise ValueError(
            f"{name} is {reprlib.repr(value)}, which does not fit the shapes {list(layout.shapes)}; "
            "pass a number, or arrays shaped like the parameters."
        ) from None
    for i in layout.complex_leaves:
        if not (is_place or np.iscomplexobj(spread[i])):
            spread[i] = _from_pairs(np.stack([spread[i]] * 2, axis=-1, dtype=float))
    return dataclasses.replace(layout, dtype=np.dtype(float)).flatten_rows(spread)[0]


def as_arrays(name: str, tree: PyTree) -> PyTree:
    """Make every leaf an array. A list or tuple of plain numbers, however nested, is one array."""

    def is_numbers(node: Any) -> bool:
        if type(node) not in (list, tuple) or not node:
            return False
        return all(isinstance(item, numbers.Number) or is_numbers(item) for item in node)

    def convert(leaf: Any) -> Any:
        if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
            return leaf
        if not (isinstance(leaf, numbers.Number) or is_numbers(leaf) or hasattr(leaf, "__array__")):
            raise TypeError(
                f"{name} holds {reprlib.repr(leaf)}; pass float arrays only, and move the rest into the "
                "objective or args."
            )
        try:
            return np.asarray(leaf)
        except ValueError:
            raise ValueError(f"{name} is ragged: {reprlib.repr(leaf)}; give every row one length.") from None

    return jax.tree.map(convert, tree, is_leaf=is_numbers)


def _float_width(name: str, leaves: list[Any]) -> np.dtype:
    """The widest float among the leaves that JAX's settings allow. Integers take the default."""
    dtypes = {np.finfo(x.dtype).dtype if _is_complex(x) else x.dtype for x in leaves}
    floats = [dtype for dtype in dtypes if dtype in (np.float32, np.float64)]
    for dtype in dtypes.difference(floats):
        if not (jnp.issubdtype(dtype, jnp.integer) or dtype == np.bool_):
            raise TypeError(f"{name} is {dtype}; pass float32 or float64 arrays.")
    return np.dtype(jax.dtypes.canonicalize_dtype(np.result_type(*floats) if floats else np.float64))
