"""The pictures show the numbers that they should, on labelled axes."""

import dataclasses
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb

import nonconvex_jax as ncj
from nonconvex_jax import plot

LANDSCAPE = ncj.landscapes.nesterov()


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def run(step=0.05, **options):
    return ncj.run_study(LANDSCAPE, ncj.gd(step), num_starts=4096, **{"grad_tol": 1e-2} | options)


@pytest.fixture(scope="module")
def study():
    return run()


def data_of(ax, label):
    return np.concatenate([line.get_xydata() for line in ax.lines if line.get_label() == label])


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


PICTURES = {
    "outcomes": plot.outcomes,
    "basins": lambda study, **options: plot.basins(study, resolution=16, **options),
    "trajectories": plot.trajectories,
    "convergence": lambda study, **options: plot.convergence(study, lipschitz=0.1, **options),
    "survival": plot.survival,
    "final_values": plot.final_values,
    "sweep": lambda study, **options: plot.sweep(ncj.sweep(lambda x: study, ["$a", "b"]), **options),
}


@pytest.mark.parametrize("name", PICTURES)
def test_each_picture_draws_on_the_given_axes_even_if_every_run_diverged(study, name):
    figure, (left, right) = plt.subplots(1, 2, dpi=30)
    for ax, shown in [(left, study), (right, run(5.0))]:
        assert PICTURES[name](shown, ax=ax) is ax
        assert ax.get_xlabel() and ax.get_ylabel() and ax.has_data()
    assert plt.get_fignums() == [figure.number]
    figure.canvas.draw()


def test_bars_are_the_rates_and_users_labels_stay_text(study):
    ax = plot.outcomes({r"$\broken$": study, "_hidden": study}, log=True)
    rates = [study.rate("minimum"), study.rate("strict_saddle")]
    assert [bar.get_width() for bar in ax.patches] == [rate.estimate for rate in rates] * 2
    np.testing.assert_allclose(
        np.array(ax.collections[0].get_segments())[..., 0], [rate[3:] for rate in rates]
    )
    assert len(legend_of(ax)) == 2
    assert ax.patches[0].get_hatch() != ax.patches[2].get_hatch()
    ax.figure.canvas.draw()  # Mathematics that is broken would raise here.


def test_the_basin_map_splits_at_the_saddle_that_no_pixel_reaches():
    ax = plot.basins(run(grad_tol=None), bounds=((-1, 1), (-1.5, 2.5)), resolution=32)
    image = np.asarray(ax.images[0].get_array())
    # The line y = 0 lies between rows 11 and 12, and the first of those is drawn as the edge.
    below, above = (np.unique(part.reshape(-1, 3), axis=0) for part in (image[:11], image[12:]))
    assert len(below) == len(above) == 1 and not np.allclose(below, above)
    np.testing.assert_allclose(data_of(ax, "strict saddle"), [[0, 0]], atol=1e-5)
    np.testing.assert_allclose(sorted(data_of(ax, "minimum").tolist(), key=sum), [[0, -1], [0, 1]], atol=1e-5)
    upper = [point.params[1] > 0 for point in run(grad_tol=None).critical_points()].index(True)
    [key] = [line for line in ax.lines if line.get_label().startswith(f"basin {upper}:")]
    np.testing.assert_allclose(to_rgb(key.get_color()), above[0])


def test_a_map_far_wider_than_the_studys_starts_is_judged_at_its_own_scale():
    ax = plot.basins(run(starts=ncj.normal((2,), 1e-3)), bounds=(-1.5, 1.5), resolution=64)
    assert "no critical point" not in legend_of(ax)
    assert len(data_of(ax, "minimum")) == 2


def test_maps_of_a_plane_through_a_larger_space(monkeypatch):
    study = ncj.run_study(ncj.landscapes.tilted_wells(3), ncj.gd(0.05), num_starts=1024)
    through = [[-1, -1, -1], [1, -1, -1], [-1, 1, -1]]
    ax = plot.basins(study, through=through, bounds=(-0.5, 2.5), resolution=48)
    assert {tuple(xy) for xy in data_of(ax, "minimum").round(3)} == {(0, 0), (2, 0), (0, 2), (2, 2)}
    assert (data_of(ax, "strict saddle").round(3) == 1.2).sum() == 4 + 2  # The middle one has two.
    ends = data_of(plot.trajectories(study, [0, 1], through=through), "minimum")
    np.testing.assert_allclose(ends, study.params[:2, :2] + 1, atol=1e-6)
    assert plot.basins(study, resolution=8).images and plot.trajectories(study).lines
    # A plane cuts at most seven octants, so the colour bar is reached by leaving fewer colours.
    monkeypatch.setattr(plot.style, "COLORS", plot.style.COLORS[:3])
    many = plot.basins(study, through=[[0, 0, 0], [1, 1, -2], [1, -1, 0]], bounds=(-2, 2), resolution=32)
    assert many.child_axes[0].get_ylabel() == "final value"
    assert "minimum, off the plane" in legend_of(many)


def test_runs_stay_under_the_bound_of_the_descent_lemma(study):
    ax = plot.convergence(study, lipschitz=11, gap=3.0)
    *runs, bound = (line.get_xydata() for line in ax.lines)

    def formula(count):
        return np.sqrt(3.0 / (count * 0.05 * (1 - 0.05 * 11 / 2)))

    np.testing.assert_allclose(bound[:, 1], formula(bound[:, 0]))
    assert len(runs) == 8 and all((xy[:, 1] <= formula(xy[:, 0])).all() for xy in runs)


def test_survival_ends_at_the_censored_share():
    cut = run(max_steps=80)
    steps, left = plot.survival(cut).lines[0].get_xydata().T
    is_cut_off = cut.status == ncj.Status.MAX_STEPS
    np.testing.assert_allclose(left[1:], [np.mean((cut.num_steps > k) | is_cut_off) for k in steps[1:]])
    assert steps[-1] == 80 and left[-1] > 0


def test_a_grid_is_drawn_with_its_first_axis_across():
    def build(tol, step):
        return run(step, grad_tol=tol)

    grid = ncj.sweep(build, {"tol": [0.1, 0.03, 0.01], "step": [0.05, 0.4]})
    ax, expected = plot.phase_diagram(grid, "strict_saddle"), build(0.1, 0.4).rate("strict_saddle")
    assert (
        ax.images[0].get_array().shape == (2, 3) and ax.images[0].get_array()[1, 0] == expected.estimate > 0
    )
    assert (ax.get_xlabel(), [tick.get_text() for tick in ax.get_yticklabels()]) == ("tol", ["0.05", "0.4"])
    assert grid.to_dataframe().loc[(0.1, 0.4), "strict_saddle"] == expected.estimate
    assert dict(grid)[0.1, 0.4].rate("strict_saddle") == expected and "0.03, 0.4" in str(grid)
    with pytest.raises(TypeError, match="not a grid of two axes"):
        plot.phase_diagram(ncj.sweep(lambda tol: run(grad_tol=tol), {"tol": [0.1]}))


def test_a_sweep_is_drawn_in_order_with_its_band():
    result = ncj.sweep(lambda tol: run(grad_tol=tol), [0.1, 1e-3, 1e-2])
    ax, rates = plot.sweep(result, "strict_saddle"), sorted(result.rates())
    np.testing.assert_allclose(
        data_of(ax, "strict saddle"), [(x, r.estimate) for x, r in zip((1e-3, 1e-2, 0.1), rates)]
    )
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {end for rate in rates for end in rate[3:]}
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "tol")


def test_a_million_runs_draw_few_vertices_and_keep_the_rare_ends(study):
    rng, count = np.random.default_rng(0), 10**6
    columns = {"value": rng.normal(size=count), "num_steps": rng.integers(count, size=count)}
    large = dataclasses.replace(
        study, **columns, reason=np.zeros(count, int), status=np.full(count, ncj.Status.GRAD_TOL)
    )
    shares, values = plot.final_values(large).lines[0].get_xydata().T
    assert len(values) <= 2002 and len(plot.survival(large).lines[0].get_xydata()) <= 2002
    np.testing.assert_array_equal(
        values[1:], np.sort(large.value)[np.round(shares[1:] * count).astype(int) - 1]
    )
    assert (values[0], values[-1]) == (large.value.min(), large.value.max())


def test_the_spectrum_shows_each_kind_of_end():
    ax = plot.spectrum(run(starts=ncj.normal((2,), [0.5, 1e-2])))
    shown = {line.get_label().partition(": ")[2]: line.get_ydata() for line in ax.get_lines()}
    # The Hessian is diag(1, 3y^2 - 1), and a run stops within about grad_tol of its critical point.
    np.testing.assert_allclose(shown["minimum"], [1, 2], atol=0.04)
    np.testing.assert_allclose(shown["strict saddle"], [-1, 1], atol=0.04)
    assert ax.get_yscale() == "symlog" and ax.get_ylabel()
    assert plot.spectrum([3, -1, 0]).get_lines()[0].get_ydata().tolist() == [-1, 0, 3]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda study: plot.outcomes([study]), "study is of type list"),
        (lambda study: plot.outcomes(study, ax=3), "ax is 3"),
        (lambda study: plot.sweep(study), "pass a Sweep"),
        (lambda study: plot.basins(study, bounds=(1, 0)), r"bounds is \(1, 0\)"),
        (lambda study: plot.basins(study, resolution=0), "resolution is 0"),
        (lambda study: plot.basins(study, through=[[0, 0], [1, 1], [2, 2]]), "on one line"),
        (lambda study: plot.basins(study, through=[[0], [1], [2]]), "a point of through has shapes"),
        (lambda study: plot.basins(dataclasses.replace(study, origin=None)), "basins needs the objective"),
        (lambda study: plot.spectrum(np.eye(2)), "or an array of eigenvalues"),
        (lambda study: plot.trajectories(study, []), "runs is empty"),
        (lambda study: plot.convergence(study, lipschitz=-1), "lipschitz is -1"),
    ],
)
def test_bad_arguments_are_named_before_a_figure_is_opened(study, draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(study)
    assert not plt.get_fignums()


@pytest.mark.parametrize(("module", "extra"), [("matplotlib.pyplot", "plot"), ("pandas", "pandas")])
def test_a_missing_extra_is_named(study, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install 'nonconvex-jax\[{extra}\]'"):
        plot.outcomes(study) if extra == "plot" else study.to_dataframe()
