import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from benchmarks.workloads import factor_data, mixture_data, separated_data
from evidence.selection import rough_table

QUIET = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def codes(selection):
    return {found.code: found for found in selection.findings}


@pytest.mark.slow
def test_select_finds_factors_and_none_in_noise():
    found = lt.select(
        lt.FactorAnalysis, factor_data(500, 12, 3).rows, range(1, 5), rotation="oblimin"
    )
    assert (
        found.best == 3 and set(found.choices.values()) == {3} and list(found.fits) == [1, 2, 3, 4]
    )
    assert found.fits[3].rotation == "oblimin" and "Recommended: 3 factors" in repr(found)
    assert (found.table["sbic"] <= found.table["bic"] + 1e-6).all()
    noise = np.random.default_rng(0).normal(size=(500, 12))
    for model in (lt.FactorAnalysis, lt.PPCA):
        found = lt.select(model, noise, range(1, 3))
        assert found.best == 0 and found.fits[0].loadings.shape == (12, 0)


def test_select_says_when_to_doubt_it(X):
    with pytest.warns(lt.LatentiaWarning) as caught:
        lt.select(lt.FactorAnalysis, X, [1, 4])
    said = " ".join(str(warning.message) for warning in caught)
    assert "4 was not fitted" in said and "upper edge" in said and "criteria disagree" in said
    with pytest.warns(lt.LatentiaWarning) as caught:
        assert lt.select(lt.SphericalMixture, lt.load_example("iris"), range(1, 5)).best == 4
    assert any("another shape" in str(warning.message) for warning in caught)


@pytest.mark.long
@QUIET
def test_select_counts_clusters_and_uses_loo_on_request(X):
    assert lt.select(lt.SphericalMixture, mixture_data(300, 5, 3, 3.0).rows, range(1, 5)).best == 3
    found = lt.select(lt.FactorAnalysis, X, range(1, 4), loo=True)
    assert (found.best, found.rule) == (2, "LOO") and found.table["elpd"].notna().all()


@pytest.mark.slow
def test_parallel_analysis_matches_direct_simulation(X):
    rng = np.random.default_rng(1)
    tops = [np.linalg.eigvalsh(np.corrcoef(rng.normal(size=(6, 200))))[-1] for _ in range(1000)]
    table = lt.select(lt.FactorAnalysis, X).table
    assert table.loc[1, "noise_eigenvalue"] == pytest.approx(np.quantile(tops, 0.95), abs=0.04)
    assert table.loc[1, "eigenvalue"] == pytest.approx(np.linalg.eigvalsh(np.corrcoef(X.T))[-1])


@pytest.mark.slow(but=["size1-recipe1-parallel analysis"])
@QUIET
@pytest.mark.parametrize(
    ("size", "recipe", "misled"),
    [
        ((2_000, 12, 2), {"minor": 0.07}, "singular BIC"),
        ((2_000, 60, 2), {"minor": 0.08}, "parallel analysis"),
        ((150, 20, 2), {"tail_df": 3}, "singular BIC"),
        ((1_000, 9, 3), {"correlation": 0.7}, "parallel analysis"),
        ((1_000, 9, 3), {"correlation": 0.7, "gaps": 0.05}, "parallel analysis"),
    ],
)
def test_structure_is_found_where_a_plain_criterion_is_misled(size, recipe, misled):
    q = size[2]
    found = lt.select(lt.FactorAnalysis, rough_table(*size, 0, **recipe), range(q + 2))
    assert found.best == q != found.choices[misled]


@pytest.mark.slow
@QUIET
def test_small_factors_with_columns_of_their_own_are_kept_beside_a_large_one():
    rows = np.c_[rough_table(400, 20, 1, 0), rough_table(400, 12, 3, 0, strength=0.45)]
    found = lt.select(lt.FactorAnalysis, rows, [4])
    assert found.choices["the structure rule"] == 4 and found.table.loc[4, "drop"] < 2.5


@pytest.mark.slow
@QUIET
@pytest.mark.parametrize("model", [lt.FactorAnalysis, lt.PPCA])
def test_wild_rows_make_no_factor(model):
    rows = rough_table(300, 12, 2, 0)
    rows[0], rows[1, :3] = 1e4, -999
    assert lt.select(model, rows, range(4)).best == 2


@pytest.mark.slow
@QUIET
def test_units_and_moments_leave_the_count_as_it_is():
    rows = rough_table(1_000, 9, 3, 0, correlation=0.7)
    plain, scaled = (
        lt.select(lt.FactorAnalysis, table, [3])
        for table in (rows, 1e7 + rows * np.logspace(-2, 6, 9))
    )
    assert_allclose(scaled.table["drop"], plain.table["drop"], rtol=0.01)
    assert lt.select(lt.FactorAnalysis, lt.Moments.from_data(rows), [3]).choices == plain.choices


@pytest.mark.slow
@QUIET
def test_the_default_range_grows_past_the_choice():
    found = lt.select(lt.PPCA, rough_table(500, 44, 11, 0))
    assert found.best == 11 and list(found.fits) == list(range(14))
    found = lt.select(lt.SphericalMixture, separated_data(10, 12.0, n=200, k=9).rows)
    assert found.best == 9 and max(found.fits) == 11 and "edge_of_range" not in codes(found)


@QUIET
def test_a_choice_outside_the_counts_given_is_told():
    found = lt.select(lt.PPCA, rough_table(500, 20, 4, 0), [1, 2])
    assert found.best == 2 and "4 factors" in codes(found)["choice_not_fitted"].text


@pytest.mark.slow
@QUIET
def test_prediction_counts_the_minor_factors_that_structure_leaves_out():
    rows = rough_table(3_000, 12, 2, 0, minor=0.07)
    found = lt.select(lt.PPCA, rows, goal="prediction")
    assert found.best == found.table["elpd"].idxmax() > found.choices["the structure rule"] == 2
    assert "by held-out density" in repr(found)


@pytest.mark.slow
@QUIET
def test_prediction_scores_the_folds_given(X, B):
    pairs = iter([(np.arange(150), np.arange(150, 200))])
    found = lt.select(lt.FactorAnalysis, X, range(3), goal="prediction", folds=pairs)
    independent = stats.norm(X[:150].mean(0), X[:150].std(0)).logpdf(X[150:]).sum()
    assert found.table.loc[0, "elpd"] == pytest.approx(independent) and found.best == 2
    assert lt.select(lt.SphericalMixture, B, [1, 2], goal="prediction").best == 2


@pytest.mark.slow
@QUIET
def test_counts_lost_to_an_outlier_are_named_with_it(B):
    rows = pd.DataFrame(np.r_[B, [[1e4, 1e4]]], index=[*range(100), "typo"])
    found = lt.select(lt.SphericalMixture, rows, range(1, 5))
    lost = found.table.index[np.isinf(found.table["bic"])]
    collapse = codes(found)["counts_collapsed"]
    assert len(lost) and found.best not in lost and collapse.subjects == ("typo",)
    assert all(str(count) in collapse.text for count in lost)


@pytest.mark.parametrize(
    ("model", "options", "error", "words"),
    [
        (lt.PPCA, {"goal": "fit"}, ValueError, "goal must be"),
        (lt.PPCA, {"folds": 3}, ValueError, "folds is an option"),
        (lt.PPCA(2), {}, TypeError, "takes the class"),
        (lt.FullGaussian, {}, TypeError, "takes the class"),
        (lt.DiagonalGaussian, {}, TypeError, "takes the class"),
        (lt.FactorAnalysis, {"factors": {"f": [0, 1, 2]}}, ValueError, "exploratory"),
    ],
)
def test_what_select_cannot_do_is_refused(X, model, options, error, words):
    with pytest.raises(error, match=words):
        lt.select(model, X, **options)


@QUIET
def test_a_shape_that_cannot_be_fitted_leaves_the_others(B):
    found = lt.select(lt.GaussianMixture, np.c_[B, np.ones(100)], [1, 2])
    assert found.best == 2 and found.table["full"].isna().all()
    wide = lt.select(lt.GaussianMixture, separated_data(40, 12.0, n=30, k=2).rows, [1, 2])
    assert wide.best == 2 and np.isinf(wide.table["shared full"]).all()


def test_prediction_needs_the_rows(X):
    with pytest.raises(lt.DataError, match="needs the rows"):
        lt.select(lt.PPCA, lt.Moments.from_data(X), goal="prediction")


@pytest.mark.slow
@QUIET
def test_a_student_model_is_counted_by_its_own_likelihood():
    rows = rough_table(400, 12, 2, 0, tail_df=2.5)
    normal, student = (
        lt.select(lt.FactorAnalysis, rows, range(4), tails=tails) for tails in ("normal", "student")
    )
    assert normal.choices["BIC"] == 3 and student.choices["BIC"] == student.best == 2
    assert student.fits[2].tail_df == pytest.approx(2.5, abs=0.6)
    assert student.table.loc[1, "eigenvalue"] == pytest.approx(
        np.linalg.eigvalsh(np.corrcoef(rows.T))[-1]
    )
    assert lt.select(lt.PPCA, rows, range(4), goal="prediction", folds=3, tails="student").best == 2


@pytest.mark.slow(but=["recipe1-options1"])
@QUIET
@pytest.mark.parametrize(
    ("recipe", "options"), [({"gaps": 0.1}, {}), ({"tail_df": 4}, {"tails": "student"})]
)
def test_blocks_that_moments_cannot_stand_for_are_counted_by_passes(recipe, options):
    rows = rough_table(300, 8, 2, 0, **recipe)
    whole, blocks = (lt.select(lt.PPCA, x, range(4), **options) for x in (rows, np.split(rows, 3)))
    assert blocks.choices == whole.choices
    assert_allclose(blocks.table["bic"], whole.table["bic"], atol=0.01)
