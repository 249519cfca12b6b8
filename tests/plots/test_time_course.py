import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from tests.api.test_volatility import LOADINGS, MODEL, ROWS, TRUTH

LAGGED = lt.DynamicFactorAnalysis(2).with_parameters(LOADINGS, 0.4, 5.0, transition=0.7)
SHUFFLED = ROWS.sample(frac=1, random_state=0)


def test_factors_are_drawn_in_order_of_time_about_their_own_zeros():
    ax = lt.plots.factor_series(LAGGED, SHUFFLED, method="filtered", factors="F2")
    found, (_, line) = LAGGED.latent(ROWS, "filtered"), ax.lines
    assert_allclose(line.get_ydata() - ax.get_yticks()[0], found.mean["F2"], atol=1e-12)
    assert (line.get_xdata() == ROWS.index.to_timestamp()).all()
    top = (found.mean["F2"] + 1.6449 * found.covariance[:, 1, 1] ** 0.5).max()
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top, abs=1e-3)


@pytest.mark.slow(but=["period[M]", "str", "timedelta64[us]"])
@pytest.mark.parametrize(
    "index",
    [
        ROWS.index,
        pd.RangeIndex(200),
        pd.Index([f"r{k}" for k in range(200)]),
        pd.to_timedelta(np.arange(200) * 20, "ms"),
        pd.date_range("2020", periods=200, freq="h", tz="Asia/Tokyo"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_a_forecast_follows_the_last_rows_with_its_own_band(index):
    rows = ROWS.set_axis(index)
    ax, found = lt.plots.forecast(LAGGED, rows, steps=3, column=4), LAGGED.forecast(rows, 3)
    past, future = ax.lines
    assert_allclose(past.get_ydata(), rows[4][-40:])
    assert_allclose(future.get_ydata(), found.mean[4])
    assert future.get_xdata()[0] > past.get_xdata()[-1]
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.unique([end[4] for end in found.interval()]))


def test_volatility_and_refusals():
    ax = lt.plots.volatility(TRUTH, SHUFFLED)
    assert_allclose(ax.lines[1].get_ydata() ** 2, TRUTH.volatility(ROWS))
    with pytest.raises(TypeError, match="volatility=True"):
        lt.plots.volatility(LAGGED, ROWS)
    with pytest.raises(lt.DataError, match="needs the series"):
        lt.plots.forecast(LAGGED)
    with pytest.raises(ValueError, match="no column 'x'"):
        lt.plots.forecast(LAGGED, ROWS, column="x")


def test_the_report_has_them(tmp_path):
    MODEL.fit_ml(ROWS).report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    for title in ("Smoothed factors", "Volatility", "Forecast of"):
        assert f'alt="{title}' in page
    assert "a weighted mean of 1" in page
