"""What a result may ask of the experiment that made it."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from nonconvex_jax.core.codes import Status, Trouble
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.points.table import Located
from nonconvex_jax.results.single import History


class Origin(Protocol):
    """Everything that needs the objective. Points are flat rows, and `runs` are numbers of starts."""

    def starts(self, runs: np.ndarray) -> np.ndarray: ...

    def args(self, run: int) -> tuple[Any, ...]: ...

    def evaluate(self, function: Callable[..., Any], ends: np.ndarray) -> Any:
        """For the first runs."""

    def history(self, run: int, end: tuple[int, Status] | None = None) -> History:
        """`end` is the run's number of steps and its status. Without it, they are found by a run more."""

    def end(self, run: int) -> np.ndarray:
        """Found by making the run again."""

    def eigenvalues(self, run: int, point: np.ndarray, k: int | None, which: str) -> np.ndarray: ...

    def lower_point(self, run: int, end: np.ndarray, status: Status) -> np.ndarray:
        """Beside the saddle that the run ended at."""

    def diagnose(self, runs: np.ndarray, ends: np.ndarray, num_steps: np.ndarray) -> Trouble:
        """Why those runs did not converge."""

    def diagnose_divergence(self, runs: np.ndarray) -> Trouble: ...

    def locate(self, ends: np.ndarray, findings: Findings) -> Located:
        """The critical points that the first runs ended at."""

    def steps_near_saddles(self, runs: np.ndarray, status: np.ndarray, radius: float) -> np.ndarray:
        """Two rows: the steps that each run took within `radius` of a strict saddle, and all its steps."""

    def values(self, points: np.ndarray) -> np.ndarray:
        """The objective at those points."""

    def locate_from(self, points: np.ndarray, spread: float, descends: bool) -> Located:
        """The critical points that the method reaches from those points; or, with no descent, that lie there.

        Verdicts take their scale from the spread of the study's own starts, or from `spread` if that is more.
        """


def required(origin: Origin | None, purpose: str) -> Origin:
    if origin is None:
        raise ValueError(
            f"{purpose} needs the objective, which a sample, or a loaded or copied study, does not hold; "
            "run the study again with the same key, which gives the same runs."
        )
    return origin
