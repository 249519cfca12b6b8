"""The affinity graph W of spectral clustering: sparse where that is exact, else dense."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from latentia.baselines.solvers.gram import Gram, Kernel
from latentia.baselines.solvers.neighbors import nearest
from latentia.data.table import Table
from latentia.errors import DataError
from latentia.linalg.eigen import EPSILON
from latentia.linalg.symmetric import SymmetricMatrix
from latentia.runtime import require_memory

Graph: TypeAlias = sparse.csr_array | SymmetricMatrix

_DENSEST_SPARSE = 0.1
_MOST_ROWS_ALWAYS_SPARSE = 1000


def neighbour_graph(rows: np.ndarray, count: int) -> sparse.csr_array:
    """W = (A + A') / 2, where A_ij = 1 if j is one of the `count` other rows nearest to i."""
    n = len(rows)
    require_memory(80 * n * count, f"A graph of {n:,} x {count:,} neighbours", "Lower n_neighbors.")
    positions = nearest(rows, rows, count + 1)[1]
    is_self = positions == np.arange(n)[:, None]
    # Among many copies of a row, the row itself may not have been found.
    is_self[~is_self.any(axis=1), -1] = True
    links = sparse.csr_array(
        (np.full(n * count, 0.5), positions[~is_self], count * np.arange(n + 1)), shape=(n, n)
    )
    return links + links.T


def kernel_graph(kernel: Kernel, table: Table) -> Graph:
    """A precomputed W as it is; a kernel's without its diagonal, which would cut outliers loose."""
    gram = Gram.checked(kernel, table, "Spectral clustering")
    if kernel.name == "precomputed":
        require_affinities(table)
    matrix = gram.whole()
    if kernel.name != "precomputed":
        for _, strip in matrix:
            np.fill_diagonal(strip, 0.0)
    degrees = matrix.row_sums()
    if "gamma" in kernel.options and np.median(degrees) < EPSILON:
        raise DataError(
            f"gamma={kernel.options['gamma']:.4g} is too large for these units: most rows are like "
            "no other, and the kernel is the identity. Lower gamma, or leave it as None to take "
            "the bandwidth from the data."
        )
    if not 0 < degrees.sum() < np.inf:
        raise DataError("The affinities must have a positive, finite sum. Rescale them.")
    return _pruned(matrix, degrees)


def require_room(n: int) -> None:
    require_memory(
        1.5 * SymmetricMatrix.bytes_for(n),
        f"A {n:,} x {n:,} affinity",
        'Use affinity="nearest_neighbors", which is sparse.',
    )


def require_affinities(table: Table) -> None:
    if table.values.min() < 0:
        raise DataError(
            f"Affinities must not be negative, as at {table.describe_cell(table.values < 0)}. Pass "
            "similarities that are 0 for unrelated rows."
        )


def degrees_of(graph: Graph) -> np.ndarray:
    return graph.row_sums() if isinstance(graph, SymmetricMatrix) else graph.sum(axis=1)


def multiply(graph: Graph, vectors: np.ndarray) -> np.ndarray:
    """V W for rows V (b, n)."""
    return graph.multiply(vectors) if isinstance(graph, SymmetricMatrix) else (graph @ vectors.T).T


def _pruned(matrix: SymmetricMatrix, degrees: np.ndarray) -> Graph:
    """Without the links too weak to change either end's degree, if few enough are left."""
    floors = EPSILON * degrees
    densest = 1.0 if matrix.size <= _MOST_ROWS_ALWAYS_SPARSE else _DENSEST_SPARSE
    room = densest * sum(strip.size for strip in matrix.strips)
    pieces = []
    for rows, strip in matrix:
        kept = (strip > floors[rows, None]) | (strip > floors[rows.start :])
        room -= np.count_nonzero(kept)
        if room < 0:
            return matrix
        i, j = np.divmod(np.flatnonzero(kept), kept.shape[1])
        pieces.append((strip[i, j], i + rows.start, j + rows.start))
    weights, i, j = map(np.concatenate, zip(*pieces))
    half = sparse.csr_array((weights * (np.sign(j - i) + 1) / 2, (i, j)), (matrix.size,) * 2)
    return half + half.T
