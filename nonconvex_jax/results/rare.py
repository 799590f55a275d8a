"""What `rare_rate` returns."""

import dataclasses
import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from nonconvex_jax.core.records import PyTree
from nonconvex_jax.results.rates import Rate
from nonconvex_jax.results.settings import Settings
from nonconvex_jax.results.study import Study


class Doubt(enum.Enum):
    """Why subset simulation gave no estimate. The value says what happened, and what may help."""

    NOISY_METHOD = "the method draws noise, which the chains cannot move along with the start"
    RANDOM_DATA = "the data or their batches are random, and the chains cannot move them along with the start"
    FIXED_SAMPLER = "the chains cannot move a function of a key; normal, uniform and ball they can"
    NO_APPROACH = "no run came near the event, so there was nothing to follow; there may be no such run"
    SCORE_STALLS = "the score stopped falling short of the event; there may be no such run"
    POOR_MIXING = "the replicas disagree, so the chains have not mixed; more runs may help"
    TOO_THIN = "the set of such starts is thinner than the float width resolves"
    OUT_OF_RUNS = "the runs were spent before the event was reached; pass a larger num_runs"


class CurvePoint(NamedTuple):
    """The rate at one `cutoff`: a value of `grad_tol` or, with a user's score, of `threshold`."""

    cutoff: float
    estimate: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RareRate:
    """The chance of a rare event, or a bound on it.

    Attributes:
        estimate: NaN if there is only a bound.
        low: With `high`, an interval at the level `confidence`. Zero if there is only a bound.
        doubt: None, or why subset simulation gave no estimate.
        counted: The plain count that was made in its place, or because the event is common; else None.
        curve: The rate at each cutoff that can be trusted, from the commonest down.
        examples: Starts at which the event happens: the user's tree, stacked on a leading axis.
        num_examples: How many there are; perhaps none.
        num_runs: The runs that were made, checks included.
        threshold: That of a user's score; None for the saddle rate.
        settings: As for a `Study`. `settings.dtype` is the float width that the runs had.
    """

    estimate: float
    low: float
    high: float
    confidence: float
    doubt: Doubt | None
    counted: Rate | None
    curve: tuple[CurvePoint, ...]
    examples: PyTree
    num_examples: int
    num_runs: int
    num_levels: int
    threshold: float | None
    settings: Settings
    _replay: Callable[[], Study]

    @property
    def is_bound(self) -> bool:
        """Whether all that is known is that the rate is at most `high`."""
        return math.isnan(self.estimate)

    def replay(self) -> Study:
        """A study of the `examples`, with the same method, tolerance and float width."""
        if not self.num_examples:
            raise ValueError("there are no examples to replay; the event was never seen.")
        return self._replay()

    def summary(self) -> dict[str, Any]:
        """The report as plain data, fit for JSON: an `estimate` that is NaN becomes None."""
        names = ("low", "high", "confidence", "threshold", "num_runs", "num_levels", "num_examples")
        return {
            "estimate": None if self.is_bound else self.estimate,
            **{name: getattr(self, name) for name in names},
            "doubt": None if self.doubt is None else self.doubt.name.lower(),
            "counted": None if self.counted is None else self.counted._asdict(),
            "curve": [point._asdict() for point in self.curve],
            "settings": dataclasses.asdict(self.settings),
        }

    def __repr__(self) -> str:
        return f"<RareRate: {self._figure()}>"

    def __str__(self) -> str:
        event = "Stops at a strict saddle" if self.threshold is None else f"Score <= {self.threshold:g}"
        tolerance = "" if self.settings.grad_tol is None else f", grad_tol={self.settings.grad_tol:g}"
        levels = f" on {self.num_levels} levels" if self.num_levels > 1 else ""
        lines = [
            f"{event}: {self._figure()}",
            f"{self.settings.method}{tolerance}; {self.num_runs:,} runs in {self.settings.dtype}{levels}",
        ]
        if self.doubt is not None:
            lines.append(f"Subset simulation gave no estimate: {self.doubt.value}.")
        if self.counted is not None:
            lines.append(f"Plain counting found {self.counted.count:,} of {self.counted.total:,}.")
        if self.curve:
            lines += ["", f"{'grad_tol' if self.threshold is None else 'threshold':>10}      rate  interval"]
            lines += [f"{p.cutoff:10.3g}  {p.estimate:8.2e}  {p.low:.2e} to {p.high:.2e}" for p in self.curve]
        return "\n".join(lines)

    def _figure(self) -> str:
        level = f"{100 * self.confidence:g}%"
        if self.is_bound:
            return f"at most {self.high:.2e} ({level} bound)"
        return f"{self.estimate:.2e} ({level} interval {self.low:.2e} to {self.high:.2e})"
