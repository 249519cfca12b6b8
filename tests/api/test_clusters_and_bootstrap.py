"""Robust fit indices, errors that allow for clusters of rows, and the bootstrap."""

import json
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from latentia.api.factor import stated_by
from latentia.inference.factor.bootstrap import resampled_weights
from latentia.inference.factor.sandwich import Survey
from tests.api.test_against_lavaan import keyed
from tests.api.test_defined_parameters import MEDIATION, labelled
from tests.api.test_paths_reference import by_name
from tests.fitted import THREE
from tests.rscript import run_r

ONE = "f =~ a + k*b + c + d; twice := 2*k"
ROBUST = ["cfi_robust", "tli_robust", "rmsea_robust", "rmsea_lower_robust", "rmsea_upper_robust"]


@pytest.fixture(scope="module")
def pupils():
    """50 classrooms of 3 to 9 pupils. Sites hold whole classrooms, and sexes do not."""
    rng = np.random.default_rng(0)
    room = np.repeat(np.arange(50), rng.integers(3, 10, 50))
    by_pupil, by_room = (
        rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, 4)) for n in (len(room), 50)
    )
    rows = pd.DataFrame(by_pupil + 0.8 * by_room[room], columns=list("abcd"))
    labels = {"room": [f"room {k}" for k in room], "site": room % 2, "sex": rows.index % 2}
    return rows.assign(**labels, count=1 + rows.index % 3).sample(frac=1, random_state=0)


def with_gaps(rows):
    return rows.assign(b=rows["b"].mask(rows["a"] > 1), c=rows["c"].mask(rows.index % 7 == 0))


def test_robust_indices_take_each_chi_squares_mean_from_it(hs):
    found = lt.FactorAnalysis(syntax=THREE).fit_ml(hs, robust=True).fit_indices
    assert found.rmsea_robust == pytest.approx(found.rmsea_scaled * found.scaling_factor**0.5)
    # As printed for lavaan's own example.
    assert_allclose(found[ROBUST], [0.930, 0.895, 0.092, 0.072, 0.114], atol=6e-4)


def test_robust_indices_with_gaps_estimate_those_of_the_complete_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 1)) + rng.normal(size=(20_000, 5))
    rows[:, :2] += 0.8 * rng.normal(size=(20_000, 1))
    gappy = rows.copy()
    gappy[:12_000, 0] = np.nan
    whole, part = (lt.FactorAnalysis(1).fit_ml(x, robust=True).fit_indices for x in (rows, gappy))
    assert part.rmsea < 0.7 * whole.rmsea
    assert part.rmsea_robust == pytest.approx(whole.rmsea, rel=0.1)
    assert 1 - part.cfi_robust == pytest.approx(1 - whole.cfi, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    "model", [lt.FactorAnalysis(syntax=ONE), lt.FactorAnalysis(1), lt.PPCA(1)], ids=type
)
def test_copies_of_a_row_in_one_cluster_add_no_information(pupils, model, gaps):
    rows = (with_gaps(pupils) if gaps else pupils)[list("abcd")]
    n, once = len(rows), model.fit_ml(rows, robust=True)
    thrice = model.fit_ml(pd.concat([rows.assign(id=range(n))] * 3), cluster="id")
    counted = model.fit_ml(rows, weights=np.full(n, 3), cluster=np.arange(n))
    for fit in thrice, counted:
        errors = fit.parameter_table()["se"]
        assert_allclose(errors, once.parameter_table()["se"] * (n / (n - 1)) ** 0.5, 1e-3, 1e-7)
        wanted = once.fit_indices.chisq_scaled * (n - 1) / n
        assert fit.fit_indices.chisq_scaled == pytest.approx(wanted, rel=1e-3 if gaps else 0.05)


def test_a_cluster_may_span_groups(pupils):
    """Two groups with the same rows, paired as clusters, cannot differ."""
    rows = pd.concat([pupils.assign(copy=1), pupils.assign(copy=2)])
    syntax = "f =~ a + c(k1, k2)*b + c + d; gap := k1 - k2"
    errors = labelled(
        lt.FactorAnalysis(syntax=syntax, group="copy").fit_ml(rows, cluster="room")
    ).se
    assert errors["gap"] < 1e-4 * errors["k1"]


def test_labels_follow_their_rows_however_they_are_given(pupils):
    model = lt.FactorAnalysis(syntax=ONE, group="sex")
    wanted = model.fit_ml(pupils, cluster="room").parameter_table()["se"]
    empty = pupils[:2].assign(a=np.nan, b=np.nan, c=np.nan, d=np.nan, room=None)
    padded = pd.concat([empty.assign(count=1), pupils[:3].assign(count=0), pupils.assign(count=1)])
    for rows, options in [
        (pupils, {"cluster": pupils["room"].sort_index()}),
        (pupils, {"cluster": list(pupils["room"])}),
        (pupils.set_index("room"), {"cluster": "room"}),
        (padded, {"cluster": "room", "weights": "count"}),
    ]:
        assert_allclose(model.fit_ml(rows, **options).parameter_table()["se"], wanted, 1e-5)


def test_clusters_that_cannot_serve_are_named(pupils):
    model = lt.FactorAnalysis(syntax=ONE)
    with pytest.warns(lt.LatentiaWarning, match="only 5 clusters, so the standard errors"):
        model.fit_ml(pupils, cluster=np.arange(len(pupils)) % 5)
    for rows, cluster, words in [
        (pupils.assign(room=pupils["room"].mask(pupils.index == 7)), "room", "Row 7 has no label"),
        (pupils.assign(room="one"), "room", "in one cluster"),
        (pupils, "a", "both the cluster and in the model"),
        (pupils, "class", "'class'"),
        (pupils, [1, 2], "a label for each"),
        (pupils, pupils["room"].rename(str), "another index"),
        (lt.Moments.from_data(pupils[list("abcd")]), "room", "cluster needs the rows"),
    ]:
        with pytest.raises(lt.DataError, match=words):
            model.fit_ml(rows, cluster=cluster)
    with pytest.raises(ValueError, match="cluster, robust or sampling_weights with Student"):
        lt.FactorAnalysis(syntax=ONE, tails="student").fit_ml(pupils, cluster="room")
    with pytest.raises(lt.DataError, match="differ in 'cluster'"):
        smaller = lt.FactorAnalysis(syntax="f =~ a + k*b + k*c + d").fit_ml(pupils, robust=True)
        lt.likelihood_ratio_test(smaller, model.fit_ml(pupils, cluster="room"))


def test_it_is_said_and_saved_without_a_label(pupils, tmp_path):
    fit = lt.FactorAnalysis(syntax=ONE).fit_ml(pupils, cluster="room", bootstrap=30)
    assert "30 bootstrap resamples of the 50 clusters" in repr(fit) and "Robust RMSEA" in repr(fit)
    fit.save(path := tmp_path / "fit.nc")
    assert b"room 1" not in path.read_bytes()
    for loaded in lt.load(path), lt.load(path, rows=pupils):
        assert repr(loaded) == repr(fit)
        assert loaded.parameter_table(0.8).equals(fit.parameter_table(0.8))
    fit.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert "computed for each resample" in page and "are the robust ones" in page
    assert "sandwich" not in page and "delta method" not in page


@pytest.mark.slow(but=["stated3-few", "stated4-plain"])
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize(
    ("stated", "kind"),
    [
        ({}, "plain"),
        ({}, "gaps"),
        ({}, "counts"),
        ({}, "few"),  # so that some resamples end on a boundary
        ({"tails": "student"}, "plain"),
        ({"scale_by": "variance"}, "survey"),
        ({"group": "sex", "equal": ["loadings", "intercepts"]}, "plain"),
    ],
)
def test_each_resample_has_the_estimates_of_a_fit_to_it(pupils, stated, kind):
    rows = {"gaps": with_gaps(pupils), "few": pupils[:22]}.get(kind, pupils)
    model, count = lt.FactorAnalysis(syntax=ONE, **stated), 19 if kind == "few" else 9
    weights = "count" if kind in ("counts", "survey") else None
    options = {"sampling_weights" if kind == "survey" else "weights": weights}
    fit = model.fit_ml(rows, seed=3, bootstrap=count, **options)
    assert ("bootstrap_boundary" in [found.code for found in fit.findings]) == (kind == "few")
    tables = [x.table for x in stated_by(model).problem(rows, weights, kind == "survey").groups]
    refits = []
    for drawn in islice(resampled_weights(tables, Survey(kind == "survey"), 3), count):
        assert_allclose([x.sum() for x in drawn], [table.n_obs for table in tables])
        by_row = pd.concat(pd.Series(x, table.index) for x, table in zip(drawn, tables))
        refit = model.fit_ml(rows, weights=by_row).parameter_table()
        refits.append(refit[["estimate", "standardized"]])
    table = fit.parameter_table(1 - 2 / (count + 1))  # whose ends are the least and the greatest
    for columns, summary in [
        (["se", "standardized_se"], np.std(refits, axis=0, ddof=1)),
        (["lower", "standardized_lower"], np.min(refits, axis=0)),
        (["upper", "standardized_upper"], np.max(refits, axis=0)),
    ]:
        assert_allclose(table[columns], summary, 1e-4, 1e-4)


@pytest.mark.slow(but=["None-options1", "None-options2", "sex-options4"])
@pytest.mark.filterwarnings("ignore:A group has only 25 clusters")
@pytest.mark.parametrize(
    ("group", "options"),
    [
        (None, {"robust": True}),
        (None, {"sampling_weights": "count"}),
        (None, {"weights": "count", "robust": True}),
        ("site", {"cluster": "room"}),
        ("sex", {"cluster": "room"}),
    ],
)
def test_the_bootstrap_agrees_with_the_sandwich(pupils, group, options):
    model = lt.FactorAnalysis(syntax=ONE, group=group)
    wald, drawn = (model.fit_ml(pupils, bootstrap=x, **options) for x in (None, 600))
    ratios = (drawn.parameter_table()["se"] / wald.parameter_table()["se"]).dropna()
    # 600 resamples leave each ratio an error of 3%, and the two differ by terms of order 1 / 25.
    assert abs(ratios.median() - 1) < 0.06 and ratios.between(0.8, 1.25).all()
    assert_allclose(drawn.reliability(), wald.reliability(), atol=0.03)


def test_resamples_that_fail_are_counted(pupils):
    rare = pupils.assign(d=pupils["d"].where(np.arange(len(pupils)) < 3))
    model = lt.FactorAnalysis(syntax="f =~ a + b + c + 1*d; d ~~ 0.8*d")
    with pytest.warns(lt.LatentiaWarning) as caught:
        fit = model.fit_ml(rare, bootstrap=60)
    tables = [stated_by(model).problem(rare).data.table]
    failed = sum(not x[:3].any() for (x,) in islice(resampled_weights(tables, Survey(), 0), 60))
    assert failed and any(f"60 resamples {failed} did not" in str(x.message) for x in caught)
    assert f"from {60 - failed} bootstrap resamples" in repr(fit)
    with pytest.raises(lt.FitError, match="0 converged"):
        lt.FactorAnalysis(syntax=ONE).fit_ml(pupils, bootstrap=5, max_iter=1)


def test_what_has_no_bootstrap_is_refused(pupils):
    model, columns = lt.FactorAnalysis(syntax=ONE), pupils[list("abcd")]
    for refused, rows, options, words in [
        (lt.FactorAnalysis(1), columns, {}, "bootstrap for an exploratory model"),
        (lt.FactorAnalysis(syntax=ONE, ordinal=True), columns > 0, {}, "with ordinal items"),
        (model, lt.Moments.from_data(columns), {}, "bootstrap needs the rows"),
        (model, pupils, {"weights": pupils["count"] / 2}, "not whole numbers"),
        (model, pupils, {"bootstrap": True}, "whole number of at least 2"),
    ]:
        with pytest.raises(ValueError, match=words):
            refused.fit_ml(rows, **{"bootstrap": 10} | options)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_clusters_against_lavaan(hs, gappy):
    labels = {"room": np.arange(301) // 4, "half": np.arange(301) // 152}
    labels["w"] = 1 + np.arange(301) % 3 / 2
    tables = {"whole": hs.assign(**labels), "gappy": gappy.assign(**labels)}
    cases = [
        (table, options)
        for table in tables
        for options in ({}, {"group": "half", "group.equal": "loadings"}, {"sampling.weights": "w"})
    ]
    program = """
    lapply(cases, function(text) {
      case <- jsonlite::fromJSON(text)
      given <- list(syntax, get(case[[1]]), cluster = "room", estimator = "MLR")
      fit <- suppressWarnings(do.call("sem", c(given, case[[2]])))
      list(table = parameterEstimates(fit), indices = as.list(fitMeasures(fit)))
    })"""
    texts = [
        json.dumps([name, {"missing": "ml" if name == "gappy" else "listwise", **options}])
        for name, options in cases
    ]
    records = {name: json.loads(x.to_json(orient="records")) for name, x in tables.items()}
    answers = run_r("lavaan", program, cases=texts, syntax=MEDIATION, **records)
    for (name, options), wanted in zip(cases, answers, strict=True):
        model = lt.FactorAnalysis(
            syntax=MEDIATION, group=options.get("group"), equal=options.get("group.equal", ())
        )
        weights = options.get("sampling.weights")
        fit = model.fit_ml(tables[name], cluster="room", sampling_weights=weights)
        groups = list(getattr(fit, "groups", []))
        ours = by_name(fit.parameter_table(), groups or [""])
        for (lhs, op, rhs, group), row in keyed(wanted["table"]).items():
            if op != "~1":
                found = ours[lhs, op, rhs, group]
                assert found.se == pytest.approx(row["se"], rel=2e-3), (name, options, lhs, rhs)
        theirs = {
            k.replace(".ci", "").replace(".", "_"): x for k, (x,) in wanted["indices"].items()
        }
        for index in ["chisq_scaled", "cfi_scaled", *ROBUST]:
            assert fit.fit_indices[index] == pytest.approx(theirs[index], rel=1e-3), (name, options)
