"""The integer codes that results are stored as."""

import enum


class Status(enum.IntEnum):
    """Why a run stopped. Where it stopped is its `Outcome`."""

    RUNNING = 0
    PAUSED = 1  # Waiting for a rare event, such as a kick. Neither of these is ever a result.
    GRAD_TOL = 2
    SETTLED = 3
    STALLED = 4
    METHOD_TEST = 5
    MAX_STEPS = 6
    NOT_FINITE = 7

    @property
    def description(self) -> str:
        return _STATUS_TEXT[self]


class Outcome(enum.IntEnum):
    """What kind of point a run ended at."""

    MINIMUM = 0
    STRICT_SADDLE = 1
    DEGENERATE_SADDLE = 2
    UNDECIDED = 3
    NOT_CONVERGED = 4
    DIVERGED = 5


class Reason(enum.IntEnum):
    """The evidence behind an `Outcome`. Each reason belongs to one outcome: its tens digit."""

    POSITIVE_CURVATURE = 0
    NO_DESCENT_FOUND = 1
    HOVERING_AT_MINIMUM = 2
    MINIMUM_AT_KINK = 3
    NEGATIVE_CURVATURE = 10
    HELD_BY_ROUNDING = 11
    HOVERING_AT_SADDLE = 12
    DESCENT_FROM_KINK = 13
    HIGHER_ORDER_DESCENT = 20
    NOT_SMOOTH = 30
    NAN_DERIVATIVE = 31
    INCONSISTENT_HESSIAN = 32
    PLATEAU = 33
    UNRESOLVED_SPECTRUM = 34
    NEEDS_FLOAT64 = 35
    FAR_FROM_CRITICAL = 40
    FLAT_TAIL = 41
    NOT_FINITE = 50
    FLOWN_AWAY = 51

    @property
    def outcome(self) -> Outcome:
        return Outcome(self // 10)

    @property
    def description(self) -> str:
        return _REASON_TEXT[self]


class Trouble(enum.IntEnum):
    """What kept runs from converging."""

    UNKNOWN = 0
    STILL_FALLING = 1
    OSCILLATING = 2
    ILL_CONDITIONED = 3
    BADLY_SCALED = 4
    ON_TAIL = 5
    NOT_FINITE_AT_START = 6
    NOT_FINITE_DATA = 7  # The same, and the data are not finite either.
    STOPPED_EARLY = 8


_STATUS_TEXT = {
    Status.RUNNING: "still running",
    Status.PAUSED: "waiting for a kick",
    Status.GRAD_TOL: "met grad_tol",
    Status.SETTLED: "settled at working precision",
    Status.STALLED: "could move no more, or cycled exactly",
    Status.METHOD_TEST: "met the method's own test",
    Status.MAX_STEPS: "reached max_steps",
    Status.NOT_FINITE: "met numbers that are not finite",
}

_REASON_TEXT = {
    Reason.POSITIVE_CURVATURE: "the curvature is positive in every direction",
    Reason.NO_DESCENT_FOUND: "no curvature is negative, and no descent was found along the flat directions",
    Reason.HOVERING_AT_MINIMUM: "the run goes on moving about a minimum, in a cloud that does not drift",
    Reason.HOVERING_AT_SADDLE: "the run goes on moving about a strict saddle, in a cloud that does not drift",
    Reason.MINIMUM_AT_KINK: "the point is stationary at a kink, and no descent was found around it",
    Reason.DESCENT_FROM_KINK: "the point is stationary at a kink, and slopes down on some side of it",
    Reason.NEGATIVE_CURVATURE: "the curvature is negative in some direction",
    Reason.HELD_BY_ROUNDING: "rounding alone holds the run there; in exact arithmetic it would move on",
    Reason.HIGHER_ORDER_DESCENT: "no curvature is negative, but the value falls along a flat direction",
    Reason.NOT_SMOOTH: "the gradient or the curvature jumps: a kink, or rounding that swamps them",
    Reason.NAN_DERIVATIVE: "the value is finite but a derivative is NaN or infinite, as for norm at 0",
    Reason.INCONSISTENT_HESSIAN: "the autodiff Hessian contradicts the gradient, as with stop_gradient",
    Reason.PLATEAU: "a plateau: nothing nearby rises or falls by more than rounding",
    Reason.UNRESOLVED_SPECTRUM: "the sign of the lowest eigenvalue could not be resolved",
    Reason.NEEDS_FLOAT64: "float32 and float64 disagree about this point, so it needs float64",
    Reason.FAR_FROM_CRITICAL: "no critical point is near: still moving, or cycling",
    Reason.FLAT_TAIL: "on a tail that keeps falling, or in a valley too gentle for this float width",
    Reason.NOT_FINITE: "the parameters or the value are not finite",
    Reason.FLOWN_AWAY: "flown far from the starts, and not to a critical point",
}
