"""Start `i`, its data and its noise, from `(key, i)` alone."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nonconvex_jax.backends import RowKernel, Tiling, devices, transfers
from nonconvex_jax.backends.rows import pad_rows
from nonconvex_jax.backends.tiling import policy_for
from nonconvex_jax.core import checks
from nonconvex_jax.core.records import join_rows, slices
from nonconvex_jax.problem import Problem, starts
from nonconvex_jax.problem.data import Arguments, filled
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.problem.tracing import Traced, trace

# Folded into a start's key for its noise, and for its data. No sampler splits a key into this many.
_NOISE_STREAM, _DATA_STREAM = 0xFFFF_FFFF, 0xFFFF_FFFE
# `fold_in` takes 32 bits, so each further run of this many starts has a key of its own.
STARTS_PER_KEY = 2**32

Ids = np.ndarray | range  # The numbers of some starts.


class Drawn(NamedTuple):
    """One row for each run."""

    start: Any
    seed: Any  # The low 32 bits of its number.
    data: list[Any] | None  # Its own, if runs have any.


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Either a traced sampler or given points, as flat rows.

    Attributes:
        reads_data: Whether the sampler takes the problem's arrays after its key.
        own: As in `Arguments`. Its samplers draw from `data_key`.
        runs: The number of the run that each given point stands for, if not its position.
    """

    layout: Layout
    key: jax.Array
    data_key: jax.Array
    sampler: Traced | None = None
    points: np.ndarray | None = None
    reads_data: bool = False
    own: Sequence[Traced | list[np.ndarray]] = ()
    runs: np.ndarray | None = None

    @property
    def samplers(self) -> list[Traced | None]:
        return [self.sampler, *(part for part in self.own if isinstance(part, Traced))]

    def key_for(self, ids: Ids) -> jax.Array:
        """The key that those starts' low 32 bits are folded into. They must share their higher bits."""
        return _key_for(self.key, ids)

    def moved_to(self, device: Any) -> "Source":
        sampler, key, data_key = jax.device_put((self.sampler, self.key, self.data_key), device)
        own = [jax.device_put(part, device) if isinstance(part, Traced) else part for part in self.own]
        return dataclasses.replace(self, sampler=sampler, key=key, data_key=data_key, own=own)

    def on_device(self, problem: Problem, tiling: Tiling, ids: Ids) -> Drawn:
        """Those starts on the space, padded as the backend needs."""
        bits, data = self._data_on_device(problem, tiling, ids)
        inputs = bits
        if self.points is not None:
            inputs = pad_rows(self.points[as_array(ids)], len(bits))
            if not problem.geometry.constrains:
                return Drawn(transfers.send(inputs), bits, data)
        own, shared = (data, problem.args) if self.reads_data else (None, None)
        arguments = (inputs, own), len(ids), self.sampler, self.key_for(ids), shared
        return Drawn(_draw.once(problem.without_objective(), tiling, *arguments), bits, data)

    def on_host(self, problem: Problem, tiling: Tiling, ids: Ids) -> np.ndarray:
        """Any number of starts."""
        source = self if self.reads_data else dataclasses.replace(self, own=())
        parts = (ids[rows] for rows in slices(len(ids), tiling.capacity))
        drawn = (transfers.fetch(source.on_device(problem, tiling, part).start, len(part)) for part in parts)
        return np.concatenate([np.zeros((0, self.layout.size), self.layout.dtype), *drawn])

    def data_on_host(self, problem: Problem, tiling: Tiling, ids: Ids) -> list[np.ndarray] | None:
        """The own data of one or more runs."""
        if not self.own:
            return None
        parts = (ids[rows] for rows in slices(len(ids), tiling.capacity))
        return join_rows(
            [transfers.fetch(self._data_on_device(problem, tiling, p)[1], len(p)) for p in parts]
        )

    def typical(self, problem: Problem, tiling: Tiling, count: int) -> tuple[np.ndarray, Any]:
        """Starts for pilot runs, and their data: the same for any key and number of starts."""
        tables = [self.points] * (self.points is not None) + [p[0] for p in self.own if isinstance(p, list)]
        ids: Ids = range(count)
        if tables:
            ids = np.unique(np.linspace(0, min(map(len, tables)) - 1, count).astype(int))  # type: ignore[arg-type]
        key = _pilot_key(self.key)
        source = dataclasses.replace(self, key=key, data_key=key)
        return source.on_host(problem, tiling, ids), source.data_on_host(problem, tiling, ids)

    def _data_on_device(self, problem: Problem, tiling: Tiling, ids: Ids) -> tuple[Any, list[Any] | None]:
        """With the low 32 bits of the runs' numbers."""
        num_rows = policy_for(problem).padded(len(ids), tiling)
        ids = ids if self.runs is None else self.runs[as_array(ids)]
        if isinstance(ids, range):
            bits = transfers.count_from(ids.start % STARTS_PER_KEY, num_rows)
        else:
            bits = transfers.send(pad_rows(ids.astype(np.uint32), num_rows))
        data = []
        for number, part in enumerate(self.own):
            if isinstance(part, Traced):
                arguments = part, _key_for(self.data_key, ids), np.uint32(number)
                data += _draw_data.once(problem.without_objective(), tiling, bits, len(ids), *arguments)
            else:
                rows = (table[as_array(ids)] for table in part)
                rows = (row.astype(jax.dtypes.canonicalize_dtype(row.dtype), copy=False) for row in rows)
                data += map(transfers.send, pad_rows(list(rows), num_rows))
        return bits, data or None


def _key_for(key: jax.Array, ids: Ids) -> jax.Array:
    high = int(ids[0]) // STARTS_PER_KEY
    if high == 0:
        return key
    return jax.random.fold_in(
        jax.random.fold_in(key, np.uint32(_NOISE_STREAM)), np.uint32(_NOISE_STREAM - high)
    )


def as_array(ids: Ids) -> np.ndarray:
    return np.arange(ids.start, ids.stop) if isinstance(ids, range) else ids


def take_ids(ids: Ids, rows: np.ndarray) -> np.ndarray:
    return ids.start + rows.astype(np.int64) if isinstance(ids, range) else ids[rows]


def make_source(source: Any, key: jax.Array, arguments: Arguments, is_counted: bool = True) -> Source:
    """Check what the user passed as `starts`. A stack of networks can be called, but comes with no count."""
    make = functools.partial(Source, key=key, data_key=key, own=arguments.own)
    if isinstance(source, starts.FromData):
        layout, sampler = _traced(
            lambda key, arrays: source.function(key, *arguments.tree(arrays)), key, arguments.examples
        )
        return make(layout, sampler=sampler, reads_data=True)
    if not callable(source) or not (is_counted or jax.tree_util.all_leaves([source])):
        layout, points = starts.given_points("starts", source)
        return make(layout, points=points)
    if source in (starts.normal, starts.uniform, starts.ball):
        raise TypeError(f"starts is the function {source.__name__}; call it, as in normal((2,), scale=0.5).")

    if not checks.takes_one_argument(source):
        raise TypeError("starts must take just a key; if it also takes the args, pass from_data(function).")

    if type(source) in (starts.Normal, starts.Uniform, starts.Ball):
        layout, sampler = _traced_once(
            source, jax.typeof(key), jax.enable_x64.value, devices.checked(None)[0]
        )
    else:
        layout, sampler = _traced(source, key)
    return make(layout, sampler=sampler)


@functools.lru_cache(maxsize=4)
def _traced_once(source: starts.Sampler, key: Any, *settings: Any) -> tuple[Layout, Traced]:
    """Our own samplers never change."""
    return _traced(source, key)


def _traced(source: Any, *examples: Any) -> tuple[Layout, Traced]:
    def draw(*inputs: Any) -> Any:
        return starts.as_arrays("what starts returns", source(*inputs))

    sampler, shapes = trace(draw, *examples)
    may_ignore_key = sampler.program.has_constant_output or len(examples) > 1
    if may_ignore_key and not sampler.equals(trace(draw, *examples)[0]):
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
def _draw(problem: Problem, row: Any, sampler: Traced | None, key: jax.Array, shared: Any) -> jax.Array:
    """From a start's number, or with no sampler from the start itself; and from any data that it reads."""
    item, own = row
    if sampler is not None:
        data = [] if shared is None else [filled(shared, own or ())]
        item = problem.layout.flatten(sampler(jax.random.fold_in(key, item), *data))
    return problem.nearest(item)


@RowKernel
def _draw_data(problem: Problem, run: jax.Array, sampler: Traced, key: jax.Array, number: Any) -> list[Any]:
    for word in (run, np.uint32(_DATA_STREAM), number):
        key = jax.random.fold_in(key, word)
    return sampler(key)
