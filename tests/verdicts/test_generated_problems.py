"""Verdicts on problems whose answer is known by construction: bent, rotated, scaled and shifted."""

import jax
import numpy as np
import pytest
from constructed import KINDS, make_example, objective, points_near

import nonconvex_jax as ncj
from nonconvex_jax.problem import Definition
from nonconvex_jax.problem.layout import Layout
from nonconvex_jax.verdicts import Context, Journeys, inverses, quick
from nonconvex_jax.verdicts.screening import screen


def examples(seed, count, size):
    rng = np.random.default_rng(seed)
    for number in range(count):
        example = make_example(rng, KINDS[number % len(KINDS)], size)
        yield example, points_near(rng, example, 32)


def classify(example, point):
    return ncj.classify(objective, point, args=(example.form,), length_scale=example.form.length)


@pytest.mark.parametrize("size", [2, 7])
@pytest.mark.thorough(but=["float32-2"])
def test_classify_is_right_on_generated_points(size, dtype):
    right = []
    for example, points in examples(11, 204, size):
        verdict = classify(example, points[0])
        right.append((verdict.outcome, verdict.index, verdict.nullity) == example[2:])
    assert np.mean(right) >= 0.995


@pytest.mark.thorough
def test_studies_are_right_on_generated_points(dtype):
    right = []
    for example, points in examples(12, 60, 7):
        options = {"args": (example.form,), "length_scale": example.form.length, "max_steps": 0}
        study = ncj.run_study(objective, ncj.gd(1.0), starts=points, **options)
        right.append((study.outcome == example.outcome) & (study.nullity == example.nullity))
    assert np.mean(right) >= 0.995


@pytest.mark.parametrize("dense_limit", [256, 0])
@pytest.mark.thorough(but=["float32-0"])
def test_the_quick_test_claims_no_false_minimum_and_settles_most_true_ones(dense_limit, dtype, monkeypatch):
    monkeypatch.setattr(inverses, "DENSE_LIMIT", dense_limit)
    monkeypatch.setattr(inverses, "EXACT_LIMIT", dense_limit)
    jax.clear_caches()
    settled = []
    for example, points in examples(15, 240, 7):
        ends, flags = points.astype(dtype), np.zeros(len(points), bool)
        definition = Definition(objective, Layout.of("x", ends[0]), (example.form,))
        context = Context.of(definition.problem, example.form.length, len(ends))
        seen = screen(context, Journeys(ends, ends, flags, flags), len(ends)).certificate
        claimed = np.asarray(seen.reason)[: len(ends)] != quick.OPEN
        if claimed.any():
            assert example.outcome == ncj.Outcome.MINIMUM
            assert set(np.asarray(seen.nullity)[: len(ends)][claimed]) == {example.nullity}
        if example.outcome == ncj.Outcome.MINIMUM and example.nullity == 0:
            settled.append(claimed)
    jax.clear_caches()
    assert np.mean(settled) > 0.9


def test_studies_that_descend_find_the_constructed_minima(dtype):
    rng = np.random.default_rng(13)
    for kind in ["isolated", "manifold"] * 10:
        example = make_example(rng, kind, 7)
        form = example.form
        starts = form.centre + 0.1 * form.length * rng.normal(size=(32, 7))
        method = ncj.gd(0.1 * form.length**2 / form.height)
        study = ncj.run_study(objective, method, starts=starts, args=(form,))
        assert set(zip(study.outcome, study.nullity)) == {(example.outcome, example.nullity)}, study


@pytest.mark.thorough
def test_dense_and_matrix_free_judging_agree(dtype, monkeypatch):
    for example, points in examples(14, 24, 7):
        dense = classify(example, points[0])
        with monkeypatch.context() as patch:
            patch.setattr(inverses, "DENSE_LIMIT", 0)
            patch.setattr(inverses, "EXACT_LIMIT", 0)
            free = classify(example, points[0])
        assert (dense.failure_probability, free.failure_probability) == (0, 1e-9)
        assert (
            (free.outcome, free.nullity)
            == (dense.outcome, dense.nullity)
            == (example.outcome, example.nullity)
        )
        assert free.index == dense.index or (free.counts_are_bounds and 0 < free.index < dense.index)
        assert free.min_eigenvalue == pytest.approx(dense.min_eigenvalue, rel=1e-2)
