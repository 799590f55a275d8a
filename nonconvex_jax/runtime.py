"""How our programs are compiled and run, without changing JAX's global settings."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_FEW_ROWS = 1024
_GPU_OPTIONS: dict[str, Any] = {}
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # The first pass would drop the barriers of `lanes.materialize` before fusion sees them, and the second
    # cannot compile them. The third would split kernels over cores that already run one pool each.
    "xla_disable_hlo_passes": "cse_barrier_expander,small-while-loop-hoisting,cpu-parallel-task-assigner",
    # Library reductions are 10 to 30 times slower than fused loops when lanes are the last axis.
    "xla_cpu_experimental_ynn_fusion_type": "",
}


def on_cpu() -> bool:
    """Whether new computations run on a CPU."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def num_cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def kernel(**jit_options: Any) -> Callable[[F], F]:
    """`jax.jit` with the compiler options that suit the current device. For top-level calls only."""

    def decorate(function: F) -> F:
        for_cpu = jax.jit(function, compiler_options=_CPU_OPTIONS, **jit_options)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return (for_cpu if on_cpu() else call.portable)(*args, **kwargs)  # type: ignore[attr-defined]

        call.portable = jax.jit(function, compiler_options=_GPU_OPTIONS, **jit_options)  # type: ignore[attr-defined]
        return cast(F, call)

    return decorate


def fetch(table: T, count: int) -> T:
    """The first rows of a tree of arrays, as read-only NumPy arrays."""
    return jax.tree.map(lambda array: array[:count], jax.device_get(table))


def fetch_rows(table: T, rows: np.ndarray) -> T:
    """Some rows of a tree of arrays. A few are picked out on the accelerator, which saves copying all."""
    if on_cpu() or len(rows) > _FEW_ROWS or not isinstance(jax.tree.leaves(table)[0], jax.Array):
        return jax.tree.map(lambda array: np.asarray(array)[rows], table)
    return fetch(_pick(table, np.resize(rows.astype(np.int32), _FEW_ROWS)), len(rows))


@jax.jit
def _pick(table: T, rows: Any) -> T:
    return jax.tree.map(lambda array: array[rows], table)


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """Full-precision matrix products, unless the user has chosen a precision.

    The defaults, TF32 on a GPU and bfloat16 on a TPU, stall gradients and corrupt eigenvalues.
    """
    chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return jax.default_matmul_precision(chosen or "highest")


def current_settings() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Capture the caller's JAX settings, which are local to a thread, for our own threads to enter."""
    config: Any = jax.config
    kept = [
        (jax.enable_x64, config.jax_enable_x64),
        (jax.default_device, config.jax_default_device),
        (jax.default_matmul_precision, config.jax_default_matmul_precision),
        (jax.threefry_partitionable, config.jax_threefry_partitionable),
        (jax.numpy_rank_promotion, "allow"),
        (jax.numpy_dtype_promotion, "standard"),
        (jax.debug_nans, False),  # A run that goes NaN is a result here.
        (jax.debug_infs, False),
    ]

    @contextlib.contextmanager
    def enter() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for setting, value in kept:
                stack.enter_context(setting(value))
            stack.enter_context(full_precision())
            yield

    return enter
