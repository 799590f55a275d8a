"""A cheap test that settles clear minima across lanes, and leaves all else to the full rule.

It inverts the Hessian's clearly positive part, and checks that Newton's method with that one matrix
reaches a critical point nearby and pulls displaced points back to it. If directions are left over, it
checks that moving far along random ones leads to other critical points. The point then lies on a
manifold of them, with positive curvature across it, and is a minimum (the Morse-Bott case).
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.core.codes import Reason
from nonconvex_jax.core.hashing import mixed
from nonconvex_jax.core.records import select
from nonconvex_jax.linalg.newton import secant_gain
from nonconvex_jax.linalg.vectors import dot, norm, probe_vectors, unit
from nonconvex_jax.problem import Problem
from nonconvex_jax.verdicts import saturation
from nonconvex_jax.verdicts.inverses import DenseInverse, Inverse, KrylovInverse, is_dense
from nonconvex_jax.verdicts.visits import Landing, Visits

OPEN = -1
_MAX_ATTEMPTS, _FINER = 5, 1 / 32
_ROUGH, _MAX_RETURN_STEPS = 0.05, 16
_LEAST_REACH = 1 / 64  # Of a move along flat directions, in length scales.


class Case(NamedTuple):
    x: jax.Array
    length: jax.Array
    max_distance: jax.Array  # From the critical point, in length scales.
    max_lag: jax.Array  # The same for each coordinate, in its own units.
    leap: jax.Array  # The run's journey if it may have flown away, else zero.
    visits: Visits | None = None  # If `x` is the centre of a cloud.


class Certificate(NamedTuple):
    reason: Any  # That of a minimum, or `OPEN`. For a cloud, also `FAR_FROM_CRITICAL`.
    value: Any
    grad_norm: Any
    min_eigenvalue: Any
    nullity: Any
    counts_are_bounds: Any
    resolution: Any
    trace: Any  # Of the Hessian.
    level: Any  # The value at the critical point.
    place: Any  # Two words. Isolated minima that agree in them are the same point.


class _Chord(NamedTuple):
    """Newton's method with a fixed Hessian, in the units of `inverse`."""

    problem: Problem
    case: Case
    inverse: Inverse
    ulps: jax.Array  # A rounding unit of each coordinate.

    def grad(self, offset: jax.Array) -> jax.Array:
        x = self.case.x + self.case.length * offset
        return self.problem.evaluate(x).grad / self.inverse.scale / self.case.length

    def settle(
        self, offset: jax.Array, max_steps: int, rescale: bool, enough: Any = None
    ) -> tuple[jax.Array, ...]:
        """Minimise over the stiff directions. Returns the offset, the next step, and if it is critical.

        A step that is no longer than `enough` counts as none.
        """

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            offset, move, _, old_grad, gain, _, turn = carry
            offset = offset + move
            grad = self.grad(offset)
            if rescale:
                gain = secant_gain(gain, move, old_grad, grad)
            # Far from its point, the Hessian is no better than a rough solve.
            move = -gain * self.inverse.solve(grad, _ROUGH if rescale else 1e-3)
            is_critical = jnp.all(jnp.abs(grad) <= self.inverse.noise)
            is_critical |= enough is not None and jnp.linalg.norm(move) <= enough
            is_short = ~is_critical & self.inverse.can_improve(grad, move)
            going = is_short & (turn + 1 < max_steps) & (jnp.max(jnp.abs(move)) < 1)
            return offset, move, is_critical, grad if rescale else (), gain, going, turn + 1

        zero, one, no = jnp.zeros_like(offset), jnp.ones((), offset.dtype), jnp.bool_(False)
        first = offset, zero, no, zero if rescale else (), one, ~no, jnp.int32(0)
        return lax.while_loop(lambda carry: carry[5], step, first)[:3]

    def pulls_back(self, centre: jax.Array, creep: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Whether the one Hessian holds wherever the critical point may be, and how well that is known."""
        probes = jnp.asarray(probe_vectors(3, self.problem.layout))
        # Inverse iteration finds the softest direction, however little of it the probe has.
        noise = self.inverse.noise * probes[0]
        blur = self.inverse.solve(noise)
        softest = self.inverse.solve(unit(blur + jnp.where(dot(blur, creep) < 0, -creep, creep)))
        direction, softness = unit(softest), norm(softest)
        doubt = jnp.maximum(jnp.linalg.norm(blur), softness * jnp.sqrt(jnp.mean(noise**2)))
        reach = 8 * (doubt + jnp.linalg.norm(creep)) + 2 * jnp.linalg.norm(centre)
        push = reach * (direction + self.inverse.stiff_direction(probes[1]) / 2)

        def worst_miss(sign: jax.Array) -> jax.Array:
            return jnp.max(jnp.abs(self.inverse.miss(self.grad(centre + sign * push), sign * push)))

        misses = lax.map(worst_miss, jnp.array([1, -1], centre.dtype))
        return jnp.all(misses <= jnp.max(jnp.abs(push)) / 10), doubt

    def is_on_manifold(self, centre: jax.Array) -> jax.Array:
        # Far enough that the slope of a faint quartic stands above the noise.
        least_reach = jnp.clip(jnp.exp(jnp.log(256 * jnp.max(self.inverse.noise)) / 3), _LEAST_REACH, 0.25)

        def leads_to_critical_point(last: jax.Array, probe: jax.Array) -> tuple[jax.Array, jax.Array]:
            # Each direction is at right angles to the last, or else opposite to it.
            direction = self.inverse.flat_direction(probe)
            direction -= dot(direction, last) * last
            direction = unit(jnp.where(norm(direction) > 0.03, direction, -last))
            # Where the valley bends sharply, stop short, lest the line leave it altogether.
            bend = norm(self.inverse.solve(self.grad(centre + direction / 4), _ROUGH)) * 4
            reach = jnp.fmax(0.25 / jnp.maximum(1, 4 * bend), least_reach)
            digits = np.finfo(centre.dtype).precision
            end, _, is_critical = self.settle(centre + reach * direction, 5 * digits, rescale=True)
            has_stayed = self.inverse.strays(end - centre - reach * direction) <= reach / 128
            distance = norm(end - centre)
            return direction, is_critical & has_stayed & (distance < 4 * reach) & (distance > reach / 4)

        probes = jnp.asarray(probe_vectors(3, self.problem.layout)[1:])
        leapt_along_it = 2 * self.inverse.flat_share(self.case.leap) > norm(self.case.leap)
        is_level = jnp.all(lax.scan(leads_to_critical_point, 0 * centre, probes)[1])
        return is_level & ~leapt_along_it & ~self.may_be_saturated(centre)

    def draws_in(self, visits: Visits, centre: jax.Array, is_flat: jax.Array) -> jax.Array:
        """Whether the points of a cloud lead back to the critical point."""
        x, length = self.case.x, self.case.length
        radius = visits.radius / length

        def land(point: jax.Array) -> tuple[jax.Array, jax.Array]:
            end, rest, is_critical = self.settle((point - x) / length, _MAX_RETURN_STEPS, True, radius / 16)
            return end + rest, is_critical

        points = jax.vmap(self.problem.nearest)(visits.points)
        ends, have_landed = lax.map(land, points)
        every = jnp.concatenate([points, x + length * ends, x + length * centre[None]])
        blank = jnp.zeros(len(every), x.dtype)
        values = lax.cond(is_flat, lambda: lax.map(self.problem.value, every), lambda: blank)
        (before, after), level = jnp.split(values[:-1], 2), values[-1]
        landing = Landing(
            travel=jnp.linalg.norm(ends - (points - x) / length, axis=1) / radius,
            miss=jnp.linalg.norm(ends - centre, axis=1) / radius,
            fall=before - after,
            gap=jnp.abs(after - level) - 16 * self.problem.layout.eps * jnp.abs(level),
        )
        return jnp.all(have_landed) & landing.is_home(is_flat)

    def may_be_saturated(self, centre: jax.Array) -> jax.Array:
        way_back = self.inverse.way_back(self.case.x / self.case.length)
        count, layout = len(saturation.SHARES), self.problem.layout
        shares = jnp.asarray(np.pad(saturation.SHARES, (0, 3), "edge"), layout.dtype)
        nudges = np.pad(probe_vectors(3, layout), [(count, 0), (0, 0)])
        grads = lax.map(
            lambda row: self.grad(centre + row[0] * way_back + 2 * self.ulps * row[1]), (shares, nudges)
        )
        magnified = jnp.max(jnp.abs(grads[count:] - grads[count - 1]), axis=0)
        return jnp.any(saturation.wakes(jnp.abs(grads[:count]), self.inverse.noise, magnified))


def certify(problem: Problem, case: Case) -> tuple[Certificate, jax.Array]:
    """Test the point. If that fails, test again from nearer, or with softer directions counted as stiff.

    Also returns where Newton's method ended.
    """

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        first, x, turn, _, fineness = carry
        moved = (x - case.x) / case.length
        seen, nearer, is_nearer, is_cut_short = _attempt(problem, case._replace(x=x), moved, fineness)
        goes_finer = is_cut_short & ~is_nearer & (fineness == 1)
        going = (is_nearer | goes_finer) & (seen.reason == OPEN) & (turn + 1 < _MAX_ATTEMPTS)
        first = select(turn == 0, seen, first)
        # The end's own eigenvalue is reported, unless it says little about the critical point's.
        is_steady = jnp.abs(first.min_eigenvalue - seen.min_eigenvalue) <= 0.1 * seen.min_eigenvalue
        seen = seen._replace(value=first.value, grad_norm=first.grad_norm, trace=first.trace)
        at_end = is_steady | (seen.reason == OPEN)
        seen = seen._replace(min_eigenvalue=jnp.where(at_end, first.min_eigenvalue, seen.min_eigenvalue))
        return seen, nearer, turn + 1, going, jnp.where(goes_finer, _FINER, fineness)

    zero, no = jnp.zeros((), case.x.dtype), jnp.bool_(False)
    blank = Certificate(
        jnp.int32(OPEN), zero, zero, zero, jnp.int32(0), no, zero, zero, zero, jnp.zeros(2, np.uint32)
    )
    return lax.while_loop(lambda carry: carry[3], attempt, (blank, case.x, jnp.int32(0), ~no, zero + 1))[:2]


class _Attempt(NamedTuple):
    seen: Certificate
    end: jax.Array  # Of Newton's method.
    is_nearer: jax.Array  # That was progress.
    is_cut_short: jax.Array  # It left a slope along directions that were taken to be flat.


def _attempt(problem: Problem, case: Case, moved: jax.Array, fineness: jax.Array) -> _Attempt:
    """`moved` is the way from the run's end to this point, in length scales."""
    layout = problem.layout
    point, product = problem.linearize(case.x, case.length)
    grad_norm = norm(point.grad)
    ulps = layout.eps * (jnp.abs(case.x) / case.length + 1 / math.sqrt(layout.size))
    inverse: Inverse
    if is_dense(layout):
        inverse = DenseInverse(layout, product, ulps, grad_norm / case.length, fineness)
    else:
        inverse = KrylovInverse(layout, product, ulps)
    chord = _Chord(problem, case, inverse, ulps)

    centre, creep, is_critical = chord.settle(0 * moved, np.finfo(layout.dtype).precision + 2, rescale=False)
    is_near = (jnp.linalg.norm(moved + centre) <= case.max_distance) & jnp.isfinite(point.value)
    is_near &= jnp.all(case.length * jnp.abs(moved + centre) <= case.max_lag)
    untested = jnp.bool_(False), jnp.ones((), layout.dtype)
    is_minimum, doubt = lax.cond(is_critical & is_near, chord.pulls_back, lambda *_: untested, centre, creep)
    found = inverse.spectrum(is_minimum)
    is_minimum &= found.is_clear
    if layout.size > 1:
        is_flat = is_minimum & (found.nullity > 0)
        is_minimum = lax.cond(is_flat, chord.is_on_manifold, lambda _: is_minimum, centre)

    distance = jnp.linalg.norm(centre)
    is_nearer = is_near & (distance > 8 * jnp.linalg.norm(ulps)) & (jnp.linalg.norm(creep) < distance / 4)
    lowest, resolution = inverse.scale * found.lowest, inverse.scale * found.resolution
    counts = found.nullity, found.counts_are_bounds
    kind_of_minimum = jnp.where(found.nullity > 0, Reason.NO_DESCENT_FOUND, Reason.POSITIVE_CURVATURE)
    reason = jnp.where(is_minimum, kind_of_minimum, OPEN).astype(jnp.int32)
    if case.visits is not None:
        draws_in = functools.partial(chord.draws_in, case.visits, centre, found.nullity > 0)
        is_home = lax.cond(is_minimum, draws_in, lambda: is_near | (found.nullity > 0))
        reason = jnp.where(is_home, reason, jnp.int32(Reason.FAR_FROM_CRITICAL))
    end = case.x + case.length * centre
    # A cell this small lies within the reach over which the Hessian was seen to hold.
    place = _cell(end, 4 * case.length * doubt / math.sqrt(layout.size))
    seen = Certificate(
        reason, point.value, grad_norm, lowest, *counts, resolution, inverse.trace, problem.value(end), place
    )
    is_cut_short = is_near & ~is_critical & (found.nullity > 0)
    return _Attempt(seen, problem.nearest(end), is_nearer, is_cut_short)


def _cell(x: jax.Array, most: jax.Array) -> jax.Array:
    """A hash, of 64 bits, of the cell that `x` is in. Its side is a power of two, and at most `most`."""
    limits = np.finfo(x.dtype)
    exponent = jnp.maximum(most, limits.tiny).view(f"u{x.itemsize}") >> limits.nmant << limits.nmant
    side = exponent.view(x.dtype)
    cell = jnp.append(jnp.round(x / side), side)
    words = lax.bitcast_convert_type(jnp.where(cell == 0, 0, cell), np.uint32).ravel()
    salts = np.random.default_rng(0).integers(2**32, size=(2, len(words)), dtype=np.uint32)
    return jnp.sum(mixed(words ^ salts), axis=1, dtype=np.uint32)
