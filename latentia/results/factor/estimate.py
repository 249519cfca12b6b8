"""A factor model's point estimate, by maximum likelihood or by weighted least squares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentia.checks.indices import fit_indices, moment_count, scaled_indices, undefined_indices
from latentia.data.groups import as_sampled_by_group
from latentia.data.table import Table
from latentia.data.weights import as_sampled
from latentia.errors import warn
from latentia.inference.factor.sandwich import Survey, reference_traces
from latentia.inference.ordinal.least_squares import WeightedFit
from latentia.models.factor.paths import Paths
from latentia.results.factor import parameter_table, printing, wording
from latentia.results.factor.estimate_errors import EstimateErrors
from latentia.results.factor.group_model import GroupModel
from latentia.results.maximum import likelihood_line, parameter_count_sentence
from latentia.results.model_fit import (
    Aggregate,
    Arrays,
)
from latentia.results.storage import stored
from latentia.runtime import shows_progress
from latentia.views import Intervals, Tables, Tests, View

_QUICK_GAP_CELLS = 10**6


@stored("factor_estimate")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorEstimate(EstimateErrors):
    """A factor model's point estimate, from `fit_ml` or `fit_wls`.

    `heywood` lists the columns whose noise variance is on its lower bound.

    As in lavaan, `n_parameters`, `aic` and `bic` count the means only with groups, with ordinal
    items (whose thresholds count too), or if the syntax has `~ 1`.
    """

    _fit_indices: pd.Series | None = None  # if None, they are found when they are wanted

    def _design(self) -> "Design":
        shared = {
            "method": self._engine_name(),
            "group": self._group_labels,
            "tails": self._is_student,
            "robust": self._is_robust,
            "sampling_weights": self._has_sampling_weights,
            "cluster": self._tests().n_clusters,
        }
        is_stuck = self._uncertainty is not None and bool(self._uncertainty.on_boundary.any())
        size = self.n_parameters + self._uncounted_means
        weighted = None
        if self._least_squares is not None:
            weighted = WeightedFit(self._least_squares, self._path_point, self._found_uncertainty)
        return Design(shared, size, self.n_factors, bool(self.heywood) or is_stuck, weighted)

    # Fit indices

    @property
    @shows_progress("Fit indices")
    def fit_indices(self) -> pd.Series:
        """How well the model fits, by the measures that suit its estimator.

        Continuous columns have chisq = 2 (saturated - model log L), df, pvalue, rmsea and its 90%
        interval, cfi, tli, srmr, chisq_bartlett, aic and bic. Those that need a saturated Gaussian
        maximum are NaN without one, and a warning says why. A robust fit adds scaling_factor, and
        chisq, pvalue, cfi, tli and rmsea with `_scaled`, and cfi, tli, rmsea and its interval with
        `_robust`.

        `fit_wls` has chisq = (n - 1) F, df and srmr. With `_scaled` it has what a paper reports:
        chisq / scaling_factor + shift, its pvalue, rmsea with a 90% interval, cfi, tli and
        baseline_chisq.

        Items by `fit_ml` have aic, bic, and for a complete table g_squared, against all answer
        patterns. That has a `pvalue` only if there are 5 rows for each possible pattern.
        """
        if self._fit_indices is None and self._why_no_indices:
            warn(f"The fit indices are not defined: {self._why_no_indices}.")
        return self._indices.copy()

    @cached_property
    def _indices(self) -> pd.Series:
        if self._fit_indices is None:
            return self._kept_or("indices", self._gaussian_indices)
        if self._pairs and not self._is_least_squares:
            return pd.concat([self._fit_indices, pd.Series({"aic": self.aic, "bic": self.bic})])
        return self._fit_indices

    def _gaussian_indices(self) -> pd.Series:
        structure = self._structure
        p, k = len(self._variables), self._n_predictors
        with_means = not self._uncounted_means
        df = len(self._models) * moment_count(p + k, k) - p - structure.n_parameters
        if not isinstance(structure, Paths):
            df -= p * k
        samples = [] if self._why_no_indices else self._samples
        indices = undefined_indices(df)
        if samples:
            # Bartlett derived his correction for free loadings and each column's own noise.
            is_corrected = structure.symmetry == "rotation" and not structure.noise.tied
            means, covariances = self._implied()
            indices = fit_indices(
                samples,
                self.log_likelihood,
                means if with_means else None,
                covariances,
                df,
                self.n_factors if is_corrected else None,
            )
        parts = [indices, pd.Series({"aic": self.aic, "bic": self.bic})]
        if (uncertainty := self._uncertainty) is not None and uncertainty.trace is not None:
            references = uncertainty.references
            if samples and not uncertainty.n_clusters:
                paths, point, _ = self._path_point
                with_means |= any(sample.data.has_gaps for sample in samples)
                survey = Survey(uncertainty.sampled)
                references = reference_traces(paths, point, samples, survey, with_means)
            implied = self._implied()
            parts.append(scaled_indices(samples, indices, implied, uncertainty.trace, references))
        return pd.concat(parts)

    # Saving without the rows

    def _aggregates(self, rows: Table) -> dict[str, Aggregate]:
        aggregates = super()._aggregates(rows)
        if self._pairs:  # the engines of items find their errors and indices at once
            return aggregates
        has_enough_rows = self._has_enough_rows(rows)
        keeps_moments = self._moments is not None and has_enough_rows
        if not keeps_moments or self._is_robust:
            work = self._saturated_work(rows)
            aggregates["why_no_indices"] = Aggregate(lambda: self._why_no_indices, work)
            aggregates["indices"] = Aggregate(lambda: self._indices, work)
        if keeps_moments:
            return aggregates
        p = len(rows.columns)
        errors_work = 0.0
        if self._uncertainty is None:
            # Two passes for each parameter, and then the information's inverse.
            size = self.n_parameters
            errors_work = 2 * size * (rows.values.size + p**3 / 100) + size**3 / 10
            aggregates["uncertainty"] = Aggregate(lambda: self._found_uncertainty, errors_work)
        if has_enough_rows:
            patterns = len(np.unique(np.packbits(np.isnan(rows.values), axis=1), axis=0))
            work = errors_work + patterns * p**4 / 10
            aggregates["modifications"] = Aggregate(self.modification_indices, work)
        return aggregates

    def _as_fitted(self, rows: Table) -> Table:
        rows = super()._as_fitted(rows)
        if not self._has_sampling_weights:
            return rows
        return as_sampled_by_group(rows) if self._group_labels else as_sampled(rows)

    # What it shows

    def _engine_name(self) -> str:
        return "weighted least squares (WLSMV)" if self._is_least_squares else "maximum likelihood"

    def _about(self) -> list[str]:
        if self._is_least_squares:
            return super()._about()
        count = parameter_count_sentence(self.n_parameters, bool(self._uncounted_means))
        return [*super()._about(), count]

    def _facts(self) -> list[str]:
        if self._is_least_squares:
            verdict = "Converged. Standard errors are robust."
            test = wording.least_squares_line(self._indices)
            return [verdict if self.converged else "Did NOT converge.", *super()._facts(), test]
        verdict = likelihood_line(self.converged, self.log_likelihood, self.aic, self.bic)
        lines = [verdict, *super()._facts()]
        if self._pairs:
            return lines + wording.pattern_test_lines(self._indices)
        lines += wording.errors_lines(self._tests())
        # With many gaps the saturated model is a long fit, which a repr should not start.
        has_gaps = self._data is not None and self._data.has_gaps
        if has_gaps and not self._is_robust and self.n_obs * len(self._columns) > _QUICK_GAP_CELLS:
            return lines
        if self._fit_indices is None and self._why_no_indices:
            return [*lines, f"No fit indices: {self._why_no_indices}."]
        return lines + wording.chi_square_lines(self._indices)

    def _loading_tables(self) -> Tables:
        tables = super()._loading_tables()
        if self._shows_errors and "parameters" not in self._parameters:
            errors = self.standard_errors["loadings"]
            tables |= printing.loadings_with_errors(self, self._layout, errors)
        return tables

    def _printed_parameters(self) -> Tables:
        return self._listed_parameters() if "parameters" in self._parameters else {}

    def _loading_intervals(self) -> Intervals | None:
        if self._group_labels:
            return self._intervals_side_by_side("confidence")
        if not self._structure.names_its_columns:
            return Intervals("confidence", True, self._rotated_loading_ends)
        return Intervals("confidence", False, self._loading_ends) if self._shows_errors else None

    def _loading_ends(self, prob: float, standardized: bool) -> np.ndarray:
        ends = self._errors.row_ends(prob)[:, 0]
        return parameter_table.as_matrices(self._paths, ends)[0][:, 0, : len(self._variables)]

    def _rotated_loading_ends(self, prob: float, standardized: bool) -> np.ndarray:
        def loadings(draws: Arrays) -> np.ndarray:
            if not standardized:
                return draws["loadings"]
            return GroupModel(self._structure, draws).standardized()["standardized_loadings"]

        ends = self._interval_of(loadings, prob)
        if ends is None or not np.isfinite(ends).all():
            raise ValueError(
                "This fit has no standard errors: its information is singular, or it is too "
                "large. Use fit_mcmc, or plots.loadings."
            )
        return ends

    def _json(self) -> dict[str, object]:
        names = ["n_obs", "log_likelihood", "converged", "n_parameters", "aic", "bic"]
        if self._is_least_squares:
            names = ["n_obs", "converged", "n_parameters"]
        values = {name: getattr(self, name) for name in names} | super()._json()
        values |= {"heywood": self.heywood, "fit_indices": self._indices.to_dict()}
        if self._uncertainty is not None:
            values["parameter_table"] = self.parameter_table().to_dict("records")
        if (tests := self._tests()).n_clusters:
            values["n_clusters"] = tests.n_clusters
        if tests.n_resamples:
            values["bootstrap"] = {"converged": tests.n_resamples, "failed": tests.n_failed}
        if self._shows_errors:
            values["standard_errors"] = self.standard_errors
        return values

    def _tests(self) -> Tests:
        tests = Tests(
            lambda: self._indices,
            self.modification_indices,
            self._is_robust,
            self._has_sampling_weights,
        )
        if (uncertainty := self._uncertainty) is None:
            return tests
        return tests._replace(
            n_clusters=uncertainty.n_clusters,
            n_resamples=0 if uncertainty.resamples is None else len(uncertainty.resamples),
            n_failed=uncertainty.n_failed,
        )

    def __view__(self) -> View:
        count = None if self._is_least_squares else self.n_parameters + self._uncounted_means
        return replace(super().__view__(), tests=self._tests(), n_parameters=count)


class Design(NamedTuple):
    """What a test of one fit against another must know of each."""

    shared: dict[str, object]  # options that both must have alike
    size: int  # parameters, with the means
    n_factors: int
    on_boundary: bool
    least_squares: WeightedFit | None


def design_of(fit: FactorEstimate) -> Design:
    return fit._design()
