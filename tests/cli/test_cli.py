"""The `nonconvex-jax` command."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import nonconvex_jax as ncj
from nonconvex_jax.cli import main

# One size for all, so that the commands share their compiled code.
SMALL = "nesterov --num-starts 256 --step-size 0.1 --grad-tol 0.01"

USERS_FILE = """
import jax.numpy as jnp
print("loading")
def loss(w):
    return jnp.sum((w**2 - 1) ** 2)
def vector(w):
    return w
def broken(w):
    return 1 / 0

import numpy as np, nonconvex_jax as ncj
def pulled(params, target):
    return loss(params["free"]) + (params["held"] - target) ** 2
like, space = {"free": 0.0, "held": 0.0}, {"free": None, "held": ncj.Box(0, 1)}
problem = ncj.Landscape("mine", pulled, ncj.normal(like), space, args=(3.0,))
listed = ncj.Landscape("mine", pulled, {"free": np.arange(1.0, 4), "held": np.zeros(3)}, space, args=(3.0,))
"""


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line beside a user's file. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(USERS_FILE)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def library(method=None, **options):
    return ncj.run_study(
        ncj.landscapes.nesterov(), method or ncj.gd(0.1), num_starts=256, **{"grad_tol": 0.01} | options
    )


def test_help_does_not_import_jax():
    line = [sys.executable, "-X", "importtime", "-m", "nonconvex_jax", "sweep", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[2])
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "--over" in done.stdout
    assert "argparse" in imported and not imported & {"jax", "numpy"}


def test_list_names_every_landscape_and_method(command):
    status, out, _ = command("list")
    listed = {line.split()[0] for line in out.splitlines() if line.startswith("  ")}
    assert status == 0 and listed == {*ncj.landscapes.CATALOGUE, *ncj.methods.CATALOGUE}


def test_study_prints_the_librarys_report_and_nothing_else(command):
    assert command(f"study {SMALL} --key 5") == (0, f"{library(key=5)}\n", "")
    assert command(f"study {SMALL} --points")[1].endswith(f"{library().critical_points()}\n")


def test_a_landscape_in_a_file_brings_its_tree_starts_data_and_spaces(command):
    def points(options):
        status, out, err = command(f"study {options} --points --json")
        assert status == 0, err
        found = json.loads(out)["critical_points"]["points"]
        return [
            (np.round(point["params"], 3).tolist(), point["value"], point["rate"]["count"]) for point in found
        ]

    assert sorted(place for place, *_ in points("mine.py:problem --num-starts 64")) == [[-1, 1], [1, 1]]
    assert [rest for _, *rest in points("mine.py:problem --num-starts 64 --group-by value")] == [[4, 64]]
    assert points("mine.py:problem --num-starts 64 --uniform=-2,-0.5") == [([-1, 1], 4, 64)]
    assert points("mine.py:listed") == [([1, 1], 4, 3)]
    assert "--uniform are both" in command("study mine.py:problem --uniform=0,1 --scale 1")[2]
    assert "--points is missing" in command("study mine.py:problem --group-by value")[2]


def test_a_users_file_in_float64_with_optax_gives_clean_json(command):
    try:
        status, out, err = command(
            "study mine.py:loss --shape 1,2 --num-starts 1e2 --method sgd --step-size 0.01 "
            "--float64 --points --json"
        )
    finally:
        jax.config.update("jax_enable_x64", False)
    data = json.loads(out)
    assert (status, err) == (0, "loading\n")
    assert (data["settings"]["dtype"], data["outcomes"]["minimum"]["count"]) == ("float64", 100)
    corners = {tuple(round(x, 9) for x in point["params"]) for point in data["critical_points"]["points"]}
    assert corners == {(-1, -1), (-1, 1), (1, -1), (1, 1)}


def test_compare_defaults_to_gd_against_perturbed_gd(command):
    data = json.loads(command(f"compare {SMALL} --scale 0.02 --json")[1])
    stuck = library(starts=ncj.normal((2,), 0.02)).rate("strict_saddle").count
    assert list(data["methods"]) == ["gd", "perturbed_gd"]
    assert data["differences"]["perturbed_gd"]["strict_saddle"]["only_second"] == stuck > 0


def test_compare_gives_each_method_its_own_settings(command):
    status, out, _ = command(
        f"compare {SMALL} --method gd --method gd:step_size=0.05 --plot a.svg --picture survival"
    )
    assert status == 0 and "gd: gd(step_size=0.1)" in out and "gd:step_size=0.05: gd(step_size=0.05)" in out
    assert "runs not yet converged" in Path("a.svg").read_text()


@pytest.mark.parametrize(
    ("over", "build"),
    [("step-size", lambda x: library(ncj.gd(x))), ("grad_tol", lambda x: library(grad_tol=x)),
     ("scale", lambda x: library(starts=ncj.normal((2,), x)))],
)  # fmt: skip
def test_sweep_gives_the_librarys_studies(command, over, build):
    data = json.loads(command(f"sweep {SMALL} --over {over} --values 1e-3:0.1:3 --json")[1])
    assert data["values"] == [0.001, 0.01, 0.1]
    assert data["studies"] == [build(value).summary() for value in data["values"]]


@pytest.mark.parametrize("line", [f"study {SMALL}", f"sweep {SMALL} --over max_steps --values 10,100"])
def test_plot_writes_a_picture(command, line):
    assert command(f"{line} --plot out.png")[0] == 0
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("keep", ["all", "summary"])
def test_a_saved_study_and_a_checkpoint_give_the_same_report(command, keep):
    line = f"study {SMALL} --keep {keep} --save saved.npz"
    first = command(f"{line} --checkpoint runs.ckpt --plot out.png --picture survival")
    assert first == command("report saved.npz") == command("report runs.ckpt") == (0, f"{library()}\n", "")
    assert "which exists; pass another file, or add --overwrite" in command(f"{line} --key 1")[2]
    assert command("report saved.npz") == first
    assert command(f"{line} --key 1 --overwrite --json") == command("report saved.npz --json")


def test_ctrl_c_prints_and_saves_the_runs_that_finished(command, monkeypatch):
    finished = library()

    def interrupted(*args, **keywords):
        raise ncj.Interrupted(finished)

    monkeypatch.setattr(ncj, "run_study", interrupted)
    monkeypatch.setattr("os._exit", sys.exit)
    assert command("study nesterov --save part.npz") == (130, f"{finished}\n", "nonconvex-jax: interrupted\n")
    assert ncj.load("part.npz").num_starts == 256


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: command"),
        ("study nowhere", "TARGET is 'nowhere'; pass file.py:function, or one of"),
        ("study absent.py:f --shape 2", "'absent.py', which is not a Python file"),
        ("study mine.py:absent --shape 2", "'absent', which mine.py does not define"),
        ("study mine.py:loss", "--shape is missing"),
        ("study mine.py:loss --shape two", "'two' is not a shape"),
        ("study mine.py:vector --shape 2", "objective returns shape (2,); return one scalar"),
        ("study mine.py:broken --shape 2", "ZeroDivisionError"),
        ("study nesterov --shape 2", "a landscape has its own"),
        ("study nesterov --step-size -1", "step_size is -1; pass"),
        ("study nesterov --step-size nan", "step_size is nan; pass"),
        ("study nesterov --num-starts 0", "num_starts is 0; pass"),
        ("study nesterov --method nope", "--method is 'nope'; pass one of gd"),
        ("study nesterov --method adam", "--step-size is missing"),
        ("study nesterov --set radius=1", "radius is not a setting of gd; pass one of step_size"),
        ("study nesterov --with dim=3", "dim is not a setting of nesterov"),
        ("study nesterov --plot out.txt", "ends in .png, .svg or .pdf"),
        ("study nesterov --plot absent/out.png", "a directory that exists"),
        ("study nesterov --picture basins", "--plot is missing"),
        ("study nesterov --keep summary --plot a.png --picture basins", "pass --keep all"),
        ("study nesterov --save mine.py", "add --overwrite"),
        ("study nesterov --save a --checkpoint ./a --overwrite", "name one file"),
        ("report absent.npz", "absent.npz"),
        ("report mine.py", "mine.py"),
        ("compare nesterov --method gd --method gd", "'gd' twice"),
        ("compare nesterov --method gd:fast", "'fast' is not NAME=VALUE"),
        ("sweep nesterov --over step_size", "required: --values"),
        ("sweep nesterov --over step_size --values 0:1:3", "is not FIRST:LAST:COUNT"),
        ("sweep nesterov --over step_size --values 0.1,-1", "step_size is -1"),
        ("sweep nesterov --over grad_tol --values 0.1,-1", "--values holds -1"),
        ("sweep tilted_wells --over with.tilt --values 0.5,2", "tilt is 2; pass"),
        ("sweep nesterov --over speed --values 1", "speed is not a setting of gd"),
    ],
)
def test_a_mistake_is_one_line_and_a_failing_status(command, line, message):
    status, out, err = command(line)
    [error] = err.removeprefix("loading\n").splitlines()
    assert status != 0 and out == ""
    assert error.startswith("nonconvex-jax: error: ") and message in error


def test_traceback_shows_where_an_error_came_from(command):
    with pytest.raises(ZeroDivisionError):
        command("study mine.py:broken --shape 2 --traceback")


def test_a_closed_pipe_ends_the_command_quietly():
    line = [sys.executable, "-m", "nonconvex_jax", "list"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"BrokenPipe" not in process.stderr.read()
    assert process.returncode == 141
