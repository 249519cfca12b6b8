"""Columns of cells to columns of numbers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from latentia.data.files import cells
from latentia.data.files.cells import Cell
from latentia.data.files.options import Scale
from latentia.data.files.source import Column
from latentia.data.table import is_numeric

_THREE_DECIMALS = re.compile(r"[.,]\d{3}\s*$")
_NO_SCALE = Scale({})


@dataclass(frozen=True)
class Notation:
    """How one column writes its numbers."""

    codes: Sequence[Cell] = ()  # the user's own, for missing
    scale: Scale = _NO_SCALE
    decimal: str = "."
    unit: str = ""
    # False where a cell such as 1,234 is more likely a slip for 1.234 than a thousand.
    has_thousands: bool = True
    # Whether a cell such as "1 - Never" is its number.
    labelled: bool = False
    # Each word read so far, with the value that it was given.
    words: dict[str, float] = field(default_factory=dict)

    @cached_property
    def _own_gaps(self) -> frozenset[str]:
        return frozenset(map(cells.spelling, self.codes))

    @cached_property
    def _coded_values(self) -> list[float]:
        numbers = (cells.any_number(str(code)) for code in self.codes)
        values = [number.value for number in numbers if number]
        # A file may hold -99.9 in single precision, which is another number.
        return values + [float(np.float32(x)) for x in values if x % 1 and abs(x) < 1e38]

    @property
    def is_plain(self) -> bool:
        return not (self.unit or self.scale.values)

    def is_gap(self, cell: Cell) -> bool:
        text = cells.spelling(cell)
        return text in self._own_gaps or (text in cells.MISSING and text not in self.scale.values)

    def read(self, column: Column | np.ndarray) -> np.ndarray:
        """Floats, with NaN in gaps and infinity in cells that are not numbers."""
        codes = np.array(self._coded_values)
        if isinstance(column, pd.Series) and self.scale.named:
            column = column.astype(object).where(column.notna(), "").map(cells.tidy).tolist()
        if isinstance(column, np.ndarray):
            values = column
        elif isinstance(column, pd.Series):
            if not is_numeric(column):
                return np.where(column.isna(), np.nan, np.inf)
            values = column.to_numpy(dtype=float, na_value=np.nan)
            if column.dtype == np.float32:
                with np.errstate(over="ignore"):
                    codes = codes.astype(np.float32)
        elif self.is_plain and (plain := cells.plain_numbers(column, self.decimal)) is not None:
            values = plain
        else:
            known = {cell: self._read_cell(cell) for cell in set(column)}
            return np.array([known[cell] for cell in column], dtype=float)
        return np.where(np.isin(values, codes), np.nan, values) if len(codes) else values

    def _read_cell(self, cell: Cell) -> float:
        text, number = cells.spelling(cell), cells.to_number(cell, self.decimal)
        if text in self._own_gaps or (number and number.value in self._coded_values):
            return np.nan
        if text in self.scale.values or text in cells.MISSING:
            return self.words.setdefault(text, self.scale.values.get(text, np.nan))
        if self.scale.closed:
            return np.inf
        if number is None:
            if not (self.labelled and (answer := cells.labelled_code(cell))):
                return np.inf
            missing = answer[0] in self._coded_values
            return np.nan if missing else self.words.setdefault(text, answer[0])
        wrong_unit = number.unit != self.unit and number.value != 0
        return (
            np.inf if wrong_unit or (number.grouped_by and not self.has_thousands) else number.value
        )

    def fitted_to(self, sample: Column | np.ndarray, decimal: str) -> "Notation":
        """With what `sample` shows of the column's units, thousands and words."""
        written = [] if isinstance(sample, pd.Series | np.ndarray) else sample
        plain = sample if isinstance(sample, np.ndarray) else cells.plain_numbers(written, decimal)
        counts = Counter(written if plain is None else ())
        # A list of levels for all columns is for those that hold its words.
        words = (cell for cell in counts if not cells.any_number(cell))
        in_words = self.scale.named or any(cells.spelling(x) in self.scale.values for x in words)
        scale = self.scale if in_words or not self.scale.closed else _NO_SCALE
        if plain is not None:
            whole = not (np.abs(np.modf(plain)[0]) > 0).any()
            return replace(self, scale=scale, decimal=decimal, labelled=whole)
        units: Counter[str] = Counter()
        three_places: Counter[bool] = Counter()
        for cell, count in counts.items():
            if number := cells.to_number(cell, decimal):
                units[number.unit] += count
                three_places[decimal in str(cell)] += count * bool(
                    _THREE_DECIMALS.search(str(cell))
                )
        unit = max(units, key=units.__getitem__, default="")
        slips = 0 < three_places[False] < three_places[True]
        return Notation(self.codes, scale, decimal, unit, not slips, are_labelled(counts))


def are_labelled(counts: Mapping[Cell, int]) -> bool:
    """Whether cells such as "1 - Never" are answers: among whole numbers, one wording for each."""
    answers: dict[tuple[float, str], int] = {}
    bare = 0
    for cell, count in counts.items():
        if number := cells.any_number(cell):
            if number.value % 1:
                return False
            bare += count
        elif answer := cells.labelled_code(cell):
            answers[answer] = answers.get(answer, 0) + count
    one_to_one = len(dict(answers.keys())) == len({label for _, label in answers}) == len(answers)
    # Numbered names, each of which occurs once, label the rows.
    return one_to_one and bool(bare or sum(answers.values()) > len(answers))
