"""Judging a point: what kind of critical point it is, if any. docs/verdicts.md explains the rule."""

from nonconvex_jax.verdicts.context import Context
from nonconvex_jax.verdicts.ends import judge_ends, lower_point_beside
from nonconvex_jax.verdicts.hovering import Cloud, judge_clouds, judge_last_iterates
from nonconvex_jax.verdicts.rule import judge_point
from nonconvex_jax.verdicts.screening import Journeys, screen

__all__ = [
    "Cloud",
    "Context",
    "Journeys",
    "judge_clouds",
    "judge_ends",
    "judge_last_iterates",
    "judge_point",
    "lower_point_beside",
    "screen",
]
