"""The Gaussian with an unrestricted covariance, with or without gaps, on standardised columns."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from latentia.errors import DataError
from latentia.inference.chains import Arrays, Chain
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import LOG_TWO_PI
from latentia.linalg.wishart import bartlett_factors
from latentia.runtime import single_threaded_blas

_MOST_ITERATIONS = 2_000
_TOLERANCE = 1e-7
_SINGULAR = 1e-10
# The conjugate prior: covariance ~ InverseWishart(p + 2, I), mean ~ N(0, covariance / weight).
_PRIOR_MEAN_WEIGHT = 0.01


class Saturated(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    log_likelihood: float  # NaN if it has no maximum
    converged: bool


class Block(NamedTuple):
    """Rows that miss the same number of cells, so that their small systems stack."""

    rows: np.ndarray  # (m,)
    missing: np.ndarray  # (m, k), column positions
    covariances: np.ndarray  # (m, k, k), of the missing cells given the others


def complete_rows(
    values: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[Block]]:
    """Rows with their NaN at the conditional mean, each row's log density, and the spreads.

    With K = Sigma^-1, the missing cells have covariance K_mm^-1 and mean -K_mm^-1 K_mo x_o.
    """
    root = np.linalg.cholesky(covariance)
    inverse = linalg.lapack.dtrtri(root, lower=1)[0]
    precision = inverse.T @ inverse
    gaps = np.isnan(values)
    centred, sizes = np.where(gaps, 0.0, values - mean), gaps.sum(axis=1)
    log_dets = 2 * np.log(root.diagonal()).sum() + (len(root) - sizes) * LOG_TWO_PI
    blocks = []
    for size in np.unique(sizes[sizes > 0]):
        rows = np.flatnonzero(sizes == size)
        missing = gaps[rows].nonzero()[1].reshape(len(rows), size)
        inner = precision[missing[:, :, None], missing[:, None, :]]
        pull = np.take_along_axis(centred[rows] @ precision, missing, axis=1)
        blocks.append(Block(rows, missing, np.linalg.inv(inner)))
        centred[rows[:, None], missing] = -np.matvec(blocks[-1].covariances, pull)
        log_dets[rows] += np.linalg.slogdet(inner)[1]
    densities = -0.5 * (log_dets + (centred @ precision * centred).sum(axis=1))
    return np.where(gaps, mean + centred, values), densities, blocks


def draw_gaps(
    values: np.ndarray, mean: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`values` with its NaN drawn given each row's other cells."""
    # A fresh row plus the conditional mean of the difference from it has the conditional law.
    fresh = mean + rng.standard_normal(values.shape) @ np.linalg.cholesky(covariance).T
    gaps = np.isnan(values)
    partial = ~gaps.all(axis=1)
    fresh[partial] += complete_rows((values - fresh)[partial], 0 * mean, covariance)[0]
    return np.where(gaps, fresh, values)


def fit_saturated(data: Standardized) -> Saturated:
    """Maximum likelihood: the sample moments or, with gaps, EM."""
    summary, (incomplete, weights) = data.summary, _incomplete(data)
    mean, root = np.zeros(data.p), data.rough_root[0]
    covariance, converged = root.T @ root, not data.has_gaps
    with single_threaded_blas():
        for _ in range(_MOST_ITERATIONS):
            if np.linalg.eigvalsh(covariance)[0] < _SINGULAR:
                return Saturated(mean, covariance, np.nan, False)
            if converged:
                break
            filled, _, blocks = complete_rows(incomplete, mean, covariance)
            new_mean, scatter = _moments(data, filled, weights)
            for own, missing, covariances in blocks:
                cells = (missing[:, :, None] * data.p + missing[:, None, :]).ravel()
                weighted = covariances * weights[own, None, None]
                scatter += np.bincount(cells, weighted.ravel(), data.p**2).reshape(scatter.shape)
            converged = np.abs(scatter / data.n - covariance).max() < _TOLERANCE
            mean, covariance = new_mean, scatter / data.n
    rows = summary.rows - np.outer(summary.ones, mean)
    constant = np.linalg.slogdet(covariance)[1] + data.p * LOG_TWO_PI
    value = -0.5 * (summary.n * constant + (np.linalg.solve(covariance, rows.T).T * rows).sum())
    value += complete_rows(incomplete, mean, covariance)[1] @ weights
    return Saturated(mean, covariance, float(value), bool(converged))


def posterior_chain(data: Standardized, rng: np.random.Generator) -> Chain:
    """Exact, independent draws for complete data; with gaps, a Gibbs sampler over them."""
    rows, weights = _incomplete(data)
    incomplete = np.repeat(rows, weights.astype(int), 0)
    mean, covariance = rng.standard_normal(data.p), np.eye(data.p) * rng.uniform(0.5, 2, data.p)
    count = 1 if data.has_gaps else max(1, 2**16 // data.p**2)
    while True:
        filled = draw_gaps(incomplete, mean, covariance, rng)
        average, scatter = _moments(data, filled, np.ones(len(filled)))
        block = conjugate_draws(data.n, average, scatter, count, rng)
        mean, covariance = block["mean"][-1], block["covariance"][-1]
        yield block


def conjugate_draws(
    n: float, average: np.ndarray, scatter: np.ndarray, count: int, rng: np.random.Generator
) -> Arrays:
    """From the posterior given n complete rows; with n = 0, from the prior."""
    p, weight = len(average), n + _PRIOR_MEAN_WEIGHT
    scatter = scatter + np.eye(p) + np.outer(average, average) * n * _PRIOR_MEAN_WEIGHT / weight
    factors = bartlett_factors(rng, n + p + 2, p, count)
    roots = np.linalg.solve(factors, np.linalg.cholesky(scatter).T).mT
    errors = np.matvec(roots, rng.standard_normal((count, p)))
    return {"mean": average * n / weight + errors / np.sqrt(weight), "covariance": roots @ roots.mT}


def _incomplete(data: Standardized) -> tuple[np.ndarray, np.ndarray]:
    if data.stream is not None:
        raise DataError(
            "A full covariance needs the table in memory if cells are missing. Load it, or a "
            "sample of it."
        )
    return data.standard(data.incomplete), data.incomplete.counts


def _moments(
    data: Standardized, filled: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows = np.vstack([data.summary.rows, filled * np.sqrt(weights)[:, None]])
    ones = np.append(data.summary.ones, np.sqrt(weights))
    mean = ones @ rows / data.n
    centred = rows - np.outer(ones, mean)
    return mean, centred.T @ centred
