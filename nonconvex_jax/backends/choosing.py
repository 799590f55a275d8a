"""Which backend suits a problem."""

from nonconvex_jax.backends import devices, native
from nonconvex_jax.backends.tiling import FEW_ROWS, LARGE_LANE_BYTES, MANY_COLUMNS
from nonconvex_jax.problem import Problem

CHOICES = "auto", "native", "lanes", "vmap"
REFERENCE = "vmap"  # The others are checked against it, and give way to it.

_LONG_VECTOR_BYTES = 2**14  # One run with arrays this long fills the vector units by itself.
_MAX_NATIVE_LANE_BYTES, _LARGE_MODEL_LANE_BYTES, _LARGE_MODEL_PARAMS = 2**25, 2**20, 1024
_MAX_NATIVE_OPERATIONS = 600  # A kernel is one function, and LLVM takes minutes over a very long one.


class CannotCompile(Exception):
    """A fast backend failed on a program. The cause may lie with either of them."""


def choose_backend(name: str, problem: Problem, num_starts: int) -> str:
    """The backend that `name` stands for."""
    obstacle = _obstacle_to_native(problem) if name in ("auto", "native") else None
    if name == "native" and obstacle:
        raise CannotCompile(obstacle)
    if name != "auto":
        return name
    if devices.on_cpu():
        return "native" if not obstacle and _is_worth_native(problem, num_starts) else REFERENCE
    # The native kernels have not run on a GPU, so there they must be asked for.
    is_few = num_starts <= FEW_ROWS and problem.bytes_per_lane < LARGE_LANE_BYTES
    # Large products are a library's work on any backend.
    return "vmap" if is_few or problem.is_long or problem.data_per_lane >= MANY_COLUMNS else "lanes"


def is_fast(problem: Problem) -> bool:
    """Whether its backend is a compiler of ours."""
    return problem.backend in ("native", "lanes")


def plain(problem: Problem) -> Problem:
    """The problem in plain JAX, for a few runs that a fast backend is checked against."""
    is_cheap = devices.on_cpu() and problem.bytes_per_lane <= LARGE_LANE_BYTES and not problem.has_loop
    return problem.on_backend("unoptimized" if is_cheap else REFERENCE)


def _obstacle_to_native(problem: Problem) -> str | None:
    if obstacle := devices.native_obstacle():
        return obstacle
    if devices.mesh_of(problem) is not None:
        return "its data are laid out on a mesh"
    unknown = sorted(problem.objective.program.primitives - native.KNOWN)
    return f"there is no rule for {unknown[0]}" if unknown else None


def _is_worth_native(problem: Problem, num_starts: int) -> bool:
    """Its vectors run across starts, and XLA's along arrays."""
    if problem.num_operations > _MAX_NATIVE_OPERATIONS:
        return False
    if num_starts < FEW_ROWS:
        return max(problem.bytes_per_lane, problem.data_bytes) < _LONG_VECTOR_BYTES
    # A large model's Hessian products read its stored arrays again and again, a width of them at a time.
    is_large = problem.layout.size > _LARGE_MODEL_PARAMS
    return problem.bytes_per_lane <= (_LARGE_MODEL_LANE_BYTES if is_large else _MAX_NATIVE_LANE_BYTES)
