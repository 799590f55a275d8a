"""What makes two studies the same, so that a checkpoint or another process is never mixed with another's."""

import dataclasses
import hashlib
from typing import Any

import jax
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.hints import says_reused
from nonconvex_jax.engine import run as one
from nonconvex_jax.engine.experiment import Experiment, Request
from nonconvex_jax.methods import Method
from nonconvex_jax.problem import Problem
from nonconvex_jax.problem.tracing import Traced, trace
from nonconvex_jax.results.schema import Schema
from nonconvex_jax.results.settings import Settings
from nonconvex_jax.studies.driver.describing import key_text, space_text


def of_request(request: Request, keep: str) -> dict[str, Any]:
    """What decides the results, but for the method and the number of starts, named as errors show it."""
    problem, source, aux = request.definition.problem, request.source, request.definition.aux
    own = [item for part in source.own for item in (_content(part) if isinstance(part, Traced) else part)]
    batches = problem.batches
    return {
        "float width": problem.layout.dtype.name,
        "objective": _digest(problem.objective.program.text(), str(problem.layout.structure)),
        "data": _digest(*problem.objective.data, *jax.tree.leaves(problem.args)),
        "data for each run": _digest(*own) if own else None,
        "minibatch": batches and f"{batches.places} {batches.size} {batches.replace}",
        "aux": None if aux is None else _digest(*_content(aux)),
        "space": space_text(request),
        "set of starts": _digest(source.points)
        if source.sampler is None
        else _digest(*_content(source.sampler)),
        "key": key_text(request),
        "grad_tol": request.grad_tol,
        "max_steps": request.max_steps,
        "length_scale": request.length_scale,
        "keep": keep,
    }


def of_experiment(request: Request, experiment: Experiment, keep: str) -> dict[str, Any]:
    """That, and the method, which can be traced only once it is tuned."""

    def first_step(method: Method, problem: Problem, x: Any, key: Any, stop: one.Stop) -> one.Run:
        return one.resume(
            problem, method, one.advance(problem, method, stop, one.begin(problem, method, x, key))[0]
        )

    # An optax optimizer is a bundle of closures, and only its trace shows its settings.
    problem, given = experiment.problem.with_blank_data(), jax.tree.leaves_with_path(request.method)
    x = jax.ShapeDtypeStruct((problem.layout.size,), problem.layout.dtype)
    inputs = experiment.method, problem, x, experiment.source.key, experiment.stop
    step, _ = trace(first_step, *inputs, rewrite=_as_in_format_1)
    method = _digest(*_content(step), repr([path for path, _ in given]), *(x for _, x in given))
    return of_request(request, keep) | {"method": method}


def first_difference(ours: dict[str, Any], theirs: dict[str, Any]) -> str | None:
    return next((name for name in ours if ours[name] != theirs.get(name)), None)


def measured(experiment: Experiment, settings: Settings) -> dict[str, Any]:
    """The numbers that pilot runs chose. Another processor may round them differently."""
    numbers = jax.tree.leaves((experiment.method, experiment.stop))
    return {"numbers": [np.asarray(x).tolist() for x in numbers], **settings.as_saved()}


def with_measured(
    experiment: Experiment, schema: Schema, chosen: dict[str, Any]
) -> tuple[Experiment, Schema]:
    """The study with the numbers that were chosen when it began."""
    leaves, structure = jax.tree.flatten((experiment.method, experiment.stop))
    numbers = [
        np.asarray(new, old.dtype)[()] if hasattr(old, "dtype") else new
        for old, new in zip(leaves, chosen["numbers"], strict=True)
    ]
    method, stop = jax.tree.unflatten(structure, numbers)
    settings = dataclasses.replace(schema.settings, **chosen["settings"])
    return experiment.with_method(method).with_stop(**stop._asdict()), schema._replace(settings=settings)


def _as_in_format_1(equations: list[Any]) -> list[Any]:
    """Its digests are of a trace that has a barrier in the place of each hint."""
    barrier = jax.lax.optimization_barrier_p
    return [eqn.replace(primitive=barrier, params={}) if says_reused(eqn) else eqn for eqn in equations]


def _content(traced: Traced) -> tuple[Any, ...]:
    return traced.program.text(), *traced.data


def _digest(*items: Any) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for item in items:
        array = np.asarray(jax.random.key_data(item) if checks.is_key(item) else item)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()
