"""Users' functions at the ends of runs: the second result of an objective with `has_aux`, or any other."""

import math
from typing import Any

import jax
import numpy as np

from nonconvex_jax.backends import REFERENCE, RowKernel, tiling
from nonconvex_jax.core.records import Columns, join_rows, nested, slices
from nonconvex_jax.engine import stages
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.engine.source import Ids
from nonconvex_jax.problem import Definition, Problem
from nonconvex_jax.problem.tracing import Traced

_CALL_BYTES = 2**24


def structure(definition: Definition) -> Any:
    """That of None, if there is no `aux`."""
    return jax.tree.structure(None) if definition.aux is None else definition.aux.program.outputs


def bytes_per_run(function: Traced | None) -> int:
    leaves = [] if function is None else [atom.aval for atom in function.program.jaxpr.outvars]
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)


def columns(experiment: Experiment, x: np.ndarray, ids: Ids) -> Columns:
    """The leaves of `aux` at those runs' flat points, named by their positions."""
    aux = experiment.definition.aux
    leaves = [] if aux is None else evaluate(experiment, aux, x, ids)
    return nested("aux", {str(position): leaf for position, leaf in enumerate(leaves)})


def evaluate(experiment: Experiment, function: Traced, x: np.ndarray, ids: Ids) -> list[np.ndarray]:
    """The leaves of what the function returns, for one or more runs."""
    if not function.program.outputs.num_leaves:
        return []
    plain, layout = experiment.problem.on_backend(REFERENCE), experiment.problem.layout  # It needs no audit.
    largest = max(function.program.largest_array(len(layout.shapes)), layout.size) * layout.dtype.itemsize
    num_rows = min(experiment.plan.tiling.capacity, _CALL_BYTES // (bytes_per_run(function) + 1) + 1)
    shape = tiling.policy_for(plain).for_long_calls(
        num_rows, max(largest, plain.own_bytes), 1, is_ragged=False
    )
    parts = slices(len(x), experiment.plan.tiling.capacity)  # Only so many runs' data are held at once.
    return join_rows(
        [_leaves(plain, shape, (x[p], stages.data(experiment, ids[p])), function) for p in parts]
    )


@RowKernel
def _leaves(problem: Problem, row: Any, function: Traced) -> list[jax.Array]:
    x, data = row
    return jax.tree.leaves(function(problem.layout.unflatten(x), problem.with_data(data).args))
