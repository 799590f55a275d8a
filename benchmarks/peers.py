"""The alternatives: a hand-written loop and four libraries, each followed by a look at the Hessian."""

import contextlib
import functools
import importlib.util
import os
import statistics
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize
import scipy.sparse.linalg
from jax import lax
from jax.flatten_util import ravel_pytree
from problems import Case
from timing import Timing, clock

from nonconvex_jax.backends import serial, transfers
from nonconvex_jax.backends.devices import on_cpu
from nonconvex_jax.core.jaxprs import all_equations, rewritten

_SETTINGS = {name: getattr(jax.config, name) for name in ("jax_enable_x64", "jax_compilation_cache_dir")}
MAX_DENSE = 1000  # Above this many parameters, `eigsh` on products beats `eigvalsh` on the Hessian.

Solver = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]  # (start, key) -> (end, steps).


class Flat:
    """A case as a function of one vector."""

    def __init__(self, case: Case) -> None:
        self.case = case
        example, self.unravel = ravel_pytree(case.sampler(jax.random.key(0)))
        self.size, self.dtype = example.size, example.dtype

    def nearest(self, x: jax.Array) -> jax.Array:
        return x / jnp.linalg.norm(x) if self.case.on_sphere else x

    def value(self, x: jax.Array) -> jax.Array:
        return self.case.objective(self.unravel(self.nearest(x)), *self.case.args)

    def extremes(self, x: jax.Array) -> jax.Array:
        """The lowest and the highest eigenvalue of the Hessian."""
        hessian = jax.hessian(self.value)(x)
        if self.case.on_sphere:  # Lift the false zero of the normal direction.
            hessian += jnp.trace(hessian) / self.size * jnp.outer(x, x)
        return jnp.linalg.eigvalsh(hessian)[jnp.array([0, -1])]

    def starts(self) -> tuple[jax.Array, jax.Array]:
        """The starts that `run_study` draws, and their keys."""

        def draw(i: jax.Array) -> tuple[jax.Array, jax.Array]:
            key = jax.random.fold_in(jax.random.key(0), i)
            return self.nearest(ravel_pytree(self.case.sampler(key))[0]), jax.random.key_data(key)

        return jax.jit(jax.vmap(draw))(np.arange(self.case.num_starts, dtype=np.uint32))


class Stage(NamedTuple):
    """A stage's time for all rows. If the budget ran out, that is scaled up from the rows in `results`."""

    seconds: float
    compile_seconds: float
    setting: str
    results: Any
    chunk: int = 0


def in_chunks(one: Callable[..., Any], rows: Any, budget: float, sizes: list[int] | None = None) -> Stage:
    """Time `one` over all rows, vmapped whole and in chunks, and keep the fastest. Results reach the host."""
    count, trials = len(rows[0]), []
    for size, slab in _chunkings(count, sizes):
        if len(trials) > 1 and trials[-1][0] > max(2 * min(trials)[0], 4 * budget):
            break  # Larger chunks have only got slower, and the next trial would take long.
        first = jax.block_until_ready([array[:slab] for array in rows])
        try:
            compiling, program = _compiled(one, _types(rows, slab), size)
            call = functools.partial(_on_host, program, [first])
            seconds = clock(call)[0]
        except jax.errors.JaxRuntimeError:  # A GPU refuses `eigvalsh` on millions of matrices at once.
            break
        if seconds < budget / 4 or not on_cpu():
            seconds = statistics.median(clock(call)[0] for _ in range(3 if seconds < budget / 4 else 1))
        trials.append((seconds * count / slab, compiling, size, slab, program))
    estimate, compiling, size, slab, program = min(trials)

    affordable = int(np.clip(count * 4 * budget / estimate // slab, 1, count // slab))
    slabs = jax.block_until_ready([[a[i * slab : (i + 1) * slab] for a in rows] for i in range(affordable)])
    times, parts = [], []
    while not times or (sum(times) < budget and len(times) < 9):
        seconds, parts = clock(functools.partial(_on_host, program, slabs))
        times.append(seconds)
    results = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
    setting = "whole" if size == count else f"chunks of {size}"
    return Stage(statistics.median(times) * count / (affordable * slab), compiling, setting, results, size)


def race(
    ours: Timing, loops: Iterable[Callable[..., Any]], rows: Any, budget: float
) -> tuple[dict[str, Any], Any]:
    """A timed study beside the fastest of some loops: a row of figures, and that loop's results."""
    with jax.default_matmul_precision("highest"):
        peer = min((in_chunks(loop, rows, budget) for loop in loops), key=lambda stage: stage.seconds)
    figures = {
        "num_starts": ours.result.num_starts,
        "backend": ours.result.settings.backend,
        "seconds": ours.warm,
        "first_seconds": ours.first,
        "peer_seconds": peer.seconds,
        "ratio": peer.seconds / ours.warm,
        "at_minima": ours.result.rate("minimum").estimate,
    }
    return figures, peer.results


def compile_ahead(one: Callable[..., Any], rows: Any) -> None:
    """All that `in_chunks` may time."""
    for size, slab in _chunkings(len(rows[0])):
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            _compiled(one, _types(rows, slab), size)


def _chunkings(count: int, sizes: list[int] | None = None) -> list[tuple[int, int]]:
    """The size of each chunk, and the number of rows in one call."""
    usual = (16, 64, 256, 1024, 4096) if on_cpu() else (2**13, 2**17)
    sizes = sizes or [*(size for size in usual if size < count), count]
    return [(size, max(count // 8 // size, 1) * size) for size in sizes]


def _types(rows: Any, count: int) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct((count, *array.shape[1:]), array.dtype) for array in rows)


@functools.lru_cache(maxsize=256)
def _compiled(one: Callable[..., Any], types: Any, size: int) -> tuple[float, Any]:
    mapped = _guard_for(one, types)(functools.partial(lax.map, lambda row: one(*row), batch_size=size))
    return clock(jax.jit(mapped).lower(list(types)).compile)


def _guard_for(one: Callable[..., Any], rows: Any) -> Callable[..., Any]:
    """On a CPU, batched LAPACK calls that run at once can wait for each other for ever."""
    jaxpr = jax.make_jaxpr(one)(*(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in rows)).jaxpr
    may_hang = on_cpu() and sum(eqn.primitive.name in serial.LAPACK_RANKS for eqn in all_equations(jaxpr)) > 1
    return lambda function: rewritten(function, serial.one_matrix_at_a_time) if may_hang else function


def _on_host(program: Callable[..., Any], slabs: list[Any]) -> list[Any]:
    parts = [program(slab) for slab in slabs]
    return transfers.fetch(parts, len(slabs[0][0]))  # By the fastest way that we know.


def one_by_one(one: Callable[..., Any], rows: Any, budget: float) -> Stage:
    """Time a Python loop over the rows."""
    rows = jax.device_get(rows)
    first = clock(lambda: one(*(array[0] for array in rows)))[0]
    times, parts = [], []
    for row in zip(*rows):
        seconds, part = clock(functools.partial(one, *row))
        times.append(seconds)
        parts.append(part)
        if sum(times) > 2 * budget:
            break
    results = jax.tree.map(lambda *arrays: np.stack(arrays), *parts)
    return Stage(float(np.mean(times)) * len(rows[0]), max(first - times[0], 0), "a Python loop", results)


def judge(flat: Flat, ends: np.ndarray, budget: float) -> Stage:
    """The lowest eigenvalue at each end, and the size of the largest."""
    if flat.size <= MAX_DENSE:
        return in_chunks(
            flat.extremes, [jnp.asarray(np.resize(ends, (flat.case.num_starts, flat.size)))], budget
        )
    product = jax.jit(lambda x, v: jax.jvp(jax.grad(flat.value), (x,), (v,))[1])

    def by_products(x: np.ndarray) -> np.ndarray:
        return np.array(lowest_by_eigsh(functools.partial(product, jnp.asarray(x)), flat.size, flat.dtype))

    return one_by_one(by_products, [np.resize(ends, (flat.case.num_starts, flat.size))], budget)


def whole_study(flat: Flat) -> Callable[..., Any]:
    """The usual recipe, as one program: a `vmap` loop of gradient descent, and then `eigvalsh`."""
    descend = by_hand(flat, optax.sgd(flat.case.step_size), flat.case.grad_tol)

    def one(start: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        end, _ = descend(start, key)
        return end, jnp.linalg.eigvalsh(jax.hessian(flat.value)(end))[0]

    return jax.jit(jax.vmap(one))


def lowest_by_eigsh(
    product: Callable[..., Any], size: int, dtype: Any, tol: float = 1e-4
) -> tuple[float, float]:
    """The lowest eigenvalue, and the operator's scale. ARPACK's test is relative, so it works on a shift."""
    start = np.random.default_rng(0).normal(size=size).astype(dtype)
    image = np.asarray(product(start))
    scale = float(np.linalg.norm(product(image)) / np.linalg.norm(image))
    shifted = scipy.sparse.linalg.LinearOperator(
        (size, size), lambda v: np.asarray(product(v)) + scale * v, dtype=dtype
    )
    values = scipy.sparse.linalg.eigsh(shifted, 1, which="SA", v0=start, tol=tol)[0]
    return float(values[0]) - scale, scale


@functools.lru_cache(maxsize=64)
def by_hand(flat: Flat, optimizer: Any, grad_tol: float) -> Solver:
    optimizer = optax.with_extra_args_support(optimizer)

    def going(carry: tuple[Any, ...]) -> jax.Array:
        return (jnp.sum(carry[2] ** 2) > grad_tol**2) & (carry[4] < flat.case.max_steps)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        x, value, grad, state, count = carry
        update, state = optimizer.update(grad, state, x, value=value, grad=grad, value_fn=flat.value)
        x = flat.nearest(x + update)
        if optax.tree.get(state, "grad") is None:  # Only a line search needs the value, and it keeps both.
            return x, value, jax.grad(flat.value)(x), state, count + 1
        return x, optax.tree.get(state, "value"), optax.tree.get(state, "grad"), state, count + 1

    def solve(x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        return lax.while_loop(going, step, (x, *jax.value_and_grad(flat.value)(x), optimizer.init(x), 0))[::4]

    return solve


def perturbed_by_hand(flat: Flat, settings: dict[str, Any]) -> Solver:
    """Jin et al.'s Algorithm 2, with the cheapest way to draw from a ball."""
    step_size, radius, wait = settings["step_size"], settings["radius"], settings["wait"]

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        x, anchor, anchor_value, kicked_at, count, _, key = carry
        value, grad = jax.value_and_grad(flat.value)(x)
        failed = (count - kicked_at == wait) & (anchor_value - value < settings["min_decrease"])
        kicking = (jnp.sum(grad**2) <= settings["grad_tol"] ** 2) & (count - kicked_at > wait)

        def kick() -> tuple[jax.Array, jax.Array]:
            normal = jax.random.normal(jax.random.fold_in(key, count), (flat.size + 2,), x.dtype)
            moved = flat.nearest(x + radius * normal[:-2] / jnp.linalg.norm(normal))
            return moved, jax.grad(flat.value)(moved)

        moved, grad = lax.cond(kicking, kick, lambda: (x, grad))
        anchor, anchor_value = jnp.where(kicking, x, anchor), jnp.where(kicking, value, anchor_value)
        x = jnp.where(failed, anchor, flat.nearest(moved - step_size * grad))
        return x, anchor, anchor_value, jnp.where(kicking, count, kicked_at), count + ~failed, failed, key

    def solve(x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        first = x, x, jnp.zeros((), x.dtype), -wait - 1, 0, False, jax.random.wrap_key_data(key)
        return lax.while_loop(lambda carry: ~carry[5] & (carry[4] < flat.case.max_steps), step, first)[::4]

    return solve


def by_optimistix(flat: Flat, optimizer: Any, grad_tol: float) -> Solver:
    """Its L-BFGS if `optimizer` is None. Either solver stops on the gradient, as all others here do."""
    import optimistix as optx

    class Optax(optx.OptaxMinimiser):
        def terminate(self, fn: Any, y: Any, args: Any, options: Any, state: Any, tags: Any) -> Any:
            return ~(state.opt_state[0] > grad_tol**2), optx.RESULTS.successful

    class Lbfgs(optx.LBFGS):
        def terminate(self, fn: Any, y: Any, args: Any, options: Any, state: Any, tags: Any) -> Any:
            return ~state.first_step & ~(jnp.sum(state.f_info.grad**2) > grad_tol**2), state.result

    def watch(grad: jax.Array, state: Any, params: Any = None) -> tuple[jax.Array, jax.Array]:
        return grad, jnp.sum(grad**2)

    watcher = optax.GradientTransformation(lambda x: jnp.full((), jnp.inf, x.dtype), watch)
    solver = Lbfgs(0, 0) if optimizer is None else Optax(optax.chain(watcher, optimizer), 0, 0)

    def solve(x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = optx.minimise(
            lambda x, _: flat.value(x), solver, x, max_steps=flat.case.max_steps, throw=False
        )
        return flat.nearest(found.value), found.stats["num_steps"]

    return solve


def by_jaxopt(flat: Flat, optimizer: Any, grad_tol: float, linesearch: str = "zoom") -> Solver:
    """Its L-BFGS if `optimizer` is None."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import jaxopt

    options = {"tol": grad_tol, "maxiter": flat.case.max_steps, "implicit_diff": False, "unroll": False}
    if optimizer is None:
        solver = jaxopt.LBFGS(flat.value, linesearch=linesearch, **options)
    else:
        solver = jaxopt.OptaxSolver(flat.value, optimizer, **options)

    def solve(x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        end, state = solver.run(x)
        return flat.nearest(end), state.iter_num

    return solve


def by_scipy(flat: Flat, grad_tol: float) -> Callable[..., Any]:
    evaluate = jax.jit(jax.value_and_grad(flat.value))
    options = {"gtol": grad_tol / np.sqrt(flat.size), "ftol": 0, "maxiter": flat.case.max_steps}

    def function(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, grad = evaluate(x.astype(flat.dtype))
        return float(value), np.asarray(grad, float)

    def solve(x: np.ndarray, key: Any) -> tuple[np.ndarray, int]:
        found = scipy.optimize.minimize(function, x, method="L-BFGS-B", jac=True, options=options)
        return found.x.astype(flat.dtype), found.nit

    return solve


def by_pymanopt(flat: Flat, grad_tol: float) -> Callable[..., Any]:
    """Conjugate gradients, its fastest first-order method, on compiled values and gradients."""
    pymanopt = imported("pymanopt")
    sphere = pymanopt.manifolds.Sphere(flat.size)
    value, grad = jax.jit(flat.value), jax.jit(jax.grad(flat.value))
    on_sphere = pymanopt.function.numpy(sphere)
    problem = pymanopt.Problem(
        sphere,
        on_sphere(lambda x: float(value(x))),
        riemannian_gradient=on_sphere(lambda x: np.asarray(grad(x), float)),
    )
    solver = pymanopt.optimizers.ConjugateGradient(
        min_gradient_norm=grad_tol, max_iterations=flat.case.max_steps, verbosity=0
    )

    def solve(x: np.ndarray, key: Any) -> tuple[np.ndarray, int]:
        found = solver.run(problem, initial_point=x.astype(float))
        return found.point.astype(flat.dtype), found.iterations

    return solve


def imported(library: str) -> Any:
    """Importing pymanopt or Sella turns on float64 for the whole process, and Sella a compilation cache."""
    with mock.patch.dict(os.environ):
        module = importlib.import_module(library)
    for name, value in _SETTINGS.items():
        jax.config.update(name, value)
    return module


def is_installed(library: str) -> bool:
    return importlib.util.find_spec(library) is not None
