"""What PCA and kernel PCA results share: scores for rows, rows for scores, and the loss between."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.sources import map_rows
from latentia.data.table import Columns, Data, Table
from latentia.results.result import Result
from latentia.views import Scores, Spectrum, View

SAMPLE_ROWS = 2000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Projection(Result):
    n_obs: float  # the rows, or their total weight
    solver: str
    converged: bool
    _columns: Columns
    _variances: np.ndarray  # (k,), of the training scores before any whitening
    _total_variance: float

    @property
    def n_components(self) -> int:
        """k, the number of components."""
        return len(self._variances)

    @property
    def explained_variance(self) -> pd.Series:
        """(k,), the variance along each component, with divisor n - 1."""
        return self._per_component(self._variances, "explained_variance")

    @property
    def explained_variance_ratio(self) -> pd.Series:
        """(k,), as a share of the variance in all directions."""
        shares = self._variances / self._total_variance
        return self._per_component(shares, "explained_variance_ratio")

    def summary(self) -> pd.DataFrame:
        """For each component its variance, its share of the total, and the running share."""
        shares = self.explained_variance_ratio
        return pd.DataFrame(
            {"variance": self.explained_variance, "share": shares, "cumulative": shares.cumsum()}
        )

    @takes_keep_codes
    def transform(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """The scores (m, k) of rows (m, p), centred as the training rows were.

        Args:
            X: the rows (m, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return map_rows(X, self._columns, self._scores_of, self._components.labels)

    @takes_keep_codes
    def reconstruction_error(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """(m,), each row's squared distance from `inverse_transform(transform(X))`.

        Args:
            X: the rows (m, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return map_rows(X, self._columns, self._errors_of, "reconstruction_error")

    @property
    def _components(self) -> Columns:
        return Columns(tuple(f"PC{j + 1}" for j in range(self.n_components)), keep_codes=True)

    def _per_component(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, index=self._components.index, name=name, copy=True)

    def __view__(self) -> View:
        return replace(
            super().__view__(),
            scores=Scores(self._components.index, self._scores_of),
            spectrum=Spectrum(shares=self._variances / self._total_variance),
        )

    def _scores_of(self, table: Table) -> np.ndarray:
        raise NotImplementedError

    def _rows_for(self, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _errors_of(self, table: Table) -> np.ndarray:
        residuals = table.values - self._rows_for(self._scores_of(table))
        return np.einsum("ij,ij->i", residuals, residuals)


def complete_scores(table: Table) -> np.ndarray:
    table.require_complete("inverse_transform", "Write 0 to leave a component out.")
    return table.values


def span(first: int, last: int) -> str:
    """`PC3`, or `PC3 to PC5`."""
    return f"PC{first}" if first == last else f"PC{first} to PC{last}"
