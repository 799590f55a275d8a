"""Judging the ends of many runs: the quick test, the full rule for the rest, and what their journeys add."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from nonconvex_jax.backends import transfers
from nonconvex_jax.core import blas
from nonconvex_jax.core.codes import Outcome, Reason
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.core.records import put_rows, take_rows, writable
from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.verdicts import edges, examining, flight, kinks, lengths, quick, rule, units
from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.decision import Evidence, decide, findings_of, outcome
from nonconvex_jax.verdicts.evidence import Demands
from nonconvex_jax.verdicts.region import Region, inner
from nonconvex_jax.verdicts.screening import BEYOND_RECALL, Journeys, Screened, screen
from nonconvex_jax.verdicts.smoothness import NEAR
from nonconvex_jax.verdicts.visits import Landing, Visits

_MIN_TO_SHARE = 64
_LOST = 1e12  # In spreads of the starts. Past this, any run that is not at a critical point has diverged.


class Judged(NamedTuple):
    findings: Findings  # Its arrays may be read-only.
    is_stray: np.ndarray  # At a strict saddle whose stable subspace the run did not start on.


@np.errstate(all="ignore")
def judge_ends(context: Context, runs: Journeys, count: int, seen: Screened | None = None) -> Judged:
    """Judge the first `count` runs, which may have been `seen` by the screen already."""
    seen, dtype = seen or screen(context, runs, count), context.problem.layout.dtype
    if seen.certificate is None:
        findings, rows = Findings.blank(count, dtype), np.arange(count)
    else:
        certified = transfers.fetch(
            seen.certificate._replace(trace=None, level=None, place=None), count
        )._asdict()
        findings = Findings.among(certified | {"index": np.broadcast_to(np.int32(0), count)})
        rows = _uncertified(context, runs, seen, findings)
    if not len(rows):
        return Judged(findings, np.zeros(count, bool))

    judged = Judged(writable(findings), np.zeros(count, bool))
    runs, seen = transfers.fetch_rows((runs, seen), rows)
    is_finite = ~np.isnan(seen.length)
    put_rows(judged.findings, rows[~is_finite], Findings.blank(1, dtype))
    if is_finite.any():
        put_rows(judged, rows[is_finite], _judge_by_rule(context, *take_rows((runs, seen), is_finite)))
    return judged


@np.errstate(all="ignore")
@blas.one_thread()
def lower_point_beside(context: Context, run: Journeys) -> np.ndarray:
    """For one run, a point lower than its end if that is a saddle, or else NaN."""
    seen = transfers.fetch(screen(context, run, 1), 1)
    run = run._replace(chatter=NEAR * seen.length)  # It has been judged to be near already.
    region = _region(context, run, seen)
    return rule.lower_point(region, _evidence(context, region, run, seen))[0]


def _uncertified(context: Context, runs: Journeys, seen: Screened, found: Findings) -> np.ndarray:
    """The rows that the quick test left open, and those of its flat minima that are in doubt."""
    rows = np.flatnonzero(found.reason != Reason.POSITIVE_CURVATURE.value)
    is_open, is_flat = (found.reason[rows] == code for code in (quick.OPEN, Reason.NO_DESCENT_FOUND.value))
    if is_flat.any():
        doubt = _doubt_flat_minima if runs.data is None else _doubt_each_flat_minimum
        is_open[is_flat] = doubt(context, runs, seen, rows[is_flat])
    return rows[is_open]


@blas.one_thread()
def _doubt_flat_minima(context: Context, runs: Journeys, seen: Screened, rows: np.ndarray) -> np.ndarray:
    found: Any = seen.certificate
    traits = transfers.fetch_rows((found.nullity, found.level, found.resolution, seen.length), rows)
    chosen, kind = examining.one_of_each(*traits, context.problem)
    nullity, length = traits[0][chosen], traits[3].astype(float)
    some, seen = transfers.fetch_rows((runs, seen), rows[chosen])
    region, demands = context.region(some.end, seen.length), _demands(context, some, seen)
    is_doubted = ~examining.is_truly_flat(context, region, demands, nullity)[kind]
    if context.length_scale is None:  # Within a journey that is tiny beside the landscape, all looks flat.
        is_doubted |= lengths.MUCH_WIDER * length < lengths.wider_length(region[[region.length.argmin()]])
    return is_doubted


@blas.one_thread()
def _doubt_each_flat_minimum(
    context: Context, runs: Journeys, seen: Screened, rows: np.ndarray
) -> np.ndarray:
    """Runs with their own data cannot stand for each other, so each takes the quick test in float64."""
    some, seen = transfers.fetch_rows((runs, seen), rows)
    region = context.region(some.end, seen.length, some.data)
    is_doubted = units.balanced(region, _demands(context, some, seen).journey).is_rescaled
    if context.length_scale is None:
        is_doubted |= lengths.MUCH_WIDER * region.length < lengths.wider_length(region)
    with examining.in_float64(context, region) as (wide, _):
        if wide is not context and context.is_dense:
            wider = jax.tree.map(
                lambda x: x.astype(float) if x.dtype.kind == "f" else x, some._replace(data=None)
            )
            wide = dataclasses.replace(wide, spreads=wide.spreads.astype(float))
            first, again = (
                seen.certificate,
                screen(wide, wider._replace(data=some.data), len(rows)).certificate,
            )
            reason, nullity = transfers.fetch((again.reason, again.nullity), len(rows))  # type: ignore[union-attr]
            is_doubted |= (reason != Reason.NO_DESCENT_FOUND.value) | (nullity < first.nullity)  # type: ignore[union-attr]
    return is_doubted


@blas.one_thread()
def _judge_by_rule(context: Context, runs: Journeys, seen: Screened) -> Judged:
    region = _region(context, runs, seen)
    evidence = _evidence(context, region, runs, seen)
    if runs.visits is not None:
        rows = np.flatnonzero(outcome(evidence) <= Outcome.STRICT_SADDLE)
        if len(rows):
            evidence.is_near[rows] = _draws_in(
                context, region[rows], *take_rows((runs.visits, evidence), rows)
            )
    # A projection can put a run on a saddle exactly, with no help from rounding.
    is_stray = (outcome(evidence) == Outcome.STRICT_SADDLE) & (not context.problem.geometry.is_bounded)
    is_stray &= ~evidence.is_at_kink
    first_grad = region[is_stray].moved_to(runs.start[is_stray]).sample().grad[:, 0]
    overlap = inner(host_unit(first_grad), host_unit(evidence.descent[is_stray]))
    is_stray[is_stray] = np.abs(overlap) > 100 * region.layout.eps
    return Judged(findings_of(evidence, region.layout.dtype), is_stray)


def _draws_in(context: Context, centres: Region, visits: Visits, home: Evidence) -> np.ndarray:
    """Whether the points of each cloud lead back to its critical point."""
    count, each, size = visits.points.shape
    # Newton's method goes only a tenth of the length scale.
    reach = host_norm(visits.points - home.critical_point[:, None]).max(1)
    region = centres.with_length(np.maximum(centres.length, 2 * reach / NEAR))[np.arange(count).repeat(each)]
    region, no = region.moved_to(visits.points.reshape(-1, size)), np.zeros(count * each, bool)
    anywhere = np.full(region.x.shape, np.inf)
    demands = Demands(no + NEAR, anywhere, anywhere, wants_search=no, chatter=visits.radius.repeat(each))
    found = examining.gathered(context, region, demands)[0]
    kinks.look(context, region, demands, found)
    found = jax.tree.map(lambda column: column.reshape(count, each, *column.shape[1:]), found)
    landing = Landing(
        travel=host_norm(found.critical_point - visits.points) / visits.radius[:, None],
        miss=host_norm(found.critical_point - home.critical_point[:, None]) / visits.radius[:, None],
        fall=found.value - found.level,
        gap=np.abs(found.level - home.level[:, None]) - 8 * found.value_noise,
    )
    is_alike = found.is_near & (found.num_negative == home.num_negative[:, None])
    # At a saddle, any extent along the way down grows, however well the other directions hide it.
    down = np.abs(inner(visits.points - home.critical_point[:, None], host_unit(home.descent)[:, None]))
    blur = 1e-3 * visits.radius + 16 * centres.layout.eps * host_norm(home.critical_point)
    is_leaving = (home.num_negative > 0) & (down[:, -1] > np.maximum(down[:, 0] / 2, blur))
    return is_alike.all(1) & ~is_leaving & landing.is_home(home.nullity > 0)


def _region(context: Context, runs: Journeys, seen: Screened) -> Region:
    region = context.region(runs.end, seen.length, runs.data)
    return region if context.length_scale else lengths.or_bare(region, context.spread)


def _demands(context: Context, runs: Journeys, seen: Screened) -> Demands:
    journey = lengths.journey(runs.start, runs.end.astype(float), context.spreads)
    is_lenient = runs.met_tolerance | bool(context.length_scale)
    max_lag = lengths.max_lag(
        journey, seen.length[:, None], is_lenient[:, None], context.problem.layout.eps, runs.extent
    )
    chatter = np.zeros(len(journey)) if runs.chatter is None else runs.chatter
    return Demands(seen.max_distance, max_lag, journey, np.ones(len(journey), bool), chatter)


def _evidence(context: Context, region: Region, runs: Journeys, seen: Screened) -> Evidence:
    # A run may slide along a symmetry, such as a change of scale, and be at a minimum; but not this far.
    is_remote = seen.remoteness > BEYOND_RECALL
    is_gone = _have_flown(context, region, runs.start, is_remote & seen.may_have_flown)
    evidence = _examine_once_each(
        context, region, seen, _demands(context, runs, seen)._replace(wants_search=~is_gone)
    )

    reason = decide(evidence)
    is_gone |= (reason // 10 >= Outcome.UNDECIDED) & ~(seen.remoteness < _LOST)
    is_suspect = (reason // 10 > Outcome.MINIMUM) & (reason != Reason.NOT_FINITE) & seen.may_have_flown
    is_gone |= _have_flown(context, region, runs.start, is_suspect & ~is_remote)
    return evidence._replace(has_flown=is_gone & (reason != Reason.POSITIVE_CURVATURE))


def _examine_once_each(context: Context, region: Region, seen: Screened, demands: Demands) -> Evidence:
    """Runs that end at the same point share one verdict."""
    if seen.certificate is None:
        return rule.examine(context, region, demands, is_bare=False)
    leaders = leader_of = np.arange(len(region))
    if len(region) >= _MIN_TO_SHARE and not region.problem.has_own_data:
        leaders, leader_of = _twins(region, seen.certificate, demands)
    shared = rule.examine(context, region[leaders], take_rows(demands, leaders), is_bare=False)
    return take_rows(shared, leader_of)._replace(
        value=seen.certificate.value, grad_norm=seen.certificate.grad_norm
    )


def _have_flown(context: Context, ends: Region, starts: np.ndarray, is_suspect: np.ndarray) -> np.ndarray:
    flown, suspects = np.zeros(len(ends), bool), np.flatnonzero(is_suspect)
    for batch in context.batches(len(suspects)):
        rows = suspects[batch]
        flown[rows] = flight.has_flown(context.model_type(ends[rows]), starts[rows])
    return flown


def _twins(region: Region, certificate: quick.Certificate, demands: Demands) -> tuple[np.ndarray, np.ndarray]:
    """Group points that agree in place, curvature, slope and scale. Returns the leaders, and each one's."""

    def bins(numbers: np.ndarray, per_doubling: float) -> np.ndarray:
        return np.round(per_doubling * np.log2(np.abs(numbers).astype(float)))

    cell = 2.0 ** (bins(region.length, 1) - 14)
    traits = [
        cell,
        bins(certificate.trace, 1024),
        np.sign(certificate.trace),
        bins(certificate.grad_norm, 1),
        certificate.nullity,
        demands.max_distance,
        demands.wants_search,
    ]
    # A coordinate on a much smaller scale than the rest has smaller cells.
    own = np.where(demands.journey > 0, 2.0 ** (bins(demands.journey, 1) - 8), np.inf)
    place = np.round(region.x / np.minimum(cell[:, None], own))
    traits += [edges.sides(region)] if region.problem.face_columns else []
    keys = np.column_stack([place, *traits]) + 0.0  # Adding zero turns -0 into 0.
    _, leaders, leader_of = np.unique(
        keys.view(f"V{keys[0].nbytes}")[:, 0], return_index=True, return_inverse=True
    )
    return leaders, leader_of
