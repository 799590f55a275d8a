"""Any optax optimizer as a method."""

import dataclasses
import functools
import inspect
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import PyTree, pytree, static
from nonconvex_jax.methods.base import Costs, Method, Scales
from nonconvex_jax.methods.optax_kicks import LineSearchState, PerturbedState, like
from nonconvex_jax.methods.optax_names import described
from nonconvex_jax.problem import Point, Problem

MethodLike: TypeAlias = Method | optax.GradientTransformation | optax.MultiSteps


class OptaxState(NamedTuple):
    optimizer: optax.OptState
    costs: Costs


@pytree
class OptaxMethod(Method):
    """`source` is an optimizer, or a function that makes one from `numbers` and `options`."""

    source: Any = static()
    numbers: dict[str, Any]
    options: tuple[tuple[str, Any], ...] = static(default=())
    is_perturbed: bool = static(default=False)
    searches_lines: bool = static(default=False)

    @property
    def name(self) -> str:
        return f"optax.{self.source.__name__}" if hasattr(self.source, "__name__") else "optax"

    @property
    def stops_itself(self) -> bool:
        return self.is_perturbed

    @property
    def may_hover(self) -> bool:
        return not self.searches_lines

    @property
    def block_steps(self) -> int:
        return 2 if self.searches_lines else 16

    def settings(self) -> dict[str, Any]:
        return self.numbers | dict(self.options)

    def describe(self) -> str:
        return super().describe() if callable(self.source) else described(self.source) or "an optax optimizer"

    def optimizer(self) -> optax.GradientTransformationExtraArgs:
        made = self.source(**self.settings()) if callable(self.source) else self.source
        return optax.with_extra_args_support(made)

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> "OptaxMethod":
        method = self._traceable()
        try:
            state = _first_state.eval_shape(method, problem)
        except _ObjectiveError as error:
            raise error.args[0] from None
        except Exception as error:
            cause = checks.first_line(error)
            raise TypeError(
                f"method cannot be driven: it raised {type(error).__name__}: {cause} -- an optax optimizer "
                "must work from plain parameters, their gradient, and the keywords value, grad and value_fn."
            ) from error
        is_perturbed, searches_lines = bool(_find(state, PerturbedState)), bool(_find(state, LineSearchState))
        return dataclasses.replace(method, is_perturbed=is_perturbed, searches_lines=searches_lines)

    def _traceable(self) -> "OptaxMethod":
        """The method with the floats that the factory branches on as options, where new values compile."""

        def branches_on(name: str) -> bool:
            try:
                jax.eval_shape(
                    lambda x: self.source(**self.settings() | {name: x}) and None, self.numbers[name]
                )
            except (TypeError, ValueError):  # It has been called with the number itself, without error.
                return isinstance(self.numbers[name], float)
            return False

        fixed = {name: number for name, number in self.numbers.items() if branches_on(name)}
        numbers = {name: number for name, number in self.numbers.items() if name not in fixed}
        return dataclasses.replace(self, numbers=numbers, options=(*self.options, *fixed.items()))

    def init(self, problem: Problem, point: Point, key: jax.Array) -> OptaxState:
        leaves, structure = jax.tree.flatten(self.optimizer().init(problem.layout.unflatten(point.params)))
        leaves = [_rekey(jnp.asarray(leaf), key, i) for i, leaf in enumerate(leaves)]
        return OptaxState(jax.tree.unflatten(structure, leaves), Costs.none())

    def step(self, problem: Problem, point: Point, state: PyTree) -> tuple[jax.Array, PyTree]:
        layout = problem.layout
        params, grad = layout.unflatten(point.params), layout.unflatten(point.grad)

        def value_fn(params: PyTree) -> jax.Array:
            return problem.value(layout.flatten(params))

        update = self.optimizer().update
        extra = _accepted(update, value=point.value, grad=grad, value_fn=value_fn)
        updates, inner = update(grad, state.optimizer, params, **extra)
        shapes = tuple(jnp.shape(leaf) for leaf in jax.tree.leaves(updates))
        if shapes != layout.shapes:  # They might broadcast, as when it takes gradients to be per example.
            raise ValueError(f"it gives updates of shapes {shapes} for parameters of shapes {layout.shapes}")
        costs = functools.reduce(_add_search, _find(inner, LineSearchState), state.costs)
        moved = layout.flatten(optax.apply_updates(params, updates))
        return moved, OptaxState(like(inner, state.optimizer), costs)

    def counters(self, state: OptaxState) -> dict[str, jax.Array]:
        counters = state.costs._asdict() if self.searches_lines else {}
        if self.is_perturbed:  # Here a kick takes the place of a step, so it costs nothing extra.
            counters["kicks"] = _find(state, PerturbedState)[0].kick.num_kicks
        return counters

    def status(self, point: Point, state: PyTree, stationary: jax.Array) -> jax.Array:
        if not self.is_perturbed:
            return super().status(point, state, stationary)
        return jnp.where(_find(state, PerturbedState)[0].finished, Status.METHOD_TEST, Status.RUNNING)


class _ObjectiveError(Exception):
    """Carries an error that is the objective's, not the optimizer's."""


@jax.jit
def _first_state(method: OptaxMethod, problem: Problem) -> PyTree:
    problem = problem.with_blank_data()
    try:
        point = problem.evaluate(jnp.zeros(problem.layout.size, problem.layout.dtype))
    except Exception as error:
        raise _ObjectiveError(error) from None
    return method.step(problem, point, method.init(problem, point, jax.random.key(0)))[1]


def _accepted(function: Callable[..., Any], **keywords: Any) -> dict[str, Any]:
    """The keywords that a function takes. Some optimizers, such as SAM, claim to take any and do not."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in keywords.items() if takes_any or name in parameters}


def _add_search(costs: Costs, search: Any) -> Costs:
    trials = search.info.num_linesearch_steps
    if isinstance(search, optax.ScaleByZoomLinesearchState):
        return costs.plus(gradients=trials)
    return costs.plus(values=trials, gradients=(trials > 0) & (search.grad is not None))


def _find(state: PyTree, kind: Any) -> list[Any]:
    """The nodes of a kind in a state, also those inside a perturbed one."""
    stops = kind | PerturbedState
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, stops))
    nested = [
        found for node in nodes if isinstance(node, PerturbedState) for found in _find(node.inner, kind)
    ]
    return [node for node in nodes if isinstance(node, kind)] + nested


def _rekey(leaf: jax.Array, key: jax.Array, position: int) -> jax.Array:
    """Give each start its own noise: mix the start's key into a leaf that is a key of either kind."""
    typed = checks.is_key(leaf)
    if not typed and not (leaf.dtype == np.uint32 and leaf.shape[-1:] == (2,)):
        return leaf
    words = jax.random.key_data(leaf) if typed else leaf
    mixed = words ^ jax.random.bits(jax.random.fold_in(key, position), words.shape, words.dtype)
    return jax.random.wrap_key_data(mixed, impl=jax.random.key_impl(leaf)) if typed else mixed


def from_optax(factory: Callable[..., optax.GradientTransformation], /, **settings: Any) -> Method:
    """An optax optimizer whose float settings are traced, so that new values compile nothing.

    >>> from_optax(optax.adam, learning_rate=1e-2).describe()
    'optax.adam(learning_rate=0.01)'
    """
    if not callable(factory):
        raise TypeError(
            "factory is an optimizer that is already built; pass it to the study as it is, or write "
            "from_optax(optax.adam, learning_rate=1e-2)."
        )
    if settings.get("learning_rate") is not None and not callable(settings["learning_rate"]):
        settings["learning_rate"] = checks.positive("learning_rate", settings["learning_rate"])
    made = factory(**settings)  # A wrong or missing setting is best reported by optax itself, and now.
    if not isinstance(made, optax.GradientTransformation):
        raise TypeError(f"factory returns {reprlib.repr(made)}; pass one that returns an optax optimizer.")

    def is_float(value: Any) -> bool:
        return isinstance(value, float) or (
            getattr(value, "shape", 0) == () and jnp.issubdtype(value.dtype, jnp.floating)
        )

    numbers = {name: float(value) for name, value in settings.items() if is_float(value)}
    arrays = {n: v for n, v in settings.items() if n not in numbers and isinstance(v, jax.Array | np.ndarray)}
    options = tuple((name, value) for name, value in settings.items() if name not in numbers | arrays)
    return OptaxMethod(factory, numbers | arrays, options)


def as_method(method: MethodLike) -> Method:
    """Check what the user passed as a method, and wrap it if it is an optax optimizer."""
    if isinstance(method, Method):
        return method
    if isinstance(method, optax.GradientTransformation):
        return OptaxMethod(method, {})
    if isinstance(method, optax.MultiSteps):
        return OptaxMethod(method.gradient_transformation(), {})
    if isinstance(method, list | dict):
        raise TypeError(f"method is a {type(method).__name__}; pass one method, or use compare for several.")
    shown = f"the function {method.__name__}" if hasattr(method, "__name__") else reprlib.repr(method)
    raise TypeError(f"method is {shown}; pass a method that is built, such as gd(0.1) or optax.adam(1e-2).")
