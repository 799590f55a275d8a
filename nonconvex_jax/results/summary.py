"""What is kept of a study that is too large to keep whole."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Outcome, Reason, Status, Trouble
from nonconvex_jax.core.records import Columns, PyTree, join_columns, nested, part_of, take_rows
from nonconvex_jax.engine.twins import Twins
from nonconvex_jax.methods.guard import SHORTENED
from nonconvex_jax.points.table import PointTable, merge
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.results import quantiles, report, tables
from nonconvex_jax.results.critical_points import CriticalPoints, Grouping
from nonconvex_jax.results.durations import Durations
from nonconvex_jax.results.origin import Origin, required
from nonconvex_jax.results.rates import Rate
from nonconvex_jax.results.schema import Schema
from nonconvex_jax.results.settings import Settings
from nonconvex_jax.results.single import History
from nonconvex_jax.results.storage import archive
from nonconvex_jax.results.study import Study, as_outcome

SAMPLE_PER_REASON = 200
_SAMPLE_ENTRIES, _TABLE_ENTRIES = 2**20, 2**20


class Totals(NamedTuple):
    """All that is kept of some runs. Those of consecutive batches add up to those of the whole."""

    reasons: np.ndarray  # Counts, by code.
    statuses: np.ndarray
    steps: np.ndarray  # The step counts that occurred, rising.
    step_counts: np.ndarray  # For each of those, the runs that converged, were cut off, and failed.
    extremes: np.ndarray  # See `report.extremes`.
    num_dropped: np.ndarray  # Runs at critical points that the table had no room for.
    table: PointTable
    sample: Columns  # With the numbers of the runs, as "run".
    # Version 0.1 kept neither of these.
    ends: dict[str, quantiles.Counts] | None = None  # For each column that the report gives quantiles of.
    shortened: np.ndarray | None = None  # See `Study.shortened`.

    @classmethod
    def of(cls, study: Study, table: PointTable, runs: np.ndarray) -> "Totals":
        """`runs` has the number of each of the study's."""
        fate = np.where(study.is_cut_off, 1, 2 * (study.outcome >= Outcome.NOT_CONVERGED.value))
        codes, counts = np.unique(3 * study.num_steps.astype(np.int64) + fate, return_counts=True)
        reasons = np.bincount(study.reason, minlength=max(Reason) + 1)
        rows = _first_of_each(study.reason, np.flatnonzero(reasons), study.layout.size)
        return cls(
            reasons,
            np.bincount(study.status, minlength=max(Status) + 1),
            *_histogram(codes // 3, counts[:, None] * (codes[:, None] % 3 == np.arange(3))),
            report.extremes(study.reason, study.nullity, study.counts_are_bounds, study.resolution),
            np.zeros((), np.int64),
            table._replace(first_run=runs[table.first_run]),
            study.columns(rows) | {"run": runs[rows]},
            {
                name: quantiles.Counts.of(getattr(study, name), digits)
                for name, digits in quantiles.DIGITS.items()
            },
            study.shortened and np.array(study.shortened),
        )

    def with_twins(self, twins: Twins, labels: np.ndarray | None) -> "Totals":
        """With those clear minima too. `labels` has the table's row for each run that is counted already."""
        leaders = np.flatnonzero(twins.counts)
        if not len(leaders):
            return self
        reasons, statuses, num_runs = self.reasons.copy(), self.statuses.copy(), self.table.num_runs.copy()
        reasons[Reason.POSITIVE_CURVATURE] += twins.counts.sum()
        if labels is not None:
            np.add.at(num_runs, labels[leaders], twins.counts[leaders])
        endings, counts = twins.distinct(
            lambda runs: runs["num_steps"].astype(np.int64) << 8 | runs["status"]
        )
        steps, status = np.divmod(endings, 256)
        np.add.at(statuses, status, counts)
        fates = counts[:, None] * ((status == Status.MAX_STEPS)[:, None] == np.arange(3))
        extremes = np.maximum(self.extremes, [-np.inf, 0, 0, twins.largest("resolution")])
        ends, shortened = dict(self.ends or {}), self.shortened
        for name, digits in quantiles.DIGITS.items():
            found = twins.distinct(lambda runs: quantiles.rounded(runs[name], digits))  # noqa: B023
            ends[name] = ends[name].plus(quantiles.Counts.of_distinct(*found, digits))
        if shortened is not None:
            times, counts = twins.distinct(lambda runs: runs[f"counters/{SHORTENED}"])
            shortened = shortened + [times.astype(np.int64) @ counts, counts[times > 0].sum()]
        return Totals(
            reasons,
            statuses,
            *_histogram(np.append(self.steps, steps), np.vstack([self.step_counts, fates])),
            extremes, self.num_dropped, self.table._replace(num_runs=num_runs), self.sample, ends, shortened,
        )  # fmt: skip

    def plus(self, later: "Totals") -> "Totals":
        sample = join_columns([self.sample, later.sample])
        table, size = merge([self.table, later.table]).table, sample["params"].shape[1]
        # When there is no room, the points with the highest values go.
        order, room = np.argsort(table.value, kind="stable"), max(_TABLE_ENTRIES // max(size, 16), 16)
        return Totals(
            self.reasons + later.reasons,
            self.statuses + later.statuses,
            *_histogram(np.append(self.steps, later.steps), np.vstack([self.step_counts, later.step_counts])),
            np.maximum(self.extremes, later.extremes),
            np.asarray(self.num_dropped + later.num_dropped + table.num_runs[order[room:]].sum()),
            take_rows(table, np.sort(order[:room])),
            take_rows(sample, _first_of_each(sample["reason"], np.unique(sample["reason"]), size)),
            self.ends and later.ends and {name: self.ends[name].plus(later.ends[name]) for name in self.ends},
            None if self.shortened is None else self.shortened + later.shortened,
        )

    def columns(self) -> Columns:
        plain = {
            name: getattr(self, name) for name in (*_PLAIN, "shortened") if getattr(self, name) is not None
        }
        for name, counts in (self.ends or {}).items():
            plain |= nested(name, counts._asdict())
        return plain | nested("table", self.table.columns()) | nested("sample", self.sample)

    @classmethod
    def from_columns(cls, columns: Columns) -> "Totals":
        plain: Any = {name: columns[name] for name in _PLAIN}
        ends = {
            name: quantiles.Counts(**part) for name in quantiles.DIGITS if (part := part_of(name, columns))
        }
        table, sample = PointTable.from_columns(part_of("table", columns)), part_of("sample", columns)
        return cls(**plain, table=table, sample=sample, ends=ends or None, shortened=columns.get("shortened"))


_PLAIN = Totals._fields[: Totals._fields.index("table")]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary(tables.Shown):
    """The result of `run_study(..., keep="summary")`: counts, critical points, durations and a sample.

    Its methods mean what those of `Study` do. Its size does not grow with the number of starts.
    """

    totals: Totals
    layout: Layout
    settings: Settings
    aux_structure: Any = jax.tree.structure(None)
    origin: Origin | None = None
    trouble: Trouble = Trouble.UNKNOWN

    @classmethod
    def from_columns(cls, columns: Columns, schema: Schema, origin: Origin | None = None) -> "Summary":
        return cls(Totals.from_columns(columns), *schema, origin, Trouble(int(columns.get("trouble", 0))))

    @property
    def schema(self) -> Schema:
        return Schema(self.layout, self.settings, self.aux_structure)

    @property
    def num_starts(self) -> int:
        return int(self.totals.reasons.sum())

    @property
    def sample(self) -> Study:
        """The first runs that ended for each `Reason`, rarest reason first. Its rates mean nothing."""
        return Study.from_columns(self._sample, self.schema)

    @property
    def sample_runs(self) -> np.ndarray:
        """The numbers of the runs in `sample`, for `start` and `replay`."""
        return self._sample["run"]

    @property
    def step_histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of steps that runs took, rising, and how many runs took each."""
        return self.totals.steps, self.totals.step_counts.sum(1)

    def rate(self, event: str | Outcome, confidence: float = 0.95) -> Rate:
        if not isinstance(event, str | Outcome):
            raise TypeError(
                "event is not an outcome; a summary has no runs to mask, so pass an Outcome or a name."
            )
        return Rate.of(self.tally().rate(as_outcome(event)).count, self.num_starts, confidence)

    def critical_points(self, by: Grouping = None, confidence: float = 0.95) -> CriticalPoints:
        self.settings.require_one_landscape("critical_points")
        if self.totals.num_dropped:
            raise ValueError(
                f"runs ended at more than the {len(self.totals.table.x):,} points that a summary holds, "
                'so their rates are unknown; pass keep="all", or read the lowest ones from .totals.table.'
            )
        return CriticalPoints.of(self.totals.table, None, self.layout, self.num_starts, by, confidence)

    def durations(self, confidence: float = 0.95) -> Durations:
        steps, (converged, censored, failed) = self.totals.steps, self.totals.step_counts.T
        others = int(censored.sum()), int(failed.sum()), max(self.settings.max_steps, int(steps[-1]))
        return Durations(
            steps[converged > 0],
            converged[converged > 0],
            *others,
            checks.probability("confidence", confidence),
        )

    def start(self, run: int) -> PyTree:
        return self.layout.unflatten(
            required(self.origin, "start").starts(np.array([self._checked_run(run)]))[0]
        )

    def args(self, run: int) -> tuple[Any, ...]:
        return required(self.origin, "args").args(self._checked_run(run))

    def replay(self, run: int) -> History:
        return required(self.origin, "replay").history(self._checked_run(run))

    def eigenvalues(self, run: int, *, k: int | None = None, which: str = "lowest") -> np.ndarray:
        origin = required(self.origin, "eigenvalues")
        return origin.eigenvalues(run, origin.end(self._checked_run(run)), k, which)

    def tally(self) -> report.Tally:
        totals, (steps, counts) = self.totals, self.step_histogram
        middle = np.searchsorted(np.cumsum(counts), [(self.num_starts + 1) // 2, self.num_starts // 2 + 1])
        return report.Tally.of(
            totals.reasons, totals.statuses, steps[middle].mean(), steps[-1], totals.extremes
        )

    def summary(self) -> dict[str, Any]:
        return report.as_data(self.tally(), self._details(), self.settings)

    def save(self, path: Any) -> None:
        archive.write(
            path,
            self.schema.as_saved("summary"),
            self.totals.columns() | {"trouble": np.array(self._trouble.value)},
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"origin": None, "trouble": self._trouble}

    @functools.cached_property
    def _trouble(self) -> Trouble:
        if self.origin is None:
            return self.trouble
        return self.sample.diagnosed(self.origin, self.sample_runs, self.tally())

    def _details(self) -> report.Details:
        ends, shortened = self.totals.ends or {}, self.totals.shortened
        found = {name: counts.quantiles() for name, counts in ends.items()}
        return report.Details(found, None if shortened is None else tuple(shortened.tolist()))

    @property
    def _sample(self) -> Columns:
        reason = self.totals.sample["reason"]
        return take_rows(self.totals.sample, np.lexsort((reason, self.totals.reasons[reason])))

    def _checked_run(self, run: Any) -> int:
        return checks.count("run", run, least=0, most=self.num_starts - 1)

    def _sections(self) -> list[tables.Section]:
        return report.sections(self.tally(), self._details(), self._trouble, self.settings)


def _histogram(steps: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, which = np.unique(steps, return_inverse=True)
    totals = np.zeros((len(distinct), 3), np.int64)
    np.add.at(totals, which, counts)
    return distinct, totals


def _first_of_each(reason: np.ndarray, present: np.ndarray, num_params: int) -> np.ndarray:
    room = int(np.clip(_SAMPLE_ENTRIES // num_params, 1, SAMPLE_PER_REASON))
    return np.sort(np.concatenate([np.flatnonzero(reason == code)[:room] for code in present.tolist()]))
