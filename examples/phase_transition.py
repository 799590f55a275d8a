"""How many measurements does gradient descent need to recover a signal from their squares?"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import nonconvex_jax as ncj

SIZE, MOST = 16, 96


def draw_instance(key):
    sensing_key, signal_key = jax.random.split(key)
    sensing, signal = jax.random.normal(sensing_key, (MOST, SIZE)), jax.random.normal(signal_key, (SIZE,))
    signal /= jnp.linalg.norm(signal)
    return {"sensing": sensing, "seen": (sensing @ signal) ** 2, "signal": signal}


def loss(w, data, count):
    # Masking the spare rows keeps every shape the same, so the whole sweep compiles once.
    errors = (data["sensing"] @ w) ** 2 - data["seen"]
    return jnp.sum(jnp.where(jnp.arange(MOST) < count, errors**2, 0)) / (4 * count)


def is_recovered(w, data, count):
    return jnp.minimum(*(jnp.linalg.norm(w - sign * data["signal"]) for sign in (1, -1))) < 0.05


def study_of(measurements, scale):
    args = ncj.per_run(draw_instance), measurements
    starts = ncj.normal((SIZE,), scale / SIZE**0.5)
    return ncj.run_study(loss, starts=starts, num_starts=100, args=args, grad_tol=1e-4, max_steps=5000)


grid = ncj.sweep(study_of, {"measurements": [24, 32, 40, 48, 64, 96], "scale": [0.01, 0.3, 1.0, 3.0]})
ncj.plot.phase_diagram(grid, lambda study: study.evaluate(is_recovered))
plt.show()
