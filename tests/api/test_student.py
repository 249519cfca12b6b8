"""tails="student", from fitting to every use of the fit."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from benchmarks.workloads import factor_data
from tests import reference
from tests.dense import factor as dense

STUDENT = lt.FactorAnalysis(2, tails="student")


def scatter(fit):
    return dense.covariance_draws(fit.loadings, fit.noise_variances, fit.factor_correlations)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Heywood")
@pytest.mark.parametrize("name", ["dow30_student", "exchange_student"])
def test_the_reference_fits(name):
    case = reference.case(name)
    rows = reference.frame(case)
    for want in case["expected"]["fits"]:
        model = lt.FactorAnalysis(want["n_factors"], "none", tails="student")
        fit = model.fit_ml(rows, min_uniqueness=case["params"]["floor"])
        weights = fit.tail_weights(rows).to_numpy()
        found = {
            "loglik": fit.log_likelihood,
            "bic": fit.bic_with_means,
            "nu": fit.tail_df,
            "location": fit.mean,
            "loadings": fit.loadings @ dense.matching(fit.loadings, want["loadings"]),
            "residual_scatter": fit.noise_variances,
            "uniquenesses": fit.uniquenesses,
            "first_row_weights": weights[: len(want["first_row_weights"])],
        }
        for field, value in found.items():
            reference.assert_matches(case, field, value, want[field])
        assert fit.converged and fit.heywood == want["at_floor"]


def test_the_dow_is_predicted_better_than_by_a_gaussian_or_by_ledoit_wolf():
    from sklearn.covariance import LedoitWolf

    rows = reference.frame(reference.case("dow30_student"))
    train, test = rows[:750], rows[750:]
    student = lt.FactorAnalysis(3, tails="student").fit_ml(train).score_samples(test).mean()
    gaussian = lt.FactorAnalysis(3).fit_ml(train).score_samples(test).mean()
    assert student > max(gaussian, LedoitWolf().fit(train).score(test)) + 0.5


@pytest.mark.slow(but=["model2"])
@pytest.mark.parametrize(
    "model",
    [
        STUDENT,
        lt.PPCA(2, tails="student", tail_df=3),
        lt.FactorAnalysis(factors={"a": [0, 2, 4], "b": [1, 3, 5]}, tails="student"),
    ],
)
def test_both_methods_reach_the_maximum_of_scipys_density(model, heavy):
    direct, by_em = model.fit_ml(heavy), model.fit_ml(heavy, method="em", n_starts=2)
    assert direct.converged and by_em.converged
    assert direct.log_likelihood == pytest.approx(by_em.log_likelihood, abs=1e-5)
    expected = dense.log_densities(heavy, direct.mean, scatter(direct), direct.tail_df)
    assert_allclose(direct.score_samples(heavy), expected)
    assert direct.log_likelihood == pytest.approx(expected.sum())
    assert_allclose(direct.covariance, scatter(direct) * direct.tail_df / (direct.tail_df - 2))


def test_standard_errors_are_those_of_a_numerical_hessian():
    rows = stats.multivariate_t(np.zeros(4), 0.5 + 0.5 * np.eye(4), 4).rvs(300, random_state=0)
    fit = lt.FactorAnalysis(factors={"f": range(4)}, tails="student").fit_ml(rows)

    def height(x):
        shape = np.outer(x[:4], x[:4]) + np.diag(x[4:8])
        return stats.multivariate_t(x[8:12], shape, x[12]).logpdf(rows).sum()

    x, steps = (
        np.r_[fit.loadings["f"], fit.noise_variances, fit.mean, fit.tail_df],
        1e-3 * np.eye(13),
    )
    bends = [
        [
            height(x + a + b) - height(x + a - b) - height(x - a + b) + height(x - a - b)
            for a in steps
        ]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(-np.array(bends) / 4e-6).diagonal())
    assert_allclose(fit.standard_errors["loadings"]["f"], errors[:4], rtol=1e-3)
    assert_allclose(fit.standard_errors["noise_variances"], errors[4:8], rtol=1e-3)


@pytest.mark.slow
def test_conditionals_are_those_of_simulated_rows():
    """Rows are simulated by SciPy, and weighted by how likely they make the observed cells."""
    loadings, noise, df = np.array([[0.9], [0.8], [0.7]]), np.array([0.3, 0.4, 0.5]), 7.0
    fit = lt.FactorAnalysis(1, tails="student", tail_df=df).with_parameters(loadings, noise)
    rng, row = np.random.default_rng(0), np.array([[2.5, -0.5, np.nan]])
    u = rng.gamma(df / 2, 2 / df, 2_000_000)
    z = rng.standard_normal(len(u)) / np.sqrt(u)
    seen = stats.norm(z[:, None] * loadings[:2, 0], np.sqrt(noise[:2] / u[:, None])).pdf(row[0, :2])
    share = seen.prod(axis=1) / seen.prod(axis=1).sum()
    mean, variance = share @ z, share @ z**2 - (share @ z) ** 2
    sd = np.sqrt(0.49 * variance + 0.5 * share @ (1 / u))
    latent = fit.latent(row)
    found = [fit.tail_weights(row)[0], latent.mean.iloc[0, 0], latent.covariance[0, 0, 0]]
    assert_allclose(found, [share @ u, mean, variance], rtol=0.01)
    assert_allclose(
        [fit.impute(row).iloc[0, 2], fit.impute_sd(row).iloc[0, 2]], [0.7 * mean, sd], rtol=0.01
    )
    drawn = fit.impute_draws(np.repeat(row, 20_000, axis=0), 1)[0][2]
    law = stats.t(df + 2, fit.impute(row).iloc[0, 2], sd * np.sqrt(df / (df + 2)))
    assert stats.kstest(drawn, law.cdf).pvalue > 0.001
    total = fit.sample(20_000).sum(axis=1) / np.sqrt(scatter(fit).sum())
    assert stats.kstest(total, stats.t(df).cdf).pvalue > 0.001


def test_without_heavy_tails_the_degrees_of_freedom_reach_their_cap(X):
    with pytest.warns(lt.LatentiaWarning, match="at its cap of 200"):
        fit = STUDENT.fit_ml(X)
    assert fit.tail_df == pytest.approx(200) and fit.converged
    assert_allclose(fit.loadings, lt.FactorAnalysis(2).fit_ml(X).loadings, atol=0.02)


def test_cauchy_rows_have_loadings_and_scores_but_no_covariance(X):
    rows = X / np.abs(np.random.default_rng(0).standard_normal((200, 1)))
    fit = STUDENT.fit_ml(rows)
    assert fit.converged and 0.7 < fit.tail_df < 1.4 and "no covariance" in repr(fit)
    assert np.isfinite(fit.transform(rows)).all(axis=None)
    assert_allclose(fit.communalities, lt.FactorAnalysis(2).fit_ml(X).communalities, atol=0.12)
    with pytest.raises(lt.DataError, match="covariance does not exist"):
        _ = fit.covariance


@pytest.mark.parametrize("size", [50, 1e9])
def test_a_gross_row_is_named_and_does_little_harm(X, size):
    clean = lt.FactorAnalysis(2).fit_ml(X)
    X[0] = size
    fit = STUDENT.fit_ml(X)
    assert fit.converged and fit.tail_weights(X).idxmin() == 0 and "weights: row 0" in repr(fit)
    assert_allclose(fit.standardized_loadings, clean.standardized_loadings, atol=0.08)


def test_what_is_not_built_is_refused_by_name(X, heavy, student_posterior):
    for options, message in [
        ({"tail_df": 4}, "option of tails='student'"),
        ({"tails": "student", "tail_df": 0}, "positive"),
        ({"tails": "cauchy"}, "tails must be"),
        ({"priors": lt.FactorPriors(tail_df=dist.Gamma(2, 0.1))}, "prior on tail_df needs"),
    ]:
        with pytest.raises(ValueError, match=message):
            lt.FactorAnalysis(2, **options)
    with pytest.raises(lt.DataError, match="needs the rows themselves"):
        STUDENT.fit_ml(lt.Moments.from_data(X))
    with pytest.raises(ValueError, match="needs tails='student'"):
        lt.FactorAnalysis(2).fit_ml(X).tail_weights(X)
    with pytest.raises(ValueError, match="give the model tail_df="):
        STUDENT.with_parameters(np.ones((6, 2)), 1.0)
    with pytest.warns(lt.LatentiaWarning, match="for normal rows, not tails='student'"):
        assert np.isnan(STUDENT.fit_ml(heavy).fit_indices["chisq"])
    with pytest.raises(ValueError, match="check_guide is for a fit by fit_svi"):
        student_posterior.check_guide()


def test_a_posterior_scores_rows_by_the_average_of_scipys_densities(student_posterior, heavy):
    post, rows = student_posterior, heavy[:8]
    assert post.sampler == "gibbs" and post.diagnose().ok
    lower, upper = post.interval("tail_df", 0.99)
    assert lower < 4 < upper and "tail_df" in post.summary().index
    draws = post.draws.isel(chain=0, draw=slice(30))
    shapes = dense.covariance_draws(draws["loadings"], draws["noise_variances"])
    expected = list(
        map(dense.log_densities, [rows] * 30, draws["mean"], shapes, draws["tail_df"].values)
    )
    assert_allclose(post.to_arviz(log_likelihood=True)["log_likelihood"]["x"][0, :30, :8], expected)
    assert post.predictive_check(50)["p_value"].between(0.02, 0.98).all()


def test_covariance_intervals_and_portfolio_risk(student_posterior):
    post = student_posterior
    draws = post.draws.stack(sample=("chain", "draw")).transpose("sample", ...)
    df = draws["tail_df"].values[:, None, None]
    covariances = (
        dense.covariance_draws(draws["loadings"], draws["noise_variances"]) * df / (df - 2)
    )
    assert_allclose(post.covariance, covariances.mean(axis=0))
    assert_allclose(post.interval("covariance", 0.8), np.quantile(covariances, [0.1, 0.9], axis=0))
    w = pd.Series([0.5, -0.2, 0.1, 0.3, 0.0, 0.3])
    assert_allclose(post.portfolio_risk(w[::-1]), np.sqrt(covariances @ w.values @ w.values))
    with pytest.raises(lt.DataError, match="each of the 6 columns"):
        post.portfolio_risk([1.0, 2.0])


@pytest.mark.slow
def test_a_student_posterior_is_saved_and_reported(student_posterior, heavy, tmp_path):
    student_posterior.save(tmp_path / "fit.nc", rows=True)
    again = lt.load(tmp_path / "fit.nc")
    assert again.tail_weights(heavy).equals(student_posterior.tail_weights(heavy))
    again.report(tmp_path / "fit.html")
    assert "Student" in (tmp_path / "fit.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("tails", ["normal", "student"])
def test_gappy_and_heavy_rows_are_fitted_by_passes_over_blocks(tails, monkeypatch):
    import dask.dataframe as dd

    monkeypatch.setattr("latentia.inference.standardized._SAMPLED_CELLS", 0)
    rng, rows = np.random.default_rng(0), factor_data(3_000, 6, 2).rows
    rows /= np.sqrt(rng.gamma(4, 1 / 4, (3_000, 1)))
    rows[1_000:][rng.random((2_000, 6)) < 0.2] = np.nan
    frame = pd.DataFrame(rows, columns=list("abcdef")).assign(count=rng.integers(0, 3, 3_000) + 1)
    model = lt.FactorAnalysis(2, tails=tails)
    whole = model.fit_ml(frame, weights="count")
    blocks = [frame[:1_000], frame[1_000:2_500], frame[2_500:]]
    for source in (blocks, dd.from_pandas(frame, npartitions=3)):
        fit = model.fit_ml(source, weights="count")
        assert fit.converged and fit.n_obs == whole.n_obs and repr(fit)
        assert fit.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-5)
        assert_allclose(fit.covariance, whole.covariance, atol=1e-4)
    with pytest.raises(lt.DataError, match="more than one pass"):
        model.fit_ml(iter(blocks))
    with pytest.raises(lt.DataError, match="fit_mcmc needs the table in memory"):
        model.fit_mcmc(blocks)
