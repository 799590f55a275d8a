"""Judging runs that noise keeps moving, by the mean of their last iterates.

Such a run is at a critical point that lies within its cloud's radius of that mean, if it has neither drifted
nor hopped. To show that, three more of its points must lead back to the same critical point.
"""

from typing import Any, NamedTuple

import numpy as np

from nonconvex_jax.backends import transfers
from nonconvex_jax.core.codes import Outcome, Reason
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import writable
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.verdicts import quick
from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.ends import Judged, judge_ends
from nonconvex_jax.verdicts.region import Region
from nonconvex_jax.verdicts.screening import Journeys, screen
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


def judge_last_iterates(context: Context, runs: Journeys, cloud: Cloud) -> Judged:
    """For runs that do not hover. One that still leaps is near no critical point, except by chance."""
    count = len(runs.end)
    seen = writable(transfers.fetch(screen(context, runs, count), count))
    # A run that came to rest within the watch has a pace far below its cloud's radius.
    calm = np.clip(cloud.radius / 10, TIGHT * seen.length / 10, TIGHT * seen.length)
    is_restless = (cloud.radius > 0) & (cloud.pace > calm)
    seen.max_distance[is_restless] = -1
    if seen.certificate is not None:
        seen.certificate.reason[is_restless] = quick.OPEN
    return judge_ends(context, runs, count, seen)
