"""The Fisher information of a structure's covariance."""

import numpy as np

from latentia.models.factor.estimate import Estimate
from latentia.models.factor.structure import Structure
from latentia.runtime import require_memory

SINGULAR = 1e-10  # an eigenvalue of the information, as a share of the largest


def expected_information(estimate: Estimate, structure: Structure) -> np.ndarray:
    """Of one Gaussian row, for the free loadings, the p noise variances, then the correlations.

    Each parameter changes Sigma by u v' + v u', for its own vectors u and v.
    """
    p, q = structure.free.shape
    require_memory(
        5 * 8.0 * (structure.free.sum() + p + q * q / 2) ** 2,
        f"The information matrix of a confirmatory model of {p:,} columns",
        "Use fewer columns, or an exploratory model.",
    )
    loadings, identity = estimate.loadings, np.eye(p)
    with_factors = estimate.uncorrelated @ estimate.root.T
    precision = np.linalg.inv(with_factors @ loadings.T + np.diag(estimate.noise))
    (rows, factors), (later, earlier) = structure.free.nonzero(), structure.correlated.nonzero()
    u = np.hstack([identity[:, rows], identity, loadings[:, later]])
    v = np.hstack([with_factors[:, factors], identity / 2, loadings[:, earlier]])
    mixed = u.T @ precision @ v
    return (u.T @ precision @ u) * (v.T @ precision @ v) + mixed * mixed.T
