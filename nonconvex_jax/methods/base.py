"""What the engine asks of a method."""

import abc
import dataclasses
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp

from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.problem import Point, Problem


class Scales(Protocol):
    """What pilot runs measure. They are made when one of these is first read."""

    @property
    def max_curvature(self) -> float:
        """The largest curvature met at the starts and on the way down."""

    @property
    def typical_curvature(self) -> float:
        """As `end_curvature`; but where that fades away, as toward x^4 or on a tail, that at the start."""

    @property
    def end_curvature(self) -> float:
        """The largest curvature at a typical end point."""

    @property
    def length(self) -> float:
        """The spread of the starts or the distance that they travel, whichever is larger."""

    @property
    def rounding(self) -> float:
        """The length of a rounding error in the parameters."""


def resolution(scales: Scales) -> float:
    """The shortest step worth taking: just above what rounding would swallow."""
    return max(8 * scales.rounding, 1e-9 * scales.length)


class Costs(NamedTuple):
    """The work of a run beyond one gradient for each step. A gradient comes with its value."""

    extra_values: jax.Array
    extra_gradients: jax.Array
    hvps: jax.Array

    @classmethod
    def none(cls) -> "Costs":
        return cls(jnp.int32(0), jnp.int32(0), jnp.int32(0))

    def plus(self, values: Any = 0, gradients: Any = 0, hvps: Any = 0) -> "Costs":
        return Costs(
            *(old + jnp.asarray(new, jnp.int32) for old, new in zip(self, (values, gradients, hvps)))
        )


class Retry(NamedTuple):
    """Whether a method refuses the point that its last step led to, and what it would try in its place."""

    is_refused: jax.Array
    params: jax.Array
    state: PyTree


class Method(abc.ABC):
    """An update rule for one start, on flat parameters. Subclasses are decorated with `@pytree`.

    The engine batches it, counts its steps, maps each iterate back onto the space, and stops it at
    `max_steps` or at a gradient that is not finite.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__repr__" not in vars(cls):  # A dataclass would show an internal name, and unset fields.
            cls.__repr__ = lambda self: self.describe()  # type: ignore[method-assign, attr-defined]

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def stops_itself(self) -> bool:
        """Whether `status` ends a run even when the user gives no `grad_tol`."""
        return False

    @property
    def can_pause(self) -> bool:
        """Whether `status` may ask for `resume`. The pool does less work for a method that cannot."""
        return type(self).resume is not Method.resume

    @property
    def may_hover(self) -> bool:
        """Whether a run may go on moving about a critical point, and is then to be judged by its mean."""
        return False

    @property
    def block_steps(self) -> int:
        """The steps between two looks at whether a run has settled. Even, and small if steps are costly."""
        return 16

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> "Method":
        """The method with every setting that was left as None chosen."""
        return self

    def threshold(self, grad_tol: float | None) -> float | None:
        """The gradient norm at or below which `status` is told that a point is stationary."""
        return grad_tol

    def init(self, problem: Problem, point: Point, key: jax.Array) -> PyTree:
        """The state before the first step. All noise must come from `key`."""
        return ()

    @abc.abstractmethod
    def step(self, problem: Problem, point: Point, state: PyTree) -> tuple[jax.Array, PyTree]:
        """The next parameters and state."""

    def status(self, point: Point, state: PyTree, stationary: jax.Array) -> jax.Array:
        """`Status.RUNNING` to take a step, `Status.PAUSED` to have `resume` called, or a reason to stop."""
        return jnp.where(stationary, Status.GRAD_TOL, Status.RUNNING)

    def resume(self, problem: Problem, point: Point, state: PyTree) -> tuple[jax.Array, PyTree]:
        """Handle a rare event, outside the hot loop. It does not count as a step."""
        return point.params, state

    def retry(self, point: Point, state: PyTree) -> Retry | None:
        """A chance to take the last step back. A refused point is no iterate: it neither counts nor stops."""
        return None

    def braked(self, state: PyTree, condition: jax.Array) -> PyTree:
        """The state with no momentum where `condition` holds, after a step that had to be shortened."""
        return state

    def counters(self, state: PyTree) -> dict[str, jax.Array]:
        """Scalars to keep from each run's last state, as `Study.counters`.

        A method that does more than one gradient for each step counts the rest in `extra_values`,
        `extra_gradients` and `hvps`, as `Costs` does.
        """
        return {}

    def settings(self) -> dict[str, Any]:
        """The settings that the report shows: every field whose name has no leading underscore."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if not field.name.startswith("_")}

    def filled(self, **defaults: Any) -> Self:
        """The method with these values for those of its fields that are None."""
        missing = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **missing)  # type: ignore[type-var]

    def describe(self) -> str:
        def show(value: Any) -> str:
            return f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", repr(value))

        shown = [f"{name}={show(value)}" for name, value in self.settings().items() if value is not None]
        return f"{self.name}({', '.join(shown)})"
