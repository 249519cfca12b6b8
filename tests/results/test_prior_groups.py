import pickle

import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import stats

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
QUICK = {"num_samples": 50, "progress": False}


def assert_drawn_from(draws, distribution):
    assert stats.kstest(np.ravel(draws), distribution.cdf).pvalue > 1e-3


@pytest.mark.slow
def test_a_mixtures_prior_is_the_stated_one(B):
    priors = lt.MixturePriors(
        means=dist.Normal(3.0, 5.0), variances=dist.InverseGamma(4.0, 3.0), units="absolute"
    )
    post = lt.SphericalMixture(2, priors=priors).fit_mcmc(B + 20, **QUICK)
    groups = pickle.loads(pickle.dumps(post)).to_arviz(prior=True)
    prior, tables = groups["prior"], groups["prior_predictive"]["x"]
    assert prior["means"].dims == groups["posterior"]["means"].dims
    assert_drawn_from(prior["means"], stats.norm(3, 5))
    assert_drawn_from(prior["variances"], stats.invgamma(4, scale=3))
    # Each table follows its own draw.
    centres = (prior["weights"] * prior["means"]).sum("cluster")
    assert tables.shape == (1, 500, 100, 2) and abs(tables.mean("row") - centres).mean() < 0.4


def test_the_full_gaussians_prior_is_in_the_datas_units(X):
    post = lt.FullGaussian().fit_mcmc(lt.Moments.from_data(30 * X), **QUICK)
    variances = post.to_arviz(prior=True)["prior"]["covariance"].values[..., 0, 0]
    assert_drawn_from(variances / np.var(30 * X[:, 0]), stats.invgamma(1.5, scale=0.5))


def test_a_long_table_is_simulated_for_fewer_draws(X, monkeypatch):
    monkeypatch.setattr("latentia.results.export._PRIOR_CELLS", 7 * X.size)
    groups = lt.FullGaussian().fit_mcmc(X, **QUICK).to_arviz(prior=True)
    assert (groups["prior"].sizes["draw"], groups["prior_predictive"].sizes["draw"]) == (500, 7)


def test_a_loaded_fit_says_that_it_has_no_prior_to_draw_from(X, tmp_path):
    lt.FullGaussian().fit_mcmc(X, **QUICK).save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="loaded fit"):
        lt.load(tmp_path / "fit.nc").to_arviz(prior=True)


@pytest.mark.slow
def test_a_factor_models_prior_is_the_stated_one(X):
    priors = lt.FactorPriors(
        loadings=dist.Normal(0.0, 0.5), noise_variances=dist.InverseGamma(4.0, 3.0)
    )
    model = lt.FactorAnalysis(2, "promax", priors=priors, tails="student")
    post = model.fit_mcmc(10 * X + 100, num_warmup=20, thin=1, **QUICK)
    groups = pickle.loads(pickle.dumps(post)).to_arviz(prior=True)
    prior = groups["prior"]
    assert_drawn_from(prior["tail_df"], stats.gamma(2, loc=2, scale=10))
    # Student rows are standardised by a robust scale, which is near the sd for these.
    scale = 10 * X.std(axis=0)
    assert_drawn_from(prior["loadings"].values / scale[:, None], stats.norm(0, 0.5))
    assert abs(groups["prior_predictive"]["x"].mean("row") - prior["mean"]).mean() < 2
