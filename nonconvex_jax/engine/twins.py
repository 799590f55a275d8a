"""Leaving on the device the runs that a summary needs only to count.

They are clear minima that the quick test polished to the same point as an earlier run of the chunk.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from nonconvex_jax.backends import counting
from nonconvex_jax.core.codes import Reason
from nonconvex_jax.core.records import nested
from nonconvex_jax.verdicts.quick import Certificate


class Twins(NamedTuple):
    """Attributes:
    counts: For each run that went on to the host, how many of its twins did not.
    is_left: For each row of `columns`, whether it is such a twin.
    """

    counts: np.ndarray
    is_left: Any
    columns: dict[str, Any]

    def distinct(self, key: Any) -> counting.Distinct:
        """The values that `key(columns)` takes among them, rising, and how often. It may use 64 bits."""
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return counting.distinct(key(self.columns), self.is_left)

    def largest(self, name: str) -> float:
        xp = self.is_left.__array_namespace__()
        return float(xp.max(xp.where(self.is_left, self.columns[name], -np.inf)))


def leave(chunk: Any, found: Certificate, num_examples: int) -> tuple[np.ndarray, Twins]:
    """The rows that go on to the host, and the rest. The first `num_examples` clear minima all go."""
    count, names = len(chunk.ids), ("value", "grad_norm", "resolution")
    columns = {name: getattr(found, name) for name in names} | nested("counters", chunk.counters)
    columns |= {"num_steps": chunk.num_steps, "status": chunk.status}
    columns, reason, place = counting.where_it_is_quickest((columns, found.reason, found.place), count)
    xp = reason.__array_namespace__()
    place = place if chunk.data is None else 0 * place  # Runs with data of their own have no points to list.
    with jax.enable_x64(True):
        is_run = xp.arange(len(reason)) < count
        is_clear = is_run & (reason == Reason.POSITIVE_CURVATURE.value)
        is_spare = is_clear & (xp.cumsum(is_clear, dtype=np.int32) > num_examples)
        leaders, sizes, is_left = counting.firsts(place.view(np.uint64)[:, 0], is_spare)
        rows = counting.rows_where(is_run & ~is_left)
    counts = np.zeros(len(rows), np.int64)
    counts[np.searchsorted(rows, leaders)] = sizes - 1
    return rows, Twins(counts, is_left, columns)
