"""The full likelihood as a function of one vector, for gaps and zero patterns, and L-BFGS on it."""

import numpy as np
from scipy.optimize import Bounds

from latentia.inference.factor.expectation import Expectations, expectations, gradient
from latentia.inference.factor.structure import Estimate, Optimum, Structure
from latentia.inference.standardized import Standardized
from latentia.linalg.minimize import (
    GRADIENT_TOLERANCE,
    decode_noise,
    descend,
    encode_noise,
    noise_bounds,
)

# Keeps the factors' correlation matrix positive definite: |correlation| < 1 - 5e-7.
_LARGEST_SLANT = 1e3


class Likelihood:
    """The vector holds the mean, the free loadings, the coded noise, then the factors' slants.

    Row k of the correlations' Cholesky factor is (its slants, 1), scaled to unit length.
    """

    def __init__(self, data: Standardized, structure: Structure, floor: float) -> None:
        p, q = data.p, structure.q
        self.data, self.structure, self.floor = data, structure, floor
        self.free = np.ones((p, q), bool) if structure.pattern is None else structure.pattern
        self.slanted = np.tri(q, k=-1, dtype=bool) & (structure.pattern is not None)
        sizes = [p, self.free.sum(), 1 if structure.shared_noise else p, self.slanted.sum()]
        self.splits = np.cumsum(sizes)[:-1]
        # PPCA's single variance may be tiny beside the largest column's, and is a plain logarithm.
        noise = (np.log(floor), 10.0) if structure.shared_noise else noise_bounds(floor)
        limits = [(-np.inf, np.inf)] * 2 + [noise, (-_LARGEST_SLANT, _LARGEST_SLANT)]
        self.bounds = Bounds(*np.repeat(np.array(limits), sizes, axis=0).T)

    def pack(self, estimate: Estimate) -> np.ndarray:
        shared = self.structure.shared_noise
        noise = np.log(estimate.noise[:1]) if shared else encode_noise(estimate.noise)
        slants = (estimate.root / estimate.root.diagonal()[:, None])[self.slanted]
        point = np.concatenate([estimate.mean, estimate.loadings[self.free], noise, slants])
        return np.clip(point, self.bounds.lb, self.bounds.ub)

    def unpack(self, point: np.ndarray) -> Estimate:
        mean, free, coded, slants = np.split(point, self.splits)
        loadings, root = np.zeros(self.free.shape), np.eye(self.structure.q)
        loadings[self.free], root[self.slanted] = free, slants
        noise = np.ones(len(mean)) * self._noise(coded)[0]
        return Estimate(mean, loadings, noise, root / np.linalg.norm(root, axis=1, keepdims=True))

    def objective(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """-2 log L / n and its gradient."""
        sums = expectations(self.data.sufficient, self.unpack(point))
        return -2 * sums.log_likelihood / self.data.n, self.slope(point, sums)

    def slope(self, point: np.ndarray, sums: Expectations) -> np.ndarray:
        estimate = self.unpack(point)
        partial, root = gradient(estimate, sums), estimate.root
        noise = partial.noise.sum(keepdims=True) if self.structure.shared_noise else partial.noise
        noise = noise * self._noise(np.split(point, self.splits)[2])[1]
        tangent = partial.root - root * (partial.root * root).sum(axis=1, keepdims=True)
        slants = (tangent * root.diagonal()[:, None])[self.slanted]
        parts = [partial.mean, partial.loadings[self.free], noise, slants]
        return -2 / self.data.n * np.concatenate(parts)

    def climb(self, start: Estimate, max_iter: int) -> Optimum:
        point, value, converged = descend(
            self.objective, self.pack(start), self.bounds, max_iter, GRADIENT_TOLERANCE / 20
        )
        return Optimum(self.unpack(point), -self.data.n / 2 * value, converged)

    def _noise(self, coded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.structure.shared_noise:
            return np.exp(coded), np.exp(coded)
        return decode_noise(coded, self.floor)
