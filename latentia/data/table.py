"""The door for rows held in memory: whatever comes in leaves as one checked float64 `Table`."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from numbers import Integral, Real
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pandas.api import types

from latentia.errors import DataError, counted, listing
from latentia.runtime import slices

Label = str | int
Summary = TypeVar("Summary")

BLOCK_CELLS = 2**21
_LARGEST_COPIED_BYTES = 2**28
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True)
class Columns:
    """Column labels. An array's columns are numbered from 0 and are not `named`."""

    labels: tuple[Label, ...]
    named: bool = True

    @classmethod
    def numbered(cls, count: int) -> "Columns":
        return cls(tuple(range(count)), named=False)

    @classmethod
    def from_labels(cls, labels: Any) -> "Columns":
        plain = tuple(int(x) if isinstance(x, Integral) else str(x) for x in labels)
        repeated = [label for label, count in Counter(plain).items() if count > 1]
        if repeated:
            raise DataError(
                f"Column names must be unique; rename the repeated {listing(repeated)}."
            )
        return cls(plain)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.labels)

    def where(self, selection: Any) -> list[Label]:
        """Labels at a boolean mask or at positions."""
        return [self.labels[j] for j in np.arange(len(self))[selection]]

    def positions_in(self, given: "Columns") -> list[int]:
        """Where each of these fitted columns stands in new data: by name if both have names."""
        if not (self.named and given.named):
            if len(given) != len(self):
                raise DataError(f"The fit has {len(self)} columns; the data have {len(given)}.")
            return list(range(len(self)))
        place = {label: j for j, label in enumerate(given.labels)}
        fitted = set(self.labels)
        differences = {
            "missing": [label for label in self.labels if label not in place],
            "not in the fit": [label for label in given.labels if label not in fitted],
        }
        if any(differences.values()):
            found = "; ".join(f"{k}: {listing(v)}" for k, v in differences.items() if v)
            raise DataError(f"The columns differ from the fit's ({found}). Pass the same columns.")
        return [place[label] for label in self.labels]


@dataclass(frozen=True, eq=False)
class Table:
    """`values` (n, p) in float64, finite but for NaN in missing cells. Never written to."""

    values: np.ndarray
    columns: Columns
    index: pd.Index

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def all_finite(self) -> bool:
        # One BLAS pass and no temporary; only a sum that is not finite needs a closer look.
        with np.errstate(all="ignore"):
            total = (np.ones(len(self)) @ self.values).sum()
        return bool(np.isfinite(total) or np.isfinite(self.values).all())

    @property
    def has_gaps(self) -> bool:
        return not self.all_finite

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tables with the same rows in the same order, whatever the column order."""
        digests = sorted(
            hashlib.sha256(np.where(np.isnan(column), np.nan, column + 0.0).tobytes()).digest()
            for column in self.values.T
        )
        return hashlib.sha256(b"".join(digests)).hexdigest()

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, index=self.index, columns=self.columns.index)

    def take(self, rows: Any) -> "Table":
        return Table(self.values[rows], self.columns, self.index[rows])

    def take_columns(self, positions: Sequence[int]) -> "Table":
        if list(positions) == list(range(len(self.columns))):
            return self
        columns = replace(self.columns, labels=tuple(self.columns.where(list(positions))))
        return Table(self.values[:, positions], columns, self.index)

    def without_empty_rows(self) -> "Table":
        return self.take(~np.isnan(self.values).all(axis=1)) if self.has_gaps else self

    def snapshot(self) -> "Table":
        """A table for a result to keep: its own copy, unless the table is very large."""
        if self.values.nbytes > _LARGEST_COPIED_BYTES:
            return self
        return replace(self, values=self.values.copy(order="K"))

    def reduce(
        self,
        summarize: Callable[[np.ndarray], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> Summary:
        """One pass over the rows, a block at a time."""
        blocks = slices(len(self), BLOCK_CELLS // len(self.columns))
        return reduce(merge, (summarize(self.values[block]) for block in blocks))

    def sample(self, size: int, seed: int) -> "Table":
        """At most `size` rows, drawn without replacement and kept in order."""
        if size >= len(self):
            return self
        return self.take(np.sort(np.random.default_rng(seed).choice(len(self), size, False)))

    def require_complete(self, method: str, way_out: str) -> None:
        if self.has_gaps:
            gaps = np.isnan(self.values)
            raise DataError(
                f"{method} cannot use missing cells ({gaps.sum():,} here, the first at "
                f"{self.describe_cell(gaps)}). {way_out}"
            )

    def require_observed_columns(self) -> None:
        if self.has_gaps and (empty := np.isnan(self.values).all(axis=0)).any():
            raise DataError(
                f"No value is observed in column {listing(self.columns.where(empty))}. "
                "Leave it out."
            )

    def describe_cell(self, mask: np.ndarray) -> str:
        row, column = np.unravel_index(np.argmax(mask), mask.shape)
        return f"row {listing([self.index[row]])}, column {listing(self.columns.where([column]))}"


def as_table(data: Any, allow_no_rows: bool = False) -> Table:
    """Check an array or a pandas, Polars or Arrow table. A float64 array is not copied."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | PathLike):
        raise DataError(f"Expected a table, not the path {str(data)!r}. Use lt.read_table(path).")
    frame = as_frame(data)
    table = _from_array(data) if frame is None else _from_frame(frame)
    if not table.columns or not (len(table) or allow_no_rows):
        raise _wrong_shape(table.values.shape)
    if not table.all_finite and (infinite := np.isinf(table.values)).any():
        raise DataError(
            f"Infinite value at {table.describe_cell(infinite)} "
            f"({counted(infinite.sum(), 'cell')} in all). Correct it, or write NaN if missing."
        )
    return table


def as_frame(data: Any) -> pd.DataFrame | None:
    """`data` as a pandas frame if it is any kind of table with column names."""
    if isinstance(data, pd.DataFrame):
        return data
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "get_columns"):
        # Polars' own to_pandas needs pyarrow, which its users need not have.
        return pd.DataFrame({column.name: column.to_numpy() for column in data.get_columns()})
    if library == "pyarrow" and hasattr(data, "column_names"):
        return data.to_pandas()
    if isinstance(data, dict) or (isinstance(data, np.ndarray) and data.dtype.names):
        return pd.DataFrame(data)
    return None


def is_numeric(column: pd.Series) -> bool:
    if types.is_object_dtype(column):
        return types.infer_dtype(column, skipna=True) in _NUMERIC_OBJECTS
    return types.is_numeric_dtype(column) and not types.is_complex_dtype(column)


def _from_frame(frame: pd.DataFrame) -> Table:
    columns = Columns.from_labels(frame.columns)
    if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in set(frame.dtypes)):
        return Table(frame.to_numpy(dtype=np.float64), columns, frame.index)
    series = [column for _, column in frame.items()]
    if unusable := [j for j, column in enumerate(series) if not is_numeric(column)]:
        raise DataError(
            f"Column {listing(columns.where(unusable))} is not numeric"
            f"{_first_word(series[unusable[0]])}. Leave it out, make it the index or code it as "
            "numbers."
        )
    cells = [column.to_numpy(dtype=np.float64, na_value=np.nan) for column in series]
    return Table(np.column_stack(cells), columns, frame.index)


def _first_word(column: pd.Series) -> str:
    cells = column.dropna()
    words = cells[pd.to_numeric(cells.astype(str), errors="coerce").isna()]
    for row, cell in (words if len(words) else cells).items():
        if not isinstance(cell, Real):
            return f" (row {listing([row])} holds {listing([cell])})"
    return f" (its type is {column.dtype})"


def _from_array(data: Any) -> Table:
    if hasattr(data, "toarray"):
        raise DataError("Sparse matrices are not supported. Pass data.toarray().")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError("The rows have different lengths. Write NaN in missing cells.") from error
    if array.ndim != 2:
        raise _wrong_shape(array.shape)
    numeric = array.dtype.kind in "fiub"
    values = np.asarray(array, np.float64) if numeric else _from_frame(pd.DataFrame(array)).values
    if np.ma.isMaskedArray(data):
        values = np.where(np.ma.getmaskarray(data), np.nan, values)
    return Table(values, Columns.numbered(array.shape[1]), pd.RangeIndex(len(array)))


def _wrong_shape(shape: tuple[int, ...]) -> DataError:
    hint = " Reshape one row to (1, p), or one column to (n, 1)." if len(shape) == 1 else ""
    return DataError(
        "Expected a 2-D table of shape (rows, columns), with at least one of each; "
        f"got shape {shape}.{hint}"
    )
