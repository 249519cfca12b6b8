"""Draws are moved only in ways that leave the prior as it is; and Gibbs crosses the ridges."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from benchmarks.workloads import factor_data
from latentia.inference.factor.alignment import Alike, align
from latentia.inference.factor.bayes import LoadingTarget
from tests.dense import factor as dense

QUIET = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
TURNING = [Alike((0, 1, 2), True, True)]
HALVES = {"a": [0, 1, 2], "b": [3, 4, 5]}


def with_prior(prior, q=2, rotation=None):
    return lt.FactorAnalysis(q, rotation, priors=lt.FactorPriors(loadings=prior))


def alike(model, p):
    return LoadingTarget(model._stated.problem(factor_data(50, p, 2).rows)).alike


@pytest.mark.parametrize(
    ("prior", "groups"),
    [
        (dist.Normal(0.0, np.linspace(1, 2, 9)[:, None]), TURNING),
        (dist.MultivariateStudentT(4.0, np.zeros(3), np.eye(3)), TURNING),
        (dist.Laplace(0.0, 1.0), [Alike((0, 1, 2), True, False)]),
        (dist.Uniform(-2.0, 2.0), [Alike((0, 1, 2), True, False)]),
        (dist.HalfNormal(1.0), [Alike((0, 1, 2), False, False)]),
        (dist.Normal(0.3, 1.0), [Alike((0, 1, 2), False, False)]),
        (
            dist.Normal(0.0, np.array([1, 0.2, 1])),
            [Alike((0, 2), True, True), Alike((1,), True, True)],
        ),
        (
            dist.Normal(np.array([0.5, 0, 0]), 1.0),
            [Alike((0,), False, False), Alike((1, 2), True, True)],
        ),
    ],
)
def test_the_symmetries_of_a_prior(prior, groups):
    assert alike(with_prior(prior, 3), 9) == groups


def test_only_the_signs_that_a_confirmatory_prior_leaves_free_are_flipped():
    priors = lt.FactorPriors(loadings=dist.Normal(np.array([0.0, 0.5]), 1.0))
    groups = alike(lt.FactorAnalysis(factors=HALVES, priors=priors), 6)
    assert [group.flips for group in groups] == [True, False]


def test_align_undoes_the_allowed_moves_and_makes_no_other():
    rng, truth = (
        np.random.default_rng(0),
        np.kron(np.diag([0.9, 0.7, -0.5, 0.6, -0.8]), np.ones((3, 1))),
    )
    draws = np.tile(truth, (2, 20, 1, 1))
    for draw in draws.reshape(-1, 15, 5):
        draw[:, :2] = draw[:, :2] @ stats.ortho_group.rvs(2, random_state=rng)
        draw[:, 3:] = draw[:, 3 + rng.permutation(2)]
    parameters = {"loadings": draws, "noise_variances": np.ones((2, 20, 15))}
    groups = [Alike((0, 1), True, True), Alike((2,), False, False), Alike((3, 4), False, False)]
    align(parameters, np.ones(15), groups, None)
    assert_allclose(draws, np.broadcast_to(truth[:, [0, 1, 2, 4, 3]], draws.shape), atol=1e-12)


@pytest.mark.slow
@QUIET
def test_a_half_normal_prior_gives_no_negative_loading(X):
    post = with_prior(dist.HalfNormal(1.0)).fit_svi(X)
    assert post.draws["loadings"].min() >= 0
    assert post.rotation == "none"
    assert_allclose(np.sort(post.loadings.to_numpy())[:, 1], [0.8, 0.7, 0.6] * 2, atol=0.2)


@pytest.mark.slow
def test_a_rotation_that_the_prior_forbids_is_never_silent(X):
    means = np.kron([[0.0, 0.7], [-0.7, 0.0]], np.ones((3, 1)))
    post = with_prior(dist.Normal(means, 0.3)).fit_mcmc(X)
    assert post.diagnose().ok
    assert_allclose(post.standardized_loadings, means, atol=0.2)
    assert "axes_fixed_by_prior" in [found.code for found in post.findings]
    assert post.rotate("none").loadings.equals(post.loadings)
    with pytest.warns(lt.LatentiaWarning, match="this rotation has left them"):
        assert_allclose(post.rotate("varimax").covariance, post.covariance, atol=1e-10)
    with pytest.warns(lt.LatentiaWarning, match="not rotated by oblimin"):
        assert with_prior(dist.Normal(means, 0.3), 2, "oblimin").fit_mcmc(X).rotation == "none"


@pytest.mark.long
def test_small_cross_loadings_converge_at_default_settings():
    rng = np.random.default_rng(0)
    z = rng.multivariate_normal(np.zeros(5), 0.6 * np.eye(5) + 0.4, 1400)
    rows = 0.7 * np.tile(z, 5) + 0.7 * rng.normal(size=(1400, 25))
    factors = {f"f{k}": range(k, 25, 5) for k in range(5)}
    priors = lt.FactorPriors(cross_loadings=dist.Normal(0.0, 0.1))
    assert lt.FactorAnalysis(factors=factors, priors=priors).fit_mcmc(rows).diagnose().ok


@QUIET
@pytest.mark.long
@pytest.mark.parametrize(
    "model",
    [
        lt.FactorAnalysis(
            factors={name: range(k, 9, 3) for k, name in enumerate("abc")},
            # NUTS cannot cross between a factor's two signs, so the prior chooses one.
            priors=lt.FactorPriors(
                loadings=dist.Normal(0.7, 0.25),
                cross_loadings=dist.Normal(0.05, 0.15),
                factor_correlations=2.0,
            ),
        ),
        with_prior(dist.Normal(0.6 * np.tile(np.eye(3), (3, 1)), 0.3), 3),
    ],
    ids=["shears", "turns"],
)
def test_the_moves_along_a_ridge_agree_with_nuts(model):
    rng = np.random.default_rng(1)
    z = rng.multivariate_normal(np.zeros(3), 0.5 * np.eye(3) + 0.5, 1000)
    rows = 0.7 * np.tile(z, 3) + 0.7 * rng.normal(size=(1000, 9))

    def flat(post):
        assert post.diagnose().sampled
        parts = [post.draws["loadings"].values.reshape(4, -1, 27)]
        if "factor_correlations" in post.draws:
            parts.append(post.draws["factor_correlations"].values[..., [0, 0, 1], [1, 2, 2]])
        return np.concatenate(parts, axis=2)

    dense.assert_same_law(
        flat(model.fit_mcmc(rows, num_samples=3000)), flat(model.fit_mcmc(rows, "nuts"))
    )
