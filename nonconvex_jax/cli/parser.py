"""The command's options."""

import argparse
import ast
from typing import Any, NoReturn

_STUDY_PICTURES = ("outcomes", "basins", "trajectories", "survival", "final_values")
_COMPARISON_PICTURES = ("outcomes", "survival", "final_values")
_ATLAS_PICTURES = ("disconnectivity", "connections")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"nonconvex-jax: error: {message} (see --help)\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nonconvex-jax", description="How often does an optimizer end at a saddle?")
    commands = parser.add_subparsers(dest="command", required=True)
    method_help = "gd, perturbed_gd, ..., or an optax optimizer such as adam; or NAME:SETTING=X,..."

    def command(name: str, summary: str, num_starts: int = 10_000, max_steps: int = 10_000) -> Any:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(default_starts=num_starts)
        add = subparser.add_argument
        _add_problem_options(add, num_starts, max_steps)
        if name != "explore":
            _add_method_options(add)
        return add

    add = command("study", "run one method from many starts, and report where runs end")
    add("--method", type=_method, metavar="NAME", help=method_help)
    add("--points", action="store_true", help="also list the distinct end points")
    add("--rare", type=_number, metavar="N",
        help="estimate a saddle rate too small to count, from at most N runs, such as 2e6")  # fmt: skip
    add("--group-by", choices=["value"], help="let --points join the points that have the same value")
    add("--keep", choices=["all", "summary"], default="all", help="a summary takes memory that does not grow")
    add("--checkpoint", metavar="FILE", help="add finished runs to this file, and go on from it")
    _add_saving_options(add)
    add("--picture", choices=_STUDY_PICTURES, help="what --plot draws (default: outcomes)")

    add = command("compare", "run several methods from the same starts, and report paired differences")
    add("--method", type=_method, action="append", metavar="NAME",
        help=f"once for each (default: gd and perturbed_gd): {method_help}")  # fmt: skip
    add("--picture", choices=_COMPARISON_PICTURES, help="what --plot draws (default: outcomes)")

    add = command("sweep", "repeat a study for several values of one setting")
    add("--method", type=_method, metavar="NAME", help=method_help)
    add("--over", required=True, type=_identifier, metavar="NAME",
        help="step_size, scale, grad_tol, max_steps, key, a setting of the method, or with.NAME")  # fmt: skip
    add("--values", required=True, type=_values, metavar="X,Y,...",
        help="a list, or FIRST:LAST:COUNT in equal ratios")  # fmt: skip

    add = command("explore", "find the minima, the saddles between them, and the barriers", 1000, 2000)
    add("--max-index", type=int, default=1, metavar="K", help="seek saddles up to this index (default: 1)")
    add("--max-searches", type=_number, metavar="N", help="the budget (default: at most 100000)")
    add("--group-by", choices=["value"], help="count the points that have the same value as one")
    _add_saving_options(add)
    add("--picture", choices=_ATLAS_PICTURES, help="what --plot draws (default: disconnectivity)")

    add = commands.add_parser(
        "report", help="print the report of a saved result or a checkpoint"
    ).add_argument
    add("file", metavar="FILE")
    _add_output_options(add)

    commands.add_parser("list", help="list the built-in landscapes and methods")
    return parser


def _add_problem_options(add: Any, num_starts: int, max_steps: int) -> None:
    add("target", metavar="TARGET", help="a built-in landscape, or file.py:name of a function or a Landscape")
    add("--shape", type=_shape, help="the shape of the parameters, such as 2 or 20,3; a function needs it")
    add(
        "--num-starts",
        type=_number,
        metavar="N",
        help=f"default: {num_starts}, or all that a Landscape lists",
    )
    add("--with", dest="options", type=_setting, action="append", default=[], metavar="NAME=X",
        help="a setting of a built-in landscape, such as its size")  # fmt: skip
    add(
        "--scale",
        type=float,
        metavar="X",
        help="draw normal starts of this scale (default for a function: 1)",
    )
    add("--uniform", type=_interval, metavar="LOW,HIGH", help="draw uniform starts, as in --uniform=-2,2")
    add("--has-aux", action="store_true", help="the function returns (value, aux); --save keeps aux")
    add("--sphere", choices=["all", "rows"], help="keep the parameters, or each row, at unit norm")
    add("--space", metavar="NAME[:X,...]",
        help="box:LOW,HIGH, simplex, stiefel, torus[:PERIOD] or sphere[:RADIUS]")  # fmt: skip
    add("--max-steps", type=_number, default=max_steps, metavar="N", help=f"default: {max_steps}")
    add("--key", type=int, default=0, metavar="N", help="the seed (default: 0)")
    add("--float64", action="store_true", help="work in float64")
    add("--backend", default="auto", metavar="NAME", help="auto (the default), native, lanes, or plain vmap")
    add("--plot", metavar="FILE", help="also draw a picture, as .png, .svg or .pdf")
    _add_output_options(add)


def _add_method_options(add: Any) -> None:
    add("--step-size", type=float, metavar="X", help="or learning rate; by default gd measures a safe one")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=X", help="a setting of the method")
    add("--grad-tol", type=float, metavar="X", help="stop at this gradient norm, not at working precision")


def _add_saving_options(add: Any) -> None:
    add("--save", metavar="FILE", help="write the result to this file, for the report command or load()")
    add("--overwrite", action="store_true", help="let --save replace a file")


def _add_output_options(add: Any) -> None:
    add("--json", action="store_true", help="print the report as JSON")
    add("--traceback", action="store_true", help="show where an error came from")


def _shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.strip("()[] ").replace("x", ",").split(",") if size.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape; write it as 2 or 20,3") from None


def _interval(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not LOW,HIGH; write it as --uniform=-2,2") from None
    return low, high


def _number(text: str) -> int | float:
    try:
        return int(text) if text.replace("_", "").lstrip("-").isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number; write it as 1000000 or 1e6") from None


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return _identifier(name), ast.literal_eval(value)
    except (ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE; write it as radius=0.01") from None


def _identifier(text: str) -> str:
    return text.strip().replace("-", "_")


def _method(text: str) -> tuple[str, dict[str, Any]]:
    name, _, settings = text.partition(":")
    return _identifier(name), dict(map(_setting, settings.split(","))) if settings else {}


def _values(text: str) -> list[int | float]:
    if ":" not in text:
        return [_number(part.strip()) for part in text.split(",")]
    parts = [_number(part) for part in text.split(":")]
    if (
        len(parts) != 3
        or not all(part > 0 for part in parts)
        or not isinstance(parts[2], int)
        or parts[2] < 2
    ):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not FIRST:LAST:COUNT, all positive; write it as 1e-3:1:4"
        )
    first, last, count = parts
    # Rounded, so that 10:1000:3 gives whole numbers, which can be counts.
    return [_number(f"{first * (last / first) ** (i / (count - 1)):.12g}") for i in range(int(count))]
