"""Dynamic factor analysis as users call it: estimates, predictions, times and saving."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import latentia as lt
from tests import reference
from tests.dense.series import Joint

MODEL = lt.DynamicFactorAnalysis(2, noise_lags=1, rotation="oblimin")
GIVEN = {
    "loadings": np.array([[9, 8, 7, 1, 0, 2], [0, 1, 2, 7, 9, 8]]).T / 10 * np.c_[1:7],
    "noise_variances": 0.4 * np.arange(1, 7) ** 2,
    "mean": np.arange(6.0) * 10,
    "factor_correlations": np.array([[1, 0.3], [0.3, 1]]),
    "transition": np.array([[0.7, 0.1], [-0.3, 0.5]]),
    "noise_autocorrelations": np.array([0.5, -0.3, 0.0, 0.2, 0.4, 0.1]),
}
TRUTH = MODEL.with_parameters(**GIVEN)


def months(n, seed=0, gaps=0.05):
    rows = TRUTH.sample(n, seed).set_axis(list("abcdef"), axis=1)
    rows = rows.set_axis(pd.date_range("2000-01-01", periods=n, freq="MS"))
    rows = rows.mask(np.random.default_rng(seed).random(rows.shape) < gaps)
    rows.iloc[-2:, :2] = np.nan
    return rows


def joint_of(fit, n):
    q = fit.n_factors
    draw = {name: np.asarray(getattr(fit, name)) for name in GIVEN}
    return Joint(draw | {"transition": draw["transition"].reshape(-1, q, q)}, n)


ROWS = months(120)


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit_ml(ROWS)


@pytest.mark.slow(but=["2"])
@pytest.mark.parametrize("number", range(3))
@pytest.mark.filterwarnings("ignore:Autocorrelation is left")
def test_it_reaches_the_reference_optima(number):
    case = reference.case("us_macro_dynamic")
    wanted = case["expected"]["fits"][number]
    model = lt.DynamicFactorAnalysis(**{k: wanted[k] for k in ("n_factors", "lags", "noise_lags")})
    for seed in range(2):
        fit = model.fit_ml(reference.frame(case), seed)
        assert fit.converged
        reference.assert_matches(case, "loglik", fit.log_likelihood, wanted["loglik"])


@pytest.mark.slow
def test_the_reported_parameters_have_the_reported_likelihood_under_any_rotation(fit):
    assert fit.converged and not fit.warnings
    assert fit.n_parameters == 6 * 2 - 1 + 6 + 4 + 6
    for turned in fit, fit.rotate("varimax"), fit.rotate("promax").rotate("none"):
        assert_allclose(joint_of(turned, 120).log_density(ROWS), fit.log_likelihood)
        assert_allclose(turned.score_samples(ROWS).sum(), fit.log_likelihood)


def test_predictions_are_dense_conditioning(fit):
    rows, joint = ROWS.iloc[-12:], joint_of(fit, 15)
    means, covariances, cells, variances = joint.given(rows)
    assert_allclose(fit.transform(rows), means[:12])
    assert_allclose(fit.latent(rows).covariance, covariances[:12])
    assert_allclose(fit.transform(rows, method="filtered").iloc[4], joint.given(rows[:5])[0][4])
    assert_allclose(fit.impute(rows), cells[:12])
    assert_allclose(fit.impute_sd(rows) ** 2, variances[:12], atol=1e-9)
    before = joint.given(rows[:5])
    wanted = (rows.iloc[5] - before[2][5]) / np.sqrt(before[3][5])
    assert_allclose(fit.one_step_errors(rows).iloc[5], wanted)
    ahead = fit.forecast(rows, steps=3, n_draws=4_000)
    assert list(ahead.mean.index) == list(pd.date_range("2010-01-01", periods=3, freq="MS"))
    assert_allclose(ahead.mean, cells[12:])
    assert_allclose(ahead.sd**2, variances[12:])
    assert_allclose(ahead.interval(0.8), stats.norm.interval(0.8, ahead.mean, ahead.sd))
    assert_allclose(((ahead.draws - cells[12:]) ** 2).mean(axis=0), variances[12:], rtol=0.1)
    (completed,) = fit.impute_draws(rows, 1)
    assert_frame_equal(completed.where(rows.notna()), rows)
    assert completed.notna().all().all()


@pytest.mark.filterwarnings("ignore:Autocorrelation is left")
def test_with_both_orders_0_it_is_factor_analysis():
    rows = ROWS.reset_index(drop=True)
    ours, static = (
        lt.DynamicFactorAnalysis(2, lags=0).fit_ml(rows),
        lt.FactorAnalysis(2).fit_ml(rows),
    )
    assert_allclose([ours.log_likelihood, ours.bic], [static.log_likelihood, static.bic], atol=1e-4)
    assert_allclose(ours.loadings, static.loadings, atol=2e-3)
    assert_allclose(ours.transform(rows), static.transform(rows), atol=2e-3)
    assert_allclose(ours.score_samples(rows), static.score_samples(rows), atol=5e-3)
    errors = ours.standard_errors["loadings"]
    assert_allclose(errors, static.standard_errors["loadings"], rtol=0.02)


def test_without_factors_each_column_is_its_own_autoregression():
    rows = months(150, gaps=0).iloc[:-2, :2]
    fit = lt.DynamicFactorAnalysis(0, noise_lags=1).fit_ml(rows)
    found = fit.noise_autocorrelations[1]
    assert_allclose(found, [rows[name].autocorr() for name in rows], atol=0.02)
    wanted = np.sqrt((1 - found**2) / len(rows))
    assert_allclose(fit.standard_errors["noise_autocorrelations"][1], wanted, rtol=0.05)
    assert "0 factors" in repr(fit)


@pytest.mark.slow
def test_a_long_series_gives_back_its_parameters_within_their_errors():
    fit = MODEL.fit_ml(months(1_500, 1)).rotate("target", target=TRUTH.standardized_loadings.values)
    for name, errors in fit.standard_errors.items():
        misses = np.asarray(getattr(fit, name)) - np.asarray(getattr(TRUTH, name))
        assert (np.abs(misses) <= 3.5 * np.asarray(errors) + 1e-9).all(), name
    assert fit.standard_errors["transition"].max().max() < 0.04


def test_rows_are_fitted_in_order_of_time_and_answered_in_the_order_given(fit):
    shuffled = ROWS.sample(frac=1, random_state=0)
    again = MODEL.fit_ml(shuffled)
    assert_allclose(again.log_likelihood, fit.log_likelihood)
    for method in "transform", "impute", "score_samples", "one_step_errors":
        found = getattr(fit, method)(shuffled)
        assert found.equals(getattr(fit, method)(ROWS).loc[shuffled.index])
    assert_frame_equal(fit.forecast(ROWS[::-1], 2).mean, fit.forecast(ROWS, 2).mean)


def test_a_skipped_month_is_an_empty_row():
    emptied = ROWS.copy()
    emptied.iloc[5] = np.nan
    skipping, keeping = MODEL.fit_ml(emptied.dropna(how="all")), MODEL.fit_ml(emptied)
    assert_allclose(skipping.log_likelihood, keeping.log_likelihood)
    assert skipping.n_obs == keeping.n_obs == 119
    assert [found.code for found in skipping.findings] == ["skipped_periods"]
    assert keeping.impute(emptied).notna().all().all()


@pytest.mark.parametrize("noise", [0, 5])
def test_random_walks_fail_by_name(noise):
    rng = np.random.default_rng(0)
    rows = months(300, gaps=0)
    rows[["a", "b", "c"]] = rng.normal(size=(300, 1)).cumsum(0) + rng.normal(
        0, 0.3 + noise, (300, 3)
    )
    with pytest.warns(lt.LatentiaWarning) as caught:
        fit = lt.DynamicFactorAnalysis(2).fit_ml(rows)
    (found,) = (found for found in fit.findings if found.code == "not_stationary")
    assert (found.severity, found.subjects) == ("failure", ("a", "b", "c"))
    assert "Take differences" in str(caught[0].message)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODEL.fit_ml(pd.concat([ROWS, ROWS[:1]])), "2000-01-01.* is repeated"),
        (lambda: lt.DynamicFactorAnalysis(2, lags=4).fit_ml(ROWS[:12]), "too short.* 16 rows"),
        (lambda: lt.DynamicFactorAnalysis(6).fit_mcmc(ROWS), "Too many factors"),
        (lambda: lt.DynamicFactorAnalysis(4, lags=0).fit_ml(ROWS), "at most 3"),
        (lambda: lt.DynamicFactorAnalysis(1, lags=-1), "lags must be a whole number"),
        (lambda: MODEL.fit_ml(lt.Moments.from_data(ROWS.dropna())), "needs the rows"),
        (lambda: MODEL.with_parameters(**GIVEN | {"transition": 1.01}), "No stationary factors"),
        (lambda: MODEL.with_parameters(**GIVEN | {"noise_autocorrelations": 1}), "No stationary"),
        (lambda: MODEL.with_parameters(**GIVEN | {"transition": [0.5]}), r"shape \(1, 2, 2\)"),
        (lambda: TRUTH.forecast(ROWS, 0), "steps must be"),
        (lambda: TRUTH.transform(ROWS, method="regression"), "'smoothed', 'filtered'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_saved_fit_forecasts_and_keeps_its_errors_but_no_rows(fit, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    loaded = lt.load(path)
    assert_frame_equal(loaded.forecast(ROWS, 2).mean, fit.forecast(ROWS, 2).mean)
    for one, other in (loaded, fit), (loaded.rotate("varimax"), fit.rotate("varimax")):
        errors = [x.standard_errors["transition"] for x in (one, other)]
        assert_frame_equal(*errors, rtol=1e-3)
    assert repr(lt.load(path, rows=ROWS)) == repr(fit)
    with pytest.raises(lt.DataError, match="another order"):
        lt.load(path, rows=ROWS.set_axis(ROWS.index[::-1]))
