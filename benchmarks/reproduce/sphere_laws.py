"""Runs on the sphere follow the exact laws for the Rayleigh quotient and for a weighted tensor.

Under projected GD, w <- (w - a H w) / |w - a H w|, from a uniform start and with m_i = 1 - a lambda_i > 0,

    P((v_j . w_k)^2 >= c) = (2 / pi) int_0^(pi/2) prod_(i != j) (1 + b_i / sin(t)^2)^(-1/2) dt,

where b_i = (c / (1 - c)) (m_i / m_j)^(2k). The law is not exact for `gd` on a `Sphere`, which steps along
H w - (w . H w) w, so the projected step is a method of its own here.
"""

import sys

import harness
import numpy as np
from scipy import integrate

import nonconvex_jax as ncj

NEAR = 0.9  # A point is near an eigenvector if its squared cosine with it is at least this.


@ncj.pytree
class ProjectedGD(ncj.Method):
    """w <- w - step_size * Hw, for w'Hw/2. The law is exact for this step, not for the Riemannian one."""

    name = "projected_gd"
    step_size: float

    def step(self, problem, point, state):
        product = point.grad + 2 * point.value * point.params  # The gradient on the sphere is Hw - (w'Hw)w.
        return point.params - self.step_size * product, state


def chance_near(eigenvalues, index, step_size, num_steps):
    """In the eigenbasis, iterate k points along (1 - step_size * eigenvalues)^k times a normal vector."""
    factors = 1 - step_size * eigenvalues
    odds = NEAR / (1 - NEAR) * (np.delete(factors, index) / factors[index]) ** (2 * num_steps)
    area, _ = integrate.quad(lambda angle: np.prod(1 + odds / np.sin(angle) ** 2) ** -0.5, 0, np.pi / 2)
    return 2 / np.pi * area


def check_rayleigh(report, axes, num_starts):
    landscape, method = ncj.landscapes.rayleigh_quotient(), ProjectedGD(0.25)
    values, vectors = landscape.known["eigenvalues"], landscape.known["eigenvectors"]
    counts = [0, 10, 25, 50, 100, 200]
    studies = [ncj.run_study(landscape, method, num_starts=num_starts, max_steps=count) for count in counts]
    for index, place, color in (0, "minimum", "C0"), (1, "first saddle", "C3"):
        rates = [study.rate((study.params @ vectors[index]) ** 2 >= NEAR) for study in studies]
        law = [chance_near(values, index, method.step_size, count) for count in range(counts[-1] + 1)]
        for count, rate in zip(counts, rates):
            report.rate(f"Rayleigh quotient, step {count}: near the {place}", law[count], rate)
        axes.plot(law, color=color, lw=1, label=f"near the {place}: law")
        axes.plot(counts, [rate.estimate for rate in rates], "o", color=color, label="measured")
    axes.set(xlabel="steps", ylabel="share of starts", title="Rayleigh quotient")
    axes.legend(fontsize=8)


def check_tensor(report, axes, num_starts):
    landscape = ncj.landscapes.tensor_decomposition()
    weights, components, law = (
        landscape.known[name] for name in ("weights", "components", "component_rates")
    )
    starts = np.random.default_rng(0).normal(size=(num_starts, len(weights)))
    study = ncj.run_study(landscape, ncj.gd(0.05), starts=starts)
    reached = np.where(study.mask("minimum"), np.abs(study.params @ components.T).argmax(axis=1), -1)
    predicted = (weights * (starts @ components.T) ** 2).argmax(axis=1)
    report.rate("tensor: ends at the minimum that its start predicts", 1, study.rate(reached == predicted))
    rates = [study.rate(reached == index) for index in range(len(weights))]
    for weight, probability, rate in zip(weights, law, rates):
        report.rate(f"tensor: ends at the component of weight {weight:g}", probability, rate)
    axes.bar(weights, law, color="0.8", label="law")
    axes.plot(weights, [rate.estimate for rate in rates], "C0o", label="measured")
    axes.set(
        xlabel="weight of the component", xticks=weights, ylabel="share of starts", title="Weighted tensor"
    )
    axes.legend(fontsize=8)


def reproduce(report):
    left, right = report.panels(2)
    num_starts = 2000 if report.quick else 100_000
    check_rayleigh(report, left, num_starts)
    check_tensor(report, right, num_starts)


if __name__ == "__main__":
    sys.exit(harness.main(reproduce))
