"""Where the runs went: the distinct end points, and what their counts say about those not yet seen."""

import dataclasses
import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, overload

import jax
import numpy as np

from nonconvex_jax import theory
from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.records import PyTree, take_rows
from nonconvex_jax.points import invariants
from nonconvex_jax.points.grouping import group
from nonconvex_jax.points.table import PointTable, combine, relabel
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.results import tables
from nonconvex_jax.results.rates import Estimate, Rate, percent
from nonconvex_jax.results.report import name_of, rate_cells

Grouping = str | Callable[[PyTree], Any] | None


class CriticalPoint(NamedTuple):
    """One end point, polished by Newton's method, and how often runs reached it.

    Attributes:
        on_manifold: Whether it stands for a manifold of critical points, or several of one value.
        first_run: The first run that ended here, for `Study.replay`.
    """

    params: PyTree
    value: float
    outcome: Outcome
    min_eigenvalue: float
    max_eigenvalue: float
    index: int  # type: ignore[assignment]
    nullity: int
    on_manifold: bool
    rate: Rate
    first_run: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PointList(tables.Shown, Sequence[CriticalPoint]):
    """A sequence of `CriticalPoint`, best value first. Every rate is out of all starts.

    Attributes:
        table: The same points, as arrays.
        labels: For each run, the position of its point, or -1 for none. None if the runs were not kept.
    """

    table: PointTable
    labels: np.ndarray | None
    layout: Layout
    num_starts: int
    confidence: float

    ROWS_SHOWN: ClassVar[int] = 12

    def __len__(self) -> int:
        return len(self.table.x)

    @overload
    def __getitem__(self, position: int) -> CriticalPoint: ...
    @overload
    def __getitem__(self, position: slice) -> list[CriticalPoint]: ...
    def __getitem__(self, position: int | slice) -> CriticalPoint | list[CriticalPoint]:
        if isinstance(position, slice):
            return [self[row] for row in range(len(self))[position]]
        row: Any = take_rows(self.table, position)
        return CriticalPoint(
            self.layout.unflatten(row.x.astype(self.layout.dtype)), float(row.value), Outcome(row.outcome),
            float(row.min_eigenvalue), float(row.max_eigenvalue), int(row.num_negative), int(row.nullity),
            bool(row.on_manifold), self._rate(row.num_runs), int(row.first_run),
        )  # fmt: skip

    @property
    def unlisted_rate(self) -> Rate:
        """How often a run was undecided, did not converge or diverged, and so is at none of these points."""
        return self._rate(self.num_starts - self.table.num_runs.sum())

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with one row for each point."""
        return tables.dataframe(self.records())

    def records(self) -> list[dict[str, Any]]:
        """The rows of `to_dataframe`."""
        records: list[dict[str, Any]] = [
            point._asdict() | {"outcome": point.outcome.name.lower()} for point in self
        ]
        rates = [record.pop("rate")._asdict() for record in records]
        return [record | rate for record, rate in zip(records, rates)]

    def as_data(self) -> list[dict[str, Any]]:
        """For JSON. Each point's parameters are one flat list."""
        eigenvalues = "min_eigenvalue", "max_eigenvalue"
        return [
            point._asdict()
            | {name: None for name in eigenvalues if not np.isfinite(getattr(point, name))}
            | {"params": x, "outcome": point.outcome.name.lower(), "rate": point.rate._asdict()}
            for point, x in zip(self, self.table.x.tolist())
        ]

    def with_places(self, rows: list[list[str]]) -> list[tables.Section]:
        """A table of the first points, with where they are if that is short to say, and how many more."""
        if self.layout.size <= 3:
            places = map(_place, self[: self.ROWS_SHOWN], self.table.errors)
            rows = [[*row, place] for row, place in zip(rows, ["at", *places])]
        return [rows, [f"... and {len(self) - self.ROWS_SHOWN:,} more"] * (len(self) > self.ROWS_SHOWN)]

    def _rate(self, count: Any) -> Rate:
        return Rate.of(count, self.num_starts, self.confidence)

    def _sections(self) -> list[tables.Section]:
        title = [f"{len(self):,} critical point{'s' * (len(self) != 1)} from {self.num_starts:,} runs"]
        header = [
            "outcome",
            "value",
            "index",
            "eigenvalues",
            "count",
            "rate",
            f"{100 * self.confidence:g}% interval",
        ]
        rows = list(
            map(_cells, self[: self.ROWS_SHOWN], self.table.value_error, self.table.counts_are_bounds)
        )
        return [title, *(self.with_places([header, *rows]) if rows else [])]


class CriticalPoints(PointList):
    """The points that a study's runs ended at, and what their counts say about the landscape."""

    @classmethod
    def of(
        cls,
        table: PointTable,
        labels: np.ndarray | None,
        layout: Layout,
        num_starts: int,
        by: Grouping = None,
        confidence: float = 0.95,
    ) -> "CriticalPoints":
        """Group and sort a table. It needs no objective."""
        leaders = np.arange(len(table.x))
        if check_grouping(by) is not None and len(leaders):
            # Whatever else is equal, points of another kind or value are different points.
            kinds = np.unique(np.column_stack([table.kind, _levels(table)]), axis=0, return_inverse=True)[
                1
            ].ravel()
            leaders = (
                group(*invariants.measured(invariants.of_rows("by", by, layout), table, layout), kinds)
                if callable(by)
                else group(table.value[:, None], table.value_error, table.kind)
            )
        table, new_rows = combine(table, leaders)
        order = lowest_first(table)
        labels = None if labels is None else relabel(labels, np.argsort(order)[new_rows])
        return cls(
            take_rows(table, order), labels, layout, num_starts, checks.probability("confidence", confidence)
        )

    @property
    def best_rate(self) -> Rate:
        """How often the best value found was reached, at any of the points that have it."""
        return self._rate(self.table.num_runs[self._is_best].sum())

    @property
    def spurious_rate(self) -> Rate:
        """How often a run ended at a minimum above the best value found."""
        return self._rate(self.table.num_runs[~self._is_best & (self.table.outcome == Outcome.MINIMUM)].sum())

    @property
    def unseen_mass(self) -> Estimate:
        """The chance that one more start ends at a critical point that is not listed.

        The estimate is Good and Turing's: the share of runs that were alone at their point. The upper bound
        is exact. It is that for the share of the second half of the runs that found what the first half had
        not, since the whole study has missed no more than its first half.
        """
        half, counts = self.num_starts // 2, self.table.num_runs
        late = Rate.of(counts[self.table.first_run >= half].sum(), self.num_starts - half, self.confidence)
        alone = np.count_nonzero(counts == 1) / self.num_starts
        return Estimate(float(alone), 0.0, max(late.high, float(alone)))

    def restarts_needed(self, success: float = 0.99) -> Estimate:
        """How many independent starts reach the best value found at least once, with that probability."""
        delta, rate = 1 - checks.probability("success", success), self.best_rate

        def needed(chance: float) -> float:
            return (
                math.inf if chance == 0 else 1 if chance == 1 else theory.starts_needed(chance, delta=delta)
            )

        return Estimate(needed(rate.estimate), needed(rate.high), needed(rate.low))

    def summary(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON. Each point's parameters are one flat list."""
        rates = {
            name: getattr(self, name)._asdict() for name in ("best_rate", "spurious_rate", "unlisted_rate")
        }
        return {
            "points": self.as_data(),
            **rates,
            "unseen_mass": self.unseen_mass.as_data(),
            "restarts_needed": self.restarts_needed().as_data(),
        }

    @property
    def _is_best(self) -> np.ndarray:
        levels = _levels(self.table)
        return levels == levels.min(initial=np.inf)

    def _sections(self) -> list[tables.Section]:
        unlisted = [f"At no critical point: {self.unlisted_rate}"] * (self.unlisted_rate.count > 0)
        if not len(self):
            return [*super()._sections(), unlisted]
        unseen = self.unseen_mass
        findings = [
            f"Reached the best value found: {self.best_rate}",
            f"Ended at a higher minimum: {self.spurious_rate}",
            *unlisted,
            f"Chance that a new start finds a new point: about {percent(unseen.estimate)}, "
            f"at most {percent(unseen.high)}",
            f"Starts needed to reach the best value with 99% probability: {self.restarts_needed()}",
        ]
        return [*super()._sections(), findings]


def lowest_first(table: PointTable) -> np.ndarray:
    """Values that only rounding tells apart are tied, and the more common point goes first."""
    return np.lexsort((table.first_run, -table.num_runs, _levels(table)))


def check_grouping(by: Any) -> Grouping:
    if not (by is None or callable(by) or (isinstance(by, str) and by == "value")):
        raise ValueError(f"by is {reprlib.repr(by)}; pass None, 'value', or a function of the parameters.")
    return by


def _levels(table: PointTable) -> np.ndarray:
    """The values, made equal where they agree within their errors."""
    return table.value[group(table.value[:, None], table.value_error, np.zeros(len(table.x)))]


def _cells(point: CriticalPoint, value_error: float, is_bound: bool) -> list[str]:
    name = name_of(point.outcome) + ", manifold" * point.on_manifold
    spectrum = f"{point.min_eigenvalue:.3g} to {point.max_eigenvalue:.3g}"
    spectrum = "none" if np.isnan(point.min_eigenvalue) else spectrum
    index = "at least " * bool(is_bound and point.index) + str(point.index)
    return [name, significant(point.value, value_error, 7), index, spectrum, *rate_cells(point.rate)]


def _place(point: CriticalPoint, errors: np.ndarray) -> str:
    leaves = map(np.ravel, jax.tree.leaves(point.params))
    numbers = (number for leaf in leaves for number in leaf.view(leaf.real.dtype))
    return f"({', '.join(significant(number, error, 5) for number, error in zip(numbers, errors))})"


def significant(number: float, error: float, digits: int) -> str:
    return f"{number:.{digits}g}" if abs(number) > error else "0"
