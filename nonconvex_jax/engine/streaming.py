"""All of this process's chunks, run side by side on its devices and handed over in order."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

import jax

from nonconvex_jax.backends import devices
from nonconvex_jax.backends.pool import Heartbeat
from nonconvex_jax.engine import audit, stages, workers
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.engine.preparing import compile_full_rule

T = TypeVar("T")

# What is kept of a finished chunk. It runs on the chunk's own thread, with the experiment on its device.
Reduce = Callable[[Experiment, Chunk], T]


def stream(
    experiment: Experiment,
    reduce: Reduce[T],
    progress: bool | None,
    first: int = 0,
    audits: bool = False,
    num_examples: int | None = None,
) -> Generator[T, None, None]:
    """The starts from `first` on. Close the generator to stop the work. `audits` checks the first chunk.

    `num_examples` is that of `stages.run_chunk`.
    """
    is_audited = audits and audit.is_needed(experiment.problem)
    audited = next(_own_chunks(experiment, first), None) if is_audited else None

    def work(there: Experiment, ids: range, heartbeat: Heartbeat) -> T:
        chunk = stages.run_chunk(there, ids, heartbeat, num_examples)
        if ids == audited:
            audit.check_runs(there, chunk)
        return reduce(there, chunk)

    return deal(experiment, work, progress, first)


def deal(
    experiment: Experiment,
    work: Callable[[Experiment, range, Heartbeat], T],
    progress: bool | None = False,
    first: int = 0,
) -> Generator[T, None, None]:
    """`work` on each chunk of the starts, in a worker's thread and with the experiment on its device."""
    plan = experiment.plan
    places = (
        [(None, experiment)]
        if len(plan.devices) == 1
        else [(d, experiment.on_device(d)) for d in plan.devices]
    )

    def job(worker: int, ids: range, heartbeat: Heartbeat) -> T:
        device, there = places[worker % len(places)]
        with devices.placed(device):
            if device is not None:
                compile_full_rule(there.context)
            return work(there, ids, heartbeat)

    jobs = [functools.partial(job, worker) for worker in range(plan.num_workers)]
    total = -(-(experiment.num_starts - first) // plan.num_hosts)
    return workers.stream(jobs, _own_chunks(experiment, first), total, progress)


def _own_chunks(experiment: Experiment, first: int) -> Iterator[range]:
    plan = experiment.plan
    host = jax.process_index() if plan.num_hosts > 1 else 0
    return itertools.islice(plan.chunks(experiment.num_starts, first), host, None, plan.num_hosts)


def run_all(experiment: Experiment, reduce: Reduce[T], progress: bool | None = False) -> list[T]:
    with contextlib.closing(stream(experiment, reduce, progress)) as parts:
        return list(parts)
