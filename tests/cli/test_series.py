import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from tests.api.test_series_comparison import ROWS
from tests.api.test_volatility import ROWS as RETURNS

TABLE = ROWS.set_axis(list("abcde"), axis=1).rename_axis("date")


def test_a_file_newest_first_gives_pythons_fit_forecast_and_scores(run):
    TABLE[::-1].to_csv("x.csv", date_format="%d/%m/%Y")
    command = "factor x.csv --factors 1 --lags 1 --forecast 2"
    found = run(command, "--scale --json --scores s.csv --score-method filtered").json
    fit = lt.DynamicFactorAnalysis(1).fit_ml(TABLE)
    assert_allclose(found["transition"], fit.transition, atol=1e-4)
    assert found["forecast"]["times"] == ["2013-05-01", "2013-06-01"]
    assert_allclose(found["forecast"]["upper"], fit.forecast(TABLE, 2).interval()[1], atol=1e-4)
    scores = pd.read_csv("s.csv", index_col=0)
    assert scores.index[0] == "01/04/2013"
    assert_allclose(scores[::-1], fit.transform(TABLE, "filtered"), atol=1e-4)
    assert "2013-06-01" in run(command).out


def test_lags_are_chosen_on_request(run):
    TABLE.to_csv("x.csv", index=False)
    found = run("factor x.csv --factors 1 --lags auto --json").json
    assert (found["lags"], found["noise_lags"], found["selection"]["best"]) == (1, 0, 1)


@pytest.mark.slow
def test_volatility(run):
    RETURNS.add_prefix("x").rename_axis("month").to_csv("x.csv")
    run("factor x.csv --factors 2 --volatility --lags 1").assert_refused("needs --lags 0", 1)
    found = run("factor x.csv --factors 2 --volatility --tails student --scores s.csv --json").json
    fit = lt.DynamicFactorAnalysis(2, lags=0, tails="student", volatility=True).fit_ml(RETURNS)
    assert_allclose(found["volatility_weights"], fit.volatility_weights, atol=1e-4)
    assert_allclose(pd.read_csv("s.csv")["volatility"], fit.volatility(RETURNS), rtol=1e-3)


def test_a_static_fit_of_a_series_names_the_flag(run):
    TABLE.to_csv("x.csv")
    assert "Fit a time series, with --lags" in run("factor x.csv --factors 1").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lags 1 --ppca", "--ppca does not apply to a time series"),
        ("--forecast 2", "only to a time series"),
        ("--lags 1 --scores s.csv --score-method bartlett", "smoothed or filtered"),
    ],
)
def test_refusals(run, flags, message):
    TABLE.to_csv("x.csv")
    run("factor x.csv", flags).assert_refused(message, 2)
