"""One NVIDIA card, through NVIDIA's bindings to its driver. All memory is JAX's."""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.backends.native.cpu import address
from nonconvex_jax.backends.native.gpu.ptx import to_ptx

Shapes = tuple[tuple[tuple[int, ...], np.dtype], ...]

_OWN_STREAM = 2  # CU_STREAM_PER_THREAD, so that the kernels of different workers overlap.
_MAX_BYTES_FROM_HOST = 2**18  # Sending so few zeros is quicker than compiling a program that makes them.


def obstacle(device: Any) -> str | None:
    """Why our kernels cannot run on that accelerator."""
    if "cuda" not in device.client.platform_version.lower():
        return "it needs a CPU or an NVIDIA GPU"
    try:
        _driver()
    except ImportError:
        return "on a GPU it needs cuda-bindings, which is in the extra [cuda]"
    return None


@functools.cache
def card_of(device: Any) -> "Card":
    return Card(device)


class Card:
    def __init__(self, device: Any) -> None:
        self._device = device
        _call("cuInit", 0)
        handle = _call("cuDeviceGet", device.local_hardware_id)
        self._context = _call("cuDevicePrimaryCtxRetain", handle)  # The one that JAX uses.
        wanted = _driver().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        self._num_processors = _call("cuDeviceGetAttribute", wanted, handle)
        self.num_bytes: int = _call("cuDeviceTotalMem", handle)

    def load(self, text: str, block_size: int, owner: object) -> tuple[Any, int]:
        """The kernel, which lasts as long as its owner, and how many of its blocks the card holds at once."""
        source = np.frombuffer(to_ptx(text).encode() + b"\0", np.uint8)
        with self._current():
            module = _call("cuModuleLoadData", address(source))
            kernel = _call("cuModuleGetFunction", module, b"kernel")
            each = _call("cuOccupancyMaxActiveBlocksPerMultiprocessor", kernel, block_size, 0)
        weakref.finalize(owner, self._unload, module).atexit = False
        return kernel, each * self._num_processors

    def launch(self, kernel: Any, num_blocks: int, block_size: int, arguments: np.ndarray) -> None:
        """`arguments` holds the address of each. This waits for the kernel, without the GIL."""
        with self._current():
            shape = num_blocks, 1, 1, block_size, 1, 1
            _call("cuLaunchKernel", kernel, *shape, 0, _OWN_STREAM, address(arguments), 0)
            _call("cuStreamSynchronize", _OWN_STREAM)

    def zeros(self, shapes: Shapes) -> list[Any]:
        if sum(np.prod(shape) * dtype.itemsize for shape, dtype in shapes) <= _MAX_BYTES_FROM_HOST:
            return self.put([np.zeros(*pair) for pair in shapes])
        with jax.default_device(self._device):
            return _zeros(shapes)

    def put(self, arrays: Sequence[Any]) -> list[Any]:
        away = [i for i, x in enumerate(arrays) if not isinstance(x, jax.Array) or x.device != self._device]
        with jax.enable_x64(True):  # Doubles would otherwise be narrowed on the way.
            moved = dict(zip(away, jax.device_put([arrays[i] for i in away], self._device))) if away else {}
        return [moved.get(i, array) for i, array in enumerate(arrays)]

    def address(self, array: Any) -> int:
        return array.block_until_ready().unsafe_buffer_pointer()

    def read(self, array: Any) -> np.ndarray:
        """What it holds now. JAX would give what it held when it was first read."""
        copy = np.empty(array.shape, array.dtype)
        with self._current():
            _call("cuMemcpyDtoHAsync", address(copy), self.address(array), copy.nbytes, _OWN_STREAM)
            _call("cuStreamSynchronize", _OWN_STREAM)
        return copy

    def _unload(self, module: Any) -> None:
        with self._current():
            _call("cuModuleUnload", module)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")


@functools.partial(jax.jit, static_argnums=0)
def _zeros(shapes: Shapes) -> list[jax.Array]:
    return [jnp.zeros(*pair) for pair in shapes]


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_driver(), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return results[0] if results else None


@functools.cache
def _driver() -> Any:
    from cuda.bindings import driver

    return driver
