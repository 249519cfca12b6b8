"""One way in for every kind of `data`, and one way out for a value per row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from latentia.data.moments import Moments, gather
from latentia.data.table import Columns, Label, Summary, Table, as_table
from latentia.errors import DataError


class Rows(Protocol):
    """Rows that can be passed over: a `Table`, a stream of blocks or a Dask collection.

    Blocks are checked float64 arrays (m, p), m >= 1, with NaN in missing cells.
    """

    @property
    def columns(self) -> Columns: ...

    def reduce(
        self,
        summarize: Callable[[np.ndarray], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> Summary: ...

    def sample(self, size: int, seed: int) -> Table: ...


def as_source(data: Any, use: Sequence[Label] | None = None) -> Rows | Moments:
    """Check `data` without gathering it. With `use`, only those columns are checked and kept."""
    if isinstance(data, Moments):
        return data
    return as_table(data)


def as_rows(data: Any, method: str) -> Rows:
    """For a `method` that needs rows and can take them a block at a time."""
    source = as_source(data)
    if isinstance(source, Moments):
        raise DataError(f"{method} needs the rows themselves; moments do not hold enough.")
    return source


def in_memory(data: Any, method: str) -> Table:
    """For a `method` that needs all rows at once. Never gathers a distributed table."""
    rows = as_rows(data, method)
    if not isinstance(rows, Table):
        raise DataError(
            f"{method} needs all rows in memory and cannot be streamed or distributed. Pass a "
            "sample, or gather the table yourself."
        )
    return rows


def as_moments(data: Any, method: str, way_out: str = "Fit the rows themselves.") -> Moments:
    """Moments in one pass. `way_out` tells what to do if cells are missing."""
    source = as_source(data)
    if isinstance(source, Moments):
        return source
    if isinstance(source, Table):
        source.require_complete(method, way_out)
        return gather(source.values, source.columns)
    return source.reduce(partial(gather, columns=source.columns), Moments.merge)


def conform(data: Any, fitted: Columns, method: str) -> Table:
    """New rows in memory, with their columns in the fit's order."""
    table = in_memory(data, method)
    return table.take_columns(fitted.positions_in(table.columns))


def map_rows(
    data: Any,
    fitted: Columns,
    function: Callable[[Table], np.ndarray],
    output: str | Sequence[Label],
    dtype: type = float,
) -> Any:
    """`function` of new rows, labelled like them, and lazy if they are a Dask collection.

    It returns (m,) for a series called `output`, or (m, k) for a frame with the columns `output`.
    """
    table = conform(data, fitted, "Prediction")
    values = function(table)
    if isinstance(output, str):
        return pd.Series(values, index=table.index, name=output)
    return pd.DataFrame(values, index=table.index, columns=pd.Index(output))
