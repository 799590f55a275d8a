"""Quantiles to a few digits, from counts that add up over chunks and do not grow with the number of runs."""

from typing import Any, NamedTuple

import numpy as np

LEVELS = {"min": 0.0, "25%": 0.25, "median": 0.5, "75%": 0.75, "max": 1.0}
DIGITS = {"value": 4, "grad_norm": 2}  # Of each column that the report gives quantiles of.


class Counts(NamedTuple):
    """How often each rounded number occurred, rising."""

    numbers: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray, digits: int) -> "Counts":
        return cls.of_distinct(*np.unique(numbers[np.isfinite(numbers)], return_counts=True), digits)

    @staticmethod
    def of_distinct(rising: np.ndarray, counts: np.ndarray, digits: int) -> "Counts":
        return _summed(rounded(rising, digits), counts.astype(np.int64))

    def plus(self, other: "Counts") -> "Counts":
        numbers, counts = (np.concatenate(pair) for pair in zip(self, other))
        order = np.argsort(numbers, kind="stable")
        return _summed(numbers[order], counts[order])

    def quantiles(self) -> list[float]:
        if not len(self.counts):
            return []
        totals = np.cumsum(self.counts)
        return self.numbers[np.searchsorted(totals, _ranks(totals[-1]), side="right")].tolist()


def quantiles(numbers: np.ndarray, digits: int) -> list[float]:
    """The same as `Counts.of(numbers, digits).quantiles()`."""
    finite = np.sort(numbers[np.isfinite(numbers)])
    return rounded(finite[_ranks(len(finite))], digits).tolist() if len(finite) else []


def rounded(numbers: Any, digits: int) -> Any:
    """The array may be NumPy's or JAX's."""
    xp, numbers = numbers.__array_namespace__(), numbers.astype(float)
    unit = 10.0 ** (xp.floor(xp.log10(xp.maximum(xp.abs(numbers), 1e-300))) + 1 - digits)
    return xp.round(numbers / unit) * unit + 0.0


def _ranks(count: int) -> np.ndarray:
    return np.round(np.array(list(LEVELS.values())) * (count - 1)).astype(np.int64)


def _summed(rising: np.ndarray, counts: np.ndarray) -> Counts:
    first = np.flatnonzero(np.diff(rising, prepend=-np.inf))
    return Counts(rising[first], np.add.reduceat(counts, first) if len(first) else counts)
