"""The manual's code runs, its links lead somewhere, and its reference names everything public."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import latentia as lt
import latentia.sklearn
from benchmarks import readme
from latentia.cli.arguments import parse
from manual import docstrings, reference

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=() if page.parent == ROOT else pytest.mark.long)
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_python_examples_run_without_a_warning(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)
    plt.close("all")


def test_shell_examples_are_commands_that_latentia_accepts():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    commands = [
        shlex.split(line, True) for line in text.splitlines() if line.startswith("latentia ")
    ]
    assert len(commands) > 5
    for words in commands:
        assert parse(words[1:]).command == words[1]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem
)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_index_lists_every_page_once():
    index = (ROOT / "docs" / "index.md").read_text("utf-8")
    listed = re.findall(r"^- \[.*?\]\(([\w-]+\.md)\)", index, re.MULTILINE)
    assert sorted([*listed, "index.md"]) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_reference_has_every_public_name_and_result_with_what_it_inherits():
    pages = "\n".join(reference.pages().values())
    entries = re.findall(r"auto(?:class|function):: (\w+)(.*?)(?=^=+$|\Z)", pages, re.S | re.M)
    shown = {}
    for name, text in entries:
        shown.setdefault(name, set()).update(re.findall(r":: (\w+)", text))
    modules = (lt, lt.models, lt.baselines, lt.plots, latentia.sklearn)
    assert {name for module in modules for name in module.__all__} <= set(shown)
    assert {"Diagnosis", "Elpd", "Selection", "Validity"} <= set(shown)
    for cls in {type(lt.load(path)) for path in ROOT.glob("tests/results/format3/*.nc")}:
        public = {name for name in dir(cls) if not name.startswith("_")}
        assert {name for name in public - shown[cls.__name__] if name not in cls.__doc__} == set()


def test_a_docstring_keeps_its_mathematics():
    lines = ["The density of `x_i`:", "    a*b |x|", "for a*b.", "", "Args:", "    x: |x| * 2."]
    docstrings.as_markup(None, "function", "f", None, None, lines)
    assert "\n".join(lines) == (
        "The density of ``x_i``\\ :\n\n::\n\n    a*b |x|\n\nfor a\\*b\\.\n\n"
        "Args:\n    x: \\|x\\| \\* 2\\."
    )


def test_the_readme_has_the_figures_of_the_benchmarks():
    assert readme.README.read_text("utf-8") == readme.updated(), "Run python -m benchmarks.readme"


def test_a_slow_first_call_shows_though_later_calls_win():
    row = "| A job | {} | **4x** | latentia: 2 s first, 0.25 s later<br>The peer: 1 s <!-- a --> |"
    assert readme.speeds(row.format("R")) == {"a": [("A job", "R", 0.5, 4.0)]}
    assert readme.speeds(row.format("latentia at a tenth of the size")) == {}
