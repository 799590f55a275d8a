"""`trust_region`."""

from typing import Any, NamedTuple

import jax
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.results.single import Result
from nonconvex_jax.solvers.sphere import MAX_STEPS, Solver, checked_array, quadratic, symmetric


class TrustRegionStep(NamedTuple):
    """A global minimizer, its value, and the mu >= 0 with (H + mu I) step = -grad and H + mu I >= 0."""

    step: np.ndarray
    value: float
    multiplier: float


def trust_region(
    hessian: Any, grad: Any, radius: float, *, key: Any = 0, max_steps: int = MAX_STEPS
) -> TrustRegionStep:
    """The global minimum of x'Hx/2 + g'x over |x| <= radius, for any symmetric H, the hard case included.

    As it stands, the problem can have a local minimum that is not global. So descent runs on
    x'Hx/2 + g'x + y'Hy/2 with |x|^2 + |y|^2 + s^2 = radius^2. There the curvature in y is H + mu I and that
    in s is mu, so a point without negative curvature meets the conditions for a global minimum.

    In the hard case y ends along the lowest eigenvector, and is added to x to reach the boundary.

    `key` and `max_steps` are those of `lowest_eigenpairs`.

    >>> trust_region([[-2.0]], [1.0], 1.0).step.round(4)
    array([-1.], dtype=float32)
    """
    hessian, solver = symmetric("hessian", hessian, key, max_steps)
    grad, radius = checked_array("grad", grad, 1)[0], checks.positive("radius", radius)
    if len(grad) != len(hessian):
        raise ValueError(f"grad has length {len(grad)}; pass one of length {len(hessian)}, as hessian has.")
    step, multiplier = _solve_ball(solver, hessian, grad, radius)
    # Errors are relative to the radius, so a step far inside the ball is found again in a smaller one.
    while host_norm(step) < radius / 16:
        if not grad.any():
            return TrustRegionStep(np.zeros(len(grad), solver.dtype), 0.0, 0.0)
        radius = max(2 * float(host_norm(step)), radius * solver.tol**0.5)
        closer = _solve_ball(solver, hessian, grad, radius)[0]
        if host_norm(closer) > 0.9 * radius:
            break
        step = closer
    return TrustRegionStep(step.astype(solver.dtype), float(step @ (hessian @ step / 2 + grad)), multiplier)


def _solve_ball(solver: Solver, hessian: np.ndarray, grad: np.ndarray, radius: float) -> tuple[Any, float]:
    dim = len(grad)
    scale = float(host_norm(hessian.ravel()) + host_norm(grad) / radius) or 1.0
    args = hessian / scale, grad / (scale * radius)

    def attempt() -> Result:
        # Near the hard case y drains into x very slowly, so it is moved there by hand, and then stays zero.
        rough = solver.descend(_lifted, solver.draw(2 * dim + 1), args, solver.tol**0.5).params.astype(float)
        x = _fold(rough[:dim], rough[dim:-1], *args)
        return solver.descend(_lifted, np.concatenate([x, np.zeros(dim), rough[-1:]]), args, solver.tol)

    x = host_unit(solver.best(attempt))[:dim]
    multiplier = -x @ (args[0] @ x + args[1])
    return radius * x, float(scale * multiplier) if multiplier > solver.tol else 0.0


def _fold(x: np.ndarray, y: np.ndarray, hessian: np.ndarray, grad: np.ndarray) -> np.ndarray:
    """The lower of the two points x + ty whose squared norm is |x|^2 + |y|^2."""
    direction = host_unit(y)
    along = x @ direction
    middle = x - along * direction
    return (
        middle - np.copysign(np.hypot(along, host_norm(y)), direction @ (hessian @ middle + grad)) * direction
    )


def _lifted(w: jax.Array, hessian: jax.Array, grad: jax.Array) -> jax.Array:
    x, y = w[:-1].reshape(2, -1)
    return quadratic(x, hessian) + grad @ x + quadratic(y, hessian)
