"""Find the table in rows of cells as people lay them out, in a text file or on a sheet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from latentia.data.files.cells import Cell, any_number, is_missing, spelling, tidy
from latentia.data.files.options import Options, as_list
from latentia.data.files.source import Block, Source
from latentia.errors import DataError, counted, listing

Record = tuple[int, list[Cell]]  # a line or row number, from 1, and its cells

# As Python strings, a block takes about 30 MB.
BLOCK_CELLS = 2**19
_FEWEST_BLOCK_ROWS = 64
_HEAD_ROWS = 200
_HEAD_COLUMNS = 64
_MOST_FURTHER_HEADINGS = 3


def grid_source(
    records: Callable[[], Iterable[Record]], n_rows: int, options: Options, separator: str | None
) -> Source:
    """`records` starts a new pass over all rows. A sheet has no `separator`."""
    place = "line" if separator else "row"
    skipped = set(as_list(options.skip))

    def filled(after: int) -> Iterator[Record]:
        for number, cells in records():
            if number > after and number not in skipped and _extent(cells):
                yield number, cells

    given = options.header if isinstance(options.header, int) else 0
    head = list(islice(filled(given - 1), _HEAD_ROWS))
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
    if named and (units := _further_headings(head[first + 1 :])):
        skipped.update(units)
        head = [record for record in head if record[0] not in units]
        notes.append(
            f"{place.capitalize()} {listing(units)}, below the header, holds units or notes and "
            "no number, so it is left out."
        )
    if named and first + 1 == len(head):
        raise DataError(f"There are no rows below the header on {place} {top}.")
    width = max(_extent(cells) for _, cells in head[first:])
    if separator and not (options.matrix and not named):
        width = min(width, len(top_cells))
    if named:
        names = [tidy(cell) for cell in top_cells[:width]] + [""] * (width - len(top_cells))
    else:
        names = [f"V{position + 1}" for position in range(width)]

    def fitted(number: int, cells: list[Cell]) -> list[Cell]:
        # In text, a short row may have lost any of its cells, and the rest would slide left.
        short = len(cells) < width and separator and not options.matrix
        if short or _extent(cells) > width:
            choose = f"give the right one, as with {options.spell('separator', ';')}"
            raise DataError(
                f"{place.capitalize()} {number} has {counted(len(cells), 'cell')}, but the table "
                f"that starts on {place} {top} has {width}. Correct it, or leave it out with "
                f"{options.spell('skip', [number])}."
                + (f" If {separator!r} is not the separator, {choose}." if separator else "")
            )
        return cells[:width] + [""] * (width - len(cells))

    body = partial(filled, top if named else top - 1)
    blocks = partial(_blocks, body, width, fitted)
    return Source(names, blocks, n_rows, place, separator, has_lines=True, notes=tuple(notes))


def _blocks(
    body: Callable[[], Iterator[Record]],
    width: int,
    fitted: Callable[[int, list[Cell]], list[Cell]],
    positions: Sequence[int],
) -> Iterator[Block]:
    records = body()
    while batch := list(islice(records, max(_FEWEST_BLOCK_ROWS, BLOCK_CELLS // width))):
        rows = [cells if len(cells) == width else fitted(number, cells) for number, cells in batch]
        columns = list(zip(*rows))
        yield Block([number for number, _ in batch], {j: columns[j] for j in positions})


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
    rising = len(row) > 1 and bool((np.diff(row) > 0).all())
    counts = rising and (np.diff(row) == 1).all() and row[0] % 1 == 0
    measured = 2 * (np.abs(np.modf(below)[0]) > 0).sum() > below.size
    if counts and measured and (len(row) > 2 or row[0] == 0):
        return first, True  # numbered columns, or years, above measurements
    attached = first > 0 and head[first][0] == head[first - 1][0] + 1
    if attached and not rising and not tidy(rows[first - 1][0]).startswith("#"):
        return first - 1, True  # too few names: a refusal is safer than taking them for a title
    if rising or is_word[first, numeric].any():
        raise DataError(
            f"Cannot tell whether the numbers on {place} {head[first][0]} are column names or "
            f"data. Pass {options.spell('header', head[first][0])} for names, or "
            f"{options.spell('header', None)} for data."
        )
    return first, False
