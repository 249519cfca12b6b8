"""Ordinal items on the command line."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from tests.dense import item_groups
from tests.fitted import ITEMS, SCALES

MODEL = ["--model", "a =~ y0 + y2 + y4 + y6; b =~ y1 + y3 + y5 + y7"]


@pytest.fixture(autouse=True)
def saved(tmp_path, answers):
    answers.to_csv(tmp_path / "x.csv", index=False)


@pytest.mark.slow(but=["wls"])
@pytest.mark.parametrize("how", ["wls", "wls --stream", "ml"])
def test_estimates_are_those_of_python(run, answers, how):
    found = run(f"factor x.csv --ordinal Y0:y5 --method {how} --json --scores z.csv", MODEL).json
    model = lt.FactorAnalysis(factors=SCALES, scale_by="marker", ordinal=ITEMS)
    fit = getattr(model, f"fit_{how.split()[0]}")(answers)
    assert_allclose(found["loadings"], fit.loadings.loc[found["columns"]], atol=1e-5)
    order = [name for name in found["columns"] if name in ITEMS]
    assert_allclose(
        pd.DataFrame(found["thresholds"], dtype=float), fit.thresholds.loc[order], atol=1e-5
    )
    assert_allclose(pd.read_csv("z.csv")[["a", "b"]], fit.transform(answers), atol=1e-5)


@pytest.mark.slow
def test_groups_and_their_ladder_are_those_of_python(run, tmp_path):
    rows = item_groups.answers([4] * 8, q=2)
    rows.to_csv(tmp_path / "sites.csv", index=False)
    model = lt.FactorAnalysis(syntax=MODEL[1], ordinal=True)
    ladder = lt.invariance(model, rows, "site", free=["y1 | t2"])
    options, words = "sites.csv --ordinal --group site --json", [*MODEL, "--free", "y1 | t2"]
    table = pd.DataFrame(run(f"invariance {options} --report r.html", words).json["table"])
    assert table["step"].tolist() == item_groups.STEPS
    assert_allclose(table[["chisq", "chisq_diff"]], ladder.table[["chisq", "chisq_diff"]])
    run(f"factor {options} --method wls --equal thresholds,loadings --save fit.nc", words)
    assert_allclose(lt.load("fit.nc").fit_indices, ladder.fits["metric"].fit_indices)


@pytest.mark.slow
def test_the_default_is_a_posterior_of_a_chosen_count(run):
    done = run("factor x.csv --columns y0:y5 --ordinal --samples 50 --thin 2 --save fit.nc")
    assert "by polychoric parallel analysis" in done.out and "Thresholds" in done.out
    assert lt.load("fit.nc").sampler == "gibbs"


def test_a_continuous_fit_points_to_the_flag(run):
    found = run("factor x.csv --factors 2 --json").json
    assert any("--ordinal takes them" in own["text"] for own in found["findings"])


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--method wls", "Add --ordinal"),
        ("--ordinal --scale", "--scale does not go with --ordinal"),
        ("--ordinal --ppca", "--ppca does not go with --ordinal"),
        ("--ordinal --stream", "is for --method wls"),
    ],
)
def test_refusals(run, options, text):
    run(f"factor x.csv {options}").assert_refused(text, 2)
