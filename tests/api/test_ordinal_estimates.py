"""Polychoric correlations, WLSMV and full-information ML, against references and dense sums."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import latentia as lt
from latentia.errors import DataError
from tests import reference
from tests.dense import ordinal as dense
from tests.fitted import ITEMS, SCALES
from tests.rscript import run_r

CASES = ["lsat6", "lsat7", "bfi_neuroticism", "bfi"]
pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def codes(result):
    return {found.code: found for found in result.findings}


@pytest.mark.parametrize("name", CASES)
def test_reference_correlations_and_least_squares(name):
    case = reference.case(f"{name}_ordinal")
    rows, expected = reference.frame(case), case["expected"]
    found = lt.polychoric(rows)
    reference.assert_matches(case, "polychoric", found.correlations, expected["polychoric"])
    reference.assert_matches(case, "thresholds", found.thresholds, expected["thresholds"])
    fit = lt.FactorAnalysis(factors=case["params"]["factors"], ordinal=True).fit_wls(rows)
    own = dict(expected["wlsmv"])
    signs = np.sign((fit.loadings.to_numpy() * own["loadings_standardized"]).sum(axis=0))
    values = {
        **fit.fit_indices,
        "loadings_standardized": fit.standardized_loadings * signs,
        "loadings_se": fit.standard_errors["loadings"],
        "factor_correlations": fit.factor_correlations * np.outer(signs, signs),
    }
    for field in own.keys() - {"baseline_df"}:
        reference.assert_matches(case, field, values[field], own[field])


@pytest.mark.parametrize("name", CASES[:3])
def test_reference_likelihoods(name):
    case = reference.case(f"{name}_ordinal")
    own = case["expected"]["full_information"]
    fit = lt.FactorAnalysis(1, ordinal=True).fit_ml(reference.frame(case))
    values = {
        "loglik": fit.log_likelihood,
        "n_params": fit.n_parameters,
        "loadings_standardized": fit.loadings["F1"],
        "thresholds": fit.thresholds,
        "slopes": fit.item_parameters()["slopes"]["F1"],
        "g_squared": fit.fit_indices["g_squared"],
    }
    for field, value in own.items():
        reference.assert_matches(case, field, values[field], value)


@given(st.floats(-0.9, 0.9), st.integers(2, 6), st.integers(2, 6))
def test_a_population_table_gives_back_its_correlation(correlation, rows, columns):
    law = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]], seed=0)
    a, b = (np.r_[-9, np.linspace(-0.8, 0.6, k - 1), 9] for k in (rows, columns))
    cells = np.argwhere(np.ones((rows, columns)))
    chances = [law.cdf([a[i + 1], b[j + 1]], lower_limit=[a[i], b[j]]) for i, j in cells]
    found = lt.polychoric(cells, weights=np.ceil(1e6 * np.maximum(chances, 1e-9)))
    assert found.correlations.iloc[0, 1] == pytest.approx(correlation, abs=1e-3)
    assert_allclose(found.thresholds.iloc[0].dropna(), a[1:-1], atol=1e-3)


def test_a_polyserial_correlation_maximises_its_likelihood(answers):
    y, x = answers[["y3", "y6"]].dropna().to_numpy().T
    found = lt.polychoric(np.c_[y, x], [0])
    edges, y = np.r_[-np.inf, found.thresholds.iloc[0], np.inf], y.astype(int)

    def loss(r):
        law = stats.norm(r * stats.zscore(x), np.sqrt(1 - r**2))
        return -np.log(law.cdf(edges[y + 1]) - law.cdf(edges[y])).sum()

    best = optimize.minimize_scalar(loss, bounds=(-0.95, 0.95)).x
    assert found.correlations.iloc[0, 1] == pytest.approx(best, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", [{"n_factors": 2}, {"factors": SCALES}])
def test_likelihood_and_scores_of_a_mixed_table_with_gaps(answers, model):
    fit = lt.FactorAnalysis(**model, ordinal=ITEMS).fit_ml(answers)
    at = dense.Truth.of(fit)
    logs = dense.log_densities(answers, at)
    assert fit.converged and fit.log_likelihood == pytest.approx(logs.sum(), abs=0.01)
    assert_allclose(fit.score_samples(answers), logs, atol=1e-4)
    root, (means, covariances) = (
        np.linalg.cholesky(fit.factor_correlations),
        dense.scores(answers, at),
    )
    assert_allclose(fit.transform(answers), means @ root.T, atol=1e-3)
    assert_allclose(fit.latent(answers).covariance, root @ covariances @ root.T, atol=1e-3)
    for change in (-0.02, 0.02):  # it is a maximum
        cuts = [own + change * (j == 3) for j, own in enumerate(at.cuts)]
        for moved in (at._replace(cuts=cuts), at._replace(loadings=at.loadings * (1 + change))):
            assert dense.log_densities(answers, moved).sum() < logs.sum()


def test_propagation_is_within_its_stated_error():
    rows = dense.answers(400, [2, 3, 5] * 4, q=4, gaps=0.05)
    scales = {f"f{k}": list(rows.columns[k::4]) for k in range(4)}
    fit = lt.FactorAnalysis(factors=scales, ordinal=True).fit_wls(rows)
    at, some = dense.Truth.of(fit), rows[:40]
    assert_allclose(fit.score_samples(some), dense.log_densities(some, at, 15), atol=0.02)
    means = dense.scores(some, at, 15)[0] @ np.linalg.cholesky(fit.factor_correlations).T
    assert_allclose(fit.transform(some), means, atol=0.01)
    with pytest.raises(DataError, match=r"at most 3 factors.*fit_mcmc or fit_wls"):
        lt.FactorAnalysis(factors=scales, ordinal=True).fit_ml(rows)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit_wls", "fit_ml"])
def test_standard_errors_are_the_spread_of_refits(method):
    model = lt.FactorAnalysis(1, ordinal=True)
    tables = [dense.answers(600, [2, 3, 4, 2], q=1, seed=seed) for seed in range(100)]
    fits = [getattr(model, method)(rows) for rows in tables]
    found = pd.concat([fit.parameter_table() for fit in fits[:5]]).query("free")
    spread = np.std([[*fit.loadings["F1"], *fit.thresholds.stack().dropna()] for fit in fits], 0)
    # The sd of 100 estimates is known to 7%.
    assert_allclose(found["se"].to_numpy().reshape(5, -1).mean(axis=0), spread, rtol=0.25)


def test_only_the_order_of_codes_matters(answers):
    rows, model = answers[ITEMS], lt.FactorAnalysis(1, ordinal=True)
    words = pd.CategoricalDtype(["never", "unused", "seldom", "often"], ordered=True)
    recoded = rows.assign(
        y0=rows["y0"].astype("boolean"),
        y2=rows["y2"].map({0: "never", 1: "seldom", 2: "often"}).astype(words),
        y3=rows["y3"] ** 3 - 7,
    )
    plain, fit = model.fit_ml(rows), model.fit_ml(recoded)
    assert_allclose(fit.score_samples(recoded), plain.score_samples(rows))
    assert fit.categories["y2"] == ["never", "seldom", "often"]
    for filled in (fit.impute(recoded), fit.impute_draws(recoded, 1)[0], fit.sample(300)):
        assert {name: sorted(set(filled[name])) for name in filled} == {
            name: sorted(own) for name, own in fit.categories.items()
        }
    assert (
        fit.impute(recoded)
        .astype(object)
        .equals(recoded.astype(object).fillna(fit.impute(recoded).astype(object)))
    )
    with pytest.raises(DataError, match="'y2' has the answer 'unused'"):
        fit.transform(recoded.assign(y2="unused"))
    with pytest.raises(DataError, match="'y3' has the answer 9"):
        plain.score_samples(rows.assign(y3=9))


def test_polars_enums_and_levels_from_a_file(tmp_path, answers):
    polars = pytest.importorskip("polars")
    rows, words = answers[["y0", "y1", "y2"]].dropna(), ["no", "maybe", "always"]
    spelt = rows.map(lambda code: words[int(code)])
    spelt.to_csv(tmp_path / "a.csv", index=False)
    enums = polars.DataFrame(spelt.to_dict("list"), dict.fromkeys(rows, polars.Enum(words)))
    for data in (enums, lt.read_table(tmp_path / "a.csv", levels=words)):
        assert_allclose(lt.polychoric(data).correlations, lt.polychoric(rows).correlations)


@pytest.mark.slow
def test_streams_dask_and_counts_give_the_same_fit(answers):
    model = lt.FactorAnalysis(factors=SCALES, ordinal=ITEMS)
    twice = pd.concat([answers, answers], ignore_index=True)
    expected = model.fit_wls(twice)
    for fit in (
        model.fit_wls([twice[:70], twice[70:]]),
        model.fit_wls(dd.from_pandas(twice, npartitions=3)),
        model.fit_wls(answers, weights=np.full(len(answers), 2)),
    ):
        assert_allclose(fit.fit_indices, expected.fit_indices, rtol=1e-6)
        assert_allclose(fit.parameter_table()["se"], expected.parameter_table()["se"], atol=1e-7)
    counted = model.fit_ml(answers, weights=np.full(len(answers), 2))
    assert counted.log_likelihood == pytest.approx(model.fit_ml(twice).log_likelihood)
    with pytest.raises(DataError, match="fit_ml needs the table in memory"):
        model.fit_ml([twice[:70], twice[70:]])


@pytest.mark.slow
def test_simulated_and_imputed_answers_follow_the_fit(items_ml):
    rows = items_ml.sample(20_000)
    found = lt.polychoric(rows, ITEMS)
    implied = items_ml.standardized_loadings @ items_ml.factor_correlations
    implied = implied @ items_ml.standardized_loadings.T + np.diag(items_ml.uniquenesses)
    assert_allclose(found.correlations, implied, atol=0.04)
    assert_allclose(found.thresholds, items_ml.thresholds, atol=0.04)
    row = rows[:1].assign(y3=np.nan)
    logs = dense.log_densities(pd.concat([row] * 5).assign(y3=range(5)), dense.Truth.of(items_ml))
    chances = np.exp(logs) / np.exp(logs).sum()
    drawn = items_ml.impute_draws(pd.concat([row] * 4_000, ignore_index=True), 1)[0]["y3"]
    assert stats.chisquare(np.bincount(drawn.astype(int), minlength=5), 4_000 * chances)[1] > 1e-3
    assert items_ml.impute(row)["y3"].item() == chances.argmax()


def test_categorical_omega_is_the_reliability_of_the_observed_sum(answers):
    fit = lt.FactorAnalysis(1, ordinal=True).fit_wls(answers[ITEMS])
    at, rng = dense.Truth.of(fit), np.random.default_rng(0)
    common = rng.normal(size=(200_000, 1)) @ at.loadings.T
    forms = common + rng.normal(size=(2, *common.shape)) * at.noise**0.5
    sums = sum(np.searchsorted(cuts, forms[..., j]) for j, cuts in enumerate(at.cuts))
    omega = fit.reliability().loc["total", "omega_total"]
    assert omega == pytest.approx(np.corrcoef(sums)[0, 1], abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit_wls", "fit_ml"])
@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda x: x["y1"].mask(x.index == 0, 7), "sparse_categories"),
        (lambda x: x["y0"] * x["y1"], "empty_cell"),
        (lambda x: x["y0"], "same_items"),
    ],
)
def test_sparse_tables_give_finite_estimates_and_name_the_item(method, change, code):
    rows = dense.answers(200, [2, 2, 3, 4, 2], q=1)
    fit = getattr(lt.FactorAnalysis(1, ordinal=True), method)(rows.assign(y1=change(rows)))
    assert np.isfinite(fit.loadings).all(axis=None) and np.isfinite(fit.thresholds["t1"]).all()
    assert "y1" in codes(fit)[code].subjects


def test_an_indefinite_matrix_is_said_and_not_smoothed():
    rows = dense.answers(60, [2] * 20, q=1)
    found = lt.polychoric(rows)
    assert np.linalg.eigvalsh(found.correlations)[0] < 0
    assert "indefinite_correlations" in codes(found)
    assert "indefinite_correlations" in codes(lt.FactorAnalysis(1, ordinal=True).fit_wls(rows))


@pytest.mark.slow
def test_selection_is_not_fooled_by_easy_and_hard_items():
    rng = np.random.default_rng(0)
    x = 0.8 * rng.normal(size=(1_500, 1)) + 0.6 * rng.normal(size=(1_500, 10))
    rows = x > np.repeat([-1.2, 1.2], 5)
    found = lt.select(lt.FactorAnalysis, rows, range(4), ordinal=True)
    assert (found.best, found.rule) == (1, "polychoric parallel analysis")
    assert "Recommended: 1 factor" in lt.plots.comparison(found).texts[0].get_text()
    assert "ordinal=True" in codes(lt.FactorAnalysis(1).fit_ml(1.0 * rows))["few_categories"].text
    held_out = lt.select(lt.FactorAnalysis, rows, [1], goal="prediction", ordinal=True)
    assert held_out.best == 1


@pytest.mark.slow
def test_nested_and_unlike_fits(answers, items_ml):
    linked = "a =~ y0 + y2 + y4 + y6 + y3; b =~ y1 + y3 + y5 + y7"
    larger = lt.FactorAnalysis(syntax=linked, ordinal=ITEMS).fit_ml(answers)
    test = lt.likelihood_ratio_test(items_ml, larger)
    assert test.df == 1 and 0 <= test.chisq < 10
    assert lt.compare({"a": items_ml, "b": larger}).index[0] == "a"
    plain = lt.FactorAnalysis(factors=SCALES)
    with pytest.raises(DataError, match="probability cannot be ranked against a density"):
        lt.compare({"items": items_ml, "numbers": plain.fit_ml(answers)})
    models = {"items": lt.FactorAnalysis(factors=SCALES, ordinal=ITEMS), "numbers": plain}
    with pytest.raises(DataError, match="probability cannot be ranked against a density"):
        lt.compare({name: own.cross_validate(answers, folds=2) for name, own in models.items()})


ALL = lt.FactorAnalysis(1, ordinal=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ALL.fit_wls(x.assign(y1=3)), "'y1'.*(two categories|constant)"),
        (lambda x: ALL.fit_ml(x.assign(y1=range(len(x)))), "'y1' has over 25 distinct"),
        (lambda x: lt.polychoric(x, ["y9"]), "y9"),
        (lambda x: lt.polychoric(lt.Moments.from_data(x.dropna())), "needs the rows"),
        (lambda x: ALL.fit_ml(x, robust=True), "or ordinal items cannot be had"),
        (lambda x: ALL.fit_wls(x).transform(x, method="bartlett"), "Bartlett scores of ordinal"),
        (lambda x: lt.FactorAnalysis(1).fit_wls(x), "Give the model ordinal="),
        (lambda x: lt.FactorAnalysis(1, ordinal="y0"), "list of columns"),
        (lambda x: lt.FactorAnalysis(1, ordinal=True, tails="student"), "student"),
    ],
)
def test_refusals(answers, call, message):
    with pytest.raises(ValueError, match=message):
        call(answers[ITEMS])


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6))
def test_least_squares_agrees_with_lavaan_on_paths_and_mixed_tables(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([2, 3, 5, 0][: 3 + seed % 2], 9)
    rows = dense.answers(700, sizes, q=3, seed=seed, gaps=0.05 * (seed % 4 == 0))
    extra = ["y0 ~~ y1", "g =~ a + b + c", "c ~ a + b; y2 ~~ y4"][seed % 3]
    syntax = f"a =~ y0 + y3 + y6; b =~ y1 + y4 + y7; c =~ y2 + y5 + y8; {extra}"
    items = list(rows.columns[sizes > 0])
    fit = lt.FactorAnalysis(syntax=syntax, scale_by="variance", ordinal=items).fit_wls(rows)
    code = """fit <- cfa(model, as.data.frame(x), ordered = items,
        std.lv = TRUE, missing = "pairwise")
    list(table = parameterEstimates(fit)[, 1:5], mi = modindices(fit)[, 1:4],
        test = unname(fitMeasures(fit, c("chisq.scaled", "df", "cfi.scaled"))))"""
    columns = rows.astype(object).where(rows.notna(), None).to_dict("list")
    found, keys = run_r("lavaan", code, model=syntax, x=columns, items=items), ["lhs", "op", "rhs"]
    assert_allclose(fit.fit_indices[["chisq_scaled", "df", "cfi_scaled"]], found["test"], rtol=5e-3)
    both = fit.parameter_table().query("free").merge(pd.DataFrame(found["table"]), on=keys)
    assert len(both) > 20
    assert_allclose(both["estimate"].abs(), both["est"].abs(), rtol=2e-3, atol=1e-3)
    assert_allclose(both["se_x"], both["se_y"], rtol=5e-3, atol=1e-3)
    both = fit.modification_indices().merge(pd.DataFrame(found["mi"]), on=keys)
    assert len(both) > 20
    assert_allclose(both["mi_x"], both["mi_y"], rtol=0.01, atol=0.01)
