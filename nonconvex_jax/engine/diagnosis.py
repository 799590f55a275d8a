"""Finding out why some runs did not converge, from their starts, their last steps and their ends."""

import jax
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.core.codes import Trouble
from nonconvex_jax.engine import stages
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.linalg.vectors import host_norm, host_unit
from nonconvex_jax.verdicts.inverses import is_dense
from nonconvex_jax.verdicts.quadratic import DenseModel
from nonconvex_jax.verdicts.region import Region, inner

_MAX_WORK = 2**32  # Bytes of all steps together. The runs are made again, and a report must stay quick.
_ILL_CONDITIONED = 100


@np.errstate(all="ignore")
def diagnose(experiment: Experiment, runs: np.ndarray, ends: np.ndarray, num_steps: np.ndarray) -> Trouble:
    """The commonest trouble of those runs, which ended at no critical point."""
    most = int(num_steps.max())
    if most * experiment.problem.bytes_per_lane * experiment.plan.tiling.width > _MAX_WORK:
        return Trouble.UNKNOWN
    alike = np.flatnonzero(num_steps == np.sort(num_steps)[len(runs) // 2])[: experiment.plan.tiling.capacity]
    runs, ends, last = runs[alike], ends[alike].astype(float), int(num_steps[alike[0]])

    def way_since(steps: int) -> np.ndarray:
        shorter = experiment.with_stop(max_steps=max(last - steps, 0), may_settle=False)
        earlier = stages.descend(shorter, stages.draw(shorter, runs)).on_host().params
        return experiment.problem.geometry.wrapped(ends - earlier, first=-0.5)

    window = min(last, max(2 * (last // 20), 16))
    step, stretch = host_norm(way_since(1)), way_since(window)
    region = experiment.context.region(ends, 1.0, stages.data(experiment, runs))
    is_rounding = step <= 4 * region.layout.eps * host_norm(ends)
    # Under an ill-conditioned Hessian, steps that zigzag or stand still are a symptom and not the cause.
    is_cycling = ~is_rounding & (host_norm(stretch) < window * step / 8)
    conditioning = _conditioning(region) if is_dense(region.layout) else np.ones((2, len(runs)))
    is_hard = conditioning[0] > _ILL_CONDITIONED
    cases = {
        Trouble.ON_TAIL: ~is_cycling & (is_dense(region.layout) and _is_on_tail(region)),
        Trouble.BADLY_SCALED: is_hard & (conditioning[0] > _ILL_CONDITIONED * conditioning[1]),
        Trouble.OSCILLATING: is_cycling,
        Trouble.ILL_CONDITIONED: is_hard,
    }
    troubles = np.select(list(cases.values()), list(cases), Trouble.STILL_FALLING)
    return Trouble(int(np.bincount(troubles).argmax()))


@np.errstate(all="ignore")
def diagnose_divergence(experiment: Experiment, runs: np.ndarray, starts: np.ndarray) -> Trouble:
    """Whether most of those runs were lost before their first step, so that no other step could help."""
    data = stages.data(experiment, runs)
    first = Region.at(experiment.context.host_problem, starts.astype(float), data).sample()
    if np.isfinite(first.value + host_norm(first.grad)).mean() >= 0.5:
        return Trouble.UNKNOWN
    arrays = (np.asarray(x) for x in jax.tree.leaves((experiment.problem, data)) if not checks.is_key(x))
    is_finite = all(np.isfinite(array).all() for array in arrays)
    return Trouble.NOT_FINITE_AT_START if is_finite else Trouble.NOT_FINITE_DATA


def _is_on_tail(region: Region) -> np.ndarray:
    """Whether Newton's steps keep their length and direction while the slope fades."""
    models = [DenseModel(region)]
    for _ in range(4):
        models.append(DenseModel(region.moved_to(models[-1].region.x + models[-1].downhill())))
    first, slopes = models[0].downhill(), np.array([-inner(m.grad, m.downhill()) for m in models])
    goes_on = [inner(model.downhill(), first) > 0.75 * inner(first, first) for model in models[1:]]
    return np.all(goes_on & (slopes[1:] < 0.75 * slopes[:-1]), axis=0)


def _conditioning(region: Region) -> np.ndarray:
    """The largest curvature over that along Newton's step: as it is, and with each coordinate rescaled."""
    sample = region.sample(vectors=np.eye(region.layout.size))
    hessian, grad = np.nan_to_num(sample.product), np.nan_to_num(sample.grad[:, 0])
    rescaled = np.abs(np.einsum("nii->ni", hessian)) ** -0.5
    ratios = []
    for units in (np.ones_like(grad), np.nan_to_num(rescaled, posinf=0)):
        values, vectors = np.linalg.eigh(units[..., None] * hessian * units[:, None])
        sizes = np.abs(values) + region.layout.eps**2 * np.abs(values).max(1, keepdims=True)
        newton = host_unit(inner(vectors.mT, (units * grad)[:, None]) / sizes)
        ratios.append(sizes.max(1) / inner(sizes, newton**2))
    return np.array(ratios)
