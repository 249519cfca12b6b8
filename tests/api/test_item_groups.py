"""Ordinal items in groups: point estimates, nested tests and the ladder of invariance."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import latentia as lt
from latentia.api.factor import stated_by
from latentia.errors import DataError
from latentia.inference.ordinal import sampling_error
from tests.dense import item_groups as dense
from tests.dense import ordinal
from tests.results import kinds
from tests.rscript import run_r

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

ONE = "f =~ y0 + y1 + y2 + y3 + y4"
TWO = "a =~ y0 + y2 + y4 + y6; b =~ y1 + y3 + y5 + y7"
KINDS = ["thresholds", "loadings", "intercepts", "residuals"]


def model(syntax=ONE, ordinal=True, **options):
    return lt.FactorAnalysis(syntax=syntax, ordinal=ordinal, group="site", **options)


def statistics(rows):
    """Each group's thresholds and correlations, their errors, and all their correlations."""
    observed = []
    for _, part in rows.groupby("site"):
        pairs = lt.polychoric(part.drop(columns="site"))
        observed.append(
            np.append(pairs.thresholds, pairs.correlations.values[np.triu_indices(5, 1)])
        )
    weights, among = sampling_error.sampling_error(stated_by(model()).problem(rows).answers)
    return np.array(observed), weights**-0.5, linalg.block_diag(*among)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "n_groups", "steps"),
    [(2, 4, [0, 3, 4]), (3, 2, [0, 2, 3, 4]), (6, 2, [0, 1, 2, 3, 4])],
)
def test_the_ladder_is_that_of_a_dense_computation(size, n_groups, steps):
    rows = dense.answers([size] * 5, n_groups)
    ladder = lt.invariance(model(), rows)
    observed, errors, among = statistics(rows)
    roots, larger = errors.reshape(-1, 1), None
    for step in np.array(dense.STEPS)[steps]:
        fit, row = dense.fit(observed, errors, 5, step), ladder.table.loc[step]
        chisq = fit.residuals @ fit.residuals
        left = np.eye(len(among)) - dense.projection(fit.jacobian)
        assert row["df"] == round(np.trace(left))
        assert row["chisq"] == pytest.approx(dense.scaled(chisq, left, among), rel=1e-5)
        if larger is not None:
            inside = larger.jacobian @ linalg.pinv(larger.jacobian * roots) @ (fit.jacobian * roots)
            between = dense.projection(larger.jacobian) - dense.projection(inside)
            expected = dense.scaled(chisq - larger.residuals @ larger.residuals, between, among)
            assert row["chisq_diff"] == pytest.approx(expected, rel=1e-4)
        larger = fit
    for step in np.delete(dense.STEPS, steps):
        assert ladder.table.loc[step, "df_diff"] == 0
        assert ladder.table.loc[step, "chisq"] == pytest.approx(ladder.table["chisq"].iloc[0])
        assert f"The {step} model fits as the" in repr(ladder)


def test_errors_are_the_dense_sandwich():
    rows = dense.answers([4] * 5)
    table = model(equal=KINDS[:3], scale_by="variance").fit_wls(rows).parameter_table()
    observed, errors, among = statistics(rows)
    influence = linalg.pinv(dense.fit(observed, errors, 5, "scalar").jacobian)
    # The factor's variance and mean in the second group do not depend on the items' scale.
    expected = np.sqrt((influence @ among @ influence.T).diagonal()[-2:])
    assert_allclose(table.query("free and lhs == 'f' and op != '=~'")["se"], expected, rtol=1e-4)


@pytest.mark.slow
def test_a_moved_threshold_is_named_with_its_robust_score_and_can_be_freed():
    def change(x, z, cuts):
        cuts[3][2] += 0.25

    rows = dense.answers([6] * 5, 3, change=change)
    row = lt.invariance(model(), rows).table.loc["thresholds"]
    assert row["strained"] == "y3 | t3" and row["pvalue_diff"] < 0.01
    observed, errors, among = statistics(rows)
    fit = dense.fit(observed, errors, 5, "thresholds", loose=3 * 5 + 2)
    net = fit.jacobian[:, -2:] - dense.projection(fit.jacobian[:, :-2]) @ fit.jacobian[:, -2:]
    score = fit.residuals @ net @ np.linalg.solve(net.T @ among @ net, net.T @ fit.residuals)
    assert row["strain"] == pytest.approx(score, rel=1e-4)
    assert row["strain_pvalue"] == pytest.approx(stats.chi2.sf(score, 2), rel=1e-2)
    freed = lt.invariance(model(), rows, free=[row["strained"]]).table.loc["thresholds"]
    assert freed["df_diff"] == row["df_diff"] - 2 and freed["pvalue_diff"] > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("item", [0, 2])
def test_a_weaker_loading_is_named_even_if_it_is_the_marker(item):
    def change(x, z, cuts):
        x[:, item] -= 0.45 * z[:, 0]

    table = lt.invariance(model(), dense.answers([4] * 5, n=800, change=change)).table
    assert table.loc["metric", "strained"] == f"f =~ y{item}"
    assert table.loc["metric", "pvalue_diff"] < 1e-3 < table.loc["thresholds", "pvalue_diff"]


@pytest.mark.slow(but=["sizes0-free0-df0-marker", "sizes1-free1-df1-marker"])
@pytest.mark.parametrize("scale_by", ["marker", "variance"])
@pytest.mark.parametrize(
    ("sizes", "free", "df"),
    [
        ([2, 3, 5, 2, 0], [], [2, 2, 4, 5]),
        ([3, 3, 3, 3, 3], ["y1 | t1"], [0, 3, 4, 5]),
        ([2, 2, 2, 2, 2], ["y0 | t1"], [0, 0, 2, 5]),
        ([2, 2, 2, 2, 2], ["y2 ~ 1"], [0, 0, 2, 5]),
    ],
)
def test_items_without_a_common_scale_wait_so_that_the_steps_are_nested(sizes, free, df, scale_by):
    def change(x, z, cuts):
        x *= 1.6 ** np.isin(np.arange(5), [0, 3])  # more noise and a larger loading

    items = [f"y{j}" for j, size in enumerate(sizes) if size]
    rows = dense.answers(sizes, change=change)
    ladder = lt.invariance(model(ordinal=items, scale_by=scale_by), rows, free=free)
    assert ladder.converged and ladder.table["df_diff"].iloc[1:].tolist() == df
    assert (np.diff([fit.fit_indices["chisq"] for fit in ladder.fits.values()]) > -1e-6).all()
    if df[1]:
        assert f"The metric model leaves '{ladder.deferred['metric'][0]}'" in repr(ladder)


@pytest.mark.slow
def test_binary_items_under_a_second_order_factor_wait_too():
    syntax = "a =~ y0 + y3 + y6; b =~ y1 + y4 + y7; c =~ y2 + y5 + y8; g =~ a + b + c"
    table = lt.invariance(model(syntax), dense.answers([2] * 9, n=1500, q=3)).table
    assert table["df_diff"].iloc[1:3].tolist() == [0, 0]
    assert_allclose(table["chisq"].iloc[1:3], table["chisq"].iloc[0], rtol=1e-5)


@pytest.mark.slow
def test_the_ladder_passes_over_the_rows_once_and_is_saved_without_them(monkeypatch, tmp_path):
    rows, passes, gamma = dense.answers([4] * 5), [], sampling_error._gamma
    monkeypatch.setattr(sampling_error, "_gamma", lambda *args: passes.append(1) or gamma(*args))
    ladder = lt.invariance(model(), rows)
    assert len(passes) == 2
    ladder.save(tmp_path / "ladder.nc")
    loaded = lt.load(tmp_path / "ladder.nc")
    assert repr(loaded) == repr(ladder)
    test = lt.likelihood_ratio_test(loaded.fits["scalar"], loaded.fits["metric"])
    assert test.chisq == pytest.approx(ladder.table.loc["scalar", "chisq_diff"])
    pd.testing.assert_frame_equal(
        loaded.fits["scalar"].modification_indices(), ladder.fits["scalar"].modification_indices()
    )
    loaded.report(tmp_path / "ladder.html")
    assert "Satorra" in (tmp_path / "ladder.html").read_text()


def test_a_fit_of_format_2_gives_the_tests_of_a_new_fit():
    old = lt.load(Path(kinds.__file__).parent / "format2" / "ordinal_wls.nc")
    new = kinds.KINDS["ordinal_wls"]()
    tables = [fit.modification_indices().set_index(["lhs", "op", "rhs"]) for fit in (old, new)]
    assert_allclose(tables[0]["mi"], tables[1].loc[tables[0].index, "mi"], atol=1e-4)


def test_the_difference_test_ignores_the_order_and_units_of_columns():
    rows, items = dense.answers([3, 0, 4, 2, 0], 1).drop(columns="site"), ["y0", "y2", "y3"]

    def test(syntax, rows):
        texts = (ONE, f"{syntax}; y0 ~~ y1; y2 ~~ y3")
        fits = [lt.FactorAnalysis(syntax=text, ordinal=items).fit_wls(rows) for text in texts]
        return lt.likelihood_ratio_test(*fits).chisq

    other = test("f =~ y4 + y3 + y0 + y2 + y1", rows.assign(y4=1e5 * rows["y4"]))
    assert other == pytest.approx(test(ONE, rows), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit_wls", "fit_ml"])
def test_groups_that_share_nothing_are_fitted_as_if_apart(method):
    rows, items = dense.answers([2, 3, 0, 5, 4]), ["y0", "y1", "y3", "y4"]
    fit = getattr(model(ordinal=items), method)(rows)
    alone = getattr(lt.FactorAnalysis(syntax=ONE, ordinal=items), method)
    apart = [alone(part) for _, part in rows.groupby("site")]
    assert_allclose(fit.loadings, pd.concat([one.loadings for one in apart]), atol=1e-4)
    if method == "fit_ml":
        assert fit.log_likelihood == pytest.approx(sum(one.log_likelihood for one in apart))


@pytest.mark.slow
def test_the_likelihood_of_groups_is_the_dense_maximum():
    rows = dense.answers([3] * 5, n=200)
    fit = model(equal=KINDS[:3]).fit_ml(rows)
    patterns = [part.drop(columns="site").value_counts() for _, part in rows.groupby("site")]

    def loss(point):
        loadings, cuts, log_noise, (mean, sd) = np.split(point, [5, 15, 20])
        groups = [(0, 1, np.ones(5)), (mean, sd, np.exp(log_noise))]
        total = 0
        for counts, (mean, sd, noise) in zip(patterns, groups):
            at = ordinal.Truth(loadings * mean, loadings[:, None] * sd, noise, cuts.reshape(5, 2))
            total -= ordinal.log_densities(counts.index.to_list(), at, 41) @ counts.to_numpy()
        return total

    best = optimize.minimize(loss, np.r_[np.ones(5), [-0.6, 0.6] * 5, np.zeros(5), 0, 1], tol=1e-2)
    assert fit.n_parameters == len(best.x)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=2e-3)
    saturated = sum(counts @ np.log(counts / counts.sum()) for counts in patterns)
    assert fit.fit_indices["g_squared"] == pytest.approx(2 * (saturated + best.fun), abs=4e-3)
    assert fit.fit_indices["df"] == 2 * (3**5 - 1) - len(best.x)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_the_likelihood_with_a_residual_covariance_is_the_dense_maximum(sign):
    def change(x, z, cuts):
        x[:, :2] += 0.5 * np.random.default_rng(1).normal(size=(len(x), 1)) * [1, sign]

    rows = dense.answers([2, 3, 2, 2, 2], 1, change=change).drop(columns="site")
    fit = lt.FactorAnalysis(syntax=f"{ONE}; y0 ~~ y1", ordinal=True).fit_ml(rows)
    counts = rows.value_counts()

    def loss(point):
        loadings = np.c_[point[:5], point[5] * np.array([1, sign, 0, 0, 0])]
        at = ordinal.Truth(np.zeros(5), loadings, np.ones(5), np.split(point[6:], [1, 3, 4, 5]))
        return -ordinal.log_densities(counts.index.to_list(), at, 25) @ counts.to_numpy()

    best = optimize.minimize(loss, np.r_[np.ones(5), 0.5, 0, -1, 0, 0, 0, 0], tol=1e-2)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=2e-3)
    link = fit.parameter_table().query("lhs == 'y0' and rhs == 'y1'")["standardized"].item()
    assert link == pytest.approx(sign * best.x[5] ** 2 / (1 + best.x[5] ** 2), abs=5e-3)


def test_a_free_threshold_may_not_pass_a_shared_one():
    def change(x, z, cuts):
        cuts[0][1:3] = cuts[0][0] + np.array([0.05, 0.1])

    rows, partly = dense.answers([5] * 5, change=change), model(equal=KINDS[:1], free=["y0 | t3"])
    with pytest.raises(DataError, match=r"y0 \| t3 in b.*below the threshold before"):
        partly.fit_wls(rows)
    fit = partly.fit_ml(rows)
    assert fit.converged and (np.diff(fit.thresholds) > 0).all()


def test_a_continuous_column_can_set_the_origin_of_a_factor():
    rows, items = dense.answers([3, 3, 3, 3, 0], 1), ["y0", "y1", "y2", "y3"]
    plain = lt.FactorAnalysis(syntax=ONE, ordinal=items).fit_wls(rows)
    fit = lt.FactorAnalysis(syntax=f"{ONE}; y4 ~ 0*1; f ~ 1", ordinal=items).fit_wls(rows)
    assert_allclose(fit.fit_indices, plain.fit_indices, rtol=1e-5)
    mean = fit.parameter_table().query("lhs == 'f' and op == '~1'")["estimate"].item()
    assert mean * fit.loadings.loc["y4", "f"] == pytest.approx(rows["y4"].mean())
    assert_allclose(fit.score_samples(rows), plain.score_samples(rows), atol=1e-4)


def test_identification_is_that_of_the_items_and_not_of_continuous_columns():
    # As continuous, two columns with equal intercepts would settle the second group's mean.
    syntax, binary = "f =~ 1*y0 + 1*y1", dense.answers([2, 2])
    with pytest.raises(DataError, match=r"not identified.*f ~ 1 in b"):
        model(syntax, equal=["thresholds", "intercepts"]).fit_wls(binary)
    assert (
        model(syntax, equal=["thresholds", "intercepts"]).fit_wls(dense.answers([3, 3])).converged
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: lt.invariance(model(), x, robust=True), "cannot be had"),
        (lambda x: lt.invariance(model(), x, free="y0 | t3"), r"y0 \| t3"),
        (lambda x: lt.invariance(model(ordinal=False), x, free="y0 | t1"), "Only ordinal items"),
        (lambda x: lt.invariance(model("f =~ y0 + k*y1 + k*y2"), x), "not be nested"),
        (lambda x: lt.invariance(model("f =~ y0 + 1*y1 + y2"), x), "not be nested"),
        (lambda x: lt.invariance(model(), x.query("site == 'a' or y1 < 2")), "group 'b'.*'y1'"),
        (
            lambda x: lt.likelihood_ratio_test(model(equal=KINDS).fit_wls(x), model().fit_ml(x)),
            "in the same way",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(dense.answers([3] * 5))


@pytest.mark.long
@pytest.mark.parametrize("n_groups", [2, 4])
@pytest.mark.parametrize(
    ("sizes", "steps"),
    [
        ([2] * 8, [0, 3, 4]),
        ([3] * 8, [0, 2, 3, 4]),
        ([6] * 8, [0, 1, 2, 3, 4]),
        ([4, 4, 3, 0, 4, 0, 4, 5], [0, 1, 2, 3]),
    ],
)
def test_the_ladder_agrees_with_lavaan_and_semtools(sizes, steps, n_groups):
    def change(x, z, cuts):
        x[:, 2] += 0.2

    rows = dense.answers(sizes, n_groups, q=2, change=change)
    items = [f"y{j}" for j, size in enumerate(sizes) if size]
    ladder = lt.invariance(model(TWO, items, scale_by="variance"), rows)
    names = ["chisq_scaled", "df", "cfi_scaled", "tli_scaled", "rmsea_scaled", "srmr"]
    code = """fits <- lapply(steps, function(k) do.call(measEq.syntax, list(model,
        data = as.data.frame(x), ordered = items, group = "site", return.fit = TRUE,
        group.equal = if (k) kinds[1:k] else "", ID.fac = "std.lv", ID.cat = "Wu",
        parameterization = if (k < 4) "delta" else "theta")))
    scalar <- fits[[which(steps == 3)]]
    list(indices = lapply(fits, function(fit) as.numeric(fitMeasures(fit, indices))),
        differences = mapply(function(a, b) lavTestLRT(a, b)[2, 5], head(fits, -1), fits[-1]),
        table = parameterEstimates(scalar)[c("lhs", "op", "rhs", "group", "est", "se")],
        mi = modindices(scalar)[c("lhs", "op", "rhs", "group", "mi")])"""
    given = {"model": TWO, "x": rows.to_dict("list"), "items": items, "kinds": KINDS}
    indices = [name.replace("_", ".") for name in names]
    theirs = run_r("semTools", code, **given, steps=steps, indices=indices)
    ours = [ladder.fits[dense.STEPS[step]].fit_indices[names] for step in steps]
    assert_allclose(ours, theirs["indices"], rtol=1e-3, atol=1e-4)
    assert_allclose(ladder.table["chisq_diff"].iloc[steps[1:]], theirs["differences"], rtol=5e-3)

    def beside(table, name):
        other = pd.DataFrame(theirs[name])
        other["group"] = np.array(list("abcd"))[other["group"] - 1]
        return table.merge(other, on=["lhs", "op", "rhs", "group"], suffixes=("", "_r"))

    both = beside(ladder.fits["scalar"].parameter_table().query("free"), "table").query("se_r > 0")
    assert len(both) > 20 * n_groups - 10
    assert_allclose(both["estimate"], both["est"], atol=1e-3)
    assert_allclose(both["se"], both["se_r"], rtol=2e-3)
    both = beside(ladder.fits["scalar"].modification_indices(), "mi")
    assert len(both) > 30 * n_groups
    assert_allclose(both["mi"], both["mi_r"], rtol=0.01, atol=0.01)
