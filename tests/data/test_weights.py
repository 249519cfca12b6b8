"""A whole weight is its row repeated, by every way in."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import latentia as lt
from latentia.data.sources import as_rows, as_source, in_memory

W = np.arange(200) % 3


@pytest.fixture
def frame(X):
    return pd.DataFrame(X + 1e6 * np.eye(6)[0], np.arange(200) + 1000, list("abcdef"))


def blocks_of(table):
    """The first block holds only a row of weight 0, and the second is wide."""
    return [table[:1], table[1:4], table[4:90], table[90:]]


def as_parquet(table, folder):
    table.to_parquet(folder / "rows.parquet")
    return folder / "rows.parquet"


WAYS = {
    "array": lambda frame, _: (frame.to_numpy(), W),
    "shuffled series": lambda frame, _: (frame, pd.Series(W, frame.index).sample(frac=1)),
    "column": lambda frame, _: (frame.assign(n=W)[list("abncdef")], "n"),
    "numbered column": lambda frame, _: (np.c_[frame, W], 6),
    "blocks": lambda frame, _: (blocks_of(frame.assign(n=W)), "n"),
    "parquet": lambda frame, folder: (as_parquet(frame.assign(n=W), folder), "n"),
    "dask frame": lambda frame, _: (dd.from_pandas(frame.assign(n=W), npartitions=3), "n"),
    "dask array": lambda frame, _: (da.from_array(np.c_[W, frame], ((1, 3, 196), 7)), 0),
}


@pytest.mark.slow(but=["shuffled series"])
@pytest.mark.parametrize("way", WAYS)
def test_moments_samples_and_pca_are_those_of_the_repeated_rows(way, frame, tmp_path):
    data, weights = WAYS[way](frame, tmp_path)
    repeated = np.repeat(frame.to_numpy(), W, axis=0)
    moments = lt.Moments.from_data(data, weights=weights)
    assert moments.n_obs == 199 and isinstance(moments.n_obs, int)
    assert_allclose(moments.mean, repeated.mean(axis=0), rtol=1e-12)
    assert_allclose(moments.covariance, np.cov(repeated.T, ddof=0), atol=1e-12)
    variances = np.linalg.eigvalsh(np.corrcoef(repeated.T))[:3:-1]
    for solver in ("auto", "svd", "randomized"):
        fit = lt.PCA(2, scale=True, solver=solver).fit(data, weights=weights)
        assert fit.n_obs == 199
        assert_allclose(fit.explained_variance, variances, rtol=1e-9)
    # Opened twice, as a fit that hands its source on does.
    sample = as_rows(as_source(data, weights=weights), "A test").sample(50, seed=1)
    rows = pd.Index(frame["b"]).get_indexer(sample.values[:, 1])
    assert len(sample) == 50 and sample.weights.all()
    assert_array_equal(sample.weights, W[rows])


@pytest.mark.parametrize("n", [4, 40])
def test_fractions_and_very_uneven_weights_lose_no_direction(n, X):
    weights = np.r_[np.full(n - 1, 1e-9), 2.5]
    expected = np.cov(X[:n].T, aweights=weights, ddof=0)
    moments = lt.Moments.from_data(X[:n], weights=weights)
    assert_allclose(moments.covariance, expected, rtol=1e-9)
    variances = np.linalg.eigvalsh(expected)[:2:-1] * weights.sum() / (weights.sum() - 1)
    assert_allclose(
        lt.PCA(3, solver="svd").fit(moments + moments).singular_values ** 2 / 2,
        variances * (weights.sum() - 1),
        rtol=1e-8,
    )


def test_a_row_of_weight_zero_is_never_looked_at(frame):
    frame.iloc[0, 0], frame.iloc[3, 1] = np.inf, np.nan
    table = in_memory(frame, "A test", weights=W)
    assert_array_equal(table.index, frame.index[W > 0])
    assert not table.has_gaps


def test_weights_are_copied_kept_and_part_of_the_fingerprint(frame, tmp_path):
    weights = W + 1.0
    table = in_memory(frame, "A test", weights=weights)
    fit = lt.PCA(2).fit(frame, weights=weights)
    weights[:] = 1
    assert_array_equal(table.snapshot().take_columns([1, 0]).take([5, 1]).weights, [3, 2])
    plain = in_memory(frame, "A test").fingerprint
    assert in_memory(frame, "A test", weights=weights).fingerprint == plain != table.fingerprint
    fit.save(tmp_path / "fit.nc", rows=True)
    assert_array_equal(lt.load(tmp_path / "fit.nc")._sample.weights, W + 1)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(3), "each of the 200 rows"),
        (2.5, "each of the 200 rows"),
        (np.r_[1, -1, np.ones(198)], "row 1001 is -1"),
        (np.r_[np.inf, np.ones(199)], "row 1000 is inf"),
        (np.ma.masked_equal(W, 1), "row 1001 is nan"),
        (np.zeros(200), "Every weight is zero"),
        (np.full(200, "1"), "must be numbers"),
        (pd.Series(W), "another index"),
        (np.full(200, 1 / 200), "Weights are counts"),
        ("count", "no column 'count'"),
        ("b", "Weights must be finite and not negative"),
    ],
)
def test_bad_weights_are_refused_by_name(weights, message, frame):
    with pytest.raises(lt.DataError, match=message):
        lt.PCA(2).fit(frame, weights=weights)


def test_weights_that_cannot_follow_the_rows_are_refused(frame):
    for data, weights, message in [
        (blocks_of(frame), W, "keep them in a column"),
        (frame, da.from_array(W), "keep them in a column"),
        (blocks_of(frame.assign(n=0)), "n", "no rows.*weights"),
        (blocks_of(frame.assign(n=np.r_[W[:-1], -1])), "n", "block 3: The weight of row 1199"),
        (lt.Moments.from_data(frame), W, "already"),
    ]:
        with pytest.raises(lt.DataError, match=message):
            lt.Moments.from_data(data, weights=weights)
