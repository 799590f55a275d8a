"""A small compiler from jaxprs to machine code, for a vector of runs on a CPU or a thread for each on a GPU.

From the bottom up:

- `values`, `code` and `memory` write LLVM's instructions.
- `elementary`, `special`, `scalars` and `complex_numbers` compute one entry of an array.
- `arrays` has the lazy array, `schedule` decides what is stored and by which loops, and `teams` divides those
  loops among threads.
- `rules`, `sums`, `indexing`, `random_bits`, `control_flow` and `expansions` have a rule for each primitive,
  and `interpreter` applies them.
- `rows` and `pool` are the two kinds of kernel, and `programs` has what they share.
- `cpu`, with `machine`, and `gpu` compile and call them.
"""

from nonconvex_jax.backends.native import gpu
from nonconvex_jax.backends.native.code import MAX_WIDTH
from nonconvex_jax.backends.native.cpu import Cpu
from nonconvex_jax.backends.native.interpreter import KNOWN
from nonconvex_jax.backends.native.machine import host
from nonconvex_jax.backends.native.pool import begin_pool, recorded_blocks
from nonconvex_jax.backends.native.programs import Processor
from nonconvex_jax.backends.native.rows import map_rows
from nonconvex_jax.backends.native.values import NoRule

__all__ = [
    "KNOWN",
    "MAX_WIDTH",
    "Cpu",
    "NoRule",
    "Processor",
    "begin_pool",
    "gpu",
    "host",
    "map_rows",
    "recorded_blocks",
]
