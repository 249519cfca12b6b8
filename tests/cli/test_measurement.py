"""Syntax, groups and robust fits on the command line give what they give in Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from tests.cli.conftest import SCORES
from tests.fitted import THREE

MODEL = ["--model", THREE]


@pytest.fixture(scope="module")
def schools():
    return pd.read_csv(SCORES)


def assert_same_table(found, fit):
    table = pd.DataFrame(found["parameter_table"])
    assert_allclose(table[["estimate", "se"]], fit.parameter_table()[["estimate", "se"]], atol=1e-6)


@pytest.mark.parametrize("scale_by", [None, "variance"])
def test_a_text_is_the_model_that_it_is_in_python(run, table, scale_by):
    rows = table.set_axis(["a", "item b", "c#1", "d", "e", "f"], axis=1)
    rows.to_csv("x.csv", index=False)
    text = "# two\nu =~ a + item b +# and\n\n `c#1`\ng=~d! first\n + e; g =~ f"
    Path("m.txt").write_text(text)
    found = run("factor x.csv --model m.txt --json", ["--scale-by", scale_by] if scale_by else [])
    assert_same_table(found.json, lt.FactorAnalysis(syntax=text, scale_by=scale_by).fit_ml(rows))


@pytest.mark.parametrize(
    ("text", "words"), [("u =~ a:c", "a:b is a product"), ("u =~ A + b + c", "Did you mean 'a'")]
)
def test_a_text_that_python_refuses_is_refused(run, table, text, words):
    run("factor x.csv --model", [text]).assert_refused(words, 1)


def test_the_whole_syntax(run, hs):
    extra = "g =~ visual + textual + speed; x7 ~~ x8"
    found = run("factor", [SCORES, *MODEL, "--model", extra], "--robust --json")
    fit = lt.FactorAnalysis(syntax=f"{THREE}; {extra}").fit_ml(hs, robust=True)
    assert_same_table(found.json, fit)
    assert found.json["fit_indices"]["chisq_scaled"] == pytest.approx(
        fit.fit_indices["chisq_scaled"]
    )


def test_a_factor_that_the_file_has_as_a_column_is_refused(run, table):
    model = ["--model", "f =~ a + b + c\ng =~ f + d + e"]
    run("factor x.csv", model).assert_refused("Line 1 of the model: factor 'f' is named as a", 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["s.csv", "s.xlsx", "s.parquet"])
@pytest.mark.parametrize("labels", [["Pasteur", "Grant-White"], [2, 1]])
def test_groups_from_any_file(run, schools, name, labels):
    rows = schools.assign(school=np.repeat(labels, [156, 145]), w=1 + schools["id"] % 4)
    getattr(rows, f"to_{name[2:].replace('xlsx', 'excel')}")(name, index=False)
    options = "--group School --equal loadings,intercepts --free x3~1 --sampling-weights w"
    found = run(f"factor {name}", MODEL, options, "--json --scores out.csv --row-labels id").json
    model = lt.FactorAnalysis(
        syntax=THREE, group="school", equal=["loadings", "intercepts"], free=["x3 ~ 1"]
    )
    assert_same_table(found, fit := model.fit_ml(rows, sampling_weights="w"))
    scores = pd.read_csv("out.csv", index_col="id")
    assert found["groups"] == labels and list(scores.index) == list(rows["id"])
    assert_allclose(scores, fit.transform(rows), atol=1e-5)


@pytest.mark.parametrize("cell", ["", "NA", "-99"])
def test_a_row_without_a_group_is_refused(run, schools, cell):
    schools.assign(school=[cell, *schools["school"][1:]]).to_csv("s.csv", index=False)
    result = run("factor s.csv --group school --missing=-99", MODEL)
    result.assert_refused("has no label in column 'school'", 1)


@pytest.mark.slow
def test_invariance(run, schools):
    options = "--group school --free x3~1 --json --save i.nc --report i.html"
    found = run("invariance", [SCORES, *MODEL], options).json
    wanted = lt.invariance(lt.FactorAnalysis(syntax=THREE), schools, "school", free="x3 ~ 1").table
    assert_allclose([row["chisq"] for row in found["table"]], wanted["chisq"], atol=1e-5)
    assert found["table"][2]["strained"] == "x7 ~ 1" and found["converged"]
    assert lt.load("i.nc").fits["strict"].fit_indices["df"] == wanted.loc["strict", "df"]
    assert "x7 ~ 1 strains most" in Path("i.html").read_text()


def test_sampling_weights_of_an_exploratory_model(run, table):
    rows = table.assign(w=np.linspace(100, 900, 200))
    rows.to_csv("x.csv", index=False)
    found = run("factor x.csv --factors 2 --sampling-weights w --json").json
    assert_same_table(found, lt.FactorAnalysis(2).fit_ml(rows, sampling_weights="w"))
    assert found["n_obs"] == 200


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize("flag", ["growth", "orthogonal"])
def test_growth_and_orthogonal_models_with_a_definition(run, table, flag):
    text = "i =~ 1*a + 1*b + 1*c + 1*d; s =~ 0*a + 1*b + 2*c + 3*d; i ~~ v*i; sd := sqrt(v)"
    found = run(f"factor x.csv --json --{flag} --model", [text]).json
    fit = lt.FactorAnalysis(syntax=text, **{flag: True}).fit_ml(table)
    assert_same_table(found, fit)
    assert_allclose([row["r_squared"] for row in found["r_squared"]], fit.r_squared, atol=1e-6)
    run(f"factor x.csv --factors 2 --{flag}").assert_refused("only with --model", 2)


def test_clusters_and_the_bootstrap(run, table):
    rows = table.assign(room=[f"r{k % 40}" for k in range(200)], site=np.arange(200) % 2)
    rows.to_csv("x.csv", index=False)
    text = "u =~ a + b + c; v =~ d + e + f"
    found = run("factor x.csv --json --group site --cluster room --bootstrap 20 --model", [text])
    model = lt.FactorAnalysis(syntax=text, group="site")
    with pytest.warns(lt.LatentiaWarning, match="A group has only 20 clusters"):
        assert_same_table(found.json, model.fit_ml(rows, cluster="room", bootstrap=20))
    assert found.json["bootstrap"] == {"converged": 20, "failed": 0}
    ladder = run("invariance x.csv --group site --cluster room --model", [text])
    assert ladder.status == 0 and "only 20 clusters" in ladder.err

    table.assign(room=np.arange(200) // 5).to_csv("x.csv", index=False)
    found = run("factor x.csv --factors 2 --cluster room --scale --scores s.csv --json").json
    assert (found["columns"], found["n_clusters"]) == (list("abcdef"), 40)
    run("factor x.csv --factors 2 --bootstrap 20").assert_refused("only with --model", 2)
    run("factor x.csv --factors 2 --cluster room --method svi").assert_refused("--method ml", 2)
