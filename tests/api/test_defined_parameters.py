"""Defined parameters, `equal()`, growth and orthogonal models, and the table's tests."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from tests.api.test_against_lavaan import keyed
from tests.api.test_combinations import ROWS, table
from tests.api.test_paths_reference import by_name
from tests.fitted import THREE
from tests.rscript import run_r

MEDIATION = f"""{THREE}
textual ~ a*visual; speed ~ b*textual + c*visual
indirect := a*b
total := c + indirect
contrast := a - b"""
GROWTH = "i =~ 1*t0 + 1*t1 + 1*t2 + 1*t3; s =~ 0*t0 + 1*t1 + 2*t2 + 3*t3"


@pytest.fixture(scope="module")
def mediation(hs):
    return lt.FactorAnalysis(syntax=MEDIATION).fit_ml(hs)


@pytest.fixture(scope="module")
def waves():
    rng = np.random.default_rng(0)
    level, slope = rng.multivariate_normal([10, 1.5], [[2, 0.3], [0.3, 0.4]], 300).T[..., None]
    rows = level + slope * np.arange(4) + rng.normal(size=(300, 4))
    return pd.DataFrame(rows, columns=["t0", "t1", "t2", "t3"])


def labelled(fit):
    return fit.parameter_table().query("label != ''").drop_duplicates("label").set_index("label")


def test_a_product_has_sobels_error_with_the_covariance(mediation):
    rows = labelled(mediation)
    a, b, indirect = (rows.loc[name] for name in ("a", "b", "indirect"))
    assert (indirect.op, indirect.rhs, indirect.free) == (":=", "a*b", False)
    assert indirect.estimate == pytest.approx(a.estimate * b.estimate)
    assert indirect.standardized == pytest.approx(a.standardized * b.standardized)
    assert rows.estimate["total"] == pytest.approx(rows.estimate["c"] + indirect.estimate)
    twice_covariance = a.se**2 + b.se**2 - rows.se["contrast"] ** 2
    variance = (a.estimate * b.se) ** 2 + (b.estimate * a.se) ** 2
    assert indirect.se**2 == pytest.approx(variance + indirect.estimate * twice_covariance)


def test_tests_and_standardised_intervals_are_walds(mediation):
    rows = mediation.parameter_table(0.8)
    assert rows.loc[rows.se == 0, ["z", "pvalue"]].isna().all(axis=None)
    rows = rows[rows.se > 0]
    assert_allclose(rows.pvalue, stats.chi2.sf((rows.estimate / rows.se) ** 2, 1))
    ends = stats.norm.interval(0.8, rows.standardized, rows.standardized_se + 1e-300)
    assert_allclose(rows[["standardized_lower", "standardized_upper"]].T, ends)


def test_r_squared_is_that_of_the_regression(mediation, ml, halves):
    correlations = mediation.factor_correlations.to_numpy()
    shares = mediation.r_squared
    assert list(shares.index[9:]) == ["textual", "speed"]
    assert_allclose(
        shares[9:], [correlations[0, 1] ** 2, 1 - 1 / np.linalg.inv(correlations)[2, 2]]
    )
    for fit in ml, halves:
        assert fit.r_squared.index.equals(fit.communalities.index)
        assert_allclose(fit.r_squared, fit.communalities, atol=1e-7)


@pytest.mark.slow
def test_it_is_printed_saved_and_reported(mediation, tmp_path):
    text = repr(mediation)
    assert "indirect := a*b" in text and "R squared" in text
    mediation.save(tmp_path / "fit.nc")
    assert lt.load(tmp_path / "fit.nc").parameter_table().equals(mediation.parameter_table())
    mediation.report(tmp_path / "fit.html")
    assert "were given errors by the delta method" in (tmp_path / "fit.html").read_text("utf-8")


def test_no_p_value_prints_as_zero(hs):
    syntax = f"{THREE}; x1 ~~ v*x1; x2 ~~ w*x2; far := v + 100; near := w - 0.76"
    fit = lt.FactorAnalysis(syntax=syntax).fit_ml(hs)
    assert 1e-4 < labelled(fit).pvalue["near"] < 5e-4 and 0 < labelled(fit).pvalue["far"] < 1e-300
    lines = {line.split()[0]: line for line in repr(fit).splitlines() if ":=" in line}
    assert "<1e-300" in lines["far"] and re.search(r" \d\.\d\de-04 ", lines["near"])


@pytest.mark.slow(but=["items-fit_wls"])
@pytest.mark.parametrize(
    ("kind", "engine"), [*((kind, "fit_ml") for kind in ROWS), ("items", "fit_wls")]
)
def test_a_difference_between_groups_with_every_kind_of_row(kind, engine):
    syntax = "f =~ a + c(k1, k2)*b + c + d + e; gap := k2 - k1"
    options = ROWS[kind] | ({"tail_df": 6} if kind == "student" else {})  # so groups share nothing
    fit = getattr(lt.FactorAnalysis(syntax=syntax, group="site", **options), engine)(table(kind))
    rows = labelled(fit)
    assert rows.estimate["gap"] == pytest.approx(rows.estimate["k2"] - rows.estimate["k1"])
    assert rows.se["gap"] == pytest.approx(np.hypot(rows.se["k1"], rows.se["k2"]))
    assert "gap := k2-k1" in repr(fit)


def test_a_definition_without_a_value_is_named(hs):
    syntax = f"{THREE}; x1 ~~ v*x1; root := sqrt(-v); ratio := v/0; fine := v"
    with pytest.warns(lt.LatentiaWarning, match="'root', 'ratio' has no finite value"):
        fit = lt.FactorAnalysis(syntax=syntax).fit_ml(hs)
    assert labelled(fit).se.isna().tolist() == [False, True, True, False]


def test_the_ladder_leaves_definitions_out_and_refuses_references(hs):
    model = lt.FactorAnalysis(syntax="f =~ x4 + k*x5 + x6 + x1; twice := 2*k")
    assert ":=" not in set(lt.invariance(model, hs, "school").fits["metric"].parameter_table().op)
    with pytest.raises(ValueError, match=r"Line 1 .* share a label"):
        lt.invariance(lt.FactorAnalysis(syntax='f =~ x4 + x5 + equal("f=~x5")*x6'), hs, "school")


@pytest.mark.parametrize(
    ("referring", "with_labels"),
    [
        ('f =~ x1 + x2 + equal("f =~ x2")*x3 + x9', "f =~ x1 + k*x2 + k*x3 + x9"),
        ("f =~ x1 + equal('k')*x2 + k*x3 + equal('f=~x2')*x9", "f =~ x1 + k*x2 + k*x3 + k*x9"),
        (
            'f =~ x1 + x2 + x3; x2 ~~ equal("x3~~x3")*x2',
            "f =~ x1 + x2 + x3; x2 ~~ k*x2; x3 ~~ k*x3",
        ),
        ('f =~ x1 + equal("f=~x1")*x2 + x3', "f =~ x1 + 1*x2 + x3"),
        ("f =~ x1 + k*x2 + m*x3 + n*x9; m == n; k - n == 0", "f =~ x1 + k*x2 + k*x3 + k*x9"),
        ("f =~ x1 + k*x2 + m*x3; 4*m - 1 == 2; k == m", "f =~ x1 + 0.75*x2 + 0.75*x3"),
    ],
)
def test_a_reference_or_an_equation_is_a_shared_label(hs, referring, with_labels):
    first, second = (lt.FactorAnalysis(syntax=x).fit_ml(hs) for x in (referring, with_labels))
    assert first.n_parameters == second.n_parameters
    assert first.log_likelihood == pytest.approx(second.log_likelihood)


def test_what_cannot_be_had_is_refused(hs):
    with pytest.raises(ValueError, match=r"Line 2 .* equal\('f=~x9'\) names no parameter"):
        lt.FactorAnalysis(syntax='f =~ x1 + x2 +\n equal("f=~x9")*x3').fit_ml(hs)
    with pytest.raises(ValueError, match=r"Line 2 .* 'k == 2' contradicts"):
        lt.FactorAnalysis(syntax="f =~ k*x1 + x2 + x3\nk == 2").fit_ml(hs)
    with pytest.raises(ValueError, match="'v' fixes a variance below zero"):
        lt.FactorAnalysis(syntax="f =~ x1 + x2 + x3; x1 ~~ v*x1; v == -1").fit_ml(hs)
    with pytest.raises(ValueError, match="need factors= or syntax="):
        lt.FactorAnalysis(2, orthogonal=True)
    with pytest.raises(ValueError, match="growth must be True or False"):
        lt.FactorAnalysis(syntax=GROWTH, growth="no")
    with pytest.raises(ValueError, match="growth=True with ordinal items"):
        lt.FactorAnalysis(syntax=GROWTH, growth=True, ordinal=True)


def test_orthogonal_factors_are_separate_models(hs):
    fit = lt.FactorAnalysis(syntax=THREE, orthogonal=True).fit_ml(hs)
    apart = [lt.FactorAnalysis(syntax=line).fit_ml(hs) for line in THREE.split(";")]
    assert fit.log_likelihood == pytest.approx(sum(part.log_likelihood for part in apart))
    freed = lt.FactorAnalysis(syntax=f"{THREE}; visual ~~ speed", orthogonal=True).fit_ml(hs)
    assert freed.n_parameters == fit.n_parameters + 1


def test_growth_with_one_noise_variance_has_the_mean_of_each_rows_line(waves):
    noise = "".join(f"; {name} ~~ v*{name}" for name in waves)
    fit = lt.FactorAnalysis(syntax=GROWTH + noise, growth=True).fit_ml(waves)
    means = fit.parameter_table().query("op == '~1'")["estimate"]
    slope, level = np.polyfit(np.arange(4), waves.mean(), 1)
    assert_allclose(means, [0, 0, 0, 0, level, slope], 1e-6)
    assert repr(fit).startswith("Latent growth model")


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize("engine", ["fit_mcmc", "fit_svi"])
def test_a_posterior_defines_it_for_each_draw(hs, engine, tmp_path):
    post = getattr(lt.FactorAnalysis(syntax=MEDIATION), engine)(hs, num_samples=200)
    a, b = post.draws["parameters"].sel(parameter=["textual ~ visual", "speed ~ textual"]).T
    products = (a * b).to_numpy().T
    assert_allclose(post.draws["defined"].sel(definition="indirect"), products)
    row, ends = labelled(post).loc["indirect"], np.quantile(products, [0.05, 0.95])
    assert_allclose([row.estimate, row.se], [products.mean(), products.std()])
    assert_allclose([row.lower, row.upper], ends)
    assert_allclose([end["indirect"] for end in post.interval("defined")], ends)
    assert np.isnan(row.pvalue) and "indirect := a*b" in repr(post)
    post.save(tmp_path / "post.nc")
    assert lt.load(tmp_path / "post.nc").parameter_table().equals(post.parameter_table())


@pytest.mark.long
def test_a_posterior_of_growth_is_near_the_estimate(waves):
    model = lt.FactorAnalysis(syntax=GROWTH, growth=True)
    fit, post = model.fit_ml(waves).parameter_table(), model.fit_mcmc(waves).parameter_table()
    assert (np.abs(post.estimate - fit.estimate) <= 0.5 * fit.se).all()


@pytest.mark.long
def test_against_lavaan(hs, waves):
    rows = pd.concat([hs[:300].reset_index(drop=True), waves], axis=1)
    rows = rows.assign(half=np.arange(300) % 2, y1=rows.x1 // 2.5, y4=rows.x4 // 2)
    two = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6"
    cases = [
        (MEDIATION + "\nshare := indirect /\n total\nsize := sqrt(1 + b) - exp(-a^2)", {}),
        (f"{two}; textual ~ c(a1, a2)*visual; gap := a1 - a2", {"group": "half"}),
        ("f =~ y1 + x2 + x3; g =~ y4 + k*x5 + x6; g ~ a*f; ak := a*k", {"ordinal": ["y1", "y4"]}),
        ('f =~ x1 + x2 + equal("f=~x2")*x3 + x9', {}),
        ('f =~ x1 + x2 + equal("f=~x2")*x3 + x9', {"group": "half"}),
        ('f =~ x1 + x2 + equal(c("f=~x2", "f=~x2.g2"))*x3 + x9', {"group": "half"}),
        (f"{MEDIATION}\na == c\nb == 0.1", {}),
        (f"{two}; textual ~ c(a1, a2)*visual; a1 == a2", {"group": "half"}),
        (f"{THREE}; visual ~~ speed", {"orthogonal": True}),
        (f"{THREE}; textual + speed ~ visual", {"orthogonal": True}),
        (GROWTH, {"growth": True}),
        (f"{GROWTH}; t3 ~ 1; s ~ i", {"growth": True, "group": "half"}),
        (GROWTH, {"growth": True, "group": "half", "equal": ["means"]}),
    ]
    program = """
    lapply(cases, function(text) {
      case <- jsonlite::fromJSON(text)
      fit <- suppressWarnings(do.call(case[[2]], c(list(case[[1]], x), case[[3]])))
      table <- parameterEstimates(fit)
      standard <- standardizedSolution(fit)
      table[c("std", "low", "high")] <- standard[c("est.std", "ci.lower", "ci.upper")]
      list(table = table, r2 = as.list(unlist(lavInspect(fit, "r2"))))
    })"""
    names = {"ordinal": "ordered", "equal": "group.equal"}
    texts = []
    for syntax, options in cases:
        theirs = {names.get(k, k): x for k, x in options.items() if k != "growth"}
        call = "growth" if "growth" in options else "sem"
        texts.append(json.dumps([syntax, call, {"std.lv": False, **theirs}]))
    answers = run_r("lavaan", program, cases=texts, x=rows.to_dict("records"))
    columns = {"est": "estimate", "se": "se", "z": "z", "pvalue": "pvalue", "std": "standardized"}
    columns |= {"low": "standardized_lower", "high": "standardized_upper"}
    for (syntax, options), wanted in zip(cases, answers, strict=True):
        model = lt.FactorAnalysis(syntax=syntax, **options)
        fit = model.fit_wls(rows) if model.ordinal else model.fit_ml(rows)
        ours = by_name(fit.parameter_table(), getattr(fit, "groups", [""]))
        for (lhs, op, rhs, group), row in keyed(wanted["table"]).items():
            # lavaan keeps what an equation fixes as a free parameter.
            if (model.ordinal and op != ":=") or (row.get("label") == "b" and "==" in syntax):
                continue
            found = ours[lhs, op, rhs, group]
            expected = [row.get(name, np.nan) for name in columns]
            found = [getattr(found, name) for name in columns.values()]
            assert_allclose(found, expected, 2e-3, 1e-3, err_msg=f"{syntax}: {lhs} {op} {rhs}")
        assert_allclose(
            sorted(fit.r_squared), sorted(x for (x,) in wanted["r2"].values()), atol=1e-3
        )
