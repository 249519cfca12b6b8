"""The joint density of a full covariance, for a table whose gaps leave it no closed form."""

import numpy as np
from scipy.special import multigammaln

from latentia.inference.evidence.joint import Integral
from latentia.inference.saturated import PRIOR_MEAN_WEIGHT, log_likelihoods
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import LOG_TWO_PI, Arrays


class SaturatedJoint:
    """A `Joint`, of the standardised mean R m and covariance R T T' R'. A point holds m and T.

    R is the Cholesky factor of the posterior's mean covariance, so that the entries of m and of
    the lower triangular T are nearly independent.
    """

    n_turns = 0

    def __init__(self, data: Standardized, parameters: Arrays) -> None:
        self._data, self._lower = data, np.tril_indices(data.p)
        self.work = 100_000 + 10.0 * (len(data.incomplete) + data.p) * data.p**2
        covariances = parameters["covariance"] / np.outer(data.scale, data.scale)
        self._root = np.linalg.cholesky(covariances.mean(axis=(0, 1)))
        inverse = np.linalg.inv(self._root)
        means = (parameters["mean"] - data.center) / data.scale @ inverse.T
        triangles = inverse @ np.linalg.cholesky(covariances)
        self.draws = np.concatenate([means, triangles[..., *self._lower]], axis=-1)

    def log_prior(self, points: np.ndarray, turns: np.ndarray, scale: float) -> np.ndarray:
        p, df = self._data.p, self._data.p + 2
        means, roots = self._means_and_roots(points)
        logs, inverses = np.log(np.linalg.diagonal(roots)), np.linalg.inv(roots)
        wishart = df * p * np.log(scale / np.sqrt(2)) - multigammaln(df / 2, p)
        wishart -= (df + p + 1) * logs.sum(axis=1) + scale**2 * (inverses**2).sum(axis=(1, 2)) / 2
        distances = PRIOR_MEAN_WEIGHT * (np.matvec(inverses, means) ** 2).sum(axis=1)
        normal = (p * (np.log(PRIOR_MEAN_WEIGHT) - LOG_TWO_PI) - distances) / 2 - logs.sum(axis=1)
        # The Jacobians of the Cholesky factor, and of R in that factor and in the mean.
        jacobian = p * np.log(2) + logs @ np.arange(p, 0, -1)
        return wishart + normal + jacobian + np.log(self._root.diagonal()) @ np.arange(2, p + 2)

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        means, roots = self._means_and_roots(points)
        return log_likelihoods(self._data, means, roots @ roots.mT) + self._data.log_jacobian

    def log_mass(self, scale: float, aim: float, rng: np.random.Generator) -> Integral:
        return Integral(0.0, 0.0)

    def _means_and_roots(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = self._data.p
        triangles = np.zeros((len(points), p, p))
        triangles[:, *self._lower] = points[:, p:]
        return points[:, :p] @ self._root.T, self._root @ triangles
