"""A result that is saved, pickled or reported by default gives away no row and no row's label."""

import base64
import pickle
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import latentia as lt
from latentia import sklearn as estimators
from latentia.checks.findings import warning
from latentia.views import view_of
from tests.results import kinds
from tests.results.kinds import KINDS, build

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

DOMAIN = "@clinic.test"
NEED_THEIR_ROWS = ("kernel_pca", "kernel_pca_cholesky", "spectral")
MEANS_ARE_ROWS = ("mixture_given", "mixture_with_a_collapse")
SYNTAX = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6"
SHORT = {"num_chains": 2, "num_samples": 60, "thin": 1, "progress": False}


def people(n, seed=0):
    """Scores like the examples', in which no two cells are alike."""
    rng, pool = np.random.default_rng(seed), lt.load_example("holzinger_swineford").iloc[:, :6]
    cells = pool.to_numpy()[rng.choice(len(pool), n, replace=False)] + rng.normal(0, 0.05, (n, 6))
    return pd.DataFrame(cells, [f"p{i}{DOMAIN}" for i in range(n)], pool.columns)


def with_gaps(rows):
    return rows.mask(np.random.default_rng(1).random(rows.shape) < 0.08)


def arrays_in(path):
    with xr.open_datatree(path) as tree:
        return [own.values for node in tree.subtree for own in node.variables.values()]


def assert_holds_nobody(content, rows):
    assert DOMAIN.encode() not in content
    cells = rows.select_dtypes("float").to_numpy().ravel()
    for cell in cells[np.isfinite(cells) & (cells % 1 != 0)]:
        assert cell.tobytes() not in content and repr(float(cell)).encode() not in content


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_saves_a_row_or_grows_with_the_rows(kind, tmp_path, monkeypatch):
    sizes, path = [], tmp_path / "fit.nc"
    for n in (67, 201):
        rows = people(n)
        monkeypatch.setattr(kinds, "ROWS", rows)
        monkeypatch.setattr(kinds, "GAPPY", with_gaps(rows))
        monkeypatch.setattr(kinds, "_COUNTS", 1 + np.arange(n) % 3)
        result = build(kind)
        if kind in NEED_THEIR_ROWS:
            with pytest.raises(ValueError, match="rows=True"):
                result.save(path)
            assert not path.exists()
            return
        result.save(path)
        arrays = arrays_in(path)
        content = path.read_bytes() + b"".join(own.tobytes() for own in arrays)
        assert_holds_nobody(content, rows.iloc[3:] if kind in MEANS_ARE_ROWS else rows)
        assert not [own.shape for own in arrays if n in own.shape]
        sizes.append(sum(own.size for own in arrays if own.dtype != "u1"))
    # Equal arrays are written once, so the count may move, but by less than a value a row.
    assert sizes[1] - sizes[0] < 201 - 67


def survey(n=150):
    """With an unused column, a group, counts, an empty row, a row of weight 0 and an outlier."""
    rows = people(n, 2)
    rows.iloc[3], rows.iloc[11] = np.nan, 80 * rows.iloc[11]
    count = 1.0 + np.arange(n) % 3
    count[[5, 11]] = 0, 1
    site = np.resize(["north", "south"], n)
    return rows.assign(age=20.0 + np.arange(n) % 40, site=site, count=count, note="none")


def tame(rows):
    return rows.drop(rows.index[11])


CELLS = [f"x{j}" for j in range(1, 7)]
GAPPY = tame(survey()).pipe(lambda rows: rows.assign(**with_gaps(rows[CELLS])))
WORDED = GAPPY.assign(x4=pd.cut(GAPPY["x4"], [-9, 2.5, 3.5, 99], labels=["low", "mid", "high"]))
CFA = lt.FactorAnalysis(syntax=SYNTAX)
GROUPED = lt.FactorAnalysis(syntax=SYNTAX, group="site", equal=["loadings"])
ITEMS = lt.FactorAnalysis(syntax=SYNTAX, ordinal=["x4"])
CASES = {
    "complete": (people(90), lt.FactorAnalysis(2, "oblimin").fit_ml),
    "means": (people(90), lt.FactorAnalysis(syntax=f"{SYNTAX}; x1 ~ 1").fit_ml),
    "gaps": (GAPPY[CELLS], lt.FactorAnalysis(2, "oblimin").fit_ml),
    "array": (GAPPY[CELLS].to_numpy(), lt.PPCA(2).fit_ml),
    "robust": (GAPPY, lambda rows: CFA.fit_ml(rows, robust=True, weights="count")),
    "sampled": (GAPPY, lambda rows: CFA.fit_ml(rows, sampling_weights="count")),
    "student": (GAPPY[CELLS], lt.FactorAnalysis(2, tails="student").fit_ml),
    "groups": (GAPPY, lambda rows: GROUPED.fit_ml(rows, weights="count")),
    "sampled_groups": (GAPPY, lambda rows: GROUPED.fit_ml(rows, sampling_weights="count")),
    "items": (WORDED, lambda rows: ITEMS.fit_wls(rows, weights="count")),
    "posterior": (GAPPY[CELLS], lambda rows: lt.FactorAnalysis(2).fit_mcmc(rows, **SHORT)),
    "invariance": (GAPPY, lambda rows: lt.invariance(CFA, rows, "site")),
    "outlier": (survey(), lambda rows: CFA.fit_ml(rows, weights="count")),
    "mixture": (
        GAPPY[[*CELLS, "count"]],
        lambda x: lt.GaussianMixture(2).fit_ml(x, weights="count"),
    ),
    "projection": (people(90), lambda rows: lt.SphericalMixture(4).fit_projection(rows, seed=5)),
    "distances": (people(90), lambda rows: lt.SphericalMixture(4).fit_distances(rows, seed=5)),
    "pca": (people(90), lt.PCA(2).fit),
    "scales": (GAPPY, lambda rows: lt.scale_scores(rows, {"a": ["x3", "-x1", "x2"]}, (-5, 15))),
}
PAPER = {
    "parameters": lambda fit: fit.parameter_table(),
    "indices": lambda fit: fit.fit_indices,
    "modifications": lambda fit: fit.modification_indices(),
    "reliability": lambda fit: fit.reliability(),
    "observed": lambda fit: fit.reliability(observed=True),
    "residuals": lambda fit: fit.residual_correlations,
    "rotated": lambda fit: fit.rotate("promax").parameter_table(),
}
BY_ROW = {
    "loo": lambda fit: fit.loo().elpd_i,
    "check": lambda fit: fit.predictive_check(5),
    "labels": lambda fit: fit.labels,
    "scores": lambda fit: fit.scores,
    "rows": lambda fit: view_of(fit).data.rows.frame(),
    "weights": lambda fit: pd.Series(view_of(fit).data.rows.counts),
}


@cache
def fitted(case):
    rows, fit = CASES[case]
    return fit(rows)


def assert_same_answers(loaded, fit, questions, rtol):
    asked = 0
    for name, ask in questions.items():
        try:
            expected = pd.DataFrame(ask(fit))
        except (AttributeError, ValueError):  # not defined for this kind of result
            continue
        found = pd.DataFrame(ask(loaded))
        pd.testing.assert_frame_equal(found, expected, rtol=rtol, atol=rtol, obj=name)
        asked += 1
    assert asked


@pytest.mark.slow(but=["posterior"])
@pytest.mark.parametrize("case", list(CASES)[:11])
def test_the_tables_of_a_paper_need_no_rows(case, tmp_path):
    fitted(case).save(tmp_path / "first.nc")
    lt.load(tmp_path / "first.nc").save(tmp_path / "fit.nc")
    assert_same_answers(lt.load(tmp_path / "fit.nc"), fitted(case), PAPER, 1e-6)


@pytest.mark.slow
def test_fits_without_rows_are_tested_and_compared(tmp_path):
    larger = lt.FactorAnalysis(syntax=f"{SYNTAX}; x3 ~~ x5; x1 ~~ x4; x2 ~~ x6; x2 ~~ x5")
    fits = {
        "smaller": fitted("robust"),
        "larger": larger.fit_ml(GAPPY, robust=True, weights="count"),
        "shuffled": larger.fit_ml(GAPPY.iloc[::-1], robust=True, weights="count"),
    }
    for name, fit in fits.items():
        fit.save(tmp_path / name)
    small, large, shuffled = (lt.load(tmp_path / name) for name in fits)
    expected = lt.likelihood_ratio_test(fits["smaller"], fits["larger"])
    assert lt.likelihood_ratio_test(small, large) == expected
    assert lt.compare({"a": small, "b": fits["larger"]}).loc["a", "bic"] == small.bic_with_means
    with pytest.raises(lt.DataError, match="different data"):
        lt.compare({"a": small, "b": shuffled})


@pytest.mark.slow(but=["mixture", "distances", "scales"])
@pytest.mark.parametrize("case", CASES)
def test_the_fitted_table_gives_the_rows_back_and_no_other_does(case, tmp_path):
    rows, fit, path = CASES[case][0], fitted(case), tmp_path / "fit.nc"
    fit.save(path)
    assert_holds_nobody(path.read_bytes(), pd.DataFrame(rows))
    loaded = lt.load(path, rows=rows)
    assert loaded.findings == fit.findings and repr(loaded) == repr(fit)
    assert_same_answers(loaded, fit, BY_ROW | PAPER, 1e-12)

    frame = pd.DataFrame(rows)
    changed = frame.copy()
    changed.iloc[20, 0] = np.nan_to_num(changed.iloc[20, 0]) + 1e-9
    swapped = frame.rename(columns=dict(zip(frame.columns[:2], frame.columns[1::-1])))
    others = [changed, frame.iloc[1:], frame.iloc[::-1], swapped]
    if view_of(fit).data.is_weighted:
        others += [frame.drop(columns="count"), frame.assign(count=frame["count"] + 1)]
    for other in others:
        with pytest.raises(lt.DataError, match="not the rows that were fitted"):
            lt.load(path, rows=other)


@pytest.mark.slow
def test_what_needs_the_rows_says_how_to_give_them_back(tmp_path):
    for case, name in ("posterior", "loo"), ("posterior", "check"), ("projection", "labels"):
        fitted(case).save(tmp_path / "fit.nc")
        with pytest.raises(lt.DataError, match=r"lt\.load\(path, rows=X\)"):
            BY_ROW[name](lt.load(tmp_path / "fit.nc"))


def test_weights_that_were_no_column_are_given_back_too(tmp_path):
    rows, counts, path = people(60), 1 + np.arange(60) % 4, tmp_path / "fit.nc"
    lt.PPCA(1).fit_ml(rows, weights=counts).save(path)
    with pytest.raises(lt.DataError, match="weights="):
        lt.load(path, rows=rows)
    assert_allclose(view_of(lt.load(path, rows=rows, weights=counts)).data.rows.weights, counts)


def test_pca_knows_the_rows_beyond_its_sample(tmp_path):
    rows = np.random.default_rng(0).normal(size=(2_500, 3))
    fit = lt.PCA(1).fit(rows, seed=4)
    fit.save(tmp_path / "fit.nc")
    assert_same_answers(lt.load(tmp_path / "fit.nc", rows=rows), fit, BY_ROW, 1e-12)
    rows[np.setdiff1d(np.arange(2_500), view_of(fit).data.rows.index)[0]] += 1e-3
    with pytest.raises(lt.DataError, match="not the rows"):
        lt.load(tmp_path / "fit.nc", rows=rows)


@pytest.mark.slow(but=["False-shape1"])
@pytest.mark.parametrize("shape", [(8, 40), (12, 12)])
@pytest.mark.parametrize("gaps", [False, True])
def test_a_table_with_no_more_rows_than_columns_leaves_no_covariances(shape, gaps, tmp_path):
    rows = np.random.default_rng(0).normal(size=shape)
    rows[0, 0] = np.nan if gaps else 1.5
    fit = lt.PPCA(1).fit_ml(rows)
    fit.save(tmp_path / "fit.nc")
    wide = [own.shape for own in arrays_in(tmp_path / "fit.nc") if own.ndim > 1]
    assert not [own for own in wide if own[-1] == shape[1] and own[-2] >= shape[0] - 1]
    loaded = lt.load(tmp_path / "fit.nc")
    assert_same_answers(loaded, fit, {name: PAPER[name] for name in list(PAPER)[:2]}, 1e-6)


def page_of(result, path, **options):
    """With its figures decoded."""
    result.report(path, **options)
    page = path.read_text("utf-8")
    figures = re.findall(r"base64,([\w+/=]+)", page)
    return page + "".join(base64.b64decode(figure).decode() for figure in figures)


@pytest.mark.slow
def test_a_report_points_to_a_row_by_its_place_in_the_table(tmp_path):
    fit, page = fitted("outlier"), tmp_path / "page.html"
    fit.save(tmp_path / "fit.nc")
    for result in fit, lt.load(tmp_path / "fit.nc"):
        text = page_of(result, page)
        assert "Row 11 dominates" in text and DOMAIN not in text
        assert "frequency weights" in text and "expected if it alone were freed" in text
    assert f"p11{DOMAIN}" in page_of(fit, page, row_labels=True)


def test_a_report_numbers_the_outliers_of_student_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("latentia.report.figures.of_estimates", lambda result: [])
    monkeypatch.setattr("latentia.report.figures.of_diagnostics", lambda result: [])
    text = page_of(lt.PPCA(1, tails="student").fit_ml(survey()[CELLS]), tmp_path / "page.html")
    assert "Lowest tail weights: row 11 " in text and DOMAIN not in text


@pytest.mark.parametrize("labels", ["repeated", "numbers", "levels"])
def test_no_kind_of_label_is_saved_in_a_finding(labels, tmp_path):
    rows = survey()[CELLS]
    index = {
        "repeated": [f"ward{i % 7}{DOMAIN}" for i in range(len(rows))],
        "numbers": 770_000 + np.arange(len(rows)),
        "levels": pd.MultiIndex.from_arrays([rows.index, np.arange(len(rows))]),
    }[labels]
    lt.PPCA(1).fit_ml(rows.set_axis(index)).save(tmp_path / "fit.nc")
    (found,) = (x for x in lt.load(tmp_path / "fit.nc").findings if x.code == "dominant_rows")
    assert found.subjects == (() if labels == "repeated" else (11,))
    assert DOMAIN not in found.text and "770011" not in found.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["FactorAnalysis", "PPCA", "GaussianMixture", "SphericalMixture", "PCA"]
)
def test_a_pickled_estimator_holds_nobody(name):
    rows = survey()[CELLS].dropna()
    # A full covariance of its own would collapse on the wild row.
    shape = {"covariance_type": "tied"} if name == "GaussianMixture" else {}
    estimator = getattr(estimators, name)(n_components=2, **shape).fit(rows)
    assert_holds_nobody(content := pickle.dumps(estimator), rows.drop(f"p11{DOMAIN}"))
    assert_allclose(pickle.loads(content).score(rows), estimator.score(rows))
    assert view_of(estimator.result_).data.rows is not None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["KernelPCA", "SpectralClustering"])
def test_a_pickled_estimator_that_needs_its_rows_holds_no_labels(name):
    rows = survey()[CELLS].dropna()
    estimator = getattr(estimators, name)(2).fit(rows)
    content, method = pickle.dumps(estimator), "transform" if name == "KernelPCA" else "predict"
    assert DOMAIN.encode() not in content
    assert_allclose(getattr(pickle.loads(content), method)(rows), getattr(estimator, method)(rows))


def test_a_finding_that_quotes_another_names_nobody(tmp_path):
    """As the command line keeps what other fits of a selection said."""
    rows = survey()[CELLS]
    said = [
        *lt.PPCA(1).fit_ml(rows).warnings,
        *lt.PPCA(1).fit_mcmc(rows, **SHORT).loo().warnings,
        *(found.text for found in lt.select(lt.SphericalMixture, rows, range(1, 3)).findings),
    ]
    quotes = [warning("remark", "data", f"Before: {text}") for text in said if DOMAIN in text]
    assert len(quotes) >= 3
    replace(fitted("complete"), findings=quotes).save(tmp_path / "fit.nc")
    assert_holds_nobody((tmp_path / "fit.nc").read_bytes(), rows)
