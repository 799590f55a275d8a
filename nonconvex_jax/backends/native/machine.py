"""From LLVM's instructions to machine code, through llvmlite."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import llvmlite.binding as llvm

# Each reads the floating-point unit's settings, turns on flushing, and afterwards puts them back.
_FLUSH_X86 = (
    """%settings = alloca i32
call void @llvm.x86.sse.stmxcsr(ptr %settings)
%theirs = load i32, ptr %settings
%ours = or i32 %theirs, 32832
store i32 %ours, ptr %settings
call void @llvm.x86.sse.ldmxcsr(ptr %settings)""",
    "store i32 %theirs, ptr %settings\ncall void @llvm.x86.sse.ldmxcsr(ptr %settings)",
)
_FLUSH_ARM = (
    """%theirs = call i64 @llvm.aarch64.get.fpcr()
%ours = or i64 %theirs, 16777216
call void @llvm.aarch64.set.fpcr(i64 %ours)""",
    "call void @llvm.aarch64.set.fpcr(i64 %theirs)",
)


class Target(NamedTuple):
    """A processor, in LLVM's words."""

    triple: str
    cpu: str
    features: str

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def is_supported(self) -> bool:
        """Every product and sum is written as one fused instruction, which older processors lack."""
        is_x86 = self.triple.startswith("x86_64") and self._has("avx2") and self._has("fma")
        return (is_x86 or self.is_arm) and "windows" not in self.triple

    @property
    def vector_bytes(self) -> int:
        return 4 if self.is_gpu else 16 if self.is_arm else 64 if self._has("avx512f") else 32

    @property
    def num_registers(self) -> int:
        return 16 if self.vector_bytes == 32 else 32

    def flushing_subnormals(self) -> tuple[str, str]:
        """A kernel's first and last lines. As under XLA, subnormal numbers count as zero between them."""
        return _FLUSH_ARM if self.is_arm else _FLUSH_X86

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@functools.cache
def host() -> Target:
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class Loaded:
    """A kernel in this process's memory, for as long as this object lives. A call releases the GIL."""

    def __init__(self, text: str) -> None:
        with _prepared(text, host()) as (module, machine):
            compiled = machine.emit_object(module)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(compiled))
        self._engine.finalize_object()
        address = self._engine.get_function_address("kernel")
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)


def assembly(text: str, target: Target) -> str:
    """What the kernel compiles to on any processor, for a person to read."""
    with _prepared(text, target) as (module, machine):
        return machine.emit_assembly(module)


@contextlib.contextmanager
def _prepared(text: str, target: Target) -> Iterator[tuple[Any, Any]]:
    with parsed(text, target) as (module, machine, _):
        # The writer has hoisted, shared and unrolled already. LLVM's full pipeline would only take longer.
        optimize(module, machine, "sroa aggressive_dce simplify_cfg")
        yield module, machine


def optimize(module: Any, machine: Any, names: str) -> None:
    with (
        llvm.create_new_module_pass_manager() as passes,
        llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder,
    ):
        for name in names.split():
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)


@contextlib.contextmanager
def parsed(text: str, target: Target) -> Iterator[tuple[Any, Any, Any]]:
    """LLVM's module, machine and context. All the memory of the context is freed afterwards."""
    _initialize()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=not target.is_gpu
    )
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        yield module, machine, context


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
