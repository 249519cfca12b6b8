"""Matrices as journals and programs print them."""

import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from tests.data.files.conftest import advice

NAMES = ["Calm", "Trait worry", "Sleep", "Mood"]
R = np.array(
    [[1, -0.45, 0.3, 0.52], [-0.45, 1, -0.2, -0.38], [0.3, -0.2, 1, 0.1], [0.52, -0.38, 0.1, 1]]
)
MEAN, SD = np.array([3.1, 2.4, 7.25, 4]), np.array([0.8, 1.1, 1.5, 0.95])
FULL = pd.DataFrame(R, NAMES, NAMES)
LOWER, UPPER = FULL.where(np.tri(4, dtype=bool)), FULL.where(np.tri(4, dtype=bool).T)
STRICT = FULL.where(np.tri(4, k=-1, dtype=bool))

APA = """Table 2
Correlations among the scales

Variable,1,2,3,4
1. Calm,\u2014,,,
2. Trait worry,\u2212.45**,\u2014,,
3. Sleep,.30*,\u2212.20†,\u2014,
4. Mood,.52***,\u2212.38**,.10,\u2014

"Note. N = 90, * p < .05."
"""
WITH_STATISTICS = """Variable,M,SD,1,2,3
1. Calm,3.1,0.8,,,
2. Trait worry,2.4,1.1,-.45**,,
3. Sleep,7.25,1.5,.30*,-.20,
4. Mood,4,.95,.52***,-.38**,.10
"""

CORRELATIONS = {
    "full": FULL.to_csv(),
    "no row names": FULL.to_csv(index=False),
    "no column names": FULL.to_csv(header=False),
    "rows in another order": FULL[::-1].to_csv(),
    "lower": LOWER.to_csv(),
    "upper": UPPER.to_csv(),
    "ragged": "\n".join(line.rstrip(",") for line in LOWER.to_csv().splitlines()),
    "no diagonal": STRICT.to_csv(),
    "no diagonal, above": STRICT.T.to_csv(),
    "no first row or last column": STRICT.iloc[1:, :-1].to_csv(),
    "no first column or last row": STRICT.T.iloc[:-1, 1:].to_csv(),
    "no last column": STRICT.iloc[:, :-1].to_csv(),
    "no corner": FULL.to_csv(index_label=False),
    "R's write.table": FULL.to_csv(index_label=False, sep=" ", quoting=2),
    "decimal commas": LOWER.to_csv(sep=";", decimal=","),
    "dashes above": LOWER.to_csv(na_rep="-"),
    "numbered columns": STRICT.to_csv(header=["(1)", "(2)", "(3)", "(4)"]),
    "numbered columns, above": STRICT.T.to_csv(header=["1.", "2.", "3.", "4."]),
    "numbers in a column of their own": LOWER.set_axis(range(1, 5), axis=1)
    .reset_index(names="Scale")
    .set_axis(range(1, 5))
    .to_csv(),
    "APA": APA,
    "APA with tabs": APA.replace(",", "\t"),
    "APA copied from a PDF": APA.replace(",", " ").replace('"', ""),
    "subheadings": APA.replace("1. Calm", "Traits\n1. Calm").replace("3. S", "States,,,,\n3. S"),
    "reliabilities in brackets": APA.replace("\u2014", "(.81)", 2).replace("\u2014", "[.9]", 1),
    "some reliabilities": APA.replace("\u2014", ".81", 2),
    "p values below": APA.replace("3. Sleep", ",(.001),,,\n3. Sleep"),
    "a space after the sign": APA.replace("\u2212", "\u2212 "),
    "a rule below the names": APA.replace(",", "|").replace("4\n", "4\n---|:---:|---|---|---\n", 1),
    "both triangles, no diagonal": FULL.mask(FULL == 1).to_csv(index=False),
    "a column of reliabilities": LOWER.assign(alpha=[0.8, 0.7, 0.9, 0.85]).to_csv(),
    "SPSS's output": "Correlations\n,,"
    + ",".join(NAMES)
    + "".join(
        f"\n{name},Pearson Correlation,{','.join(map(str, row))}"
        "\n,Sig. (2-tailed),.000,,.012,.300\n,N,90,90,90,90"
        for name, row in zip(NAMES, R)
    ),
}


@pytest.mark.parametrize("name", CORRELATIONS)
def test_printed_correlations(saved, name):
    moments = lt.read_matrix(saved(CORRELATIONS[name]), n_obs=90)
    assert moments.n_obs == 90 and list(moments.columns) == NAMES
    assert_allclose(moments.covariance, R)


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("shape", [FULL, LOWER, UPPER], ids=["full", "lower", "upper"])
@pytest.mark.parametrize("scale", [1, 400])
def test_no_names(saved, shape, separator, scale):
    lines = (
        separator.join(f"{x:g}" for x in row.dropna()) for _, row in (shape * scale).iterrows()
    )
    moments = lt.read_matrix(saved("\n".join(lines)), n_obs=90)
    assert list(moments.columns) == ["V1", "V2", "V3", "V4"]
    assert_allclose(moments.covariance, R * scale)


COVARIANCES = {
    "columns before": WITH_STATISTICS,
    "apart by spaces": WITH_STATISTICS.replace(",", "  "),
    "columns after": LOWER.assign(Mean=MEAN, SD=SD).to_csv(),
    "columns after, apart by spaces": LOWER.assign(Mean=MEAN, SD=SD)
    .set_axis(["1", "2", "3", "4", "M", "SD"], axis=1)
    .to_csv()
    .replace(",", " "),
    "rows below": pd.concat([UPPER, pd.DataFrame([MEAN, SD], ["M", "Std. Dev."], NAMES)]).to_csv(),
    "beside covariances": (LOWER * np.outer(SD, SD)).assign(M=MEAN, SD=SD).to_csv(),
}


@pytest.mark.parametrize("name", COVARIANCES)
def test_means_and_deviations_give_covariances(saved, name):
    path = saved(COVARIANCES[name])
    moments = lt.read_matrix(path, n_obs=90)
    assert list(moments.columns) == NAMES
    assert_allclose(moments.covariance, R * np.outer(SD, SD))
    assert_allclose(moments.mean, MEAN)
    part = lt.read_matrix(path, n_obs=90, columns=["mood", "Calm"])
    assert_allclose(part.covariance, moments.covariance.iloc[[3, 0], [3, 0]])


def test_numbered_items_apart_by_spaces(saved):
    text = "1 2 3\nItem 1 1.00\nItem 2 -.45 1.00\nItem 3 .30 -.20 1.00\n"
    moments = lt.read_matrix(saved(text), n_obs=90)
    assert list(moments.columns) == ["Item 1", "Item 2", "Item 3"]
    assert_allclose(moments.covariance, R[:3, :3])


def test_a_column_that_has_no_row_is_left_out(saved):
    path = saved(STRICT.assign(Items=[5, 4, 6, 3])[["Items", *NAMES]].to_csv())
    with pytest.warns(lt.LatentiaWarning, match="'Items' has no row"):
        assert_allclose(lt.read_matrix(path, n_obs=90).covariance, R)


def test_variables_may_be_called_like_statistics(saved):
    named = LOWER.set_axis(["N", "M", "SD", "E"]).set_axis(["N", "M", "SD", "E"], axis=1)
    for index in (True, False):
        assert_allclose(lt.read_matrix(saved(named.to_csv(index=index)), n_obs=90).covariance, R)


@pytest.mark.parametrize("labels", [range(4), [400, 410, 420, 430]])
def test_variables_named_by_numbers(saved, labels):
    moments = lt.read_matrix(saved(pd.DataFrame(R, labels, labels).to_csv()), n_obs=90)
    assert list(moments.columns) == list(map(str, labels))
    assert_allclose(moments.covariance, R)


@pytest.mark.parametrize("text, read", [(APA, "reliabilities"), (STRICT.to_csv(), "variances")])
def test_bare_numbers_on_the_diagonal_can_be_read_two_ways(saved, text, read):
    if read == "variances":
        text = (STRICT.fillna(0) + 0.8 * np.eye(4)).where(LOWER.notna()).to_csv()
    path = saved(text.replace("\u2014", ".80"))
    expected = {"reliabilities": R, "variances": R - 0.2 * np.eye(4)}
    with pytest.warns(lt.LatentiaWarning, match=f"diagonal.*read as {read}") as caught:
        assert_allclose(lt.read_matrix(path, n_obs=90).covariance, expected[read])
    assert advice(caught[0].message, "diagonal") == {"diagonal": read}
    for diagonal, matrix in expected.items():
        assert_allclose(lt.read_matrix(path, n_obs=90, diagonal=diagonal).covariance, matrix)


def test_a_triangle_whose_diagonal_is_in_doubt(saved):
    with pytest.warns(lt.LatentiaWarning, match="correlations without their diagonal"):
        lt.read_matrix(saved(".4\n.2 .3\n"), n_obs=90)
    path = saved("Covariances\na,.4\nb,.2,.3\n")
    with pytest.warns(lt.LatentiaWarning, match="If it is a heading") as caught:
        lt.read_matrix(path, n_obs=90)
    moments = lt.read_matrix(path, n_obs=90, **advice(caught[0].message, "skip"))
    assert_allclose(moments.covariance, [[0.4, 0.2], [0.2, 0.3]])


def spss_matrix():
    table = pd.DataFrame(np.vstack([MEAN, SD, [90] * 4, R]), columns=list("abcd"))
    table.insert(0, "VARNAME_", ["", "", "", *"abcd"])
    table.insert(0, "ROWTYPE_", ["MEAN", "STDDEV", "N", *["CORR"] * 4])
    return table


def test_an_spss_matrix_file(tmp_path):
    pyreadstat.write_sav(spss_matrix(), path := tmp_path / "a.sav")
    moments = lt.read_matrix(path, n_obs=90)
    assert_allclose(moments.covariance, R * np.outer(SD, SD))
    with pytest.warns(lt.LatentiaWarning, match="sample size of 90, but 120"):
        lt.read_matrix(path, n_obs=120)


@pytest.mark.parametrize(
    "name, write",
    [
        ("a.xlsx", lambda x, p: x.to_excel(p, startrow=2, startcol=1)),
        ("a.pq", pd.DataFrame.to_parquet),
    ],
)
def test_other_formats(tmp_path, name, write):
    write(LOWER, tmp_path / name)
    assert_allclose(lt.read_matrix(tmp_path / name, n_obs=90).covariance, R)


@pytest.mark.parametrize(
    "text, message",
    [
        (APA.replace(".10", "n.s."), "Line 8, column 'Sleep' holds 'n.s.'"),
        (
            LOWER.to_csv()
            .replace("0.45", "0.45a")
            .replace("0.3,", "0.3b,")
            .replace("0.52", "0.52a"),
            "holds '-0.45a'",
        ),
        (APA.replace(".10", ""), "no entry for columns 'Sleep', 'Mood'"),
        (APA.replace("\u2014,,,", "\u2014,.2,,"), "not symmetric"),
        ((STRICT * 9).to_csv(), "diagonal has no variance"),
        (FULL[:2].to_csv(index=False), "square matrix.*2 rows of 4 numbers"),
        ("a,b\n" + "1.5,2\n" * 500, "square matrix"),
        ("a,b\nx,y\n", "no matrix"),
    ],
)
def test_refusals(saved, text, message):
    with pytest.raises(lt.DataError, match=f"data.csv: .*{message}"):
        lt.read_matrix(saved(text), n_obs=90)


AS_ROWS = {
    "frame": FULL,
    "array": R,
    "covariances": R * np.outer(SD, SD),
    "triangle": LOWER,
    "no diagonal": STRICT.to_numpy()[:, :-1],
    "some columns": FULL.iloc[:, 1:3],
    "rows in another order": FULL[::-1],
    "after M and SD": np.c_[MEAN, SD, R],
    "a journal's": pd.read_csv(io.StringIO(WITH_STATISTICS.replace("*", "")), index_col=0),
    "SPSS's": spss_matrix().set_index(["ROWTYPE_", "VARNAME_"]),
}


@pytest.mark.parametrize("name", AS_ROWS)
def test_a_matrix_is_not_fitted_as_rows(name):
    fits = lt.PCA(1).fit, lt.FactorAnalysis(1).fit_ml, lt.KernelPCA(1).fit, lt.Moments.from_data
    for fit in (*fits, lt.SphericalMixture(1).fit_ml):
        with pytest.raises(lt.DataError, match=r"correlation matrix.*from_covariance"):
            fit(AS_ROWS[name])


def test_small_tables_are_still_rows(X, answers):
    for n_rows in range(2, 10):
        for table in (X, answers.to_numpy(), np.eye(6)):
            assert lt.Moments.from_data(table[:n_rows]).n_obs == len(table[:n_rows])
