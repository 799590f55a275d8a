"""The trajectory of one run, from running it again."""

import numpy as np

from nonconvex_jax.backends import pool
from nonconvex_jax.core.codes import Status
from nonconvex_jax.core.records import take_rows
from nonconvex_jax.engine import stages
from nonconvex_jax.engine.descent import Frame
from nonconvex_jax.engine.experiment import Experiment
from nonconvex_jax.verdicts.region import Region


def trajectory(experiment: Experiment, run: int, num_steps: int, status: Status) -> tuple[Frame, np.ndarray]:
    """Each iterate of a run that is known to stop after `num_steps` with `status`, and which were kicked."""
    stops_itself = status is Status.METHOD_TEST
    bounded = experiment.with_stop(max_steps=num_steps + stops_itself)
    frames = pool.record(*stages.pool_arguments(bounded, stages.draw(bounded, np.array([run]))))
    frames = take_rows(frames, frames.running)
    # An event leaves several frames of one step. The last is the point that the next step starts from.
    last = np.flatnonzero(np.diff(frames.num_steps, append=-1))
    first = np.concatenate([[0], last[:-1] + 1])
    kicked = (frames.params[first] != frames.params[last]).any(axis=1) & (first < last)
    kicked[-1] &= not stops_itself
    frames = take_rows(frames, last)
    if experiment.problem.batches is not None:  # Its steps saw only a batch each.
        there = Region.at(
            experiment.problem, np.zeros_like(frames.params[:1]), stages.data(experiment, np.array([run]))
        )
        seen, dtype = there.sample(frames.params[None]), frames.value.dtype
        frames = frames._replace(value=seen.value[0].astype(dtype), grad=seen.grad[0].astype(dtype))
    return frames, kicked
