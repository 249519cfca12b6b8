"""A cluster that follows the grid of rounded values is collapsed; an ordinary one is not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import latentia as lt
from latentia.data.table import as_table
from latentia.inference.mixture.rounding import grid_steps
from latentia.models.mixture.shapes import Shape

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-7 / 3, 0), (np.pi, 1e5)])
def test_steps_are_found_in_any_units(unit, offset):
    rng = np.random.default_rng(0)
    x, answers = rng.normal(size=300), rng.integers(1, 6, (300, 3))
    columns = [
        (x, 0),
        (np.maximum(x, 0), 0),
        ((40 * x).round(2), 0.01),
        (np.where(x > 1, np.nan, 5 * (3 * x).round()), 5),
        (answers.mean(axis=1).round(2), 1 / 3),
        (np.where(x > 1.7, 3.04, answers[:, 0]), 1),
        (np.full(300, 2.0), 0),
    ]
    values, steps = zip(*columns)
    found = grid_steps(as_table(offset + unit * np.column_stack(values)))
    assert_allclose(found / unit, steps, rtol=0.02)


@pytest.mark.parametrize("name", ["spherical", "diagonal", "factor", "full"])
def test_thinness_is_that_of_the_dense_matrix(name):
    rng = np.random.default_rng(1)
    loadings, noise = rng.normal(size=(200, 4, 2)), rng.gamma(2, size=(200, 4))
    dense = (name in ("factor", "full")) * loadings @ loadings.mT + noise[..., None] * np.eye(4)
    named = {
        "spherical": {"variances": noise[:, 0]},
        "diagonal": {"variances": noise},
        "factor": {"loadings": loadings, "noise_variances": noise},
        "full": {"covariances": dense},
    }[name]
    if name == "spherical":
        dense = noise[:, 0, None, None] * np.eye(4)
    form, least = Shape(name, False, 2 * (name == "factor")).covariance, np.array([1, 0, 2, 0.5])
    expected = np.linalg.eigvalsh(dense - np.diag(least))[:, 0] < 0
    assert_array_equal(form.is_thinner(form.packed(named), least), expected)
    assert 0.1 < expected.mean() < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("tails", ["normal", "student"])
def test_a_line_of_the_grid_wins_no_restart(tails):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(150, 2))
    rows[:40, 1] = 0.7 * rows[:40, 0]
    model = lt.GaussianMixture(2, tails=tails)
    exact, rounded = (
        model.fit_ml(x) for x in (rows + 0.02 * rng.normal(size=(150, 2)), rows.round(1))
    )
    assert np.linalg.eigvalsh(exact.covariances).min() < 0.03**2
    assert not rounded.degenerate and np.linalg.eigvalsh(rounded.covariances).min() > 0.01 / 6


@pytest.mark.slow
def test_scale_scores_of_one_population_are_one_cluster():
    rng = np.random.default_rng(8)
    answers = np.rint(4 + rng.normal(size=(100, 3, 1)) + rng.normal(size=(100, 3, 3))).clip(1, 7)
    assert lt.select(lt.GaussianMixture, answers.mean(axis=2).round(2), [1, 2, 3]).best == 1


def test_groups_are_found_in_shares_that_add_up():
    rng, groups = np.random.default_rng(3), np.arange(200) % 2
    shares = np.array([rng.dirichlet([[40, 20, 20], [15, 45, 20]][g]) for g in groups])
    fit = lt.GaussianMixture(2, shared=True).fit_ml(rows := (100 * shares).round())
    assert not fit.degenerate and abs(np.corrcoef(fit.predict(rows), groups)[0, 1]) > 0.95
