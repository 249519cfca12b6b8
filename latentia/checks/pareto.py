"""Pareto-smoothed importance sampling (Vehtari and others, 2024), for many rows at once.

These are ArviZ's values, and are tested against it. Its own code takes one row at a time.
"""

import numpy as np
from scipy.special import softmax

_PRIOR_SCALE, _PRIOR_DRAWS, _PRIOR_SHAPE = 3, 10, 0.5


def left_out(log_densities: np.ndarray) -> np.ndarray:
    """(m, 3) from (m, draw): each row's LOO log density, that within the sample, and Pareto k."""
    count = log_densities.shape[1]
    size = int(3 * np.sqrt(count) if count > 225 else count / 5)
    ordered = np.partition(log_densities, size, axis=1)
    ordered[:, :size].sort(axis=1)
    least, most = ordered[:, :1].copy(), ordered.max(axis=1, keepdims=True)
    within = np.log(np.exp(ordered - most).mean(axis=1)) + most[:, 0]
    # A draw's ratio times its density is 1, unless it is among the largest, which are smoothed.
    logs = np.subtract(least, ordered, out=ordered)
    ratios = np.exp(logs)
    tail, cutoff = ratios[:, size - 1 :: -1], ratios[:, size : size + 1]
    with np.errstate(all="ignore"):
        shape, scale = _generalised_pareto(tail - cutoff)
        levels = -np.log1p(-np.arange(0.5, size) / size)
        smoothed = np.minimum(cutoff + scale * np.expm1(shape * levels) / shape, 1)
        gains = np.exp(np.log(smoothed) - logs[:, size - 1 :: -1])
    smoothed, gains = np.where(np.isfinite(shape), [smoothed, gains], [tail, 1 + 0 * tail])
    total = ratios[:, size:].sum(axis=1) + smoothed.sum(axis=1)
    terms = least[:, 0] + np.log((count - size + gains.sum(axis=1)) / total)
    return np.column_stack([terms, within, shape])


def _generalised_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens's (2009) shape and scale (m, 1), for rows in increasing order."""
    n = excess.shape[1]
    count = 30 + int(np.sqrt(n))
    grid = 1 - np.sqrt(count / np.arange(0.5, count))
    slopes = grid / (_PRIOR_SCALE * excess[:, [int(n / 4 + 0.5) - 1]]) + 1 / excess[:, -1:]
    shapes = np.column_stack([np.log1p(-b[:, None] * excess).mean(axis=1) for b in slopes.T])
    weights = softmax(n * (np.log(-slopes / shapes) - shapes - 1), axis=1)
    slope = np.vecdot(weights, slopes)[:, None]
    shape = np.log1p(-slope * excess).mean(axis=1, keepdims=True)
    return (n * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (n + _PRIOR_DRAWS), -shape / slope
