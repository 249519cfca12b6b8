"""Alpha, omega and scale scores, against stored answers and sums made by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from tests import reference

CASES = ["hs_reliability", "bfi_reliability"]


def alpha_of(rows):
    p = rows.shape[1]
    return p / (p - 1) * (1 - rows.var().sum() / rows.sum(axis=1).var())


@pytest.fixture(scope="module")
def answers():
    """Five items from 1 to 7 on which nobody answers 7. The item "b" is worded the other way."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 1)) * [1, -1, 1, 1, 1] + 0.8 * rng.normal(size=(200, 5))
    frame = pd.DataFrame((3.5 + rows).round().clip(1, 6), columns=list("abcde"))
    return frame.set_axis([f"id{k}" for k in range(200)])


@pytest.mark.parametrize("name", CASES)
def test_alpha_and_omega_of_the_reference(name):
    case = reference.case(name)
    found = lt.reliability(reference.frame(case), reverse=case["params"]["reverse"])
    for field in ("alpha", "alpha_standardized", "alpha_if_dropped"):
        reference.assert_matches(case, field, getattr(found, field), case["expected"][field])
    one_factor = case["expected"]["fits"][0]
    reference.assert_matches(case, "omega_total", found.omega_total, one_factor["omega_total"])
    assert found.omega_interval[0] < found.omega_total < found.omega_interval[1]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("number", [0, 1])
def test_models_of_the_reference(name, number):
    case = reference.case(name)
    expected, reverse = case["expected"]["fits"][number], case["params"]["reverse"]
    model = lt.FactorAnalysis(
        syntax=case["params"]["models"][expected["name"]], scale_by="variance"
    )
    rows = reference.frame(case)
    fit = model.fit_ml(rows.assign(**{item: -rows[item] for item in reverse}))
    assert (fit.n_parameters, fit.fit_indices["df"]) == (expected["n_params"], expected["df"])
    reference.assert_matches(case, "loglik", fit.log_likelihood, expected["loglik"])
    reference.assert_matches(case, "chisq", fit.fit_indices["chisq"], expected["chisq"])
    table = fit.parameter_table().set_index(["lhs", "op", "rhs"])
    for wanted in expected["parameters"]:
        row = table.loc[wanted["lhs"], wanted["op"], wanted["rhs"]]
        for field, column in {"est": "estimate", "se": "se", "std_all": "standardized"}.items():
            reference.assert_matches(case, field, abs(row[column]), abs(wanted[field]))
    total, observed = (fit.reliability(observed=own).loc["total"] for own in (False, True))
    found = {**total, **observed.add_suffix("_observed")}
    fields = set(found) & set(expected)
    assert len(fields) == (2, 5)[number]
    for field in fields:
        reference.assert_matches(case, field, found[field], expected[field])
    # Reversing in the sum is reversing in the data.
    assert_allclose(model.fit_ml(rows).reliability(reverse=reverse), fit.reliability(), atol=1e-5)


def test_each_item_and_the_interval_of_alpha(answers):
    found, keyed = lt.reliability(answers, ["b"]), answers.assign(b=-answers["b"])
    rests = {item: keyed.drop(columns=item) for item in keyed}
    assert_allclose(found.alpha_if_dropped, [alpha_of(rest) for rest in rests.values()])
    with_rest = [keyed[item].corr(rest.sum(axis=1)) for item, rest in rests.items()]
    assert_allclose(found.item_rest_correlations, with_rest)
    ratios = (1 - np.array(found.alpha_interval)) / (1 - alpha_of(keyed))
    assert_allclose(stats.f.cdf(ratios, 199, 199 * 4), [0.975, 0.025])
    assert "Reversed: 'b'" in repr(found)


@pytest.mark.slow
@given(st.sets(st.sampled_from("abcde"), min_size=1, max_size=2))
def test_items_keyed_the_other_way_are_named_and_not_reversed(answers, turned):
    rows = answers * [(-1) ** ((item == "b") + (item in turned)) for item in answers]
    with pytest.warns(lt.LatentiaWarning, match="Nothing was reversed"):
        found = lt.reliability(rows)
    assert [(f.code, set(f.subjects)) for f in found.findings] == [("reversed_item", turned)]
    assert_allclose(found.alpha, alpha_of(rows))


def test_counts_moments_and_streams_are_the_rows(answers):
    counts = np.random.default_rng(1).integers(0, 4, len(answers))
    rows = answers.loc[answers.index.repeat(counts)]
    whole = lt.reliability(rows, "b")
    for found in (
        lt.reliability(answers, "b", weights=counts),
        lt.reliability(lt.Moments.from_covariance(rows.cov(), len(rows)), "b"),
        lt.reliability(iter([rows[:100], rows[100:]]), "b"),
    ):
        for name in ("alpha", "alpha_interval", "omega_total", "omega_interval"):
            assert_allclose(getattr(found, name), getattr(whole, name), atol=1e-6)


def test_gaps_at_random_do_not_bias_alpha():
    rng = np.random.default_rng(2)
    rows = pd.DataFrame(rng.normal(size=(4000, 1)) + rng.normal(size=(4000, 4)))
    gappy = rows.copy()
    gappy.loc[rows[0] > 0, 3] = np.nan
    found = lt.reliability(gappy)
    assert_allclose([found.alpha, found.omega_total], alpha_of(rows), atol=0.01)
    assert alpha_of(gappy.dropna()) < alpha_of(rows) - 0.05


def test_two_items_have_alpha_but_no_omega(answers):
    found = lt.reliability(answers[["a", "c"]])
    r = answers["a"].corr(answers["c"])
    assert_allclose(found.alpha_standardized, 2 * r / (1 + r))
    assert np.isnan(found.omega_total) and "3 or more items" in repr(found)


@pytest.mark.parametrize(
    ("change", "reverse", "message"),
    [
        (lambda rows: rows, ["B"], "reverse names 'B'"),
        (lambda rows: rows[["a"]], [], "2 or more items"),
        (lambda rows: rows.assign(c=3), ["b"], "'c'"),
        (lambda rows: rows[["a"]].assign(z=7 - rows["a"]), [], "same in every row"),
        (lambda rows: rows.assign(a=rows["a"][:100], c=rows["c"][100:]), [], "'a', 'c' are never"),
    ],
)
def test_refusals_of_reliability(answers, change, reverse, message):
    with pytest.raises(lt.DataError, match=message):
        lt.reliability(change(answers), reverse)


def test_scores_reverse_within_the_limits_and_follow_the_rule_for_gaps(answers):
    rows = answers.assign(name="text that no scale uses")
    rows.iloc[0, :2], rows.iloc[1, :3], rows.iloc[2, :5] = np.nan, np.nan, np.nan
    scales = {"long": ["a", "-b", "c", "d"], "short": ["e", "d"]}
    found = lt.scale_scores(rows, scales, limits=(1, 7))
    means = rows[list("acd")].assign(b=8 - rows["b"]).mean(axis=1)
    assert found.scores.index.equals(rows.index) and list(found.scores) == list(scales)
    assert_allclose(found.scores["long"], means.mask(rows.index == "id1"))
    assert list(found.table["n_scored"]) == [198, 199] and "at least 50%" in repr(found)
    alone = lt.reliability(rows[list("abcd")], "b")
    assert_allclose(
        found.table.loc["long", ["alpha", "omega_total"]], [alone.alpha, alone.omega_total]
    )
    strict = lt.scale_scores(rows, scales, (1, 7), min_answered=1)
    assert strict.table.loc["long", "n_scored"] == 197


def test_scores_name_the_scale_with_a_turned_item(answers):
    with pytest.warns(lt.LatentiaWarning, match="Scale 's': Item 'b' runs against"):
        found = lt.scale_scores(answers, {"s": ["a", "b", "c"], "single": ["e"]})
    assert_allclose(found.scores["s"], answers[["a", "b", "c"]].mean(axis=1))
    assert found.scores["single"].equals(answers["e"].rename("single"))


def test_a_column_whose_name_starts_with_a_minus_is_not_reversed(answers):
    rows = answers.rename(columns={"c": "-a"})
    found = lt.scale_scores(rows, {"s": ["a", "-a"]})
    assert_allclose(found.scores["s"], rows[["a", "-a"]].mean(axis=1))


@pytest.mark.parametrize(
    ("items", "options", "error", "message"),
    [
        (["a", "-b"], {}, ValueError, "Reversing 'b' needs limits"),
        (["a", "-b"], {"limits": (1, 5)}, lt.DataError, "limits 1 to 5 leave out"),
        (["a", "-b"], {"limits": (6, 1)}, ValueError, "low, high"),
        (["a", "-z"], {}, lt.DataError, "'-z', which is no column"),
        (["a", "-a"], {}, lt.DataError, "'a' twice"),
        ("abc", {}, ValueError, "list of items"),
        (["a", "c"], {"min_answered": 2}, ValueError, "share from 0 to 1"),
    ],
)
def test_refusals_of_scale_scores(answers, items, options, error, message):
    with pytest.raises(error, match=message):
        lt.scale_scores(answers, {"s": items}, **options)


def test_scores_saved_without_rows_keep_only_their_table(answers, tmp_path):
    found = lt.scale_scores(answers, {"s": ["a", "c", "d"]})
    found.save(tmp_path / "all.nc", rows=True)
    found.save(tmp_path / "shared.nc", rows=False)
    assert lt.load(tmp_path / "all.nc").scores.equals(found.scores)
    assert lt.load(tmp_path / "shared.nc").table.equals(found.table)
    assert not hasattr(lt.load(tmp_path / "shared.nc"), "scores")
    assert b"id199" not in (tmp_path / "shared.nc").read_bytes()
