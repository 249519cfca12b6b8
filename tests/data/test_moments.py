import pickle
import tracemalloc
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentia import DataError, Moments, runtime
from latentia.data.scatter import is_constant, scatter_of
from latentia.data.sources import as_moments, as_source
from tests.data.checks import assert_moments_of, cut


@st.composite
def tables(draw):
    """Tall or wide, with each column in its own units and at its own distance from zero."""
    n, p = draw(st.integers(1, 80)), draw(st.integers(1, 14))

    def per_column(*choices):
        return np.array(draw(st.lists(st.sampled_from(choices), min_size=p, max_size=p)))

    rng = np.random.default_rng(draw(st.integers(0, 99)))
    rows = rng.normal(size=(draw(st.sampled_from([n, 1 + n // 10])), p)) @ rng.normal(size=(p, p))
    return (rows + per_column(0.0, -1e4, 1e9)) * per_column(1.0, 1e-8, 1e6)


@given(tables())
def test_moments_match_two_passes(rows):
    assert_moments_of(Moments.from_data(rows), rows)


@pytest.mark.slow
@settings(max_examples=100)
@given(tables(), st.data())
def test_any_split_merges_in_any_order(rows, draws):
    cuts = sorted(draws.draw(st.lists(st.integers(0, len(rows)), max_size=8)))
    parts = [Moments.from_data(block) for block in cut(rows, *cuts) if len(block)]
    while len(parts) > 1:
        first, second, *rest = draws.draw(st.permutations(parts))
        parts = [first + second, *rest]
    assert_moments_of(parts[0], rows)


@given(tables())
def test_the_root_gives_back_the_scatter(rows):
    moments = Moments.from_data(rows)
    root, spread = scatter_of(moments).root(), np.sqrt(scatter_of(moments).variances)
    assert len(root) <= min(rows.shape[1], len(rows) - 1)
    error = abs(root.T @ root / len(rows) - moments.covariance.to_numpy())
    assert (error <= 1e-12 * np.outer(spread, spread)).all()


@given(tables(), st.data())
def test_columns_can_be_kept_afterwards(rows, draws):
    use = draws.draw(st.lists(st.integers(0, rows.shape[1] - 1), min_size=1))
    assert_moments_of(as_source(Moments.from_data(rows), use=use), rows[:, sorted(set(use))])


@given(tables())
def test_a_published_matrix_stands_for_its_rows(rows):
    both = np.r_[rows, rows[::-1] * (1 + 1e-3), rows * (1 - 1e-3)]
    moments = Moments.from_data(both)
    lower = np.where(np.tri(rows.shape[1], dtype=bool), moments.covariance, np.nan)
    assert_moments_of(Moments.from_covariance(lower, len(both), mean=moments.mean), both)


@pytest.mark.parametrize("dtype", ["f4", "i1", "i8", "?"])
def test_narrow_types_give_the_moments_of_their_double_cast(X, dtype):
    values = {"f4": X + 1e4, "i1": (X * 30).clip(-127, 127), "i8": X * 9 + 3e9, "?": X > 0}[dtype]
    assert_moments_of(Moments.from_data(values.astype(dtype)), values.astype(dtype))


def test_a_table_taller_than_one_block_with_a_far_first_row():
    rows = np.random.default_rng(0).normal(size=(300_000, 2)) + 1e9
    rows[0] = 0
    assert_moments_of(Moments.from_data(rows), rows)
    assert_moments_of(Moments.from_data(cut(rows, 1, 7)), rows)


@pytest.mark.slow
def test_thousands_of_merges_lose_nothing():
    rows = np.random.default_rng(0).normal(size=(2000, 3)) + 1e9
    assert_moments_of(reduce(add, (Moments.from_data(row[None]) for row in rows)), rows)


def test_a_constant_column_has_no_variance(X):
    moments = Moments.from_data(cut(np.c_[X, np.full(200, 0.1)], 3, 77))
    assert is_constant(scatter_of(moments).variances, scatter_of(moments).mean).tolist() == [
        False
    ] * 6 + [True]


def test_wide_blocks_never_form_a_square_matrix():
    rows = np.random.default_rng(0).normal(size=(12, 5000))
    tracemalloc.start()
    moments = Moments.from_data(cut(rows, 1, 5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * rows.nbytes
    np.testing.assert_allclose(scatter_of(moments).variances, rows.var(axis=0))


def test_a_scatter_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(runtime, "usable_memory", lambda: 1e5)
    with pytest.raises(DataError, match=r"100 x 100 scatter matrix needs .* GiB"):
        Moments.from_data(np.eye(101, 100))
    with pytest.raises(DataError, match="x 1,000 scatter matrix needs"):
        Moments.from_data(np.ones((2, 1000)) for _ in range(9))


def test_merging_matches_names(frame):
    merged = Moments.from_data(frame[:80]) + Moments.from_data(frame[80:].iloc[:, ::-1])
    assert list(merged.columns) == list("abcdef")
    assert_moments_of(pickle.loads(pickle.dumps(merged)), frame)
    with pytest.raises(DataError, match="missing: 'a'; not in the first table: 'z'"):
        merged + Moments.from_data(frame.rename(columns={"a": "z"}))
    with pytest.raises(DataError, match="both means"):
        merged + Moments.from_covariance(frame.cov(), 200)
    with pytest.raises(TypeError, match="from_data"):
        merged + frame


def test_gaps_and_infinities_are_told_apart(frame):
    for rows in (frame, frame[:4]):
        rows = rows.copy()
        rows.loc[1002, "c"] = np.nan
        with pytest.raises(DataError, match=r"PCA cannot .* row 1002, column 'c'\). Use PPCA."):
            as_moments(rows, "PCA", "Use PPCA.")
        rows.loc[1000, "e"] = np.inf
        with pytest.raises(DataError, match="Infinite value at row 1000, column 'e'"):
            as_moments(rows, "PCA")


def test_units_beyond_double_precision_are_refused(frame):
    with pytest.raises(DataError, match="overflow in column 'b'"):
        Moments.from_data(frame.assign(b=frame.b * 1e160))
    with pytest.raises(DataError, match="overflow in column 'b'"):
        Moments.from_data([frame.assign(b=1e160), frame.assign(b=-1e160)])
    for scale in (1e-160, 1e-200):
        with pytest.raises(DataError, match="underflow in column 'b'"):
            Moments.from_data(frame.assign(b=frame.b * scale))


def test_a_matrix_and_its_mean_are_read_by_label(frame):
    matrix = frame.cov(ddof=0).iloc[::-1]
    moments = Moments.from_covariance(matrix, 200, mean=frame.mean().iloc[::-1])
    assert_moments_of(moments, frame)
    assert list(Moments.from_covariance(np.eye(2), 9, columns=["u", "v"]).columns) == ["u", "v"]


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (np.ones((2, 3)), {}, "square"),
        ([[1, 0.5], [0.4, 1]], {}, "not symmetric at columns 0, 1"),
        ([[1, 2], [2, 1]], {}, "not positive semidefinite"),
        ([[1, 0], [0, 0]], {}, "variance of column 1"),
        ([[1, np.nan], [np.nan, 1]], {}, "no entry for columns 0, 1"),
        (np.eye(2), {"mean": [0, 0, 0]}, "has 2 columns"),
        (np.eye(2), {"mean": [0, np.nan]}, "every column's mean"),
        (np.eye(2), {"columns": ["a"]}, "1 names for 2 columns"),
        (np.eye(9), {}, "rank 9.* 5 rows"),
        (np.eye(2) * 1e308, {}, "overflow"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, options, message):
    with pytest.raises(DataError, match=message):
        Moments.from_covariance(matrix, 5, **options)


def test_a_matrix_read_with_its_row_names_as_a_column_is_refused():
    with pytest.raises(DataError, match="make it the index"):
        Moments.from_covariance(pd.DataFrame({"name": ["a", "b"], "a": [1, 0], "b": [0, 1]}), 9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_rows_shared_among_threads_give_numpys_covariance(order, offset):
    noise = np.random.default_rng(0).integers(-50, 50, (60_001, 40)).astype(float)
    moments = Moments.from_data(np.asarray(noise + offset, order=order))
    np.testing.assert_allclose(moments.covariance, np.cov(noise.T, ddof=0), atol=1e-10)
    np.testing.assert_allclose(moments.mean, offset + noise.mean(axis=0), rtol=1e-15, atol=1e-13)
