"""One function of a row through the native compiler alone, with no backend to give way to."""

import jax
import numpy as np

from nonconvex_jax.backends import devices, native

FAST = "native" if jax.default_backend() == "cpu" else "lanes"  # What "auto" picks for a small problem.


def natively(function, *rows, width=8, team=1, shared=()):
    """On a CPU the kernel has that width, and on a GPU that team."""
    count, processor = len(jax.tree.leaves(rows)[0]), devices.native_processor(width, team)
    results = native.map_rows(lambda shared, row: function(*row, *shared), shared, rows, count, processor)
    return jax.tree.map(lambda array: np.asarray(array)[:count], results)
