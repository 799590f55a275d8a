"""Showing, for a few gradients, that a run ended at a critical point that is already known."""

from typing import NamedTuple

import numpy as np

from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import take_rows
from nonconvex_jax.linalg.newton import Iterates
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.points.grouping import nearest
from nonconvex_jax.points.table import PointTable, kind_of
from nonconvex_jax.verdicts import Context
from nonconvex_jax.verdicts.quadratic import DenseModel
from nonconvex_jax.verdicts.region import Region, inner

_MAX_CHORD_STEPS = 16


class Ends(NamedTuple):
    """One row for each run."""

    x: np.ndarray
    value: np.ndarray
    grad_norm: np.ndarray
    kind: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, found: Findings) -> "Ends":
        kind = kind_of(found.outcome, found.index, found.nullity, found.counts_are_bounds)
        return cls(x, found.value, found.grad_norm, kind)


def match(context: Context, ends: Ends, table: PointTable) -> np.ndarray:
    """The row of the table that each run can be shown to belong to, or -1."""
    labels = np.full(len(ends.x), -1)
    for kind, on_manifold in np.unique(np.column_stack([table.kind, table.on_manifold]), axis=0):
        rows = np.flatnonzero((table.kind == kind) & (table.on_manifold == on_manifold))
        asking = np.flatnonzero((ends.kind == kind) & (labels < 0))
        if len(asking):
            pair = take_rows(ends, asking), take_rows(table, rows)
            candidates, is_match = _match_level(*pair) if on_manifold else _match_place(context, *pair)
            labels[asking[is_match]] = rows[candidates[is_match]]
    return labels


def _match_level(ends: Ends, table: PointTable) -> tuple[np.ndarray, np.ndarray]:
    """Beside a manifold, a run's value is off by at most g^2 / (2 softest). Just one level must fit."""
    order = np.argsort(table.value)
    levels, error, softest = table.value[order], table.value_error[order], table.softest[order]
    value, grad_norm = ends.value.astype(float), ends.grad_norm.astype(float)
    neighbours = np.searchsorted(levels, value) + np.arange(-2, 2)[:, None]
    near = neighbours.clip(0, len(levels) - 1)
    excess, slack = value - levels[near], grad_norm**2 / softest[near]
    is_minimum = table.outcome[0] == Outcome.MINIMUM
    # At a minimum it is also at least g^2 / (2 stiffest). Both bounds are given a factor of two.
    least = np.nan_to_num(grad_norm**2 / table.max_eigenvalue[order][near] / 4) if is_minimum else -slack
    fits = (near == neighbours) & (excess <= slack + 2 * error[near]) & (excess >= least - 2 * error[near])
    return order[near[fits.argmax(0), np.arange(len(value))]], fits.sum(0) == 1


def _match_place(context: Context, ends: Ends, table: PointTable) -> tuple[np.ndarray, np.ndarray]:
    is_flat, slope = table.nullity[0] > 0, 4 * ends.grad_norm.astype(float)
    within = np.inf if is_flat else slope.max() / table.softest.min() + table.radius.max()
    common = table.in_common_units()[0]
    candidates = nearest(table.x / common, ends.x / common, within / common.min())
    offsets = ends.x - table.x[candidates]
    distance, is_match = (
        host_norm(offsets),
        host_norm(offsets / table.scales[candidates]) <= table.radius[candidates],
    )
    if not (is_flat or context.is_dense):
        return candidates, is_match
    is_near = is_flat | (distance <= slope / table.softest[candidates] + table.radius[candidates])
    unsure = np.flatnonzero(is_near & ~is_match)
    unsure = unsure[np.argsort(candidates[unsure], kind="stable")]
    for rows in (unsure[batch] for batch in context.batches(len(unsure))):
        distinct, which = np.unique(candidates[rows], return_inverse=True)
        centers, points = context.region(table.x[distinct], 1.0), take_rows(table, distinct)
        is_match[rows] = (_creeps_toward if is_flat else _is_drawn_to)(
            take_rows(ends, rows), centers, points, which
        )
    return candidates, is_match


def _is_drawn_to(ends: Ends, centers: Region, points: PointTable, which: np.ndarray) -> np.ndarray:
    """Whether Newton's method, with the Hessian of point `which[i]`, takes run `i` straight to that point."""
    model = DenseModel(centers)

    def move(rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        there = model[which[rows]]
        return offsets + there.chord_step(there.region.sample(offsets[:, None]).grad[:, 0])

    newton = Iterates(ends.x - centers.x[which], np.arange(len(which)), move)
    radius, scales = points.radius[which], points.scales[which]
    distance = host_norm(newton.x / scales)
    for _ in newton.steps(_MAX_CHORD_STEPS):
        rows = newton.rows
        before, distance[rows] = distance[rows], host_norm(newton.x[rows] / scales[rows])
        newton.keep((distance[rows] > radius[rows]) & (distance[rows] < before / 2))
    return distance <= radius


def _creeps_toward(ends: Ends, centers: Region, points: PointTable, which: np.ndarray) -> np.ndarray:
    """Whether the slope fades all the way from each run to its degenerate point, as it does for x^p.

    A run that is creeping toward another point has a barrier in the way, or stands nearly still.
    """
    offsets, shares = (ends.x - centers.x[which])[:, None], np.array([1, 0.9, 0.7, 0.4])[:, None]
    slopes, rise = (
        inner(centers[which].sample(shares * offsets).grad, offsets),
        ends.value - points.value[which],
    )
    slopes, rise = slopes * np.sign(slopes[:, :1]), rise * np.sign(slopes[:, 0])
    fades = (np.diff(slopes, axis=1) < 0).all(1) & (slopes[:, -1] > 0)
    return fades & (np.abs(rise - slopes[:, 0] / 4) <= slopes[:, 0] / 3 + 2 * points.value_error[which])
