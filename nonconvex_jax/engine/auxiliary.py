"""The second result of an objective with `has_aux`, at the ends of runs."""

import math
from typing import Any

import jax
import numpy as np

from nonconvex_jax.backends import REFERENCE, RowKernel, tiling
from nonconvex_jax.core.records import Columns, nested
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.problem import Definition, Problem
from nonconvex_jax.problem.tracing import Traced

_CALL_BYTES = 2**24


def structure(definition: Definition) -> Any:
    """That of None, if there is no `aux`."""
    return jax.tree.structure(None) if definition.aux is None else definition.aux.program.outputs


def bytes_per_run(definition: Definition) -> int:
    leaves = [] if definition.aux is None else [atom.aval for atom in definition.aux.program.jaxpr.outvars]
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)


def columns(experiment: Experiment, x: np.ndarray) -> Columns:
    """Its leaves at those flat points, named by their positions."""
    definition, layout = experiment.definition, experiment.problem.layout
    if definition.aux is None or not structure(definition).num_leaves:
        return {}
    plain = experiment.problem.on_backend(REFERENCE)  # So that it needs no audit.
    largest = max(definition.aux.program.largest_array(len(layout.shapes)), layout.size)
    num_rows = min(experiment.plan.tiling.capacity, _CALL_BYTES // (bytes_per_run(definition) + 1) + 1)
    shape = tiling.policy_for(plain).for_long_calls(
        num_rows, largest * layout.dtype.itemsize, 1, is_ragged=False
    )
    leaves = _aux(plain, shape, x, definition.aux)
    return nested("aux", {str(position): leaf for position, leaf in enumerate(leaves)})


@RowKernel
def _aux(problem: Problem, x: jax.Array, aux: Traced) -> list[jax.Array]:
    return jax.tree.leaves(aux(problem.layout.unflatten(x), problem.args))
