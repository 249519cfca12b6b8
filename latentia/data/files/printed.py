"""A matrix as it is printed: its names, its square of cells, and the statistics beside it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise, takewhile, zip_longest
from typing import NamedTuple

from latentia.data.files.cells import Cell, any_number, spelling, tidy, without_stars
from latentia.data.files.options import Options, find_columns
from latentia.data.files.source import Record
from latentia.errors import DataError, counted, listing

_STATISTIC = re.compile(
    r"(?P<mean>m|means?|mw)|(?P<sd>s\.? ?d\.?s?|std|st(d|andard)?\.? ?dev(iations?|\.)?)|(?P<n>n)"
    r"|m(ean)? ?[(/±] ?sd\)?|(cronbach'?s )?(alpha|\N{GREEK SMALL LETTER ALPHA})|omega|ω|cr|ave"
    r"|reliability|min(imum)?|max(imum)?|range|skew(ness)?|kurtosis|p|sig\b.*"
)
# SPSS and SAS say of each row what it holds.
_KIND = re.compile(r"corr|cov|pearson correlation|correlation coefficient")
_NOTE = re.compile(r"notes?[.:]|[*†]|[np] ?[=<]")
_NUMBERED = re.compile(r"[(\[]?(\d{1,9})(?:[.):\]]|$| ) ?(\D.*)?")
_MOST_OTHER_ROWS = 200


class Entry(NamedTuple):
    line: int
    cell: Cell


@dataclass
class Printed:
    names: list[str] = field(default_factory=list)
    square: list[list[Entry]] = field(default_factory=list)
    # "mean", "sd" and "n", for each name
    statistics: dict[str, list[Entry]] = field(default_factory=dict)
    named: bool = False
    numbered: bool = False  # whether its columns are headed 1, 2, 3 and its rows by names
    notes: list[str] = field(default_factory=list)


@dataclass
class _Row:
    line: int
    cells: list[Cell]
    label: str = ""
    statistic: str | None = None


def bare(cell: Cell) -> Cell:
    """Without stars, and with square brackets as round ones."""
    if not isinstance(cell, str):
        return cell
    return without_stars(cell.replace("[", "(").replace("]", ")").replace("*)", ")"))


def find_matrix(records: Iterable[Record], separator: str | None, options: Options) -> Printed:
    rows = _bounded(records)
    heads, rows = _split_header(rows, options)
    if separator == " ":
        _join_words(rows, options)
    heads = _take_labels(heads, rows, separator, options)
    keys = {_key(row.label) for row in rows if row.statistic is None} - {""}
    roomy = bool(keys) or len(heads) > len(rows)
    beside = {j: kind for j, x in enumerate(heads) if roomy and (kind := _statistic(x, keys))}
    for row in rows:
        row.statistic = row.statistic or _statistic(row.label, set(map(_key, heads)))
        if row.statistic == "n" and not all(_value(x, 2) > 1 for x in row.cells):
            row.statistic = None  # neuroticism
    variables = _variables([row for row in rows if not row.statistic], heads, beside)
    _align(variables, heads, beside, separator)

    width = max(len(heads), *(len(row.cells) for row in variables))
    if heads and (long := [row for row in variables if len(row.cells) > len(heads)]):
        raise DataError(
            f"Row {long[0].line} has {len(long[0].cells)} entries, but the matrix has "
            f"{counted(len(heads), 'column name')}. Correct it, or leave it out with "
            f"{options.spell('skip', [long[0].line])}."
        )
    printed = Printed()
    columns = [j for j in range(width) if j not in beside]
    places = _pair(
        variables, {j: heads[j] for j in columns if heads} or dict.fromkeys(columns, ""), printed
    )

    for row in (
        variables if len(variables) > len(columns) and not keys & {*map(_key, heads)} else ()
    ):
        if not (any(map(tidy, row.cells)) or _number(row.label)):
            printed.notes.append(
                f"{row.label!r} has no entries, and is read as a variable of a triangle without a "
                f"diagonal. If it is a heading, pass {options.spell('skip', [row.line])}."
            )

    def entry(row: _Row | None, j: int | None) -> Entry:
        if row is None or j is None or j >= len(row.cells):
            return Entry(0, "")
        return Entry(row.line, row.cells[j])

    printed.named = bool(heads or keys)
    printed.square = [[entry(row, j) for _, j in places] for row, _ in places]
    for j, kind in beside.items():
        printed.statistics.setdefault(kind, [entry(row, j) for row, _ in places])
    for below in rows:
        if below.statistic:
            printed.statistics.setdefault(below.statistic, [entry(below, j) for _, j in places])
    return printed


def _bounded(records: Iterable[Record]) -> list[_Row]:
    """Up to the notes below the table. A long file of rows is not read to its end."""
    rows: list[_Row] = []
    width, has_numbers = 0, False
    for line, cells in records:
        if has_numbers and _NOTE.match(" ".join(map(spelling, cells[:3])).strip()):
            break
        rows.append(_Row(line, _trimmed(cells)))
        width, has_numbers = max(width, len(cells)), has_numbers or any(map(_is_number, cells))
        if len(rows) > 3 * width + _MOST_OTHER_ROWS:
            raise _not_square(f"over {len(rows) - 1:,} rows of {width:,} cells")
    return rows


def _split_header(rows: list[_Row], options: Options) -> tuple[list[str], list[_Row]]:
    """The header is the last row of names, or of 1, 2, 3, above the first fraction."""
    if len(options.header_lines) > 1:
        raise ValueError("The header of a matrix is one line.")
    if options.header_lines:
        return list(map(tidy, rows[0].cells)), rows[1:]
    fractions = (i for i, row in enumerate(rows) if any(_value(x) % 1 for x in row.cells))
    numbers = (i for i, row in enumerate(rows) if any(map(_is_number, row.cells)))
    top, last = None, next(chain(fractions, numbers), 0)
    for i, row in enumerate(rows[: last + 1]):
        texts = [tidy(cell) for cell in row.cells]
        words = [cell for cell in row.cells if _is_word(cell, options)]
        found = [_number(text) for text in texts if _is_number(text)]
        sides = ["", *(tidy(x.cells[0]) for x in rows[i + 1 :] if x.cells)]
        if _counts(found) or texts == sides:
            top = i
            break
        if len(words) > 1 and not any(_is_entry(cell) for cell in row.cells):
            top = i
    if options.header is None or top is None:
        return [], rows
    return list(map(tidy, rows[top].cells)), rows[top + 1 :]


def _join_words(rows: list[_Row], options: Options) -> None:
    """Where spaces part the cells, they also part the words of a row's name."""
    ends = [
        max((j + 1 for j, cell in enumerate(row.cells) if _is_word(cell, options)), default=0)
        for row in rows
    ]
    for row, end in zip(rows, ends) if any(ends) else ():
        row.cells[:end] = [" ".join(map(str, row.cells[:end]))]


def _take_labels(
    heads: list[str], rows: list[_Row], separator: str | None, options: Options
) -> list[str]:
    """Moves the columns that name the rows into their labels. Gives the other columns' names."""
    if not any(any(map(_is_number, row.cells)) for row in rows):
        raise DataError("There is no matrix: no row below the names holds a number.")
    valued = [row for row in rows if any(map(_is_entry, row.cells))]
    width = max(len(row.cells) for row in valued)
    padded_columns = zip_longest(*(row.cells for row in valued), fillvalue="")
    columns = [list(filter(tidy, column)) for column in padded_columns]
    wordy = {j for j, x in enumerate(columns) if 2 * sum(_is_word(c, options) for c in x) > len(x)}
    if separator and heads and heads[0] and 0 in wordy:
        numbered = _counts([_number(x) for x in heads if _is_number(x)])
        names_data = _key(heads[0]) in {_key(tidy(row.cells[0])) for row in rows if row.cells}
        if (
            names_data
            or _is_number(heads[0])
            or _statistic(heads[0], set())
            or (len(heads) < width and not numbered)
        ):
            heads = ["", *heads]  # as R writes it, with no cell above the row names
    if options.row_labels is not None:
        wordy |= set(find_columns(options.row_labels, heads or [f"V{j + 1}" for j in range(width)]))
    padded = heads + [""] * (width - len(heads))
    left = next(j for j, column in enumerate(columns) if column)
    counts = _counts([_number(tidy(cell)) for cell in columns[left]])
    if (heads and not padded[left]) or (counts and (left + 1 in wordy or width - left > len(rows))):
        wordy.add(left)
    after = [_number(tidy(cell)) for cell in columns[1]] if width > 1 else []
    if separator == " " and 0 in wordy and _counts(after) and not heads:
        wordy.add(1)  # as in "Item 1"
    labels = sorted(
        j for j in wordy if not (j > left and _STATISTIC.fullmatch(spelling(padded[j])))
    )
    unused = {j for j in range(width) if not (columns[j] or padded[j]) and (heads or j < left)}
    kinds = [j for j in labels if sum(bool(_KIND.fullmatch(spelling(x))) for x in columns[j]) > 1]
    gone = {*labels, *unused}
    for row in rows:
        parts = {j: tidy(row.cells[j]) for j in labels if j < len(row.cells)}
        if kinds and not _KIND.fullmatch(kind := spelling(parts.pop(kinds[0], ""))):
            row.statistic = _statistic(kind, set()) or "other"
        row.label = tidy(" ".join(parts.values()))
        row.cells = [cell for j, cell in enumerate(row.cells) if j not in gone]
    return [name for j, name in enumerate(heads) if j not in gone]


def _variables(rows: list[_Row], heads: list[str], beside: dict[int, str]) -> list[_Row]:
    """Without titles and subheadings. A triangle with no diagonal has one row of no entries too."""
    names = set(map(_key, heads)) - {""}
    entries = [[x for j, x in enumerate(row.cells) if j not in beside and tidy(x)] for row in rows]

    def is_variable(i: int) -> bool:
        label = rows[i].label
        if any(map(_is_entry, rows[i].cells)) or _key(label) in names or _number(label) is not None:
            return True
        near = [k for k in (i - 1, i + 1) if 0 <= k < len(rows) and len(entries[k]) == 1]
        return bool(label) and any(
            abs(_value(entries[k][0], 1)) < 1
            and "(" not in str(bare(entries[k][0]))
            and _number(rows[k].label) is None
            and (_key(rows[k].label) not in names)
            for k in near
        )

    if not (found := [row for i, row in enumerate(rows) if is_variable(i)]):
        raise DataError("There is no matrix: the rows hold only means and the like.")
    return found


def _align(
    rows: list[_Row], heads: list[str], beside: dict[int, str], separator: str | None
) -> None:
    """Spaces leave no empty cells, so an upper triangle, or statistics after a lower one, slide."""
    lead = len(list(takewhile(beside.__contains__, range(len(heads)))))
    trail = len(list(takewhile(beside.__contains__, range(len(heads) - 1, lead, -1))))
    trail *= separator == " "
    middles = [_trimmed(row.cells[lead : len(row.cells) - trail]) for row in rows]
    width = len(heads) - lead - trail if heads else max(map(len, middles))
    upper = all(len(a) == len(b) + 1 and tidy(a[0]) for a, b in pairwise(middles))
    for row, middle in zip(rows, middles) if upper or trail else ():
        blanks: list[Cell] = [""] * (width - len(middle))
        row.cells[lead : len(row.cells) - trail] = blanks + middle if upper else middle + blanks


def _pair(
    rows: list[_Row], heads: dict[int, str], printed: Printed
) -> list[tuple[_Row | None, int | None]]:
    """Each variable's row and column: by number, by name, or else by position."""
    labels = [row.label for row in rows]
    numbers = {_number(head): j for j, head in heads.items() if _is_number(head)}
    own = [_number(label) for label in labels]
    across: dict[object, int] = {_key(head): j for j, head in heads.items()}
    down: dict[object, _Row] = dict(zip(map(_key, labels), rows))
    if by_number := _counts(list(numbers)):
        first = 0 if 0 in numbers else 1
        across = dict(numbers.items())
        down = dict(zip(own if _counts(own) else range(first, first + len(rows)), rows))
    tops, sides = list(across), list(down)
    starts_empty = not any(_is_number(x) for j, x in enumerate(rows[0].cells) if j in heads)
    distinct = len(down) == len(rows) and (by_number or len(across) == len(heads))
    if distinct and (sides[:-1] == tops[1:] != [] or across.keys() <= down.keys()):
        order = tops + [key for key in sides if key not in across]
        order = sides if len(tops) < len(sides) else order
    elif distinct and sides[1:] == tops[:-1] != []:
        order = [sides[0], *tops]
    elif distinct and down.keys() < across.keys() and len(rows) > 1:
        order = tops if by_number else [key for key in tops if key in down]
    elif len(rows) == len(heads) or (len(rows) == len(heads) + 1 and starts_empty):
        order, by_number = list(range(len(rows))), False
        across, down = dict(enumerate(heads)), dict(enumerate(rows))
    else:
        raise _not_square(f"{counted(len(rows), 'row')} of {counted(len(heads), 'number')}")

    places = [(down.get(key), across.get(key)) for key in order]
    if others := [heads[j] for j in sorted(heads.keys() - {j for _, j in places})]:
        printed.notes.append(
            f"Column {listing(others)} has no row in the matrix, so it is left out."
        )
    for position, (row, j) in enumerate(places, 1):
        head, label = heads.get(-1 if j is None else j, ""), row.label if row else ""
        words = match[2] if _counts(own) and (match := _NUMBERED.fullmatch(label)) else label
        printed.names.append((words or head if by_number else head or words) or f"V{position}")
    printed.numbered = by_number and any(map(_key, labels)) and not all(map(_is_number, labels))
    return places


def _not_square(shape: str) -> DataError:
    return DataError(
        f"With a sample size, the file must be a square matrix or a triangle, but it has {shape}."
    )


def _statistic(name: str, variables: set[str]) -> str | None:
    match = None if _key(name) in variables else _STATISTIC.fullmatch(spelling(name))
    return match and (match.lastgroup or "other")


def _key(name: str) -> str:
    """A name as it is compared, without a number before it."""
    match = _NUMBERED.fullmatch(name)
    return spelling(match[2] if match and match[2] else name)


def _number(name: str) -> int | None:
    return int(match[1]) if (match := _NUMBERED.fullmatch(name)) else None


def _counts(numbers: Sequence[int | None]) -> bool:
    """Whether these are 1, 2, 3 and so on. pandas starts at 0, and a triangle may start at 2."""
    return len(numbers) > 1 and any(
        list(numbers) == list(range(first, first + len(numbers))) for first in (0, 1, 2)
    )


def _value(cell: Cell, default: float = 0) -> float:
    return number.value if (number := any_number(bare(cell))) else default


def _is_number(cell: Cell) -> bool:
    return any_number(bare(cell)) is not None


def _is_entry(cell: Cell) -> bool:
    return _is_number(cell) or is_dash(cell)


def is_dash(cell: Cell) -> bool:
    return bool(text := spelling(cell)) and not text.strip("-\N{EM DASH}\N{HORIZONTAL BAR}")


def _is_word(cell: Cell, options: Options) -> bool:
    return not _is_entry(cell) and spelling(cell) not in options.gaps


def _trimmed(cells: list[Cell]) -> list[Cell]:
    return cells[: max((j + 1 for j, cell in enumerate(cells) if tidy(cell)), default=0)]
