"""Studies on each space, beside a projected loop that ends with `eigvalsh` along the space."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import peers
from entries import Rows
from jax import lax
from timing import timed

import nonconvex_jax as ncj

_GRAD_TOL, _MAX_STEPS = 1e-4, 3000
Array = jax.Array


class ByHand(NamedTuple):
    """A space as one would write it. `tangent(x, v)` projects on the face that `x` is on."""

    space: Any
    project: Callable[[Array], Array]
    tangent: Callable[[Array, Array], Array]
    descent: Callable[[Array, Array], Array] = lambda x, grad: grad


def _by_sorting(x: Array) -> Array:
    tops = jnp.cumsum(-jnp.sort(-x))
    return jnp.maximum(x - jnp.max((tops - 1) / jnp.arange(1, len(x) + 1)), 0)


def _by_shifting(x: Array) -> Array:
    def shift(now: Any) -> Any:
        is_free = x > now[0]
        return (jnp.sum(x * is_free) - 1) / jnp.sum(is_free), now[0]

    first = (jnp.sum(x) - 1) / len(x), -jnp.inf
    return jnp.maximum(x - lax.while_loop(lambda now: now[0] > now[1], shift, first)[0], 0)


def _on_simplex(x: Array, v: Array) -> Array:
    return (x > 0) * (v - jnp.sum(v * (x > 0)) / jnp.sum(x > 0))


def _on_stiefel(x: Array, v: Array) -> Array:
    return v - x @ (x.T @ v + v.T @ x) / 2


def _by_qr(x: Array) -> Array:
    q, r = jnp.linalg.qr(x)
    return q * jnp.sign(jnp.diag(r))


def _by_newton_schulz(x: Array) -> Array:
    return x @ (1.5 * jnp.eye(x.shape[1]) - x.T @ x / 2)


_ORTHANT = [ByHand(ncj.Box(0, np.inf), lambda x: jnp.maximum(x, 0), lambda x, v: v * (x > 0))]
_SIMPLEX = [ByHand(ncj.Simplex(), project, _on_simplex) for project in (_by_sorting, _by_shifting)]
_TORUS = [ByHand(ncj.Torus(), lambda x: x, lambda x, v: v)]
_STIEFEL = [
    ByHand(ncj.Stiefel(), project, _on_stiefel, _on_stiefel) for project in (_by_qr, _by_newton_schulz)
]


def _problems() -> dict[str, tuple[Any, ...]]:
    """The objective, the ways to write its space, the starts, the step and the number of starts."""
    rng = np.random.default_rng(0)

    def wells(size: int) -> Any:
        coupling, tilt = rng.normal(size=(size, size)) / (4 * size**0.5), rng.normal(size=size) / 2
        return lambda x: jnp.sum((x * x - 1) ** 2) / 4 + x @ coupling @ x + tilt @ x

    def factorization(rows: int, columns: int, rank: int) -> Any:
        table = np.maximum(rng.normal(size=(rows, rank)), 0) @ np.maximum(rng.normal(size=(rank, columns)), 0)
        table = table + 0.1 * rng.normal(size=table.shape)
        return lambda x: jnp.sum((x[:rows] @ x[rows:].T - table) ** 2) / 2

    def cliques(size: int) -> Any:
        return ncj.landscapes.maximal_cliques(
            np.argwhere(np.triu(rng.uniform(size=(size, size)) < 0.5, 1)).tolist()
        )

    def spins(size: int) -> Any:
        bonds, field = rng.normal(size=size), rng.uniform(0, 6, size)
        return lambda x: -bonds @ jnp.cos(x - jnp.roll(x, 1)) - jnp.cos(x - field).sum() / 2

    def brockett(rows: int, columns: int) -> Any:
        return ncj.landscapes.brockett(np.linspace(0, 1, rows) / columns, columns)

    return {
        "box, 8 wells": (wells(8), _ORTHANT, ncj.uniform((8,), 0, 2), 0.08, 2**15),
        "box, factorization": (factorization(20, 12, 3), _ORTHANT, ncj.uniform((32, 3), 0, 1), 0.02, 2**10),
        "simplex, 10 vertices": (cliques(10), _SIMPLEX, ncj.uniform((10,), 0, 0.2), 0.1, 2**14),
        "simplex, 64 vertices": (cliques(64), _SIMPLEX, ncj.uniform((64,), 0, 1 / 32), 0.1, 2**11),
        "torus, 6 spins": (spins(6), _TORUS, ncj.uniform((6,), 0, 2 * np.pi), 0.2, 2**15),
        "torus, 100 spins": (spins(100), _TORUS, ncj.uniform((100,), 0, 2 * np.pi), 0.15, 2**10),
        "Stiefel, 5 x 2": (brockett(5, 2), _STIEFEL, ncj.normal((5, 2)), 0.4, 2**13),
        "Stiefel, 24 x 4": (brockett(24, 4), _STIEFEL, ncj.normal((24, 4)), 0.4, 2**8),
    }


def _loop(objective: Any, way: ByHand, step_size: float, x: Array) -> tuple[Array, Array]:
    grad = jax.grad(objective)

    def step(now: Any) -> Any:
        x = way.project(now[0] - step_size * way.descent(now[0], grad(now[0])))
        return x, jnp.sum((x - now[0]) ** 2), now[2] + 1

    def is_going(now: Any) -> Array:
        return (now[1] > (step_size * _GRAD_TOL) ** 2) & (now[2] < _MAX_STEPS)

    end = lax.while_loop(is_going, step, (x, jnp.inf, 0))[0]
    product = jax.linearize(lambda x: way.descent(x, grad(x)), end)[1]
    axes = jnp.eye(end.size).reshape(-1, *end.shape)
    hessian = jax.vmap(lambda v: way.tangent(end, product(way.tangent(end, v))).ravel())(axes)
    return objective(end), jnp.linalg.eigvalsh(hessian)[0]


def race(budget: float) -> Rows:
    for name, (objective, ways, starts, step_size, count) in _problems().items():
        ours = functools.partial(
            ncj.run_study, objective, ncj.gd(step_size), starts=starts, num_starts=count, space=ways[0].space,
            grad_tol=_GRAD_TOL, max_steps=_MAX_STEPS, progress=False,
        )  # fmt: skip
        timing = timed(ours, budget)
        study, points = timing.result, [jnp.asarray(timing.result.start(np.arange(count)))]
        loops = (functools.partial(_loop, objective, way, step_size) for way in ways)
        figures, (values, _) = peers.race(timing, loops, points, budget)
        is_same = np.isclose(study.value[: len(values)], values, rtol=1e-4, atol=1e-4)
        yield name, figures | {"same_value": float(is_same.mean())}
