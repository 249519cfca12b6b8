"""What a check finds, as a value. Verdicts read its fields, and people its sentence."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from latentia.errors import warn

Area = Literal["data", "sampling", "identification", "fit"]
Severity = Literal["note", "warning", "failure"]


@dataclass(frozen=True)
class Finding:
    """One thing to know about a result.

    `code` names the kind of finding and does not change between releases; `text` may. The `area`
    "sampling" covers every engine, optimisers too. A note only informs, a warning is also raised,
    and a failure also fails a verdict. `subjects` are the columns, factors, clusters or rows
    concerned.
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


def without_rows(found: Finding) -> Finding:
    """A finding that names rows has a code that ends in `_rows`. It keeps only their count."""
    if not (found.code.endswith("_rows") and found.subjects):
        return found
    kind, count = found.code.replace("_", " "), len(found.subjects)
    text = f"The data had {kind} ({count:,}). They are not named: the fit was saved without rows."
    return replace(found, subjects=(), text=text)


def texts(findings: Iterable[Finding], *severities: Severity) -> list[str]:
    """The sentences of those severities, each once."""
    return list(dict.fromkeys(found.text for found in findings if found.severity in severities))


class Checked:
    """A base for dataclasses that have the field `findings`."""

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
