"""A dynamic factor model fitted by maximum likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from latentia.data.table import Label, Table
from latentia.data.times import Timeline
from latentia.errors import DataError, check_probability
from latentia.inference.factor.alignment import implied_variances
from latentia.inference.factor.rotation import Rotation
from latentia.inference.series import scaled_search
from latentia.inference.series.orientation import rotated_exactly, uncorrelated
from latentia.inference.series.problem import SeriesProblem, in_units
from latentia.inference.series.search import NEARBY, nearby
from latentia.inference.standardized import standardize
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.priors import FactorPriors
from latentia.models.series.process import Orders
from latentia.models.series.smoothing import Series
from latentia.results.maximum import MaximumLikelihood
from latentia.results.model_fit import Aggregate, Arrays, Labelled
from latentia.results.series.fit import SeriesFit
from latentia.results.series.scaled import is_scaled
from latentia.results.storage import stored
from latentia.runtime import require_memory
from latentia.views import Intervals

_WORK_A_CELL = 50  # of one gradient


@stored("series_estimate")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SeriesEstimate(MaximumLikelihood, SeriesFit):
    """`heywood` lists the columns whose noise is at its floor. `n_parameters` omits the means."""

    heywood: list[Label]

    @property
    def standard_errors(self) -> dict[str, Labelled]:
        """By the observed information, of the rotated estimates, each labelled like its own.

        The keys are "loadings", "standardized_loadings", "noise_variances", "mean" and, where the
        model has them, "transition", "noise_autocorrelations", "factor_correlations", "tail_df"
        and "volatility_weights".
        """
        names = (name for name in self._errors if name != "factor_autocorrelations")
        return {name: self._labelled(name, self._errors[name]) for name in names}

    def interval(self, name: str, prob: float = 0.95) -> tuple[Labelled, Labelled]:
        """Wald's lower and upper ends for one of the `standard_errors`, labelled like it.

        Args:
            name: the estimate's, such as "loadings".
            prob: the probability that an interval holds.
        """
        lower, upper = self._ends(name, prob)
        return self._labelled(name, lower), self._labelled(name, upper)

    def _ends(self, name: str, prob: float) -> np.ndarray:
        check_probability(prob)
        if name not in self._errors:
            raise ValueError(f"{name!r} has no errors; try one of {', '.join(self._errors)}.")
        half_width = ndtri((1 + prob) / 2) * self._errors[name]
        return _with_standardized(self._means)[name] + np.array([-half_width, half_width])

    @cached_property
    def _errors(self) -> Arrays:
        if (draws := self._kept_or("nearby", self._nearby)) is None:
            raise DataError(
                "These data do not identify the model (its information is singular at the "
                "optimum), so it has no standard errors. Use fewer factors or lags, or fit_mcmc."
            )
        rotation = self._criterion or Rotation.from_label(self.rotation)
        errors = {}
        for name, values in _with_standardized(rotated_exactly(draws, rotation)).items():
            ahead, behind = np.split(values, 2)
            errors[name] = np.sqrt(((ahead - behind) ** 2).sum(axis=0)) / (2 * NEARBY)
        for name in errors.keys() & {"noise_variances", "noise_autocorrelations"}:
            errors[name][[label in self.heywood for label in self._columns.labels]] = np.nan
        return errors

    def _nearby(self) -> Arrays | None:
        values, count = self._rows("Standard errors").values, self.n_parameters + len(self._columns)
        require_memory(100.0 * count**2, "Standard errors", "Use fewer columns or factors.")
        if is_scaled(self._draws):
            return scaled_search.nearby(self._scaled_problem(), uncorrelated(self._draws))
        center, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        series = Series((values - center) / scale, self.n_factors, self._orders)
        found = nearby(series, in_units(uncorrelated(self._draws), -center / scale, 1 / scale))
        return found and in_units(found, center, scale)

    def _scaled_problem(self) -> SeriesProblem:
        rows, structure = self._rows("Standard errors"), Exploratory(*self.loadings.shape)
        is_estimated = self.n_parameters > structure.n_parameters + 2 * self._is_volatile
        data = standardize(rows, "Standard errors", tail_df=None if is_estimated else self.tail_df)
        model = structure, Orders(0, 0), FactorPriors(), Rotation("none"), self._is_volatile
        return SeriesProblem(rows, Timeline.of(rows.index), data, *model)

    def _aggregates(self, rows: Table) -> dict[str, Aggregate]:
        work = 2 * _WORK_A_CELL * self.n_parameters * rows.values.size
        return super()._aggregates(rows) | {"nearby": Aggregate(self._nearby, work)}

    @property
    def _uncounted_means(self) -> int:
        return len(self._columns)

    def _loading_intervals(self) -> Intervals | None:
        def ends(prob: float, standardized: bool) -> np.ndarray:
            return self._ends("standardized_loadings" if standardized else "loadings", prob)

        has_errors = self._data is not None or self._kept.get("nearby") is not None
        return Intervals("confidence", True, ends) if has_errors and self.converged else None


def _with_standardized(arrays: Arrays) -> Arrays:
    sds = np.sqrt(implied_variances(arrays))[..., None]
    return arrays | {"standardized_loadings": arrays["loadings"] / sds}
