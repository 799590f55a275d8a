"""What is kept of the chunks as they finish: every run, or totals."""

import abc
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from nonconvex_jax.backends import transfers
from nonconvex_jax.core import machine
from nonconvex_jax.core.records import Columns, take_rows
from nonconvex_jax.engine import auxiliary, stages
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.experiment import Experiment, Request
from nonconvex_jax.engine.source import as_array
from nonconvex_jax.points.locating import locate
from nonconvex_jax.points.table import PointTable
from nonconvex_jax.results.schema import Schema
from nonconvex_jax.results.study import Study
from nonconvex_jax.results.summary import SAMPLE_PER_REASON, Summary, Totals
from nonconvex_jax.studies.driver.origin import Rerun

R = TypeVar("R", bound=Study | Summary)

_BYTES_PER_RUN = 64  # Besides its floats: the other fields, and what a report of them needs for a moment.
_MAX_SHARE_OF_MEMORY = 0.8


class Sink(abc.ABC, Generic[R]):
    """Takes chunks in order. `count` is the number of runs that it has taken."""

    keep: ClassVar[str]
    num_examples: ClassVar[int | None] = None  # Of clear minima in a chunk, past which twins may be left out.

    def __init__(self, experiment: Experiment, schema: Schema) -> None:
        self.count, self._schema, self._origin = 0, schema, Rerun(experiment)

    @staticmethod  # noqa: B027
    def check_fits(request: Request) -> None:
        """Raise if the result would not fit in memory."""

    @abc.abstractmethod
    def reduce(self, experiment: Experiment, chunk: Chunk) -> Columns:
        """What to keep of a chunk. This runs on any thread or host, and a checkpoint stores what it gives."""

    @abc.abstractmethod
    def add(self, part: Columns) -> None: ...

    @abc.abstractmethod
    def result(self) -> R: ...


class EveryRun(Sink[Study]):
    keep = "all"

    def __init__(self, experiment: Experiment, schema: Schema) -> None:
        super().__init__(experiment, schema)
        self._total = experiment.num_starts
        self._columns: Columns = {}

    @staticmethod
    def check_fits(request: Request) -> None:
        layout, count = request.source.layout, request.num_starts
        floats = (layout.size + 4) * layout.dtype.itemsize
        needed = count * (floats + _BYTES_PER_RUN + auxiliary.bytes_per_run(request.definition.aux))
        if needed > 2**24 and (
            needed > _MAX_SHARE_OF_MEMORY * (free := machine.free_memory()) or count >= 2**31
        ):
            raise ValueError(
                f"num_starts is {count:,}, whose records need {needed / 2**30:,.1f} GiB, and "
                f'{free / 2**30:,.1f} GiB are free; pass keep="summary", or fewer starts (under 2^31).'
            )

    def reduce(self, experiment: Experiment, chunk: Chunk) -> Columns:
        # Each worker copies its own rows, which `add` then finds in place.
        return self._store(
            chunk.ids[0], chunk.columns() | auxiliary.columns(experiment, chunk.params, chunk.ids)
        )

    def add(self, part: Columns) -> None:
        # A checkpoint may hold more than is asked for.
        self.count += len(self._store(self.count, take_rows(part, slice(self._total - self.count)))["value"])

    def result(self) -> Study:
        return Study.from_columns(take_rows(self._columns, slice(self.count)), self._schema, self._origin)

    def _store(self, first: int, part: Columns) -> Columns:
        for name in [name for name in part if name not in self._columns]:
            self._columns.setdefault(name, np.zeros((self._total, *part[name].shape[1:]), part[name].dtype))
        places = {name: self._columns[name][first : first + len(rows)] for name, rows in part.items()}
        transfers.copy_into(places, part)
        return places


class OnlyTotals(Sink[Summary]):
    keep, num_examples = "summary", SAMPLE_PER_REASON
    _totals: Any = None

    def reduce(self, experiment: Experiment, chunk: Chunk) -> Columns:
        runs, table, labels = as_array(chunk.ids), PointTable.blank(0, chunk.params.shape[1]), None
        if not self._schema.settings.per_run:
            table, labels = locate(
                experiment.context,
                chunk.params,
                chunk.findings,
                lambda rows: stages.starts(experiment, runs[rows]),
            )
        totals = Totals.of(Study.from_columns(chunk.columns(), Schema(*self._schema[:2])), table, runs)
        if chunk.twins is not None:
            totals = totals.with_twins(chunk.twins, labels)
        return totals._replace(
            sample=totals.sample
            | auxiliary.columns(experiment, totals.sample["params"], totals.sample["run"])
        ).columns()

    def add(self, part: Columns) -> None:
        later = Totals.from_columns(part)
        self._totals = later if self._totals is None else self._totals.plus(later)
        self.count = int(self._totals.reasons.sum())

    def result(self) -> Summary:
        return Summary(self._totals, *self._schema, self._origin)


SINKS: dict[str, type[Sink[Any]]] = {sink.keep: sink for sink in (EveryRun, OnlyTotals)}
