"""A file as numeric frames: whole, or a block at a time with the same values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from latentia.data.files import cells, suspects
from latentia.data.files.delimited import text_source
from latentia.data.files.labels import label_index, typed_index
from latentia.data.files.options import Options
from latentia.data.files.source import Block
from latentia.data.files.survey import survey
from latentia.data.files.typed import parquet_source, statistics_source
from latentia.data.files.workbook import workbook_source
from latentia.data.parquet import is_parquet
from latentia.errors import DataError, warn
from latentia.runtime import progress_bar, require_memory

_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], workbook_source),
    **dict.fromkeys([".sav", ".zsav", ".dta"], statistics_source),
}


def read_table(
    path: str | PathLike[str],
    *,
    columns: str | Sequence[str] | None = None,
    row_labels: str | Sequence[str] | None = None,
    missing: str | float | Sequence[str | float] | Mapping[str, Any] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | Literal["auto"] | None = "auto",
    skip: int | Sequence[int] | None = None,
    sheet: str | int | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, Excel, Parquet, SPSS or Stata as a float64 frame (n, p), ready to fit.

    Missing cells are NaN. Text, date and identifier columns are named in a warning, and the first
    three become the index. Whatever cannot be read one way only raises `DataError`, which names
    the option that settles it.

    - `columns`: the columns to keep, in any letter case; "x1:x9" is a run of them.
    - `row_labels`: the columns that make the index; [] for none.
    - `missing`: further words or numbers that mean missing, or a dict of them by column.
    - `separator`, `decimal`, `encoding`: of text; found from the file when not given.
    - `header`: the line with the names, counted from 1; None if there is no such line.
    - `skip`: lines to leave out, counted from 1.
    - `sheet`: a workbook's sheet, by name or by number from 1.
    """
    options = Options(
        columns=columns,
        row_labels=row_labels,
        missing=missing,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        skip=skip,
        sheet=sheet,
    )
    frame = TableFile(path, options).read()
    if isinstance(frame.index, pd.RangeIndex):
        return frame
    return frame.set_axis(typed_index(frame.index))


class TableFile:
    """An opened file. Each iteration over it is a new pass, in frames of bounded size."""

    def __init__(self, path: str | PathLike[str], options: Options) -> None:
        self._path, self._options = path, options
        self._said: set[str] = set()
        self.has_gaps = False  # among the rows read so far
        file = Path(path).expanduser()
        if not file.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        with self._naming_the_file():
            if is_parquet(file):
                self._source = parquet_source(file, options)
            elif file.is_file():
                self._source = _FORMATS.get(file.suffix.lower(), text_source)(file, options)
            else:
                raise DataError("A pipe or a device cannot be read twice. Save it as a file first.")
            self._plan = survey(self._source, options)
        self.columns = [self._plan.names[j] for j in self._plan.numbers]
        self.streams = self._source.streams

    @property
    def n_bytes(self) -> int:
        """About what the whole table takes in memory."""
        return self._source.n_rows * (8 * len(self.columns) + 64 * len(self._plan.labels))

    def read(self) -> pd.DataFrame:
        way_out = "Choose fewer columns, or use a method that can stream the file."
        require_memory(2 * self.n_bytes, f"Reading all of {self._path}", way_out)
        numbered = not (self._plan.labels or self._options.command_line)
        return pd.concat(self, ignore_index=numbered)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        plan, held, last_place = self._plan, None, 0
        sums, n_rows = np.zeros(len(self.columns)), 0
        with self._naming_the_file(), progress_bar(self._source.n_rows, "Reading rows") as bar:
            for block in self._source.blocks([*plan.numbers, *plan.labels], plan.plain):
                if held is not None:
                    yield held
                held, last_place = self._frame(block), block.places[-1]
                with np.errstate(over="ignore", invalid="ignore"):
                    sums += np.nansum(held.to_numpy(), axis=0)
                n_rows += len(held)
                bar.update(len(held))
        # Only now, so that a file that is refused does not also draw warnings.
        for note in plan.notes:
            self._warn(note)
        if held is not None and len(held := self._without_total(held, last_place, sums, n_rows)):
            yield held

    def _frame(self, block: Block) -> pd.DataFrame:
        plan = self._plan
        values = np.stack([form.read(block.columns[j]) for j, form in plan.numbers.items()]).T
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                raise self._bad_cell(block, values)
            self.has_gaps = True
        if plan.labels:
            names = [self._source.names[j] or None for j in plan.labels]
            index = label_index([block.columns[j] for j in plan.labels], names)
        else:
            index = pd.Index(block.places, name=self._source.place)
        return pd.DataFrame(values, index=index, columns=self.columns, copy=False)

    def _bad_cell(self, block: Block, values: np.ndarray) -> DataError:
        spell, bad = self._options.spell, np.isinf(values)
        row, column = np.argwhere(bad)[0]
        position, notation = list(self._plan.numbers.items())[column]
        name, number = self.columns[column], block.places[row]
        cell = cells.tidy(list(block.columns[position])[row])
        place = f"{self._source.place.capitalize()} {number}"
        where = f"{place}, column {name!r} holds {cell[:60]!r}"
        skip = f"leave the row out with {spell('skip', [number])}"
        if not np.isfinite(values[:, column]).any() and len(values) > 1:
            cause = f"{where}, and the column has no numbers. Leave it out"
            if not cells.any_number(cell):
                return DataError(f"{cause}, or pass {spell('row_labels', [name])}.")
        reading = cells.to_number(cell, notation.decimal)
        if reading and np.isinf(reading.value):
            return DataError(f"{where}, which is infinite. Correct it, or empty it if missing.")
        if reading and reading.unit != notation.unit:
            return DataError(f"{where}, unlike the rest of the column. Give them all one unit.")
        if cells.any_number(cell):
            return DataError(
                f"{where}, but the decimal mark elsewhere is {notation.decimal!r}. Use one mark "
                f"throughout, or give the right one, as with {spell('decimal', notation.decimal)}"
            )
        if self._source.has_lines and values.shape[1] > 1 and not np.isfinite(values[row]).any():
            return DataError(f"{where}, in a row of no numbers. If it is units or a note, {skip}.")
        if self._source.has_lines and suspects.names_a_summary(cell):
            return DataError(f"{where}. If it sums up the table, {skip}.")
        return DataError(
            f"{where}, which is not a number. Correct it; or "
            f"pass {spell('missing', [cell[:60]])} if it means missing, or "
            f"{spell('row_labels', [name])} if the column is not to be fitted."
        )

    def _without_total(
        self, frame: pd.DataFrame, number: int, sums: np.ndarray, n_rows: int
    ) -> pd.DataFrame:
        if self._options.matrix or not self._source.has_lines:
            return frame
        row, label = frame.to_numpy()[-1], frame.index[-1]
        named = any(map(suspects.names_a_summary, label if isinstance(label, tuple) else [label]))
        with np.errstate(all="ignore"):
            adds_up = suspects.is_total(row, sums - np.nan_to_num(row), n_rows - 1)
        place = f"{self._source.place.capitalize()} {number}"
        if named and adds_up:
            self._warn(f"{place} holds the totals of the rows above it, so it is left out.")
            return frame.iloc[:-1]
        if named or (adds_up and len(row) > 1):
            self._warn(
                f"{place} looks like a summary of the rows above it, but is read as data. To "
                f"leave it out, pass {self._options.spell('skip', [number])}."
            )
        return frame

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"{self._path}: {error}") from error.__cause__
