import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal
from scipy.special import logsumexp

import latentia as lt
from latentia.inference.convergence import rhat_and_ess
from tests.dense import factor as dense

SHORT = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(100, 301), st.floats(-0.5, 0.8))
def test_rhat_and_ess_are_those_of_arviz(seed, chains, count, correlation):
    noise = np.random.default_rng(seed).standard_t(3, (chains, count, 3))
    draws = signal.lfilter([1], [1, -correlation], noise, axis=1)
    draws[0, :, 0] += 1
    rhat, ess = rhat_and_ess(draws)
    assert_allclose(rhat, array_stats.rhat(draws, chain_axis=0, draw_axis=1), rtol=1e-3)
    assert_allclose(ess, array_stats.ess(draws, chain_axis=0, draw_axis=1), rtol=0.01)


@pytest.mark.slow
def test_draws_are_aligned_labelled_and_converged(hs, hs_posterior):
    draws = hs_posterior.draws
    assert draws["loadings"].dims == ("chain", "draw", "column", "factor")
    assert draws["loadings"].shape == (4, 1000, 9, 3) and list(draws["column"]) == list(hs)
    assert_allclose(hs_posterior.loadings, lt.FactorAnalysis(3).fit_ml(hs).loadings, atol=0.05)
    summary = az.summary(hs_posterior.to_arviz(), round_to="none")
    assert summary["r_hat"].max() < 1.01 and summary["ess_bulk"].min() > 400
    assert hs_posterior.diagnose().ok and "covariance" in hs_posterior.diagnose().table.index
    assert (
        "[90% interval]" in repr(hs_posterior)
        and "Exponential" in hs_posterior.priors["noise_variances"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["none", "promax", "geomin"])
def test_rotating_a_posterior_keeps_each_draws_covariance(hs, hs_posterior, name):
    post = hs_posterior.rotate(name)
    assert_allclose(dense.invariants(post.draws), dense.invariants(hs_posterior.draws), atol=1e-9)
    ml = lt.FactorAnalysis(3, name).fit_ml(hs)
    turn = dense.matching(post.loadings, ml.loadings)
    assert_allclose(post.loadings @ turn, ml.loadings, atol=0.06)
    assert_allclose(
        turn.T @ post.factor_correlations.to_numpy() @ turn, ml.factor_correlations, atol=0.05
    )


@pytest.mark.slow
@SHORT
def test_predictions_average_over_the_draws(hs, gappy):
    post = lt.FactorAnalysis(3, "oblimin").fit_mcmc(hs, num_samples=10, thin=1)
    draws = post.draws.stack(sample=("chain", "draw")).transpose("sample", ...)
    names = ("loadings", "noise_variances", "mean", "factor_correlations")
    points = [
        lt.FactorAnalysis(3).with_parameters(*parameters)
        for parameters in zip(*(draws[name].values for name in names))
    ]
    rows = gappy[:12].to_numpy()

    def each(function):
        return np.array([function(point) for point in points])

    densities = each(lambda point: dense.log_densities(rows, point.mean, point.covariance))
    assert_allclose(post.score_samples(rows), logsumexp(densities, axis=0) - np.log(40))
    scores, filled = (
        each(lambda point: point.transform(rows)),
        each(lambda point: point.impute(rows)),
    )
    assert_allclose(post.transform(rows), scores.mean(axis=0))
    assert_allclose(post.impute(rows), filled.mean(axis=0))
    within = each(lambda point: point.impute_sd(rows) ** 2).mean(axis=0)
    assert_allclose(post.impute_sd(rows) ** 2, within + filled.var(axis=0), atol=1e-12)
    within = each(lambda point: point.latent(rows).covariance).mean(axis=0)
    assert_allclose(post.latent(rows).covariance[3], within[3] + np.cov(scores[:, 3].T, ddof=0))
    assert_allclose(post.covariance, each(lambda point: point.covariance).mean(axis=0))
    assert_allclose(post.uniquenesses, each(lambda point: point.uniquenesses).mean(axis=0))


@pytest.mark.slow
@SHORT
def test_arviz_takes_the_export_as_it_is(hs):
    posts = {
        "cfa": lt.FactorAnalysis(factors=dense.HS_FACTORS).fit_mcmc(hs, num_samples=200, thin=4),
        "efa": lt.FactorAnalysis(3).fit_mcmc(hs, num_samples=200, thin=4),
    }
    exports = {name: post.to_arviz(log_likelihood=True) for name, post in posts.items()}
    export = exports["cfa"]
    assert export.log_likelihood["x"].shape == (4, 200, 301)
    assert_allclose(export.observed_data["x"], hs)
    assert export.sample_stats["acceptance_rate"].mean() > 0.9
    theirs, ours = az.loo(export, pointwise=True), posts["cfa"].loo()
    assert ours.elpd == pytest.approx(getattr(theirs, "elpd_loo", None) or theirs.elpd, abs=0.1)
    assert ours.se == pytest.approx(theirs.se, rel=0.01)
    ranking, table = az.compare(exports), lt.compare(posts)
    assert list(ranking.index) == list(table.index) == ["efa", "cfa"]
    assert_allclose(table["weight"], ranking["weight"].astype(float), atol=0.02)
    assert "loadings[x1, visual]" in az.summary(export).index
    az.plot_trace(exports["efa"], var_names=["noise_variances"])
    assert plt.get_fignums()
    plt.close("all")


@pytest.mark.slow
def test_replicates_are_new_tables(hs, hs_posterior):
    replicates = hs_posterior.to_arviz(posterior_predictive=True).posterior_predictive["x"]
    assert replicates.shape == (4, 1000, 301, 9) and not np.allclose(replicates[0, 0], hs)
    assert_allclose(np.cov(replicates.values.reshape(-1, 9).T), hs_posterior.covariance, atol=0.02)
    assert hs_posterior.sample(7).shape == (7, 9)


@pytest.mark.slow
def test_fixed_entries_are_left_out_and_nan_never_passes(hs):
    post = lt.FactorAnalysis(factors=dense.HS_FACTORS).fit_mcmc(hs)
    checked = post.diagnose().table["checked"]
    assert post.diagnose().ok and (checked["loadings"], checked["factor_correlations"]) == (9, 6)
    with pytest.warns(lt.LatentiaWarning, match="too few draws"):
        assert not lt.FactorAnalysis(3).fit_mcmc(hs, num_samples=3).diagnose().ok


@pytest.mark.slow
@SHORT
def test_diagnose_says_what_is_wrong(X, hs):
    def reasons(count, rows, **options):
        post = lt.FactorAnalysis(count).fit_mcmc(rows, **options)
        assert set(post.diagnose().reasons) <= set(post.warnings)
        return " ".join(post.diagnose().reasons)

    assert "support only 2 of the 3 factors" in reasons(3, X, thin=1)
    assert "fits poorly" in reasons(1, hs, thin=1)
    assert "bulk ESS" in reasons(3, hs, num_samples=30, thin=1)
    assert "R-hat" in reasons(3, hs, num_samples=30, thin=1, num_warmup=0)
    assert "divergences" in reasons(2, X, sampler="nuts", num_samples=100, target_accept=0.05)


@pytest.mark.slow
def test_predictive_checks_notice_heavy_tails_only_when_they_are_there(X):
    model = lt.FactorAnalysis(2)
    assert model.fit_mcmc(X).predictive_check()["p_value"].between(0.02, 0.98).all()
    heavy = X / np.sqrt(np.random.default_rng(0).chisquare(5, (200, 1)) / 5)
    with pytest.warns(lt.LatentiaWarning, match="dominate"):
        checks = model.fit_mcmc(heavy).predictive_check()
    assert checks.loc["tails: spread of row distances", "p_value"] < 0.01


@pytest.mark.slow
def test_the_prior_check_notices_a_prior_in_the_wrong_units(X):
    import numpyro.distributions as dist

    spread = "median column sd, over the data's"
    assert 0.05 < lt.FactorAnalysis(2).prior_predictive_check(100 * X).loc[spread, "p_value"] < 0.95
    priors = lt.FactorPriors(
        loadings=dist.Normal(0.0, 1.0), noise_variances=dist.Exponential(1.0), units="absolute"
    )
    assert (
        lt.FactorAnalysis(2, priors=priors).prior_predictive_check(100 * X).loc[spread, "p_value"]
        == 0
    )
