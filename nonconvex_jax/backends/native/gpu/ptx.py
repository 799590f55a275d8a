"""From LLVM's instructions to PTX, which is NVIDIA's portable assembly language."""

import functools
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from nonconvex_jax.backends.native import machine
from nonconvex_jax.backends.native.gpu.code import TARGET, ThreadCode

# LLVM's full pipeline would hoist whole tables of data out of the loops, into more registers than there are.
_PASSES = (
    "global_dead_code_eliminate always_inliner sroa aggressive_dce simplify_cfg loop_simplify lcssa "
    "loop_unroll simplify_cfg instruction_combine sroa aggressive_dce simplify_cfg "
    "post_order_function_attributes"
)


def to_ptx(text: str) -> str:
    with machine.parsed(text, TARGET) as (module, gpu, context):
        if f"@{ThreadCode.library_prefix}" in text:
            _link_library(module, context)
        machine.optimize(module, gpu, _PASSES)
        return gpu.emit_assembly(module)


def _link_library(module: Any, context: Any) -> None:
    """NVIDIA's libdevice stands in for the C library. What the kernel does not call is then dropped."""
    library = llvm.parse_bitcode(_libdevice(), context)
    library.triple, library.data_layout = module.triple, module.data_layout
    module.link_in(library)
    for function in module.functions:
        if function.name != "kernel" and not function.is_declaration:
            function.linkage = llvm.Linkage.internal


@functools.cache
def _libdevice() -> bytes:
    from cuda import pathfinder

    return Path(pathfinder.find_bitcode_lib("device")).read_bytes()
