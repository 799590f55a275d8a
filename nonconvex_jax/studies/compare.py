"""`compare`."""

import contextlib
import dataclasses
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from nonconvex_jax.engine.preparing import check_method
from nonconvex_jax.methods import MethodLike
from nonconvex_jax.problem import Objective
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.results.comparison import Comparison
from nonconvex_jax.studies.arguments import make_request, method_of, on_devices
from nonconvex_jax.studies.driver.loop import run_request
from nonconvex_jax.studies.driver.sinks import EveryRun


def compare(
    objective: Objective,
    methods: Mapping[str, MethodLike | None],
    *,
    starts: Any = None,
    num_starts: int | None = None,
    key: Any = 0,
    args: tuple[Any, ...] = (),
    has_aux: bool = False,
    space: SpaceLike = None,
    grad_tol: float | None = None,
    max_steps: int = 10_000,
    progress: bool | None = None,
    length_scale: float | None = None,
    num_lanes: int | None = None,
    devices: Any = None,
    backend: str = "auto",
) -> Comparison:
    """Run each method from the same starts, so that their rates can be compared pair by pair.

    `methods` holds methods or optax optimizers, by name. The report gives differences from the first. The
    other arguments are those of `run_study`.
    """
    if not isinstance(methods, Mapping) or not methods or not all(isinstance(name, str) for name in methods):
        raise TypeError(
            f"methods is {reprlib.repr(methods)}; pass a dict from names to methods, such as "
            "{'gd': gd(), 'pgd': perturbed_gd()}."
        )
    built = {}
    for name, method in methods.items():
        with _blaming(name):
            built[name] = method_of(objective, method)
    with on_devices(devices):
        common = make_request(
            objective, None, starts=starts, num_starts=num_starts, key=key, args=args, has_aux=has_aux,
            space=space, grad_tol=grad_tol, max_steps=max_steps, length_scale=length_scale,
            num_lanes=num_lanes, devices=devices, shared=devices is None, backend=backend,
        )  # fmt: skip
        requests = {name: dataclasses.replace(common, method=method) for name, method in built.items()}
        for name, request in requests.items():  # The last must not fail after the others have run.
            with _blaming(name):
                check_method(request)
        return Comparison(
            {name: run_request(request, EveryRun, progress) for name, request in requests.items()}
        )


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"methods[{name!r}]: {error}") from error
