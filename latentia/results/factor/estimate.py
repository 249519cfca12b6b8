"""A factor model's point estimate, by maximum likelihood or by weighted least squares."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentia.checks.indices import fit_indices, moment_count, scaled_indices, undefined_indices
from latentia.data.groups import as_sampled_by_group, without_codes
from latentia.data.table import Label, Table
from latentia.data.weights import as_sampled
from latentia.errors import check_probability, warn
from latentia.inference.factor.path_point import PathPoint
from latentia.inference.factor.rotation import Rotation
from latentia.inference.factor.sandwich import Survey, reference_traces
from latentia.inference.factor.scoring import Scoring
from latentia.inference.factor.uncertainty import (
    ScoreTest,
    Solution,
    Uncertainty,
    gaussian_scores,
    modifications,
    strains,
)
from latentia.inference.ordinal.least_squares import LeastSquares, WeightedFit
from latentia.models.factor.paths import Paths
from latentia.models.factor.reduction import point_of
from latentia.models.factor.refusals import REFUSALS
from latentia.models.ordinal.specification import with_items
from latentia.results.factor import parameter_table, printing, wording
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.group_model import GroupModel
from latentia.results.factor.reliability import Statistic
from latentia.results.factor.standard_errors import StandardErrors
from latentia.results.model_fit import (
    Aggregate,
    Arrays,
    InformationCriteria,
    Labelled,
    likelihood_line,
    parameter_count_sentence,
)
from latentia.results.result import with_scales
from latentia.results.storage import stored
from latentia.runtime import shows_progress
from latentia.views import Intervals, Tables, Tests, View

_MOST_LOADINGS = 2_000  # for intervals that were not asked for by name
_QUICK_GAP_CELLS = 10**6


@stored("factor_estimate")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorEstimate(InformationCriteria, FactorFit):
    """A factor model's point estimate, from `fit_ml` or `fit_wls`.

    `heywood` lists the columns whose noise variance is on its lower bound.

    As in lavaan, `n_parameters`, `aic` and `bic` count the means only with groups, with ordinal
    items (whose thresholds count too), or if the syntax has `~ 1`.
    """

    converged: bool
    n_parameters: int
    heywood: list[Label]
    _log_likelihood: float | None = None  # least squares has none
    _uncertainty: Uncertainty | None = None  # if None, it is found when it is wanted
    _fit_indices: pd.Series | None = None  # likewise
    _least_squares: LeastSquares | None = None

    # The likelihood

    @property
    def log_likelihood(self) -> float:
        """The total over rows, with constants, in the data's units."""
        if self._log_likelihood is None:
            raise REFUSALS["wls_likelihood"].undefined()
        return self._log_likelihood

    @property
    def _is_least_squares(self) -> bool:
        return self._log_likelihood is None

    @property
    def _uncounted_means(self) -> int:
        """How many means `n_parameters` leaves out, as factor analysts do."""
        has_means = isinstance(self._structure, Paths) and self._structure.has_means
        return 0 if has_means or self._pairs else len(self._variables)

    # Standard errors

    @shows_progress("Standard errors")
    def parameter_table(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each parameter, as in lavaan, with an interval of probability `prob`.

        Its columns are lhs, op, rhs, group, label, free, estimate, se, z, pvalue, lower, upper and
        standardized, which has its own `_se`, `_lower` and `_upper`. What is fixed has the standard
        error 0, and what is on the boundary has none. Defined parameters (op ":=") come last.
        Intervals are Wald's, or after a bootstrap its percentiles.
        """
        check_probability(prob)
        return self._table_of(self._errors.table_numbers(prob))

    @property
    @shows_progress("Standard errors")
    def standard_errors(self) -> dict[str, Labelled]:
        """The errors of `parameter_table`, each labelled like its estimate.

        The keys are "loadings" (p, q), "noise_variances" (p,) and "factor_correlations" (q, q).
        """
        by_group = self._errors.of_matrices()
        return {name: self._labelled(name, self._joined(list(x))) for name, x in by_group.items()}

    def summary(self) -> pd.DataFrame:
        """For each column: its loadings and noise, with standard errors if confirmatory.

        With groups it is the `parameter_table`.
        """
        if self._group_labels:
            return self.parameter_table()
        if not self._shows_errors:
            return super().summary()
        errors = self.standard_errors
        beside = [
            errors["loadings"].add_suffix("_se"),
            errors["noise_variances"].rename("noise_variances_se"),
        ]
        return with_scales(pd.concat([super().summary(), *beside], axis=1), wording.UNITS)

    @cached_property
    def _errors(self) -> StandardErrors:
        rotation = None
        if not self._structure.names_its_columns:
            rotation = self._criterion or Rotation.from_label(self.rotation)
        return StandardErrors(
            self._paths,
            self._draws,
            self._path_point,
            self._found_uncertainty,
            rotation,
            self._structure.noise.tied,
        )

    def _interval_of(self, statistic: Statistic, prob: float | None) -> np.ndarray | None:
        if self._structure.free.sum() > _MOST_LOADINGS or not self._has_uncertainty:
            return None
        return self._errors.interval(statistic, prob or 0.95)

    @cached_property
    def _path_point(self) -> PathPoint:
        """The parameters that the uncertainty is of. The free thresholds end its point."""
        if self._structure.names_its_columns:
            path_point = PathPoint(self._paths, point_of(self._paths, self._draws)[0])
        else:
            known = self._uncertainty or self._kept.get("uncertainty")
            anchors = () if known is None else known.anchors
            path_point = PathPoint.pinned(
                self._structure, self._variables, self._draws, anchors, self._predictors
            )
            if self._items is not None:
                path_point = path_point._replace(
                    paths=with_items(path_point.paths, self._items.sizes)
                )
        if not self._pairs:
            return path_point
        first_places = np.unique(self._paths.threshold_numbers, return_index=True)[1]
        thresholds = self._means["thresholds"].ravel()[first_places]
        return path_point._replace(point=np.append(path_point.point, thresholds))

    @property
    def _has_uncertainty(self) -> bool:
        return self._uncertainty is not None or "uncertainty" in self._kept or self._holds_data

    @property
    def _shows_errors(self) -> bool:
        """Unasked, beside the loadings: if it is confirmatory, of one group, and has any."""
        if self._group_labels or not self._structure.names_its_columns:
            return False
        return self._has_uncertainty and self._found_uncertainty.covariance is not None

    @cached_property
    def _found_uncertainty(self) -> Uncertainty:
        if known := self._uncertainty or self._kept.get("uncertainty"):
            return known
        uncertainty = Uncertainty.at(self._problem(), self._path_point.point)
        return replace(uncertainty, anchors=self._path_point.anchors)

    @property
    def _is_robust(self) -> bool:
        """Whether a normal likelihood's errors and tests are corrected by the rows' scores."""
        uncertainty = self._uncertainty
        return not self._pairs and uncertainty is not None and uncertainty.trace is not None

    @property
    def _has_sampling_weights(self) -> bool:
        return self._uncertainty is not None and self._uncertainty.sampled

    def _problem(self) -> Scoring:
        """The likelihood of continuous columns, in the parameters of its paths."""
        paths = self._path_point.paths
        if self._group_labels:
            pooled = self._standardized_rows(
                without_codes(self._rows("A score test")), "FactorAnalysis"
            )
            return Scoring(paths, pooled, [sample.data for sample in self._samples])
        source = self._moments or self._rows("A standard error or a score test")
        estimates_df = self.n_parameters + self._uncounted_means > paths.size + len(paths.binding)
        data = self._standardized_rows(
            source, "FactorAnalysis", None if estimates_df else self.tail_df
        )
        # A column that was on its floor is on it again.
        floored = self._columns.positions_of(self.heywood)
        shares = (self.noise_variances / data.variances[: len(self._variables)]).iloc[floored]
        return Scoring(paths, data, [data], max(shares, default=0.0))

    # Score tests

    @shows_progress("Modification indices")
    def modification_indices(self) -> pd.DataFrame:
        """For each parameter that could be freed, largest first: lhs, op, rhs, group, mi and epc.

        `mi` is the fall in chisq that is expected, and `epc` the parameter's expected change. As in
        lavaan, they rest on the expected information, and are not scaled in a robust fit.
        """
        if not self.converged:
            raise ValueError("Score tests hold at the optimum, and this fit did not converge.")
        if "modifications" in self._kept:
            return self._kept["modifications"].copy()
        paths = self._path_point.paths
        rows = [
            (*paths.words(term), paths.groups[term.group] if paths.groups else "", index, change)
            for term, index, change in modifications(paths, self._score_test())
            if not (self._n_given and term.op == "~")  # each would only repeat a covariance
        ]
        table = pd.DataFrame(rows, columns=["lhs", "op", "rhs", "group", "mi", "epc"])
        return table.sort_values("mi", ascending=False, kind="stable", ignore_index=True)

    def _score_test(self) -> ScoreTest:
        """The one place that knows how each estimator does a score test."""
        if self._least_squares is not None:
            on_boundary = self._found_uncertainty.on_boundary
            return partial(self._least_squares.scores, self._path_point, on_boundary)
        return partial(gaussian_scores, self._solution())

    def _solution(self) -> Solution:
        if self._pairs or self._is_student:
            raise REFUSALS["score_tests_not_normal"].error()
        return Solution(
            self._problem(), self._path_point.point, self._found_uncertainty.on_boundary
        )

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


def most_strained(fit: FactorEstimate, op: str) -> tuple[str, float, int] | None:
    """Of the equalities with this operator, the one whose release would gain most; its df."""
    if fit._found_uncertainty.covariance is None:
        return None
    candidates = [strain for strain in strains(fit._solution()) if strain[0].op == op]
    if not candidates:
        return None
    term, statistic, df = max(candidates, key=lambda strain: strain[1] / strain[2])
    return str(fit._path_point.paths.statement(term)), statistic, df
