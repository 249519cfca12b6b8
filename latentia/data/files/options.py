"""What a user can say about a file, and how messages tell them to say it."""

import codecs
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from latentia.data.files.cells import tidy
from latentia.errors import DataError, check_choice, check_count, listing

_FORMAT_OPTIONS = ("separator", "encoding", "header", "skip", "sheet")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `read_table`, and two that only the command line sets."""

    columns: Any = None
    row_labels: Any = None
    missing: Any = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | str | None = "auto"
    skip: Any = None
    sheet: str | int | None = None

    # The file is a covariance matrix: its rows may stop at the diagonal, and none is a total.
    matrix: bool = False
    # Messages spell options as flags, and rows without labels are known by their line.
    command_line: bool = False

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        separator = self.separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
        if self.encoding is not None:
            try:
                codecs.decode(b"", self.encoding)
                "".encode(self.encoding)
            except (LookupError, TypeError):
                raise ValueError(
                    f"There is no text encoding {self.encoding!r}. Try 'utf-8' or 'cp1252'."
                ) from None
        if self.header not in ("auto", None):
            check_count("header (a line, counted from 1)", self.header)
        for line in as_list(self.skip):
            check_count("skip (a line, counted from 1)", line)
        if self.columns is not None and not as_list(self.columns):
            raise ValueError("columns must name at least one column.")

    def spell(self, name: str, value: Any) -> str:
        """An option as this user would type it: `decimal=','` or `--decimal ,`."""
        if not self.command_line:
            return f"{name}={value!r}"
        words = ["none"] if value is None else [str(item) for item in as_list(value)]
        flag = f"--{name.replace('_', '-')}"
        return f"{flag}{'=' if words[0].startswith('-') else ' '}{shlex.quote(','.join(words))}"

    def allow_only(self, names: Iterable[str], kind: str) -> None:
        for name in _FORMAT_OPTIONS:
            if name not in names and getattr(self, name) != getattr(Options, name):
                given = self.spell(name, getattr(self, name))
                raise ValueError(f"{given} does not apply to {kind}. Leave it out.")

    def missing_codes(self, names: Sequence[str]) -> list[list[Any]]:
        """The user's codes for each column. In a mapping, the key None means every column."""
        given = self.missing if isinstance(self.missing, Mapping) else {None: self.missing}
        codes = [as_list(given.get(None)) for _ in names]
        for name, own in given.items():
            for position in [] if name is None else find_columns(name, names):
                codes[position] += as_list(own)
        return codes


def as_list(value: Any) -> list[Any]:
    """None, one value or several, as a new list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def find_columns(wanted: Any, names: Sequence[str]) -> list[int]:
    """Positions of the wanted names, in any letter case; `first:last` is a run of columns."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        folded.setdefault(name.casefold(), []).append(position)

    def matches(name: str) -> list[int]:
        return exact.get(name) or folded.get(name.casefold(), [])

    def one(name: str) -> int:
        found = matches(name)
        if len(found) > 1:
            raise DataError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        if not found:
            close = get_close_matches(name, names, 1)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            raise DataError(f"There is no column {name!r} among {listing(names, 12)}.{guess}")
        return found[0]

    positions: list[int] = []
    for name in map(tidy, as_list(wanted)):
        if ":" in name and not matches(name):
            first, last = sorted(one(end.strip()) for end in name.split(":", 1))
            positions += range(first, last + 1)
        else:
            positions.append(one(name))
    return list(dict.fromkeys(positions))
