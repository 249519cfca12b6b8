import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import TimeSeriesSplit

import latentia as lt

MODEL = lt.DiagonalGaussian()


def scored(X, train, test):
    density = stats.norm(np.nanmean(X[train], axis=0), np.nanstd(X[train], axis=0))
    return density.logpdf(X[test]).sum(axis=1)


def test_a_time_series_is_scored_on_later_rows(X):
    X[[3, 120]] = np.nan  # positions still count the empty rows
    pairs = list(TimeSeriesSplit(3).split(X))
    expected = np.concatenate([scored(X, *pair) for pair in pairs])
    found = MODEL.cross_validate(X, folds=TimeSeriesSplit(3))
    assert list(found.elpd_i.index) == [row for row in range(50, 200) if row != 120]
    assert_allclose(found.elpd_i, expected[~np.isnan(expected)])
    masks = [[np.isin(np.arange(200), rows) for rows in pair] for pair in reversed(pairs)]
    ranking = lt.compare({"none": found, "two": lt.PPCA(2).cross_validate(X, folds=masks)})
    assert list(ranking.index) == ["two", "none"]


def test_a_row_tested_twice_gets_the_mean_of_its_scores(X):
    pairs = [(range(50), [199]), (range(50, 100), [199])]
    expected = np.mean([scored(X, *pair) for pair in pairs])
    assert MODEL.cross_validate(X, folds=pairs).elpd == pytest.approx(expected)


@pytest.mark.parametrize(
    "other", [2, [(range(90), range(100, 200))], [(range(100), range(100, 190))]]
)
def test_results_of_different_folds_are_not_compared(X, other):
    first = MODEL.cross_validate(X, folds=[(range(100), range(100, 200))])
    with pytest.raises(ValueError, match="same folds"):
        lt.compare({"a": first, "b": MODEL.cross_validate(X, folds=other)})


@pytest.mark.parametrize(
    ("folds", "words"),
    [
        ("5", "whole number"),
        ([], "no .train, test. pair"),
        ([0, 1, 0], "not a .train, test. pair"),
        ([(range(100), range(99, 200))], "trains and tests on row 99"),
        ([(range(100), [200])], "unusable test rows"),
        ([(range(100), [-1])], "unusable test rows"),
        ([(["a"], [1])], "unusable training rows"),
        ([(range(100), [])], "no test rows"),
    ],
)
def test_bad_folds_are_refused(X, folds, words):
    with pytest.raises(ValueError, match=words):
        MODEL.cross_validate(X, folds=folds)
