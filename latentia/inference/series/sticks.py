"""Volatility's weights as c, (1 - c) r and (1 - c) (1 - r), for "sticks" c and r from 0 to 1."""

from itertools import product

import numpy as np

from latentia.models.factor.estimate import Estimate
from latentia.models.series.volatility import VolatileRows

_FIRST_BASELINES, _FIRST_SHARES = (0.01, 0.05, 0.2, 0.7), (0.02, 0.08, 0.25, 0.7)


def weights_of(sticks: np.ndarray) -> np.ndarray:
    """(3,) or (k, 3), from c and r."""
    baseline, share = sticks.T
    return np.array([baseline, (1 - baseline) * share, (1 - baseline) * (1 - share)]).T.copy()


def by_sticks(sticks: np.ndarray, by_weights: np.ndarray) -> np.ndarray:
    """A gradient in the sticks, from that in the weights."""
    baseline, share = sticks
    return np.array([[1, -share, share - 1], [0, 1 - baseline, baseline - 1]]) @ by_weights


def first_sticks(rows: VolatileRows, at: Estimate) -> np.ndarray:
    """The best of a coarse grid, since the likelihood is flat where there is no shock."""
    tried = np.array(list(product(_FIRST_BASELINES, _FIRST_SHARES)))
    heights = [rows._replace(weights=own).log_likelihood(at) for own in weights_of(tried)]
    return tried[np.argmax(heights)]
