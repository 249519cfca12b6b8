"""`Moments`: a table reduced to what a Gaussian likelihood needs, as users hold it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Gathered, Scatter, scatter_of
from latentia.data.sources import as_moments
from latentia.data.table import Columns, Data, Label, as_table
from latentia.data.weights import Weights
from latentia.errors import DataError, check_count, listing

_MATRIX_TOLERANCE = 1e-8


class Moments(Gathered):
    """n, the mean (p,) and the scatter sum_i (x_i - mean)(x_i - mean)' (p, p) of a table.

    Make one with `from_data` or `from_covariance`; `a + b` holds the moments of both tables' rows.
    """

    @classmethod
    @takes_keep_codes
    def from_data(
        cls, data: Data, *, weights: Weights | None = None, keep_codes: bool = False
    ) -> "Moments":
        """Gather moments in one pass and in bounded memory.

        Args:
            data: rows (n, p) with no missing cell: a table, a memory-mapped array, an iterator of
                row blocks, a Parquet file or folder, or a Dask array or frame.
            weights: counts (n,), or the name of their column. n is then their total.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return cls(as_moments(data, "Moments", weights=weights))

    @classmethod
    def from_covariance(
        cls,
        matrix: Data,
        n_obs: int,
        *,
        mean: ArrayLike | None = None,
        columns: Sequence[Label] | None = None,
    ) -> "Moments":
        """Moments from a published (p, p) covariance or correlation matrix and its sample size.

        Args:
            matrix: (p, p). It stands as the covariance with divisor n: scatter = n_obs * matrix.
                One triangle may be NaN.
            n_obs: n, the number of rows behind it.
            mean: (p,). Without it the means are unknown, and taken as zero.
            columns: their p names, if `matrix` is not a frame.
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
        moments = Scatter(n_obs, labels, origin, np.zeros_like(origin), scatter, mean is not None)
        return cls(moments.without_overflow())

    @property
    def columns(self) -> pd.Index:
        """The names of the p columns."""
        return self._scatter.columns.index

    @property
    def mean(self) -> pd.Series:
        """The mean (p,) of each column."""
        return pd.Series(self._scatter.mean, index=self.columns)

    @property
    def covariance(self) -> pd.DataFrame:
        """scatter / n, of shape (p, p)."""
        return pd.DataFrame(
            self._scatter.matrix() / self.n_obs, index=self.columns, columns=self.columns
        )

    @property
    def n_obs(self) -> float:
        """The number of rows, or their total weight."""
        return self._scatter.n_obs

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both tables: S = S_a + S_b + (n_a n_b / n) d d', d = mean_b - mean_a.

        Args:
            other: the moments of other rows of the same columns.
        """
        if not isinstance(other, Moments):
            raise TypeError("Moments merge only with Moments. Use Moments.from_data(rows) first.")
        return Moments(self._scatter.merge(scatter_of(other)))

    __add__ = merge

    def __repr__(self) -> str:
        return f"Moments(n_obs={self.n_obs:,}, columns=[{listing(self.columns)}])"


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
