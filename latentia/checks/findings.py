"""What a check finds, as a value. Verdicts read its fields, and people its sentence."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import pandas as pd

from latentia.errors import listing, warn

Area = Literal["data", "sampling", "identification", "fit"]
Severity = Literal["note", "warning", "failure"]

_BY_NUMBER = " Rows are given by their position, counted from 0."
# Rows named by a finding that has no subjects: one that quotes another, or one of format 1.
_QUOTED_ROWS = re.compile(
    r"(?:(?<=Row )|(?<=Rows )).+?(?= dominates? this | lies so far | has no affinity )"
    r"|(?<=\(first, row ).+?(?=\)\. Remove such rows)"
    r"|(?<=Pareto k above \d\.\d\d )\(.+?\)(?=\. Look at them)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Finding:
    """One thing to know about a result.

    Args:
        code: the kind of finding, such as "heywood". It does not change between releases.
        area: "data", "sampling" (of any engine, optimisers too), "identification" or "fit".
        severity: a "note" only informs. A "warning" is also raised as a `LatentiaWarning`. A
            "failure" is raised too, and fails a verdict.
        subjects: the columns, factors, clusters, parameters or rows concerned.
        text: the sentence, which may change between releases.
    """

    code: str
    area: Area
    severity: Severity
    subjects: tuple[Hashable, ...]
    text: str


def note(code: str, area: Area, text: str, subjects: Iterable[Hashable] = ()) -> Finding:
    return Finding(code, area, "note", tuple(subjects), text)


def warning(code: str, area: Area, text: str, subjects: Iterable[Hashable] = ()) -> Finding:
    return Finding(code, area, "warning", tuple(subjects), text)


def failure(code: str, area: Area, text: str, subjects: Iterable[Hashable] = ()) -> Finding:
    return Finding(code, area, "failure", tuple(subjects), text)


def by_number(findings: Iterable[Finding], numbers: pd.Series | None) -> list[Finding]:
    """With no row's label. `numbers` holds each row's position under its label, if it is known.

    A finding that names rows has them as its subjects, lists them after "row" or "rows" in its
    text, and has a code that ends in `_rows`, or is `counts_collapsed`.
    """
    return [_by_number(found, numbers) for found in findings]


def by_label(findings: Iterable[Finding], numbers: pd.Series) -> list[Finding]:
    """The inverse of `by_number`."""
    return [_by_label(found, numbers) for found in findings]


def _by_number(found: Finding, numbers: pd.Series | None) -> Finding:
    if found.text.endswith(_BY_NUMBER):
        return found
    if not (found.subjects and (found.code.endswith("_rows") or found.code == "counts_collapsed")):
        return replace(found, text=_QUOTED_ROWS.sub("(not named)", found.text))
    if numbers is not None:
        named = numbers[numbers.index.isin(found.subjects)]
        # A label that several rows share does not say which of them is meant.
        if named.index.is_unique and set(found.subjects) == set(named.index):
            places = dict(zip(named.index, named.tolist()))
            if numbered := _renamed(found, [places[label] for label in found.subjects]):
                return replace(numbered, text=numbered.text + _BY_NUMBER)
    unnamed = _renamed(found, [f"({len(found.subjects):,}, not named)"], quoted=False)
    text = unnamed.text if unnamed else f"The data had {found.code.replace('_', ' ')}."
    return replace(found, subjects=(), text=text)


def _by_label(found: Finding, numbers: pd.Series) -> Finding:
    if not found.text.endswith(_BY_NUMBER):
        return found
    places = pd.Index(numbers.to_numpy()).get_indexer(np.array(found.subjects))
    if (places < 0).any():
        return found
    plain = replace(found, text=found.text.removesuffix(_BY_NUMBER))
    return _renamed(plain, list(numbers.index[places])) or found


def _renamed(found: Finding, rows: list[Hashable], quoted: bool = True) -> Finding | None:
    """With `rows` for its subjects, in its text too. None if the text does not list them."""
    listed = listing(rows) if quoted else ", ".join(map(str, rows))
    pattern = rf"(\b[Rr]ows? ){re.escape(listing(found.subjects))}"
    text, count = re.subn(pattern, lambda match: match[1] + listed, found.text, count=1)
    return replace(found, subjects=tuple(rows), text=text) if count else None


def texts(findings: Iterable[Finding], *severities: Severity) -> list[str]:
    """The sentences of those severities, each once."""
    return list(dict.fromkeys(found.text for found in findings if found.severity in severities))


class Checked:
    """A base for dataclasses that have the field `findings`.

    Attributes:
        findings: a list of `lt.Finding`: what to know before relying on the result.
    """

    findings: list[Finding]

    @property
    def warnings(self) -> list[str]:
        """The sentence of each finding that is more than a note."""
        return texts(self.findings, "warning", "failure")


Outcome = TypeVar("Outcome", bound=Checked)


def announced(result: Outcome) -> Outcome:
    """Raise a result's warnings; the last step of every public fit."""
    for message in result.warnings:
        warn(message)
    return result


def in_group(finding: Finding, label: Hashable) -> Finding:
    """The same finding, said of one group."""
    text = f"In group {label}: {finding.text}"
    return replace(finding, text=text, subjects=(*finding.subjects, label))
