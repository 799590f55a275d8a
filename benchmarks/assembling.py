"""The kernels that a study would run on a GPU, through NVIDIA's assembler. No card is needed."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import races
from cuda import pathfinder
from problems import Case

from nonconvex_jax.backends import devices, pool, tiling
from nonconvex_jax.backends.native import gpu
from nonconvex_jax.backends.native.gpu.ptx import to_ptx
from nonconvex_jax.engine import stages
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.verdicts import Context
from nonconvex_jax.verdicts.screening import compile_screen

_REPORTED = {
    "registers": r"Used (\d+) registers",
    "spilled": r"(\d+) bytes spill stores",
    "stack": r"(\d+) bytes stack frame",
    "shared": r"(\d+) bytes smem",
}


class _Assembler:
    """Stands in for a card. It assembles what it is given to load, and runs nothing."""

    num_bytes = 2**36

    def __init__(self) -> None:
        self.reports: list[dict[str, float]] = []

    def load(self, text: str, block_size: int, owner: object) -> tuple[None, int]:
        began = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(to_ptx(text))
            command = [pathfinder.find_nvidia_binary_utility("ptxas"), "-v", "-arch=sm_90", "kernel.ptx"]
            said = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True)
        if said.returncode:
            raise RuntimeError(said.stderr)
        found = {
            name: max(map(int, re.findall(pattern, said.stderr)), default=0)
            for name, pattern in _REPORTED.items()
        }
        self.reports.append(found | {"seconds": time.perf_counter() - began})
        return None, 1

    def zeros(self, shapes: Any) -> list[np.ndarray]:
        return [np.zeros(*pair) for pair in shapes]

    def put(self, arrays: Sequence[Any]) -> list[Any]:
        return list(arrays)

    read = staticmethod(np.copy)


def kernels(case: Case, methods: Sequence[str]) -> Iterator[tuple[str, dict[str, float]]]:
    """The resources of each method's pool, and of the screen."""
    for method in methods:
        experiment = _experiment(case, method)
        problem, drawn = experiment.problem, stages.draw(experiment, range(1))
        card, teams = _Assembler(), []

        def processor(width: int, team: int, card: Any = card, teams: list[int] = teams) -> gpu.Gpu:
            teams.append(team)
            return gpu.Gpu(card, team)

        with (
            mock.patch.object(devices, "native_processor", processor),
            mock.patch.object(tiling, "_NativeOnCpu", tiling._NativeOnGpu),
        ):
            shape = tiling.policy_for(problem).for_pool(case.num_starts, 1, 2**30, None)
            pool.warm_up(*stages.pool_arguments(experiment, drawn)[:3], shape)
            yield method, {"threads": teams[-1]} | card.reports.pop()
            if method == methods[-1]:
                compile_screen(Context.of(problem, None, shape.capacity))
                yield "screen", {"threads": teams[-1]} | card.reports.pop()


class _Prepared(Exception):
    pass


def _experiment(case: Case, method: str) -> Experiment:
    """With the method's defaults measured on this CPU."""

    def stop(experiment: Experiment) -> None:
        raise _Prepared(experiment)

    with (
        mock.patch("nonconvex_jax.engine.preparing._compile_pool", stop),
        mock.patch("nonconvex_jax.engine.preparing.compiling.ahead"),
    ):
        try:
            races.run_ours(case, method, num_starts=16, backend="native")
        except _Prepared as prepared:
            return prepared.args[0]
    raise AssertionError("the study was not stopped")
