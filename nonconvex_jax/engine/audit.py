"""Checking a few of a study's own runs against plain JAX, one run at a time.

A fast backend is a compiler, and may be wrong on just one program or one chip.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax import backends
from nonconvex_jax.backends import Kernel, Tiling, transfers
from nonconvex_jax.core.codes import Outcome, Status
from nonconvex_jax.core.records import take_rows
from nonconvex_jax.engine import minibatches, stages
from nonconvex_jax.engine import run as one
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.engine.minibatches import Sampling
from nonconvex_jax.engine.source import Source, noise_key, take_ids
from nonconvex_jax.linalg.vectors import host_norm, host_unit, probe_vectors
from nonconvex_jax.methods import Method
from nonconvex_jax.problem import Problem
from nonconvex_jax.verdicts import Context
from nonconvex_jax.verdicts.region import Region

_MAX_RUNS, _RUNS_FOR_EACH_AUDITED = 16, 256
_CHEAP_BYTES = 2**14  # For all audited runs together.
_NUM_STEPS = 2  # The second uses the method's state.
# In rounding units. The larger ones upset every rounding inside, and are still too small to bend anything.
_NUDGES = np.array([2.0, 32.0, 512.0])
_NOISE_MARGIN = 16
# Of a move. A method may magnify rounding by a condition number, in ways that no nudge of its start stirs.
_STEP_TOLERANCE = 1e-2
# Of a start. A key cannot be nudged, and a sampler may work in float32 whatever it returns.
_DRAW_TOLERANCE = 3e-4

# Named results for points of shape (n, m, d), each of shape (n, m, k).
Results = dict[str, np.ndarray]
Alter = Callable[[Any], Any]  # What is done to a tree of data.
Reference = Callable[
    [np.ndarray, np.ndarray, Alter], Results
]  # From some rows' numbers, and points for them.


class Disagreement(Exception):
    """A fast backend's numbers differ from plain JAX's by more than rounding."""


def is_needed(problem: Problem) -> bool:
    return backends.is_fast(problem)


def compile_for_runs(context: Context, source: Source) -> None:
    """What `check_runs` needs."""
    if is_needed(context.problem):
        _plain_draws(context.problem, source, np.arange(1))
        Region.compile_for(backends.plain(context.host_problem), width=1)


def compile_for_steps(experiment: Experiment) -> None:
    _plain_steps(experiment, np.arange(1), stages.starts(experiment, range(1))[:, None])


def check_runs(experiment: Experiment, chunk: Chunk) -> None:
    """Check the draw, and the derivatives at both ends, of a run for each reason and of the first runs."""
    ids, findings = chunk.ids, chunk.findings
    affordable = max(len(ids) // _RUNS_FOR_EACH_AUDITED, _CHEAP_BYTES // experiment.problem.bytes_per_lane, 1)
    reasons = np.flatnonzero(np.bincount(findings.reason))
    wanted = [*(np.argmax(findings.reason == reason) for reason in reasons), *range(min(len(ids), _MAX_RUNS))]
    rows = np.array(list(dict.fromkeys(wanted))[: min(affordable, _MAX_RUNS)])
    starts = stages.starts(experiment, take_ids(ids, rows)).astype(float)
    _check_draws(experiment, take_ids(ids, rows), starts)
    started = rows
    # Where a run has flown to, overflow decides the numbers.
    rows = rows[findings.reason[rows] // 10 != Outcome.DIVERGED]
    reported = {"value": findings.value[rows], "gradient norm": findings.grad_norm[rows]}
    data = stages.data(experiment, take_ids(ids, np.concatenate([started, rows])))
    check_points(
        experiment.context.host_problem, np.concatenate([starts, chunk.params[rows]]), reported, data
    )


def check_points(
    problem: Problem, points: np.ndarray, reported: Results | None = None, data: Any = None
) -> None:
    """Check the value, the gradient and one Hessian product, and what was `reported` of the last points."""
    points = points.astype(float)
    ours = _derivatives(problem, points[:, None], data)
    for name, numbers in (reported or {}).items():
        ours[f"reported {name}"][len(points) - len(numbers) :, 0, 0] = numbers

    def reference(rows: np.ndarray, x: np.ndarray, altered: Alter) -> Results:
        plain, own = altered((backends.plain(problem), take_rows(data, rows)))
        return _derivatives(plain, x, own)

    for name, is_faulty in _faults(problem, points, ours, reference).items():
        if is_faulty.any():
            raise Disagreement(f"the {name} differs at {is_faulty.sum()} of {len(points)} points")


def check_steps(experiment: Experiment) -> None:
    """Check the first steps that the pool itself takes. This is too slow to repeat for a compiled pool."""
    ids = np.arange(min(experiment.num_starts, experiment.plan.tiling.capacity, _MAX_RUNS // 2))
    ends = (
        stages.descend(experiment.with_stop(max_steps=_NUM_STEPS), stages.draw(experiment, ids))
        .on_host()
        .params
    )
    starts = stages.starts(experiment, ids).astype(float)
    _, has_paused = _plain_steps(experiment, ids, starts[:, None])
    ids, starts, ends = (array[~has_paused[:, 0]] for array in (ids, starts, ends))

    def reference(rows: np.ndarray, points: np.ndarray, altered: Alter) -> Results:
        return {"move": _plain_steps(experiment, ids[rows], points, altered)[0] - starts[rows, None]}

    ours = {"move": (ends - starts)[:, None]}
    is_faulty = _faults(experiment.problem, starts, ours, reference, _STEP_TOLERANCE)["move"]
    if 4 * is_faulty.sum() > len(ids):  # Rounding may tip the odd line search the other way.
        raise Disagreement(f"the first steps differ in {is_faulty.sum()} of {len(ids)} runs")


@np.errstate(all="ignore")
def _check_draws(experiment: Experiment, ids: np.ndarray, starts: np.ndarray) -> None:
    """A sampler of data may round, sort or threshold its draws, and so turn one's rounding into a jump."""
    ours = [starts, *(stages.data(experiment, ids) or ())]
    plain = _plain_draws(experiment.problem, experiment.source, ids)
    for number, pair in enumerate(zip(ours, plain)):
        own, exact = (np.ascontiguousarray(x.reshape(len(ids), -1), complex).view(float) for x in pair)
        is_close = host_norm(own - exact) <= _DRAW_TOLERANCE * host_norm(exact)
        is_faulty = ~is_close & (np.isfinite(own).all(1) | np.isfinite(exact).all(1))
        is_strict = number == 0 and not experiment.source.reads_data
        if is_faulty.any() if is_strict else 2 * is_faulty.sum() > len(ids):
            raise Disagreement(
                f"{'an array of the data of ' * (number > 0)}start {ids[is_faulty][0]} is drawn differently"
            )


@np.errstate(all="ignore")
def _faults(
    problem: Problem,
    points: np.ndarray,
    ours: Results,
    reference: Reference,
    least_tolerance: float = 0.0,
) -> dict[str, np.ndarray]:
    """For each result, where it differs from the reference by more than rounding."""
    eps, tiny = float(jnp.finfo(problem.coarsest_float).eps), float(np.finfo(problem.layout.dtype).tiny)
    tolerance = max(eps ** (2 / 3), least_tolerance)
    plain = reference(np.arange(len(points)), points[:, None], _unaltered)

    def allowed(sizes: np.ndarray) -> np.ndarray:
        # Where terms cancel, as in 1 - cos(x), they round as the result does at other points.
        finite: np.ndarray = np.nan_to_num(sizes, posinf=0)
        typical = np.quantile(finite, 0.75) if len(sizes) else 0  # Half of the points are ends.
        return tolerance * sizes + 4 * eps * typical + tiny / eps

    excess = {
        name: host_norm(ours[name] - exact)[:, 0] - allowed(host_norm(exact)[:, 0])
        for name, exact in plain.items()
    }
    faults = {name: ~(more <= 0) & np.isfinite(points).all(1) for name, more in excess.items()}
    # A sum of data may cancel, as a centred column's does, and no nudge of the point stirs its rounding.
    for altered in (_unaltered, _nudged):
        rows = np.flatnonzero(np.any(list(faults.values()), axis=0))
        if not len(rows):
            break
        size = np.abs(points[rows]) + host_norm(points[rows])[:, None] / np.sqrt(problem.layout.size)
        nudges = eps * size[:, None] * _NUDGES[:, None] * probe_vectors(len(_NUDGES), problem.layout)
        nearby = reference(rows, points[rows, None] + np.concatenate([nudges, -nudges], axis=1), altered)
        for name, exact in plain.items():
            faults[name][rows] &= _exceeds_noise(
                ours[name][rows], excess[name][rows], exact[rows], nearby[name]
            )
    return faults


def _exceeds_noise(ours: np.ndarray, excess: np.ndarray, exact: np.ndarray, nearby: np.ndarray) -> np.ndarray:
    ahead, behind = np.split(nearby - exact, 2, axis=1)
    # What rounding the point does to the result, and the scatter that is left when the slope cancels.
    noise = host_norm(ahead[:, 0]) + host_norm(ahead + behind).max(1)
    is_finite = np.isfinite(np.concatenate([exact, nearby], axis=1)).all(2)
    is_wrong = is_finite.all(1) & ~(excess <= _NOISE_MARGIN * noise)
    return is_wrong | (np.isfinite(ours[:, 0]).all(1) & ~is_finite.any(1))


@np.errstate(all="ignore")
def _derivatives(problem: Problem, points: np.ndarray, data: Any) -> Results:
    origins = Region.at(problem, np.zeros(points.shape[::2]), data, width=None if is_needed(problem) else 1)
    sample = origins.sample(points, host_unit(probe_vectors(1, problem.layout)))
    results = {
        "value": sample.value,
        "gradient": sample.grad,
        "Hessian product": sample.product,
        "reported value": sample.value.copy(),
        "reported gradient norm": host_norm(sample.grad),
    }
    return {name: array.reshape(*points.shape[:2], -1) for name, array in results.items()}


def _unaltered(data: Any) -> Any:
    return data


def _nudged(data: Any) -> Any:
    """Each real number moves by a rounding unit or two. Whole ones stay, since they may be labels."""

    def nudge(array: Any) -> Any:
        if not jnp.issubdtype(array.dtype, jnp.floating):
            return array
        array, eps = np.asarray(array), float(jnp.finfo(array.dtype).eps)
        factors = 1 + eps * np.random.default_rng(0).choice([-1, 1], array.shape)
        return np.where(array == np.round(array), array, array * factors).astype(array.dtype)

    return jax.tree.map(nudge, data)


def _plain_draws(problem: Problem, source: Source, ids: np.ndarray) -> list[np.ndarray]:
    drawn = source.on_device(backends.plain(problem), Tiling(1, _MAX_RUNS), ids)
    return transfers.fetch([drawn.start, *(drawn.data or ())], len(ids))


def _plain_steps(
    experiment: Experiment, ids: np.ndarray, points: np.ndarray, altered: Alter = _unaltered
) -> tuple[np.ndarray, np.ndarray]:
    """Where the first steps lead from points of shape (n, m, d), and whether each run paused on the way."""
    plain, stop = backends.plain(experiment.problem), experiment.with_stop(max_steps=_NUM_STEPS).stop
    starts = points.astype(plain.layout.dtype)
    ends, has_paused = np.empty(points.shape), np.empty(points.shape[:2], bool)
    plain, data = altered((plain, stages.data(experiment, ids) if len(ids) else None))
    for i, j in np.ndindex(has_paused.shape):
        own = plain.with_data(take_rows(data, i))
        ends[i, j], has_paused[i, j] = _take_steps(
            own, experiment.method, stop, experiment.source.key, np.uint32(ids[i]), starts[i, j]
        )
    return ends, has_paused


@Kernel
def _take_steps(
    problem: Problem, method: Method, stop: one.Stop, key: jax.Array, start_id: Any, start: Any
) -> tuple[jax.Array, jax.Array]:
    key = noise_key(key, start_id)
    run = one.begin(problem, method, start, key)
    sampling = minibatches.look(problem, method, stop, run, Sampling.first(key)) if problem.batches else None
    run, _ = lax.while_loop(
        lambda now: now[0].status == Status.RUNNING,
        lambda now: minibatches.advance(problem, method, stop, *now)[:2],
        (run, sampling),
    )
    return run.params, run.status == Status.PAUSED
