"""Each period given those before it: the Kalman filter, and forecasts from where it ends.

The noise of an observed cell follows from the factors. So the state holds only the recent factors
and the noise of recent missing cells, and a step costs little more for many columns than for few.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from latentia.linalg.arrays import LOG_TWO_PI
from latentia.models.series.autoregression import regressions_of
from latentia.models.series.process import Process


class Filtered(NamedTuple):
    """Arrays start with (k, n). Cells are given the earlier rows, and factors their own too."""

    log_densities: np.ndarray
    cell_means: np.ndarray
    cell_variances: np.ndarray
    factor_means: np.ndarray
    factor_covariances: np.ndarray


class _Row(NamedTuple):
    """x_t - mean = offset + design @ state + sds * standard normals."""

    offset: np.ndarray  # (k, p)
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
        self._transitions, roots = regressions_of(process.factor_filters)
        self._innovations = roots @ roots.mT
        coefficients, sds = regressions_of(process.noise_filters)
        self._coefficients, self._sds = coefficients[..., 0, :], sds[..., 0, 0]

    def run(self, values: np.ndarray) -> Filtered:
        """Through the periods (n, p)."""
        (k, p, q), n = self._process.loadings.shape, len(values)
        found = Filtered(*(np.empty((k, n, *shape)) for shape in ((), (p,), (p,), (q,), (q, q))))
        for time, (cells, seen) in enumerate(zip(values, ~np.isnan(values))):
            row = self._predict()
            means = row.offset + np.matvec(row.design, self._mean)
            found.cell_means[:, time] = self._process.mean + means
            spread = np.vecdot(row.design @ self._covariance, row.design)
            found.cell_variances[:, time] = spread + row.sds**2
            found.log_densities[:, time] = self._update(row, cells - self._process.mean, seen)
            found.factor_means[:, time] = self._mean[:, :q]
            found.factor_covariances[:, time] = self._covariance[:, :q, :q]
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
        centred = row.offset + np.matvec(row.design, self._mean)
        centred += row.sds * rng.standard_normal(centred.shape)
        self._remember(centred, np.ones(centred.shape[1], bool))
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
        return _Row(np.vecdot(coefficients, self._recent), design, self._sds[:, :, order])

    def _update(self, row: _Row, centred: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Take in a row, and return its log density (k,)."""
        is_whole = seen.all()
        offset, design, sds = row if is_whole else (part[:, seen] for part in row)
        errors = (centred[:, seen] - offset - np.matvec(design, self._mean)) / sds
        design = design / sds[..., None]
        system = np.eye(design.shape[2]) + design.mT @ design @ self._covariance
        inverse = np.linalg.inv(system)
        weights = np.matvec(inverse, np.vecmat(errors, design))
        shift = np.matvec(self._covariance, weights)
        # As a sum of squares, the distance keeps its digits when a noise is all but zero.
        left = errors - np.matvec(design, shift)
        total = np.vecdot(left, left) + np.vecdot(weights, shift) + np.linalg.slogdet(system)[1]
        covariance = self._covariance @ inverse
        self._mean, self._covariance = self._mean + shift, (covariance + covariance.mT) / 2
        if self._process.orders.noise_lags and not is_whole:
            self._add_gaps(row, np.flatnonzero(~seen))
        self._remember(centred, seen)
        return -(total + sds.shape[1] * LOG_TWO_PI) / 2 - np.log(sds).sum(axis=1)

    def _add_gaps(self, row: _Row, columns: np.ndarray) -> None:
        design, (k, size), count = row.design[:, columns], self._mean.shape, len(columns)
        design[..., : self._process.loadings.shape[2]] = 0
        step = np.concatenate([np.eye(size)[None].repeat(k, axis=0), design], axis=1)
        self._mean = np.matvec(step, self._mean)
        self._mean[:, size:] += row.offset[:, columns]
        self._covariance = step @ self._covariance @ step.mT
        new = size + np.arange(count)
        self._covariance[:, new, new] += row.sds[:, columns] ** 2
        self._gaps = np.hstack([self._gaps, [columns, np.zeros(count, int)]])

    def _remember(self, centred: np.ndarray, seen: np.ndarray) -> None:
        self._time += 1
        if self._process.orders.noise_lags:
            latest = np.where(seen, centred, 0.0)[..., None]
            self._recent = np.concatenate([latest, self._recent[..., :-1]], axis=2)
            self._was_seen = np.concatenate([seen[:, None], self._was_seen[:, :-1]], axis=1)
