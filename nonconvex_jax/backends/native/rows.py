"""The kernel that takes rows through a function of one row, a width at a time."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nonconvex_jax.backends.native import programs
from nonconvex_jax.backends.native.code import Code
from nonconvex_jax.backends.native.control_flow import Results
from nonconvex_jax.backends.native.memory import Memory
from nonconvex_jax.backends.native.programs import Processor
from nonconvex_jax.backends.native.values import INDEX, Value
from nonconvex_jax.core.records import PyTree

Function = Callable[[PyTree, PyTree], PyTree]  # Of the shared arguments and a row.


def map_rows(function: Function, shared: PyTree, rows: PyTree, count: int, processor: Processor) -> PyTree:
    """The results for the first `count` rows, and perhaps more. There must be a width of rows at least."""
    given, (inputs, row) = programs.Shared(shared), programs.as_tables(rows)
    program, shapes, result = _compiled(function, given.kind, row, processor)
    count = count and max(count, processor.width)
    assert all(len(table) >= count for table in inputs)
    outputs = processor.tables(len(inputs[0]), shapes)
    if count:
        program.bound([*given.arrays, np.array(count, INDEX), *inputs, *outputs], count)()
    return result.unflatten(outputs)


def write(code: Code, function: Function, kind: Any, row: PyTree) -> PyTree:
    """Write the kernel. Returns the shapes of one row's result."""
    evaluate, shapes = programs.Tracer(kind, code).trace(function, row)
    count = programs.given(code, np.zeros((), INDEX)).read()
    sides = [jax.tree.leaves(tree) for tree in (row, shapes)]
    sources, targets = ([programs.table(code, like) for like in side] for side in sides)
    inputs, outputs = (Results(code, side, [True] * len(side)) for side in sides)
    with code.over_rows(count) as first:
        _transpose(first, sources, inputs, to_lanes=True)
        outputs.write(evaluate(inputs.now()))
        _transpose(first, targets, outputs, to_lanes=False)
    return shapes


def _transpose(first: Value, tables: list[Memory], tile: Results, to_lanes: bool) -> None:
    code = tile.code
    for rows, lanes in zip(tables, tile.memories):
        if rows.row(first).size == 1:
            column = rows.row(first, varying=True)
            (lanes if to_lanes else column).store(0, (column if to_lanes else lanes).read())
        elif rows.size:
            with (
                code.loop(0, code.width) if code.width > 1 else contextlib.nullcontext(first.like(0)) as lane
            ):
                if to_lanes:
                    programs.row_to_lane(lanes, lane, rows, first + lane)
                else:
                    programs.lane_to_row(rows, first + lane, lanes, lane)


@programs.Cache
def _compiled(
    function: Function, kind: Any, row: programs.RowType, processor: Processor
) -> tuple[programs.Program, list[Any], Any]:
    shapes = write(code := processor.code(is_hot=False), function, kind, row.example())
    return processor.load(code), *jax.tree.flatten(shapes)
