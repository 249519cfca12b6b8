import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt

FA = lt.FactorAnalysis(2)
ENGINES = ["fit_ml", "fit_mcmc", "fit_svi"]


def test_a_large_offset_moves_only_the_mean(X):
    offset = np.array([1e9, 0, 0, 0, 0, 0])
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    for model, rows in ((FA, X), (FA, gappy), (lt.PPCA(2), X)):
        plain, moved = model.fit_ml(rows), model.fit_ml(rows + offset)
        assert_allclose(moved.loadings, plain.loadings, atol=1e-5)
        assert_allclose(moved.mean - offset, plain.mean, atol=1e-5)
        assert_allclose(moved.score_samples(rows + offset), plain.score_samples(rows), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda X: (X + 1e4).astype("f4"),
        lambda X: (X * 30).clip(-127, 127).astype("i1"),
        lambda X: X > 0,
        lambda X: (X * 100).astype("i8") + 3_000_000_000,
    ],
)
def test_any_number_type_is_its_double_cast(X, change):
    assert FA.fit_ml(change(X)).loadings.equals(FA.fit_ml(change(X).astype(float)).loadings)


@pytest.mark.slow
@pytest.mark.parametrize("units", [[1e6, 1, 1, 1, 1, 1], [1e-8] * 6])
def test_default_priors_follow_the_units(X, units):
    plain, scaled = FA.fit_mcmc(X), FA.fit_mcmc(X * units + [1e9 * units[0], 0, 0, 0, 0, 0])
    # Four Monte Carlo errors of a difference, at sd 0.1 and an ESS of 1,000.
    assert_allclose(scaled.standardized_loadings, plain.standardized_loadings, atol=0.018)
    assert_allclose(scaled.noise_variances / np.square(units), plain.noise_variances, atol=0.018)


def test_ppca_says_that_units_matter(X):
    for factor in (10, 1e6):
        rows = X * [factor, 1, 1, 1, 1, 1]
        with pytest.warns(lt.LatentiaWarning, match="depends on the columns' units, and column 0"):
            fit = lt.PPCA(2).fit_ml(rows)
        discarded = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)[2:] ** 2 / 200
        assert_allclose(fit.noise_variances, discarded.mean())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: np.r_[[[np.inf] * 6], X], "row 0, column 0"),
        (lambda X: pd.DataFrame(X).assign(name="a"), "'name' is not numeric"),
        (lambda X: np.c_[np.full(200, np.nan), X], "No value is observed in column 0"),
        (lambda X: np.c_[X, np.full(200, 0.1)], "Column 6 is constant"),
        (lambda X: np.c_[X, X[:, 0]], "Columns 0, 6 are linearly dependent"),
        (
            lambda X: np.c_[X, np.eye(3)[np.arange(200) % 3]],
            "Columns 6, 7, 8 are linearly dependent",
        ),
        (lambda X: np.tile(X[:3], (30, 1)), "rank 2.*no noise"),
        (lambda X: X[0], "2-D"),
        (lambda X: X[None], "2-D"),
        (lambda X: X[:0], "2-D"),
        (lambda X: X[:1], "at least 2 rows"),
    ],
)
def test_unusable_data_are_refused_with_the_cause(X, engine, spoil, message):
    with pytest.raises(lt.DataError, match=message):
        getattr(FA, engine)(spoil(X))


def test_a_dependence_that_leaves_a_maximum_is_flagged(X):
    with pytest.warns(lt.LatentiaWarning) as caught:
        fit = FA.fit_ml(np.c_[X, X.sum(axis=1)])
    assert "linearly dependent" in str(caught[0].message) and np.isfinite(fit.log_likelihood)


def test_a_copied_column_is_found_in_a_wide_table():
    rows = np.random.default_rng(0).normal(size=(10, 50))
    with pytest.raises(lt.DataError, match="Columns 7, 50 are linearly dependent"):
        FA.fit_ml(np.c_[rows, -2 * rows[:, 7]])


@pytest.mark.slow
def test_few_rows(X):
    for model in (FA, lt.PPCA(2)):
        with pytest.raises(lt.DataError, match="no noise"):
            model.fit_ml(X[:2])
    with pytest.warns(lt.LatentiaWarning):
        fit, post = FA.fit_ml(X[:5]), FA.fit_mcmc(X[:5])
    assert any("only 5 rows" in message for message in fit.warnings)
    assert np.isfinite(post.covariance).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("count", [4, 7])
def test_too_many_factors(X, count):
    with pytest.raises(lt.DataError, match="at most 3"):
        lt.FactorAnalysis(count).fit_ml(X)
    with pytest.warns(lt.LatentiaWarning):
        post = lt.FactorAnalysis(count).fit_mcmc(X, num_samples=100, thin=1)
    assert post.loadings.shape == (6, count) and "prior decides" in post.diagnose().reasons[0]


@pytest.mark.parametrize("method", ["auto", "em"])
def test_a_uniqueness_at_zero_is_named(method):
    matrix = pd.DataFrame([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]], columns=list("abc"))
    with pytest.warns(lt.LatentiaWarning, match="column 'a' is on its lower boundary"):
        fit = lt.FactorAnalysis(1).fit_ml(
            lt.Moments.from_covariance(matrix, 100), method=method, n_starts=2
        )
    assert fit.heywood == ["a"] and fit.converged and (fit.uniquenesses > 0).all()
    assert_allclose(fit.uniquenesses, [0, 0.36, 0.51], atol=1e-4)


def test_spellings_of_missing_and_empty_rows(X):
    expected = FA.fit_ml(X[1:])
    hidden = np.ma.masked_equal(np.r_[[[-999.0] * 6], X[1:]], -999)
    nullable = pd.DataFrame(hidden.filled(np.nan)).astype("Float64")
    for rows in (hidden, nullable):
        fit = FA.fit_ml(rows)
        assert (fit.n_obs, fit.bic) == (199, pytest.approx(expected.bic))
        latent = fit.latent(rows)
        assert len(latent.mean) == 200 and not latent.mean.iloc[0].any()
        assert_allclose(latent.covariance[0], np.eye(2))
        assert fit.score_samples(rows)[0] == 0
    with pytest.raises(lt.DataError, match="Bartlett scores do not exist for 1 row"):
        fit.transform(rows, "bartlett")


def test_new_columns_are_matched_by_name(hs):
    fit = lt.FactorAnalysis(3).fit_ml(hs)
    assert_allclose(fit.transform(hs.iloc[:, ::-1]), fit.transform(hs))
    assert_allclose(fit.transform(hs[:1]), fit.transform(hs)[:1])
    with pytest.raises(lt.DataError, match="missing: 'x1'; not in the fit: 'y'"):
        fit.transform(hs.rename(columns={"x1": "y"}))


@pytest.mark.slow
def test_a_pure_noise_column_first_changes_nothing(X):
    noise = np.random.default_rng(5).normal(size=(200, 1))
    first, last = FA.fit_mcmc(np.c_[noise, X]), FA.fit_mcmc(np.c_[X, noise])
    assert_allclose(first.uniquenesses[1:], last.uniquenesses[:-1], atol=0.018)
    assert_allclose(first.standardized_loadings[1:], last.standardized_loadings[:-1], atol=0.018)


def test_draws_that_cannot_fit_in_memory_are_refused_at_once(X):
    with pytest.raises(lt.DataError, match=r"needs .* GiB.*num_samples"):
        FA.fit_mcmc(X, num_samples=10**10)


@pytest.mark.slow
def test_importing_and_fitting_leave_jax_as_it_was():
    program = """
import os, jax, jax._src.xla_bridge as bridge
settings, environment = dict(jax.config.values), dict(os.environ)
import latentia as lt
for name in lt.__all__: getattr(lt, name)
import latentia.models, latentia.baselines
assert not bridge.backends_are_initialized()
assert jax.numpy.ones(1).dtype == "float32"
post = lt.FactorAnalysis(3).fit_mcmc(lt.load_example("holzinger_swineford"))
assert post.draws["loadings"].shape[0] == 4 and "4 chains in" in repr(post)
assert post.draws["loadings"].dtype == "float64" and jax.numpy.ones(1).dtype == "float32"
assert settings.items() <= jax.config.values.items()  # NumPyro's imports define new ones
assert os.environ.get("XLA_FLAGS") == environment.get("XLA_FLAGS")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
