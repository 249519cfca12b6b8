"""Predictors and outcomes in a file give what they give in Python."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from tests.api.test_predictors import MODELLED, PREDICTORS, SYNTAX
from tests.api.test_predictors import table as simulated
from tests.cli.test_measurement import assert_same_table

MODEL = ["--model", SYNTAX]


@pytest.fixture
def rows(tmp_path):
    rows = simulated(gaps=True).assign(site=np.where(np.arange(300) % 2, "north", "south"))
    rows.to_csv(tmp_path / "x.csv", index=False)
    return rows


def written(path):
    return pd.read_csv(path, index_col=0)


def test_a_predictor_in_words_with_scores_and_predictions(run, rows):
    found = run("factor x.csv --json --scores s.csv --predictions p.csv", MODEL)
    fit = lt.FactorAnalysis(syntax=SYNTAX).fit_ml(rows)
    assert_same_table(found.json, fit)
    assert (found.json["columns"], found.json["predictors"]) == (MODELLED, PREDICTORS)
    assert found.json["references"] == {"arm": ["control"]} and not found.err
    assert_allclose(written("s.csv"), fit.transform(rows), atol=1e-6)
    assert_allclose(written("p.csv")[["y"]], fit.predict(rows), atol=1e-6)


@pytest.mark.slow(but=["--columns a:y --predictors age arm[drug]-predictors1"])
@pytest.mark.parametrize(
    ("flags", "predictors"),
    [
        ("--predictors AGE,arm,site", ["age", "arm", "site"]),
        ("--columns a:y --predictors age arm[drug]", ["age", "arm[drug]"]),
    ],
)
def test_the_factors_of_what_predictors_leave(run, rows, flags, predictors):
    found = run("factor x.csv --factors 1 --json --predictions p.csv --report r.html", flags)
    rows = rows[[*MODELLED, "age", "arm", *predictors[2:]]]
    fit = lt.FactorAnalysis(1, predictors=predictors).fit_ml(rows)
    assert found.json["columns"] == MODELLED and not found.err
    assert_allclose(found.json["coefficients"], fit.coefficients, atol=1e-6)
    assert_allclose(written("p.csv"), fit.predict(rows), atol=1e-6)


def test_one_label_groups_and_weights(run, rows):
    text = "m ~ age + u*arm[drug]; y ~ v*m; indirect := u*v"
    rows.assign(n=1 + rows.index % 3).to_csv("x.csv", index=False)
    found = run("factor x.csv --json --group site --weights n --model", [text])
    fit = lt.FactorAnalysis(syntax=text, group="site").fit_ml(rows, weights=1 + rows.index % 3)
    assert_same_table(found.json, fit)
    assert found.json["references"] == {"arm": ["control", "diet"]}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column .* holds text")
def test_a_scaled_fit_predicts_in_the_units_of_any_file(run, rows):
    found = run("factor x.csv --json --scale --predictions p.csv --save fit.nc", MODEL).json
    assert found["scaling"]["columns"][-1] == "age"
    assert found["scaling"]["sd"][-1] == pytest.approx(rows["age"].std())
    fit = lt.FactorAnalysis(syntax=SYNTAX).fit_ml(rows)
    assert_allclose(written("p.csv"), fit.predict(rows), atol=1e-4)
    new = simulated(20, seed=1).drop(columns="y")
    new.to_csv("new.csv", index=False)
    assert_allclose(
        lt.load("fit.nc").predict(lt.read_table("new.csv")), fit.predict(new), atol=1e-4
    )


def test_a_stream_and_a_matrix_give_the_fit_of_the_rows(run):
    rows, text = simulated().drop(columns="arm"), "m ~ age; y ~ m"
    rows.to_csv("x.csv", index=False)
    rows.cov().to_csv("cov.csv")
    fit = lt.FactorAnalysis(syntax=text).fit_ml(rows)
    assert_same_table(
        run("factor x.csv --json --stream --predictions p.csv --model", [text]).json, fit
    )
    assert_allclose(written("p.csv"), fit.predict(rows), atol=1e-6)
    found = run("factor cov.csv --n-obs 300 --json --model", [text]).json
    assert_allclose(found["coefficients"], fit.coefficients, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "flags", "words", "status"),
    [
        ("m ~ arm", "--stream", "'arm' is in words", 2),
        ("m ~ arm", "--scores s.csv", "Use --predictions", 2),
        ("f =~ a + b + c", "--predictions p.csv", "an outcome or a predictor", 2),
        ("m ~ arm", "--predictions x.csv", "would overwrite the input", 2),
        ("m ~ arm[pill]", "", "names no label of column 'arm'", 1),
        ("m ~ Arm", "", "Did you mean 'arm'", 1),
        ("m ~ site", "--group site", "one column that is not fitted", 1),
        ("a ~ b", "", "A predictor has no value", 1),
    ],
)
def test_what_is_refused(run, rows, text, flags, words, status):
    run("factor x.csv --model", [text], flags).assert_refused(words, status)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("N/A", "Row 9 has no label in column 'arm'"),
        ("drug.", "differ only in how they are written"),
        ("\N{FULLWIDTH LATIN SMALL LETTER D}rug", "differ only in how they are written"),
    ],
)
def test_a_missing_or_mistyped_label_is_no_category(run, rows, cell, words):
    rows = rows.drop(columns="site").assign(arm=rows["arm"].mask(rows.index == 7, cell))
    rows.to_csv("x.csv", index=False)
    run("factor x.csv", MODEL).assert_refused(words, 1)


@pytest.mark.slow
def test_groups_that_differ_only_in_an_outcome_are_measured_alike(run, rows):
    text = "f =~ a + b + c; f ~ age + arm; y ~ f + age"
    moved = rows.assign(y=rows["y"].mask(rows["site"] == "north", 3 * rows["y"] + 10))
    moved.to_csv("x.csv", index=False)
    found = pd.DataFrame(run("invariance x.csv --group site --json --model", [text]).json["table"])
    assert list(found["df_diff"][1:]) == [2, 2, 3]
    wanted = lt.invariance(lt.FactorAnalysis(syntax=text), rows, "site").table
    assert_allclose(found["chisq"], wanted["chisq"], atol=1e-3)
    run("invariance x.csv --group site --model", ["m ~ age"]).assert_refused("has none", 1)


def test_items_with_a_predictor_in_words_and_an_ordinal_outcome(run):
    rows = simulated(600).assign(site=np.where(np.arange(600) % 2, "north", "south"))
    rows["y"] += 2.0 * (rows["site"] == "north")
    rows[MODELLED] = rows[MODELLED].apply(pd.qcut, q=4, labels=False)
    rows.to_csv("x.csv", index=False)
    text = "f =~ a + b + c; f ~ age + arm; y ~ f"
    fit = lt.FactorAnalysis(syntax=text, ordinal=True).fit_wls(rows)
    for flag in "--ordinal", "--ordinal a:age":
        assert_same_table(run("factor x.csv --method wls --json --model", [text], flag).json, fit)
    steps = run("invariance x.csv --group site --ordinal --json --model", [text]).json["table"]
    assert [step["df_diff"] for step in steps[1:]] == [3, 2, 2, 3]
