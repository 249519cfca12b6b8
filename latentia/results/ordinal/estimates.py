"""Ordinal items fitted by weighted least squares, or by full-information maximum likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from latentia.errors import p_value_text
from latentia.inference.factor.chart import Chart
from latentia.inference.factor.uncertainty import ScoreTest
from latentia.inference.ordinal.least_squares import Discrepancy
from latentia.results.factor.ml import FactorEstimate
from latentia.results.model_fit import MaximumLikelihood
from latentia.results.ordinal.fit import OrdinalFit
from latentia.results.storage import stored
from latentia.views import Tests, View


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrdinalEstimate(OrdinalFit, FactorEstimate):
    _fit_indices: pd.Series

    @cached_property
    def _indices(self) -> pd.Series:
        return self._fit_indices

    @cached_property
    def _chart(self) -> Chart:
        chart = super()._chart
        return chart._replace(point=np.append(chart.point, self._means["thresholds"]))

    def __view__(self) -> View:
        tests = Tests(lambda: self._indices, self.modification_indices, False, False)
        return replace(super().__view__(), tests=tests)


@stored("ordinal_wls")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrdinalWLSFit(OrdinalEstimate):
    """By lavaan's WLSMV. `n_parameters` counts the thresholds, and continuous columns' means."""

    n_parameters: int
    _weights: np.ndarray

    @property
    def fit_indices(self) -> pd.Series:
        """chisq = (n - 1) F, df and srmr; and with `_scaled`, what a paper reports.

        Those are chisq / scaling_factor + shift, its pvalue, rmsea with a 90% interval, cfi, tli
        and baseline_chisq.
        """
        return self._indices.copy()

    def _score_test(self) -> ScoreTest:
        point, stuck = (
            self._chart.point[: self._chart.paths.size],
            self._found_uncertainty.on_boundary,
        )
        return partial(Discrepancy(self._pairs, self._weights).scores, point, stuck)

    def _engine_name(self) -> str:
        return "weighted least squares (WLSMV)"

    def _facts(self) -> list[str]:
        own = self._indices.rename(lambda name: name.removesuffix("_scaled")).iloc[1:]
        p_value = f" ({p_value_text(own['pvalue'])})" if own["df"] else ""
        return [
            "Converged. Standard errors are robust." if self.converged else "Did NOT converge.",
            *super()._facts(),
            f"Scaled chi-square {own['chisq']:,.2f} on {own['df']:,.0f} df{p_value}; RMSEA "
            f"{own['rmsea']:.3f} [{own['rmsea_lower']:.3f}, {own['rmsea_upper']:.3f}], CFI "
            f"{own['cfi']:.3f}, TLI {own['tli']:.3f}, SRMR {own['srmr']:.3f}.",
        ]

    def _json(self) -> dict[str, object]:
        names = ("n_obs", "converged", "n_parameters")
        return {**{name: getattr(self, name) for name in names}, **super()._json()}


@stored("ordinal_ml")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrdinalMLFit(MaximumLikelihood, OrdinalEstimate):
    """`n_parameters`, `aic` and `bic` count the thresholds, and continuous columns' means."""

    @property
    def fit_indices(self) -> pd.Series:
        """aic, bic, and for a complete table of items g_squared, against all answer patterns.

        That has a `pvalue` only if there are 5 rows for each possible pattern.
        """
        return self._indices.copy()

    @cached_property
    def _indices(self) -> pd.Series:
        return pd.concat([self._fit_indices, pd.Series({"aic": self.aic, "bic": self.bic})])

    def _score_test(self) -> ScoreTest:
        raise ValueError("For ordinal items, modification indices come from fit_wls.")

    def _facts(self) -> list[str]:
        statistic, df, pvalue = self._fit_indices
        line = f"G-squared {statistic:,.2f} on {df:,.0f} df ({p_value_text(pvalue)})."
        return super()._facts() + [line] * bool(np.isfinite(pvalue))
