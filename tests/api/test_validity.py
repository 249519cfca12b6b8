"""Average variance extracted, composite reliability, HTMT, and the predictive p-value."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from latentia.api.factor import stated_by
from latentia.checks.predictive import compare_statistics
from latentia.results.factor.discrepancies import likelihood_ratio_p_value
from latentia.results.factor.group_model import GroupModel
from tests.fitted import ITEMS, THREE
from tests.rscript import run_r

LOADINGS = np.kron(np.eye(2), [[0.9], [0.8], [0.5]])


def test_the_figures_of_known_parameters():
    model = lt.FactorAnalysis(factors={"f": [0, 1, 2], "g": [3, 4, 5]})
    noise, units = 1 - LOADINGS.sum(axis=1) ** 2, np.array([1, 10, 100, 1, 1, 1])
    fit = model.with_parameters(
        LOADINGS * units[:, None], noise * units**2, factor_correlations=[[1, -0.4], [-0.4, 1]]
    )
    found = fit.validity(standardized=True)
    assert_allclose(found.ave, (0.81 + 0.64 + 0.25) / 3)
    assert_allclose(found.composite_reliability, 2.2**2 / (2.2**2 + 1.3))
    # Geometric means recover the factors' correlation whatever the loadings.
    assert_allclose(found.htmt2, [[1, 0.4], [0.4, 1]])
    assert found.htmt.loc["f", "g"] == pytest.approx(0.4 * (2.2 / 3) ** 2 / (1.57 / 3))
    assert fit.validity().ave["f"] == pytest.approx((0.81 + 64 + 2_500) / 10_101)


def test_composite_reliability_is_omega_and_higher_factors_are_left_out(hs, second_order, halves):
    found = second_order.validity().composite_reliability
    assert_allclose(found, second_order.reliability()["omega_total"][:3], 1e-6)
    by_group = halves.validity()
    wanted = halves.reliability()["omega_total"].drop("total", level="factor")
    assert_allclose(by_group.composite_reliability, wanted, 1e-6)
    alone = lt.FactorAnalysis(syntax=THREE).fit_ml(hs[156:]).validity()
    assert_allclose(by_group.htmt.loc["$second$"], alone.htmt)


def test_a_reversed_column_is_named(hs):
    model = lt.FactorAnalysis(syntax=THREE)
    fit = model.fit_ml(hs.assign(x5=-hs["x5"]))
    with pytest.warns(lt.LatentiaWarning, match="'x5'"):
        assert fit.validity().composite_reliability["textual"] < 0.5
    assert_allclose(
        fit.validity(reverse=["x5"]).summary(), model.fit_ml(hs).validity().summary(), 1e-5
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize("options", [{}, {"tails": "student"}, {"group": "school"}], ids=str)
def test_a_fit_saved_without_rows_keeps_it(gappy, options, tmp_path):
    fit = lt.FactorAnalysis(syntax=THREE, **options).fit_ml(gappy)
    fit.save(tmp_path / "fit.nc")
    assert lt.load(tmp_path / "fit.nc").validity().summary().equals(fit.validity().summary())


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_validity_against_semtools(hs, gappy, answers):
    items = "a =~ y0 + y2 + y4; b =~ y1 + y3 + y5"
    cases = [(f"{THREE}; x7 ~~ x8", hs, []), (THREE, gappy, []), (items, answers.dropna(), ITEMS)]
    program = """
    lapply(cases, function(text) {
      case <- jsonlite::fromJSON(text)
      ordered <- if (length(case$items)) case$items
      missing <- if (anyNA(case$rows)) "ml" else "listwise"
      fit <- cfa(case$syntax, case$rows, ordered = ordered, missing = missing)
      ratios <- function(x) unclass(htmt(case$syntax, case$rows, NULL, missing, ordered, htmt2 = x))
      list(
        ave = unclass(AVE(fit, obs.var = FALSE)), htmt = ratios(FALSE), htmt2 = ratios(TRUE),
        composite_reliability = unclass(compRelSEM(fit, obs.var = FALSE, ord.scale = FALSE))
      )
    })"""
    texts = [
        json.dumps({"syntax": x, "rows": json.loads(rows.to_json(orient="records")), "items": some})
        for x, rows, some in cases
    ]
    for (syntax, rows, some), wanted in zip(cases, run_r("semTools", program, cases=texts)):
        model = lt.FactorAnalysis(syntax=syntax, ordinal=some or False)
        found = (model.fit_wls(rows) if some else model.fit_ml(rows)).validity()
        for name, values in wanted.items():
            assert_allclose(getattr(found, name), values, atol=1e-3, err_msg=f"{syntax}: {name}")


def known_p_value(rows, weights=None):
    """Under one draw, of which `LOADINGS` and unit noise are the truth."""
    problem = stated_by(lt.FactorAnalysis(2)).problem(rows, weights)
    draw = {
        "loadings": LOADINGS[None],
        "noise_variances": np.ones((1, 6)),
        "mean": np.zeros((1, 6)),
    }
    return likelihood_ratio_p_value([GroupModel(problem.structure, draw)], problem.groups, 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_the_p_value_of_true_parameters_is_uniform(gaps):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(150):  # of so few rows that the chi-square law is far off
        rows = rng.normal(size=(12, 2)) @ LOADINGS.T + rng.normal(size=(12, 6))
        rows[:, 1:][rng.random((12, 5)) < gaps] = np.nan
        p_values.append(known_p_value(rows))
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_the_p_value_is_the_likelihood_ratios_and_counts_weights():
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(3_000, 2)) @ LOADINGS.T + rng.normal(size=(3_000, 6))
    saturated = stats.multivariate_normal(rows.mean(axis=0), np.cov(rows.T, ddof=0))
    true = stats.multivariate_normal(cov=LOADINGS @ LOADINGS.T + np.eye(6))
    wanted = stats.chi2.sf(2 * (saturated.logpdf(rows) - true.logpdf(rows)).sum(), 27)
    assert known_p_value(rows) == pytest.approx(wanted, abs=0.02)
    counts = 1 + (np.arange(3_000) % 50 == 0)
    assert known_p_value(rows, counts) == known_p_value(np.repeat(rows, counts, axis=0))


def test_a_share_of_no_replicates_is_not_printed_as_zero():
    check = compare_statistics([{"far": 9.0, "near": 0.0}] * 200, [{"far": 1.0, "near": 1.0}] * 200)
    assert check["p_value"].tolist() == [0, 1] and "<0.005" in repr(check)
    assert type(check.round(2)) is pd.DataFrame and not hasattr(check, "ppp")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_a_posterior_has_both(hs, hs_posterior, tmp_path):
    post = lt.FactorAnalysis(syntax=THREE, scale_by="variance").fit_mcmc(hs)
    check = post.predictive_check()
    # The chi-squares have p = 1e-8 and p = 0.03, and a predictive p-value is nearer to a half.
    assert check.ppp < 0.001 and 0.03 < hs_posterior.predictive_check().ppp < 0.5
    assert pickle.loads(pickle.dumps(check)).equals(check)
    wanted = lt.FactorAnalysis(syntax=THREE).fit_ml(hs).validity().summary()
    assert_allclose(post.validity().summary(), wanted, atol=0.02)
    post.report(tmp_path / "post.html")
    page = (tmp_path / "post.html").read_text("utf-8")
    assert "likelihood ratio was below 0.001" in page and "HTMT visual" in page
