"""The posterior of a dynamic factor model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks.diagnosis import Monitored
from latentia.checks.factors import misfit_findings, vanishing_noise_findings
from latentia.checks.findings import Finding
from latentia.checks.predictive import CHECKED_ROWS, PredictiveCheck, checked_columns
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Data, Table
from latentia.errors import DataError
from latentia.models.series.process import Process
from latentia.models.series.smoothing import Series
from latentia.results.elpd import Pointwise
from latentia.results.factor import wording
from latentia.results.factor.discrepancies import discrepancies, monitored_covariances
from latentia.results.model_fit import Aggregate, Arrays
from latentia.results.posterior import Posterior, portfolio_weights
from latentia.results.series.fit import SeriesFit
from latentia.results.series.scaled import Scaled, is_scaled, next_scales
from latentia.results.storage import stored
from latentia.runtime import counted_off, require_memory, slices
from latentia.views import Intervals, Tables

_STANDARDIZED = ("standardized_loadings", "uniquenesses", "communalities")
_DRAWS_FOR_FINDINGS = 100


@stored("series_posterior")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SeriesPosterior(Posterior, SeriesFit):
    """`interval` takes any of its arrays, such as "transition" or "standardized_loadings".

    Scores, factors, imputations and forecasts average over 1,000 of the draws, or for a long series
    as few as 200.
    """

    @takes_keep_codes
    def portfolio_risk(
        self, w: ArrayLike, X: Data = None, *, keep_codes: bool = False
    ) -> pd.Series:
        """sd(w'x) under each draw: with volatility that of the next period, else of the long run.

        Args:
            w: (p,) holdings. A Series or a dict is matched to the columns by label.
            X: with volatility, the series so far (n, p). By default it is the one that was fitted.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        risks = self._models[0].sd_of_sum(portfolio_weights(w, self._columns))
        if X is not None and not self._is_volatile:
            raise ValueError(
                "X is for a model with volatility=True. For this one's next period, use "
                "forecast(X).draws @ w."
            )
        if X is not None:
            risks *= np.sqrt(next_scales(self._draws, self._periods(X, "portfolio_risk")[2]))
        elif self._is_volatile:
            risks *= np.sqrt(self._kept_or("next_scales", self._next_scales))
        return pd.Series(risks, name="portfolio_risk")

    def _next_scales(self) -> np.ndarray:
        return next_scales(self._draws, self._rows("portfolio_risk without X").values)

    def _aggregates(self, rows: Table) -> dict[str, Aggregate]:
        own = {"next_scales": Aggregate(self._next_scales, rows.values.size * self._n_draws)}
        return super()._aggregates(rows) | (own if self._is_volatile else {})

    def predictive_check(
        self, n_draws: int = 200, seed: int = 0, *, progress: bool = True
    ) -> PredictiveCheck:
        """Set discrepancies T(x, theta) of the series beside those of replicated series.

        `p_value` is P(T(replicate) >= T(data)); near 0 or 1, the model misses that feature. A long
        series is judged on its last periods.

        Args:
            n_draws: how many to draw.
            seed: of the random numbers.
            progress: show a bar if it takes long.
        """
        latest = replace(
            self, _data=self._rows("predictive_check").take(slice(-CHECKED_ROWS, None))
        )
        return Posterior.predictive_check(latest, n_draws, seed, progress=progress)

    def _pointwise(self) -> Pointwise:
        raise DataError(
            "loo() is not for a time series: a row that is left out is all but known from its "
            "neighbours. Use model.cross_validate(X), which scores each row from those before it, "
            "or score_samples on later rows."
        )

    def _latent_draws(self, X: Data, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        _, timeline, values = self._periods(X, "latent_draws")
        size = 16 * len(numbers) * len(values) * self.n_factors
        require_memory(size, "Drawing factors", "Ask for fewer draws.")
        if is_scaled(self._draws):
            drawn = [x.factor_draws(rng) for x in Scaled.in_parts(self._draw(numbers), values)]
            return np.concatenate(drawn)[:, timeline.positions]
        series = Series(values, self.n_factors, self._orders)
        parts = [
            series.factor_draws(Process.of(self._draw(numbers[some])), 1, rng)[:, 0]
            for some in counted_off(slices(len(numbers), series.at_once), "Drawing factors")
        ]
        return np.concatenate(parts)[:, timeline.positions]

    def _log_likelihoods(self) -> np.ndarray:
        if is_scaled(self._draws):
            return self._log_densities(self._draws, self._rows("check_guide").values).sum(axis=1)
        series = Series(self._rows("check_guide").values, self.n_factors, self._orders)
        return series.log_likelihood(Process.of(self._draws))

    def _ends(self, name: str, prob: float) -> np.ndarray:
        if name == "covariance":
            return self._models[0].covariance_interval(prob)
        return super()._ends(name, prob)

    def _draws_of(self, name: str) -> np.ndarray:
        if name in _STANDARDIZED:
            return self._models[0].standardized_draws(name)
        if name == "factor_correlations" and name not in self._draws:
            return np.eye(self.n_factors)[None]
        return super()._draws_of(name)

    def _standardized_loadings(self, arrays: Arrays) -> Arrays:
        return self._standardized_in(arrays)

    def _shown_of_model(self) -> dict[str, Any]:
        return {"q": self.n_factors, "orders": self._orders, "rotation": self._criterion}

    def _sampled_rows(self, method: str) -> Table:
        self._rows(method)
        assert self._data is not None
        return self._data

    # Checks

    def _monitored(self) -> dict[str, Monitored]:
        chains, labels = len(self._parameters["mean"]), self._columns.labels
        covariances = monitored_covariances(self._models[0], labels, chains)
        return super()._monitored() | {"covariance": covariances}

    def _findings(self) -> list[Finding]:
        model = self._models[0].thinned(_DRAWS_FOR_FINDINGS)
        shares = model.standardized()["uniquenesses"].mean(axis=0)
        found = vanishing_noise_findings(self._columns, shares)
        if self._data is None:
            return found
        checked = checked_columns(len(self._columns))
        values, implied = self._rows("Misfit").values[:, checked], model.scatter(checked)
        centred = values - np.nanmean(values, axis=0)
        if is_scaled(last := self._draw(self._n_draws - 1)):
            centred = Scaled(last, self._rows("Misfit").values).weighted_errors()[:, checked]
            implied = self._models_under(last)[0].scatter(checked)
        cells, seen = np.nan_to_num(centred), ~np.isnan(values) * 1.0
        pairs = seen.T @ seen
        # Dependent rows count for fewer, and a pair's misfit is judged only where rows show it.
        persistence = min(np.abs(_autocorrelations(centred)).max() ** 2, 0.999)
        usual = np.median(pairs)
        sample = np.where(pairs > usual / 2, cells.T @ cells / pairs.clip(1), implied)
        n = max(usual * (1 - persistence) / (1 + persistence), 1.0)
        columns = self._columns.take(list(checked))
        return found + misfit_findings(
            columns, sample, implied, n, self.n_factors, "Try more factors"
        )

    def _check_statistics(self, draws: Arrays, values: np.ndarray) -> dict[str, float]:
        if is_scaled(draws):
            values = Scaled(draws, values).steady_rows()
        static = discrepancies(self._models_under(draws)[0], values[~np.isnan(values).all(axis=1)])
        centred = values - draws["mean"][0]
        # The first lag that the model has no parameter for is the likeliest to be missed.
        lags = sorted({1, max(self._orders) + 1})
        return static | {
            f"mean autocorrelation at lag {lag}": _autocorrelations(centred, lag).mean()
            for lag in lags
        }

    # What it shows

    def _loading_tables(self) -> Tables:
        (means,) = super()._loading_tables().values()
        ends = zip(self.interval("standardized_loadings"), self.interval("uniquenesses"))
        lower, upper = (np.column_stack(pair) for pair in ends)
        caption = "Standardised loadings: posterior mean [90% interval]"
        return {caption: wording.with_intervals(means, lower, upper)}

    def _loading_intervals(self) -> Intervals:
        def ends(prob: float, standardized: bool) -> np.ndarray:
            return self._ends("standardized_loadings" if standardized else "loadings", prob)

        return Intervals("variational" if self.sampler == "svi" else "posterior", True, ends)


def _autocorrelations(centred: np.ndarray, lag: int = 1) -> np.ndarray:
    """(p,), of periods (n, p) with gaps. They are 0 where no pair is observed."""
    products = centred[lag:] * centred[:-lag]
    pairs, cells = ((~np.isnan(x)).sum(axis=0).clip(1) for x in (products, centred))
    variances = np.nansum(centred**2, axis=0) / cells
    return np.nansum(products, axis=0) / pairs / np.where(variances > 0, variances, 1.0)
