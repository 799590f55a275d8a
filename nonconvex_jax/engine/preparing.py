"""From a request to an experiment: choosing the backend, measuring the defaults, and compiling."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from nonconvex_jax import backends
from nonconvex_jax.backends import compiling, devices, pool
from nonconvex_jax.engine import audit, hosts, stages
from nonconvex_jax.engine.experiment import Experiment, Request
from nonconvex_jax.engine.fallback import FAILURES
from nonconvex_jax.engine.pilot import Pilot, num_pilots
from nonconvex_jax.engine.plan import Plan, make_plan
from nonconvex_jax.engine.run import Stop
from nonconvex_jax.verdicts import Context
from nonconvex_jax.verdicts.region import Region
from nonconvex_jax.verdicts.screening import compile_screen


def prepare(
    request: Request, backend: str, check: Callable[[Experiment], None] = lambda _: None, num_runs: int = 0
) -> Experiment:
    """Call it under `settings.ours`. `check` may refuse the experiment before its pool is compiled.

    `num_runs` is how many will go at once, if they are not the request's own starts.
    """
    problem, num_runs = request.definition.problem, num_runs or request.num_starts
    problem = problem.on_backend(backends.choose_backend(backend, problem, num_runs))
    plan = make_plan(problem, num_runs, request.num_lanes, request.devices, request.shared)
    context = Context.of(problem, request.length_scale, plan.tiling.capacity)
    judging = functools.partial(compile_screen, context), functools.partial(compile_full_rule, context)
    auditing = functools.partial(audit.compile_for_runs, context, request.source)
    with (
        hosts.failing_together(request.shared, *FAILURES),
        compiling.ahead((problem, request.source.samplers), (plan.tiling, plan.devices), *judging, auditing),
    ):
        experiment = _tuned(request, context, plan)
        check(experiment)
        _compile_pool(experiment)
    return experiment


def compile_full_rule(context: Context) -> None:
    """Do it now, so that a later study that is the first to need it does not wait."""
    Region.compile_for(context.host_problem)


def check_method(request: Request) -> None:
    """Raise what tuning the method would, as far as that needs no pilot runs."""
    problem = request.definition.problem
    with contextlib.suppress(_NeedsPilots), devices.on_mesh_of(problem):
        request.method.tuned(problem, _NoScales(), request.grad_tol)


class _NeedsPilots(Exception):
    pass


class _NoScales:
    def __getattr__(self, name: str) -> Any:
        raise _NeedsPilots


def _tuned(request: Request, context: Context, plan: Plan) -> Experiment:
    problem, grad_tol = context.problem, request.grad_tol
    pilot = Pilot(problem, *request.source.typical(problem, plan.tiling, num_pilots(problem)))
    method = request.method.tuned(problem, pilot, grad_tol)
    stop = Stop.make(
        method.threshold(grad_tol), request.max_steps, grad_tol is None, 0.0, problem.layout.dtype
    )
    context = dataclasses.replace(context, spreads=pilot.spreads.astype(problem.layout.dtype))
    return Experiment(
        request.definition, context, method, request.source, stop, plan, request.num_starts
    ).with_stop(spread=pilot.spread)


def _compile_pool(experiment: Experiment) -> None:
    """Compile a pool that is new, with its reference, and audit its first steps."""
    plan, is_audited = experiment.plan, audit.is_needed(experiment.problem)
    inputs = experiment.problem, experiment.method, experiment.source.samplers, experiment.source.key
    reference = [functools.partial(audit.compile_for_steps, experiment)] * is_audited
    with compiling.ahead(inputs, (plan.tiling, plan.devices), *reference) as is_new:
        if is_new:
            pool.warm_up(*stages.pool_arguments(experiment, stages.draw(experiment, range(1))))
        if is_new and is_audited:
            audit.check_steps(experiment)
