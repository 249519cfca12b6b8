"""As many distinct colours as a plot needs."""

from functools import cache

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from latentia.errors import check_count

# Okabe and Ito's colours, less the yellow that is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")

# From linear RGB to the cones' responses, and from their cube roots to the Oklab colour space.
_TO_CONES = [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.63]]
_TO_OKLAB = [[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
_LEVELS = 32  # of each channel; more candidates than a mixture may have clusters
_LIGHTNESS = (0.36, 0.78)  # darker colours all look black, and lighter ones fade on white
_MOST_CHROMA = 0.21  # so that later colours do not outshine the first


def colours(count: int) -> list[str]:
    """`count` different colours, as "#rrggbb", in the order that latentia's plots use them.

    The first seven differ for colour-blind readers too. Each later one is as far as it can be from
    all before it. They suit ArviZ's plots of many chains, whose own colours repeat after ten.
    """
    return list(_spread(1 << (check_count("count", count) - 1).bit_length())[:count])


@cache
def _spread(count: int) -> tuple[str, ...]:
    candidates = np.indices((_LEVELS,) * 3).reshape(3, -1).T / (_LEVELS - 1)
    seen = _perceived(candidates)
    is_usable = (_LIGHTNESS[0] < seen[:, 0]) & (seen[:, 0] < _LIGHTNESS[1])
    is_usable &= np.hypot(seen[:, 1], seen[:, 2]) < _MOST_CHROMA
    candidates, seen = candidates[is_usable], seen[is_usable]
    first = _perceived(np.array([to_rgb(colour) for colour in COLOURS]))
    nearest = ((seen[:, None] - first) ** 2).sum(axis=-1).min(axis=1)
    found = list(COLOURS)
    while len(found) < count:
        farthest = nearest.argmax()
        found.append(to_hex(candidates[farthest]))
        nearest = np.minimum(nearest, ((seen - seen[farthest]) ** 2).sum(axis=1))
    return tuple(found)


def _perceived(srgb: np.ndarray) -> np.ndarray:
    """(..., 3): lightness and two opposed hues, in which distance is how different colours look."""
    return np.cbrt(srgb**2.2 @ np.transpose(_TO_CONES)) @ np.transpose(_TO_OKLAB)
