"""Pictures of parameter space: basins, and trajectories on contours."""

from typing import Any

import numpy as np
from scipy import ndimage

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.records import join_rows
from nonconvex_jax.plot import style
from nonconvex_jax.plot.plane import Plane, given_points, grid, window
from nonconvex_jax.points.table import PointTable, merge
from nonconvex_jax.results.critical_points import CriticalPoints
from nonconvex_jax.results.origin import required
from nonconvex_jax.results.report import name_of
from nonconvex_jax.results.study import Study

_MAP_SIZE = (7.2, 4.8)
_MAX_SEEDS = 2048
_NOWHERE = "#8C8C8C"


def basins(
    study: Study, *, through: Any = None, bounds: Any = None, resolution: int = 256, ax: Any = None
) -> Any:
    """Colour each start on a grid by where the study's method takes it, and mark the critical points.

    It makes `resolution`**2 new runs. Up to seven basins have a colour each, and a number that is their
    point's position in `study.critical_points()`. More are coloured by their final value. Saddles are sought
    all over the picture, whether or not runs end there. Points off the plane are projected, and drawn hollow.

    Args:
        through: Three points that span the plane to show. With more than two parameters, the default is the
            three best end points, with starts in place of any that are missing or on a manifold.
        bounds: (low, high), or ((left, right), (bottom, top)). By default, a box around the starts.
        resolution: The pixels on each side.
    """
    origin = required(_mappable(study).origin, "basins")
    resolution = checks.count("resolution", resolution, least=4, most=4096)
    starts, known = origin.starts(np.arange(min(study.num_starts, 512))), study.critical_points().table
    anchors = known.x[~known.on_manifold][:16] if through is None else given_points(study, through)
    if through is None and study.layout.size == 2:
        plane = Plane.of_two_parameters(study)
    else:
        plane = Plane.through(np.vstack([anchors, starts]) if through is None else anchors)
    box = window(bounds, plane.project(np.vstack([starts, anchors[:3]])), margin=0.01)
    ax, pixels = style.axes(ax, _MAP_SIZE), grid(box, resolution)
    points = plane.lift(pixels).reshape(resolution**2, -1)
    spread = float(np.linalg.norm(pixels.std((0, 1))))
    found = CriticalPoints.of(*origin.locate_from(points, spread, descends=True), study.layout, len(points))
    _paint(ax, found, known, box, resolution)
    values = _contours(ax, study, plane, pixels)
    nearby = origin.locate_from(points[_flattest(values)], spread, descends=False).table
    _mark(ax, merge([found.table, nearby]).table, plane, box, resolution)
    return _finish(ax, plane, box)


def trajectories(
    study: Study, runs: Any = None, *, through: Any = None, bounds: Any = None, ax: Any = None
) -> Any:
    """Replay some runs on the contours of the objective, with their starts, kicks and ends marked.

    Args:
        runs: The numbers of the runs. By default eight, with one of each outcome.
        through: Three points that span the plane to show. With more than two parameters, the default is the
            plane that fits the trajectories best. They are projected on it.
        bounds: (low, high), or ((left, right), (bottom, top)). By default, a box around the runs.
    """
    runs = style.chosen_runs(_mappable(study), runs)
    anchors = None if through is None else given_points(study, through)
    histories = [study.replay(run) for run in runs]
    paths = [study.layout.flatten_rows(history.params).astype(float) for history in histories]
    # A run that flies away must not set the scale.
    tame = [path[:1] if study.outcome[run] == Outcome.DIVERGED else path for run, path in zip(runs, paths)]
    seen = join_rows([path[style.thinned(len(path))] for path in tame])
    if anchors is not None:
        plane = Plane.through(anchors)
    else:
        plane = Plane.of_two_parameters(study) if study.layout.size == 2 else Plane.fitting(seen)
    box = window(bounds, plane.project(seen), margin=0.12)
    ax = style.axes(ax, _MAP_SIZE)
    _contours(ax, study, plane, grid(box, 128))
    for run, history, path in zip(runs, histories, paths):
        is_near = np.abs(path).max(1) <= 1e6 * np.abs([*seen.ravel(), *box.ravel()]).max()
        xy, outcome = plane.project(path[is_near]), Outcome(study.outcome[run])
        color = style.COLORS[outcome]
        ax.plot(*xy.T, color=color, linewidth=1.4)
        ax.plot(*xy[0], "o", color="black", markerfacecolor="white", markersize=4.5, label="start")
        if history.kicked.any():
            ax.plot(*xy[history.kicked[is_near]].T, "+", color="black", markersize=13, label="kick")
        ax.plot(
            *xy[-1],
            style.MARKERS[outcome],
            color=color,
            markeredgecolor="black",
            markersize=8,
            label=name_of(outcome),
            zorder=3,
        )
    return _finish(ax, plane, box)


def _mappable(study: Any) -> Study:
    if style.one_study(study).layout.size < 2:
        raise ValueError("study has one parameter, and a map needs two; use final_values or outcomes.")
    study.settings.require_one_landscape("a map")
    return study


def _paint(ax: Any, found: CriticalPoints, known: PointTable, box: np.ndarray, resolution: int) -> None:
    colors, cm = style.matplotlib("colors"), style.matplotlib("cm")
    table, labels = found.table, np.reshape(np.asarray(found.labels), (resolution, resolution))
    patch = {"marker": "s", "markersize": 11, "linestyle": "none"}
    if len(found) <= len(style.COLORS):
        rows = merge([known, table]).labels
        position = {row: number for number, row in enumerate(rows[: len(known.x)])}
        numbers = np.array([position.get(row, np.inf) for row in rows[len(known.x) :]])
        palette = np.zeros((len(found), 3))
        for color, row in zip(style.COLORS, np.argsort(numbers, kind="stable")):
            palette[row] = 0.35 + 0.65 * np.array(colors.to_rgb(color))
            name = f"{numbers[row]:.0f}" if np.isfinite(numbers[row]) else "new"
            value = table.value[row] if abs(table.value[row]) > table.value_error[row] else 0
            ax.plot([], [], color=palette[row], label=f"basin {name}: value {value:.4g}", **patch)
            _write_inside(ax, name, labels == row, box)
    else:
        # The darkest shades are left out, since boundaries and markers must show against them.
        shades = colors.ListedColormap(
            style.matplotlib("pyplot").get_cmap("viridis")(np.linspace(0.25, 1, 256))
        )
        scale = cm.ScalarMappable(
            colors.Normalize(table.value.min(), table.value.max() + table.value_error.max()), shades
        )
        palette = scale.to_rgba(table.value)[:, :3]
        ax.figure.colorbar(scale, cax=ax.inset_axes((1.04, 0, 0.04, 0.55)), label="final value")
    image = np.vstack([palette, colors.to_rgb(_NOWHERE)])[labels]
    if (labels < 0).any():
        ax.plot([], [], color=_NOWHERE, label="no critical point", **patch)
    on_edge = (np.diff(labels, axis=0, append=labels[-1:]) != 0) | (
        np.diff(labels, axis=1, append=labels[:, -1:]) != 0
    )
    if on_edge.mean() < 0.25:  # Where basins are finely mixed, edges would hide them.
        image[on_edge] *= 0.45
    ax.imshow(image, origin="lower", extent=box.ravel(), interpolation="nearest")


def _write_inside(ax: Any, text: str, region: np.ndarray, box: np.ndarray) -> None:
    """Write a little way inside the region's upper edge, clear of the minimum that is often at its middle."""
    depth = ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
    if depth.max() >= len(region) / 40:
        inside = np.argwhere(depth >= min(depth.max(), len(region) / 16))
        ax.text(
            *grid(box, len(region))[tuple(inside[-1])],
            text,
            ha="center",
            va="center",
            weight="bold",
            size="large",
        )


def _contours(ax: Any, study: Study, plane: Plane, pixels: np.ndarray) -> np.ndarray:
    points = plane.lift(pixels).reshape(-1, study.layout.size)
    values = required(study.origin, "a map").values(points).reshape(pixels.shape[:2])
    finite = values[np.isfinite(values)]
    if len(finite) and finite.min() < finite.max():
        levels = np.unique(np.quantile(finite, np.linspace(0.1, 0.98, 12) ** 2))
        look = {"colors": "black", "alpha": 0.25, "linewidths": 0.6, "linestyles": "solid"}
        ax.contour(pixels[..., 0], pixels[..., 1], np.ma.masked_invalid(values), levels, **look)
    return values


def _flattest(values: np.ndarray) -> np.ndarray:
    """The pixels at which the slope is least among their neighbours: where critical points may be."""
    with np.errstate(all="ignore"):
        slope = np.nan_to_num(np.hypot(*np.gradient(values)), nan=np.inf, posinf=np.inf)
    seeds = np.flatnonzero(slope <= ndimage.minimum_filter(slope, 3))
    return seeds[np.argsort(slope.ravel()[seeds], kind="stable")[:_MAX_SEEDS]]


def _mark(ax: Any, table: PointTable, plane: Plane, box: np.ndarray, resolution: int) -> None:
    xy = plane.project(table.x)
    is_on_plane = np.linalg.norm(plane.lift(xy) - table.x, axis=1) <= np.ptp(box, axis=1).max() / resolution
    is_shown = ((box[:, 0] <= xy) & (xy <= box[:, 1])).all(1) & ~table.on_manifold
    is_maximum = table.max_eigenvalue < 0
    kinds = [(name_of(o), style.MARKERS[o], (table.outcome == o) & ~is_maximum) for o in list(Outcome)[:3]]
    size = 8 if is_shown.sum() <= 40 else 4
    for name, marker, is_kind in [*kinds, ("maximum", "^", is_maximum)]:
        for where, note, face, edge in [
            (is_on_plane, "", "black", "white"),
            (~is_on_plane, ", off the plane", "none", "black"),
        ]:
            if (rows := is_kind & is_shown & where).any():
                look = {"markerfacecolor": face, "markeredgecolor": edge, "markeredgewidth": size / 10}
                ax.plot(*xy[rows].T, marker, markersize=size + (marker != "o"), label=name + note, **look)


def _finish(ax: Any, plane: Plane, box: np.ndarray) -> Any:
    width, height = np.ptp(box, axis=1)
    ax.set(xlim=box[0], ylim=box[1], aspect="equal" if 1 / 4 <= width / height <= 4 else "auto")
    ax.set(xlabel=style.literal(plane.labels[0]), ylabel=style.literal(plane.labels[1]))
    return with_legend(ax)


def with_legend(ax: Any) -> Any:
    entries = {label: handle for handle, label in zip(*ax.get_legend_handles_labels())}
    if entries:
        ax.legend(entries.values(), entries.keys(), loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return ax
