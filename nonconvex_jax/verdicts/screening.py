"""The first pass over the ends of runs, on the device: the scale of each journey, and the quick test."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.backends import RowKernel, Tiling, tiling, transfers
from nonconvex_jax.core.codes import Reason
from nonconvex_jax.linalg.hessian import normal_stiffness
from nonconvex_jax.linalg.vectors import norm
from nonconvex_jax.problem import Problem
from nonconvex_jax.problem.faces import Face
from nonconvex_jax.verdicts import edges, kinks, lengths, quick
from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.inverses import is_dense, max_flat_modes
from nonconvex_jax.verdicts.smoothness import NEAR, TIGHT
from nonconvex_jax.verdicts.visits import Visits

# In spreads of the starts. Past this, even a minimum is lost if a leap along flat directions led to it.
BEYOND_RECALL = 30


class Journeys(NamedTuple):
    """Runs to judge, as flat rows on the host or on the device."""

    start: Any
    end: Any
    met_tolerance: Any
    leapt: Any
    data: Any = None  # Each run's own, if any.
    visits: Visits | None = None  # If `end` is the centre of a cloud.
    chatter: Any = None  # As in `Demands`, if the objective has kinks.

    @property
    def extent(self) -> Any:
        """How far the known points of the cloud lie from its centre, in each coordinate."""
        return 0 if self.visits is None else abs(self.visits.points - self.end[..., None, :]).max(-2)


class Screened(NamedTuple):
    length: Any  # NaN if the run is not finite.
    max_distance: Any
    may_have_flown: Any
    remoteness: Any  # The distance travelled, in spreads of the starts.
    certificate: quick.Certificate | None


def screen(context: Context, runs: Journeys, count: int) -> Screened:
    """Screen the first `count` runs. The results may stay on the device, and have more rows than that."""
    (kernel, problem, shape), runs = _kernel_for(context), runs._replace(chatter=None)
    scales = np.array([context.spread, context.length_scale or 0], problem.layout.dtype)
    if len(runs.end) != tiling.policy_for(problem).padded(count, shape):
        return kernel(
            problem, shape, transfers.fetch(runs, count), scales, context.spreads, heartbeat=context.heartbeat
        )
    context.heartbeat()
    return kernel.once(problem, shape, runs, count, scales, context.spreads)


def compile_screen(context: Context) -> None:
    kernel, problem, shape = _kernel_for(context)
    layout = problem.layout
    points, flags = np.empty((0, layout.size), layout.dtype), np.empty(0, bool)
    kernel.compile(
        problem,
        shape,
        Journeys(points, points, flags, flags, context.problem.no_data()),
        np.empty(2, layout.dtype),
        context.spreads,
    )


def _kernel_for(context: Context) -> tuple[RowKernel, Problem, Tiling]:
    problem, layout = context.problem, context.problem.layout
    if is_dense(layout):  # For a few cheap points, the quick test is not worth compiling.
        is_tested = context.capacity > (1 if problem.bytes_per_lane >= 2**16 else 8)
    else:  # Without a Hessian, it holds the objective some twenty times, which is too many of a long one.
        is_tested = not problem.is_long
    table_rows = layout.size if is_dense(layout) else max_flat_modes(layout.size)
    lane_bytes = max(
        problem.bytes_per_lane, is_tested * table_rows * layout.size * layout.dtype.itemsize // 2
    )
    shape = tiling.policy_for(problem).for_long_calls(
        context.capacity, lane_bytes, min(layout.size, 1024), not is_dense(layout)
    )
    return (_screen, problem, shape) if is_tested else (_measure, problem.without_objective(), shape)


def _measured(problem: Problem, run: Journeys, scales: jax.Array, spreads: jax.Array) -> Screened:
    """`scales` holds the spread of the starts and the user's length scale, or zero for none."""
    spread, chosen = scales
    travel = norm(run.end - run.start)
    if run.visits is not None:  # The run has travelled all over its cloud too.
        spread = jnp.maximum(spread, 2 * norm(run.extent))
    length = jnp.where(
        chosen > 0, chosen, lengths.of_journey(travel, norm(run.end), spread, problem.layout.eps)
    )
    remoteness = travel / jnp.where(spread > 0, spread, jnp.maximum(norm(run.start), 1))
    max_distance = (
        jnp.where(run.met_tolerance, NEAR, TIGHT) if run.visits is None else run.visits.radius / length
    )
    return Screened(
        length=jnp.where(jnp.isfinite(run.end).all(), length, jnp.nan),
        max_distance=max_distance.astype(length.dtype),
        may_have_flown=run.leapt & (remoteness > 3),
        remoteness=remoteness,
        certificate=None,
    )


_measure = RowKernel(_measured)


@RowKernel
def _screen(problem: Problem, run: Journeys, scales: jax.Array, spreads: jax.Array) -> Screened:
    problem, seen = problem.with_data(run.data), _measured(problem, run, scales, spreads)
    leap = (run.end - run.start) * (run.leapt & (seen.remoteness > BEYOND_RECALL))
    journey = lengths.journey(run.start, run.end, spreads)
    is_lenient = run.met_tolerance | (scales[1] > 0)
    max_lag = lengths.max_lag(journey, seen.length, is_lenient, problem.layout.eps, run.extent)
    end = run.end if run.visits is None else problem.nearest(run.end)
    case = quick.Case(end, seen.length, seen.max_distance, max_lag, leap, run.visits)
    certificate = (
        _certify_on_face(problem, case) if problem.geometry.is_bounded else _certify(problem, case)[0]
    )
    reason = certificate.reason
    if run.visits is not None and kinks.are_judged(problem):  # Newton's method knows of no kink in the cloud.
        reason = jnp.where(reason == Reason.FAR_FROM_CRITICAL, quick.OPEN, reason)
    return seen._replace(certificate=certificate._replace(reason=reason.astype(jnp.int8)))


def _certify(problem: Problem, case: quick.Case) -> tuple[quick.Certificate, jax.Array]:
    return quick.certify(problem.with_stiffness(normal_stiffness(problem, case.x)), case)


def _certify_on_face(problem: Problem, case: quick.Case) -> quick.Certificate:
    holds = edges.holds(problem, case.x, case.length)
    found, critical_point = _certify(problem.on_face(Face(holds.side)), case)
    return found._replace(
        reason=jnp.where(edges.still_hold(problem, holds, critical_point), found.reason, quick.OPEN),
        value=holds.value,
        grad_norm=norm(holds.grad),
        min_eigenvalue=jnp.where(
            edges.num_free(problem.geometry, holds.side) > 0, found.min_eigenvalue, np.nan
        ),
    )
