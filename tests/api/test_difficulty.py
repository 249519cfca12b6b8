"""Items of unlike difficulty or skew make no factor, and real factors of items are kept."""

import numpy as np
import pytest

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
EASY_AND_HARD = [[-1.3], [1.3]]
FLOOR_AND_CEILING = [[0.5, 1, 1.5, 2], [-2, -1.5, -1, -0.5]]


def answers(n, p, q, cuts, correlation=0.3, loading=0.85):
    rng = np.random.default_rng(5)
    z = rng.multivariate_normal(np.zeros(q), correlation + (1 - correlation) * np.eye(q), n)
    y = loading * z[:, np.arange(p) * q // p] + np.sqrt(1 - loading**2) * rng.normal(size=(n, p))
    return np.column_stack([np.digitize(y[:, j], cuts[j % len(cuts)]) for j in range(p)]) * 1.0


@pytest.mark.slow(but=["800-8-1-cuts1"])
@pytest.mark.parametrize(
    ("n", "p", "q", "cuts"),
    [(1500, 10, 1, EASY_AND_HARD), (800, 8, 1, FLOOR_AND_CEILING), (1500, 16, 2, EASY_AND_HARD)],
)
def test_difficulty_is_no_factor(n, p, q, cuts):
    found = lt.select(lt.FactorAnalysis, answers(n, p, q, cuts), range(q + 2))
    assert found.best == q < found.choices["BIC"]
    assert "difficulty_factors" in [finding.code for finding in found.findings]


@pytest.mark.slow(but=["options1"])
@pytest.mark.parametrize("options", [{}, {"ordinal": True}])
def test_empty_cells_make_no_factor(options):
    rows = answers(300, 12, 1, EASY_AND_HARD)
    assert lt.select(lt.FactorAnalysis, rows, [1, 2], **options).best == 1


@pytest.mark.slow
def test_factors_that_parallel_analysis_merges_are_kept():
    rows = answers(1000, 12, 2, FLOOR_AND_CEILING, correlation=0.8, loading=0.8)
    assert np.linalg.eigvalsh(lt.polychoric(rows).correlations)[-2] < 1.1
    assert lt.select(lt.FactorAnalysis, rows, [1, 2, 3]).best == 2


@pytest.mark.slow
def test_blocks_counts_and_gaps():
    rows = answers(1500, 8, 1, EASY_AND_HARD)
    patterns, counts = np.unique(rows, axis=0, return_counts=True)
    assert lt.select(lt.FactorAnalysis, patterns, [1, 2], weights=counts).best == 1
    assert lt.select(lt.PPCA, np.split(rows, 5), [1, 2]).best == 1
    with pytest.raises(lt.DataError, match="more than one pass"):
        lt.select(lt.FactorAnalysis, iter(np.split(rows, 5)))
    rows[np.random.default_rng(0).random(rows.shape) < 0.05] = np.nan
    assert lt.select(lt.FactorAnalysis, rows, [1, 2]).best == 1


def test_measurements_still_take_one_pass(X):
    assert lt.select(lt.FactorAnalysis, iter(np.split(X, 4)), [1, 2]).best == 2


@pytest.mark.slow(but=["options0"])
@pytest.mark.parametrize("options", [{"goal": "prediction"}, {"loo": True}])
def test_a_density_may_not_count_them(options):
    with pytest.raises(lt.DataError, match="ordinal=True"):
        lt.select(lt.FactorAnalysis, answers(1500, 8, 1, EASY_AND_HARD), **options)


def test_an_answer_that_a_fold_never_saw_is_not_scored():
    rows = answers(120, 4, 1, [[-0.5, 0.5]], loading=0.7)
    rows[100, 2] = 3
    model, train = lt.FactorAnalysis(1, ordinal=True), np.arange(90)
    found = model.cross_validate(rows, folds=[(train, np.arange(90, 120))])
    expected = model.fit_ml(rows[train]).score_samples(np.delete(rows[90:], 10, axis=0))
    assert found.elpd == pytest.approx(expected.sum())
    assert [x.subjects for x in found.findings if x.code == "unscored_rows"] == [(100,)]
    chosen = lt.select(lt.FactorAnalysis, rows, [1], ordinal=True, goal="prediction", folds=3)
    assert np.isfinite(chosen.table.loc[1, "elpd"])


@pytest.mark.slow
def test_a_fold_that_cannot_be_fitted_is_named():
    rows = answers(60, 4, 1, [[0]], loading=0.6)
    rows[:, 0] = np.arange(60) == 7
    with pytest.raises(lt.DataError, match=r"fold \d of 3.*fewer than two categories"):
        lt.FactorAnalysis(1, ordinal=True).cross_validate(rows, folds=3)
