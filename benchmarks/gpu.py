"""Check the package on a GPU, and race it there. docs/gpu.md gives the method.

python benchmarks/gpu.py [--quick] [--problems NAME ...] [--backend NAME] [--out FILE]
python benchmarks/gpu.py --assemble-only [--quick]
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Several processes share the card.

import jax
import numpy as np
import peers
import races
import speed
from problems import MORE_ON_A_GPU, Case

import nonconvex_jax as ncj
from nonconvex_jax.core.machine import num_cores

_CHECKED_STARTS, _MAX_PROCESSES = 256, 15
_MEAN_TARGET, _LEAST_TARGET = 10, 2
Row = dict[str, Any]


def all_cases() -> dict[str, Case]:
    return {name: case for module in speed.MODULES for name, case in module.cases().items()}


def _same_runs(study: ncj.Study, reference: ncj.Study) -> float:
    """The share of the reference's runs that end at the same point, with the same outcome."""
    count = len(reference.outcome)
    ends = np.concatenate([x.reshape(count, -1) for x in jax.tree.leaves(reference.params)], axis=1)
    return float(np.mean(races.same_ends(study, ends) & (study.outcome[:count] == reference.outcome)))


def _checks(name: str, case: Case) -> Row:
    """The study that will be timed, against its first runs on the CPU; and for some, each backend."""
    study, few = races.run_ours(case), min(case.num_starts // MORE_ON_A_GPU, _CHECKED_STARTS)
    on_cpu = races.run_ours(case, num_starts=few, backend="auto", devices=jax.devices("cpu"))
    row = {"like the CPU": _same_runs(study, on_cpu)}
    if name in speed.SAMPLE:
        reference = races.run_ours(case, num_starts=few, backend="vmap")
        for backend in ("native", "lanes"):
            row[f"{backend} like vmap"] = _same_runs(
                races.run_ours(case, num_starts=few, backend=backend), reference
            )
    return row


def _work(names: list[str], options: argparse.Namespace, all_compiled: Any, turn: Any, results: Any) -> None:
    """Processes check and compile side by side. Then each in turn has the machine to itself, for timing."""
    warnings.filterwarnings("error", "The fast backend disagrees")
    cases, ready = all_cases(), {}
    for name in names:
        case = cases[name]._replace(
            num_starts=cases[name].num_starts * MORE_ON_A_GPU, backend=options.backend
        )
        try:
            results.put((name, _checks(name, case)))
            races.compile_ahead(flat := peers.Flat(case))
            ready[name] = flat
        except Exception:
            results.put((name, {"error": traceback.format_exc()}))
    all_compiled.wait()
    turn.acquire()  # The parent releases it once this process has ended, and its memory is free.
    for name, flat in ready.items():
        try:
            results.put((name, races.race(flat.case, "gd", 0.25, libraries=False, flat=flat)))
        except Exception:
            results.put((name, {"error": traceback.format_exc()}))


def run(names: list[str], options: argparse.Namespace) -> dict[str, Row]:
    context, count = multiprocessing.get_context("spawn"), min(num_cores(), _MAX_PROCESSES, len(names))
    all_compiled, turn, results = context.Barrier(count), context.Semaphore(), context.SimpleQueue()
    workers = [
        context.Process(
            target=_work, args=(names[i::count], options, all_compiled, turn, results), daemon=True
        )
        for i in range(count)
    ]
    for worker in workers:
        worker.start()
    rows: dict[str, Row] = {name: {} for name in names}
    while workers or not results.empty():
        while not results.empty():
            name, row = results.get()
            rows[name] |= row
            print(f"  {name:24} {row.get('error') or speed.describe(row)}", flush=True)
            options.out.write_text(json.dumps({"setting": _setting(), "results": rows}, indent=1))
        for worker in list(workers):
            worker.join(0.01)
            if worker.exitcode:
                sys.exit(f"A process died with code {worker.exitcode}. {options.out} has the results so far.")
            if worker.exitcode == 0:
                workers.remove(worker)
                turn.release()
    return rows


def _setting() -> str:
    return f"{jax.devices()[0].device_kind}, with jax {jax.__version__}"


def report(rows: dict[str, Row]) -> bool:
    """Print the table and the targets. Returns whether all were met."""
    timed = {name: row for name, row in rows.items() if "ratio" in row}
    print(f"\nOn {_setting()}:\n")
    print("| Problem | Parameters | Starts | Backend | `run_study` | By hand | Ratio | Judging's share |")
    print("|---" * 8 + "|")
    for name, row in sorted(timed.items(), key=lambda pair: pair[1]["num_params"]):
        print(
            f"| {name} | {row['num_params']:,} | {row['num_starts']:,} | {row['backend']} "
            f"| {row['seconds']:.2g} s | {row['peers']['by hand']['seconds']:.2g} s "
            f"| {row['ratio']:.1f} | {row['judging_share']:.0%} |"
        )
    ratios = [row["ratio"] for row in timed.values()] or [np.nan]
    shares = [
        share for row in rows.values() for key, share in row.items() if "like" in key or key == "agreement"
    ]
    return speed.print_targets(
        [
            ("problems that failed to run", len(rows) - len(timed), 0, False),
            ("answers agree, least share", min(shares, default=0), races.MIN_AGREEMENT, True),
            ("mean ratio", statistics.geometric_mean(ratios), _MEAN_TARGET, True),
            ("least ratio", min(ratios), _LEAST_TARGET, True),
        ]
    )


def assemble(names: list[str], methods: tuple[str, ...]) -> None:
    import assembling

    cases, columns = all_cases(), ("threads", "registers", "spilled", "stack", "shared", "seconds")
    print("For an H100. Threads are for each run, and spills, stack and shared memory are in bytes.\n")
    print(" " * 32 + "".join(f"{column:>10}" for column in columns))
    for name in names:
        case = cases[name]._replace(num_starts=cases[name].num_starts * MORE_ON_A_GPU)
        for kernel, found in assembling.kernels(case, methods):
            print(
                f"{name:22}{kernel:10}" + "".join(f"{round(found[key], 1):10}" for key in columns), flush=True
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--assemble-only", action="store_true", help="needs no card")
    parser.add_argument("--quick", action="store_true", help="four problems")
    parser.add_argument("--problems", nargs="+", choices=list(all_cases()), metavar="NAME")
    parser.add_argument("--backend", default="native", help="the one to time")
    parser.add_argument("--out", type=Path, default=Path("gpu.json"), metavar="FILE")
    options = parser.parse_args()
    names = options.problems or (speed.SAMPLE[:4] if options.quick else list(all_cases()))
    if options.assemble_only:
        with jax.default_device(jax.devices("cpu")[0]):
            assemble(names, races.METHODS)
        return 0
    if jax.default_backend() != "gpu":
        parser.error("JAX finds no GPU; install the extra [cuda], or pass --assemble-only.")
    return 0 if report(run(names, options)) else 1


if __name__ == "__main__":
    sys.exit(main())
