"""Pictures of an atlas."""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import take_rows
from nonconvex_jax.plot import maps, style
from nonconvex_jax.plot.plane import window
from nonconvex_jax.results.atlas import Atlas

_MAX_LABELS, _MAX_CURVES = 24, 400


def disconnectivity(atlas: Atlas, *, max_minima: int = 200, ax: Any = None) -> Any:
    """The tree of minima: each is a leaf at its value, and two branches meet at the saddle that joins them.

    Minima that no known saddle joins stand in trees of their own.

    Args:
        max_minima: Only that many of the lowest are drawn. Ways through the others still count.
    """
    count = min(checks.count("max_minima", max_minima), len(_checked(atlas).minima))
    if not count:
        raise ValueError("atlas has no minima, and so no tree; explore from other starts.")
    values, (order, joins) = atlas.minima.table.value[:count], _joins(atlas, count)
    place, top, lines = np.argsort(order).astype(float), values.copy(), []
    for deep, shallow, height in joins:  # A branch is known by its lowest minimum, and stands over it.
        corner = place[shallow], height
        lines += [[(place[shallow], top[shallow]), corner, (place[deep], height), (place[deep], top[deep])]]
        top[deep] = height
    ax, is_few = style.axes(ax), count <= _MAX_LABELS
    look = {"colors": "black", "linewidths": 1.2 if is_few else 0.5}
    ax.add_collection(style.matplotlib("collections").LineCollection(lines, **look))
    ax.plot(place, values, "o", color=style.COLORS[0], markersize=6 if is_few else 2)
    for number in range(count * is_few):
        _label(ax, number, (place[number], values[number]), below=True)
    ax.margins(0.06, 0.08)
    ax.set_xticks([])
    ax.spines["bottom"].set_visible(False)
    return style.tidy(ax, "" if count == len(atlas.minima) else f"the lowest {count:,} minima", "value")


def path(atlas: Atlas, a: int, b: int, *, ax: Any = None) -> Any:
    """The value at each minimum and saddle of `atlas.path(a, b)`, with their numbers and the barrier."""
    route, values = _checked(atlas).route(a, b), [point.value for point in atlas.path(a, b)]
    ax, steps = style.axes(ax), np.arange(len(route))
    ax.plot(steps, values, ":", color="gray")
    for parity, name in enumerate(["minimum", "saddle"]):
        look = {"color": style.COLORS[parity], "markersize": 8, "label": name}
        ax.plot(steps[parity::2], values[parity::2], style.MARKERS[parity], **look)
    for step, position in enumerate(route[: 2 * _MAX_LABELS]):
        _label(ax, position, (step, values[step]), below=step % 2 == 0)
    ax.axhline(
        max(values), color="black", linewidth=0.7, linestyle="--", label=f"barrier {atlas.barrier(a, b):.4g}"
    )
    ax.margins(0.06, 0.12)
    ax.set_xticks([])
    style.legend_above(ax)
    return style.tidy(ax, f"from minimum {a} to minimum {b}", "value")


def connections(atlas: Atlas, *, bounds: Any = None, resolution: int = 256, ax: Any = None) -> Any:
    """For two parameters, the gradient flow from each saddle down to its minima, drawn over their basins.

    The arguments are those of `basins`. At most the lowest 400 saddles are followed.
    """
    if (size := _checked(atlas).settings.num_params) != 2:
        raise ValueError(f"atlas has {size:,} parameters, and connections shows two; use disconnectivity.")
    if atlas.origin is None:
        raise ValueError(
            "connections needs the objective, which a loaded atlas does not hold; explore again."
        )
    study, saddles = atlas.origin.study(), take_rows(atlas.saddles.table, atlas.edges[:_MAX_CURVES, 0])
    if bounds is None:  # The starts may cover only a corner of what was found.
        starts = study.layout.flatten_rows(study.start(np.arange(min(study.num_starts, 512))))
        points = np.vstack([atlas.minima.table.x, saddles.x])
        room = 0.05 * np.ptp(np.vstack([starts, points]), axis=0)
        bounds = window(None, np.vstack([starts, points - room, points + room]), margin=0.0)
    ax = maps.basins(study, bounds=bounds, resolution=resolution, ax=ax)
    half = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1) / 2
    for curve in atlas.origin.descents(saddles) if len(saddles.x) else ():
        jumps = np.flatnonzero((np.abs(np.diff(curve, axis=0)) > half).any(1))  # Round a torus, or away.
        ax.plot(
            *np.insert(curve, jumps + 1, np.nan, axis=0).T,
            color="black",
            linewidth=1.3,
            zorder=1.5,
            label="flow",
        )
    return maps.with_legend(ax)


def _checked(atlas: Any) -> Atlas:
    if not isinstance(atlas, Atlas):
        raise TypeError(f"atlas is of type {type(atlas).__name__}; pass what explore returns.")
    return atlas


def _joins(atlas: Atlas, count: int) -> tuple[list[int], list[tuple[int, int, float]]]:
    """The first minima from left to right; and as the level rises, which branch joins which, and where."""
    groups, joins = DisjointSet(range(len(atlas.minima))), []
    leaves = {minimum: [minimum] for minimum in range(count)}  # Of each group that has any, by its root.
    for saddle, a, b in atlas.links.tolist():
        if groups.connected(a, b):
            continue
        parts = sorted((leaves.pop(groups[m]) for m in (a, b) if groups[m] in leaves), key=min)
        groups.merge(a, b)
        if len(parts) == 2:
            joins.append((min(parts[0]), min(parts[1]), float(atlas.saddles.table.value[saddle])))
            # The deep branch stays in the middle, with others on whichever side of it has fewer.
            parts = parts[:: -1 if 2 * parts[0].index(joins[-1][0]) < len(parts[0]) - 1 else 1]
        if parts:
            leaves[groups[a]] = [minimum for part in parts for minimum in part]
    return [minimum for tree in sorted(leaves.values(), key=min) for minimum in tree], joins


def _label(ax: Any, number: int, point: tuple[float, float], below: bool) -> None:
    side = {"xytext": (0, -7), "va": "top"} if below else {"xytext": (0, 7), "va": "bottom"}
    ax.annotate(str(number), point, textcoords="offset points", ha="center", **side)
