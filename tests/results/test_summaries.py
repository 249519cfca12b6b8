"""A summary says what scale its numbers are on, and they are on it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt


@pytest.mark.parametrize(("scale", "words"), [(False, "data's units"), (True, "standardised")])
def test_pca_says_whose_variances_it_lists(iris, scale, words):
    table = lt.PCA(4, scale=scale).fit(iris).summary()
    assert_allclose(table["variance"].sum(), 4 if scale else iris.var().sum())
    assert words in repr(table).splitlines()[-1]
    assert type(table.round(2) + 1) is pd.DataFrame


def test_a_posterior_lists_raw_loadings_and_says_so(posterior):
    table = posterior.summary()
    assert_allclose(table.loc["loadings[7, F1]", "mean"], posterior.loadings.loc[7, "F1"])
    assert "not standardised" in repr(table) and "not standardised" in table._repr_html_()


@pytest.mark.parametrize("name", ["ml", "confirmatory"])
def test_a_factor_summary_says_which_columns_are_standardised(name, request):
    fit = request.getfixturevalue(name)
    table = fit.summary()
    variances = np.diag(fit.covariance)
    assert_allclose(table["noise_variances"], table["uniquenesses"] * variances)
    assert_allclose(table[fit.loadings.columns].T, fit.standardized_loadings.T * variances**0.5)
    raw, standardised = repr(table).splitlines()[-2:]
    assert raw.startswith("Loadings, noise variances and means are in the data's units")
    assert standardised.startswith("Uniquenesses and communalities are standardised")
