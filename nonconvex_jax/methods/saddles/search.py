"""The step of a saddle search.

Along negative curvature it climbs, as high-index saddle dynamics does. Where there is too little of that, the
lowest eigenvector may be a symmetry, which leads nowhere. So the run settles, and then pushes back up the way
that it came down, which has no part along any symmetry, until the landscape bends. All else goes downhill.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import pytree, select, static
from nonconvex_jax.linalg.lanczos import Operator
from nonconvex_jax.linalg.tracking import Pair, relax, unit_within
from nonconvex_jax.linalg.vectors import dot, norm, unit
from nonconvex_jax.methods.base import Method, Retry, Scales
from nonconvex_jax.methods.newton import newton_cg
from nonconvex_jax.methods.saddles.attempts import Attempt
from nonconvex_jax.methods.saddles.modes import Modes, climb, most_products, without
from nonconvex_jax.methods.saddles.trust import Trust
from nonconvex_jax.problem import Point, Problem

_WARM_UP, _STILL_STEPS = 3, 3
_SETTLED = 1 / 256  # A move on the floor, in length scales.
_MEMORY = 0.7  # The last moves of a descent are along the softest directions, where the low saddles lie.
_YIELD = 0.3  # How fast a push turns toward the way that the run gives, which is softer still.
_MANY_PARAMS = 64  # With more, the first attempt yields. With fewer, a stiff push finds more kinds of saddle.


class SearchState(NamedTuple):
    modes: Modes
    push: jax.Array  # While the run settles, the way back up.
    last_descent: Pair
    trust: Trust
    attempt: Attempt
    num_still: jax.Array  # Steps in a row that were lost in rounding.
    hvps: jax.Array
    key: jax.Array


@pytree
class SaddleSearch(Method):
    name = "saddle_search"
    index: int = static()
    max_move: Any = None
    _length: Any = None
    _stiffness: Any = None
    _has_bent: Any = None  # Whether the pilot runs saw the curvature change.

    @property
    def stops_itself(self) -> bool:
        return True

    @property
    def block_steps(self) -> int:
        return 4

    @property
    def scales(self) -> tuple[float, float]:
        """The length and the curvature that it was tuned to."""
        return self._length, self._stiffness

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> Method:
        _check_fits(problem, self.index)
        has_bent = scales.max_curvature > 1.25 * scales.end_curvature
        return self.filled(_length=scales.length, _stiffness=scales.end_curvature, _has_bent=has_bent)

    def init(self, problem: Problem, point: Point, key: jax.Array) -> SearchState:
        return self._set_out(Attempt.first(point.params), jnp.int32(0), key)

    def resume(self, problem: Problem, point: Point, state: SearchState) -> tuple[jax.Array, SearchState]:
        state = self._set_out(state.attempt.next(), state.hvps, state.key)
        return state.attempt.home + state.trust.move.vector, state

    def _set_out(self, attempt: Attempt, hvps: jax.Array, key: jax.Array) -> SearchState:
        """Each attempt after the first begins farther from home, and clear of its rounding."""
        x, (key, draw_key), zero = attempt.home, jax.random.split(key), Pair.zero(attempt.home)
        drawn = jax.random.normal(draw_key, (self.index + 1, x.size), x.dtype)
        far = jnp.maximum(jnp.asarray(self._length / 8, x.dtype), 1024 * jnp.finfo(x.dtype).eps * norm(x))
        kick = jnp.minimum(attempt.number, 8) * far * unit(drawn[0])
        trust = Trust.after_kick(kick, 8 * far, jnp.asarray(self._has_bent, bool))
        return SearchState(
            Modes.guessed(drawn[1:]), zero.vector, zero, trust, attempt, jnp.int32(0), hvps, key
        )

    def step(self, problem: Problem, point: Point, state: SearchState) -> tuple[jax.Array, SearchState]:
        x, attempt = point.params, state.attempt
        _, tangent, hessian = problem.tangent_geometry(x)
        trust = state.trust.reviewed(point, self.max_move, self._stiffness, ~attempt.is_settling)
        rounding = trust.rounding(x)

        # Every other attempt first goes all the way down, lest some ridge near home mislead them all.
        sinks = attempt.is_settling & (attempt.number % 2 == 1)
        least = jnp.where(sinks, jnp.inf, 4 * problem.layout.eps * self._stiffness)
        modes, move, spent = climb(hessian, tangent, state.modes, point.grad, trust, least)
        is_found = modes.is_negative.all()
        is_pushing = ~is_found & ~attempt.is_settling

        is_held = jnp.where(attempt.is_settling, modes.may_be_negative, modes.is_negative)
        free = without(modes.vectors * is_held[:, None], tangent)
        push, share = _aimed(free, state.push * is_pushing, point.grad)
        move = move.plus(jnp.maximum(share * trust.radius, 64 * rounding), Pair(push, hessian(push)))
        descent = relax(
            hessian, lambda v: free(v) - dot(v, push) * push, point.grad + move.image, state.last_descent,
            trust.radius, most_products(x) + 1,
        )  # fmt: skip
        move = move.plus(1, descent.found)

        # A run beside a ridge must not roll off before its modes have shown it.
        waits = ~is_found & (attempt.number == 0) & (attempt.age < _WARM_UP)
        is_lost = ~jnp.isfinite(norm(move.vector) + norm(move.image)) | (is_pushing & jnp.all(push == 0))
        move = select(waits | is_lost, Pair.zero(x), move)
        moved = norm(move.vector)
        lands = attempt.is_settling & ~is_found & (attempt.age > _WARM_UP)
        lands &= moved <= _SETTLED * trust.length + 16 * rounding

        if_settling = jnp.where(moved > 64 * rounding, _MEMORY * state.push - move.vector, state.push)
        if_found = modes.vectors[-1] * jnp.where(dot(modes.vectors[-1], point.grad) < 0, -1, 1)
        yields = (attempt.number + (x.size > _MANY_PARAMS)) % 2 == 1
        if_pushing = push + jnp.where(yields, _YIELD, 0) * unit(move.vector)
        renewed = Trust.after_kick(move.vector, trust.length, trust.has_bent)
        return x + move.vector, SearchState(
            modes,
            jnp.where(attempt.is_settling, if_settling, jnp.where(is_found, if_found, if_pushing)),
            descent.last,
            select(lands, renewed, trust.after_step(move, point.grad)),
            attempt.after_step(point, is_pushing, lands, is_lost),
            (state.num_still + 1) * (is_found & (moved <= 4 * rounding)),
            state.hvps + spent + 1 + descent.num_products,
            state.key,
        )

    def retry(self, point: Point, state: SearchState) -> Retry:
        is_refused, params, trust = state.trust.retreat(point)
        return Retry(is_refused, params, state._replace(trust=trust))

    def status(self, point: Point, state: SearchState, stationary: jax.Array) -> jax.Array:
        has_failed = state.attempt.has_failed(point.params, state.trust.length)
        status = jnp.where(has_failed, Status.PAUSED, Status.RUNNING)
        status = jnp.where(state.num_still >= _STILL_STEPS, Status.METHOD_TEST, status)
        return jnp.where(stationary & state.modes.is_negative.all(), Status.GRAD_TOL, status)

    def counters(self, state: SearchState) -> dict[str, jax.Array]:
        return {"hvps": state.hvps, "restarts": state.attempt.number}


def _aimed(free: Operator, push: jax.Array, grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The direction to push along, and the share of a full step that the rest of the slope allows.

    Once all else has relaxed, the gradient lies along the push, less any part that a symmetry would absorb.
    """
    push, grad = unit_within(free, push), unit(free(grad))
    cos = dot(push, grad)
    return unit(push + cos**15 / 2 * grad), jnp.maximum(cos**2, 0.25)


def _check_fits(problem: Problem, index: int) -> None:
    if problem.geometry.is_bounded:
        raise ValueError(
            "space has edges, on which a saddle has no single index to seek; write the bounds into the "
            "objective, as by a softplus or a softmax."
        )
    if problem.batches is not None:
        raise ValueError(
            "args holds a minibatch, but a saddle search needs exact curvature; pass all the rows."
        )
    if index > (dimension := problem.layout.size - problem.geometry.num_normals):
        raise ValueError(
            f"the index is {index}, but the parameters can move in only {dimension} directions; pass at most "
            f"{dimension}."
        )


def saddle_search(index: int = 1, *, max_move: float | None = None) -> Method:
    """A method that converges to critical points with `index` negative eigenvalues.

    It climbs along the lowest eigenvectors and descends along the rest, as high-index saddle dynamics does
    (Yin, Zhang and Zhang 2019). From near a minimum it pushes uphill until the landscape bends down. Flat
    directions are not counted, and need not be declared. A search that strays or makes no progress sets out
    again in a random direction, and `counters["restarts"]` says how often. Each step takes a gradient and a
    few Hessian-vector products, and no Hessian is formed. A new `index` compiles again.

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
