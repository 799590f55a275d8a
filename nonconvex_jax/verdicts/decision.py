"""What is known about a point, and the one function that turns it into a reason."""

from typing import NamedTuple

import numpy as np

from nonconvex_jax.core.codes import Outcome, Reason
from nonconvex_jax.core.findings import Findings


class Evidence(NamedTuple):
    """One row for each point, in the user's units. What was not looked into is false, or zero."""

    # At the point itself.
    value: np.ndarray
    value_noise: np.ndarray
    grad_norm: np.ndarray
    has_flown: np.ndarray
    lacks_derivative: np.ndarray
    slope_jumps: np.ndarray
    curvature_jumps: np.ndarray
    hessian_is_false: np.ndarray
    # From polishing a copy.
    critical_point: np.ndarray
    level: np.ndarray  # The value there.
    is_near: np.ndarray
    is_on_tail: np.ndarray
    # From the spectrum there.
    min_eigenvalue: np.ndarray
    num_negative: np.ndarray
    nullity: np.ndarray
    counts_are_bounds: np.ndarray
    resolution: np.ndarray
    is_unresolved: np.ndarray
    is_steady: np.ndarray  # The trusted curvatures are the same at the point as at its critical point.
    # From searching the flat directions.
    descends: np.ndarray
    rises: np.ndarray
    is_plateau: np.ndarray
    descent: np.ndarray  # A move downhill from the critical point, if one is known.
    descent_scale: np.ndarray  # What the stiffest curvature would add to the value over that move.
    # From rounding off the kinks, which then gives all of the above too.
    is_at_kink: np.ndarray
    slopes_down: np.ndarray

    @classmethod
    def blank(cls, count: int, size: int) -> "Evidence":
        numbers = (
            "value",
            "value_noise",
            "level",
            "grad_norm",
            "min_eigenvalue",
            "resolution",
            "descent_scale",
        )
        columns = {name: np.zeros(count, bool) for name in cls._fields}
        columns |= {name: np.full(count, np.nan) for name in numbers}
        columns |= {name: np.zeros(count, np.int32) for name in ("num_negative", "nullity")}
        return cls(**columns | {name: np.zeros((count, size)) for name in ("critical_point", "descent")})


def decide(seen: Evidence) -> np.ndarray:
    """The first reason whose condition holds. docs/verdicts.md explains each."""
    cases = {
        Reason.NOT_FINITE: ~np.isfinite(seen.value),
        Reason.FLOWN_AWAY: seen.has_flown,
        Reason.NAN_DERIVATIVE: seen.lacks_derivative,
        Reason.NOT_SMOOTH: seen.slope_jumps | seen.curvature_jumps,
        Reason.INCONSISTENT_HESSIAN: seen.hessian_is_false,
        Reason.FLAT_TAIL: seen.is_on_tail,
        Reason.FAR_FROM_CRITICAL: ~seen.is_near,
        Reason.DESCENT_FROM_KINK: seen.slopes_down,
        Reason.NEGATIVE_CURVATURE: seen.num_negative > 0,
        Reason.HIGHER_ORDER_DESCENT: seen.descends,
        Reason.UNRESOLVED_SPECTRUM: seen.is_unresolved,
        Reason.PLATEAU: seen.is_plateau,
        Reason.MINIMUM_AT_KINK: seen.is_at_kink,
        Reason.NO_DESCENT_FOUND: seen.nullity > 0,
        Reason.POSITIVE_CURVATURE: seen.is_near,
    }
    return np.fromiter(cases, np.int8)[np.array(list(cases.values())).argmax(0)]


def outcome(seen: Evidence) -> np.ndarray:
    return decide(seen) // 10


def is_by_curvature(seen: Evidence) -> np.ndarray:
    return np.isin(decide(seen), [Reason.POSITIVE_CURVATURE, Reason.NEGATIVE_CURVATURE])


def findings_of(seen: Evidence, dtype: np.dtype) -> Findings:
    """Where no critical point is named, nothing is claimed about one: its counts are at least zero."""
    reason = decide(seen)
    is_named = reason // 10 < Outcome.UNDECIDED
    return Findings(
        reason,
        value=seen.value.astype(dtype),
        grad_norm=seen.grad_norm.astype(dtype),
        min_eigenvalue=seen.min_eigenvalue.astype(dtype),
        index=seen.num_negative * is_named,
        nullity=seen.nullity * is_named,
        counts_are_bounds=seen.counts_are_bounds | ~is_named,
        resolution=np.where(is_named, seen.resolution, np.nan).astype(dtype),
    )
