"""The manual's code runs, its links lead somewhere, and it names everything public."""

import inspect
import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import latentia as lt
from latentia.cli.arguments import parse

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_every_public_name_and_argument_is_in_the_manual():
    words = set(re.findall(r"\w+", "".join(page.read_text("utf-8") for page in PAGES)))
    public = [
        getattr(module, name)
        for module in (lt, lt.models, lt.baselines, lt.plots)
        for name in module.__all__
    ]
    results = [type(lt.load(path)) for path in (ROOT / "tests" / "results").glob("format*/*.nc")]
    names = {thing.__name__ for thing in public}
    for thing in public + results:
        members = [thing] * (thing in public and not isinstance(thing, type))
        for cls in getattr(thing, "__mro__", ()):
            if cls.__module__.startswith("latentia") and thing is not lt.models.PooledLoadings:
                own = {k: v for k, v in vars(cls).items() if not k.startswith("_")}
                names |= {*own, *inspect.get_annotations(cls)}
                members += filter(inspect.isfunction, own.values())
        names |= {name for member in members for name in inspect.signature(member).parameters}
    assert {name for name in names - words - {"self"} if not name.startswith("_")} == set()
