import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition

import latentia as lt
from latentia.baselines.solvers import pca as pca_solvers
from tests import reference

units_may_dominate = pytest.mark.filterwarnings("ignore:The components are dominated")


def with_singular_values(values, n=200):
    rng = np.random.default_rng(2)
    noise = rng.normal(size=(n, len(values)))
    left = np.linalg.qr(noise - noise.mean(axis=0))[0]
    return (left * values) @ np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]


@units_may_dominate
@pytest.mark.parametrize("name", ["dow30_pca", "usarrests_pca_scaled", "usarrests_pca_unscaled"])
def test_reference(name):
    case = reference.case(name)
    frame = reference.frame(case)
    fit = lt.PCA(case["params"]["n_components"]).fit(frame)
    for field in ("explained_variance", "explained_variance_ratio", "components"):
        reference.assert_matches(case, field, getattr(fit, field), case["expected"][field])
    reference.assert_matches(case, "scores", fit.transform(frame[:5]), case["expected"]["scores"])


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("solver", pca_solvers.SOLVERS)
def test_agrees_with_scikit_learn(X, solver, whiten):
    rows = X.T + 3 if solver == "gram" else X + 3
    fit = lt.PCA(3, solver=solver, whiten=whiten).fit(rows)
    peer = decomposition.PCA(3, svd_solver="full", whiten=whiten).fit(rows)
    for name in ("components", "explained_variance_ratio", "singular_values", "mean"):
        assert_allclose(getattr(fit, name), getattr(peer, f"{name}_"), atol=1e-9)
    scores = peer.transform(rows)
    assert_allclose(fit.transform(rows), scores, atol=1e-9)
    back = peer.inverse_transform(scores)
    assert_allclose(fit.inverse_transform(scores), back, atol=1e-9)
    assert_allclose(fit.reconstruction_error(rows), ((rows - back) ** 2).sum(axis=1), atol=1e-9)


def test_best_subspace_passes_through_the_centroid(X):
    fit = lt.PCA(2).fit(X + 5)
    assert_allclose(fit.inverse_transform(np.zeros((1, 2))).iloc[0], X.mean(axis=0) + 5)
    discarded = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[2:]
    assert_allclose(fit.reconstruction_error(X + 5).sum(), discarded @ discarded)
    assert fit.reconstruction_error(X + 5.1).sum() > discarded @ discarded


@pytest.mark.slow
@given(st.lists(st.floats(-8, 8), min_size=6, max_size=6))
def test_scaling_undoes_any_change_of_units(exponents):
    rows = with_singular_values([6, 5, 4, 3, 2, 1])
    moved = rows * 10.0 ** np.array(exponents)
    model = lt.PCA(6, scale=True)
    fit = model.fit(moved)
    assert_allclose(fit.transform(moved), model.fit(rows).transform(rows), atol=1e-9)
    assert_allclose(fit.explained_variance.sum(), 6)
    assert_allclose(fit.inverse_transform(fit.transform(moved)), moved, rtol=1e-7)


def test_share_of_variance_and_divisor(X):
    assert [lt.PCA(s).fit(X).n_components for s in (0.3, 0.7, 0.74, 0.999)] == [1, 2, 3, 6]
    assert_allclose(lt.PCA(None).fit(X / X.std(0)).explained_variance.sum(), 6 * 200 / 199)


@pytest.mark.parametrize("wide", [False, True])
def test_small_components_keep_their_digits(wide):
    values = 10.0 ** -np.arange(0, 12, 2)
    rows = with_singular_values(values)
    if wide:
        rows = rows @ np.linalg.qr(np.random.default_rng(0).normal(size=(300, 6)))[0].T
    fit = lt.PCA(6).fit(rows)
    assert fit.solver == "svd"
    assert_allclose(fit.singular_values, values, rtol=1e-5)


@units_may_dominate
@pytest.mark.parametrize("source", [np.asarray, lt.Moments.from_data])
def test_wildly_mixed_units_keep_their_digits(X, source):
    units = 10.0 ** np.array([-9, 0, 12, 3, -4, 7])
    variances = lt.PCA(6).fit(source(X * units)).explained_variance
    # Their product is the determinant, which follows the units exactly.
    expected = np.linalg.slogdet(np.cov(X.T))[1] + 2 * np.log(units).sum()
    assert_allclose(np.log(variances).sum(), expected, atol=1e-9)


def test_lost_digits_are_reported_and_a_stream_can_keep_them():
    values = 10.0 ** -np.arange(0, 12, 2)
    rows = with_singular_values(values)
    for model, data in [
        (lt.PCA(6), lt.Moments.from_data(rows)),
        (lt.PCA(6), iter(np.split(rows, 4))),
        (lt.PCA(6, solver="covariance"), rows),
    ]:
        with pytest.warns(lt.LatentiaWarning, match="PC4 to PC6.*lost digits"):
            model.fit(data)
    fit = lt.PCA(6, solver="svd").fit(iter(np.array_split(rows, 23)))
    assert_allclose(fit.singular_values, values, rtol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "svd", "randomized"])
def test_moments_and_dask_give_the_fit_of_the_rows(X, solver):
    import dask.array as da

    model, lazy = lt.PCA(2, scale=True, solver=solver), da.from_array(X, chunks=(70, 6))
    expected = lt.PCA(2, scale=True).fit(X).transform(X)
    assert_allclose(model.fit(lt.Moments.from_data(X)).transform(X), expected, atol=1e-9)
    assert_allclose(model.fit(lazy).transform(lazy).compute(), expected, atol=1e-9)


def test_auto_iterates_on_a_large_table(monkeypatch):
    monkeypatch.setattr(pca_solvers, "_SMALLEST_SIDE_TO_ITERATE", 100)
    rows = np.random.default_rng(0).normal(size=(400, 300))
    fit = lt.PCA(2).fit(rows + 1e6)
    assert fit.solver == "randomized"
    peer = decomposition.PCA(2, svd_solver="full").fit(rows)
    assert_allclose(fit.components, peer.components_, atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "svd", "randomized"])
def test_offsets_and_tiny_units(X, solver):
    model = lt.PCA(2, solver=solver)
    moved = model.fit(X + np.eye(6)[0] * 1e9).explained_variance
    assert_allclose(moved, [1.9700, 1.8235], atol=5e-5)
    assert_allclose(model.fit(X * 1e-8).explained_variance, moved * 1e-16, rtol=1e-7)


def test_other_number_types_equal_their_double_cast(X):
    whole = (X * 30).clip(-127, 127)
    for rows in [(X + 1e4).astype("f4"), whole.astype("i1"), X > 0, whole.astype(int) + 3 * 10**9]:
        expected = np.linalg.eigvalsh(np.cov(rows.astype(float).T))[::-1]
        assert_allclose(lt.PCA(6).fit(rows).explained_variance, expected)


@pytest.mark.parametrize("factor", [10, 1e6])
def test_dominant_units_are_named(X, factor):
    frame = pd.DataFrame(X * [factor, 1, 1, 1, 1, 1], columns=list("abcdef"))
    with pytest.warns(lt.LatentiaWarning, match="by 'a'.*scale=True"):
        assert lt.PCA().fit(frame).warnings


@pytest.mark.parametrize("scale", [False, True])
def test_constant_column_has_no_weight(X, scale):
    rows = np.c_[X, np.full(200, 0.1)]
    fit = lt.PCA(None, scale=scale).fit(rows)
    assert_array_equal(fit.components.iloc[:6, 6], 0)
    expected = lt.PCA(6, scale=scale).fit(X).explained_variance
    assert_allclose(fit.explained_variance, [*expected, 0])


def test_dependent_columns_are_not_whitened_into_noise(X):
    rows = np.c_[X, X[:, 0]]
    assert lt.PCA(7).fit(rows).explained_variance.iloc[-1] == 0
    with pytest.warns(lt.LatentiaWarning, match="no variance in PC7"):
        scores = lt.PCA(7, whiten=True).fit(rows).transform(rows)
    assert_allclose(scores.cov(), np.diag([1] * 6 + [0]), atol=1e-10)


def test_sign_does_not_depend_on_row_order_even_in_a_tie(X):
    for seed in range(5):
        rows = np.random.default_rng(seed).permutation(X[:, :2])
        components = lt.PCA(scale=True).fit(rows).components
        assert_allclose(components, np.array([[1, 1], [1, -1]]) / np.sqrt(2))


def test_unusable_tables_are_refused(X):
    assert lt.PCA(None).fit(X[:5]).n_components == 4
    for model, data, message in [
        (lt.PCA(5), X[:5], "at most 4 components"),
        (lt.PCA(), np.where(X > 2.5, np.nan, X), "missing.*PPCA"),
        (lt.PCA(), np.ma.masked_greater(X, 2.5), "missing.*PPCA"),
        (lt.PCA(solver="svd"), iter([np.where(X > 2.5, np.nan, X)]), "missing.*PPCA"),
        (lt.PCA(solver="svd"), X * [1e-170, 1, 1, 1, 1, 1], "underflow"),
        (lt.PCA(solver="randomized"), X * [1e-170, 1, 1, 1, 1, 1], "underflow"),
        (lt.PCA(1), X[:1], "at least 2 rows"),
        (lt.PCA(), np.full((9, 3), 0.1), "constant"),
        (lt.PCA(solver="gram"), X, "no more rows than columns"),
    ]:
        with pytest.raises(lt.DataError, match=message):
            model.fit(data)
