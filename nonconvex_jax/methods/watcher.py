"""A base for methods that watch another."""

import jax

from nonconvex_jax.core.records import PyTree
from nonconvex_jax.methods.base import Method, Retry
from nonconvex_jax.problem import Point, Problem


class Watcher(Method):
    """Stops and pauses as the tuned method `inner` does. Its state is a NamedTuple with a field `inner`."""

    inner: Method

    @property
    def stops_itself(self) -> bool:
        return self.inner.stops_itself

    @property
    def can_pause(self) -> bool:
        return self.inner.can_pause

    @property
    def may_hover(self) -> bool:
        return self.inner.may_hover

    @property
    def block_steps(self) -> int:
        return self.inner.block_steps

    def threshold(self, grad_tol: float | None) -> float | None:
        return self.inner.threshold(grad_tol)

    def status(self, point: Point, state: PyTree, stationary: jax.Array) -> jax.Array:
        return self.inner.status(point, state.inner, stationary)

    def retry(self, point: Point, state: PyTree) -> Retry | None:
        retry = self.inner.retry(point, state.inner)
        return retry and retry._replace(state=state._replace(inner=retry.state))

    def resume(self, problem: Problem, point: Point, state: PyTree) -> tuple[jax.Array, PyTree]:
        params, inner = self.inner.resume(problem, point, state.inner)
        return params, state._replace(inner=inner)
