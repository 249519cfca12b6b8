"""The unrestricted Gaussian across gaps: its maximum where it has one, and what needs none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import latentia as lt


def items(n, p, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 1)) + rng.normal(size=(n, p))
    return pd.DataFrame(rows * np.linspace(1, 2, p) + 10).add_prefix("q")


def with_gaps(table, share, seed=1):
    return table.mask(np.random.default_rng(seed).random(table.shape) < share)


def thinned(table, **answers):
    return table.assign(**{name: table[name][:count] for name, count in answers.items()})


def alpha_of(table):
    p = table.shape[1]
    return p / (p - 1) * (1 - table.var().sum() / table.sum(axis=1).var())


def staircase_maximum(table):
    """Each column is regressed on those before it, in the rows that have it."""
    total = 0.0
    for j in range(table.shape[1]):
        rows = table.iloc[:, : j + 1].dropna().to_numpy()
        design = np.c_[np.ones(len(rows)), rows[:, :-1]]
        residuals = rows[:, -1] - design @ np.linalg.lstsq(design, rows[:, -1])[0]
        total += stats.norm.logpdf(residuals, scale=residuals.std()).sum()
    return total


@pytest.mark.slow
@pytest.mark.parametrize("answers", [{"q5": 15}, {"q5": 7}, {"q4": 60, "q5": 9}])
def test_the_maximum_is_reached_with_thinly_answered_columns(answers):
    table = thinned(items(3000, 6), **answers)
    best, shuffled = staircase_maximum(table), table[["q5", "q0", "q4", "q1", "q2", "q3"]]
    assert_allclose(lt.FullGaussian().fit_ml(shuffled).log_likelihood, best, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_fit_indices_of_groups_with_a_thinly_answered_column():
    groups = [thinned(items(900, 5, seed), q4=14) for seed in (2, 3)]
    table = pd.concat([rows.assign(site=k) for k, rows in enumerate(groups)], ignore_index=True)
    model = lt.FactorAnalysis(factors={"f": list(groups[0])}, group="site")
    fit = model.fit_ml(table)
    expected = 2 * (sum(map(staircase_maximum, groups)) - fit.log_likelihood)
    assert_allclose(fit.fit_indices["chisq"], expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 6, 9])
def test_a_maximum_at_a_singular_covariance_gives_indices_but_no_full_gaussian(seed):
    """Three columns are seen in pairs, with correlations that no covariance has."""
    rng, pairs = np.random.default_rng(seed), {(0, 1): 0.7, (0, 2): 0.7, (1, 2): -0.4}
    rows = np.full((3, 80, 3), np.nan)
    for block, (pair, r) in zip(rows, pairs.items()):
        block[:, pair] = rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 80)

    def deviance(point):
        mean, root = point[:3], point[3:].reshape(3, 3)
        laws = ((mean[list(pair)], root[list(pair)] @ root[list(pair)].T) for pair in pairs)
        cells = (block[:, pair] for block, pair in zip(rows, pairs))
        return -2 * sum(stats.multivariate_normal(*a).logpdf(x).sum() for a, x in zip(laws, cells))

    least = optimize.minimize(deviance, np.append(np.zeros(3), np.eye(3))).fun
    fit = lt.DiagonalGaussian().fit_ml(rows.reshape(-1, 3))
    assert_allclose(fit.fit_indices["chisq"], -2 * fit.log_likelihood - least, atol=0.01)
    with pytest.raises(lt.DataError, match="no row has all of columns 0, 1, 2"):
        lt.FullGaussian().fit_ml(rows.reshape(-1, 3))


WHOLE = items(45, 24)
SCATTERED = with_gaps(WHOLE, 0.07)
DEPENDENT = with_gaps(items(150, 5).eval("q4 = q0 - 2 * q2"), 0.1)


@pytest.mark.slow(but=["table2-columns 'q0', 'q2', 'q4' are linearly dependent"])
@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (thinned(items(2000, 6), q5=6), r"together in only 6 rows \(column 'q5' has 6 values\)"),
        (SCATTERED, r"together in only \d+ rows?, which leaves"),
        (DEPENDENT, "columns 'q0', 'q2', 'q4' are linearly dependent"),
    ],
)
def test_indices_without_a_maximum_say_why(table, reason):
    fit = lt.DiagonalGaussian().fit_ml(table)
    with pytest.warns(lt.LatentiaWarning, match=reason):
        assert np.isnan(fit.fit_indices["chisq"])
    with pytest.raises(lt.DataError, match=reason):
        lt.FullGaussian().fit_ml(table)


@pytest.mark.slow
@pytest.mark.parametrize("whole", [WHOLE, items(20, 24)])
def test_alpha_needs_no_maximum(whole):
    table = with_gaps(whole, 0.07)
    assert_allclose(lt.reliability(table).alpha, alpha_of(whole), atol=0.005)
    assert_allclose(
        lt.scale_scores(table, {"all": list(table)}).table["alpha"], alpha_of(whole), atol=0.005
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_alpha_does_not_rest_on_a_regression_that_fits_noise():
    tables = [items(400, 8, seed) for seed in range(4)]
    found = [lt.reliability(thinned(table, q7=9)).alpha for table in tables]
    assert_allclose(found, list(map(alpha_of, tables)), atol=0.06)


def test_a_constant_sum_is_refused_across_gaps():
    table = with_gaps(items(100, 2).eval("q1 = 7 - q0"), 0.1)
    with pytest.raises(lt.DataError, match="same in every row"):
        lt.reliability(table)


def test_adequacy_gives_kmo_without_a_maximum_and_says_why_there_is_no_test():
    with pytest.warns(lt.LatentiaWarning, match="Bartlett's test is not defined: the 24 columns"):
        found = lt.adequacy(SCATTERED)
    assert_allclose(found.kmo, lt.adequacy(WHOLE).kmo, atol=0.15)
    assert np.isnan(found.bartlett_pvalue) and "nan" not in repr(found)
    with pytest.raises(lt.DataError, match="'q0', 'q2', 'q4' are linearly dependent"):
        lt.adequacy(DEPENDENT)
