"""A bad command or file is one line on stderr, and leaves every file as it was."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import latentia as lt
from latentia.cli import commands, process
from latentia.cli.outputs import to_json
from latentia.cli.wording import for_terminal

pytestmark = pytest.mark.usefixtures("table")


@pytest.mark.parametrize(
    "command, text",
    [
        ("", "required: COMMAND"),
        ("factor", "required: FILE"),
        ("factor x.csv y.csv", "y.csv is a second FILE"),
        ("factor x.csv --factors 2.5", "--factors: expected a whole number"),
        ("factor x.csv --factors 3:1", "--factors: expected"),
        ("cluster x.csv --clusters 0", "at least 1"),
        ("pca x.csv --components 1.5", "a share between 0 and 1"),
        ("pca x.csv --seed -1", "--seed: expected"),
        ("pca x.csv --skip two", "--skip: expected"),
        ("pca x.csv --header 0", "--header: expected"),
        ("pca x.csv --method mcmc", "--method is not an option of latentia pca"),
        ("cluster x.csv --rotation=promax", "--rotation is not an option of latentia cluster"),
        ("factor x.csv --factors 2 --chains 2", "--chains is for --method mcmc, not ml"),
        ("factor x.csv --method mcmc --batch-size 9", "--batch-size is for --method svi"),
        ("factor x.csv --warmup 0", "--warmup is for --method mcmc"),
        ("factor x.csv --model f=~a+b+c --factors 0", "--factors does not apply with --model"),
        ("factor x.csv --model f=~a+b+c --rotation none", "--rotation does not apply"),
        ("factor x.csv --model absent.txt", "neither a model nor a file"),
        (
            "factor x.csv --model f=~a+b+c;d:=a*b",
            "Line 1 of the model: the definition of 'd' uses 'a'",
        ),
        ("factor x.csv --group g", "--group applies only with --model"),
        ("factor x.csv --model u=~a+b+c --equal loadings", "--equal applies only with --group"),
        ("factor x.csv --model u=~a+b+c --group g --free a~1", "--free lists exceptions"),
        ("factor x.csv --factors 1 --robust --method mcmc", "--robust is for --method ml"),
        ("factor x.csv --robust", "--robust does not apply while the count"),
        ("factor x.csv --factors 1 --robust --stream", "--robust needs all rows"),
        ("factor x.csv --factors 1 --robust --n-obs 9", "--robust needs rows"),
        ("factor x.csv --factors 1 --weights a --sampling-weights b", "--weights are counts"),
        ("invariance x.csv --model u=~a+b+c", "required: --group"),
        ("invariance x.csv --model u=~a+b+c --group g --scores s.csv", "--scores does not apply"),
        ("factor x.csv --n-obs 9 --scores s.csv", "--scores needs rows"),
        ("factor x.csv --n-obs 9 --levels a,b", "--levels is for answers in rows"),
        ("factor x.csv --diagonal variances", "--diagonal applies only to a matrix"),
        ("pca x.csv --levels a,b --levels c,d", "name the columns of each further list"),
        ("factor x.csv --n-obs 9 --weights a", "--weights needs rows"),
        ("cluster x.csv --method projection --weights a", "--weights does not apply"),
        ("factor x.csv --n-obs 9 --tails student", "--tails student needs rows"),
        ("pca x.csv --tails student", "--tails is not an option of latentia pca"),
        ("pca x.csv --weights a:c", "takes one column"),
        ("factor x.csv --factors 2 --goal structure", "only while the count is being chosen"),
        ("factor x.csv --goal prediction --stream", "needs all rows in memory"),
        ("factor x.csv --score-method bartlett", "only with --scores"),
        ("cluster x.csv --method spectral", "needs a number as --clusters"),
        ("cluster x.csv --method mcmc --stream", "--stream does not apply"),
        ("kernel-pca x.csv --stream", "--stream does not apply"),
        ("pca x.csv --scores ./x.csv", "would overwrite the input"),
        ("pca x.csv --save o --report o", "would overwrite the file of --save"),
        ("pca x.csv --save absent/o.nc", "there is no folder"),
        ("pca x.csv --report .", "not a plain file"),
        ("pca x.csv --scores -", "not a plain file"),
        ("pca x.csv --scores o.xlsx", "written as CSV"),
        ("pca . --scores o.csv", "lies inside the input"),
    ],
)
def test_misuse(run, command, text):
    run(command).assert_refused(text, 2)
    assert os.listdir() == ["x.csv"]


@pytest.mark.parametrize(
    "command, text",
    [
        ("pca absent.csv", "There is no file absent.csv"),
        ("pca x.csv --columns a,z", "There is no column 'z'"),
        ("pca x.csv --sheet 2", "--sheet 2 does not apply to a text file"),
        ("pca x.csv --components 7", "Lower --components"),
        ("pca x.csv --n-obs 50", "must be a square matrix"),
        ("kernel-pca x.csv --kernel linear --gamma 2", "gamma has no effect"),
        ("factor x.csv --factors 2 --rotation spin", "'spin'"),
        ("factor x.csv --factors 4", "at most 3"),
        ("factor x.csv --model f=~a+b+z", "There is no column 'z'"),
    ],
)
def test_bad_input(run, command, text):
    run(command).assert_refused(text, 1)


def test_messages_about_the_file_name_flags_and_come_alone(run):
    Path("bad.csv").write_text("who,a,b\nAda,1,2\nBo,3,no answer\nCy,5,7\n")
    run("pca bad.csv").assert_refused("--missing 'no answer'", 1)
    run("pca bad.csv --missing", ["no answer"]).assert_refused("latentia factor --ppca", 1)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_to_the_input_is_not_written_through(run, link):
    link("x.csv", "same.csv")
    run("pca x.csv --scores same.csv").assert_refused("would overwrite the input", 2)


def test_a_failed_write_leaves_the_old_file(run, monkeypatch):
    def fail(frames, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    Path("old.csv").write_text("old")
    monkeypatch.setattr(commands, "write_csv", fail)
    run("pca x.csv --scores old.csv --overwrite").assert_refused("No space left", 1)
    assert Path("old.csv").read_text() == "old" and sorted(os.listdir()) == ["old.csv", "x.csv"]


def test_private_scores_stay_private(run):
    Path("s.csv").touch(0o600)
    assert run("pca x.csv --scores s.csv").status == 0
    assert Path("s.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "error, text, status",
    [
        (KeyboardInterrupt(), "interrupted", 130),
        (MemoryError(), "Out of memory", 1),
        (lt.FitError("first line\nsecond line"), "first line second line", 1),
        (KeyError("k"), "LATENTIA_TRACEBACK=1", 1),
    ],
)
def test_no_failure_shows_a_traceback(run, monkeypatch, error, text, status):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(lt.PCA, "fit", fail)
    run("pca x.csv").assert_refused(text, status)


def test_json_is_strict():
    values = {"a": np.array([[1.5, np.nan]]), "b": {"c": np.float64("inf"), "d": np.bool_(True)}}
    assert to_json(values) == '{"a": [[1.5, null]], "b": {"c": null, "d": true}}'


def test_only_argument_names_become_flags():
    message = "Raise num_samples. In n_obs.csv, column 'n_obs' needs scale=True or fit_ml."
    expected = "Raise --samples. In n_obs.csv, column 'n_obs' needs --scale or --method ml."
    assert for_terminal(message) == expected


def test_an_unwritable_cache_is_done_without(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *a, **k: tmp_path / "x.csv")
    process._set_up_own_process()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_a_call_from_python_changes_no_setting(run):
    before = dict(os.environ)
    assert run("pca x.csv").status == 0 and os.environ == before


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "latentia", "factor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--factors" in done.stdout and "argparse" in imported
    assert not imported & {"jax", "numpy", "pandas"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache by XDG_CACHE_HOME")
def test_the_real_command_keeps_compiled_code(tmp_path, table):
    table.rename(columns={"a": "größe"}).to_csv(tmp_path / "x.csv", index=False)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_COMPILATION")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "latentia", "pca", str(tmp_path / "x.csv")]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    assert "gr\\xf6\\xdfe" in done.stdout and "latentia:" not in done.stderr
    assert any((tmp_path / "latentia" / "compiled").iterdir())
