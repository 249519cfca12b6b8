"""The exported log prior, against SciPy's and NumPyro's densities and another prior's fit."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy import stats
from scipy.special import logsumexp, softmax

import latentia as lt
from latentia.api.factor import stated_by
from latentia.api.factor_posteriors import target_of
from latentia.runtime import double_precision
from tests.results.workflow_kinds import (
    FACTORS,
    KINDS,
    ROWS,
    SYNTAX,
    fitted,
    flat_draws,
    quietly,
    short_fit,
)

CENTER, SD = ROWS.mean().to_numpy(), ROWS.std(ddof=0).to_numpy()


def exported(post):
    group = post.to_arviz(log_prior=True)["log_prior"]
    return {name: terms.to_numpy().ravel() for name, terms in group.data_vars.items()}


def assert_differs_by_a_constant(ours, theirs, atol=1e-6):
    theirs = np.reshape(theirs, (len(theirs), -1)).sum(axis=1)
    assert np.ptp(theirs) > 20 * atol
    assert np.ptp(ours[: len(theirs)] - theirs) < atol


@pytest.mark.parametrize("kind", ["exploratory", "svi"])
def test_rotated_draws_in_any_units_have_the_standardised_priors_density(kind):
    post = fitted(kind)[0]
    terms, at = exported(post), flat_draws(post)
    assert {*terms} == {*post.priors}
    common = at["loadings"] @ at.get("factor_correlations", np.eye(2)) @ at["loadings"].mT
    # The matrix t, which depends on the loadings only through L Phi L'.
    matrix_t = -(4 + 6) / 2 * np.linalg.slogdet(np.eye(6) + common / np.outer(SD, SD) / 0.25)[1]
    assert_differs_by_a_constant(terms["loadings"], matrix_t)
    assert_differs_by_a_constant(terms["noise_variances"], -at["noise_variances"] / SD**2)
    assert_differs_by_a_constant(
        terms["mean"], stats.norm.logpdf(at["mean"], CENTER, 10 * SD), 1e-9
    )
    assert_allclose(exported(quietly(post.rotate, "promax"))["loadings"], terms["loadings"])


@pytest.mark.parametrize("sampler", ["gibbs", "hmc"])
def test_a_pattern_has_one_density_by_either_sampler(sampler):
    on_noise = {"noise_sds": dist.HalfNormal(5.0)}
    if sampler == "gibbs":
        on_noise = {"noise_variances": dist.InverseGamma(2.0, 1.0)}
    priors = lt.FactorPriors(
        loadings=dist.Normal(1.0, 5.0), factor_correlations=3.0, units="absolute", **on_noise
    )
    model = lt.FactorAnalysis(factors=FACTORS | {"c": ["x1", "x4"]}, priors=priors)
    post = short_fit(model, ROWS, sampler=sampler, num_samples=10)
    terms, at = exported(post), flat_draws(post)
    assert_differs_by_a_constant(terms["loadings"], stats.norm.logpdf(at["loadings"], 1, 5))
    lkj = 2 * np.linalg.slogdet(at["factor_correlations"])[1]
    assert_differs_by_a_constant(terms["factor_correlations"], lkj)
    if sampler == "gibbs":
        theirs = stats.invgamma.logpdf(at["noise_variances"], 2)
        assert_differs_by_a_constant(terms["noise_variances"], theirs)
    else:
        assert_differs_by_a_constant(terms["noise_sds"], -at["noise_variances"] / 50)


def test_student_rows_add_the_prior_on_their_degrees_of_freedom():
    for kind in ("student", "full"):
        post = fitted(kind)[0]
        theirs = stats.gamma(2, loc=2, scale=10).logpdf(flat_draws(post)["tail_df"])
        assert_allclose(exported(post)["tail_df"], theirs)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["paths", "items", "item_paths"])
def test_each_term_is_the_numpyro_models_without_its_jacobians(kind):
    model, rows = KINDS[kind]
    target, rng = target_of(stated_by(model).problem(rows)), np.random.default_rng(0)
    ours, theirs = [], []
    for _ in range(3):
        values = {
            k: x * rng.uniform(0.97, 1.03, np.shape(x)) for k, x in target.start().values.items()
        }
        with double_precision(), handlers.trace() as trace, handlers.block(hide=["x"]):
            returned = handlers.substitute(target.model(), values)()
            total = sum(map(stated_density, trace.values()))
        drawn = {name: np.array(x)[None, None] for name, x in returned.items()}
        ours.append(sum(target.log_priors(target.reported(drawn, 0)[0]).values()).item())
        theirs.append(total)
    assert_differs_by_a_constant(np.array(ours), theirs)


def stated_density(site):
    if site["type"] != "sample" or site["name"] == "partials":  # LKJ(1) is flat
        return 0.0
    law, value = site["fn"], site["value"]
    if site["name"] == "anchor_loadings":  # cancels the triangular form's Jacobian
        return -float(np.log(value) @ np.arange(len(value))[::-1])
    if site["name"].endswith("variances") and isinstance(law, dist.TransformedDistribution):
        for transform in law.transforms[::-1]:
            value = transform.inv(value)
        law = law.base_dist
    return float(law.log_prob(value).sum())


@pytest.mark.long
def test_a_series_has_the_density_of_its_partial_autocorrelations():
    model = lt.DynamicFactorAnalysis(2, rotation="promax", noise_lags=1)
    post = short_fit(model, rows := ROWS.reset_index(drop=True), num_samples=20, num_warmup=20)
    terms, at = exported(post), flat_draws(post)
    assert {*terms} == {*post.priors}
    roots = np.linalg.cholesky(at["factor_correlations"])
    whitened = np.linalg.solve(roots, at["transition"][:, 0] @ roots)
    theirs = stats.norm.logpdf(np.arctanh(np.linalg.svd(whitened).S))
    assert_differs_by_a_constant(terms["transition"], theirs)
    theirs = stats.norm.logpdf(np.arctanh(at["noise_autocorrelations"]))
    assert_differs_by_a_constant(terms["noise_autocorrelations"], theirs)
    assert_differs_by_a_constant(terms["noise_variances"], -at["noise_variances"] / SD**2)
    data = post.to_arviz(log_likelihood=True, posterior_predictive=True, prior=True)
    drawn = data["posterior"]["standardized_loadings"]
    assert_allclose(drawn.mean(["chain", "draw"]), post.standardized_loadings)
    with pytest.raises(ValueError, match="time series"):
        lt.average({"series": post})

    model = lt.DynamicFactorAnalysis(1, lags=0, volatility=True, tails="student")
    post = short_fit(model, rows, num_samples=20, num_warmup=20)
    theirs = stats.gamma(2, loc=2, scale=10).logpdf(flat_draws(post)["tail_df"])
    assert_allclose(exported(post)["tail_df"], theirs)


def test_the_full_gaussian_is_normal_inverse_wishart():
    post = fitted("gaussian")[0]
    terms, at = exported(post), flat_draws(post)
    law = stats.invwishart(8, np.diag(SD**2))
    assert_differs_by_a_constant(terms["covariance"], law.logpdf(at["covariance"].T))
    pairs = zip(at["mean"], at["covariance"])
    theirs = [stats.multivariate_normal.logpdf(x, CENTER, 100 * own) for x, own in pairs]
    assert_differs_by_a_constant(terms["mean"], theirs)


def test_a_mixtures_learned_scales_are_integrated_out():
    rows = (ROWS / SD).round()  # so coarse that the scale's floor, a tenth of the variance, counts
    priors, variances = lt.MixturePriors(weights=3.0), rows.var(ddof=0).to_numpy()
    post = short_fit(lt.GaussianMixture(2, covariance="factor", n_factors=1, priors=priors), rows)
    terms, at = exported(post), {k: v[:8] for k, v in flat_draws(post).items()}
    assert_differs_by_a_constant(terms["weights"], stats.dirichlet([3, 3]).logpdf(at["weights"].T))
    theirs = stats.norm.logpdf(at["means"], rows.mean(), 2.5 * np.sqrt(variances))
    assert_differs_by_a_constant(terms["means"], theirs)
    grid = np.exp(np.arange(0.5, 2000) / 200)[:, None, None, None]
    noise, b = at["noise_variances"], 0.1 * variances * grid
    joint = stats.invgamma.logpdf(noise, 2.5, scale=b).sum(axis=2, keepdims=True)
    joint += stats.gamma.logpdf(b, 0.5, scale=2.5 * variances / 4 / 0.5) + np.log(b)
    assert_differs_by_a_constant(terms["noise_variances"], logsumexp(joint, axis=0), 1e-3)
    r = grid / 300
    joint = stats.norm.logpdf(at["loadings"][..., 0], 0, np.sqrt(r * noise)).sum(axis=(2, 3))
    joint += (stats.invgamma.logpdf(r, 2) + np.log(r))[..., 0, 0]
    assert_differs_by_a_constant(terms["loadings"], logsumexp(joint, axis=0), 1e-3)


def test_full_covariances_are_inverse_wishart_about_a_stated_or_learned_scale():
    # Clusters about as thin as the rounding, so that the learned scale's floor counts.
    rows = np.random.default_rng(0).normal(np.resize([3, 3, -3, -3], (100, 2)), 0.55).round()
    variances = rows.var(axis=0)
    priors = lt.MixturePriors(variances=dist.InverseGamma(3.0, 0.5))
    post = short_fit(lt.GaussianMixture(2, priors=priors), rows)
    law = stats.invwishart(7, np.diag(variances))
    theirs = [law.logpdf(own.T) for own in flat_draws(post)["covariances"][:8]]
    assert_differs_by_a_constant(exported(post)["covariances"], theirs)

    post = short_fit(lt.GaussianMixture(2), rows)
    drawn = flat_draws(post)["covariances"][:120:20] / np.sqrt(np.outer(variances, variances))
    prior, at, theirs = stats.wishart(2, np.eye(2) * 6 / 4 / 2), np.eye(2), []
    for own in drawn:
        # Bayes' rule at one scale matrix, times the share of its posterior above the floor.
        given = stats.wishart(14, np.linalg.inv(np.linalg.inv([prior.scale, *own]).sum(axis=0)))
        joint = prior.logpdf(at) + stats.invwishart(6, at).logpdf(own.T).sum()
        roots = np.linalg.cholesky(given.rvs(20_000, random_state=0)[:, ::-1, ::-1])
        share = (
            (np.linalg.diagonal(roots) ** 2 > 2 * np.minimum(0.1, 1 / variances[::-1]))
            .all(axis=1)
            .mean()
        )
        assert 0.05 < share < 0.99
        theirs.append(joint - given.logpdf(at) + np.log(share))
    assert_differs_by_a_constant(exported(post)["covariances"][::20], theirs, 0.04)


@pytest.mark.long
def test_power_scaling_gives_the_posterior_under_the_scaled_prior():
    def fit(sd):
        priors = lt.FactorPriors(loadings=dist.Normal(0.0, sd))
        model = lt.FactorAnalysis(syntax=SYNTAX, priors=priors)
        return quietly(model.fit_mcmc, ROWS, num_samples=2000)

    post, tighter = fit(0.5), fit(0.5 / np.sqrt(1.3))
    weights, loadings = softmax(0.3 * exported(post)["loadings"]), flat_draws(post)["loadings"]
    moved = (tighter.loadings - post.loadings).to_numpy() / SD[:, None]
    scaled = (np.tensordot(weights, loadings, 1) - post.loadings.to_numpy()) / SD[:, None]
    assert np.abs(moved).max() > 0.02
    assert_allclose(scaled, moved, atol=0.01)  # three standard errors


def test_a_prior_that_is_not_known_at_the_draws_is_refused(tmp_path):
    post = fitted("exploratory")[0]
    post.save(tmp_path / "fit.nc")
    loaded = lt.load(tmp_path / "fit.nc", rows=ROWS)
    with pytest.raises(ValueError, match=r"loaded fit.*extend\(1\)"):
        exported(loaded)
    assert_allclose(
        exported(quietly(loaded.extend, 1))["loadings"][:60], exported(post)["loadings"][:60]
    )
    draws = {name: x.to_numpy() for name, x in fitted("svi")[0].draws.items()}
    with pytest.raises(ValueError, match="from_draws cannot see"):
        exported(quietly(lt.FactorAnalysis(2).from_draws, draws, ROWS))
    centres = np.kron(np.eye(2), np.ones((3, 1)))
    model = lt.FactorAnalysis(2, priors=lt.FactorPriors(loadings=dist.Normal(centres, 0.5)))
    fixed = short_fit(model, ROWS)
    theirs = stats.norm.logpdf(flat_draws(fixed)["loadings"] / SD[:, None], centres, 0.5)
    assert_differs_by_a_constant(exported(fixed)["loadings"], theirs)
    with pytest.raises(ValueError, match="before rotating"):
        exported(quietly(fixed.rotate, "varimax"))
