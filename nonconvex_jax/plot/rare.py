"""The curve of a rare rate."""

from typing import Any

import numpy as np

from nonconvex_jax.plot import style
from nonconvex_jax.results.rare import RareRate


def rare_rate(rate: RareRate, *, ax: Any = None) -> Any:
    """The rate against `grad_tol`, or a score's threshold, with its interval. A bound is a triangle."""
    if not isinstance(rate, RareRate):
        raise TypeError(f"rate is of type {type(rate).__name__}; pass what rare_rate returns.")
    ax = style.axes(ax)
    level = f"{100 * rate.confidence:g}%"
    cutoff = rate.settings.grad_tol if rate.threshold is None else rate.threshold
    if rate.curve:
        cutoffs, estimates, lows, highs = np.array(rate.curve).T
        errors = np.array([estimates - lows, highs - estimates])
        label = f"subset simulation, {level} intervals"
        ax.errorbar(
            cutoffs, estimates, errors, fmt="o-", markersize=3, capsize=3, color=style.COLORS[0], label=label
        )
    if rate.is_bound:
        ax.plot(cutoff, rate.high, "v", color=style.COLORS[1], label=f"{level} upper bound")
    elif rate.counted is not None:
        errors = np.array([[rate.estimate - rate.low], [rate.high - rate.estimate]])
        label = f"plain count, {level} interval"
        ax.errorbar(cutoff, rate.estimate, errors, fmt="s", capsize=3, color=style.COLORS[1], label=label)
    ax.set(xscale="log" if rate.threshold is None else "linear", yscale="log")
    style.legend_above(ax)
    if rate.threshold is None:
        return style.tidy(ax, "grad_tol", "chance of stopping at a strict saddle")
    return style.tidy(ax, "threshold", "chance of a score at most this")
