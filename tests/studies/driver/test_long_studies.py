"""Summaries, checkpoints and Ctrl-C."""

import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import optax
import pytest
from objectives import nesterov

import nonconvex_jax as ncj
from nonconvex_jax.backends import Tiling
from nonconvex_jax.engine.chunk import Chunk
from nonconvex_jax.engine.plan import Plan
from nonconvex_jax.results.schema import RUN_FIELDS
from nonconvex_jax.results.storage.journal import Journal
from nonconvex_jax.results.summary import SAMPLE_PER_REASON
from nonconvex_jax.studies.driver import sinks

COUNT = 40_000


def run(objective=lambda w, height: height * nesterov(w), method=None, **changes):
    """Narrow pools make for many chunks."""
    options = {
        "starts": ncj.normal((2,), 0.5),
        "num_starts": COUNT,
        "grad_tol": 1e-2,
        "num_lanes": 4,
        "args": (1.0,),
    }
    return ncj.run_study(objective, method or ncj.gd(0.1), **options | changes)


def assert_same(study, expected):
    for name in ("params", *RUN_FIELDS):
        np.testing.assert_array_equal(getattr(study, name), getattr(expected, name)[: study.num_starts], name)


@pytest.fixture(scope="module")
def unbroken():
    return run()


def test_a_summary_says_what_the_whole_study_says(unbroken, tmp_path):
    summary = run(keep="summary")
    assert (str(summary), str(summary.durations())) == (str(unbroken), str(unbroken.durations()))
    places = [
        sorted((p.first_run, p.rate, p.outcome) for p in s.critical_points()) for s in (summary, unbroken)
    ]
    assert places[0] == places[1]
    np.testing.assert_array_equal(summary.step_histogram, np.unique(unbroken.num_steps, return_counts=True))

    saddles = np.flatnonzero(unbroken.outcome == ncj.Outcome.STRICT_SADDLE)
    assert 0 < len(saddles) < SAMPLE_PER_REASON
    np.testing.assert_array_equal(summary.sample_runs[: len(saddles)], saddles)
    assert len(summary.sample_runs) <= len(summary.tally().reasons) * SAMPLE_PER_REASON
    np.testing.assert_array_equal(summary.sample.params, unbroken.params[summary.sample_runs])
    np.testing.assert_array_equal(
        summary.replay(saddles[-1]).params[[0, -1]],
        [summary.start(saddles[-1]), unbroken.params[saddles[-1]]],
    )

    summary.save(tmp_path / "summary.npz")
    assert str(ncj.load(tmp_path / "summary.npz").critical_points()) == str(summary.critical_points())


@pytest.mark.parametrize("gap", [1e-3, 1e-9])
def test_a_summary_keeps_close_minima_apart(gap, float64):
    def wells(w):
        return (w[0] - 1) ** 2 + gap**2 * ((w[1] / gap) ** 2 - 1) ** 2 / 8

    starts = np.random.default_rng(0).uniform(-1, 1.5, (3000, 2)) * [1, gap]
    points = ncj.run_study(wells, ncj.gd(0.2), starts=starts, keep="summary").critical_points()
    found = sorted((np.sign(point.params[1]), point.rate.count) for point in points)
    assert found == [(-1, (starts[:, 1] < 0).sum()), (1, (starts[:, 1] > 0).sum())]


def test_counts_and_starts_stay_right_past_32_bits(monkeypatch):
    """Pretends that the first 2^32 - 500 runs were made, all ending at minima."""
    before = run(keep="summary", num_starts=COUNT).totals
    done = 2**32 - 500
    before.reasons[0] += done - COUNT
    before.step_counts[0, 0] += done - COUNT
    initialise = sinks.OnlyTotals.__init__
    monkeypatch.setattr(
        sinks.OnlyTotals,
        "__init__",
        lambda self, *args: initialise(self, *args) or self.add(before.columns()),
    )
    summary = run(keep="summary", num_starts=2**32 + 20_000)
    assert summary.rate("minimum").total == 2**32 + 20_000 and summary.rate("minimum").count > 2**32
    late = summary.sample_runs >= 2**32
    assert late.any()
    np.testing.assert_array_equal(
        summary.replay(summary.sample_runs[late][0]).params[-1], summary.sample.params[late][0]
    )
    assert len({tuple(summary.start(i)) for i in (5, 2**32 + 5, 2**32 - 1, 2**32)}) == 4


def test_chunks_cover_the_starts_once():
    plan = Plan(Tiling(width=4, capacity=64), num_workers=3, devices=(), num_hosts=2)
    for count, first in [(1, 0), (5, 0), (1000, 0), (1000, 333), (1000, 1000)]:
        chunks = list(plan.chunks(count, first))
        assert [i for chunk in chunks for i in chunk] == list(range(first, count))
        assert all(0 < len(chunk) <= 64 for chunk in chunks)


def test_a_study_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r'records need 81,956.4 GiB.*keep="summary"'):
        run(num_starts=10**12)


def test_a_checkpoint_torn_anywhere_gives_the_unbroken_result(unbroken, tmp_path):
    path = tmp_path / "checkpoint"
    assert_same(run(checkpoint=path), unbroken)
    whole = path.read_bytes()
    for length in (0, 7, 200, len(whole) // 3, len(whole) - 1, len(whole)):
        path.write_bytes(whole[:length])
        assert_same(run(checkpoint=path), unbroken)
        assert path.read_bytes() == whole
    assert_same(run(checkpoint=path, num_starts=COUNT // 2), unbroken)


@pytest.mark.parametrize("keep", ["all", "summary"])
def test_more_starts_extend_a_finished_study(keep, unbroken, tmp_path):
    path = tmp_path / "checkpoint"
    run(checkpoint=path, keep=keep, num_starts=12_345)
    first = path.read_bytes()
    assert str(run(checkpoint=path, keep=keep)) == str(unbroken) == str(ncj.load(path))
    assert path.read_bytes().startswith(first)


def test_another_studys_checkpoint_is_refused_at_once_and_untouched(tmp_path, compilations):
    path = tmp_path / "checkpoint"
    run(checkpoint=path, method=optax.sgd(0.1))
    saved = path.read_bytes()
    others = {
        "objective": {"objective": lambda w, height: height * nesterov(w) + 1},
        "data": {"args": (2.0,)},
        "method": {"method": optax.sgd(0.1000001)},
        "key": {"key": 1},
        "set of starts": {"starts": ncj.normal((2,), 0.6)},
        "grad_tol": {"grad_tol": 1e-3},
        "keep": {"keep": "summary"},
    }
    compilations.clear()
    for name, change in others.items():
        with pytest.raises(ValueError, match=f"another {name}"):
            run(checkpoint=path, **{"method": optax.sgd(0.1)} | change)
    assert "jit(_work)" not in compilations
    run(checkpoint=path, method=optax.sgd(0.1))
    holder = Journal(path, writable=True)
    with pytest.raises(ValueError, match="in use"):
        run(checkpoint=path)
    holder.close()
    assert path.read_bytes() == saved
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a checkpoint"):
        run(checkpoint=path)
    assert path.read_text() == "my notes"


def test_a_checkpoint_that_lacks_a_column_is_not_extended(tmp_path, monkeypatch):
    path, columns = tmp_path / "checkpoint", Chunk.columns
    run(checkpoint=path, num_starts=COUNT - 1)
    saved = path.read_bytes()
    monkeypatch.setattr(Chunk, "columns", lambda chunk: columns(chunk) | {"new": chunk.num_steps})
    with pytest.raises(ValueError, match="holds other columns"):
        run(checkpoint=path)
    assert path.read_bytes() == saved


def test_a_full_disk_loses_nothing_that_was_saved(unbroken, tmp_path):
    path, limits = tmp_path / "checkpoint", resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write checkpoint"):
            run(checkpoint=path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert 0 < ncj.load(path).num_starts < COUNT
    assert_same(run(checkpoint=path), unbroken)


@pytest.mark.thorough
def test_killed_processes_leave_a_checkpoint_to_go_on_from(tmp_path, ctrl_c):
    path = tmp_path / "checkpoint"
    script = f"from test_long_studies import run; run(checkpoint={str(path)!r}, num_starts=10**7)"
    paths = f"import sys; sys.path[:0] = {list(map(str, Path(__file__).parents[:4]))}; "
    for number in (signal.SIGKILL, signal.SIGINT):
        size = path.stat().st_size + 25 * 10**6 if path.exists() else 500_000  # Over two chunks more.
        with subprocess.Popen(
            [sys.executable, "-c", paths + script], stderr=subprocess.PIPE, text=True
        ) as child:
            while child.poll() is None and not (path.exists() and path.stat().st_size > size):
                time.sleep(0.002)
            child.send_signal(number)
            assert ("Interrupted: the first" in child.communicate()[1]) == (number == signal.SIGINT)
    count = ncj.load(path).num_starts + 5000
    resumed, expected = run(checkpoint=path, num_starts=count), run(num_starts=count)
    assert_same(resumed, expected)


def test_ctrl_c_leaves_a_prefix(unbroken, monkeypatch, ctrl_c):
    add = sinks.EveryRun.add

    def add_then_interrupt(self, part):
        add(self, part)
        if self.count > 5000:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(sinks.EveryRun, "add", add_then_interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        run()
    assert 5000 < caught.value.study.num_starts < COUNT
    assert_same(caught.value.study, unbroken)
