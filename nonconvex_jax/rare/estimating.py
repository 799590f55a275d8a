"""Choosing between subset simulation and counting, and assembling the answer."""

import contextlib
import math
from collections.abc import Callable, Iterator

import jax
import numpy as np

from nonconvex_jax.engine import audit, stages, workers
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.problem.starts import Sampler
from nonconvex_jax.rare.events import Event, LowScore
from nonconvex_jax.rare.measure import Survey
from nonconvex_jax.rare.runner import Runner
from nonconvex_jax.rare.saddle_passes import WithDips
from nonconvex_jax.results.rare import Doubt, RareRate
from nonconvex_jax.results.rates import Rate
from nonconvex_jax.results.settings import Settings
from nonconvex_jax.results.study import Study


@contextlib.contextmanager
def running(experiment: Experiment, event: Event, num_runs: int, progress: bool | None) -> Iterator[Runner]:
    """A runner whose method also notes its dips. It has passed the audit."""
    watched = experiment.with_method(WithDips(experiment.method))
    if audit.is_needed(watched.problem):
        audit.check_runs(watched, stages.run_chunk(watched, range(watched.plan.tiling.width)))
    bar = workers.progress_bar(num_runs, progress)
    with contextlib.nullcontext() if bar is None else bar:
        yield Runner(watched, event, num_runs, (lambda _: None) if bar is None else bar.update)


def estimate_rate(
    runner: Runner,
    law: Sampler | Doubt,
    confidence: float,
    settings: Settings,
    replay: Callable[[np.ndarray, np.ndarray | None], Study],
) -> RareRate:
    """`law` is that of the starts, or else the reason why they can only be counted."""
    problem, survey, counted, runs = runner.experiment.problem, None, None, None
    if isinstance(law, Doubt):
        doubt: Doubt | None = law
    else:
        rng = np.random.default_rng(np.asarray(jax.random.key_data(runner.experiment.source.key)))
        survey = Survey(runner, law, problem.coarsest_float, confidence, rng)
        doubt = survey.run()
    curve = () if survey is None else tuple(survey.curve)

    if survey is not None and doubt is None and curve:
        (_, estimate, low, high), examples = curve[-1], survey.examples
    else:
        bound = 1.0 if survey is None else survey.bound
        count = survey.first if survey is not None else runner.count()
        if survey is not None and Rate.of(0, count.total + runner.left, confidence).high < bound:
            count = count.plus(runner.count())
        counted, examples, runs = Rate.of(count.hits, count.total, confidence), count.examples, count.runs
        estimate, low, high = counted[2:] if counted.count else (math.nan, 0.0, min(counted.high, bound))

    examples = examples.astype(problem.layout.dtype)
    return RareRate(
        estimate, low, high, confidence, doubt, counted, curve,
        examples=problem.layout.unflatten(examples),
        num_examples=len(examples),
        num_runs=runner.spent,
        num_levels=0 if survey is None else survey.num_levels,
        threshold=runner.event.cutoff if isinstance(runner.event, LowScore) else None,
        settings=settings,
        _replay=lambda: replay(examples, runs),
    )  # fmt: skip
