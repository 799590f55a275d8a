"""The rounds of `explore`: search around the known points, and descend from the saddles that are new."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, cast

import jax
import numpy as np

from nonconvex_jax.core.codes import Outcome, Status
from nonconvex_jax.core.records import join_rows, slices, take_rows
from nonconvex_jax.engine import stages
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.experiment import Experiment, Request
from nonconvex_jax.engine.preparing import prepare
from nonconvex_jax.exploring import trips
from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.methods import Method, newton_cg, saddle_search
from nonconvex_jax.methods.flow import GradientFlow
from nonconvex_jax.methods.saddles import SaddleSearch
from nonconvex_jax.points.census import Census
from nonconvex_jax.points.invariants import Invariant
from nonconvex_jax.points.table import PointTable
from nonconvex_jax.verdicts.region import Region, inner

_LEAST_ROUND, _SEARCHES_PER_POINT = 1024, 16
_BATCH, _BATCH_ENTRIES = 4096, 2**22  # Searches between two looks at what is known, and their numbers.
_ASIDE = 1e-3  # How far from a critical point a run begins, in length scales.
_STIFF_SHARE, _MAX_SHORTENINGS = 1 / 4, 8


class Progress(NamedTuple):
    """What a survey knows after a whole batch. Integers are rows of `table`, or -1 for no point."""

    table: PointTable
    of_starts: np.ndarray  # Where the flow took each start.
    of_searches: np.ndarray  # Where each search ended.
    edges: np.ndarray
    round_starts: tuple[int, ...]  # The number of each round's first search.


class Survey:
    """Attributes:
    is_exhausted: Whether a whole round has found nothing new.
    """

    def __init__(self, request: Request, backend: str, invariant: Invariant | None, max_index: int) -> None:
        self._request, self._backend, self._max_index = request, backend, max_index
        self._batch = int(np.clip(_BATCH_ENTRIES // request.source.layout.size, 16, _BATCH))
        self._experiments: dict[str, Experiment] = {}
        self._audited: set[str] = set()
        self._rng = np.random.default_rng(np.asarray(jax.random.key_data(request.source.key)).tolist())
        self.is_exhausted = False
        self.search = self._experiment(saddle_search(1))
        length, stiffness = cast(SaddleSearch, self.search.method).scales
        self._length, noise = request.length_scale or length, request.source.layout.eps * stiffness
        # Its defaults would stop it on the gentle slopes that the flow leaves to it, or let it leap a ridge.
        self._newton = newton_cg(grad_tol=noise * length / 8, curvature_tol=4 * noise, max_move=length / 32)
        self._census = Census(self.search.context, self._length, invariant)

    @property
    def flow(self) -> Experiment:
        return self._experiment(GradientFlow())

    def run(self, max_searches: int) -> Iterator[Progress]:
        """Yields after the descents from the starts, and after each batch of searches."""
        count, none = self._request.num_starts, np.zeros(0, int)
        starts = (stages.starts(self.flow, range(count)[rows]) for rows in slices(count, self._batch))
        of_starts = np.concatenate([self._minima_below(points) for points in starts])
        _require_alike_units(self._census.table, of_starts)
        yield (found := Progress(self._census.table, of_starts, none, np.zeros((0, 3), int), ()))
        visits = none
        while not self.is_exhausted and (done := len(found.of_searches)) < max_searches:
            num_known, found = len(self._census), found._replace(round_starts=(*found.round_starts, done))
            visits = np.pad(visits, (0, num_known - len(visits)))
            origins, indices, is_whole = self._plan(visits, done, max_searches)
            visits += np.bincount(origins[origins >= 0], minlength=num_known)
            for index in np.unique(indices).tolist():
                own = origins[indices == index]
                for rows in slices(len(own), self._batch):
                    yield (found := self._searched(found, own[rows], index))
            self.is_exhausted = is_whole and len(self._census) == num_known

    def _plan(self, visits: np.ndarray, done: int, budget: int) -> tuple[np.ndarray, np.ndarray, bool]:
        """Each search's origin and index, and whether the budget allows the whole round.

        An origin is a row of the census, or -1 - i for start i. A round is at least half as large as all
        before it, so that its finding nothing means more as the survey goes on.
        """
        table, least = self._census.table, max(min(_LEAST_ROUND, budget // 4), 1)
        sources = np.flatnonzero(
            (table.outcome <= Outcome.STRICT_SADDLE) & (table.num_negative < self._max_index)
        )
        sources = sources[np.lexsort((table.value[sources], visits[sources]))]
        wanted = max(least, done // 2, _SEARCHES_PER_POINT * len(sources))
        origins = np.tile(sources, -(-wanted // max(len(sources), 1)))
        indices = table.num_negative[origins] + 1
        if not (done and len(sources)):  # A saddle need not lie above any minimum.
            starts = -1 - np.arange(min(self._request.num_starts, max(least // self._max_index, 1)))
            origins = np.concatenate([np.tile(starts, self._max_index), origins])
            indices = np.concatenate([np.arange(1, self._max_index + 1).repeat(len(starts)), indices])
        return origins[: budget - done], indices[: budget - done], len(origins) <= budget - done

    def _searched(self, found: Progress, origins: np.ndarray, index: int) -> Progress:
        experiment, is_start = self._experiment(saddle_search(index)), origins < 0
        points = self._rng.standard_normal((len(origins), experiment.problem.layout.size))
        points[is_start] = stages.starts(experiment, -1 - origins[is_start])
        around = take_rows(self._census.table, origins[~is_start])
        points[~is_start] = around.x + self._offsets(around, self._partly_stiff(around, points[~is_start]))
        experiment = trips.from_points(experiment, points, len(found.of_searches))
        labels = self._identify(experiment, trips.descend(experiment))
        edges = [found.edges]
        # A descent may itself stop at a saddle that is new.
        while len(rows := np.setdiff1d(_passes(self._census.table), np.concatenate(edges)[:, 0])):
            below = self._minima_below(
                self.sides(take_rows(self._census.table, rows)).reshape(2 * len(rows), -1)
            )
            edges.append(np.column_stack([rows, below.reshape(-1, 2)]))
        return found._replace(
            table=self._census.table,
            of_searches=np.concatenate([found.of_searches, labels]),
            edges=np.concatenate(edges),
        )

    @np.errstate(all="ignore")
    def sides(self, saddles: PointTable) -> np.ndarray:
        """For each saddle, a point just off it on either side, along its direction of negative curvature."""
        context, signs = self.search.context, np.array([[1], [-1]])
        regions = (context.region(saddles.x[rows], self._length) for rows in context.batches(len(saddles.x)))
        curvature, down = join_rows([context.model_type(region).lowest_eigenpair() for region in regions])
        offsets, around = self._offsets(saddles, down), Region.at(context.host_problem, saddles.x)
        for _ in range(_MAX_SHORTENINGS):  # A narrow pass must not be stepped over.
            slopes = inner(around.sample(signs * offsets[:, None]).grad, offsets[:, None]) * signs.T
            sizes = host_norm(offsets)
            is_bent = ~(np.abs(slopes / (curvature * sizes**2)[:, None] - 1) < 0.1).all(1)
            if not (is_long := is_bent & (sizes > 64 * saddles.radius)).any():
                break
            offsets[is_long] /= 4
        return saddles.x[:, None] + signs * offsets[:, None]

    def _partly_stiff(self, points: PointTable, directions: np.ndarray) -> np.ndarray:
        """A search that sets out at random gives way where it is soft, and misses stiff passes."""
        rows = np.flatnonzero(self._rng.uniform(size=len(directions)) < _STIFF_SHARE)
        region = Region.at(self.search.context.host_problem, points.x[rows])
        images = region.sample(vectors=directions[rows, None]).product[:, 0]
        directions[rows] = np.where(np.isfinite(images).all(1, keepdims=True), images, directions[rows])
        return directions

    def _offsets(self, points: PointTable, directions: np.ndarray) -> np.ndarray:
        return np.maximum(_ASIDE * self._length, 16 * points.radius)[:, None] * host_unit(directions)

    def _minima_below(self, points: np.ndarray) -> np.ndarray:
        """Newton's method takes over where the flow is too slow, or is held at a saddle by a symmetry."""
        labels, rows = np.full(len(points), -1), np.arange(len(points))
        for method in (GradientFlow(), self._newton):
            if len(rows):
                experiment = self._experiment(method).starting_at(points)
                ends = trips.descend(experiment)
                labels[rows] = self._identify(experiment, ends, even_if_cut_off=method is self._newton)
                is_down = np.append(self._census.table.outcome == Outcome.MINIMUM, False)[labels[rows]]
                labels[rows[~is_down]] = -1
                goes_on = ~is_down & np.isfinite(ends.params).all(1)
                rows, points = rows[goes_on], ends.params[goes_on]
        return labels

    def _identify(self, experiment: Experiment, ends: Chunk, even_if_cut_off: bool = False) -> np.ndarray:
        audits = experiment.method.name not in self._audited
        self._audited.add(experiment.method.name)
        rows = np.flatnonzero(even_if_cut_off | (ends.status != Status.MAX_STEPS.value))
        return trips.identify(experiment, ends, rows, self._census, audits)

    def _experiment(self, method: Method) -> Experiment:
        if (name := method.describe()) not in self._experiments:
            request = dataclasses.replace(self._request, method=method)
            self._experiments[name] = prepare(request, self._backend, num_runs=self._batch)
        return self._experiments[name]


def _passes(table: PointTable) -> np.ndarray:
    return np.flatnonzero((table.outcome == Outcome.STRICT_SADDLE) & (table.num_negative == 1))


def _require_alike_units(table: PointTable, of_starts: np.ndarray) -> None:
    """A search moves all coordinates alike, and the flow itself depends on their units."""
    scales = table.scales[of_starts[of_starts >= 0]]
    if len(scales) and (common := np.median(scales, axis=0)).min() < 1:
        raise ValueError(
            f"the parameters are badly scaled: entry {common.argmin()} acts on a scale about a thousand "
            f"times finer than entry {common.argmax()}, or more, so searches would miss saddles; give them "
            "units in which they act alike."
        )
