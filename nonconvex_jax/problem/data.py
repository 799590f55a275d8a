"""What may stand in `args` besides plain data: data for each run, and minibatches."""

import dataclasses
import functools
import operator
import reprlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.problem.layout import as_arrays
from nonconvex_jax.problem.tracing import Traced, trace

Builder = Callable[[list[Any]], PyTree]  # From the flat arrays to a part of `args`.


@dataclasses.dataclass(frozen=True, eq=False)
class PerRun:
    source: Any  # A function of a key, or a tree of rows.


@dataclasses.dataclass(frozen=True, eq=False)
class Minibatch:
    data: PyTree
    size: int
    replace: bool


def per_run(source: Any) -> PerRun:
    """Data that differ from run to run. Put it in `args`, where the objective takes one run's data.

    Args:
        source: A JAX function from a key to one run's data, as any tree of arrays. Or such a tree with a
            leading axis, of which run `i` gets row `i`.

    >>> import nonconvex_jax as ncj
    >>> centre = per_run(lambda key: jax.random.normal(key, (2,)))
    >>> study = ncj.run_study(
    ...     lambda w, c: jnp.sum((w - c) ** 2), starts=ncj.normal((2,)), num_starts=100, args=(centre,)
    ... )
    >>> bool(np.allclose(study.params[7], study.args(7)[0], atol=1e-4))
    True
    """
    return PerRun(source if callable(source) else _rows("per_run", source))


def minibatch(data: PyTree, size: int, replace: bool = True) -> Minibatch:
    """Data of which each step sees a random batch. Put it in `args`, where the objective takes the data.

    Stopping, values and verdicts use all rows. So the objective should be a mean over rows, not a sum.

    Args:
        data: A tree of arrays with one row for each example, or a `per_run` that gives such a tree.
        size: The rows in a batch.
        replace: Whether each row of each batch is drawn on its own. If not, each run shuffles the rows once
            for each epoch, and leaves out those that do not fill a last batch.
    """
    if not isinstance(replace, bool | np.bool_):
        raise TypeError(f"replace is {reprlib.repr(replace)}; pass True or False.")
    batch = Minibatch(
        data if isinstance(data, PerRun) else _rows("minibatch", data),
        checks.count("size", size),
        bool(replace),
    )
    if not isinstance(data, PerRun):
        _check_fits(batch, jax.tree.leaves(batch.data))
    return batch


class Arguments:
    """A call's `args`, as a list of arrays and a way back to the tree.

    Attributes:
        arrays: Those that all runs share, with None in the place of each that a run has of its own.
        own: For each `per_run`, its traced sampler or its rows, as a list of arrays.
        own_types: Of those arrays, for one run.
        minibatch: With `batched`, the places of its arrays.
    """

    def __init__(self, args: Any, key: jax.Array | None = None) -> None:
        """With no key, there are no runs to have data of their own."""
        if not isinstance(args, tuple):
            raise TypeError(f"args is of type {type(args).__name__}; pass a tuple, such as args=(data,).")
        self.arrays: list[Any] = []
        self.own: list[Traced | list[np.ndarray]] = []
        self.own_types: list[jax.ShapeDtypeStruct] = []
        self.minibatch: Minibatch | None = None
        self.batched = range(0)
        self._key = key
        self.tree: Builder = self._parse(args)

    @property
    def examples(self) -> list[Any]:
        """Each array, or else its shape and type."""
        return filled(self.arrays, self.own_types)

    @property
    def num_rows(self) -> int | None:
        """How many runs there are given rows for."""
        return min((len(part[0]) for part in self.own if isinstance(part, list)), default=None)

    def _parse(self, tree: PyTree) -> Builder:
        leaves, structure = jax.tree.flatten(tree)
        parts = list(map(self._parse_leaf, leaves))
        return lambda arrays: structure.unflatten([part(arrays) for part in parts])  # type: ignore[attr-defined]

    def _parse_leaf(self, leaf: Any) -> Builder:
        if isinstance(leaf, PerRun):
            return self._parse_own(leaf.source)
        if isinstance(leaf, Minibatch):
            return self._parse_batched(leaf)
        if not is_data(leaf):
            return lambda _: leaf
        self.arrays.append(jnp.asarray(leaf))
        return operator.itemgetter(len(self.arrays) - 1)

    def _parse_batched(self, batch: Minibatch) -> Builder:
        if self.minibatch is not None:
            raise ValueError(
                "args has two minibatches, whose rows would not be paired; pass one, as in "
                "minibatch((x, y), size)."
            )
        first, build = len(self.arrays), self._parse(batch.data)
        self.minibatch, self.batched = batch, range(first, len(self.arrays))
        _check_fits(batch, self.examples[first:])
        return build

    def _parse_own(self, source: Any) -> Builder:
        if self._key is None:
            raise TypeError(
                "args holds per_run, but this call has no runs; pass one run's, as study.args(i)."
            )
        structure: Any
        if callable(source):
            part, tree = _traced_sampler(source, self._key)
            leaves, structure = jax.tree.flatten(tree)
            self.own.append(part)
            types = [atom.aval for atom in part.program.jaxpr.outvars]
        else:
            leaves, structure = jax.tree.flatten(source)
            self.own.append(tables := [np.asarray(_words(leaf)) for leaf in leaves])
            types = [jax.typeof(table[0]) for table in tables]
        self.own_types += [jax.ShapeDtypeStruct(like.shape, like.dtype) for like in types]
        first, kinds = len(self.arrays), [leaf.dtype for leaf in leaves]
        self.arrays += [None] * len(leaves)
        return lambda arrays: structure.unflatten(map(_as_kind, arrays[first:], kinds))


def filled(arrays: list[Any], own: Any) -> list[Any]:
    """With one run's own arrays in the places of the Nones."""
    each = iter(own)
    return [next(each) if array is None else array for array in arrays]


def is_data(leaf: Any) -> bool:
    """Numbers and arrays are traced. Anything else, such as a string or a function, is passed as it is."""
    return isinstance(leaf, int | float | complex | np.generic | np.ndarray | jax.Array)


def _traced_sampler(sampler: Callable[[jax.Array], PyTree], key: jax.Array) -> tuple[Traced, PyTree]:
    """It gives a list of arrays. Also returns the shapes of the user's tree."""
    trees = []

    def draw(key: jax.Array) -> list[jax.Array]:
        tree = jax.tree.map(jnp.asarray, _checked_numbers("what per_run's function returns", sampler(key)))
        trees.append(jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree))
        return list(map(_words, jax.tree.leaves(tree)))

    remedy = "draw from the key with jax.random, or pass the rows themselves, stacked on a leading axis."
    try:
        traced, again = trace(draw, key)[0], trace(draw, key)[0]
    except jax.errors.JAXTypeError as error:
        raise TypeError(f"per_run's function cannot be traced ({type(error).__name__}); {remedy}") from error
    if not traced.equals(again):
        raise ValueError(
            f"per_run's function gives other data each time for the same key, as with numpy.random; {remedy}"
        )
    if not traced.program.has_varying_output:
        raise ValueError(
            f"per_run's function ignores its key, so all runs would have the same data; {remedy}"
        )
    return traced, trees[0]


def _checked_numbers(name: str, tree: PyTree) -> PyTree:
    leaves = jax.tree.leaves(tree)
    bad = [leaf for leaf in leaves if not (is_data(leaf) and _is_numeric(leaf))]
    if bad or not leaves:
        raise TypeError(f"{name} holds {reprlib.repr(bad[0]) if bad else 'nothing'}; pass arrays of numbers.")
    return tree


def _is_numeric(leaf: Any) -> bool:
    return not isinstance(leaf, np.ndarray | np.generic) or leaf.dtype.kind not in "OUSMm"


def _rows(name: str, tree: PyTree) -> PyTree:
    """A list of numbers, however nested, is one array. A tuple is always a tree."""
    tree = jax.tree.map(functools.partial(as_arrays, name), tree, is_leaf=lambda node: type(node) is list)
    tree = jax.tree.map(lambda leaf: leaf if is_data(leaf) else np.asarray(leaf), tree)
    kinds = {str(jax.tree.map(np.shape, item)) for item in tree} if type(tree) is list else ()
    if (
        len(kinds) == 1 and len(tree) > 1
    ):  # Read as a tree, it might silently be the transpose of what was meant.
        raise ValueError(
            f"{name} is given a list of like items; stack them on a leading axis if they are the rows, or "
            "pass a tuple if each of them has rows."
        )
    _num_rows(name, jax.tree.leaves(_checked_numbers(name, tree)))
    return jax.tree.map(checks.off_mesh, tree)


def _num_rows(name: str, leaves: list[Any]) -> int:
    shapes = [leaf.shape for leaf in leaves]
    if () in shapes or len({shape[0] for shape in shapes}) > 1 or not shapes[0][0]:
        raise ValueError(
            f"{name} has arrays of shapes {reprlib.repr(shapes)}; give them all the same number of rows, on "
            "the leading axis, and pass any other data beside it in args."
        )
    return shapes[0][0]


def _check_fits(batch: Minibatch, leaves: list[Any]) -> None:
    if batch.size > (count := _num_rows("minibatch", leaves)) and not batch.replace:
        raise ValueError(
            f"size is {batch.size:,}, but there are {count:,} rows; pass fewer, or replace=True."
        )


def _words(leaf: Any) -> Any:
    """NumPy has no type for keys."""
    return jax.random.key_data(leaf) if checks.is_key(leaf) else leaf


def _as_kind(array: Any, dtype: Any) -> Any:
    if not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return array
    return jax.random.wrap_key_data(array, impl=jax.random.key_impl(jnp.zeros((), dtype)))
