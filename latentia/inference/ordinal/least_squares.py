"""Diagonally weighted least squares on polychoric correlations, with robust errors: WLSMV."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from latentia.inference.factor.uncertainty import Uncertainty, inverse_of, net_of
from latentia.inference.ordinal.climbing import Climber, Height
from latentia.inference.ordinal.pairs import Pairs
from latentia.inference.ordinal.sampling_error import Statistics
from latentia.models.factor.paths import Paths
from latentia.runtime import blas_threads_for


class Test(NamedTuple):
    """chisq = (n - 1) F. With U the residuals' weights, the traces of U Gamma and of its square."""

    chisq: float
    df: int
    trace: float
    square_trace: float


class Fitted(NamedTuple):
    point: np.ndarray  # of the path model
    converged: bool
    uncertainty: Uncertainty
    weights: np.ndarray  # of the `Statistics`
    test: Test
    baseline: Test  # of uncorrelated columns


class Discrepancy(NamedTuple):
    """F = sum of weights (statistic - implied)^2."""

    pairs: Pairs
    weights: np.ndarray

    def residuals(self, paths: Paths, point: np.ndarray) -> np.ndarray:
        implied = paths.moments(point)[1][0] / np.outer(self.pairs.sd, self.pairs.sd)
        return (self.pairs.correlations - implied)[Statistics.of(self.pairs.items.sizes)]

    def jacobian(self, paths: Paths, point: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """(t, statistic): of the implied values."""
        ((u, v, _),), sd = paths.jacobians(paths.matrices(point), [terms]), self.pairs.sd
        (j, k), u, v = Statistics.of(self.pairs.items.sizes), u.T / sd, v.T / sd
        return u[:, j] * v[:, k] + v[:, j] * u[:, k]

    def by_parameter(self, paths: Paths, point: np.ndarray) -> np.ndarray:
        return paths.summed(self.jacobian(paths, point, *paths.free_terms), *paths.free_terms)

    def scores(
        self, point: np.ndarray, stuck: np.ndarray, paths: Paths, terms: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient in some fixed `terms`, and their information net of the free parameters."""
        old, new = self.by_parameter(paths, point), self.jacobian(paths, point, terms)
        weights = (self.pairs.n - 1) * self.weights
        inverse = inverse_of(old * weights @ old.T, old.any(axis=1) & ~stuck[: len(old)])
        information = net_of(new * weights @ new.T, old * weights @ new.T, inverse)
        return new * weights @ self.residuals(paths, point), information


def least_squares(climber: Climber, gamma: np.ndarray, max_iter: int) -> Fitted:
    """`gamma` is the `sampling_covariance`."""
    pairs, paths, count = climber.pairs, climber.paths, len(climber.pairs.thresholds)
    own, n = gamma[count:, count:], pairs.n - 1
    fit = Discrepancy(pairs, weights := 1 / own.diagonal())

    def jacobian(point: np.ndarray) -> np.ndarray:
        return fit.by_parameter(paths, climber.full(point))[climber.scale.kept]

    def height(point: np.ndarray) -> Height[None]:
        residuals = fit.residuals(paths, climber.full(point))

        def slopes(fresh: bool) -> tuple[np.ndarray, np.ndarray | None]:
            weighted = (along := jacobian(point)) * weights
            return weighted @ residuals, weighted @ along.T if fresh else None

        return -weights @ residuals**2 / 2, slopes, None

    with blas_threads_for(climber.size):
        summit, converged = climber.climb(height, climber.start, max_iter)
        along = jacobian(point := climber.turned(summit.point))
        information, covariance = along * weights @ along.T, None
        if (inverse := climber.inverse(information, point)) is not None:
            from_statistics = block_diag(np.eye(count), inverse @ along * weights)
            order = np.roll(np.arange(len(from_statistics)), -count)
            covariance = from_statistics[order] @ gamma @ from_statistics[order].T / n
        # With singular information, what the fit absorbs is still well defined.
        basis = np.linalg.svd(along * np.sqrt(weights), full_matrices=False)[2]
        scaled = own * np.sqrt(np.outer(weights, weights))
        left = scaled - basis.T @ (basis @ scaled)
    df = len(weights) - climber.size
    test = Test(-2 * n * summit.height, df, np.trace(left), np.vdot(left, left.T))
    j, k = Statistics.of(pairs.items.sizes)
    scaled = scaled[np.ix_(j != k, j != k)]
    chisq = n * weights @ (pairs.correlations[j, k] * (j != k)) ** 2
    baseline = Test(chisq, len(scaled), np.trace(scaled), np.vdot(scaled, scaled))
    found = climber.uncertainty(point, covariance)
    return Fitted(climber.full(point), converged, found, weights, test, baseline)
