"""What to try when many runs end nowhere. tests/results/test_advice.py follows each piece, to see it work."""

from nonconvex_jax.core.codes import Trouble
from nonconvex_jax.results.settings import Settings

_FIND_THEIR_STEPS = "armijo_gd", "negative_curvature_descent", "newton_cg", "optax.lbfgs"


def on_not_converging(trouble: Trouble, settings: Settings, is_guarded: bool) -> str:
    step, is_lbfgs = _step_setting(settings, is_guarded), settings.method.startswith("optax.lbfgs")
    faster = "newton_cg()" if is_lbfgs else "optax.lbfgs()"
    if_falling = f"raise max_steps, or {step}" if step else "raise max_steps"
    if_oscillating = f"lower {step}, or let it decay" if step else f"try {faster}"
    if settings.batch_size:
        if_oscillating = "raise max_steps if they drift; and if they hop between basins, use larger batches"
    in_valley = "raise max_steps, or use float64" if is_lbfgs else f"use {faster}, which learns its shape"
    return {
        Trouble.STILL_FALLING: f"They are still falling: {if_falling}.",
        Trouble.OSCILLATING: f"They oscillate: {if_oscillating}.",
        Trouble.ILL_CONDITIONED: f"They creep along a narrow valley: {in_valley}.",
        Trouble.BADLY_SCALED: "The parameters are badly scaled: rescale them to have similar effects, as by "
        "standardizing the data.",
        Trouble.STOPPED_EARLY: "They met grad_tol on a gentle slope: lower it.",
        Trouble.ON_TAIL: on_tails(),
        Trouble.UNKNOWN: f"Raise max_steps, or try {faster}.",
    }[trouble]


def on_tails() -> str:
    return "There seems to be no minimum that way, as with separable data: add a penalty on the parameters."


def on_diverging(trouble: Trouble, settings: Settings, is_guarded: bool) -> str:
    at_start = "The objective or its gradient is not finite at their starts"
    if trouble is Trouble.NOT_FINITE_DATA:
        return f"{at_start}, and its data hold NaN or infinite numbers: drop or fill those."
    if trouble is Trouble.NOT_FINITE_AT_START:
        return f"{at_start}: start where both are, or look for a log, a root or a norm of zero or less."
    step = _step_setting(settings, is_guarded)
    shorter = f"Lower {step}, or use gd(), which shortens steps that are too long. Or else " * bool(step)
    cause = "the objective may have no lower bound, or not be finite at the starts."
    return shorter + (cause if shorter else cause.capitalize())


def _step_setting(settings: Settings, is_guarded: bool) -> str:
    """What the method calls the step that its user chose, if there is one."""
    if settings.method.startswith(_FIND_THEIR_STEPS) or is_guarded:
        return ""
    return "the learning rate" if "optax" in settings.method else "step_size"
