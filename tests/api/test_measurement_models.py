"""Models given by syntax, groups and their tests, by maximum likelihood: answers and refusals."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import latentia as lt
from latentia.views import view_of
from tests.dense.factor import HS_FACTORS
from tests.fitted import THREE

QUIET = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
LINKED = f"{THREE}; x7 ~~ x8"


def fitted(syntax, data, fit=None, **model):
    return lt.FactorAnalysis(syntax=syntax, **model).fit_ml(data, **fit or {})


def numbers(fit):
    return fit.parameter_table().select_dtypes("float").drop(columns=["z", "pvalue"])


def exact_rows(covariance, n=200):
    rows = np.random.default_rng(0).normal(size=(n, len(covariance)))
    white = np.linalg.qr(rows - rows.mean(axis=0))[0] * n**0.5
    return pd.DataFrame(white @ np.linalg.cholesky(covariance).T).add_prefix("y")


@pytest.fixture(scope="module")
def schools(hs):
    return hs.reset_index(drop=True).assign(
        school=np.repeat(["Pasteur", "Grant-White"], [156, 145])
    )


@pytest.mark.slow
def test_factors_are_the_same_model_as_their_syntax(hs):
    listed = lt.FactorAnalysis(factors=HS_FACTORS)
    typed = lt.FactorAnalysis(syntax=THREE, scale_by="variance")
    assert_allclose(numbers(listed.fit_ml(hs)), numbers(typed.fit_ml(hs)), atol=1e-9)
    assert typed.fit_mcmc(hs).sampler == "gibbs"


def test_a_marker_gives_lavaans_printed_tutorial_and_the_same_standardised_fit(hs):
    marked, plain = fitted(THREE, hs), fitted(THREE, hs, scale_by="variance")
    table = marked.parameter_table()
    assert_allclose(table["estimate"][:3], [1, 0.554, 0.729], atol=1e-3)
    assert_allclose(table["se"][:3], [0, 0.100, 0.109], atol=1e-3)
    assert_allclose(numbers(marked).iloc[:, 4:], numbers(plain).iloc[:, 4:], atol=1e-5)
    assert_allclose(marked.standardized_loadings, plain.standardized_loadings, atol=1e-5)
    assert "scale_by='marker'" in repr(marked) and "scale_by='variance'" in repr(plain)


@pytest.mark.parametrize(
    ("typed", "same", "by_variance"),
    [("1*x4", "x4", 25), ("k*x4", "x4", 24), ("NA*x4 + 1*x5", "x5 + x4", 25)],
)
def test_a_scale_that_the_text_sets_is_not_set_again_unless_asked(hs, typed, same, by_variance):
    old = "x4 + x5" if "x5" in typed else "x4"
    found, wanted = (fitted(THREE.replace(old, own), hs) for own in (typed, same))
    assert found.fit_indices["df"] == 24
    assert_allclose(found.covariance.loc[hs.columns, hs.columns], wanted.covariance, atol=1e-5)
    both = fitted(THREE.replace(old, typed), hs, scale_by="variance")
    assert both.fit_indices["df"] == by_variance


@pytest.mark.slow
@pytest.mark.parametrize(("tails", "df"), [("normal", None), ("student", 5)])
def test_gaps_and_weights_reach_the_optimum_of_a_dense_likelihood(gappy, tails, df):
    rows, weights = gappy[["x4", "x5", "x6", "x1"]][:120], 1 + np.arange(120) % 3
    syntax = "f =~ x4 + x5 + x6 + x1; x5 ~~ x1"
    fit = fitted(syntax, rows, {"weights": weights}, scale_by="variance", tails=tails, tail_df=df)
    patterns = rows.notna().groupby(list(rows.notna().T.to_numpy())).indices

    def height(point):
        covariance = np.outer(point[:4], point[:4]) + np.diag(point[5:9])
        covariance[[1, 3], [3, 1]] += point[4]
        total = 0
        for seen, own in patterns.items():
            j = np.flatnonzero(seen)
            moments = point[9:][j], covariance[np.ix_(j, j)]
            law = stats.multivariate_t(*moments, df=df or np.inf)
            total += weights[own] @ np.atleast_1d(law.logpdf(rows.to_numpy()[np.ix_(own, j)]))
        return total

    table = fit.parameter_table().query("free")
    point = table["estimate"].to_numpy()
    assert height(point) == pytest.approx(fit.log_likelihood)
    assert fit.score_samples(rows) @ weights == pytest.approx(fit.log_likelihood)
    assert np.abs(optimize.approx_fprime(point, height, 1e-7)).max() < 1e-3
    hessian = optimize.approx_fprime(point, lambda x: optimize.approx_fprime(x, height, 1e-5), 1e-5)
    assert_allclose(table["se"], np.sqrt(np.linalg.inv(-hessian).diagonal()), rtol=5e-3)


def test_counts_repeat_rows_and_sampling_weights_do_not(hs):
    counts = 1 + np.arange(len(hs)) % 3
    repeated = fitted(LINKED, hs.loc[hs.index.repeat(counts)], {"robust": True})
    counted = fitted(LINKED, hs, {"weights": counts, "robust": True})
    assert_allclose(numbers(counted), numbers(repeated), atol=1e-6)
    assert_allclose(counted.fit_indices, repeated.fit_indices, rtol=1e-6)
    sampled = fitted(LINKED, hs.assign(w=counts * 1e3), {"sampling_weights": "w"})
    assert_allclose(numbers(sampled)["estimate"], numbers(counted)["estimate"], atol=1e-6)
    assert sampled.n_obs == len(hs) and "with sampling weights" in repr(sampled)
    assert (numbers(sampled)["se"] >= 1.3 * numbers(counted)["se"]).all()


def test_moments_and_streams_give_the_fit_of_the_rows(hs):
    wanted = numbers(fitted(LINKED, hs))
    for data in (lt.Moments.from_covariance(hs.cov(ddof=0), len(hs)), iter([hs[:99], hs[99:]])):
        assert_allclose(numbers(fitted(LINKED, data)), wanted, atol=1e-6)


@pytest.mark.slow
@QUIET
def test_units_change_no_standardised_number(schools):
    model = lt.FactorAnalysis(syntax=LINKED, group="school", equal=["loadings", "intercepts"])
    other = schools.assign(x1=schools["x1"] * 1e6, x5=schools["x5"] * 1e-6, x8=schools["x8"] + 1e7)
    one, two = (model.fit_ml(rows, robust=True) for rows in (schools, other))
    assert_allclose(one.fit_indices[:-8], two.fit_indices[:-8], rtol=1e-5)
    tables = [fit.parameter_table().query("op != '~1'") for fit in (one, two)]
    assert_allclose(*(table[["standardized", "standardized_se"]] for table in tables), atol=1e-4)


def test_factors_given_a_row_follow_the_general_rule_of_conditioning(hs, second_order):
    table = second_order.parameter_table()
    names = [*hs.columns, *second_order.loadings.columns]
    effects, residuals = (pd.DataFrame(0.0, names, names) for _ in range(2))
    for row in table.itertuples():
        if row.op == "=~":
            effects.loc[row.rhs, row.lhs] = row.estimate
        else:
            residuals.loc[row.lhs, row.rhs] = residuals.loc[row.rhs, row.lhs] = row.estimate
    reach, seen = np.linalg.inv(np.eye(13) - effects), [0, 2, 3, 4, 8]
    row = hs[:1].where(np.isin(np.arange(9), seen)[None])
    joint = np.pad(hs.mean(), (0, 4)), reach @ residuals.to_numpy() @ reach.T
    wanted, found = lt.models.condition(*joint, seen, hs.iloc[0, seen]), second_order.latent(row)
    assert_allclose(found.mean.iloc[0], wanted.mean[-4:], atol=1e-6)
    assert_allclose(found.covariance[0], wanted.covariance[-4:, -4:], atol=1e-6)
    assert_allclose(second_order.impute(row).iloc[0, [1, 5, 6, 7]], wanted.mean[:4], atol=1e-6)


def test_a_modification_index_foretells_the_refit():
    loadings = np.linspace(0.8, 0.5, 5)
    covariance = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    covariance[[1, 3], [3, 1]] += 0.003
    rows, syntax = exact_rows(covariance), "f =~ y0 + y1 + y2 + y3 + y4"
    small, large = fitted(syntax, rows), fitted(f"{syntax}; y1 ~~ y3", rows)
    explored = lt.FactorAnalysis(1).fit_ml(rows)
    test = lt.likelihood_ratio_test(small, large)
    assert (test.df, test.pvalue) == (1, pytest.approx(stats.chi2.sf(test.chisq, 1)))
    for fit in (small, explored):
        found = fit.modification_indices()
        assert len(found) == 10 and list(found.iloc[0, :3]) == ["y1", "~~", "y3"]
        assert_allclose(list(found.iloc[0, 4:]), [test.chisq, 0.003], rtol=0.02)


@pytest.mark.slow(but=["PPCA-2-varimax-options5"])
@QUIET
@pytest.mark.parametrize(
    ("family", "q", "rotation", "options"),
    [
        (lt.FactorAnalysis, 1, "none", {}),
        (lt.FactorAnalysis, 2, "none", {}),
        (lt.FactorAnalysis, 2, "promax", {}),
        (lt.FactorAnalysis, 2, "geomin", {"delta": 0.1, "normalize": True}),
        (
            lt.FactorAnalysis,
            2,
            "target",
            {"target": np.kron([[np.nan, 0], [0, np.nan]], [[1]] * 3)},
        ),
        (lt.PPCA, 2, "varimax", {}),
    ],
)
def test_errors_of_rotated_loadings_follow_from_refitting(hs, family, q, rotation, options):
    """The delta method around the whole fit, with the sampling covariance of S."""

    def fit(covariance):
        matrix = lt.Moments.from_covariance(covariance, 300)
        return family(q).fit_ml(matrix).rotate(rotation, **options)

    def estimates(covariance):
        own = fit(covariance)
        parts = own.loadings.T, own.standardized_loadings.T, own.factor_correlations.iloc[0, -1]
        return np.concatenate([np.ravel(part) for part in parts])

    true, slopes = fit(hs.iloc[:, :6].cov()).covariance.to_numpy(), []
    i, j = np.triu_indices(6)
    for a, b in zip(i, j):
        step = np.zeros((6, 6))
        step[a, b] = step[b, a] = 1e-3
        slopes.append((estimates(true + step) - estimates(true - step)) / 2e-3)
    sampling = (true[i][:, i] * true[j][:, j] + true[i][:, j] * true[j][:, i]) / 300
    wanted = np.sqrt(np.einsum("ak,ab,bk->k", slopes, sampling, slopes))
    table = fit(true).parameter_table()
    loadings, among = table.query("op == '=~'"), table.query(f"lhs == 'F1' and rhs == 'F{q}'")
    found = np.concatenate([loadings["se"], loadings["standardized_se"], among["se"]])
    assert_allclose(found, wanted, atol=1e-4)
    lower, upper = view_of(fit(true)).loadings.intervals.ends(0.95, True)
    assert_allclose((upper - lower).T.ravel() / 2, 1.96 * wanted[6 * q : -1], atol=1e-3)


def test_one_exploratory_factor_has_the_robust_answers_of_its_syntax(gappy):
    rows, weights = gappy[["x1", "x4", "x5", "x6"]], np.linspace(1, 4, len(gappy))
    explored = lt.FactorAnalysis(1).fit_ml(rows, sampling_weights=weights)
    stated = fitted(
        "F1 =~ x1 + x4 + x5 + x6", rows, {"sampling_weights": weights}, scale_by="variance"
    )
    assert_allclose(numbers(explored), numbers(stated), atol=1e-4)
    assert_allclose(explored.fit_indices[-8:], stated.fit_indices[-8:], rtol=1e-4)


def test_groups_with_nothing_equal_are_separate_fits(schools):
    fit = fitted(LINKED, schools, group="school")
    scores, shuffled = fit.transform(schools), schools.sample(frac=1, random_state=0)
    assert_allclose(fit.transform(shuffled), scores.loc[shuffled.index])
    total = 0
    for label, rows in schools.groupby("school"):
        alone = fitted(LINKED, rows)
        total += alone.log_likelihood
        assert_allclose(fit.groups[label].covariance, alone.covariance, atol=1e-5)
        assert_allclose(scores.loc[rows.index], alone.transform(rows), atol=1e-4)
    assert fit.log_likelihood == pytest.approx(total) == fit.score_samples(schools).sum()
    assert set(fit.sample(40)["school"]) == {"Pasteur", "Grant-White"}


@QUIET
def test_grouped_fits_can_be_compared_and_cross_validated(schools):
    models = {
        name: lt.FactorAnalysis(syntax=THREE, group="school", equal=equal)
        for name, equal in {"metric": ["loadings"], "scalar": ["loadings", "intercepts"]}.items()
    }
    fits = {name: model.fit_ml(schools) for name, model in models.items()}
    assert lt.compare(fits).index[0] == min(fits, key=lambda name: fits[name].bic)
    train, test = np.arange(1, 301)[::-1][::2], np.arange(1, 300, 2)
    found = models["scalar"].cross_validate(schools, folds=[(train, test)])
    wanted = models["scalar"].fit_ml(schools.iloc[train]).score_samples(schools.iloc[test])
    assert found.elpd == pytest.approx(wanted.sum(), abs=1e-3)


@pytest.mark.slow
def test_the_ladder_finds_the_item_that_is_biased():
    rng = np.random.default_rng(0)
    codes = np.arange(900) % 3
    values = rng.normal(size=(900, 1)) + 0.5 * codes[:, None] + 0.7 * rng.normal(size=(900, 5))
    values[:, 2] += 0.5 * (codes == 1)
    rows, model = pd.DataFrame(values).add_prefix("y").assign(g=codes), "f =~ y0+y1+y2+y3+y4"
    found = lt.invariance(lt.FactorAnalysis(syntax=model), rows, "g", robust=True)
    assert found.table.loc["scalar", "strained"] == "y2 ~ 1" and "are scaled" in repr(found)
    assert list(found.table["pvalue_diff"] < 0.001) == [False, False, True, False]
    partial = lt.invariance(lt.FactorAnalysis(syntax=model), rows, "g", free="y2 ~ 1")
    means = partial.fits["scalar"].parameter_table().query("lhs == 'f' and op == '~1'")
    assert (abs(means["estimate"] - [0, 0.5, 1]) <= 3 * means["se"]).all()
    assert list(partial.table["df_diff"][1:]) == [8, 6, 10]


@pytest.mark.slow
@QUIET
def test_a_label_that_only_names_a_parameter_changes_no_step(schools):
    named = THREE.replace("x1", "m*x1").replace("x2", "a*x2").replace("x9", "b*x9")
    more = "; x3 ~ i*1; x4 ~~ v*x4; x7 ~~ r*x8; speed ~~ s*speed"
    found, wanted = (
        lt.invariance(lt.FactorAnalysis(syntax=text), schools, "school", free="speed =~ x9").table
        for text in (named + more, LINKED)
    )
    assert_allclose(found[["chisq", "df"]], wanted[["chisq", "df"]], atol=1e-4)


@QUIET
def test_a_label_holds_within_groups_until_its_step_holds_it_across_them(schools):
    tied = THREE.replace("x5", "a*x5").replace("x6", "a*x6")
    table = lt.invariance(lt.FactorAnalysis(syntax=tied), schools, "school").table
    apart = [fitted(tied, rows).fit_indices["chisq"] for _, rows in schools.groupby("school")]
    assert table.loc["configural", "chisq"] == pytest.approx(sum(apart), abs=1e-4)
    assert list(table["df"]) == [50, 55, 61, 70]
    with pytest.raises(ValueError, match="'textual =~ x5' has a label for each group"):
        lt.invariance(lt.FactorAnalysis(syntax=tied.replace("a*", "c(a, a)*")), schools, "school")


def test_sampling_weights_are_scaled_within_each_group(schools):
    weights = 1.0 + np.arange(len(schools)) % 4
    uneven = weights * np.where(schools["school"] == "Pasteur", 50, 1)
    found, wanted = (
        fitted(THREE, schools, {"sampling_weights": own}, group="school", equal="loadings")
        for own in (uneven, weights)
    )
    assert_allclose(numbers(found), numbers(wanted), atol=1e-5)
    assert [own.n_obs for own in found.groups.values()] == pytest.approx([156, 145])


def test_a_column_whose_name_holds_a_line_break(hs):
    fit = fitted(THREE.replace("x2", "`cubes\n(sum)`"), hs.rename(columns={"x2": "cubes\n(sum)"}))
    assert fit.fit_indices["chisq"] == pytest.approx(85.306, abs=1e-3)


@pytest.mark.parametrize(
    ("syntax", "words"),
    [
        ("f =~ x1 + x2\nf =~ X3", "Line 2 .* no column 'X3'.*Did you mean 'x3'"),
        ("f =~ x1 + x2 x3", "Put \\+ between"),
        ("f =~ x1:x3", "Line 1 .* a:b is a product"),
        ("x9 =~ x1 + x2 + x3", "Line 1 .* factor 'x9' is named as a column"),
        ("f =~ x1 + x2", "not identified.*factor 'f'.*'x2'"),
        (f"{THREE}; g =~ x1+x2+x3+x4+x5+x6+x7+x8+x9", "not identified"),
        ("f =~ x1 + x2 + x3; x1 ~~ x2", "not identified.*'x1 ~~ x2'"),
        (f"{THREE}; visual ~~ 1*visual + 2*speed; speed ~~ 1*speed", "make no covariance matrix"),
        ("f =~ c(1, 2)*x1 + x2 + x3", "Line 1 .* 2 entries, and there is 1 group"),
    ],
)
def test_a_model_that_these_data_cannot_take_is_refused(hs, syntax, words):
    with pytest.raises(ValueError, match=words):
        fitted(syntax, hs)


@pytest.mark.slow
@QUIET
def test_a_posterior_of_an_unidentified_model_fails_that_verdict(hs):
    post = lt.FactorAnalysis(syntax="f =~ x1 + x2 + x3; x1 ~~ x2").fit_mcmc(hs, num_samples=50)
    assert not post.diagnose().identified and "x1 ~~ x2" in " ".join(post.diagnose().reasons)


@pytest.mark.slow
@QUIET
@pytest.mark.parametrize("scale_by", ["variance", "marker"])
def test_an_improper_solution_is_named_and_has_no_standard_error(scale_by):
    heywood = exact_rows([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]])
    crossed = exact_rows(np.kron([[0.4, 0.5], [0.5, 0.4]], np.ones((2, 2))) + 0.6 * np.eye(4))
    for rows, syntax, stuck, word in [
        (heywood, "f =~ y0 + y1 + y2", ["y0", "~~", "y0"], "'y0'"),
        (crossed, "f =~ y0 + y1; g =~ y2 + y3", ["f", "~~", "g"], "'f', 'g'"),
    ]:
        fit = fitted(syntax, rows, scale_by=scale_by)
        table = fit.parameter_table()
        (row,) = table[table["se"].isna()].itertuples(index=False)
        assert list(row[:3]) == stuck and np.isnan([row.z, row.pvalue]).all()
        assert row.standardized == pytest.approx(1.0 * (stuck[0] == "f"), abs=1e-4)
        assert fit.converged and word in " ".join(fit.warnings)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.assign(school="one"), "has 1: 'one'"),
        (lambda x: x[:159], "Group 'Grant-White': It has 3 rows"),
        (lambda x: x.assign(school=x["school"].mask(x.index == x.index[4])), "has no label"),
        (lambda x: x.assign(school=["", *x["school"][1:]]), "has no label"),
        (
            lambda x: x.assign(school=["pasteur ", *x["school"][1:]]),
            "'pasteur ', 'Pasteur' .* differ",
        ),
        (
            lambda x: x.assign(x2=x["x2"].mask(x["school"] == "Pasteur", 1)),
            "'Pasteur': Column 'x2'",
        ),
        (
            lambda x: x.assign(x2=x["x2"].mask(x["school"] == "Pasteur")),
            "'Pasteur': No value .*'x2'",
        ),
        (lambda x: x.drop(columns="school"), "'school'"),
        (lambda x: lt.Moments.from_data(x.iloc[:, :9]), "group needs the rows"),
    ],
)
def test_faulty_groups_are_refused_by_name(schools, change, words):
    with pytest.raises(lt.DataError, match=words):
        fitted(THREE, change(schools), group="school")


def test_a_new_row_of_an_unseen_group_is_refused(hs, halves):
    with pytest.raises(lt.DataError, match="unseen label 'third'"):
        halves.transform(hs.assign(half="third"))


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ({"equal": ["loadings"]}, {}, "equal needs group"),
        ({"group": "school", "equal": ["slopes"]}, {}, "equal must be one of"),
        ({"group": "school", "equal": "loadings", "free": "x3 ~ 1"}, {}, "free names 'x3 ~ 1'"),
        ({"tails": "student"}, {"robust": True}, "with Student rows"),
        ({}, {"weights": "x1", "sampling_weights": "x2"}, "but not both"),
        ({}, {"method": "em"}, "method='em' for"),
    ],
)
def test_options_that_do_not_go_together_are_refused(schools, model, options, words):
    with pytest.raises(ValueError, match=words):
        fitted(LINKED, schools, options, **model)


def test_fits_that_cannot_be_nested_are_not_tested(hs):
    small, large = fitted(THREE, hs), fitted(LINKED, hs)
    for first, second, words in [
        (fitted(THREE, hs[1:]), large, "rows|data"),
        (fitted(f"{THREE}; x3 ~~ x5", hs), large, "equal degrees of freedom"),
        (large, small, "Pass the smaller first"),
        (large, fitted(f"{THREE}; x3 ~~ x5; x1 ~~ x4", hs), "larger model fits worse"),
        (small, fitted(LINKED, hs, {"robust": True}), "differ in 'robust'"),
    ]:
        with pytest.raises(ValueError, match=words):
            lt.likelihood_ratio_test(first, second)


@pytest.mark.slow
def test_a_whole_study_by_maximum_likelihood_loads_no_jax():
    program = f"""
import sys, latentia as lt
rows = lt.load_example("holzinger_swineford").assign(g=[0, 1] * 150 + [0])
fit = lt.invariance(lt.FactorAnalysis(syntax="{LINKED}"), rows, "g", robust=True).fits["scalar"]
repr(fit), fit.modification_indices(), fit.reliability(), fit.transform(rows)
lt.FactorAnalysis(2).fit_ml(rows.iloc[:, :6]).parameter_table()
assert "jax" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_groups_may_be_in_the_index_where_read_table_puts_them(hs, schools):
    fit, wanted = (fitted(THREE, rows, group="school") for rows in (hs, schools))
    assert fit.loadings.equals(wanted.loadings)
    assert fit.loadings.loc["Pasteur"].equals(fit.groups["Pasteur"].loadings)
    assert_allclose(fit.transform(hs), wanted.transform(schools))
    assert fit.impute(hs).equals(hs)


def test_no_factors_have_the_errors_of_independent_variances(hs):
    table = lt.FactorAnalysis(0).fit_ml(hs).parameter_table()
    assert_allclose(table["se"], hs.var(ddof=0) * np.sqrt(2 / len(hs)))
