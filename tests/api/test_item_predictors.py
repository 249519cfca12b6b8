"""Ordinal items on either side of `~`: each engine, and what a fit says of rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import latentia as lt
from latentia.errors import DataError
from latentia.inference.ordinal.statistics import free_places
from latentia.models.ordinal.unit_scale import UnitScale
from tests.dense.factor import assert_same_law
from tests.dense.item_predictors import ITEMS, Dense, survey
from tests.rscript import run_r

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

MIMIC = "f =~ y1 + y2 + y3 + y4; f ~ age + treated"
MODELS = {
    "direct": "f =~ y1 + l*y2 + y3 + y4 + u; f ~ k*age + treated; y2 ~ d*age; total := k*l + d",
    "probit": "y1 + y2 + u ~ age + treated; y3 ~ age",
    "outcomes": f"{MIMIC}; u ~ f + treated; y5 ~ b*f + age; y1 ~~ y3",
    "mediator": "f =~ y1 + y2 + y3; u ~ a*age + treated; f ~ b*u; y5 ~ f + u; ab := a*b",
    "no predictor": "f =~ y1 + y2 + y3; u ~ f; y5 ~ u; y4 ~ f",
}
CHAIN = "f =~ y1 + y2 + y3; f ~ age; y4 ~ f + treated; y5 ~ y4 + age; u ~ y4 + y5"
SHARED = {"group": "site", "equal": ["thresholds", "loadings", "intercepts"]}
INDICES = {
    "chisq": "chisq",
    "df": "df",
    "srmr": "srmr",
    **{f"{x}_scaled": f"{x}.scaled" for x in ("chisq", "cfi", "tli", "rmsea")},
    "baseline_chisq_scaled": "baseline.chisq.scaled",
}
LAVAAN = """
d <- as.data.frame(d)
fits <- lapply(texts, function(text) {
  items <- intersect(items, lavNames(lavaanify(text, ngroups = if (is.null(group)) 1 else 2)))
  sem(text, d, ordered = items, group = group, missing = "pairwise", parameterization = scale)
})
lapply(fits, function(fit) list(
  table = merge(parameterEstimates(fit)[, c(keys, "est", "se")],
                standardizedSolution(fit)[, c(keys, "est.std", "se")], by = keys),
  indices = as.list(fitMeasures(fit, indices)),
  mi = modindices(fit)[, c(keys, "mi")],
  difference = if (nested) lavTestLRT(fits[[1]], fits[[2]])[2, "Chisq diff"] else 0
))
"""


def model(syntax, **options):
    return lt.FactorAnalysis(syntax=syntax, ordinal=[x for x in ITEMS if x in syntax], **options)


def by_lavaan(rows, texts, group=None, scale="delta", nested=False):
    cells = rows.astype(object).where(rows.notna(), None).to_dict("list")
    keys = ["lhs", "op", "rhs"] + ["group"] * bool(group)
    values = {"texts": texts, "items": ITEMS, "group": group, "scale": scale, "nested": nested}
    return run_r("lavaan", LAVAAN, d=cells, keys=keys, indices=[*INDICES.values()], **values)


def beside(ours, theirs, groups=("",)):
    """The rows that both have, whichever way round they write a covariance."""

    def keyed(table):
        ends = [sorted(x) if op == "~~" else x for op, *x in table[["op", "lhs", "rhs"]].values]
        return table.set_index([[a for a, _ in ends], "op", [b for _, b in ends], "group"])

    theirs = pd.DataFrame(theirs)
    theirs["group"] = [groups[g - 1] if g else "" for g in theirs.get("group", [1] * len(theirs))]
    return keyed(ours).join(keyed(theirs), how="inner", rsuffix="_r")


def assert_same_fit(fit, theirs, groups=("",)):
    ours = fit.parameter_table()
    both = beside(ours, theirs["table"], groups)
    assert len(both) == len(ours)
    # lavaan divides the predictors' covariances by n - 1.
    both = both.drop(index=["age", "treated"], level=0, errors="ignore")
    assert_allclose(both["estimate"], both["est"], atol=2e-4, rtol=2e-4)
    is_free = both["se.x"] > 0
    assert_allclose(both["se"][is_free], both["se.x"][is_free], rtol=2e-3)
    assert_allclose(both["standardized"], both["est.std"], atol=1e-3, rtol=1e-3)
    assert_allclose(both["standardized_se"], both["se.y"], rtol=5e-3, atol=1e-6)
    expected = [theirs["indices"][name][0] for name in INDICES.values()]
    assert_allclose(fit.fit_indices[list(INDICES)], expected, rtol=1e-3, atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(("seed", "gaps", "group"), [(0, 0.0, None), (1, 0.08, "site")])
def test_least_squares_is_lavaans(seed, gaps, group):
    rows = survey(900, seed, gaps)
    texts = [MODELS["outcomes"]] if group else list(MODELS.values())
    for text, theirs in zip(texts, by_lavaan(rows, texts, group)):
        fit, groups = model(text, group=group).fit_wls(rows), ("a", "b") if group else ("",)
        assert_same_fit(fit, theirs, groups)
        indices = fit.modification_indices().assign(**{} if group else {"group": ""})
        both = beside(indices, theirs["mi"], groups)
        assert len(both) > 3
        assert_allclose(both["mi"], both["mi_r"], rtol=5e-3, atol=5e-3)


@pytest.mark.long
def test_a_response_that_mediates_is_lavaans():
    """On lavaan's other scale, since its default gives such an item no variance of 1."""
    rows = survey(900, 2)
    (theirs,) = by_lavaan(rows, [CHAIN], scale="theta")
    fit = model(CHAIN).fit_wls(rows)
    both = beside(fit.parameter_table(), theirs["table"]).drop(index=["age", "treated"], level=0)
    assert_allclose(both["standardized"], both["est.std"], atol=1e-3, rtol=1e-3)
    assert_allclose(both["standardized_se"], both["se.y"], rtol=5e-3, atol=1e-6)
    assert fit.fit_indices["chisq_scaled"] == pytest.approx(
        theirs["indices"]["chisq.scaled"][0], 1e-4
    )
    assert fit.r_squared["y5"] == pytest.approx(1 - both.loc["y5", "~~", "y5", ""]["est.std"], 1e-3)


@pytest.mark.long
def test_groups_that_share_thresholds_and_their_difference_test_are_lavaans():
    rows, items = survey(1200, 3), {"y1": 3, "y2": 2, "y4": 3, "y5": 2}
    syntax = "f =~ y1 + y2 + y4 + y5; f ~ age + treated; y2 ~ age"
    shared = ["f =~ y1 + " + " + ".join(f"c(l{y}, l{y})*{y}" for y in list(items)[1:])]
    shared += ["f ~ age + treated", "y2 ~ age", *(f"{y} ~*~ c(1, NA)*{y}" for y in items)]
    shared += [f"{y} | c({y}{c}, {y}{c})*t{c + 1}" for y in items for c in range(items[y])]
    origins = ["f ~ c(0, NA)*1"], [f"{y} ~ c(0, NA)*1" for y in items]
    theirs = by_lavaan(rows, ["\n".join(shared + own) for own in origins], "site", nested=True)
    fits = [model(syntax, group="site", equal=SHARED["equal"][:k]).fit_wls(rows) for k in (3, 2)]
    for fit, expected in zip(fits, theirs):
        assert_same_fit(fit, expected, ("a", "b"))
    found = lt.likelihood_ratio_test(*fits).chisq
    assert found == pytest.approx(theirs[0]["difference"][0], rel=0.02)
    ladder = lt.invariance(model(syntax), rows, "site").table
    assert ladder.loc["scalar", "chisq_diff"] == pytest.approx(found, rel=1e-4)


@pytest.fixture(scope="module")
def rows():
    return survey(300, 4, gaps=0.1)


@pytest.mark.slow(but=["y1 ~ age; y2 ~ y1 + treated; u ~ y1 + y2"])
@pytest.mark.parametrize(
    "syntax", [MODELS["direct"], MODELS["probit"], "y1 ~ age; y2 ~ y1 + treated; u ~ y1 + y2"]
)
def test_densities_and_the_maximum_are_the_dense_ones(rows, syntax):
    fit = model(syntax).fit_ml(rows)
    dense, scores = Dense(fit), fit.score_samples(rows)
    assert_allclose(scores[:25], [dense.log_density(x) for _, x in rows[:25].iterrows()], atol=5e-4)
    items = [dense.names.index(y) for y in dense.cuts]
    assert_allclose(dense.covariance[items, items], 1)
    assert fit.converged and fit.log_likelihood == pytest.approx(scores.sum(), abs=0.01)
    assert fit.log_likelihood > model(syntax).fit_wls(rows).score_samples(rows).sum()


def test_a_probit_regression_is_the_textbook_one(rows):
    design, codes = rows[["age", "treated"]].to_numpy(), rows["y1"].to_numpy(int)

    def logs(point):
        edges, fitted = np.r_[-np.inf, point[2:], np.inf], design @ point[:2]
        return np.log(np.diff(special.ndtr(edges[[codes, codes + 1]] - fitted), axis=0)[0])

    start = [0.01, 0.1, -1, 0.1, 1]
    best = optimize.fmin(lambda x: -logs(x).mean(), start, xtol=1e-7, maxiter=9_999, disp=False)
    scores = optimize.approx_fprime(best, logs)
    errors = np.linalg.inv(scores.T @ scores).diagonal() ** 0.5
    for method in ("fit_ml", "fit_wls"):
        fit = getattr(model("y1 ~ age + treated"), method)(rows)
        table = fit.parameter_table().query("free")
        assert_allclose(table["estimate"], best, atol=1e-4)
        assert_allclose(table["se"], errors, rtol=3e-3)
    edges = np.r_[-np.inf, best[2:], np.inf] - (design @ best[:2])[:, None]
    likeliest = np.diff(stats.norm.cdf(edges)).argmax(axis=1)
    assert (fit.predict(rows[["age", "treated"]])["y1"] == likeliest).all()


def test_scores_and_new_rows_follow_the_predictors(rows):
    fit = model(MIMIC + "; y2 ~ age").fit_wls(rows)
    value = fit.parameter_table().set_index(["lhs", "op", "rhs"])["estimate"].sort_index()
    some, z = rows[:20], np.linspace(-7, 7, 281)
    f = (some[["age", "treated"]] @ value["f", "~"]).to_numpy()[:, None]
    f, weights = f + z * value["f", "~~", "f"] ** 0.5, np.tile(stats.norm.pdf(z), (20, 1))
    for y in ITEMS[:4]:
        fitted = value["f", "=~", y] * f + value.get((y, "~", "age"), 0) * some[["age"]].to_numpy()
        edges, codes = np.r_[-np.inf, value[y, "|"], np.inf], some[y].fillna(0).to_numpy(int)
        ends = (edges[[codes, codes + 1]][..., None] - fitted) / value[y, "~~", y] ** 0.5
        weights *= np.where(some[[y]].isna(), 1, np.diff(stats.norm.cdf(ends), axis=0)[0])
    means = np.average(f, 1, weights)
    assert_allclose(fit.transform(some)["f"], means, atol=1e-5)
    variances = np.average((f - means[:, None]) ** 2, 1, weights)
    assert_allclose(fit.latent(some).covariance.ravel(), variances, atol=1e-5)
    again = model(MIMIC + "; y2 ~ age").fit_wls(fit.sample(4000)).parameter_table().query("free")
    expected = fit.parameter_table().query("free")["estimate"]
    assert ((again["estimate"] - expected).abs() < 4 * again["se"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit_wls", "fit_ml"])
def test_weights_are_counts_and_effects_ignore_a_predictors_origin_and_unit(rows, method):
    fit, counts = getattr(model("y1 ~ age; y3 ~ y1 + treated; u ~ y3"), method), 1 + rows.index % 3
    plain = fit(rows.loc[rows.index.repeat(counts)]).parameter_table()
    moved = fit(rows.assign(age=(rows["age"] + 2e4) / 10), weights=counts).parameter_table()
    for name in ("standardized", "standardized_se"):
        assert_allclose(*(x.query("op == '~'")[name] for x in (plain, moved)), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit_wls", "fit_ml"])
def test_an_exploratory_factor_is_the_stated_one_with_every_direct_effect(rows, method):
    rows, columns = rows.drop(columns=["site", "y5"]), "y1 + y2 + y3 + y4 + u"
    models = (
        lt.FactorAnalysis(1, ordinal=ITEMS[:4], predictors=["age", "treated"]),
        model(f"f =~ {columns}; {columns} ~ age + treated", scale_by="variance"),
    )
    found, stated = (getattr(own, method)(rows) for own in models)
    for name in ("loadings", "coefficients", "thresholds", "fit_indices"):
        assert_allclose(getattr(found, name), getattr(stated, name), rtol=1e-3, atol=1e-5)
    errors = (fit.parameter_table().query("op == '|'")["se"] for fit in (found, stated))
    assert_allclose(*errors, rtol=2e-3)
    assert_allclose(found.score_samples(rows), stated.score_samples(rows), atol=1e-3)


@pytest.mark.slow(but=["equal0"])
@pytest.mark.parametrize("equal", [[], ["thresholds", "loadings"], SHARED["equal"]])
def test_the_jacobian_of_mediators_in_groups_is_that_of_differences(rows, equal):
    syntax = CHAIN.replace("f ~ age", "f ~ c(a, b)*age") + "; y2 ~ c(d, e)*treated; d == 9*a*b"
    fit = model(syntax, group="site", equal=equal).fit_wls(rows)
    statistics, (paths, point, _) = fit._least_squares.statistics, fit._path_point
    scale, free = UnitScale(paths), free_places(fit._path_point)
    centre = (scale.centring @ point)[free]

    def implied(point):
        own, thresholds = np.split(point, [len(scale.kept)])
        return statistics.implied(statistics.moments(paths, scale.full(own)), thresholds)

    assert_allclose(implied(centre), fit._least_squares.implied(fit._path_point)[1], atol=1e-9)
    steps = 1e-6 * np.eye(len(free))
    expected = np.array([implied(centre + h) - implied(centre - h) for h in steps]) / 2e-6
    for group, (places, values) in enumerate(statistics.jacobian(fit._path_point)):
        assert_allclose(values, expected[places, group], 1e-5, 1e-6)
        assert np.abs(np.delete(expected[:, group], places, 0)).max() < 1e-6


def test_a_stream_gives_the_fit_of_its_table(rows):
    fits = [model(MODELS["direct"]).fit_wls(x) for x in (rows, [rows[:100], rows[100:]])]
    assert_allclose(*(fit.parameter_table()[["estimate", "se"]] for fit in fits), 1e-6, 1e-8)


def test_only_modelled_columns_are_items(rows):
    grade = pd.cut(rows["age"], [0, 35, 45, 200], labels=["young", "middle", "old"])
    rows, syntax = rows.assign(age=grade, treated=rows["treated"] > 0), MIMIC
    fit = lt.FactorAnalysis(syntax=syntax, ordinal=True).fit_wls(rows)
    assert list(fit.categories) == ITEMS[:4]
    assert list(fit.coefficients) == ["age[middle]", "age[old]", "treated"]
    with pytest.raises(ValueError, match=r"'age' is in ordinal=, but it only predicts.*as numbers"):
        lt.FactorAnalysis(syntax=syntax, ordinal=[*ITEMS[:4], "age"]).fit_wls(rows)


def test_answers_that_a_predictor_separates_are_named(rows):
    rows = rows.assign(y3=rows["y3"].mask(rows["treated"] > 0, 1.0))
    with pytest.raises(DataError, match=r"slopes of column 'y3' have no finite estimate.*fit_mcmc"):
        model(MIMIC).fit_wls(rows)
    (found,) = [x for x in model(MIMIC).fit_ml(rows).findings if x.code == "separated_answers"]
    assert list(found.subjects) == ["y3"]


def test_a_covariance_that_the_priors_cannot_keep_valid_is_refused(rows):
    with pytest.raises(ValueError, match="between item 'y2' and one of its causes"):
        model("y1 ~ age; y2 ~ 0.3*y1 + treated; y1 ~~ y2").fit_mcmc(rows)


@pytest.mark.calibration
def test_the_sweep_draws_what_nuts_does(rows):
    draws, mediated = [], model("y2 ~ age; y3 ~ y2 + treated")
    for sampler in ("hmc", "nuts"):
        post = mediated.fit_mcmc(rows[:64], sampler, 2, 700, num_warmup=150, thin=1)
        own = [post.draws[name].to_numpy() for name in ("parameters", "thresholds")]
        own = np.concatenate([x.reshape(2, 700, -1) for x in own], axis=-1)
        draws.append(own[..., own.std(axis=(0, 1)) > 1e-9])
    assert_same_law(*draws)


@pytest.mark.parametrize(
    ("syntax", "options"),
    [
        pytest.param(CHAIN, {}, marks=pytest.mark.long),
        pytest.param(MIMIC, SHARED, marks=pytest.mark.calibration),
    ],
)
def test_a_posterior_is_near_the_maximum_though_a_predictor_is_a_year(syntax, options):
    rows = survey(500, 5, gaps=0.05)
    rows["age"] += 2000
    post = model(syntax, **options).fit_mcmc(rows, num_samples=150, thin=2).extend(20)
    found = post.parameter_table().query("free and op != '~~'")
    expected = model(syntax, **options).fit_ml(rows).parameter_table().loc[found.index]
    assert ((found["estimate"] - expected["estimate"]).abs() < 0.6 * expected["se"]).all()
    assert_allclose(found["se"], expected["se"], rtol=0.3)
