"""Categorical omega (Green and Yang, 2009): the variances of a sum of answers, scored 0, 1, ..."""

import numpy as np
from scipy.special import ndtr

from latentia.linalg.normal import step_series
from latentia.models.factor.omega import Layers
from latentia.models.ordinal.cuts import edges_of

_MOST_TERMS, _NEGLIGIBLE = 400, 1e-6


def sum_variances(
    layers: Layers, thresholds: np.ndarray, sizes: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `Layers.variances`. What the factors give a sum is its covariance with a parallel one."""
    common = layers.loadings @ layers.covariance @ layers.loadings.mT
    sd = np.sqrt(np.linalg.diagonal(common) + layers.noise)
    total = common * (1 - np.eye(len(sizes)))
    total[..., layers.linked[:, None], layers.linked] += layers.between
    both = np.array([total, common]) / (sd[..., None] * sd[..., None, :])
    spreads = np.sqrt(np.linalg.diagonal(layers.covariance))[..., None, :]
    loadings, edges = (
        layers.loadings * spreads / sd[..., None],
        edges_of(thresholds, sizes)[:, None],
    )

    largest = np.clip(np.abs(both).max(), 0.1, 0.999)
    series = step_series(
        np.asarray(edges), min(_MOST_TERMS, round(np.log(_NEGLIGIBLE) / np.log(largest)))
    )
    series[0] += sd * (sizes == 0)
    shares, ranks = np.diff(ndtr(edges)), np.arange(sizes.max())
    own = shares @ ranks**2 - (shares @ ranks) ** 2 + sd**2 * (sizes == 0)
    found, each, powers, raised = (
        np.zeros((2, *sd.shape[:-1], len(sums))),
        np.zeros(()),
        both,
        loadings,
    )
    for term in series:
        weights = term[..., None, :] * sums
        found += np.vecdot(weights @ powers, weights)
        each = each + (weights @ raised) ** 2
        powers, raised = powers * both, raised * loadings
    return found[0] + own @ (sums**2).T, found[1], each
