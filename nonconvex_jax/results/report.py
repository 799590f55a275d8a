"""A study's report, as text and as plain data."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nonconvex_jax.core.codes import Outcome, Reason, Status, Trouble
from nonconvex_jax.results import advice, quantiles, tables
from nonconvex_jax.results.rates import Rate, percent
from nonconvex_jax.results.settings import Settings


def extremes(reason: Any, nullity: Any, is_bound: Any, resolution: Any) -> np.ndarray:
    """The largest of minus the nullity, the nullity and `is_bound` at flat minima, and of the resolution."""
    flat = reason == Reason.NO_DESCENT_FOUND.value
    largest = [
        -nullity[flat].min(initial=np.iinfo(np.int32).max),
        nullity[flat].max(initial=0),
        is_bound[flat].any(),
        resolution.max(where=reason // 10 == Outcome.MINIMUM.value, initial=0),
    ]
    return np.array(largest, float)


class Tally(NamedTuple):
    """Everything that the report needs of the runs."""

    reasons: dict[Reason, int]
    statuses: dict[Status, int]
    median_steps: int
    most_steps: int
    nullity_range: tuple[int, int]  # At flat minima.
    nullity_is_bound: bool
    resolution: float  # The coarsest behind any minimum.

    @classmethod
    def of(cls, reasons: Any, statuses: Any, median_steps: Any, most_steps: Any, extremes: Any) -> "Tally":
        """From the counts for each code, and the runs' `extremes`."""
        minus_low, high, is_bound, resolution = extremes
        return cls(
            {Reason(code): int(n) for code, n in enumerate(reasons) if n},
            {Status(code): int(n) for code, n in enumerate(statuses) if n},
            int(median_steps),
            int(most_steps),
            (int(min(-minus_low, high)), int(high)),
            bool(is_bound),
            float(resolution),
        )

    @property
    def total(self) -> int:
        return sum(self.reasons.values())

    def rate(self, event: Outcome | Reason) -> Rate:
        counts = (n for reason, n in self.reasons.items() if reason is event or reason.outcome is event)
        return Rate.of(sum(counts), self.total)


class Details(NamedTuple):
    """What only the report of a whole study shows."""

    quantiles: dict[str, list[float]]  # Of the columns in `quantiles.DIGITS`, where they are known.
    shortened: tuple[int, int] | None  # With a default step: the steps that were shortened, and their runs.


def needs_advice(tally: Tally, event: Outcome | Reason) -> bool:
    return 10 * tally.rate(event).count >= tally.total


def as_data(tally: Tally, details: Details, settings: Settings) -> dict[str, Any]:
    return {
        "num_starts": tally.total,
        "settings": dataclasses.asdict(settings),
        "outcomes": {outcome.name.lower(): tally.rate(outcome)._asdict() for outcome in Outcome},
        "reasons": {reason.name.lower(): count for reason, count in tally.reasons.items()},
        "statuses": {status.name.lower(): count for status, count in tally.statuses.items()},
        "num_steps": {"median": tally.median_steps, "max": tally.most_steps},
        "quantiles": {name: dict(zip(quantiles.LEVELS, row)) for name, row in details.quantiles.items()},
    }


def sections(tally: Tally, details: Details, trouble: Trouble, settings: Settings) -> list[tables.Section]:
    stops = [f"  {count:,} {status.description}" for status, count in tally.statuses.items()]
    steps = f"Why runs stopped (median {tally.median_steps:,} steps, most {tally.most_steps:,}):"
    rows = [
        [name, *(f"{number:.{quantiles.DIGITS[name]}g}" for number in row)]
        for name, row in details.quantiles.items()
        if row
    ]
    ends = [["at the end", *quantiles.LEVELS], *rows] if rows else []
    lines = notes(tally, settings) + _advice(tally, details, trouble, settings)
    return [
        heading(tally.total, settings),
        outcome_rows(tally),
        ends,
        [steps, *stops],
        ["Notes:", *lines] * bool(lines),
    ]


def heading(total: int, settings: Settings) -> list[str]:
    tolerance = "" if settings.grad_tol is None else f"grad_tol={settings.grad_tol:g}, "
    batches = f" on batches of {settings.batch_size:,}" if settings.batch_size else ""
    return [
        f"{total:,} run{'s' * (total != 1)} of {settings.method}{batches}"
        + ", each with its own data" * settings.per_run,
        f"{describe_params(settings)}, {tolerance}max_steps={settings.max_steps:,}",
    ]


def describe_params(settings: Settings) -> str:
    space = f" on {settings.space}" if settings.space else ""
    return f"{settings.num_params:,} parameter{'s' * (settings.num_params != 1)}{space}, {settings.dtype}"


def outcome_rows(tally: Tally) -> list[list[str]]:
    low, high = tally.nullity_range
    nullity = "at least " * tally.nullity_is_bound + (f"{low} to {high}" if low < high else f"{low}")
    events: list[tuple[str, Outcome | Reason]] = [
        ("minimum, isolated", Reason.POSITIVE_CURVATURE),
        ("minimum, flat" + f" (nullity {nullity})" * (high > 0), Reason.NO_DESCENT_FOUND),
        *[("minimum, hovering", Reason.HOVERING_AT_MINIMUM)] * (Reason.HOVERING_AT_MINIMUM in tally.reasons),
        *((name_of(outcome), outcome) for outcome in list(Outcome)[1:]),
    ]
    rows = [[label, *rate_cells(tally.rate(event))] for label, event in events]
    return [["outcome", "count", "rate", "95% interval"], *rows]


def rate_cells(rate: Rate) -> list[str]:
    return [f"{rate.count:,}", percent(rate.estimate), rate.interval()]


def notes(tally: Tally, settings: Settings) -> list[str]:
    lines = [
        f"  {count:,} {name_of(reason.outcome)}: {reason.description}"
        for reason, count in tally.reasons.items()
        if reason.outcome >= Outcome.UNDECIDED
        or reason in (Reason.HELD_BY_ROUNDING, Reason.HOVERING_AT_SADDLE)
    ]
    if settings.failure_probability and tally.rate(Outcome.MINIMUM).count:
        lines.append(
            f"  Minima were judged by Lanczos: each has no eigenvalue below -{tally.resolution:.2g}, "
            f"with failure probability {settings.failure_probability:g}."
        )
    if Status.MAX_STEPS in tally.statuses and Reason.NEGATIVE_CURVATURE in tally.reasons:
        lines.append("  A run that reached max_steps at a saddle counts as one, but might yet leave.")
    return lines


def _advice(tally: Tally, details: Details, trouble: Trouble, settings: Settings) -> list[str]:
    lines, is_guarded = [], details.shortened is not None
    if details.shortened and details.shortened[0]:
        steps, runs = details.shortened
        lines.append(f"The step was too long at times: {steps:,} steps were shortened, in {runs:,} runs.")
    if needs_advice(tally, Reason.FAR_FROM_CRITICAL):
        lines.append(f"Many runs did not converge. {advice.on_not_converging(trouble, settings, is_guarded)}")
    if needs_advice(tally, Reason.FLAT_TAIL):
        lines.append(f"Many runs are on a tail. {advice.on_tails()}")
    if needs_advice(tally, Outcome.DIVERGED):
        lines.append(f"Many runs diverged. {advice.on_diverging(trouble, settings, is_guarded)}")
    return [f"  {line}" for line in lines]


def name_of(outcome: Outcome) -> str:
    return outcome.name.lower().replace("_", " ")


def shown_outcomes(tallies: Sequence[Tally]) -> list[Outcome]:
    """Minima and strict saddles, and any other outcome that occurred."""
    occurred = {reason.outcome for tally in tallies for reason in tally.reasons}
    return sorted(occurred | {Outcome.MINIMUM, Outcome.STRICT_SADDLE})


def rate_table(corner: str, labels: Sequence[str], tallies: Sequence[Tally]) -> list[list[str]]:
    """One row for each of several studies."""
    outcomes = shown_outcomes(tallies)
    rates = ([tally.rate(outcome) for outcome in outcomes] for tally in tallies)
    cells = ([f"{percent(rate.estimate)} ({rate.interval()})" for rate in row] for row in rates)
    return [[corner, *map(name_of, outcomes)], *([label, *row] for label, row in zip(labels, cells))]


def rate_columns(tally: Tally) -> dict[str, Any]:
    """One study's row of a DataFrame."""
    columns: dict[str, Any] = {"num_starts": tally.total}
    for outcome in Outcome:
        name, rate = outcome.name.lower(), tally.rate(outcome)
        columns |= {name: rate.estimate, f"{name}_low": rate.low, f"{name}_high": rate.high}
    return columns
