"""Time every way into the library, beside its peers. docs/speed.md gives the method.

python benchmarks/speed.py [--quick] [--json FILE] [--only SECTION ...] [--problems NAME ...]
"""

import argparse
import functools
import json
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import applied
import entries
import held_out
import jax
import peers
import problems
import races
import random_data
import saddles
import scientific
import shapes
import spaces
from entries import Rows

from nonconvex_jax.backends.devices import on_cpu

MODULES = problems, applied, scientific, held_out
# The sections after the first take these problems, and a quick run takes the first four.
SAMPLE = ["himmelblau", "classifier", "rayleigh", "sinusoid", "factorization", "yukawa"]
Results = dict[str, dict[str, dict[str, Any]]]


def chosen_cases(options: argparse.Namespace, every: bool) -> Iterator[tuple[str, bool, problems.Case]]:
    for module in MODULES:
        cases = module.cases()
        wanted = options.problems or (SAMPLE[:4] if options.quick else cases if every else SAMPLE)
        for name in filter(wanted.__contains__, cases):
            count = (
                cases[name].num_starts
                * (1 if on_cpu() else problems.MORE_ON_A_GPU)
                // (4 if options.quick else 1)
            )
            yield name, module is held_out, cases[name]._replace(num_starts=count)


def against_peers(options: argparse.Namespace, method: str, float64: bool = False) -> Rows:
    with jax.enable_x64(float64):
        for name, is_held_out, case in chosen_cases(options, every=method == "gd" and not float64):
            libraries = options.libraries and not float64
            yield name, races.race(case, method, options.budget, libraries) | {"held_out": is_held_out}


def sizes(options: argparse.Namespace) -> Rows:
    case = problems.cases()["himmelblau"]
    for count in (100,) if options.quick else (10**power for power in range(2, 8)):
        yield f"{count:,}", races.race(case._replace(num_starts=count), "gd", options.budget, libraries=False)


def sections(options: argparse.Namespace) -> dict[str, Callable[[], Rows]]:
    found = {method: functools.partial(against_peers, options, method) for method in races.METHODS}
    return found | {
        "float64": lambda: against_peers(options, "gd", float64=True),
        "sizes": lambda: sizes(options),
        "shapes": lambda: (
            (name, shapes.race(case, options.budget)) for name, case in shapes.cases().items()
        ),
        "instances": lambda: random_data.race_instances(options.budget),
        "minibatches": lambda: random_data.race_batched(options.budget),
        "spaces": lambda: spaces.race(options.budget),
        "saddles": lambda: saddles.race(options.libraries),
        "audit": shapes.audit_shares,
        "points": lambda: entries.single_points((100,) if options.quick else (10, 100, 10_000)),
        "growth": lambda: entries.growth(10**6),
        "first": entries.first_calls,
        "cold": entries.cold_starts,
        "cores": entries.cores,
        "memory": entries.memory,
    }


def targets(results: Results) -> Iterator[tuple[str, float, float, bool]]:
    """Each target's name, the measured figure, its bound, and whether that bound is a lower one."""

    def column(section: str, key: str, keep: Callable[[dict[str, Any]], bool] = bool) -> list[float]:
        return [row[key] for row in results.get(section, {}).values() if keep(row)]

    def is_small(row: dict[str, Any]) -> bool:
        return row["num_params"] <= 100

    def has(key: str) -> Callable[[dict[str, Any]], bool]:
        return lambda row: key in row

    def figure(section: str, name: str) -> list[float]:
        return [row["seconds"] for key, row in results.get(section, {}).items() if key == name]

    mean, plain = statistics.geometric_mean, results.get("gd", {})
    kicked = results.get("perturbed", {}).items()
    step_costs = [row["step_ns"] / plain[name]["step_ns"] for name, row in kicked if name in plain]
    agreements = [
        row["agreement"] for rows in results.values() for row in rows.values() if "agreement" in row
    ]
    apart = column("instances", "errors_apart") + column("minibatches", "errors_apart")
    listed = [
        ("answers agree, least share", min, agreements, races.MIN_AGREEMENT, True),
        ("gd, mean ratio", mean, column("gd", "ratio", is_small), 20, True),
        ("  held out", mean, column("gd", "ratio", lambda r: is_small(r) and r["held_out"]), 15, True),
        ("  held out, least", min, column("gd", "ratio", lambda r: is_small(r) and r["held_out"]), 4, True),
        (
            "gd, least ratio when large",
            min,
            column("gd", "ratio", lambda r: not is_small(r)),
            1.5,
            True,
        ),
        ("gd in float64, mean ratio", mean, column("float64", "ratio"), 10, True),
        ("gd with defaults, mean ratio", mean, column("defaults", "ratio"), 10, True),
        ("perturbed gd, mean ratio", mean, column("perturbed", "ratio"), 60, True),
        ("perturbed gd, a step over a gd step, most", max, step_costs, 1.5, False),
        ("adam, mean ratio", mean, column("adam", "ratio"), 25, True),
        ("lbfgs, mean ratio", mean, column("lbfgs", "ratio"), 8, True),
        ("data for each run, mean ratio", mean, column("instances", "ratio"), 10, True),
        ("minibatches, mean ratio", mean, column("minibatches", "ratio"), 10, True),
        ("  standard errors between the sides, most", max, apart, 4, False),
        ("spaces, mean ratio", mean, column("spaces", "ratio"), 10, True),
        ("  runs that end at the same value, least share", min, column("spaces", "same_value"), 0.97, True),
        (
            "saddles per second over Sella's, least",
            min,
            column("saddles", "over_sella", has("sella")),
            20,
            True,
        ),
        ("  over a vmapped search's", min, column("saddles", "over_by_hand", has("by_hand")), 20, True),
        ("awkward shapes, warm, over plain vmap, most", max, column("shapes", "warm_ratio"), 3, False),
        ("  first call, less our fixed cost, most", max, column("shapes", "first_ratio"), 3, False),
        ("the audit's share of a second or so, most", max, column("audit", "share"), 0.05, False),
        ("two cores over one, least", min, column("cores", "gain"), 1.7, True),
        ("judging's share, most", max, column("gd", "judging_share"), 0.5, False),
        ("first call over the hand-written loop's, most", max, column("first", "first_ratio"), 1.5, False),
        ("--help, seconds", max, figure("cold", "--help"), 0.3, False),
        ("100 starts, seconds", max, figure("sizes", "100"), 0.002, False),
        ("time for ten times the starts, most", max, column("growth", "growth"), 11, False),
    ]
    return ((name, pick(values), bound, is_lower) for name, pick, values, bound, is_lower in listed if values)


def print_targets(listed: Iterable[tuple[str, float, float, bool]]) -> bool:
    """Returns whether all were met."""
    print("\ntargets")
    all_met = True
    for name, value, bound, is_lower in listed:
        is_met = value >= bound if is_lower else value <= bound
        all_met &= is_met
        wanted = f"{'>=' if is_lower else '<='} {bound}"
        print(f"  {name:44} {value:8.3g}  {wanted:8} {'met' if is_met else 'MISSED'}")
    return all_met


def describe(row: dict[str, Any]) -> str:
    if "peers" not in row:
        return "  ".join(
            f"{key} {value if isinstance(value, str) else format(value, '.3g')}" for key, value in row.items()
        )
    rivals = ", ".join(f"{name} {peer['seconds']:.3g}" for name, peer in row["peers"].items())
    return (
        f"x{row['ratio']:<5.1f} d={row['num_params']:<5} {row['num_starts']:>10,} starts  "
        f"{row['seconds']:.3g} s (judging {row['judging_share']:.0%}, "
        f"compiling {row['compile_seconds']:.1f} s)  {rivals}  agree {row['agreement']:.1%}"
    )


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="a few problems, with a quarter of the starts")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--only", nargs="+", choices=list(sections(argparse.Namespace())), metavar="SECTION")
    parser.add_argument(
        "--problems",
        nargs="+",
        choices=[name for module in MODULES for name in module.cases()],
        metavar="NAME",
    )
    parser.add_argument(
        "--no-libraries", dest="libraries", action="store_false", help="only the hand-written peer"
    )
    options = parser.parse_args()
    options.budget = 0.1 if options.quick else 0.5  # Seconds of repeats for each timing.
    options.libraries &= not options.quick
    every = [name for name in sections(options) if name != "cores" or (on_cpu() and sys.platform == "linux")]
    options.only = options.only or (["gd", "sizes", "points"] if options.quick else every)
    return options


def main() -> int:
    options, results = parse(), {}
    setting = {"jax": jax.__version__, "device": jax.devices()[0].device_kind}
    print(f"jax {setting['jax']} on {setting['device']}")
    absent = [name for name in ("optimistix", "jaxopt", "pymanopt", "sella") if not peers.is_installed(name)]
    if absent and options.libraries:
        print(f"Not installed, and so left out: {', '.join(absent)}. They are in the extra [bench].")
    for section in options.only:
        print(f"\n{section}")
        rows = results[section] = {}
        for name, row in sections(options)[section]():
            rows[name] = row
            print(f"  {name:24} {describe(row)}", flush=True)
            if options.json:  # After each row, so that an interrupted run keeps what it has.
                options.json.write_text(json.dumps(setting | {"results": results}, indent=1))
        jax.clear_caches()

    return 0 if print_targets(targets(results)) else 1


if __name__ == "__main__":
    sys.exit(main())
