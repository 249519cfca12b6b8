"""What expectation propagation leaves out of a row's log density (Opper and others, 2013).

The true density is the propagated one times E[prod_j r_j], for each cell's likelihood over its site
r_j, of mean 1. Hermite series give the terms of that mean that hold two cells, which
are all but a few percent of it.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander
from scipy.special import factorial, softmax

from latentia.linalg.normal import interval
from latentia.models.ordinal.propagation import Cells

_NODES, _DEGREE, _TOLERANCE = 48, 10, 1e-4


def log_densities_and_remainders(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Each (n,), for the `cells` of one draw."""
    found = cells.settled(tolerance=_TOLERANCE)
    loadings = np.asarray(cells.loadings)
    covariances = loadings @ np.moveaxis(np.asarray(found.covariances), -1, 0) @ loadings.T
    sds = np.sqrt(np.linalg.diagonal(covariances)) + 1e-150
    correlations = covariances / (sds[..., None] * sds[:, None]) * (1 - np.eye(len(loadings)))
    nodes, weights = hermegauss(_NODES)
    fitted = loadings @ found.means + sds.T * nodes[:, None, None]
    noise_sds = np.sqrt(cells.noise)
    logs = interval((cells.lower - fitted) / noise_sds, (cells.upper - fitted) / noise_sds)[0]
    logs = logs - fitted * (found.sites.pull - found.sites.precision * fitted / 2)
    if cells.known is not None:
        logs = np.where(cells.known, 0.0, logs)
    tilted = softmax(logs + np.log(weights)[:, None, None], axis=0)
    moments = np.tensordot(hermevander(nodes, _DEGREE), tilted, (0, 0)).mT
    total, powers = np.zeros(len(sds)), correlations**2
    for degree in range(3, _DEGREE + 1):
        powers *= correlations
        own = moments[degree]
        total += np.vecdot(np.matvec(powers, own), own) / (2 * factorial(degree))
    return np.asarray(found.log_densities), total
