"""The evidence of factor models, against integrals that are done here in other ways."""

import subprocess
import sys

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, ndtr

import latentia as lt
from latentia.results.extensible import evidence_by_scale
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

PRIOR_DRAWS = 200_000
SCALES = (0.5, 1.0, 2.0)


def assert_close(found, expected, error=0.0):
    assert found.error <= 0.1
    assert abs(found.log_evidence - expected) < 4 * np.hypot(found.error, error)


def assert_is_mean_over_prior(found, log_likelihoods):
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    error = weights.std() / weights.mean() / np.sqrt(len(weights))
    assert error < 0.06
    assert_close(found, np.log(weights.mean()) + log_likelihoods.max(), error)


def normal_rows(rows, means, covariances):
    """(draw,), of complete rows."""
    centred = rows - means[:, None]
    distances = (centred @ np.linalg.inv(covariances) * centred).sum(axis=(1, 2))
    return -(len(rows) * np.linalg.slogdet(2 * np.pi * covariances)[1] + distances) / 2


def few_rows(p, n=7):
    rng = np.random.default_rng(3)
    rows = 0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, p))
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def narrow(loadings=None, **others):
    """Priors under which their own draws can integrate the likelihood of a few rows."""
    noise, mean = dist.InverseGamma(6, 4), dist.Normal(0, 0.2)
    return lt.FactorPriors(
        loadings=loadings, noise_variances=noise, mean=mean, units="absolute", **others
    )


def under_narrow(rows, loadings, rng, scale=1.0):
    p = rows.shape[1]
    noise = scale**2 * 4 / rng.gamma(6, size=(len(loadings), p, 1)) * np.eye(p)
    return normal_rows(
        rows, rng.normal(0, 0.2 * scale, (len(noise), p)), loadings @ loadings.mT + noise
    )


def one_column(values, weights, scale):
    """By a grid over the standardised mean and variance, under the default priors."""
    mean = np.average(values, weights=weights)
    sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    means, variances = np.linspace(-2, 2, 201)[:, None], np.linspace(0.05, 6, 300)
    n = weights.sum()
    logs = -n / 2 * (np.log(2 * np.pi * variances * sd**2) + (1 + means**2) / variances)
    logs += stats.norm(0, 10 * scale).logpdf(means) + stats.expon(0, scale**2).logpdf(variances)
    return logsumexp(logs) + np.log(0.02 * (variances[1] - variances[0]))


def test_no_factors_with_gaps_and_weights_meet_a_grid_at_every_scale():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal([5, -300], [0.01, 40], (30, 2)), 1 + np.arange(30) % 2
    rows[:4, 0] = rows[4:6, 1] = np.nan
    post = lt.DiagonalGaussian().fit_mcmc(rows, weights=weights)
    for scale in SCALES:
        seen = ~np.isnan(rows.T)
        expected = sum(one_column(x[own], weights[own], scale) for x, own in zip(rows.T, seen))
        assert_close(post.evidence(prior_scale=scale), expected)


@pytest.mark.slow
def test_a_surplus_factor_under_the_pooled_prior():
    rows, rng = few_rows(5), np.random.default_rng(0)
    post = lt.FactorAnalysis(2, priors=narrow()).fit_mcmc(rows)
    roots = np.linalg.cholesky(stats.invwishart(4, np.eye(2)).rvs(PRIOR_DRAWS, random_state=rng))
    loadings = 0.5 * rows.std(0)[:, None] * rng.normal(size=(PRIOR_DRAWS, 5, 2)) @ roots.mT
    bridged = post.evidence()
    assert bridged.method == "bridge sampling"
    assert_is_mean_over_prior(bridged, under_narrow(rows, loadings, rng))
    narrower = post.evidence(prior_scale=0.9)
    assert narrower.method.startswith("tempered")
    assert_is_mean_over_prior(narrower, under_narrow(rows, 0.9 * loadings, rng, 0.9))


@pytest.mark.long
def test_a_prior_that_tells_rotations_apart():
    rows, rng, loc = few_rows(5), np.random.default_rng(0), np.array([0.6, 0.0])
    post = lt.FactorAnalysis(2, priors=narrow(dist.Normal(loc, 0.3))).fit_mcmc(rows)
    loadings = rng.normal(loc, 0.3, (PRIOR_DRAWS, 5, 2))
    assert_is_mean_over_prior(post.evidence(), under_narrow(rows, loadings, rng))


@pytest.mark.slow(but=["0.3"])
@pytest.mark.parametrize("loc", [0.0, 0.3])
def test_a_pattern_counts_every_sign_of_its_factors(loc):
    rows, rng = pd.DataFrame(few_rows(4), columns=list("abcd")), np.random.default_rng(0)
    factors = {"f": ["a", "b"], "g": ["c", "d"]}
    model = lt.FactorAnalysis(factors=factors, priors=narrow(dist.Normal(loc, 0.6)))
    (found,) = evidence_by_scale(model.fit_mcmc(rows), (1.0,), 0)
    roots = np.tile(np.eye(2), (PRIOR_DRAWS, 1, 1))
    roots[:, 1, 0] = rng.uniform(-1, 1, PRIOR_DRAWS)
    roots[:, 1, 1] = np.sqrt(1 - roots[:, 1, 0] ** 2)
    loadings = rng.normal(loc, 0.6, (PRIOR_DRAWS, 4, 1)) * np.eye(2).repeat(2, 0) @ roots
    assert_is_mean_over_prior(found, under_narrow(rows.to_numpy(), loadings, rng))


def test_a_prior_that_is_cut_off_is_normalised_again():
    """A covariance of 0.8 rules out the variances whose product is below 0.64: most of them."""
    rows, rng = pd.DataFrame(few_rows(2), columns=["a", "b"]), np.random.default_rng(0)
    post = lt.FactorAnalysis(syntax="a ~~ 0.8*b", priors=narrow()).fit_mcmc(rows)
    for scale in (1.0, 2.0):
        variances = scale**2 * 4 / rng.gamma(6, size=(PRIOR_DRAWS, 2))
        variances = variances[variances.prod(axis=1) > 0.64]
        covariances = np.where(np.eye(2), variances[..., None], 0.8)
        means = rng.normal(0, 0.2 * scale, variances.shape)
        found = post.evidence(prior_scale=scale)
        assert_is_mean_over_prior(found, normal_rows(rows.to_numpy(), means, covariances))


def test_predictors_are_conditioned_on():
    rng = np.random.default_rng(0)
    w = rng.normal(50, 1_000, 40)
    y = 0.001 * w + rng.normal(size=40)
    priors = lt.FactorPriors(
        regressions=dist.Normal(0, 0.002),
        noise_variances=dist.InverseGamma(3, 2),
        mean=dist.Normal(0, 2),
        units="absolute",
    )
    post = lt.FactorAnalysis(syntax="y ~ w", priors=priors).fit_mcmc(pd.DataFrame({"y": y, "w": w}))
    # The prior on "mean" is on y's mean where w has its own.
    shared = 4 + 0.002**2 * np.outer(w - w.mean(), w - w.mean())
    variances = np.linspace(0.2, 4, 191)
    logs = normal_rows(y[None], np.zeros((191, 40)), shared + variances[:, None, None] * np.eye(40))
    expected = logsumexp(logs + stats.invgamma(3, scale=2).logpdf(variances)) + np.log(0.02)
    assert_close(post.evidence(), expected)


def test_a_full_covariance_with_gaps():
    """The complete column has a closed form, and so has the other one given it."""
    rows = few_rows(2, 25) * [3, 0.1] + 8
    rows[:9, 1] = np.nan
    post = lt.FullGaussian().fit_mcmc(rows)
    sds = np.nanstd(rows, axis=0)
    first, second = ((rows - np.nanmean(rows, axis=0)) / sds).T
    for scale in (1.0, 2.0):
        shape = scale**2 * (np.eye(25) + 100) / 3
        expected = stats.multivariate_t(shape=shape, df=3).logpdf(first) - [25, 16] @ np.log(sds)
        shape = (scale**2 * (np.eye(16) + 100) + np.outer(first[9:], first[9:])) / 4
        expected += stats.multivariate_t(shape=shape, df=4).logpdf(second[9:])
        assert_close(post.evidence(prior_scale=scale), expected)


@pytest.mark.long
def test_student_rows():
    rows, rng = few_rows(3), np.random.default_rng(0)
    rows[0] *= 4
    post = lt.FactorAnalysis(1, tails="student", priors=narrow(dist.Normal(0, 0.6))).fit_mcmc(rows)
    loadings, df = rng.normal(0, 0.6, (PRIOR_DRAWS, 3, 1)), 2 + rng.gamma(2, 10, (PRIOR_DRAWS, 1))
    scatter = loadings @ loadings.mT + 4 / rng.gamma(6, size=(PRIOR_DRAWS, 3, 1)) * np.eye(3)
    centred = rows - rng.normal(0, 0.2, (PRIOR_DRAWS, 1, 3))
    distances = (centred @ np.linalg.inv(scatter) * centred).sum(axis=2)
    # The distance over 3 has an F law, and the direction is uniform.
    logs = stats.f(3, df).logpdf(distances / 3) - np.log(6 * np.pi * np.sqrt(distances))
    total = logs.sum(axis=1) - len(rows) / 2 * np.linalg.slogdet(scatter)[1]
    assert_is_mean_over_prior(post.evidence(), total)


@pytest.mark.long
def test_items():
    answers, rng = np.digitize(few_rows(3, 12), [-0.4, 0.5]), np.random.default_rng(0)
    priors = lt.FactorPriors(loadings=dist.Normal(0, 1), thresholds=dist.Normal(0, 0.7))
    post = lt.FactorAnalysis(1, ordinal=True, priors=priors).fit_mcmc(answers)
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    count = PRIOR_DRAWS // 4
    cuts = np.sort(rng.normal(0, 0.7, (count, 3, 2)))[..., None]
    below = ndtr(cuts - rng.normal(size=(count, 3, 1, 1)) * nodes)
    chances = np.diff(below, axis=2, prepend=0, append=1)
    by_row = [chances[:, range(3), row].prod(axis=1) @ weights / weights.sum() for row in answers]
    assert_is_mean_over_prior(post.evidence(), np.log(by_row).sum(axis=0))


@pytest.mark.long
@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_reference_cases_by_both_estimators(count):
    case = reference.case("hs_evidence")
    stated = {k: getattr(dist, name)(*x) for k, (name, *x) in case["params"]["priors"].items()}
    model = lt.FactorAnalysis(count, priors=lt.FactorPriors(**stated, units="absolute"))
    post = model.fit_mcmc(reference.frame(case))
    found, expected = post.evidence(), case["expected"]["fits"][count - 1]["log_evidence"]
    reference.assert_matches(case, "log_evidence", found.log_evidence, expected)
    (tempered,) = post._evidences(post._evidence_request((1.0,), 0, 0.1)._replace(has_mixed=False))
    assert tempered.method != found.method
    assert_close(tempered, found.log_evidence, found.error)


@pytest.fixture(scope="module")
def rows():
    return few_rows(4, 80)


@pytest.fixture(scope="module")
def post(rows):
    return lt.FactorAnalysis(1).fit_mcmc(rows)


@pytest.mark.slow
def test_the_error_is_the_spread_over_seeds(post):
    found = [post.evidence(seed) for seed in range(30)]
    spread = np.std([own.log_evidence for own in found], ddof=1)
    assert 0.6 < spread / np.mean([own.error for own in found]) < 1.5
    assert post.evidence(3).log_evidence == found[3].log_evidence


def test_units_move_it_by_their_jacobian(post, rows):
    units = np.array([1e-6, 1, 30, 1e5])
    moved = lt.FactorAnalysis(1).fit_mcmc(rows * units + 1e3 * units).evidence()
    own = post.evidence()
    assert_close(moved, own.log_evidence - len(rows) * np.log(units).sum(), own.error)


@pytest.mark.slow
def test_moments_and_files_give_the_same(post, rows, tmp_path):
    own = post.evidence()
    of_moments = lt.FactorAnalysis(1).fit_mcmc(lt.Moments.from_data(rows)).evidence()
    assert_close(of_moments, own.log_evidence, own.error)
    post.save(tmp_path / "fit.nc")
    loaded = lt.load(tmp_path / "fit.nc", rows=rows).evidence()
    assert loaded.log_evidence == pytest.approx(own.log_evidence)


@pytest.mark.long
def test_a_variational_fit_is_refused(rows):
    with pytest.raises(ValueError, match="needs a posterior by fit_mcmc"):
        lt.FactorAnalysis(1).fit_svi(rows).evidence()


@pytest.mark.long
def test_an_improper_prior_is_refused(rows):
    priors = lt.FactorPriors(mean=dist.ImproperUniform(dist.constraints.real, (), ()))
    post = lt.FactorAnalysis(0, priors=priors).fit_mcmc(rows, num_samples=20, num_warmup=20)
    with pytest.raises(ValueError, match="'mean' is improper"):
        post.evidence()


@pytest.mark.long
def test_default_priors_need_no_jax():
    program = (
        "import sys, numpy as np, latentia as lt\n"
        "x = np.random.default_rng(0).normal(size=(80, 4)) @ (np.eye(4) + 0.3)\n"
        "lt.FactorAnalysis(1).fit_mcmc(x).evidence(prior_scale=2)\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
