"""Series without lags whose rows are Student, or have a persistent scale."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer.util import log_density

import latentia as lt
from evidence.volatility import simulated
from latentia.inference.compiled import CompiledDensity
from latentia.inference.density import flattened
from latentia.inference.series.scaled_bayes import ScaledTarget
from latentia.runtime import double_precision
from tests import reference
from tests.dense.volatility import by_loop

LOADINGS = np.array([[9, 8, 7, 1, 0, 2], [0, 1, 2, 7, 9, 8]]).T / 10
NOISE, WEIGHTS, DF = np.full(6, 0.4), np.array([0.1, 0.3, 0.6]), 8.0
MODEL = lt.DynamicFactorAnalysis(2, lags=0, tails="student", volatility=True, rotation="oblimin")
TRUTH = lt.DynamicFactorAnalysis(
    2, lags=0, tails="student", tail_df=DF, volatility=True
).with_parameters(LOADINGS, NOISE, 5.0, volatility_weights=WEIGHTS[1:])
QUIET = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def months(n, seed=0, gaps=0.05):
    rng = np.random.default_rng(seed)
    rows = 5 + simulated(n, LOADINGS, NOISE, WEIGHTS, DF, rng)
    rows[rng.random(rows.shape) < gaps] = np.nan
    return pd.DataFrame(rows, pd.period_range("1990-01", periods=n, freq="M"))


ROWS = months(200)
ROWS.iloc[50] = np.nan


def looped(fit, rows=ROWS):
    scatter = (fit.covariance * (1 - 2 / fit.tail_df)).to_numpy()
    own = fit.volatility_weights.to_numpy(), fit.tail_df
    return by_loop(rows.to_numpy(), fit.mean.to_numpy(), scatter, *own)


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit_ml(ROWS.drop(ROWS.index[50]).sample(frac=1, random_state=0))


@pytest.fixture(scope="module")
def post():
    with pytest.warns(lt.LatentiaWarning):  # of so short a run
        return MODEL.fit_mcmc(ROWS, num_chains=2, num_samples=60, num_warmup=60)


def test_scores_scales_and_the_maximum_are_those_of_a_plain_loop(fit):
    expected = looped(fit)
    assert_allclose(fit.score_samples(ROWS[::-1])[::-1], expected.log_densities, atol=1e-9)
    assert_allclose(fit.volatility(ROWS), expected.scales[:-1])
    assert fit.log_likelihood == pytest.approx(expected.log_densities.sum())
    assert fit.log_likelihood > looped(TRUTH).log_densities.sum()
    assert fit.converged and fit.n_parameters == 17 + 3


def test_gaps_and_factors_are_those_of_a_static_model_at_the_rows_own_scale(fit):
    static = lt.FactorAnalysis(2, tails="student", tail_df=fit.tail_df).with_parameters(
        fit.loadings, fit.noise_variances, 0.0, fit.factor_correlations
    )
    sizes = np.sqrt(looped(fit).scales[:-1, None])
    steady = (ROWS - fit.mean) / sizes
    assert_allclose(fit.impute(ROWS), fit.mean + sizes * static.impute(steady))
    assert_allclose(fit.impute_sd(ROWS), sizes * static.impute_sd(steady))
    found, expected = fit.latent(ROWS, "filtered"), static.latent(steady)
    assert_allclose(found.mean, sizes * expected.mean, atol=1e-12)
    assert_allclose(found.covariance, sizes[..., None] ** 2 * expected.covariance, atol=1e-12)
    gaps = ROWS[:40].isna().to_numpy()
    errors = [(x - fit.impute(ROWS[:40])) for x in fit.impute_draws(ROWS[:40], 200)]
    standard = np.array(errors)[:, gaps] / fit.impute_sd(ROWS[:40]).to_numpy()[gaps]
    assert standard.var() == pytest.approx(1, abs=4 * np.sqrt(3 / standard.size))


def test_a_forecast_starts_at_the_next_scale_and_its_paths_have_its_variances():
    wild = pd.concat([ROWS[:-10], 5 + 4 * (ROWS[-10:] - 5)])
    found, scale = TRUTH.forecast(wild, 6, n_draws=40_000), looped(TRUTH, wild).scales[-1]
    assert scale > 1.5 and found.mean.index[0] == ROWS.index[-1] + 1
    assert_allclose(found.sd.iloc[0] ** 2, scale * np.diag(TRUTH.covariance))
    assert_allclose(found.draws.std(axis=0), found.sd, rtol=0.025)


def test_a_long_sample_gives_back_its_parameters_within_their_errors():
    fit = MODEL.fit_ml(TRUTH.sample(4_000))
    errors = fit.standard_errors
    assert (abs(fit.volatility_weights - WEIGHTS) < 3 * errors["volatility_weights"]).all()
    assert abs(fit.tail_df - DF) < 3 * errors["tail_df"] < 2
    assert (errors["volatility_weights"] < 0.04).all() and not fit.findings


def test_student_rows_alone_are_the_static_models():
    series = lt.DynamicFactorAnalysis(2, lags=0, tails="student").fit_ml(ROWS)
    static = lt.FactorAnalysis(2, tails="student").fit_ml(ROWS)
    assert series.bic == pytest.approx(static.bic)
    assert_allclose(series.score_samples(ROWS), static.score_samples(ROWS), atol=1e-6)
    assert_allclose(series.standard_errors["loadings"], static.standard_errors["loadings"], 1e-3)


def test_rows_of_one_scale_get_no_volatility(X):
    fit = lt.DynamicFactorAnalysis(2, lags=0, volatility=True).fit_ml(X)
    gain = fit.log_likelihood - lt.FactorAnalysis(2).fit_ml(X).log_likelihood
    assert fit.converged and -1e-6 < gain < 3 and fit.volatility(X).std() < 0.1


@pytest.mark.slow
def test_volatility_gains_on_the_next_300_days_of_the_dow():
    days = pd.read_csv(reference.path("data/dow30_returns.csv"), index_col=0, parse_dates=True)
    fits = {
        "static": lt.FactorAnalysis(3, tails="student"),
        "volatile": lt.DynamicFactorAnalysis(3, lags=0, tails="student", volatility=True),
    }
    fits = {name: model.fit_ml(days[:700]) for name, model in fits.items()}
    elpd = lt.compare(fits, test=days[700:])["elpd"]
    assert (elpd["volatile"] - elpd["static"]) / 300 >= 0.9
    assert elpd["volatile"] == pytest.approx(fits["volatile"].score_samples(days)[700:].sum())


def test_portfolio_risk_is_that_of_the_next_period(post, tmp_path):
    w, draw = np.arange(6.0), post.draws.isel(chain=0, draw=0)
    loadings, df = draw["loadings"].values, draw["tail_df"].item()
    scatter = loadings @ draw["factor_correlations"].values @ loadings.T
    scatter += np.diag(draw["noise_variances"])
    own = draw["mean"].values, scatter, draw["volatility_weights"].values, df
    risks = np.sqrt(by_loop(ROWS.to_numpy(), *own).scales * (w @ scatter @ w) * df / (df - 2))
    assert post.portfolio_risk(w)[0] == pytest.approx(risks[-1])
    assert post.portfolio_risk(w, ROWS[:120])[0] == pytest.approx(risks[120])
    post.save(tmp_path / "post.nc")
    assert lt.load(tmp_path / "post.nc").portfolio_risk(w).equals(post.portfolio_risk(w))


@QUIET
def test_a_posterior_is_near_the_maximum_and_has_the_other_methods(post, fit, tmp_path):
    spread = post.draws["volatility_weights"].std(("chain", "draw")).values
    assert (abs(post.volatility_weights - fit.volatility_weights) < 2 * spread).all()
    assert np.corrcoef(post.volatility(ROWS), fit.volatility(ROWS))[0, 1] > 0.97
    assert post.diagnose().fits and post.predictive_check(20)["p_value"].notna().all()
    factors, moments = post.latent_draws(ROWS, 100), post.latent(ROWS)
    errors = (factors - moments.mean.to_numpy()) ** 2 / moments.covariance.diagonal(0, 1, 2)
    assert errors.mean() == pytest.approx(1, abs=0.05)
    assert post.to_arviz(prior=True).prior_predictive["x"].shape[2:] == ROWS.shape
    post.save(tmp_path / "post.nc", rows=True)
    assert lt.load(tmp_path / "post.nc").extend(5).draws["tail_df"].shape == (2, 65)


@QUIET
def test_svi_and_gibbs(fit):
    guide = MODEL.fit_svi(ROWS, num_samples=200, max_steps=300)
    assert_allclose(guide.volatility_weights, fit.volatility_weights, atol=0.15)
    assert np.isfinite(guide.check_guide().pareto_k)
    student = lt.DynamicFactorAnalysis(2, lags=0, tails="student", tail_df=5)
    post = student.fit_mcmc(ROWS, num_samples=30, thin=1)
    static = lt.FactorAnalysis(2, tails="student", tail_df=5).fit_mcmc(ROWS, num_samples=30, thin=1)
    assert post.sampler == "gibbs" and post.extend(5).tail_df == 5
    assert_allclose(post.covariance, static.covariance)


@pytest.mark.slow
@pytest.mark.parametrize("tails", ["student", pytest.param("normal", marks=pytest.mark.long)])
def test_the_written_density_is_the_numpyro_models(tails):
    model = lt.DynamicFactorAnalysis(2, lags=0, tails=tails, volatility=True)
    target = ScaledTarget(model._problem(ROWS[:60]))
    written, compiled = target.density(1), CompiledDensity(target.model(), target.start().values)
    point = flattened(written.layout)
    point = point[None] + 0.2 * np.random.default_rng(0).normal(size=point.shape)
    inner, log_jacobian, pull = written.inner(point)
    names, other_names = (
        np.concatenate([[name] * x.size for name, x in own.layout.items()])
        for own in (written, compiled)
    )
    order = np.concatenate([np.flatnonzero(names == name) for name in dict.fromkeys(other_names)])
    found, expected = written.evaluate(point), compiled.evaluate(inner[:, order])
    assert_allclose(found.potential, expected.potential - log_jacobian)
    assert_allclose(found.gradient, pull(expected.gradient[:, np.argsort(order)]), atol=1e-8)
    step = 1e-6 * np.random.default_rng(1).normal(size=point.shape)
    ahead, behind = written.evaluate(np.vstack([point + step, point - step])).potential
    assert (ahead - behind) / 2 == pytest.approx((found.gradient * step).sum(), rel=1e-5)


@pytest.mark.long
@double_precision()
def test_the_numpyro_model_scores_and_simulates_the_same_law():
    options = {"n_factors": 2, "lags": 0, "tails": "student", "tail_df": DF, "volatility": True}
    given = {"mean": np.full(6, 5.0), "loadings": LOADINGS, "noise_variances": NOISE}
    given["volatility_weights"] = WEIGHTS
    site = log_density(lt.models.dynamic_factor_model, (ROWS.to_numpy(),), options, given)[1]["x"]
    assert site["fn"].log_prob(site["value"]) == pytest.approx(looped(TRUTH).log_densities.sum())
    model = handlers.seed(handlers.substitute(lt.models.dynamic_factor_model, given), 0)
    rows = handlers.trace(model).get_trace(shape=(3_000, 6), **options)["x"]["value"]
    fit = MODEL.fit_ml(jax.device_get(rows))
    errors = fit.standard_errors["volatility_weights"]
    assert (abs(fit.volatility_weights - WEIGHTS) < 3.5 * errors).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lt.DynamicFactorAnalysis(2, volatility=True), "volatility=True needs lags=0"),
        (
            lambda: lt.DynamicFactorAnalysis(2, lags=0, noise_lags=1, tails="student"),
            "noise_lags=1",
        ),
        (lambda: MODEL.with_parameters(LOADINGS, NOISE), "go together"),
        (
            lambda: lt.DynamicFactorAnalysis(2).with_parameters(LOADINGS, 1).volatility(ROWS),
            "one sc",
        ),
        (
            lambda: lt.DynamicFactorAnalysis(2, lags=0, volatility=True).with_parameters(
                LOADINGS, NOISE, volatility_weights=(0.5, 0.6)
            ),
            "sum below 1",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.long
@QUIET
def test_hmc_agrees_with_nuts():
    hmc, nuts = (MODEL.fit_mcmc(ROWS, name, 2, 500) for name in ("hmc", "nuts"))
    for name in ("volatility_weights", "tail_df", "noise_variances"):
        one, other = (post.draws[name].values.reshape(1_000, -1) for post in (hmc, nuts))
        ess = min(post.diagnose().table.loc[name, "min_ess"] for post in (hmc, nuts))
        assert (abs(one.mean(0) - other.mean(0)) < 4 * other.std(0) * np.sqrt(2 / ess)).all()
