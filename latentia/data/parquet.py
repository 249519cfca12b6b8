"""A Parquet file, or a folder of them, read a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from latentia.data.blockwise import Reader, no_rows
from latentia.data.streams import Stream
from latentia.data.table import BLOCK_CELLS, Columns
from latentia.errors import DataError

_SUFFIXES = (".parquet", ".parq", ".pq")
_READ_BUFFER_BYTES = 2**16


def is_parquet(data: Any) -> bool:
    if not isinstance(data, str | PathLike) or data == "":
        return False
    return Path(data).suffix.lower() in _SUFFIXES or Path(data).expanduser().is_dir()


def open_parquet(path: str | PathLike[str]) -> Stream:
    files = files_in(Path(path).expanduser())
    for name in files:
        with opened(name) as file:
            if file.metadata.num_rows:
                found = Columns.as_found(file.schema_arrow.empty_table().to_pandas().columns)
                return Stream(Reader.of(found), partial(_batches, files))
    raise no_rows()


def files_in(path: Path) -> list[Path]:
    """In order of name. Writers keep their bookkeeping under names that start with _ or a dot."""
    if not path.exists():
        raise DataError(f"There is no file or folder {str(path)!r}.")
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"), key=str)
        if file.is_file() and not any(part[0] in "._" for part in file.relative_to(path).parts)
    ]
    if not files:
        raise DataError(f"The folder {str(path)!r} holds no Parquet file.")
    return files


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise ImportError("Reading Parquet needs: pip install 'latentia[parquet]'") from error
    try:
        # Without a buffer size, a whole row group is read at once, however large.
        with parquet.ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (ArrowException, OSError) as error:
        raise DataError(
            f"Cannot read {str(path)!r} as Parquet ({error}). Replace it or move it away."
        ) from error


def _batches(files: list[Path], reader: Reader) -> Iterator[tuple[str, int, pd.DataFrame]]:
    # Files are read one by one: a dataset scan would fill a column that one lacks with gaps.
    wanted = [str(label) for label in reader.columns.labels] if reader.extra_ok else None
    height = max(1, BLOCK_CELLS // max(1, len(reader.kept)))
    n_rows = 0
    for path in files:
        with opened(path) as file:
            start, step, name = _row_numbering(file, n_rows)
            for batch in file.iter_batches(height, columns=wanted, use_pandas_metadata=True):
                frame = batch.to_pandas()
                if isinstance(frame.index, pd.RangeIndex):
                    stop = start + step * len(frame)
                    frame.index = pd.RangeIndex(start, stop, step, name=name)
                    start = stop
                if len(frame):
                    yield f"file {str(path)!r}", len(frame), frame
                n_rows += len(frame)


def _row_numbering(file: Any, rows_before: int) -> tuple[int, int, str | None]:
    """The start, step and name of a range that pandas saved as the index, or a running count."""
    for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict):
            is_default = (index["start"], index["step"]) == (0, 1)
            return rows_before if is_default else index["start"], index["step"], index["name"]
    return rows_before, 1, None
