"""The E-step: one map-reduce over rows in memory, in a stream or on a Dask cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np
from scipy.special import entr

from latentia.data.sources import Rows
from latentia.data.table import Summary, Table
from latentia.models.mixture.clusters import Block, Clusters, Totals
from latentia.models.mixture.covariance import Covariance
from latentia.runtime import map_in_threads, slices

_MOST_TASKS = 8
_LEAST_WORK_OF_A_TASK = 2**23
# What a membership probability costs, in multiplications, besides its two products.
_WORK_OF_A_MEMBERSHIP = 50

Summarize = Callable[[Block, np.ndarray | None, Clusters], Summary]
Merge = Callable[[Summary, Summary], Summary]


def work_of_pass(covariance: Covariance, n_rows: int, n_columns: int, n_clusters: int) -> int:
    return n_rows * n_clusters * (covariance.work(n_columns) + _WORK_OF_A_MEMBERSHIP)


def task_slices(covariance: Covariance, n_rows: int, clusters: Clusters) -> list[slice]:
    """Rows for each thread. Sizes alone decide, so results are the same on any number of cores."""
    work = work_of_pass(covariance, n_rows, clusters.means.shape[-1], clusters.weights.size)
    n_tasks = min(_MOST_TASKS, 2 ** (work // _LEAST_WORK_OF_A_TASK).bit_length())
    return slices(n_rows, -(-n_rows // n_tasks))


@dataclass(frozen=True)
class Passes:
    """Passes over `(rows - origin) / scale`. A row counts for its weight over `weight_unit`."""

    rows: Rows
    origin: np.ndarray
    covariance: Covariance
    weight_unit: float = 1.0
    scale: np.ndarray | None = None

    @property
    def units(self) -> Callable[[np.ndarray], np.ndarray]:
        """From the data's values to those that engines see."""
        return partial(_in_units, self.origin, self.scale)

    def __call__(self, clusters: Clusters) -> Totals:
        return self._reduce(_expected_totals, Totals.merge, clusters)

    def entropy(self, clusters: Clusters) -> float:
        """Of the membership probabilities, summed over rows."""
        return float(self._reduce(_entropy, add, clusters))

    def log_densities(self, clusters: Clusters) -> np.ndarray:
        """(n,), for rows in memory."""
        return np.hstack(
            self._reduce(lambda block, _, at: [block.memberships(at)[1]], add, clusters)
        )

    def column_sums(self) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """The count of rows, and each column's count of cells, sum and sum of squares."""
        one = Clusters(np.ones(1), np.zeros((1, len(self.origin))), np.ones(1))
        sums = self._reduce(_column_sums, add, one)
        cells, first, second = sums[1:].reshape(3, -1)
        return sums[0], cells, first, second

    def _reduce(
        self, summarize: Summarize[Summary], merge: Merge[Summary], clusters: Clusters
    ) -> Summary:
        run = partial(
            _in_blocks, summarize, merge, self.covariance, clusters, self.units, self.weight_unit
        )
        if not isinstance(self.rows, Table):
            return self.rows.reduce_tables(run, merge)
        parts = task_slices(self.covariance, len(self.rows), clusters)
        return reduce(merge, map_in_threads(partial(run, self.rows), parts))


def _in_units(origin: np.ndarray, scale: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    values = values - origin if origin.any() else values
    return values if scale is None else values * (1 / scale)


def _in_blocks(
    summarize: Summarize[Summary],
    merge: Merge[Summary],
    covariance: Covariance,
    clusters: Clusters,
    units: Callable[[np.ndarray], np.ndarray],
    weight_unit: float,
    table: Table,
    rows: slice = slice(None),
) -> Summary:
    def of(part: slice) -> Summary:
        block = covariance.block(units(values[part]))
        weights = None if table.weights is None else table.weights[rows][part] / weight_unit
        return summarize(block, weights, clusters)

    values = table.values[rows]
    return reduce(merge, map(of, clusters.block_slices(len(values))))


def _expected_totals(block: Block, weights: np.ndarray | None, clusters: Clusters) -> Totals:
    shares, log_density = block.memberships(clusters)
    if (counts := _counts(block, weights)) is not None:
        shares *= counts
        log_density *= counts
    return block.totals(clusters, shares)._replace(log_likelihood=log_density.sum(axis=-1))


def _entropy(block: Block, weights: np.ndarray | None, clusters: Clusters) -> float:
    by_row, counts = entr(block.memberships(clusters)[0]).sum(axis=0), _counts(block, weights)
    return by_row.sum() if counts is None else by_row @ counts


def _counts(block: Block, weights: np.ndarray | None) -> np.ndarray | None:
    """What each row counts for, unless all count once. An empty row counts for nothing."""
    if block.observed is None or (used := block.observed.any(axis=1)).all():
        return weights
    return used if weights is None else used * weights


def _column_sums(block: Block, weights: np.ndarray | None, clusters: Clusters) -> np.ndarray:
    seen = np.ones(block.rows.shape, bool) if block.observed is None else block.observed
    weights = np.ones(len(seen)) if weights is None else weights
    return np.hstack([weights @ v for v in (seen.any(axis=1), seen, block.rows, block.rows**2)])
