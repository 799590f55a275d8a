"""The full rule where all is smooth: the evidence, gathered again where another look may tell more."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from nonconvex_jax.backends import devices
from nonconvex_jax.core.codes import Outcome, Reason
from nonconvex_jax.core.records import join_rows, put_rows, take_rows
from nonconvex_jax.problem import Problem
from nonconvex_jax.verdicts import lengths, units, witness
from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.decision import Evidence, decide, is_by_curvature, outcome
from nonconvex_jax.verdicts.evidence import Demands, gather
from nonconvex_jax.verdicts.region import Region

CLEARLY = 8  # Times the noise.


def examine(context: Context, region: Region, demands: Demands, is_bare: bool) -> Evidence:
    """`region` is in the user's units."""
    if context.length_scale is not None:
        demands = demands._replace(journey=np.full(region.x.shape, np.inf))
    seen, balanced = gathered(context, region, demands)
    case = _Case(context, region.with_length(region.length.copy()), demands, seen, balanced)
    case.with_differences()
    if context.length_scale is None:
        case.at_a_wider_scale(is_bare)
        if is_bare:
            case.at_a_finer_scale()
    if region.layout.dtype == np.float32:
        case.in_float64()
    return case.seen


def one_of_each(
    nullity: np.ndarray, level: np.ndarray, resolution: np.ndarray, length: np.ndarray, problem: Problem
) -> tuple[np.ndarray, np.ndarray]:
    """One flat minimum for each manifold that they seem to lie on, and for each of them, which that is.

    A manifold has one value throughout. Points on the floor of a valley that slopes do not.
    """
    if problem.has_own_data:  # Each run has a landscape of its own.
        return np.arange(len(level)), np.arange(len(level))
    near_zero = np.median(resolution * length**2) + np.finfo(float).tiny
    kinds = nullity + 1j * np.round(np.arcsinh(level.astype(float) / near_zero) / (64 * problem.layout.eps))
    shortest_first = np.argsort(length)
    distinct, first = np.unique(kinds[shortest_first], return_index=True, equal_nan=False)
    return shortest_first[first], np.searchsorted(distinct, kinds).clip(max=len(first) - 1)


def is_truly_flat(context: Context, region: Region, demands: Demands, nullity: np.ndarray) -> np.ndarray:
    """Whether that many directions are flat in float64 and in balanced units. It needs the Hessian."""
    if not context.is_dense:
        return np.ones(len(region), bool)
    with in_float64(context, region) as (context, region):
        second, _ = gathered(context, region, demands)
        lowest = region.moved_to(second.critical_point + second.descent).sample().value[:, 0]
    # Rounded data can tilt a manifold, but by no more than this.
    tilt = CLEARLY * region.data_eps * (np.abs(second.level) + region.data_eps * second.descent_scale)
    falls = (second.level - lowest > tilt) | (
        second.level - second.value > tilt + CLEARLY * second.value_noise
    )
    return second.is_near & (second.nullity >= nullity) & (second.num_negative == 0) & ~falls


@dataclasses.dataclass(frozen=True)
class _Case:
    """Some points and the best evidence on them so far, which each further look may replace."""

    context: Context
    region: Region
    demands: Demands
    seen: Evidence
    balanced: Region

    def look_again(
        self, context: Context, region: Region, rows: np.ndarray, is_better: Callable[[Evidence], np.ndarray]
    ) -> None:
        """`region` holds those rows alone."""
        if len(rows):
            again, _ = gathered(context, region, take_rows(self.demands, rows))
            better = is_better(again)
            put_rows(self.seen, rows[better], take_rows(again, better))
            self.region.length[rows[better]] = region.length[better]

    def with_differences(self) -> None:
        """Autodiff's Hessian can fail where the objective is smooth, as at equal singular values."""
        seen, problem = self.seen, self.region.problem
        is_suspect = seen.lacks_derivative | (seen.curvature_jumps & ~seen.slope_jumps)
        has_gradient = np.isfinite(seen.grad_norm + seen.value)
        rows = np.flatnonzero(is_suspect & has_gradient & (not problem.by_differences))
        region = dataclasses.replace(self.region[rows], problem=problem.with_differences())

        def is_better(again: Evidence) -> np.ndarray:
            is_short = seen.lacks_derivative[rows] & (outcome(again) == Outcome.NOT_CONVERGED)
            return is_short | (outcome(again) < Outcome.UNDECIDED)

        self.look_again(self.context, region, rows, is_better)

    def at_a_wider_scale(self, is_bare: bool) -> None:
        """Too small a scale makes a critical point look far away, and a gentle descent look flat."""
        reason = decide(self.seen)
        is_far = reason // 10 == Outcome.NOT_CONVERGED
        is_flat = np.isin(reason, [Reason.NO_DESCENT_FOUND, Reason.PLATEAU])
        rows = np.flatnonzero((is_far & (self.demands.max_distance > 0)) | is_flat)
        wider = lengths.wider_length(self.region[rows])
        is_rescaled = self.balanced.is_rescaled[rows]
        if is_rescaled.any():  # A stiff coordinate may bend long before the rest.
            in_units = lengths.wider_length(self.balanced[rows[is_rescaled]])
            wider[is_rescaled] = np.maximum(wider[is_rescaled], in_units)
        is_wider = wider > lengths.MUCH_WIDER * self.region.length[rows]
        rows, wider = rows[is_wider], wider[is_wider]
        is_enough = (wider > lengths.FAR_OUT * self.region.length[rows]) | (not is_bare)

        def is_better(again: Evidence) -> np.ndarray:
            if_far = np.where(is_by_curvature(again), is_enough, reason[rows] != Reason.FLAT_TAIL)
            # Where the first scale already showed a rise, a wider one that shows no more only blurs it.
            is_same = (decide(again) == reason[rows]) & (again.nullity >= self.seen.nullity[rows])
            is_news = _is_critical(again) & ~(is_same & self.seen.rises[rows])
            return np.where(is_far[rows], _is_critical(again) & if_far, is_news | again.is_on_tail)

        self.look_again(self.context, self.region[rows].with_length(wider), rows, is_better)

    def at_a_finer_scale(self) -> None:
        """Too large a scale makes the landscape look like noise."""

        def is_better(again: Evidence) -> np.ndarray:
            has_stiff_part = (again.nullity < self.region.layout.size) & ~again.counts_are_bounds
            is_curved = _is_critical(again) & (is_by_curvature(again) | has_stiff_part)
            return is_curved | (decide(again) == Reason.UNRESOLVED_SPECTRUM)

        if not is_by_curvature(self.seen)[0]:
            finer = lengths.finer_length(self.balanced)
            rows = np.flatnonzero(finer)
            self.look_again(self.context, self.region[rows].with_length(finer[rows]), rows, is_better)

    def in_float64(self) -> None:
        """Where float32 cannot tell. The data are still rounded, so finer structure is not believed."""
        seen, reason = self.seen, decide(self.seen)
        is_open = np.isin(reason, [Reason.UNRESOLVED_SPECTRUM, Reason.PLATEAU])
        is_flat = (reason // 10 < Outcome.UNDECIDED) & (seen.nullity > 0)
        rows = np.flatnonzero((is_open | is_flat) & self.demands.wants_search)
        is_level = (reason[rows] == Reason.NO_DESCENT_FOUND) & ~seen.rises[rows]
        if is_level.any():  # A manifold needs no second search.
            level = rows[is_level]
            traits = take_rows((seen.nullity, seen.level, seen.resolution, self.region.length), level)
            chosen, kind = one_of_each(*traits, self.region.problem)
            some, demands = level[chosen], take_rows(self.demands, level[chosen])
            is_level[is_level] = is_truly_flat(self.context, self.region[some], demands, seen.nullity[some])[
                kind
            ]
        rows = rows[~is_level & (self.context.is_dense | is_open[rows] | seen.rises[rows])]
        if not len(rows):
            return
        first = take_rows(seen, rows)
        with in_float64(self.context, self.region[rows]) as (wide, region):
            if wide is not self.context:
                self.look_again(wide, region, rows, functools.partial(_corrects, region, first))
        # These belong to the point as the user computes it.
        seen.value[rows], seen.value_noise[rows] = first.value, first.value_noise
        seen.grad_norm[rows] = first.grad_norm


def _corrects(region: Region, first: Evidence, again: Evidence) -> np.ndarray:
    """Whether the evidence from float64 is to replace that from float32."""
    before, after = outcome(first), outcome(again)
    is_sharper = (again.nullity < first.nullity) & ~first.counts_are_bounds & (after < Outcome.UNDECIDED)
    is_sharper &= again.is_steady
    is_sharper &= (after == Outcome.MINIMUM) == (before == Outcome.MINIMUM)
    overturns = (before == Outcome.MINIMUM) & (after != Outcome.MINIMUM) & (after != Outcome.UNDECIDED)
    # Rounded data can tilt a manifold of minima, or put a tiny ridge in a flat one. Against those it takes a
    # fall that float32 could show, or that the rounding could not have made.
    rows = np.flatnonzero(overturns & ~(first.rises & (after == Outcome.NOT_CONVERGED)))
    if len(rows):
        margin = CLEARLY * np.fmin(first.value_noise, region.data_eps * again.descent_scale)[rows]
        overturns[rows] = witness.lower_point(region[rows], take_rows(again, rows), margin)[1] > margin
    return is_sharper | overturns | ((before == Outcome.UNDECIDED) & (after != Outcome.UNDECIDED))


def _is_critical(seen: Evidence) -> np.ndarray:
    return seen.is_steady & (outcome(seen) < Outcome.UNDECIDED)


@contextlib.contextmanager
def in_float64(context: Context, region: Region) -> Iterator[tuple[Context, Region]]:
    """Both as they are, if the objective or the device allows no wider numbers."""
    with jax.enable_x64(True):
        if (wide := context.in_float64()) is not None:
            own = {name: getattr(region.problem, name) for name in ("own_types", "face_columns")}
            problem = dataclasses.replace(wide.host_problem, **own)
            yield wide, dataclasses.replace(region, problem=problem, data_eps=region.layout.eps)
            return
    yield context, region


def gathered(context: Context, region: Region, demands: Demands) -> tuple[Evidence, Region]:
    """Also returns the region in the units that were used."""

    @np.errstate(all="ignore")
    def one(rows: slice) -> tuple[Evidence, np.ndarray, np.ndarray]:
        part = units.balanced(region[rows], demands.journey[rows])
        seen = gather(part, context.model_type, take_rows(demands, rows))
        return seen, np.broadcast_to(part.units, part.x.shape), np.broadcast_to(part.slack, part.x.shape)

    batches = context.batches(len(region))
    # Without a Hessian, each point may fill the device.
    parts = devices.map_on_spare_cores(one, batches) if context.is_dense else list(map(one, batches))
    seen, *scales = join_rows(parts)
    return seen, region.in_units(*scales)
