"""The quick version of every script in benchmarks/reproduce, and the harness that judges them."""

import importlib
import math
import runpy
import sys
from pathlib import Path

import pytest

import nonconvex_jax as ncj

FOLDER = Path(__file__).parents[1] / "benchmarks" / "reproduce"
SCRIPTS = sorted(path for path in FOLDER.glob("*.py") if path.stem != "harness")


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("harness")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
@pytest.mark.thorough(but=["saddle_avoidance", "sgd_escape"])
def test_quick_version_agrees_and_draws_a_figure(script, harness, monkeypatch, tmp_path):
    figure = tmp_path / "figure.png"
    monkeypatch.setattr(sys, "argv", [str(script), "--quick", "--figure", str(figure)])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(script), run_name="__main__")
    assert stopped.value.code == 0
    assert len(harness.Image.open(figure).getcolors()) > 8  # A blank figure has one.


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        ("equal", (91, 91), (91, 92)),
        ("close", (1.0, 1.05, 0.1), (1.0, 1.2, 0.1)),
        ("close", (1.0, 1.0, 0.0), (1.0, math.nan, 0.1)),
        ("at_most", (1.0, 1.0), (1.0, 1.1)),
        ("at_least", (1.0, 1.0), (1.0, 0.9)),
        ("rate", (0.5, ncj.Rate.of(520, 1000)), (0.5, ncj.Rate.of(570, 1000))),
        ("rate", (0.0, ncj.Rate.of(0, 1000)), (0.0, ncj.Rate.of(1, 1000))),
        (
            "same_rate",
            (ncj.Rate.of(126, 1000), ncj.Rate.of(30, 200)),
            (ncj.Rate.of(126, 1000), ncj.Rate.of(60, 200)),
        ),
    ],
)
def test_one_disagreement_fails_a_reproduction(check, right, wrong, harness):
    report = harness.Report(quick=True)
    getattr(report, check)("right", *right)
    assert report.agrees
    getattr(report, check)("wrong", *wrong)
    assert not report.agrees
    assert str(report).count("DISAGREES") == 1


@pytest.mark.parametrize("reproduce", [lambda report: report.equal("sum", 4, 5), lambda report: None])
def test_exit_status_is_one_for_a_disagreement_or_for_no_checks(reproduce, harness, tmp_path):
    assert harness.main(reproduce, ["--figure", str(tmp_path / "figure.png")]) == 1
