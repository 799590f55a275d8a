"""`explore` finds every point and edge of landscapes for which those are known."""

import itertools
import json
import math
import pickle

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
from scipy import integrate

import nonconvex_jax as ncj
from nonconvex_jax import plot
from nonconvex_jax.cli import main
from nonconvex_jax.exploring.survey import Survey

CAMEL = ncj.landscapes.six_hump_camel()


def wells(x):
    return jnp.sum((x**2 - 1) ** 2) / 4


def places(points):
    return np.array([point.params for point in points])


def assert_same_points(found, known, atol=1e-4):
    distances = np.linalg.norm(found[:, None] - known[None], axis=2)
    assert len(found) == len(known) and (distances.min(0) < atol).all()


def assert_edges_follow_the_flow(objective, atlas):
    """By SciPy's integrator, from either side along NumPy's eigenvector."""
    grad, minima = jax.jit(jax.grad(objective)), places(atlas.minima)
    assert atlas.edges[:, 0].tolist() == [i for i, point in enumerate(atlas.saddles) if point.index == 1]
    for saddle, *sides in atlas.edges:
        x = atlas.saddles[saddle].params
        values, vectors = np.linalg.eigh(jax.jit(jax.hessian(objective))(x))
        for sign in (1, -1):
            span, start = (0, 60 / -values[0]), x + sign * 1e-3 * vectors[:, 0]
            end = integrate.solve_ivp(lambda _, y: -grad(y), span, start, rtol=1e-5).y[:, -1]
            sides.remove(np.linalg.norm(minima - end, axis=1).argmin())


@pytest.fixture(scope="module")
def camel():
    return ncj.explore(CAMEL)


def test_it_finds_the_camels_minima_passes_and_edges(camel):
    passes = [x for x in CAMEL.known["saddles"] if np.linalg.eigvalsh(jax.hessian(CAMEL)(x))[1] > 0]
    assert_same_points(places(camel.minima), CAMEL.known["minima"])
    assert_same_points(places(camel.saddles), np.array(passes))
    assert_edges_follow_the_flow(CAMEL, camel)
    assert camel.stop_reason == "nothing_new" and "no proof" in str(camel)
    assert sum(point.rate.count for point in camel.minima) == 1000
    assert camel.unseen_mass.estimate == camel.num_unseen == 0 < camel.unseen_mass.high < 0.01


@pytest.mark.parametrize("name", ["himmelblau", "muller_brown", "six_hump_camel"])
@pytest.mark.thorough
def test_it_finds_all_critical_points_of_the_planar_classics(name):
    landscape = ncj.landscapes.CATALOGUE[name]()
    atlas = ncj.explore(landscape, max_index=2)
    assert_same_points(places(atlas.minima), landscape.known["minima"])
    assert_same_points(places(atlas.saddles), landscape.known["saddles"])
    assert_edges_follow_the_flow(landscape, atlas)
    if name == "muller_brown":
        np.testing.assert_allclose([atlas.barrier(0, 1), atlas.barrier(0, 2)], 106.035, atol=1e-3)


def test_barriers_and_paths_are_the_best_of_all_ways(camel):
    graph = camel.to_networkx()
    assert (len(graph), graph.number_of_edges()) == (6, 7)
    for a, b in itertools.permutations(range(6), 2):
        ways = nx.all_simple_edge_paths(graph, a, b)
        summit, length = min((max(graph.edges[edge]["value"] for edge in way), len(way)) for way in ways)
        path, route = camel.path(a, b), camel.route(a, b)
        assert camel.barrier(a, b) == summit - camel.minima[a].value
        assert (len(path), max(point.value for point in path)) == (2 * length + 1, summit)
        assert (route[0], route[-1]) == (a, b)
        assert all(graph.has_edge(route[i - 1], route[i + 1], route[i]) for i in range(1, len(route), 2))
    assert camel.barrier(2, 2) == 0 and len(camel.path(2, 2)) == 1
    with pytest.raises(ValueError, match="b is 6"):
        camel.barrier(0, 6)


def test_seven_atoms_have_four_minima_and_the_known_saddles():
    atlas = ncj.explore(ncj.landscapes.lennard_jones(7))
    known = [
        -15.44473, -15.31986, -15.28342, -15.09785, -15.03338, -15.02644, -14.81640, -14.81113, -14.59695,
        -14.56806, -14.54857,
    ]  # fmt: skip
    minima = [-16.505384, -15.935043, -15.593211, -15.533060]
    np.testing.assert_allclose([point.value for point in atlas.minima], minima, atol=3e-5)
    np.testing.assert_allclose([point.value for point in atlas.saddles[:11]], known, atol=3e-5)
    assert {(point.index, point.nullity) for point in atlas.saddles} == {(1, 6)} and (atlas.edges >= 0).all()


@pytest.mark.thorough
def test_thirteen_atoms_lose_no_saddle_to_a_tie_in_float32():
    """Refined in float64, all that were found differ, although many share a value in float32."""
    cluster = ncj.landscapes.lennard_jones(13)
    atlas = ncj.explore(cluster, max_searches=3000)
    with jax.enable_x64(True):
        exact = np.sort(jax.vmap(cluster)(atlas.saddles.table.x.reshape(-1, 13, 3)))
    gaps = np.diff(exact)
    assert (
        len(exact) > 1000 and gaps.min() > 1e-8 and (gaps < atlas.saddles.table.value_error.min()).sum() > 5
    )
    assert atlas.stop_reason == "budget" and (atlas.edges >= 0).all()


@pytest.mark.parametrize("size, max_index", [(5, 1), (4, 4)])
@pytest.mark.thorough(but=["5-1"])
def test_one_start_leads_to_the_whole_cube(size, max_index):
    atlas = ncj.explore(wells, starts=ncj.normal((size,)), num_starts=1, max_index=max_index)
    counts = np.bincount([point.index for point in (*atlas.minima, *atlas.saddles)])
    assert counts.tolist() == [math.comb(size, k) * 2 ** (size - k) for k in range(max_index + 1)]
    corners, middles = places(atlas.minima)[atlas.edges[:, 1:]], places(atlas.saddles)[atlas.edges[:, 0]]
    np.testing.assert_allclose(corners.mean(1), middles, atol=1e-5)
    np.testing.assert_allclose(np.abs(corners[:, 0] - corners[:, 1]).sum(1), 2, atol=1e-5)


def test_an_invariant_joins_copies():
    atlas = ncj.explore(wells, starts=ncj.normal((5,)), num_starts=1, invariant=np.sort)
    positive = (places(atlas.minima) > 0).sum(1)
    assert sorted(map(sorted, positive[atlas.edges[:, 1:]].tolist())) == [[k, k + 1] for k in range(5)]
    assert len(atlas.minima) == 6


def test_a_budget_ends_it_with_an_estimate_of_the_rest():
    atlas = ncj.explore(wells, starts=ncj.normal((5,)), num_starts=200, max_searches=100)
    assert (atlas.stop_reason, atlas.num_searches) == ("budget", 100) and "max_searches" in str(atlas)
    missing = 80 - len(atlas.saddles)
    assert missing > 0 and missing / 3 < atlas.num_unseen < 3 * missing
    assert missing / 80 < atlas.unseen_mass.high


def test_ctrl_c_keeps_the_atlas_so_far(monkeypatch):
    searched = Survey._searched

    def once(survey, found, *rest):
        if len(found.of_searches):
            raise KeyboardInterrupt
        return searched(survey, found, *rest)

    monkeypatch.setattr(Survey, "_searched", once)
    with pytest.raises(ncj.Interrupted, match="atlas so far") as stopped:
        ncj.explore(CAMEL)
    assert stopped.value.study.stop_reason == "interrupted" and len(stopped.value.study.edges) == 7


@pytest.mark.thorough
def test_the_eigenvectors_are_the_saddles_of_a_rayleigh_quotient():
    atlas = ncj.explore(
        lambda x: x @ (jnp.arange(1.0, 5) * x), starts=ncj.normal((4,)), space=ncj.Sphere(), max_index=3
    )
    points = [*atlas.minima, *atlas.saddles]
    assert_same_points(places(points), np.vstack([np.eye(4), -np.eye(4)]))
    assert [point.index for point in points] == np.abs(places(points)).argmax(1).tolist()
    assert atlas.edges.tolist() == [[0, 0, 1], [1, 0, 1]]


@pytest.mark.thorough
def test_a_saddle_on_a_torus_may_join_a_minimum_to_itself():
    def waves(angles):
        return -jnp.cos(angles[0]) - 2 * jnp.cos(2 * angles[1])

    atlas = ncj.explore(waves, starts=ncj.uniform((2,), 0, 6), space=ncj.Torus())
    assert_same_points(places(atlas.minima), np.array([[0, 0], [0, np.pi]]))
    assert [a == b for _, a, b in atlas.edges] == [True, True, False, False]
    assert atlas.barrier(0, 1) == pytest.approx(4)


@pytest.mark.thorough
def test_manifolds_are_told_apart_by_curvature_only_where_that_is_constant():
    himmelblau, target = ncj.landscapes.himmelblau(), np.diag([3.0, 2, 1])
    atlas = ncj.explore(lambda x: himmelblau(x[:2]), starts=ncj.normal((3,), 3.0))
    assert_same_points(places(atlas.minima)[:, :2], himmelblau.known["minima"])
    atlas = ncj.explore(lambda x: jnp.sum((jnp.outer(*x) - target) ** 2), starts=ncj.normal((2, 3)))
    np.testing.assert_allclose([point.value for point in (*atlas.minima, *atlas.saddles)], [5, 10], rtol=1e-5)


@pytest.mark.thorough
def test_a_side_that_falls_for_ever_leads_to_no_minimum():
    atlas = ncj.explore(lambda x: x**2 * (x**2 - 2) * (4 - x**2), starts=ncj.uniform((), -1.5, 1.5))
    assert len(atlas.minima) == 2 and sorted(atlas.edges[:, 1:].tolist()) == [[0, -1], [0, 1], [1, -1]]
    assert "0 and none" in str(atlas) and atlas.to_networkx().number_of_edges() == 1


def test_minima_that_nothing_joins_have_no_path(camel):
    apart = ncj.Atlas(
        **{name: vars(camel)[name] for name in camel.__dataclass_fields__} | {"edges": camel.edges[:1]}
    )
    assert apart.barrier(0, 5) == math.inf and "5 groups" in str(apart)
    with pytest.raises(ValueError, match="no saddles that were found join"):
        apart.path(0, 5)
    plt.close(plot.disconnectivity(apart).figure)


def test_it_saves_loads_and_converts(camel, tmp_path):
    camel.save(tmp_path / "atlas.npz")
    for copy in ncj.load(tmp_path / "atlas.npz"), pickle.loads(pickle.dumps(camel)):
        assert str(copy) == str(camel) and copy.summary() == json.loads(json.dumps(camel.summary()))
        assert copy.route(4, 5) == camel.route(4, 5)
        with pytest.raises(ValueError, match="needs the objective"):
            plot.connections(copy)
    frame = camel.to_dataframe()
    assert frame.outcome.tolist() == ["minimum"] * 6 + ["strict_saddle"] * 7
    np.testing.assert_array_equal(frame[["position", "side_a", "side_b"]][6:], camel.edges)
    assert camel._repr_html_().count("<table>") == 2


def test_the_pictures_show_the_atlas(camel):
    joins = plot.disconnectivity(camel).collections[0].get_segments()
    heights = sorted(corners[1, 1] for corners in joins)
    np.testing.assert_allclose(heights, [0, 0.543719, 0.543719, 2.229357, 2.229357], atol=1e-5)
    assert plot.path(camel, 4, 5).lines[0].get_ydata().tolist() == [p.value for p in camel.path(4, 5)]
    curves = [
        line.get_xydata()
        for line in plot.connections(camel, resolution=16).lines
        if line.get_label() == "flow"
    ]
    ends = np.linalg.norm(np.array([curve[-1] for curve in curves])[:, None] - places(camel.minima), axis=2)
    np.testing.assert_array_equal(np.sort(ends.argmin(1).reshape(-1, 2)), camel.edges[:, 1:])
    plt.close("all")


def test_the_command_explores_and_shows_progress(camel, capsys, tmp_path):
    saved, picture = str(tmp_path / "atlas.npz"), tmp_path / "tree.png"
    assert main(["explore", "six_hump_camel", "--save", saved, "--plot", str(picture)]) == 0
    assert main(["report", saved]) == 0 and picture.exists()
    assert capsys.readouterr().out == 2 * f"{camel}\n"
    assert main(["explore", "six_hump_camel", "--group-by", "value", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (len(found["minima"]), len(found["saddles"])) == (3, 4)
    ncj.explore(CAMEL, progress=True)
    assert "search" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options, message",
    [
        ({"max_index": 0}, "max_index is 0"),
        ({"max_index": 3}, "only 2 directions"),
        ({"max_searches": 0}, "max_searches is 0"),
        ({"invariant": "value"}, "invariant is 'value'"),
        ({"invariant": lambda x: np.nan}, "invariant returns"),
        ({"space": ncj.Box(0, 1)}, "space has edges"),
        ({"args": (ncj.per_run(np.ones(1000)),)}, "needs one landscape"),
    ],
)
def test_bad_input_is_refused_with_the_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ncj.explore(lambda x, *_: CAMEL(x), starts=CAMEL.starts, **options)


@pytest.mark.thorough
def test_parameters_on_vastly_different_scales_are_refused():
    def explored(unit):
        starts = ncj.uniform((2,), [-2 * unit, -2], [2 * unit, 2])
        return ncj.explore(lambda x, units: wells(x / units), starts=starts, args=(np.float32([unit, 1]),))

    for unit in (1e-1, 1e-2, 2e-3):
        atlas = explored(unit)
        assert (len(atlas.minima), len(atlas.saddles), len(atlas.links)) == (4, 4, 4)
    for unit in (1e-4, 1e-6, 1e-9):
        with pytest.raises(ValueError, match="entry 0 acts on a scale"):
            explored(unit)
