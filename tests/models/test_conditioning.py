from fractions import Fraction

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import latentia as lt
from latentia.models import condition, latent_posterior
from tests.dense import factor as dense

sizes = {"seed": st.integers(0, 10**6), "p": st.integers(1, 8), "q": st.integers(1, 4)}


def parameters(seed, p, q):
    rng = np.random.default_rng(seed)
    phi = np.atleast_2d(np.corrcoef(rng.normal(size=(q, 20))))
    return rng, rng.normal(size=(p, q)), rng.uniform(0.1, 2, p), rng.normal(size=p), phi


def joint(loadings, noise, mean, phi):
    """Of (z, x)."""
    cross = loadings @ phi
    covariance = np.block([[phi, cross.T], [cross, cross @ loadings.T + np.diag(noise)]])
    return np.r_[np.zeros(len(phi)), mean], covariance


def test_conditioning_a_bivariate_normal_gives_the_textbook_answer():
    mean, covariance = condition([1, 2], [[4, 3], [3, 9]], [1], [5])
    assert_allclose([mean[0], covariance[0, 0]], [1 + 3 / 9 * 3, 4 - 9 / 9])
    assert condition([1, 2], [[4, 3], [3, 9]], [False, True], [[5], [2]]).mean.tolist() == [
        [2],
        [1],
    ]


def test_conditioning_names_what_is_wrong():
    with pytest.raises(ValueError, match="not positive definite"):
        condition(np.zeros(3), np.ones((3, 3)), [0, 1], [1, 1])
    with pytest.raises(ValueError, match="one value for each"):
        condition(np.zeros(3), np.eye(3), [0, 1], [1])


@given(**sizes)
def test_the_small_form_equals_the_general_rule(seed, p, q):
    rng, loadings, noise, mean, phi = parameters(seed, p, q)
    x = rng.normal(size=(3, p))
    small = latent_posterior(x, loadings, noise, mean, phi)
    general = condition(*joint(loadings, noise, mean, phi), np.arange(q, q + p), x)
    assert_allclose(small.mean, general.mean, atol=1e-9)
    assert_allclose(small.covariance, general.covariance, atol=1e-9)
    assert np.linalg.eigvalsh(phi - small.covariance)[0] > -1e-12


@given(**sizes)
def test_known_parameters_score_and_impute_rows_with_gaps(seed, p, q):
    rng, loadings, noise, mean, phi = parameters(seed, p, q)
    fit = lt.FactorAnalysis(q).with_parameters(loadings, noise, mean, phi)
    x = np.where(rng.random((6, p)) < 0.4, np.nan, rng.normal(size=(6, p)))
    x[0] = np.nan
    centre, covariance = joint(loadings, noise, mean, phi)
    assert_allclose(fit.covariance, covariance[q:, q:])
    assert_allclose(fit.score_samples(x), dense.log_densities(x, mean, fit.covariance), atol=1e-9)
    latent, filled, sds = fit.latent(x), fit.impute(x).to_numpy(), fit.impute_sd(x).to_numpy()
    for i, row in enumerate(x):
        expected, spread = dense.conditional(np.r_[np.full(q, np.nan), row], centre, covariance)
        gaps = np.isnan(row)
        assert_allclose(np.r_[latent.mean.iloc[i], filled[i, gaps]], expected, atol=1e-9)
        assert_allclose(latent.covariance[i], spread[:q, :q], atol=1e-9)
        assert_allclose(sds[i, gaps] ** 2, spread.diagonal()[q:], atol=1e-9)
        assert (filled[i, ~gaps] == row[~gaps]).all() and not sds[i, ~gaps].any()


@pytest.mark.parametrize("tiny", [1e-6, 1e-10, 1e-14])
def test_a_noise_variance_near_zero_costs_no_accuracy(tiny):
    _, loadings, noise, _, _ = parameters(0, 5, 2)
    noise[2], x = tiny, np.arange(5.0)
    exact = np.vectorize(Fraction, otypes=[object])
    weighted = exact(loadings) / exact(noise)[:, None]
    (a, b), (_, d) = exact(np.eye(2)) + exact(loadings).T @ weighted
    covariance = np.array([[d, -b], [-b, a]]) / (a * d - b * b)
    mean = (covariance @ (exact(x) @ weighted)).astype(float)
    found = latent_posterior(x, loadings, noise)
    assert_allclose(found.mean, mean, rtol=1e-7)
    assert_allclose(found.covariance, covariance.astype(float), rtol=1e-7)
    fit = lt.FactorAnalysis(2).with_parameters(loadings, noise)
    assert_allclose(fit.transform([x]), [mean], rtol=1e-7)
    assert_allclose(fit.score_samples([x]), dense.log_densities([x], np.zeros(5), fit.covariance))


@pytest.mark.slow
def test_gradients_match_differences_near_zero_noise():
    _, loadings, noise, _, _ = parameters(1, 4, 2)
    noise[0] = 1e-10

    def value(loadings):
        mean, covariance = latent_posterior(np.arange(4.0), loadings, noise)
        return mean.sum() + covariance.trace()

    with jax.enable_x64(True):
        gradient = np.array(jax.jit(jax.grad(value))(loadings))
    steps = 1e-5 * np.eye(8).reshape(8, 4, 2)
    differences = [(value(loadings + h) - value(loadings - h)) / 2e-5 for h in steps]
    assert_allclose(gradient.ravel(), differences, atol=1e-4)


def test_samples_and_imputations_have_the_implied_law():
    _, loadings, noise, mean, phi = parameters(2, 4, 2)
    fit, n = lt.FactorAnalysis(2).with_parameters(loadings, noise, mean, phi), 40_000
    covariance = fit.covariance.to_numpy()
    scale = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    rows = fit.sample(n, seed=1)
    assert np.abs((rows.cov() - covariance) / scale).max(axis=None) < 5 * np.sqrt(2 / n)
    assert not np.allclose(fit.sample(7, seed=1), fit.sample(7, seed=2))
    row = np.array([1.0, np.nan, np.nan, -2.0])
    (filled,) = fit.impute_draws(np.tile(row, (n, 1)), 1)
    expected, spread = dense.conditional(row, mean, covariance)
    assert_allclose(filled[[1, 2]].mean(), expected, atol=5 * np.sqrt(spread.max() / n))
    assert_allclose(filled[[1, 2]].cov(), spread, atol=5 * spread.max() * np.sqrt(2 / n))


def test_known_parameters_are_matched_by_name_and_checked():
    loadings = pd.DataFrame([[1.0], [2.0]], index=["a", "b"])
    model = lt.FactorAnalysis(1)
    fit = model.with_parameters(loadings, pd.Series({"b": 3.0, "a": 1.0}))
    assert fit.noise_variances.to_dict() == {"a": 1, "b": 3}
    with pytest.raises(lt.DataError, match="column 'b' must be positive"):
        model.with_parameters(loadings, [1, 0])
    with pytest.raises(lt.DataError, match=r"shape \(2, 2\)"):
        lt.FactorAnalysis(2).with_parameters(loadings, 1)
    with pytest.raises(lt.DataError, match="one noise variance"):
        lt.PPCA(1).with_parameters(loadings, [1, 2])
