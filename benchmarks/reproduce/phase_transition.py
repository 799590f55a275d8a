"""Phase retrieval: recovery against measurements per dimension, from random and spectral starts.

Each run has its own signal and its own Gaussian measurements.
"""

import sys

import harness
import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, optimize, stats

import nonconvex_jax as ncj

STEP, GRAD_TOL, MAX_STEPS, MISS = 0.04, 1e-4, 5000, 0.01


def instances(size, count):
    def draw(key):
        sensing_key, signal_key = jax.random.split(key)
        sensing, signal = (
            jax.random.normal(sensing_key, (count, size)),
            jax.random.normal(signal_key, (size,)),
        )
        signal /= jnp.linalg.norm(signal)
        return {"sensing": sensing, "intensities": (sensing @ signal) ** 2, "signal": signal}

    return ncj.per_run(draw)


def loss(w, data):
    return jnp.mean(((data["sensing"] @ w) ** 2 - data["intensities"]) ** 2) / 4


def spectral_start(key, data):
    """The top eigenvector, with the weights 1 - 1/y that make it the best such start."""
    weights = 1 - 1 / jnp.maximum(data["intensities"], 1e-3)
    return jnp.linalg.eigh(data["sensing"].T * weights @ data["sensing"])[1][:, -1]


def best_overlap(ratio):
    """The limit of that start's squared cosine with the signal, as the dimension grows."""

    def excess(beta):
        terms = integrate.quad(lambda s: stats.norm.pdf(s) * (s * s - 1) ** 2 / (1 + s * s / beta), 0, np.inf)
        return 2 * terms[0] - 1 / ratio

    return 1 / (1 + optimize.brentq(excess, 1e-6, 1e3))


def recovers(study):
    return study.evaluate(
        lambda w, data: jnp.minimum(*(jnp.linalg.norm(w - s * data["signal"]) for s in (1, -1))) < MISS
    )


def recovers_in_a_plain_loop(w, data):
    sensing, intensities, signal = (np.asarray(data[name]) for name in ("sensing", "intensities", "signal"))
    with np.errstate(all="ignore"):
        for _ in range(MAX_STEPS):
            seen = sensing @ w
            grad = (seen**2 - intensities) * seen @ sensing / len(seen)
            if not np.linalg.norm(grad) > GRAD_TOL:
                break
            w = w - STEP * grad
        return min(np.linalg.norm(w - signal), np.linalg.norm(w + signal)) < MISS


def reproduce(report):
    size, num_starts, ratios = (12, 64, [3]) if report.quick else (32, 1000, [1.5, 2, 2.5, 3, 4, 5, 6, 8])
    starts = {"random": ncj.normal((size,), size**-0.5), "spectral": ncj.from_data(spectral_start)}

    def build(ratio, start):
        return ncj.run_study(
            loss, ncj.gd(STEP), starts=starts[start], num_starts=num_starts, grad_tol=GRAD_TOL,
            max_steps=MAX_STEPS, args=(instances(size, round(ratio * size)),),
        )  # fmt: skip

    grid = ncj.sweep(build, {"ratio": ratios, "start": list(starts)})
    rates = dict(zip(grid.values, grid.rates(recovers)))
    studies = dict(grid)
    for start in starts:
        study, runs = studies[3, start], range(48)
        plain = [recovers_in_a_plain_loop(study.start(run), *study.args(run)) for run in runs]
        report.equal(
            f"{start} starts, m = 3d: runs on which a NumPy loop differs",
            0,
            sum(plain != recovers(study)[:48]),
        )
    report.at_least(
        "m = 3d: spectral starts recover more often", rates[3, "random"].high, rates[3, "spectral"].low
    )
    overlaps = []
    for ratio in ratios:
        study = studies[ratio, "spectral"]
        signals = study.evaluate(lambda w, data: data["signal"])
        overlaps.append(np.mean(np.sum(study.start(np.arange(num_starts)) * signals, 1) ** 2))
        if ratio >= 3:  # Finite sizes shift it by about 1/d.
            report.close(
                f"m = {ratio}d: the spectral start's overlap", best_overlap(ratio), overlaps[-1], 1 / size
            )
    if not report.quick:
        report.at_most("m = 1.5d: random starts recover", 0.05, rates[1.5, "random"].estimate)
        report.at_least("m = 8d: random starts recover", 0.9, rates[8, "random"].estimate)

    left, right = report.panels(2)
    for start, style in zip(starts, ("C0o-", "C1s--")):
        estimate, low, high = np.array([rates[ratio, start][2:] for ratio in ratios]).T
        left.errorbar(
            ratios, estimate, np.array([estimate - low, high - estimate]), fmt=style, ms=4, label=start
        )
    left.set(xlabel="measurements per dimension", ylabel="share that recover the signal", title=f"d = {size}")
    left.legend(title="start", fontsize=8)
    fine = np.linspace(0.6, 8, 5 if report.quick else 40)
    right.plot(fine, list(map(best_overlap, fine)), "k", label="limit for large d")
    right.plot(ratios, overlaps, "C1s", ms=4, label="measured")
    right.set(xlabel="measurements per dimension", ylabel="squared cosine", title="The spectral start")
    right.legend(fontsize=8, loc="lower right")


if __name__ == "__main__":
    sys.exit(harness.main(reproduce))
