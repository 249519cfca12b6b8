"""A factor model fitted by maximum likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtri

from latentia.checks.indices import fit_indices, undefined_indices
from latentia.data.scatter import is_constant
from latentia.data.table import Label
from latentia.errors import listing, warn
from latentia.results.factor.fit import SCALES, FactorFit
from latentia.results.model_fit import Arrays, Labelled, MaximumLikelihood
from latentia.results.result import with_scales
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
    def standard_errors(self) -> dict[str, Labelled]:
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
        srmr, chisq_bartlett, aic and bic. Those that need a saturated Gaussian maximum are NaN
        without one, and a warning says why.
        """
        if self._why_no_indices:
            warn(f"The fit indices are not defined: {self._why_no_indices}.")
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
        return with_scales(pd.concat([super().summary(), *beside], axis=1), SCALES)

    @cached_property
    def _why_no_indices(self) -> str | None:
        assert self._signature is not None
        p = len(self._columns)
        center, variances = self._signature[1:].reshape(2, p)
        if self.tail_df < np.inf:
            return "they are for normal rows, not tails='student'. Use BIC, or lt.compare"
        if self._moments is None and self._data is None:
            return "with gaps they need the rows, and this fit holds none"
        unrestricted = "the unrestricted covariance cannot be estimated"
        if self.n_obs <= p or is_constant(variances, center).any():
            return f"{unrestricted} from too few rows, or with a constant column"
        if len(apart := np.argwhere(self._training_data.pair_counts() == 0)):
            pair = listing(self._columns.where(apart[0]))
            return f"{unrestricted}, as columns {pair} are never observed together"
        if not self._saturated.converged:
            return f"{unrestricted}, as columns are dependent or too rarely observed together"
        return None

    @cached_property
    def _indices(self) -> pd.Series:
        p, structure = len(self._columns), self._structure
        df = p * (p + 1) // 2 - structure.n_parameters
        found = undefined_indices(df)
        if not self._why_no_indices:
            data = self._training_data
            implied = self._scatter(np.arange(p)) / np.outer(data.scale, data.scale)
            # Bartlett derived his correction for free loadings and each column's own noise.
            corrected = structure.symmetry == "rotation" and not structure.noise.tied
            found = fit_indices(
                data,
                self._saturated,
                self.log_likelihood - data.log_jacobian,
                implied,
                df,
                self.n_factors if corrected else None,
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
            "Loadings in the data's units (standard errors)": cells.where(self._structure.free, ""),
        }

    def _facts(self) -> list[str]:
        # With many gaps the saturated model is a long fit, which a repr should not start.
        gappy = self._data is not None and self._data.has_gaps
        if gappy and self.n_obs * len(self._columns) > _QUICK_GAP_CELLS:
            return super()._facts()
        if self._why_no_indices:
            return [*super()._facts(), f"No fit indices: {self._why_no_indices}."]
        found = self._indices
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
