"""The NVIDIA target: `code` writes a kernel, `ptx` compiles it, and `card` and `processor` run it.

Each thread is one lane, and takes starts from a queue with an atomic counter. A large run gets a team of 32
to 256 threads, which divide its loops and keep its arrays in shared memory. `backends/tiling.py` has the
limits, which no measurement has tuned. Up to four workers share a card, each with its own stream.
"""

from nonconvex_jax.backends.native.gpu.card import card_of, obstacle
from nonconvex_jax.backends.native.gpu.processor import Gpu

__all__ = ["Gpu", "card_of", "obstacle"]
