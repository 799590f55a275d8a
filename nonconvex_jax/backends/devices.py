"""Where our programs run."""

import concurrent.futures
import contextlib
import dataclasses
import re
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from nonconvex_jax.backends import native, settings
from nonconvex_jax.core import machine
from nonconvex_jax.problem import Problem

T = TypeVar("T")

_MAX_BYTES_BESIDE_HOST = 2**16
_WORKERS_PER_GPU = 4  # While one has its kernel running, the others copy and judge.
_DEVICE_KERNELS = re.compile("pallas|ffi|triton|mosaic|cudnn|attention|core_map|shard_map")


def checked(devices: Any) -> tuple[Any, ...]:
    """The devices that were asked for; by default all local ones, or the one of `jax.default_device`."""
    if devices is None:
        chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
        return (chosen,) if isinstance(chosen, jax.Device) else tuple(jax.local_devices(backend=chosen))
    listed = tuple(devices) if isinstance(devices, list | tuple) else (devices,)
    is_local = all(isinstance(d, jax.Device) and d.process_index == jax.process_index() for d in listed)
    if not is_local or len({device.platform for device in listed}) != 1:
        raise ValueError(
            f"devices is {reprlib.repr(devices)}; pass some of jax.local_devices(), of one kind."
        )
    return listed


def on_cpu() -> bool:
    return checked(None)[0].platform == "cpu"


def native_obstacle() -> str | None:
    """Why the current device cannot run native kernels."""
    if not on_cpu():
        return native.gpu.obstacle(checked(None)[0])
    if not native.host().is_supported:
        return "it needs an x86 processor with AVX2, or a 64-bit Arm one, and not Windows"
    return None


def native_processor(width: int, team: int) -> native.Processor:
    return native.Cpu(width) if on_cpu() else native.gpu.Gpu(native.gpu.card_of(checked(None)[0]), team)


def has_float64() -> bool:
    return checked(None)[0].platform != "tpu"


def placed(device: Any) -> contextlib.AbstractContextManager[Any]:
    """Run new computations on `device`, unless that is None."""
    return contextlib.nullcontext() if device is None else jax.default_device(device)


def mesh_of(tree: Any) -> Any:
    """The mesh that any of those arrays is laid out on, or None."""
    shardings = (leaf.sharding for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return next((s.mesh for s in shardings if isinstance(s, jax.sharding.NamedSharding)), None)


def on_mesh_of(tree: Any) -> contextlib.AbstractContextManager[Any]:
    """A mesh is part of the types in a traced function that closes over arrays on it, so it must be kept."""
    mesh = mesh_of(tree)
    return contextlib.nullcontext() if mesh is None else jax.set_mesh(mesh)


def beside_host(problem: Problem) -> Problem | None:
    """A copy on the CPU, if the host's many short calls cost less there than on the accelerator."""
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    if on_cpu() or problem.bytes_per_lane > _MAX_BYTES_BESIDE_HOST or (platforms and "cpu" not in platforms):
        return None
    if any(map(_DEVICE_KERNELS.search, problem.objective.program.primitives)):
        return None
    cpu = jax.local_devices(backend="cpu")[0]
    with jax.enable_x64(True):  # Data in float64 would otherwise be narrowed on the way.
        copy = dataclasses.replace(jax.device_put(problem, cpu), device=cpu)
    is_fast = problem.backend != "vmap" and native.host().is_supported
    return copy.on_backend("native" if is_fast else "vmap")


def num_workers(problem: Problem, devices: Sequence[Any]) -> int:
    """How many pools keep those devices busy."""
    if (mesh := mesh_of(problem)) is not None and mesh.size > 1:
        return 1  # Two programs on the same devices can wait for each other for ever.
    if on_cpu():
        return max(len(devices), machine.num_cores())
    return len(devices) * (min(_WORKERS_PER_GPU, machine.num_cores()) if problem.backend == "native" else 1)


def spare_cores() -> int:
    """How many threads one worker may use on the host. On a CPU, each core has a worker of its own."""
    return 1 if on_cpu() else min(machine.num_cores(), 16)


def map_on_spare_cores(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    if spare_cores() == 1 or len(items) <= 1:
        return [function(item) for item in items]
    with concurrent.futures.ThreadPoolExecutor(spare_cores(), thread_name_prefix="nonconvex_jax") as threads:
        return list(threads.map(settings.carried(function), items))
