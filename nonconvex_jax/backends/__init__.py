"""How a function of one run becomes a compiled function of many. Nothing else knows the device.

"vmap" is plain `jit(vmap)`, and is the reference. "native" writes machine code for a CPU or an NVIDIA GPU.
"lanes" keeps the runs on the last axis under XLA, which suits an accelerator.
"""

from nonconvex_jax.backends.choosing import CHOICES, REFERENCE, CannotCompile, choose_backend, is_fast, plain
from nonconvex_jax.backends.kernels import Kernel
from nonconvex_jax.backends.rows import RowKernel
from nonconvex_jax.backends.tiling import Tiling

__all__ = [
    "CHOICES",
    "REFERENCE",
    "CannotCompile",
    "Kernel",
    "RowKernel",
    "Tiling",
    "choose_backend",
    "is_fast",
    "plain",
]
