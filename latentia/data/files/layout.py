"""Find the table in rows of cells as people lay them out, in a text file or on a sheet."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from latentia.data.files.cells import Cell, any_number, is_missing, spelling, tidy
from latentia.data.files.options import Options, as_list
from latentia.data.files.source import Block, Blocks, Source
from latentia.errors import DataError, counted, listing

Record = tuple[int, list[Cell]]  # a line or row number, from 1, and its cells

_HEAD_ROWS = 200
_HEAD_COLUMNS = 64
_MOST_FURTHER_HEADINGS = 3


@dataclass(frozen=True)
class Layout:
    names: list[str]
    top: int  # where the table starts, with its header if it has one
    start: int  # where its first data row is
    skipped: set[int]
    notes: tuple[str, ...]
    separator: str | None  # a sheet has none
    options: Options

    def source(self, blocks: Blocks, n_rows: int) -> Source:
        place, separator = _place(self.separator), self.separator
        return Source(
            self.names,
            blocks,
            n_rows,
            place,
            separator,
            has_lines=True,
            streams=bool(separator),
            notes=self.notes,
        )

    def block(self, records: Iterable[Record], positions: Sequence[int]) -> Iterator[Block]:
        """The data rows among `records` as one block, or nothing if there are none."""
        width = len(self.names)
        if batch := list(_filled(records, self.start, self.skipped)):
            rows = [row if len(row) == width else self._fitted(n, row) for n, row in batch]
            columns = list(zip(*rows))
            yield Block([number for number, _ in batch], {j: columns[j] for j in positions})

    def _fitted(self, number: int, cells: list[Cell]) -> list[Cell]:
        width, place, spell = len(self.names), _place(self.separator), self.options.spell
        # In text, a short row may have lost any of its cells, and the rest would slide left.
        short = len(cells) < width and self.separator and not self.options.matrix
        if short or _extent(cells) > width:
            other = (
                f" If {self.separator!r} is not the separator, give it: {spell('separator', ';')}"
            )
            raise DataError(
                f"{place.capitalize()} {number} has {counted(len(cells), 'cell')}, but the table "
                f"that starts on {place} {self.top} has {width}. Correct it, or leave it out with "
                f"{spell('skip', [number])}.{other if self.separator else ''}"
            )
        return cells[:width] + [""] * (width - len(cells))


def find_layout(records: Iterable[Record], options: Options, separator: str | None) -> Layout:
    place, skipped = _place(separator), set(as_list(options.skip))
    given = options.header if isinstance(options.header, int) else 0
    head = list(islice(_filled(records, given, skipped), _HEAD_ROWS))
    if given and (not head or head[0][0] != given):
        raise DataError(f"There is nothing on {place} {given}, so it cannot be the header.")
    if not head:
        raise DataError("There is no table: the file is empty.")
    if separator and options.header is not None and _lacks_corner(head):
        head[0] = (head[0][0], ["", *head[0][1]])

    notes = []
    first, named = 0, bool(given)
    if options.header == "auto":
        first, named = _find_header(head, options, place)
        if not named:
            notes.append(
                f"Found no column names, so {place} {head[first][0]} is read as data. Pass "
                f"{options.spell('header', None)} to confirm that, or "
                f"{options.spell('header', head[first][0])} if it holds the names."
            )
    top, top_cells = head[first]
    body = head[first + named :]
    if named and (units := _further_headings(body)):
        skipped.update(units)
        body = [record for record in body if record[0] not in units]
        notes.append(
            f"{place.capitalize()} {listing(units)}, below the header, holds units or notes and "
            "no number, so it is left out."
        )
    if not body:
        raise DataError(f"There are no rows below the header on {place} {top}.")

    if separator == " " and top_cells[0] == "#" and len(top_cells) > len(body[0][1]):
        top_cells = top_cells[1:]  # as numpy.savetxt writes a header
    width = max(_extent(top_cells), *(_extent(cells) for _, cells in body))
    if separator and (named or not options.matrix):
        width = min(width, len(top_cells))
    if named:
        names = [tidy(cell) for cell in top_cells[:width]] + [""] * (width - len(top_cells))
    else:
        names = [f"V{position + 1}" for position in range(width)]
    return Layout(names, top, body[0][0], skipped, tuple(notes), separator, options)


def _place(separator: str | None) -> str:
    return "line" if separator else "row"


def _filled(records: Iterable[Record], start: int, skipped: Container[int]) -> Iterator[Record]:
    return (
        (n, cells) for n, cells in records if n >= start and n not in skipped and _extent(cells)
    )


def _extent(cells: list[Cell]) -> int:
    """How many cells there are up to the last one that is not blank."""
    count = len(cells)
    while count and isinstance(last := cells[count - 1], str) and not last.strip(" \t\xa0\0\x1a"):
        count -= 1
    return count


def _lacks_corner(head: list[Record]) -> bool:
    """R's write.table puts no cell above the row names."""
    names, *rows = (cells for _, cells in head)
    if len(names) < 2 or len(rows) < 2 or any(len(row) != len(names) + 1 for row in rows):
        return False
    if any(map(any_number, names)) or all(_extent(row) < len(row) for row in rows):
        return False
    labels = [tidy(row[0]) for row in rows]
    if all(label.isdecimal() for label in labels):
        return bool((np.diff([float(label) for label in labels]) > 0).all())
    return len(set(labels)) == len(labels) and not any(map(any_number, labels))


def _further_headings(body: list[Record]) -> list[int]:
    """Rows of units, questions or rules between the names and the first numbers."""

    def is_heading(cell: Cell) -> bool:
        return "-" in spelling(cell) or not is_missing(cell)

    for count, (_, cells) in enumerate(body[: _MOST_FURTHER_HEADINGS + 1]):
        if numeric := [j for j, cell in enumerate(cells[:_HEAD_COLUMNS]) if any_number(cell)]:
            return [
                number
                for number, above in body[:count]
                if sum(is_heading(above[j]) for j in numeric if j < len(above))
                >= max(2, len(numeric) / 4)
            ]
    return []


def _find_header(head: list[Record], options: Options, place: str) -> tuple[int, bool]:
    """Which row of `head` starts the table, and whether it holds names.

    The header is the row above the numbers that gives their columns the most distinct names. A
    title, export details and a row of group names all give fewer.
    """
    start = min(next(j for j, cell in enumerate(cells) if cell != "") for _, cells in head)
    width = min(max(len(cells) for _, cells in head) - start, _HEAD_COLUMNS)
    rows = [(cells[start:] + [""] * width)[:width] for _, cells in head]
    values = np.array([[(any_number(cell) or [np.nan])[0] for cell in row] for row in rows])
    is_number = ~np.isnan(values)
    is_word = ~is_number & ~np.array([[is_missing(cell) for cell in row] for row in rows])
    late_words = is_word & np.logical_or.accumulate(is_number)
    numeric = np.flatnonzero(is_number.sum(axis=0) > late_words.sum(axis=0) / 2)
    if not len(numeric):
        return 0, True
    # The first column is where titles go, and it often has no name of its own.
    voters = numeric[numeric > 0] if numeric[-1] > 0 else numeric
    is_data = is_number[:, voters].mean(axis=1) > 0.5
    first_data = int(is_data.argmax()) if is_data.any() else len(rows)

    best, most = None, 0
    for i in np.flatnonzero(is_word[:first_data].any(axis=1)):
        names = [tidy(rows[i][j]) for j in voters if not is_number[i, j] and tidy(rows[i][j])]
        # Between equals, the one below a blank row: what stood above it was a preamble.
        fresh = i > 0 and head[i][0] > head[i - 1][0] + 1 and not is_number[i - 1, voters].any()
        if len(names) > len(voters) / 2 and len(set(names)) + fresh > most:
            best, most = int(i), len(set(names))
    if best is not None:
        return best, True

    bare = is_number[:, voters].any(axis=1) & ~is_word[:, numeric].any(axis=1)
    first = min(first_data, int(bare.argmax()) if bare.any() else len(rows) - 1)
    shown = numeric[is_number[first, numeric]]
    row, below = values[first, shown], values[first + 1 :, shown]
    steps, whole = np.diff(row), len(row) > 1 and not np.modf(row)[0].any()
    rising = len(row) > 1 and bool((steps > 0).all())
    counts = whole and abs(steps.sum()) == len(steps) and (np.abs(steps) == 1).all()
    above_fractions = whole and 2 * (np.abs(np.modf(below)[0]) > 0).sum() > below.size
    if counts and above_fractions and (len(row) > 2 or row[0] == 0):
        return first, True  # numbered columns, or years, above measurements
    like_names = rising or counts or above_fractions
    attached = first > 0 and head[first][0] == head[first - 1][0] + 1
    if attached and not (like_names and len(row) > 2) and tidy(rows[first - 1][0])[:1] != "#":
        return first - 1, True  # too few names: a refusal is safer than taking them for a title
    if like_names or is_word[first, numeric].any():
        raise DataError(
            f"Cannot tell whether the numbers on {place} {head[first][0]} are column names or "
            f"data. Pass {options.spell('header', head[first][0])} for names, or "
            f"{options.spell('header', None)} for data."
        )
    return first, False
