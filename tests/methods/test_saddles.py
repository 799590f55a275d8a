"""`saddle_search` ends at critical points of the index that was asked for."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nonconvex_jax as ncj

HIMMELBLAU = ncj.landscapes.himmelblau()
SADDLE_VALUES = [13.311926, 67.719150, 104.015163, 178.337239]


def wells(x):
    return jnp.sum((x**2 - 1) ** 2) / 4


def in_the_plane(params, scale=1.0, length=1.0):
    """Himmelblau's function in other units, of a tree with a leaf that it ignores."""
    return scale * HIMMELBLAU(params["used"] / length)


def planar_study(starts, scale=1.0, length=1.0, **options):
    return ncj.run_study(in_the_plane, ncj.saddle_search(), starts=starts, args=(scale, length), **options)


LIKE = {"used": np.zeros(2), "unused": np.zeros(3)}


@pytest.mark.parametrize("scale, length", [(1.0, 1.0), (1e-12, 1e-4), (1e9, 1e3)])
def test_flat_directions_that_nobody_declared_are_not_counted(scale, length, dtype):
    study = planar_study(ncj.normal(LIKE, 3 * length), scale, length, num_starts=256)
    assert (study.index == 1).all() and (study.nullity == 3).all()
    assert (study.status == ncj.Status.METHOD_TEST).all()
    np.testing.assert_allclose([p.value / scale for p in study.critical_points()], SADDLE_VALUES, rtol=1e-5)


@pytest.mark.parametrize("spread", [0.0, 1e-4])
def test_starts_huddled_at_a_minimum_climb_out_by_its_two_passes(spread):
    starts = ncj.normal(LIKE, spread, mean={"used": np.array([3.0, 2.0]), "unused": 0.0})
    study = planar_study(starts, num_starts=256)
    assert (study.index == 1).all()
    np.testing.assert_allclose([p.value for p in study.critical_points()[:2]], SADDLE_VALUES[:2], rtol=1e-5)


def test_a_run_is_the_same_in_any_pool_and_can_be_replayed(compilations):
    starts = ncj.normal(LIKE, 3.0)
    study = planar_study(starts, num_starts=256)
    compilations.clear()
    loose = planar_study(starts, num_starts=256, grad_tol=1e-2)
    assert not compilations and (loose.grad_norm <= 1e-2).all() and (loose.index == 1).all()
    np.testing.assert_array_equal(planar_study(starts, num_starts=200).value, study.value[:200])
    run = int(study.counters["restarts"].argmax())
    history = study.replay(run)
    np.testing.assert_array_equal(history.params["used"][-1], study.params["used"][run])
    assert history.kicked.sum() == study.counters["restarts"][run] > 0


@pytest.mark.parametrize("index", [0, 2, 4])
@pytest.mark.thorough
def test_it_finds_every_face_of_a_cube(index):
    study = ncj.run_study(wells, ncj.saddle_search(index), starts=ncj.normal((4,)), num_starts=1024)
    assert (study.index == index).all() and (study.outcome == min(index, 1)).all()
    assert ((np.abs(study.params) < 1e-4).sum(1) == index).all()
    assert len(study.critical_points()) == math.comb(4, index) * 2 ** (4 - index)


@pytest.mark.thorough
def test_a_search_that_finds_no_saddle_is_reported_as_what_it_is():
    """With no amplitude, the function is a bowl."""

    def rippled(x, amplitude):
        return jnp.sum(x**2 + amplitude * jnp.cos(3 * x))

    options = {"starts": ncj.normal((2,)), "num_starts": 64, "max_steps": 200}
    study = ncj.run_study(rippled, ncj.saddle_search(), args=(0.0,), **options)
    assert (study.status == ncj.Status.MAX_STEPS).all() and not study.rate("strict_saddle").count
    study = ncj.run_study(rippled, ncj.saddle_search(), args=(1.0,), **options)
    assert (study.index == 1).mean() > 0.9
    # The origin is a maximum, from which no gradient leads away.
    top = ncj.minimize(rippled, np.zeros(2, np.float32), ncj.saddle_search(), args=(1.0,))
    assert top.index == 2


@pytest.mark.thorough
def test_it_crosses_from_a_uniform_field_of_ten_thousand_parameters():
    """Allen and Cahn's energy, with a spare row. The pass is a straight wall, which one row also has."""

    def energy(u):
        return wells(u) + 200 * (jnp.sum(jnp.diff(u, axis=0) ** 2) + jnp.sum(jnp.diff(u, axis=1) ** 2))

    starts = ncj.normal((101, 100), 0.01, mean=1.0)
    study = ncj.run_study(lambda u: energy(u[1:]), ncj.saddle_search(), starts=starts, num_starts=4)
    row = np.tanh(np.linspace(-2, 2, 100, dtype=np.float32))
    for _ in range(8):
        along_row = lambda u: energy(u[None])  # noqa: E731
        row = row - np.linalg.solve(jax.hessian(along_row)(row), jax.grad(along_row)(row))
    assert (study.index == 1).all()
    np.testing.assert_allclose(study.value, 100 * along_row(row), rtol=1e-5)


@pytest.mark.thorough
def test_it_takes_data_for_each_run_on_a_manifold():
    """On orthonormal pairs, swapping in the next eigenvector, or swapping the two, gives index 1."""
    spectrum = ncj.per_run(lambda key: jnp.cumsum(jax.random.uniform(key, (4,), minval=0.5)))
    study = ncj.run_study(
        lambda x, a: jnp.sum(a[:, None] * x**2 * jnp.array([2.0, 1.0])), ncj.saddle_search(),
        starts=ncj.normal((4, 2)), num_starts=64, space=ncj.Stiefel(), args=(spectrum,),
    )  # fmt: skip
    assert (study.index == 1).all()
    assert set(map(tuple, np.abs(study.params).argmax(1).tolist())) == {(0, 2), (1, 0)}


@pytest.mark.parametrize(
    "method, options, message",
    [
        (lambda: ncj.saddle_search(-1), {}, "index is -1"),
        (lambda: ncj.saddle_search(max_move=0), {}, "max_move is 0"),
        (lambda: ncj.saddle_search(3), {"space": ncj.Sphere()}, "only 2 directions"),
        (ncj.saddle_search, {"space": ncj.Box(0, 1)}, "space has edges"),
        (ncj.saddle_search, {"args": (ncj.minibatch(np.ones(9), 2),)}, "holds a minibatch"),
    ],
)
def test_bad_input_is_refused_with_the_cause(method, options, message):
    with pytest.raises(ValueError, match=message):
        ncj.run_study(lambda x, *_: wells(x), method(), starts=ncj.normal((3,)), num_starts=8, **options)
