"""A fit that goes wrong twice, and how the report leads to the fix.

The model is a daily rhythm in a hormone's level: a mean, and a wave whose period is unknown.
"""

import jax.numpy as jnp
import numpy as np

import nonconvex_jax as ncj

rng = np.random.default_rng(0)
minutes = np.sort(rng.uniform(0, 7200, 60))
levels = 400 + 120 * np.sin(2 * np.pi * minutes / 1440 + 1) + 30 * rng.normal(size=60)


def loss(p, t, y):
    wave = p["sine"] * jnp.sin(p["rate"] * t) + p["cosine"] * jnp.cos(p["rate"] * t)
    return jnp.mean((p["mean"] + wave - y) ** 2)


def starts(mean, size, fastest):
    low = {"mean": mean - size, "sine": -size, "cosine": -size, "rate": fastest / 10}
    high = {"mean": mean + size, "sine": size, "cosine": size, "rate": fastest}
    return ncj.uniform(low, low, high)


# 1. In the data's own units, no run converges. The last note of the report says why.
raw = ncj.run_study(loss, starts=starts(400.0, 100.0, 0.01), num_starts=500, args=(minutes, levels))
print(raw, end="\n\n")

# 2. With the data standardized, the runs converge, but mostly to a wrong period.
t, y = (minutes - minutes.mean()) / minutes.std(), (levels - levels.mean()) / levels.std()
scaled = ncj.run_study(loss, starts=starts(0.0, 1.0, 0.01 * minutes.std()), num_starts=500, args=(t, y))
points = scaled.critical_points("value")
print(points, end="\n\n")

# 3. So one fit is not to be trusted. The best of as many as the report asks for is.
hours = 2 * np.pi * minutes.std() / abs(points[0].params["rate"]) / 60
print(f"The best of {points.restarts_needed(0.99).high:.0f} fits gives a period of {hours:.1f} hours.")
