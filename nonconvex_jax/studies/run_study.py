"""`run_study`."""

import os
from typing import Any, Literal, TypedDict, Unpack, overload

from nonconvex_jax.core import checks
from nonconvex_jax.methods import MethodLike
from nonconvex_jax.problem import Objective
from nonconvex_jax.problem.geometry import SpaceLike
from nonconvex_jax.results.study import Study
from nonconvex_jax.results.summary import Summary
from nonconvex_jax.studies.arguments import make_request, on_devices
from nonconvex_jax.studies.driver.loop import run_request
from nonconvex_jax.studies.driver.sinks import SINKS


class _Options(TypedDict, total=False):
    """The keywords that the overloads share."""

    starts: Any
    num_starts: int | None
    key: Any
    args: tuple[Any, ...]
    has_aux: bool
    space: SpaceLike
    grad_tol: float | None
    max_steps: int
    progress: bool | None
    length_scale: float | None
    num_lanes: int | None
    checkpoint: str | os.PathLike[str] | None
    devices: Any
    backend: str


@overload
def run_study(
    objective: Objective,
    method: MethodLike | None = None,
    *,
    keep: Literal["all"] = "all",
    **options: Unpack[_Options],
) -> Study: ...
@overload
def run_study(
    objective: Objective,
    method: MethodLike | None = None,
    *,
    keep: Literal["summary"],
    **options: Unpack[_Options],
) -> Summary: ...
@overload
def run_study(
    objective: Objective, method: MethodLike | None = None, *, keep: str, **options: Unpack[_Options]
) -> Study | Summary: ...
def run_study(
    objective: Objective,
    method: MethodLike | None = None,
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
    keep: str = "all",
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Any = None,
    backend: str = "auto",
) -> Study | Summary:
    """Run a method from many starts, and judge where each run ends.

    New values of the method's numbers, `key`, `args`, `grad_tol` and `max_steps` compile nothing.

    Args:
        objective: A JAX function `objective(params, *args)` with a scalar value, or a `Landscape`.
        method: `gd()` by default; any method of this package, or any optax optimizer.
        starts: A sampler, a function from a key to parameters, or points stacked on a leading axis.
        num_starts: How many starts to draw. Given points need none.
        key: An int or a JAX key. Start `i` and all its noise depend on the key and `i` alone.
        args: Data for the objective, which is traced.
        has_aux: Whether the objective returns `(value, aux)`, as for `jax.grad`. `Study.aux` then holds
            `aux` at each end point.
        space: None for Euclidean space, a space such as `Sphere()` or `Box(0, 1)`, or a tree of those.
        grad_tol: Stop at the first iterate whose gradient norm is at most this. With None, go on to working
            precision, and count a saddle only if the run is still there when it can move no more.
        max_steps: The most updates that a run may make.
        progress: Whether to show a bar. By default, on long work in a terminal or a notebook.
        length_scale: The size of the landscape's features. By default, the spread of the starts or the
            distance that a run travels, whichever is larger.
        num_lanes: The number of runs in flight on each core or device. By default, chosen for the device.
        keep: "all" returns a `Study`. "summary" returns a `Summary`, in memory that does not grow.
        checkpoint: A file that finished runs are added to, and from which the same call goes on.
        devices: The local devices to use. By default all of them; and under `jax.distributed`, all
            processes must then make this call, and each takes a share.
        backend: "vmap" is plain `jit(vmap)`. "native", on a CPU, and "lanes", on an accelerator, are faster,
            and are checked against it. `settings.backend` names the one that ran.

    Raises:
        Interrupted: On Ctrl-C. It is a `KeyboardInterrupt` that holds the finished starts.

    >>> import nonconvex_jax as ncj
    >>> def f(w):
    ...     return w[0] ** 2 / 2 + w[1] ** 4 / 4 - w[1] ** 2 / 2
    >>> study = run_study(f, ncj.gd(0.1), starts=ncj.normal((2,), scale=0.5), num_starts=1000)
    >>> study.rate("strict_saddle").count
    0
    """
    sink = SINKS[checks.choice("keep", keep, list(SINKS))]
    with on_devices(devices):
        request = make_request(
            objective, method, starts=starts, num_starts=num_starts, key=key, args=args, has_aux=has_aux,
            space=space, grad_tol=grad_tol, max_steps=max_steps, length_scale=length_scale,
            num_lanes=num_lanes, devices=devices, shared=devices is None, backend=backend,
        )  # fmt: skip
        return run_request(request, sink, progress, checkpoint)
