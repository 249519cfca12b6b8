"""Slow, plain computations to check the fast ones against."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import optimize, stats

HS_FACTORS = {
    "visual": ["x1", "x2", "x3"],
    "textual": ["x4", "x5", "x6"],
    "speed": ["x7", "x8", "x9"],
}


def log_densities(rows, mean, covariance, df=np.inf):
    """Of each row's observed cells."""
    mean, covariance, found = np.asarray(mean), np.asarray(covariance), []
    for row in np.asarray(rows):
        seen = ~np.isnan(row)
        own = mean[seen], covariance[seen][:, seen]
        found.append(stats.multivariate_t(*own, df).logpdf(row[seen]) if seen.any() else 0.0)
    return np.array(found)


def conditional(row, mean, covariance):
    """The mean and covariance of the NaN entries of `row` given the others."""
    seen = ~np.isnan(row)
    gain = np.linalg.solve(covariance[seen][:, seen], covariance[seen][:, ~seen]).T
    return (
        mean[~seen] + gain @ (row - mean)[seen],
        covariance[~seen][:, ~seen] - gain @ covariance[seen][:, ~seen],
    )


def matching(loadings, target):
    """The signed permutation P that brings `loadings @ P` closest to `target`."""
    loadings, target = np.asarray(loadings), np.asarray(target)
    a, b = loadings[:, :, None], target[:, None]
    same, flipped = ((a - b) ** 2).sum(axis=0), ((a + b) ** 2).sum(axis=0)
    rows, columns = optimize.linear_sum_assignment(np.minimum(same, flipped))
    permutation = np.zeros_like(same)
    permutation[rows, columns] = np.where(same <= flipped, 1, -1)[rows, columns]
    return permutation


def covariance_draws(loadings, noise, correlations=None):
    loadings, noise = np.asarray(loadings), np.asarray(noise)
    structure = loadings if correlations is None else loadings @ np.asarray(correlations)
    return structure @ loadings.mT + noise[..., None] * np.eye(noise.shape[-1])


def invariants(draws):
    """(chain, draw, k): the mean, the noise variances and the covariance's lower triangle."""
    covariance = covariance_draws(
        draws["loadings"], draws["noise_variances"], draws.get("factor_correlations")
    )
    lower = covariance[(..., *np.tril_indices(covariance.shape[-1]))]
    tails = [1 / np.asarray(draws["tail_df"])[..., None]] if "tail_df" in draws else []
    noise = np.broadcast_to(np.asarray(draws["noise_variances"]), np.shape(draws["mean"]))
    return np.concatenate([draws["mean"], noise, lower, *tails], axis=-1)


def assert_same_law(first, second):
    """Means and variances of two sets of draws (chain, draw, k) within 4.5 Monte Carlo errors.

    A variance's error comes from the squares' own ESS. ArviZ's takes that of the draws, which for
    NUTS can be several times as large.
    """
    squares = [(draws - draws.mean(axis=(0, 1))) ** 2 for draws in (first, second)]
    for moment, sides in (("mean", (first, second)), ("variance", squares)):
        errors = [array_stats.mcse(x, chain_axis=0, draw_axis=1, method="mean") for x in sides]
        gap = sides[0].mean(axis=(0, 1)) - sides[1].mean(axis=(0, 1))
        assert np.abs(gap / np.hypot(*errors)).max() < 4.5, moment
