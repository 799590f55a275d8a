"""Which critical point each run ended at.

In rounds, a sample of the runs that are left is polished, and the others are matched to the points found by
tests that cost a few gradients. Samples grow fourfold, so the work is near-linear even if all ends differ.
"""

from collections.abc import Callable

import numpy as np

from nonconvex_jax.core import blas
from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import join_rows, put_rows, take_rows
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.points import polishing
from nonconvex_jax.points.matching import Ends, match
from nonconvex_jax.points.table import Located, PointTable, merge, relabel
from nonconvex_jax.problem.geometry import Geometry
from nonconvex_jax.verdicts import Context, edges, kinks, lengths, units
from nonconvex_jax.verdicts.region import Region
from nonconvex_jax.verdicts.smoothness import NEAR

# Where periodic coordinates are cut while points are compared, in periods. Critical points favour round ones.
SEAM = -1 / np.pi
_VASTLY_FINER = 2.0**-10


@np.errstate(all="ignore")
@blas.one_thread()
def locate(
    context: Context, x: np.ndarray, findings: Findings, starts: Callable[[np.ndarray], np.ndarray]
) -> Located:
    """Locate the runs that ended at the rows of `x`. `starts` gives the starts of some of those rows."""
    geometry = context.problem.geometry
    x = geometry.wrapped(x, SEAM)
    ends = Ends.of(x, findings)

    def described(runs: np.ndarray) -> PointTable:
        return describe(context, x[runs], take_rows(findings, runs), starts(runs))._replace(first_run=runs)

    table, labels = PointTable.blank(0, x.shape[1]), np.full(len(x), -1, np.int32)
    left = np.flatnonzero(findings.outcome < Outcome.UNDECIDED.value)
    sample_size = int(np.clip(2**15 // x.shape[1] ** 2, 2, 512))
    while len(left):
        sample = left[:: -(-len(left) // sample_size)]
        labels[sample] = len(table.x) + np.arange(len(sample))
        table, new_rows = merge(
            [table, join_rows([described(sample[rows]) for rows in context.batches(len(sample))])]
        )
        labels = relabel(labels, new_rows)
        left = left[labels[left] < 0]
        labels[left] = match(context, take_rows(ends, left), table)
        left, sample_size = left[labels[left] < 0], 4 * sample_size
    runs = np.flatnonzero(labels >= 0)
    np.minimum.at(table.first_run, labels[runs], runs)
    table = table._replace(num_runs=np.bincount(labels[runs], minlength=len(table.x)))
    return Located(in_first_period(geometry, table), labels)


def describe(context: Context, x: np.ndarray, found: Findings, starts: np.ndarray) -> PointTable:
    """A row for each of one batch of ends, all at critical points. Periods are cut at `SEAM`."""
    geometry, region = context.problem.geometry, _region(context, x, starts, found)
    table = polishing.describe(region, context.model_type, found.nullity > 0)
    _describe_uneven(context, region, lengths.journey(starts, region.x, context.spreads), found, table)
    if kinks.are_judged(context.problem):
        _move_to_kinks(context, region, found, table)
    table = _within_edges(region, table) if geometry.is_bounded else table
    return table._replace(
        x=geometry.wrapped(table.x, SEAM), outcome=found.outcome, num_negative=found.index,
        nullity=found.nullity, counts_are_bounds=found.counts_are_bounds,
    )  # fmt: skip


def _describe_uneven(
    context: Context, ends: Region, journey: np.ndarray, found: Findings, table: PointTable
) -> None:
    """Again, in the verdict's units, where one coordinate's features would drown in another's rounding."""
    even = units.balanced(ends, journey)
    rows = np.flatnonzero(even.units.min(1) <= _VASTLY_FINER * even.units.max(1))
    if len(rows):
        part, scales = (
            polishing.describe(even[rows], context.model_type, found.nullity[rows] > 0),
            even.units[rows],
        )
        eigenvalues = {
            "min_eigenvalue": found.min_eigenvalue[rows],
            "max_eigenvalue": table.max_eigenvalue[rows],
        }
        put_rows(table, rows, part._replace(x=part.x * scales, units=scales, **eigenvalues))


def _move_to_kinks(context: Context, ends: Region, found: Findings, table: PointTable) -> None:
    """Newton's method knows nothing of kinks. The curvature across one is infinite."""
    rows, place = kinks.places(context, ends, ~found.is_minimum)
    columns = table.x, table.radius, table.value, table.value_error
    put_rows(columns, rows, tuple(place))
    table.min_eigenvalue[rows], table.on_manifold[rows] = found.min_eigenvalue[rows], found.nullity[rows] > 0
    table.max_eigenvalue[rows], table.softest[rows], table.units[rows] = np.inf, np.inf, 1


def _within_edges(region: Region, table: PointTable) -> PointTable:
    """Newton's method may have stepped over a bound that was lifted. A vertex has no eigenvalues."""
    geometry = region.problem.geometry
    x, none = np.clip(table.x, *geometry.bounds), edges.num_free(geometry, edges.sides(region)) == 0
    lowest, highest = (np.where(none, np.nan, x) for x in (table.min_eigenvalue, table.max_eigenvalue))
    radius = table.radius + 2 * host_norm((x - table.x) / table.scales)
    return table._replace(x=x, radius=radius, min_eigenvalue=lowest, max_eigenvalue=highest)


def in_first_period(geometry: Geometry, table: PointTable) -> PointTable:
    """A coordinate that may be zero is, so that no other table has it at the far end of the period."""
    if geometry.periods is None:
        return table
    x = geometry.wrapped(table.x)
    gap = geometry.periods - x
    gap = np.where((geometry.periods != 0) & (gap <= 2 * table.errors), gap, 0)
    return table._replace(x=np.where(gap > 0, 0, x), radius=table.radius + host_norm(gap / table.scales))


def _region(context: Context, x: np.ndarray, starts: np.ndarray, findings: Findings) -> Region:
    """At the scale of the verdict, and wide enough for Newton's method to reach the critical point."""
    travel, eps = host_norm(x.astype(float) - starts), context.problem.layout.eps
    region = context.region(
        x, context.length_scale or lengths.of_journey(travel, host_norm(x), context.spread, eps)
    )
    if context.length_scale is None:
        region = lengths.or_bare(region, context.spread)
    curvature = np.abs(findings.min_eigenvalue.astype(float))
    away = np.where(curvature > 0, findings.grad_norm / curvature, 0)
    if kinks.are_judged(context.problem):  # Beside a kink, the slope says nothing of the distance.
        away = np.fmin(away, NEAR * region.length)
    return region.with_length(np.fmax(region.length, 2 * away / NEAR))
