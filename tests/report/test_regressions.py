"""What is shown of predictors, mediators and outcomes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from latentia import plots
from tests.api.test_predictors import SYNTAX, table
from tests.plots.common import bars, texts
from tests.report.test_report import Page

MEDIATION = "m ~ u*age + arm; y ~ v*m + age; indirect := u*v"


def test_a_page_of_a_model_with_no_factor_speaks_of_none(tmp_path):
    rows = table(gaps=True)
    page = Page(lt.FactorAnalysis(syntax=MEDIATION).fit_ml(rows), tmp_path)
    words = " ".join(page.words.values()).lower()
    assert not [word for word in ("factor", "loading", "reliab") if word in words]
    assert [name for name, _ in page.pictures] == [
        "Path diagram, standardised",
        "Residual correlations",
    ]
    rows = rows.dropna(subset=["m", "y"], how="all")
    for said in [
        f"(path model) was fitted to {len(rows)} observations of 2 variables by maximum",
        "conditional on 2 further variables (age, arm)",
        "arm was dummy-coded, with control as the reference",
        "(indirect = u*v) were given errors by the delta method, and symmetric (wald)",
        f"missing values ({rows[['m', 'y']].isna().mean(axis=None):.1%} of the modelled ones)",
    ]:
        assert said in words


@pytest.mark.slow(but=["half"])
@pytest.mark.parametrize("group", [None, "half"])
def test_a_page_without_the_rows_describes_the_predictors(tmp_path, group):
    rows = table().assign(half=np.arange(300) % 2)
    equal = ["regressions"] * bool(group)
    model = lt.FactorAnalysis(syntax="m ~ age + arm; y ~ m", group=group, equal=equal)
    model.fit_ml(rows).save(tmp_path / "fit.nc")
    page = Page(lt.load(tmp_path / "fit.nc"), tmp_path)
    found = page.table("Columns")
    assert list(found.index) == ["m", "y", "age", "arm[diet]", "arm[drug]"]
    wanted = [rows["age"].mean(), rows["age"].std(ddof=0)]
    assert_allclose(found.loc["age", ["mean", "sd"]].astype(float), wanted, atol=1e-3)
    assert ("were: all regressions." in page.source) == bool(group)


def test_outcomes_have_no_rows_among_the_loadings():
    # The outcomes come first, so that rows taken by position would be theirs.
    fit = lt.FactorAnalysis(syntax=SYNTAX).fit_ml(table().iloc[:, ::-1])
    loadings = repr(fit).split("\n\n")[1].splitlines()[2:]
    assert sorted(line.split()[0] for line in loadings) == ["a", "b", "c"]
    ax = plots.loading_intervals(fit)
    wanted = fit.parameter_table(0.9).query("op == '=~'").set_index("rhs")
    wanted = wanted.loc[texts(ax.get_yticklabels()), ["lower", "upper"]]
    assert_allclose(bars(ax)[0][..., 0], wanted, rtol=1e-6)


@pytest.mark.slow
def test_a_posterior_prints_regressions_among_factors(hs):
    model = lt.FactorAnalysis(syntax="f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; g ~ f")
    post = model.fit_mcmc(hs)
    (line,) = (line for line in repr(post).splitlines() if line.startswith("g ~ f"))
    slope = post.parameter_table().query("op == '~'")["estimate"].item()
    assert f"{slope:.3f}" in line
