"""The full rule, on any space."""

import numpy as np

from nonconvex_jax.core import blas
from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.records import take_rows
from nonconvex_jax.verdicts import cones, examining, kinks, lengths, witness
from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.decision import Evidence, outcome
from nonconvex_jax.verdicts.evidence import Demands
from nonconvex_jax.verdicts.region import Region
from nonconvex_jax.verdicts.smoothness import TIGHT


def examine(context: Context, region: Region, demands: Demands, is_bare: bool) -> Evidence:
    """`region` is in the user's units."""
    smooth = cones.examine if context.problem.geometry.is_bounded else examining.examine
    seen = smooth(context, region, demands, is_bare)
    kinks.look(context, region, demands, seen)
    return seen


@np.errstate(all="ignore")
@blas.one_thread()
def judge_point(context: Context, x: np.ndarray) -> tuple[Evidence, np.ndarray]:
    """Judge one point that has no history, given as one row. Also returns `lower_point`."""
    region = context.region(x, context.length_scale or 1.0)
    if context.length_scale is None:
        region = region.with_length(lengths.bare_length(region))
    anywhere, yes = np.full((1, 1), np.inf), np.array([True])
    seen = examine(
        context, region, Demands(np.array([TIGHT]), anywhere, 0 * region.x, yes, np.zeros(1)), is_bare=True
    )
    return seen, lower_point(region, seen)


@np.errstate(all="ignore")
def lower_point(region: Region, seen: Evidence) -> np.ndarray:
    """Beside each saddle, a point whose value is lower. Other rows are NaN."""
    points = np.full(region.x.shape, np.nan)
    rows = np.flatnonzero(np.isin(outcome(seen), [Outcome.STRICT_SADDLE, Outcome.DEGENERATE_SADDLE]))
    is_known = seen.is_at_kink[rows]  # A search has been there.
    points[rows[is_known]] = (seen.critical_point + seen.descent)[rows[is_known]]
    if len(rows := rows[~is_known]):
        region, seen = region[rows], take_rows(seen, rows)
        if region.problem.geometry.is_bounded:
            points[rows] = cones.lower_point(region, seen)
        else:
            points[rows] = witness.lower_point(region, seen, examining.CLEARLY * seen.value_noise)[0]
    return points
