"""A spherical mixture's parameters, and what they say about a block of rows.

Parameters may carry leading axes, for the starts of a search, chains or posterior draws, which
then share each read of the rows. This is NumPy because the work is two thin matrix products,
where BLAS beats XLA, and because no shape then needs compiling.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from latentia.errors import DataError
from latentia.runtime import slices

TINY = 1e-300
# Distances from inner products lose digits in proportion to |mean|^2 / variance.
_LARGEST_SAFE_RATIO = 1e7
_LARGEST_SQUARE = 1e150
# Blocks of these sizes stay in the processor's cache between the steps of a pass.
_CELLS_IN_CACHE = 2**18
_MEMBERSHIPS_IN_CACHE = 2**17
_LEAST_BLOCK_HEIGHT = 256


class Clusters(NamedTuple):
    weights: np.ndarray  # (..., k)
    means: np.ndarray  # (..., k, d)
    variances: np.ndarray  # (..., k), all equal if the variance is shared

    @classmethod
    def concatenate(cls, batches: Iterable["Clusters"]) -> "Clusters":
        return cls(*map(np.concatenate, zip(*batches)))

    def take(self, index: Any) -> "Clusters":
        """Index the first axis; `take(None)` makes a batch of one."""
        return Clusters(*(part[index] for part in self))

    def shifted(self, offset: np.ndarray) -> "Clusters":
        return self._replace(means=self.means + offset)

    def permuted(self, order: np.ndarray) -> "Clusters":
        """Cluster c becomes what cluster `order[..., c]` was."""
        parts = (
            np.take_along_axis(self.weights, order, -1),
            np.take_along_axis(self.means, order[..., None], -2),
            np.take_along_axis(self.variances, order, -1),
        )
        # Memory order decides how sums round, and a saved fit comes back in C order.
        return Clusters(*map(np.ascontiguousarray, parts))

    @property
    def pooled_variance(self) -> np.ndarray:
        return np.vecdot(self.weights, self.variances)

    def block_slices(self, n_rows: int) -> list[slice]:
        height = min(
            _CELLS_IN_CACHE // self.means.shape[-1], _MEMBERSHIPS_IN_CACHE // self.weights.size
        )
        return slices(n_rows, max(height, _LEAST_BLOCK_HEIGHT))


class Totals(NamedTuple):
    """Sums over rows, weighted by membership. Residuals are from the current means."""

    log_likelihood: np.ndarray  # (...)
    counts: np.ndarray  # (..., k)
    cells: np.ndarray  # (..., k, d), or (..., k, 1) for complete rows: the count in each column
    residuals: np.ndarray  # (..., k, d)
    squares: np.ndarray  # (..., k), squared residuals summed over columns

    def merge(self, other: "Totals") -> "Totals":
        return Totals(*(mine + theirs for mine, theirs in zip(self, other)))

    @property
    def n_cells(self) -> np.ndarray:
        return self.cells.mean(axis=-1) * self.residuals.shape[-1]

    def squares_after(self, move: np.ndarray) -> np.ndarray:
        """The squared residuals, once the means have moved by `move` (..., k, d)."""
        return np.maximum(self.squares + np.vecdot(move, self.cells * move - 2 * self.residuals), 0)


class Block:
    """Rows (m, d), with NaN in missing cells, made ready for any number of evaluations."""

    def __init__(self, rows: np.ndarray) -> None:
        squares = np.einsum("ij,ij->i", rows, rows)
        self.observed = ~np.isnan(rows) if np.isnan(squares).any() else None
        # A log density is linear in the row, its squared length, 1, and which cells are observed.
        self._features = np.ones((2 if self.observed is None else 2 + rows.shape[1], len(rows)))
        if self.observed is not None:
            rows = np.where(self.observed, rows, 0.0)
            squares = np.einsum("ij,ij->i", rows, rows)
            self._features[1] = self.observed.any(axis=1)  # so that an empty row counts for nothing
            self._features[2:] = self.observed.T
        if squares.max(initial=0) > _LARGEST_SQUARE:
            raise DataError(
                f"A value of size {np.abs(rows).max():.3g} is too large for squared distances. "
                "Correct it, or change the units."
            )
        self._features[0] = squares
        self.rows = rows

    def memberships(self, clusters: Clusters) -> tuple[np.ndarray, np.ndarray]:
        """p(c | observed cells), of shape (..., k, m), and log p(observed cells), (..., m)."""
        joint = self._log_joint(clusters)
        peak = joint.max(axis=-2, keepdims=True)
        joint -= peak
        np.exp(joint, out=joint)
        total = joint.sum(axis=-2, keepdims=True)
        joint *= 1 / total
        return joint, (np.log(total) + peak)[..., 0, :]

    def draw_labels(self, clusters: Clusters, rng: np.random.Generator) -> np.ndarray:
        """A label (..., m) for each row, from p(c | observed cells)."""
        joint = self._log_joint(clusters)
        joint -= joint.max(axis=-2, keepdims=True)
        # Odds need no more than single precision, whose exponential is several times as fast.
        odds = np.maximum(joint, -80.0, out=joint).astype(np.float32)
        np.exp(odds, out=odds)
        running = np.moveaxis(odds, -2, 0)
        for c in range(1, len(running)):
            running[c] += running[c - 1]
        drawn = running[-1] * (1 - rng.random(running.shape[1:], np.float32))
        return (running[:-1] < drawn).sum(axis=0, dtype=np.int32)

    def totals(self, clusters: Clusters, shares: np.ndarray, log_likelihood: Any = 0.0) -> Totals:
        """Sums with each row counted in each cluster by `shares` (..., k, m)."""
        means, flat = clusters.means, shares.reshape(-1, len(self.rows))
        # Unlike np.dot, `@` keeps Python's lock when its result is small, which stalls threads.
        summed = np.dot(flat, self._features.T).reshape(*means.shape[:-1], -1)
        cells = summed[..., 1:2] if self.observed is None else summed[..., 2:]
        if _needs_differences(clusters):
            residuals, squares = np.empty(means.shape), np.empty(means.shape[:-1])
            for at in np.ndindex(squares.shape):
                difference = self.differences(means[at])
                residuals[at] = shares[at] @ difference
                squares[at] = shares[at] @ np.vecdot(difference, difference)
        else:
            sums = np.dot(flat, self.rows).reshape(means.shape)
            residuals = sums - cells * means
            squares = summed[..., 0] - np.vecdot(means, sums + residuals)
        return Totals(np.asarray(log_likelihood), summed[..., 1], cells, residuals, squares)

    def differences(self, mean: np.ndarray) -> np.ndarray:
        """rows - mean, with zero in missing cells."""
        return self.rows - mean if self.observed is None else (self.rows - mean) * self.observed

    def _log_joint(self, clusters: Clusters) -> np.ndarray:
        weights, means, variances = clusters
        d = means.shape[-1]
        log_weights = np.log(np.maximum(weights, TINY))
        per_cell = -0.5 * np.log(2 * np.pi * variances)
        if _needs_differences(clusters):
            n_cells = d if self.observed is None else self.observed.sum(axis=1)
            joint = np.empty((*weights.shape, len(self.rows)))
            for at in np.ndindex(weights.shape):
                difference = self.differences(means[at])
                joint[at] = -0.5 * np.vecdot(difference, difference) / variances[at]
                joint[at] += log_weights[at] + n_cells * per_cell[at]
        else:
            slopes = means / variances[..., None]
            per_column = per_cell[..., None] - 0.5 * slopes * means
            terms = np.empty((*weights.shape, len(self._features)))
            terms[..., 0], terms[..., 1] = -0.5 / variances, log_weights
            if self.observed is None:
                terms[..., 1] += per_column.sum(axis=-1)
            else:
                terms[..., 2:] = per_column
            joint = slopes.reshape(-1, d) @ self.rows.T
            joint += terms.reshape(len(joint), -1) @ self._features
            joint = joint.reshape(*weights.shape, -1)
        if self.observed is not None:
            joint[..., self._features[1] == 0] = log_weights[..., None]
        return joint


def indicators(labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Labels (..., m) as shares (..., k, m) of zero or one."""
    return (labels[..., None, :] == np.arange(n_clusters, dtype=np.int32)[:, None]).astype(float)


def standard_order(means: np.ndarray) -> np.ndarray:
    """Clusters by increasing mean (k, d) in the first column, then the second, and so on."""
    return np.lexsort(means.T[::-1])


def _needs_differences(clusters: Clusters) -> bool:
    lengths = np.vecdot(clusters.means, clusters.means)
    return bool((lengths > _LARGEST_SAFE_RATIO * clusters.variances).any())
