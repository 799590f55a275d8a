"""The cloud of a run's last iterates, summed up as it goes. A run under noise ends nowhere else.

The last half of `max_steps` is watched, as an earlier and a later quarter.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nonconvex_jax.core.records import select
from nonconvex_jax.engine.run import Run
from nonconvex_jax.verdicts import Cloud

_UNWATCHED, _EARLIER, _LATER = range(3)
_LEAST_QUARTER = 32  # Steps.


class Sums(NamedTuple):
    """Of the offsets of some iterates from the anchor. Each step adds to these."""

    offsets: jax.Array
    squares: jax.Array


class Watch(NamedTuple):
    part: jax.Array
    first_step: jax.Array  # Of that part.
    anchor: jax.Array  # In the later quarter, the mean of the earlier one.
    sums: Sums
    farthest: jax.Array  # From the anchor, of the points between blocks.
    reach: jax.Array  # The square of that distance.
    strides: jax.Array  # The sum of the squares of the blocks' moves.
    recent: jax.Array  # Their mean, with half the weight for each block further back.

    @classmethod
    def about(cls, anchor: jax.Array, part: Any, first_step: Any) -> "Watch":
        zero = jnp.zeros((), anchor.dtype)
        sums = Sums(jnp.zeros_like(anchor), zero)
        return cls(jnp.int32(part), jnp.int32(first_step), anchor, sums, anchor, zero, zero, zero)

    def before_block(self, run: Run, max_steps: Any) -> "Watch":
        left, quarter = max_steps - run.num_steps, max_steps // 4
        part = (left <= 2 * quarter).astype(jnp.int32) + (left <= quarter)
        anchor = jnp.where(part == _LATER, self._mean(run), run.params)
        return select(
            (part == _UNWATCHED) | (part != self.part), self.about(anchor, part, run.num_steps), self
        )

    def with_step(self, sums: Sums, before: Run, after: Run) -> Sums:
        offset = jnp.where(after.num_steps > before.num_steps, after.params - self.anchor, 0)
        return Sums(sums.offsets + offset, sums.squares + jnp.sum(offset**2))

    def after_block(self, sums: Sums, before: Run, after: Run) -> "Watch":
        reach = jnp.sum((after.params - self.anchor) ** 2)
        stride = jnp.sum((after.params - before.params) ** 2)
        return self._replace(
            sums=sums,
            farthest=jnp.where(reach > self.reach, after.params, self.farthest),
            reach=jnp.maximum(reach, self.reach),
            strides=self.strides + stride,
            recent=(self.recent + stride) / 2,
        )

    def cloud(self, run: Run, max_steps: Any, block_steps: int) -> Cloud:
        """Its radius is zero if the run stopped early, or has only drifted in one direction."""
        count = self._count(run)
        drift = jnp.sum((self.sums.offsets / count) ** 2)
        variance = self.sums.squares / count - drift
        # At a steady pace, the quarters' means are 3.5 radii apart, and the blocks' moves add up in line.
        zigzags = (drift <= 9 * variance) | (self.strides * count / block_steps > 2 * self.reach)
        is_cloud = (run.num_steps > max_steps - block_steps) & (max_steps >= 4 * _LEAST_QUARTER) & zigzags
        radius = jnp.where(is_cloud & (variance > 0) & jnp.isfinite(variance), jnp.sqrt(variance), 0)
        points = jnp.stack([self.anchor, self.farthest, run.params])
        return Cloud(self._mean(run), radius, points, jnp.sqrt(self.recent))

    def _count(self, run: Run) -> jax.Array:
        return jnp.maximum(run.num_steps - self.first_step, 1).astype(self.anchor.dtype)

    def _mean(self, run: Run) -> jax.Array:
        return self.anchor + self.sums.offsets / self._count(run)
