"""`rare_rate`."""

import contextlib
import functools
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from nonconvex_jax.backends import devices, settings
from nonconvex_jax.core import checks
from nonconvex_jax.engine.experiment import Experiment, Request
from nonconvex_jax.engine.fallback import with_fallback
from nonconvex_jax.engine.preparing import prepare
from nonconvex_jax.methods import MethodLike
from nonconvex_jax.problem import Objective
from nonconvex_jax.problem.data import Arguments
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.problem.starts import Sampler, is_drawn
from nonconvex_jax.rare import estimating, inspection
from nonconvex_jax.rare.events import Event, LowScore, RunEnd, SaddleStop, check_score
from nonconvex_jax.results.rare import Doubt, RareRate
from nonconvex_jax.results.study import Study
from nonconvex_jax.studies.arguments import args_of, make_request, starts_of
from nonconvex_jax.studies.driver.describing import schema_of
from nonconvex_jax.studies.driver.loop import run_experiment
from nonconvex_jax.studies.driver.sinks import EveryRun

_MIN_RUNS = 10_000
_BATCH = 2**13  # Fixed, so that a new `num_runs` compiles nothing.


def rare_rate(
    objective: Objective,
    method: MethodLike | None = None,
    *,
    starts: Any = None,
    grad_tol: float | None = None,
    num_runs: int = 2_000_000,
    key: Any = 0,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
    max_steps: int = 10_000,
    score: Callable[[RunEnd], Any] | None = None,
    threshold: float | None = None,
    confidence: float = 0.95,
    widen: bool = True,
    progress: bool | None = None,
    length_scale: float | None = None,
    backend: str = "auto",
) -> RareRate:
    """The chance that a run stops at a strict saddle, where that is too small to count.

    This is the rate of `strict_saddle` in `run_study` with the same arguments, found by subset simulation.
    Where that cannot be trusted, the result's `doubt` says why, and it holds a plain count or a bound.
    New values of the method's numbers, `key`, `args`, `grad_tol` and `num_runs` compile nothing.

    Args:
        starts: `normal`, `uniform` or `ball`. Any other function of a key can only be counted.
        grad_tol: A run stops at its first iterate whose gradient norm is at most this.
        num_runs: The most runs to make.
        score: For another event: a JAX function from one `RunEnd` to a number that falls as the event nears.
        threshold: That event is `score(end) <= threshold`.
        confidence: The level of the intervals.
        widen: Run the chains in float64, whatever the width of the starts, if the objective allows it.
            JAX's settings are left as they are.

    The other arguments are those of `run_study`. For examples, see docs/rare-rates.md.
    """
    num_runs = checks.count("num_runs", num_runs, least=_MIN_RUNS)
    confidence = checks.probability("confidence", confidence)
    grad_tol = checks.optional_positive("grad_tol", grad_tol)
    check_score(score, threshold, grad_tol)
    starts = starts_of(objective, starts)
    if not is_drawn(starts):
        raise TypeError(
            f"starts is {reprlib.repr(starts)}; pass a sampler such as normal((2,)). Given points have no "
            "rarer ones between them: count those with run_study."
        )
    arguments = Arguments(args_of(objective, args), checks.prng_key(key))
    if arguments.num_rows is not None:
        raise TypeError(
            "args holds per_run with given rows; pass a function of a key, or count with run_study."
        )
    has_random_data = bool(arguments.own or arguments.minibatch)

    def set_up(backend: str, starts: Any) -> _SetUp:
        request = make_request(
            objective, method, starts=starts, num_starts=_BATCH, key=key, args=args, has_aux=has_aux,
            space=space, grad_tol=grad_tol, max_steps=max_steps, length_scale=length_scale, backend=backend,
        )  # fmt: skip
        event: Event
        if score is None:
            event = SaddleStop(grad_tol)  # type: ignore[arg-type]
        else:
            event = LowScore.make(score, float(threshold), request.source.layout)  # type: ignore[arg-type]
        return _SetUp(request, prepare(request, backend), event)

    def attempt(backend: str) -> RareRate:
        with _in_float_width(functools.partial(set_up, backend), starts, widen and not has_random_data) as (
            request,
            experiment,
            event,
        ):
            schema, law = schema_of(request, experiment), starts
            if has_random_data:
                law = Doubt.RANDOM_DATA
            elif not isinstance(starts, Sampler):
                law = Doubt.FIXED_SAMPLER
            elif inspection.is_noisy(experiment):
                law = Doubt.NOISY_METHOD

            @settings.carried
            def replay(points: np.ndarray, runs: np.ndarray | None) -> Study:
                return run_experiment(experiment.starting_at(points, runs), schema, EveryRun)

            with estimating.running(experiment, event, num_runs, progress) as runner:
                return estimating.estimate_rate(runner, law, confidence, schema.settings, replay)

    with settings.ours():
        return with_fallback(backend, attempt)


class _SetUp(NamedTuple):
    request: Request
    experiment: Experiment
    event: Event


@contextlib.contextmanager
def _in_float_width(set_up: Callable[[Any], _SetUp], starts: Any, widen: bool) -> Iterator[_SetUp]:
    """Enter float64 if chains can run there, and give what is set up for the starts of that width."""
    dtype = Layout.of("like", starts.like).dtype if isinstance(starts, Sampler) else None
    if widen and dtype == np.float32 and devices.has_float64():

        def widened(key: jax.Array) -> Any:  # The same draws, so that defaults are tuned as in a study.
            return jax.tree.map(
                lambda leaf: leaf.astype(np.float64), starts.place(starts.draw_unit(key, dtype))
            )

        with jax.enable_x64(True):
            try:
                wide = set_up(widened)
            except (TypeError, ValueError):  # It insists on float32. Any other error is raised again below.
                wide = None
            if wide is not None and not inspection.is_noisy(wide.experiment):
                yield wide
                return
    yield set_up(starts)
