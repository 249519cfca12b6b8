"""Excel workbooks, by openpyxl (.xlsx) and xlrd (.xls)."""

import datetime
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from latentia.data.files.cells import Cell, any_number
from latentia.data.files.grid import find_layout
from latentia.data.files.options import Options
from latentia.data.files.source import Source, import_extra, reading
from latentia.errors import DataError, listing

Sheet = Callable[[], Iterator[list[Cell]]]

_ROWS_LOOKED_AT = 200


def workbook_source(path: Path, options: Options) -> Source:
    options.allow_only(["header", "skip", "sheet"], "a workbook")
    read = _old_rows if path.suffix.lower() == ".xls" else _rows
    with reading("an Excel workbook"), warnings.catch_warnings():
        # openpyxl remarks on styles and extensions, which hold no data.
        warnings.filterwarnings("ignore", module="openpyxl")
        rows = read(path, options)
    layout = find_layout(enumerate(rows, 1), options, None)
    return layout.source(lambda wanted, _: layout.block(enumerate(rows, 1), wanted), len(rows))


def _rows(path: Path, options: Options) -> list[list[Cell]]:
    openpyxl = import_extra("openpyxl", "excel", "Excel files")

    def rows(sheet: Any) -> Iterator[list[Cell]]:
        sheet.reset_dimensions()  # some programs record too small a range
        return (list(map(_cell, row)) for row in sheet.iter_rows(values_only=True))

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        sheets = {sheet.title: partial(rows, sheet) for sheet in book.worksheets}
        return list(sheets[_choose(dict(sheets), options)]())


def _old_rows(path: Path, options: Options) -> list[list[Cell]]:
    xlrd = import_extra("xlrd", "excel", "Excel files")

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return cell.value

    def rows(sheet: Any) -> Iterator[list[Cell]]:
        return ([_cell(value(cell)) for cell in row] for row in sheet.get_rows())

    with xlrd.open_workbook(path, logfile=io.StringIO()) as book:
        sheets = {sheet.name: partial(rows, sheet) for sheet in book.sheets()}
        return list(sheets[_choose(dict(sheets), options)]())


def _cell(value: Any) -> Cell:
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _choose(sheets: dict[str, Sheet], options: Options) -> str:
    """The sheet that was asked for, by name or by number from 1, or else the one with a table."""
    if options.sheet is not None:
        known = {str(number): name for number, name in enumerate(sheets, 1)}
        if isinstance(options.sheet, str) or str(options.sheet) not in known:
            known |= {name.strip().casefold(): name for name in sheets}
        if (asked := str(options.sheet).strip().casefold()) not in known:
            raise DataError(f"There is no sheet {options.sheet!r} among {listing(sheets, 20)}.")
        return known[asked]

    def has_table(name: str, n_columns: int) -> bool:
        rows = islice(sheets[name](), _ROWS_LOOKED_AT)
        wide = (row for row in rows if sum(map(bool, map(any_number, row))) >= n_columns)
        return len(list(islice(wide, 2))) == 2

    for n_columns in (2, 1):
        tables = [name for name in sheets if has_table(name, n_columns)]
        if len(tables) > 1:
            raise DataError(
                f"Sheets {listing(tables, 20)} all hold numbers. Choose one, as with "
                f"{options.spell('sheet', tables[0])}."
            )
        if tables:
            return tables[0]
    return next(iter(sheets))
