"""One `run_study` call beside its peers: the same starts, the same work, and answers that must agree.

The hand-written stages are tried whole and in chunks of 16 to 4,096, and the libraries get the loop's best
size. A stage that would take over two seconds, or one for a library, is timed on a prefix of the starts.
Judging's share is summed over threads. The Newton steps that check a peer's eigenvalue are not timed.
"""

import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import peers
from problems import Case
from timing import clock, timed

import nonconvex_jax as ncj
from nonconvex_jax.backends.devices import on_cpu
from nonconvex_jax.engine import stages

MIN_AGREEMENT = 0.97
METHODS = ("gd", "defaults", "perturbed", "adam", "lbfgs")
_ADAM, _LBFGS = optax.adam(0.02), optax.lbfgs()
_sgd = functools.cache(optax.sgd)


def our_method(case: Case, method: str) -> Any:
    if method == "perturbed":
        return ncj.perturbed_gd(case.step_size, radius=0.01, wait=50, min_decrease=1e-3)
    return {"gd": ncj.gd(case.step_size), "defaults": None, "adam": _ADAM, "lbfgs": _LBFGS}[method]


def run_ours(case: Case, method: str = "gd", **changes: Any) -> ncj.Study:
    options = {
        "backend": case.backend,
        "starts": case.sampler,
        "num_starts": case.num_starts,
        "args": case.args,
        "space": ncj.Sphere() if case.on_sphere else None,
        "grad_tol": None if method == "defaults" else case.grad_tol,
        "max_steps": case.max_steps,
        "progress": False,
    }
    return ncj.run_study(case.objective, our_method(case, method), **options | changes)


def compile_ahead(flat: peers.Flat) -> None:
    """The hand-written peer of a race of "gd", to which this `flat` is then to be passed."""
    rows = flat.starts()
    with jax.default_matmul_precision("highest"):
        peers.compile_ahead(peers.by_hand(flat, _sgd(flat.case.step_size), flat.case.grad_tol), rows)
        if flat.size <= peers.MAX_DENSE:
            peers.compile_ahead(flat.extremes, rows[:1])


def race(
    case: Case, method: str, budget: float, libraries: bool = True, flat: peers.Flat | None = None
) -> dict[str, Any]:
    if method == "lbfgs":  # A peer that cannot reach the tolerance would otherwise search for minutes.
        case = case._replace(max_steps=200, num_starts=max(case.num_starts // 8, 256))
    ours = timed(lambda: run_ours(case, method), budget)
    study, flat = ours.result, flat or peers.Flat(case)
    descending, judging = _split_time(case, method)
    with jax.default_matmul_precision("highest"):
        descents = dict(_descents(flat, method, study, budget, libraries))
        judged = peers.judge(flat, descents["by hand"].results[0], budget)
        rivals = {
            name: {
                "seconds": stage.seconds + judged.seconds,
                "compile_seconds": stage.compile_seconds + judged.compile_seconds,
                "setting": stage.setting,
                "runs_timed": len(stage.results[0]),
                "agreement": _agreement(flat, method, name, study, stage.results),
            }
            for name, stage in descents.items()
        }
    by_hand = rivals["by hand"]
    by_hand["agreement"] = min(by_hand["agreement"], _curvature_agreement(flat, study, descents, judged))
    # A library that fails to converge has not done the work. The hand-written loop always counts.
    able = [name for name in rivals if name == "by hand" or rivals[name]["agreement"] >= 0.9]
    fastest = min(able, key=lambda name: rivals[name]["seconds"])
    return {
        "num_params": flat.size,
        "num_starts": case.num_starts,
        "backend": study.settings.backend,
        "dtype": flat.dtype.name,
        "mean_steps": float(study.num_steps.mean()),
        "seconds": ours.warm,
        "step_ns": 1e9 * descending / max(study.num_steps.sum(dtype=float), 1),
        "judging_share": judging / (descending + judging),
        "compile_seconds": ours.first - ours.warm,
        "peers": rivals,
        "peer_judging": {"seconds": judged.seconds, "setting": judged.setting},
        "fastest_peer": fastest,
        "ratio": rivals[fastest]["seconds"] / ours.warm,
        "agreement": by_hand["agreement"],
    }


def _split_time(case: Case, method: str, **changes: Any) -> tuple[float, float]:
    """The seconds that a study spends descending and judging, summed over its threads."""
    spent: dict[str, list[float]] = {"descend": [], "judge": []}

    def clocked(name: str) -> Any:
        original = getattr(stages, name)

        def call(*args: Any) -> Any:
            seconds, result = clock(lambda: original(*args))
            spent[name].append(seconds)
            return result

        return mock.patch.object(stages, name, call)

    with clocked("descend"), clocked("judge"):
        run_ours(case, method, **changes)
    return sum(spent["descend"]), sum(spent["judge"])


def _descents(
    flat: peers.Flat, method: str, study: ncj.Study, budget: float, libraries: bool
) -> Iterator[tuple[str, peers.Stage]]:
    settings, rows, grad_tol = study.settings.method_settings, flat.starts(), flat.case.grad_tol
    if method == "perturbed":
        yield "by hand", peers.in_chunks(peers.perturbed_by_hand(flat, settings), rows, budget)
        return
    if method == "defaults":  # The peers are given our step, and a tolerance that our runs went past.
        settled = study.grad_norm[study.status == ncj.Status.SETTLED]
        grad_tol = 2 * float(np.quantile(settled, 0.999)) if len(settled) else 0.0
    optimizer = {"adam": _ADAM, "lbfgs": _LBFGS}.get(method) or _sgd(settings["step_size"])
    by_hand = peers.in_chunks(peers.by_hand(flat, optimizer, grad_tol), rows, budget)
    yield "by hand", by_hand
    if not libraries:
        return
    makers = {"optimistix": peers.by_optimistix, "jaxopt": peers.by_jaxopt}
    if method == "lbfgs":
        makers["jaxopt backtracking"] = functools.partial(peers.by_jaxopt, linesearch="backtracking")
    for name, make in makers.items():
        if peers.is_installed(name.split()[0]):
            solver = make(flat, None if method == "lbfgs" else optimizer, grad_tol)
            yield name, peers.in_chunks(solver, rows, budget / 2, [by_hand.chunk])
    if method == "lbfgs" and on_cpu():
        yield "scipy", peers.one_by_one(peers.by_scipy(flat, grad_tol), rows, budget / 2)
    if method == "gd" and flat.case.on_sphere and peers.is_installed("pymanopt"):
        yield "pymanopt", peers.one_by_one(peers.by_pymanopt(flat, grad_tol), rows, budget / 2)


def _our_ends(study: ncj.Study, count: int) -> np.ndarray:
    return np.concatenate([leaf[:count].reshape(count, -1) for leaf in jax.tree.leaves(study.params)], axis=1)


def same_ends(study: ncj.Study, ends: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        near = np.linalg.norm(_our_ends(study, len(ends)) - ends, axis=1) <= 1e-2 * np.linalg.norm(
            ends, axis=1
        )
    return near | (~np.isfinite(ends).all(1) & (study.outcome[: len(ends)] == ncj.Outcome.DIVERGED))


def _agreement(flat: peers.Flat, method: str, peer: str, study: ncj.Study, results: Any) -> float:
    """The share of runs that end alike, up to rounding."""
    ends, steps = results
    if method in ("adam", "lbfgs") or peer == "pymanopt":
        # Rounding or another line search leads elsewhere, so ask only that as many runs converge.
        some = ends[:4096]
        slopes = np.linalg.norm(jax.jit(jax.vmap(jax.grad(flat.value)))(some), axis=1)
        ours = study.grad_norm[: len(some)]
        theirs, ours = (np.mean(norms <= 2 * flat.case.grad_tol) for norms in (slopes, ours))
        return float(1 - abs(theirs - ours) if peer == "by hand" else min(1 + theirs - ours, 1))
    same = same_ends(study, ends)
    if method != "defaults" and peer == "by hand":  # The libraries take one step past the test.
        # Where the gradient creeps past the tolerance, rounding moves the crossing by a few steps.
        close = np.abs(study.num_steps[: len(steps)] - steps) <= 1 + 0.02 * steps
        same &= close | ~np.isfinite(ends).all(1)
    if method == "defaults":  # The peers keep to one step, where a few of our runs shorten theirs.
        same = same[study.counters["shortened_steps"][: len(same)] == 0]
    return float(np.mean(same))


def _curvature_agreement(flat: peers.Flat, study: ncj.Study, descents: Any, judged: peers.Stage) -> float:
    """Among runs that converged to the same point, the share with the same lowest eigenvalue."""
    ends = descents["by hand"].results[0][: len(judged.results)]
    rows = np.flatnonzero(same_ends(study, ends) & (study.outcome[: len(ends)] < ncj.Outcome.UNDECIDED))
    lowest, largest = judged.results[rows].T
    # Beside a manifold of minima, `eigvalsh` reports a zero eigenvalue as about the size of the gradient.
    allowed = 2e-3 * np.abs(largest) + 10 * flat.case.grad_tol * (study.nullity[rows] > 0)
    agrees = np.abs(study.min_eigenvalue[rows] - lowest) <= allowed
    if flat.size <= peers.MAX_DENSE and not flat.case.on_sphere:
        # We report the critical point's eigenvalue where the end's differs much from it.
        for i in np.flatnonzero(~agrees)[:64]:
            agrees[i] = (
                abs(study.min_eigenvalue[rows[i]] - _lowest_after_newton(flat, ends[rows[i]])) <= allowed[i]
            )
    return float(np.mean(agrees)) if len(rows) else 1.0


@functools.partial(jax.jit, static_argnums=0)
def _lowest_after_newton(flat: peers.Flat, x: jax.Array) -> jax.Array:
    hessian, grad = jax.hessian(flat.value), jax.grad(flat.value)
    x = jax.lax.fori_loop(0, 8, lambda _, x: x - jnp.linalg.solve(hessian(x), grad(x)), x)
    return jnp.linalg.eigvalsh(hessian(x))[0]
