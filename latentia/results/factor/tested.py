"""The tests of a factor model fitted by maximum likelihood, to one group or to several."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from latentia.checks.indices import fit_indices, scaled_indices, undefined_indices
from latentia.data.table import Label
from latentia.errors import check_probability, warn
from latentia.inference.factor.chart import Chart
from latentia.inference.factor.scoring import Problem
from latentia.inference.factor.uncertainty import (
    Solution,
    Uncertainty,
    modifications,
    reference_traces,
    strains,
)
from latentia.linalg.arrays import Arrays
from latentia.models.factor.paths import Paths
from latentia.models.factor.reduction import point_of, standardized
from latentia.models.factor.structure import Outline
from latentia.results.factor.measured import Measured
from latentia.results.model_fit import MaximumLikelihood
from latentia.views import Tables, Tests, View

_QUICK_GAP_CELLS = 10**6
_MOST_LOADINGS = 2_000  # for intervals that were not asked for by name


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tested(MaximumLikelihood, Measured):
    heywood: list[Label]
    _structure: Outline
    _uncertainty: Uncertainty | None = None
    _kept_indices: pd.Series | None = None  # in a fit that was saved without the rows they need

    @property
    def fit_indices(self) -> pd.Series:
        """chisq = 2 (saturated - model log L), df, pvalue, rmsea and its 90% interval, cfi, tli,
        srmr, chisq_bartlett, aic and bic. Those that need a saturated Gaussian maximum are NaN
        without one, and a warning says why.

        A robust fit adds scaling_factor, and chisq, pvalue, cfi, tli and rmsea with `_scaled`.
        """
        if self._kept_indices is None and self._why_no_indices:
            warn(f"The fit indices are not defined: {self._why_no_indices}.")
        return self._indices.copy()

    def parameter_table(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each parameter: lhs, op, rhs, group, label, free, estimate, se, lower, upper,
        standardized and standardized_se, as in lavaan. The interval has probability `prob`.

        What is fixed has the standard error 0, and what is on the boundary has none.
        """
        check_probability(prob)
        paths, (point,) = self._paths, self._points

        def both(draws: Arrays) -> np.ndarray:
            points = point_of(paths, draws)
            return np.stack([paths.values(points), standardized(paths, points)], axis=1)

        errors, standard_errors = np.where(self._on_boundary, np.nan, self._errors_of(both))
        values = np.asarray(paths.values(point))
        reach = ndtri((1 + prob) / 2) * errors
        return self._term_table(
            {
                "estimate": values,
                "se": errors,
                "lower": values - reach,
                "upper": values + reach,
                "standardized": paths.standardized(point),
                "standardized_se": standard_errors,
            }
        )

    def modification_indices(self) -> pd.DataFrame:
        """For each parameter that could be freed, largest first: lhs, op, rhs, group, the fall in
        chisq that is expected (`mi`), and the parameter's expected change (`epc`).

        As in lavaan, they rest on the expected information, and are not scaled in a robust fit.
        """
        paths = self._chart.paths
        rows = [
            (*paths.words(term), paths.groups[term.group] if paths.groups else "", index, change)
            for term, index, change in modifications(self._solution())
        ]
        table = pd.DataFrame(rows, columns=["lhs", "op", "rhs", "group", "mi", "epc"])
        return table.sort_values("mi", ascending=False, kind="stable", ignore_index=True)

    def _ends_of(
        self, function: Callable[[Arrays], np.ndarray], prob: float | None
    ) -> np.ndarray | None:
        if self._structure.free.sum() > _MOST_LOADINGS or not self._has_uncertainty:
            return None
        reach = ndtri((1 + (prob or 0.95)) / 2) * self._errors_of(function)
        return function(self._draws) + np.array([-reach, reach])

    def _errors_of(self, function: Callable[[Arrays], np.ndarray]) -> np.ndarray:
        """By the delta method, for a `function` from draws to values (draw, ...)."""
        chart = self._chart
        return self._found_uncertainty.errors(lambda at: function(chart.draws(at)), chart.point)

    @cached_property
    def _chart(self) -> Chart:
        """The parameters that the uncertainty is of."""
        return Chart(self._paths, self._points[0])

    @property
    def _on_boundary(self) -> np.ndarray:
        """For each of the terms of `_paths`."""
        chart, stuck = self._chart.paths, self._found_uncertainty.on_boundary
        own = [t for t in chart.terms if t.parameter >= 0 and stuck[t.parameter]]
        places = {(t.op, t.row, t.col, t.group) for t in own}
        return np.array([(t.op, t.row, t.col, t.group) in places for t in self._paths.terms])

    @property
    def _has_uncertainty(self) -> bool:
        return self._uncertainty is not None or self._holds_data

    def __view__(self) -> View:
        sampled = self._uncertainty is not None and self._uncertainty.sampled
        tests = Tests(
            lambda: self._indices, self.modification_indices, self._trace is not None, sampled
        )
        return replace(super().__view__(), tests=tests)

    def _problem(self) -> Problem:
        raise NotImplementedError

    def _solution(self) -> Solution:
        if self.tail_df < np.inf:
            raise ValueError("Score tests are for normal rows, not tails='student'.")
        if not self.converged:
            raise ValueError("Score tests hold at the optimum, and this fit did not converge.")
        return Solution(self._problem(), self._chart.point, self._found_uncertainty.on_boundary)

    @cached_property
    def _found_uncertainty(self) -> Uncertainty:
        return self._uncertainty or Uncertainty.at(self._problem(), self._chart.point)

    @property
    def _trace(self) -> float | None:
        return None if self._uncertainty is None else self._uncertainty.trace

    @property
    def _means_uncounted(self) -> bool:
        return not (isinstance(self._structure, Paths) and self._structure.has_means)

    @cached_property
    def _indices(self) -> pd.Series:
        if self._kept_indices is not None:
            return self._kept_indices
        structure, with_means = self._structure, not self._means_uncounted
        p, count = len(structure.free), structure.n_groups if isinstance(structure, Paths) else 1
        df = count * p * (p + 3) // 2 - p - structure.n_parameters
        found, samples = undefined_indices(df), []
        if not self._why_no_indices:
            # Bartlett derived his correction for free loadings and each column's own noise.
            corrected = structure.symmetry == "rotation" and not structure.noise.tied
            means, covariances = self._implied()
            found = fit_indices(
                samples := self._samples,
                self.log_likelihood,
                means if with_means else None,
                covariances,
                df,
                len(structure.factors) if corrected else None,
            )
        parts = [found, pd.Series({"aic": self.aic, "bic": self.bic})]
        if self._uncertainty is not None and self._trace is not None:
            with_means |= any(own.data.has_gaps for own in samples)
            traces = [
                reference_traces(*own, self._uncertainty.sampled, with_means) for own in samples
            ]
            parts.append(scaled_indices(samples, found, self._trace, traces))
        return pd.concat(parts)

    def _without_rows(self) -> Self:
        needs_rows = self._trace is not None or not self._means_uncounted
        kept = self._indices if needs_rows and not self._why_no_indices else self._kept_indices
        return replace(super()._without_rows(), _kept_indices=kept)

    def _tables(self) -> Tables:
        if not isinstance(self._structure, Paths):
            return super()._tables()
        return super()._tables() | self._listed_terms("Parameters, with 95% intervals")

    def _facts(self) -> list[str]:
        lines = super()._facts()
        if self._uncertainty is not None and self._trace is not None:
            weighted = ", with sampling weights" * self._uncertainty.sampled
            lines.append(f"Standard errors are robust (sandwich){weighted}.")
        # With many gaps the saturated model is a long fit, which a repr should not start.
        gappy = self._data is not None and self._data.has_gaps and self._trace is None
        if gappy and self.n_obs * len(self._columns) > _QUICK_GAP_CELLS:
            return lines
        if self._kept_indices is None and self._why_no_indices:
            return [*lines, f"No fit indices: {self._why_no_indices}."]
        found = self._indices
        p_value = f" (p = {found['pvalue']:.3g})" if found["df"] else ""
        lines.append(
            f"Chi-square {found['chisq']:,.2f} on {found['df']:,.0f} df{p_value}; RMSEA "
            f"{found['rmsea']:.3f} [{found['rmsea_lower']:.3f}, {found['rmsea_upper']:.3f}], "
            f"CFI {found['cfi']:.3f}, TLI {found['tli']:.3f}, SRMR {found['srmr']:.3f}."
        )
        if found.get("scaling_factor", 0) > 0:
            lines.append(
                f"Scaled by {found['scaling_factor']:.3f}: chi-square {found['chisq_scaled']:,.2f} "
                f"(p = {found['pvalue_scaled']:.3g}); RMSEA {found['rmsea_scaled']:.3f}, "
                f"CFI {found['cfi_scaled']:.3f}, TLI {found['tli_scaled']:.3f}."
            )
        return lines

    def _json(self) -> dict[str, object]:
        own: dict[str, object] = {"heywood": self.heywood, "fit_indices": self._indices.to_dict()}
        if self._uncertainty is not None:
            own["parameter_table"] = self.parameter_table().to_dict("records")
        return {**super()._json(), **own}


class Design(NamedTuple):
    """What a test of one fit against another must know of each."""

    shared: dict[str, object]  # options that both must have alike
    size: int  # parameters, with the means
    n_factors: int
    on_boundary: bool


def design_of(fit: Tested) -> Design:
    structure, found = fit._structure, fit._uncertainty
    shared = {
        "group": structure.groups if isinstance(structure, Paths) else (),
        "tails": fit.tail_df < np.inf,
        "robust": fit._trace is not None,
        "sampling_weights": found is not None and found.sampled,
    }
    size = fit.n_parameters + fit._means_uncounted * len(structure.free)
    stuck = bool(fit.heywood) or (found is not None and bool(found.on_boundary.any()))
    return Design(shared, size, len(structure.factors), stuck)


def most_strained(fit: Tested, op: str) -> tuple[str, float, int] | None:
    """Of the equalities with this operator, the one whose release would gain most; its df."""
    if fit._found_uncertainty.covariance is None:
        return None
    found = [own for own in strains(fit._solution()) if own[0].op == op]
    if not found:
        return None
    term, statistic, df = max(found, key=lambda own: own[1] / own[2])
    return str(fit._paths.statement(term)), statistic, df
