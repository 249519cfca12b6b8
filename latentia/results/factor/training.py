"""The data that a factor model was fitted to, as its checks and fit indices need them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from latentia.checks import criteria
from latentia.checks import items as item_checks
from latentia.checks.indices import Sample, why_undefined
from latentia.checks.predictors import partial_covariance
from latentia.data.groups import apart
from latentia.data.scatter import Scatter
from latentia.data.table import Table
from latentia.inference.saturated import fit_saturated
from latentia.inference.standardized import Standardized, standardize
from latentia.models.factor.refusals import REFUSALS
from latentia.results.factor.group_model import GroupModel
from latentia.results.factor.predictions import FactorPredictions
from latentia.results.omitted import GIVE_BACK
from latentia.results.ordinal import items as of_items
from latentia.views import Training


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorTraining(FactorPredictions):
    """The methods of a `FactorFit` that set it beside its training data."""

    @property
    def _holds_data(self) -> bool:
        """Whether `_samples` can be had."""
        return self._moments is not None or self._data is not None

    def _standardized_rows(
        self, source: Scatter | Table, method: str, tail_df: float | None = np.inf
    ) -> Standardized:
        return standardize(source, method, tail_df=tail_df, n_predictors=self._n_predictors)

    @cached_property
    def _training_data(self) -> Standardized:
        """Of rows that are not grouped."""
        source: Scatter | Table = self._moments or self._rows("Judging the fit")
        if isinstance(source, Table) and self._is_student:
            source = self._weighted_by_tails(source)
        return self._standardized_rows(source, "the sample correlation matrix")

    @cached_property
    def _data_by_group(self) -> list[Standardized]:
        if not self._group_labels:
            data = self._training_data
            return [replace(data, table=data.table or self._data)]
        tables = apart(self._rows("Judging the fit"), len(self._group_labels))
        return [self._standardized_rows(table, "FactorAnalysis") for table in tables]

    @cached_property
    def _samples(self) -> list[Sample]:
        """Each group's training data, with its saturated model."""
        return [Sample(data, fit_saturated(data)) for data in self._data_by_group]

    def _implied(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's mean (group, p) and scatter (group, p, p), averaged over the draws."""
        models = [model.joint for model in self._models]
        means = np.array([model.draws["mean"].mean(axis=0) for model in models])
        return means, np.array([model.scatter() for model in models])

    @property
    def _compared(self) -> GroupModel:
        """The model that residuals are taken from: of all columns but those that are given."""
        return self._models[0] if self._n_given else self._models[0].joint

    def _item_correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """The sample's and the model's, of the same columns."""
        (model,), (pairs,) = self._models, self._pairs
        if self._n_given:
            model, pairs = replace(model, predictors=None), replace(pairs, regressions=None)
        return of_items.sample_correlations(pairs), of_items.implied_correlations(model, pairs)

    def _residuals(self) -> np.ndarray:
        if self._pairs:
            return np.subtract(*self._item_correlations())
        data = self._training_data
        ((_, saturated),) = self._samples
        sample = partial_covariance(saturated.covariance, self._n_given)
        p, variances = len(sample), sample.diagonal()
        implied = self._compared.scatter() / np.outer(data.scale[:p], data.scale[:p])
        residuals = (sample - implied) / np.sqrt(np.outer(variances, variances))
        residuals[data.pair_counts()[:p, :p] == 0] = np.nan
        return residuals

    def _sample_covariances(self) -> np.ndarray:
        """(group, p, p), in the data's units. With gaps they are the saturated model's."""
        if self._pairs or self._is_student:
            raise REFUSALS["observed_not_normal"].error()
        if "sample_covariances" in self._kept:
            return self._kept["sample_covariances"]
        p = len(self._variables)
        wholes = [own.covariance * np.outer(data.scale, data.scale) for data, own in self._samples]
        return np.array([partial_covariance(whole, self._n_given)[:p, :p] for whole in wholes])

    @cached_property
    def _why_no_indices(self) -> str | None:
        """Of the indices that set a normal likelihood against its saturated model."""
        if self._pairs:
            return "for ordinal items they come from fit_wls. Use predictive_check() or loo()"
        if self._is_student:
            return "they are for normal rows, not tails='student'. Use BIC, or lt.compare"
        if "why_no_indices" in self._kept:
            return self._kept["why_no_indices"]
        if self._omitted is not None and not self._holds_data:
            return f"they need the rows, which rows=False left out. {GIVE_BACK}"
        if not self._holds_data:
            return "with gaps or groups they need the rows, which a stream and rows=False lack"
        assert self._signature is not None
        return why_undefined(self._signature, lambda: self._samples)

    def _parallel_analysis(self, seed: int) -> pd.DataFrame:
        if self._pairs:
            rows = self._rows("Parallel analysis")
            return item_checks.parallel_analysis(self._pairs[0], rows, seed)
        return criteria.parallel_analysis(self._training_data, seed)

    def _training(self) -> Training:
        columns, p = self._with_predictors, len(self._variables)
        training = super()._training()
        training = training._replace(
            columns=columns, items=self._items, predictors=self._predictors
        )
        if self._predictors and (signature := self._signature) is not None:
            own = signature[1:].reshape(2, -1)[:, :p]
            training = training._replace(signature=np.append(signature[0], own))
        if len(self._columns) == p:
            return training
        if self._data is None:
            missing = None if training.missing is None else training.missing[: len(columns)]
            return training._replace(missing=missing)
        rows = self._data.take_columns(range(len(columns)))
        return training._replace(
            rows=rows, fingerprint=lambda: rows.take_columns(range(p)).fingerprint
        )
