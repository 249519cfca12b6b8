"""Path models, groups and sampling weights against lavaan's stored answers."""

import numpy as np
import pandas as pd
import pytest

import latentia as lt
from tests import reference

INDICES = ("chisq", "df", "pvalue", "cfi", "tli", "rmsea", "srmr", "chisq_scaled", "scaling_factor")


def std_lv(syntax, **options):
    """The answers were stored with lavaan's std.lv=TRUE."""
    return lt.FactorAnalysis(syntax=syntax, scale_by="variance", **options)


def by_name(table, groups=("",)):
    found = {}
    for row in table.itertuples():
        group = 0 if row.op == ":=" else list(groups).index(row.group)
        found[row.lhs, row.op, row.rhs, group] = row
        if row.op == "~~":
            found[row.rhs, row.op, row.lhs, group] = row
    return found


def check(case, fit, expected, fields, groups=("",)):
    """Both orient each factor by its first loading, unless lavaan ended with that one negative."""
    assert fit.converged and fit.n_parameters == expected["n_params"]
    reference.assert_matches(case, "loglik", fit.log_likelihood, expected["loglik"])
    for name in set(INDICES) & set(expected) & set(fit.fit_indices.index):
        reference.assert_matches(case, name, fit.fit_indices[name], expected[name])
    table, firsts = fit.parameter_table(), {}
    assert len(table) == len(expected["parameters"])
    for wanted in expected["parameters"]:
        if wanted["op"] == "=~":
            firsts.setdefault(wanted["lhs"], np.sign(wanted["est"]))
    rows = by_name(table, groups)
    for wanted in expected["parameters"]:
        row = rows[wanted["lhs"], wanted["op"], wanted["rhs"], wanted.get("group", 0)]
        assert (row.free, row.label) == (wanted["free"], wanted["label"])
        sign = firsts.get(row.lhs, 1) * firsts.get(row.rhs, 1)
        for field, column in fields.items():
            value = getattr(row, column) * (1 if column == "se" else sign)
            reference.assert_matches(case, field, value, wanted[field])


@pytest.mark.slow
@pytest.mark.parametrize("number", range(5))
def test_models_with_more_than_loadings(number):
    case = reference.case("hs_sem")
    expected, data = case["expected"]["fits"][number], reference.frame(case)
    model = std_lv(case["params"]["models"][expected["name"]])
    fit, robust = model.fit_ml(data), model.fit_ml(data, robust=True)
    check(case, fit, expected, {"est": "estimate", "se": "se", "std_all": "standardized"})
    check(case, robust, expected, {"est": "estimate", "se_robust": "se"})
    assert {"chisq_scaled", "scaling_factor"} <= set(robust.fit_indices.index)
    found = fit.modification_indices()
    assert found["mi"].is_monotonic_decreasing
    for wanted in expected["modification_indices"]:
        row = by_name(found)[wanted["lhs"], wanted["op"], wanted["rhs"], 0]
        reference.assert_matches(case, "mi", row.mi, wanted["mi"])
        reference.assert_matches(case, "epc", row.epc, wanted["epc"])


def schools(case):
    return pd.read_csv(reference.path(case["data"]["file"]))


@pytest.mark.parametrize("number", range(5))
def test_groups(number):
    case = reference.case("hs_invariance")
    expected, params = case["expected"]["fits"][number], case["params"]
    step = params["steps"][expected["name"]]
    model = std_lv(params["model"], group=params["group_column"], **step)
    fields = {"est": "estimate", "std_all": "standardized"}
    check(case, model.fit_ml(schools(case)), expected, fields, params["groups"])


@pytest.mark.slow
def test_the_ladder_and_the_equality_that_strains_most():
    case = reference.case("hs_invariance")
    model, fits = std_lv(case["params"]["model"]), case["expected"]["fits"]
    expected = pd.DataFrame(fits).set_index("name")
    table = lt.invariance(model, schools(case), group="school").table
    assert list(table.index) == ["configural", "metric", "scalar", "strict"]
    for name in ("chisq", "df", "cfi", "rmsea"):
        wanted = expected.loc[table.index, name]
        reference.assert_matches(case, name, table[name], wanted)
        reference.assert_matches(case, name, table[f"{name}_diff"], wanted.diff())
    assert table.loc["scalar", "strained"] == "x3 ~ 1"
    partial = lt.invariance(model, schools(case), "school", free=["x3 ~ 1", "x7 ~ 1"]).table
    wanted = expected.loc["partial_scalar", "chisq"]
    reference.assert_matches(case, "chisq", partial.loc["scalar", "chisq"], wanted)


@pytest.mark.parametrize("times", [1, 1e-4])
def test_sampling_weights_at_any_scale(times):
    case = reference.case("api_weights")
    weights = pd.read_csv(reference.path(case["data"]["file"]))["pw"] * times
    model = std_lv(case["params"]["model"])
    fit = model.fit_ml(reference.frame(case), sampling_weights=weights)
    assert fit.n_obs == 200
    fields = {"est": "estimate", "se_robust": "se", "std_all": "standardized"}
    check(case, fit, case["expected"]["fits"][0], fields)
