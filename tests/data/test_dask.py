"""Dask collections on the local scheduler. test_cluster.py has real workers."""

from operator import add

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from latentia import DataError, Moments
from latentia.data.sources import as_moments, as_source, in_memory, map_rows
from latentia.data.table import Columns, as_table
from tests.data.checks import assert_moments_of, cut, first_minus_last, first_two

HEIGHTS = (0, 1, 59, 0, 90, 50, 0)
EVERYTHING = np.ones(200, bool)
LAYOUTS = {
    "one chunk": lambda X: da.from_array(X, -1),
    "uneven": lambda X: da.from_array(X, (HEIGHTS, -1)),
    "single rows": lambda X: da.from_array(X, (1, -1)),
    "tiles": lambda X: da.from_array(X, (HEIGHTS, (1, 0, 5))),
    "columns": lambda X: da.from_array(X, (-1, 1)),
    "unknown rows": lambda X: da.from_array(X, (30, 4))[da.from_array(EVERYTHING, 30)],
    "unknown columns": lambda X: da.from_array(X, (30, 4))[:, da.from_array(EVERYTHING[:6], 4)],
    "from a frame": lambda X: dd.from_pandas(pd.DataFrame(X), npartitions=3).to_dask_array(),
}


def partitioned(frame):
    return dd.from_map(lambda block: block, cut(frame, 0, 1, 60, 60, 150), meta=frame[:0])


def never_computed():
    return dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed"))


@pytest.mark.slow(but=["uneven", "unknown columns"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_in_any_layout(X, layout):
    X[:, 0] += 1e9
    array = LAYOUTS[layout](X)
    assert_moments_of(Moments.from_data(array), X)
    assert_moments_of(as_moments(as_source(array, use=[3, 0]), "FA"), X[:, [0, 3]])
    sample = as_source(array).sample(30, seed=1)
    np.testing.assert_array_equal(sample.values, as_table(X).sample(30, seed=1).values)
    vector = map_rows(array, Columns.numbered(6), first_minus_last, "gap")
    matrix = map_rows(array, Columns.numbered(6), first_two, ["u", "v"])
    assert (type(vector), vector.ndim, matrix.shape[1]) == (da.Array, 1, 2)
    np.testing.assert_array_equal(vector.compute(), X[:, 0] - X[:, -1])
    np.testing.assert_array_equal(matrix.compute(), X[:, :2])


def test_chunks_of_whole_columns_are_not_joined_into_the_whole_table(X):
    with dask.config.set({"array.chunk-size": X.nbytes // 5}):
        assert as_source(da.from_array(X, (-1, 1))).reduce(len, max) <= 40


def test_a_frame_with_empty_partitions(frame):
    data = partitioned(frame)
    assert_moments_of(Moments.from_data(data), frame)
    sample = as_source(data).sample(30, seed=1).frame()
    pd.testing.assert_frame_equal(sample, as_table(frame).sample(30, seed=1).frame())


def test_other_columns_of_a_frame_are_left_alone(frame):
    data = partitioned(frame).assign(note="text")
    assert_moments_of(as_moments(as_source(data, ["e", "b"]), "FA"), frame[["b", "e"]])
    with never_computed(), pytest.raises(DataError, match="Column 'note' is not numeric"):
        Moments.from_data(data)


def test_row_values_of_a_frame_are_lazy_and_labelled(frame):
    data, fitted = partitioned(frame).assign(note="text"), Columns.from_labels("cab")
    with never_computed():
        series = map_rows(data, fitted, first_minus_last, "gap", extra_ok=True)
        table = map_rows(data, fitted, first_two, ["c", "a"], extra_ok=True)
        signs = map_rows(data, fitted, lambda t: t.values[:, 0] > 0, "sign", int, extra_ok=True)
        with pytest.raises(DataError, match="not in the fit"):
            map_rows(data, fitted, first_two, ["c", "a"])
    assert (type(series), type(table)) == (dd.Series, dd.DataFrame)
    pd.testing.assert_series_equal(series.compute(), (frame.c - frame.b).rename("gap"))
    pd.testing.assert_frame_equal(table.compute(), frame[["c", "a"]])
    pd.testing.assert_series_equal(table["a"].compute(), frame.a)
    assert signs.dtype == signs.compute().dtype == int


def test_two_lazy_results_do_not_share_tasks(X):
    array = da.from_array(X, (50, -1))
    with never_computed():
        results = [
            map_rows(array, Columns.numbered(6), lambda t, j=j: t.values[:, j], "x") for j in (0, 1)
        ]
    np.testing.assert_array_equal(da.stack(results, axis=1).compute(), X[:, :2])


def test_each_partition_is_made_once(X):
    made = []

    def make(block):
        made.append(len(block))
        return block

    array = da.from_array(X, (10, -1)).map_blocks(make, meta=X[:0])
    assert_moments_of(as_moments(as_source(array), "FA"), X)
    assert made == [10] * 20


def test_summaries_merge_as_a_tree_and_in_order(X):
    source = as_source(da.from_array(X, (1, -1)))
    assert source.reduce(lambda rows: [rows[0, 0]], add) == X[:, 0].tolist()
    assert source.reduce(lambda rows: 0, lambda a, b: 1 + max(a, b)) <= 3 * 7


def test_jax_keeps_double_precision_in_dask_threads(X):
    import jax.numpy as jnp

    array = da.from_array(X, (100, -1))
    values = map_rows(array, Columns.numbered(6), lambda t: jnp.asarray(t.values[:, 0]), "x")
    np.testing.assert_array_equal(values.compute(), X[:, 0])


def test_bad_cells_are_named(frame):
    frame.iloc[170, 2] = np.nan
    X = frame.to_numpy()
    masked = np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999)
    places = {
        "partition 5: .*row 1170, column 'c'": partitioned(frame),
        "chunk 5: .*row 170, column 2": LAYOUTS["uneven"](X),
        "chunk 0: .*row 170, column 2": LAYOUTS["one chunk"](masked),
        "chunk 5, counting its own rows: .*row 20, column 2": LAYOUTS["unknown rows"](X),
    }
    for place, data in places.items():
        with pytest.raises(DataError, match=rf"{place}\). Use PPCA."):
            as_moments(data, "PCA", "Use PPCA.")
    frame.iloc[170, 2] = np.inf
    lazy = map_rows(partitioned(frame), Columns.numbered(6), first_minus_last, "gap")
    with pytest.raises(DataError, match="Infinite value at row 1170, column 'c'"):
        lazy.compute()


def test_a_filter_that_leaves_nothing_is_refused(frame):
    data = partitioned(frame)
    with pytest.raises(DataError, match="no rows"):
        Moments.from_data(data[data.a > 99])


def test_nothing_is_gathered(frame, X):
    array = da.from_array(X, (50, -1))
    with never_computed():
        for data in (array, partitioned(frame)):
            with pytest.raises(DataError, match="cannot be streamed or distributed"):
                in_memory(data, "Kernel PCA")
            with pytest.raises(DataError, match="not a Dask collection"):
                as_table(data)
        for data in (xr.DataArray(array), partitioned(frame).a, dask.delayed(X)):
            with pytest.raises(DataError, match="Expected a Dask array or frame"):
                as_source(data)
        with pytest.raises(DataError, match="not a Dask collection"):
            as_source([array, array])
        with pytest.raises(DataError, match=r"got shape \(200,\)"):
            as_source(array[:, 0])
    assert_moments_of(Moments.from_data(xr.DataArray(X)), X)
