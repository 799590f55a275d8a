"""A study's side of its checkpoint: whether the file is its own, and what it takes from it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from nonconvex_jax.core.records import Columns
from nonconvex_jax.engine import hosts
from nonconvex_jax.engine.experiment import Experiment, Request
from nonconvex_jax.results.schema import Schema
from nonconvex_jax.results.settings import Settings, versions
from nonconvex_jax.results.storage.journal import Journal
from nonconvex_jax.studies.driver import identity


class Checkpoint:
    def __init__(self, file: Journal, request: Request, keep: str) -> None:
        self._file, self._request, self._keep = file, request, keep
        self._names: set[str] | None = None  # Of the columns that the file holds.

    @property
    def backend(self) -> str | None:
        """The one that the file was begun on."""
        return None if self._file.metadata is None else Settings.from_saved(self._file.metadata).backend

    def check(self) -> None:
        """Refuse a file that is damaged or another study's, as far as is known before compiling."""
        self._require_same(identity.of_request(self._request, self._keep))
        count = 0
        for part in self.parts():
            self._names = set(part) if self._keep == "all" else None  # Totals say what they lack.
            count += int(part["reasons"].sum()) if self._keep == "summary" else 0
        if count > (asked := self._request.num_starts):
            raise ValueError(
                f"num_starts is {asked:,}, but the checkpoint sums up {count:,} runs; pass at least that."
            )

    def check_method(self, experiment: Experiment) -> None:
        if self._file.metadata is not None:
            self._require_same(identity.of_experiment(self._request, experiment, self._keep))

    def adopt(self, experiment: Experiment, schema: Schema) -> tuple[Experiment, Schema]:
        """The study with the numbers that were chosen when the file was begun."""
        if self._file.metadata is None:
            return experiment, schema
        return identity.with_measured(experiment, schema, self._file.metadata["measured"])

    def parts(self) -> Iterator[Columns]:
        return iter(()) if self._file.metadata is None else self._file.parts()

    def append(self, experiment: Experiment, schema: Schema, part: Columns) -> None:
        if self._file.metadata is None:  # Not sooner: until a chunk has passed its audit, nothing is settled.
            known = identity.of_experiment(self._request, experiment, self._keep)
            measured = identity.measured(experiment, schema.settings)
            self._file.begin(schema.as_saved(self._keep) | {"identity": known, "measured": measured})
        elif self._names is not None and (self._names ^ set(part)) - {"cloud_radius"}:
            # The earlier runs would be left with made-up values. But none hovered, so their radii are zero.
            raise ValueError(
                f"checkpoint {self._file.path} holds other columns than this version keeps; read it with "
                "load, and pass another path."
            )
        self._file.append(part)

    def _require_same(self, ours: dict[str, Any]) -> None:
        saved = self._file.metadata
        if saved is None or (difference := identity.first_difference(ours, saved["identity"])) is None:
            return
        saved_with = saved["settings"]["versions"]
        or_version = f", or versions other than {saved_with}" * (saved_with != versions())
        raise ValueError(
            f"checkpoint {self._file.path} belongs to a study with another {difference}{or_version}; "
            "repeat that call, or pass another path."
        )


@contextlib.contextmanager
def opened(path: Any, request: Request, keep: str) -> Iterator[Checkpoint | None]:
    """The checked file at `path`, if there is a path. Of several processes, only the first has it."""
    with contextlib.ExitStack() as stack:
        checkpoint = None
        with hosts.failing_together(request.shared):
            if path is not None and not (request.shared and jax.process_index()):
                file = stack.enter_context(contextlib.closing(Journal(path, writable=True)))
                checkpoint = Checkpoint(file, request, keep)
                checkpoint.check()
        yield checkpoint
