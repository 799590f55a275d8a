"""Several devices, several processes, and the code that accelerators run."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from objectives import factorization, low_rank_target, nesterov

import nonconvex_jax as ncj
from nonconvex_jax.backends.kernels import Kernel
from nonconvex_jax.verdicts import inverses

STUDY = (
    "ncj.run_study(nesterov, ncj.gd(0.1), starts=ncj.normal((2,), 0.5), num_starts=20_001, grad_tol=1e-2, "
    "num_lanes=4, **options)"
)
WORKER = f"""
import json, sys, warnings, jax, numpy as np
address, process, checkpoint = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
import nonconvex_jax as ncj
from nonconvex_jax.engine import audit, stages
from objectives import nesterov

descend, counts, devices = stages.descend, [], set()

def watched(experiment, chunk, *rest):
    counts.append(len(chunk.ids))
    devices.update(experiment.source.key.devices())
    return descend(experiment, chunk, *rest)

stages.descend = watched

def run(**options):
    return {STUDY}

study = run(checkpoint=checkpoint)
report = dict(outcome=study.outcome.tolist(), share=sum(counts), devices=len(devices))
report["resumed"], report["run again"] = str(run(checkpoint=checkpoint)), sum(counts) - report["share"]
report["summary"] = str(run(keep="summary"))
try:
    run(key=int(process))
except ValueError as error:
    report["refusal"] = str(error)
if process == "1":  # A fault on one machine moves all of them.
    audit._plain_draws = lambda *args: [np.ones((len(args[-1]), 2))]
with warnings.catch_warnings(action="ignore"):
    moved = run()
report["moved"] = [moved.settings.backend, moved.outcome.tolist() == report["outcome"]]
open(checkpoint + process, "w").write(json.dumps(report))
"""


@pytest.mark.thorough
def test_two_processes_of_two_devices_match_one_device(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    folders = os.pathsep.join(map(str, Path(__file__).parents[2:4]))
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    env |= {"PYTHONPATH": folders, "JAX_PLATFORMS": "cpu"}
    commands = [
        [sys.executable, "-c", WORKER, address, str(process), tmp_path / "checkpoint"] for process in (0, 1)
    ]
    children = [subprocess.Popen(command, env=env) for command in commands]
    try:
        assert [child.wait(timeout=200) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    reports = [json.loads((tmp_path / f"checkpoint{process}").read_text()) for process in (0, 1)]
    alone = eval(STUDY, globals(), {"options": {"devices": jax.devices("cpu")[:1]}})
    assert alone.rate("strict_saddle").count > 0
    assert sorted(report["share"] for report in reports) == pytest.approx([10_000, 10_001], abs=10)
    for report in reports:
        assert report["outcome"] == alone.outcome.tolist()
        assert report["resumed"] == report["summary"] == str(alone)
        assert (report["devices"], report["run again"]) == (2, 0)
        assert report["moved"] == ["vmap", True]
        assert "another key" in report["refusal"]


KERNELS = {
    "_draw",
    "_fly",
    "_empty_pool",
    "_work",
    "_evaluate_one",
    "_screen",
    "_norm",
    "_lowest_pair",
    "_minres",
}


def factorize():
    starts, target = ncj.normal((4, 2), 0.3), low_rank_target(4, [2.0, 1.0])
    return ncj.run_study(factorization, ncj.perturbed_gd(), starts=starts, num_starts=16, args=(target,))


def test_the_accelerator_programs_give_the_same_answers_and_lower_for_cuda_and_tpu(monkeypatch):
    jax.clear_caches()
    monkeypatch.setattr(
        "nonconvex_jax.backends.devices.on_cpu", lambda: jax.config.jax_default_device is not None
    )
    modules, run = {}, Kernel.__call__

    def export_and_run(kernel, *args, **static):
        jitted = kernel.jitted(args[0])
        if jitted.__name__ not in modules:
            leaves, structure = jax.tree.flatten(args)
            flat = jax.jit(lambda *leaves: jax.tree.leaves(jitted(*structure.unflatten(leaves), **static)))
            modules[jitted.__name__] = jax.export.export(flat, platforms=["cuda", "tpu"])(
                *leaves
            ).mlir_module()
        return run(kernel, *args, **static)

    monkeypatch.setattr(Kernel, "__call__", export_and_run)
    study = factorize()
    assert study.settings.backend == "lanes"
    assert set(zip(study.outcome, study.nullity)) == {(ncj.Outcome.MINIMUM, 1)}
    monkeypatch.setattr(inverses, "DENSE_LIMIT", 0)
    assert ncj.classify(factorization, study.params[0], args=(low_rank_target(4, [2.0, 1.0]),)).nullity == 1
    jax.clear_caches()

    assert set(modules) >= KERNELS
    products = [
        line for text in modules.values() for line in text.splitlines() if "stablehlo.dot_general" in line
    ]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.as_shipped
@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("backend", ["auto", "native"])
def test_a_gpu_gives_the_outcomes_of_a_cpu(backend):
    options = {"starts": ncj.normal((2,), 0.5), "num_starts": 100_000, "grad_tol": 1e-2, "backend": backend}
    gpu, cpu = (
        ncj.run_study(nesterov, ncj.gd(0.1), devices=jax.devices(kind), **options) for kind in ("gpu", "cpu")
    )
    assert np.count_nonzero(gpu.outcome != cpu.outcome) <= 2  # Rounding may move a run across the tolerance.
    assert factorize().rate("minimum").count == 16
