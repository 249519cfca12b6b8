from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from latentia import DataError, Moments
from latentia.data.sources import as_source, conform, in_memory, map_rows
from latentia.data.table import Columns, as_table
from tests.data.checks import first_minus_last, first_two

SHAPES = arrays.array_shapes(min_dims=2, max_dims=2, max_side=6)
WITH_GAPS = arrays.arrays(float, SHAPES, elements=st.floats(allow_infinity=False))
NUMBER_TYPES = st.one_of(
    arrays.boolean_dtypes(),
    arrays.integer_dtypes(),
    arrays.unsigned_integer_dtypes(),
    arrays.floating_dtypes(),
)


def named(values):
    return pd.DataFrame(values, columns=[f"x{j}" for j in range(values.shape[1])])


@given(arrays.arrays(NUMBER_TYPES, SHAPES, elements={"allow_infinity": False, "allow_nan": False}))
def test_every_number_type_equals_its_double_cast(values):
    for data in (values, named(values), values.tolist(), values.astype(object)):
        table = as_table(data)
        assert table.values.dtype == np.float64
        np.testing.assert_array_equal(table.values, values.astype(float))


@given(WITH_GAPS, st.sampled_from([-999.0, np.inf]))
def test_every_spelling_of_missing_is_nan(values, hidden):
    gaps = np.isnan(values)
    masked = np.ma.array(np.where(gaps, hidden, values), mask=gaps)
    spellings = [
        masked,
        list(masked),
        named(values).astype("Float64"),
        named(values).astype("double[pyarrow]"),
        named(np.where(gaps, None, values)),
        named(np.where(gaps, pd.NA, values)),
        pl.from_pandas(named(values)),
        pa.Table.from_pandas(named(values)),
    ]
    for data in spellings:
        table = as_table(data)
        np.testing.assert_array_equal(table.values, values)
        assert table.has_gaps == gaps.any()


@given(WITH_GAPS, st.sampled_from([np.inf, -np.inf]), st.data())
def test_infinity_is_refused_by_row_and_column(values, infinity, draws):
    row, column = (draws.draw(st.integers(0, size - 1)) for size in values.shape)
    values[row, column] = infinity
    frame = named(values).rename(index="r{}".format)
    with pytest.raises(DataError, match=f"Infinite value at row 'r{row}', column 'x{column}'"):
        as_source(frame)


@given(WITH_GAPS, st.data())
def test_columns_are_matched_by_name_in_any_order(values, draws):
    frame = named(values)
    fitted = as_table(frame)
    shuffled = frame[draws.draw(st.permutations(list(frame.columns)))]
    np.testing.assert_array_equal(conform(shuffled, fitted.columns, "Scoring").values, values)
    assert as_table(shuffled).fingerprint == fitted.fingerprint


def test_fingerprint_sees_one_cell_and_the_order_of_rows(X):
    changed = X.copy()
    changed[3, 3] = np.nextafter(X[3, 3], 9)
    assert len({as_table(rows).fingerprint for rows in (X, changed, X[::-1])}) == 3


def test_huge_finite_values_are_not_taken_for_gaps():
    assert not as_table(np.full((4, 2), 1e308)).has_gaps


def test_a_double_array_is_not_copied_but_a_snapshot_is(X):
    table = as_source(X)
    assert np.shares_memory(table.values, X)
    assert not np.shares_memory(table.snapshot().values, X)


def test_decimals_and_nullable_booleans_are_numbers():
    data = pl.DataFrame({"price": [Decimal("1.5"), None], "sold": [None, True], "n": [3, None]})
    for table in (data, data.to_arrow(), data.to_dict(as_series=False)):
        np.testing.assert_array_equal(
            as_table(table).values, [[1.5, np.nan, 3], [np.nan, 1, np.nan]]
        )


@pytest.mark.parametrize(
    "column",
    [
        ["a", "b"],
        ["1", "2"],
        [1.0, "n/a"],
        [1j, 2j],
        [[1, 2], [3, 4]],
        pd.Categorical([1, 2]),
        pd.to_datetime(["2020-01-01", "2020-01-02"]),
        pd.to_timedelta([1, 2], unit="s"),
    ],
)
def test_other_columns_are_refused_by_name_unless_unused(column):
    frame = pd.DataFrame({"x": [1, 2], "odd": column})
    with pytest.raises(DataError, match="Column 'odd' is not numeric"):
        as_source(frame)
    np.testing.assert_array_equal(as_source(frame, use=["x"]).values, [[1], [2]])


def test_a_nested_polars_column_is_named():
    data = pl.DataFrame({"x": [1.0], "pair": [[1, 2]]}, {"x": float, "pair": pl.Array(int, 2)})
    with pytest.raises(DataError, match="Column 'pair' is not numeric"):
        as_source(data)


def test_a_stray_word_is_named():
    with pytest.raises(DataError, match="row 2 holds 'n/a'"):
        as_source(pd.DataFrame({"x": ["1", "2", "n/a"]}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones(3), r"got shape \(3,\)"),
        (pd.Series([1.0, 2.0]), r"got shape \(2,\)"),
        (np.ones((2, 2, 2)), r"got shape \(2, 2, 2\)"),
        (np.ones((2, 2, 2)).tolist(), r"got shape \(2, 2, 2\)"),
        (np.ones((0, 3)), r"got shape \(0, 3\)"),
        (pd.DataFrame(index=range(3)), r"got shape \(3, 0\)"),
        ([], r"got shape \(0,\)"),
        ([[1, 2], [3]], "different lengths"),
        ({"a": [1, 2], "b": [3]}, "one length"),
        (None, "not NoneType"),
        (pl.LazyFrame({"a": [1]}), "not LazyFrame"),
        (scipy.sparse.eye_array(3), "toarray"),
        ("table.csv", "read_table"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "repeated 'a'"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        as_source(data)


def test_use_keeps_the_data_order_and_checks_nothing_else(frame):
    messy = pd.concat([frame.assign(b=np.inf, note="text"), frame[["f"]]], axis=1)
    table = as_source(messy, use=["e", "a", "c", "a"])
    pd.testing.assert_frame_equal(table.frame(), frame[["a", "c", "e"]])
    with pytest.raises(DataError, match="repeated 'f'"):
        as_source(messy, use=["a", "f"])


def test_use_names_every_absent_column(frame):
    for data in (frame, as_table(frame), Moments.from_data(frame), [frame]):
        with pytest.raises(DataError, match="no column 'y', 'z'"):
            as_source(data, use=["y", "a", "z"])
    with pytest.raises(DataError, match="numbered"):
        as_source(frame.to_numpy(), use=["a"])


def test_columns_picked_by_number_are_found_again(X):
    fitted = as_source(X, use=[4, 0]).columns
    for data in (X, X[:, [0, 4]]):
        table = conform(data, fitted, "Scoring", extra_ok=True)
        np.testing.assert_array_equal(table.values, X[:, [0, 4]])
    with pytest.raises(DataError, match="has 2 columns; the data have 3"):
        conform(X[:, :3], fitted, "Scoring", extra_ok=True)


def test_changed_columns_are_listed(frame):
    fitted = Columns.from_labels("abcdef")
    changed = frame.drop(columns="c").assign(note="text")
    with pytest.raises(DataError, match="missing: 'c'; not in the fit: 'note'"):
        conform(changed, fitted, "Scoring")
    with pytest.raises(DataError, match=r"\(missing: 'c'\)"):
        conform(changed, fitted, "Scoring", extra_ok=True)
    with pytest.raises(DataError, match="has 6 columns; the data have 7"):
        conform(np.ones((2, 7)), fitted, "Scoring", extra_ok=True)


def test_row_values_are_labelled_like_the_rows(frame):
    fitted = Columns.from_labels("cab")
    data = frame.assign(note="text")
    series = map_rows(data, fitted, first_minus_last, "gap", extra_ok=True)
    pd.testing.assert_series_equal(series, (frame.c - frame.b).rename("gap"))
    table = map_rows(data, fitted, first_two, ["c", "a"], extra_ok=True)
    pd.testing.assert_frame_equal(table, frame[["c", "a"]])


def test_empty_rows_and_columns(frame):
    frame.iloc[0] = np.nan
    assert as_table(frame).without_empty_rows().index.equals(frame.index[1:])
    with pytest.raises(DataError, match="column 'd'"):
        as_table(frame.assign(d=np.nan)).require_observed_columns()


def test_moments_are_not_rows(X):
    moments = Moments.from_data(X)
    with pytest.raises(DataError, match="Kernel PCA needs the rows"):
        in_memory(moments, "Kernel PCA")
    with pytest.raises(DataError, match="needs the rows"):
        map_rows(moments, Columns.numbered(6), first_two, ["a", "b"])
