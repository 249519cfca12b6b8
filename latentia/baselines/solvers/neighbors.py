"""Exact nearest neighbours, and the bandwidths that distances between rows suggest."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from latentia.data.table import BLOCK_CELLS
from latentia.errors import DataError
from latentia.linalg.eigen import EPSILON
from latentia.runtime import core_count, map_in_threads, slices

_MOST_COLUMNS_FOR_TREE = 8
_GROUP = 32
_SPARE = 3
_BANDWIDTH_QUANTILE = 0.2
_BANDWIDTH_ROWS = 1000
_BANDWIDTH_WORK = 2e8


def nearest(queries: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances and positions (m, count) of the `rows` (n, p) closest to each query, in order."""
    if rows.shape[1] <= _MOST_COLUMNS_FOR_TREE or len(rows) <= _GROUP * (count + _SPARE):
        return _search_tree(queries, rows, count)
    origin = np.median(rows, axis=0)
    n, n_groups = len(rows), -(-len(rows) // _GROUP)
    # [x, 1] @ targets = |x - y|^2 - |x|^2. The padding is never near.
    targets = np.zeros((rows.shape[1] + 1, n_groups * _GROUP))
    centred = rows - origin
    targets[:-1, :n], targets[-1, :n] = -2 * centred.T, np.einsum("ij,ij->i", centred, centred)
    targets[-1, n:] = np.finfo(float).max

    def search(part: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x = queries[part] - origin
        excess = np.column_stack([x, np.ones(len(x))]) @ targets
        # The nearest rows lie in the groups with the smallest minima, which are quick to find.
        groups = _smallest(excess.reshape(len(x), _GROUP, n_groups).min(axis=1), count + _SPARE)
        members = (groups[:, :, None] + n_groups * np.arange(_GROUP)).reshape(len(x), -1)
        best = _smallest(np.take_along_axis(excess, members, axis=1), count + _SPARE)
        found = np.take_along_axis(members, best, axis=1)
        distances = np.column_stack(
            [np.linalg.norm(queries[part] - rows[column], axis=1) for column in found.T]
        )
        order = np.lexsort((found, distances))[:, :count]
        distances = np.take_along_axis(distances, order, axis=1)
        rounding = EPSILON * np.einsum("ij,ij->i", x, x)
        doubtful = (distances[:, -1] ** 2) < 1e6 * rounding
        return distances, np.take_along_axis(found, order, axis=1), doubtful & distances.any(axis=1)

    pieces = map_in_threads(search, slices(len(queries), max(BLOCK_CELLS // 2 // n, 32)))
    distances, positions, doubtful = map(np.concatenate, zip(*pieces))
    # Inner products cannot rank neighbours that are far closer to a row than the origin is.
    if doubtful.any():
        distances[doubtful], positions[doubtful] = _search_tree(queries[doubtful], rows, count)
    return distances, positions


def typical_distance(rows: np.ndarray, metric: str) -> float:
    """The distance that a fifth of pairs of distinct rows are within. Rows must not all be equal.

    In many dimensions this is near the median; in few it is short enough to follow curved shapes.
    """
    size = int(np.clip(np.sqrt(_BANDWIDTH_WORK / rows.shape[1]), 100, _BANDWIDTH_ROWS))
    distances = pdist(_some(rows, size), metric)
    return float(np.quantile(distances[distances > 0], _BANDWIDTH_QUANTILE))


def neighbourhood_radius(rows: np.ndarray, count: int) -> float:
    """The distance within which nine in ten distinct rows have `count` others."""
    distinct = np.unique(rows, axis=0)
    some = _some(distinct, _BANDWIDTH_ROWS)
    distances = nearest(some, distinct, min(count + 1, len(distinct)))[0]
    return float(np.quantile(distances[:, -1], 0.9))


def _some(rows: np.ndarray, size: int) -> np.ndarray:
    """A fixed sample, with at least two distinct rows if `rows` has them."""
    if len(rows) <= size:
        return rows
    some = rows[np.random.default_rng(0).choice(len(rows), size, replace=False)]
    if (some == some[0]).all():
        some[-1] = rows[(rows != some[0]).any(axis=1).argmax()]
    return some


def _search_tree(
    queries: np.ndarray, rows: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    distances, positions = KDTree(rows).query(queries, range(1, count + 1), workers=core_count())
    # The tree marks an infinite distance with a position past the last row.
    if np.isinf(distances).any():
        raise DataError("Squared distances between these rows overflow. Use larger units.")
    return distances, positions


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, count - 1, axis=1)[:, :count]
