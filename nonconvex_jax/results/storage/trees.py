"""The structure of a tree as JSON, so that it can be restored without the user's code."""

import collections
from typing import Any

import jax
import numpy as np

from nonconvex_jax.problem.layout import Layout


def encode_layout(layout: Layout) -> dict[str, Any]:
    data = {"tree": encode_structure(layout.structure), "shapes": layout.shapes, "dtype": layout.dtype.name}
    return data | ({"complex": layout.complex_leaves} if layout.complex_leaves else {})


def decode_layout(data: dict[str, Any]) -> Layout:
    shapes, complex_leaves = tuple(map(tuple, data["shapes"])), tuple(data.get("complex", ()))
    return Layout(decode_structure(data["tree"]), shapes, np.dtype(data["dtype"]), complex_leaves)


def encode_structure(structure: Any) -> Any:
    return _encode(structure.unflatten(range(structure.num_leaves)))


def decode_structure(data: Any) -> Any:
    """Dicts, lists and tuples come back as they were. Other nodes become ordered dicts of their fields."""
    return jax.tree.structure(_decode(data))


def _encode(node: Any) -> Any:
    if node is None or type(node) is int:
        return node
    children = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda child: child is not node)[0]
    if type(node) in (list, tuple):
        return {type(node).__name__: [_encode(child) for _, child in children]}
    names = [getattr(path[0], "key", getattr(path[0], "name", i)) for i, (path, _) in enumerate(children)]
    is_plain = all(type(name) in (str, int, float, bool) for name in names)
    pairs = [[name if is_plain else str(name), _encode(child)] for name, (_, child) in zip(names, children)]
    return {"dict" if type(node) is dict and is_plain else "fields": pairs}


def _decode(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, items),) = node.items()
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(map(_decode, items))
    # A plain dict would sort the fields, and so put the flat parameters in another order.
    return (dict if kind == "dict" else collections.OrderedDict)(
        (name, _decode(child)) for name, child in items
    )
