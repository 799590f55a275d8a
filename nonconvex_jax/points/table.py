"""Distinct critical points as plain arrays, which can be stored and merged without the objective."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nonconvex_jax.core.records import Columns, join_rows, take_rows
from nonconvex_jax.points.grouping import group


class PointTable(NamedTuple):
    """One row for each isolated critical point, and one for each value at which manifolds of them lie."""

    x: np.ndarray  # Flat parameters in float64, polished by Newton's method.
    radius: np.ndarray  # The critical point is within this distance of `x`, measured in `units`.
    value: np.ndarray
    value_error: np.ndarray
    outcome: np.ndarray
    min_eigenvalue: np.ndarray
    max_eigenvalue: np.ndarray
    softest: np.ndarray  # The smallest absolute eigenvalue that is not flat.
    num_negative: np.ndarray
    nullity: np.ndarray
    counts_are_bounds: np.ndarray
    on_manifold: np.ndarray
    num_runs: np.ndarray
    first_run: np.ndarray
    units: Any = (
        None  # Of each coordinate: 1, unless they differ vastly. Read `scales`, for old pickles' sake.
    )

    @classmethod
    def blank(cls, count: int, num_params: int) -> "PointTable":
        dtypes = [float] * 3 + [np.int8] + [float] * 3 + [np.int32] * 2 + [bool] * 2 + [np.int64] * 2
        columns = (np.zeros(count, dtype) for dtype in dtypes)
        return cls._make([np.zeros((count, num_params)), *columns, np.ones((count, num_params), np.float32)])

    @classmethod
    def from_columns(cls, columns: Columns) -> "PointTable":
        table = cls(**columns)
        return table._replace(units=table.scales)

    def columns(self) -> Columns:
        """Units that are all 1 are not stored."""
        return {name: x for name, x in self._asdict().items() if name != "units" or (self.scales != 1).any()}

    @property
    def scales(self) -> np.ndarray:
        return np.ones(self.x.shape, np.float32) if self.units is None else self.units

    @property
    def errors(self) -> np.ndarray:
        """Of each coordinate of `x`."""
        return self.radius[:, None] * self.scales

    def in_common_units(self) -> tuple[np.ndarray, np.ndarray]:
        """Units that suit most rows, and each radius in those."""
        if (self.scales == 1).all():
            return np.ones(self.x.shape[1]), self.radius
        common = np.median(self.scales, axis=0).astype(float)
        return common, (self.errors / common).max(1)

    @property
    def kind(self) -> np.ndarray:
        return kind_of(self.outcome, self.num_negative, self.nullity, self.counts_are_bounds)

    @property
    def broad_kind(self) -> np.ndarray:
        """At the edge of resolution, one point may look flat to some runs and curved to others."""
        return self._replace(nullity=0 * self.nullity).kind


class Located(NamedTuple):
    """A table, and each run's row in it: -1 for a run that is at no critical point."""

    table: PointTable
    labels: np.ndarray


def kind_of(outcome: np.ndarray, index: np.ndarray, nullity: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """A code for the outcome, the index where it is known, and whether there are flat directions."""
    return 16 * np.where(is_bound, 0, index).astype(np.int64) + 2 * outcome + (nullity > 0)


def merge(tables: Sequence[PointTable]) -> Located:
    """One table for several batches of runs of one experiment. Its size is that of the distinct points.

    `first_run` must number the runs of all batches alike. The labels give the new row of each old one, in
    the order of `tables`.
    """
    table = join_rows([each._replace(units=each.scales) for each in tables])
    common, radius = table.in_common_units()
    leaders, kind = np.arange(len(table.x)), table.broad_kind
    for rows, place, error in [
        (np.flatnonzero(~table.on_manifold), table.x / common, radius),
        (np.flatnonzero(table.on_manifold), table.value[:, None], table.value_error),
    ]:
        leaders[rows] = rows[group(place[rows], error[rows], kind[rows])]
    return combine(table, leaders)


def combine(table: PointTable, leaders: np.ndarray) -> Located:
    """Let each row's leader stand for it, and add up their runs."""
    kept, labels = np.unique(leaders, return_inverse=True)
    num_runs, first_run = np.zeros(len(kept), np.int64), table.first_run[kept]
    np.add.at(num_runs, labels, table.num_runs)
    np.minimum.at(first_run, labels, table.first_run)
    return Located(take_rows(table, kept)._replace(num_runs=num_runs, first_run=first_run), labels)


def relabel(labels: np.ndarray, new_rows: np.ndarray) -> np.ndarray:
    """Carry labels over to a table whose rows have moved. The label -1 stays."""
    return np.append(new_rows, -1).astype(np.int32)[labels]
