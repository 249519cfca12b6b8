"""The fit indices that a paper reports, by lavaan's conventions. docs/fit-indices.md lists them."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import chdtrc, chndtr, ndtri

from latentia.inference.saturated import Saturated
from latentia.inference.standardized import Standardized

INDICES = (
    "chisq",
    "df",
    "pvalue",
    "rmsea",
    "rmsea_lower",
    "rmsea_upper",
    "cfi",
    "tli",
    "srmr",
    "chisq_bartlett",
)
_NEARLY_NORMAL_CHISQ = 1e6


def undefined_indices(df: int) -> pd.Series:
    return pd.Series({**dict.fromkeys(INDICES, np.nan), "df": df})


def fit_indices(
    data: Standardized,
    saturated: Saturated,
    log_likelihood: float,
    covariance: np.ndarray,
    df: int,
    exploratory_factors: int | None,
) -> pd.Series:
    """`log_likelihood` and `covariance` are the model's, for the standardised columns."""
    n, p = data.n, data.p
    chisq = max(0.0, 2 * (saturated.log_likelihood - log_likelihood))
    baseline = 2 * (saturated.log_likelihood - data.independent_log_likelihood)
    baseline_df = p * (p - 1) / 2
    spread = np.sqrt(saturated.covariance.diagonal())
    residuals = (saturated.covariance - covariance) / np.outer(spread, spread)
    excess = max(chisq - df, 0.0)
    found = undefined_indices(df)
    found["chisq"] = chisq
    found["srmr"] = np.sqrt(np.mean(residuals[np.tril_indices(p)] ** 2))
    found["cfi"] = 1 - excess / max(baseline - baseline_df, excess) if excess and df else 1.0
    found[["rmsea", "rmsea_lower", "rmsea_upper", "tli"]] = [0.0, 0.0, 0.0, 1.0]
    if df > 0:
        found["pvalue"] = chdtrc(df, chisq)
        shifts = np.array(
            [excess, _noncentrality(chisq, df, 0.95), _noncentrality(chisq, df, 0.05)]
        )
        found[["rmsea", "rmsea_lower", "rmsea_upper"]] = np.sqrt(shifts / (df * n))
    if df > 0 and baseline_df > 0:
        found["tli"] = (baseline / baseline_df - chisq / df) / (baseline / baseline_df - 1)
    if exploratory_factors is not None:
        found["chisq_bartlett"] = (
            chisq / n * (n - 1 - (2 * p + 5) / 6 - 2 * exploratory_factors / 3)
        )
    return found


def _noncentrality(chisq: float, df: int, probability: float) -> float:
    """The noncentrality at which `chisq` is the given quantile; 0 if there is none."""
    if chisq > _NEARLY_NORMAL_CHISQ:
        spread = np.sqrt(2 * (df + 2 * max(chisq - df, 0)))
        return float(max(0.0, chisq - df - ndtri(probability) * spread))
    if chndtr(chisq, df, 0.0) <= probability:
        return 0.0
    return brentq(lambda shift: chndtr(chisq, df, shift) - probability, 0, 2 * chisq + 50)
