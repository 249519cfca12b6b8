"""The generative model under plain NumPyro, and that the fast paths have its density."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.util import log_density
from scipy import stats

import latentia as lt
from latentia.data.table import as_table
from latentia.inference.factor.bayes import LoadingTarget
from latentia.inference.standardized import standardize
from latentia.models import PooledLoadings, factor_model
from tests.dense import factor as dense

RNG = np.random.default_rng(3)
SITES = {
    "mean": RNG.normal(size=6),
    "loadings": RNG.normal(size=(6, 2)),
    "noise_variances": RNG.uniform(0.3, 1, 6),
}
COVARIANCE = dense.covariance_draws(SITES["loadings"], SITES["noise_variances"])


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def density(model, sites):
    return float(jax.jit(lambda sites: log_density(model, (), {}, sites)[0])(sites))


def pooled_log_density(loadings):
    """By the chain rule: each row of a matrix t is multivariate t given the rows before it."""
    q, unit = loadings.shape[1], loadings / 0.5
    rows = [
        stats.multivariate_t(
            np.zeros(q), (np.eye(q) + unit[:j].T @ unit[:j]) / (3 + j), df=3 + j
        ).logpdf(row)
        for j, row in enumerate(unit)
    ]
    return sum(rows) - loadings.size * np.log(0.5)


def prior_density(sites):
    plain = stats.norm(0, 10).logpdf(sites["mean"]).sum() - np.sum(sites["noise_variances"])
    return plain + pooled_log_density(sites["loadings"])


@pytest.mark.slow(but=["0.2"])
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_every_path_has_the_dense_log_density(X, gaps):
    X[np.random.default_rng(0).random(X.shape) < gaps] = np.nan
    data = standardize(as_table(X), "test")
    rows = (X - data.center) / data.scale
    expected = dense.log_densities(rows, SITES["mean"], COVARIANCE).sum() + prior_density(SITES)
    problem = LoadingTarget(lt.FactorAnalysis(2)._stated.problem(X))
    paths = [
        lambda: factor_model(rows, 2),
        problem.model().with_arguments(anchors=None),
        problem.minibatches(10).model.with_arguments(anchors=None),
    ]
    if not gaps:
        paths.append(lambda: factor_model(lt.Moments.from_data(rows), 2))
    assert_allclose([density(path, SITES) for path in paths], expected, rtol=1e-12)

    # p(x) = p(x, z) / p(z | x), at z = its conditional mean.
    latent = lt.FactorAnalysis(2).with_parameters(**SITES).latent(rows)
    spreads = np.broadcast_to(latent.covariance, (200, 2, 2))
    sites = {**SITES, "z": latent.mean.to_numpy()}
    joint = density(lambda: factor_model(rows, 2, explicit_latent=True), sites)
    assert joint + np.linalg.slogdet(2 * np.pi * spreads)[1].sum() / 2 == pytest.approx(expected)


@pytest.mark.slow
def test_anchors_add_only_the_jacobian(X):
    order = [4, 1, 0, 2, 3, 5]
    triangle = np.tril(np.abs(SITES["loadings"]))
    sites = {
        "mean": SITES["mean"],
        "noise_variances": SITES["noise_variances"],
        "anchor_loadings": triangle.diagonal(),
        "free_loadings": triangle[np.tril_indices(6, -1, 2)],
    }
    free = density(lambda: factor_model(X, 2), {**SITES, "loadings": triangle[np.argsort(order)]})
    anchored = density(lambda: factor_model(X, 2, anchors=order[:2]), sites)
    assert anchored - free == pytest.approx(np.log(triangle[0, 0]))


@pytest.mark.slow
def test_ppca_and_confirmatory_densities(X):
    sites = {**SITES, "noise_variances": 0.7}
    covariance = dense.covariance_draws(SITES["loadings"], np.full(6, 0.7))
    expected = dense.log_densities(X, SITES["mean"], covariance).sum() + prior_density(sites)
    assert density(lambda: factor_model(X, 2, shared_noise=True), sites) == pytest.approx(expected)

    pattern, root = np.kron(np.eye(2), np.ones((3, 1))) > 0, np.array([[1, 0], [0.6, 0.8]])
    loadings, noise = SITES["loadings"] * pattern, SITES["noise_variances"]
    sites = {
        "mean": SITES["mean"],
        "noise_variances": noise,
        "free_loadings": loadings[pattern],
        "factor_correlations_root": root,
    }
    expected = (
        dense.log_densities(X, SITES["mean"], dense.covariance_draws(loadings @ root, noise)).sum()
        + stats.norm(0, 10).logpdf(SITES["mean"]).sum()
        + stats.norm().logpdf(loadings[pattern]).sum()
        - noise.sum()
        + np.log(0.5)
    )
    assert density(lambda: factor_model(X, pattern=pattern), sites) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("explicit", [False, True])
def test_predictive_rows_have_the_marginal_law(explicit):
    n, fixed = 50_000, {name: value[None] for name, value in SITES.items()}
    predictive = Predictive(factor_model, fixed)
    found = jax.jit(
        lambda key: predictive(key, n_factors=2, shape=(n, 6), explicit_latent=explicit)
    )(jax.random.key(0))
    rows, slack = np.array(found["x"][0]), 5 * COVARIANCE.max() * np.sqrt(2 / n)
    assert_allclose(np.cov(rows.T), COVARIANCE, atol=slack)
    if explicit:
        assert_allclose(
            np.cov(np.array(found["z"][0]).T, rows.T)[:2, 2:], SITES["loadings"].T, atol=slack
        )


@pytest.mark.slow
def test_the_pooled_prior_samples_its_own_marginal():
    draws = jax.jit(lambda key: PooledLoadings(2.0, (3, 2)).sample(key, (5000,)))(jax.random.key(0))
    assert (
        stats.kstest(np.array(draws)[:, 1, 1], stats.t(3, scale=2 / np.sqrt(3)).cdf).pvalue > 0.001
    )


@pytest.mark.slow
def test_the_model_is_part_of_a_larger_one_under_plain_svi(X):
    covariate = np.random.default_rng(1).normal(size=200)
    rows = X + 2 * covariate[:, None]

    def larger():
        slope = numpyro.sample("slope", dist.Normal(0.0, 5.0))
        with numpyro.handlers.scope(prefix="residual"):
            factor_model(rows - slope * covariate[:, None], 2, gaps=False)

    guide = autoguide.AutoDelta(larger, init_loc_fn=numpyro.infer.init_to_median)
    svi = SVI(larger, guide, numpyro.optim.Adam(0.03), Trace_ELBO())
    found = jax.jit(lambda key: svi.run(key, 1500, progress_bar=False).params)(jax.random.key(0))
    assert float(found["slope_auto_loc"]) == pytest.approx(2, abs=0.15)


@pytest.mark.slow
def test_priors_print_scale_and_check_themselves(X):
    priors = lt.FactorPriors(noise_sds=dist.HalfNormal(2.0), units="absolute")
    assert "noise_sds ~ HalfNormal(scale=2), in absolute units" in repr(
        lt.FactorAnalysis(2, priors=priors)
    )
    assert "PooledLoadings" in repr(priors) and "Exponential" not in repr(priors)
    with pytest.raises(ValueError, match="standardised columns"):
        density(lambda: factor_model(100 * X, 2), SITES)
    sites = {"mean": 100 * SITES["mean"], "loadings": 100 * SITES["loadings"]}
    sites["noise_variances"] = 1e4 * SITES["noise_variances"]
    large, small = (
        density(
            lambda s=scale: factor_model(s * X, 2, priors=lt.FactorPriors().scaled_to(s * X)), at
        )
        for scale, at in ((100, sites), (1, SITES))
    )
    assert small - large == pytest.approx((X.size + 6 + 12 + 12) * np.log(100))
    with pytest.raises(ValueError, match="positive values"):
        lt.FactorPriors(noise_variances=dist.Normal(0.0, 1.0))
    with pytest.raises(ValueError, match=r"shape \(5,\)"):
        lt.FactorAnalysis(2, priors=lt.FactorPriors(mean=dist.Normal(np.zeros(5), 1.0))).fit_mcmc(X)
