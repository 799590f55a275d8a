"""Ordinary objectives of awkward shapes. The aim is no cliff, beside the ten lines that anyone writes."""

import itertools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import peers
import problems
import races
from jax import lax
from problems import Case
from timing import clock, timed

import nonconvex_jax as ncj
from nonconvex_jax.engine import audit

_FIXED_COMPILE_SECONDS = 5  # About the first call on any of the other problems.


def cases() -> dict[str, Case]:
    rng = np.random.default_rng(0)

    def draw(*shape: int) -> jax.Array:
        return jnp.asarray(rng.normal(size=shape))

    def wells(tree: Any) -> jax.Array:
        return sum(jnp.sum((leaf**2 - 1) ** 2) for leaf in tree) / 4

    def robust_fit(w: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.mean(jnp.log1p((x @ w - y) ** 2))

    def least_squares(w: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.mean((x @ w - y) ** 2)

    def peierls_chain(u: jax.Array) -> jax.Array:
        hopping = jnp.diag(u - 1, 1)
        return 2 * jnp.linalg.eigvalsh(hopping + hopping.T)[:12].sum() + 2 * u @ u

    def gaussian_process(w: jax.Array, t: jax.Array, y: jax.Array) -> jax.Array:
        covariance = jnp.exp(w[0] - jnp.exp(w[1]) * (t[:, None] - t) ** 2) + jnp.exp(w[2]) * jnp.eye(len(t))
        factor = jnp.linalg.cholesky(covariance)
        whitened = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return (whitened @ whitened / 2 + jnp.log(jnp.diag(factor)).sum()) / len(t)

    def small_inverse(w: jax.Array) -> jax.Array:
        return jnp.trace(jnp.linalg.inv(jnp.eye(3) + jnp.outer(w, w) + jnp.diag(w**2))) + w @ w / 4

    def fourier_phases(image: jax.Array, masks: jax.Array, power: jax.Array) -> jax.Array:
        spectrum = jnp.fft.fft2(masks * image, norm="ortho")
        return jnp.sum((spectrum.real**2 + spectrum.imag**2 - power) ** 2) / 16

    def oscillator(w: jax.Array, observed: jax.Array) -> jax.Array:
        def step(state: Any, seen: jax.Array) -> tuple[Any, jax.Array]:
            speed = state[1] - 0.005 * ((1 + w[0]) * jnp.sin(state[0]) + w[1] * state[1])
            return (state[0] + 0.005 * speed, speed), (state[0] - seen) ** 2

        return jnp.mean(lax.scan(step, (1 + w[2], 0 * w[2]), observed)[1])

    def unrolled_map(w: jax.Array) -> jax.Array:
        state = w
        for turn in range(30):
            state = state + 0.05 * jnp.tanh(jnp.roll(state, 1) * w - state + 0.01 * turn)
        return jnp.sum((state - 1) ** 2) + w @ w / 2

    def bars(points: jax.Array) -> jax.Array:
        return sum((jnp.sum((a - b) ** 2) - 1) ** 2 for a, b in itertools.combinations(points, 2)) / 20

    def completion(u: jax.Array, rows: jax.Array, columns: jax.Array, seen: jax.Array) -> jax.Array:
        return jnp.sum((jnp.sum(u[rows] * u[columns], 1) - seen) ** 2) / 200

    def convolution(p: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
        features = jnp.tanh(lax.conv(images, p["filters"], (1, 1), "SAME")).mean((2, 3))
        return jnp.mean((features @ p["head"] - labels) ** 2) + 0.02 * optax.tree.norm(p, squared=True)

    def trimmed_fit(w: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.mean(jnp.sort((x @ w - y) ** 2)[:160])

    def network(layers: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        for weights in layers[:-1]:
            x = jnp.tanh(x @ weights)
        return jnp.mean((x @ layers[-1] - y) ** 2) + 0.01 * optax.tree.norm(layers, squared=True)

    def quadratic_form(w: jax.Array, matrix: jax.Array) -> jax.Array:
        return w @ matrix @ w / 2 + jnp.sum((w**2 - 1) ** 2) / 4

    def springs(points: jax.Array, lengths: jax.Array) -> jax.Array:
        squared = jnp.sum((points[:, None] - points) ** 2, -1)
        return jnp.sum((jnp.sqrt(squared + 1e-2) - lengths) ** 2) / 400

    rows, times = draw(10**6, 4), jnp.linspace(0, 5, 60)
    regression = rows, rows @ jnp.array([0.5, -0.3, 0.2, 0.1]) + draw(10**6)
    series = times, jnp.sin(2 * times) + 0.3 * draw(60)
    masks, factor, places = jnp.sign(draw(4, 8, 8)), draw(60, 2), draw(100, 2)
    diffraction = masks, jnp.abs(jnp.fft.fft2(masks * draw(8, 8), norm="ortho")) ** 2
    pairs = jnp.asarray(rng.integers(60, size=(2, 2000)))
    entries = *pairs, jnp.sum(factor[pairs[0]] * factor[pairs[1]], 1)
    pictures = draw(32, 1, 12, 12) + draw(32, 1, 1, 1)
    filters = {"filters": np.zeros((4, 1, 3, 3)), "head": np.zeros(4)}
    layers = [np.zeros(shape) for shape in ((4, 24), (24, 24), (24,))]
    distances = jnp.sqrt(jnp.sum((places[:, None] - places) ** 2, -1) + 1e-2)
    swing = jnp.cos(jnp.linspace(0, 5, 1000)) * jnp.exp(-jnp.linspace(0, 0.5, 1000))
    columns, coupling = draw(50_000, 64), draw(1200, 1200) / 500
    wide = columns, columns @ draw(64) / 8 + draw(50_000)
    few = tuple(array[:200] for array in regression)
    return {
        "500 leaves": Case(wells, ncj.normal([np.zeros(2)] * 500), 0.05, 1e-3, 16),
        "a million rows": Case(robust_fit, ncj.normal((4,), 0.3), 0.3, 1e-4, 32, regression, max_steps=20),
        "least squares": Case(least_squares, ncj.normal((4,)), 0.05, 1e-4, 32, regression, max_steps=20),
        "eigvalsh": Case(peierls_chain, ncj.normal((23,), 0.1), 0.1, 1e-3, 200, max_steps=200),
        "cholesky": Case(gaussian_process, ncj.normal((3,), 0.5), 1.0, 1e-3, 64, series, max_steps=300),
        "small inverse": Case(small_inverse, ncj.normal((3,)), 0.3, 1e-4, 512, max_steps=500),
        "fft": Case(fourier_phases, ncj.normal((8, 8)), 0.1, 1e-3, 128, diffraction, max_steps=1000),
        "long scan": Case(oscillator, ncj.normal((3,), 0.1), 0.2, 1e-3, 256, (swing,), max_steps=300),
        "python loop": Case(unrolled_map, ncj.normal((4,), 0.5), 0.1, 1e-3, 1024, max_steps=500),
        "pairs in a loop": Case(bars, ncj.normal((9, 2)), 0.1, 1e-3, 1024, max_steps=500),
        "gather": Case(completion, ncj.normal((60, 2), 0.1), 0.5, 1e-3, 128, entries, max_steps=500),
        "convolution": Case(
            convolution, ncj.normal(filters, 0.3), 0.2, 1e-3, 32,
            (pictures, jnp.tanh(pictures.mean((1, 2, 3)))), max_steps=300,
        ),
        "sort": Case(trimmed_fit, ncj.normal((4,)), 0.3, 1e-4, 512, few, max_steps=200),
        "network": Case(network, ncj.normal(layers, 0.2), 0.1, 1e-3, 16, few, max_steps=1000),
        "wide data": Case(robust_fit, ncj.normal((64,), 0.1), 0.5, 1e-4, 32, wide, max_steps=200),
        "dense operator": Case(quadratic_form, ncj.normal((1200,)), 0.05, 1e-3, 16, (coupling + coupling.T,)),
        "all pairs": Case(springs, ncj.normal((100, 2)), 0.5, 1e-3, 64, (distances,), max_steps=300),
    }  # fmt: skip


def race(case: Case, budget: float) -> dict[str, Any]:
    """One whole `vmap` loop and its `eigvalsh`, beside `run_study`: warm, and with compiling."""
    flat = peers.Flat(case)
    plain, starts = peers.whole_study(flat), flat.starts()
    theirs = timed(lambda: plain(*starts), budget)
    ours = timed(lambda: races.run_ours(case), budget)
    return {
        "backend": ours.result.settings.backend,
        "seconds": ours.warm,
        "first_seconds": ours.first,
        "plain_seconds": theirs.warm,
        "plain_first_seconds": theirs.first,
        "warm_ratio": ours.warm / theirs.warm,
        "first_ratio": (ours.first - _FIXED_COMPILE_SECONDS) / theirs.first,
        "agreement": float(np.mean(races.same_ends(ours.result, np.asarray(theirs.result[0])))),
    }


def audit_shares() -> Iterator[tuple[str, dict[str, float]]]:
    """The time inside the audit, over the whole of a warm study of about a second."""
    usual, awkward = problems.cases(), cases()
    chosen = {name: awkward[name] for name in ("a million rows", "all pairs")}
    for name, times in (("himmelblau", 24), ("factorization", 8), ("thomson", 4)):
        chosen[name] = usual[name]._replace(num_starts=times * usual[name].num_starts)
    check, spent = audit.check_runs, []
    with mock.patch.object(audit, "check_runs", lambda *args: spent.append(clock(lambda: check(*args))[0])):
        for name, case in chosen.items():
            spent.clear()
            seconds = timed(lambda case=case: races.run_ours(case), 4).warm
            audited = float(np.median(spent[1:]))
            yield name, {"seconds": seconds, "audit_seconds": audited, "share": audited / seconds}
