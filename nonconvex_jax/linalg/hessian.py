"""A problem's Hessian along its space, and that Hessian's lowest eigenpair."""

from typing import Any

import jax
import jax.numpy as jnp

from nonconvex_jax.linalg import lanczos
from nonconvex_jax.linalg.vectors import norm, probe_vectors, unit
from nonconvex_jax.problem import Problem
from nonconvex_jax.problem.faces import Face

_DENSE_PAIR_LIMIT = 32


def tangent_hessian(problem: Problem, params: jax.Array, stiffness: Any) -> lanczos.Operator:
    """The Hessian along the space, with the eigenvalue `stiffness` in each normal direction."""
    _, tangent, hessian = problem.tangent_geometry(params)
    if not problem.geometry.constrains:
        return hessian
    return lambda vector: hessian(vector) + stiffness * (vector - tangent(vector))


def normal_stiffness(problem: Problem, x: jax.Array) -> jax.Array | None:
    """A curvature for the normal directions of a space that is never the lowest eigenvalue."""
    if not problem.geometry.constrains:
        return None
    # Any ratio |H v| / |v| for a tangent v is at least the lowest eigenvalue, so twice it never is that.
    direction, problem = unit(jnp.asarray(probe_vectors(1, problem.layout)[0])), problem.smooth_at(x)
    point, product = problem.linearize(x)
    ratio = lanczos.operator_norm(product, direction, 2)
    secant = norm(problem.evaluate(x + 0.1 * direction).grad - point.grad) / 0.1
    stiffness = jnp.nan_to_num(2 * jnp.fmax(ratio, secant), posinf=0)
    if not problem.geometry.is_bounded:
        return stiffness
    # At a vertex, or for a linear objective, there is no curvature, and the multipliers give the scale.
    slope = jnp.nan_to_num(norm(problem.on_face(Face()).evaluate(x).grad), posinf=0)
    other = slope / jnp.where(norm(x) > 0, norm(x), 1)
    return jnp.where(stiffness > 256 * problem.layout.eps * other, stiffness, other) + (
        stiffness + other == 0
    )


def lowest_eigenpair(problem: Problem, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """At a point of the space, to about half the digits of its float. NaN if the Hessian is not finite."""
    if not problem.is_smooth:  # At a vertex there is no direction to measure.
        value, vector = lowest_eigenpair(face := problem.smooth_at(x), x)
        is_tangent = norm(face.tangent_geometry(x)[1](vector)) > 0.5
        return jnp.where(is_tangent, value, jnp.nan), jnp.where(is_tangent, vector, jnp.nan)
    product = tangent_hessian(problem, x, normal_stiffness(problem, x))
    if x.size > _DENSE_PAIR_LIMIT:
        start = jax.random.normal(jax.random.key(0x1A9C205), x.shape, x.dtype)
        return lanczos.lowest_pair(product, start, problem.layout.eps**0.5)[:2]
    hessian = jax.vmap(product)(jnp.eye(x.size, dtype=x.dtype))
    finite = jnp.isfinite(hessian).all()
    values, vectors = jnp.linalg.eigh(jnp.where(finite, hessian, 0))
    return jnp.where(finite, values[0], jnp.nan), jnp.where(finite, vectors[:, 0], jnp.nan)
