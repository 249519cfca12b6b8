"""A point estimate's likelihood, standard errors and score tests."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from latentia.data.groups import without_codes
from latentia.data.table import Label
from latentia.errors import check_probability
from latentia.inference.factor.path_point import PathPoint
from latentia.inference.factor.rotation import Rotation
from latentia.inference.factor.scoring import Scoring
from latentia.inference.factor.uncertainty import (
    ScoreTest,
    Solution,
    Uncertainty,
    gaussian_scores,
    modifications,
    strains,
)
from latentia.inference.ordinal.least_squares import LeastSquares
from latentia.models.factor.paths import Paths
from latentia.models.factor.reduction import point_of
from latentia.models.factor.refusals import REFUSALS
from latentia.models.ordinal.specification import with_items
from latentia.results.factor import wording
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.reliability import Statistic
from latentia.results.factor.standard_errors import StandardErrors
from latentia.results.maximum import InformationCriteria
from latentia.results.model_fit import Labelled
from latentia.results.result import with_scales
from latentia.runtime import shows_progress

_MOST_LOADINGS = 2_000  # for intervals that were not asked for by name


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EstimateErrors(InformationCriteria, FactorFit):
    """The part of `FactorEstimate` that rests on the information matrix."""

    converged: bool
    n_parameters: int
    heywood: list[Label]
    _log_likelihood: float | None = None  # least squares has none
    _uncertainty: Uncertainty | None = None  # if None, it is found when it is wanted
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


def most_strained(fit: EstimateErrors, op: str) -> tuple[str, float, int] | None:
    """Of the equalities with this operator, the one whose release would gain most; its df."""
    if fit._found_uncertainty.covariance is None:
        return None
    candidates = [strain for strain in strains(fit._solution()) if strain[0].op == op]
    if not candidates:
        return None
    term, statistic, df = max(candidates, key=lambda strain: strain[1] / strain[2])
    return str(fit._path_point.paths.statement(term)), statistic, df
