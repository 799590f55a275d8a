"""The results of many runs."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Outcome, Reason, Status, Trouble
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import Columns, PyTree, nested, part_of, take_rows
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.methods.guard import SHORTENED
from nonconvex_jax.points.table import Located, PointTable
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.results import frames, quantiles, report, tables
from nonconvex_jax.results.critical_points import CriticalPoints, Grouping, check_grouping
from nonconvex_jax.results.durations import Durations, SaddleTime
from nonconvex_jax.results.origin import Origin, required
from nonconvex_jax.results.rates import Rate
from nonconvex_jax.results.schema import RUN_FIELDS, Schema
from nonconvex_jax.results.settings import Settings
from nonconvex_jax.results.single import History, Result
from nonconvex_jax.results.storage import archive

_NUM_DIAGNOSED = 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study(tables.Shown):
    """NumPy arrays with one entry for each start, in start order. Print it for a report.

    Attributes:
        params: The end points, as the user's tree with a leading axis.
        value: The objective there.
        grad_norm: The norm of the gradient there.
        num_steps: The number of updates made.
        status: Why the run stopped, as `Status` codes.
        reason: The evidence behind `outcome`, as `Reason` codes.
        min_eigenvalue: The Hessian's lowest eigenvalue: 0 for a flat direction, NaN where there is none.
        index: The number of negative eigenvalues at a critical point.
        nullity: The number of flat directions at a critical point.
        counts_are_bounds: Where `index` and `nullity` are only lower bounds, as at no critical point.
        resolution: At a minimum, no eigenvalue lies below minus this.
        counters: What the method counted in each run, such as `hvps`, by name.
        settings: What was run, with every default filled in.
        aux: With `has_aux`, the objective's second result at each end point, stacked. Otherwise None.
        origin: The experiment, for all that needs the objective. None in a study that was loaded.
        located: What `locate` found earlier, in a study that was loaded.
        trouble: The same for why runs did not converge.
        clouds: `cloud_radius`, if the method or the data let runs hover.
        active: `num_active`, if the space has edges.
    """

    params: PyTree
    value: np.ndarray
    grad_norm: np.ndarray
    num_steps: np.ndarray
    status: np.ndarray
    reason: np.ndarray
    min_eigenvalue: np.ndarray
    index: np.ndarray
    nullity: np.ndarray
    counts_are_bounds: np.ndarray
    resolution: np.ndarray
    counters: dict[str, np.ndarray]
    settings: Settings
    aux: PyTree = None
    origin: Origin | None = None
    located: Located | None = None
    trouble: Trouble = Trouble.UNKNOWN
    clouds: np.ndarray | None = None
    active: np.ndarray | None = None

    @functools.cached_property
    def outcome(self) -> np.ndarray:
        """What kind of point each run ended at, as `Outcome` codes."""
        return self.reason // 10

    @property
    def cloud_radius(self) -> np.ndarray:
        """The root mean square distance of a hovering run's last iterates from their mean; or else 0."""
        return np.zeros_like(self.value) if self.clouds is None else self.clouds

    @property
    def num_active(self) -> np.ndarray:
        """The number of coordinates that are on a bound at each end point."""
        return np.zeros_like(self.index) if self.active is None else self.active

    @property
    def _optional_columns(self) -> Columns:
        columns = {"cloud_radius": self.clouds, "num_active": self.active}
        return {name: column for name, column in columns.items() if column is not None}

    @property
    def num_starts(self) -> int:
        return len(self.value)

    @property
    def layout(self) -> Layout:
        """Converts between the user's tree and flat rows."""
        dtype = jax.tree.leaves(self.params)[0].real.dtype  # Whatever JAX's settings are now.
        return dataclasses.replace(Layout.of("params", self.params, stacked=True), dtype=dtype)

    @property
    def schema(self) -> Schema:
        return Schema(self.layout, self.settings, jax.tree.structure(self.aux))

    @property
    def is_cut_off(self) -> np.ndarray:
        """The runs that `max_steps` ended, and that had not diverged."""
        return (self.status == Status.MAX_STEPS.value) & ~self.mask(Outcome.DIVERGED)

    @property
    def num_gradients(self) -> np.ndarray:
        """The gradients that each run took: one for each step, and any more that its method counted."""
        return self.num_steps.astype(np.int64) + self.counters.get("extra_gradients", 0)

    def rate(self, event: Any, confidence: float = 0.95) -> Rate:
        """How often something happened, out of all starts, with an exact interval.

        Args:
            event: An `Outcome`, its lower-case name, a boolean mask with one entry for each start, or a
                function from the study to such a mask.
            confidence: The level of the interval.
        """
        return Rate.of(np.count_nonzero(self.mask(event)), self.num_starts, confidence)

    def mask(self, event: Any) -> np.ndarray:
        """The starts for which an event, as `rate` takes it, happened."""
        if isinstance(event, str | Outcome):
            return self.outcome == as_outcome(event).value
        if callable(event) and not checks.takes_one_argument(event):
            raise TypeError("event must take just a study; for fn(params, *args), use study.evaluate(fn).")
        mask = np.asarray(event(self) if callable(event) else event)
        if mask.dtype != bool or mask.shape != (self.num_starts,):
            raise ValueError(
                f"event has dtype {mask.dtype} and shape {mask.shape}; pass an Outcome, its name, or a "
                f"boolean mask of shape ({self.num_starts},)."
            )
        return mask

    def result(self, run: int) -> Result:
        """The fields of one run, as `minimize` gives them."""
        run = self._checked_run(run)
        numbers = {name: getattr(self, name)[run].item() for name in RUN_FIELDS}
        reason, status = Reason(numbers.pop("reason")), Status(numbers.pop("status"))
        params, aux = jax.tree.map(lambda leaf: np.array(leaf[run]), (self.params, self.aux))
        return Result(
            params,
            status=status,
            outcome=reason.outcome,
            reason=reason,
            settings=self.settings,
            aux=aux,
            **{name: column[run].item() for name, column in self._optional_columns.items()},
            **numbers,
        )

    def start(self, run: Any) -> PyTree:
        """The start of that run, drawn again. An array of run numbers gives starts on a leading axis."""
        runs = np.asarray(run)
        if runs.dtype.kind not in "iu" or not runs.size:
            runs = np.asarray(self._checked_run(run))
        self._checked_run(runs.min()), self._checked_run(runs.max())
        rows = required(self.origin, "start").starts(runs.ravel())
        return self.layout.unflatten(rows.reshape(*runs.shape, -1))

    def args(self, run: int) -> tuple[Any, ...]:
        """The `args` of that run: its own data in the place of a `per_run`, and all rows of a `minibatch`."""
        return required(self.origin, "args").args(self._checked_run(run))

    def evaluate(self, fn: Callable[..., Any]) -> PyTree:
        """`fn(params, *args)` at every end point, with that run's `args`, as arrays with a row for each.

        `fn` is a JAX function of one run, and may return a tree. A boolean result is a mask for `rate`.
        """
        if not callable(fn):
            raise TypeError(f"fn is {reprlib.repr(fn)}; pass a function of the parameters and the args.")
        return required(self.origin, "evaluate").evaluate(fn, self.layout.flatten_rows(self.params))

    def replay(self, run: int) -> History:
        """The whole trajectory of that run, with its kicks marked, from its start to `params[run]`."""
        run = self._checked_run(run)
        return required(self.origin, "replay").history(
            run, (int(self.num_steps[run]), Status(self.status[run]))
        )

    def eigenvalues(self, run: int, *, k: int | None = None, which: str = "lowest") -> np.ndarray:
        """The Hessian's eigenvalues at the end of that run, as `eigenvalues` gives them."""
        return required(self.origin, "eigenvalues").eigenvalues(run, self._end(run), k, which)

    def lower_point(self, run: int) -> PyTree:
        """For a run that ended at a saddle, a point nearby at which the objective is lower."""
        result = self.result(run)
        if result.outcome not in (Outcome.STRICT_SADDLE, Outcome.DEGENERATE_SADDLE):
            found = report.name_of(result.outcome)
            raise ValueError(f"run is {run}, whose outcome is {found}; pass one that ended at a saddle.")
        return self.layout.unflatten(
            required(self.origin, "lower_point").lower_point(run, self._end(run), result.status)
        )

    def critical_points(self, by: Grouping = None, confidence: float = 0.95) -> CriticalPoints:
        """The distinct minima and saddles that runs ended at, best value first, each with its rate.

        Points on a manifold of critical points are one entry for each value. Isolated points stay apart.

        Args:
            by: "value" also joins isolated points of equal value. A function of the parameters, such as
                `jnp.sort` for a symmetry under permutation, joins those at which it is equal.
            confidence: The level of the intervals.
        """
        by, confidence = check_grouping(by), checks.probability("confidence", confidence)
        return CriticalPoints.of(*self.locate(), self.layout, self.num_starts, by, confidence)

    def durations(self, event: Any = None, confidence: float = 0.95) -> Durations:
        """The distribution of the steps to converge. Unfinished runs are censored, not dropped.

        Args:
            event: What counts as converging, as `rate` takes it. By default, ending at any stationary point.
            confidence: The level of the intervals.
        """
        wanted = self.outcome < Outcome.NOT_CONVERGED.value if event is None else self.mask(event)
        is_cut_off = self.is_cut_off
        steps, counts = np.unique(self.num_steps[wanted & ~is_cut_off], return_counts=True)
        censored, failed = int(is_cut_off.sum()), int((~wanted & ~is_cut_off).sum())
        horizon = max(self.settings.max_steps, int(self.num_steps.max()))
        return Durations(
            steps, counts, censored, failed, horizon, checks.probability("confidence", confidence)
        )

    def saddle_time(
        self, radius: float | None = None, num_runs: int = 10_000, confidence: float = 0.95
    ) -> SaddleTime:
        """The steps spent near strict saddles, found by running some of the starts again under watch.

        A point is near a saddle if its lowest eigenvalue is negative, and |g| <= radius * |eigenvalue|.

        Args:
            radius: By default, a tenth of the typical distance from a start to its end.
            num_runs: The most runs to measure. They are spread evenly over the study.
            confidence: The level of the intervals.
        """
        radius = checks.optional_positive("radius", radius)
        confidence = checks.probability("confidence", confidence)
        count = min(checks.count("num_runs", num_runs), self.num_starts)
        origin = required(self.origin, "saddle_time")
        runs = np.arange(count) * self.num_starts // count
        if radius is None:
            ends = self.layout.flatten_rows(take_rows(self.params, runs))
            journeys = host_norm(ends - origin.starts(runs))[self.outcome[runs] != Outcome.DIVERGED.value]
            if not len(journeys):
                raise ValueError("radius is missing, and every run diverged; pass one, such as 0.1.")
            radius = float(np.median(journeys)) / 10
        near, in_all = origin.steps_near_saddles(runs, self.status[runs], radius)
        return SaddleTime(runs, near, in_all, radius, confidence)

    def locate(self) -> Located:
        """The plain arrays behind `critical_points`, which are found once."""
        self.settings.require_one_landscape("critical_points")
        return self._located_here if self.located is None else self.located

    @functools.cached_property
    def _located_here(self) -> Located:
        return required(self.origin, "critical_points").locate(
            self.layout.flatten_rows(self.params), Findings.among(vars(self))
        )

    @functools.cached_property
    def _trouble(self) -> Trouble:
        if self.origin is None:
            return self.trouble
        return self.diagnosed(self.origin, np.arange(self.num_starts), self.tally())

    def diagnosed(self, origin: Origin, runs: np.ndarray, whole: report.Tally) -> Trouble:
        """What ails the `whole` study, from the first of these rows that failed. `runs` numbers the rows."""

        def first(reason: Reason) -> np.ndarray:
            return np.flatnonzero(self.reason == reason.value)[:_NUM_DIAGNOSED]

        if report.needs_advice(whole, Reason.FAR_FROM_CRITICAL):
            rows = first(Reason.FAR_FROM_CRITICAL)
            ends = self.layout.flatten_rows(take_rows(self.params, rows))
            trouble = origin.diagnose(runs[rows], ends, self.num_steps[rows])
            is_early = np.mean(self.status[rows] == Status.GRAD_TOL.value) > 0.5
            is_deeper = trouble in (Trouble.ON_TAIL, Trouble.BADLY_SCALED)  # Going on would not cure these.
            return Trouble.STOPPED_EARLY if is_early and not is_deeper else trouble
        if report.needs_advice(whole, Reason.NOT_FINITE):
            return origin.diagnose_divergence(runs[first(Reason.NOT_FINITE)])
        return Trouble.UNKNOWN

    @property
    def shortened(self) -> tuple[int, int] | None:
        """With a default step: how many steps were shortened, and in how many runs."""
        counts = self.counters.get(SHORTENED)
        return None if counts is None else (int(counts.sum(dtype=np.int64)), int(np.count_nonzero(counts)))

    def _details(self) -> report.Details:
        found = {
            name: quantiles.quantiles(getattr(self, name), digits)
            for name, digits in quantiles.DIGITS.items()
        }
        return report.Details(found, self.shortened)

    def _end(self, run: Any) -> np.ndarray:
        return self.layout.flatten_rows(take_rows(self.params, [self._checked_run(run)]))[0]

    def _checked_run(self, run: Any) -> int:
        return checks.count("run", run, least=0, most=self.num_starts - 1)

    def __getstate__(self) -> dict[str, Any]:
        # Traced programs cannot be pickled.
        located = vars(self).get("_located_here", self.located)
        return vars(self) | {"origin": None, "located": located, "trouble": self._trouble}

    def tally(self) -> report.Tally:
        """The counts that the report is made from."""
        counts, steps = (np.bincount(self.reason), np.bincount(self.status)), self.num_steps
        extremes = report.extremes(self.reason, self.nullity, self.counts_are_bounds, self.resolution)
        return report.Tally.of(*counts, np.median(steps), steps.max(), extremes)

    def summary(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON."""
        return report.as_data(self.tally(), self._details(), self.settings)

    def save(self, path: Any) -> None:
        """Write one `.npz` for `load`, atomically. It replaces any file of that name but a checkpoint."""
        archive.destination(path)  # A refusal must not wait for the critical points.
        columns = self.columns() | {"trouble": np.array(self._trouble.value)}
        # Critical points need the objective, so they are found now, unless each takes Lanczos.
        is_cheap = self.origin is not None and not (
            self.settings.failure_probability or self.settings.per_run
        )
        if is_cheap or self.located is not None or "_located_here" in vars(self):
            table, labels = self.locate()
            columns |= nested("table", table.columns()) | {"labels": labels}
        archive.write(path, self.schema.as_saved("all"), columns)

    def columns(self, runs: Any = slice(None)) -> Columns:
        """Those runs as named arrays, with the parameters as flat rows."""
        arrays = {name: getattr(self, name) for name in RUN_FIELDS} | nested("counters", self.counters)
        arrays |= nested(
            "aux", {str(position): leaf for position, leaf in enumerate(jax.tree.leaves(self.aux))}
        )
        arrays |= self._optional_columns
        return take_rows(arrays, runs) | {"params": self.layout.flatten_rows(take_rows(self.params, runs))}

    @classmethod
    def from_columns(cls, columns: Columns, schema: Schema, origin: Origin | None = None) -> "Study":
        table, arrays = part_of("table", columns), {name: columns[name] for name in RUN_FIELDS}
        return cls(
            schema.layout.unflatten(columns["params"]),
            **arrays,
            counters=part_of("counters", columns),
            settings=schema.settings,
            aux=schema.aux.unflatten(
                [columns[f"aux/{position}"] for position in range(schema.aux.num_leaves)]
            ),
            origin=origin,
            located=Located(PointTable.from_columns(table), columns["labels"])
            if "labels" in columns
            else None,
            trouble=Trouble(int(columns.get("trouble", 0))),
            clouds=columns.get("cloud_radius"),
            active=columns.get("num_active"),
        )

    def to_dataframe(self, params: bool = False) -> Any:
        """A pandas DataFrame with one row for each run, and a column for each scalar in `aux`.

        With `params`, it also has a column for each parameter.
        """
        scalars = jax.tree.map(lambda leaf: leaf if leaf.ndim == 1 else None, self.aux)
        columns = (
            {name: getattr(self, name) for name in frames.FIELDS}
            | self._optional_columns
            | self.counters
            | frames.entries("aux", scalars)
        )
        return frames.of_runs(columns | frames.entries("params", self.params if params else None))

    def _sections(self) -> list[tables.Section]:
        return report.sections(self.tally(), self._details(), self._trouble, self.settings)


def as_outcome(event: str | Outcome) -> Outcome:
    if isinstance(event, Outcome):
        return event
    if event.upper() not in Outcome.__members__:
        names = ", ".join(outcome.name.lower() for outcome in Outcome)
        raise ValueError(f"outcome is {reprlib.repr(event)}; pass one of {names}.")
    return Outcome[event.upper()]
