"""Update rules, each written for one start."""

from collections.abc import Callable

from nonconvex_jax.methods.accelerated import perturbed_agd
from nonconvex_jax.methods.base import Costs, Method, Scales
from nonconvex_jax.methods.gradient_descent import decaying_gd, gd
from nonconvex_jax.methods.line_search import armijo_gd
from nonconvex_jax.methods.negative_curvature import negative_curvature_descent
from nonconvex_jax.methods.newton import newton_cg
from nonconvex_jax.methods.noise import noisy_gd
from nonconvex_jax.methods.optax_adapter import MethodLike, as_method, from_optax
from nonconvex_jax.methods.optax_kicks import perturbed
from nonconvex_jax.methods.perturbation import perturbed_gd
from nonconvex_jax.methods.saddles import saddle_search
from nonconvex_jax.methods.theorem import theorem_pgd

_BUILDERS: tuple[Callable[..., Method], ...] = (
    gd, decaying_gd, armijo_gd, noisy_gd, perturbed_gd, theorem_pgd, perturbed_agd,
    negative_curvature_descent, newton_cg, saddle_search,
)  # fmt: skip
CATALOGUE = {build.__name__: build for build in _BUILDERS}

__all__ = [
    "CATALOGUE", "Costs", "Method", "MethodLike", "Scales", "armijo_gd", "as_method", "decaying_gd",
    "from_optax", "gd", "negative_curvature_descent", "newton_cg", "noisy_gd", "perturbed", "perturbed_agd",
    "perturbed_gd", "saddle_search", "theorem_pgd",
]  # fmt: skip
