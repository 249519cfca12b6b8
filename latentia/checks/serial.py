"""Whether rows depend on those just before them: in a table, or in what a series model leaves.

It runs in every fit, so a large table is judged on a few runs of rows and on some of its columns.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from latentia.checks.findings import Finding, failure, note
from latentia.data.table import Columns, Label, Table
from latentia.data.times import as_times
from latentia.errors import listing

SERIAL_CODE = "serial_dependence"
NEAR_LAGS = (1, 2)  # a cycle of four periods has no autocorrelation at lag 1
_RUNS, _RUN_LENGTH, _MOST_COLUMNS, _ROWS_FOR_LIMITS = 6, 125, 48, 100
# Dependence is clear if it is beyond chance and also large. At this size, the interval of a mean
# is a quarter too narrow. Rows that have no times are often sorted a little, so they need more.
_CHANCE, _LEAST_SIZE, _LEAST_SIZE_UNTIMED = 2e-4, 0.25, 1 / 3
_FEWEST_ROWS = 16  # with fewer, not even an autocorrelation of 1 is beyond chance
_LEAST_VARIANCE = 1e-6  # of a principal component of standardised columns
_LEAST_DISTINCT = 0.9  # of the times. With more repeats they are a panel's, or a survey's days
_WANDERING, _AS_STRONG = 0.9, 0.8


class Autocorrelation(NamedTuple):
    """The largest that is clear."""

    size: float
    lag: int
    columns: list[Label]  # all that have one, strongest first; or those that make up a combination
    is_combined: bool

    def __str__(self) -> str:
        where = f"column {listing(self.columns[:1])}"
        if self.is_combined:
            where = f"a combination of columns, chiefly {listing(self.columns)},"
        others = f" (it is clear in {listing(self.columns[1:], 4)} too)"
        others *= len(self.columns) > 1 and not self.is_combined
        return f"{where} has an autocorrelation of {self.size:.2f} at lag {self.lag}{others}"


def serial_findings(
    table: Table | None,
    n_tables: int = 1,
    residuals: Callable[[np.ndarray], np.ndarray] | None = None,
) -> list[Finding]:
    """For a model that takes the rows as independent.

    Args:
        table: the rows, if they are in memory.
        n_tables: how many, such as groups, share the chance of a false alarm.
        residuals: from some rows (m, p) to what the model leaves of them. It excuses rows that are
            sorted by what the model explains, unless their order is that of time.
    """
    if table is None or len(table) < _FEWEST_ROWS:
        return []
    rows, is_timed = _neighbours(table.index)
    if table.is_weighted and not is_timed:
        return []  # a table of counts is sorted as a rule
    values = table.values[rows]
    found = clear_autocorrelation(values, table.columns, n_tables=n_tables)
    if found and residuals and not is_timed:
        found = clear_autocorrelation(residuals(values), table.columns, n_tables=n_tables)
    if found is None or (abs(found.size) < _LEAST_SIZE_UNTIMED and not is_timed):
        return []
    if not is_timed:
        text = (
            f"Neighbouring rows depend on each other: {found}. That is harmless if they were "
            "sorted. If they are in order of time, the intervals are too narrow: fit "
            "lt.DynamicFactorAnalysis."
        )
        return [note(SERIAL_CODE, "data", text, found.columns)]
    text = (
        f"The rows are not independent in time: {found}. This model takes them to be, so its "
        "intervals are too narrow, and the structure that it finds may be spurious. Fit "
        "lt.DynamicFactorAnalysis"
        + ", after taking differences of any column that wanders" * (found.size > _WANDERING)
        + "."
    )
    return [failure(SERIAL_CODE, "data", text, found.columns)]


def clear_autocorrelation(
    values: np.ndarray, columns: Columns, lags: Sequence[int] = NEAR_LAGS, n_tables: int = 1
) -> Autocorrelation | None:
    """Of consecutive rows `values` (n, p), in which NaN is a gap.

    Principal components are judged beside the columns. They show a persistent factor that is weak
    in each column, and persistent noise that a strong factor hides.
    """
    chosen = np.arange(len(columns))[:: -(-len(columns) // _MOST_COLUMNS)]
    series, seen = _standardized(values.T[chosen])
    variances, axes = np.linalg.eigh(series @ series.T / len(values))
    axes = (axes / np.sqrt(variances.clip(_LEAST_VARIANCE)))[:, variances > _LEAST_VARIANCE]
    series = np.vstack([series, axes.T @ series])
    if seen is not None:
        seen = np.vstack([seen, np.ones((axes.shape[1], len(values)), bool)])
    limit = -ndtri(_CHANCE / (2 * n_tables * len(lags) * len(series)))
    sizes = np.array([_beyond_chance(series, seen, lag, limit) for lag in lags])
    strengths = np.abs(sizes).max(axis=0)
    if strengths.max() < _LEAST_SIZE:
        return None
    own = strengths[: len(chosen)]
    named = np.argsort(-own, kind="stable")[: (own >= _LEAST_SIZE).sum()]
    is_combined = not len(named)
    first = strengths.argmax() if is_combined else named[0]
    if is_combined:
        named = np.argsort(-np.abs(axes[:, first - len(chosen)]))[:3]
    # Of lags that are about as strong, the nearest is the likeliest cause.
    at = int(np.argmax(np.abs(sizes[:, first]) >= max(_LEAST_SIZE, _AS_STRONG * strengths[first])))
    labels = [columns.labels[j] for j in chosen[named]]
    return Autocorrelation(float(sizes[at, first]), lags[at], labels, is_combined)


def _neighbours(index: pd.Index) -> tuple[np.ndarray, bool]:
    """The positions of a few runs of consecutive rows, and whether their order is that of time."""
    rows = np.arange(min(len(index), _RUNS * _RUN_LENGTH))
    if len(rows) < len(index):
        starts = np.linspace(0, len(index) - _RUN_LENGTH, _RUNS).astype(int)
        rows = (starts[:, None] + np.arange(_RUN_LENGTH)).ravel()
    if (times := as_times(index[rows])) is None:
        return rows, False
    ordered = rows
    # Backwards, the autocorrelations are the same.
    if not (times.is_monotonic_increasing or times.is_monotonic_decreasing):
        if (times := as_times(index)) is None:
            return rows, False
        ordered = times.argsort()[rows]
        times = times[ordered]
    is_timed = times.nunique() >= _LEAST_DISTINCT * len(rows)
    return ordered if is_timed else rows, is_timed


def _standardized(series: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """In place (p, n), with far cells pulled in and 0 in gaps; and which are seen, unless all."""
    n = series.shape[1]
    some = np.sort(series[:, :: max(1, n // _ROWS_FOR_LIMITS)])  # NaN goes last
    last = np.maximum((~np.isnan(some)).sum(axis=1, keepdims=True) - 1, 0)
    low, high = (np.take_along_axis(some, at, 1) for at in (last // 20, last - last // 20))
    width = np.where(high > low, high - low, np.inf)
    series -= low
    series *= 1 / width
    np.clip(series, -0.5, 1.5, out=series)
    gaps = np.isnan(series)
    seen = ~gaps if gaps.any() else None
    counts = n if seen is None else seen.sum(axis=1).clip(1)
    series[gaps] = 0.0
    series -= (series.sum(axis=1) / counts)[:, None]
    series[gaps] = 0.0
    series *= np.sqrt(counts / np.vecdot(series, series).clip(1e-24))[:, None]
    return series, seen


def _beyond_chance(
    series: np.ndarray, seen: np.ndarray | None, lag: int, limit: float
) -> np.ndarray:
    """Each of the standardised `series`' autocorrelation, or 0 if within `limit` errors of 0."""
    later, earlier = series[:, lag:], series[:, :-lag]
    pairs = np.full(len(series), later.shape[1])
    if seen is not None:
        pairs = np.count_nonzero(seen[:, lag:] & seen[:, :-lag], axis=1)
    pairs = pairs.clip(1)
    sizes = np.vecdot(later, earlier) / pairs
    sizes[np.abs(sizes) * np.sqrt(pairs) < limit] = 0.0
    # Heavy tails and spells of volatility widen the error, which the products' own spread shows.
    if not len(large := np.flatnonzero(sizes)):
        return sizes
    products = later[large] * earlier[large]
    spreads = np.vecdot(products, products) / pairs[large] - sizes[large] ** 2
    sizes[large] *= sizes[large] ** 2 * pairs[large] >= limit**2 * spreads
    return sizes.clip(-1, 1)
