"""Start `i` and its noise, from `(key, i)` alone."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from nonconvex_jax.backends import RowKernel, Tiling, devices, transfers
from nonconvex_jax.backends.rows import pad_rows
from nonconvex_jax.backends.tiling import policy_for
from nonconvex_jax.core import checks
from nonconvex_jax.core.records import slices
from nonconvex_jax.problem import Problem, starts
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.problem.tracing import Traced, trace

# Folded into a start's key for its noise. No sampler splits a key into this many.
_NOISE_STREAM = 0xFFFF_FFFF
# `fold_in` takes 32 bits, so each further run of this many starts has a key of its own.
STARTS_PER_KEY = 2**32

Ids = np.ndarray | range  # The numbers of some starts.


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Either a traced sampler or given points, as flat rows."""

    layout: Layout
    key: jax.Array
    sampler: Traced | None = None
    points: np.ndarray | None = None

    def key_for(self, ids: Ids) -> jax.Array:
        """The key that those starts' low 32 bits are folded into. They must share their higher bits."""
        high = int(ids[0]) // STARTS_PER_KEY
        if high == 0:
            return self.key
        return jax.random.fold_in(
            jax.random.fold_in(self.key, np.uint32(_NOISE_STREAM)), np.uint32(_NOISE_STREAM - high)
        )

    def on_device(self, problem: Problem, tiling: Tiling, ids: Ids) -> tuple[jax.Array, jax.Array]:
        """Those starts on the space, and the low 32 bits of their numbers, padded as the backend needs."""
        num_rows = policy_for(problem).padded(len(ids), tiling)
        if isinstance(ids, range):
            bits = transfers.count_from(ids.start % STARTS_PER_KEY, num_rows)
        else:
            bits = transfers.send(pad_rows(ids.astype(np.uint32), num_rows))
        inputs = (
            bits
            if self.points is None
            else pad_rows(self.points[take_ids(ids, np.arange(len(ids)))], num_rows)
        )
        if self.sampler is None and problem.space is None:
            return transfers.send(inputs), bits
        return _draw.once(
            problem.without_objective(), tiling, inputs, len(ids), self.sampler, self.key_for(ids)
        ), bits

    def on_host(self, problem: Problem, tiling: Tiling, ids: Ids) -> np.ndarray:
        """Any number of starts."""
        parts = (ids[rows] for rows in slices(len(ids), tiling.capacity))
        drawn = (transfers.fetch(self.on_device(problem, tiling, part)[0], len(part)) for part in parts)
        return np.concatenate([np.zeros((0, self.layout.size), self.layout.dtype), *drawn])

    def typical(self, problem: Problem, tiling: Tiling, count: int) -> np.ndarray:
        """Starts for pilot runs: the same for any key and number of starts."""
        ids: Ids = range(count)
        if self.points is not None:
            ids = np.unique(np.linspace(0, len(self.points) - 1, count).astype(int))
        return dataclasses.replace(self, key=_pilot_key(self.key)).on_host(problem, tiling, ids)


def take_ids(ids: Ids, rows: np.ndarray) -> np.ndarray:
    return ids.start + rows.astype(np.int64) if isinstance(ids, range) else ids[rows]


def make_source(source: Any, key: Any) -> Source:
    """Check what the user passed as `starts` and `key`."""
    key = checks.prng_key(key)
    if not callable(source):
        layout, points = starts.given_points("starts", source)
        return Source(layout, key, points=points)
    if source in (starts.normal, starts.uniform, starts.ball):
        raise TypeError(f"starts is the function {source.__name__}; call it, as in normal((2,), scale=0.5).")

    if type(source) in (starts.Normal, starts.Uniform, starts.Ball):
        layout, sampler = _traced_once(
            source, jax.typeof(key), jax.enable_x64.value, devices.checked(None)[0]
        )
    else:
        layout, sampler = _traced(source, key)
    return Source(layout, key, sampler)


@functools.lru_cache(maxsize=4)
def _traced_once(source: starts.Sampler, key: Any, *settings: Any) -> tuple[Layout, Traced]:
    """Our own samplers never change."""
    return _traced(source, key)


def _traced(source: Any, key: Any) -> tuple[Layout, Traced]:
    def draw(key: jax.Array) -> Any:
        return starts.as_arrays("what starts returns", source(key))

    sampler, shapes = trace(draw, key)
    if sampler.program.has_constant_output and not sampler.equals(trace(draw, key)[0]):
        raise ValueError(
            "starts gives another point each time for the same key, as with numpy.random, and only the first "
            "would be used; draw from the key with jax.random, or pass the points themselves."
        )
    return Layout.of("what starts returns", shapes), sampler


def noise_key(key: jax.Array, start_id: jax.Array) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(key, start_id), np.uint32(_NOISE_STREAM))


def _pilot_key(like: jax.Array) -> jax.Array:
    words = np.full(jax.random.key_data(like).shape, 0x9E37_79B9, np.uint32)
    return jax.random.wrap_key_data(jax.device_put(words), impl=jax.random.key_impl(like))


@RowKernel
def _draw(problem: Problem, item: jax.Array, sampler: Traced | None, key: jax.Array) -> jax.Array:
    """From the number of a start, or with no sampler from the start itself."""
    if sampler is not None:
        item = problem.layout.flatten(sampler(jax.random.fold_in(key, item)))
    return problem.nearest(item)
