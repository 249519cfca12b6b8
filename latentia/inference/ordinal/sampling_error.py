"""The sampling covariance of thresholds and polychoric correlations (Muthen, 1984), in one pass."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentia.data.sources import Rows
from latentia.data.table import Table
from latentia.inference.ordinal import pairs as of_pairs
from latentia.inference.ordinal.pairs import Pairs
from latentia.models.ordinal.cuts import has_cut
from latentia.runtime import blas_threads_for, require_memory


class Statistics(NamedTuple):
    """Entries (first, second) of the standardised covariance that least squares fits.

    They are the variances of the continuous columns, and then every pair.
    """

    first: np.ndarray
    second: np.ndarray

    @classmethod
    def of(cls, sizes: np.ndarray) -> "Statistics":
        variances = [np.flatnonzero(sizes == 0)] * 2
        parts = [variances, of_pairs.item_pairs(sizes), of_pairs.other_pairs(sizes)]
        return cls(*np.hstack(parts))


class _Sums(NamedTuple):
    squares: np.ndarray  # of the scores of each column's parameters, and then of the correlations
    crossed: np.ndarray  # (pair, 2, f): the other pairs' scores, times those of their columns


def sampling_covariance(rows: Rows, pairs: Pairs, tables: np.ndarray) -> np.ndarray:
    """Gamma, which is n times that of the thresholds followed by the `Statistics`."""
    sizes, p = pairs.items.sizes, len(pairs.sd)
    f, continuous = max(2, sizes.max() - 1), np.flatnonzero(sizes == 0)
    require_memory(
        48.0 * (p * f + p * p / 2) ** 2, f"fit_wls on {p:,} columns", "Use fit_mcmc or fit_svi."
    )
    j, k = of_pairs.item_pairs(sizes)
    cells = of_pairs.table_scores(pairs.edges[j], pairs.edges[k], pairs.correlations[j, k], f)
    squares, crossed = rows.reduce_tables(partial(_of_rows, pairs, cells[0], f), _merged)
    crossed = np.concatenate([np.einsum("pab,abp,abpef->pef", tables, *cells), crossed])

    # Each estimate's error is a weighted sum of the scores: first a column's own parameters.
    own = np.einsum("jajb->jab", squares[: p * f, : p * f].reshape(p, f, p, f))
    inverses = sparse.block_diag(np.linalg.pinv(own, 1e-12, hermitian=True))
    first = sparse.hstack([inverses, sparse.csr_array((p * f, len(crossed)))], "csr")
    ends = np.column_stack(Statistics.of(sizes))[len(continuous) :]
    # A correlation follows its columns' errors, and a covariance their variances' too.
    information, rho = squares.diagonal()[p * f :].clip(1e-300), pairs.correlations[*ends.T]
    follows = -crossed / information[:, None, None]
    follows[..., 1] += rho[:, None] / 2 * (sizes[ends] == 0)
    places = (ends[..., None] * f + np.arange(f)).ravel()
    starts = np.arange(len(ends) + 1) * 2 * f
    second = sparse.csr_array((follows.ravel(), places, starts), (len(ends), p * f)) @ first
    second += sparse.diags_array(1 / information, offsets=p * f, shape=second.shape)
    column, cut = has_cut(sizes).nonzero()
    weights = sparse.vstack([first[np.append(column * f + cut, continuous * f + 1)], second])
    return pairs.n * weights @ (weights @ squares).T


def _of_rows(pairs: Pairs, by_cell: np.ndarray, f: int, table: Table) -> _Sums:
    sizes, width = pairs.items.sizes, len(pairs.sd) * f + len(pairs.sd) * (len(pairs.sd) - 1) // 2
    (j, k), rho = of_pairs.item_pairs(sizes), pairs.correlations[of_pairs.other_pairs(sizes)]
    total = _Sums(np.zeros((width, width)), np.zeros((len(rho), 2, f)))
    by_cell = np.pad(by_cell, [(0, 1), (0, 1), (0, 0)])  # for gaps
    for rows, weights in of_pairs.blocks_of(pairs, table, width + 2 * f * len(rho)):
        codes = np.nan_to_num(rows * (sizes > 0), nan=-1).astype(int)
        others = of_pairs.row_scores(pairs, rows, rho, f)
        own = of_pairs.column_scores(pairs, rows, f).reshape(len(rows), -1)
        scores = np.hstack([own, by_cell[codes[:, j], codes[:, k], np.arange(len(j))], others[0]])
        scores *= np.sqrt(weights)[:, None]
        with blas_threads_for(width // 4):
            total.squares[:] += scores.T @ scores
        total.crossed[:] += np.einsum("i,ip,ipef->pef", weights, *others)
    return total


def _merged(first: _Sums, second: _Sums) -> _Sums:
    return _Sums(first.squares + second.squares, first.crossed + second.crossed)
