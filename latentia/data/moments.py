"""The count, mean and scatter of complete rows: all that a Gaussian likelihood needs of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from latentia.data.table import BLOCK_CELLS, Columns, Table, as_table
from latentia.errors import DataError, check_count, listing
from latentia.runtime import blas_threads_for, map_in_threads, require_memory, slices

_ROWS_FOR_ORIGIN = 33
_MOST_COLUMNS_TO_SHARE = 1_000  # each thread holds a scatter matrix and a block
_MATRIX_TOLERANCE = 1e-8
_SMALLEST_VARIANCE = 1e-300


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """n, the mean (p,) and the scatter sum_i (x_i - mean)(x_i - mean)' (p, p) of a table.

    Make one with `from_data` or `from_covariance`; `a + b` holds the moments of both tables' rows.
    """

    n_obs: int
    _columns: Columns
    # The mean is origin + offset. Kept apart, they lose no digits when means are subtracted.
    _origin: np.ndarray
    _offset: np.ndarray
    # The (p, p) scatter or, while there are few rows, R (r, p) with r < p and R'R = scatter.
    _spread: np.ndarray
    _has_mean: bool = True

    @classmethod
    def from_data(cls, data: Any) -> "Moments":
        """Gather moments in one pass and in bounded memory.

        `data` is a table, a memory-mapped array, an iterator of row blocks, a Parquet file or
        folder, or a Dask array or frame. It must have no missing cells.
        """
        from latentia.data.sources import as_moments

        return as_moments(data, "Moments")

    @classmethod
    def from_covariance(
        cls, matrix: Any, n_obs: int, *, mean: Any = None, columns: Sequence[Any] | None = None
    ) -> "Moments":
        """Moments from a published (p, p) covariance or correlation matrix and its sample size.

        The matrix stands as the covariance with divisor n: scatter = n_obs * matrix. One triangle
        may be NaN. Without `mean` (p,), the means are taken as zero.
        """
        n_obs = check_count("n_obs", n_obs, 2)
        table = as_table(matrix)
        values, labels = table.values, table.columns
        if values.shape[0] != values.shape[1]:
            raise DataError(f"A covariance matrix must be square; got shape {values.shape}.")
        if labels.named and set(table.index) == set(labels.labels):
            values = values[table.index.get_indexer(labels.index)]
        if columns is not None:
            if len(columns) != len(labels):
                raise DataError(f"Got {len(columns)} names for {len(labels)} columns.")
            labels = Columns.from_labels(columns)
        covariance = np.where(np.isnan(values), values.T, values)
        _check_covariance(covariance, labels, n_obs)
        origin = np.zeros(len(labels))
        if mean is not None:
            row = as_table(mean.to_frame().T if isinstance(mean, pd.Series) else [mean])
            row.require_complete("mean", "Give every column's mean.")
            origin = row.values[0, labels.positions_in(row.columns, owner="the matrix")]
        with np.errstate(over="ignore"):
            scatter = n_obs * (covariance + covariance.T) / 2
        moments = cls(n_obs, labels, origin, np.zeros_like(origin), scatter, mean is not None)
        return moments._without_overflow()

    @property
    def columns(self) -> pd.Index:
        return self._columns.index

    @property
    def mean(self) -> pd.Series:
        return pd.Series(self._mean, index=self.columns)

    @property
    def covariance(self) -> pd.DataFrame:
        """scatter / n, of shape (p, p)."""
        return pd.DataFrame(self._scatter() / self.n_obs, index=self.columns, columns=self.columns)

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both tables: S = S_a + S_b + (n_a n_b / n) d d', d = mean_b - mean_a."""
        if not isinstance(other, Moments):
            raise TypeError("Moments merge only with Moments. Use Moments.from_data(rows) first.")
        if other._columns != self._columns:
            positions = self._columns.positions_in(other._columns, owner="the first table")
            other = other._take_columns(positions)
        if not (self._has_mean and other._has_mean):
            raise DataError("Merging needs both means. Pass mean= to Moments.from_covariance.")
        if not (self.n_obs and other.n_obs):
            return self if self.n_obs else other
        n_obs = self.n_obs + other.n_obs
        with np.errstate(over="ignore", invalid="ignore"):
            step = (other._origin - self._origin) + (other._offset - self._offset)
            between = np.sqrt(self.n_obs * other.n_obs / n_obs) * step
            if (height := len(self._spread) + len(other._spread) + 1) < len(step):
                _require_spread(height, len(step))
                spread = np.vstack([self._spread, other._spread, between])
            else:
                spread = self._scatter() + other._scatter() + np.outer(between, between)
            # From the larger side, so that one stray row cannot become the origin of many.
            base = self if self.n_obs >= other.n_obs else other
            share = other.n_obs / n_obs if base is self else -self.n_obs / n_obs
            merged = Moments(
                n_obs, self._columns, base._origin, base._offset + share * step, spread
            )
        return merged._without_overflow()

    __add__ = merge

    def __repr__(self) -> str:
        return f"Moments(n_obs={self.n_obs:,}, columns=[{listing(self._columns.labels)}])"

    @property
    def _is_wide(self) -> bool:
        return len(self._spread) < len(self._columns)

    @property
    def _mean(self) -> np.ndarray:
        return self._origin + self._offset

    @property
    def _variances(self) -> np.ndarray:
        """With divisor n."""
        spread = self._spread
        squares = np.einsum("ij,ij->j", spread, spread) if self._is_wide else spread.diagonal()
        return np.maximum(squares, 0.0) / max(self.n_obs, 1)

    def _scatter(self) -> np.ndarray:
        if not self._is_wide:
            return self._spread
        _require_spread(len(self._columns), len(self._columns))
        return self._spread.T @ self._spread

    def _root(self) -> np.ndarray:
        """R (r, p) with R'R = scatter and r <= min(p, n - 1), accurate in every column's units."""
        if self._is_wide:
            return self._spread
        norms = np.sqrt(self._variances)
        safe = np.where(norms > 0, norms, 1.0)
        values, vectors = np.linalg.eigh(self._spread / np.outer(safe, safe))
        root = (vectors * np.sqrt(np.maximum(values, 0.0))).T[::-1] * norms
        return root[: self.n_obs - 1]

    def _without_overflow(self) -> "Moments":
        with np.errstate(over="ignore", invalid="ignore"):
            too_large = ~(np.isfinite(self._variances) & np.isfinite(self._offset))
        if too_large.any():
            raise DataError(
                f"Squares overflow in column {listing(self._columns.where(too_large))}. "
                "Use larger units."
            )
        return self

    def _without_underflow(self) -> "Moments":
        """For the whole table only: one block's tiny values do no harm among larger ones."""
        varies = (self._variances > 0) | (self._offset != 0)
        if (too_small := varies & (self._variances < _SMALLEST_VARIANCE)).any():
            raise DataError(
                f"Squares underflow in column {listing(self._columns.where(too_small))}. "
                "Use smaller units."
            )
        return self

    def _take_columns(self, positions: Sequence[int]) -> "Moments":
        keep = list(positions)
        if self._columns.is_all(keep):
            return self
        spread = self._spread[:, keep]
        if not self._is_wide:
            spread = spread[keep]
        elif len(spread) >= len(keep):
            spread = spread.T @ spread
        return replace(
            self,
            _columns=self._columns.take(keep),
            _origin=self._origin[keep],
            _offset=self._offset[keep],
            _spread=spread,
        )


def gather(values: np.ndarray, columns: Columns, threads: int = 1) -> Moments:
    """Moments of finite float64 rows (n, p), with no copy of a tall table. n may be 0."""
    n, p = values.shape
    if n == 0:
        return Moments(0, columns, np.zeros(p), np.zeros(p), np.zeros((0, p)))
    # A typical value of each column: subtracting it is exact where a large offset would hurt.
    spaced = values[:: -(-n // _ROWS_FOR_ORIGIN)]
    origin = np.sort(spaced, axis=0)[len(spaced) // 2]
    with np.errstate(over="ignore", invalid="ignore"):
        # Rows that already lie around zero are spared the subtraction.
        if n > 4 * p and (np.abs(origin) <= 3 * np.median(np.abs(spaced - origin), axis=0)).all():
            origin = np.zeros(p)
        offset, spread = (
            _wide_pass(values, origin) if n <= p else _tall_pass(values, origin, threads)
        )
    return Moments(n, columns, origin, offset, spread)._without_overflow()


def gather_complete(table: Table, method: str, way_out: str, threads: int = 1) -> Moments:
    """Moments of a table that need not have been `checked`, in one scan.

    Any gap or infinity reaches the sums, so the cells are searched only when those are not finite.
    """
    try:
        return gather(table.values, table.columns, threads)
    except DataError as error:
        failure = error
    table.checked().require_complete(method, way_out)
    raise failure


def is_constant(variances: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Columns that vary by no more than the rounding of their own values."""
    return np.sqrt(variances) <= 4 * np.finfo(float).eps * np.abs(mean)


def _tall_pass(
    values: np.ndarray, origin: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    n, p = values.shape
    _require_spread(p, p)
    height = min(n, max(BLOCK_CELLS // 8 // p, 4 * p))

    @np.errstate(over="ignore", invalid="ignore")
    def sums(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        buffer, ones = np.empty_like(part[:height]), np.ones(height)
        in_place = part.flags.c_contiguous and not origin.any()
        total, products = np.zeros(p), np.zeros((p, p))
        for rows in slices(len(part), height):
            block = part[rows]
            if not in_place:
                block = np.subtract(block, origin, out=buffer[: len(block)])
            # Unlike `@`, np.dot lets other threads run even when its result is small.
            total += np.dot(ones[: len(block)], block)
            products += np.dot(block.T, block)
        return total, products

    # BLAS's own threads would idle through each subtraction, so every thread takes some rows.
    is_worth_sharing = n >= 2 * threads * height and p <= _MOST_COLUMNS_TO_SHARE
    with blas_threads_for(p):
        parts = map_in_threads(sums, np.array_split(values, threads if is_worth_sharing else 1))
    total, products = (reduce(np.add, each) for each in zip(*parts))
    return total / n, products - np.outer(total, total / n)


def _wide_pass(values: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n = len(values)
    root = values[1:] - origin
    first = values[0] - origin
    offset = (first + root.sum(axis=0)) / n
    # A Householder reflection moves the mean into the first row, leaving n - 1 rows of scatter.
    root -= (np.sqrt(n) * offset + first) / (np.sqrt(n) + 1)
    return offset, root


def _require_spread(height: int, p: int) -> None:
    require_memory(
        3 * 8 * height * p,
        f"A {height:,} x {p:,} scatter matrix",
        "Use fewer columns, or far fewer rows than columns.",
    )


def _check_covariance(matrix: np.ndarray, columns: Columns, n_obs: int) -> None:
    def pair(mask: np.ndarray) -> str:
        return listing(columns.where(np.argwhere(mask)[0]))

    if np.isnan(matrix).any():
        raise DataError(f"The matrix has no entry for columns {pair(np.isnan(matrix))}.")
    if (unusable := matrix.diagonal() <= 0).any():
        raise DataError(
            f"The variance of column {listing(columns.where(unusable))} is not positive."
        )
    scale = np.sqrt(matrix.diagonal())
    correlation = matrix / np.outer(scale, scale)
    if (uneven := np.abs(correlation - correlation.T) > 100 * _MATRIX_TOLERANCE).any():
        raise DataError(
            f"The matrix is not symmetric at columns {pair(uneven)}. Check both entries."
        )
    eigenvalues, negligible = np.linalg.eigvalsh(correlation), _MATRIX_TOLERANCE * len(matrix)
    if (smallest := eigenvalues[0]) < -negligible:
        raise DataError(
            f"The matrix is not positive semidefinite (as correlations, an eigenvalue is "
            f"{smallest:.3g}), so no table has it as its covariance. Look for a mistyped entry; if "
            "it came from pairwise deletion, fit the rows with their gaps instead."
        )
    if (rank := (eigenvalues > negligible).sum()) >= n_obs:
        raise DataError(
            f"The matrix has rank {rank}, which the covariance of {n_obs} rows cannot have. "
            "Check n_obs."
        )
