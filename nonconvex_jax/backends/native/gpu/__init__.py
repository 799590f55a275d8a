"""The NVIDIA target: `code` writes a kernel, `ptx` compiles it, and `card` and `processor` run it."""

from nonconvex_jax.backends.native.gpu.card import card_of, obstacle
from nonconvex_jax.backends.native.gpu.processor import Gpu

__all__ = ["Gpu", "card_of", "obstacle"]
