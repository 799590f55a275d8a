"""Descent on the sphere to a global minimum, and the checks of its inputs."""

import reprlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import pytree
from nonconvex_jax.methods import Method
from nonconvex_jax.problem import Point, Problem
from nonconvex_jax.problem.layout import Layout, as_arrays
from nonconvex_jax.problem.spaces import Sphere
from nonconvex_jax.results.single import Result
from nonconvex_jax.studies.minimize import minimize

MAX_STEPS = 10_000_000
_MAX_TRIES = 8


def quadratic(w: jax.Array, matrix: jax.Array) -> jax.Array:
    return w @ matrix @ w / 2


@pytree
class _RestartedMomentum(Method):
    """Nesterov's method, with the momentum dropped whenever it points uphill. It needs no eigenvalue gap."""

    name = "restarted_momentum"
    step_size: float

    def init(self, problem: Problem, point: Point, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        return point.params, jnp.zeros_like(point.value)

    def step(self, problem: Problem, point: Point, state: Any) -> tuple[jax.Array, Any]:
        previous, age = state
        new = point.params - self.step_size * point.grad
        age = jnp.where(jnp.sum(point.grad * (new - previous)) > 0, 0, age + 1)
        return new + age / (age + 3) * (new - previous), (new, age)


class Solver:
    """Descent on the sphere, for problems that are scaled to a curvature of at most 3."""

    def __init__(self, dtype: np.dtype, key: Any, max_steps: int) -> None:
        self.dtype, self.max_steps = dtype, checks.count("max_steps", max_steps)
        self.tol = max(8 * float(np.finfo(dtype).eps), 1e-12)
        self._rng = np.random.default_rng(np.asarray(jax.random.key_data(checks.prng_key(key))))

    def draw(self, dim: int) -> np.ndarray:
        return self._rng.normal(size=dim)

    def descend(self, objective: Any, start: np.ndarray, args: tuple[np.ndarray, ...], tol: float) -> Result:
        result = minimize(
            objective, start.astype(self.dtype), _RestartedMomentum(1 / 3), space=Sphere(),
            args=tuple(array.astype(self.dtype) for array in args), grad_tol=tol, max_steps=self.max_steps,
        )  # fmt: skip
        if result.status is not Status.GRAD_TOL:
            raise RuntimeError(
                f"max_steps is {self.max_steps:,}, and the run {result.status.description} with a relative "
                f"residual of {result.grad_norm:.2g}, above {tol:.2g}; pass a larger max_steps."
            )
        return result

    def best(self, attempt: Callable[[], Result]) -> np.ndarray:
        """The end of the first attempt that did not stop beside a saddle, as a rare start does."""
        for _ in range(_MAX_TRIES):
            result = attempt()
            if not result.min_eigenvalue < -16 * self.tol:
                return result.params.astype(float)
        raise RuntimeError(
            f"{_MAX_TRIES} runs in a row stopped at a saddle; pass another key, or use float64."
        )


def checked_array(name: str, value: Any, ndim: int) -> tuple[np.ndarray, np.dtype]:
    """A checked copy in float64, and the float width to work in."""
    array = as_arrays(name, value)
    if getattr(array, "ndim", None) != ndim or array.size == 0:
        wanted = "a matrix" if ndim == 2 else "a vector"
        raise ValueError(f"{name} is {reprlib.repr(value)}; pass {wanted} that is not empty.")
    if np.iscomplexobj(array):
        raise TypeError(f"{name} is {array.dtype}; pass real numbers.")
    dtype = Layout.of(name, array).dtype
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds {np.asarray(array)[~np.isfinite(array)][0]}; pass finite numbers.")
    return np.array(array, float), dtype


def symmetric(name: str, value: Any, key: Any, max_steps: int) -> tuple[np.ndarray, Solver]:
    matrix, dtype = checked_array(name, value, 2)
    if matrix.shape != matrix.T.shape:
        raise ValueError(f"{name} has shape {matrix.shape}; pass a square matrix.")
    mismatch = np.abs(matrix - matrix.T).max()
    if mismatch > np.finfo(dtype).eps ** 0.5 * np.abs(matrix).max():
        raise ValueError(f"{name} differs from its transpose by {mismatch:.2g}; pass a symmetric matrix.")
    return (matrix + matrix.T) / 2, Solver(dtype, key, max_steps)
