"""Series are scored, compared and chosen by looking forward only, and checked for what is left."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, TimeSeriesSplit

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
MODEL = lt.DynamicFactorAnalysis(1)


def series(n=160, transition=0.8, noise=0.0, seed=0):
    lags = np.size(transition)
    truth = lt.DynamicFactorAnalysis(1, lags=lags, noise_lags=1).with_parameters(
        np.full((5, 1), 0.8),
        0.36,
        transition=np.reshape(transition, (lags, 1, 1)),
        noise_autocorrelations=noise,
    )
    return truth.sample(n, seed).set_axis(pd.date_range("2000", periods=n, freq="MS"))


ROWS = series()
SEASONS = np.array([1, 1, 1, -1, -1, -1, 1, -1, -1, 1, -1, 1])


def test_each_run_of_rows_is_scored_a_step_ahead_under_a_fit_to_those_before():
    rows = ROWS.drop(ROWS.index[[10, 100]])
    found = MODEL.cross_validate(rows.sample(frac=1, random_state=0), folds=2).elpd_i.sort_index()
    expected = [
        MODEL.fit_ml(rows[:start]).score_samples(rows)[start:stop]
        for start, stop in [(79, 119), (119, 158)]
    ]
    assert found.index.equals(rows.index[79:])
    assert_allclose(found, pd.concat(expected), atol=1e-4)


def test_no_score_depends_on_a_later_row():
    changed = pd.concat([ROWS[:130], 3 * ROWS[130:]])
    one, other = (MODEL.cross_validate(rows, folds=2).elpd_i for rows in (ROWS, changed))
    assert_allclose(one[:50], other[:50])


def test_a_static_model_is_compared_on_the_same_forward_folds_and_on_no_others():
    static, folds = lt.FactorAnalysis(1), TimeSeriesSplit(2)
    models = {"series": MODEL, "static": static, "no lags": lt.DynamicFactorAnalysis(1, lags=0)}
    table = lt.compare({name: x.cross_validate(ROWS, folds=folds) for name, x in models.items()})
    assert table.index[0] == "series"
    assert table.loc["static", "elpd"] == pytest.approx(table.loc["no lags", "elpd"], abs=1e-2)
    backwards = MODEL.cross_validate(ROWS[::-1], folds=folds)
    assert backwards.elpd == pytest.approx(table.loc["series", "elpd"])
    with pytest.raises(ValueError, match=r"forward 2-fold.*same folds"):
        lt.compare({name: x.cross_validate(ROWS, folds=2) for name, x in models.items()})
    with pytest.raises(lt.DataError, match="only on its future"):
        MODEL.cross_validate(ROWS, folds=KFold(3))


@pytest.mark.parametrize("rows", [ROWS, ROWS.reset_index(drop=True)], ids=["dates", "numbers"])
def test_test_rows_continue_the_fitted_ones(rows):
    rows = rows.copy()
    rows.iloc[130] = np.nan
    fits = {"series": MODEL.fit_ml(rows[:120]), "static": lt.FactorAnalysis(1).fit_ml(rows[:120])}
    elpd = lt.compare(fits, test=rows[120:])["elpd"]
    for name, fit in fits.items():
        assert elpd[name] == pytest.approx(fit.score_samples(rows)[120:].sum())
    alone = lt.compare(fits, test=rows[120:].to_numpy())["elpd"]["series"]
    assert alone == pytest.approx(fits["series"].score_samples(rows[120:]).sum())


def test_what_looks_back_is_refused():
    with pytest.raises(lt.DataError, match="not later than the last"):
        lt.compare({"series": MODEL.fit_ml(ROWS[40:])}, test=ROWS[:40])
    with pytest.raises(ValueError, match="goal='prediction'"):
        lt.select(lt.DynamicFactorAnalysis, ROWS, loo=True)
    with pytest.raises(ValueError, match="cross_validate"):
        lt.compare({"one": MODEL.fit_svi(ROWS, max_steps=5, num_samples=100)})


def test_select_chooses_the_count_and_both_orders():
    found = lt.select(lt.DynamicFactorAnalysis, series(300, [0.3, 0.5], 0.4), range(3), n_starts=1)
    best = found.fits[found.best]
    assert (found.best, best.lags, best.noise_lags) == (1, 2, 1)
    assert "Recommended: 1 factor with lags=2 and noise_lags=1, by BIC" in repr(found)
    assert found.table.loc[1, "lags=2, noise_lags=1"] == best.bic


@pytest.mark.slow
def test_select_for_prediction_has_the_scores_of_cross_validate():
    options = {"lags": [0, 1], "noise_lags": 0, "goal": "prediction", "folds": 2}
    found = lt.select(lt.DynamicFactorAnalysis, ROWS, [1], **options)
    assert found.table.loc[1, "lags"] == 1
    assert found.table.loc[1, "elpd"] == pytest.approx(MODEL.cross_validate(ROWS, folds=2).elpd)


def left(rows, **orders):
    fit = lt.DynamicFactorAnalysis(1, **orders).fit_ml(rows)
    return [(x.severity, x.text) for x in fit.findings if x.code == "autocorrelation_left"]


@pytest.mark.parametrize(
    ("rows", "orders", "advice"),
    [
        (ROWS, {"lags": 0}, "Try lags=1."),
        (ROWS, {"lags": 0, "volatility": True}, "no volatility"),
        (series(400, [0.1, 0.7]), {}, "Try lags=2."),
        (series(noise=0.7), {}, "Try noise_lags=1,"),
        (ROWS + np.outer(SEASONS[ROWS.index.month - 1], [2, 0, 0, 0, 0]), {}, "a season"),
    ],
)
def test_autocorrelation_that_is_left_names_what_would_take_it_up(rows, orders, advice):
    assert [severity for severity, text in left(rows, **orders) if advice in text] == ["failure"]


@pytest.mark.parametrize("seed", range(3))
def test_the_right_model_leaves_none(seed):
    rows = series(300, [0.3, 0.5], 0.6, seed)
    rows = rows.mask(np.random.default_rng(seed).random(rows.shape) < 0.1)
    assert not left(rows, lags=2, noise_lags=1)
