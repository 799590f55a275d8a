"""The function that each thread of a GPU runs. It has one lane, and a run has one thread or a whole block."""

import contextlib
from collections.abc import Iterator

import numpy as np

from nonconvex_jax.backends.native.code import SHORT, Code, Scope
from nonconvex_jax.backends.native.machine import Target
from nonconvex_jax.backends.native.values import INDEX, POINTER, NoRule, Value

# The oldest card that CUDA 13 runs on. The driver compiles this PTX for any newer one.
TARGET = Target("nvptx64-nvidia-cuda", "sm_75", "+ptx70")
BARRIER = "call void @llvm.nvvm.barrier0()"

_THREADS_IF_ALONE = 64  # In a block, where each has a run of its own.
# Instructions. An array stays in registers only if every loop over it is unrolled, which is slow to compile.
_MAX_UNROLLED, _MAX_UNROLLED_IF_HOT = 256, 2048
_REGISTERS, _REGISTERS_IF_ALONE = 128, 256  # For each thread, of the 65,536 that its processor has.
_MAX_STACK_BYTES = 2**14  # The driver sets this aside for every thread that the card could hold.
_SHARED_BYTES_PER_THREAD, _MAX_SHARED_BYTES = 384, 48 * 2**10
# A launch takes 4 KiB of arguments. Those are the fastest to read, if all threads read the same entry.
_MAX_ARGUMENT_BYTES, _MAX_COPIED_BYTES, _ALWAYS_COPIED_BYTES = 4096, 3072, 64


class ThreadCode(Code):
    """The function takes the small arrays themselves, as one block of bytes, and then pointers to the others.

    Attributes:
        offsets: For each argument, its place in that block, or None if it is passed by a pointer.
        arena_bytes: For each run in flight. `text` adds to it, and so is called once.
        thread: The thread's number in its block.
    """

    library_prefix = "__nv_"

    def __init__(self, team: int, is_hot: bool) -> None:
        self._max_unrolled = _MAX_UNROLLED_IF_HOT if is_hot and team == 1 else _MAX_UNROLLED
        self.team, self.block_size = team, team if team > 1 else _THREADS_IF_ALONE
        self.offsets: list[int | None] = []
        self.copied_bytes = 16
        self._for_team: list[tuple[int, str]] = []
        super().__init__(1, TARGET)
        self.thread, block, blocks = (self._register(name) for name in ("tid", "ctaid", "nctaid"))
        runs = self.block_size // team
        self._slot, self._num_slots = block * runs + (self.thread if team == 1 else 0), blocks * runs
        self._arena = Value(self, "%arena", POINTER, False, self.root)

    def text(self) -> str:
        # The arena comes first. Threads speak through it, so it is the one pointer that may be aliased.
        names = [f"%a{i}" for i, offset in enumerate(self.offsets) if offset is None]
        pointers = ", ".join(f"ptr {'noalias ' * (name != '%a0')}align 16 {name}" for name in names)
        if self.copied_bytes + 8 * len(names) > _MAX_ARGUMENT_BYTES:
            raise NoRule(f"a GPU's kernel cannot take {len(self.offsets)} arrays")
        shared_bytes, places = self._team_memory()
        registers = _REGISTERS_IF_ALONE if self.team == 1 else _REGISTERS
        return "\n".join(
            [
                f"@shared = internal addrspace(3) global [{shared_bytes} x i8] undef, align 16",
                f"define ptx_kernel void @kernel(ptr byval([{self.copied_bytes} x i8]) align 16 %copied, "
                f'{pointers}) nounwind "denormal-fp-math-f32"="preserve-sign,preserve-sign" {{',
                "%shared = addrspacecast ptr addrspace(3) @shared to ptr",
                *self._own_arena(),
                *places,
                self._prologue.text(),
                self.root.text(),
                "ret void\n}",
                "declare void @llvm.nvvm.barrier0()",
                *sorted(self.declarations),
                f'!nvvm.annotations = !{{!0}}\n!0 = !{{ptr @kernel, !"maxntidx", i32 {self.block_size}, '
                f'!"minctasm", i32 {max(2**16 // (registers * self.block_size), 1)}}}',
            ]
        )

    def _register(self, name: str) -> Value:
        return self.here(f"call i32 @llvm.nvvm.read.ptx.sreg.{name}.x()", INDEX)

    def _own_arena(self) -> list[str]:
        return [
            "%block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()",
            "%thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
            f"%arena = getelementptr [{self.block_size // self.team} x [{self.arena_bytes} x i8]], ptr %a0, "
            f"i32 %block, i32 {'%thread' if self.team == 1 else 0}",
        ]

    # Memory.

    def argument(self, constant: np.ndarray | None = None, num_bytes: int | None = None) -> Value:
        self.arguments.append(constant)
        most = max((_MAX_COPIED_BYTES - self.copied_bytes) * (self.team == 1), _ALWAYS_COPIED_BYTES)
        if num_bytes is None or num_bytes > most:
            self.offsets.append(None)
            return Value(self, f"%a{len(self.offsets) - 1}", POINTER, False, self.root)
        self.offsets.append(self.copied_bytes)
        self.copied_bytes += _aligned(num_bytes, 8)
        return self._at_entry(f"getelementptr i8, ptr %copied, i32 {self.offsets[-1]}")

    def is_for_team(self, size: int) -> bool:
        return self.team > 1 and size > (1 if self.scope.is_divided else SHORT)

    def room(self, cell: str, count: int, size: int, num_bytes: int) -> Value:
        if self.is_for_team(size):
            return self._team_room(num_bytes)
        if size > SHORT:
            if self.stack_bytes + num_bytes > _MAX_STACK_BYTES:
                return self.in_arena(num_bytes)
            self.stack_bytes += num_bytes
        return self._at_entry(f"alloca [{count} x {cell}], align {16 if size > SHORT else 8}")

    def _team_room(self, num_bytes: int) -> Value:
        self._for_team.append((_aligned(num_bytes, 16), f"%team{len(self._for_team)}"))
        return Value(self, self._for_team[-1][1], POINTER, False, self.root)

    def _team_memory(self) -> tuple[int, list[str]]:
        """The smallest arrays go to the chip's shared memory, while it lasts, and the rest to the arena."""
        used, lines = 0, []
        for num_bytes, name in sorted(self._for_team):
            if used + num_bytes <= min(_SHARED_BYTES_PER_THREAD * self.team, _MAX_SHARED_BYTES):
                lines.append(f"{name} = getelementptr i8, ptr %shared, i32 {used}")
                used += num_bytes
            else:
                lines.append(f"{name} = getelementptr i8, ptr %arena, i64 {self.arena_bytes}")
                self.arena_bytes += num_bytes
        return used, lines

    def add_to(self, counter: Value, amount: Value) -> Value:
        text = f"atomicrmw add {counter}, {amount} monotonic"
        if self.team == 1:
            return self.here(text, INDEX)
        note = self._team_room(INDEX.itemsize)
        with self.one_thread():
            self.do(f"store {self.here(text, INDEX)}, {note}")
        return self.here(f"load i32, {note}", INDEX)

    # Control.

    @contextlib.contextmanager
    def over_rows(self, count: Value) -> Iterator[Value]:
        with self.when(self._slot < count), self.loop(self._slot, count, self._num_slots) as row:
            yield row

    def _loop_hint(self, body: Scope, turns: int, number: int) -> str:
        if turns == 1 or turns * body.size() > self._max_unrolled:
            return ""
        body.copies = turns
        self.declarations.add(f'!{number} = distinct !{{!{number}, !{{!"llvm.loop.unroll.full"}}}}')
        return f", !llvm.loop !{number}"

    @contextlib.contextmanager
    def divided(self) -> Iterator[None]:
        """The threads of a team wait for each other, go their own ways, and wait again."""
        assert not self.scope.is_divided
        with self.nested(BARRIER, BARRIER, repeats=False) as scope:
            scope.is_divided = True
            yield

    @contextlib.contextmanager
    def one_thread(self) -> Iterator[None]:
        with self.divided(), self.when(self.thread.eq(0)):
            yield

    def shuffle(self, word: Value, lane: Value, members: Value) -> Value:
        """The word that another lane of the warp gives. The bits of `members` say which take part."""
        return self.here(
            f"call i32 @llvm.nvvm.shfl.sync.idx.i32({members}, {word}, {lane}, i32 31)", word.dtype
        )


def _aligned(num_bytes: int, unit: int) -> int:
    return -(-num_bytes // unit) * unit
