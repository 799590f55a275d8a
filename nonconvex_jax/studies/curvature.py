"""`hvp`, `min_eigenpair` and `eigenvalues`. Unlike all other calls, the first two work under `jit`."""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from nonconvex_jax.backends import settings
from nonconvex_jax.core import checks
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.linalg.hessian import lowest_eigenpair
from nonconvex_jax.problem import Definition, Objective, Problem
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.problem.layout import Layout, as_arrays
from nonconvex_jax.problem.starts import given_points, stack_of_one
from nonconvex_jax.studies.arguments import args_of, define, space_of
from nonconvex_jax.verdicts import spectrum


def hvp(
    objective: Objective,
    params: PyTree,
    vector: PyTree,
    *,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
) -> PyTree:
    """The Hessian at `params` times `vector`, which is shaped like `params`. Usable under `jit` and `vmap`.

    On a `space`, or a `Landscape`'s own, it is the Riemannian Hessian at the nearest point.

    >>> hvp(lambda w: w[0] ** 2 * w[1], [1.0, 3.0], [1.0, 0.0])
    Array([6., 2.], dtype=float32)
    """
    with settings.full_precision():
        problem, x = _problem_at(objective, params, args, space, has_aux)
        vector = as_arrays("vector", vector)
        checks.shaped_like(
            "vector", Layout.of("vector", vector).example(), "params", problem.layout.example()
        )
        return problem.layout.unflatten(_product(problem, x, problem.layout.flatten(vector)))


class Eigenpair(NamedTuple):
    value: jax.Array
    vector: PyTree


def min_eigenpair(
    objective: Objective,
    params: PyTree,
    *,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
) -> Eigenpair:
    """The Hessian's lowest eigenvalue and a unit eigenvector. Usable under `jit` and `vmap`.

    Above 32 parameters it uses Lanczos, in the memory of a few vectors, until the residual is under
    sqrt(eps) of the eigenvalue or 8,192 steps are spent. A Hessian that is not finite gives NaN. `space` is
    as for `hvp`.

    >>> min_eigenpair(lambda w: w[0] ** 2 - w[1] ** 2, [0.0, 0.0]).value
    Array(-2., dtype=float32)
    """
    with settings.full_precision():
        problem, x = _problem_at(objective, params, args, space, has_aux)
        value, vector = _lowest(problem, x)
        return Eigenpair(value, problem.layout.unflatten(vector))


def eigenvalues(
    objective: Objective,
    params: PyTree,
    *,
    k: int | None = None,
    which: Literal["lowest", "highest"] = "lowest",
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
) -> np.ndarray:
    """The eigenvalues of the Hessian at `params`, rising, each as often as it occurs.

    Args:
        k: How many to find, for any number of parameters. None gives all, for up to 4,096 parameters.
        which: The end of the spectrum that those `k` come from.
        space: As for `hvp`. There is then one eigenvalue for each dimension of the space.

    >>> eigenvalues(lambda w: w[0] ** 2 - w[1] ** 2 + 3 * w[2] ** 2, [0.0, 0.0, 0.0], k=2, which="highest")
    array([2., 6.], dtype=float32)
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((params, args))):
        raise TypeError("eigenvalues cannot run under jit or vmap; call it outside, or use min_eigenpair.")
    layout, row = given_points("params", stack_of_one("params", params))
    with settings.ours():
        return spectrum.eigenvalues(define(objective, layout, args, space, has_aux).problem, row[0], k, which)


def _problem_at(
    objective: Objective, params: PyTree, args: Any, space: SpaceLike, has_aux: bool
) -> tuple[Problem, jax.Array]:
    params = as_arrays("params", params)
    layout = Layout.of("params", params)
    definition = Definition(objective, layout, args_of(objective, args), space_of(objective, space), has_aux)
    return definition.differentiable().problem, layout.flatten(params)


@jax.jit
def _product(problem: Problem, x: jax.Array, vector: jax.Array) -> jax.Array:
    return problem.tangent_geometry(problem.nearest(x))[2](vector)


@jax.jit
def _lowest(problem: Problem, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return lowest_eigenpair(problem, problem.nearest(x))
