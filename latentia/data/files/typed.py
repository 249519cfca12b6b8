"""Formats whose columns have types of their own: Parquet, SPSS and Stata."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api import types

from latentia.data import parquet
from latentia.data.files.cells import tidy
from latentia.data.files.options import Options, as_list
from latentia.data.files.source import Block, Column, Request, Source, import_extra, reading
from latentia.data.table import BLOCK_CELLS, is_numeric
from latentia.errors import DataError, listing

_NAMELESS = ("__index_level_", "__null_dask_index__")
_STATA_DATE = re.compile(r"%-?(?:t([cCdwmqhyb])|d)")
# Stata counts these from the start of 1960, and SPSS counts seconds from the Gregorian reform.
_STATA_STEPS = {"c": "ms", "C": "ms", "d": "D", "m": "M", "q": "3M", "h": "6M"}
_SPSS_DATE = re.compile(r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)\d*(\.\d+)?")


def parquet_source(path: Path, options: Options) -> Source:
    """One file, or a folder of files with the same columns."""
    options.allow_only([], "Parquet")
    files = parquet.files_in(path)
    ranges: list[pd.RangeIndex] = []
    n_rows, is_counted = 0, True
    with parquet.opened(files[0]) as reader:
        schema = reader.schema_arrow
    for file in files:
        with parquet.opened(file) as reader:
            if set(reader.schema_arrow.names) != set(schema.names):
                raise DataError(f"{file} and {files[0]} have different columns.")
            ranges.append(rows := parquet.row_numbers(reader, n_rows))
        is_counted &= rows.identical(pd.RangeIndex(n_rows, n_rows := n_rows + len(rows)))

    # The fields of a nested type are its items.
    nested = [field.name for field in schema if field.type.num_fields]
    if asked := [name for name in nested if name in as_list(options.columns)]:
        raise DataError(f"Column {listing(asked)} holds lists, which cannot be fitted.")
    fields = [name for name in schema.names if name not in nested]
    index = parquet.index_fields(schema)
    names = ["" if name.startswith(_NAMELESS) else tidy(name) for name in fields]
    labels = [j for j, name in enumerate(fields) if name in index]
    if not is_counted:  # pandas saves a range as its two ends, and not as a column
        labels.append(len(names))
        names.append(tidy(ranges[0].name or ""))

    def blocks(request: Request) -> Iterator[Block]:
        stored, done = {j: fields[j] for j in request.positions if j < len(fields)}, 0
        height = max(1, BLOCK_CELLS // max(1, len(stored)))
        for file, rows in zip(files, ranges):
            with parquet.opened(file) as reader:
                for batch in reader.iter_batches(height, columns=list(stored.values())):
                    columns = {len(fields): pd.Series(rows[: len(batch)])}
                    for j, name in stored.items():
                        values = batch.column(name).to_pandas()
                        if values.dtype.kind == "f" and values.max() >= 2**53:
                            # Gaps make integers floats, and long identifiers lose digits.
                            values = batch.column(name).to_pandas(integer_object_nulls=True)
                        columns[j] = values if j in labels else _column(values)
                    places = range(done + 1, done + len(batch) + 1)
                    yield Block(places, {j: columns[j] for j in request.positions})
                    rows, done = rows[len(batch) :], done + len(batch)

    saved = parquet.column_labels(schema)
    notes = [f"Column {listing(nested)} holds lists, so it is left out."]
    return Source(
        names,
        blocks,
        n_rows,
        streams=True,
        labels=tuple(labels),
        saved_names=saved[saved.isin(fields)].map({name: j for j, name in enumerate(fields)}),
        notes=notes if nested and options.columns is None else [],
    )


def statistics_source(path: Path, options: Options) -> Source:
    """SPSS or Stata: the codes rather than their value labels, and NaN for every missing code."""
    stata = path.suffix.lower() == ".dta"
    kind = "a Stata file" if stata else "an SPSS file"
    options.allow_only(["encoding"], kind)
    pyreadstat = import_extra("pyreadstat", "stats", kind)
    read = pyreadstat.read_dta if stata else pyreadstat.read_sav
    # pyreadstat knows encodings by iconv's names, which Python's own standard ones nearly are.
    encoding = options.encoding and codecs.lookup(options.encoding).name.replace("_", "-")
    encoding = {"mac-roman": "macintosh", "utf-8-sig": "utf-8"}.get(encoding or "", encoding)
    with reading(f"damaged, or is not {kind} as its name says", options):
        frame, about = read(str(path), encoding=encoding, user_missing=False)

    def column(j: int) -> Column:
        name = frame.columns[j]
        values = frame[name]
        if about.readstat_variable_types[name] == "float" and is_numeric(values):
            values = values.astype(np.float32)
        return _column(_dated(values, about.original_variable_types.get(name) or ""))

    def blocks(request: Request) -> Iterator[Block]:
        yield Block(range(1, len(frame) + 1), {j: column(j) for j in request.positions})

    labels = [about.variable_value_labels.get(name, {}) for name in frame.columns]
    names = list(map(tidy, frame.columns))
    return Source(names, blocks, len(frame), value_labels=dict(enumerate(labels)))


def _dated(values: pd.Series, display: str) -> pd.Series:
    """Both programs store a date as a number, and pyreadstat converts only the commonest kinds."""
    stata = _STATA_DATE.match(display)
    if not (stata or _SPSS_DATE.fullmatch(display)) or not is_numeric(values):
        return values
    step, origin = (_STATA_STEPS.get(stata[1] or "d"), "1960") if stata else ("s", "1582-10-14")
    if step is None:  # weeks, years and business days keep their numbers, as labels
        return values.astype("category")
    steps = values.to_numpy(float).astype(f"timedelta64[{step}]")
    return pd.Series((np.datetime64(origin) + steps).astype("datetime64[ms]"))


def _column(values: pd.Series) -> Column:
    """Text is read as in any other file, since it may well hold numbers."""
    words = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values
    if types.infer_dtype(words, skipna=True) == "string":
        return values.astype(object).where(values.notna(), "").tolist()
    return values
