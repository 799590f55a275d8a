"""The description of a study: as it was asked for, and with every default filled in."""

import dataclasses
from typing import Any

import jax
import numpy as np

from nonconvex_jax.engine.plan import Plan
from nonconvex_jax.engine.run import Stop
from nonconvex_jax.engine.source import Source
from nonconvex_jax.methods import Method
from nonconvex_jax.problem import Definition, Problem
from nonconvex_jax.verdicts import Context


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `run_study` that decide what is run: checked and traced, with nothing compiled.

    Attributes:
        method: As given, before any default is chosen.
        shared: Whether the starts are divided among the processes of `jax.distributed`.
    """

    definition: Definition
    method: Method
    source: Source
    num_starts: int
    grad_tol: float | None
    max_steps: int
    length_scale: float | None
    backend: str
    num_lanes: int | None
    devices: tuple[Any, ...]
    shared: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """All that decides where start `i` ends and what is said of it. Every stage is a function of this."""

    definition: Definition
    context: Context
    method: Method
    source: Source
    stop: Stop
    plan: Plan
    num_starts: int

    @property
    def problem(self) -> Problem:
        return self.context.problem

    # Of these variants, only another kind of method or another device compiles anything.

    def with_method(self, method: Method) -> "Experiment":
        return dataclasses.replace(self, method=method)

    def with_stop(self, **changes: Any) -> "Experiment":
        numbers = {name: type(getattr(self.stop, name))(new) for name, new in changes.items()}
        stop = self.stop._replace(**numbers)
        return dataclasses.replace(
            self, stop=stop, context=dataclasses.replace(self.context, spread=float(stop.spread))
        )

    def starting_at(self, points: np.ndarray, runs: np.ndarray | None = None) -> "Experiment":
        """From those flat points, all in this process; with the data and noise of those runs, if given."""
        points = np.asarray(points, self.source.layout.dtype)
        source = dataclasses.replace(self.source, sampler=None, reads_data=False, points=points, runs=runs)
        return dataclasses.replace(
            self, source=source, num_starts=len(points), plan=self.plan._replace(num_hosts=1)
        )

    def on_device(self, device: Any) -> "Experiment":
        context = dataclasses.replace(self.context, problem=jax.device_put(self.problem, device))
        return dataclasses.replace(self, source=self.source.moved_to(device), context=context)
