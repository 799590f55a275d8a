"""One problem with exact answers for each of the box, the simplex, the torus and the Stiefel manifold."""

import itertools
import reprlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.landscapes.base import Landscape
from nonconvex_jax.landscapes.ingredients import cast, generator, numbers, orthonormal
from nonconvex_jax.problem.bounded import Box, Simplex
from nonconvex_jax.problem.spaces import Stiefel, Torus
from nonconvex_jax.problem.starts import normal, uniform

_MAX_VERTICES = 64
_TRIANGLE_WITH_A_TAIL = (0, 1), (1, 2), (0, 2), (2, 3), (3, 4)


def concave_box(dim: int = 3, peak: float = 0.4) -> Landscape:
    """-|x - peak|^2 / 2 on the unit cube. Every corner is a minimum, and no run crosses the peak."""
    dim, peak = checks.count("dim", dim), checks.probability("peak", peak)

    def objective(x: jax.Array) -> jax.Array:
        return -jnp.sum((x - peak) ** 2) / 2

    farther = max(peak, 1 - peak)
    known = {
        "minima": np.array([np.zeros(dim), np.ones(dim)]),
        "saddles": np.where(np.arange(dim) == 0, peak, 1.0)[None],
        "min_value": -dim * farther**2 / 2,
        "global_rate": 1.0 if peak == 0.5 else farther**dim,
    }
    return Landscape("concave_box", objective, uniform((dim,), 0, 1), Box(0, 1), known=known)


def maximal_cliques(edges: Sequence[tuple[int, int]] = _TRIANGLE_WITH_A_TAIL) -> Landscape:
    """-x'(A + I/2)x on the simplex, for a graph's adjacency matrix A (Bomze 1997).

    Each maximal clique of k vertices has one isolated minimum, of value 1/(2k) - 1. There are no others.
    """
    pairs = np.asarray(edges)
    is_graph = pairs.ndim == 2 and pairs.shape[1] == 2 and pairs.size > 0 and pairs.dtype.kind == "i"
    if not is_graph or pairs.min() < 0 or pairs.max() >= _MAX_VERTICES or (pairs[:, 0] == pairs[:, 1]).any():
        raise ValueError(f"edges is {reprlib.repr(edges)}; pass pairs of distinct vertices, from 0 to 63.")
    adjacent = np.zeros((pairs.max() + 1,) * 2, bool)
    adjacent[*pairs.T] = adjacent[*pairs.T[::-1]] = True
    matrix = adjacent + np.eye(len(adjacent)) / 2

    def objective(x: jax.Array) -> jax.Array:
        return -x @ cast(matrix, x) @ x

    everyone = np.ones(len(adjacent), bool)
    members = np.array(_cliques(adjacent, ~everyone, everyone, ~everyone))
    sizes = members.sum(1)
    known = {"minima": members / sizes[:, None], "min_value": 1 / (2 * sizes.max()) - 1}
    return Landscape("maximal_cliques", objective, uniform(everyone.shape, 0, 1), Simplex(), known=known)


def _cliques(
    adjacent: np.ndarray, chosen: np.ndarray, left: np.ndarray, done: np.ndarray
) -> list[np.ndarray]:
    """The method of Bron and Kerbosch, with a pivot."""
    if not (left | done).any():
        return [chosen]
    found, vertices = [], np.arange(len(adjacent))
    for vertex in np.flatnonzero(left & ~adjacent[np.argmax(left | done)]):
        this, near = vertices == vertex, adjacent[vertex]
        found += _cliques(adjacent, chosen | this, left & near, done & near)
        left, done = left & ~this, done | this
    return found


def spin_ring(num_spins: int = 12) -> Landscape:
    """-sum of cos(a_i - a_(i+1)) around a ring of angles, of which one is pinned at zero.

    There is a minimum for each winding number q with |q| < num_spins / 4.
    """
    count = checks.count("num_spins", num_spins, least=5)

    def objective(angles: jax.Array) -> jax.Array:
        return -jnp.sum(jnp.cos(jnp.diff(jnp.pad(angles, 1))))

    windings = np.arange(-((count - 1) // 4), (count - 1) // 4 + 1)
    known = {
        "minima": 2 * np.pi * (np.outer(windings, np.arange(1, count)) % count) / count,
        "min_value": -float(count),
    }
    return Landscape("spin_ring", objective, uniform((count - 1,), 0, 2 * np.pi), Torus(), known=known)


def brockett(eigenvalues: Sequence[float] = (1, 2, 3, 4, 5), columns: int = 2, seed: int = 0) -> Landscape:
    """tr(X'AXN) over matrices with orthonormal columns, where N = diag(columns, ..., 2, 1).

    At a minimum, the columns are the lowest eigenvectors of A in order, each with either sign. Every other
    critical point is a strict saddle.
    """
    values = np.sort(numbers("eigenvalues", eigenvalues))
    if not np.diff(values).all():
        raise ValueError(f"eigenvalues is {reprlib.repr(eigenvalues)}; pass distinct numbers.")
    count = checks.count("columns", columns, most=len(values))
    vectors, weights = orthonormal(generator(seed), len(values), len(values)), np.arange(count, 0.0, -1)
    matrix = vectors * values @ vectors.T

    def objective(x: jax.Array) -> jax.Array:
        return jnp.sum(x * (cast(matrix, x) @ x) * cast(weights, x))

    signs = np.array(list(itertools.islice(itertools.product((1, -1), repeat=count), 16)))
    known = {
        "minima": vectors[:, :count] * signs[:, None],
        "saddles": vectors[None, :, ::-1][..., :count],
        "min_value": values[:count] @ weights,
        "matrix": matrix,
    }
    return Landscape("brockett", objective, normal((len(values), count)), Stiefel(), known=known)
