"""The joint density of a full covariance, for a table whose gaps leave it no closed form."""

import numpy as np
from scipy.special import multigammaln

from latentia.inference.evidence.joint import Integral
from latentia.inference.saturated import PRIOR_MEAN_WEIGHT
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import LOG_TWO_PI, Arrays
from latentia.models.factor.gaps import Gaps


class SaturatedJoint:
    """A `Joint`, of the standardised mean R m and covariance R T T' R'. A point holds m and T.

    R is the Cholesky factor of the posterior's mean covariance, so that the entries of m and of
    the lower triangular T are nearly independent.
    """

    n_turns = 0

    def __init__(self, data: Standardized, parameters: Arrays) -> None:
        self._data, self._lower = data, np.tril_indices(data.p)
        gaps = data.observation
        assert isinstance(gaps, Gaps)
        of_row, observed, _ = map(np.asarray, gaps.patterns)
        # For each pattern: its cells, how many rows have it, and a few [rows, ones] like those.
        self._patterns = [
            (seen, size, gaps.rows[of_row == k], gaps.ones[of_row == k])
            for k, (seen, size) in enumerate(zip(observed, gaps.sizes))
        ]
        self._patterns.append((np.ones(data.p, bool), *gaps.complete[:3]))
        self.work = 1_000 * len(self._patterns) + (len(gaps.rows) + 4.0 * data.p) * data.p**2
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
        """A pattern's precision is that of all the cells, less what its missing ones explain."""
        means, roots = self._means_and_roots(points)
        inverses = np.linalg.inv(roots)
        precisions = inverses.mT @ inverses
        deviances = 2 * self._data.n * np.log(np.linalg.diagonal(roots)).sum(axis=1)
        for seen, size, rows, ones in self._patterns:
            centred = (rows - ones[:, None] * means[:, None]) * seen
            pulls, of_missing = centred @ precisions, precisions[:, ~seen][..., ~seen]
            explained = pulls[..., ~seen] @ np.linalg.inv(of_missing) * pulls[..., ~seen]
            deviances += (pulls * centred).sum(axis=(1, 2)) - explained.sum(axis=(1, 2))
            deviances += size * (seen.sum() * LOG_TWO_PI + np.linalg.slogdet(of_missing).logabsdet)
        return self._data.log_jacobian - deviances / 2

    def log_mass(self, scale: float, aim: float, rng: np.random.Generator) -> Integral:
        return Integral(0.0, 0.0)

    def _means_and_roots(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = self._data.p
        triangles = np.zeros((len(points), p, p))
        triangles[:, *self._lower] = points[:, p:]
        return points[:, :p] @ self._root.T, self._root @ triangles
