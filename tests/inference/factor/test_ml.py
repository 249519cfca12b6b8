from itertools import islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import latentia as lt
from benchmarks.workloads import factor_data
from latentia.data.sources import as_source
from latentia.inference.factor import em
from latentia.inference.factor.direct import Objective
from latentia.inference.standardized import standardize
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.isotropic import Isotropic
from latentia.models.factor.pattern import Pattern
from tests.dense import factor as dense

MODELS = [lt.FactorAnalysis(3), lt.PPCA(2), lt.FactorAnalysis(factors=dense.HS_FACTORS)]
ROTATIONS = ["none", "varimax", "quartimax", "promax", "oblimin", "geomin"]


def test_known_uniquenesses_and_the_sample_mean(X):
    fit = lt.FactorAnalysis(2).fit_ml(X)
    assert_allclose(fit.uniquenesses, [0.3545, 0.4952, 0.3116, 0.3087, 0.4105, 0.5356], atol=1e-4)
    assert_allclose(fit.mean, X.mean(axis=0))
    assert_allclose(np.diag(fit.covariance), X.var(axis=0), rtol=1e-6)
    assert fit.bic == pytest.approx(-2 * fit.log_likelihood + 17 * np.log(200))


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("table", ["hs", "gappy"])
def test_both_methods_reach_the_dense_likelihoods_maximum(model, table, request):
    rows = request.getfixturevalue(table)
    direct, by_em = model.fit_ml(rows), model.fit_ml(rows, method="em", n_starts=2)
    assert direct.converged and by_em.converged
    assert direct.log_likelihood == pytest.approx(by_em.log_likelihood, abs=1e-5)
    assert_allclose(direct.loadings, by_em.loadings, atol=1e-3)
    expected = dense.log_densities(rows, direct.mean, direct.covariance)
    assert_allclose(direct.score_samples(rows), expected)
    assert direct.log_likelihood == pytest.approx(expected.sum(), abs=1e-6)


STRUCTURES = {
    "fa": Exploratory(6, 2),
    "ppca": Isotropic(6, 2),
    "cfa": Pattern.of(np.kron(np.ones((3, 1)), np.eye(2)) > 0),
}


def random_problem(seed, kind, gaps, df):
    rng, rows = np.random.default_rng(seed), factor_data(40, 6, 2, seed).rows
    rows[rng.random(rows.shape) < gaps] = np.nan
    table = as_source(rows, weights=rng.integers(1, 4, 40) if seed % 2 else None)
    data = standardize(table, "test", kind == "ppca", df)
    likelihood = Objective(data.likelihood, STRUCTURES[kind], 1e-6)
    root = np.array([[1, 0], [0.6, 0.8]]) if kind == "cfa" else np.eye(2)
    return likelihood, Estimate(
        rng.normal(size=6), rng.normal(size=(6, 2)), rng.uniform(0.2, 1, 6), root
    )


problems = given(
    st.integers(0, 10**6),
    st.sampled_from(["fa", "ppca", "cfa"]),
    st.sampled_from([0, 0.2]),
    st.sampled_from([np.inf, 3.0, None]),
)


@pytest.mark.slow
@problems
def test_em_never_lowers_the_likelihood(seed, kind, gaps, df):
    values = [
        sums.log_likelihood
        for _, sums in islice(em.ascent(*random_problem(seed, kind, gaps, df)), 15)
    ]
    assert (np.diff(values) > -1e-8).all() and values[-1] > values[0]


@pytest.mark.slow
@problems
def test_the_gradient_matches_differences(seed, kind, gaps, df):
    likelihood, start = random_problem(seed, kind, gaps, df)
    point = likelihood.pack(start)
    differences = optimize.approx_fprime(point, lambda x: likelihood(x)[0])
    assert_allclose(likelihood(point)[1], differences, atol=1e-4)


def test_ppca_spans_the_principal_subspace(hs):
    fit = lt.PPCA(3).fit_ml(hs)
    values, vectors = np.linalg.eigh(hs.cov(ddof=0))
    assert linalg.subspace_angles(fit.loadings, vectors[:, -3:]).max() < 1e-8
    assert_allclose(fit.noise_variances, values[:-3].mean())


@pytest.mark.slow
@pytest.mark.parametrize("name", ROTATIONS)
def test_a_rotation_changes_only_the_bookkeeping(hs, name):
    before = lt.FactorAnalysis(3, "oblimin").fit_ml(hs)
    fit = before.rotate(name)
    assert before.rotation == "oblimin" and fit.log_likelihood == before.log_likelihood
    assert_allclose(fit.loadings, lt.FactorAnalysis(3, name).fit_ml(hs).loadings, atol=1e-6)
    assert_allclose(fit.covariance, before.covariance)
    assert_allclose(fit.uniquenesses, before.uniquenesses)
    loadings, phi = fit.loadings.to_numpy(), fit.factor_correlations.to_numpy()
    centred, weighted = (
        (hs - hs.mean()).to_numpy(),
        loadings / fit.noise_variances.to_numpy()[:, None],
    )
    assert_allclose(loadings @ phi @ loadings.T + np.diag(fit.noise_variances), fit.covariance)
    assert_allclose(
        fit.transform(hs), centred @ np.linalg.solve(fit.covariance, loadings @ phi), atol=1e-9
    )
    assert_allclose(
        fit.transform(hs, "bartlett"),
        centred @ weighted @ np.linalg.inv(loadings.T @ weighted),
        atol=1e-9,
    )
    assert_allclose(
        fit.latent(hs).covariance,
        np.linalg.inv(np.linalg.inv(phi) + loadings.T @ weighted),
        atol=1e-9,
    )
    assert fit.variance_explained["ss_loadings"].sum() == pytest.approx(fit.communalities.sum())
    assert (fit.standardized_loadings.sum() > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["varimax", "quartimax", "oblimin", "geomin"])
def test_a_rotation_is_as_good_as_a_grid_search(hs, name):
    def criterion(loadings):
        squares = loadings**2
        return {
            "varimax": -(squares / squares.sum(axis=1, keepdims=True)).var(axis=0).sum(),
            "quartimax": -(squares**2).sum(),
            "oblimin": squares.prod(axis=1).sum(),
            "geomin": np.sqrt((squares + 0.01).prod(axis=1)).sum(),
        }[name]

    fit = lt.FactorAnalysis(2, "none").fit_ml(hs)
    start, angles = fit.standardized_loadings.to_numpy(), np.linspace(0, np.pi, 90, endpoint=False)
    pairs = [(a, a + np.pi / 2) for a in angles]
    if name in ("oblimin", "geomin"):
        pairs = [(a, b) for a in angles for b in angles if a < b]
    best = min(criterion(start @ np.linalg.inv([np.cos(pair), np.sin(pair)]).T) for pair in pairs)
    assert (
        best - 0.01 < criterion(fit.rotate(name).standardized_loadings.to_numpy()) <= best + 1e-12
    )


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(ROTATIONS))
def test_order_seed_and_units_do_not_change_the_solution(hs, seed, name):
    rng, model = np.random.default_rng(seed), lt.FactorAnalysis(3, name)
    units = 10.0 ** rng.uniform(-8, 8, 9)
    changed = (hs * units).iloc[rng.permutation(301), rng.permutation(9)]
    fit, other = model.fit_ml(hs, n_starts=2), model.fit_ml(changed, seed=seed, n_starts=2)
    assert_allclose(
        other.standardized_loadings.loc[hs.columns], fit.standardized_loadings, atol=1e-4
    )
    assert other.log_likelihood == pytest.approx(fit.log_likelihood - 301 * np.log(units).sum())


def test_a_matrix_gives_the_fit_of_its_rows(hs):
    matrix = lt.Moments.from_covariance(hs.cov(ddof=0), 301)
    for model in MODELS:
        fit, of_rows = model.fit_ml(matrix), model.fit_ml(hs)
        assert_allclose(fit.loadings, of_rows.loadings, atol=1e-5)
        assert_allclose(fit.fit_indices, of_rows.fit_indices, rtol=1e-5)
    with pytest.raises(lt.DataError, match="without means"):
        fit.transform(hs)
    with pytest.warns(lt.LatentiaWarning, match="without means"):
        assert_allclose(fit.transform(hs - hs.mean()), of_rows.transform(hs), atol=1e-4)


def test_fit_indices_follow_their_definitions(hs):
    fit = lt.FactorAnalysis(factors=dense.HS_FACTORS).fit_ml(hs)
    indices, sample = fit.fit_indices, hs.cov(ddof=0).to_numpy()
    ratio = np.linalg.solve(fit.covariance, sample)
    chisq = 301 * (ratio.trace() - np.linalg.slogdet(ratio)[1] - 9)
    baseline = -301 * np.linalg.slogdet(hs.corr())[1]
    assert_allclose(
        indices[["chisq", "df", "pvalue"]], [chisq, 24, stats.chi2(24).sf(chisq)], rtol=1e-6
    )
    assert indices.cfi == pytest.approx(1 - (chisq - 24) / (baseline - 36))
    assert indices.tli == pytest.approx((baseline / 36 - chisq / 24) / (baseline / 36 - 1))
    assert stats.ncx2(24, indices.rmsea_upper**2 * 24 * 301).cdf(chisq) == pytest.approx(0.05)
    residuals = fit.residual_correlations.to_numpy()[np.tril_indices(9)]
    assert indices.srmr == pytest.approx(np.sqrt(np.mean(residuals**2)))


def test_adequacy_of_equal_correlations_has_a_closed_form():
    found = lt.adequacy(lt.Moments.from_covariance(0.5 + 0.5 * np.eye(4), 100))
    partial = 0.5 / (1 + 2 * 0.5)
    assert found.kmo == pytest.approx(0.25 / (0.25 + partial**2))
    assert found.bartlett_chisq == pytest.approx(-(99 - 13 / 6) * np.log(2.5 * 0.5**3))


@pytest.mark.slow
def test_standard_errors_match_the_spread_of_repeated_fits():
    loadings = np.kron(np.eye(2), [[0.8], [0.7], [0.6]])
    model = lt.FactorAnalysis(factors={"a": [0, 1, 2], "b": [3, 4, 5]})
    truth = model.with_parameters(loadings, 0.4, factor_correlations=[[1, 0.4], [0.4, 1]])
    gaps = np.random.default_rng(0).random((600, 6)) < 0.15
    fits = [model.fit_ml(truth.sample(600, seed).mask(gaps), n_starts=1) for seed in range(60)]
    for name, entry in (
        ("loadings", (0, 0)),
        ("noise_variances", 2),
        ("factor_correlations", (0, 1)),
    ):
        estimates = [getattr(fit, name).iloc[entry] for fit in fits]
        errors = [fit.standard_errors[name].iloc[entry] for fit in fits]
        assert np.std(estimates, ddof=1) / np.mean(errors) == pytest.approx(1, abs=3 / np.sqrt(120))


def test_the_first_listed_column_loads_positively(hs):
    fit = lt.FactorAnalysis(factors=dense.HS_FACTORS).fit_ml(hs.assign(x1=-hs.x1))
    assert (np.sign(fit.loadings["visual"]) == [1, -1, -1, 0, 0, 0, 0, 0, 0]).all()
    assert fit.factor_correlations.loc["visual", "textual"] < 0


def test_an_unidentified_or_misspelt_model_is_refused_by_name(hs):
    with pytest.raises(lt.DataError, match=r"not identified.*factor 'lone' on column 'x4'"):
        lt.FactorAnalysis(factors={"visual": ["x1", "x2", "x3"], "lone": ["x4"]}).fit_ml(hs)
    with pytest.raises(lt.DataError, match="x99"):
        lt.FactorAnalysis(factors={"visual": ["x1", "x2", "x99"]}).fit_ml(hs)


def test_factors_that_are_one_factor_are_flagged():
    matrix = 0.4 + 0.6 * np.eye(6) + 0.1 * np.kron(1 - np.eye(2), np.ones((3, 3)))
    with (
        pytest.warns(lt.LatentiaWarning, match="'a ~~ b' on the boundary"),
        pytest.warns(lt.LatentiaWarning, match="'a', 'b' are all but perfectly correlated"),
    ):
        lt.FactorAnalysis(factors={"a": [0, 1, 2], "b": [3, 4, 5]}).fit_ml(
            lt.Moments.from_covariance(matrix, 300)
        )


def test_every_row_may_have_its_own_gaps():
    rows, loadings, noise = factor_data(400, 30, 2)
    rows[np.random.default_rng(0).random(rows.shape) < 0.4] = np.nan
    assert len(np.unique(np.isnan(rows), axis=0)) == 400 and np.isnan(rows).any(axis=1).all()
    fit = lt.FactorAnalysis(2).fit_ml(rows, n_starts=2)
    truth = dense.log_densities(rows, np.zeros(30), dense.covariance_draws(loadings, noise)).sum()
    assert fit.converged
    assert stats.chi2(fit.n_parameters + 30).cdf(2 * (fit.log_likelihood - truth)) == pytest.approx(
        0.5, abs=0.499
    )


def test_gaps_that_depend_on_other_cells_leave_the_mean_unbiased():
    rows = factor_data(4000, 6, 1).rows
    complete_mean = rows[:, 1].mean()
    rows[rows[:, 0] > 0, 1] = np.nan
    assert np.nanmean(rows[:, 1]) < complete_mean - 0.2
    assert lt.FactorAnalysis(1).fit_ml(rows).mean[1] == pytest.approx(complete_mean, abs=0.05)


def test_a_wide_table_matches_scikit_learn():
    from sklearn.decomposition import FactorAnalysis

    rows = factor_data(40, 300, 2).rows
    with pytest.warns(lt.LatentiaWarning, match="300 columns and only 40 rows"):
        fit = lt.FactorAnalysis(2).fit_ml(rows)
    peer = FactorAnalysis(2, tol=1e-8, svd_method="lapack").fit(rows)
    assert fit.converged and fit.log_likelihood == pytest.approx(peer.score(rows) * 40, abs=1e-4)
    with pytest.warns(lt.LatentiaWarning, match="not defined"):
        assert np.isnan(fit.fit_indices.chisq)


@pytest.mark.parametrize("method", ["auto", "em"])
def test_a_fit_cut_short_says_so(hs, method):
    with pytest.warns(lt.LatentiaWarning, match="did not converge"):
        fit = lt.FactorAnalysis(3).fit_ml(hs, method=method, max_iter=1, n_starts=1)
    assert not fit.converged and "NOT converge" in repr(fit)


def test_results_are_labelled_copies_and_names_stay_text(hs):
    fit = lt.FactorAnalysis(3).fit_ml(hs.rename(columns={"x1": "<b>x</b>"}))
    assert isinstance(fit.summary(), pd.DataFrame) and list(fit.loadings) == ["F1", "F2", "F3"]
    assert "<b>x</b>" in repr(fit) and "<b>x</b>" not in fit._repr_html_()
    loadings = fit.loadings
    loadings.iloc[0, 0] = 99
    assert fit.loadings.iloc[0, 0] != 99


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: lt.FactorAnalysis(), "Give n_factors"),
        (lambda: lt.FactorAnalysis(2.5), "whole number"),
        (lambda: lt.FactorAnalysis(2, "equamax"), "rotation must be one of"),
        (lambda: lt.FactorAnalysis(factors=dense.HS_FACTORS, rotation="promax"), "not rotated"),
        (lambda: lt.FactorAnalysis(factors={"a": "x1"}), "list of columns"),
        (
            lambda: lt.FactorAnalysis(2, priors=lt.FactorPriors(factor_correlations=2)),
            "confirmatory",
        ),
        (lambda: lt.PPCA(1).fit_ml(np.eye(5), min_uniqueness=0.1), "not of PPCA"),
        (lambda: lt.PPCA(1).fit_mcmc(np.eye(5), "gibbs", target_accept=0.9), "option of NUTS"),
    ],
)
def test_options_that_cannot_apply_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
