"""Perturbed gradient descent with the settings that its theorem prescribes."""

from typing import Any

import numpy as np

from nonconvex_jax.core.records import pytree
from nonconvex_jax.methods.base import Method, Scales
from nonconvex_jax.methods.perturbation import PerturbedGD
from nonconvex_jax.problem import Problem
from nonconvex_jax.theory import pgd_settings


@pytree
class TheoremPGD(PerturbedGD):
    """Becomes a `PerturbedGD` once the dimension is known."""

    name = "theorem_pgd"
    constants: Any = None

    def settings(self) -> dict[str, Any]:
        return self.constants

    def tuned(self, problem: Problem, scales: Scales, grad_tol: float | None) -> Method:
        layout = problem.layout
        dim = layout.size - problem.geometry.num_normals
        method = PerturbedGD(**pgd_settings(**self.constants, dim=dim)._asdict(), tries=1)
        eps, c, gap = (self.constants[name] for name in ("eps", "c", "gap"))
        if method.wait > np.iinfo(np.int32).max:
            raise ValueError(
                f"eps is {eps:g} and c is {c:g}, for which the theorem waits {method.wait:.2g} steps after "
                "each kick, more than a run can take; raise either."
            )
        for what, size, rounded, rounding in (
            ("a decrease", method.min_decrease, "values", layout.eps * gap),
            ("steps", method.step_size * method.grad_tol, "parameters", scales.rounding),
        ):
            if size <= 4 * rounding:
                wider = "work in float64, " if layout.dtype == np.float32 else ""
                raise ValueError(
                    f"eps is {eps:g}, for which the theorem must see {what} of {size:.2g}, but "
                    f"{layout.dtype} rounds the {rounded} by about {rounding:.2g}; {wider}raise eps, or use "
                    "perturbed_gd()."
                )
        return method


def theorem_pgd(
    *, lipschitz: float, hessian_lipschitz: float, eps: float, delta: float, gap: float, c: float = 1.0
) -> Method:
    """Perturbed gradient descent with the settings of its theorem, from L, rho, eps, delta and the gap.

    With probability 1 - delta it returns a point with |grad f| <= eps and no curvature below
    -sqrt(rho * eps) (Jin, Ge, Netrapalli, Kakade and Jordan 2017). For d parameters and
    chi = 3 max(log(d L gap / (c eps^2 delta)), 4), it is `perturbed_gd` with

        step_size = c / L                 grad_tol = sqrt(c) eps / chi^2
        radius = grad_tol / L             min_decrease = c sqrt(eps^3 / rho) / chi^3
        wait = chi L / (c^2 sqrt(rho eps)), rounded up.

    These are tiny, and mostly need float64. Where the float width cannot resolve them, the study raises
    before it runs. The study's own `grad_tol` has no effect. New numbers compile nothing.

    Args:
        lipschitz: L, a Lipschitz constant of the gradient.
        hessian_lipschitz: rho, a Lipschitz constant of the Hessian.
        eps: The accuracy, at most L^2 / rho.
        delta: The probability of failure.
        gap: A bound on f(start) - inf f.
        c: At most 1. The guarantee is proved for a suitable c, not for 1 in particular.
    """
    constants = {
        "eps": eps, "lipschitz": lipschitz, "hessian_lipschitz": hessian_lipschitz, "gap": gap,
        "delta": delta, "c": c,
    }  # fmt: skip
    pgd_settings(**constants, dim=1)  # For its checks.
    largest = lipschitz**2 / hessian_lipschitz
    if eps > largest:
        raise ValueError(
            f"eps is {eps:g}, at which no curvature could fail the test; pass at most "
            f"lipschitz^2 / hessian_lipschitz = {largest:g}."
        )
    return TheoremPGD(constants={name: float(value) for name, value in constants.items()})
