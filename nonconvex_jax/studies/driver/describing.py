"""A study's description as plain data, for its result."""

import jax
import numpy as np

from nonconvex_jax.engine import auxiliary
from nonconvex_jax.engine.experiment import Experiment, Request
from nonconvex_jax.results.schema import Schema
from nonconvex_jax.results.settings import Settings, versions


def schema_of(request: Request, experiment: Experiment) -> Schema:
    method, layout = experiment.method, experiment.problem.layout
    numbers = {
        name: x for name, x in method.settings().items() if isinstance(x, int | float) and np.isfinite(x)
    }
    settings = Settings(
        method=method.describe(),
        method_settings=numbers,
        grad_tol=request.grad_tol,
        max_steps=request.max_steps,
        space=space_text(request),
        num_params=layout.size,
        dtype=layout.dtype.name,
        device=request.devices[0].device_kind,
        key=key_text(request),
        versions=versions(),
        failure_probability=experiment.context.failure_probability,
        backend=experiment.problem.backend,
        per_run=bool(request.source.own),
        batch_size=None if experiment.problem.batches is None else experiment.problem.batches.size,
    )
    return Schema(layout, settings, auxiliary.structure(request.definition))


def key_text(request: Request) -> str:
    key = request.source.key
    return f"{jax.random.key_impl(key)}{np.asarray(jax.random.key_data(key)).tolist()}"


def space_text(request: Request) -> str | None:
    return None if request.definition.space is None else repr(request.definition.space)
