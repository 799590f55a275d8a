"""Norms that neither underflow nor overflow, and fixed random vectors."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.problem.layout import Layout


def magnitude(array: jax.Array) -> jax.Array:
    """The largest absolute entry, or 1 if all are zero."""
    largest = jnp.max(jnp.abs(array))
    return jnp.where(largest > 0, largest, 1)


def norm(vector: jax.Array) -> jax.Array:
    scale = magnitude(vector)
    return scale * jnp.sqrt(jnp.sum((vector / scale) ** 2))


def unit(vector: jax.Array) -> jax.Array:
    """The vector with norm 1, or zero if it is zero."""
    length = norm(vector)
    return vector / jnp.where(length > 0, length, 1)


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """An inner product whose rounding error does not grow in proportion to the length."""
    return jnp.sum(a * b)


def host_norm(vectors: np.ndarray) -> np.ndarray:
    """The norm over the last axis, in float64."""
    vectors = np.asarray(vectors, float)
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    is_extreme = (norms < 1e-140) | (norms > 1e140)
    if not (is_extreme.any() and (extreme := vectors[is_extreme]).any()):
        return norms
    scale, norms = np.abs(extreme).max(axis=-1, keepdims=True, initial=np.finfo(float).tiny), np.array(norms)
    with np.errstate(all="ignore"):
        norms[is_extreme] = scale[:, 0] * np.linalg.norm(extreme / scale, axis=-1)
    return norms[()]


def host_unit(vectors: np.ndarray) -> np.ndarray:
    lengths = host_norm(vectors)[..., None]
    return vectors / np.where(lengths > 0, lengths, 1)


def probe_vectors(count: int, layout: Layout) -> np.ndarray:
    """Fixed vectors with entries of random sign and of size 0.5 to 1.5, so that none is blind to an axis."""
    return _probe_vectors(count, layout.size, layout.dtype)


@functools.lru_cache(maxsize=8)
def _probe_vectors(count: int, size: int, dtype: np.dtype) -> np.ndarray:
    draws = np.random.default_rng(size).uniform(-1, 1, (count, size))
    vectors = (draws + np.copysign(0.5, draws)).astype(dtype)
    vectors.flags.writeable = False
    return vectors
