"""A matrix as it is printed: its names, its square of cells, and the statistics beside it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, takewhile, zip_longest
from typing import NamedTuple

from latentia.data.files.cells import Cell, any_number, spelling, tidy, without_stars
from latentia.data.files.options import Options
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
# A fraction with a mark of any kind, such as .45a, is an entry, if not a readable one.
_FRACTION = re.compile(r"[-+(\[<> ]*\d*[.,]\d(?!.*[^\W\d]{3})")
_RULE = re.compile(r"[-+:=_ ]*[-=_]{3}[-+:=_ ]*")
_MOST_OTHER_ROWS = 200


class Entry(NamedTuple):
    line: int
    cell: Cell


class Printed(NamedTuple):
    names: list[str]
    square: list[list[Entry]]
    statistics: dict[str, list[Entry]]  # "mean", "sd" and "n", for each name
    named: bool
    numbered: bool  # whether its columns are headed 1, 2, 3 and its rows by names
    notes: list[str]


@dataclass
class _Row:
    line: int
    cells: list[Cell]
    label: str = ""
    statistic: str | None = None

    def entry(self, j: int | None) -> Entry:
        return Entry(self.line, "" if j is None or j >= len(self.cells) else self.cells[j])


def bare(cell: Cell) -> Cell:
    """Without stars or a space after the sign, and with square brackets as round ones."""
    if not isinstance(cell, str):
        return cell
    text = spelling(cell).replace("[", "(").replace("]", ")").replace("*)", ")")
    return without_stars(text.replace("- ", "-"))


def is_dash(cell: Cell) -> bool:
    return bool(text := spelling(cell)) and not text.strip("-\N{EM DASH}\N{HORIZONTAL BAR}")


def find_matrix(records: Iterable[Record], separator: str | None, options: Options) -> Printed:
    heads, rows = _split_header(_bounded(records), options)
    heads = _take_labels(heads, rows, separator, options)
    tops, sides = set(map(_key, heads)) - {""}, {_key(x.label) for x in rows if not x.statistic}
    roomy = any(sides) or len(heads) > len(rows)
    beside = {j: kind for j, x in enumerate(heads) if roomy and (kind := _statistic(x, sides))}
    for row in rows:
        row.statistic = row.statistic or _statistic(row.label, tops)
        if row.statistic == "n" and not all(_value(x, 2) > 1 for x in row.cells):
            row.statistic = None  # neuroticism
    variables, notes = _variables([x for x in rows if not x.statistic], tops, beside, options)
    _align(variables, heads, beside, separator)
    width = len(heads) or max(len(row.cells) for row in variables)
    for row in variables:
        if len(row.cells) > width:
            raise DataError(
                f"Row {row.line} has {len(row.cells)} entries, but the matrix has "
                f"{counted(width, 'column name')}. Correct it, or leave it out with "
                f"{options.spell('skip', [row.line])}."
            )

    columns = {j: heads[j] if heads else "" for j in range(width) if j not in beside}
    names, places, by_number = _pair(variables, columns)
    if others := [columns[j] for j in sorted(columns.keys() - {j for _, j in places})]:
        notes.append(f"Column {listing(others)} has no row in the matrix, so it is left out.")
    statistics = {x.statistic: [x.entry(j) for _, j in places] for x in rows[::-1] if x.statistic}
    statistics |= {beside[j]: [row.entry(j) for row, _ in places] for j in reversed(beside)}
    square = [[row.entry(j) for _, j in places] for row, _ in places]
    numbered = by_number and any(side and not _is_number(side) for side in sides)
    return Printed(names, square, statistics, bool(heads) or any(sides), numbered, notes)


def _bounded(records: Iterable[Record]) -> list[_Row]:
    """Up to the notes below the table. A long file of rows is not read to its end."""
    rows: list[_Row] = []
    width, has_numbers = 0, False
    for line, cells in records:
        if has_numbers and _NOTE.match(" ".join(map(spelling, cells[:3])).strip()):
            break
        if not all(_RULE.fullmatch(text) for text in map(tidy, cells) if text) or len(cells) < 2:
            rows.append(_Row(line, _trimmed(cells)))
        width, has_numbers = max(width, len(cells)), has_numbers or any(map(_is_number, cells))
        if len(rows) > 3 * width + _MOST_OTHER_ROWS:
            raise _not_square(f"over {len(rows) - 1:,} rows of {width:,} cells")
    return rows


def _split_header(rows: list[_Row], options: Options) -> tuple[list[str], list[_Row]]:
    """The header is the last row of names, or of 1, 2, 3, above the first fraction."""
    if len(options.header_lines) > 1:
        raise ValueError("The header of a matrix is one line.")
    fractions = (i for i, row in enumerate(rows) if any(_value(x) % 1 for x in row.cells))
    numbers = (i for i, row in enumerate(rows) if any(map(_is_number, row.cells)))
    top, last = None, next(chain(fractions, numbers), 0)
    for i, row in enumerate(rows[: last + 1] if options.header is not None else []):
        texts = list(map(tidy, row.cells))
        sides = ["", *(tidy(x.cells[0]) for x in rows[i + 1 :] if x.cells)]
        mirrored = texts == sides and not any(0 < abs(_value(x)) < 1 for x in texts)
        if options.header_lines or mirrored or _counts(filter(_is_number, texts)):
            top = i
            break
        if sum(_is_word(x, options) for x in texts) > 1 and not any(map(_is_entry, texts)):
            top = i
    return ([], rows) if top is None else (list(map(tidy, rows[top].cells)), rows[top + 1 :])


def _take_labels(
    heads: list[str], rows: list[_Row], separator: str | None, options: Options
) -> list[str]:
    """Moves the first columns, which name the rows, into their labels. Gives the other heads."""
    if not any(any(map(_is_number, row.cells)) for row in rows):
        raise DataError("There is no matrix: no row below the names holds a number.")
    if separator == " ":
        _join_words(rows, options)
    valued = [row.cells for row in rows if any(map(_is_entry, row.cells))]
    columns = [list(filter(tidy, column)) for column in zip_longest(*valued, fillvalue="")]
    lead, width = _after_words(columns, options), len(columns)
    if separator and lead and heads and (corner := heads[0]):
        # R writes no cell above the row names.
        is_side = _key(corner) in {_key(tidy(row.cells[0])) for row in rows if row.cells}
        short = len(heads) < width and not _counts(filter(_is_number, heads))
        heads = [""] * bool(
            is_side or short or _is_number(corner) or _statistic(corner, set())
        ) + heads
    if not lead:  # names may be numbers
        left = next(j for j, column in enumerate(columns) if column)
        nameless = bool(heads) and not any(heads[: left + 1])
        numbered = _counts(columns[left]) and width - left > len(rows)
        lead = left + 1 if nameless or numbered else left * (not heads)
    kinds = [
        j for j in range(lead) if sum(bool(_KIND.fullmatch(spelling(x))) for x in columns[j]) > 1
    ]
    gone = set(range(lead)).union(
        j
        for j in range(width)
        if heads and not any(heads[j : j + 1] + [str(bare(x)) for x in columns[j]])
    )
    for row in rows:
        parts = dict(enumerate(map(tidy, row.cells[:lead])))
        if kinds and not _KIND.fullmatch(kind := spelling(parts.pop(kinds[0], ""))):
            row.statistic = _statistic(kind, set()) or "other"
        row.label = tidy(" ".join(parts.values()))
        row.cells = [cell for j, cell in enumerate(row.cells) if j not in gone]
    return [name for j, name in enumerate(heads) if j not in gone]


def _join_words(rows: list[_Row], options: Options) -> None:
    """Where spaces part the cells, they also part the words of a name, and Item from 1, 2, 3."""
    by_words = defaultdict(list)
    for row in rows:
        by_words[tuple(row.cells[: _after_words([[x] for x in row.cells], options)])].append(row)
    for words, own in by_words.items() if any(by_words) else ():
        end = len(words) + (bool(words) and _counts(row.entry(len(words)).cell for row in own))
        for row in own:
            row.cells[:end] = [" ".join(map(str, row.cells[:end]))]


def _after_words(columns: Sequence[Sequence[Cell]], options: Options) -> int:
    """The position after the last column of words that comes before any fraction."""
    end = 0
    for j, column in enumerate(columns):
        if 2 * sum(_is_word(cell, options) for cell in column) > len(column):
            end = j + 1
        elif any(_FRACTION.match(spelling(cell)) for cell in column):
            break
    return end


def _variables(
    rows: list[_Row], tops: set[str], beside: dict[int, str], options: Options
) -> tuple[list[_Row], list[str]]:
    """Without titles, subheadings, and the unnamed lines of intervals or p values in brackets."""
    named = any(row.label for row in rows)
    entries = [[x for j, x in enumerate(row.cells) if j not in beside and tidy(x)] for row in rows]
    known = [_key(row.label) in tops or _number(row.label) is not None for row in rows]
    # A triangle with no diagonal has one row of no entries, next to its row of one.
    tips = {
        i
        for i, own in enumerate(entries)
        if len(own) == 1 and abs(_value(own[0], 1)) < 1 and not (known[i] or is_bracketed(own[0]))
    }
    found, notes = [], []
    for i, row in enumerate(rows):
        if not row.label and named and all(map(is_bracketed, entries[i])):
            continue
        if known[i] or any(map(_is_entry, row.cells)):
            found.append(row)
        elif row.label and tips & {i - 1, i + 1}:
            found.append(row)
            if len(rows) > max(len(tops), *(len(x.cells) - len(beside) for x in rows)):
                notes.append(
                    f"{row.label!r} has no entries, and is read as a variable of a triangle "
                    "without a diagonal. If it is a heading, pass "
                    f"{options.spell('skip', [row.line])}."
                )
    if not found:
        raise DataError("There is no matrix: the rows hold only means and the like.")
    return found, notes


def _align(
    rows: list[_Row], heads: list[str], beside: dict[int, str], separator: str | None
) -> None:
    """Spaces leave no empty cells, so an upper triangle, or statistics after a lower one, slide."""
    lead = len(list(takewhile(beside.__contains__, range(len(heads)))))
    trail = len(list(takewhile(beside.__contains__, range(len(heads) - 1, lead, -1))))
    trail *= separator == " "
    middles = [_trimmed(row.cells[lead : len(row.cells) - trail]) for row in rows]
    width = len(heads) - lead - trail if heads else max(map(len, middles))
    sizes = list(map(len, middles)), [len(own) - any(map(is_dash, own[:1])) for own in middles]
    shrinks = any(all(a == b + 1 for a, b in pairwise(own)) for own in sizes)
    upper = shrinks and all(tidy(own[0]) for own in middles if own)
    for row, middle in zip(rows, middles) if upper or trail else ():
        blanks: list[Cell] = [""] * (width - len(middle))
        row.cells[lead : len(row.cells) - trail] = blanks + middle if upper else middle + blanks


def _pair(
    rows: list[_Row], heads: dict[int, str]
) -> tuple[list[str], list[tuple[_Row, int | None]], bool]:
    """Each variable's name, and its row and column: by number, by name, or else by position."""
    labels, counted_rows = [row.label for row in rows], _counts(row.label for row in rows)
    across: dict[object, int] = {_key(head): j for j, head in heads.items()}
    down: dict[object, _Row] = dict(zip(map(_key, labels), rows))
    if by_number := _counts(filter(_is_number, heads.values())):
        across = {_number(head): j for j, head in heads.items() if _is_number(head)}
        first = 0 if 0 in across else 1
        down = dict(
            zip(map(_number, labels) if counted_rows else range(first, first + len(rows)), rows)
        )
    distinct = len(down) == len(rows) and (by_number or len(across) == len(heads))
    shared = across.keys() & down.keys()
    # A triangle with no diagonal may lack the row at one end, and the column at the other.
    (first_top, *_, last_top), (first_side, *_, last_side) = [*across] * 2, [*down] * 2
    strays = (across.keys() ^ down.keys()) - {first_top, last_top, first_side, last_side}
    if distinct and shared and (not strays or len(shared) == min(len(across), len(down))):
        hollow = not any(_is_number(down[key].entry(across[key]).cell) for key in shared)

        def is_variable(key: object) -> bool:
            small = all(abs(_value(row.entry(across[key]).cell)) <= 1 for row in rows)
            return by_number or (hollow and small and key in (first_top, last_top))

        tops = [key for key in across if key in down or is_variable(key)]
        order = list(dict.fromkeys([*[first_side] * (first_side not in tops), *tops, *down]))
        order = list(down) if across.keys() < down.keys() else order
    elif len(rows) - len(heads) in (0, not any(_is_number(rows[0].entry(j).cell) for j in heads)):
        order, by_number = list(range(len(rows))), False
        across, down = dict(enumerate(heads)), dict(enumerate(rows))
    else:
        raise _not_square(f"{counted(len(rows), 'row')} of {counted(len(heads), 'number')}")

    names, places = [], [(down.get(key, _Row(0, [])), across.get(key)) for key in order]
    for position, (row, j) in enumerate(places, 1):
        head = "" if j is None else heads[j]
        words = (
            match[2] if counted_rows and (match := _NUMBERED.fullmatch(row.label)) else row.label
        )
        names.append((words or head if by_number else head or words) or f"V{position}")
    return names, places, by_number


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


def _counts(cells: Iterable[Cell]) -> bool:
    """Whether these start 1, 2, 3 and so on. pandas starts at 0, and a triangle may start at 2."""
    numbers = [_number(tidy(cell)) for cell in cells]
    return len(numbers) > 1 and any(numbers == [*range(i, i + len(numbers))] for i in (0, 1, 2))


def _value(cell: Cell, default: float = 0) -> float:
    return number.value if (number := any_number(bare(cell))) else default


def _is_number(cell: Cell) -> bool:
    return any_number(bare(cell)) is not None


def _is_entry(cell: Cell) -> bool:
    return _is_number(cell) or is_dash(cell) or bool(_FRACTION.match(spelling(cell)))


def is_bracketed(cell: Cell) -> bool:
    return str(bare(cell)).startswith("(")


def _is_word(cell: Cell, options: Options) -> bool:
    return (
        not _is_entry(cell)
        and bare(cell) not in options.gaps
        and spelling(cell) not in options.gaps
    )


def _trimmed(cells: list[Cell]) -> list[Cell]:
    return cells[: max((j + 1 for j, cell in enumerate(cells) if tidy(cell)), default=0)]
