"""Studies with data for each run, and with minibatches, beside hand-written JAX that does the same work."""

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

_GRAD_TOL, _MAX_STEPS = 1e-4, 5000


class Instances(NamedTuple):
    objective: Callable[..., jax.Array]
    draw: Callable[[jax.Array], Any]
    starts: Callable[[jax.Array], jax.Array]
    step_size: float
    num_starts: int


class Batched(NamedTuple):
    objective: Callable[..., jax.Array]
    data: Any
    starts: Callable[[jax.Array], jax.Array]
    step_size: float
    num_starts: int
    size: int
    num_steps: int


def instances() -> dict[str, Instances]:
    def wells(w: jax.Array, tilt: jax.Array) -> jax.Array:
        return jnp.sum(w**4 / 4 - tilt * w**3 / 3 - w**2 / 2 + tilt * w)

    def phases(w: jax.Array, data: Any) -> jax.Array:
        return jnp.mean(((data[0] @ w) ** 2 - data[1]) ** 2) / 4

    def measured(size: int, key: jax.Array) -> Any:
        sensing = jax.random.normal(key, (10 * size, size))
        return sensing, sensing[:, 0] ** 2

    def factorization(u: jax.Array, target: jax.Array) -> jax.Array:
        u = u.reshape(10, 2)
        return jnp.sum((u @ u.T - target) ** 2) / 4

    def low_rank(key: jax.Array) -> jax.Array:
        factor = jax.random.normal(key, (10, 2))
        return factor @ factor.T / 10

    tilts = functools.partial(jax.random.uniform, shape=(4,), maxval=0.5)
    small, large = functools.partial(measured, 8), functools.partial(measured, 48)
    return {
        "tilted wells": Instances(wells, tilts, ncj.uniform((4,), -2, 2), 0.1, 2**17),
        "phase retrieval, 8": Instances(phases, small, ncj.normal((8,), 0.35), 0.05, 2**13),
        "factorization, 10 x 2": Instances(factorization, low_rank, ncj.normal((20,), 0.1), 0.15, 2**12),
        "phase retrieval, 48": Instances(phases, large, ncj.normal((48,), 0.14), 0.05, 2**9),
    }  # fmt: skip


def batched() -> dict[str, Batched]:
    rng = np.random.default_rng(0)

    def table(count: int, size: int) -> Any:
        x = rng.normal(size=(count, size))
        return jnp.asarray(x), jnp.asarray(
            np.tanh(x @ rng.normal(size=size) / size**0.5) + 0.3 * rng.normal(size=count)
        )

    def robust_fit(w: jax.Array, data: Any) -> jax.Array:
        return jnp.mean(jnp.log1p((data[0] @ w - data[1]) ** 2))

    def network(w: jax.Array, data: Any) -> jax.Array:
        hidden = jnp.tanh(data[0] @ w[3:].reshape(4, 3))
        return jnp.mean((hidden @ w[:3] - data[1]) ** 2) + 0.03 * w @ w

    return {
        "robust fit, 2": Batched(robust_fit, table(1000, 2), ncj.normal((2,)), 0.05, 2**13, 1, 2000),
        "tanh network, 15": Batched(network, table(2000, 4), ncj.normal((15,), 0.5), 0.1, 2**9, 16, 4000),
        "robust fit, 32": Batched(
            robust_fit, table(50_000, 32), ncj.normal((32,), 0.2), 0.05, 2**7, 32, 5000
        ),
    }


def _lowest(value: Callable[[jax.Array], jax.Array], x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return value(x), jnp.linalg.eigvalsh(jax.hessian(value)(x))[0]


def _row(
    case: Any, ours: Callable[[], ncj.Study], loops: list[Callable[..., Any]], budget: float
) -> dict[str, Any]:
    """The two sides draw other numbers, so they must agree in the mean of their final values."""
    timing = timed(ours, budget)
    keys = jax.random.key_data(jax.random.split(jax.random.key(1), case.num_starts))
    figures, (theirs, _) = peers.race(timing, loops, [keys], budget)
    values = [x[np.isfinite(x)] for x in (timing.result.value, theirs)]
    error = np.sqrt(sum(x.var() / len(x) for x in values)) + 1e-6
    return figures | {"errors_apart": float(abs(values[0].mean() - values[1].mean()) / error)}


def race_instances(budget: float) -> Rows:
    for name, case in instances().items():

        def by_hand(words: jax.Array, case: Instances = case) -> Any:
            start_key, data_key = jax.random.split(jax.random.wrap_key_data(words))
            data, x = case.draw(data_key), case.starts(start_key)
            grad = jax.grad(value := lambda x: case.objective(x, data))

            def step(now: Any) -> Any:
                x = now[0] - case.step_size * now[1]
                return x, grad(x), now[2] + 1

            going = lambda now: (jnp.sum(now[1] ** 2) > _GRAD_TOL**2) & (now[2] < _MAX_STEPS)  # noqa: E731
            return _lowest(value, lax.while_loop(going, step, (x, grad(x), 0))[0])

        ours = functools.partial(
            ncj.run_study, case.objective, ncj.gd(case.step_size), starts=case.starts,
            num_starts=case.num_starts, args=(ncj.per_run(case.draw),), grad_tol=_GRAD_TOL,
            max_steps=_MAX_STEPS, progress=False,
        )  # fmt: skip
        yield name, _row(case, ours, [by_hand], budget)


def race_batched(budget: float) -> Rows:
    for name, case in batched().items():

        def by_hand(words: jax.Array, stride: int, case: Batched = case) -> Any:
            """It draws the rows of `stride` steps at once, with one word for each row."""
            start_key, key = jax.random.split(jax.random.wrap_key_data(words))

            def step(x: jax.Array, rows: jax.Array) -> Any:
                batch = [array.at[rows].get(mode="promise_in_bounds") for array in case.data]
                return x - case.step_size * jax.grad(case.objective)(x, batch), None

            def steps(number: Any, x: jax.Array) -> jax.Array:
                words = jax.random.bits(jax.random.fold_in(key, number), (stride, case.size), np.uint32)
                return lax.scan(step, x, words % len(case.data[0]))[0]

            end = lax.fori_loop(0, case.num_steps // stride, steps, case.starts(start_key))
            return _lowest(lambda x: case.objective(x, case.data), end)

        ours = functools.partial(
            ncj.run_study, case.objective, ncj.gd(case.step_size), starts=case.starts,
            num_starts=case.num_starts, args=(ncj.minibatch(case.data, case.size),), max_steps=case.num_steps,
            progress=False,
        )  # fmt: skip
        yield name, _row(case, ours, [functools.partial(by_hand, stride=n) for n in (1, 100)], budget)
