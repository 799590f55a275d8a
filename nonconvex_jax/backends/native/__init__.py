"""A small compiler from jaxprs to machine code, for a vector of runs on a CPU or a thread for each on a GPU.

1. An array is a rule from an index to an entry. Broadcasts, slices and transposes only change the index, and
   a chain of elementwise operations becomes one expression in the loop that reads it.
2. Short axes are unrolled, and long ones are loops, which keeps the code small and quick to compile. Long
   sums over the same axes share one pass. Matrix products keep a tile of their results in registers.
3. An array is stored only if a loop would compute it again on every turn, or a second loop reads it. In the
   second case, the stores are added to the loop that first computed it.
4. Each instruction is written once, into the outermost loop that has its operands. What depends on the data
   alone is computed once for each call, on scalars.
5. Loops and branches carry a mask of lanes. A loop goes on while any of its lanes does, and a branch that no
   lane takes is skipped.
6. The pool is one loop. It stores the lanes that have ended, loads new starts, serves the lanes that have
   paused, and takes a block of steps. It returns about five times a second, for progress and Ctrl-C.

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
