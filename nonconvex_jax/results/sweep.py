"""Rates against a parameter."""

import dataclasses
import itertools
import math
import numbers
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

from nonconvex_jax.results import tables
from nonconvex_jax.results.comparison import check_shared_event
from nonconvex_jax.results.rates import Rate
from nonconvex_jax.results.report import rate_columns, rate_table
from nonconvex_jax.results.study import Study


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep(tables.Shown):
    """A `Study` for each of `values`. Iterating gives the pairs. Print it for a report.

    Attributes:
        axes: For a grid, the values along each axis. Each of `values` is then a tuple with an entry for each
            axis, and the last axis runs fastest.
    """

    name: str
    values: tuple[Any, ...]
    studies: tuple[Study, ...]
    axes: dict[str, tuple[Any, ...]] | None = None

    def __iter__(self) -> Iterator[tuple[Any, Study]]:
        return zip(self.values, self.studies)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(value, numbers.Real) for value in self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),) if self.axes is None else tuple(map(len, self.axes.values()))

    @property
    def labels(self) -> list[str]:
        """A short text for each value."""
        if self.axes is None:
            return labels_of(self.values)
        return list(map(", ".join, itertools.product(*map(labels_of, self.axes.values()))))

    def rates(self, event: Any = "strict_saddle", confidence: float = 0.95) -> list[Rate]:
        """For each value, the rate of an outcome, or of a function from a study to a mask."""
        return [study.rate(check_shared_event(event), confidence) for study in self.studies]

    def summary(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON."""
        return {
            "name": self.name,
            "values": self._plain_values,
            "studies": [s.summary() for s in self.studies],
        }

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with one row for each value: the rates, their intervals, and the mean cost."""
        records = [rate_columns(s.tally()) | {"gradients": s.num_gradients.mean()} for s in self.studies]
        frame = tables.dataframe(records)
        if self.axes is None:
            return frame.set_axis(self._plain_values).rename_axis(self.name)
        pandas = tables.optional_import("pandas", extra="pandas")
        return frame.set_axis(pandas.MultiIndex.from_tuples(self._plain_values, names=list(self.axes)))

    @property
    def _plain_values(self) -> list[Any]:
        if self.axes is None:
            return _plain(self.values)
        return list(map(list, itertools.product(*map(_plain, self.axes.values()))))

    def _sections(self) -> list[tables.Section]:
        rows = rate_table(self.name, self.labels, [study.tally() for study in self.studies])
        more = [
            ["runs", "mean gradients"],
            *([f"{s.num_starts:,}", f"{s.num_gradients.mean():,.1f}"] for s in self.studies),
        ]
        return [[f"Rates against {self.name}, with 95% intervals"], [a + b for a, b in zip(rows, more)]]


def labels_of(values: Sequence[Any]) -> list[str]:
    """Arrays, such as data sets, are known by their position."""

    def label(position: int, value: Any) -> str:
        if isinstance(value, float):
            return f"{value:g}"
        if isinstance(value, str | int | None):
            return str(value)
        text = reprlib.repr(value)
        return f"#{position}" if "..." in text or "\n" in text else text

    return [label(*pair) for pair in enumerate(values)]


def _plain(values: Sequence[Any]) -> list[Any]:
    are_numbers = all(isinstance(value, numbers.Real) and math.isfinite(value) for value in values)
    return list(values) if are_numbers else labels_of(values)
