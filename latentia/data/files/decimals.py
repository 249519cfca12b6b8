"""Which decimal mark a file uses, and which commas part the items of a list instead."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from latentia.data.files.cells import Cell, is_missing, tidy, to_number
from latentia.data.files.options import Options
from latentia.errors import DataError, listing

_CELLS_LOOKED_AT = 2000
_TICKS = re.compile(r"(0|[1-3]?[1-9]|[123]0)(, ?([1-3]?[1-9]|[123]0))*")
_FEWEST_TICKED_ROWS = 8


class Decimals(NamedTuple):
    mark: str
    lists: list[int]  # the columns whose cells are lists, and not numbers
    notes: list[str]


def find_decimals(
    samples: Mapping[int, Sequence[Cell]],
    names: Sequence[str],
    separator: str | None,
    options: Options,
) -> Decimals:
    """A column whose `1,3` may be two ticked boxes has no say in how the others are read."""
    marked = {j: sample for j, sample in samples.items() if _has_marks(sample)}
    lists = [j for j, sample in marked.items() if _may_be_lists(sample, separator)]
    likely = [j for j in lists if _are_likely_lists(samples[j])]
    others = {names[j]: sample for j, sample in marked.items() if j not in lists}
    # With nothing else to go by, 1,3 is a decimal, unless it looks like ticks and is quoted.
    ticked = likely and (others or separator == ",")
    default = "," if lists and not ticked else "."
    mark, notes = decimal_mark(others, separator, options, default)
    if mark == ",":
        if likely and not options.decimal:
            notes.append(
                f"Column {listing(names[j] for j in likely)} may list ticked boxes, as in '1,3', "
                f"but is read as decimals. Pass {options.spell('decimal', ',')} to confirm that, "
                f"or else {options.spell('row_labels', [names[j] for j in likely])}."
            )
        lists = [j for j in lists if any(str(cell).count(",") > 1 for cell in samples[j])]
    return Decimals(mark, lists, notes)


def decimal_mark(
    samples: Mapping[str, Sequence[Cell]],
    separator: str | None,
    options: Options,
    default: str = ".",
) -> tuple[str, list[str]]:
    """The mark that the numeric columns in `samples` show, and a note if it had to be assumed."""
    if options.decimal:
        return options.decimal, []
    votes: Counter[str] = Counter()
    doubtful: Counter[str] = Counter()
    doubts: dict[str, tuple[str, str]] = {}
    for name, cell in _marked_cells(samples):
        marks = [mark for mark in ".," if to_number(cell, mark)]
        if len(marks) == 1:
            votes[marks[0]] += 1
            if votes.total() == _CELLS_LOOKED_AT:
                break
        elif marks:
            mark = "," if "," in cell else "."
            doubtful[mark] += 1
            doubts.setdefault(mark, (name, cell))
    # Between commas, a few quoted cells do not turn every 4.884 into thousands.
    outvoted = separator == "," and votes["."] < votes[","] < doubtful["."]
    if votes and not outvoted:
        return votes.most_common(1)[0][0], []
    if not doubts:
        return default, []
    if separator == "," and "," not in doubts and not outvoted:
        return ".", []
    name, cell = doubts.get(",") or doubts["."]
    doubt = f"In column {name!r}, the mark in {cell!r} may stand before decimals or thousands"
    point, comma = (options.spell("decimal", mark) for mark in ".,")
    if "," in doubts or separator in (";", ",") or default == ",":
        raise DataError(f"{doubt}. Give the file's decimal mark: {point} or {comma}")
    return ".", [f"{doubt}; read as decimals. Pass {point} to confirm that, or else {comma}"]


def _has_marks(sample: Sequence[Cell]) -> bool:
    return any(isinstance(cell, str) and ("." in cell or "," in cell) for cell in set(sample))


def _marked_cells(samples: Mapping[str, Sequence[Cell]]) -> Iterable[tuple[str, str]]:
    for name, sample in samples.items():
        for cell in dict.fromkeys(sample):
            if isinstance(cell, str) and ("." in cell or "," in cell):
                yield name, cell


def _ticks(sample: Sequence[Cell]) -> Iterable[list[str]]:
    return (tidy(cell).split(",") for cell in dict.fromkeys(sample) if not is_missing(cell))


def _may_be_lists(sample: Sequence[Cell], separator: str | None) -> bool:
    """Small whole numbers, none twice in a cell. Decimals soon show a 3,3, a 2,0 or a 1,75."""
    if not all(_TICKS.fullmatch(",".join(x)) and len(set(x)) == len(x) for x in _ticks(sample)):
        return False
    later = {item for items in _ticks(sample) for item in items[1:]}
    return bool(later) and (later != {"5"} or separator != ";")


def _are_likely_lists(sample: Sequence[Cell]) -> bool:
    """Some tick one box and some more, and the second is not always 5, as it is in halves."""
    ticks = list(_ticks(sample))
    halves = all(items[1:] in ([], ["5"]) for items in ticks)
    return len(sample) >= _FEWEST_TICKED_ROWS and len(set(map(len, ticks))) > 1 and not halves
