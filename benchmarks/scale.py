"""A summary's time and memory at many starts, and what a checkpoint costs.

python benchmarks/scale.py [--num-starts 1e9]
"""

import argparse
import functools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from timing import peak_gib

import nonconvex_jax as ncj

SMALL = 10**7
MAX_GIB, MAX_SLOWDOWN, MAX_CHECKPOINT_COST = 1.0, 1.1, 1.05


def seconds(landscape: ncj.Landscape, **options: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "checkpoint") if options.pop("checkpoint", False) else None
        began = time.perf_counter()
        ncj.run_study(landscape, checkpoint=checkpoint, **options)
        return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--num-starts", type=float, default=1e9)
    large = int(parser.parse_args().num_starts)
    plane = functools.partial(seconds, ncj.landscapes.himmelblau(), method=ncj.gd(0.005))

    plane(num_starts=SMALL, keep="summary")
    small_rate = statistics.median(plane(num_starts=SMALL, keep="summary") for _ in range(3)) / SMALL
    large_rate = plane(num_starts=large, keep="summary") / large
    gib = peak_gib()
    print(f"{SMALL:,} starts: {small_rate * 1e9:.0f} ns each; {large:,}: {large_rate * 1e9:.0f} ns each")
    print(f"peak memory of the process: {gib:.2f} GiB", flush=True)

    wells = functools.partial(seconds, ncj.landscapes.tilted_wells(10))
    studies = {
        "d = 2, summary": functools.partial(plane, num_starts=SMALL, keep="summary"),
        "d = 2, every run": functools.partial(plane, num_starts=SMALL),
        "d = 10, every run": functools.partial(wells, num_starts=SMALL // 5),
    }
    costs = []
    for name, study in studies.items():
        study()
        costs.append(statistics.median(study(checkpoint=True) / study() for _ in range(3)))
        print(f"{name}: a checkpoint costs {costs[-1] - 1:+.1%}", flush=True)
    return (
        0
        if gib < MAX_GIB and large_rate <= MAX_SLOWDOWN * small_rate and max(costs) <= MAX_CHECKPOINT_COST
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
