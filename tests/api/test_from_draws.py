"""A user's own NumPyro run, as a posterior."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from scipy import stats

import latentia as lt
from latentia.models import factor_model

N, SLOPES = 150, np.array([1.0, -1.0, 0.5, 0.0, 2.0])
COVARIATE = np.random.default_rng(0).normal(size=N)


def by_chain(post):
    return {name: values.to_numpy().copy() for name, values in post.draws.items()}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    values = np.outer(COVARIATE, SLOPES) + 0.8 * rng.normal(size=(N, 1))
    values = values + 0.6 * rng.normal(size=(N, 5))
    values[3, 1] = np.nan
    return pd.DataFrame(values, index=np.arange(N) + 100, columns=list("abcde"))


@pytest.fixture(scope="module")
def run(rows):
    def model():
        slopes = numpyro.sample("slopes", dist.Normal(0.0, 2.0).expand([2, 5]).to_event(2))
        with numpyro.handlers.scope(prefix="items"):
            means = numpyro.deterministic("means", slopes[0] + COVARIATE[:, None] * slopes[1])
            factor_model(rows, 1, mean=means)

    options = {"num_warmup": 200, "num_samples": 500, "num_chains": 4, "progress_bar": False}
    mcmc = MCMC(NUTS(model), chain_method="sequential", **options)
    mcmc.run(jax.random.key(0))
    return mcmc


@pytest.fixture(scope="module")
def regression(run, rows):
    return lt.FactorAnalysis(1).from_draws(run, rows, mean="means")


def test_turned_draws_give_the_posterior_back(hs_posterior, hs):
    draws = by_chain(hs_posterior)
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 1000, 3, 3)))[0]
    given = {**draws, "loadings": draws["loadings"] @ turns}
    kept = given["loadings"].copy()
    post = lt.FactorAnalysis(3).from_draws(given, hs)
    assert np.array_equal(given["loadings"], kept)
    assert_allclose(post.summary(), hs_posterior.summary(), atol=2e-3)
    assert post.loo().elpd == pytest.approx(hs_posterior.loo().elpd)
    assert post.diagnose().ok and post.diagnose().divergences is None
    assert "divergences unchecked" in repr(post) and post.priors == hs_posterior.priors

    given["diverging"] = np.arange(4000).reshape(4, -1) < 3
    with pytest.warns(lt.LatentiaWarning, match="3 divergences"):
        assert not lt.FactorAnalysis(3).from_draws(given, hs).converged


def test_student_rows(student_posterior, heavy):
    post = lt.FactorAnalysis(2, tails="student").from_draws(by_chain(student_posterior), heavy)
    assert post.diagnose().ok and post.tail_df == student_posterior.tail_df
    assert_allclose(post.covariance, student_posterior.covariance)
    with pytest.raises(lt.DataError, match="tails='student'"):
        lt.FactorAnalysis(2).from_draws(by_chain(student_posterior), heavy)


def test_a_pattern_follows_the_columns_of_the_data(hs):
    factors = {"visual": ["x1", "x2", "x3"], "verbal": ["x4", "x5", "x6"]}
    model = lt.FactorAnalysis(factors=factors)
    own = model.fit_mcmc(hs)
    draws = by_chain(own)
    draws["loadings"][::2] *= -1
    assert_allclose(model.from_draws(draws, hs).summary(), own.summary())
    with pytest.raises(lt.DataError, match="zero loadings"):
        model.from_draws(draws, hs.iloc[:, ::-1])
    with pytest.raises(lt.DataError, match="factors="):
        lt.FactorAnalysis(2).from_draws(draws, hs.iloc[:, :6])


def test_a_mixture_is_relabelled(pair):
    own = lt.SphericalMixture(2).fit_mcmc(pair)
    draws = by_chain(own)
    for values in draws.values():
        values[::2] = values[::2, :, ::-1]
    post = lt.SphericalMixture(2).from_draws(draws, pair)
    assert post.diagnose().ok
    assert_allclose(post.summary(), own.summary())
    with pytest.warns(lt.LatentiaWarning) as caught:
        lt.SphericalMixture(2).from_draws(draws, pair + 9)
    assert any("its mean and variance" in str(found.message) for found in caught)


def test_draws_in_other_units_do_not_pass(hs_posterior, hs):
    draws, sds = by_chain(hs_posterior), hs.std().to_numpy()
    with pytest.warns(lt.LatentiaWarning, match="'x2' its mean and variance"):
        assert not lt.FactorAnalysis(3).from_draws(draws, hs.assign(x2=2 * hs.x2)).diagnose().ok
    draws["mean"] = (draws["mean"] - hs.mean().to_numpy()) / sds
    draws["loadings"] /= sds[:, None]
    draws["noise_variances"] /= sds**2
    with pytest.raises(lt.DataError, match="standardised"):
        lt.FactorAnalysis(3).from_draws(draws, hs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda draws: {k: v[0] for k, v in draws.items()}, "group_by_chain"),
        (lambda draws: {**draws, "loadings": draws["loadings"][..., :2]}, r"9, 3\)"),
        (lambda draws: {**draws, "mean": draws["mean"] * np.nan}, "finite"),
        (lambda draws: {**draws, "noise_variances": -draws["noise_variances"]}, "positive"),
        (lambda draws: {k: v for k, v in draws.items() if k != "loadings"}, "no site 'loadings'"),
        (lambda draws: {s + k: v for k, v in draws.items() for s in ("a/", "b/")}, "several"),
    ],
)
def test_unusable_draws_are_refused(hs_posterior, hs, change, message):
    with pytest.raises(lt.DataError, match=message):
        lt.FactorAnalysis(3).from_draws(change(by_chain(hs_posterior)), hs)


@pytest.mark.long
def test_means_by_row_must_be_supplied_and_be_those_of_the_run(run, rows):
    model, means = lt.FactorAnalysis(1), np.array(run.get_samples(True)["items/means"])
    with pytest.raises(lt.DataError, match="varies by row"):
        model.from_draws(run, rows)
    with pytest.raises(lt.DataError, match="draw for draw"):
        model.from_draws(run, rows, mean=means[::-1])
    with pytest.warns(lt.LatentiaWarning, match="given as fixed"):
        model.from_draws(run, rows, mean=means.mean(axis=(0, 1)))


@pytest.mark.long
def test_densities_use_the_means_of_each_draw(regression, run, rows):
    assert regression.diagnose().ok and regression.diagnose().divergences == 0
    lines = np.polyfit(COVARIATE[4:], rows[4:], 1)
    two_steps = lt.FactorAnalysis(1).fit_ml(rows - np.outer(COVARIATE, lines[0]))
    assert_allclose(regression.loadings, two_steps.loadings, atol=0.03)
    draws = {
        k.removeprefix("items/"): np.array(v[777], float) for k, v in run.get_samples().items()
    }
    covariance = draws["loadings"] @ draws["loadings"].T + np.diag(draws["noise_variances"])
    expected = stats.multivariate_normal(cov=covariance).logpdf((rows - draws["means"])[4:])
    exported = regression.to_arviz(log_likelihood=True, posterior_predictive=True)
    assert_allclose(exported["log_likelihood"]["x_row"][1, 277, 4:], expected)
    exported = regression.to_arviz(posterior_predictive=True)
    assert_allclose(exported["observed_data"]["x"], rows)
    replicates = exported["posterior_predictive"]["x"].mean(["chain", "draw"])
    assert_allclose(np.polyfit(COVARIATE, replicates, 1)[0], SLOPES, atol=0.25)
    # Ten coefficients, five loadings and five variances.
    assert regression.loo().p == pytest.approx(20, abs=3)
    assert regression.loo(subsample=50).elpd == pytest.approx(regression.loo().elpd, abs=5)
    plain = lt.FactorAnalysis(2).fit_mcmc(rows, num_samples=1500)
    assert lt.compare({"plain": plain, "regression": regression}).index[0] == "regression"


@pytest.mark.long
def test_only_the_fitted_rows_have_known_means(regression, run, rows):
    residuals = rows - np.array(run.get_samples()["items/means"], float).mean(axis=0)
    known = lt.FactorAnalysis(1).with_parameters(regression.loadings, regression.noise_variances)
    assert_allclose(regression.transform(rows), known.transform(residuals), atol=0.03)
    assert_allclose(regression.latent(rows[5:9]).mean, regression.transform(rows)[5:9])
    expected = rows.fillna(0) - residuals.fillna(0)
    expected.iloc[3, 1] = run.get_samples()["items/means"][:, 3, 1].mean().item()
    assert_allclose(regression.impute(rows), expected + known.impute(residuals), atol=0.03)
    for method in (regression.transform, regression.score_samples, regression.impute):
        with pytest.raises(lt.DataError, match="not one of the fitted rows"):
            method(rows + 1)
    with pytest.raises(lt.DataError, match="varies by row"):
        regression.sample(3)


@pytest.mark.long
def test_it_is_saved_and_reported(regression, rows, tmp_path):
    regression.save(tmp_path / "fit.nc", rows=True)
    loaded = lt.load(tmp_path / "fit.nc")
    assert loaded.loo().elpd == regression.loo().elpd and repr(loaded) == repr(regression)
    regression.save(tmp_path / "bare.nc", rows=False)
    with pytest.raises(lt.DataError, match="rows=False"):
        lt.load(tmp_path / "bare.nc").transform(rows)
    regression.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert "your own run" in page and "fitted rows" not in page
