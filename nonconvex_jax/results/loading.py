"""Opening what was saved."""

import contextlib
import functools
import os
from typing import Any

from nonconvex_jax.core.records import Columns, join_columns
from nonconvex_jax.results.atlas import KEEP, Atlas
from nonconvex_jax.results.schema import Schema
from nonconvex_jax.results.storage import archive, journal
from nonconvex_jax.results.storage.formats import UnreadableFile, is_checkpoint
from nonconvex_jax.results.study import Study
from nonconvex_jax.results.summary import Summary, Totals

_KINDS: dict[str, Any] = {"all": Study, "summary": Summary, KEEP: Atlas}


def load(path: str | os.PathLike[str]) -> Study | Summary | Atlas:
    """Open the `Study`, `Summary` or `Atlas` that `save` wrote, or the runs that a checkpoint holds so far.

    It needs none of the code that made the file. A truncated, foreign or newer file raises `ValueError`.
    """
    metadata, columns = _read_checkpoint(path) if is_checkpoint(path) else archive.read(path)
    try:
        kind = _KINDS[metadata["keep"]]
        return kind.from_columns(columns, Schema.from_saved(metadata))
    except (KeyError, TypeError) as error:
        raise UnreadableFile(f"{path} is damaged: it lacks {error}; save it again.") from error


def _read_checkpoint(path: Any) -> tuple[dict[str, Any], Columns]:
    with contextlib.closing(journal.Journal(path, writable=False)) as file:
        parts = file.parts()
        if file.metadata is None or (first := next(parts, None)) is None:
            raise UnreadableFile(f"checkpoint {path} holds no finished runs yet; let the study go on.")
        if file.metadata["keep"] == "summary":
            totals = functools.reduce(
                Totals.plus, map(Totals.from_columns, parts), Totals.from_columns(first)
            )
            return file.metadata, totals.columns()
        return file.metadata, join_columns([first, *parts])
