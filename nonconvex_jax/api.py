"""The public names. The package loads them from here on first use, so that the command starts quickly."""

from nonconvex_jax import landscapes, methods, theory
from nonconvex_jax.core.codes import Outcome, Reason, Status
from nonconvex_jax.core.records import pytree, static
from nonconvex_jax.landscapes import Landscape
from nonconvex_jax.methods import (
    Method,
    armijo_gd,
    decaying_gd,
    from_optax,
    gd,
    negative_curvature_descent,
    newton_cg,
    noisy_gd,
    perturbed,
    perturbed_agd,
    perturbed_gd,
    saddle_search,
    theorem_pgd,
)
from nonconvex_jax.problem.bounded import BoundedSpace, Box, Simplex
from nonconvex_jax.problem.data import minibatch, per_run
from nonconvex_jax.problem.spaces import Space, Sphere, Stiefel, Torus
from nonconvex_jax.problem.starts import ball, from_data, normal, uniform
from nonconvex_jax.rare.events import RunEnd
from nonconvex_jax.results.atlas import Atlas
from nonconvex_jax.results.comparison import Comparison, Difference
from nonconvex_jax.results.critical_points import CriticalPoint, CriticalPoints
from nonconvex_jax.results.durations import Durations, SaddleTime
from nonconvex_jax.results.loading import load
from nonconvex_jax.results.planning import plan_starts
from nonconvex_jax.results.rare import Doubt, RareRate
from nonconvex_jax.results.rates import Estimate, Rate
from nonconvex_jax.results.single import History, Result, Verdict
from nonconvex_jax.results.study import Study
from nonconvex_jax.results.summary import Summary
from nonconvex_jax.results.sweep import Sweep
from nonconvex_jax.solvers.eigenpairs import lowest_eigenpairs, pca
from nonconvex_jax.solvers.trust_region import trust_region
from nonconvex_jax.studies.classify import classify
from nonconvex_jax.studies.compare import compare
from nonconvex_jax.studies.curvature import eigenvalues, hvp, min_eigenpair
from nonconvex_jax.studies.driver.loop import Interrupted
from nonconvex_jax.studies.explore import explore
from nonconvex_jax.studies.minimize import minimize
from nonconvex_jax.studies.rare_rate import rare_rate
from nonconvex_jax.studies.restart import restart, restart_study
from nonconvex_jax.studies.run_study import run_study
from nonconvex_jax.studies.sweep import sweep

__all__ = [
    "Atlas", "BoundedSpace", "Box", "Comparison", "CriticalPoint", "CriticalPoints", "Difference", "Doubt",
    "Durations", "Estimate", "History", "Interrupted", "Landscape", "Method", "Outcome", "RareRate", "Rate",
    "Reason", "Result", "RunEnd", "SaddleTime", "Simplex", "Space", "Sphere", "Status", "Stiefel", "Study",
    "Summary", "Sweep", "Torus", "Verdict", "armijo_gd", "ball", "classify", "compare", "decaying_gd",
    "eigenvalues", "explore", "from_data", "from_optax", "gd", "hvp", "landscapes", "load",
    "lowest_eigenpairs", "methods", "min_eigenpair", "minibatch", "minimize", "negative_curvature_descent",
    "newton_cg", "noisy_gd", "normal", "pca", "per_run", "perturbed", "perturbed_agd", "perturbed_gd",
    "plan_starts", "pytree", "rare_rate", "restart", "restart_study", "run_study", "saddle_search", "static",
    "sweep", "theorem_pgd", "theory", "trust_region", "uniform",
]  # fmt: skip
