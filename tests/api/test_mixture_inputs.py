import numpy as np
import pandas as pd
import pytest

import latentia as lt
from tests.dense import mixture as dense

TWO = lt.SphericalMixture(2)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e9), (1e-5, 0), (1e-40, 0), (1e40, 0)])
def test_offsets_and_units_move_only_what_they_should(scale, offset, B, y):
    rows = B * scale + offset
    fit = TWO.fit_ml(rows)
    np.testing.assert_allclose(fit.variances / scale**2, [0.7219, 0.9809], atol=5e-5)
    assert fit.predict(rows).tolist() == y.tolist()
    expected = TWO.fit_ml(B).log_likelihood - B.size * np.log(scale)
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-4)


def test_very_distant_clusters_keep_their_variances(B, y):
    fit = TWO.fit_ml(B + 1e8 * y[:, None])
    np.testing.assert_allclose(fit.variances, [0.7219, 0.9809], atol=5e-5)
    assert fit.converged


def test_single_precision_is_its_double_cast(B):
    single = (B + 1e4).astype("f4")
    dense.assert_same_estimates(TWO.fit_ml(single), TWO.fit_ml(single.astype(float)), 0)


@pytest.mark.parametrize("scale", [10, 1e6])
def test_unlike_units_are_named(scale, X):
    frame = pd.DataFrame(X * [scale, 1, 1, 1, 1, 1], columns=list("abcdef"))
    for method in (TWO.fit_ml, TWO.fit_projection):
        with pytest.warns(lt.LatentiaWarning, match="units.*'a' has standard deviation"):
            assert len(method(frame).warnings) == 1


def test_a_column_that_is_wide_because_it_holds_the_clusters_is_no_fault(B, y):
    assert TWO.fit_ml(B + np.outer(y, [100, -8])).warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("jitter", [0, 1e-9])
def test_a_collapsed_cluster_never_wins_over_a_sound_fit(k, jitter, B):
    rows = np.r_[B, 4 + jitter * np.random.default_rng(0).normal(size=(5, 2))]
    for seed in range(2):
        fit = lt.SphericalMixture(k).fit_ml(rows, seed=seed)
        assert not fit.degenerate
        assert fit.variances.min() > 1e-4 * rows.var(axis=0).mean()
        assert fit.log_likelihood == pytest.approx(fit.score_samples(rows).sum())


def test_a_fit_that_can_only_collapse_is_flagged_and_loses_on_every_criterion():
    with pytest.warns(lt.LatentiaWarning, match="collapsed onto 10 rows"):
        fit = TWO.fit_ml(np.repeat([[0.0, 0], [1, 1]], 10, 0))
    assert fit.degenerate
    assert not fit.converged
    assert fit.aic == fit.bic == fit.icl == np.inf
    assert fit.predict([[0.9, 0.9]]).tolist() == [1]


def test_an_outlier_may_be_a_cluster_if_the_variance_is_shared(B):
    fit = lt.SphericalMixture(3, shared_variance=True).fit_ml(np.r_[B, [[1e9, -1e9]]])
    np.testing.assert_allclose(fit.weights * 101, [50, 50, 1])
    np.testing.assert_allclose(fit.variances, (0.7219 + 0.9809) * 50 / 101, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.repeat([[0.0, 0], [1, 1]], 10, 0), "2 distinct rows, too few for 3 clusters"),
        (np.full((9, 2), 0.1), "No column varies"),
        (np.c_[np.arange(9.0), np.full(9, np.nan)], "No value is observed in column 1"),
        (np.full((9, 2), np.nan), "No value is observed"),
        (np.c_[np.arange(9.0), np.arange(9.0) * 1e200], "Column 1.*Change the units"),
        (np.arange(9.0), "2-D"),
        (lt.Moments.from_covariance(np.eye(2), 50), "needs the rows"),
    ],
)
def test_unusable_data_are_refused_by_name(rows, message):
    with pytest.raises(lt.DataError, match=message):
        lt.SphericalMixture(3).fit_ml(rows)


def test_shuffled_rows_and_another_seed_give_the_same_clusters(B):
    shuffled = np.random.default_rng(0).permutation(B)
    dense.assert_same_estimates(TWO.fit_ml(shuffled, seed=5), TWO.fit_ml(B), 1e-9)


def test_more_columns_than_rows():
    rows = np.random.default_rng(0).normal(size=(8, 300)) + np.repeat([0, 2], 4)[:, None]
    assert np.ptp(TWO.fit_ml(rows).predict(rows).to_numpy().reshape(2, 4), axis=1).sum() == 0
