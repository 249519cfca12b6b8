"""Data for a Gaussian likelihood: moments of the complete rows, and the incomplete rows apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentia.data.scatter import Scatter, gather, is_constant
from latentia.data.sources import Rows, as_moments
from latentia.data.table import Columns, Table
from latentia.errors import DataError, listing
from latentia.models.factor.likelihood import Sufficient, summarize
from latentia.models.gaussian import LOG_TWO_PI


@dataclass(frozen=True, eq=False)
class Standardized:
    """Engines work on (x - center) / scale, so their floors and tolerances follow the data."""

    complete: Scatter
    incomplete: np.ndarray  # (m, p), with NaN
    table: Table | None  # without empty rows; None if the rows were never in memory
    center: np.ndarray
    variances: np.ndarray  # of each column's observed cells, with divisor n
    scale: np.ndarray

    @property
    def columns(self) -> Columns:
        return self.complete.columns

    @property
    def n(self) -> int:
        return self.complete.n_obs + len(self.incomplete)

    @property
    def p(self) -> int:
        return len(self.center)

    @property
    def has_gaps(self) -> bool:
        return len(self.incomplete) > 0

    @cached_property
    def counts(self) -> np.ndarray:
        """Observed cells in each column."""
        return self.n - np.isnan(self.incomplete).sum(axis=0)

    @cached_property
    def sufficient(self) -> Sufficient:
        return summarize(self.complete, self.incomplete, self.center, self.scale)

    @property
    def log_jacobian(self) -> float:
        """Add it to a standardised log-likelihood to get the data's own."""
        return float(-self.counts @ np.log(self.scale))

    @property
    def independent_log_likelihood(self) -> float:
        """The maximum for uncorrelated columns, each standardised by its own scale."""
        return float(-0.5 * self.counts.sum() * (LOG_TWO_PI + 1))

    @property
    def signature(self) -> np.ndarray:
        return np.concatenate([[self.n], self.center, self.variances])

    @cached_property
    def rough_root(self) -> tuple[np.ndarray, float]:
        """R with R'R the standardised covariance, and the number of rows it rests on.

        With gaps it is the pairwise estimate, which is good enough only to start from.
        """
        data = self.sufficient
        if data.gaps is None:
            return data.rows[:-1] / np.sqrt(self.n), self.n
        return self.pairwise_root(np.vstack([data.rows, data.gaps.values]))

    def pairwise_root(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """The same for other standardised `rows`, which hold zeros where this table has gaps."""
        if len(rows) < self.p:
            return rows / np.sqrt(self.counts), float(np.mean(self.counts) ** 2 / self.n)
        pairs = self.pair_counts()
        values, vectors = np.linalg.eigh(rows.T @ rows / np.maximum(pairs, 1))
        root = (vectors * np.sqrt(np.maximum(values, 0.01 * np.median(np.abs(values))))).T
        return root, float(pairs.mean())

    def pair_counts(self) -> np.ndarray:
        """(p, p): how many rows observe both columns."""
        seen = (~np.isnan(self.incomplete)).astype(float)
        return self.complete.n_obs + seen.T @ seen


def standardize(source: Rows | Scatter, method: str, common_scale: bool = False) -> Standardized:
    """One pass over the data. With `common_scale`, all columns are divided by the same number."""
    table = source.without_empty_rows() if isinstance(source, Table) else None
    if isinstance(source, Table):
        source.require_observed_columns()
    if table is not None and table.has_gaps:
        has_gap = np.isnan(table.values).any(axis=1)
        complete, incomplete = gather(table.values[~has_gap], table.columns), table.values[has_gap]
        origin = np.nanmax(table.values, axis=0)
        shifted = table.values - origin
        center, variances = origin + np.nanmean(shifted, axis=0), np.nanvar(shifted, axis=0)
    else:
        way_out = "Missing cells need the table in memory: load it, or a sample of it."
        complete = as_moments(table or source, f"{method} on streamed or distributed rows", way_out)
        center, variances = complete.mean, complete.variances
        incomplete = np.zeros((0, len(center)))
    if complete.n_obs + len(incomplete) < 2:
        raise DataError(f"{method} needs at least 2 rows; the data have 1.")
    constant = is_constant(variances, center)
    if constant.all() or (constant.any() and not common_scale):
        raise DataError(
            f"Column {listing(complete.columns.where(constant))} is constant, so {method} has no "
            "variance to explain in it. Leave it out."
        )
    scale = np.sqrt(np.full_like(variances, variances.mean()) if common_scale else variances)
    return Standardized(complete, incomplete, table, center, variances, scale)
