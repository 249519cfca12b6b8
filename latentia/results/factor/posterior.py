"""The posterior of a factor model."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks.diagnosis import Monitored
from latentia.checks.factors import AXES_CODE, misfit_findings, vanishing_noise_findings
from latentia.checks.findings import Finding, in_group
from latentia.checks.indices import drawn_indices
from latentia.checks.predictive import PredictiveCheck, checked_columns
from latentia.checks.predictors import partial_covariance
from latentia.data.margins import Margins
from latentia.data.scatter import Scatter
from latentia.data.table import Table
from latentia.errors import DataError
from latentia.inference.factor.dense import Dense
from latentia.models.factor.definitions import defined_values
from latentia.models.factor.refusals import REFUSALS
from latentia.results.factor import parameter_table, printing, wording
from latentia.results.factor.discrepancies import (
    completed_scatter,
    discrepancies,
    likelihood_ratio_p_value,
    monitored_covariances,
)
from latentia.results.factor.posterior_rows import PosteriorOfRows
from latentia.results.factor.row_means import RowMeans
from latentia.results.model_fit import Aggregate, Arrays
from latentia.results.posterior import portfolio_weights
from latentia.results.storage import stored
from latentia.views import Intervals, Measurement, Tables

if TYPE_CHECKING:
    import xarray as xr

_STANDARDIZED = ("standardized_loadings", "uniquenesses", "communalities")
_SHARED_WITH_GROUPS = ("sampler", "priors", "findings", "losses", "_how", "_settled")
_QUICK_CELLS = 20_000  # to pass over under every draw, for a repr
_MOST_COLUMNS_FOR_PPP, _MOST_GAP_CELLS_FOR_PPP = 100, 10**5  # for a report
_DRAWS_FOR_FINDINGS = 100


@stored("factor_posterior")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorPosterior(PosteriorOfRows):
    """A factor model's posterior, from `fit_mcmc`, `fit_svi` or `from_draws`.

    `interval` takes any of its arrays, such as "standardized_loadings" or "covariance".

    Scores and imputations of ordinal items average over 250 of the draws.

    If the mean varies by row, methods that take rows take only the fitted ones. Densities then use
    each draw's own means, and scores, imputation and checks use their average.
    """

    def parameter_table(self, prob: float = 0.9) -> pd.DataFrame:
        """As for a point estimate, with posterior means, sds and central intervals of `prob`."""
        return self._table_of(parameter_table.posterior_numbers(self._paths, self._draws, prob))

    @property
    def fit_indices(self) -> pd.DataFrame:
        """chisq, df, rmsea, cfi and tli for each draw; `describe()` sums them up.

        They follow Garnier-Villarreal and Jorgensen, with DIC's effective number of parameters.
        """
        if self._pairs or self._is_student:
            raise DataError(*REFUSALS["indices_not_normal"].error().args)
        if self._why_no_indices:
            raise DataError(f"The fit indices are not defined: {self._why_no_indices}.")
        return self._indices.copy()

    @property
    def draws(self) -> "xr.Dataset":
        """An xarray Dataset of read-only draws, with `chain` and `draw` first.

        "defined" holds the parameters that the syntax defines with `:=`.
        """
        if not self._definitions:
            return super().draws
        defined = self._defined(self._parameters["parameters"])
        return self._dataset({**self._parameters, "defined": defined}, self._dims)

    def predictive_check(
        self, n_draws: int = 200, seed: int = 0, *, progress: bool = True
    ) -> PredictiveCheck:
        """Set discrepancies T(x, theta) of the data beside those of replicated tables.

        `p_value` is P(T(replicate) >= T(data)); near 0 or 1, the model misses that feature. The
        table's `.ppp` is that of the likelihood ratio against the saturated model.

        Args:
            n_draws: the number of replicated tables.
            seed: of the random numbers.
            progress: show a bar if it takes long.
        """
        table = super().predictive_check(n_draws, seed, progress=progress)
        return table.with_ppp(partial(self._ppp, n_draws, seed))

    def portfolio_risk(self, w: ArrayLike) -> pd.Series:
        """Draws of sd(w'x) = sqrt(w' covariance w): one for each draw, in each group.

        Args:
            w: (p,) holdings. A Series or a dict is matched to the columns by label.
        """
        if self._pairs:
            raise REFUSALS["distances_of_items"].error()
        holdings = portfolio_weights(w, self._variables)
        risks = [model.sd_of_sum(holdings) for model in self._models]
        return self._stacked([pd.Series(risk, name="portfolio_risk") for risk in risks])

    # Draws

    def _ends(self, name: str, prob: float) -> np.ndarray:
        if name != "covariance":
            return super()._ends(name, prob)
        return self._joined([model.covariance_interval(prob) for model in self._models], axis=1)

    def _draws_of(self, name: str) -> np.ndarray:
        if name in _STANDARDIZED:
            return self._joined([model.standardized_draws(name) for model in self._models], axis=1)
        if name == "factor_correlations" and name not in self._draws:
            return np.eye(self.n_factors)[None]
        if name == "defined" and self._definitions:
            return self._defined(self._draws["parameters"])
        return super()._draws_of(name)

    def _standardized_loadings(self, arrays: Arrays) -> Arrays:
        return self._standardized_in(arrays)

    def _log_prior_terms(self) -> Arrays:
        if self._criterion is not None and any(x.code == AXES_CODE for x in self.findings):
            raise ValueError(
                "log_prior=True needs the loadings on the axes that their prior fixed, and rotate "
                "has left those. Export the posterior before rotating it."
            )
        return super()._log_prior_terms()

    def _defined(self, points: np.ndarray) -> np.ndarray:
        return defined_values(self._paths, self._paths.values(points))

    def _log_likelihoods(self) -> np.ndarray:
        if self._moments is None:
            return super()._log_likelihoods()
        # Rows in mirrored pairs that have the same moments.
        root = self._moments.root()
        n = self._moments.n_obs
        rows = self._moments.mean + np.sqrt(len(root) / n) * np.vstack([root, -root])
        return n * self._log_densities(self._draws, rows).mean(axis=1)

    def _group_part(self, **fields: Any) -> "FactorPosterior":
        shared = {name: getattr(self, name) for name in _SHARED_WITH_GROUPS}
        return FactorPosterior(**fields, **shared, _convergence=self._convergence, _stats={})

    def _sampled_rows(self, method: str) -> Table | Scatter:
        if self._moments is None or self._data is not None or self._omitted is not None:
            return super()._sampled_rows(method)
        # As a file holds them, so that a loaded fit draws the same to the last bit.
        return self._moments.anonymous() or self._moments

    def _shown_of_model(self) -> dict[str, Any]:
        return {
            "structure": self._structure,
            "items": self._items,
            "predictors": self._predictors,
            "criterion": self._criterion,
        }

    # Checks

    @cached_property
    def _indices(self) -> pd.DataFrame:
        if "indices" in self._kept:
            return self._kept["indices"]
        at_mean = Dense([sample.data for sample in self._samples])(*self._implied())
        return drawn_indices(self._samples, self._log_likelihoods(), at_mean.log_likelihood)

    def _monitored(self) -> dict[str, Monitored]:
        monitored = super()._monitored()
        if self._group_labels:
            return monitored
        labels = self._variables.labels
        (n_variances,) = self._structure.noise.shape(len(labels)) or (1,)
        noise = monitored["noise_variances"]
        monitored["noise_variances"] = noise._replace(draws=noise.draws[..., :n_variances])
        chains = len(self._parameters["mean"])
        monitored["covariance"] = monitored_covariances(self._models[0], labels, chains)
        return monitored

    def _findings(self) -> list[Finding]:
        if self._group_labels:
            parts = self.groups.items()
            return [in_group(x, label) for label, part in parts for x in part._findings()]
        if self._structure.noise.tied:
            return self._misfit_findings()
        shares = self._models[0].thinned(_DRAWS_FOR_FINDINGS).standardized()["uniquenesses"]
        vanishing = vanishing_noise_findings(self._variables, shares.mean(axis=0))
        return vanishing + self._misfit_findings()

    def _misfit_findings(self) -> list[Finding]:
        (model,) = self._models
        columns = self._columns
        if self._pairs:
            (pairs,), (sample, implied) = self._pairs, self._item_correlations()
            columns = columns.take(range(len(sample)))
            sample = np.where(np.isnan(sample), implied, sample)
            n = pairs.effective_n
        elif self._holds_data:
            p = len(columns) - self._n_given
            checked, given = checked_columns(p), np.arange(p, len(columns))
            columns = columns.take(list(checked))
            implied = self._compared.scatter(checked)
            if self._moments is None:
                sample, n = completed_scatter(model, self._rows("Misfit"), checked, implied, given)
            else:
                n = self.n_obs
                whole = self._moments.take_columns([*checked, *given]).matrix() / n
                sample = partial_covariance(whole, len(given))
        else:
            return []  # a rotation changes nothing of what was found with the rows
        is_exploratory = self._structure.symmetry == "rotation"
        advice = "Try more factors" if is_exploratory else "Try cross-loadings or other factors"
        if self._layout.goes_beyond_factors or self._layout.explained:
            advice = "Try other paths; a fit by fit_ml has modification_indices()"
        q = self.n_factors if self.n_factors or is_exploratory else None
        return misfit_findings(columns, sample, implied, n, q, advice)

    @property
    def _has_ppp(self) -> bool:
        return not (self._pairs or self._is_student or self._row_means is not None)

    def _ppp(self, n_draws: int = 200, seed: int = 0) -> float:
        if not self._has_ppp:
            raise REFUSALS["ppp_not_normal"].undefined()
        return likelihood_ratio_p_value(self._models, self._data_by_group, n_draws, seed)

    def _check_statistics(self, draws: Arrays, values: np.ndarray) -> dict[str, float]:
        models = self._models_under(draws)
        if not self._group_labels:
            return discrepancies(models[0], values)
        return {
            f"{name} ({label})": value
            for code, (label, model) in enumerate(zip(self._group_labels, models))
            for name, value in discrepancies(model, values[values[:, -1] == code, :-1]).items()
        }

    # Saving without the rows

    def _aggregates(self, rows: Table) -> dict[str, Aggregate]:
        aggregates = super()._aggregates(rows)
        if self._pairs:
            aggregates.pop("log_likelihoods", None)  # an integral for each row and draw
        elif self._moments is None or not self._has_enough_rows(rows):
            work = self._saturated_work(rows) + rows.values.size * self._n_draws
            aggregates["why_no_indices"] = Aggregate(lambda: self._why_no_indices, work)
            aggregates["indices"] = Aggregate(lambda: self.fit_indices, work)
        return aggregates

    # What it shows

    def _facts(self) -> list[str]:
        lines = super()._facts()
        p = len(self._columns)
        is_quick = p * (self.n_obs if self._moments is None else p) <= _QUICK_CELLS
        if self._structure.names_its_columns and is_quick and not self._why_no_indices:
            lines.append(wording.drawn_indices_line(self._indices))
        if self._row_means is not None:
            lines.append("The mean varies by row; the factors describe what it leaves.")
        return lines

    def _loading_tables(self) -> Tables:
        (means,) = super()._loading_tables().values()
        ends = zip(self.interval("standardized_loadings"), self.interval("uniquenesses"))
        lower, upper = (np.column_stack(pair) for pair in ends)
        caption = "Standardised loadings: posterior mean [90% interval]"
        return {caption: wording.with_intervals(means, lower, upper)}

    def _coefficient_tables(self) -> Tables:
        parts = self.coefficients, *self.interval("coefficients")
        means, lower, upper = (part.map("{:.3g}".format) for part in parts)
        caption = "Coefficients in the data's units: posterior mean [90% interval]"
        return {caption: means + " [" + lower + ", " + upper + "]"}

    def _printed_parameters(self) -> Tables:
        if self._group_labels or self._layout.goes_beyond_factors:
            return printing.listed_parameters(self._layout, self._printed_table, "Parameters")
        return printing.defined_parameters(self.parameter_table()) if self._definitions else {}

    def _printed_table(self) -> pd.DataFrame:
        """Standardised intervals double the time, so only R squared is a reason to find them."""
        is_shown = bool(self._layout.explained)
        return self._table_of(
            parameter_table.posterior_numbers(self._paths, self._draws, 0.9, is_shown)
        )

    def _all_parameters(self) -> Tables:
        if "parameters" in self._parameters:
            return self._listed_parameters("All parameters in the data's units")
        return super()._all_parameters()

    def _loading_intervals(self) -> Intervals:
        def ends(prob: float, standardized: bool) -> np.ndarray:
            return self._ends("standardized_loadings" if standardized else "loadings", prob)

        kind = "variational" if self.sampler == "svi" else "posterior"
        if self._group_labels:
            return self._intervals_side_by_side(kind)
        return Intervals(kind, True, ends)

    def _json(self) -> dict[str, object]:
        values = super()._json()
        if "parameters" in self._parameters:
            values["parameter_table"] = self.parameter_table().to_dict("records")
        if not self._group_labels:
            lower, upper = self.interval("loadings")
            values["loadings_interval"] = {"prob": 0.9, "lower": lower, "upper": upper}
        return values

    def _measurement_view(self) -> Measurement:
        view, rows = super()._measurement_view(), self._data
        if rows is None or not self._has_ppp or len(rows.columns) > _MOST_COLUMNS_FOR_PPP:
            return view

        def ppp() -> float:
            is_slow = rows.has_gaps and self.n_obs * len(rows.columns) > _MOST_GAP_CELLS_FOR_PPP
            return self._ppp() if self._has_enough_rows(rows) and not is_slow else np.nan

        return view._replace(ppp=ppp)


def with_row_means(
    posterior: FactorPosterior, observed: Table, offsets: np.ndarray
) -> FactorPosterior:
    """Of the `observed` rows, from a `posterior` of those rows less their average `offsets`."""
    margins = Margins.of(observed)
    signature = np.concatenate([[margins.n], margins.means, margins.variances])
    row_means = RowMeans(observed.snapshot(), offsets)
    return replace(posterior, _signature=signature, _row_means=row_means)
