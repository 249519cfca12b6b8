"""A whole series at once: its likelihood and gradient, and the factors and gaps given all rows.

The unknowns are each period's factors and, where the noise has lags, the noise of its missing
cells. In order of time their precision is a band. The gradient is the expected gradient of the
joint density (Fisher's identity), which needs their covariances only within that band.

A band Q of one autoregression is held by lag and by the later time: Q[d, s] is entry (s, s - d).
"""

from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from latentia.linalg.arrays import LOG_TWO_PI
from latentia.linalg.banded import Band, Factored
from latentia.models.series.process import Orders, Process
from latentia.runtime import require_memory, slices

_NUMBERS_AT_ONCE, _LARGEST_REUSED = 2**18, 4_000_000


class Smoothed(NamedTuple):
    """Given all rows. The moments of the cells hold only where they are missing."""

    factor_means: np.ndarray  # (k, n, q)
    factor_covariances: np.ndarray  # (k, n, q, q)
    cell_means: np.ndarray  # (k, n, p)
    cell_variances: np.ndarray  # (k, n, p)


class _Links(NamedTuple):
    """Pairs of one column's cells, up to r periods apart, with at least one unknown noise."""

    cells: Any  # arrays of the lag, column and later time: their entry of the noise's band
    rows: np.ndarray  # the unknown noise
    columns: np.ndarray  # the other one, or the q factors of the other's period


class _Solved(NamedTuple):
    gaussians: Factored
    noise_band: np.ndarray  # (k, r + 1, p, n)
    centred: np.ndarray  # (k, p, n), zero where missing
    factors: np.ndarray  # (k, q, n): their means


class Series:
    """Consecutive periods (n, p), with NaN in missing cells, laid out for q factors.

    The noise before a column's first cell and after its last is integrated out at no cost, unless
    `every_gap` is wanted.
    """

    def __init__(
        self, values: np.ndarray, q: int, orders: tuple[int, int], every_gap: bool = False
    ) -> None:
        (n, p), (m, r) = values.shape, orders
        self.shape, self.orders = (n, p, q), Orders(m, r)
        self._seen = seen = np.ascontiguousarray(~np.isnan(values.T))
        self._values = np.ascontiguousarray(np.where(seen, values.T, 0.0))
        self._has_gaps, self._constant = not seen.all(), -LOG_TWO_PI / 2 * seen.sum()
        is_held = seen
        if r:
            is_held = every_gap | (seen.cumsum(1) > 0) & (seen[:, ::-1].cumsum(1)[:, ::-1] > 0)
        self._noise_terms = _Terms(is_held, r, 1)
        self._factor_terms = _Terms(np.ones((1, n), bool), m, q)

        is_unknown = is_held & ~seen
        sizes = q + is_unknown.sum(axis=0)
        starts = sizes.cumsum() - sizes
        self._factor_places = starts + np.arange(q)[:, None]
        places = starts + q + is_unknown.cumsum(axis=0) - 1
        self._unknown, self._noise_places = is_unknown.nonzero(), places[is_unknown]
        self._both_seen = np.array([seen & _lagged(seen, lag) for lag in range(r + 1)])
        self._mixed, self._gappy = self._links(is_unknown, places)
        later = self._factor_places[:, None]
        earlier = np.array(
            [_lagged(self._factor_places + 1, lag) - 1 for lag in range(max(m, r) + 1)]
        )
        rows, columns = np.broadcast_arrays(earlier[:, None], later)
        same_time = self._factor_places.T[self._unknown[1]]
        # The last pairs have no precision, but imputation reads their covariance.
        pairs: list[tuple[np.ndarray, ...]] = [(rows, columns), self._mixed[1:], self._gappy[1:]]
        pairs.append((self._noise_places[:, None], same_time))
        pairs = [np.broadcast_arrays(*pair) for pair in pairs]
        width = (max(m, r) + 1) * sizes.max(initial=0)
        require_memory(100.0 * sizes.sum() * width, "This series", "Use fewer lags or columns.")
        flat = (np.concatenate([part.ravel() for part in side]) for side in zip(*pairs))
        self._band = Band(int(sizes.sum()), *flat)
        # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise each
        # gradient's arrays would be mapped afresh, which takes a third of its time.
        np.empty(_LARGEST_REUSED)
        self._read = [self._band.places(*pair) for pair in pairs]

    @cached_property
    def at_once(self) -> int:
        """How many values of the parameters to take together, so that they stay in the cache."""
        n, p, _ = self.shape
        size = n * p * (self.orders.noise_lags + 1) + 2 * self._band.sources.size
        return max(1, _NUMBERS_AT_ONCE // size)

    def log_likelihood(self, process: Process) -> np.ndarray:
        """(k,), of the observed cells."""
        parts = map(process.take, slices(len(process.mean), self.at_once))
        return np.concatenate([self._height(part, self._solve(part))[0] for part in parts])

    def with_gradient(self, process: Process) -> tuple[np.ndarray, Process]:
        """The log-likelihood (k,) and its gradient."""
        if len(process.mean) <= self.at_once:
            return self._with_gradient(process)
        parts = map(process.take, slices(len(process.mean), self.at_once))
        heights, slopes = zip(*map(self._with_gradient, parts))
        return np.concatenate(heights), Process(*map(np.concatenate, zip(*slopes)))

    def smoothed(self, process: Process) -> Smoothed:
        """The cells' moments need `every_gap`."""
        solved, loadings = self._solve(process), process.loadings
        covariances = solved.gaussians.covariances()
        of_factors = covariances.take(self._read[0][0], axis=1)
        means = process.mean[..., None] + loadings @ solved.factors
        variances = _squares(loadings) @ of_factors.reshape(len(means), -1, self.shape[0])
        if self.orders.noise_lags:
            own = self._band.places(self._noise_places, self._noise_places)
            crossed = np.vecdot(covariances[:, self._read[3]], loadings[:, self._unknown[0]])
            means[:, *self._unknown] += solved.gaussians.means[:, self._noise_places]
            variances[:, *self._unknown] += covariances[:, own] + 2 * crossed
        else:
            variances += process.noise_filters[..., 0, 0] ** -2
        return Smoothed(solved.factors.mT, np.moveaxis(of_factors, -1, 1), means.mT, variances.mT)

    def factor_draws(self, process: Process, count: int, rng: np.random.Generator) -> np.ndarray:
        """(k, count, n, q), given all rows."""
        return self._solve(process).gaussians.draws(count, rng)[..., self._factor_places.T]

    def completed(self, process: Process, rng: np.random.Generator) -> np.ndarray:
        """(k, n, p), with the missing cells drawn. It needs `every_gap`."""
        unknowns = self._solve(process).gaussians.draws(1, rng)[:, 0]
        cells = process.mean[..., None] + process.loadings @ unknowns[:, self._factor_places]
        if self.orders.noise_lags:
            cells[:, *self._unknown] += unknowns[:, self._noise_places]
        else:
            cells += rng.standard_normal(cells.shape) / process.noise_filters[..., 0, 0]
        return np.where(self._seen, self._values, cells).mT

    def _links(self, is_unknown: np.ndarray, places: np.ndarray) -> tuple[_Links, _Links]:
        """Those with one observed cell, and those with none."""
        lags = range(self.orders.noise_lags + 1)
        was_unknown = np.array([_lagged(is_unknown, lag) for lag in lags])
        was_seen = np.array([_lagged(self._seen, lag) for lag in lags])
        lag, column, time = cells = (is_unknown & was_seen | self._seen & was_unknown).nonzero()
        back = lag * self._seen[column, time]
        factors = self._factor_places.T[time - lag + back]
        mixed = _Links(cells, places[column, time - back, None], factors)
        lag, column, time = cells = (is_unknown & was_unknown).nonzero()
        return mixed, _Links(cells, places[column, time], places[column, time - lag])

    def _solve(self, process: Process) -> _Solved:
        (n, _, q), (m, r), loadings = self.shape, self.orders, process.loadings
        k, has_unknown = len(loadings), len(self._noise_places) > 0
        noise = self._noise_terms.band(process.noise_filters)
        centred = self._values - process.mean[..., None]
        if self._has_gaps:
            centred *= self._seen
        pulls = _times(noise, centred)
        right = np.empty((k, self._band.size))
        factors = np.zeros((k, max(m, r) + 1, q * q, n))
        factors[:, : m + 1] = self._factor_terms.band(process.factor_filters[:, None]).reshape(
            k, m + 1, -1, n
        )
        entries, seen_noise = [factors], noise
        if has_unknown:
            right[:, self._noise_places] = -pulls[:, *self._unknown]
            cells = self._mixed.cells
            entries.append(-noise[:, *cells][..., None] * loadings[:, cells[1]])
            entries += [noise[:, *self._gappy.cells], np.zeros((k, self._read[3].size))]
            pulls, seen_noise = pulls * self._seen, noise * self._both_seen
        factors[:, : r + 1] += _squares(loadings).mT[:, None] @ seen_noise
        right[:, self._factor_places.T] = pulls.mT @ loadings
        gaussians = self._band.solve(entries, right)
        return _Solved(gaussians, noise, centred, gaussians.means.take(self._factor_places, axis=1))

    def _height(self, process: Process, solved: _Solved) -> tuple[np.ndarray, ...]:
        """The log-likelihood, the noise's means (k, p, n), and its precision times those."""
        k, q = len(process.mean), self.shape[2]
        noise = solved.centred - process.loadings @ solved.factors
        if self._has_gaps:
            noise *= self._seen
            noise[:, *self._unknown] = solved.gaussians.means[:, self._noise_places]
        pulls = _times(solved.noise_band, noise)
        distances = np.vecdot(solved.centred.reshape(k, -1), pulls.reshape(k, -1))
        height = self._constant - (distances + solved.gaussians.log_dets) / 2
        height += (
            np.linalg.slogdet(process.factor_filters[..., :q])[1] @ self._factor_terms.counts[0]
        )
        leading = np.log(process.noise_filters[..., 0, 0]).reshape(k, -1)
        return height + leading @ self._noise_terms.counts.ravel(), noise, pulls

    def _with_gradient(self, process: Process) -> tuple[np.ndarray, Process]:
        (n, p, q), (m, r), loadings = self.shape, self.orders, process.loadings
        solved, k = self._solve(process), len(loadings)
        height, noise, pulls = self._height(process, solved)
        covariances, band = solved.gaussians.covariances(), solved.noise_band
        of_factors = covariances.take(self._read[0], axis=1)
        flat = of_factors[:, : r + 1].reshape(k, r + 1, q * q, n)
        # E[e_s e_s-d], and the covariances' part of the loadings' gradient
        products = _squares(loadings)[:, None] @ flat
        by_loadings = np.zeros((k, p, q))
        if len(self._noise_places):
            products *= self._both_seen
            cells, crossed = self._mixed.cells, covariances.take(self._read[1], axis=1)
            products[:, *cells] = -np.vecdot(crossed, loadings[:, cells[1]])
            products[:, *self._gappy.cells] = covariances.take(self._read[2], axis=1)
            terms = band[:, *cells][..., None] * crossed
            np.add.at(by_loadings.swapaxes(0, 1), cells[1], terms.swapaxes(0, 1))
            pulls, band = pulls * self._seen, band * self._both_seen
        spread = band @ flat.mT
        spread[:, 0] /= 2
        spread = spread.sum(axis=1).reshape(k, p, q, q)
        by_loadings += pulls @ solved.factors.mT - np.matvec(spread + spread.mT, loadings)
        # What spills from one column into the next meets a weight of zero.
        by_lag, noise = products.reshape(k, r + 1, -1), noise.reshape(k, -1)
        for lag in range(min(r + 1, n)):
            by_lag[:, lag, lag:] += noise[:, lag:] * noise[:, : n * p - lag]
        means, of_factors = solved.factors, of_factors[:, : m + 1]
        for lag in range(min(m + 1, n)):
            of_factors[:, lag, ..., lag:] += means[:, :, None, lag:] * means[:, None, :, : n - lag]
        of_factors = of_factors.reshape(k, -1, 1, n)
        return height, Process(
            pulls @ np.ones(n),
            by_loadings,
            self._factor_terms.gradient(process.factor_filters[:, None], of_factors)[:, 0],
            self._noise_terms.gradient(process.noise_filters, products),
        )


class _Terms:
    """The terms of an autoregression's log density, in the periods that it `is_held` (p, n).

    The band is linear in the products W_o' W_o of the filters: their block (i, i + d) adds to
    Q[d, s] if period s + i has the order o.
    """

    def __init__(self, is_held: np.ndarray, lags: int, q: int) -> None:
        orders = np.where(is_held, np.minimum(is_held.cumsum(axis=-1) - 1, lags), -1)
        has_order = [orders == order for order in range(lags + 1)]
        self.counts = np.stack(has_order, axis=-1).sum(axis=-2) * 1.0
        pairs = [(order, lag) for order in range(lags + 1) for lag in range(order + 1)]
        ahead = [_lagged(has_order[order][..., ::-1], lag)[..., ::-1] for order, lag in pairs]
        self._weights = np.stack(ahead, axis=-2) * 1.0
        self._to_band, self._is_inside, self._from_band = _gathers(lags, q)

    def band(self, filters: np.ndarray) -> np.ndarray:
        """(k, (m + 1) q q, p, n), from the filters (k, p, ...) of p series."""
        (k, p), (_, count, n) = filters.shape[:2], self._weights.shape
        products = (filters.mT @ filters).reshape(k, p, -1)
        terms = (products.take(self._to_band, axis=-1) * self._is_inside).transpose(1, 2, 0, 3)
        band = np.empty((terms.shape[1] * k, p, n))
        np.matmul(terms.reshape(p, -1, count), self._weights, out=band.swapaxes(0, 1))
        return band.reshape(-1, k, p, n).swapaxes(0, 1)

    def gradient(self, filters: np.ndarray, products: np.ndarray) -> np.ndarray:
        """From E[z_s z_s-d'], laid out as the band. Lags beyond a filter's order get any value."""
        k, _, p, n = products.shape
        sums = products.reshape(-1, p, n).swapaxes(0, 1) @ self._weights.mT
        sums = sums.reshape(p, k, -1).swapaxes(0, 1)
        slopes, q = -(filters @ sums.take(self._from_band, axis=-1)), filters.shape[-2]
        roots = 1 / filters[..., :1] if q == 1 else _inverses(filters[..., :q])
        slopes[..., :q] += self.counts[..., None, None] * roots.mT
        return slopes


@cache
def _gathers(lags: int, q: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Between the products (order, i, a, j, b) and the band's weights (d, a, b, term)."""
    count = lags + 1
    order, i = np.tril_indices(count)
    d, a, b = (axis[..., None] for axis in np.ogrid[:count, :q, :q])
    to_band = (((order * count + i) * q + a) * count + np.minimum(i + d, lags)) * q + b
    is_inside = np.broadcast_to(i + d <= order, to_band.shape)
    order, i, a, j, b = np.ogrid[:count, :count, :q, :count, :q]
    term = order * (order + 1) // 2 + np.minimum(np.minimum(i, j), order)
    entry = np.abs(i - j) * q * q + np.where(i <= j, a * q + b, b * q + a)
    from_band = entry * to_band.shape[-1] + term
    shape = count * q * q, to_band.shape[-1]
    return (
        to_band.reshape(shape),
        is_inside.reshape(shape) * 1.0,
        from_band.reshape(count, count * q, count * q),
    )


def _inverses(matrices: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:  # partials so large that rounding has taken over
        return np.nan * matrices if matrices.ndim == 2 else np.array(list(map(_inverses, matrices)))


def _times(band: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The noise's precision (k, r + 1, p, n) times `values` (k, p, n)."""
    found = band[:, 0] * values
    # A lag's first entries are zero, so the columns can be shifted as one long array.
    total, cells = found.reshape(-1), values.reshape(-1)
    for lag in range(1, band.shape[1]):
        weights = band[:, lag].reshape(-1)[lag:]
        total[lag:] += weights * cells[:-lag]
        total[:-lag] += weights * cells[lag:]
    return found


def _squares(loadings: np.ndarray) -> np.ndarray:
    """(k, p, q q): each column's l l'."""
    return (loadings[..., None] * loadings[..., None, :]).reshape(*loadings.shape[:2], -1)


def _lagged(values: np.ndarray, lag: int) -> np.ndarray:
    """Moved `lag` places along the last axis, with zeros before."""
    moved = np.zeros_like(values)
    moved[..., lag:] = values[..., : max(0, values.shape[-1] - lag)]
    return moved
