import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from benchmarks.workloads import factor_data
from evidence.selection import loo_and_refits
from tests.dense import factor as dense

QUIET = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
FA = lt.FactorAnalysis(2)


@QUIET
@pytest.mark.long
def test_loo_agrees_with_exact_refits():
    loo, exact = loo_and_refits(refit_draws=500)
    assert len(loo.pareto_k) == 80 and loo.pareto_k.max() < 0.7
    assert_allclose(loo.elpd_i, exact.elpd_i, atol=0.2)
    assert loo.elpd == pytest.approx(exact.elpd, abs=0.6)


def test_the_full_gaussians_posterior_predictive_is_a_multivariate_t(X):
    post = lt.FullGaussian().fit_mcmc(X[:30])
    rows, scale = X[:30] - X[:30].mean(axis=0), X[:30].std(axis=0)
    df = 30 + 3
    shape = (rows.T @ rows + np.diag(scale**2)) * (1 + 1 / 30.01) / df
    exact = stats.multivariate_t(X[:30].mean(axis=0), shape, df).logpdf(X[:5])
    assert_allclose(post.score_samples(X[:5]), exact, atol=0.06)


@pytest.mark.slow
def test_the_full_gaussian_handles_gaps(X):
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    fit, post = lt.FullGaussian().fit_ml(X), lt.FullGaussian().fit_mcmc(X, num_samples=250)
    mean, covariance = fit.mean.to_numpy(), fit.covariance.to_numpy()
    assert fit.log_likelihood == pytest.approx(dense.log_densities(X, mean, covariance).sum())
    assert fit.log_likelihood == pytest.approx(lt.PPCA(5).fit_ml(X).log_likelihood, abs=1e-3)
    assert_allclose(post.covariance, covariance, atol=0.03)
    row = np.array([np.nan, 1, np.nan, 0, 2, 1])
    expected, spread = dense.conditional(row, mean, covariance)
    assert_allclose(fit.impute([row]).iloc[0, [0, 2]], expected)
    assert_allclose(fit.impute_sd([row]).iloc[0, [0, 2]] ** 2, spread.diagonal())


@QUIET
def test_subsampled_loo_is_within_its_stated_error():
    post = FA.fit_mcmc(factor_data(1500, 6, 2).rows, num_samples=250, thin=2)
    full, part = post.loo(), post.loo(subsample=150)
    assert len(part.pareto_k) == 150 and len(part.elpd_i) == 1500 and full.subsampling_se == 0
    assert abs(part.elpd - full.elpd) < 4 * part.subsampling_se < 15


@pytest.mark.slow
def test_loo_names_a_row_that_it_cannot_judge(X):
    X[7, 0] = 30
    with pytest.warns(lt.LatentiaWarning):
        loo = FA.fit_mcmc(X, thin=1).loo()
    assert "(7)" in loo.warnings[0]


@pytest.mark.slow
@QUIET
def test_the_true_family_wins(X, B):
    models = {
        "diagonal": lt.DiagonalGaussian(),
        "factors": FA,
        "full": lt.FullGaussian(),
        "mixture": lt.SphericalMixture(2),
    }
    by_loo = lt.compare(
        {name: model.fit_mcmc(X, num_samples=250) for name, model in models.items()}
    )
    assert list(by_loo.index) == ["factors", "full", "mixture", "diagonal"]
    assert (
        by_loo["weight"].sum() == pytest.approx(1) and "fits poorly" in by_loo["warning"].iloc[-1]
    )
    assert by_loo.loc["diagonal", "elpd_diff"] > 4 * by_loo.loc["diagonal", "dse"]
    by_bic = lt.compare({name: model.fit_ml(X) for name, model in models.items()})
    assert by_bic.index[0] == "factors" and by_bic.attrs["criterion"] == "bic"
    assert by_bic["n_parameters"].to_dict() == {
        "diagonal": 12,
        "factors": 23,
        "full": 27,
        "mixture": 15,
    }
    del models["factors"]
    assert (
        lt.compare(
            {name: model.cross_validate(B, folds=4) for name, model in models.items()}
        ).index[0]
        == "mixture"
    )


def test_k_fold_scores_each_row_under_a_fit_without_it(X):
    found = lt.DiagonalGaussian().cross_validate(X[:12], folds=12)
    others = X[1:12]
    assert found.elpd_i[0] == pytest.approx(
        stats.norm(others.mean(0), others.std(0)).logpdf(X[0]).sum()
    )


def test_held_out_rows_rank_any_fits(X):
    train, test = X[:150], X[150:]
    fits = {"ml": FA.fit_ml(train), "posterior": FA.fit_mcmc(train)}
    table = lt.compare(fits, test=test)
    assert table.loc["ml", "elpd"] == pytest.approx(fits["ml"].score_samples(test).sum())
    table = lt.compare(
        {**fits, "pca": lt.PCA(2).fit(train), "kernel": lt.KernelPCA(2).fit(train)}, test=test
    )
    assert "reconstruction" in table.attrs["criterion"] and table["error"].is_monotonic_increasing
    ml = fits["ml"]
    rebuilt = ml.mean.to_numpy() + ml.transform(test).to_numpy() @ ml.loadings.to_numpy().T
    assert table.loc["ml", "error"] == pytest.approx(((test - rebuilt) ** 2).sum(axis=1).mean())


@pytest.mark.slow
def test_incomparable_fits_are_refused(X):
    fit = FA.fit_ml(X)
    for other in (10 * X, X[1:], lt.Moments.from_data(10 * X)):
        with pytest.raises(lt.DataError, match="different data"):
            lt.compare({"a": fit, "b": FA.fit_ml(other)})
    assert (
        len(
            lt.compare(
                {"a": fit, "b": FA.fit_ml(lt.Moments.from_data(X)), "c": FA.fit_ml(X[:, ::-1])}
            )
        )
        == 3
    )
    post = FA.fit_mcmc(X)
    for other in (fit, FA.cross_validate(X, folds=2), lt.PCA(2).fit(X)):
        with pytest.raises(ValueError, match="one criterion"):
            lt.compare({"a": post, "b": other})


@pytest.mark.long
@QUIET
def test_heavy_tails_win_by_every_criterion_where_the_rows_have_them(heavy, student_posterior):
    models = {"normal": FA, "student": lt.FactorAnalysis(2, tails="student")}
    by_bic = lt.compare({name: model.fit_ml(heavy) for name, model in models.items()})
    assert by_bic["n_parameters"].to_dict() == {"student": 24, "normal": 23}
    by_folds = lt.compare(
        {name: model.cross_validate(heavy, folds=3) for name, model in models.items()}
    )
    by_loo = lt.compare(
        {"normal": FA.fit_mcmc(heavy, num_samples=250), "student": student_posterior}
    )
    assert by_bic.index[0] == by_folds.index[0] == by_loo.index[0] == "student"
    assert abs(by_loo.loc["student", "elpd"] - by_folds.loc["student", "elpd"]) < 15


@pytest.mark.parametrize("fit", [lt.FullGaussian().fit_ml, lt.FullGaussian().fit_mcmc, lt.adequacy])
def test_a_full_covariance_refuses_blocks_with_gaps(X, fit):
    X[::5, 0] = np.nan
    with pytest.raises(lt.DataError, match="in memory"):
        fit(np.split(X, 2))
