"""The README's figures, from the table of docs/benchmarks.md.

`python -m benchmarks` writes them after it measures, and `python -m benchmarks.readme` without.
"""

import re
import textwrap
from typing import NamedTuple

from benchmarks.runner import DOCS

README = DOCS.parent / "README.md"
_BLOCK = re.compile(r"(?<=<!-- speed -->\n).*?(?=<!-- end speed -->)", re.DOTALL)
_ROW = re.compile(r"^\| (.*?) \| (.*?) \| (.*?) \| (.*) <!-- (\S+) --> \|$", re.MULTILINE)
_NO_RIVAL = re.compile(r"latentia|`python -c|the rest|$")  # a yardstick that does another job

# The cases that the README shows once they are measured, each by its first row.
HEADLINES = {
    "mcmc-gibbs": "Effective draws a second, 5 factors of 2,500 x 25",
    "mcmc-residual-covariances": "The posterior of a model with residual covariances",
    "gaps": "The posterior of 2,500 x 25 with gaps, beside a point estimate",
    "ordinal-wls": "Five scales of 25 ordinal items, by WLSMV",
    "mediation-ml": "A mediation model by maximum likelihood",
    "mediation-bootstrap": "Its 1,000 bootstrap fits",
    "series-ml": "Two dynamic factors of 8 quarterly series, by maximum likelihood",
    "evidence-hs": "The evidence of 3 factors of 301 x 9",
    "ml-large": "Maximum likelihood, 10 factors of 100,000 x 100",
    "shapes-default-fit": "5 clusters with full covariances, 100,000 x 20",
}


class Speed(NamedTuple):
    """latentia's speed over the peer's. None where that call was not timed."""

    job: str
    peer: str
    first: float | None
    later: float | None

    @property
    def least(self):
        return min(ratio for ratio in (self.first, self.later) if ratio is not None)


def speeds(page):
    """By case, each job that was timed beside another tool."""
    rows, found = _ROW.findall(page), {}
    ratios = {(job, peer): _ratio(speed) for job, peer, speed, _, _ in rows}
    for job, peer, speed, details, case in rows:
        if (ratio := _ratio(speed)) is None or _NO_RIVAL.match(peer):
            continue
        name = re.sub(", (first call|later calls)$", "", job)
        seconds = re.findall(r"(?:latentia|The peer): ([\d.e+]+) s\b", details)
        if job.endswith("later calls"):
            first, later = ratios.get((f"{name}, first call", peer)), ratio
        elif "first call" in job.lower():
            first, later = ratio, ratios.get((f"{name}, later calls", peer))
        elif len(seconds) < 2:
            continue
        elif "later" in details.partition("<br>")[0]:
            first, later = float(seconds[1]) / float(seconds[0]), ratio
        else:
            first, later = (None, ratio) if "same process" in job else (ratio, None)
        found.setdefault(case, []).append(Speed(name, peer, first, later))
    return found


def _ratio(cell):
    if match := re.fullmatch(r"\*\*([\d.,]+)x\*\*", cell):
        return float(match[1].replace(",", ""))
    match = re.fullmatch(r"([\d.]+) times the time", cell)
    return 1 / float(match[1]) if match else None


def _table(rows):
    def cell(ratio):
        return "" if ratio is None else f"{float(f'{ratio:.2g}'):,g}x"

    lines = [f"| {x.job} | {x.peer} | {cell(x.first)} | {cell(x.later)} |" for x in rows]
    return "\n".join(["| Job | Peer | First call | Later calls |", "|---|---|---|---|", *lines])


def _first_answer(page):
    mean, *jobs = (row for row in _ROW.findall(page) if row[-1] == "first")
    seconds = [float(re.search(r"latentia: ([\d.]+) s", row[3])[1]) for row in jobs]
    machine = re.search(r"^Run on (.*?) with ", page, re.MULTILINE)[1]
    text = (
        f"A first posterior takes {min(seconds):.1f} to {max(seconds):.1f} seconds, over "
        f"{len(jobs)} textbook jobs on {machine}. That is the whole process, from `python` to the "
        f"printed result. On average it takes {mean[2].split()[0]} times as long as importing "
        "NumPyro."
    )
    return textwrap.fill(text, 120)


def _beside_fastest(rows):
    """A case's first job, beside the fastest of that job's peers."""
    return min((row for row in rows if row.job == rows[0].job), key=lambda row: row.least)


def figures(page):
    """The README's text between its marks. It shows the worst row of each case that a peer wins."""
    by_case = speeds(page)
    headlines = [
        _beside_fastest(by_case[case])._replace(job=job)
        for case, job in HEADLINES.items()
        if case in by_case
    ]
    worst = [min(rows, key=lambda row: row.least) for rows in by_case.values()]
    slower = sorted((row for row in worst if row.least < 1), key=lambda row: row.least)
    parts = [
        _first_answer(page),
        "The tables give latentia's speed over a peer's, in one run. 10x is ten times as fast.",
        _table(headlines),
        "latentia is slower than its peer at these jobs.",
        _table(slower),
    ]
    return "\n" + "\n\n".join(parts) + "\n\n"


def updated():
    text = figures((DOCS / "benchmarks.md").read_text("utf-8"))
    return _BLOCK.sub(lambda _: text, README.read_text("utf-8"))


def rewrite():
    README.write_text(updated(), "utf-8")


if __name__ == "__main__":
    rewrite()
