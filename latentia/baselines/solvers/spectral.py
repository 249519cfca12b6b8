"""The bottom eigenpairs of L = I - D^-1/2 W D^-1/2, which are the top ones of D^-1/2 W D^-1/2."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from latentia.baselines.eigen import leading_eigenpairs
from latentia.baselines.solvers.graph import Graph, degrees_of, multiply, neighbour_graph
from latentia.baselines.spectral import laplacian_eigenpairs
from latentia.linalg.eigen import signs
from latentia.linalg.symmetric import SymmetricMatrix
from latentia.runtime import single_threaded_blas, usable_memory

# An eigenvalue of L below this is zero but for rounding.
ZERO = 1e-12
_MOST_ROWS_DENSE = 500
_FEWEST_NEIGHBOURS = 5
_CLEAR_GAP = 2 / 3
_SHIFT = 1e-7
_THIN = 4.0
_FAINT = 1e-6

Multiply = Callable[[np.ndarray], np.ndarray]


class Spectrum(NamedTuple):
    eigenvalues: np.ndarray  # (k + 1,) of L, smallest first
    vectors: np.ndarray  # (n, k)
    # (n, k), D^-1/2 V / (1 - eigenvalues): a row's affinities times this point along its row of V.
    extension: np.ndarray
    embedding: np.ndarray  # (n, k), the rows of V at unit length
    isolated: np.ndarray  # (n,), rows with no links
    n_pieces: int
    pieces_counted: bool  # if not, `n_pieces` is a lower bound
    converged: bool


def spectrum(graph: Graph, n_clusters: int, rng: np.random.Generator) -> Spectrum:
    degrees = degrees_of(graph)
    isolated = degrees == 0
    weights = np.where(isolated, 1.0, degrees) ** -0.5
    converged = True
    if len(degrees) <= _MOST_ROWS_DENSE:
        assert not isinstance(graph, SymmetricMatrix)
        values, vectors = map(np.asarray, laplacian_eigenpairs(graph.toarray()))
    else:
        values, vectors, converged = _iterate(graph, weights, isolated, n_clusters + 1, rng)
    values = np.where(values < ZERO, 0.0, values)
    n_pieces = int(np.count_nonzero(values == 0))
    counted = n_pieces < len(values)
    if not isinstance(graph, SymmetricMatrix):
        unlinked = csgraph.connected_components(graph, directed=False)[0]
        n_pieces, counted = max(n_pieces, unlinked), counted or unlinked >= n_pieces
    vectors = vectors[:, :n_clusters] * signs(vectors[:, :n_clusters])
    values = values[: n_clusters + 1]
    divisors = np.where(np.abs(1 - values[:-1]) > _FAINT, 1 - values[:-1], np.inf)
    extension = vectors * weights[:, None] / divisors
    # A faintly linked row's entries of V are lost in rounding; its neighbours' still give them.
    faint = (degrees < _FAINT * degrees.max()) & ~isolated
    directions = vectors.copy()
    if faint.any():
        for _ in range(2):
            directions[faint] = multiply(graph, extension.T).T[faint] / degrees[faint, None]
            extension[faint] = directions[faint] / divisors
        directions[faint] *= np.sqrt(degrees.max())
    # With more pieces than vectors, a piece may have only rounding, which must not split it.
    directions[np.linalg.norm(directions, axis=1) < ZERO] = 0.0
    embedding = unit_rows(directions)
    return Spectrum(values, vectors, extension, embedding, isolated, n_pieces, counted, converged)


def neighbour_spectrum(
    rows: np.ndarray, n_clusters: int, n_neighbors: int | None, rng: np.random.Generator
) -> tuple[int, Spectrum]:
    """The spectrum of the neighbour graph, and its number of neighbours, chosen if not given."""
    # Of the order of log n neighbours keep a cluster in one piece.
    usual, most = (len(rows) - 1).bit_length(), max(len(rows) // (2 * n_clusters), 2)
    counts = [usual]
    if len(rows) <= _MOST_ROWS_DENSE:
        # With few rows, a neighbour more or less bridges two clusters or breaks one.
        counts = [2 * usual, 3 * usual // 2, usual, max(usual - 2, min(usual, _FEWEST_NEIGHBOURS))]
    counts = [n_neighbors] if n_neighbors else list(dict.fromkeys(min(c, most) for c in counts))
    tried = [(count, spectrum(neighbour_graph(rows, count), n_clusters, rng)) for count in counts]
    # Among clear gaps the first wins: the most neighbours are the least likely to break a cluster.
    return max(tried, key=lambda pair: min(_relative_gap(*pair[1].eigenvalues[-2:]), _CLEAR_GAP))


def _relative_gap(last_kept: float, first_left: float) -> float:
    return 1 - last_kept / first_left if first_left > 0 else -1.0


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of zeros stay zero."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(largest > 0, largest, 1.0)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1.0)


def _iterate(
    graph: Graph, weights: np.ndarray, isolated: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Iterate on 2 I - L, or on the inverse of L + shift where its small eigenvalues crowd."""
    n = len(weights)

    def laplacian(vectors: np.ndarray) -> np.ndarray:
        return vectors * ~isolated - multiply(graph, vectors * weights) * weights

    if isinstance(graph, SymmetricMatrix):
        width, patience = float(n), max(30, n // 300)
        invert = partial(_dense_inverse, graph)
    else:
        width, patience = _envelope_width(graph), 1000
        invert = partial(_sparse_inverse, graph)
    can_invert = 12 * n * width <= usable_memory()
    # A thin graph, of points near a curve or a surface, has a cheap factor and tiny eigenvalues.
    converged = False
    if width > _THIN * np.sqrt(n) or not can_invert:
        most = patience if can_invert else 3000
        with single_threaded_blas():  # A dense graph's product has threads of its own.
            pairs = leading_eigenpairs(
                lambda v: 2 * v - laplacian(v), n, count, rng, max_products=most
            )
        converged = pairs.converged
    if can_invert and not converged:
        solve = invert(weights, ~isolated + _SHIFT)
        with single_threaded_blas():  # NumPy's and SciPy's threads would wait on each other.
            pairs = leading_eigenpairs(solve, n, count, rng, spare=1)
    values = np.einsum("ij,ji->i", laplacian(pairs.vectors.T), pairs.vectors)
    order = np.argsort(values, kind="stable")
    return values[order], pairs.vectors[:, order], pairs.converged


def _envelope_width(graph: sparse.csr_array) -> float:
    """The mean length of a row of a banded Cholesky factor: a bound on the cost of factoring."""
    place = np.argsort(csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True))
    linked = np.diff(graph.indptr) > 0
    first = np.minimum.reduceat(place[graph.indices], graph.indptr[:-1][linked])
    return float(np.maximum(place[linked] - first, 0).sum() / len(place))


def _sparse_inverse(graph: sparse.csr_array, weights: np.ndarray, diagonal: np.ndarray) -> Multiply:
    scaling = sparse.diags_array(weights)
    factor = splu(
        (sparse.diags_array(diagonal) - scaling @ graph @ scaling).tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        panel_size=2,
        options={"SymmetricMode": True},
    )
    return lambda vectors: factor.solve(vectors.T).T


def _dense_inverse(graph: SymmetricMatrix, weights: np.ndarray, diagonal: np.ndarray) -> Multiply:
    matrix = graph.dense()
    matrix *= -weights
    matrix *= weights[:, None]
    matrix.flat[:: len(matrix) + 1] += diagonal
    factor = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return lambda vectors: linalg.cho_solve(factor, vectors.T, check_finite=False).T
