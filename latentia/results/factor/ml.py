"""A factor model fitted by maximum likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtri

from latentia.checks.indices import fit_indices, undefined_indices
from latentia.data.scatter import is_constant
from latentia.data.table import Label
from latentia.errors import warn
from latentia.results.factor.fit import FactorFit
from latentia.results.model_fit import Arrays, MaximumLikelihood
from latentia.results.storage import stored
from latentia.views import Intervals, Tables

_QUICK_GAP_CELLS = 10**6


@stored("factor_ml")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorMLFit(MaximumLikelihood, FactorFit):
    """`heywood` lists the columns whose noise variance is on its lower bound.

    As in lavaan, `n_parameters`, `aic` and `bic` do not count the p means.
    """

    heywood: list[Label]
    _errors: Arrays | None = None

    _means_uncounted: ClassVar[bool] = True

    @property
    def standard_errors(self) -> dict[str, Any]:
        """Of a confirmatory fit's "loadings", "noise_variances" and "factor_correlations"."""
        if self._errors is None:
            raise AttributeError(
                "standard_errors exist for a confirmatory fit whose information is not singular. "
                "For intervals on other models, use fit_mcmc."
            )
        return {name: self._labelled(name, values) for name, values in self._errors.items()}

    @property
    def fit_indices(self) -> pd.Series:
        """chisq = 2 (saturated - model log L), df, pvalue, rmsea and its 90% interval, cfi, tli,
        srmr, chisq_bartlett, aic and bic. Without a saturated maximum, they are NaN and it warns.
        """
        if np.isnan(self._indices["chisq"]):
            warn(
                "The fit indices are not defined: the unrestricted covariance cannot be estimated "
                "(too few rows, dependent columns, or columns never observed together)."
            )
        return self._indices.copy()

    def summary(self) -> pd.DataFrame:
        """For each column: its loadings and noise, with standard errors if confirmatory."""
        if self._errors is None:
            return super().summary()
        errors = self.standard_errors
        beside = [
            errors["loadings"].add_suffix("_se"),
            errors["noise_variances"].rename("noise_variances_se"),
        ]
        return pd.concat([super().summary(), *beside], axis=1)

    @cached_property
    def _indices(self) -> pd.Series:
        p = len(self._columns)
        df = p * (p + 1) // 2 - self.n_parameters
        found = undefined_indices(df)
        assert self._signature is not None
        center, variances = self._signature[1:].reshape(2, p)
        if self.n_obs > p and not is_constant(variances, center).any():
            data = self._training_data
            if data.pair_counts().all() and self._saturated.converged:
                implied = self._covariance(np.arange(p)) / np.outer(data.scale, data.scale)
                exploratory = self._pattern is None and not self._shared_noise
                found = fit_indices(
                    data,
                    self._saturated,
                    self.log_likelihood - data.log_jacobian,
                    implied,
                    df,
                    self.n_factors if exploratory else None,
                )
        return pd.concat([found, pd.Series({"aic": self.aic, "bic": self.bic})])

    def _intervals(self) -> Intervals | None:
        if (errors := self._errors) is None:
            return None

        def ends(prob: float, standardized: bool) -> np.ndarray:
            reach = ndtri((1 + prob) / 2) * errors["loadings"]
            return self._means["loadings"] + np.array([-reach, reach])

        return Intervals("confidence", False, ends)

    def _loading_tables(self) -> Tables:
        if self._errors is None:
            return super()._loading_tables()
        estimates, errors = self.loadings, self.standard_errors["loadings"]
        cells = estimates.map("{:.4g}".format) + errors.map(" ({:.2g})".format)
        return {
            **super()._loading_tables(),
            "Loadings in the data's units (standard errors)": cells.where(self._pattern, ""),
        }

    def _facts(self) -> list[str]:
        # With many gaps the saturated model is a long fit, which a repr should not start.
        if self._moments is None and self._rows("").values.size > _QUICK_GAP_CELLS:
            return super()._facts()
        found = self._indices
        if np.isnan(found["chisq"]):
            return super()._facts()
        p_value = f" (p = {found['pvalue']:.3g})" if found["df"] else ""
        return [
            *super()._facts(),
            f"Chi-square {found['chisq']:,.2f} on {found['df']:,.0f} df{p_value}; RMSEA "
            f"{found['rmsea']:.3f} [{found['rmsea_lower']:.3f}, {found['rmsea_upper']:.3f}], "
            f"CFI {found['cfi']:.3f}, TLI {found['tli']:.3f}, SRMR {found['srmr']:.3f}.",
        ]

    def _json(self) -> dict[str, object]:
        errors = {} if self._errors is None else {"standard_errors": self.standard_errors}
        indices = self._indices.to_dict()
        return {**super()._json(), "heywood": self.heywood, "fit_indices": indices, **errors}
