"""The steps that SGD takes to leave a saddle grow as half the logarithm of the batch size.

Along the way down, x grows by 1 + step each time, and each batch adds noise of variance (step * noise)² / b.
So x is soon (1 + step)^t times one normal number, whose variance is the sum of a geometric series.
"""

import sys

import harness
import numpy as np
from scipy import optimize, stats

import nonconvex_jax as ncj

STEP, NOISE, RADIUS = 0.1, 0.01, 0.1
OFFSET, KICK = 1e-9, 1e-3  # Of the starts from the saddle, and the radius of a kick.


def loss(w, noise):
    return w[0] ** 2 / 2 - w[1] ** 2 / 2 + w[1] ** 4 / 4 - noise.mean(0) @ w


def steps_from(distance):
    return np.log(RADIUS / distance) / np.log1p(STEP)


def reproduce(report):
    noise = np.random.default_rng(0).normal(size=(4096, 2))
    noise = NOISE * (noise - noise.mean(0)) / noise.std(0)
    count, sizes = (1000, [16]) if report.quick else (10_000, [1, 4, 16, 64, 256, 1024])
    # The count is a whole number, and a median has an error of its own.
    tolerance = 1 + 4 * 1.17 / np.sqrt(count) / np.log1p(STEP)

    def check(name, distance, method, data):
        study = ncj.run_study(
            loss,
            method,
            starts=ncj.normal((2,), OFFSET),
            num_starts=count,
            args=(data,),
            max_steps=600,
            length_scale=1,
        )
        steps = study.saddle_time(RADIUS).steps_near
        report.close(
            f"{name}: median steps near the saddle", steps_from(distance), np.median(steps), tolerance
        )
        report.at_least(f"{name}: share at a minimum", 0.99, study.rate("minimum").estimate)
        return np.quantile(steps, [0.25, 0.5, 0.75])

    typical = stats.norm.ppf(0.75)
    distances = typical * STEP * NOISE / np.sqrt(np.array(sizes) * ((1 + STEP) ** 2 - 1))
    low, median, high = np.transpose(
        [check(f"batches of {b}", x, ncj.gd(STEP), ncj.minibatch(noise, b)) for b, x in zip(sizes, distances)]
    )
    (panel,) = report.panels(1)
    panel.plot(sizes, steps_from(distances), "k", lw=1, label="theory")
    errors = np.array([median - low, high - median])
    panel.errorbar(sizes, median, errors, fmt="C0o", ms=4, label="SGD, with quartiles")
    if not report.quick:
        # The median of one coordinate's size in the unit disc.
        within = optimize.brentq(lambda x: 2 * (x * np.sqrt(1 - x * x) + np.arcsin(x)) / np.pi - 0.5, 0, 1)
        kicked = ncj.perturbed_gd(STEP, radius=KICK, wait=200, grad_tol=1e-6, min_decrease=0.01)
        for name, distance, method, style in (
            ("GD", typical * OFFSET, ncj.gd(STEP), "C1--"),
            ("perturbed GD", within * KICK, kicked, "C2-."),
        ):
            panel.plot(sizes, np.full(len(sizes), check(name, distance, method, noise)[1]), style, label=name)
    panel.set(xscale="log", xlabel="batch size", ylabel="median steps near the saddle", ylim=(0, None))
    panel.legend(fontsize=8)


if __name__ == "__main__":
    sys.exit(harness.main(reproduce))
