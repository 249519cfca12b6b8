"""What a fit says of the sums of its factors' columns: their reliability and validity."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from latentia.checks.findings import Finding
from latentia.data.table import Label
from latentia.errors import check_probability, warn
from latentia.models.factor.refusals import REFUSALS
from latentia.results.factor.reliability import (
    Evaluation,
    Statistic,
    backwards_findings,
    reliability_table,
)
from latentia.results.factor.training import FactorTraining
from latentia.results.factor.validity import Validity, measured_factors, validity_of
from latentia.results.ordinal import items as of_items
from latentia.results.posterior import central_interval
from latentia.runtime import slices


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorSums(FactorTraining):
    if TYPE_CHECKING:

        @property
        def groups(self) -> Mapping[Label, "FactorSums"]: ...

    def reliability(
        self, *, reverse: Sequence[Label] = (), prob: float | None = None, observed: bool = False
    ) -> pd.DataFrame:
        """Of the plain sum w'x of each factor's columns, and of all columns ("total"):

            omega_total = w' L Phi L' w / var(w'x)
            omega_hierarchical = (w' L_f)^2 var(f) / var(w'x)

        Here f is the row's factor, less what higher-order factors give it; for "total" it is the
        general factor.

        Args:
            reverse: the columns for which w is -1.
            prob: of each omega's `_lower` and `_upper`: 0.95 for an estimate, 0.9 on a posterior.
            observed: whether var(w'x) is the sample's and not the model's. It gives no intervals.
        """
        if prob is not None:
            check_probability(prob)
            if observed:
                raise ValueError("observed=True gives no intervals, so prob does not apply.")
        table, findings = self._reliability(reverse, prob, observed)
        for finding in findings:
            warn(finding.text)
        return table

    def validity(self, *, reverse: Sequence[Label] = (), standardized: bool = False) -> Validity:
        """Convergent and discriminant validity. Sums are over the columns j of a factor f:

            ave = sum_j L_jf^2 var(f) / sum_j var(x_j)
            composite_reliability = (sum_j L_jf)^2 var(f) / var(sum_j x_j)
            htmt = mean |r| between two factors' columns / sqrt(the product of the means within)

        Variances are the model's, and the correlations r the sample's.

        Args:
            reverse: the columns that enter the sum negated.
            standardized: whether each column first gets the variance 1.
        """
        validity = self._validity(reverse, standardized)
        for finding in backwards_findings(self._layout, reverse):
            warn(finding.text)
        return validity

    def _draws_of_statistic(self, statistic: Statistic) -> np.ndarray:
        blocks = slices(self._n_draws, max(1, 2**20 // self._draws["loadings"][0].size))
        return np.concatenate([statistic(self._draw(block)) for block in blocks])

    def _interval_of(self, statistic: Statistic, prob: float | None) -> np.ndarray | None:
        """(2, ...), or None if the parameters have no uncertainty."""
        if self._n_draws == 1:
            return None
        return central_interval(self._draws_of_statistic(statistic), prob or 0.9)

    def _reliability(
        self, reverse: Sequence[Label] = (), prob: float | None = None, observed: bool = False
    ) -> tuple[pd.DataFrame, list[Finding]]:
        if not self.n_factors:
            raise REFUSALS["reliability_without_factors"].error()
        covariances = self._sample_covariances() if observed else None
        return reliability_table(self._layout, self._evaluation(prob), reverse, covariances)

    def _validity(self, reverse: Sequence[Label] = (), standardized: bool = False) -> Validity:
        measured_factors(self._layout)
        parts = self.groups.values() if self._group_labels else [self]
        correlations = [part._sample_correlations() for part in parts]
        return validity_of(self._layout, self._evaluation(), correlations, reverse, standardized)

    def _evaluation(self, prob: float | None = None) -> Evaluation:
        interval_of = partial(self._interval_of, prob=prob)
        return Evaluation(self._models_under, self._draws_of_statistic, interval_of)

    def _sample_correlations(self) -> np.ndarray:
        """(p, p), of rows that are not grouped. Given parameters have only the model's."""
        if "correlations" in self._kept:
            return self._kept["correlations"]
        if self._pairs:
            p = len(self._variables)
            return of_items.sample_correlations(self._pairs[0])[:p, :p]
        if not self.n_obs:
            covariance = self._models[0].scatter()
        else:
            ((data, saturated),) = self._samples
            own = np.s_[: len(self._variables), : len(self._variables)]
            covariance = np.where(data.pair_counts() > 0, saturated.covariance, np.nan)[own]
        return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
