"""Where the table lies in a grid of cells, and its rows as blocks."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

import numpy as np

from latentia.data.files.cells import Cell, any_number, labelled_code, spelling, tidy
from latentia.data.files.header import (
    Head,
    find_header,
    further_headings,
    joined_names,
    lacks_corner,
)
from latentia.data.files.options import Options
from latentia.data.files.source import Block, Body, Grid, Record, Request, Source
from latentia.errors import DataError, counted, listing

_HEAD_ROWS = 200
_MOST_LABELS = 3
_MOST_ROWS_BETWEEN_TABLES = 20


def table_in(grid: Grid, options: Options) -> Source:
    layout = _Layout(grid, options)
    return Source(
        layout.names,
        layout.blocks,
        grid.n_rows,
        grid.place,
        grid.separator,
        top=layout.top,
        streams=bool(grid.separator),
        notes=layout.notes,
    )


def filled_records(grid: Grid, options: Options) -> Iterator[Record]:
    """The rows that hold anything, from the header on if the user gave it."""
    start, skipped = min(options.header_lines, default=0), options.skipped
    found = ((n, row) for n, row in grid.records() if n >= start and n not in skipped)
    filled = (record for record in found if _extent(record[1]))
    head = list(islice(filled, _HEAD_ROWS))
    for line in set(options.header_lines).difference(dict(head)):
        raise DataError(f"There is nothing on {grid.place} {line}, so it cannot be the header.")
    if not head:
        raise DataError("There is no table: the file is empty.")
    yield from head
    yield from filled


class _Layout:
    def __init__(self, grid: Grid, options: Options) -> None:
        self._grid, self._options, place = grid, options, grid.place
        self.notes: list[str] = []
        records = list(islice(filled_records(grid, options), _HEAD_ROWS))
        if grid.separator and options.header is not None and lacks_corner(records):
            records[0] = (records[0][0], ["", *records[0][1]])
        if grid.separator and _is_triangle(records):
            raise DataError(f"The lines form a triangle. {options.matrix_advice}")
        head = Head(records, options)

        first, named = 0, options.header is not None
        if named and not options.header_lines:
            first, named = find_header(head, options, place)
            if not named:
                self.notes.append(
                    f"Found no column names, so {place} {head.lines[first]} is read as data. Pass "
                    f"{options.spell('header', None)} to confirm that, or "
                    f"{options.spell('header', head.lines[first])} if it holds the names."
                )
        headings, units = further_headings(head, first) if named else ([], [])
        if len(options.header_lines) > 1:
            headings, units = [head.lines.index(line) for line in options.header_lines], []
        if units:
            self.notes.append(
                f"{place.capitalize()} {listing(head.lines[i] for i in units)}, below the header, "
                "holds units or notes and no number, so it is left out."
            )
        self.top = head.lines[min(headings, default=first)]
        if not options.header_lines:
            self._note_table_above(head, min(headings, default=first))
        body = [i for i in range(first, len(records)) if i not in headings and i not in units]
        names = [head.rows[i] for i in headings]
        if not body:
            raise DataError(
                " ".join(
                    [
                        f"There are no rows below the header on {place} {self.top}.",
                        *grid.remarks(range(self.top + 1, grid.n_rows + 1)),
                    ]
                )
            )

        if grid.separator == " " and names and names[0][0] == "#":
            names[0] = names[0][len(names[0]) > len(head.rows[body[0]]) :]  # by numpy.savetxt
        width = max(map(_extent, [*names, *(head.rows[i] for i in body)]))
        if grid.separator:
            width = min(width, max(map(len, names or [head.rows[first]])))
        self.names = joined_names(names, width) if named else [f"V{j + 1}" for j in range(width)]
        grouped = head.follows(first) and head.is_word[first - 1, 1:].any()
        if named and len(body) > 1 and (len(headings) > 1 or units or grouped):
            self._take_index_names(head, body, certain=len(headings) > 1)

        self._header = [list(map(tidy, row[:width])) for row in names[-1:]]
        skipped = options.skipped.union(head.lines[i] for i in [*headings, *units])
        self._body = Body(head.lines[body[0]], width, skipped)
        if not grid.separator:
            self.notes += grid.remarks(set(range(self._body.start, grid.n_rows + 1)) - skipped)

    def _note_table_above(self, head: Head, top: int) -> None:
        """A much narrower table passes for a preamble, so say that it was passed over."""
        rows = np.flatnonzero(head.is_number[:top].sum(axis=1) > 1).tolist()
        if len(rows) > 1:
            place, spell = self._grid.place, self._options.spell
            start = head.lines[rows[0] - head.follows(rows[0])]
            self.notes.append(
                f"A narrower table starts on {place} {start}, and the one on {place} {self.top} is "
                f"read. Pass {spell('header', self.top)} to confirm that, or "
                f"{spell('header', start)} for the other."
            )

    def _take_index_names(self, head: Head, body: list[int], certain: bool) -> None:
        """Below a header of several lines, pandas gives the row labels' names a line of theirs."""
        row, later = head.rows[body[0]], head.rows[body[1]]
        count = _extent(row)
        if head.is_number[body[0]].any() or not head.is_word[body[0]].any():
            return
        if count > head.left + _MOST_LABELS or count >= len(self.names):
            return
        has_digits = [
            any(map(str.isdigit, tidy(cells[count - 1 : count]))) for cells in (row, later)
        ]
        if not all(has_digits) and (certain or not self.names[count - 1] or has_digits[1]):
            self.names[:count] = map(tidy, row[:count])
            del body[0]

    def blocks(self, request: Request) -> Iterator[Block]:
        held: list[Record] = []
        for batch in self._grid.batches(self._body, request):
            if isinstance(batch, Block):
                yield from self._block(held, request)
                yield batch
                held = []
                continue
            records = held + [record for record in batch if record[0] not in self._body.skipped]
            if (end := self._end_of_table(records)) is not None:
                yield from self._block(records[:end], request)
                return
            end = self._start_of_words(records, len(records))
            yield from self._block(records[:end], request)
            held = records[end:]
        yield from self._block(self._without_closing_lines(held), request)

    def _block(self, records: Iterable[Record], request: Request) -> Iterator[Block]:
        """The rows that are not blank as one block, or nothing if there are none."""
        width = self._body.width
        if batch := [record for record in records if _extent(record[1])]:
            rows = [row if len(row) == width else self._fitted(n, row) for n, row in batch]
            columns = list(zip(*rows))
            yield Block([number for number, _ in batch], {j: columns[j] for j in request.positions})

    def _fitted(self, number: int, cells: list[Cell]) -> list[Cell]:
        width, place, separator = self._body.width, self._grid.place, self._grid.separator
        # In text, a short row may have lost any of its cells, and the rest would slide left.
        if (len(cells) < width and separator) or _extent(cells) > width:
            spell = self._options.spell
            other = f" If {separator!r} is not the separator, give it: {spell('separator', ';')}"
            raise DataError(
                f"{place.capitalize()} {number} has {counted(len(cells), 'cell')}, but the table "
                f"that starts on {place} {self.top} has {width}. Correct it, or leave it out with "
                f"{spell('skip', [number])}.{other if separator else ''}"
            )
        return cells[:width] + [""] * (width - len(cells))

    def _end_of_table(self, records: list[Record]) -> int | None:
        """Another table starts with a blank line or a caption, then a header, then numbers."""
        stop = 0
        for i, (_, cells) in enumerate(records):
            if i < stop or not self._is_break(cells) or self._has_number(cells):
                continue
            for stop in range(i + 1, len(records)):
                if self._has_number(records[stop][1]):
                    break
            else:
                return None
            below = records[stop][1]
            for number, above in reversed(records[i + 1 : stop + 1]):
                if self._names(above, below) or [list(map(tidy, above))] == self._header:
                    place, spell = self._grid.place, self._options.spell
                    self.notes.append(
                        f"A second table starts on {place} {number}, and only the first is read. "
                        f"To read that one instead, pass {spell('header', number)}."
                    )
                    return self._start_of_words(records, i)
        return None

    def _names(self, above: list[Cell], below: list[Cell]) -> bool:
        """Whether `above` gives most of the numbers in `below` a name of their own."""
        tops = [spelling(top) for top, cell in zip(above, below) if self._has_number([cell])]
        names = set(tops) - self._options.gaps
        many = len(names) > max(1, len(tops) / 2) and _extent(above) >= _extent(below)
        return many and not self._has_number(above)

    def _start_of_words(self, records: list[Record], end: int) -> int:
        """Where the rows of no numbers before `end` begin, from their first break on."""
        start = end
        for i in range(end - 1, max(end - 1 - _MOST_ROWS_BETWEEN_TABLES, -1), -1):
            if self._has_number(records[i][1]):
                break
            start = i if self._is_break(records[i][1]) else start
        return start

    def _without_closing_lines(self, last: list[Record]) -> list[Record]:
        """Words that a blank line sets apart from the end of the table are not part of it."""
        end = next((i for i, (_, cells) in enumerate(last) if not _extent(cells)), len(last))
        closing = [(number, cells) for number, cells in last[end:] if _extent(cells)]
        if self._body.width < 2 or not all(self._is_break(cells) for _, cells in closing):
            return last
        if closing:
            self.notes.append(
                f"{self._grid.place.capitalize()} {listing(number for number, _ in closing)}, "
                "below the table, holds no number, so it is left out."
            )
        return last[:end]

    def _is_break(self, cells: list[Cell]) -> bool:
        """A blank line, or one that has the shape of a caption."""
        short = bool(self._grid.separator) and len(cells) < self._body.width
        return short or len(cells) - cells.count("") < 2

    def _has_number(self, cells: list[Cell]) -> bool:
        answers = self._options.answers
        return any(
            any_number(x) or spelling(x) in answers or labelled_code(x) for x in cells if x != ""
        )


def _extent(cells: list[Cell]) -> int:
    """How many cells there are up to the last one that is not blank."""
    count = len(cells)
    while count and isinstance(last := cells[count - 1], str) and not last.strip(" \t\xa0\x1a"):
        count -= 1
    return count


def _is_triangle(records: list[Record]) -> bool:
    """Whether nearly all lines are one cell longer than the last, or one shorter."""
    steps = [len(b) - len(a) for (_, a), (_, b) in pairwise(records)]
    return max(steps.count(1), steps.count(-1)) >= max(2, 0.6 * len(steps)) and len(records) > 3
