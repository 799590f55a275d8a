"""`classify`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax import backends, verdicts
from nonconvex_jax.backends import settings
from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Outcome, Reason
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.engine import audit
from nonconvex_jax.engine.fallback import with_fallback
from nonconvex_jax.linalg.vectors import host_unit
from nonconvex_jax.problem import Objective, Problem
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.problem.starts import given_points, stack_of_one
from nonconvex_jax.results.single import Verdict
from nonconvex_jax.studies.arguments import define
from nonconvex_jax.verdicts.decision import findings_of


def classify(
    objective: Objective,
    params: PyTree,
    *,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
    length_scale: float | None = None,
    backend: str = "auto",
) -> Verdict:
    """Judge what kind of point `params` is.

    Args:
        objective: A JAX function `objective(params, *args)` with a scalar value, or a `Landscape`.
        params: The point. On a space, the nearest point of that space is judged.
        args: Data for the objective.
        has_aux: Whether the objective returns `(value, aux)`. The verdict then holds `aux`.
        space: None for Euclidean space, a space such as `Sphere()` or `Box(0, 1)`, or a tree of those.
        length_scale: The size of the landscape's features. The point must lie within a hundredth of this
            from a critical point. By default max(|params|, 1), or less if the objective bends much sooner.
        backend: As for `run_study`, but "auto" means "vmap".

    >>> verdict = classify(lambda w: w[0] ** 2 - w[1] ** 2, [0.0, 0.0])
    >>> verdict.outcome.name, verdict.min_eigenvalue, verdict.index
    ('STRICT_SADDLE', -2.0, 1)
    """
    checks.choice("backend", backend, backends.CHOICES)
    length_scale = checks.optional_positive("length_scale", length_scale)
    layout, row = given_points("params", stack_of_one("params", params))
    with settings.ours():
        definition = define(objective, layout, args, space, has_aux)
        problem, row = definition.problem, _on_space(definition.problem, row)
        aux = definition.aux and jax.device_get(definition.aux(layout.unflatten(row[0]), problem.args))

        def attempt(backend: str) -> Verdict:
            # Auditing a fast backend would compile all that one point needs from the reference.
            name = backends.REFERENCE if backend == "auto" else backends.choose_backend(backend, problem, 1)
            chosen = problem.on_backend(name)
            context = verdicts.Context.of(chosen, length_scale)
            if audit.is_needed(chosen):
                audit.check_points(context.host_problem, row)
            return _verdict(context, row, aux)

        return with_fallback(backend, attempt)


def _on_space(problem: Problem, row: np.ndarray) -> np.ndarray:
    if not problem.geometry.constrains:
        return row
    row = np.asarray(problem.nearest(jnp.asarray(row[0])))[None]
    if not np.isfinite(row).all():
        raise ValueError("params has no nearest point of the space; pass nonzero vectors, of full rank.")
    return row


def _verdict(context: verdicts.Context, row: np.ndarray, aux: PyTree) -> Verdict:
    layout, (evidence, lower) = context.problem.layout, verdicts.judge_point(context, row)
    findings = findings_of(evidence, layout.dtype)
    reason, geometry = Reason(findings.reason[0]), context.problem.geometry
    is_saddle = reason.outcome in (Outcome.STRICT_SADDLE, Outcome.DEGENERATE_SADDLE)
    direction, lower = host_unit(evidence.descent).astype(layout.dtype), lower.astype(layout.dtype)
    return Verdict(
        outcome=reason.outcome,
        reason=reason,
        failure_probability=context.failure_probability,
        direction=layout.unflatten(direction[0]) if is_saddle else None,
        lower_point=layout.unflatten(geometry.wrapped(_on_space(context.problem, lower))[0])
        if is_saddle
        else None,
        aux=aux,
        num_active=int(geometry.num_active(row)[0]) if geometry.is_bounded else 0,
        **{name: getattr(findings, name)[0].item() for name in Findings._fields[1:]},
    )
