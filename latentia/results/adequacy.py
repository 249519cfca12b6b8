"""Whether a table's correlations are worth factoring at all."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from latentia.checks.findings import announced, warning
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.sources import as_source
from latentia.data.table import Columns, Data
from latentia.errors import DataError, p_value_text
from latentia.inference.saturated import (
    fit_saturated,
    has_dependent_columns,
    sample_covariance,
    why_no_maximum,
)
from latentia.inference.standardized import standardize
from latentia.results.result import Result
from latentia.results.storage import stored
from latentia.runtime import shows_progress
from latentia.views import Spectrum, Tables, Training, View


@stored("adequacy")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Adequacy(Result):
    """The Kaiser-Meyer-Olkin measure, and Bartlett's test that all correlations are zero.

    Attributes:
        n_obs: the number of rows, or their total weight.
        kmo, kmo_per_variable: of the table, and of each column (p,). 0.6 is the usual bar.
        bartlett_chisq, bartlett_df, bartlett_pvalue: the test. NaN if the likelihood has no
            maximum.
        correlation_eigenvalues: (p,), largest first.
        squared_multiple_correlations: (p,), of each column with all the others.
    """

    n_obs: int
    kmo: float
    kmo_per_variable: pd.Series
    bartlett_chisq: float
    bartlett_df: int
    bartlett_pvalue: float
    correlation_eigenvalues: np.ndarray
    squared_multiple_correlations: pd.Series

    def summary(self) -> pd.DataFrame:
        """For each column: its KMO, and its squared multiple correlation with the others."""
        return pd.DataFrame(
            {"kmo": self.kmo_per_variable, "smc": self.squared_multiple_correlations}
        )

    def _title(self) -> str:
        return f"Sampling adequacy: {self.n_obs:,} rows x {len(self.kmo_per_variable):,} columns"

    def _about(self) -> list[str]:
        return [
            "KMO sets correlations against partial correlations: near 1 the columns share factors, "
            "and at 0.5 or below they do not. SMC is a column's squared multiple correlation with "
            "the others. Bartlett's test asks whether all correlations are zero."
        ]

    def _tables(self) -> Tables:
        return {"Each column": self.summary()}

    def _training(self) -> Training:
        return Training(self.n_obs, Columns.as_found(self.kmo_per_variable.index))

    def __view__(self) -> View:
        spectrum = Spectrum(eigenvalues=self.correlation_eigenvalues)
        return replace(super().__view__(), spectrum=spectrum)

    def _facts(self) -> list[str]:
        if np.isnan(self.bartlett_chisq):
            return [f"KMO {self.kmo:.3f}."]
        return [
            f"KMO {self.kmo:.3f}. Bartlett's chi-square {self.bartlett_chisq:,.2f} on "
            f"{self.bartlett_df:,} df ({p_value_text(self.bartlett_pvalue)})."
        ]


@shows_progress("Adequacy")
@takes_keep_codes
def adequacy(data: Data, *, keep_codes: bool = False) -> Adequacy:
    """For rows (n, p) or `Moments`, with correlations r and partial correlations a:

        KMO = sum r_ij^2 / (sum r_ij^2 + sum a_ij^2), over i != j
        Bartlett's chi-square = -(n - 1 - (2p + 5) / 6) log det R

    With gaps, R is the maximum-likelihood estimate and -log det R is the likelihood ratio over n.
    Where the likelihood has no maximum, R is as for `reliability` and there is no test.

    Args:
        data: the rows (n, p), or their `Moments`.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    standardized = standardize(as_source(data), "adequacy")
    n, p, index = standardized.n, standardized.p, standardized.columns.index
    if not 1 < p < n:
        raise DataError(f"adequacy needs 2 or more columns and more rows than that; got {n} x {p}.")
    found = fit_saturated(standardized)
    reason = why_no_maximum(standardized, found)
    is_singular = has_dependent_columns(standardized, found) or (
        reason and not standardized.has_gaps
    )
    if is_singular or not standardized.pair_counts().all():
        raise DataError(
            f"adequacy needs a correlation matrix that can be inverted, but {reason}. Leave one "
            "of them out."
        )
    covariance = sample_covariance(standardized, found)
    correlations, precision = _as_correlations(covariance), np.linalg.inv(covariance)
    plain, partial = (
        ((matrix - np.eye(p)) ** 2).sum(axis=0)
        for matrix in (correlations, _as_correlations(precision))
    )
    ratio = (
        np.nan if reason else 2 * (found.log_likelihood - standardized.independent_log_likelihood)
    )
    no_test = f"Bartlett's test is not defined: {reason}."
    chisq, df = np.maximum(0.0, ratio / n * (n - 1 - (2 * p + 5) / 6)), p * (p - 1) // 2
    # A column with no correlation at all has a KMO of one half, its limit.
    plain, partial = plain + 1e-300, partial + 1e-300
    result = Adequacy(
        findings=[warning("no_sphericity_test", "data", no_test)] if reason else [],
        n_obs=round(n),
        kmo=float(plain.sum() / (plain + partial).sum()),
        kmo_per_variable=pd.Series(plain / (plain + partial), index=index),
        bartlett_chisq=float(chisq),
        bartlett_df=df,
        bartlett_pvalue=float(chdtrc(df, chisq)),
        correlation_eigenvalues=np.linalg.eigvalsh(correlations)[::-1],
        squared_multiple_correlations=pd.Series(
            1 - 1 / (precision.diagonal() * covariance.diagonal()), index=index
        ),
    )
    return announced(result)


def _as_correlations(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
