"""Run named cases, and keep their rows in the table of a docs page."""

import argparse
import fcntl
import fnmatch
import re
import sys
import time
import traceback
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
_TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end table -->)", re.DOTALL)
_CASE = re.compile(r"<!-- (\S+) --> \|$")


def main(sections, page, headings, cells, footer):
    """`sections` hold the cases by title, and `cells` gives what the page shows of a row.

    Each row is tagged with its case, so running some cases leaves the others' rows alone.
    """
    cases = {name: case for own in sections.values() for name, case in own.items()}
    parser = argparse.ArgumentParser(
        description=f"Run cases and rewrite their rows in docs/{page}."
    )
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"any of {', '.join(cases)}")
    patterns = parser.parse_args().patterns
    chosen = [name for name in cases if any(fnmatch.fnmatch(name, each) for each in patterns)]
    if not chosen:
        parser.error("no case has such a name")
    failed = []
    for name in chosen:
        began = time.perf_counter()
        try:
            rows = cases[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        seconds = f"{name}: {time.perf_counter() - began:.0f} s"
        print(*(_line(row, name) for row in rows), seconds, sep="\n", flush=True)
        lines = [_line(cells(row), name) for row in rows]
        _rewrite(DOCS / page, sections, name, lines, headings, footer())
    if failed:
        sys.exit(f"These cases did not run: {', '.join(failed)}")


def _line(row, name):
    def cell(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        if value is None or isinstance(value, str):
            return (value or "").replace("|", r"\|")
        return "yes" if value else "**no**"

    return f"| {' | '.join(map(cell, row))} <!-- {name} --> |"


def _rewrite(path, sections, name, lines, headings, footer):
    with path.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        text = file.read()
        rows = {case: [] for own in sections.values() for case in own}
        for line in _TABLE.search(text)[0].splitlines():
            if (tag := _CASE.search(line)) and tag[1] in rows:
                rows[tag[1]].append(line)
        rows[name] = lines
        head = [f"| {' | '.join(headings)} |", "| --- " * len(headings) + "|"]
        body = []
        for title, own in sections.items():
            body += [f"## {title}", "", *head, *(line for case in own for line in rows[case]), ""]
        table = "\n".join(["", *body, footer, "", ""])
        file.seek(0)
        file.write(_TABLE.sub(lambda _: table, text))
        file.truncate()
