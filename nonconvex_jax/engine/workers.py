"""Chunks shared among threads, with progress shown and Ctrl-C answered by the calling thread."""

import collections
import concurrent.futures
import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

from nonconvex_jax.backends import settings
from nonconvex_jax.backends.pool import Heartbeat
from nonconvex_jax.core import blas

T = TypeVar("T")

_BAR_DELAY_SECONDS = 1.0
_CHUNKS_AHEAD = 2  # For each worker. It bounds the memory that waits for the caller.


def stream(
    jobs: Sequence[Callable[[range, Heartbeat], T]],
    chunks: Iterable[range],
    total: int,
    progress: bool | None,
) -> Generator[T, None, None]:
    """Deal the chunks to one thread for each job in turn, and yield the results in order.

    Once the generator is closed, or fails, the jobs end at their next heartbeat.
    """
    abandoned = threading.Event()
    finished = [0] * len(jobs)

    @settings.carried
    def work(worker: int, chunk: range) -> T:
        def heartbeat(more: int) -> None:
            finished[worker] += more
            if abandoned.is_set():
                raise concurrent.futures.CancelledError

        with blas.one_thread() if len(jobs) > 1 else contextlib.nullcontext():
            return jobs[worker](chunk, heartbeat)

    bar = progress_bar(total, progress)
    threads = [concurrent.futures.ThreadPoolExecutor(1, thread_name_prefix="nonconvex_jax") for _ in jobs]
    turns = zip(itertools.cycle(range(len(jobs))), chunks)
    submitted = (threads[worker].submit(work, worker, chunk) for worker, chunk in turns)
    try:
        pending = collections.deque(itertools.islice(submitted, _CHUNKS_AHEAD * len(jobs)))
        while pending:
            is_done = concurrent.futures.wait([pending[0]], timeout=0.1).done
            if bar is not None:
                bar.update(sum(finished) - bar.n)
            if is_done:
                pending.extend(itertools.islice(submitted, 1))
                yield pending.popleft().result()
    finally:
        abandoned.set()
        for thread in threads:
            thread.shutdown(wait=False, cancel_futures=True)
        if bar is not None:
            bar.close()


def progress_bar(total: int, wanted: bool | None, unit: str = "run") -> Any:
    """By default a bar appears only on long work, and only where a person is watching."""
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if not (watched if wanted is None else wanted):
        return None
    from tqdm import tqdm

    delay = 0 if wanted else _BAR_DELAY_SECONDS
    return tqdm(total=total, unit=unit, unit_scale=True, leave=False, delay=delay, miniters=0)
