"""A problem that brings its own starts, space and known answers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from nonconvex_jax.core.records import PyTree
from nonconvex_jax.problem.geometry import SpaceLike


@dataclasses.dataclass(frozen=True, eq=False)
class Landscape:
    """Stands in for the objective in any study. Call it to evaluate the objective.

    Attributes:
        name: Its name in the catalogue.
        objective: A function of the parameters, and of any `args`.
        starts: The starts that a study uses unless it is given others.
        space: The space, or None for a Euclidean one.
        method: The method that a study uses unless it is given another. None is `gd()`.
        known: Exact or published answers, by name. `minima`, `saddles` (strict ones, maxima included) and
            `degenerate_saddles` are points stacked on a leading axis: all of them, or examples where there
            are many. `min_value` is the lowest value, and `nullity` the number of flat directions there.
        args: The data that a study uses unless it is given others. It may hold `per_run` and `minibatch`.
    """

    name: str
    objective: Callable[..., Any] = dataclasses.field(repr=False)
    starts: Any = dataclasses.field(repr=False)
    space: SpaceLike = None
    method: Any = None
    known: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    args: tuple[Any, ...] = dataclasses.field(default=(), repr=False)

    def __call__(self, params: PyTree, *args: Any) -> Any:
        return self.objective(params, *(args or self.args))
