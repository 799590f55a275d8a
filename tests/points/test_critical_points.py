"""Distinct end points, against landscapes whose critical points are known."""

import dataclasses
import itertools
import math
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import nonconvex_jax as ncj
from nonconvex_jax import landscapes
from nonconvex_jax.core.findings import Findings
from nonconvex_jax.points import polishing
from nonconvex_jax.points.grouping import group
from nonconvex_jax.points.locating import locate
from nonconvex_jax.points.table import merge

EPS = float(np.finfo(np.float32).eps)


@pytest.fixture(scope="module")
def himmelblau():
    return ncj.run_study(landscapes.himmelblau(), num_starts=4096)


@pytest.fixture(scope="module")
def wells():
    return ncj.run_study(landscapes.tilted_wells(8), ncj.gd(0.05), num_starts=16_384)


def nearest_of(known, points):
    return np.linalg.norm(points[:, None] - known, axis=-1).argmin(1)


def test_himmelblau_has_four_minima_with_their_runs_and_eigenvalues(himmelblau):
    points, known = himmelblau.critical_points(), landscapes.himmelblau().known["minima"]
    which = nearest_of(known, np.array([point.params for point in points]))
    assert sorted(which) == [0, 1, 2, 3]
    np.testing.assert_array_equal(which[points.labels], nearest_of(known, himmelblau.params))
    for position, (point, (x, y)) in enumerate(zip(points, known[which])):
        hessian = [[12 * x**2 + 4 * y - 42, 4 * (x + y)], [4 * (x + y), 12 * y**2 + 4 * x - 26]]
        np.testing.assert_allclose(point.params, (x, y), atol=1e-6 + 16 * 4 * EPS)
        np.testing.assert_allclose(
            [point.min_eigenvalue, point.max_eigenvalue], np.linalg.eigvalsh(hessian), 1e-4
        )
        assert point.rate == himmelblau.rate(points.labels == position)
        assert point.first_run == np.argmax(points.labels == position)
    assert (points.best_rate.count, points.spurious_rate.count) == (4096, 0)
    assert len(himmelblau.critical_points("value")) == 1


def test_a_loose_tolerance_adds_only_the_saddles_that_runs_stop_at():
    landscape = landscapes.himmelblau()
    study = ncj.run_study(landscape, num_starts=4096, grad_tol=2.0)
    points, known = (
        study.critical_points(),
        np.vstack([landscape.known["minima"], landscape.known["saddles"]]),
    )
    which, listed = nearest_of(known, points.table.x), points.labels >= 0
    assert len(set(which)) == len(points) > 4
    assert [point.outcome is ncj.Outcome.MINIMUM for point in points] == list(which < 4)
    np.testing.assert_array_equal(which[points.labels[listed]], nearest_of(known, study.params[listed]))


def test_the_camel_has_six_minima_in_three_pairs():
    study = ncj.run_study(landscapes.six_hump_camel(), num_starts=1024)
    points = study.critical_points()
    np.testing.assert_allclose(
        [p.value for p in points], np.repeat([-1.031628, -0.215464, 2.104250], 2), 1e-5
    )
    assert points.best_rate == study.rate(study.value < -1)
    assert points.spurious_rate == study.rate(study.value > -1)
    assert len(study.critical_points(lambda w: jnp.abs(w))) == 3


def test_eight_wells_have_256_minima_with_their_exact_rates(wells):
    points = wells.critical_points()
    assert len(points) == 256
    np.testing.assert_array_equal(np.sign(points.table.x)[points.labels], np.sign(wells.params))
    num_high = (points.table.x > 0).sum(1)
    assert (np.diff(num_high) >= 0).all()
    expected = wells.num_starts * 0.45**num_high * 0.55 ** (8 - num_high)
    assert stats.chisquare([point.rate.count for point in points], expected).pvalue > 1e-4
    needed = points.restarts_needed()
    assert needed.low <= math.log(0.01) / math.log1p(-(0.55**8)) <= needed.high


@pytest.mark.parametrize("by", ["value", np.sort, lambda w: {"high": jnp.sum(w > 0)}])
def test_wells_that_differ_by_a_permutation_can_be_joined(wells, by):
    points = wells.critical_points(by)
    np.testing.assert_array_equal(points.labels, (wells.params > 0).sum(1))
    assert [point.rate.count for point in points] == list(np.bincount(points.labels))


def test_only_a_few_runs_for_each_point_are_polished(wells, monkeypatch):
    sizes, describe = [], polishing.describe
    monkeypatch.setattr(
        polishing, "describe", lambda ends, *rest: sizes.append(len(ends)) or describe(ends, *rest)
    )
    dataclasses.replace(wells).critical_points()
    assert 256 <= sum(sizes) < wells.num_starts / 4


@pytest.mark.parametrize("grad_tol", [None, 0.03])
def test_the_minima_of_a_factorization_are_one_manifold(grad_tol):
    landscape = landscapes.matrix_factorization(4, 2)
    study = ncj.run_study(landscape, ncj.gd(0.02), num_starts=256, grad_tol=grad_tol)
    [point] = [point for point in study.critical_points() if point.outcome is ncj.Outcome.MINIMUM]
    assert point.on_manifold
    assert point.rate == study.rate("minimum")
    assert point.value == pytest.approx(landscape.known["min_value"], abs=64 * EPS)
    assert (point.min_eigenvalue, point.max_eigenvalue) == pytest.approx((0, 2 * 3), rel=1e-4)


def test_seven_atoms_have_four_minima():
    landscape = landscapes.lennard_jones(7)
    study = ncj.run_study(landscape, num_starts=128)
    points, known = study.critical_points(), landscape.known["minimum_values"]
    np.testing.assert_allclose([point.value for point in points], known, rtol=16 * EPS)
    np.testing.assert_array_equal(points.labels, nearest_of(known[:, None], study.value[:, None]))


def twins(w, center, gap, lift):
    """Minima at center +- gap, on a slope that is as steep far away whatever the gap."""
    x = w[0] - center
    return lift + jnp.sqrt((x**2 - gap**2) ** 2 + gap**4) + w[1] ** 2


@pytest.mark.parametrize(
    ("center", "gap", "lift", "grad_tol"),
    [(0, 1e-4, 0, None), (1000, 0.05, 0, None), (0, 0.5, 1e6, None), (0, 0.5, 0, 0.1), (0, 1e-2, 0, 2e-3)],
)
def test_twin_minima_stay_apart_wherever_they_are(center, gap, lift, grad_tol):
    starts, args = ncj.normal((2,), mean=np.array([center, 0.0])), (float(center), gap, float(lift))
    study = ncj.run_study(twins, ncj.gd(0.1), starts=starts, num_starts=1024, args=args, grad_tol=grad_tol)
    points, at_minimum = study.critical_points(), study.mask("minimum")
    found = [point.params[0] - center for point in points if point.outcome is ncj.Outcome.MINIMUM]
    assert sorted(found) == pytest.approx([-gap, gap], rel=0.05)
    sides = points.table.x[points.labels, 0] > center
    np.testing.assert_array_equal(sides[at_minimum], study.params[at_minimum, 0] > center)


@pytest.mark.parametrize("grad_tol", [None, 1e-3])
def test_degenerate_points_gather_the_runs_that_creep_toward_them_and_stay_apart(grad_tol):
    def objective(w):
        return (w[0] ** 2 - 1) ** 4 / 16 + w[1] ** 4 / 4 - w[1] ** 3 / 3

    starts = ncj.uniform((2,), [-1.3, -1], [1.3, 2])
    study = ncj.run_study(objective, ncj.gd(0.1), starts=starts, num_starts=1024, grad_tol=grad_tol)
    points = study.critical_points()
    flat = {tuple(np.round(p.params)): p for p in points if p.outcome is not ncj.Outcome.STRICT_SADDLE}
    assert set(flat) == set(itertools.product((-1, 1), (0, 1)))
    assert len(points) == len({tuple(np.round(point.params)) for point in points})
    assert not any(point.on_manifold for point in points)
    listed = points.labels >= 0
    np.testing.assert_array_equal(
        np.round(points.table.x)[points.labels[listed]], np.round(study.params[listed])
    )


def test_eigenvalues_on_a_sphere_leave_out_the_normal_direction():
    diagonal = np.array([0.0, 1, 3], np.float32)
    starts = np.vstack([np.eye(3), -np.eye(3)])
    study = ncj.run_study(lambda w: w @ (diagonal * w) / 2, ncj.gd(0.1), starts=starts, space=ncj.Sphere())
    found = [(p.min_eigenvalue, p.max_eigenvalue, p.index) for p in study.critical_points()]
    np.testing.assert_allclose(found, np.repeat([(1, 3, 0), (-1, 2, 1), (-3, -2, 2)], 2, 0), atol=64 * EPS)


@pytest.mark.thorough
def test_a_problem_too_large_for_a_hessian():
    def objective(w):
        return (w["well"] ** 2 - 1) ** 2 / 4 + jnp.sum(jnp.linspace(1, 3, 299) * w["rest"] ** 2) / 2

    starts = ncj.normal({"well": np.float32(0), "rest": np.zeros(299, np.float32)}, 0.5)
    study = ncj.run_study(objective, ncj.gd(0.1), starts=starts, num_starts=12)
    points = study.critical_points()
    assert sorted(point.params["well"] for point in points) == pytest.approx([-1, 1], abs=1e-5)
    assert (points[0].min_eigenvalue, points[0].max_eigenvalue) == pytest.approx((1, 3), rel=EPS**0.5)
    assert points[0].rate == study.rate(study.params["well"] * points[0].params["well"] > 0)


def test_runs_at_no_critical_point_are_counted_but_not_listed():
    points = ncj.run_study(landscapes.himmelblau(), ncj.gd(10.0), num_starts=4096).critical_points()
    assert (len(points), points.unlisted_rate.count, points.best_rate.count) == (0, 4096, 0)
    assert (points.labels == -1).all()
    assert points.restarts_needed().estimate == math.inf
    assert "4,096 of 4,096" in str(points)


def test_tables_of_batches_merge_into_the_table_of_the_whole(wells):
    context, tables = wells.origin.experiment.context, []
    for first in range(0, wells.num_starts, 4096):
        batch = wells.columns(slice(first, first + 4096))
        table, _ = locate(
            context,
            batch["params"],
            Findings.among(batch),
            lambda rows, first=first: wells.start(rows + first),
        )
        tables = [merge([*tables, table._replace(first_run=table.first_run + first)]).table]
    folded, whole = (
        ncj.CriticalPoints.of(tables[0], None, wells.layout, wells.num_starts),
        wells.critical_points(),
    )
    assert [(p.rate, p.first_run) for p in folded] == [(p.rate, p.first_run) for p in whole]


def test_a_study_without_its_objective_keeps_the_points_that_were_found(himmelblau):
    report = str(himmelblau.critical_points())
    copy = pickle.loads(pickle.dumps(himmelblau))
    assert str(copy.critical_points()) == report
    bare = dataclasses.replace(copy, located=None)
    assert bare.durations().median == himmelblau.durations().median
    for ask in (bare.critical_points, bare.saddle_time, lambda: bare.start(0), lambda: bare.replay(0)):
        with pytest.raises(ValueError, match="needs the objective.*run the study again"):
            ask()


def test_a_vague_point_does_not_join_two_sharp_ones():
    leaders = group(
        np.array([[0.0], [0.4], [1.0], [1.0]]), np.array([1e-3, 2, 1e-3, 1e-3]), np.array([0, 0, 0, 1])
    )
    assert list(leaders) == [0, 0, 2, 3]


@pytest.mark.parametrize("dim", [1, 3, 40])
def test_grouping_recovers_planted_clusters(dim):
    rng = np.random.default_rng(dim)
    truth, errors = rng.integers(500, size=5000), 10.0 ** rng.uniform(-8, -2, 5000)
    centers = rng.normal(size=(500, dim))
    centers[:, 0] = np.arange(500)
    points = centers[truth] + errors[:, None] * rng.uniform(-1, 1, (5000, dim)) / math.sqrt(dim)
    leaders = group(points, errors, np.zeros(5000))
    np.testing.assert_array_equal(truth[leaders], truth)
    assert len(set(leaders)) == len(set(truth))


@pytest.mark.parametrize(
    ("by", "message"), [("values", "by is 'values'; pass"), (lambda w: np.nan, "by returns")]
)
def test_a_bad_grouping_is_named(himmelblau, by, message):
    with pytest.raises(ValueError, match=message):
        himmelblau.critical_points(by)


def test_dataframes_hold_the_runs_and_the_points(himmelblau):
    pytest.importorskip("pandas")
    runs, points = himmelblau.to_dataframe(params=True), himmelblau.critical_points().to_dataframe()
    assert set(runs["outcome"]) == {"minimum"}
    assert list(runs["status"]) == [ncj.Status(code).name.lower() for code in himmelblau.status]
    np.testing.assert_array_equal(runs[["params[0]", "params[1]"]], himmelblau.params)
    assert (len(points), points["count"].sum()) == (4, 4096)


def test_a_line_of_minima_is_one_point_however_blurred_it_is_across():
    """Rounding in the stiff term blurs the soft direction by more than the shortest probe's step."""

    def f(w):
        return 1e5 * (w[0] + w[1] - 3) ** 2 + (w[0] - w[1] + w[2] - w[3]) ** 2 + (w[2] - w[3] - 1) ** 2

    starts = np.array([1.0, 2, 1, 0]) + np.arange(-3, 4)[:, None] * np.array([0, 0, 1, 1])
    (point,) = ncj.run_study(f, ncj.gd(1e-6), starts=starts, max_steps=0).critical_points()
    assert (point.on_manifold, point.nullity) == (True, 1)


def test_an_invariant_never_joins_different_values_and_may_be_complex():
    """A ring of 12 spins with one pinned has minima of winding 0, ±1 and ±2."""

    def ring(theta):
        theta = jnp.append(theta, 0.0)
        return -jnp.sum(jnp.cos(theta - jnp.roll(theta, 1)))

    study = ncj.run_study(ring, ncj.gd(0.2), starts=ncj.uniform((11,), -np.pi, np.pi), num_starts=400)
    for invariant in (lambda t: 0.0, lambda t: np.mod(t, 2 * np.pi), lambda t: np.exp(1j * t)):
        points = study.critical_points(invariant)
        np.testing.assert_allclose(points.table.value[points.labels], study.value, atol=1e-3)
    np.testing.assert_allclose(
        points.table.value, -12 * np.cos(np.pi / 6 * np.array([0, 1, 1, 2, 2])), atol=1e-3
    )
    assert str(points).splitlines()[2].split()[:3] == ["outcome", "value", "index"]


@pytest.mark.parametrize("unit", [1e-4, 1e-6, 1e-9])
@pytest.mark.parametrize("keep", ["all", "summary"])
def test_points_that_differ_only_in_a_tiny_coordinate_stay_apart(unit, keep, tmp_path):
    def wells(w, unit):
        return ((w[0] / unit) ** 2 - 1) ** 2 + (w[1] ** 2 - 1) ** 2

    grid = [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)]
    starts = np.array(grid * 8, np.float32) * np.float32([unit, 1])
    ncj.run_study(wells, ncj.gd(1e-30), starts=starts, args=(unit,), max_steps=0, keep=keep).save(
        tmp_path / "s.npz"
    )
    points = ncj.load(tmp_path / "s.npz").critical_points()
    assert sorted(tuple(np.round(point.params / [unit, 1], 3)) for point in points) == grid
    assert (points.table.value_error < 1e-4).all()
    assert {point.rate.count for point in points} == {8}
