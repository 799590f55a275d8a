"""Pictures of rates, with their intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nonconvex_jax.plot import style
from nonconvex_jax.results.rates import percent
from nonconvex_jax.results.report import name_of, shown_outcomes
from nonconvex_jax.results.study import as_outcome
from nonconvex_jax.results.sweep import Sweep, labels_of

_MAX_TICKS = 14


def outcomes(studies: Any, *, log: bool = False, confidence: float = 0.95, ax: Any = None) -> Any:
    """A bar for each outcome, with its interval.

    Args:
        studies: A `Study`, a `Summary`, a `Comparison`, or a dict of studies by name.
        log: Use a logarithmic axis, for rare outcomes. A count of zero shows as its interval alone.
    """
    named = style.named_studies(studies, summaries_ok=True)
    shown = shown_outcomes([study.tally() for study in named.values()])
    rates = [[study.rate(outcome, confidence) for outcome in shown] for study in named.values()]
    ax = style.axes(ax, (6.4, 1.6 + 0.35 * len(shown) * len(named)))
    height = 0.8 / len(named)
    for number, (name, row) in enumerate(zip(named, rates)):
        estimate, low, high = np.array(row, float)[:, 2:].T
        places = np.arange(len(shown)) - 0.4 + height * (number + 0.5)
        look = {"color": style.line(number)["color"], "hatch": style.cycle(style.HATCHES, number)}
        ax.barh(places, estimate, 0.9 * height, label=name, edgecolor="white", **look)
        ax.errorbar(
            estimate,
            places,
            xerr=np.array([estimate - low, high - estimate]),
            fmt="none",
            color="black",
            capsize=3,
        )
        for place, rate in zip(places, row):
            text = percent(rate.estimate) if rate.count else f"0, under {percent(rate.high)}"
            ax.annotate(
                text, (rate.high, place), (6, 0), textcoords="offset points", va="center", size="small"
            )
    ax.set_yticks(range(len(shown)), map(name_of, shown))
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if log:
        least = 0.1 / max(study.num_starts for study in named.values())
        ax.set(xscale="log", xlim=(least, least**-0.14))
    else:
        ax.set(xlim=(0, 1.14), xticks=np.linspace(0, 1, 6))
    style.as_percent(ax.xaxis)
    if len(named) > 1:
        style.legend_above(ax)
    return style.tidy(ax, f"share of starts, with {100 * confidence:g}% interval", "outcome")


def sweep(result: Sweep, events: Any = None, *, confidence: float = 0.95, ax: Any = None) -> Any:
    """Rates against the swept parameter, with bands. The axis is logarithmic if the values span a wide range.

    Args:
        events: An outcome, a function from a study to a mask, a list of them, or a dict of them by label.
            By default, minima, strict saddles, and any other outcome that occurred.
    """
    if not isinstance(result, Sweep):
        raise TypeError(f"result is of type {type(result).__name__}; pass a Sweep, as sweep returns.")
    if events is None:
        events = shown_outcomes([study.tally() for study in result.studies])
    if not isinstance(events, Mapping):
        listed = events if isinstance(events, list | tuple) else [events]
        events = {_label(event, number): event for number, event in enumerate(listed)}
    curves = {
        label: np.array(result.rates(event, confidence), float)[:, 2:] for label, event in events.items()
    }
    ax = style.axes(ax)
    x = np.array(result.values if result.is_numeric else range(len(result)), float)
    order = np.argsort(x)
    for number, (label, curve) in enumerate(curves.items()):
        (estimate, low, high), look = curve[order].T, style.line(number)
        marker, color = style.cycle(style.MARKERS, number), look["color"]
        if result.is_numeric and len(x) > 1:
            ax.fill_between(x[order], low, high, color=color, alpha=0.25, linewidth=0)
        else:  # Nothing lies between the values.
            ax.vlines(x[order], low, high, color=color)
            look["linestyle"] = "none"
        ax.plot(x[order], estimate, marker=marker, label=style.literal(label), **look)
    if not result.is_numeric:
        ax.set_xticks(x, map(style.literal, result.labels))
    elif x.min() > 0 and x.max() >= 30 * x.min():
        ax.set_xscale("log")
    style.as_percent(ax.yaxis)
    style.legend_above(ax)
    return style.tidy(ax, style.literal(result.name), f"share of starts, with {100 * confidence:g}% interval")


def phase_diagram(result: Sweep, event: Any = "minimum", *, ax: Any = None) -> Any:
    """The rate of an event in each cell of a grid with two axes. The first axis runs across.

    Args:
        event: An outcome, or a function from a study to a mask.
    """
    if not isinstance(result, Sweep) or result.axes is None or len(result.axes) != 2:
        raise TypeError(
            'result is not a grid of two axes; pass one, as sweep(build, {"m": [...], "k": [...]}).'
        )
    shares = np.reshape([rate.estimate for rate in result.rates(event)], result.shape)
    ax, (across, up) = style.axes(ax), result.axes
    image = ax.imshow(shares.T, origin="lower", aspect="auto", vmin=0, vmax=1, cmap="cividis")
    for axis, values in zip((ax.xaxis, ax.yaxis), result.axes.values()):
        step = -(-len(values) // _MAX_TICKS)
        axis.set_ticks(range(len(values))[::step], list(map(style.literal, labels_of(values)))[::step])
    if max(shares.shape) <= _MAX_TICKS:
        for place, share in np.ndenumerate(shares):
            color = "black" if share > 0.5 else "white"
            ax.text(*place, f"{share:.0%}", ha="center", va="center", size="x-small", color=color)
    name = _label(event, 0).replace("event 1", "the event")
    style.as_percent(
        ax.figure.colorbar(image, ax=ax, label=style.literal(f"share of starts: {name}")).ax.yaxis
    )
    return style.tidy(ax, style.literal(across), style.literal(up))


def _label(event: Any, number: int) -> str:
    if isinstance(event, str | int):
        return name_of(as_outcome(event))  # type: ignore[arg-type]
    name = getattr(event, "__name__", "<lambda>")
    return f"event {number + 1}" if name == "<lambda>" else name
