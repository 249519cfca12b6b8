"""Log prior densities of clusters' shapes, with their learned scales integrated out."""

import numpy as np
from scipy.special import gammaincc, gammaln

from latentia.linalg.arrays import LOG_TWO_PI, Array
from latentia.models.mixture.clusters import TINY
from latentia.models.mixture.low_rank_priors import RATIO_PRIOR
from latentia.models.mixture.scale import LearnedScale, Scale, later_halves, log_inverse_gamma


def of_loadings(loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(state,): the log density of `loadings` (state, k, d, q), given `noise` (state, k, d, 1)."""
    (shape, rate), half = RATIO_PRIOR, loadings[0].size / 2
    squares = by_state(loadings**2 / noise)
    constant = shape * np.log(rate) - gammaln(shape) + gammaln(shape + half) - half * LOG_TWO_PI
    logs = loadings.shape[-1] * by_state(np.log(noise)) / 2
    return constant - logs - (shape + half) * np.log(rate + squares / 2)


def of_log_variances(variances: np.ndarray, scale: Scale) -> np.ndarray:
    """(state,): the log density of the logs of `variances` (state, k, d)."""
    if not isinstance(scale, LearnedScale):
        return by_state(log_inverse_gamma(variances, scale.shape, scale.rate))
    shape, rate = scale.gamma()
    own = -scale.shape * np.log(variances) - gammaln(scale.shape)
    after = shape + variances.shape[1] * scale.shape, rate + (1 / variances).sum(axis=1)
    return by_state(own) + _log_mass(*after, scale.floor) - _log_mass(shape, rate, scale.floor)


def of_precisions(total: np.ndarray, k: int, wishart: float, scale: Scale) -> np.ndarray:
    """(state,): log E[|B|^(k `wishart`) exp(-tr(B `total`))], over the prior on the scale B."""
    d = total.shape[-1]
    if not isinstance(scale, LearnedScale):
        rates = scale.rate * np.ones(d)
        return k * wishart * np.log(rates).sum() - total.diagonal(0, -2, -1) @ rates
    (shape, rate), later = scale.gamma((d - 1) / 2), later_halves(d)
    pivots = np.linalg.cholesky(total + rate * np.eye(d)).diagonal(0, -2, -1) ** 2
    after = _log_mass(shape + k * wishart - later, pivots, scale.floor) - np.log(pivots) @ later
    return after - _log_mass(shape - later, rate, scale.floor) + np.log(rate) @ later


def _log_mass(shape: float | np.ndarray, rate: Array, floor: np.ndarray) -> np.ndarray:
    """log of the integral of b^(shape - 1) exp(-rate b) above `floor`, summed over columns."""
    low = np.asarray(rate * floor)
    kept = gammaincc(shape, low)
    # Tied rows press the scale so far against its floor that the share which is kept underflows.
    far = (shape - 1) * np.log(low) - low - np.log1p(-np.minimum((shape - 1) / low, 0.99))
    logs = np.where(kept > TINY, gammaln(shape) + np.log(np.maximum(kept, TINY)), far)
    return (logs - shape * np.log(rate)).sum(axis=-1)


def by_state(values: Array) -> np.ndarray:
    """(state,): the sum over all other axes."""
    return np.reshape(values, (len(values), -1)).sum(axis=1)
