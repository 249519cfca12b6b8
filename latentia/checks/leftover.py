"""What autocorrelation a model of a series leaves, and which of its orders would take it up.

Given the series, factors are drawn once. If the model is right, their innovations and those of
what they leave of each column are white noise. That costs one banded solve, and no filter.
"""

import numpy as np

from latentia.checks.findings import Finding, failure, note
from latentia.checks.serial import clear_autocorrelation
from latentia.data.table import Columns
from latentia.inference.series.problem import SeriesProblem, in_units
from latentia.linalg.arrays import Arrays
from latentia.models.series.process import Process

LEFTOVER_CODE = "autocorrelation_left"
_MOST_PERIODS = 2_000
_FURTHER_LAGS, _SEASONS = 3, (7, 12, 24)
# From here on the interval of a mean is a third too narrow. Less than that is a note.
_FAILING_SIZE = 0.4


def leftover_findings(problem: SeriesProblem, draw: Arrays) -> list[Finding]:
    """Under one `draw` (1, ...) with uncorrelated factors, in the data's units."""
    (m, r), columns, n = problem.orders, problem.data.columns, len(problem.values)
    lags = sorted({*range(1, max(m, r) + _FURTHER_LAGS + 2), *_SEASONS})
    lags = [lag for lag in lags if lag < n / 4]
    if not lags:
        return []
    if problem.is_scaled:
        parts = [
            (problem.values, columns, "the rows", 'Fit lags with tails="normal" and no volatility')
        ]
    else:
        factors, noise = _innovations(problem, draw)
        names = Columns.from_labels(problem.structure.factors)
        parts = [(factors, names, "the factors' innovations", "Try lags={}")] * bool(len(names))
        parts += [(noise, columns, "the noise", "Try noise_lags={}, or more factors")]
    findings = []
    for (values, labels, what, advice), order in zip(parts[::-1], (r, m)):
        found = clear_autocorrelation(values[-_MOST_PERIODS:], labels, lags, len(parts))
        if found is None:
            continue
        advice = advice.format(max(found.lag, order + 1))
        if found.lag in _SEASONS:
            advice = "If that is a season, adjust the series for it first"
        said = str(found) if labels is columns else str(found).replace("column", "factor")
        text = (
            f"Autocorrelation is left in {what}: {said}. Forecasts miss it, and intervals may be "
            f"too narrow. {advice}."
        )
        make = failure if abs(found.size) >= _FAILING_SIZE else note
        findings.append(make(LEFTOVER_CODE, "fit", text, found.columns))
    return findings


def _innovations(problem: SeriesProblem, draw: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Of the factors (n - m, q), and of the noise (n - r, p) with NaN where a lag is missing."""
    data, (m, r) = problem.data, problem.orders
    process = Process.of(in_units(draw, -data.center / data.scale, 1 / data.scale))
    factors = problem.series.factor_draws(process, 1, np.random.default_rng(0))[0, 0]
    noise = problem.values - process.mean[0] - factors @ process.loadings[0].T
    recent = np.hstack([factors[m - lag : len(factors) - lag] for lag in range(m + 1)])
    weights = process.noise_filters[0, :, -1, 0]
    own = sum(weights[:, lag] * noise[r - lag : len(noise) - lag] for lag in range(r + 1))
    return recent @ process.factor_filters[0, -1].T, np.asarray(own)
