"""The pieces that a page is made of. They hold plain text, which the template escapes."""

import re
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentia.views import format_number

MOST_ROWS, _MOST_FOLDED_ROWS, _MOST_COLUMNS = 200, 1_000, 30
_ROWS_IN_VIEW = 20  # before a table scrolls
_ESTIMATE_AND_SPREAD = re.compile(r"\s*(-?[\d.e+-]+) +([\[(].*)")


class Paragraph(NamedTuple):
    text: str
    caption: str = ""
    kind: str = "paragraph"


class Picture(NamedTuple):
    source: str  # a data URI
    description: str
    width: int  # in CSS pixels
    height: int
    kind: str = "picture"


class Cell(NamedTuple):
    text: str
    aside: str  # an interval or a standard error
    strong: bool


class Grid(NamedTuple):
    caption: str
    header: list[tuple[str, bool]]  # a name, and whether its cells have asides
    rows: list[tuple[str, list[Cell]]]
    note: str
    folded: bool
    prose: bool
    kind: str = "grid"


Block = Paragraph | Picture | Grid


def grid(
    caption: str,
    table: pd.DataFrame,
    note: str = "",
    *,
    strong: np.ndarray | None = None,
    folded: bool = False,
    prose: bool = False,
) -> Grid:
    """A table, cut to a size that a page can hold. `strong` marks cells; `prose` is for words."""
    shown = table.iloc[: _MOST_FOLDED_ROWS if folded else MOST_ROWS, :_MOST_COLUMNS]
    for kept, total, noun in zip(shown.shape, table.shape, ("rows", "columns")):
        if kept < total:
            note += f" Showing the first {kept:,} of this table's {total:,} {noun}."
    if len(shown) > _ROWS_IN_VIEW:  # some browsers hide their scroll bars
        note += f" The table scrolls through {len(shown):,} rows."
    marks = np.zeros(table.shape, bool) if strong is None else strong
    rows = [
        (str(label), [_cell(value, mark, prose) for value, mark in zip(values, row_marks)])
        for (label, *values), row_marks in zip(shown.itertuples(name=None), marks)
    ]
    spreads = [any(cells[j].aside for _, cells in rows) for j in range(shown.shape[1])]
    header = [(str(table.index.name or ""), False), *zip(map(str, shown.columns), spreads)]
    return Grid(caption, header, rows, note.strip(), folded, prose)


def _cell(value: object, strong: bool, prose: bool) -> Cell:
    if isinstance(value, Integral):
        return Cell(f"{value:,}", "", strong)
    if isinstance(value, Real):
        return Cell("" if np.isnan(float(value)) else format_number(float(value)), "", strong)
    if not prose and (found := _ESTIMATE_AND_SPREAD.fullmatch(str(value))):
        return Cell(found[1], found[2].replace("[ ", "["), strong)
    return Cell(str(value), "", strong)
