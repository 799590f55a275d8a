"""Where a result goes: the terminal, a saved file and a picture. Files are checked before any work."""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any


def show(result: Any, options: argparse.Namespace, with_points: bool = False) -> None:
    def points() -> Any:
        return result.critical_points(options.group_by)

    if options.json:
        more = {"critical_points": points().summary()} if with_points else {}
        print(json.dumps(result.summary() | more, indent=2), flush=True)
    else:
        print(result, flush=True)
        if with_points:
            print(f"\n{points()}", flush=True)


def saver(options: argparse.Namespace) -> Callable[[Any], None]:
    """The function that writes what --save asks for."""
    files = [getattr(options, name, None) for name in ("save", "checkpoint", "plot")]
    paths = [Path(file).resolve() for file in files if file is not None]
    if len(set(paths)) < len(paths):
        raise ValueError("two of --save, --checkpoint and --plot name one file; give each its own.")
    if files[0] is None:
        return lambda result: None
    from nonconvex_jax.results.storage import archive

    path = archive.destination(_writable("--save", options.save), "--save")
    if path.exists() and not options.overwrite:
        raise ValueError(f"--save is {options.save!r}, which exists; pass another file, or add --overwrite.")
    return lambda result: result.save(path)


def artist(options: argparse.Namespace) -> Callable[[Any], None]:
    """The function that draws what --plot asks for. All that can be checked before the work is."""
    picture = getattr(options, "picture", "sweep")
    if options.plot is None:
        if picture not in (None, "sweep"):
            raise ValueError(f"--picture is {picture}, but --plot is missing; add --plot {picture}.png.")
        return lambda result: None
    if getattr(options, "keep", "all") == "summary" and picture not in (None, "outcomes", "survival"):
        raise ValueError(f"--picture is {picture}, which needs every run; pass --keep all.")
    from nonconvex_jax import plot

    path, pyplot = _writable("--plot", options.plot), plot.style.matplotlib("pyplot")
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot is {options.plot!r}; pass a file name that ends in .png, .svg or .pdf.")
    pyplot.switch_backend("agg")

    def draw(result: Any) -> None:
        default = "outcomes" if getattr(options, "rare", None) is None else "rare_rate"
        default = "disconnectivity" if options.command == "explore" else default
        figure = getattr(plot, picture or default)(result).figure
        figure.savefig(path, dpi=120, bbox_inches="tight")
        pyplot.close(figure)

    return draw


def _writable(option: str, file: str) -> Path:
    path = Path(file)
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"{option} is {file!r}; pass a file in a directory that exists and is writable.")
    return path
