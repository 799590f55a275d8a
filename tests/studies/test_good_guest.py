"""A study works under its host program's settings and limits, and leaves them as they were."""

import concurrent.futures
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import threadpoolctl
from objectives import nesterov

import nonconvex_jax as ncj
from nonconvex_jax.core import blas, machine

ON_A_MESH = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import AxisType, PartitionSpec
jax.config.update("jax_num_cpu_devices", 2)
import nonconvex_jax as ncj

rows = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
misfit = lambda w, x: jnp.mean((x @ w - 1) ** 2)
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(kind,))
    with jax.set_mesh(mesh):
        split, whole = jax.device_put(rows, PartitionSpec("rows")), jnp.asarray(rows)
        for objective, args in [(misfit, (split,)), (lambda w: misfit(w, whole), ())]:
            options = {"starts": ncj.normal((2,)), "num_starts": 8, "args": args, "key": jax.random.key(1)}
            study = ncj.run_study(objective, ncj.gd(0.3), **options)
            assert study.rate("minimum").count == 8
            np.testing.assert_allclose(study.params[7], np.linalg.lstsq(rows, np.ones(8))[0], atol=1e-5)
            np.testing.assert_array_equal(study.replay(7).params[-1], study.params[7])
        assert jax.sharding.get_mesh() == mesh
"""


def blas_threads():
    return {info["num_threads"] for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas"}


@pytest.mark.skipif(blas_threads() <= {1}, reason="this BLAS has no threads to limit")
def test_blas_has_one_thread_until_the_last_user_leaves_whichever_came_first():
    before = blas_threads()
    with concurrent.futures.ThreadPoolExecutor(1) as early, concurrent.futures.ThreadPoolExecutor(1) as late:
        first, second = blas.one_thread(), blas.one_thread()
        early.submit(first.__enter__).result()
        late.submit(second.__enter__).result()
        early.submit(first.__exit__, None, None, None).result()
        assert late.submit(blas_threads).result() == {1}
        late.submit(second.__exit__, None, None, None).result()
    assert blas_threads() == before


def test_studies_leave_blas_as_it_was():
    before = blas_threads()
    for key in range(10):
        ncj.run_study(nesterov, ncj.gd(0.1), starts=ncj.normal((2,)), num_starts=300, max_steps=9, key=key)
        assert blas_threads() == before
    with threadpoolctl.threadpool_limits(3, "blas"):
        chosen = blas_threads()
        ncj.run_study(nesterov, ncj.gd(0.1), starts=ncj.normal((2,)), num_starts=300, max_steps=9)
        assert blas_threads() == chosen


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000"}, 1),
        ("4:cpu,cpuacct:/docker/1f", {"cpu,cpuacct/cpu.cfs_quota_us": "400000"}, 4),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(membership, files, cores, tmp_path, monkeypatch):
    for name, text in (files | {"cgroup": membership, "cpu,cpuacct/cpu.cfs_period_us": "100000"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_cpu_quotas", machine._cpu_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.num_cores() == cores


def test_a_containers_memory_limits_the_study(tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "memory.max").write_text(f"{2**26}\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    with pytest.raises(ValueError, match="records need"):
        ncj.run_study(nesterov, starts=ncj.normal((2,)), num_starts=10**6)


def test_under_disable_jit():
    options = {"starts": ncj.normal((2,)), "num_starts": 3, "grad_tol": 1e-3}
    with jax.disable_jit():
        study = ncj.run_study(nesterov, ncj.gd(0.1), **options)
        assert len(study.replay(2).value) == study.num_steps[2] + 1
        assert ncj.classify(nesterov, [0, 0]).outcome is ncj.Outcome.STRICT_SADDLE
        assert ncj.min_eigenpair(nesterov, [0, 0]).value == -1
        assert jax.config.jax_disable_jit
    np.testing.assert_array_equal(study.params, ncj.run_study(nesterov, ncj.gd(0.1), **options).params)


@pytest.mark.thorough
def test_under_a_mesh():
    subprocess.run([sys.executable, "-c", ON_A_MESH], check=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})
