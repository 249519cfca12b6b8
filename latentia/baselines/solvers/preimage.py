"""Pre-images: rows in the data's own space that stand for given kernel principal scores."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from latentia.baselines.solvers.gram import Kernel
from latentia.data.table import BLOCK_CELLS
from latentia.runtime import slices

_LANDMARKS = 300
_RIDGES = np.logspace(-8, 2, 21)
_MAX_STEPS = 300
_SETTLED = 1e-5


class Regression(NamedTuple):
    """Rows as a linear function of their scores plus RBF bumps in score space."""

    kernel: Kernel
    landmarks: np.ndarray  # (m, k)
    unit: float  # of the scores
    weights: np.ndarray  # (k + m, p)
    intercept: np.ndarray  # (p,)

    @classmethod
    def learn(cls, scores: np.ndarray, rows: np.ndarray) -> "Regression":
        """Ridge regression, with the ridge that has the least leave-one-out error."""
        n = len(rows)
        landmarks = scores[np.random.default_rng(0).permutation(n)[:_LANDMARKS]]
        unit = float(np.sqrt(np.mean(pdist(landmarks, "sqeuclidean")))) or 1.0
        blank = cls(Kernel("rbf", {"gamma": 4 / unit**2}), landmarks, unit, rows[:0], rows[0])
        features = blank._features(scores)
        feature_mean, row_mean = features.mean(axis=0), rows.mean(axis=0)
        left, values, right = np.linalg.svd(features - feature_mean, full_matrices=False)
        centred = rows - row_mean
        explained = left.T @ centred

        def held_out_error(ridge: float) -> float:
            kept = values**2 / (values**2 + ridge)
            residuals = centred - (left * kept) @ explained
            free = np.maximum(1 - 1 / n - left**2 @ kept, 1e-12)
            return float(np.einsum("ij,ij,i->", residuals, residuals, free**-2))

        ridge = min(n * _RIDGES, key=held_out_error)
        weights = (right.T * (values / (values**2 + ridge))) @ explained
        return blank._replace(weights=weights, intercept=row_mean - feature_mean @ weights)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        parts = slices(len(scores), BLOCK_CELLS // len(self.weights))
        return self.intercept + np.vstack([self._features(scores[s]) @ self.weights for s in parts])

    def _features(self, scores: np.ndarray) -> np.ndarray:
        return np.hstack([scores / self.unit, self.kernel(scores, self.landmarks)])


def closest_in_feature_space(
    kernel: Kernel, basis: np.ndarray, mixes: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows x (m, p) whose RBF features are locally closest to sum_i w_i phi(basis_i), w in `mixes`.

    That maximises f(x) = sum_i w_i k(x, basis_i), whose fixed point is x = sum_i w_i k_i basis_i
    / f(x) (Mika and others, 1999). A step that would lower f is halved. Also returns which settled.
    """
    origin = basis.mean(axis=0)
    basis, best = basis - origin, start - origin
    trial, heights = best.copy(), np.full(len(best), -np.inf)
    moving = np.arange(len(best))
    for _ in range(_MAX_STEPS):
        terms = kernel(trial[moving], basis) * mixes[moving]
        totals = terms.sum(axis=1)
        rose = totals >= heights[moving]
        up, down = moving[rose], moving[~rose]
        best[up], heights[up] = trial[up], totals[rose]
        terms, totals = terms[rose], totals[rose, None]
        # Where weights of both signs cancel, the plain step would be far too long.
        divisor = np.maximum(totals, 0.1 * np.abs(terms).sum(axis=1, keepdims=True) + 1e-300)
        trial[up] += (terms @ basis - totals * best[up]) / divisor
        trial[down] = (trial[down] + best[down]) / 2
        steps = np.linalg.norm(trial[moving] - best[moving], axis=1)
        moving = moving[steps * np.sqrt(kernel.options["gamma"]) > _SETTLED]
        if not len(moving):
            break
    return best + origin, ~np.isin(np.arange(len(best)), moving)
