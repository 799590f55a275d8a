"""The native pool, through `run_study`."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nonconvex_jax as ncj
from nonconvex_jax.backends.native import machine

TIMES = np.linspace(0, 3, 150, dtype=np.float32)


def tones(w, signal):
    return jnp.mean((jnp.sin(TIMES[:, None] * w[:3]) @ w[3:] - signal) ** 2) + 0.01 * w @ w


@pytest.mark.parametrize("method", [ncj.perturbed_gd(0.1, wait=20), optax.lbfgs()], ids=["kicks", "searches"])
@pytest.mark.thorough(but=["kicks"])
def test_a_run_has_the_same_bits_in_any_pool_and_in_its_replay(method):
    options = {"starts": ncj.normal((6,)), "args": (np.sin(2 * TIMES),), "max_steps": 300, "grad_tol": 1e-3}
    wide, narrow = (
        ncj.run_study(tones, method, num_starts=count, num_lanes=lanes, backend="native", **options)
        for count, lanes in [(200, 16), (37, 4)]
    )
    np.testing.assert_array_equal(wide.params[:37], narrow.params)
    np.testing.assert_array_equal(wide.num_steps[:37], narrow.num_steps)
    np.testing.assert_array_equal(wide.replay(150).params[-1], wide.params[150])


def test_new_data_and_settings_write_no_new_code(monkeypatch):
    def study(frequency, step_size):
        starts, signal = ncj.normal((6,), frequency), np.sin(frequency * TIMES)
        return ncj.run_study(
            tones,
            ncj.gd(step_size),
            starts=starts,
            num_starts=64,
            args=(signal,),
            max_steps=9,
            backend="native",
        )

    first = study(2.0, 0.1)
    monkeypatch.setattr(machine, "parsed", None)
    second = study(1.5, 0.05)
    assert second.settings.backend == "native" and (first.value != second.value).all()
