"""Jitted functions over NumPy rows, in tiles of a few fixed shapes.

A new row count then compiles nothing, and no second copy of a large table is made.
"""

from collections.abc import Callable

import jax
import numpy as np

from latentia.runtime import double_precision, slices

SMALL, MEDIUM, LARGE = 64, 512, 4096
_MOST_TILE_CELLS = 2**21


def tile_height(rows: np.ndarray, most: int = LARGE) -> int:
    """The tallest tile that `rows` come near to filling."""
    n, p = rows.shape
    fitting = (h for h in (LARGE, MEDIUM) if h <= min(2 * n, most, _MOST_TILE_CELLS // p))
    return next(fitting, SMALL)


def padded(rows: np.ndarray, height: int) -> np.ndarray:
    """`rows`, with the last one repeated up to `height`."""
    return rows if len(rows) == height else rows.take(np.arange(height), axis=0, mode="clip")


@double_precision()
def map_tiles(
    function: Callable[..., jax.Array], rows: np.ndarray, *arguments: np.ndarray
) -> np.ndarray:
    """`function(rows, *arguments)`, for a jitted function that treats each row on its own."""
    height = tile_height(rows)
    on_device = jax.device_put(arguments)
    result = np.empty(0)
    for part in slices(len(rows), height):
        tile = np.asarray(function(padded(rows[part], height), *on_device))
        if part.start == 0:
            result = np.empty((len(rows), *tile.shape[1:]))
        result[part] = tile[: part.stop - part.start]
    return result
