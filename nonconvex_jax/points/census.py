"""A list of distinct critical points that grows, and in which each keeps its row.

An isolated point is known by its place. One on a manifold is known by its value; and by its spectrum too,
where that is the same all over the manifold, since in float32 the thousands of saddles of a small cluster
share values by chance. The user's invariant, with the value, replaces both.
"""

from typing import NamedTuple

import numpy as np

from nonconvex_jax.core.codes import Outcome
from nonconvex_jax.core.records import join_rows, take_rows
from nonconvex_jax.linalg.vectors import host_norm
from nonconvex_jax.points import invariants, polishing
from nonconvex_jax.points.grouping import group, nearest
from nonconvex_jax.points.invariants import Invariant
from nonconvex_jax.points.table import PointTable
from nonconvex_jax.verdicts import Context
from nonconvex_jax.verdicts.region import Region


class _Keys(NamedTuple):
    """Points match if their keys agree within their errors."""

    place: np.ndarray
    error: np.ndarray


class Census:
    """Its points must be cut at `locating.SEAM`.

    Attributes:
        table: Its counts of runs are left at zero.
    """

    def __init__(self, context: Context, length: float, invariant: Invariant | None) -> None:
        self.table = PointTable.blank(0, context.problem.layout.size)
        self._context, self._length, self._invariant = context, length, invariant
        self._uses_spectra = invariant is None and context.is_dense
        self._marks: _Keys | None = None  # The invariant or the spectrum of each row.
        self._units: np.ndarray | None = None  # The typical errors of a value and of a mark.

    def __len__(self) -> int:
        return len(self.table.x)

    @np.errstate(all="ignore")
    def recognize(self, x: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The row that each run's end is at, or -1; and a cell that ends at one new point mostly share.

        Only points of that index count, since a shallow minimum is much like the saddle beside it.
        """
        labels, cells = np.full(len(x), -1), np.zeros(len(x), np.int64)
        by_place = self._is_known_by_place(self.table)
        is_sought = (self.table.outcome <= Outcome.STRICT_SADDLE) & (self.table.num_negative == index)
        for is_by_place in np.unique(by_place[is_sought]):
            rows, left = np.flatnonzero(is_sought & (by_place == is_by_place)), np.flatnonzero(labels < 0)
            if not len(left):
                break
            known = take_rows(self._keys(self.table, self._marks, is_by_place), rows)
            place = x[left] if is_by_place else self._scaled(self._values(x[left]), self._mark(x[left]))
            labels[left] = np.append(rows, -1)[_matches(known, _Keys(place, np.zeros(len(left))))]
            grid = np.round(place / (16 * np.median(known.error) + np.finfo(float).tiny ** 0.25)) + 0.0
            cells[left] = np.unique(grid.view(f"V{grid[0].nbytes}")[:, 0], return_inverse=True)[1]
        return labels, cells

    @np.errstate(all="ignore")
    def add(self, found: PointTable) -> np.ndarray:
        """The row of each of those points, which is new for any that was not listed."""
        self._check_spectra(found)
        marks, by_place = self._measured(found), self._is_known_by_place(found)
        if self._units is None and not by_place.all():
            errors = np.median(np.column_stack([found.value_error, marks.error])[~by_place], axis=0)
            self._units = np.maximum(errors, np.finfo(np.float32).tiny)
        labels, leaders = np.full(len(found.x), -1), np.arange(len(found.x))
        for is_by_place, kind in np.unique(np.column_stack([by_place, found.broad_kind]), axis=0):
            rows, listed = (
                np.flatnonzero((self._is_known_by_place(table) == is_by_place) & (table.broad_kind == kind))
                for table in (found, self.table)
            )
            keys = take_rows(self._keys(found, marks, is_by_place), rows)
            if len(listed):
                known = take_rows(self._keys(self.table, self._marks, is_by_place), listed)
                labels[rows] = np.append(listed, -1)[_matches(known, keys)]
            is_new = labels[rows] < 0
            rows, keys = rows[is_new], take_rows(keys, is_new)
            leaders[rows] = rows[group(keys.place, keys.error, np.zeros(len(rows)))]
        new, positions = np.unique(leaders[labels < 0], return_inverse=True)
        labels[labels < 0] = len(self) + positions
        self._marks = join_rows([*filter(None, [self._marks]), take_rows(marks, new)])
        self.table = join_rows([self.table, take_rows(found, new)])
        return labels

    def _is_known_by_place(self, table: PointTable) -> np.ndarray:
        return ~table.on_manifold & (self._invariant is None)

    def _keys(self, table: PointTable, marks: _Keys | None, is_by_place: bool) -> _Keys:
        if is_by_place or marks is None:
            return _Keys(table.x, table.radius)
        errors = self._scaled(table.value_error, marks.error[:, None])
        return _Keys(self._scaled(table.value, marks.place), host_norm(errors))

    def _scaled(self, values: np.ndarray, marks: np.ndarray) -> np.ndarray:
        assert self._units is not None
        counts = self._uses_spectra or self._invariant is not None
        return np.column_stack([values / self._units[0], counts * marks / self._units[1]])

    def _values(self, x: np.ndarray) -> np.ndarray:
        return Region.at(self._context.host_problem, x).sample().value[:, 0]

    def _mark(self, x: np.ndarray) -> np.ndarray:
        """For a spectrum, its mean and its root mean square."""
        if self._invariant is not None:
            return self._invariant(x)
        marks, size = np.zeros((len(x), 2)), x.shape[1]
        for rows in self._context.batches(len(x)) if self._uses_spectra else ():
            hessians = Region.at(self._context.host_problem, x[rows]).sample(vectors=np.eye(size)).product
            marks[rows, 0] = np.einsum("nii->n", hessians) / size
            marks[rows, 1] = host_norm(hessians.reshape(len(hessians), -1)) / np.sqrt(size)
        return np.nan_to_num(marks, posinf=0, neginf=0)

    def _measured(self, table: PointTable) -> _Keys:
        layout = self._context.problem.layout
        if self._is_known_by_place(table).all():
            return _Keys(np.zeros((len(table.x), 2)), np.zeros(len(table.x)))
        return _Keys(*invariants.measured(self._mark, table, layout))

    def _check_spectra(self, found: PointTable) -> None:
        """A rotation keeps the spectrum, and a rescaling does not. One point of each new kind is tried."""
        is_new = found.on_manifold & ~np.isin(found.kind, self.table.kind[self.table.on_manifold])
        if self._uses_spectra and is_new.any():
            some = take_rows(
                found, np.flatnonzero(is_new)[np.unique(found.kind[is_new], return_index=True)[1]]
            )
            region = self._context.region(some.x, self._length)
            others = polishing.along_manifold(region, self._context.model_type, some.softest)
            marks = self._measured(some)
            self._uses_spectra = bool((host_norm(self._mark(others) - marks.place) <= 2 * marks.error).all())


def _matches(known: _Keys, asked: _Keys) -> np.ndarray:
    """Positions in `known`, or -1. A key with no error of its own is given that of its candidate."""
    candidates = nearest(known.place, asked.place, 2 * max(known.error.max(), asked.error.max()))
    error = known.error[candidates]
    allowed = error + np.where(asked.error > 0, asked.error, error)
    return np.where(host_norm(asked.place - known.place[candidates]) <= allowed, candidates, -1)
