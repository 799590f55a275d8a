"""The one place where a user's function is called: it is checked and traced here, into a `Problem`."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.problem.batches import Batches
from nonconvex_jax.problem.data import Arguments, is_data
from nonconvex_jax.problem.geometry import Geometry, SpaceLike
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.problem.problem import Problem
from nonconvex_jax.problem.tracing import Traced, trace

Objective = Callable[..., Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Definition:
    """An objective as the user gave it. Each of its traces is made when it is first read."""

    objective: Objective
    layout: Layout
    args: tuple[Any, ...] | Arguments = ()
    space: SpaceLike = None
    has_aux: bool = False
    by_differences: bool = False

    def __post_init__(self) -> None:
        if not callable(self.objective):
            raise TypeError(
                f"objective is {reprlib.repr(self.objective)}; pass a function of the parameters."
            )
        if not isinstance(self.args, Arguments):
            object.__setattr__(self, "args", Arguments(self.args))
        if not isinstance(self.has_aux, bool | np.bool_):
            raise TypeError(f"has_aux is {reprlib.repr(self.has_aux)}; pass True or False.")

    @property
    def arguments(self) -> Arguments:
        assert isinstance(self.args, Arguments)
        return self.args

    @functools.cached_property
    def problem(self) -> Problem:
        arguments, geometry = self.arguments, Geometry.of(self.space, self.layout)
        return Problem(
            self._traced_value(arguments.examples), arguments.arrays, self.layout, geometry,
            by_differences=self.by_differences, own_types=tuple(arguments.own_types), batches=self._batches(),
        )  # fmt: skip

    def _batches(self) -> Batches | None:
        batch, places, examples = self.arguments.minibatch, self.arguments.batched, self.arguments.examples
        if batch is None:
            return None
        num_rows = examples[places[0]].shape[0]
        for place in places:
            examples[place] = jax.ShapeDtypeStruct(
                (batch.size, *examples[place].shape[1:]), examples[place].dtype
            )
        try:
            traced = self._traced_value(examples)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"objective takes all {num_rows:,} rows but not a batch of {batch.size:,} "
                f"({checks.first_line(error)}); put every array that has those rows in the one minibatch."
            ) from error
        return Batches(traced, places, num_rows, batch.size, batch.replace)

    def _traced_value(self, arrays: list[Any]) -> Traced:
        traced, value = self._trace(lambda output: _pair(output)[0] if self.has_aux else output, arrays)
        if getattr(value, "shape", None) != ():
            found = f"shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
            or_aux = ", or pass has_aux=True for (value, aux)" * (
                isinstance(value, tuple) and not self.has_aux
            )
            raise ValueError(
                f"objective returns {found}; return one scalar, for example with jnp.sum{or_aux}."
            )
        if not jnp.issubdtype(value.dtype, jnp.floating):
            raise TypeError(f"objective returns {value.dtype}; return a real float.")
        return traced

    @functools.cached_property
    def aux(self) -> Traced | None:
        """The objective's second result, from the arguments of `problem.objective`."""
        if not self.has_aux:
            return None
        return self._trace(lambda output: jax.tree.map(_storable, _pair(output)[1]), self.arguments.examples)[
            0
        ]

    def traced(self, function: Callable[..., PyTree]) -> Traced:
        """Another of the user's functions, from the same arguments."""

        def with_data(params: PyTree, data: list[jax.Array]) -> PyTree:
            result = function(params, *self.arguments.tree(data))
            return jax.tree.map(functools.partial(_storable, name="what fn returns"), result)

        try:
            return trace(with_data, self.layout.example(), self.arguments.examples)[0]
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"fn cannot be traced by JAX ({type(error).__name__}); write it with jax.numpy."
            ) from error

    def differentiable(self) -> "Definition":
        """With products from differences if JAX has no Hessian. Raises if it has no gradient either."""
        if _product_failure(self.problem) is None:
            return self
        definition = dataclasses.replace(self, by_differences=True)
        if (failure := _product_failure(definition.problem)) is not None:
            raise ValueError(f"objective has no gradient in JAX ({failure}); every method needs one.")
        return definition

    def check_periods(self) -> None:
        """An objective that does not repeat would be reported at points where no run ended."""
        if (periods := self.problem.geometry.periods) is None:
            return
        rng = np.random.default_rng(0)
        x, turns = rng.uniform(0.1, 0.9, periods.shape), rng.integers(1, 3, periods.shape)
        shifts = np.array([0 * turns, turns, *rng.uniform(size=(2, len(x)))]) * periods
        points = (np.where(periods > 0, periods, 1) * x + shifts).astype(self.layout.dtype)
        here, turned, *others = np.asarray(_values(self.problem, points), float)
        rounding = 64 * self.layout.eps * abs(here)
        if abs(turned - here) > 1e-3 * max(abs(value - here) for value in others) + rounding:
            raise ValueError(
                f"space is {self.space}, but the objective changes by {turned - here:.3g} over whole "
                "periods; pass the period that it has, or None for coordinates that do not repeat."
            )

    def _trace(self, part: Callable[[Any], PyTree], arrays: list[Any]) -> tuple[Traced, PyTree]:
        """Trace that part of the objective's output, as a function of the parameters and the data."""

        def with_data(params: PyTree, data: list[jax.Array]) -> PyTree:
            return part(self.objective(params, *self.arguments.tree(data)))

        try:
            traced, shapes = trace(with_data, self.layout.example(), arrays, prune=self.has_aux)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"objective cannot be traced by JAX ({type(error).__name__}); write it with jax.numpy, and "
                "use jnp.where or lax.cond in place of `if` on the parameters or args."
            ) from error
        except IndexError as error:
            raise ValueError(_index_advice(checks.first_line(error), self.layout)) from error
        if traced.program.clamped_index is not None:
            raise ValueError(_index_advice(traced.program.clamped_index, self.layout))
        return traced, shapes


def _pair(output: Any) -> Any:
    if not isinstance(output, tuple | list) or len(output) != 2:
        raise TypeError("has_aux is True, but objective does not return a pair; return (value, aux).")
    return output


def _storable(leaf: Any, name: str = "aux") -> jax.Array:
    """A leaf of `aux`, in a type that NumPy can save."""
    if not is_data(leaf) or checks.is_key(leaf):
        found = "a key" if checks.is_key(leaf) else reprlib.repr(leaf)
        raise TypeError(f"{name} holds {found}; return only arrays of numbers in it.")
    array = jnp.asarray(leaf)
    is_native = np.issubdtype(array.dtype, np.number) or array.dtype == bool
    return array if is_native else array.astype(np.float32)


def _product_failure(problem: Problem) -> str | None:
    try:
        _product_at_ones.eval_shape(problem)
    except (NotImplementedError, TypeError, ValueError) as error:
        return checks.first_line(error)
    return None


@jax.jit
def _product_at_ones(problem: Problem) -> jax.Array:
    ones = jnp.ones(problem.layout.size, problem.layout.dtype)
    return problem.with_blank_data().linearize(ones)[1](ones)


@jax.jit
def _values(problem: Problem, points: jax.Array) -> jax.Array:
    return jax.lax.map(problem.with_blank_data().value, points)


def _index_advice(cause: str, layout: Layout) -> str:
    shapes = reprlib.repr(list(layout.shapes))[1:-1]
    return (
        f"objective indexes out of range ({cause}) with parameters of shape {shapes}; "
        "check the shape of the starts. Given starts are stacked on a leading axis."
    )
