"""The mixture's density the plain way, one cell at a time, for tests to compare against."""

import numpy as np
from scipy import stats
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


def shaped_rows(n, d=5, df=np.inf, gaps=0.0, seed=0):
    """Two clusters with a factor each, in unlike units; and their labels."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 2
    loadings = np.array([np.linspace(1.2, 0.6, d), np.linspace(-0.8, 1.0, d)])
    rows = rng.normal(size=(n, 1)) * loadings[labels] + 0.6 * rng.normal(size=(n, d))
    if df < np.inf:
        rows /= np.sqrt(rng.gamma(df / 2, 2 / df, (n, 1)))
    rows = (rows + 4 * labels[:, None] * (-1) ** np.arange(d)) * (1 + np.arange(d)) + 3
    return np.where(rng.random(rows.shape) < gaps, np.nan, rows), labels


def shaped_log_joint(rows, weights, means, scatters, df=np.inf):
    """(n, k), by SciPy's densities over each pattern's observed cells."""
    seen, found = ~np.isnan(rows), np.zeros((len(rows), len(weights)))
    for own in np.unique(seen[seen.any(axis=1)], axis=0):
        at = (seen == own).all(axis=1)
        for c, (mean, scatter) in enumerate(zip(means, scatters)):
            law = stats.multivariate_t(mean[own], scatter[np.ix_(own, own)], df)
            found[at, c] = law.logpdf(rows[at][:, own])
    return found + np.log(weights)


def scatters_of(draw):
    """(k, d, d), from one draw's parameters under any shape's names."""
    k, d = draw["means"].shape
    if "loadings" in draw:
        return draw["loadings"] @ draw["loadings"].mT + draw["noise_variances"][..., None] * np.eye(
            d
        )
    if "variances" in draw:
        return np.reshape(draw["variances"], (k, -1, 1)) * np.eye(d)
    return draw.get("covariances", draw.get("scatters"))
