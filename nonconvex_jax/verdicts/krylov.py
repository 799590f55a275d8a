"""The quadratic model of a large problem, from Hessian-vector products alone. One point at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.backends import Kernel
from nonconvex_jax.linalg import lanczos
from nonconvex_jax.linalg.conjugate_residuals import Split, split_target
from nonconvex_jax.linalg.minres import minres
from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.problem import Problem
from nonconvex_jax.verdicts import inverses, quadratic
from nonconvex_jax.verdicts.inverses import COARSEST_RESOLUTION, STIFF_CUT, max_flat_modes
from nonconvex_jax.verdicts.quadratic import Model, Modes, Newton, Splitter, is_trusted
from nonconvex_jax.verdicts.region import Region, inner
from nonconvex_jax.verdicts.smoothness import NEAR, Noise

_NEWTON_STEPS, _INVERSE_ITERATIONS = 2000, 8


class _Hessian(NamedTuple):
    """H / unit, in the region's units. The first `num_flat` rows of `basis` get the eigenvalue 1."""

    x: Any  # In the user's units.
    units: Any
    span: Any
    unit: Any
    basis: Any
    num_flat: Any

    def operator(self, problem: Problem) -> lanczos.Operator:
        _, product = problem.linearize(self.x, self.span)
        return lanczos.deflated(
            lambda v: self.units * product(self.units * v) / self.unit, self.basis, self.num_flat
        )


class KrylovModel:
    def __init__(self, region: Region) -> None:
        sample = region.sample()
        self.region, self.value, self.grad = region, sample.value[:, 0], sample.grad[:, 0]
        self._dtype, size = region.layout.dtype, region.layout.size
        self._problem = region.first_problem()
        self._x = jnp.asarray(region.x[0] * region.units[0], self._dtype)
        self._units = jnp.asarray(np.broadcast_to(region.units[0], size), self._dtype)
        self._max_flat, self._unit = max_flat_modes(size), 1.0
        self.norm = np.array([float(_norm(self._problem, self._operator(), self._start(0)))])
        self._unit = self.norm[0] or 1.0

    def __getitem__(self, rows: np.ndarray) -> "KrylovModel":
        return self

    def _start(self, number: int) -> np.ndarray:
        return _normal_vector(number, self.region.layout.size, self._dtype)

    def _operator(self, flat: Any = ()) -> _Hessian:
        """The Hessian, with those directions set aside."""
        self.region.heartbeat()
        basis = np.zeros((self._max_flat, self.region.layout.size), self._dtype)
        for row, vector in zip(basis, flat):
            row[:] = vector
        span, unit = np.array([self.region.length[0] * self.region.units.min(), self._unit], self._dtype)
        return _Hessian(self._x, self._units, span, unit, jnp.asarray(basis), np.int32(len(flat)))

    def _solve(
        self, operator: Any, target: np.ndarray, tol: float, radius: float, max_steps: int
    ) -> tuple[Any, bool]:
        size = float(host_norm(target))
        if not size > tol:
            return np.zeros_like(target), False
        limits = np.array([tol / size, min(radius * self._unit / size, 1e30)], self._dtype)
        solution, escaped = _minres(
            self._problem,
            operator,
            (target / size).astype(self._dtype),
            limits[0],
            limits[1],
            np.int32(max_steps),
        )
        return np.asarray(solution, float) * (size / self._unit), bool(escaped)

    def _lowest(self, flat: list[np.ndarray], tol: float) -> tuple[float, np.ndarray, float]:
        tols = np.array([1e-2, tol / self._unit], self._dtype)
        pair = _lowest_pair(self._problem, self._operator(flat), self._start(len(flat)), tols)
        return (
            float(pair.value) * self._unit,
            np.asarray(pair.vector, float),
            float(pair.lower_bound) * self._unit,
        )

    def lowest_eigenvalue(self) -> np.ndarray:
        return self.lowest_eigenpair()[0]

    def lowest_eigenpair(self) -> tuple[np.ndarray, np.ndarray]:
        plain = KrylovModel(self.region.in_users_units()) if self.region.is_rescaled[0] else self
        value, vector = plain._lowest([], 1e-4 * plain._unit)[:2]
        return np.array([value]), host_unit(vector / self.region.units)

    def lowest_pair(self, modes: Modes) -> tuple[np.ndarray, np.ndarray]:
        first, units = modes.values[0].argmin(), self.region.units[0]
        lowest, direction = modes.values[0, first], modes.vectors[0, first]
        if not (self.region.is_rescaled[0] and lowest):
            return np.array([lowest]), direction[None]
        # Each candidate's quotient is an upper bound. Lanczos in the user's units may not resolve its own.
        plain = KrylovModel(self.region.in_users_units())
        candidates = [direction, host_unit(plain._lowest([], 0)[1] / units)]
        for _ in range(_INVERSE_ITERATIONS * (lowest > 0)):
            target = host_unit(units**2 * candidates[-1])
            candidates[2:] = [
                host_unit(self._solve(self._operator(), target, 1e-3, np.inf, _NEWTON_STEPS)[0])
            ]
        vectors = np.array(candidates)
        quotients = (
            inner(self.region.sample(vectors=vectors).product[0], vectors) / host_norm(vectors * units) ** 2
        )
        return np.array([np.nanmin(quotients)]), vectors[None, np.nanargmin(quotients)]

    def least_distance(self) -> np.ndarray:
        return np.zeros(1)

    def downhill(self) -> np.ndarray:
        return np.zeros_like(self.grad)

    def extreme_eigenvalue(self, sign: int) -> np.ndarray:
        signed = self._operator()._replace(unit=self._dtype.type(sign * self._unit))
        tols = np.array([self.region.layout.eps**0.5, 0], self._dtype)
        return np.array(
            [sign * self._unit * float(_lowest_pair(self._problem, signed, self._start(0), tols).value)]
        )

    def newton(self, noise: Noise) -> Newton:
        grad, reach = self.grad[0], NEAR * self.region.length[0] * self.region.slack.max()
        blur = float(host_norm(noise.grad[0]))
        step, escaped = self._solve(
            self._operator(), -grad, max(blur, 1e-4 * float(host_norm(grad))), reach, _NEWTON_STEPS
        )
        left = grad + host_norm(step) * self.region.sample(vectors=host_unit(step)).product[0, 0]
        return Newton(
            step[None], np.array([escaped and host_norm(left) > 4 * blur + reach * noise.hessian[0]])
        )

    def spectrum(self, noise: Noise, step: np.ndarray) -> tuple[Model, Modes]:
        can_be_exact = self.region.layout.size <= inverses.EXACT_LIMIT
        modes = self.modes(noise, step, most=1 if can_be_exact else self._max_flat)
        if can_be_exact and not (modes.trusted.all() and modes.is_resolved[0] and modes.values.min() > 0):
            return quadratic.DenseModel(self.region).spectrum(noise, step)
        return self, modes

    def on_the_floor(self, noise: Noise, wanted: np.ndarray) -> "KrylovModel":
        return self  # Its solver stops before it reaches such faint curvature.

    def modes(self, noise: Noise, step: np.ndarray, most: int | None = None) -> Modes:
        """Set aside untrusted directions, lowest first, until a trusted one appears, or there are `most`."""
        flat: list[np.ndarray] = []
        values: list[float] = []

        def trust(value: float, vector: np.ndarray) -> bool:
            # Lanczos finds each to a hundredth, so a smaller one may be what is left of an earlier one.
            if abs(value) < 1e-2 * max(map(abs, values), default=0):
                return False
            return bool(is_trusted(self, noise, step, np.array([[value]]), vector[None, None])[0, 0])

        def finish(last: list[np.ndarray], is_partial: bool) -> Modes:
            trusted = np.arange(len(values)) >= len(flat)
            coarsest = max(COARSEST_RESOLUTION * self._unit, 4 * noise.hessian[0]) - 2 * min(*values, 0)
            fields = values, flat + last, trusted, is_partial, resolution, resolution <= coarsest
            return Modes(*(np.array([field]) for field in fields))

        while True:
            value, vector, lower_bound = self._lowest(flat, noise.hessian[0] / 4)
            resolution = max([noise.hessian[0], -lower_bound, *(-earlier for earlier in values)])
            if not flat:
                # The start's weight on a cluster of eigenvalues is about the square root of their number.
                too_many = inner(vector, self._start(0)) ** 2 > 4 * self._max_flat
            if trust(value, vector) and (value < 0 or lower_bound > 0):
                break
            flat.append(host_unit(_without(vector, flat)))
            values.append(value)
            if len(flat) == (most or self._max_flat) or (too_many and len(flat) >= 2):
                return finish([], True)

        # A degenerate direction need not be the lowest. If there is one, Newton's method creeps along it.
        creep = _without(step[0], flat)
        if value > 0 and host_norm(creep) > host_norm(step[0]) / 2:
            creep = host_unit(creep)
            curvature = float(inner(self.region.sample(vectors=creep).product[0, 0], creep))
            if not trust(curvature, creep):
                flat.append(creep)
                values.append(curvature)
        values.append(value)
        return finish([vector], value < 0)

    def splitter(self, modes: Modes) -> Splitter:
        flat = modes.vectors[0, ~modes.trusted[0]]
        # Flat directions that were not counted stay behind in the residual of each solve.
        cut = STIFF_CUT if modes.is_partial[0] else 0.0
        return _KrylovSplitter(self._problem, self._operator(flat), flat, cut, self.region.heartbeat)

    def flat_part(self, vector: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        direction = host_unit(vector)
        image = self.region.sample(vectors=direction[:, None]).product[0, 0]
        stiff, _ = self._solve(self._operator(), image, curvature[0], 2.0, _NEWTON_STEPS)
        return vector - host_norm(vector)[:, None] * stiff


@dataclasses.dataclass(frozen=True)
class _KrylovSplitter:
    problem: Problem
    hessian: _Hessian
    flat: np.ndarray
    cut: float
    heartbeat: Callable[[], None]

    def __getitem__(self, rows: np.ndarray) -> "_KrylovSplitter":
        return self

    def __call__(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rest, dtype = _without(vectors[0], self.flat), self.problem.layout.dtype
        solutions, flat, sizes = np.zeros(rest.shape), vectors[0] - rest, host_norm(rest)
        limits = np.array([1e-4 if self.cut else 1e-2, self.cut], dtype)
        for row in np.flatnonzero(sizes > 0):
            self.heartbeat()
            found = _split(self.problem, self.hessian, (rest[row] / sizes[row]).astype(dtype), limits)
            solutions[row] = sizes[row] / float(self.hessian.unit) * np.asarray(found.solution, float)
            flat[row] += sizes[row] * np.asarray(found.residual, float) * (self.cut > 0)
        return solutions[None], flat[None]


def _without(vectors: np.ndarray, basis: Any) -> np.ndarray:
    basis = np.reshape(basis, (-1, vectors.shape[-1]))
    return vectors - vectors @ basis.T @ basis


@functools.lru_cache(maxsize=2)
def _normal_vector(number: int, size: int, dtype: np.dtype) -> np.ndarray:
    return np.random.default_rng([0x1A9C205, number]).standard_normal(size).astype(dtype)


@Kernel
def _norm(problem: Problem, hessian: _Hessian, start: Any) -> jax.Array:
    return lanczos.operator_norm(hessian.operator(problem), start)


@Kernel
def _split(problem: Problem, hessian: _Hessian, target: Any, limits: Any) -> Split:
    return split_target(hessian.operator(problem), target, *limits)


@Kernel
def _lowest_pair(problem: Problem, hessian: _Hessian, start: Any, tols: Any) -> lanczos.LowestPair:
    return lanczos.lowest_pair(hessian.operator(problem), start, *tols)


@Kernel
def _minres(
    problem: Problem, hessian: _Hessian, target: Any, tol: Any, radius: Any, max_steps: Any
) -> tuple[Any, Any]:
    return minres(hessian.operator(problem), target, tol, radius, max_steps)
