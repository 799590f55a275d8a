"""Numbers that a symmetry leaves unchanged, and how well they are known at each critical point."""

import reprlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nonconvex_jax.core.records import PyTree
from nonconvex_jax.linalg.vectors import host_norm, host_unit, probe_vectors
from nonconvex_jax.points.table import PointTable
from nonconvex_jax.problem.layout import Layout

Invariant = Callable[[np.ndarray], np.ndarray]  # From flat rows, to a row of real numbers for each.


def of_rows(name: str, function: Callable[[PyTree], Any], layout: Layout) -> Invariant:
    """The user's function of the parameters, which need not be one that JAX can trace."""

    def of_one(x: np.ndarray) -> np.ndarray:
        leaves = jax.tree.leaves(function(layout.unflatten(x.astype(layout.dtype))))
        numbers = np.concatenate([np.zeros(0), *(np.ravel(np.asarray(leaf)) for leaf in leaves)])
        if not numbers.size or not np.isfinite(numbers).all():
            shown = reprlib.repr(numbers.tolist())
            raise ValueError(f"{name} returns {shown}; return finite numbers at every point.")
        return numbers.view(float) if np.iscomplexobj(numbers) else numbers

    return lambda rows: np.array([of_one(x) for x in rows])


def measured(invariant: Invariant, table: PointTable, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The invariant of each point, and how much it changes within the point's own error."""
    directions = host_unit(probe_vectors(3, layout))
    # A random direction has only this share of its length along the one that matters.
    nudges = 2 * np.sqrt(layout.size) * np.concatenate([directions, 2 * directions])
    here = invariant(table.x)
    near, far = np.split(np.array([invariant(table.x + table.errors * n) for n in nudges]), 2)
    # An invariant such as sign or mod may jump beside the point, which is no error of its value. Of two moves
    # in a row, only one can cross the jump.
    first: np.ndarray = abs(near - here)  # Nested in one call, these take mypy minutes.
    second: np.ndarray = abs(far - near)
    return here, host_norm(np.minimum(first, second)).max(0) + 4 * layout.eps * host_norm(here)
