"""An output replaces only what the same option wrote there before."""

import os
import shutil
from pathlib import Path

import pytest

import latentia as lt

pytestmark = pytest.mark.usefixtures("table")
OPTIONS = ["--scores", "--save", "--report"]


@pytest.fixture(autouse=True)
def short_report(monkeypatch):
    monkeypatch.setattr("latentia.report._page", lambda result: repr(result))


@pytest.mark.parametrize("option", OPTIONS)
def test_another_file_is_refused_before_the_fit(run, monkeypatch, option):
    text = '"line","PC1","PC2"\n2,0.5,0.25\n'  # just as scores look
    Path("mine").write_text(text)
    with monkeypatch.context() as patch:
        patch.delattr(lt.PCA, "fit")
        run("pca x.csv", option, "mine").assert_refused("--overwrite", 2)
    assert Path("mine").read_text() == text
    assert run("pca x.csv --overwrite", option, "mine").status == 0
    assert Path("mine").read_bytes() != text.encode()


@pytest.mark.slow
@pytest.mark.parametrize("option", OPTIONS)
def test_an_own_output_is_replaced_until_it_is_edited(run, option):
    run("pca x.csv --components 1", option, "out")
    first = Path("out").read_bytes()
    assert run("pca x.csv", option, "./out").status == 0
    second = Path("out").read_bytes()
    assert second != first
    Path("out").write_bytes(edited := second[:-2] + b"#\n")
    run("pca x.csv", option, "out").assert_refused("has changed since", 2)
    assert Path("out").read_bytes() == edited and sorted(os.listdir()) == ["out", "x.csv"]


def test_a_copy_and_an_output_of_another_kind_are_kept(run):
    run("pca x.csv --scores s.csv")
    shutil.copy("s.csv", "final.csv")
    run("pca x.csv --scores final.csv").assert_refused("--overwrite", 2)
    run("pca x.csv --report s.csv").assert_refused("--overwrite", 2)


def test_a_link_stands_for_its_file(run):
    Path("notes.txt").write_text("notes")
    os.symlink("notes.txt", "link.csv")
    run("pca x.csv --scores link.csv").assert_refused("notes.txt", 2)
    run("pca x.csv --scores s.csv --components 1")
    os.symlink("s.csv", "latest.csv")
    assert run("pca x.csv --scores latest.csv").status == 0
    assert Path("latest.csv").is_symlink() and "PC2" in Path("s.csv").read_text()


@pytest.mark.parametrize(
    ("outputs", "text"),
    [
        ("--scores x.csv", "would overwrite the input"),
        ("--save o --report o", "would overwrite the file of --save"),
        ("--report folder", "not a plain file"),
        ("", "applies only with --scores"),
    ],
)
def test_what_overwrite_does_not_allow(run, outputs, text):
    Path("folder").mkdir()
    run("pca x.csv --overwrite", outputs).assert_refused(text, 2)


def test_a_file_that_appears_during_the_fit_is_kept(run, monkeypatch):
    fit = lt.PCA.fit

    def slow_fit(*arguments, **options):
        Path("s.csv").write_text("meanwhile")
        return fit(*arguments, **options)

    monkeypatch.setattr(lt.PCA, "fit", slow_fit)
    run("pca x.csv --scores s.csv").assert_refused("--overwrite", 2)
    assert Path("s.csv").read_text() == "meanwhile"


def test_without_a_cache_outputs_are_written_and_kept(run, monkeypatch):
    monkeypatch.setattr("latentia.cli.ledger.user_cache_path", lambda *a, **k: Path("x.csv"))
    assert run("pca x.csv --scores s.csv").status == 0
    run("pca x.csv --scores s.csv").assert_refused("--overwrite", 2)
