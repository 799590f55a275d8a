"""Distinct saddles per second, beside Sella and beside a hand-written, vmapped eigenvector following.

All make as many searches, from around the same minima. Our figure is for a whole study, with verdicts; the
peers' saddles are checked off the clock. Saddles are told apart by their values, refined in float64.
"""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import peers
from entries import Rows
from jax import lax
from timing import clock

import nonconvex_jax as ncj
from nonconvex_jax.core.machine import num_cores

_NUM_SEARCHES, _GRAD_TOL, _MAX_STEPS = 2048, 1e-3, 200
_TRIAL_SECONDS, _PEER_SECONDS = 3.0, 15.0
Search = Callable[[np.ndarray], np.ndarray]  # From some starts to their ends, as flat rows.


def _rigid_motions(x: jax.Array) -> jax.Array:
    """The peers are told the symmetries."""
    atoms = x.reshape(-1, 3) - x.reshape(-1, 3).mean(0)
    shifts = jnp.tile(jnp.eye(3), len(atoms))
    turns = jnp.stack([jnp.cross(axis, atoms).ravel() for axis in jnp.eye(3)])
    return jnp.linalg.qr(jnp.vstack([shifts, turns]).T)[0]


def _by_hand(energy: Any, max_move: float, chunk: int) -> Search:
    """The steps of Wales's eigenvector following, each from the whole Hessian."""

    def step(now: Any) -> Any:
        grad, rigid = jax.grad(energy)(now[0]), _rigid_motions(now[0])
        free = jnp.eye(len(grad)) - rigid @ rigid.T
        values, vectors = jnp.linalg.eigh(free @ jax.hessian(energy)(now[0]) @ free + 1e3 * rigid @ rigid.T)
        slopes = grad @ vectors
        lengths = -2 * slopes / (jnp.abs(values) + jnp.sqrt(values**2 + 4 * slopes**2))
        move = vectors @ lengths.at[0].multiply(-1)
        is_done = (jnp.linalg.norm(grad) < _GRAD_TOL) & (values[0] < 0)
        return now[0] + move / jnp.maximum(jnp.linalg.norm(move) / max_move, 1), is_done, now[2] + 1

    def one(x: jax.Array) -> jax.Array:
        return lax.while_loop(lambda now: ~now[1] & (now[2] < _MAX_STEPS), step, (x, False, 0))[0]

    return jax.jit(lambda rows: lax.map(one, rows, batch_size=chunk if chunk > 1 else None))


def _sella(energy: Any, **options: Any) -> Search:
    """With JAX's compiled gradient, and in one setting its Hessian too."""
    from ase import Atoms
    from ase.calculators.calculator import Calculator

    sella = peers.imported("sella")
    both, hessian = jax.jit(jax.value_and_grad(energy)), jax.jit(jax.hessian(energy))

    class Compiled(Calculator):
        implemented_properties = ["energy", "forces"]

        def calculate(self, atoms: Any, *rest: Any) -> None:
            super().calculate(atoms, *rest)
            value, grad = both(atoms.positions.ravel())
            self.results = {"energy": float(value), "forces": -np.asarray(grad).reshape(-1, 3)}

    if options.pop("exact"):
        options["hessian_function"] = lambda atoms: np.asarray(hessian(atoms.positions.ravel()))

    def one(x: np.ndarray) -> np.ndarray:
        atoms = Atoms(f"Ar{len(x) // 3}", x.reshape(-1, 3), calculator=Compiled())
        with jax.enable_x64(True):
            sella.Sella(atoms, order=1, logfile=None, **options).run(_GRAD_TOL, _MAX_STEPS)
        return atoms.positions.ravel()

    return lambda rows: np.array(list(map(one, np.asarray(rows, float))))


def _count(energy: Any, ends: np.ndarray) -> int:
    """The distinct points of index 1 that a few of Newton's steps find right beside those ends."""
    with jax.enable_x64(True):
        derivatives = jax.jit(lambda x: (energy(x), jax.grad(energy)(x), jax.hessian(energy)(x)))
        found = []
        for end in np.asarray(ends, float)[np.isfinite(ends).all(1)]:
            x = end
            for _ in range(3):
                value, grad, hessian = map(np.asarray, derivatives(x))
                values, vectors = np.linalg.eigh(np.nan_to_num(hessian))
                curved = np.argsort(np.abs(values))[6:]
                x = x - vectors[:, curved] @ (grad @ vectors[:, curved] / values[curved])
            is_near = np.linalg.norm(x - end) < 0.01 and np.linalg.norm(grad) < 1e-6
            if is_near and np.sum(values[curved] < 0) == 1 and np.abs(values[curved]).min() > 1e-3:
                found.append(float(value))
    return int(np.sum(np.diff(np.sort(found), prepend=-np.inf) > 1e-8))


class _Pace(NamedTuple):
    searches: int
    found: int
    seconds: float

    @property
    def per_second(self) -> float:
        return self.found / self.seconds


def _pace(energy: Any, search: Search, starts: np.ndarray, size: int, seconds: float) -> _Pace:
    """On as many starts as fit in about that time. A peer is credited with a process on each core."""
    clock(lambda: search(starts[:size]))
    began, ends = time.perf_counter(), []
    for first in range(0, len(starts), size):
        ends.append(np.asarray(search(starts[first : first + size])))
        if (spent := time.perf_counter() - began) > seconds:
            break
    return _Pace(size * len(ends), _count(energy, np.concatenate(ends)), spent / num_cores())


def _race(num_atoms: int, with_libraries: bool) -> dict[str, Any]:
    cluster = ncj.landscapes.lennard_jones(num_atoms)

    def energy(x: jax.Array) -> jax.Array:
        return cluster(x.reshape(-1, 3))

    minima = ncj.run_study(cluster, num_starts=512).critical_points().table
    minima, rng = minima.x[minima.outcome == ncj.Outcome.MINIMUM], np.random.default_rng(0)
    nudges = rng.normal(size=(_NUM_SEARCHES, 3 * num_atoms))

    def starts(scale: float) -> np.ndarray:
        return (minima[np.arange(_NUM_SEARCHES) % len(minima)] + scale * nudges).astype(np.float32)

    def ours(count: int) -> _Pace:
        call = functools.partial(ncj.run_study, energy, ncj.saddle_search(), starts=starts(0.02)[:count])
        call()
        seconds, study = clock(call)
        return _Pace(count, _count(energy, study.params[study.index == 1]), seconds)

    rivals: dict[str, list[tuple[Search, int]]] = {
        "by_hand": [(_by_hand(energy, move, chunk), 16) for move in (0.1, 0.3) for chunk in (1, 16)]
    }
    if with_libraries and peers.is_installed("sella"):
        rivals["sella"] = [(_sella(energy, exact=exact), 1) for exact in (False, True)]
    row: dict[str, Any] = {"per_second": ours(_NUM_SEARCHES).per_second}
    for name, settings in rivals.items():
        trials = [
            (search, starts(scale), size)
            for (search, size), scale in itertools.product(settings, (0.02, 0.1))
        ]
        theirs = _pace(
            energy, *max(trials, key=lambda t: _pace(energy, *t, _TRIAL_SECONDS).per_second), _PEER_SECONDS
        )
        own = ours(theirs.searches)  # Saddles repeat, so both sides make the same number of searches.
        row[name] = f"{theirs.found} to our {own.found} in {theirs.searches},"
        row[f"over_{name}"] = own.per_second / max(theirs.per_second, 1e-9)
    return row


def race(with_libraries: bool) -> Rows:
    for num_atoms in (7, 10, 13):
        yield f"{num_atoms} atoms", _race(num_atoms, with_libraries)
    for num_atoms in (7, 13):
        call = functools.partial(ncj.explore, ncj.landscapes.lennard_jones(num_atoms), progress=False)
        first, _ = clock(functools.partial(call, max_searches=64))
        seconds, atlas = clock(functools.partial(call, max_searches=10_000))
        sizes = {"minima": len(atlas.minima), "saddles": len(atlas.saddles), "searches": atlas.num_searches}
        yield f"explore, {num_atoms} atoms", sizes | {"seconds": seconds, "compile_seconds": first}
