"""The count, mean and scatter of complete rows: all that a Gaussian likelihood needs of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from latentia.data.table import BLOCK_CELLS, Columns, Table, as_count
from latentia.errors import DataError, listing
from latentia.runtime import blas_threads_for, map_in_threads, require_memory, slices

_ROWS_FOR_ORIGIN = 33
_MOST_COLUMNS_TO_SHARE = 1_000  # each thread holds a scatter matrix and a block
_SMALLEST_VARIANCE = 1e-300


@dataclass(frozen=True, eq=False, repr=False)
class Scatter:
    """n, the mean (p,) and the scatter sum_i (x_i - mean)(x_i - mean)' (p, p) of a table.

    With weights, each row counts by its weight, and n is their total.
    """

    n_obs: float
    columns: Columns
    # The mean is origin + offset. Kept apart, they lose no digits when means are subtracted.
    origin: np.ndarray
    offset: np.ndarray
    # The (p, p) scatter or, while there are few rows, R (r, p) with r < p and R'R = scatter.
    spread: np.ndarray
    has_mean: bool = True
    n_weighted_rows: int | None = None  # None if there are no weights

    def merge(self, other: "Scatter") -> "Scatter":
        """The moments of both tables: S = S_a + S_b + (n_a n_b / n) d d', d = mean_b - mean_a."""
        if other.columns != self.columns:
            positions = self.columns.positions_in(other.columns, owner="the first table")
            other = other.take_columns(positions)
        if not (self.has_mean and other.has_mean):
            raise DataError("Merging needs both means. Pass mean= to Moments.from_covariance.")
        if not (self.n_obs and other.n_obs):
            return self if self.n_obs else other
        n_obs = as_count(self.n_obs + other.n_obs)
        with np.errstate(over="ignore", invalid="ignore"):
            step = (other.origin - self.origin) + (other.offset - self.offset)
            between = np.sqrt(self.n_obs * other.n_obs / n_obs) * step
            if (height := len(self.spread) + len(other.spread) + 1) < len(step):
                _require_spread(height, len(step))
                spread = np.vstack([self.spread, other.spread, between])
            else:
                spread = self.matrix() + other.matrix() + np.outer(between, between)
            # From the larger side, so that one stray row cannot become the origin of many.
            base = self if self.n_obs >= other.n_obs else other
            share = other.n_obs / n_obs if base is self else -self.n_obs / n_obs
            merged = Scatter(n_obs, self.columns, base.origin, base.offset + share * step, spread)
        if self.n_weighted_rows or other.n_weighted_rows:
            merged = replace(merged, n_weighted_rows=self.n_rows + other.n_rows)
        return merged.without_overflow()

    @property
    def n_rows(self) -> int:
        """Each row counted once, whatever its weight. The scatter's rank is below this."""
        return self.n_weighted_rows or int(self.n_obs)

    @property
    def is_wide(self) -> bool:
        return len(self.spread) < len(self.columns)

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def variances(self) -> np.ndarray:
        """With divisor n."""
        spread = self.spread
        squares = np.einsum("ij,ij->j", spread, spread) if self.is_wide else spread.diagonal()
        return np.maximum(squares, 0.0) / (self.n_obs or 1)

    def anonymous(self) -> "Scatter | None":
        """With no cell of the table as its origin. None if there are so few rows that they show."""
        if self.n_rows <= len(self.columns):
            return None
        return replace(self, origin=self.mean, offset=np.zeros_like(self.offset))

    def matrix(self) -> np.ndarray:
        if not self.is_wide:
            return self.spread
        _require_spread(len(self.columns), len(self.columns))
        return self.spread.T @ self.spread

    def root(self) -> np.ndarray:
        """R (r, p) with R'R = scatter and r <= min(p, n - 1), accurate in every column's units."""
        if self.is_wide:
            return self.spread
        norms = np.sqrt(self.variances)
        safe = np.where(norms > 0, norms, 1.0)
        values, vectors = np.linalg.eigh(self.spread / np.outer(safe, safe))
        root = (vectors * np.sqrt(np.maximum(values, 0.0))).T[::-1] * norms
        return root[: self.n_rows - 1]

    def without_overflow(self) -> "Scatter":
        with np.errstate(over="ignore", invalid="ignore"):
            too_large = ~(np.isfinite(self.variances) & np.isfinite(self.offset))
        if too_large.any():
            raise DataError(
                f"Squares overflow in column {listing(self.columns.where(too_large))}. "
                "Use larger units."
            )
        return self

    def without_underflow(self) -> "Scatter":
        """For the whole table only: one block's tiny values do no harm among larger ones."""
        varies = (self.variances > 0) | (self.offset != 0)
        if (too_small := varies & (self.variances < _SMALLEST_VARIANCE)).any():
            raise DataError(
                f"Squares underflow in column {listing(self.columns.where(too_small))}. "
                "Use smaller units."
            )
        return self

    def take_columns(self, positions: Sequence[int]) -> "Scatter":
        keep = list(positions)
        if self.columns.is_all(keep):
            return self
        spread = self.spread[:, keep]
        if not self.is_wide:
            spread = spread[keep]
        elif len(spread) >= len(keep):
            spread = spread.T @ spread
        return replace(
            self,
            columns=self.columns.take(keep),
            origin=self.origin[keep],
            offset=self.offset[keep],
            spread=spread,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Gathered:
    """The base of `lt.Moments`, by which `sources` knows one without importing it."""

    _scatter: Scatter


def scatter_of(moments: Gathered) -> Scatter:
    return moments._scatter


def gather(
    values: np.ndarray, columns: Columns, threads: int = 1, weights: np.ndarray | None = None
) -> Scatter:
    """Moments of finite float64 rows (n, p), with no copy of a tall table. n may be 0."""
    n, p = values.shape
    if n == 0:
        return Scatter(0, columns, np.zeros(p), np.zeros(p), np.zeros((0, p)))
    # A typical value of each column: subtracting it is exact where a large offset would hurt.
    if weights is None:
        spaced = values[:: -(-n // _ROWS_FOR_ORIGIN)]
    else:
        ends = np.cumsum(weights)
        marks = ends[-1] * np.arange(0.5, _ROWS_FOR_ORIGIN) / _ROWS_FOR_ORIGIN
        spaced = values[np.searchsorted(ends, marks)]
    origin = np.sort(spaced, axis=0)[len(spaced) // 2]
    with np.errstate(over="ignore", invalid="ignore"):
        # Rows that already lie around zero are spared the subtraction.
        if n > 4 * p and (np.abs(origin) <= 3 * np.median(np.abs(spaced - origin), axis=0)).all():
            origin = np.zeros(p)
        offset, spread = (
            _wide_pass(values, origin, weights)
            if n <= p
            else _tall_pass(values, origin, weights, threads)
        )
    moments = Scatter(n, columns, origin, offset, spread)
    if weights is not None:
        moments = replace(moments, n_obs=as_count(weights.sum()), n_weighted_rows=n)
    return moments.without_overflow()


def gather_complete(table: Table, method: str, way_out: str, threads: int = 1) -> Scatter:
    """Moments of a table that need not have been `checked`, in one scan.

    Any gap or infinity reaches the sums, so the cells are searched only when those are not finite.
    """
    try:
        return gather(table.values, table.columns, threads, table.weights)
    except DataError as error:
        failure = error
    table.checked().require_complete(method, way_out)
    raise failure


def is_constant(variances: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Columns that vary by no more than the rounding of their own values."""
    return np.sqrt(variances) <= 4 * np.finfo(float).eps * np.abs(mean)


def _tall_pass(
    values: np.ndarray, origin: np.ndarray, weights: np.ndarray | None, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    n, p = values.shape
    _require_spread(p, p)
    height = min(n, max(BLOCK_CELLS // 8 // p, 4 * p))

    @np.errstate(over="ignore", invalid="ignore")
    def sums(share: slice) -> tuple[np.ndarray, np.ndarray]:
        part = values[share]
        buffer, roots = np.empty_like(part[:height]), np.ones(height)
        in_place = part.flags.c_contiguous and not origin.any() and weights is None
        total, products = np.zeros(p), np.zeros((p, p))
        for rows in slices(len(part), height):
            block = part[rows]
            if not in_place:
                block = np.subtract(block, origin, out=buffer[: len(block)])
            if weights is not None:
                roots = np.sqrt(weights[share][rows])
                block *= roots[:, None]
            # Unlike `@`, np.dot lets other threads run even when its result is small.
            total += np.dot(roots[: len(block)], block)
            products += np.dot(block.T, block)
        return total, products

    # BLAS's own threads would idle through each subtraction, so every thread takes some rows.
    is_worth_sharing = n >= 2 * threads * height and p <= _MOST_COLUMNS_TO_SHARE
    with blas_threads_for(p):
        parts = map_in_threads(sums, slices(n, -(-n // threads) if is_worth_sharing else n))
    total, products = (reduce(np.add, each) for each in zip(*parts))
    offset = total / (n if weights is None else weights.sum())
    return offset, products - np.outer(total, offset)


def _wide_pass(
    values: np.ndarray, origin: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    counts = np.ones(len(values)) if weights is None else weights
    root = values[1:] - origin
    first = values[0] - origin
    offset = (counts[0] * first + counts[1:] @ root) / counts.sum()
    # A Householder reflection moves the mean into the first row, leaving n - 1 rows of scatter.
    share = np.sqrt(counts[0] / counts.sum())
    root -= (offset + share * first) / (1 + share)
    if weights is not None:
        root *= np.sqrt(weights[1:, None])
    return offset, root


def _require_spread(height: int, p: int) -> None:
    require_memory(
        3 * 8 * height * p,
        f"A {height:,} x {p:,} scatter matrix",
        "Use fewer columns, or far fewer rows than columns.",
    )
