"""The record of what a study ran."""

import dataclasses
from typing import Any

import jax
import numpy as np
import optax

import nonconvex_jax

_APART = "backend", "per_run", "batch_size"  # Format 1 has no place for these among the settings.


@dataclasses.dataclass(frozen=True)
class Settings:
    """A study's settings as plain data, with every default filled in.

    Attributes:
        method: The method, described with all its numbers.
        method_settings: Those numbers by name.
        key: The key's kind and its words.
        failure_probability: For each minimum, the chance that Lanczos missed an eigenvalue below its
            resolution. Zero where the whole Hessian was used.
        backend: The one that ran.
        per_run: Whether each run had data of its own.
        batch_size: The rows that each step saw, if not all.
    """

    method: str
    method_settings: dict[str, float]
    grad_tol: float | None
    max_steps: int
    space: str | None
    num_params: int
    dtype: str
    device: str
    key: str
    versions: dict[str, str]
    failure_probability: float
    backend: str = "lanes"  # The only one of version 0.1, whose files do not name it.
    per_run: bool = False
    batch_size: int | None = None

    def as_saved(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return {**{name: fields.pop(name) for name in _APART}, "settings": fields}

    @classmethod
    def from_saved(cls, metadata: dict[str, Any]) -> "Settings":
        return cls(**metadata["settings"], **{name: metadata[name] for name in _APART if name in metadata})

    def require_one_landscape(self, purpose: str) -> None:
        if self.per_run:
            raise ValueError(
                f"{purpose} needs one landscape, but each run had data of its own; use study.evaluate, or "
                "study one instance with args=study.args(i)."
            )


def versions() -> dict[str, str]:
    return {module.__name__: module.__version__ for module in (nonconvex_jax, jax, np, optax)}
