"""BFGS from several starts in step, for objectives that cost little more at k points than at 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# From points (k, d): the heights (k,), NaN where there is none, and their gradients (k, d).
Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
# From points and gradients: the gradients times a guess at the inverse curvature there.
Preconditioner = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MEMORY = 150  # steps, after which a search begins afresh
_LONGEST_STEP, _LEAST_RISE, _SHORTEST = 1.0, 1e-4, 1e-9
# In what the next step promises: to accept a search that is stuck, and to drop one that is behind.
_STALLED, _LEVELLING = 1e-3, 2e-2


class Peaks(NamedTuple):
    points: np.ndarray  # (k, d)
    heights: np.ndarray  # (k,)
    converged: np.ndarray  # (k,); false too for a search that was given up


def ascend(
    objective: Objective, guess: Preconditioner, starts: np.ndarray, max_iter: int, tolerance: float
) -> Peaks:
    """Heights are log densities. Only the highest search is sure to end within `tolerance`."""
    points = starts.copy()
    heights, slopes = objective(points)
    heights, converged = np.nan_to_num(heights, nan=-np.inf), np.zeros(len(points), bool)
    active = np.flatnonzero(np.isfinite(heights))
    for step in range(max_iter):
        if not len(active):
            break
        if not (used := 2 * (step % _MEMORY)):
            # The inverse curvature is the guess at `anchors`, plus the sum of left right'.
            anchors, lengths = points.copy(), np.ones(len(points))
            left, right = np.zeros((2, len(points), 2 * _MEMORY, points.shape[1]))
            ways = guess(anchors, slopes)
        way, slope = ways[active], slopes[active]
        length = np.minimum(lengths[active], _LONGEST_STEP / np.abs(way).max(axis=1, initial=1e-9))
        move = length[:, None] * way
        height, new_slope = objective(points[active] + move)
        promise = np.vecdot(move, slope)
        is_better = (height - heights[active] >= _LEAST_RISE * promise) & np.isfinite(
            new_slope.sum(axis=1)
        )
        lengths[active] = np.where(is_better, 1.0, 0.3 * length)

        moved, move, new_slope = active[is_better], move[is_better], new_slope[is_better]
        weights = np.matvec(right[moved, :used], new_slope)
        new_way = guess(anchors[moved], new_slope) + np.vecmat(weights, left[moved, :used])
        change, turn = slopes[moved] - new_slope, ways[moved] - new_way
        curvature = np.vecdot(move, change)
        is_concave = curvature > 1e-6 * promise[is_better]
        inverse = (is_concave / np.where(is_concave, curvature, 1.0))[:, None]
        other = ((1 + np.vecdot(change, turn)[:, None] * inverse) / 2 * move - turn) * inverse
        left[moved, used] = right[moved, used + 1] = move
        left[moved, used + 1] = right[moved, used] = other
        new_way += move * np.vecdot(other, new_slope)[:, None]
        ways[moved] = new_way + other * np.vecdot(move, new_slope)[:, None]
        lengths[moved] = np.where(is_concave, 1.0, 3 * length[is_better])
        rises = height[is_better] - heights[moved]
        points[moved], heights[moved], slopes[moved] = (
            points[moved] + move,
            height[is_better],
            new_slope,
        )

        gains = np.vecdot(ways, slopes) / 2
        gains[moved] = np.maximum(gains[moved], rises / 10)
        is_stuck = lengths < _SHORTEST  # rounding hides any further rise
        converged = (gains < tolerance) | (is_stuck & (gains < _STALLED))
        is_behind = (gains < _LEVELLING) & (heights + 100 * gains < heights.max())
        active = active[~(converged | is_stuck | is_behind)[active]]
    return Peaks(points, heights, converged)
