"""The factors integrated out on an even grid, which suits up to three of them.

Rows (n, p) hold items as categories from 0, continuous columns as they are, and NaN in gaps. A
row's log density at every node is linear in a few features of the row, so all is matrix products.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from latentia.linalg.arrays import LOG_TWO_PI, Array, namespace
from latentia.linalg.normal import interval
from latentia.models.ordinal.cuts import Responses

MOST_FACTORS = 3
_RADII = (0.0, 10.0, 8.0, 6.0)  # by the number of factors
# In the least standard deviation of a factor given a row. The error is 2 exp(-2 pi^2 / spacing^2).
_SPACING = 1.2
_MOST_NODES, _UNMEASURED = 40_000, 1e-6
_LEAST_CHANCE = 1e-260  # below it, `interval` takes care not to underflow


class Grid(NamedTuple):
    nodes: np.ndarray  # (m, r)
    log_weights: np.ndarray  # (m,)

    @classmethod
    def suiting(cls, slopes: np.ndarray, offset: float = 0.0) -> "Grid | None":
        """For loadings over the noise's sd (p, r); None if they span too many factors.

        Directions that no column measures get no nodes. `offset` is in steps.
        """
        sizes, axes = np.linalg.eigh(slopes.T @ slopes)
        sizes, axes = sizes[sizes > _UNMEASURED], axes[:, sizes > _UNMEASURED]
        if len(sizes) > MOST_FACTORS:
            return None
        radius, steps = _RADII[len(sizes)], _SPACING / np.sqrt(1 + sizes)
        excess = (np.prod(1.6 * radius / steps) / _MOST_NODES) ** (1 / max(1, len(sizes)))
        points = np.zeros((1, 0))
        for step in steps * max(1.0, excess):
            line = step * (np.arange(-(radius // step) - 1, radius // step + 1) + offset)
            points = np.column_stack([points.repeat(len(line), 0), np.tile(line, len(points))])
        points = points[np.vecdot(points, points) <= radius**2]
        heights = -np.vecdot(points, points) / 2
        return cls(points @ axes.T, heights - logsumexp(heights))

    def table(self, at: Responses, sizes: np.ndarray) -> Array:
        """(..., p, k, m): what each of a column's `features` adds to the log density."""
        xp, (edges, fitted, noise) = namespace(*at), self._standardised(at, sizes)
        found: Array
        if xp is np:
            found = _log_probabilities(np.asarray(edges), sizes)
        else:
            found = interval(edges[..., :-1, :], edges[..., 1:, :]).log_probability
        if sizes.all():
            return found
        constant = -(fitted**2 / noise + xp.log(noise) + LOG_TWO_PI) / 2
        return _by_kind(sizes, found, constant, fitted / noise, -0.5 / noise)

    def slopes(self, at: Responses, sizes: np.ndarray) -> np.ndarray:
        """(p, k, r + 4, m): the `table`'s, in the loadings, mean, noise, and the two edges."""
        edges, fitted, noise = self._standardised(at, sizes)
        lower, upper = edges[..., :-1, :], edges[..., 1:, :]
        _, by_lower, by_upper = interval(lower, upper)
        by_noise = -(lower * by_lower + upper * by_upper) / (2 * noise)
        by_lower, by_upper = by_lower / noise**0.5, by_upper / noise**0.5
        by_mean = _by_kind(sizes, -by_lower - by_upper, -fitted / noise, 1 / noise, 0 * noise)
        own = (fitted**2 / noise - 1) / (2 * noise), -fitted / noise**2, 0.5 / noise**2
        is_item = (sizes > 0)[:, None, None]
        parts = [by_mean, _by_kind(sizes, by_noise, *own), by_lower * is_item, by_upper * is_item]
        return np.stack([*(by_mean * along for along in self.nodes.T), *parts], axis=2)

    def posterior(self, features: Array, table: Array) -> tuple[Array, Array]:
        """Each row's log density (..., n), and its probability of each node (..., n, m)."""
        xp, flat = namespace(features, table), table.reshape(*table.shape[:-3], -1, len(self.nodes))
        heights = features.reshape(len(features), -1) @ flat + self.log_weights
        top = heights.max(axis=-1, keepdims=True)
        # Subnormal numbers would make the next product crawl.
        heights = xp.exp(xp.maximum(heights - top, -100))
        total = heights.sum(axis=-1, keepdims=True)
        return (xp.log(total) + top)[..., 0], heights / total

    def log_densities(self, features: np.ndarray, table: np.ndarray) -> np.ndarray:
        """(draw, n): those of `posterior` alone, for many draws, with the rows as the long axis."""
        count, m, n = len(table), len(self.nodes), len(features)
        by_node = table.reshape(count, -1, m).mT.reshape(count * m, -1)
        heights = (by_node @ features.reshape(n, -1).T).reshape(count, m, n)
        heights += self.log_weights[:, None]
        top = heights.max(axis=1)
        heights -= top[:, None]
        np.exp(heights.clip(-100, 0, out=heights), out=heights)
        return np.log(heights.sum(axis=1)) + top

    def _standardised(self, at: Responses, sizes: np.ndarray) -> tuple[Array, Array, Array]:
        fitted = (at.mean[..., None] + at.loadings @ self.nodes.T)[..., None, :]
        noise, k = at.noise[..., None, None], _width(sizes)
        edges = at.edges[..., np.arange(k + 1).clip(max=sizes.max()), None]
        return (edges - fitted) / noise**0.5, fitted, noise


def features(rows: Array, sizes: np.ndarray) -> Array:
    """(n, p, k): an item's category as a 1 among zeros, or a continuous cell's 1, x and x^2."""
    xp, places = namespace(rows), np.arange(_width(sizes))
    found = (rows[..., None] == places) * 1.0
    if sizes.all():
        return found
    powers = xp.nan_to_num(rows)[..., None] ** places.clip(max=2) * (places < 3)
    return xp.where((sizes > 0)[:, None], found, powers * ~xp.isnan(rows)[..., None])


def _log_probabilities(edges: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of the categories between `edges` (..., p, k + 1, m), by one erfc for each threshold."""
    is_above, tails = ~np.signbit(edges), np.zeros(edges.shape)
    inner = edges[..., 1:-1, :]
    tails[..., 1:-1, :] = np.copysign(ndtr(-np.abs(inner)), inner)
    # Phi is 1 or 0, less a signed tail that keeps its digits.
    chances = np.diff(is_above, axis=-2) - np.diff(tails, axis=-2)
    found = np.log(np.maximum(chances, _LEAST_CHANCE))
    is_category = np.arange(chances.shape[-2]) < sizes[:, None]
    if (lost := (chances < _LEAST_CHANCE) & is_category[..., None]).any():
        found[lost] = interval(edges[..., :-1, :][lost], edges[..., 1:, :][lost]).log_probability
    return found


def _width(sizes: np.ndarray) -> int:
    return max(sizes.max(), 0 if sizes.all() else 3)


def _by_kind(sizes: np.ndarray, of_items: Array, *by_power: Array) -> Array:
    places = np.arange(of_items.shape[-2])[:, None]
    of_others = sum(part * (places == power) for power, part in enumerate(by_power))
    return namespace(of_items).where((sizes > 0)[:, None, None], of_items, of_others)
