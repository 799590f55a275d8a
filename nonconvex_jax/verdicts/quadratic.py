"""The quadratic model at a point: what the rule asks of it, and its dense form."""

import copy
import functools
from typing import NamedTuple, Protocol, Self

import numpy as np

from nonconvex_jax.core.records import take_rows
from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.verdicts.region import Region, inner
from nonconvex_jax.verdicts.smoothness import NEAR, TIGHT, Noise

# An eigenvalue is trusted if it moves by less than this share of itself as the point is refined. At x^p and
# on a tail it moves by half; beside a manifold of minima, by all of itself.
_MAX_DRIFT = 0.25
_MAX_SETTLING_STEPS = 4


class Newton(NamedTuple):
    step: np.ndarray
    blocked: np.ndarray  # Some slope is too steep for its curvature to stop it nearby.


class Modes(NamedTuple):
    """The lowest eigenpairs. Unless `is_partial`, those left out are trusted and positive."""

    values: np.ndarray  # (n, k)
    vectors: np.ndarray  # (n, k, d)
    trusted: np.ndarray
    is_partial: np.ndarray
    resolution: np.ndarray  # No eigenvalue lies below minus this.
    is_resolved: np.ndarray  # That bound is fine enough to claim a minimum by.


class Splitter(Protocol):
    def __call__(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For arrays of shape (n, m, d): the inverse Hessian on their stiff part, and their flat part."""

    def __getitem__(self, rows: np.ndarray) -> "Splitter": ...


class Model(Protocol):
    region: Region
    value: np.ndarray
    grad: np.ndarray
    norm: np.ndarray  # Of the Hessian; NaN if that is not finite.

    def __init__(self, region: Region) -> None: ...

    def __getitem__(self, rows: np.ndarray) -> Self: ...

    def lowest_eigenvalue(self) -> np.ndarray:
        """In the user's units."""

    def lowest_eigenpair(self) -> tuple[np.ndarray, np.ndarray]:
        """That eigenvalue, and a unit vector that has it."""

    def least_distance(self) -> np.ndarray:
        """How far off the critical point must be, in length scales, if that is cheap to show; or zero."""

    def downhill(self) -> np.ndarray:
        """Newton's step with no caution, turned downhill along negative curvature; or zero."""

    def extreme_eigenvalue(self, sign: int) -> np.ndarray:
        """The lowest for a sign of 1 and the highest for -1, to more digits than a verdict needs."""

    def newton(self, noise: Noise) -> Newton:
        """The step to the model's critical point, leaving out what is noise or too far."""

    def on_the_floor(self, noise: Noise, wanted: np.ndarray) -> Self:
        """The model after the wanted points have settled along their stiff directions.

        Beside a manifold of minima, the slope across it makes false curvature along it, which Newton's
        method would follow far away.
        """

    def modes(self, noise: Noise, step: np.ndarray) -> Modes: ...

    def spectrum(self, noise: Noise, step: np.ndarray) -> tuple["Model", Modes]:
        """`modes`, with exact counts where those are affordable, and the model that they belong to."""

    def lowest_pair(self, modes: Modes) -> tuple[np.ndarray, np.ndarray]:
        """The lowest eigenvalue in the user's units that those modes imply, and a direction that has it."""

    def splitter(self, modes: Modes) -> Splitter: ...

    def flat_part(self, vector: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """The part of `vector` along eigenvalues smaller than `curvature`."""


class NewtonMove:
    """The move of `linalg.newton.Iterates` that makes a new model at each iterate.

    Attributes:
        model: The last one that was made.
    """

    def __init__(self, model: Model, noise: Noise) -> None:
        self.model, self._region, self._noise, self._has_moved = model, model.region, noise, False

    def __call__(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        if self._has_moved:
            self.model = type(self.model)(self._region[rows].moved_to(x))
            step = finite_newton(self.model, take_rows(self._noise, rows)).step
        else:
            step, self._has_moved = finite_newton(self.model, self._noise).step[rows], True
        return self._region.rounded(x + step)


def finite_newton(model: Model, noise: Noise) -> Newton:
    newton = model.newton(noise)
    return newton._replace(step=np.nan_to_num(newton.step, posinf=0, neginf=0))


def curvature_noise(model: Model, noise: Noise, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The noise in each eigenvalue. A soft part that is apart from the stiff ones has less than the whole."""
    region, whole = model.region, noise.hessian[:, None]
    floor = 4 * region.layout.eps * model.norm[:, None]
    result = np.repeat(whole, values.shape[1], axis=1)
    rows = np.flatnonzero(((np.abs(values) <= whole) & (np.abs(values) > floor)).any(1))
    if len(rows):
        region, vectors = region[rows], vectors[rows]
        nudges = region.nudges(2)
        here, *nearby = region.samples((0.0, vectors), (nudges[:, :1], vectors), (nudges[:, 1:], vectors))
        changes = [host_norm(sample.product - here.product) for sample in nearby]
        own: np.ndarray = floor[rows] + 8 * np.maximum(*changes)
        result[rows] = own.clip(max=whole[rows])
    return result


def is_trusted(
    model: Model, noise: Noise, step: np.ndarray, values: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """Which eigenvalues stand above the noise, and stay put wherever the critical point may be."""
    region = model.region
    resolved = np.abs(values) > curvature_noise(model, noise, values, vectors)
    slopes = np.abs(inner(vectors, model.grad[:, None])) + 2 * noise.along(vectors)
    length = 1 / region.distance(vectors)
    blur = np.minimum(np.where(resolved, slopes / np.abs(values), 0), NEAR * length)
    # Differences see only an average over their step. And rounded data can make a tiny well or ridge.
    is_faint = np.abs(values) < 16 * region.data_eps * model.norm[:, None]
    blur = np.maximum(blur, np.where(is_faint, TIGHT, 2 * region.problem.spacing) * region.length[:, None])
    offsets = blur[..., None] * vectors + region.nudges(1)
    samples = region.samples((offsets, vectors), (-offsets, vectors), (step[:, None], vectors))
    ahead, behind, onward = (np.abs(inner(sample.product, vectors) - values) for sample in samples)
    return resolved & (np.maximum(ahead, behind) + onward < _MAX_DRIFT * np.abs(values))


class DenseModel:
    """The whole Hessian, from one product for each coordinate."""

    def __init__(self, region: Region) -> None:
        sample = region.sample(vectors=np.eye(region.layout.size))
        self.region, self.value, self.grad = region, sample.value[:, 0], sample.grad[:, 0]
        finite = np.isfinite(sample.product).all((1, 2))
        half = np.where(finite[:, None, None], sample.product, 0) / 2
        values, vectors = np.linalg.eigh(half + half.mT)
        self._values, self._vectors = np.where(finite[:, None], values, np.nan), vectors.mT
        self.norm = np.abs(self._values).max(1)

    def lowest_eigenvalue(self) -> np.ndarray:
        return self.lowest_eigenpair()[0]

    def lowest_eigenpair(self) -> tuple[np.ndarray, np.ndarray]:
        return self._lowest_pair(self._values)

    def lowest_pair(self, modes: Modes) -> tuple[np.ndarray, np.ndarray]:
        return self._lowest_pair(modes.values)

    def _lowest_pair(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, first = np.arange(len(values)), values.argmin(1)
        lowest, direction = values[points, first], self._vectors[points, first]
        rows = np.flatnonzero(self.region.is_rescaled & (np.abs(lowest) > 0))
        if len(rows):
            units = self.region.units[rows]
            lowest[rows], vector = lowest_of_congruent(values[rows], self._vectors[rows], units)
            direction[rows] = host_unit(vector / units)
        return lowest, direction

    def extreme_eigenvalue(self, sign: int) -> np.ndarray:
        return np.nan_to_num(self._values[:, 0 if sign > 0 else -1])

    def __getitem__(self, rows: np.ndarray) -> "DenseModel":
        part = copy.copy(self)
        vars(part).update({name: field[rows] for name, field in vars(self).items()})
        return part

    def chord_step(self, grad: np.ndarray, cut: float = 0.0) -> np.ndarray:
        """Newton's step for a gradient from elsewhere, along eigenvalues above that share of the norm."""
        is_stiff = np.abs(self._values) > cut * self.norm[:, None]
        lengths = np.where(is_stiff, -inner(self._vectors, grad[:, None]) / self._values, 0)
        return (lengths[:, None] @ self._vectors)[:, 0]

    def least_distance(self) -> np.ndarray:
        """Where one Newton step all but reaches the critical point, the slope is neither noise nor a kink's.

        Toward x^p, or on a tail, the next step would be over a quarter as long.
        """
        step = functools.partial(self.chord_step, cut=np.sqrt(self.region.layout.eps))
        first, distance = step(self.grad), self.region.distance
        first = np.where(distance(first)[:, None] <= 1, first, 0)
        rest = distance(step(self.region.sample(first[:, None]).grad[:, 0]))
        return np.where(16 * rest < distance(first), distance(first) - 4 * rest, 0)

    def downhill(self) -> np.ndarray:
        lengths = -inner(self._vectors, self.grad[:, None]) / np.abs(self._values)
        is_curved = np.abs(self._values) > self.region.layout.eps * self.norm[:, None]
        return (np.where(is_curved, lengths, 0)[:, None] @ self._vectors)[:, 0]

    def newton(self, noise: Noise) -> Newton:
        lengths, blocked = self._newton_lengths(noise)
        return Newton((lengths[:, None] @ self._vectors)[:, 0], blocked)

    def on_the_floor(self, noise: Noise, wanted: np.ndarray) -> "DenseModel":
        rows, x = np.flatnonzero(wanted), self.region.x.copy()
        part, settled = self[rows], self[np.arange(len(x))]
        for _ in range(_MAX_SETTLING_STEPS):
            lengths = np.nan_to_num(part._newton_lengths(take_rows(noise, rows))[0])
            curvature, squares = np.abs(part._values), (lengths * part.region.distance(part._vectors)) ** 2
            is_stiffer = curvature[:, None, :] > curvature[:, :, None]
            # The step along stiffer directions changes the Hessian by about this much.
            drift = 8 * part.norm[:, None] * np.sqrt(inner(is_stiffer, squares[:, None]))
            goes_on = ((curvature < drift) & (lengths != 0)).any(1)
            if not goes_on.any():
                break
            rows, step = rows[goes_on], (np.where(curvature < drift, 0, lengths)[:, None] @ part._vectors)
            x[rows] = self.region.rounded(x[rows] + step[goes_on, 0])
            part = DenseModel(self.region[rows].moved_to(x[rows]))
            for name in vars(part).keys() - {"region"}:
                vars(settled)[name][rows] = vars(part)[name]
        settled.region = self.region.moved_to(x)
        return settled

    def _newton_lengths(self, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        """The step along each eigenvector, and whether it is blocked."""
        slopes = inner(self._vectors, self.grad[:, None])
        # The second term is what the error of the eigenvectors leaks from one slope into another.
        blur = noise.along(self._vectors) + 4 * self.region.layout.eps * host_norm(self.grad)[:, None]
        curvature, reach = np.abs(self._values), NEAR / self.region.distance(self._vectors)
        floor = curvature_noise(self, noise, self._values, self._vectors)
        too_steep = np.abs(slopes) >= np.maximum(4 * blur, reach * np.maximum(curvature, floor))
        usable = (curvature > floor) & (np.abs(slopes) > blur) & (np.abs(slopes) < reach * curvature)
        return np.where(usable, -slopes / self._values, 0), too_steep.any(1)

    def modes(self, noise: Noise, step: np.ndarray) -> Modes:
        trusted = is_trusted(self, noise, step, self._values, self._vectors)
        resolution = np.maximum(noise.hessian, -self._values[:, 0])
        no = np.zeros(len(step), bool)
        return Modes(self._values, self._vectors, trusted, no, resolution, is_resolved=~no)

    def spectrum(self, noise: Noise, step: np.ndarray) -> tuple[Model, Modes]:
        return self, self.modes(noise, step)

    def splitter(self, modes: Modes) -> Splitter:
        return _DenseSplitter(modes)

    def flat_part(self, vector: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        weights = np.where(
            np.abs(self._values) <= curvature[:, None], inner(self._vectors, vector[:, None]), 0
        )
        return (weights[:, None] @ self._vectors)[:, 0]


class _DenseSplitter:
    def __init__(self, modes: Modes) -> None:
        self._modes = modes

    def __getitem__(self, rows: np.ndarray) -> "_DenseSplitter":
        return _DenseSplitter(take_rows(self._modes, rows))

    def __call__(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, basis, trusted = self._modes[:3]
        parts = vectors @ basis.mT
        inverse = np.where(trusted, 1 / values, 0)
        return (parts * inverse[:, None]) @ basis, (parts * ~trusted[:, None]) @ basis


def lowest_of_congruent(
    values: np.ndarray, vectors: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenpair in the user's units, from all the pairs in other units.

    An eigensolver's error is a share of the largest eigenvalue, which can be more than all of the lowest. So
    a positive one is found as the largest of the inverse, and a negative one is checked by its own quotient.
    """
    is_positive = values.min(1) > 0
    stretched: np.ndarray = vectors * units[:, None]
    shrunk: np.ndarray = vectors / units[:, None]
    factor = np.where(is_positive[:, None, None], stretched, shrunk)
    weights = np.where(is_positive[:, None], -1 / values, values)
    found, directions = np.linalg.eigh(np.nan_to_num(factor.mT @ (weights[..., None] * factor)))
    scaled_lowest = vectors[np.arange(len(values)), values.argmin(1)]
    candidates = np.stack([directions[..., 0], host_unit(scaled_lowest * units)], 1)
    quotients = inner((candidates @ shrunk.mT) ** 2, values[:, None])
    best = np.where(is_positive, 0, quotients.argmin(1))
    lowest = np.where(is_positive, -1 / found[:, 0], quotients.min(1))
    return lowest, candidates[np.arange(len(values)), best]
