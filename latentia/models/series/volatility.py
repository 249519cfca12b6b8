"""Rows whose scale persists: x_t given the past is normal or Student, with scatter s_t Sigma.

    s_1 = 1,    s_t+1 = (1 - a - b) + a w_t d_t / p + b s_t

d_t is the squared Mahalanobis distance of row t under Sigma. w_t = (v + p) / (v + d_t / s_t) for
Student rows, and 1 for normal ones. Where cells are missing, w_t d_t is replaced by its expectation
given the others: their own w_t d_t, and s_t for each missing cell.

The three `weights` 1 - a - b, a and b are on an array's last axis.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtbsv
from scipy.special import digamma

from latentia.linalg.arrays import Array, namespace
from latentia.linalg.loops import scan
from latentia.linalg.lowrank import (
    Conditioned,
    Patterns,
    by_row,
    cell_counts,
    condition_rows,
    find_patterns,
)
from latentia.models.factor.estimate import Estimate
from latentia.models.tails import tails_with

WEIGHTS = "volatility_weights"
WEIGHT_NAMES = ("baseline", "shock", "memory")
# Newton's method squares the error, so a step this small leaves none.
_LAST_STEP, _MOST_STEPS = 1e-6, 50


def require_no_lags(orders: tuple[int, int], tail_df: float | None, volatility: bool) -> None:
    if (volatility or tail_df != np.inf) and any(orders):
        option = "volatility=True" if volatility else 'tails="student"'
        raise ValueError(
            f"{option} needs lags=0 and noise_lags=0, and this model has lags={orders[0]} and "
            f"noise_lags={orders[1]}: with lags, only normal rows of one scale have an exact "
            "likelihood. Returns need no lags, so set both to 0."
        )


def scales_of(distances: Array, cells: Array, p: int, weights: Array, df: Array | None) -> Array:
    """s_1 to s_n+1 (..., n + 1), in NumPy or JAX.

    Args:
        distances: (..., n), squared, under Sigma and over each row's observed cells.
        cells: (n,) or (1,), how many of the p cells each row observes.
        weights: (..., 3).
        df: (...), or None for normal rows.
    """
    xp, n = namespace(distances, weights, 0.0 if df is None else df), distances.shape[-1]
    if xp is np and distances.size == n > 0:
        one = None if df is None else np.ravel(df)[0]
        scales = _by_newton(np.ravel(distances), np.asarray(cells), p, np.ravel(weights), one)
        return scales.reshape(*distances.shape[:-1], n + 1)
    baseline, shock, memory = xp.moveaxis(weights, -1, 0)

    def step(scale: Array, row: Mapping[str, Array]) -> tuple[Array, tuple[Array]]:
        news = _news(row["distance"], row["cells"], p, scale, df)
        scale = shock * news + memory * scale + baseline
        return scale, (scale,)

    rows = {"distance": xp.moveaxis(distances, -1, 0), "cells": xp.broadcast_to(cells, (n,))}
    first = xp.ones(distances.shape[:-1])
    later = scan(xp, step, first, rows)[1][0] if n else xp.ones((0, *first.shape))
    return xp.moveaxis(xp.concatenate([first[None], later]), 0, -1)


def simulated_scales(
    distances: Array, p: int, weights: Array, df: Array | None, first: Array
) -> Array:
    """s_t (..., n) from `first` (...), for rows sqrt(s_t) y_t whose y_t have these `distances`."""
    xp = namespace(distances, weights)
    baseline, shock, memory = weights
    rates = memory + shock * _news(distances, p, p, 1.0, df)
    if xp is np and rates.ndim == 1:
        return _recurrence(rates[:-1], float(first), np.full(len(rates) - 1, baseline))

    def step(scale: Array, row: Mapping[str, Array]) -> tuple[Array, tuple[Array]]:
        return baseline + row["rate"] * scale, (scale,)

    return xp.moveaxis(scan(xp, step, first, {"rate": xp.moveaxis(rates, -1, 0)})[1][0], 0, -1)


def expected_scales(first: np.ndarray, weights: np.ndarray, steps: int) -> np.ndarray:
    """E[s] (..., steps), which falls back from `first` (...) to 1 at the rate a + b."""
    return 1 + (first[..., None] - 1) * (1 - weights[..., :1]) ** np.arange(steps)


def scaled_log_densities(
    constants: Array, distances: Array, cells: Array, scales: Array, df: Array | None
) -> Array:
    """Of rows with scatter `scales` times Sigma, from their constants and distances under Sigma."""
    constants = constants + cells * namespace(scales).log(scales)
    return tails_with(df).log_densities(constants, distances / scales, cells)


class Slopes(NamedTuple):
    log_likelihood: float
    by_estimate: Estimate
    by_weights: np.ndarray  # (3,), as if each were free


class VolatileRows(NamedTuple):
    """Consecutive periods, of which some may be empty. It is a pytree."""

    rows: Array  # (n, p), 0 in missing cells
    patterns: Patterns | None
    given_df: np.ndarray  # (1,) for Student rows whose v is not estimated, and else (0,)
    weights: Array = np.array([1.0, 0.0, 0.0])

    @classmethod
    def of(cls, values: np.ndarray, tail_df: float | None) -> "VolatileRows":
        """`tail_df` is infinite for normal rows, and None if it is part of each estimate."""
        given = [] if tail_df in (None, np.inf) else [tail_df]
        return cls(*find_patterns(values), np.array(given, float))

    def log_likelihood(self, estimate: Estimate) -> Array:
        """With constants, in NumPy or JAX."""
        return self._passed(estimate)[0]

    def slopes(self, estimate: Estimate) -> Slopes:
        """The log-likelihood and its gradient, by one pass forward in time and one back."""
        total, found, cells, scales = self._passed(estimate)
        df, p, (_, shock, memory) = self._df(estimate), self.rows.shape[1], self.weights
        relative = found.distances / scales
        precisions = tails_with(df).weights(relative, cells)
        shares = 0.0 if df is None else relative / (df + relative)
        news = _news(found.distances, cells, p, scales, df)
        rates = memory + shock / p * (precisions * relative * shares + (p - cells))
        own = (precisions * relative - cells) / (2 * scales)
        # The derivative of all later rows' log density in each next scale.
        by_next = _recurrence(rates[:0:-1], 0.0, own[:0:-1])[::-1]
        pulls = precisions * (1 / scales - 2 * shock / p * by_next * (1 - shares))
        by_estimate = _by_estimate(found, self.patterns, estimate, pulls)
        if df is not None and len(estimate.tail_df):
            by_df = digamma((df + cells) / 2) - digamma(df / 2) - np.log1p(relative / df)
            by_df += (1 - precisions) * (1 + 2 * shock / p * by_next * scales * shares)
            by_estimate = by_estimate._replace(tail_df=by_df.sum(keepdims=True) / 2)
        by_weights = np.array([by_next.sum(), by_next @ news, by_next @ scales])
        return Slopes(float(total), by_estimate, by_weights)

    def _df(self, estimate: Estimate) -> Array | None:
        df = self.given_df if len(self.given_df) else estimate.tail_df
        return df[0] if len(df) else None

    def _passed(self, estimate: Estimate) -> tuple[Array, Conditioned, Array, Array]:
        """The log-likelihood, the rows under Sigma, their counts of cells, and their scales."""
        patterns, df = self.patterns, self._df(estimate)
        centred = self.rows - estimate.mean
        found = condition_rows(centred, patterns, estimate.loadings, estimate.noise)
        cells = by_row(cell_counts(self.rows, patterns), patterns)
        scales = scales_of(found.distances, cells, self.rows.shape[1], self.weights, df)[:-1]
        constants = by_row(found.constants, patterns)
        total = scaled_log_densities(constants, found.distances, cells, scales, df).sum()
        return total, found, cells, scales


def _news(
    distances: Array, cells: Array | int, p: int, scales: Array | float, df: Array | None
) -> Array:
    """w d / p, whose expectation is the scale."""
    precisions = 1.0 if df is None else (df + cells) / (df + distances / scales)
    return (precisions * distances + (p - cells) * scales) / p


def _by_newton(
    distances: np.ndarray, cells: np.ndarray, p: int, weights: np.ndarray, df: float | None
) -> np.ndarray:
    """`scales_of` for one series, with no Python loop over its rows.

    Each step solves the recursion as linearised about the last. The next scale is concave in this
    one, so the steps fall to the answer from above. They start from that for normal rows.
    """
    baseline, shock, memory = weights
    kept, shocks = memory + shock * (p - cells) / p, shock / p * distances
    scales = _recurrence(kept, 1.0, baseline + shocks)
    if df is None:
        return scales
    # With h = d / (v s + d), w d = (v + p) h s has the tangent (v + p) (h^2 s + (1 - h)^2 d / v).
    most, reach, shocks = shock / p * (df + cells), distances / df, shocks * (1 + cells / df)
    for _ in range(_MOST_STEPS):
        shares = reach / (scales[:-1] + reach)
        rates, rests = kept + most * shares**2, baseline + shocks * (1 - shares) ** 2
        before, scales = scales, _recurrence(rates, 1.0, rests)
        if not abs(before / scales - 1).max() > _LAST_STEP:
            break
    return scales


def _recurrence(rates: Array, first: float, terms: Array) -> np.ndarray:
    """y (n + 1,) from y_0 = `first` and y_t+1 = rates_t y_t + terms_t, as a bidiagonal system."""
    band, right = np.zeros((len(terms) + 1, 2)), np.empty(len(terms) + 1)
    band[:-1, 1], right[0], right[1:] = -rates, first, terms
    return dtbsv(1, band.T, right, lower=1, diag=1, overwrite_x=1)


def _by_estimate(
    found: Conditioned, patterns: Patterns | None, at: Estimate, pulls: np.ndarray
) -> Estimate:
    """The gradient of -(constant_t + pull_t d_t) / 2, summed over the rows."""
    (p, q), residuals = at.loadings.shape, found.residuals
    sizes, observed = np.array([len(pulls)]), np.ones((1, 1))
    if patterns is not None:
        sizes, observed = np.bincount(patterns.of_row), np.asarray(patterns.observed)
    stacked = found.covariances.reshape(len(sizes), q * q) * sizes[:, None]
    spread = np.vecmat(at.loadings, (observed.T @ stacked).reshape(observed.shape[1], q, q))
    squares = pulls @ residuals**2 + np.vecdot(spread, at.loadings)
    return at._replace(
        mean=pulls @ residuals / at.noise,
        loadings=(residuals.T @ (found.scores * pulls[:, None]) - spread) / at.noise[:, None],
        noise=(squares / at.noise - sizes @ observed * np.ones(p)) / (2 * at.noise),
        root=np.zeros_like(at.root),
    )
