"""Formats whose columns have types of their own: Parquet, SPSS and Stata."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from pandas.api import types

from latentia.data import parquet
from latentia.data.files.cells import tidy
from latentia.data.files.options import Options
from latentia.data.files.source import Block, Column, Plain, Source, import_extra, reading
from latentia.data.table import BLOCK_CELLS
from latentia.errors import DataError


def parquet_source(path: Path, options: Options) -> Source:
    """One file, or a folder of files with the same columns."""
    options.allow_only([], "Parquet")
    files, n_rows = parquet.files_in(path), 0
    with parquet.opened(files[0]) as reader:
        schema = reader.schema_arrow
    for file in files:
        with parquet.opened(file) as reader:
            if set(reader.schema_arrow.names) != set(schema.names):
                raise DataError(f"{file} and {files[0]} have different columns.")
            n_rows += reader.metadata.num_rows

    def blocks(positions: Sequence[int], _: Plain) -> Iterator[Block]:
        wanted, done = [schema.names[j] for j in positions], 0
        for file in files:
            with parquet.opened(file) as reader:
                for batch in reader.iter_batches(
                    max(1, BLOCK_CELLS // len(wanted)), columns=wanted
                ):
                    columns = (_column(batch.column(name).to_pandas()) for name in wanted)
                    places = range(done + 1, done + len(batch) + 1)
                    yield Block(places, dict(zip(positions, columns)))
                    done += len(batch)

    index = (schema.pandas_metadata or {}).get("index_columns", [])
    labels = tuple(j for j, name in enumerate(schema.names) if name in index)
    names = ["" if name.startswith("__index_level_") else tidy(name) for name in schema.names]
    return Source(names, blocks, n_rows, streams=True, labels=labels)


def statistics_source(path: Path, options: Options) -> Source:
    """SPSS or Stata: the codes rather than their value labels, and NaN for every missing code."""
    stata = path.suffix.lower() == ".dta"
    kind = "a Stata file" if stata else "an SPSS file"
    options.allow_only(["encoding"], kind)
    pyreadstat = import_extra("pyreadstat", "stats", kind)
    read = pyreadstat.read_dta if stata else pyreadstat.read_sav
    with reading(kind):
        frame, _ = read(str(path), encoding=options.encoding, user_missing=False)

    def blocks(positions: Sequence[int], _: Plain) -> Iterator[Block]:
        yield Block(range(1, len(frame) + 1), {j: _column(frame.iloc[:, j]) for j in positions})

    return Source([tidy(name) for name in frame.columns], blocks, len(frame))


def _column(values: pd.Series) -> Column:
    """Text is read as in any other file, since it may well hold numbers."""
    if types.infer_dtype(values, skipna=True) == "string":
        return values.fillna("").tolist()
    return values
