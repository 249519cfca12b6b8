"""A persistent scale, a row at a time and with whole covariance matrices."""

from typing import NamedTuple

import numpy as np
from scipy import stats


class Looped(NamedTuple):
    log_densities: np.ndarray  # (n,)
    scales: np.ndarray  # (n + 1,)


def by_loop(values, mean, scatter, weights, df):
    (baseline, shock, memory), p = weights, len(mean)
    densities, scales = [], [1.0]
    for row in values:
        seen, scale = ~np.isnan(row), scales[-1]
        density, news = 0.0, (p - seen.sum()) * scale
        if seen.any():
            own, centred = scatter[np.ix_(seen, seen)], (row - mean)[seen]
            density = stats.multivariate_t(shape=scale * own, df=df).logpdf(centred)
            distance = centred @ np.linalg.solve(own, centred)
            news += distance * (1 if df == np.inf else (df + seen.sum()) / (df + distance / scale))
        densities.append(density)
        scales.append(baseline + shock * news / p + memory * scale)
    return Looped(np.array(densities), np.array(scales))
