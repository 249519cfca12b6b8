"""Each column's own count, mean and variance over its observed cells, which merge across blocks."""

from typing import NamedTuple

import numpy as np

from latentia.data.scatter import Scatter
from latentia.data.table import Table


class Margins(NamedTuple):
    n: float  # the weight of the rows that have an observed cell
    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray  # with divisor `counts`

    @classmethod
    def of(cls, rows: Table | Scatter) -> "Margins":
        if isinstance(rows, Scatter):
            return cls(
                rows.n_obs, np.full(len(rows.columns), rows.n_obs), rows.mean, rows.variances
            )
        seen, weights = ~np.isnan(rows.values), rows.counts
        counts = np.einsum("i,ij->j", weights, seen)
        origin = np.nan_to_num(np.fmax.reduce(rows.values, axis=0, initial=np.nan))
        shifted, divisor = (
            np.where(seen, rows.values - origin, 0.0),
            np.where(counts > 0, counts, 1),
        )
        offset = weights @ shifted / divisor
        shifted -= seen * offset
        return cls(rows.n_obs, counts, origin + offset, weights @ shifted**2 / divisor)

    def merge(self, other: "Margins") -> "Margins":
        counts, step = self.counts + other.counts, other.means - self.means
        share = other.counts / np.where(counts > 0, counts, 1)
        variances = (1 - share) * (self.variances + share * step * step) + share * other.variances
        return Margins(self.n + other.n, counts, self.means + share * step, variances)


def robust_units(table: Table, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
    """The means and variances, unless a few far cells have run off with them."""
    means, variances = margins.means.copy(), margins.variances.copy()
    for j, column in enumerate(table.values.T):
        if (seen := ~np.isnan(column)).any():
            low, middle, high = np.quantile(
                column[seen], [0.1, 0.5, 0.9], weights=table.counts[seen], method="inverted_cdf"
            )
            # These deciles are 2.6 normal standard deviations apart.
            if 0 < (high - low) ** 2 < variances[j]:
                means[j], variances[j] = middle, (high - low) ** 2
    return means, variances
