"""One way in for every kind of `data`, and one way out for a value per row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from latentia.data.blockwise import Blockwise, RowFunction
from latentia.data.parquet import is_parquet, open_parquet
from latentia.data.scatter import Gathered, Scatter, gather_complete, scatter_of
from latentia.data.streams import is_stream, open_blocks, open_memory_map
from latentia.data.table import Chooser, Columns, Label, Summary, Table, convert, is_dask
from latentia.errors import DataError
from latentia.runtime import core_count, require_memory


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


def as_source(data: Any, use: Sequence[Label] | None = None) -> Rows | Scatter:
    """Check `data` without gathering it. With `use`, only those columns are checked and kept.

    An iterator is started here, so pass on the result and not `data` again.
    """
    source = _open(data, partial(Columns.positions_of, use=use), extra_ok=use is not None)
    return source.checked() if isinstance(source, Table) else source


def as_unscanned(data: Any) -> Rows | Scatter:
    """`as_source` without its scan of a table's cells, for a caller whose own pass finds faults."""
    return _open(data, Columns.positions_of)


def as_rows(data: Any, method: str) -> Rows:
    """For a `method` that needs rows and can take them a block at a time."""
    source = as_source(data)
    if isinstance(source, Scatter):
        raise _needs_rows(method)
    return source


def in_memory(data: Any, method: str) -> Table:
    """For a `method` that needs all rows at once. Never gathers a distributed table."""
    return _whole(data, Columns.positions_of, method)


def as_moments(data: Any, method: str, way_out: str = "Fit the rows themselves.") -> Scatter:
    """Moments in one pass. `way_out` tells what to do if cells are missing."""
    source = _open(data, Columns.positions_of)
    if isinstance(source, Scatter):
        return source
    if isinstance(source, Table):
        moments = gather_complete(source, method, way_out, core_count())
    else:
        moments = source.fold(partial(_block_moments, method, way_out), Scatter.merge)
    return moments.without_underflow()


def conform(data: Any, fitted: Columns, method: str, *, extra_ok: bool = False) -> Table:
    """New rows in memory, with their columns in the fit's order. `extra_ok` allows others too."""
    return _whole(data, partial(fitted.positions_in, extra_ok=extra_ok), method)


def map_rows(
    data: Any,
    fitted: Columns,
    function: Callable[[Table], np.ndarray],
    output: str | Sequence[Label],
    dtype: type = float,
    *,
    extra_ok: bool = False,
) -> Any:
    """`function` of new rows, labelled like them, and lazy if they are a Dask collection.

    It returns (m,) for a series called `output`, or (m, k) for a frame with the columns `output`.
    It may be called a block at a time and in another process.
    """
    source = _open(data, partial(fitted.positions_in, extra_ok=extra_ok), extra_ok)
    if isinstance(source, Scatter):
        raise _needs_rows("Prediction")
    row_function = RowFunction(function, output, dtype)
    if isinstance(source, Table):
        return row_function.label(function(source.checked()), source.index)
    return source.map(row_function)


def _open(data: Any, choose: Chooser, extra_ok: bool = False) -> Table | Blockwise | Scatter:
    """The chosen columns of any kind of `data`, with no cell `checked` yet."""
    if isinstance(data, Gathered):
        data = scatter_of(data)
    if isinstance(data, Scatter):
        return data.take_columns(choose(data.columns))
    if (blocks := _as_blockwise(data)) is not None:
        return blocks.take_columns(choose(blocks.columns), extra_ok)
    return convert(data, choose)


def _as_blockwise(data: Any) -> Blockwise | None:
    if isinstance(data, Blockwise):
        return data
    if is_dask(data):
        from latentia.data.partitions import open_dask

        return open_dask(data)
    if isinstance(data, np.memmap):
        return open_memory_map(data)
    if is_parquet(data):
        return open_parquet(data)
    return open_blocks(data) if is_stream(data) else None


def _whole(data: Any, choose: Chooser, method: str) -> Table:
    if isinstance(data, np.memmap):
        require_memory(8 * data.size, f"{method} reads all rows at once, which", "Pass a sample.")
        data = np.asarray(data)
    source = _open(data, choose)
    if isinstance(source, Scatter):
        raise _needs_rows(method)
    if not isinstance(source, Table):
        raise DataError(
            f"{method} needs all rows in memory and cannot be streamed or distributed. Pass a "
            "sample, or gather the table yourself."
        )
    return source.checked()


def _block_moments(method: str, way_out: str, table: Table, number: int) -> Scatter:
    return gather_complete(table, method, way_out)


def _needs_rows(method: str) -> DataError:
    return DataError(f"{method} needs the rows themselves; moments do not hold enough.")
