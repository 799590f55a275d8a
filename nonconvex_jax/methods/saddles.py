"""A search for saddles of a chosen index, from Hessian-vector products alone.

Along negative curvature it climbs, as high-index saddle dynamics does. Where there is too little of that, the
lowest eigenvector may be a symmetry, which leads nowhere. So it pushes along a direction that comes from the
gradient, which has no part along any symmetry, until the landscape bends down. All else goes downhill.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import pytree, select, static
from nonconvex_jax.linalg.lanczos import Operator
from nonconvex_jax.linalg.tracking import Pair, relax, turn_lower, unit_within
from nonconvex_jax.linalg.vectors import dot, norm, unit
from nonconvex_jax.methods.base import Method, Retry, Scales
from nonconvex_jax.methods.newton import newton_cg
from nonconvex_jax.methods.trust import Trust
from nonconvex_jax.problem import Point, Problem

_WARM_UP = 3  # Steps.
_SETTLED, _REACH = 1 / 256, 2.0  # In length scales.
_FIRST_PATIENCE = 64  # Steps in which the gradient must halve.
_STILL_STEPS = 3
_MEMORY = 0.7  # The last moves of a descent are along the softest directions, where the low saddles lie.
_YIELD = 0.3  # How fast a push turns toward the way that the run gives, which is softer still.
_MANY_PARAMS = 64  # With more, a push that does not yield seldom finds a saddle.
_ORBIT = 2.5  # The radius of a symmetry's orbit is taken to be this many length scales.


class _Attempt(NamedTuple):
    home: jax.Array  # The run's start, or the floor that it has settled on.
    number: jax.Array
    patience: jax.Array
    key: jax.Array
    age: jax.Array
    is_settling: jax.Array
    is_lost: jax.Array
    least_slope: jax.Array
    num_idle: jax.Array  # Steps since that was halved.

    @classmethod
    def begun(cls, home: jax.Array, number: Any, patience: Any, key: jax.Array) -> "_Attempt":
        zero, no, slope = jnp.int32(0), jnp.bool_(False), jnp.asarray(jnp.inf, home.dtype)
        return cls(home, zero + number, zero + patience, key, zero, ~no, no, slope, zero)

    def after_step(
        self, point: Point, is_pushing: jax.Array, lands: jax.Array, is_lost: jax.Array
    ) -> "_Attempt":
        slope = norm(point.grad)
        gains = ~is_pushing & (2 * slope < self.least_slope)
        return self._replace(
            home=jnp.where(lands, point.params, self.home),
            age=self.age + 1,
            is_settling=self.is_settling & ~lands,
            is_lost=is_lost,
            least_slope=jnp.where(lands, jnp.inf, jnp.where(gains, slope, self.least_slope)),
            num_idle=(self.num_idle + 1) * ~(gains | lands),
        )


class _Modes(NamedTuple):
    """The lowest eigenvectors, as far as they are known."""

    vectors: jax.Array
    lasts: Pair
    is_negative: jax.Array  # Too much so for a symmetry.
    may_be_negative: jax.Array


class SearchState(NamedTuple):
    modes: _Modes
    push: jax.Array  # While the run settles, the way back up.
    last_descent: Pair
    trust: Trust
    attempt: _Attempt
    num_still: jax.Array  # Steps in a row that were lost in rounding.
    hvps: jax.Array


@pytree
class SaddleSearch(Method):
    name = "saddle_search"
    index: int = static()
    max_move: Any = None
    _length: Any = None
    _stiffness: Any = None

    @property
    def stops_itself(self) -> bool:
        return True

    @property
    def block_steps(self) -> int:
        return 4

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> Method:
        require_smooth_and_whole(problem, "saddle_search")
        dimension = problem.layout.size - problem.geometry.num_normals
        if self.index > dimension:
            raise ValueError(
                f"index is {self.index}, but the parameters can move in only {dimension} directions; pass "
                f"at most {dimension}."
            )
        return self.filled(_length=scales.length, _stiffness=scales.end_curvature)

    def init(self, problem: Problem, point: Point, key: jax.Array) -> SearchState:
        trust = Trust.first(point.params, self._length)
        return self._set_out(_Attempt.begun(point.params, 0, _FIRST_PATIENCE, key), trust, jnp.int32(0))

    def resume(self, problem: Problem, point: Point, state: SearchState) -> tuple[jax.Array, SearchState]:
        old = state.attempt
        patience = old.patience + (old.num_idle >= old.patience) * (old.patience // 4)
        attempt = _Attempt.begun(old.home, old.number + 1, patience, old.key)
        state = self._set_out(attempt, state.trust, state.hvps)
        return old.home + state.trust.move.vector, state

    def _set_out(self, attempt: _Attempt, trust: Trust, hvps: jax.Array) -> SearchState:
        """Each attempt after the first begins farther from home."""
        x, (key, draw_key) = attempt.home, jax.random.split(attempt.key)
        drawn, no = (
            jax.random.normal(draw_key, (self.index + 1, x.size), x.dtype),
            jnp.zeros(self.index, bool),
        )
        aside = trust.length * unit(drawn[0])
        return SearchState(
            _Modes(drawn[1:], Pair.zero(drawn[1:]), no, no),
            jnp.finfo(x.dtype).eps * aside,  # For a run that starts exactly on the floor.
            Pair.zero(x),
            trust.after_jump(jnp.minimum(attempt.number, 8).astype(x.dtype) / 8 * aside),
            attempt._replace(key=key),
            jnp.int32(0),
            hvps,
        )

    def step(self, problem: Problem, point: Point, state: SearchState) -> tuple[jax.Array, SearchState]:
        x, attempt = point.params, state.attempt
        _, tangent, hessian = problem.tangent_geometry(x)
        trust = state.trust.reviewed(point, self.max_move, self._stiffness, ~attempt.is_settling)
        # Every other attempt first goes all the way down, lest some ridge near home mislead them all.
        sinks = attempt.is_settling & (attempt.number % 2 == 1)
        least = jnp.where(sinks, jnp.inf, 64 * problem.layout.eps * self._stiffness)
        modes, move, spent = self._climb(hessian, tangent, state.modes, point.grad, trust, least)
        is_found = modes.is_negative.all()
        is_pushing = ~is_found & ~attempt.is_settling

        is_held = jnp.where(attempt.is_settling, modes.may_be_negative, modes.is_negative)
        free = _without(modes.vectors * is_held[:, None], tangent)
        push, share = _aimed(free, state.push * is_pushing, point.grad)
        move = move.plus(jnp.maximum(share * trust.radius, 64 * trust.rounding(x)), Pair(push, hessian(push)))
        descent = relax(
            hessian, lambda v: free(v) - dot(v, push) * push, point.grad + move.image, state.last_descent,
            trust.radius, _most_products(x) + 1,
        )  # fmt: skip
        move = move.plus(1, descent.found)

        # A run beside a ridge must not roll off before its modes have shown it.
        waits = ~is_found & (attempt.number == 0) & (attempt.age < _WARM_UP)
        is_lost = ~jnp.isfinite(norm(move.vector) + norm(move.image))
        move = select(waits | is_lost, Pair.zero(x), move)
        moved = norm(move.vector)
        lands = attempt.is_settling & ~is_found & (attempt.age > _WARM_UP)
        lands &= moved <= _SETTLED * trust.length + 16 * trust.rounding(x)
        if_settling = jnp.where(
            moved > 64 * trust.rounding(x), _MEMORY * state.push - move.vector, state.push
        )
        if_found = modes.vectors[-1] * jnp.where(dot(modes.vectors[-1], point.grad) < 0, -1, 1)
        yields = (attempt.number + (x.size > _MANY_PARAMS)) % 2 == 1
        if_pushing = push + jnp.where(yields, _YIELD, 0) * unit(move.vector)
        return x + move.vector, SearchState(
            modes,
            jnp.where(attempt.is_settling, if_settling, jnp.where(is_found, if_found, if_pushing)),
            descent.last,
            select(lands, trust.after_jump(move.vector), trust.after_step(move, point.grad)),
            attempt.after_step(point, is_pushing, lands, is_lost),
            (state.num_still + 1) * (is_found & (moved <= 4 * trust.rounding(x))),
            state.hvps + spent + 1 + descent.num_products,
        )

    def _climb(
        self, hessian: Operator, tangent: Operator, old: _Modes, grad: jax.Array, trust: Trust, least: Any
    ) -> tuple[_Modes, Pair, jax.Array]:
        """Refine each mode, and take Newton's step up along those that are negative."""

        def follow(carry: tuple[jax.Array, Pair], each: Any) -> tuple[tuple[jax.Array, Pair], Any]:
            (done, move), (number, (vector, last, was_negative, _)) = carry, each
            project, hint = _without(done, tangent), trust.move.vector * ~was_negative
            vector = unit_within(project, vector)
            mode, last, spent, _ = turn_lower(hessian, project, vector, last, hint, _most_products(grad))
            # A symmetry's orbit is curved, and so a slope across it passes for curvature along it.
            across = norm(project(grad) - dot(mode.vector, grad) * mode.vector)
            is_negative = mode.curvature < -(across / (_ORBIT * trust.length) + least)
            length = dot(mode.vector, grad + move.image) / norm(mode.image)
            move = move.plus(jnp.where(is_negative, jnp.clip(length, -trust.radius, trust.radius), 0), mode)
            done = jnp.where((jnp.arange(self.index) == number)[:, None], mode.vector, done)
            return (done, move), (spent, last, is_negative, mode.curvature < -least)

        first = jnp.zeros_like(old.vectors), Pair.zero(grad)
        (vectors, move), (spent, *rest) = lax.scan(follow, first, (jnp.arange(self.index), old))
        return _Modes(vectors, *rest), move, jnp.sum(spent, dtype=jnp.int32)

    def retry(self, point: Point, state: SearchState) -> Retry:
        is_refused, params, trust = state.trust.retreat(point)
        return Retry(is_refused, params, state._replace(trust=trust))

    def status(self, point: Point, state: SearchState, stationary: jax.Array) -> jax.Array:
        attempt = state.attempt
        reach = _REACH * state.trust.length * (1 + attempt.number / 4)
        has_failed = attempt.is_lost | (attempt.num_idle >= attempt.patience)
        has_failed |= (attempt.age > 0) & (norm(point.params - attempt.home) > reach)
        status = jnp.where(has_failed, Status.PAUSED, Status.RUNNING)
        status = jnp.where(state.num_still >= _STILL_STEPS, Status.METHOD_TEST, status)
        return jnp.where(stationary & state.modes.is_negative.all(), Status.GRAD_TOL, status)

    def counters(self, state: SearchState) -> dict[str, jax.Array]:
        return {"hvps": state.hvps, "restarts": state.attempt.number}


def _most_products(x: jax.Array) -> int:
    """For one mode in one step. A small problem gains more from a new Hessian than from using the old well."""
    return min(max(math.isqrt(x.size) // 3, 2), 64)


def _without(rows: jax.Array, tangent: Operator) -> Operator:
    """The projection on the tangents that are orthogonal to those rows, which are orthonormal or zero."""
    return lambda vector: tangent(vector) - jnp.sum(jnp.sum(rows * vector, axis=1)[:, None] * rows, axis=0)


def _aimed(free: Operator, push: jax.Array, grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The direction to push along, and the share of a full step that the rest of the slope allows.

    Once all else has relaxed, the gradient lies along the push, less any part that a symmetry would absorb.
    """
    push, grad = unit_within(free, push), unit(free(grad))
    cos = dot(push, grad)
    return unit(push + cos**15 / 2 * grad), jnp.maximum(cos**2, 0.25)


def require_smooth_and_whole(problem: Problem, caller: str) -> None:
    if problem.geometry.is_bounded:
        raise ValueError(
            f"space has edges, on which a saddle has no single index for {caller} to seek; write the bounds "
            "into the objective, as by a softplus or a softmax."
        )
    if problem.batches is not None:
        raise ValueError(f"args holds a minibatch, but {caller} needs exact curvature; pass all the rows.")


def saddle_search(index: int = 1, *, max_move: float | None = None) -> Method:
    """A method that converges to critical points with `index` negative eigenvalues.

    It climbs along the lowest eigenvectors and descends along the rest, as high-index saddle dynamics does
    (Yin, Zhang and Zhang 2019). From near a minimum it pushes uphill until the landscape bends down. Flat
    directions are not counted, and need not be declared. A search that strays or makes no progress sets out
    again in a random direction, and `counters["restarts"]` says how often. Each step takes a gradient and a few
    Hessian-vector products, and no Hessian is formed. A new `index` compiles again.

    The verdict, not the method, says where a run ended: use `study.index == index` as the event.

    Args:
        index: 1 for the passes between minima. 0 is `newton_cg()`.
        max_move: The longest move along any one direction. By default, each run keeps to the distance over
            which its quadratic model holds.

    >>> import nonconvex_jax as ncj
    >>> study = ncj.run_study(ncj.landscapes.himmelblau(), saddle_search(), num_starts=200)
    >>> [round(point.value, 2) for point in study.critical_points()]
    [13.31, 67.72, 104.02, 178.34]
    """
    index, max_move = checks.count("index", index, least=0), checks.optional_positive("max_move", max_move)
    return SaddleSearch(index, max_move) if index else newton_cg(max_move=max_move)
