"""R with R'R = scatter, by blockwise QR of the rows.

Forming the scatter squares the condition number; this takes longer and does not.
"""

from typing import NamedTuple

import numpy as np

from latentia.data.table import Table, as_count
from latentia.errors import DataError

GAPS_WAY_OUT = "lt.PPCA fits the same subspace to the observed cells."
_ROWS_PER_COLUMN_BEFORE_QR = 3


class RowFactor(NamedTuple):
    n_obs: float
    n_rows: int
    # The mean is origin + offset. Kept apart, they lose no digits when means are subtracted.
    origin: np.ndarray
    offset: np.ndarray
    root: np.ndarray  # (r, p)


def factor_block(table: Table) -> RowFactor:
    if table.has_gaps:
        raise DataError(f"PCA cannot use missing cells. {GAPS_WAY_OUT}")
    origin = table.values[np.argmax(table.counts)].copy()
    centred = table.values - origin
    offset = np.average(centred, axis=0, weights=table.weights)
    centred -= offset
    if table.weights is not None:
        centred *= np.sqrt(table.weights[:, None])
    return RowFactor(table.n_obs, len(table), origin, offset, _shortened(centred))


def merge_factors(a: RowFactor, b: RowFactor) -> RowFactor:
    n_obs = as_count(a.n_obs + b.n_obs)
    step = (b.origin - a.origin) + (b.offset - a.offset)
    root = np.vstack([a.root, b.root, np.sqrt(a.n_obs * b.n_obs / n_obs) * step])
    return RowFactor(
        n_obs, a.n_rows + b.n_rows, a.origin, a.offset + step * (b.n_obs / n_obs), _shortened(root)
    )


def _shortened(root: np.ndarray) -> np.ndarray:
    is_long = len(root) > _ROWS_PER_COLUMN_BEFORE_QR * root.shape[1]
    return np.asarray(np.linalg.qr(root, mode="r")) if is_long else root
