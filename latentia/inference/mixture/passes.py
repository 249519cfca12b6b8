"""The E-step: one map-reduce over rows in memory, in a stream or on a Dask cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy.special import entr

from latentia.data.sources import Rows
from latentia.data.table import Summary, Table
from latentia.models.mixture.clusters import Block, Clusters, Totals
from latentia.runtime import map_in_threads, slices

_MOST_TASKS = 8
_LEAST_WORK_OF_A_TASK = 2**23
# What a membership probability costs, in multiplications, besides its two products.
_WORK_OF_A_MEMBERSHIP = 50

Summarize = Callable[[Block, np.ndarray | None, Clusters], Summary]


def work_of_pass(n_rows: int, n_columns: int, n_clusters: int) -> int:
    return n_rows * n_clusters * (n_columns + _WORK_OF_A_MEMBERSHIP)


def task_slices(n_rows: int, clusters: Clusters) -> list[slice]:
    """Rows for each thread. Sizes alone decide, so results are the same on any number of cores."""
    work = work_of_pass(n_rows, clusters.means.shape[-1], clusters.weights.size)
    n_tasks = min(_MOST_TASKS, 2 ** (work // _LEAST_WORK_OF_A_TASK).bit_length())
    return slices(n_rows, -(-n_rows // n_tasks))


@dataclass(frozen=True)
class Passes:
    """Passes over `rows - origin`. Row `weights` (n,) go only with a `Table`."""

    rows: Rows
    origin: np.ndarray
    weights: np.ndarray | None = None

    def __call__(self, clusters: Clusters) -> Totals:
        return self._reduce(_expected_totals, Totals.merge, clusters)

    def entropy(self, clusters: Clusters) -> float:
        """Of the membership probabilities, summed over rows."""
        return float(self._reduce(_entropy, add, clusters))

    def column_sums(self) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """The count of rows, and each column's count of cells, sum and sum of squares."""
        one = Clusters(np.ones(1), np.zeros((1, len(self.origin))), np.ones(1))
        sums = self._reduce(_column_sums, add, one)
        cells, first, second = sums[1:].reshape(3, -1)
        return sums[0], cells, first, second

    @cached_property
    def _shift(self) -> np.ndarray | None:
        return self.origin if self.origin.any() else None

    def _reduce(self, summarize: Summarize, merge: Any, clusters: Clusters) -> Any:
        run = partial(_in_blocks, summarize, merge, clusters, self._shift)
        if not isinstance(self.rows, Table):
            return self.rows.reduce(run, merge)
        values, weights = self.rows.values, self.weights
        parts = map_in_threads(
            lambda part: run(values[part], None if weights is None else weights[part]),
            task_slices(len(values), clusters),
        )
        return reduce(merge, parts)


def _in_blocks(
    summarize: Summarize,
    merge: Any,
    clusters: Clusters,
    origin: np.ndarray | None,
    values: np.ndarray,
    weights: np.ndarray | None = None,
) -> Any:
    def of(part: slice) -> Any:
        block = Block(values[part] if origin is None else values[part] - origin)
        return summarize(block, None if weights is None else weights[part], clusters)

    return reduce(merge, map(of, clusters.block_slices(len(values))))


def _expected_totals(block: Block, weights: np.ndarray | None, clusters: Clusters) -> Totals:
    shares, log_density = block.memberships(clusters)
    if weights is not None:
        shares *= weights
        log_density *= weights
    return block.totals(clusters, shares, log_density.sum(axis=-1))


def _entropy(block: Block, weights: np.ndarray | None, clusters: Clusters) -> float:
    by_row = entr(block.memberships(clusters)[0]).sum(axis=0)
    if block.observed is not None:
        by_row *= block.observed.any(axis=1)
    return by_row.sum() if weights is None else by_row @ weights


def _column_sums(block: Block, weights: np.ndarray | None, clusters: Clusters) -> np.ndarray:
    seen = np.ones(block.rows.shape, bool) if block.observed is None else block.observed
    weights = np.ones(len(seen)) if weights is None else weights
    return np.hstack([weights @ v for v in (seen.any(axis=1), seen, block.rows, block.rows**2)])
