"""The Hessian's eigenvalues at one point, for a user to read."""

from typing import Any

import jax
import numpy as np

from nonconvex_jax.backends import Kernel, RowKernel, tiling
from nonconvex_jax.core import checks
from nonconvex_jax.linalg import lanczos
from nonconvex_jax.linalg.hessian import tangent_hessian
from nonconvex_jax.problem import Problem
from nonconvex_jax.problem.faces import Face
from nonconvex_jax.verdicts import edges

MAX_WHOLE = 4096
_SMALL, _PARAMS_PER_PAIR = 512, 64  # Past both, Lanczos finds a few eigenvalues sooner than a dense solver.


def eigenvalues(problem: Problem, x: np.ndarray, k: int | None, which: str) -> np.ndarray:
    """All of them along the space, or `k` from one end, rising. They are NaN if the Hessian is not finite."""
    layout = problem.layout
    dimension = layout.size - problem.geometry.num_normals
    sign = 1 if checks.choice("which", which, ("lowest", "highest")) == "lowest" else -1
    if k is None and layout.size > MAX_WHOLE:
        raise ValueError(
            f"k is missing, and the whole spectrum is limited to {MAX_WHOLE:,} parameters, not "
            f"{layout.size:,}; pass how many eigenvalues to find, such as k=10."
        )
    count = dimension if k is None else checks.count("k", k, most=dimension)
    if problem.geometry.is_bounded:
        side = _sides(problem, x)
        problem = problem.on_face(Face(side))
        count = min(count, int(edges.num_free(problem.geometry, np.asarray(side))))
    is_dense = layout.size <= min(max(_SMALL, _PARAMS_PER_PAIR * count), MAX_WHOLE)
    find = _from_the_matrix if is_dense else _one_by_one
    values = find(problem, x, sign, count)
    if not np.isfinite(values).all():  # As at equal singular values, the gradient may still be smooth.
        values = find(problem.with_differences(), x, sign, count)
    return np.sort(sign * values).astype(layout.dtype)


def _from_the_matrix(problem: Problem, x: np.ndarray, sign: int, count: int) -> np.ndarray:
    """The lowest eigenvalues of `sign` times the Hessian."""
    shape = tiling.policy_for(problem).for_short_calls(4 * problem.bytes_per_lane, x.nbytes)
    hessian, tangent = _columns(problem, shape, np.eye(len(x), dtype=x.dtype), x)
    if not np.isfinite(hessian).all():
        return np.full(count, np.nan)
    matrix = sign * (hessian.astype(float) + hessian.T) / 2
    if tangent is not None:  # The normal directions are lifted above all the others.
        matrix += 2 * np.abs(matrix).sum(1).max() * (np.eye(len(x)) - tangent)
    # With the large entries first, LAPACK keeps the small eigenvalues of a badly scaled matrix accurate.
    order = np.argsort(-np.abs(np.diag(matrix)))
    return np.linalg.eigvalsh(matrix[np.ix_(order, order)])[:count]


def _one_by_one(problem: Problem, x: np.ndarray, sign: int, count: int) -> np.ndarray:
    """Each is set aside before the next is sought, so that a repeated one is found as often as it occurs."""
    basis, values = np.zeros((1 << count.bit_length(), len(x)), x.dtype), np.zeros(count)
    for number in range(count):
        start = np.random.default_rng(number).standard_normal(len(x)).astype(x.dtype)
        value, vector = _next_pair(problem, x, x.dtype.type(sign), start, basis, np.int32(number))
        values[number], basis[number] = value, vector
    return values


@jax.jit
def _sides(problem: Problem, x: Any) -> Any:
    return edges.holds(problem, problem.nearest(x), 0.0).side


@RowKernel
def _columns(problem: Problem, axis: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array | None]:
    _, tangent, hessian = problem.tangent_geometry(problem.nearest(x))
    return hessian(axis), tangent(axis) if problem.geometry.constrains else None


@Kernel
def _next_pair(problem: Problem, x: Any, sign: Any, start: Any, basis: Any, count: Any) -> tuple[Any, Any]:
    x = problem.nearest(x)
    top = 2 * lanczos.operator_norm(tangent_hessian(problem, x, 0.0), start)
    top += top == 0
    hessian = tangent_hessian(problem, x, sign * top)
    operator = lanczos.deflated(lambda vector: sign * hessian(vector) / top, basis, count)
    pair = lanczos.lowest_pair(operator, start, problem.layout.eps**0.5)
    return top * pair.value, pair.vector
