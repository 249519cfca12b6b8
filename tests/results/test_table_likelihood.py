"""The likelihood of a table of items that the evidence integrates, against nodes laid here."""

import numpy as np
import pytest
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm

import latentia as lt
from latentia.api.factor_problems import problem_again
from latentia.results.factor.likelihood import RefinedLikelihood, suited_likelihood

SLOPES = np.kron(np.eye(2), [[1.6], [1.2], [1.4]]) + 0.2
CUT = 0.3


@pytest.fixture(scope="module")
def rows():
    """Five binary items, and one continuous column."""
    rng = np.random.default_rng(0)
    responses = rng.normal(size=(400, 2)) @ SLOPES.T + rng.normal(size=(400, 6))
    return np.column_stack([responses[:, :5] > CUT, responses[:, 5].round()])


@pytest.fixture(scope="module")
def problem(rows):
    model = lt.FactorAnalysis(2, ordinal=[0, 1, 2, 3, 4])
    with pytest.warns(lt.LatentiaWarning):
        post = model.fit_mcmc(rows, num_samples=4, num_warmup=4, num_chains=1)
    asked = post._evidence_request((1.0,), 0, 0.1)
    return problem_again(asked.rows, asked.model, asked.priors)


def on_nodes(rows, slopes):
    line, weights = np.polynomial.hermite_e.hermegauss(50)
    fitted = slopes @ np.reshape(np.meshgrid(line, line), (2, -1))
    logs = rows[:, :5] @ log_ndtr(fitted[:5] - CUT) + (1 - rows[:, :5]) @ log_ndtr(CUT - fitted[:5])
    logs += norm.logpdf(rows[:, 5:] - fitted[5])
    return logsumexp(logs, 1, np.outer(weights, weights).ravel() / weights.sum() ** 2).sum()


@pytest.mark.parametrize("spread", [0.005, 0.4])
def test_what_propagation_leaves_out_is_put_back(rows, problem, spread):
    slopes = SLOPES * np.exp(spread * np.random.default_rng(1).normal(size=(16, 1, 1)))
    ones = np.ones((16, 6))
    draws = {"loadings": slopes, "mean": 0 * ones, "noise_variances": ones}
    draws["thresholds"] = CUT * ones[:, :5]
    exact = np.array([on_nodes(rows, own) for own in slopes[:6]])
    likelihood, added = suited_likelihood(problem, draws, 0.06)
    # A remainder that varies from draw to draw cannot be added afterwards.
    assert isinstance(likelihood, RefinedLikelihood) == (spread > 0.1)
    propagated = RefinedLikelihood(problem).with_remainders(draws)[0]
    assert (exact - propagated[:6]).mean() > 2
    missed = likelihood(draws)[:6] + added.log_value - exact
    assert abs(missed.mean()) < 4 * added.error < 0.2 and missed.std() < 0.1
