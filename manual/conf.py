"""Sphinx's settings for `make manual`. The pages stay plain Markdown, to be read anywhere."""

import re
import shutil
import sys
from pathlib import Path

import latentia

DOCS = Path(__file__).resolve().parents[1] / "docs"
GENERATED = DOCS / "generated"
BESIDE_DOCS = ("CHANGELOG.md", "CONTRIBUTING.md")
sys.path.insert(0, str(DOCS.parent))

from manual import docstrings, reference  # noqa: E402

project = html_title = "latentia"
release = latentia.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
smartquotes = False  # a prime, as in L', is no quotation mark
default_role = "literal"
highlight_language = "none"

add_module_names = False
autodoc_typehints = "none"
napoleon_numpy_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = html_show_sphinx = html_copy_source = html_use_index = False
html_static_path = ["style.css"]
html_css_files = ["style.css"]


def write_generated_pages(app):
    remove_generated_pages(app, None)
    GENERATED.mkdir()
    for name, text in reference.pages().items():
        (GENERATED / f"{name}.rst").write_text(text, "utf-8")
    for name in BESIDE_DOCS:
        text = (DOCS.parent / name).read_text("utf-8")
        (GENERATED / name).write_text(text.replace("](docs/", "](../"), "utf-8")


def remove_generated_pages(app, error):
    shutil.rmtree(GENERATED, ignore_errors=True)


def add_navigation(app, page, source):
    """Each part of index.md lists its pages, so those lists are the site's navigation."""
    for name in BESIDE_DOCS:
        source[0] = source[0].replace(f"](../{name}", f"](generated/{name}")
    if page == "api":
        sections = "\n".join(f"generated/{name}" for name in reference.sections())
        contents = f"```{{toctree}}\n:maxdepth: 1\n{sections}\n```"
        source[0] = source[0].replace("<!-- generated pages -->", contents)
    if page == "index":
        for caption, part in re.findall(r"^##+ ([^\n]*)\n(.*?)(?=^#|\Z)", source[0], re.M | re.S):
            if links := re.findall(r"^- \[([^]]*)\]\(([^)#]*)\.md\)", part, re.M):
                entries = "\n".join(f"{title} <{target}>" for title, target in links)
                source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}\n```\n"


def setup(app):
    app.connect("builder-inited", write_generated_pages)
    app.connect("build-finished", remove_generated_pages)
    app.connect("source-read", add_navigation)
    # Before napoleon, whose priority is 500.
    app.connect("autodoc-process-docstring", docstrings.as_markup, priority=400)
    app.connect("autodoc-process-signature", docstrings.with_result)
