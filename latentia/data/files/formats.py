"""Which format a path has."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from latentia.data.files.delimited import text_grid
from latentia.data.files.options import Options
from latentia.data.files.source import Grid, Source
from latentia.data.files.typed import parquet_source, statistics_source
from latentia.data.files.workbook import sheet_grid
from latentia.data.parquet import is_parquet
from latentia.errors import DataError

_FORMATS: dict[str, Callable[[Path, Options], Grid | Source]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], sheet_grid),
    **dict.fromkeys([".sav", ".zsav", ".dta"], statistics_source),
}


def open_file(path: str | PathLike[str], options: Options) -> Grid | Source:
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if is_parquet(file):
        return parquet_source(file, options)
    if not file.is_file():
        raise DataError("A pipe or a device cannot be read twice. Save it as a file first.")
    return _FORMATS.get(file.suffix.lower(), text_grid)(file, options)


@contextmanager
def naming(path: str | PathLike[str]) -> Iterator[None]:
    """Puts the file's name before any refusal."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from error.__cause__
