"""Which of the first rows of cells name the columns, and what the names are."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from latentia.data.files.cells import Cell, any_number, labelled_code, spelling, tidy
from latentia.data.files.options import Options
from latentia.data.files.source import Record
from latentia.errors import DataError

_COLUMNS = 64
_MOST_FURTHER_HEADINGS = 3


class Head:
    """The first rows that are not blank. The arrays cover their first columns, from `left` on."""

    def __init__(self, records: list[Record], options: Options) -> None:
        self.lines = [number for number, _ in records]
        self.rows = [cells for _, cells in records]
        self.left = min(next(j for j, cell in enumerate(row) if cell != "") for row in self.rows)
        width = min(max(map(len, self.rows)) - self.left, _COLUMNS)
        shown = [(row[self.left : self.left + width] + [""] * width)[:width] for row in self.rows]
        self.text = np.array([list(map(spelling, row)) for row in shown], object)
        self.values = np.array([_values(column, options) for column in zip(*shown)]).T
        self.is_number = ~np.isnan(self.values)
        is_gap = np.array([[text in options.gaps for text in row] for row in self.text])
        self.is_word = ~self.is_number & ~is_gap
        late_words = self.is_word & np.logical_or.accumulate(self.is_number)
        self.numeric = np.flatnonzero(self.is_number.sum(axis=0) > late_words.sum(axis=0) / 2)

    def follows(self, i: int) -> bool:
        """Whether row `i` stands right below another."""
        return i > 0 and self.lines[i] == self.lines[i - 1] + 1


def _values(column: Sequence[Cell], options: Options) -> list[float]:
    """NaN where there is no number. `1. Never` is an answer if it recurs, and else a heading."""
    known = {}
    for cell, count in Counter(column).items():
        number = any_number(cell) or (labelled_code(cell) if count > 1 else None)
        known[cell] = number[0] if number else options.answers.get(spelling(cell), np.nan)
    return [known[cell] for cell in column]


def find_header(head: Head, options: Options, place: str) -> tuple[int, bool]:
    """Which row of `head` starts the table, and whether it holds names.

    The header is the row above the numbers that gives their columns the most distinct names. A
    title, export details and a row of group names all give fewer.
    """
    is_number, is_word, numeric = head.is_number, head.is_word, head.numeric
    if not len(numeric):
        filled = (head.text != "").sum(axis=1)
        return int((2 * filled > filled.max()).argmax()), True
    # The first column is where titles go, and it often has no name of its own.
    voters = numeric[numeric > 0] if numeric[-1] > 0 else numeric
    is_data = is_number[:, voters].mean(axis=1) > 0.5
    first_data = int(is_data.argmax()) if is_data.any() else len(is_data)

    best, most = None, 0
    for i in np.flatnonzero(is_word[:first_data].any(axis=1)).tolist():
        names = [head.text[i, j] for j in voters if not is_number[i, j] and head.text[i, j]]
        # Between equals, the one below a blank row: what stood above it was a preamble.
        fresh = i > 0 and not head.follows(i) and not is_number[i - 1, voters].any()
        if len(names) > len(voters) / 2 and len(set(names)) + fresh > most:
            best, most = i, len(set(names))
    if best is not None:
        return best, True

    bare = is_number[:, voters].any(axis=1) & ~is_word[:, numeric].any(axis=1)
    first = min(first_data, int(bare.argmax()) if bare.any() else len(bare) - 1)
    # Rows of gaps above it are data too.
    wordless = ~is_word[:, numeric].any(axis=1) & (head.text[:, voters] != "").any(axis=1)
    while (
        head.follows(first)
        and wordless[first - 1]
        and len(head.rows[first - 1]) == len(head.rows[first])
    ):
        first -= 1
    shown = numeric[is_number[first, numeric]]
    row, below = head.values[first, shown], head.values[first + 1 :, shown]
    with np.errstate(all="ignore"):
        steps, whole = np.diff(row), len(row) > 1 and not np.modf(row)[0].any()
        counts = whole and abs(steps.sum()) == len(steps) and (np.abs(steps) == 1).all()
    rising = len(row) > 1 and bool((steps > 0).all())
    above_fractions = whole and 2 * (np.abs(np.modf(below)[0]) > 0).sum() > below.size
    if counts and above_fractions and (len(row) > 2 or row[0] == 0):
        return first, True  # numbered columns, or years, above measurements
    like_names = rising or counts or above_fractions
    may_name = head.follows(first) and head.text[first - 1, 0][:1] != "#"
    if may_name and not (like_names and len(row) > 2):
        return first - 1, True  # too few names: a refusal is safer than taking them for a title
    if like_names or is_word[first, numeric].any():
        raise DataError(
            f"Cannot tell whether the numbers on {place} {head.lines[first]} are column names or "
            f"data. Pass {options.spell('header', head.lines[first])} for names, or "
            f"{options.spell('header', None)} for data."
        )
    return first, False


def further_headings(head: Head, top: int) -> tuple[list[int], list[int]]:
    """The rows that name the columns with `top`, and the rows of units or questions below it.

    Other rows take part in the names only if `top` alone leaves some repeated or blank.
    """
    has_number = head.is_number.any(axis=1)
    near = np.flatnonzero(has_number[top + 1 : top + 2 + _MOST_FURTHER_HEADINGS])
    if not len(near):
        return [top], []
    data = top + 1 + int(near[0])
    numeric = np.flatnonzero(head.is_number[data])
    # A word that turns up again among the numbers is an answer, such as "refused".
    answers = set(head.text[data:][has_number[data:]][:, numeric].flat)

    def headings(i: int) -> int:
        texts = zip(head.text[i, numeric], head.is_word[i, numeric])
        return sum((is_word or "-" in text) and text not in answers for text, is_word in texts)

    below = [i for i in range(top + 1, data) if headings(i)]
    above: list[int] = []
    for i in range(top - 1, max(top - 1 - _MOST_FURTHER_HEADINGS, -1), -1):
        if has_number[i] or not head.is_word[i, 1:].any() or not head.follows(i + 1):
            break
        above.insert(0, i)
    named = head.is_word[above + below].any(axis=0)
    named[0] = False
    own = [tidy(cell) for cell in head.rows[top][head.left :]] + [""] * _COLUMNS
    repeats = any(own[j] and own.count(own[j]) > 1 for j in numeric)
    if repeats or any(not own[j] and head.text[data, j] for j in np.flatnonzero(named)):
        return [*above, top, *below], []
    # With one column of numbers, the columns of recurring answers in words are asked too.
    worded = [j for j, x in enumerate(head.text[data:].T) if 2 * len(set(x)) < len(x)]

    def is_units(i: int) -> bool:
        strange = sum(head.text[i, j] not in ("", *head.text[data:, j]) for j in worded)
        return headings(i) >= max(2, len(numeric) / 4) or (len(numeric) == 1 and strange > 2)

    return [top], list(filter(is_units, below))


def joined_names(rows: list[list[Cell]], width: int) -> list[str]:
    """One name for each column: the highest heading that is its own, or else all of them."""
    table = [[tidy(cell) for cell in row[:width]] + [""] * (width - len(row)) for row in rows]
    for level in reversed(range(len(table) - 1)):
        # A heading that spans columns is written above the first of them only.
        for j in range(1, width):
            if not table[level][j] and table[level + 1][j]:
                table[level][j] = table[level][j - 1]
    counts = [Counter(row) for row in table]
    return [
        next((part for part, count in zip(parts, counts) if part and count[part] == 1), None)
        or " ".join(filter(None, parts))
        for parts in zip(*table)
    ]


def lacks_corner(records: list[Record]) -> bool:
    """R's write.table puts no cell above the row names."""
    names, *rows = (cells for _, cells in records)
    if len(names) < 2 or len(rows) < 2 or any(len(row) != len(names) + 1 for row in rows):
        return False
    if any(map(any_number, names)) or not any(tidy(row[-1]) for row in rows):
        return False
    labels = [tidy(row[0]) for row in rows]
    if all(label.isdecimal() for label in labels):
        numbers = list(map(float, labels))
        return all(a < b for a, b in pairwise(numbers))
    return len(set(labels)) == len(labels) and not any(map(any_number, labels))
