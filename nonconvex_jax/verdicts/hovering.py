"""Judging runs that noise keeps moving, by the mean of their last iterates.

Such a run is at a critical point that lies within its cloud's radius of that mean, if it has neither drifted
nor hopped. To show that, three more of its points must lead back to the same critical point.
"""

from typing import Any, NamedTuple

import numpy as np

from nonconvex_jax.core.codes import Outcome, Reason
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import put_rows, writable
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.verdicts import lengths
from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.ends import judge_ends
from nonconvex_jax.verdicts.region import Region
from nonconvex_jax.verdicts.screening import Journeys
from nonconvex_jax.verdicts.smoothness import TIGHT
from nonconvex_jax.verdicts.visits import Visits


class Cloud(NamedTuple):
    centre: Any
    radius: Any  # The root mean square of the iterates' distances from the centre.
    points: Any  # See `Visits`.
    pace: Any  # How far a block of steps moved the run, of late.


def judge_clouds(context: Context, runs: Journeys, cloud: Cloud) -> tuple[np.ndarray, Findings]:
    """The rows that hover, and their findings. All arrays are on the host."""
    visits = Visits(cloud.radius, cloud.points)
    centres = runs._replace(end=cloud.centre, met_tolerance=np.zeros(len(runs.end), bool), visits=visits)
    found = judge_ends(context, centres, len(runs.end)).findings
    rows = np.flatnonzero(found.outcome <= Outcome.STRICT_SADDLE)
    found = Findings(*(column[rows] for column in found))
    reason = np.where(found.is_minimum, Reason.HOVERING_AT_MINIMUM, Reason.HOVERING_AT_SADDLE)
    last, dtype = Region.at(context.host_problem, runs.end, runs.data)[rows].sample(), runs.end.dtype
    return rows, found._replace(
        reason=reason.astype(np.int8),
        value=last.value[:, 0].astype(dtype),
        grad_norm=host_norm(last.grad[:, 0]).astype(dtype),
    )


def unless_restless(context: Context, runs: Journeys, cloud: Cloud, found: Findings) -> Findings:
    """The findings at the last iterates of runs that do not hover. One that leaps is there by chance."""
    travel, eps = host_norm(runs.end - runs.start), context.problem.layout.eps
    length = context.length_scale or lengths.of_journey(travel, host_norm(runs.end), context.spread, eps)
    rows = (cloud.radius > 0) & (cloud.pace > TIGHT * length) & (found.outcome < Outcome.NOT_CONVERGED)
    found = writable(found)
    claims = found.reason, found.index, found.nullity, found.counts_are_bounds, found.resolution
    put_rows(claims, rows, (Reason.FAR_FROM_CRITICAL.value, 0, 0, True, np.nan))
    return found
