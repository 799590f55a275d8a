"""How many runs go side by side, and how many go in one call, for a problem on the current device.

Sizes are rounded to powers of two, so that similar studies share their compiled code.
"""

import abc
from typing import Any, NamedTuple

from nonconvex_jax.backends import devices, native
from nonconvex_jax.problem import Problem

FEW_ROWS, LARGE_LANE_BYTES = 8, 2**12
MANY_COLUMNS = 8  # In `Problem.data_per_lane`, which is about the number of columns of a table of data.

_CPU_CHUNK_BYTES, _CPU_CHUNK_WORK = 2**24, 2**25
_ACCELERATOR_MEMORY_SHARE = 1 / 64  # For a chunk's starts. Its ends, their copies and the pool need the rest.
# While a chunk's slowest run finishes, the other lanes idle; many starts for each lane make that small.
# But an interrupted chunk is lost, so costly runs come in smaller ones.
_MIN_STARTS_PER_LANE, _MAX_STARTS_PER_LANE = 16, 256
_MAX_SAMPLE_ROWS = 1024
_DATA_ALLOWANCE = 4  # The runs' own data may take this many times the room for starts.


class Tiling(NamedTuple):
    width: int  # The lanes that work side by side.
    capacity: int  # The rows in one call.
    team: int = 1  # The threads of a GPU that share one lane.


def max_chunk_bytes(device: Any) -> int:
    """The room for the starts of one chunk."""
    if devices.on_cpu():
        return _CPU_CHUNK_BYTES
    return int((device.memory_stats() or {}).get("bytes_limit", 2**34) * _ACCELERATOR_MEMORY_SHARE)


def policy_for(problem: Problem) -> "Policy":
    is_native = problem.backend == "native"
    if devices.on_cpu():
        return _NativeOnCpu(problem) if is_native else _XlaOnCpu(problem)
    return _NativeOnGpu(problem) if is_native else _XlaOnAccelerator(problem)


class Policy(abc.ABC):
    """In each method, `lane_bytes` is the memory that the work on one row goes through."""

    _long_call_bytes: int

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def for_pool(self, num_starts: int, num_workers: int, chunk_bytes: int, width: int | None) -> Tiling:
        """A pool for each of the workers that share those starts. `width` is the user's, if any."""
        layout, rounded = self._problem.layout, 1 << (num_starts - 1).bit_length()
        width = self._allowed(width or self._pool_width(rounded, num_workers))
        row_bytes = max(layout.size * layout.dtype.itemsize, self._problem.own_bytes // _DATA_ALLOWANCE)
        fitting = chunk_bytes // (row_bytes * width)
        needed = -(-rounded // (min(num_workers, -(-rounded // width)) * width))
        return Tiling(width, width * max(min(needed, fitting, self._starts_per_lane(width)), 1))

    def for_one_call(self, num_rows: int) -> Tiling:
        """A few rows that are all known at once."""
        width = self._width(num_rows, self._problem.bytes_per_lane)
        return Tiling(width, -(-num_rows // width) * width)

    @abc.abstractmethod
    def for_short_calls(self, lane_bytes: int, row_bytes: int, width: int | None = None) -> Tiling:
        """Cheap work that the host asks for again and again, where padding costs more than a second call."""

    def for_long_calls(self, num_rows: int, lane_bytes: int, evaluations: int, is_ragged: bool) -> Tiling:
        """Work of that many evaluations for each row, in calls that are short enough for Ctrl-C.

        It `is_ragged` if its loops take much longer for some rows than for others.
        """
        width = self._ragged_width(num_rows, lane_bytes) if is_ragged else self._width(num_rows, lane_bytes)
        tiles = self._long_call_bytes // (self._problem.bytes_per_lane * evaluations * width)
        return Tiling(width, min(width * max(tiles, 1), max(num_rows, width)))

    def padded(self, num_rows: int, tiling: Tiling) -> int:
        """How many rows a chunk's arrays have. XLA compiles a program for each number."""
        return tiling.capacity

    @abc.abstractmethod
    def _width(self, num_rows: int, lane_bytes: int) -> int: ...

    @abc.abstractmethod
    def _pool_width(self, num_starts: int, num_workers: int) -> int: ...

    @abc.abstractmethod
    def _starts_per_lane(self, width: int) -> int: ...

    def _ragged_width(self, num_rows: int, lane_bytes: int) -> int:
        return self._width(num_rows, lane_bytes)

    def _allowed(self, width: int) -> int:
        return width


class _XlaOnCpu(Policy):
    """Few enough lanes to stay in the cache."""

    _long_call_bytes = 2**28
    # Under 64 lanes the compiler unrolls the lane loop instead of vectorising it.
    _MIN_WIDTH, _MAX_WIDTH, _DATA_WIDTH = 64, 1024, 16
    _TILE_BYTES, _MAX_TILE_BYTES = 2**16, 2**24
    _MAX_PARAMS_IN_LANES = 1024  # One run of a larger model fills the vector units by itself.
    _FEW_COLUMNS = 3  # In `Problem.data_per_lane`.

    def for_short_calls(self, lane_bytes: int, row_bytes: int, width: int | None = None) -> Tiling:
        most, width = min(2**16 // row_bytes, _MAX_SAMPLE_ROWS), width or self._width(256, lane_bytes)
        return Tiling(width, width * max(most // width, 1))

    def _width(self, num_rows: int, lane_bytes: int, wider: int = 1) -> int:
        problem = self._problem
        is_mostly_idle = num_rows <= (32 if lane_bytes >= LARGE_LANE_BYTES or problem.is_long else FEW_ROWS)
        if is_mostly_idle or lane_bytes * self._MIN_WIDTH > self._MAX_TILE_BYTES:
            # Even a few lanes share the cost of reading large data, or of launching a long program's kernels.
            shares_launches = problem.is_long and problem.backend == "vmap"
            fitting = min(self._MAX_TILE_BYTES / problem.bytes_per_lane, num_rows, self._DATA_WIDTH)
            return (
                _round_down(fitting) if shares_launches or problem.data_per_lane >= self._FEW_COLUMNS else 1
            )
        fitting = min(wider * self._TILE_BYTES / lane_bytes, wider * num_rows / 16, self._MAX_WIDTH)
        return max(_round_down(fitting), self._MIN_WIDTH)

    def _pool_width(self, num_starts: int, num_workers: int) -> int:
        problem, share = self._problem, max(num_starts // num_workers, min(num_starts, 16))
        # A loop or a long program launches many kernels on small arrays, and more lanes share their cost.
        width = self._width(share, problem.bytes_per_lane, 4 if problem.has_loop or problem.is_long else 1)
        if problem.layout.size > self._MAX_PARAMS_IN_LANES:
            width = self._width(min(share, FEW_ROWS), problem.bytes_per_lane)
        # So few lanes gain less than a second core does.
        return min(width, max(num_starts // num_workers, 1)) if width <= self._DATA_WIDTH else width

    def _starts_per_lane(self, width: int) -> int:
        affordable = _CPU_CHUNK_WORK // (self._problem.bytes_per_lane * max(width, 64))
        return max(min(affordable, _MAX_STARTS_PER_LANE), _MIN_STARTS_PER_LANE)

    def _ragged_width(self, num_rows: int, lane_bytes: int) -> int:
        return 1


class _NativeOnCpu(Policy):
    """A few of the processor's vectors. More of them hide latency, and take longer to compile."""

    _long_call_bytes = 2**28
    _TINY_BYTES, _TILE_BYTES, _LEAST_STARTS_PER_LANE = 32, 2**18, 4
    _SHARING_LANES = 8

    def for_short_calls(self, lane_bytes: int, row_bytes: int, width: int | None = None) -> Tiling:
        return Tiling(width or self._width(256, lane_bytes), max(2**22 // lane_bytes, 256))

    def padded(self, num_rows: int, tiling: Tiling) -> int:
        return max(num_rows, tiling.width)

    def _width(self, num_rows: int, lane_bytes: int) -> int:
        return self._vectors(num_rows, 2 if lane_bytes <= self._TINY_BYTES else 1)

    def _pool_width(self, num_starts: int, num_workers: int) -> int:
        # A loop, or a tiny step, is one long chain that waits on itself.
        is_chain = self._problem.has_loop or self._problem.bytes_per_lane <= self._TINY_BYTES
        return self._vectors(max(num_starts // num_workers, 1), 4 if is_chain else 2)

    def _vectors(self, num_rows: int, most: int) -> int:
        lanes = max(native.host().vector_bytes, 32) // self._problem.layout.dtype.itemsize
        if self._problem.data_per_lane >= MANY_COLUMNS:  # Each pass over a wide table waits on memory.
            lanes = max(lanes, self._SHARING_LANES)
        if num_rows < lanes:
            return _round_down(2 * num_rows - 1)
        fitting = min(
            num_rows // self._LEAST_STARTS_PER_LANE, self._TILE_BYTES // self._problem.bytes_per_lane
        )
        return min(max(_round_down(fitting), lanes), most * lanes, native.MAX_WIDTH)

    def _starts_per_lane(self, width: int) -> int:
        """The pool is narrow, so each lane takes many starts."""
        affordable = 8 * (_CPU_CHUNK_WORK // (self._problem.bytes_per_lane * 64))
        return max(min(affordable, _MAX_STARTS_PER_LANE * 1024 // width), _MIN_STARTS_PER_LANE)

    def _allowed(self, width: int) -> int:
        return min(_round_down(width), native.MAX_WIDTH)


class _XlaOnAccelerator(Policy):
    """Enough lanes to fill the chip."""

    _long_call_bytes = 2**37
    _TILE_BYTES, _MIN_WIDTH, _MAX_WIDTH = 2**27, 32, 2**20
    _BUSY_WIDTH = 2**13  # A narrower pool takes no less time for a step.

    def for_short_calls(self, lane_bytes: int, row_bytes: int, width: int | None = None) -> Tiling:
        most = min(2**18 // row_bytes, _MAX_SAMPLE_ROWS)
        width = width or self._width(max(most // 2, 1), lane_bytes)
        return Tiling(width, width * max(most // width, 1))

    def _width(self, num_rows: int, lane_bytes: int) -> int:
        fitting = min(_round_down(self._TILE_BYTES / lane_bytes), self._MAX_WIDTH)
        return min(fitting, max(_round_down(2 * num_rows - 1), self._MIN_WIDTH))

    def _pool_width(self, num_starts: int, num_workers: int) -> int:
        width = self._width(max(num_starts // num_workers, min(num_starts, 16)), self._problem.bytes_per_lane)
        # The slowest run costs a step of the whole pool for each of its own.
        return min(width, max(num_starts // (num_workers * 8), self._BUSY_WIDTH))

    def _starts_per_lane(self, width: int) -> int:
        return 32


class _NativeOnGpu(Policy):
    """The width only bounds the runs in flight: a launch takes no more of them than the card holds."""

    _long_call_bytes = 2**37
    _TILE_BYTES, _MAX_WIDTH, _FEW_PADDED, _MAX_STORED_BYTES = 2**29, 2**18, 256, 512

    def for_pool(self, num_starts: int, num_workers: int, chunk_bytes: int, width: int | None) -> Tiling:
        width, capacity, _ = super().for_pool(num_starts, num_workers, chunk_bytes, width)
        return Tiling(width, _round_down(capacity), self._team(num_starts, self._problem.bytes_per_lane))

    def for_one_call(self, num_rows: int) -> Tiling:
        return (
            super().for_one_call(num_rows)._replace(team=self._team(num_rows, self._problem.bytes_per_lane))
        )

    def for_short_calls(self, lane_bytes: int, row_bytes: int, width: int | None = None) -> Tiling:
        capacity = _round_down(2**22 / row_bytes)
        return Tiling(
            self._width(capacity, lane_bytes), capacity, self._team(1, self._problem.bytes_per_lane)
        )

    def for_long_calls(self, num_rows: int, lane_bytes: int, evaluations: int, is_ragged: bool) -> Tiling:
        capacity = _round_down(min(max(self._long_call_bytes / (lane_bytes * evaluations), 128), num_rows))
        # A Hessian that is the largest array must be stored, where others may never be.
        is_stored = lane_bytes > max(self._problem.bytes_per_lane, self._MAX_STORED_BYTES)
        return Tiling(
            self._width(capacity, lane_bytes), capacity, self._team(1 if is_stored else num_rows, lane_bytes)
        )

    def padded(self, num_rows: int, tiling: Tiling) -> int:
        return min(tiling.capacity, self._FEW_PADDED) if num_rows <= self._FEW_PADDED else tiling.capacity

    def _team(self, num_rows: int, lane_bytes: int) -> int:
        """A thread, if its arrays are short and the runs fill the card; or else a warp, or a block."""
        entries = lane_bytes // self._problem.layout.dtype.itemsize
        if entries <= 32 or (entries <= 512 and num_rows >= 2**15):
            return 1
        return 32 if entries <= 1024 else 128 if entries <= 8192 else 256

    def _width(self, num_rows: int, lane_bytes: int) -> int:
        return min(_round_down(self._TILE_BYTES / lane_bytes), self._MAX_WIDTH, num_rows)

    def _pool_width(self, num_starts: int, num_workers: int) -> int:
        return self._width(num_starts, self._problem.bytes_per_lane)

    def _starts_per_lane(self, width: int) -> int:
        return 8

    def _allowed(self, width: int) -> int:
        return _round_down(width)


def _round_down(number: float) -> int:
    return 1 << max(int(number).bit_length() - 1, 0)
