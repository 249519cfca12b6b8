"""How far apart clusters lie, in their own standard deviations."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from latentia.linalg.arrays import Arrays


def separations(parameters: Arrays) -> np.ndarray:
    """(k, k), for each pair along Fisher's direction (Sigma_a + Sigma_b)^-1 (mu_a - mu_b)."""
    means, matrices = parameters["means"], parameters.get("covariances", parameters.get("scatters"))
    noise = parameters.get("variances", parameters.get("noise_variances", means))
    if noise.ndim == 1:
        return cdist(means, means) / ((np.sqrt(noise) + np.sqrt(noise)[:, None]) / 2)
    loadings = parameters.get("loadings", np.zeros((*means.shape, 0)))
    found = np.zeros((len(means), len(means)))
    for pair in map(list, combinations(range(len(means)), 2)):
        gap = means[pair[0]] - means[pair[1]]
        if matrices is None:
            total, both = noise[pair].sum(axis=0), np.hstack(list(loadings[pair]))
            inner = np.eye(both.shape[1]) + both.T / total @ both
            line = (gap - both @ np.linalg.solve(inner, gap / total @ both)) / total
            variances = noise[pair] @ line**2 + ((line @ loadings[pair]) ** 2).sum(axis=1)
        else:
            sds = np.sqrt(matrices[pair].sum(axis=0).diagonal())
            line = (
                np.linalg.lstsq(matrices[pair].sum(axis=0) / sds / sds[:, None], gap / sds)[0] / sds
            )
            variances = matrices[pair] @ line @ line
        found[pair, pair[::-1]] = line @ gap / np.sqrt(variances.clip(1e-300)).mean()
    return found
