from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import latentia as lt
from evidence.selection import rough_table
from latentia.checks.gaussian import row_findings
from latentia.data.table import as_table
from latentia.inference.standardized import standardize

QUIET = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def found(fit, code):
    return next((finding for finding in fit.findings if finding.code == code), None)


def wild_rows(rows):
    finding = found(lt.DiagonalGaussian().fit_ml(rows), "dominant_rows")
    return finding and set(finding.subjects)


@pytest.mark.parametrize(
    "fit", [lt.PPCA(2).fit_ml, lt.FullGaussian().fit_ml, lt.FullGaussian().fit_mcmc]
)
def test_a_gross_row_is_named_by_its_label(X, fit):
    X[5] = 50
    with pytest.warns(lt.LatentiaWarning, match="Row 'r5' dominates.*tails=.student"):
        fit(pd.DataFrame(X, index=[f"r{i}" for i in range(200)]))


@QUIET
@pytest.mark.parametrize(
    ("size", "recipe", "rows", "columns", "value"),
    [
        ((200, 6, 2), {}, range(0, 200, 25), slice(None), 50),  # equal rows mask each other
        ((200, 6, 2), {"gaps": 0.2}, [7], 0, 30),
        ((200, 6, 2), {"five_point": True}, [7, 9], 1, 99),
        ((40, 100, 2), {}, [7], slice(None), 10),
        ((20_000, 6, 2), {}, [7], 2, 999),  # not among the evenly spaced rows
        ((20_000, 6, 2), {"five_point": True}, [7], 2, 999),
    ],
)
def test_wild_rows_are_found_in_any_units(size, recipe, rows, columns, value):
    table = rough_table(*size, 0, **recipe)
    assert not wild_rows(table)
    table[list(rows), columns] = value
    assert wild_rows(1e6 + table * np.logspace(-2, 4, size[1])) == set(rows)


@QUIET
def test_a_far_row_dominates_only_if_it_outweighs_the_rest():
    rows = np.random.default_rng(0).normal(size=(1_000, 3))
    others = ((rows[1:, 0] - rows[1:, 0].mean()) ** 2).sum()
    for share, expected in ((0.8, None), (1.25, {0})):
        rows[0, 0] = np.sqrt(share * others)
        assert wild_rows(rows) == expected


@pytest.mark.parametrize("name", ["holzinger_swineford", "iris", "wine"])
def test_real_tables_raise_nothing(name):
    shuffled = lt.load_example(name).sample(frac=1, random_state=0)  # two are sorted by class
    assert not lt.DiagonalGaussian().fit_ml(shuffled).findings


def test_the_note_on_binary_items_tells_how_far_loadings_shrink():
    traits = pd.DataFrame(rough_table(5_000, 8, 1, 0)).add_prefix("x")
    answers = traits.assign(x0=traits["x0"] > 0, x1=traits["x1"] > 0.8)
    plain, cut = (lt.FactorAnalysis(1).fit_ml(table) for table in (traits, answers))
    note = found(cut, "few_categories")
    assert not plain.findings and (note.severity, note.subjects) == ("note", ("x0", "x1"))
    shrunk = (cut.standardized_loadings / plain.standardized_loadings).iloc[:2].to_numpy().mean()
    assert int(note.text.split("%")[0][-2:]) / 100 == pytest.approx(shrunk, abs=0.03)


def test_a_rare_answer_is_no_outlier_and_five_even_categories_are_enough(X):
    X[:, 0], X[:, 1] = np.arange(200) < 3, np.digitize(X[:, 1], [-1.5, -0.5, 0.5, 1.5])
    assert [(f.code, f.subjects) for f in lt.DiagonalGaussian().fit_ml(X).findings] == [
        ("few_categories", (0,))
    ]


@QUIET
def test_the_fixed_prior_is_doubted_where_it_predicts_badly():
    rows = rough_table(600, 20, 2, 0)
    few, many = (lt.FullGaussian().fit_mcmc(rows[:n], num_samples=50) for n in (22, 200))
    assert found(few, "weak_fixed_prior") and not found(many, "weak_fixed_prior")
    test = rows[-100:]
    factors = lt.FactorAnalysis(2).fit_ml(rows[:22])
    assert few.score_samples(test).mean() < factors.score_samples(test).mean() - 2


@QUIET
@pytest.mark.parametrize(("others", "expected"), [(1, ["dominant_rows"]), (50, ["heavy_tails"])])
def test_a_far_row_is_weighed_against_the_others_by_its_count(X, others, expected):
    X[5] = 50
    table = replace(as_table(X), weights=np.where(np.arange(200) == 5, 1.0, others * 4))
    repeated = standardize(as_table(np.repeat(X, table.counts.astype(int), axis=0)), "test")
    assert [f.code for f in row_findings(replace(repeated, table=table))] == expected
