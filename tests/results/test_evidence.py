"""What every family's evidence shares, and the full covariance's closed form."""

import numpy as np
import pytest
from scipy import stats

import latentia as lt

ROWS = np.random.default_rng(0).normal(size=(15, 3)) @ [[2, 1, 0], [0, 30, 1], [0, 0, 0.1]] + 5


def one_row_at_a_time(rows, scale):
    """The product of each row's Student density given those before it."""
    sds, p = rows.std(0), rows.shape[1]
    mean, weight, df, scatter, total = rows.mean(0), 0.01, p + 2, np.diag((scale * sds) ** 2), 0
    for row in rows:
        shape = scatter * (weight + 1) / (weight * (df - p + 1))
        total += stats.multivariate_t(mean, shape, df=df - p + 1).logpdf(row)
        scatter = scatter + np.outer(row - mean, row - mean) * weight / (weight + 1)
        mean, weight, df = (weight * mean + row) / (weight + 1), weight + 1, df + 1
    return total


@pytest.fixture(scope="module")
def post():
    return lt.FullGaussian().fit_mcmc(ROWS)


@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_a_full_covariance_has_its_exact_evidence(post, scale):
    found = post.evidence(prior_scale=scale)
    assert found.log_evidence == pytest.approx(one_row_at_a_time(ROWS, scale), abs=1e-8)
    assert found.error == 0 and not found.findings and "exact" in repr(found)


def test_weights_count_as_repeated_rows():
    weights = np.arange(15) % 3 + 1
    found = lt.FullGaussian().fit_mcmc(ROWS, weights=weights).evidence()
    assert found.log_evidence == pytest.approx(one_row_at_a_time(ROWS.repeat(weights, 0), 1))


def test_a_loaded_fit_needs_its_rows(post, tmp_path):
    post.save(path := tmp_path / "fit.nc")
    with pytest.raises(lt.DataError, match="evidence needs the rows"):
        lt.load(path).evidence()
    assert lt.load(path, rows=ROWS).evidence().log_evidence == post.evidence().log_evidence


def test_draws_that_failed_are_refused():
    with pytest.warns(lt.LatentiaWarning):
        short = lt.FullGaussian().fit_mcmc(ROWS, num_samples=10)
    with pytest.raises(lt.FitError, match="failed diagnose"):
        short.evidence()


@pytest.mark.parametrize("option", [{"prior_scale": 0}, {"error": np.inf}, {"seed": -1}])
def test_bad_options_are_refused(post, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        post.evidence(**option)
