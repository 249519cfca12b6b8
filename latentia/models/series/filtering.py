"""Each period given those before it: the Kalman filter, and forecasts from where it ends.

The noise of an observed cell follows from the factors. So the state holds only the recent factors
and the noise of recent missing cells, and a step costs little more for many columns than for few.
A run of complete rows is taken in one step once the covariance has settled.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from latentia.linalg.arrays import LOG_TWO_PI
from latentia.models.series.autoregression import accumulated, regressions_of
from latentia.models.series.process import Process

_SETTLED = 1e-14  # a change in the covariance of factors whose variance is 1


class Filtered(NamedTuple):
    """Arrays start with (k, n). Cells are given the earlier rows, and factors their own too."""

    log_densities: np.ndarray
    cell_means: np.ndarray
    cell_variances: np.ndarray
    factor_means: np.ndarray
    factor_covariances: np.ndarray


class _Row(NamedTuple):
    """x_t - mean = coefficients @ its own observed lags + design @ state + sds * normals."""

    step: np.ndarray  # (k, state, the state before)
    coefficients: np.ndarray  # (k, p, r)
    design: np.ndarray  # (k, p, state)
    sds: np.ndarray  # (k, p)


class Filter:
    """It stands before the first period. Its state is z_t to z_t-h, and then the missing noise."""

    def __init__(self, process: Process) -> None:
        (k, p, q), (m, r) = process.loadings.shape, process.orders
        self._process, self._time, self._size = process, 0, (max(m, r) + 1) * q
        self._mean, self._covariance = np.zeros((k, self._size)), np.zeros((k, *[self._size] * 2))
        self._recent, self._was_seen = np.zeros((k, p, r)), np.zeros((p, r), bool)
        self._gaps = np.zeros((2, 0), int)  # the column and the age of each missing noise
        self._is_steady = False
        self._transitions, roots = regressions_of(process.factor_filters)
        self._innovations = roots @ roots.mT
        coefficients, sds = regressions_of(process.noise_filters)
        self._coefficients, self._sds = coefficients[..., 0, :], sds[..., 0, 0]

    def run(self, values: np.ndarray) -> Filtered:
        """Through the periods (n, p)."""
        (k, p, q), n = self._process.loadings.shape, len(values)
        found = Filtered(*(np.empty((k, n, *shape)) for shape in ((), (p,), (p,), (q,), (q, q))))
        seen, centred = ~np.isnan(values), values - self._process.mean[:, None]
        breaks, time = np.append(np.flatnonzero(~seen.all(axis=1)), n), 0
        while time < n:
            # Once the covariance has settled, it stays so until the next gap.
            end = max(time + 1, breaks[breaks.searchsorted(time)] * self._is_steady)
            for whole, part in zip(found, self._advance(centred[:, time:end], seen[time])):
                whole[:, time:end] = part
            time = end
        return found

    def paths(self, draws: np.ndarray, steps: int, rng: np.random.Generator) -> np.ndarray:
        """(len(draws), steps, p): a future under each of those draws. The filter stays as it is."""
        ahead = copy(self)
        ahead._process = self._process.take(draws)
        names = "_mean _covariance _recent _transitions _innovations _coefficients _sds"
        vars(ahead).update({name: vars(self)[name][draws] for name in names.split()})
        return np.stack([ahead._drawn_row(rng) for _ in range(steps)], axis=1)

    def _drawn_row(self, rng: np.random.Generator) -> np.ndarray:
        row = self._predict()
        values, axes = np.linalg.eigh(self._covariance)
        normals = rng.standard_normal(values.shape)
        self._mean = self._mean + np.matvec(axes, np.sqrt(values.clip(0)) * normals)
        self._covariance = np.zeros_like(axes)
        centred = np.vecdot(row.coefficients, self._recent) + np.matvec(row.design, self._mean)
        centred += row.sds * rng.standard_normal(centred.shape)
        self._remember(centred[:, None], np.ones(centred.shape[1], bool))
        return self._process.mean + centred

    def _predict(self) -> _Row:
        loadings, (m, r), size = self._process.loadings, self._process.orders, self._size
        (k, p, q), before = loadings.shape, self._mean.shape[1]
        step = np.eye(size, before, -q)
        if before > size:
            is_kept = self._gaps[1] < r
            step = np.vstack([step, np.eye(before)[size:][is_kept]])
            self._gaps = self._gaps[:, is_kept] + [[0], [1]]
        step = step[None].repeat(k, axis=0)
        step[:, :q, : m * q] = self._transitions[:, min(self._time, m)]
        self._mean = np.matvec(step, self._mean)
        self._covariance = step @ self._covariance @ step.mT
        self._covariance[:, :q, :q] += self._innovations[:, min(self._time, m)]

        order = min(self._time, r)
        coefficients, design = self._coefficients[:, :, order], np.zeros((k, p, step.shape[1]))
        design[..., :q] = loadings
        known = (coefficients * self._was_seen)[..., None] * loadings[:, :, None]
        design[..., q : (r + 1) * q] = -known.reshape(k, p, r * q)
        if count := self._gaps.shape[1]:
            columns, ages = self._gaps
            design[:, columns, size + np.arange(count)] = coefficients[:, columns, ages - 1]
        return _Row(step, coefficients, design, self._sds[:, :, order])

    def _advance(self, centred: np.ndarray, seen: np.ndarray) -> Filtered:
        """Take in rows (k, n, p) with the cells `seen` (p,). Several need a steady covariance."""
        (k, n, _), q, earlier = centred.shape, self._process.loadings.shape[2], self._covariance
        row, is_whole, offsets = self._predict(), seen.all(), np.zeros(centred.shape)
        if r := self._process.orders.noise_lags:
            cells = np.concatenate([self._recent[..., ::-1].mT, centred], axis=1)
            for lag in range(1, r + 1):
                offsets += row.coefficients[:, None, :, lag - 1] * cells[:, r - lag : r - lag + n]
        own = slice(None) if is_whole else seen
        sds, prior = row.sds[:, None, own], self._covariance
        design, rows = row.design[:, own] / sds.mT, (centred - offsets)[..., own] / sds
        system = np.eye(design.shape[2]) + design.mT @ design @ prior
        to_weights = design @ (inverse := np.linalg.inv(system)).mT
        expected = self._mean[:, None]
        if n > 1:
            gain = row.step @ prior @ to_weights.mT
            shocks = np.concatenate([expected, rows[:, :-1] @ gain.mT], axis=1)
            expected = accumulated(row.step - gain @ design, shocks)
        errors = rows - expected @ design.mT
        weights = errors @ to_weights
        shifts = weights @ prior
        # As a sum of squares, the distance keeps its digits when a noise is all but zero.
        left = errors - shifts @ design.mT
        constants = np.linalg.slogdet(system)[1] + (LOG_TWO_PI + 2 * np.log(sds)).sum(axis=(1, 2))
        distances = np.vecdot(left, left) + np.vecdot(weights, shifts)
        means, covariance = expected + shifts, prior @ inverse
        self._mean, self._covariance = means[:, -1], (covariance + covariance.mT) / 2
        self._is_steady = bool(
            is_whole
            and self._time > max(self._process.orders)
            and earlier.shape == covariance.shape == (k, self._size, self._size)
            and np.abs(self._covariance - earlier).max(initial=0) < _SETTLED
        )
        if r and not is_whole:
            self._add_gaps(row, offsets[:, 0], np.flatnonzero(~seen))
        self._remember(centred, seen)
        return Filtered(
            -(distances + constants[:, None]) / 2,
            self._process.mean[:, None] + offsets + expected @ row.design.mT,
            (np.vecdot(row.design @ prior, row.design) + row.sds**2)[:, None],
            means[..., :q],
            self._covariance[:, None, :q, :q],
        )

    def _add_gaps(self, row: _Row, offsets: np.ndarray, columns: np.ndarray) -> None:
        design, (k, size), count = row.design[:, columns], self._mean.shape, len(columns)
        design[..., : self._process.loadings.shape[2]] = 0
        step = np.concatenate([np.eye(size)[None].repeat(k, axis=0), design], axis=1)
        self._mean = np.matvec(step, self._mean)
        self._mean[:, size:] += offsets[:, columns]
        self._covariance = step @ self._covariance @ step.mT
        new = size + np.arange(count)
        self._covariance[:, new, new] += row.sds[:, columns] ** 2
        self._gaps = np.hstack([self._gaps, [columns, np.zeros(count, int)]])

    def _remember(self, centred: np.ndarray, seen: np.ndarray) -> None:
        self._time += centred.shape[1]
        if r := self._process.orders.noise_lags:
            latest = np.where(seen, centred[:, : -r - 1 : -1], 0.0).mT
            self._recent = np.concatenate([latest, self._recent], axis=2)[..., :r]
            self._was_seen = np.concatenate([seen[:, None], self._was_seen[:, :-1]], axis=1)
