"""The results for one point and for one run."""

import dataclasses
from typing import NamedTuple

import numpy as np

from nonconvex_jax.core.codes import Outcome, Reason, Status
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.results.settings import Settings


@dataclasses.dataclass(frozen=True, eq=False)
class Verdict:
    """What kind of point this is. Fields that `Study` also has mean the same here.

    Attributes:
        direction: At a saddle, a unit direction of descent, shaped like the parameters. Otherwise None.
        lower_point: At a saddle, a point nearby at which the objective is lower. Otherwise None.
        failure_probability: The chance that Lanczos missed an eigenvalue below `-resolution`. Zero where
            the whole Hessian was used.
    """

    outcome: Outcome
    reason: Reason
    value: float
    grad_norm: float
    min_eigenvalue: float
    index: int
    nullity: int
    counts_are_bounds: bool
    resolution: float
    failure_probability: float
    direction: PyTree | None = dataclasses.field(repr=False)
    aux: PyTree = dataclasses.field(default=None, repr=False)
    lower_point: PyTree | None = dataclasses.field(default=None, repr=False)
    num_active: int = 0

    def __str__(self) -> str:
        text = _describe(self)
        if self.failure_probability and self.outcome is Outcome.MINIMUM:
            text += f"\nno eigenvalue below -{self.resolution:.2g}, "
            text += f"with failure probability {self.failure_probability:g}"
        return text


class History(NamedTuple):
    """A trajectory: the start, then the point after each step.

    Attributes:
        params: The user's tree, with a leading axis of length `num_steps + 1`.
        kicked: Where the point was displaced by a kick before the next step was taken from it.
    """

    params: PyTree
    value: np.ndarray
    grad_norm: np.ndarray
    kicked: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """One run: the fields of `Study` for one start, and its `History` if that was asked for."""

    params: PyTree
    value: float
    grad_norm: float
    num_steps: int
    status: Status
    outcome: Outcome
    reason: Reason
    min_eigenvalue: float
    index: int
    nullity: int
    counts_are_bounds: bool
    resolution: float
    settings: Settings = dataclasses.field(repr=False)
    history: History | None = dataclasses.field(default=None, repr=False)
    aux: PyTree = dataclasses.field(default=None, repr=False)
    cloud_radius: float = 0.0
    num_active: int = 0

    def __str__(self) -> str:
        stop = f"{self.settings.method} {self.status.description} after {self.num_steps:,} steps"
        return f"{stop}\n{_describe(self)}" + f", cloud_radius {self.cloud_radius:.3g}" * (
            self.cloud_radius > 0
        )


def _describe(point: Verdict | Result) -> str:
    numbers = (
        f"value {point.value:.6g}, grad_norm {point.grad_norm:.3g}, min_eigenvalue {point.min_eigenvalue:.4g}"
    )
    if point.outcome < Outcome.UNDECIDED:
        bound = "at least " * point.counts_are_bounds
        numbers += f", index {bound}{point.index}, nullity {bound}{point.nullity}"
    numbers += f", num_active {point.num_active}" * (point.num_active > 0)
    return f"{point.outcome.name.lower().replace('_', ' ')}: {point.reason.description}\n{numbers}"
