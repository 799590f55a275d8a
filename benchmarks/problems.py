"""The problems that the library was tuned on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import nonconvex_jax as ncj

MORE_ON_A_GPU = 32  # Times the starts. It needs them to be full.


class Case(NamedTuple):
    objective: Callable[..., jax.Array]
    sampler: Callable[[jax.Array], Any]
    step_size: float
    grad_tol: float
    num_starts: int  # On a CPU.
    args: tuple[Any, ...] = ()
    on_sphere: bool = False
    max_steps: int = 5000
    backend: str = "auto"


def cases() -> dict[str, Case]:
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(20, 3))
    target = jnp.asarray(factor @ factor.T / 20)
    sensing, signal = rng.normal(size=(256, 32)), rng.normal(size=32)
    intensities = jnp.asarray((sensing @ signal / np.linalg.norm(signal)) ** 2)
    sensing = jnp.asarray(sensing)
    rotation = np.linalg.qr(rng.normal(size=(16, 16)))[0]
    symmetric = jnp.asarray(rotation * np.linspace(0, 1, 16) @ rotation.T)
    tall = rng.normal(size=(1000, 10))
    large_target = jnp.asarray(tall @ tall.T / 1000)

    def himmelblau(w: jax.Array) -> jax.Array:
        return (w[0] ** 2 + w[1] - 11) ** 2 + (w[0] + w[1] ** 2 - 7) ** 2

    def coupled_wells(w: jax.Array) -> jax.Array:
        return jnp.sum((w * w - 1) ** 2) / 4 + 0.05 * jnp.sum(w[1:] * w[:-1])

    def factorization(u: jax.Array, target: jax.Array) -> jax.Array:
        return jnp.sum((u @ u.T - target) ** 2) / 4

    def phase_retrieval(w: jax.Array) -> jax.Array:
        return jnp.mean(((sensing @ w) ** 2 - intensities) ** 2) / 4

    def thomson(points: jax.Array) -> jax.Array:
        points = points / jnp.linalg.norm(points, axis=1, keepdims=True)
        squared = jnp.sum((points[:, None] - points[None]) ** 2, -1) + jnp.eye(12)
        return jnp.sum(jax.lax.rsqrt(squared) * (1 - jnp.eye(12))) / 2

    def rayleigh(w: jax.Array) -> jax.Array:
        return w @ symmetric @ w / 2

    return {
        "himmelblau": Case(himmelblau, ncj.normal((2,), 2.0), 0.005, 1e-3, 2**18),
        "coupled wells": Case(coupled_wells, ncj.normal((10,), 0.5), 0.1, 1e-4, 2**16),
        "rayleigh": Case(rayleigh, ncj.normal((16,)), 1.0, 1e-4, 2**14, on_sphere=True),
        "phase retrieval": Case(phase_retrieval, ncj.normal((32,), 0.18), 0.05, 1e-4, 2**12),
        "thomson": Case(thomson, ncj.normal((12, 3)), 0.1, 1e-3, 2**9),
        "factorization": Case(factorization, ncj.normal((20, 3), 0.1), 0.2, 1e-4, 2**12, (target,)),
        "large factorization": Case(
            factorization, ncj.normal((1000, 10), 0.01), 0.3, 1e-4, 8, (large_target,)
        ),
        "long chain": Case(coupled_wells, ncj.normal((100_000,), 0.5), 0.1, 1e-2, 8),
    }
