"""How a study is cut up: lanes in a pool, starts in a chunk, and the devices that take chunks."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from nonconvex_jax.backends import Tiling, tiling
from nonconvex_jax.backends.devices import num_workers
from nonconvex_jax.engine import hosts
from nonconvex_jax.engine.source import STARTS_PER_KEY
from nonconvex_jax.problem import Problem


class Plan(NamedTuple):
    tiling: Tiling  # The lanes in a pool, and the rows in a chunk's arrays.
    num_workers: int  # In this process.
    devices: tuple[Any, ...]  # The workers take these in turn.
    num_hosts: int

    def chunks(self, num_starts: int, first: int = 0) -> Iterator[range]:
        """Chunks of nearly equal size, as many for each worker, less the starts before `first`."""
        team = self.num_workers * self.num_hosts
        number = min(-(-num_starts // (self.tiling.capacity * team)) * team, num_starts)
        for i in range(first * number // num_starts, number):
            low, high = max(i * num_starts // number, first), (i + 1) * num_starts // number
            cuts = [low, *range((low // STARTS_PER_KEY + 1) * STARTS_PER_KEY, high, STARTS_PER_KEY), high]
            yield from (range(a, b) for a, b in itertools.pairwise(cuts) if a < b)


def make_plan(
    problem: Problem, num_starts: int, num_lanes: int | None, devices: tuple[Any, ...], shared: bool
) -> Plan:
    """If the study is `shared`, all processes must call this together."""
    workers, chunk_bytes = num_workers(problem, devices), tiling.max_chunk_bytes(devices[0])
    num_hosts = jax.process_count() if shared else 1
    if num_hosts > 1:  # All must cut the study alike.
        workers, chunk_bytes = map(min, zip(*hosts.gather_json([workers, chunk_bytes])))
    own_starts = -(-num_starts // num_hosts)
    shape = tiling.policy_for(problem).for_pool(own_starts, workers, chunk_bytes, num_lanes)
    if num_hosts > 1:  # Their processors may have vectors of different widths.
        shape = Tiling(*map(min, zip(*hosts.gather_json(list(shape)))))
    return Plan(shape, min(workers, -(-own_starts // shape.width)), devices, num_hosts)
