"""Spherical clusters: x | c ~ N(mu_c, s_c^2 I). `Clusters.variances` is (..., k)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from latentia.errors import counted
from latentia.linalg.arrays import Array, namespace
from latentia.models.mixture.clusters import LONGEST_LEAP_IN_LOGS, TINY, Block, Clusters, Totals
from latentia.models.mixture.priors import MixturePriors

if TYPE_CHECKING:
    from latentia.models.mixture.spherical_priors import SphericalPrior

# Distances from inner products lose digits in proportion to |mean|^2 / variance.
_LARGEST_SAFE_RATIO = 1e7


@dataclass(frozen=True)
class Spherical:
    """A `Covariance`, whose coordinates are the log variance and then the mean."""

    shared: bool

    def describe(self, n_clusters: int) -> str:
        shared = " of one variance" if self.shared else ""
        return f"Spherical mixture with {counted(n_clusters, 'cluster')}{shared}"

    def n_parameters(self, n_clusters: int, n_columns: int) -> int:
        return 1 if self.shared else n_clusters

    def fewest_rows(self, n_columns: int) -> int:
        return 1 if self.shared else 3

    def block(self, rows: Array, gaps: bool | None = None) -> Block:
        return SphericalBlock(rows, gaps)

    def spheres(self, variances: np.ndarray, n_columns: int) -> np.ndarray:
        return variances

    def axes(self, variances: np.ndarray) -> np.ndarray:
        return variances[..., None]

    def widened(self, clusters: Clusters, least: float | np.ndarray) -> Clusters:
        return clusters._replace(variances=np.maximum(clusters.variances, least))

    def standardized(self, cluster: Clusters, rows: np.ndarray) -> np.ndarray:
        return (rows - cluster.means) / np.sqrt(cluster.variances)

    def maximize(self, clusters: Clusters, totals: Totals) -> Clusters:
        move = totals.residuals / np.maximum(totals.cells, TINY)
        squares, n_cells = self._tied(totals.squares_after(move)), self._tied(totals.n_cells)
        variances = squares / np.maximum(n_cells, TINY)
        return Clusters(clusters.weights, clusters.means + move, variances)

    def coordinates(self, clusters: Clusters) -> np.ndarray:
        return _joined(np.log(clusters.variances), clusters.means)

    def moved(self, clusters: Clusters, step: np.ndarray) -> Clusters:
        logs = self._tied(np.clip(step[..., 0], -LONGEST_LEAP_IN_LOGS, LONGEST_LEAP_IN_LOGS))
        variances = clusters.variances * np.exp(logs)
        return Clusters(clusters.weights, clusters.means + step[..., 1:], variances)

    def gradient(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        excess = self._tied(totals.squares / clusters.variances - totals.n_cells)
        return _joined(excess / 2, totals.residuals / clusters.variances[..., None])

    def information(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        of_means = totals.cells / clusters.variances[..., None] * np.ones(clusters.means.shape[-1])
        return _joined(self._tied(totals.n_cells) / 2, of_means)

    def prior(self, stated: MixturePriors, within: float) -> "SphericalPrior":
        from latentia.models.mixture.spherical_priors import SphericalPrior

        return SphericalPrior.of(stated, within, self.shared)

    def _tied(self, values: np.ndarray) -> np.ndarray:
        if not self.shared:
            return values
        return np.repeat(values.mean(axis=-1, keepdims=True), values.shape[-1], axis=-1)


class SphericalBlock(Block):
    """`Totals.squares` is (..., k): the squared residuals, summed over columns."""

    def __init__(self, rows: Array, gaps: bool | None = None) -> None:
        super().__init__(rows, gaps)
        xp = namespace(rows)
        # A log density is linear in the row, its squared length, 1, and which cells are observed.
        self._features = xp.stack([self.lengths, xp.ones_like(self.lengths)])
        if self.observed is not None:
            self._features = xp.concatenate([self._features, self.observed.T])

    def log_joint(self, clusters: Clusters) -> np.ndarray:
        (weights, means, variances), xp = clusters, namespace(self.rows, *clusters)
        d = means.shape[-1]
        log_weights = xp.log(xp.maximum(weights, xp.finfo(means.dtype).tiny))
        per_cell = -0.5 * xp.log(2 * np.pi * variances)
        if xp is np and _needs_differences(clusters):
            n_cells = d if self.observed is None else self.observed.sum(axis=1)
            joint = np.empty((*weights.shape, len(self.rows)))
            for at in np.ndindex(weights.shape):
                difference = self._differences(means[at])
                joint[at] = -0.5 * np.vecdot(difference, difference) / variances[at]
                joint[at] += log_weights[at] + n_cells * per_cell[at]
            return joint
        slopes = means / variances[..., None]
        per_column = per_cell[..., None] - 0.5 * slopes * means
        terms = [-0.5 / variances[..., None], log_weights[..., None], per_column]
        if self.observed is None:
            terms[1:] = [terms[1] + per_column.sum(axis=-1, keepdims=True)]
        joint = xp.matmul(slopes.reshape(-1, d), self.rows.T)
        joint += xp.concatenate(terms, axis=-1).reshape(len(joint), -1) @ self._features
        return joint.reshape(*weights.shape, -1)

    def totals(self, clusters: Clusters, shares: np.ndarray) -> Totals:
        means, flat = clusters.means, shares.reshape(-1, len(self.rows))
        # Unlike np.dot, `@` keeps Python's lock when its result is small, which stalls threads.
        summed = np.dot(flat, self._features.T).reshape(*means.shape[:-1], -1)
        cells = summed[..., 1:2] if self.observed is None else summed[..., 2:]
        if _needs_differences(clusters):
            residuals, squares = np.empty(means.shape), np.empty(means.shape[:-1])
            for at in np.ndindex(squares.shape):
                difference = self._differences(means[at])
                residuals[at] = shares[at] @ difference
                squares[at] = shares[at] @ np.vecdot(difference, difference)
        else:
            sums = np.dot(flat, self.rows).reshape(means.shape)
            residuals = sums - cells * means
            squares = summed[..., 0] - np.vecdot(means, sums + residuals)
        return Totals(np.zeros(()), summed[..., 1], cells, residuals, squares)

    def draw_cells(
        self, clusters: Clusters, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        noise = np.sqrt(clusters.variances[labels, None]) * rng.standard_normal(self.rows.shape)
        return clusters.means[labels] + noise

    def cell_sums(self, clusters: Clusters, shares: np.ndarray) -> np.ndarray:
        # Within a cluster columns are independent, so the observed cells only choose the cluster.
        by_row = shares.reshape(clusters.weights.size, -1).T
        means = clusters.means.reshape(clusters.weights.size, -1)
        variances = np.broadcast_to(clusters.variances.reshape(-1, 1), means.shape)
        return by_row @ np.stack([means, means**2, variances])

    def _differences(self, mean: np.ndarray) -> Array:
        return self.rows - mean if self.observed is None else (self.rows - mean) * self.observed


def _joined(of_variances: np.ndarray, of_means: np.ndarray) -> np.ndarray:
    return np.concatenate([of_variances[..., None], of_means], axis=-1)


def _needs_differences(clusters: Clusters) -> bool:
    lengths = np.vecdot(clusters.means, clusters.means)
    return bool((lengths > _LARGEST_SAFE_RATIO * clusters.variances).any())
