"""Is this table a covariance or correlation matrix? As rows, it gives a plausible, wrong fit."""

from collections.abc import Hashable, Sequence
from itertools import product

import numpy as np
import pandas as pd

_MOST_STATISTICS = 4  # such as M, SD and N, in columns or rows of their own
_CORNER = 50


def looks_like_matrix(values: np.ndarray, index: pd.Index, columns: Sequence[Hashable]) -> bool:
    """Whether `values` (n, p) hold one, whole or as a triangle, perhaps among its statistics."""
    n, p = values.shape
    if n == p and _is_matrix(values[:_CORNER, :_CORNER], sure=True):
        return True
    if n > 3 * p + _CORNER:
        return False
    # Where rows and columns bear the same names, their order and number do not matter.
    for level in range(index.nlevels):
        rows = {x: i for i, x in enumerate(index.get_level_values(level)) if isinstance(x, str)}
        shared = [(rows[name], j) for j, name in enumerate(columns) if name in rows][:_CORNER]
        if len(shared) > 1 and _is_matrix(values[np.ix_(*zip(*shared))], sure=True):
            return True
    for i, j in product(range(_MOST_STATISTICS + 1), repeat=2):
        side = min(n - i, p - j)
        if side >= max(3, min(n, p) - 1, max(n, p) - _MOST_STATISTICS - 1):
            side = min(side, _CORNER)
            if _is_matrix(values[i : i + side, j : j + side], sure=False):
                return True
    return False


def _is_matrix(square: np.ndarray, sure: bool) -> bool:
    """Unless `sure` of the square, whole numbers do not count: a few answers can be symmetric."""
    above = np.triu_indices(len(square), 1)
    upper, lower, diagonal = square[above], square.T[above], square.diagonal()
    entries = np.where(np.isnan(upper), lower, upper)
    if not (np.isfinite(entries).all() and entries.any() and (sure or (entries % 1).any())):
        return False
    if np.isnan(upper).all() or np.isnan(lower).all():
        return len(square) > 2 or bool((diagonal > 0).all())
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.where(np.isnan(diagonal), 1, diagonal))
        sizes = np.abs(entries) / np.outer(scale, scale)[above]
        symmetric = np.allclose(entries, np.where(np.isnan(lower), upper, lower), 1e-3, 0)
    # Journals print two groups' correlations in the two triangles.
    two_groups = len(square) > 2 and (diagonal == 1).all() and (np.abs([upper, lower]) < 1).all()
    return bool((symmetric and (sizes <= 1.01).all() and (sizes < 0.999).any()) or two_groups)
