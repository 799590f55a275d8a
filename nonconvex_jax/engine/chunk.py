"""The record that a study's stages hand on."""

from typing import Any, NamedTuple

import numpy as np

from nonconvex_jax.backends import transfers
from nonconvex_jax.core.records import Columns, nested, put_rows, writable
from nonconvex_jax.engine.source import Ids, take_ids
from nonconvex_jax.verdicts import Journeys

# No result keeps these, and copying them is not free.
_DEVICE_ONLY = "start", "seed", "data", "met_test", "leapt", "cloud", "chatter"


class Chunk(NamedTuple):
    """Some runs, with one row for each. Every stage fills in more columns.

    Until `on_host`, the arrays are on the device and are padded to the plan's capacity.
    """

    ids: Ids  # The numbers of the starts.
    # From `draw`.
    start: Any = None
    seed: Any = None  # The low 32 bits of the number.
    data: Any = None  # Each run's own, if any.
    # From `descend`.
    params: Any = None
    num_steps: Any = None
    status: Any = None
    counters: Any = None
    met_test: Any = None  # A test stopped the run.
    leapt: Any = None  # One block of steps made much of its journey.
    cloud: Any = None  # If runs may hover.
    chatter: Any = None  # If the objective has kinks.
    # From `judge`.
    cloud_radius: Any = None  # If runs may hover. It is zero for those that do not.
    findings: Any = None
    is_stray: Any = None  # At a strict saddle whose stable subspace it did not start on.
    num_active: Any = None  # From `finish`, on a space with edges.
    twins: Any = None  # Not a column: the runs that have been left on the device, if any.

    @property
    def journeys(self) -> Journeys:
        return Journeys(self.start, self.params, self.met_test, self.leapt, self.data, chatter=self.chatter)

    def on_host(self) -> "Chunk":
        """The columns that a result keeps, as NumPy arrays with no padding. They may be read-only."""
        kept = {name: getattr(self, name) for name in self._fields[1:-1] if name not in _DEVICE_ONLY}
        return Chunk(self.ids, **transfers.fetch(kept, len(self.ids)), twins=self.twins)

    def only(self, rows: np.ndarray) -> "Chunk":
        """Those rows, on the host."""
        return Chunk(take_ids(self.ids, rows), *transfers.fetch_rows(self[1:-1], rows))

    def with_rows(self, rows: np.ndarray, other: "Chunk") -> "Chunk":
        """Those rows replaced by all of the other's. Both chunks are on the host."""
        columns = writable(self[1:-1])
        put_rows(columns, rows, other[1:-1])
        return Chunk(self.ids, *columns, self.twins)

    def columns(self) -> Columns:
        """A judged chunk, as it is stored."""
        plain = {"params": self.params, "num_steps": self.num_steps, "status": self.status}
        optional = {"cloud_radius": self.cloud_radius, "num_active": self.num_active}
        plain |= {name: column for name, column in optional.items() if column is not None}
        return plain | self.findings._asdict() | nested("counters", self.counters)
