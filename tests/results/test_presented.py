"""A fit's reliabilities and its table of loadings."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import latentia as lt
from tests.fitted import THREE
from tests.rscript import run_r

BLOCKS = np.kron(np.eye(3), np.ones(3))
ENDS = ["omega_total_lower", "omega_total_upper"]


def omegas(loadings, correlations, noise, sums):
    common = np.einsum("kp,pr,kr->k", sums, loadings @ correlations @ loadings.T, sums)
    return common / (common + sums**2 @ noise)


@given(st.integers(0, 10**6))
def test_omega_is_the_squared_correlation_of_a_sum_with_its_common_part(seed):
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1, 1], 9)
    loadings = BLOCKS.T * (signs * rng.uniform(0.3, 2, 9))[:, None]
    correlations, noise = np.corrcoef(rng.normal(size=(3, 9))), rng.uniform(0.1, 2, 9)
    model = lt.FactorAnalysis(factors={"a": [0, 1, 2], "b": [3, 4, 5], "total": [6, 7, 8]})
    fit = model.with_parameters(loadings, noise, factor_correlations=correlations)
    table = fit.reliability(reverse=np.flatnonzero(signs < 0))
    sums = np.vstack([BLOCKS, np.ones(9)]) * signs
    assert list(table.index) == ["a", "b", "total (factor)", "total"]
    assert_allclose(table["omega_total"], omegas(loadings, correlations, noise, sums))
    assert_allclose(table["omega_hierarchical"], [*table["omega_total"][:3], np.nan])
    assert list(table["n_items"]) == [3, 3, 3, 9] and not set(ENDS) & set(table)


def test_a_second_order_model_with_a_residual_covariance(second_order, hs):
    found = second_order.parameter_table().set_index(["lhs", "op", "rhs"])["estimate"]
    sums, covariance = second_order.loadings.sum()[:3], second_order.covariance.to_numpy()
    general = np.array([found["g", "=~", name] for name in sums.index]) @ sums
    noise = second_order.noise_variances.sum() + 2 * found["x3", "~~", "x5"]
    table, total = second_order.reliability(), covariance.sum()
    assert_allclose(table.loc[["g", "total"], "omega_total"], 1 - noise / total, rtol=1e-6)
    assert_allclose(table.loc[["g", "total"], "omega_hierarchical"], general**2 / total, rtol=1e-6)
    own = sums**2 / np.diag(BLOCKS @ covariance @ BLOCKS.T)
    assert_allclose(table["omega_hierarchical"][:3], own, rtol=1e-6)
    by_marker = f"{THREE}; g =~ visual + textual + speed; x3 ~~ x5"
    other = lt.FactorAnalysis(syntax=by_marker, scale_by="marker").fit_ml(hs)
    assert_allclose(other.reliability(), table, atol=1e-4)


def test_regressions_make_no_general_factor(hs):
    correlated = lt.FactorAnalysis(syntax=THREE).fit_ml(hs).reliability()
    regressed = lt.FactorAnalysis(syntax=f"{THREE}; textual + speed ~ visual").fit_ml(hs)
    assert_allclose(regressed.reliability(), correlated, atol=1e-5)
    assert correlated.loc["total"].filter(like="hierarchical").isna().all()


def test_a_factor_that_shares_a_column_with_a_correlated_one_has_no_share_of_its_own(hs):
    table = lt.FactorAnalysis(syntax=f"{THREE}; visual =~ x9").fit_ml(hs).reliability()
    assert list(table["omega_hierarchical"].notna()) == [False, True, False, False]
    assert list(table["n_items"]) == [4, 3, 3, 9]


def test_each_group_has_the_figures_of_its_own_fit(hs):
    rows = hs.assign(half=np.arange(301) < 156)
    table = lt.FactorAnalysis(syntax=THREE, group="half").fit_ml(rows).reliability()
    for label, part in rows.groupby("half"):
        alone = lt.FactorAnalysis(syntax=THREE).fit_ml(part).reliability()
        assert_allclose(table.xs(label), alone, atol=1e-4)


def test_an_exploratory_fit_sums_the_columns_that_load_most_on_each_factor(ml):
    for fit in (ml, ml.rotate("oblimin")):
        homes = fit.standardized_loadings.abs().to_numpy().argmax(axis=1)
        sums = np.vstack([np.eye(3)[:, homes], np.ones(9)])
        parts = map(np.asarray, (fit.loadings, fit.factor_correlations, fit.noise_variances))
        table = fit.reliability()
        assert_allclose(table["omega_total"], omegas(*parts, sums))
        assert table["omega_hierarchical"].isna().all()
        assert_allclose(table.loc["total", ENDS], ml.reliability().loc["total", ENDS], atol=1e-5)
    general = ml.rotate("bifactor")
    expected = general.loadings["F1"].sum() ** 2 / general.covariance.sum().sum()
    total = general.reliability().loc["total"]
    assert_allclose(total["omega_hierarchical"], expected)
    assert total["omega_hierarchical_lower"] < expected < total["omega_hierarchical_upper"]


def test_one_factor_is_the_same_whether_it_is_explored_or_stated(gappy):
    rows = gappy[["x4", "x5", "x6", "x1"]]
    explored, stated = lt.FactorAnalysis(1), lt.FactorAnalysis(factors={"f": list(rows)})
    assert_allclose(
        explored.fit_ml(rows).reliability(), stated.fit_ml(rows).reliability(), atol=1e-5
    )


def test_a_posterior_gives_the_mean_and_quantiles_of_its_draws(posterior):
    with pytest.warns(lt.LatentiaWarning, match="Item 2, 6 runs against"):
        posterior.reliability()
    signs = np.array([1, 1, -1, 1] * 2)
    common = ((signs @ posterior.draws["loadings"].to_numpy()) ** 2).sum(axis=-1)
    draws = common / (common + posterior.draws["noise_variances"].to_numpy().sum(axis=-1))
    total = posterior.reliability(reverse=[2, 6], prob=0.8).loc["total"]
    expected = [draws.mean(), *np.quantile(draws, [0.1, 0.9])]
    assert_allclose(total[["omega_total", *ENDS]], expected, atol=1e-6)


def test_refusals(ml, hs):
    with pytest.raises(lt.DataError, match="reverse names 'x10'"):
        ml.reliability(reverse=["x10"])
    with pytest.raises(ValueError, match="between 0 and 1"):
        ml.reliability(prob=95)
    with pytest.raises(ValueError, match="prob does not apply"):
        ml.reliability(prob=0.9, observed=True)
    with pytest.raises(ValueError, match="no factors"):
        lt.DiagonalGaussian().fit_ml(hs).reliability()
    with pytest.raises(ValueError, match="threshold"):
        ml.loading_table(threshold=30)


def test_the_table_is_sorted_and_blanked(ml):
    table, loadings = ml.loading_table(), ml.standardized_loadings
    assert list(table.index) == ["x5", "x4", "x6", "x3", "x1", "x2", "x8", "x7", "x9"]
    pd.testing.assert_frame_equal(table, loadings.where(loadings.abs() >= 0.3).loc[table.index])
    pd.testing.assert_frame_equal(ml.loading_table(sort=False, threshold=0), loadings)
    assert "x4 & 0.83 &  &  \\\\" in table.to_latex(float_format="%.2f", na_rep="")


def test_a_general_factor_does_not_scatter_the_groups(hs):
    text = f"g =~ {' + '.join(hs)}; t =~ x4 + x5 + x6; s =~ x7 + x8 + x9; g ~~ 0*t + 0*s; t ~~ 0*s"
    table = lt.FactorAnalysis(syntax=text).fit_ml(hs).loading_table(threshold=0)
    assert list(table.index[[0, 3, 6]]) == ["x1", "x5", "x8"]
    assert (table.notna().to_numpy() == (BLOCKS.T + np.array([1, 0, 0]) > 0)).all()


def test_the_table_of_higher_factors_and_of_groups(second_order, halves):
    stated = second_order.parameter_table().query("op == '=~'")
    expected = stated.pivot(index="rhs", columns="lhs", values="standardized")
    table = second_order.loading_table()
    assert list(table.index[9:]) == ["visual", "textual", "speed"]
    assert_allclose(table, expected.loc[table.index, table.columns])
    table = halves.loading_table(sort=False)
    for label, part in halves.groups.items():
        own = part.standardized_loadings.replace(0, np.nan)
        assert_allclose(table.xs(label, axis=1, level="group"), own, rtol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("robust", [False, True])
def test_intervals_are_those_of_a_parameter_defined_in_lavaan(hs, gappy, robust):
    rows = (gappy if robust else hs)[["x4", "x5", "x6", "x1", "x9"]]
    text = "f =~ a*x4 + b*x5 + c*x6 + d*x1 + e*x9; x1 ~~ r*x9"
    variances = "; ".join(f"{name} ~~ v{name}*{name}" for name in rows)
    noise = " + ".join(f"v{name}" for name in rows)
    model = f"{text}; {variances}; w := log(1 + (a + b + c + d + e)^2 / ({noise} + 2*r))"
    code = f"""rows <- setNames(as.data.frame(rows), columns)
    fit <- cfa(model, rows, std.lv = TRUE {', missing = "ml", estimator = "MLR"' * robust})
    unlist(subset(parameterEstimates(fit), op == ":=")[c("est", "ci.lower", "ci.upper")])"""
    cells = np.where(rows.isna(), None, rows).tolist()
    expected = 1 - np.exp(
        -np.array(run_r("lavaan", code, model=model, rows=cells, columns=list(rows)))
    )
    total = lt.FactorAnalysis(syntax=text).fit_ml(rows, robust=robust).reliability().loc["total"]
    assert_allclose(total[["omega_total", *ENDS]], expected, atol=1e-4)


@pytest.mark.long
def test_intervals_cover_the_truth():
    loadings = np.column_stack([np.full(12, 0.6), np.kron(np.eye(3), np.full((4, 1), 0.45))])
    names, count = [f"x{j}" for j in range(12)], 300
    truth = lt.FactorAnalysis(4).with_parameters(pd.DataFrame(loadings, names), 0.44)
    text = "; ".join(f"f{k} =~ {' + '.join(names[4 * k : 4 * k + 4])}" for k in range(3))
    model = lt.FactorAnalysis(syntax=f"{text}; g =~ f0 + f1 + f2")
    totals = pd.DataFrame(
        [model.fit_ml(truth.sample(300, seed)).reliability().loc["total"] for seed in range(count)]
    )
    parts = loadings.sum(axis=0) ** 2 / truth.covariance.sum().sum()
    for name, value in {"omega_total": parts.sum(), "omega_hierarchical": parts[0]}.items():
        covered = (totals[f"{name}_lower"] < value) & (value < totals[f"{name}_upper"])
        print(name, covered.mean())
        assert abs(covered.mean() - 0.95) < 3 * np.sqrt(0.95 * 0.05 / count)


@pytest.mark.long
def test_posteriors_of_groups_and_higher_factors_agree_with_maximum_likelihood(second_order):
    rows = second_order.sample(4000).assign(half=np.arange(4000) % 2)
    model = lt.FactorAnalysis(syntax=f"{THREE}; g =~ visual + textual + speed", group="half")
    expected, found = model.fit_ml(rows).reliability(prob=0.9), model.fit_mcmc(rows).reliability()
    for name in ("omega_total", "omega_hierarchical"):
        width = (expected[f"{name}_upper"] - expected[f"{name}_lower"]).to_numpy()[:, None]
        assert (abs(found - expected).filter(like=name) < width / 4).all(axis=None)
