"""`minimize`."""

import dataclasses
from typing import Any

from nonconvex_jax.backends import settings
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.methods import MethodLike
from nonconvex_jax.problem import Objective
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.problem.starts import given_points, stack_of_one
from nonconvex_jax.results.single import Result
from nonconvex_jax.studies.arguments import make_request
from nonconvex_jax.studies.driver.loop import run_request
from nonconvex_jax.studies.driver.sinks import EveryRun


def minimize(
    objective: Objective,
    params: PyTree,
    method: MethodLike | None = None,
    *,
    history: bool = False,
    key: Any = 0,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
    grad_tol: float | None = None,
    max_steps: int = 10_000,
    length_scale: float | None = None,
    backend: str = "auto",
) -> Result:
    """Run a method from `params`, and judge where it ends.

    With `history=True`, the result holds the whole trajectory. The other arguments are those of `run_study`.

    >>> result = minimize(lambda w: (w**2 - 1) ** 2, 0.3)
    >>> result.outcome.name, round(float(result.params), 4)
    ('MINIMUM', 1.0)
    """
    start = stack_of_one("params", params)
    given_points("params", start)
    with settings.ours():
        request = make_request(
            objective, method, starts=start, num_starts=1, key=key, args=args, has_aux=has_aux, space=space,
            grad_tol=grad_tol, max_steps=max_steps, length_scale=length_scale, backend=backend,
        )  # fmt: skip
        study = run_request(request, EveryRun, progress=False)
    return dataclasses.replace(study.result(0), history=study.replay(0)) if history else study.result(0)
