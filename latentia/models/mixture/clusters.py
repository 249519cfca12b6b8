"""A mixture's parameters, and what they say about a block of rows.

Parameters may carry leading axes, for the starts of a search, chains or posterior draws, which
then share each read of the rows. Passes are NumPy because the work is two thin matrix products,
where BLAS beats XLA, and because no shape then needs compiling.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from latentia.errors import DataError
from latentia.linalg.arrays import Array, namespace
from latentia.runtime import slices

TINY = 1e-300
LONGEST_LEAP_IN_LOGS = 3.0
_LARGEST_SQUARE, _STRAY_ROWS = 1e150, 5
# Distances from inner products lose digits in proportion to mean^2 / variance.
_LARGEST_SAFE_RATIO = 1e7
# Blocks of these sizes stay in the processor's cache between the steps of a pass.
_CELLS_IN_CACHE = 2**18
_MEMBERSHIPS_IN_CACHE = 2**18
_LEAST_BLOCK_HEIGHT = 256


Rng = np.random.Generator | None
# (..., k): the clusters that a learned scale is drawn from, with the others integrated out; or all.
Held = np.ndarray | None
Filled = tuple[np.ndarray, np.ndarray]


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
        width = max(self.means.shape[-1], self.variances.size // self.weights.size // 4)
        height = min(_CELLS_IN_CACHE // width, _MEMBERSHIPS_IN_CACHE // self.weights.size)
        return slices(n_rows, max(height, _LEAST_BLOCK_HEIGHT))

    @property
    def log_weights(self) -> Array:
        """(..., k, 1)."""
        xp = namespace(*self)
        return xp.log(xp.maximum(self.weights, xp.finfo(self.means.dtype).tiny))[..., None]


class Totals(NamedTuple):
    """Sums over rows, by membership. Residuals are from the current means.

    From `mass` on, a Student row also counts by its precision u.
    """

    counts: np.ndarray  # (..., k)
    cells: np.ndarray  # (..., k, d), or (..., k, 1) for complete rows: the count in each column
    mass: np.ndarray  # likewise, of the cells that the sums below hold
    residuals: np.ndarray  # (..., k, d)
    squares: np.ndarray  # (..., k, ...): of the residuals, as many as the shape needs
    # For a shape with factors, and a = [z, 1]: sums of a r_j, and of a a' by column and in all.
    cross: np.ndarray = np.zeros(())  # (..., k, d, q + 1)
    grams: np.ndarray = np.zeros(())  # (..., k, d or 1, q + 1, q + 1)
    gram: np.ndarray = np.zeros(())  # (..., k, q + 1, q + 1)
    tails: np.ndarray = np.zeros(())  # (..., k, 2): the slope in log v, and its information
    log_likelihood: np.ndarray = np.zeros(())  # (...)

    def merge(self, other: "Totals") -> "Totals":
        return Totals(*(mine + theirs for mine, theirs in zip(self, other)))

    def about(self, move: np.ndarray) -> "Totals":
        """Once the means have moved by `move` (..., k, d), for a shape with no factors."""
        midway = self.residuals - self.mass * move / 2
        if self.squares.ndim > move.ndim:
            half = move[..., None] * midway[..., None, :]
            squares = self.squares - half - half.mT
        else:
            half = move * midway if self.squares.ndim == move.ndim else np.vecdot(move, midway)
            squares = np.maximum(self.squares - 2 * half, 0)
        residuals = self.residuals - self.mass * move
        cross = residuals[..., None] if self.cross.ndim else self.cross
        return self._replace(residuals=residuals, squares=squares, cross=cross)

    @property
    def n_cells(self) -> np.ndarray:
        return self.cells.mean(axis=-1) * self.residuals.shape[-1]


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
        if xp is np and float(self.lengths.max(initial=0)) > _LARGEST_SQUARE:
            raise DataError(
                f"A value of size {np.abs(self.rows).max():.3g} is too large for squared "
                "distances. Correct it, or change the units."
            )

    @cached_property
    def n_observed(self) -> Array:
        """(m,), or (1,) if the rows are complete."""
        return np.array(self.rows.shape[1:]) if self.observed is None else self.observed.sum(axis=1)

    @abstractmethod
    def constants(self, clusters: Clusters) -> Array:
        """(..., k, m or 1): log det(2 pi Sigma) over each row's observed cells."""

    @abstractmethod
    def _log_joint(self, clusters: Clusters) -> Array: ...

    @abstractmethod
    def _totals(
        self, clusters: Clusters, shares: np.ndarray, u: np.ndarray | None, rng: Rng
    ) -> Totals: ...

    @abstractmethod
    def _filled(self, clusters: Clusters, rng: Rng, spreads: np.ndarray | float) -> Filled:
        """Missing cells' residuals and variances (..., k, d, m); with `rng`, drawn residuals."""

    @abstractmethod
    def _narrowest(self, clusters: Clusters) -> np.ndarray:
        """(..., k, d or 1): about the least variance that each column's square is divided by."""

    def log_joint(self, clusters: Clusters) -> np.ndarray:
        """log p(c, observed cells), (..., k, m): the long axis is last, where loops vectorise."""
        joint = self._log_joint(clusters)
        for at, block, centred in self._recentred(clusters):
            joint[at] = block._log_joint(centred)[0]
        return cast(np.ndarray, joint)

    def totals(
        self, clusters: Clusters, shares: np.ndarray, rng: Rng = None, u: np.ndarray | None = None
    ) -> Totals:
        """Sums with each row counted in each cluster by `shares` (..., k, m); no likelihood.

        What is latent is drawn with `rng`, and else averaged over. A row's covariance is over `u`.
        """
        found = self._totals(clusters, shares, u, rng)
        for at, block, centred in self._recentred(clusters):
            own = block._totals(centred, shares[at][None], u if u is None else u[at][None], rng)
            for whole, part in zip(found, own):
                if whole.ndim:
                    whole[at] = part[0]
        return found

    def draw_cells(
        self,
        clusters: Clusters,
        labels: np.ndarray,
        rng: np.random.Generator,
        spreads: np.ndarray | None = None,
    ) -> np.ndarray:
        """(m, d): missing cells, given the observed ones and `labels` (m,). Others are unused."""
        cells = np.empty(self.rows.shape)
        for c in np.unique(labels):
            own, cluster = labels == c, clusters.take([c])
            spread = 1.0 if spreads is None else spreads[own]
            cells[own] = cluster.means + self._part(own)._filled(cluster, rng, spread)[0][0].T
        return cells

    def draw_rows(
        self, clusters: Clusters, labels: np.ndarray, rng: np.random.Generator, u: np.ndarray
    ) -> np.ndarray:
        """(chain, m, d), with the gaps drawn given `labels` and precisions `u`, both (chain, m)."""
        own = np.take_along_axis(self._drawn_residuals(clusters, rng, u), labels[:, None, None], 1)
        means = np.take_along_axis(clusters.means, labels[..., None], 1)
        return np.where(self.observed, self.rows, means + own[:, 0].mT)  # type: ignore[arg-type]

    def _drawn_residuals(self, clusters: Clusters, rng: Rng, u: np.ndarray) -> np.ndarray:
        """(chain, k, d, m)."""
        centres, drawn = (self._filled(clusters, own, 1.0)[0] for own in (None, rng))
        return centres + (drawn - centres) / np.sqrt(u)[:, None, None]

    def completed(self, cluster: Clusters) -> np.ndarray:
        """(m, d): residuals from one cluster, with those of missing cells drawn by a fixed seed."""
        residuals = np.asarray(self.rows) - cluster.means
        if self.observed is None:
            return residuals
        drawn = self._filled(cluster.take(None), np.random.default_rng(1), 1.0)[0][0].T
        return np.where(self.observed, residuals, drawn)

    def cell_sums(
        self, clusters: Clusters, shares: np.ndarray, spreads: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """(3, m, d): a missing cell's mean, squared mean and variance, summed by `shares`."""
        flat, sums = flattened(clusters), np.zeros((3, *self.rows.shape))
        weights = [x.reshape(len(flat.weights), 1, -1) for x in (shares, shares, shares * spreads)]
        for some in self._in_cache(flat):
            residuals, variances = self._filled(flat.take(some), None, 1.0)
            means = flat.means[some, :, None] + residuals
            for total, weight, part in zip(sums, weights, (means, means**2, variances)):
                total += (weight[some] * part).sum(axis=0).T
        return sums

    def _in_cache(self, flat: Clusters) -> list[slice]:
        """Few enough clusters at a time for an array (k, d, m)."""
        return slices(len(flat.weights), _CELLS_IN_CACHE // max(self.rows.size, 1))

    def _part(self, rows: np.ndarray | slice, origin: np.ndarray | float = 0.0) -> Self:
        values = self.rows[rows] - origin
        if self.observed is not None:
            values[~self.observed[rows]] = np.nan
        return type(self)(values, self.observed is not None)

    def _recentred(self, clusters: Clusters) -> Iterator[tuple[tuple[int, ...], Self, Clusters]]:
        """Each cluster that lies too far out for its width, with the rows as seen from it."""
        if namespace(self.rows, *clusters) is np:
            ratios = (clusters.means**2 / self._narrowest(clusters)).sum(axis=-1)
            for at in zip(*(ratios > _LARGEST_SAFE_RATIO).nonzero()):
                own = Clusters(*(part[at][None] for part in clusters))
                yield at, self._part(slice(None), own.means), own.shifted(-own.means)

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
        odds = joint.clip(-80.0, 0.0, out=joint).astype(np.float32, copy=False)
        np.exp(odds, out=odds)
        running = odds.transpose(-2, *range(odds.ndim - 2), -1)
        for c in range(1, len(running)):
            running[c] += running[c - 1]
        drawn = running[-1] * (1 - rng.random(running.shape[1:], np.float32))
        return (running[:-1] < drawn).sum(axis=0, dtype=np.int32)

    def draw_totals(
        self, clusters: Clusters, counts: np.ndarray | None, rng: np.random.Generator
    ) -> Totals:
        """With each of the `counts` (m,) copies of a row in the cluster of its own drawn label."""
        if counts is None:
            labels = self.draw_labels(clusters, rng)
            shares = indicators(labels, clusters.weights.shape[-1], self.rows.dtype)
        else:
            shares = rng.multinomial(counts, self.memberships(clusters)[0].mT).mT.astype(float, "C")
        return self.totals(clusters, shares, rng)


def flattened(clusters: Clusters) -> Clusters:
    """With all leading axes and the clusters' as one."""
    lead, size = clusters.weights.ndim, clusters.weights.size
    return Clusters(*(part.reshape(size, *part.shape[lead:]) for part in clusters))


def pooled(values: np.ndarray, shared: bool, axis: int) -> np.ndarray:
    """Summed over the clusters' `axis`, which is kept, if their shape is `shared`."""
    return values.sum(axis=axis, keepdims=True) if shared else values


def tied(values: np.ndarray, shared: bool, axis: int) -> np.ndarray:
    """If the shape is `shared`, each cluster gets the mean over their `axis`."""
    k = values.shape[axis]
    return np.repeat(values.mean(axis=axis, keepdims=True), k, axis) if shared else values


def too_few(clusters: Clusters, n_rows: float, fewest: int) -> np.ndarray:
    """Which clusters (..., k) have under `fewest` rows, or only gather a few stray ones."""
    k = clusters.weights.shape[-1]
    least = max(fewest - 1e-6, min(_STRAY_ROWS, n_rows / k / 4))
    return (clusters.weights * n_rows < least) & (k > 1)


def normal_draw(precision: np.ndarray, pull: np.ndarray, rng: Rng) -> np.ndarray:
    """From N(precision^-1 pull, precision^-1), or with no `rng` its mean."""
    if rng is not None:
        pull = pull + np.matvec(np.linalg.cholesky(precision), rng.standard_normal(pull.shape))
    return np.linalg.solve(precision, pull[..., None])[..., 0]


def indicators(labels: np.ndarray, n_clusters: int, dtype: DTypeLike = float) -> np.ndarray:
    """Labels (..., m) as shares (..., k, m) of zero or one."""
    return (labels[..., None, :] == np.arange(n_clusters, dtype=np.int32)[:, None]).astype(dtype)


def standard_order(means: np.ndarray) -> np.ndarray:
    """Clusters by increasing mean (k, d) in the first column, then the second, and so on."""
    return np.lexsort(means.T[::-1])
