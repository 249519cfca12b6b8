"""Tables that are symmetric between blocks of columns, so that their modes are known."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import latentia as lt
from latentia.inference.factor.bayes import LoadingTarget

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def blocks(sizes, n, size=4):
    loadings = np.kron(np.diag(sizes), np.ones((size, 1)))
    common = loadings @ loadings.T
    return lt.Moments.from_covariance(common + np.diag(1 - common.diagonal()), n)


def mirrored_rows(gaps=0.0, df=None):
    """Two blocks of four columns, and the same rows again with the blocks exchanged."""
    rng = np.random.default_rng(0)
    rows = 0.8 * np.repeat(rng.normal(size=(200, 2)), 4, axis=1) + 0.6 * rng.normal(size=(200, 8))
    rows /= np.sqrt(rng.gamma(df / 2, 2 / df, (200, 1))) if df else 1
    rows[rng.random(rows.shape) < gaps] = np.nan
    return np.vstack([rows, np.roll(rows, 4, axis=1)])


def modes_of(model, data, weights=None):
    return LoadingTarget(model._stated.problem(data, weights)).modes


def rival_finding(post):
    return next((found for found in post.findings if found.code == "rival_modes"), None)


def with_prior(q, prior):
    return lt.FactorAnalysis(q, "none", priors=lt.FactorPriors(loadings=prior))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "weights", "count"),
    [
        (lt.FactorAnalysis(2), blocks([0.45] * 3, 2000), None, 3),
        (lt.FactorAnalysis(1), blocks([0.5] * 2, 500, size=120), None, 2),
        (
            lt.FactorAnalysis(factors={"a": range(8), "b": range(8, 12)}),
            blocks([0.6] * 3, 900),
            None,
            2,
        ),
        (lt.FactorAnalysis(1), mirrored_rows(gaps=0.2), None, 2),
        (lt.FactorAnalysis(1), mirrored_rows(), np.tile([1, 3], 200), 2),
        (lt.FactorAnalysis(1, tails="student"), mirrored_rows(df=4), None, 2),
        (lt.FactorAnalysis(2), blocks([0.6, 0.6, 0.4], 2000), None, 1),
    ],
    ids=["exploratory", "wide", "confirmatory", "gaps", "weights", "student", "unequal"],
)
def test_every_mode_of_equal_mass_is_found(model, data, weights, count):
    modes = modes_of(model, data, weights)
    assert len(modes.comparable) == count
    assert_allclose(softmax(modes.log_masses)[:count], 1 / count, atol=0.03)


def test_the_prior_can_overrule_the_likelihood():
    """The likelihood prefers the first block by 25, and the prior the second by far more."""
    data, prior = blocks([0.62, 0.6], 1000), dist.Normal(0.0, np.repeat([0.05, 1.0], 4)[:, None])
    assert lt.FactorAnalysis(1).fit_ml(data).communalities.iloc[0] > 0.3
    ((mode, *_),) = modes_of(with_prior(1, prior), data).comparable
    assert_allclose(np.abs(mode.loadings[:, 0]), np.repeat([0, 0.6], 4), atol=0.03)


def test_modes_that_only_the_prior_tells_apart_get_their_exact_shares():
    """With loadings of 0.7 or -0.7, the prior's odds are exp(2 * 0.7 * sum of its means)."""
    means = np.array([[0.5], [0.5], [-0.2], [0.0]])
    modes = modes_of(with_prior(1, dist.Normal(means, 1.0)), blocks([0.7], 5000))
    assert modes.log_masses[0] - modes.log_masses[1] == pytest.approx(2 * 0.7 * 0.8, abs=0.02)


@pytest.mark.slow(but=["one chain"])
@pytest.mark.parametrize(
    "fit",
    [
        lambda model, data: model.fit_mcmc(data, num_samples=200, thin=1),
        lambda model, data: model.fit_mcmc(data, num_chains=1, num_samples=200, thin=1),
        pytest.param(
            lambda model, data: model.fit_mcmc(data, "nuts", num_samples=100, num_warmup=150),
            marks=pytest.mark.long,
        ),
        lambda model, data: model.fit_svi(data),
    ],
    ids=["gibbs", "one chain", "nuts", "svi"],
)
def test_draws_that_do_not_cross_fail_and_name_the_rivals(fit):
    post = fit(lt.FactorAnalysis(1), blocks([0.7, 0.7, 0.0], 1000, size=3))
    found = rival_finding(post)
    assert not post.diagnose().sampled
    assert found.subjects == tuple(range(6))
    assert "2 modes" in found.text
    assert "about 50% explains more of column" in found.text


@pytest.mark.slow
def test_modes_that_chains_cross_are_no_fault():
    model, data = lt.FactorAnalysis(1), blocks([0.6, 0.6], 60, size=3)
    post = model.fit_mcmc(data)
    assert len(modes_of(model, data).comparable) == 2
    assert rival_finding(post) is None
    assert np.ptp(post.communalities) < 0.04


@pytest.mark.slow
def test_gibbs_moves_between_signs_with_the_odds_of_the_prior():
    """Three loadings of 0.7 or -0.7 under Normal(0.3, 1): the odds are exp(2 * 0.3 * 2.1)."""
    priors = lt.FactorPriors(loadings=dist.Normal(0.3, 1.0))
    model = lt.FactorAnalysis(factors={"a": range(3), "b": range(3, 6)}, priors=priors)
    post = model.fit_mcmc(blocks([0.7, 0.7], 2000, size=3))
    positive = (post.draws["loadings"].values.sum(axis=2) > 0).mean(axis=(0, 1))
    assert_allclose(positive, expit(1.26), atol=0.025)
    assert post.diagnose().ok
