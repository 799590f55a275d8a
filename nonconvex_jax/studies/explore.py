"""`explore`."""

import contextlib
import dataclasses
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from nonconvex_jax.backends import settings
from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.records import PyTree, take_rows
from nonconvex_jax.engine import workers
from nonconvex_jax.engine.experiment import Request
from nonconvex_jax.engine.fallback import with_fallback
from nonconvex_jax.engine.preparing import check_method
from nonconvex_jax.exploring.survey import Survey
from nonconvex_jax.methods import saddle_search
from nonconvex_jax.points import invariants
from nonconvex_jax.points.locating import in_first_period
from nonconvex_jax.points.table import PointTable, relabel
from nonconvex_jax.problem import Objective
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.problem.starts import is_drawn
from nonconvex_jax.results.atlas import Atlas, StopReason
from nonconvex_jax.results.critical_points import PointList, lowest_first
from nonconvex_jax.results.study import Study
from nonconvex_jax.studies.arguments import make_request, on_devices, starts_of
from nonconvex_jax.studies.driver.describing import schema_of
from nonconvex_jax.studies.driver.loop import Interrupted, run_experiment
from nonconvex_jax.studies.driver.origin import Rerun
from nonconvex_jax.studies.driver.sinks import EveryRun

_DEFAULT_STARTS = 1000
_MAX_SEARCHES, _MIN_SEARCHES, _SEARCHED_NUMBERS = 100_000, 64, 2**22


def explore(
    objective: Objective,
    *,
    starts: Any = None,
    num_starts: int | None = None,
    max_index: int = 1,
    invariant: Callable[[PyTree], Any] | None = None,
    max_searches: int | None = None,
    key: Any = 0,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
    max_steps: int = 2000,
    progress: bool | None = None,
    length_scale: float | None = None,
    devices: Any = None,
    backend: str = "auto",
) -> Atlas:
    """Find minima, the saddles between them, and which minima each saddle joins.

    The gradient flow takes the starts to minima. Each round then runs `saddle_search` from around every known
    minimum, and follows the flow down both sides of each new saddle, which may lead to new minima. It stops
    when a round finds nothing new, or at `max_searches`. Nothing proves that it has found everything.

    Args:
        num_starts: How many starts to draw: by default 1,000. Given points need none.
        max_index: Saddles are sought up to this index, each from around the points of the index below.
        invariant: A function of the parameters, such as `jnp.sort`. Points that agree in it and in value
            count as one. Without it, isolated points stay apart; and those on manifolds, as under rotation,
            count as one if nothing in their value or curvature tells them apart.
        max_searches: The budget: by default 100,000, and less above 41 parameters, in inverse proportion.
        max_steps: For each search, and for each descent before Newton's method takes over.

    The other arguments are those of `run_study`.

    Raises:
        Interrupted: On Ctrl-C. Its `study` is the atlas so far.

    >>> import nonconvex_jax as ncj
    >>> atlas = explore(ncj.landscapes.muller_brown())
    >>> len(atlas.minima), len(atlas.saddles), round(atlas.barrier(0, 1), 2)
    (3, 2, 106.03)
    """
    if not (invariant is None or callable(invariant)):
        raise TypeError(
            f"invariant is {reprlib.repr(invariant)}; pass a function of the parameters, or None."
        )
    max_index = checks.count("max_index", max_index)
    if num_starts is None and is_drawn(starts_of(objective, starts)):
        num_starts = _DEFAULT_STARTS
    with on_devices(devices):
        request = make_request(
            objective, saddle_search(max_index), starts=starts, num_starts=num_starts, key=key, args=args,
            has_aux=has_aux, space=space, grad_tol=None, max_steps=max_steps, length_scale=length_scale,
            devices=devices, backend=backend,
        )  # fmt: skip
        if request.source.own:
            raise ValueError("args holds per_run data, but explore needs one landscape; pass one instance.")
        check_method(request)
        layout = request.source.layout
        if max_searches is None:
            max_searches = int(np.clip(_SEARCHED_NUMBERS // layout.size, _MIN_SEARCHES, _MAX_SEARCHES))
        budget = checks.count("max_searches", max_searches)
        of_rows = None if invariant is None else invariants.of_rows("invariant", invariant, layout)
        return with_fallback(
            request.backend,
            lambda name: _survey(request, Survey(request, name, of_rows, max_index), budget, progress),
        )


def _survey(request: Request, survey: Survey, budget: int, progress: bool | None) -> Atlas:
    found, bar = None, workers.progress_bar(budget, progress, unit="search")
    try:
        for found in survey.run(budget):
            if bar is not None:
                bar.set_postfix_str(
                    f"{len(found.table.x):,} points, round {len(found.round_starts)}", refresh=False
                )
                bar.update(len(found.of_searches) - bar.n)
    except KeyboardInterrupt:
        has_searched = found is not None and len(found.of_searches)
        raise Interrupted(_atlas(request, survey, found, "interrupted") if has_searched else None) from None
    finally:
        if bar is not None:
            bar.close()
    return _atlas(request, survey, found, "nothing_new" if survey.is_exhausted else "budget")


def _atlas(request: Request, survey: Survey, found: Any, stop_reason: StopReason) -> Atlas:
    problem, positions = survey.search.problem, np.zeros(len(found.table.x), int)
    table, is_minimum = in_first_period(problem.geometry, found.table), found.table.outcome == Outcome.MINIMUM

    def listed(is_listed: np.ndarray, labels: np.ndarray) -> PointList:
        reached, first, counts = np.unique(labels, return_index=True, return_counts=True)
        num_runs, first_run = (
            np.zeros(len(positions) + 1, np.int64),
            np.full(len(positions) + 1, -1, np.int64),
        )
        num_runs[reached], first_run[reached] = counts, first  # The label -1 lands in the spare last entry.
        counted, rows = (
            table._replace(num_runs=num_runs[:-1], first_run=first_run[:-1]),
            np.flatnonzero(is_listed),
        )
        rows = rows[lowest_first(take_rows(counted, rows))]
        positions[rows] = np.arange(len(rows))
        return PointList(take_rows(counted, rows), None, problem.layout, len(labels), 0.95)

    minima, saddles = listed(is_minimum, found.of_starts), listed(~is_minimum, found.of_searches)
    edges = relabel(found.edges, positions).astype(np.int64)
    edges[:, 1:].sort()
    edges[:, 1:] = np.where(edges[:, 1:2] < 0, edges[:, :0:-1], edges[:, 1:])  # A missing side goes last.
    return Atlas(
        minima, saddles, edges[np.argsort(edges[:, 0])], stop_reason, np.array(found.round_starts),
        schema_of(request, survey.search).settings, _Explored(request, survey),
    )  # fmt: skip


@dataclasses.dataclass(frozen=True, eq=False)
class _Explored:
    """Implements `results.atlas.Explored`, under the JAX settings that were in force when it was made."""

    request: Request
    survey: Survey
    settings: Callable[[], contextlib.AbstractContextManager[None]] = dataclasses.field(
        default_factory=settings.captured
    )

    def study(self) -> Study:
        with self.settings():
            return run_experiment(
                self.survey.flow, schema_of(self.request, self.survey.flow), EveryRun, False
            )

    def descents(self, saddles: PointTable) -> list[np.ndarray]:
        with self.settings():
            sides = self.survey.sides(saddles).reshape(2 * len(saddles.x), -1)
            flow = Rerun(self.survey.flow.starting_at(sides))
            return [
                self.request.source.layout.flatten_rows(flow.history(run).params) for run in range(len(sides))
            ]
