"""Which decimal mark a file uses, and which commas part the items of a list instead."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from latentia.data.files.cells import MISSING, Cell, spelling, to_number
from latentia.data.files.options import Options
from latentia.errors import DataError, listing

_CELLS_LOOKED_AT = 300
_TICKS = re.compile(r"(0|[1-3]?[1-9]|[123]0)(, ?([1-3]?[1-9]|[123]0))*")
_FEWEST_TICKED_ROWS = 8


def find_decimals(
    samples: Mapping[int, Sequence[Cell]],
    names: Sequence[str],
    separator: str | None,
    options: Options,
) -> tuple[str, list[int], list[str]]:
    """The mark, the columns of lists, and notes. `1,3` has no say if it may be two ticked boxes."""
    marked = {j: sample for j, sample in samples.items() if any(_marked_cells(sample))}
    ticks = {j: found for j, sample in marked.items() if (found := _ticks(sample, separator))}
    # Some tick one box and some more, and the second is not always 5, as it is in halves.
    likely = [
        j
        for j, lists in ticks.items()
        if len(samples[j]) >= _FEWEST_TICKED_ROWS
        and len(set(map(len, lists))) > 1
        and any(items[1:] not in ([], ["5"]) for items in lists)
    ]
    others = {names[j]: sample for j, sample in marked.items() if j not in ticks}
    # With nothing else to go by, 1,3 is a decimal, unless it looks like ticks and is quoted.
    ticked = likely and (others or separator == ",")
    mark, notes = decimal_mark(others, separator, options, "," if ticks and not ticked else ".")
    lists = [j for j in ticks if mark == "." or max(map(len, ticks[j])) > 2]
    if (doubtful := [names[j] for j in likely if j not in lists]) and not options.decimal:
        notes.append(
            f"Column {listing(doubtful)} may list ticked boxes, as in '1,3', but is read as "
            f"decimals. Pass {options.spell('decimal', ',')} to confirm that, or else "
            f"{options.spell('row_labels', doubtful)}."
        )
    return mark, lists, notes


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
    for name, cell in ((k, cell) for k, x in samples.items() for cell in _marked_cells(x)):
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


def _marked_cells(sample: Sequence[Cell]) -> Iterable[str]:
    return (x for x in dict.fromkeys(sample) if isinstance(x, str) and ("." in x or "," in x))


def _ticks(sample: Sequence[Cell], separator: str | None) -> list[list[str]]:
    """Each distinct cell as a list, if all may be one. Decimals soon show a 3,3, 2,0 or 1,75."""
    lists = []
    for text in map(spelling, dict.fromkeys(sample)):
        if text not in MISSING:
            lists.append(items := text.split(","))
            if not _TICKS.fullmatch(text) or len(set(items)) < len(items):
                return []
    later = {item for items in lists for item in items[1:]}
    return lists if later and (later != {"5"} or separator != ";") else []
