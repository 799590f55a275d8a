"""The rectangle of parameter space that a map shows."""

import reprlib
from typing import Any, NamedTuple

import jax
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.problem.layout import as_arrays
from nonconvex_jax.results.frames import entries
from nonconvex_jax.results.study import Study


class Plane(NamedTuple):
    """The points `origin + coordinates @ axes`. The two axes are orthonormal, so distances are true."""

    origin: np.ndarray
    axes: np.ndarray
    labels: tuple[str, ...]

    @classmethod
    def of_two_parameters(cls, study: Study) -> "Plane":
        labels = tuple(entries("params", study.params))
        if study.layout.complex_leaves:
            labels = f"Re {labels[0]}", f"Im {labels[0]}"
        return cls(np.zeros(2), np.eye(2), labels)

    @classmethod
    def through(cls, points: np.ndarray) -> "Plane":
        """Through the first point, and the first two of the others that span a plane with it."""
        axes = np.zeros((0, points.shape[1]))
        for offset in points[1:].astype(float) - points[0]:
            rest = offset - offset @ axes.T @ axes
            if len(axes) < 2 and np.linalg.norm(rest) > 1e-3 * np.linalg.norm(offset):
                axes = np.vstack([axes, rest / np.linalg.norm(rest)])
        if len(axes) < 2:
            raise ValueError(
                "the points for the plane lie on one line; pass through=, with three that do not."
            )
        return cls(
            points[0].astype(float), axes, ("first direction in the plane", "second direction in the plane")
        )

    @classmethod
    def fitting(cls, points: np.ndarray) -> "Plane":
        """The plane nearest to the points, in the sense of least squares."""
        origin = points.mean(0, dtype=float)
        centered = np.vstack([points - origin, np.zeros_like(origin)])
        axes = np.linalg.svd(centered, full_matrices=False)[2][:2]
        return cls(origin, axes, ("first principal direction", "second principal direction"))

    def project(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.axes.T

    def lift(self, coordinates: np.ndarray) -> np.ndarray:
        return self.origin + coordinates @ self.axes


def given_points(study: Study, through: Any) -> np.ndarray:
    """Three points shaped like the study's parameters, as flat rows."""
    layout = study.layout
    remedy = f"pass three finite points, each with shapes {layout.shapes} like the parameters."
    if not np.iterable(through) or len(through := list(through)) != 3:
        raise ValueError(f"through is {reprlib.repr(through)}; {remedy}")
    points = [as_arrays("through", point) for point in through]
    for point in points:
        checks.shaped_like("a point of through", point, "the parameters", layout.example())
    rows = np.array([np.concatenate([np.ravel(x) for x in jax.tree.leaves(p)], dtype=float) for p in points])
    if not np.isfinite(rows).all():
        raise ValueError(f"through holds {rows[~np.isfinite(rows)][0]}; {remedy}")
    return rows


def window(bounds: Any, coordinates: np.ndarray, margin: float) -> np.ndarray:
    """((left, right), (bottom, top)): the user's, or a box around those coordinates."""
    if bounds is None:
        low, high = coordinates.min(0), coordinates.max(0)
        half = (high - low) * (0.5 + margin)
        half = np.maximum(half, half.max() / 2 or 1)
        return ((low + high) / 2)[:, None] + np.outer(half, [-1, 1])
    try:
        box = np.broadcast_to(np.array(bounds, float), (2, 2))
    except (TypeError, ValueError):
        box = np.zeros((2, 2))
    if not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
        raise ValueError(
            f"bounds is {reprlib.repr(bounds)}; pass (low, high), or ((left, right), (bottom, top))."
        )
    return box


def grid(box: np.ndarray, resolution: int) -> np.ndarray:
    """The centers of the pixels, with shape (rows, columns, 2)."""
    shares = (np.arange(resolution) + 0.5) / resolution
    return np.stack(np.meshgrid(*(low + (high - low) * shares for low, high in box)), axis=-1)
