"""A stand-in for NVIDIA's driver, which runs a GPU's kernels on real threads of this CPU.

The instructions are the GPU's own, but for the few that only it has. Warps and blocks are made small.
"""

import ctypes
import re
import threading
import types

import jax
import numpy as np

from nonconvex_jax.backends import devices, tiling
from nonconvex_jax.backends.native import gpu, machine, teams
from nonconvex_jax.backends.native.cpu import address
from nonconvex_jax.backends.native.gpu import card, code

WARP, BLOCKS = 4, 2

# `%sim` points to a thread's number, its block's, the number of blocks, the block's size and its memory.
# That holds a meeting place for each of eight threads and for the block, a word for each thread,
# and the shared array.
_RUNTIME = """
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
define internal void @meet(ptr %memory, i32 %which, i32 %count) {
  %lock = getelementptr [256 x i8], ptr %memory, i32 %which
  %bell = getelementptr i8, ptr %lock, i32 64
  %arrived = getelementptr i8, ptr %lock, i32 128
  %round = getelementptr i32, ptr %arrived, i32 1
  call i32 @pthread_mutex_lock(ptr %lock)
  %old = load i32, ptr %round
  %before = atomicrmw add ptr %arrived, i32 1 monotonic
  %now = add i32 %before, 1
  %last = icmp eq i32 %now, %count
  br i1 %last, label %open, label %wait
open:
  store i32 0, ptr %arrived
  atomicrmw add ptr %round, i32 1 monotonic
  call i32 @pthread_cond_broadcast(ptr %bell)
  br label %leave
wait:
  call i32 @pthread_cond_wait(ptr %bell, ptr %lock)
  %new = load i32, ptr %round
  %same = icmp eq i32 %new, %old
  br i1 %same, label %wait, label %leave
leave:
  call i32 @pthread_mutex_unlock(ptr %lock)
  ret void
}
define internal i32 @shuffle(ptr %memory, i32 %thread, i32 %members, i32 %word, i32 %lane, i32 %unused) {
  %warp = and i32 %thread, -WARP
  %lowest = call i32 @llvm.cttz.i32(i32 %members, i1 false)
  %first = add i32 %warp, %lowest
  %count = call i32 @llvm.ctpop.i32(i32 %members)
  %source = add i32 %warp, %lane
  %words = getelementptr i8, ptr %memory, i32 2304
  %own = getelementptr i32, ptr %words, i32 %thread
  %other = getelementptr i32, ptr %words, i32 %source
  store i32 %word, ptr %own
  call void @meet(ptr %memory, i32 %first, i32 %count)
  %result = load i32, ptr %other
  call void @meet(ptr %memory, i32 %first, i32 %count)
  ret i32 %result
}
""".replace("WARP", str(WARP))
_SHARED_AT, _MEMORY_BYTES = 2560, 2**16


def _for_this_cpu(text):
    header = re.search(r"define ptx_kernel.*", text)[0]
    lines = ["define void @kernel(ptr %sim) {"]
    for i, name in enumerate(["tid", "ctaid", "nctaid", "size", "memory", "table"]):
        kind = "i32" if i < 4 else "ptr"
        lines += [
            f"%at_{name} = getelementptr i64, ptr %sim, i32 {i}",
            f"%{name} = load {kind}, ptr %at_{name}",
        ]
    lines.append("%copied = load ptr, ptr %table")
    for i, name in enumerate(re.findall(r"%(a\d+)", header), 1):
        lines += [
            f"%at_{name} = getelementptr ptr, ptr %table, i32 {i}",
            f"%to_{name} = load ptr, ptr %at_{name}",
        ]
        lines.append(f"%{name} = load ptr, ptr %to_{name}")
    enter, leave = machine.host().flushing_subnormals()
    text = text.replace(header, "\n".join([*lines, enter])).replace("ret void", f"{leave}\nret void")
    for pattern, replacement in [
        (r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"add i32 %\1, 0"),
        (re.escape(code.BARRIER), "call void @meet(ptr %memory, i32 8, i32 %size)"),
        (r"@llvm.nvvm.shfl.sync.idx.i32\(", "@shuffle(ptr %memory, i32 %tid, "),
        ("addrspacecast .*", f"getelementptr i8, ptr %memory, i32 {_SHARED_AT}"),
        (r"(?m)^(@shared|!nvvm|!0 =|declare void @llvm.nvvm).*", ""),
        ("@__nv_", "@"),
    ]:
        text = re.sub(pattern, replacement, text)
    return text + _RUNTIME


def _launch(kernel, num_blocks, _y, _z, block_size, _by, _bz, _shared, _stream, arguments, _extra):
    memories = np.full((num_blocks, _MEMORY_BYTES), 255, np.uint8)  # All NaN.
    memories[:, :_SHARED_AT] = 0
    each = [
        (ctypes.c_int64 * 6)(thread, block, num_blocks, block_size, address(memories[block]), arguments)
        for block, thread in np.ndindex(num_blocks, block_size)
    ]
    threads = [threading.Thread(target=kernel.call, args=(ctypes.addressof(own),)) for own in each]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


_CALLS = {
    "cuDeviceGetAttribute": lambda *_: 1,
    "cuDeviceTotalMem": lambda _: 2**34,
    "cuModuleLoadData": lambda source: machine.Loaded(ctypes.string_at(source).decode()),
    "cuModuleGetFunction": lambda module, _: module,
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": lambda *_: BLOCKS,
    "cuLaunchKernel": _launch,
    "cuMemcpyDtoHAsync": lambda target, source, size, _: ctypes.memmove(target, source, size),
}


class _Driver:
    CUdevice_attribute = types.SimpleNamespace(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT=None)

    def __getattr__(self, name):
        return lambda *arguments: (0, _CALLS.get(name, lambda *_: None)(*arguments))


def install(monkeypatch, team):
    """The default device now passes for a GPU, whose native kernels take that many threads for a run."""
    monkeypatch.setattr(devices, "on_cpu", lambda: jax.config.jax_default_device is not None)
    monkeypatch.setattr(gpu, "obstacle", lambda _: None)
    monkeypatch.setattr(card, "_driver", _Driver)
    monkeypatch.setattr(card, "to_ptx", _for_this_cpu)
    monkeypatch.setattr(card.Card, "_unload", lambda *_: None)
    monkeypatch.setattr(code, "_THREADS_IF_ALONE", 2)
    monkeypatch.setattr(teams, "WARP", WARP)
    monkeypatch.setattr(tiling._NativeOnGpu, "_team", lambda *_: team)
