"""The constants that the theorems need, measured, and the bounds that they give.

`lipschitz` is L, a Lipschitz constant of the gradient, and `hessian_lipschitz` is rho, one of the Hessian.
`gap` is a bound on f(start) - inf f.
"""

import math
import reprlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nonconvex_jax.backends import Kernel, RowKernel, settings, tiling
from nonconvex_jax.core import checks
from nonconvex_jax.core.records import PyTree
from nonconvex_jax.linalg import lanczos
from nonconvex_jax.linalg.hessian import lowest_eigenpair
from nonconvex_jax.linalg.vectors import dot, norm, unit
from nonconvex_jax.problem import Definition, Objective, Problem, starts
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.problem.layout import as_arrays

_NUM_ITERATIONS = 48


class Smoothness(NamedTuple):
    lipschitz: float
    hessian_lipschitz: float


class SecondOrder(NamedTuple):
    """The outcome of `second_order`. For stacked points, each field but `threshold` is an array."""

    passed: Any
    grad_norm: Any
    min_eigenvalue: Any
    threshold: float

    def __bool__(self) -> bool:
        return bool(self.passed)


def smoothness(
    objective: Objective,
    region: Any = None,
    *,
    num_points: int = 1024,
    key: Any = 0,
    args: tuple[Any, ...] = (),
    space: SpaceLike = None,
) -> Smoothness:
    """Estimate L and rho: the largest norms of the second and third derivatives at points of a region.

    Both are estimates from below, since a sample can miss the worst point. They are Lipschitz constants
    between points that a segment within the region joins. On a sphere, only tangent directions count.

    Args:
        objective: A JAX function `objective(params, *args)` with a scalar value, or a `Landscape`.
        region: A sampler, a function from a key to parameters, or points stacked on a leading axis, such as
            a run's `history.params`. By default a landscape's starts.
        num_points: How many points to draw from a sampler.
        key: An int or a JAX key.
        args: Data for the objective.
        space: None for Euclidean space, a space such as `Sphere()` or `Box(0, 1)`, or a tree of those.

    >>> smoothness(lambda w: w[0] ** 4 / 4, [[-1.0], [2.0]])
    Smoothness(lipschitz=12.0, hessian_lipschitz=12.0)
    """
    region = getattr(objective, "starts", None) if region is None else region
    if region is None:
        raise TypeError("region is missing; pass a sampler such as uniform((2,), -1, 1), or stacked points.")
    num_points = checks.count("num_points", num_points)
    with settings.ours():
        region_key, vector_key = jax.random.split(checks.prng_key(key))
        if callable(region):
            region = jax.vmap(region)(jax.random.split(region_key, num_points))
        problem, rows = _problem_at(objective, "region", region, args, space)
        vectors = np.asarray(jax.random.normal(vector_key, rows.shape, rows.dtype))
        norms = _derivative_norms(
            problem, tiling.policy_for(problem).for_one_call(len(rows)), (rows, vectors)
        )
    if not np.isfinite(norms).all():
        raise ValueError(
            f"objective has a second or third derivative that is not finite at point "
            f"{np.argmin(np.isfinite(norms).all(axis=1))} of region; pass a region where it is smooth."
        )
    return Smoothness(*norms.max(axis=0).tolist())


def second_order(
    objective: Objective,
    params: PyTree,
    *,
    eps: float,
    hessian_lipschitz: float,
    stacked: bool = False,
    args: tuple[Any, ...] = (),
    space: SpaceLike = None,
) -> SecondOrder:
    """Test whether |grad f| <= eps and no eigenvalue of the Hessian lies below -sqrt(rho * eps).

    This is what perturbed methods promise. A degenerate saddle passes; `classify` tells it from a minimum.
    With `stacked`, `params` holds points on a leading axis, as `Study.params` does, and `passed` is a mask
    for `Study.rate`. Points that are not finite fail. The other arguments are those of `smoothness`.

    >>> flat = lambda w: jnp.cos(w / 100)
    >>> bool(second_order(flat, 0.0, eps=1e-4, hessian_lipschitz=1e-6))
    False
    """
    eps = checks.positive("eps", eps)
    threshold = -math.sqrt(checks.positive("hessian_lipschitz", hessian_lipschitz, zero_ok=True) * eps)
    points = as_arrays("params", params) if stacked else starts.stack_of_one("params", params)
    with settings.ours():
        problem, rows = _problem_at(objective, "params", points, args, space, finite=False)
        grad_norm, lowest = map(np.asarray, _slopes_and_curvatures(problem, rows))
    columns = (grad_norm <= eps) & (lowest >= threshold), grad_norm, lowest
    return SecondOrder._make([*(column if stacked else column.item() for column in columns), threshold])


def descent_rate(*, lipschitz: float, step_size: float | None = None) -> float:
    """The descent lemma: a gradient step lowers f by at least this times |grad f|^2.

    It is step_size (1 - step_size L / 2), which is largest, 1/(2L), at the default step of 1/L.
    """
    lipschitz = checks.positive("lipschitz", lipschitz)
    step_size = checks.optional_positive("step_size", step_size) or 1 / lipschitz
    if step_size * lipschitz >= 2:
        raise ValueError(f"step_size is {step_size:g}; pass a step under 2 / lipschitz = {2 / lipschitz:g}.")
    return step_size * (1 - step_size * lipschitz / 2)


def gradient_bound(num_steps: Any, *, lipschitz: float, gap: float, step_size: float | None = None) -> Any:
    """A bound on the least gradient norm among the first K iterates: sqrt(2 L gap / K) at a step of 1/L.

    `num_steps` is K, and may be an array.

    >>> float(gradient_bound(100, lipschitz=2, gap=1))
    0.2
    """
    counts = np.asarray(num_steps)
    if counts.dtype.kind not in "iuf" or not (counts >= 1).all():
        raise ValueError(f"num_steps is {reprlib.repr(num_steps)}; pass numbers of 1 or more.")
    rate = descent_rate(lipschitz=lipschitz, step_size=step_size)
    return np.sqrt(checks.positive("gap", gap, zero_ok=True) / (rate * counts))


def gd_steps(eps: float, *, lipschitz: float, gap: float, step_size: float | None = None) -> int:
    """The most steps that gradient descent can take before |grad f| <= eps: 2 L gap / eps^2 at a step of 1/L.

    >>> gd_steps(0.125, lipschitz=2, gap=1)
    256
    """
    fall = descent_rate(lipschitz=lipschitz, step_size=step_size) * checks.positive("eps", eps) ** 2
    return math.ceil(checks.positive("gap", gap, zero_ok=True) / fall)


class PGDSettings(NamedTuple):
    """The keywords of `perturbed_gd` that its theorem prescribes."""

    step_size: float
    radius: float
    wait: int
    grad_tol: float
    min_decrease: float


def pgd_settings(
    eps: float,
    *,
    lipschitz: float,
    hessian_lipschitz: float,
    gap: float,
    dim: int,
    delta: float,
    c: float = 1,
) -> PGDSettings:
    """The settings of Jin, Ge, Netrapalli, Kakade and Jordan (2017), in `dim` dimensions.

    The other arguments are those of `theorem_pgd`.
    """
    eps, gap, c = checks.positive("eps", eps), checks.positive("gap", gap), checks.positive("c", c)
    if c > 1:
        raise ValueError(f"c is {c:g}, which makes the step longer than 1 / lipschitz; pass at most 1.")
    step_size = c / checks.positive("lipschitz", lipschitz)
    curvature = math.sqrt(checks.positive("hessian_lipschitz", hessian_lipschitz) * eps)
    ratio = checks.count("dim", dim) * gap / (step_size * checks.probability("delta", delta))
    chi = 3 * max(math.log(ratio) - 2 * math.log(eps), 4)
    grad_tol = math.sqrt(c) * eps / chi**2
    wait = math.ceil(chi / (c * step_size * curvature))
    return PGDSettings(step_size, grad_tol / lipschitz, wait, grad_tol, c * eps**2 / (chi**3 * curvature))


def pgd_steps(
    eps: float,
    *,
    lipschitz: float,
    hessian_lipschitz: float,
    gap: float,
    dim: int,
    delta: float,
    c: float = 1,
) -> int:
    """The most steps that `theorem_pgd` can take: of order (L gap / eps^2) log^4(dim L gap / (eps^2 delta)).

    Between kicks the descent lemma holds, and every kick but the last is followed by a fall of
    `min_decrease`. The gap pays for only so many of each.
    """
    settings = pgd_settings(
        eps, lipschitz=lipschitz, hessian_lipschitz=hessian_lipschitz, gap=gap, dim=dim, delta=delta, c=c
    )
    descending = gd_steps(settings.grad_tol, lipschitz=lipschitz, gap=gap, step_size=settings.step_size)
    return descending + (math.floor(gap / settings.min_decrease) + 1) * (settings.wait + 1)


def starts_needed(success_rate: float, *, delta: float) -> int:
    """How many independent starts make the chance that all of them fail at most `delta`.

    >>> starts_needed(0.05, delta=0.01)
    90
    """
    delta = checks.probability("delta", delta)
    if checks.positive("success_rate", success_rate) == 1:
        return 1
    return math.ceil(math.log(delta) / math.log1p(-checks.probability("success_rate", success_rate)))


def _problem_at(
    objective: Objective, name: str, points: PyTree, args: Any, space: SpaceLike, finite: bool = True
) -> tuple[Problem, np.ndarray]:
    # Zeros stand in for the points while their shapes are checked, if they need not be finite.
    layout, _ = starts.given_points(name, points if finite else jax.tree.map(np.zeros_like, points))
    space = getattr(objective, "space", None) if space is None else space
    problem = Definition(objective, layout, jax.tree.map(checks.off_mesh, args), space).problem
    return problem, layout.flatten_rows(as_arrays(name, points))


@RowKernel
def _derivative_norms(problem: Problem, row: tuple[jax.Array, jax.Array]) -> jax.Array:
    """From a point and a random vector."""
    point, tangent, hessian = problem.tangent_geometry(problem.nearest(row[0]))
    start = unit(tangent(row[1]))
    size = norm(hessian(start))
    scale, bits = jnp.where(size > 0, size, 1), jnp.finfo(start.dtype).nmant + 3
    top = lanczos.top_eigenvalue(lambda v: hessian(hessian(v) / scale) / scale, start, _NUM_ITERATIONS, bits)

    # A symmetric tensor T has the norm max T(v, v, v). Plain power iteration can cycle; half steps cannot
    # near a maximum.
    def climb(vector: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        image = tangent(jax.grad(lambda x: dot(vector, problem.linearize(x)[1](vector)))(point.params))
        uphill = jnp.where(dot(image, vector) < 0, -vector, vector)
        return unit(unit(image) + uphill), norm(image)

    third = jnp.max(lax.scan(climb, start, length=_NUM_ITERATIONS)[1])
    return jnp.stack([size * jnp.sqrt(jnp.maximum(top, 1)), third])


@Kernel
def _slopes_and_curvatures(problem: Problem, rows: Any) -> tuple[jax.Array, jax.Array]:
    def measure(row: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = problem.nearest(row)
        return norm(problem.evaluate(x).grad), lowest_eigenpair(problem, x)[0]

    return lax.map(measure, rows)
