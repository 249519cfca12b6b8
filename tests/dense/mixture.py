"""The mixture's density the plain way, one cell at a time, for tests to compare against."""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import norm


def log_joint(x, weights, means, variances):
    x, weights, means, variances = (np.asarray(v, float) for v in (x, weights, means, variances))
    cells = norm.logpdf(x[:, None, :], means, np.sqrt(variances)[:, None])
    return np.log(weights) + np.nansum(cells, axis=-1)


def log_density(x, *parameters):
    return logsumexp(log_joint(x, *parameters), axis=1)


def memberships(x, *parameters):
    return softmax(log_joint(x, *parameters), axis=1)


def parameters(fit):
    return tuple(np.asarray(value) for value in (fit.weights, fit.means, fit.variances))


def with_gaps(x, share, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def assert_same_estimates(first, second, tolerance):
    for one, other in zip(parameters(first), parameters(second)):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)
