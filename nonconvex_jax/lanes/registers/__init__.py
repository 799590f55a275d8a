"""Running a whole function of one lane as a single GPU kernel, with its arrays held in registers.

XLA launches several kernels for each step, and each passes every lane's state through memory. Here an array
is a NumPy array of objects, one for each register, so moving entries about costs nothing at run time.
"""

from nonconvex_jax.lanes.registers.kernel import in_registers

__all__ = ["in_registers"]
