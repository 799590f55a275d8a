"""Problems with known answers."""

from collections.abc import Callable

from nonconvex_jax.landscapes.base import Landscape
from nonconvex_jax.landscapes.constrained import brockett, concave_box, maximal_cliques, spin_ring
from nonconvex_jax.landscapes.low_rank import (
    matrix_completion,
    matrix_factorization,
    matrix_sensing,
    phase_retrieval,
)
from nonconvex_jax.landscapes.networks import deep_linear, two_layer_relu
from nonconvex_jax.landscapes.particles import lennard_jones, thomson
from nonconvex_jax.landscapes.planar import (
    himmelblau,
    monkey_saddle,
    muller_brown,
    negative_square,
    nesterov,
    six_hump_camel,
)
from nonconvex_jax.landscapes.separable import degenerate_quartic, rastrigin, tilted_wells
from nonconvex_jax.landscapes.spherical import rayleigh_quotient, tensor_decomposition
from nonconvex_jax.landscapes.worst_cases import critical_step, octopus, slow_descent

_BUILDERS: tuple[Callable[..., Landscape], ...] = (
    negative_square, nesterov, monkey_saddle, himmelblau, muller_brown, six_hump_camel,
    degenerate_quartic, tilted_wells, rastrigin,
    rayleigh_quotient, tensor_decomposition,
    concave_box, maximal_cliques, spin_ring, brockett,
    matrix_factorization, matrix_sensing, matrix_completion, phase_retrieval,
    deep_linear, two_layer_relu,
    lennard_jones, thomson,
    octopus, slow_descent, critical_step,
)  # fmt: skip
CATALOGUE = {build.__name__: build for build in _BUILDERS}

__all__ = [
    "CATALOGUE", "Landscape", "brockett", "concave_box", "critical_step", "deep_linear", "degenerate_quartic",
    "himmelblau", "lennard_jones", "matrix_completion", "matrix_factorization", "matrix_sensing",
    "maximal_cliques", "monkey_saddle", "muller_brown", "negative_square", "nesterov", "octopus",
    "phase_retrieval", "rastrigin", "rayleigh_quotient", "six_hump_camel", "slow_descent", "spin_ring",
    "tensor_decomposition", "thomson", "tilted_wells", "two_layer_relu",
]  # fmt: skip
