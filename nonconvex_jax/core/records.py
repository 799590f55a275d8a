"""Immutable records: configuration as PyTrees, and tables with one row per start."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

PyTree: TypeAlias = Any
Columns: TypeAlias = dict[str, np.ndarray]  # Named arrays: the form in which results are kept and stored.
T = TypeVar("T")


def static(default: Any = dataclasses.MISSING) -> Any:
    """Mark a field of a `pytree` as part of the program: a new value compiles again."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields are traced, except those marked `static()`."""
    # Not `register_dataclass`: on jax 0.10, `jit` confuses two such classes of the same shape.
    record: Any = dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(record)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]

    def flatten(instance: T) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(instance)
        return [values[name] for name in traced], tuple(values[name] for name in fixed)

    def unflatten(fixed_values: tuple[Any, ...], leaves: Any) -> T:
        instance = object.__new__(record)  # Skips __post_init__: the leaves may be tracers.
        vars(instance).update(zip(fixed + traced, (*fixed_values, *leaves)))
        return instance

    jax.tree_util.register_pytree_node(record, flatten, unflatten)
    return record


def take_rows(table: T, rows: Any) -> T:
    """Index every array of a tree on its first axis."""
    return jax.tree.map(lambda column: column[rows], table)


def put_rows(table: T, rows: Any, values: T) -> None:
    """Write `values` into those rows of a tree of NumPy arrays."""
    for column, new in zip(jax.tree.leaves(table), jax.tree.leaves(values), strict=True):
        column[rows] = new


def join_rows(tables: Sequence[T]) -> T:
    """Concatenate trees of NumPy arrays on their first axis."""
    return tables[0] if len(tables) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *tables)


def join_columns(tables: Sequence[Columns]) -> Columns:
    """The same for named arrays, with zeros where a table lacks one."""
    examples = {name: column for table in tables for name, column in table.items()}

    def whole(table: Columns) -> Columns:
        count = len(next(iter(table.values())))
        return {
            name: table[name] if name in table else np.zeros((count, *like.shape[1:]), like.dtype)
            for name, like in examples.items()
        }

    return join_rows(list(map(whole, tables)))


def select(condition: jax.Array, new: T, old: T) -> T:
    """`new` where `condition` holds, else `old`. Leaves that were passed through cost nothing."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def slices(count: int, step: int) -> Iterator[slice]:
    """Cut that many rows into pieces of `step` rows, and a shorter last one."""
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def writable(table: T) -> T:
    """A tree of NumPy arrays, with copies in place of those that are read-only."""
    return jax.tree.map(lambda column: np.require(column, requirements="W"), table)


def nested(group: str, columns: Columns) -> Columns:
    return {f"{group}/{name}": array for name, array in columns.items()}


def part_of(group: str, columns: Columns) -> Columns:
    """The inverse of `nested`."""
    return {name.partition("/")[2]: array for name, array in columns.items() if name.startswith(f"{group}/")}
