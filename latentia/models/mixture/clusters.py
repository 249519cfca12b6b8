"""A mixture's parameters, and what they say about a block of rows.

Parameters may carry leading axes, for the starts of a search, chains or posterior draws, which
then share each read of the rows. Passes are NumPy because the work is two thin matrix products,
where BLAS beats XLA, and because no shape then needs compiling.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from latentia.errors import DataError
from latentia.linalg.arrays import Array, namespace
from latentia.runtime import slices

TINY = 1e-300
LONGEST_LEAP_IN_LOGS = 3.0
_LARGEST_SQUARE = 1e150
# Blocks of these sizes stay in the processor's cache between the steps of a pass.
_CELLS_IN_CACHE = 2**18
_MEMBERSHIPS_IN_CACHE = 2**17
_LEAST_BLOCK_HEIGHT = 256


class Clusters(NamedTuple):
    weights: np.ndarray  # (..., k)
    means: np.ndarray  # (..., k, d)
    variances: np.ndarray  # (..., k, ...): each cluster's shape, as its `Covariance` lays it out

    @classmethod
    def concatenate(cls, batches: Iterable["Clusters"]) -> "Clusters":
        return cls(*map(np.concatenate, zip(*batches)))

    def take(
        self, index: int | slice | list[int] | np.ndarray | tuple[None, ...] | None
    ) -> "Clusters":
        """Index the first axis; `take(None)` makes a batch of one."""
        return Clusters(*(part[index] for part in self))

    def shifted(self, offset: np.ndarray) -> "Clusters":
        return self._replace(means=self.means + offset)

    def weighted(self, sizes: np.ndarray) -> "Clusters":
        """With positive weights in proportion to `sizes` (..., k)."""
        sizes = np.maximum(sizes, TINY)
        return self._replace(weights=sizes / sizes.sum(axis=-1, keepdims=True))

    def permuted(self, order: np.ndarray) -> "Clusters":
        """Cluster c becomes what cluster `order[..., c]` was."""
        at = (*np.indices(order.shape, sparse=True)[:-1], order)
        # Memory order decides how sums round, and a saved fit comes back in C order.
        return Clusters(*(np.ascontiguousarray(part[at]) for part in self))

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
    squares: np.ndarray  # (..., k, ...): of the residuals, as many as the shape needs

    def merge(self, other: "Totals") -> "Totals":
        return Totals(*(mine + theirs for mine, theirs in zip(self, other)))

    @property
    def n_cells(self) -> np.ndarray:
        return self.cells.mean(axis=-1) * self.residuals.shape[-1]

    def squares_after(self, move: np.ndarray) -> np.ndarray:
        """Squares that are summed over columns, once the means have moved by `move` (..., k, d)."""
        return np.maximum(self.squares + np.vecdot(move, self.cells * move - 2 * self.residuals), 0)


class Block(ABC):
    """Rows (m, d), with NaN in missing cells, made ready for any number of evaluations.

    Each shape has its own. The constructor and `log_joint` also take JAX arrays.
    """

    def __init__(self, rows: Array, gaps: bool | None = None) -> None:
        xp = namespace(rows)
        self.lengths = xp.einsum("ij,ij->i", rows, rows)  # squared
        self.rows, self.observed = rows, None
        if np.isnan(self.lengths).any() if gaps is None else gaps:
            self.observed = ~xp.isnan(rows)
            self.rows = xp.where(self.observed, rows, 0.0)
            self.lengths = xp.einsum("ij,ij->i", self.rows, self.rows)
        if xp is np and self.lengths.max(initial=0) > _LARGEST_SQUARE:
            raise DataError(
                f"A value of size {np.abs(self.rows).max():.3g} is too large for squared "
                "distances. Correct it, or change the units."
            )

    @abstractmethod
    def log_joint(self, clusters: Clusters) -> np.ndarray:
        """log p(c, observed cells), (..., k, m): the long axis is last, where loops vectorise."""

    @abstractmethod
    def totals(self, clusters: Clusters, shares: np.ndarray) -> Totals:
        """Sums with each row counted in each cluster by `shares` (..., k, m); no likelihood."""

    @abstractmethod
    def draw_cells(
        self, clusters: Clusters, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """(m, d): missing cells, given the observed ones and `labels` (m,). Others are unused."""

    @abstractmethod
    def cell_sums(self, clusters: Clusters, shares: np.ndarray) -> np.ndarray:
        """(3, m, d): a missing cell's mean, squared mean and variance, summed by `shares`."""

    def memberships(self, clusters: Clusters) -> tuple[np.ndarray, np.ndarray]:
        """p(c | observed cells), of shape (..., k, m), and log p(observed cells), (..., m)."""
        joint = self.log_joint(clusters)
        peak = joint.max(axis=-2, keepdims=True)
        joint -= peak
        np.exp(joint, out=joint)
        total = joint.sum(axis=-2, keepdims=True)
        joint *= 1 / total
        return joint, (np.log(total) + peak)[..., 0, :]

    def draw_labels(self, clusters: Clusters, rng: np.random.Generator) -> np.ndarray:
        """A label (..., m) for each row, from p(c | observed cells)."""
        joint = self.log_joint(clusters)
        joint -= joint.max(axis=-2, keepdims=True)
        # Odds need no more than single precision, whose exponential is several times as fast.
        odds = np.maximum(joint, -80.0, out=joint).astype(np.float32)
        np.exp(odds, out=odds)
        running = np.moveaxis(odds, -2, 0)
        for c in range(1, len(running)):
            running[c] += running[c - 1]
        drawn = running[-1] * (1 - rng.random(running.shape[1:], np.float32))
        return (running[:-1] < drawn).sum(axis=0, dtype=np.int32)

    def draw_shares(
        self, clusters: Clusters, counts: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """(..., k, m): where the `counts` (m,) copies of each row go, each by its own label."""
        if counts is None:
            return indicators(self.draw_labels(clusters, rng), clusters.weights.shape[-1])
        return rng.multinomial(counts, self.memberships(clusters)[0].mT).mT.astype(float, "C")


def indicators(labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Labels (..., m) as shares (..., k, m) of zero or one."""
    return (labels[..., None, :] == np.arange(n_clusters, dtype=np.int32)[:, None]).astype(float)


def standard_order(means: np.ndarray) -> np.ndarray:
    """Clusters by increasing mean (k, d) in the first column, then the second, and so on."""
    return np.lexsort(means.T[::-1])
