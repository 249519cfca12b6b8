"""Whether a series suits a stationary model: its times, its length, and that it does not wander."""

import numpy as np

from latentia.checks.findings import Finding, failure, note, warning
from latentia.data.table import Columns
from latentia.data.times import Timeline
from latentia.errors import DataError, counted, listing
from latentia.inference.factor.alignment import implied_variances
from latentia.linalg.arrays import Arrays
from latentia.models.series.autoregression import companion_of
from latentia.models.series.process import Orders

WANDERING_CODE = "not_stationary"
# A random walk of n periods has n (1 - autocorrelation) below this, some 97 times in 100. A short
# stationary series may too, so its autocorrelation must also be high.
_UNIT_ROOT, _HIGH = 15.0, 0.9
_LEAST_SHARE = 0.1  # of a column's variance


def require_length(n: int, q: int, orders: Orders) -> None:
    """Each autoregression needs more rows than it has lags and coefficients."""
    needed = max(orders.lags * (q + 1), 2 * orders.noise_lags) + q + 2
    if n < needed:
        raise DataError(
            f"The series is too short: {counted(q, 'factor')} with lags={orders.lags} and "
            f"noise_lags={orders.noise_lags} need at least {needed} rows, and it has {n}. Use "
            "fewer lags or factors, or a longer series."
        )


def time_findings(timeline: Timeline) -> list[Finding]:
    if timeline.is_uneven:
        text = (
            "The times are not evenly spaced, so the rows were taken as consecutive periods. "
            "Resample them to one frequency if the gaps between them matter."
        )
        return [warning("uneven_times", "data", text)]
    text = f"The times skip {counted(timeline.n_skipped, 'period')}, taken as having no cells."
    return [note("skipped_periods", "data", text)] if timeline.n_skipped else []


def wandering_columns(values: np.ndarray) -> np.ndarray:
    """(p,): which columns of consecutive periods (n, p) cannot be told from random walks."""
    steps = np.diff(values, axis=0)
    counts = (~np.isnan(steps)).sum(axis=0)
    # Half the Durbin-Watson ratio, which is 1 less the autocorrelation.
    ratios = np.nansum(steps**2, axis=0) / counts.clip(1) / (2 * np.nanvar(values, axis=0))
    seen = ~np.isnan(values)
    spans = len(values) - seen.argmax(axis=0) - seen[::-1].argmax(axis=0)
    return (counts > 0) & _is_unit_root(1 - ratios, spans)


def wandering_in_model(draw: Arrays, n: int) -> np.ndarray:
    """(p,): the columns that a wandering factor moves, which noise can hide from the test above."""
    loadings = draw["loadings"]
    p, q = loadings.shape
    if "transition" not in draw:
        return np.zeros(p, bool)
    roots, axes = np.linalg.eig(companion_of(np.hstack(list(draw["transition"]))))
    is_slow = _is_unit_root(1 - np.abs(1 - roots), n)
    # Of the factors' covariance, the part along the slow axes.
    root = np.linalg.cholesky(draw.get("factor_correlations", np.eye(q)))
    slow = np.linalg.qr(np.linalg.solve(root, axes[:q, is_slow]))[0]
    shares = (np.abs(loadings @ root @ slow) ** 2).sum(axis=1) / implied_variances(draw)
    return shares > _LEAST_SHARE


def wandering_findings(columns: Columns, wanders: np.ndarray) -> list[Finding]:
    names = columns.where(wanders)
    text = (
        f"The series is not stationary in column {listing(names)}: it wanders or trends like a "
        "random walk, so its mean, loadings and long forecasts mean little. Take differences "
        "first, as with X.diff(), or returns in place of prices."
    )
    return [failure(WANDERING_CODE, "data", text, names)] if names else []


def _is_unit_root(autocorrelations: np.ndarray, n: np.ndarray | int) -> np.ndarray:
    return (autocorrelations > _HIGH) & (n * (1 - autocorrelations) < _UNIT_ROOT)
