"""Columns of cells to columns of numbers, and which decimal mark they use."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from latentia.data.files import cells
from latentia.data.files.cells import Cell
from latentia.data.files.options import Options
from latentia.data.files.source import Column
from latentia.data.table import is_numeric
from latentia.errors import DataError

_CELLS_LOOKED_AT = 2000
_THREE_DECIMALS = re.compile(r"[.,]\d{3}\s*$")


@dataclass(frozen=True)
class Notation:
    """How one column writes its numbers."""

    codes: Sequence[Any] = ()  # the user's own, for missing
    decimal: str = "."
    unit: str = ""
    # False where a cell such as 1,234 is more likely a slip for 1.234 than a thousand.
    has_thousands: bool = True

    @cached_property
    def _gaps(self) -> frozenset[str]:
        return cells.MISSING.union(map(cells.spelling, self.codes))

    @cached_property
    def _coded_values(self) -> list[float]:
        numbers = (cells.any_number(str(code)) for code in self.codes)
        return [number.value for number in numbers if number]

    def is_gap(self, cell: Cell) -> bool:
        return cells.spelling(cell) in self._gaps

    def read(self, column: Column) -> np.ndarray:
        """Floats, with NaN in gaps and infinity in cells that are not numbers."""
        values: np.ndarray | None
        if isinstance(column, pd.Series):
            values = np.where(column.isna(), np.nan, np.inf)
            if is_numeric(column):
                values = column.to_numpy(dtype=float, na_value=np.nan)
        elif self.unit or (values := cells.plain_numbers(column, self.decimal)) is None:
            known = {cell: self._read_cell(cell) for cell in set(column)}
            values = np.array([known[cell] for cell in column], dtype=float)
        if self._coded_values:
            return np.where(np.isin(values, self._coded_values), np.nan, values)
        return values

    def _read_cell(self, cell: Cell) -> float:
        if isinstance(cell, str) and self.is_gap(cell):
            return np.nan
        number = cells.to_number(cell, self.decimal)
        if number is None or (number.grouped_by and not self.has_thousands):
            return np.inf
        if number.unit != self.unit and number.value not in (0, *self._coded_values):
            return np.inf
        return number.value


def infer_notation(sample: Sequence[Cell], codes: Sequence[Any], decimal: str) -> Notation:
    if cells.plain_numbers(sample, decimal) is not None:
        return Notation(codes, decimal)
    numbers = {cell: cells.to_number(cell, decimal) for cell in set(sample)}
    found = [(cell, number) for cell in sample if (number := numbers[cell])]
    units = Counter(number.unit for _, number in found)
    three_places = [(str(cell), n) for cell, n in found if _THREE_DECIMALS.search(str(cell))]
    grouped = sum(decimal not in cell for cell, _ in three_places)
    slips = 0 < grouped < len(three_places) - grouped
    return Notation(codes, decimal, max(units, key=units.__getitem__, default=""), not slips)


def decimal_mark(
    samples: dict[str, Sequence[Cell]], separator: str | None, options: Options
) -> tuple[str, list[str]]:
    """The mark that the numeric columns in `samples` show, and a note if it had to be assumed."""
    if options.decimal:
        return options.decimal, []
    votes: Counter[str] = Counter()
    doubts: dict[str, tuple[str, str]] = {}
    for name, cell in _marked_cells(samples):
        readings = {mark: cells.to_number(cell, mark) for mark in ".,"}
        marks = [mark for mark, number in readings.items() if number]
        if len(marks) == 1:
            votes[marks[0]] += 1
            if votes.total() == _CELLS_LOOKED_AT:
                break
        elif marks:
            doubts.setdefault("," if "," in cell else ".", (name, cell))
    if votes:
        return votes.most_common(1)[0][0], []
    if not doubts or (separator == "," and "," not in doubts):
        return ".", []
    name, cell = doubts.get(",") or doubts["."]
    doubt = f"In column {name!r}, the mark in {cell!r} may stand before decimals or thousands"
    point, comma = (options.spell("decimal", mark) for mark in ".,")
    if "," in doubts or separator == ";":
        raise DataError(f"{doubt}. Give the file's decimal mark: {point} or {comma}")
    return ".", [f"{doubt}; read as decimals. Pass {point} to confirm that, or else {comma}"]


def _marked_cells(samples: dict[str, Sequence[Cell]]) -> Iterable[tuple[str, str]]:
    for name, sample in samples.items():
        for cell in dict.fromkeys(sample):
            if isinstance(cell, str) and ("." in cell or "," in cell):
                yield name, cell
