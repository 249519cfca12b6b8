"""What a dynamic factor model says of a series: its factors, densities, gaps and future."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from latentia.data.forward import with_history
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scaling import Scaling
from latentia.data.sources import conform
from latentia.data.table import Data, Label, Table
from latentia.data.times import Timeline
from latentia.errors import check_choice, check_count
from latentia.models.gaussian import Gaussian
from latentia.models.series.filtering import Filter, Filtered
from latentia.models.series.process import Process
from latentia.models.series.smoothing import Series, Smoothed
from latentia.models.series.volatility import WEIGHTS
from latentia.results.factor.parameters import FactorParameters
from latentia.results.model_fit import Arrays, Labelled
from latentia.results.series.forecast import Forecast
from latentia.results.series.scaled import Scaled, ahead_of, is_scaled
from latentia.runtime import counted_off, require_memory, shows_progress, slices
from latentia.views import view_of

Method = Literal["smoothed", "filtered"]

_PERIODS_TIMES_DRAWS, _FEWEST_DRAWS = 200_000, 200
_NUMBERS_TO_FILTER = 2**23  # at once


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SeriesPredictions(FactorParameters):
    """The methods of a `SeriesFit` that take or make rows.

    Each takes X as one whole series, in order of time, and answers in the order given. The hooks'
    `values` are consecutive periods (n, p).
    """

    _orders: tuple[int, int]  # the lags of the factors, and of the noise

    @takes_keep_codes
    def transform(
        self, X: Data, method: Method = "smoothed", *, keep_codes: bool = False
    ) -> pd.DataFrame:
        """The factors' means (n, q) in each period of the series X (n, p).

        Args:
            X: the series, with any gaps.
            method: "smoothed" is E[z_t | all rows], and "filtered" E[z_t | the rows up to t].
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return self.latent(X, method).mean

    @shows_progress("Smoothing")
    @takes_keep_codes
    def latent(self, X: Data, method: Method = "smoothed", *, keep_codes: bool = False) -> Gaussian:
        """As `transform`, with `.mean` (n, q) and `.covariance` (n, q, q).

        A posterior's covariances include the uncertainty of the parameters.

        Args:
            X: the series (n, p).
            method: "smoothed" or "filtered".
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        check_choice("method", method, ("smoothed", "filtered"))
        table, timeline, values = self._periods(X, "transform")
        draws = self._thinned(len(values))._draws
        parts = (self._smoothed if method == "smoothed" else self._filtered)(draws, values)
        means, covariances = mixed((x.factor_means, x.factor_covariances) for x in parts)
        frame = pd.DataFrame(means[timeline.positions], table.index, self._axes["factor"])
        return Gaussian(frame, covariances[timeline.positions])

    @takes_keep_codes
    def score_samples(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """log p(x_t | the rows before t) for each row of the series X (n, p), as a series (n,).

        They sum to the log-likelihood. To score new rows, pass the old ones before them too. On a
        posterior each is the log of that density averaged over draws.

        Args:
            X: the series (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return super().score_samples(X)

    @takes_keep_codes
    def one_step_errors(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """(x_t - its mean) / its sd, both given the rows before t, for each cell of X (n, p).

        If the model is right, each column is white noise with variance 1. Gaps stay NaN.

        Args:
            X: the series (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return self._map_rows(X, self._one_step_errors, self._columns.index)

    @takes_keep_codes
    def volatility(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """s_t (n,), which multiplies the scatter matrix of each row of the series X (n, p).

        It depends only on the rows before t, and is 1 in the long run. Standard deviations go as
        its square root. On a posterior it is the mean over draws.

        Args:
            X: the series (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if WEIGHTS not in self._parameters:
            raise ValueError(
                "This model's rows all have one scale. Fit one with volatility=True and lags=0."
            )
        return self._map_rows(X, self._volatility, "volatility")

    @shows_progress("Forecasting")
    @takes_keep_codes
    def forecast(
        self,
        X: Data,
        steps: int = 1,
        *,
        n_draws: int = 1_000,
        seed: int = 0,
        keep_codes: bool = False,
    ) -> Forecast:
        """The periods after the last of the series X (n, p), given all its observed cells.

        Args:
            X: the series so far. Its last rows may lack some columns.
            steps: how many periods ahead.
            n_draws: how many whole futures to draw.
            seed: of those draws.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.

        Returns:
            `.mean` and `.sd` (steps, p), `.interval(prob)`, and `.draws` (n_draws, steps, p).
        """
        steps, n_draws = check_count("steps", steps), check_count("n_draws", n_draws)
        _, timeline, values = self._periods(X, "forecast")
        some, p = self._thinned(len(values)), len(self._columns)
        size = 8 * steps * p * (3 * n_draws + 6 * some._n_draws)
        require_memory(size, "This forecast", "Ask for fewer steps or draws.")
        rng = np.random.default_rng(check_count("seed", seed, 0))
        numbers = (np.arange(n_draws) * some._n_draws) // n_draws
        means, variances, paths = some._ahead(values, steps, numbers, rng)
        scaling, labels = (
            Scaling.of(self._columns, X),
            (timeline.following(steps), self._columns.index),
        )
        means, sds = (
            scaling.unscaled(means),
            np.sqrt(variances) * (1 if scaling.sd is None else scaling.sd),
        )
        mean, variance = mixed([(means, sds**2)])
        return Forecast(
            pd.DataFrame(mean, *labels),
            pd.DataFrame(np.sqrt(variance), *labels),
            scaling.unscaled(rng.permutation(paths)),
            None if is_scaled(self._draws) else np.array([means, sds]),
        )

    @shows_progress("Drawing rows")
    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """A new series of n periods (n, p). On a posterior, all are under one draw.

        Args:
            n: the number of periods.
            seed: of the random numbers.
        """
        n, p = check_count("n", n), len(self._columns)
        width = p * (1 + max(self._orders))
        require_memory(4 * 8 * n * width, f"Drawing {n:,} rows", "Draw a shorter series.")
        rng = np.random.default_rng(seed)
        rows = self._complete(self._draw(rng.integers(self._n_draws)), np.full((n, p), np.nan), rng)
        return pd.DataFrame(Scaling.of(self._columns).unscaled(rows), columns=self._columns.index)

    @shows_progress("Imputing")
    @takes_keep_codes
    def impute_draws(
        self, X: Data, n_draws: int = 5, seed: int = 0, *, keep_codes: bool = False
    ) -> list[pd.DataFrame]:
        """`n_draws` completed copies of the series X (n, p), each gap drawn given all its rows.

        Only on a posterior do they also carry the uncertainty of the parameters.

        Args:
            X: the series (n, p).
            n_draws: how many to draw.
            seed: of the random numbers.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        table, timeline, values = self._periods(X, "impute_draws")
        require_memory(
            check_count("n_draws", n_draws) * values.nbytes, "Imputing", "Ask for fewer."
        )
        rng, scaling = np.random.default_rng(seed), Scaling.of(self._columns, X)
        copies = (
            self._complete(self._draw(number), values, rng)[timeline.positions]
            for number in counted_off(rng.integers(self._n_draws, size=n_draws), "Imputing")
        )
        return [pd.DataFrame(scaling.unscaled(x), table.index, self._columns.index) for x in copies]

    # Conditioning, a few draws at a time

    def _filtered(self, draws: Arrays, values: np.ndarray) -> Iterator[Filtered]:
        if is_scaled(draws):
            yield from map(Scaled.filtered, Scaled.in_parts(draws, values))
            return
        process = Process.of(draws)
        for some in self._filtered_together(len(process.mean), values):
            yield Filter(process.take(some)).run(values)

    def _smoothed(
        self, draws: Arrays, values: np.ndarray, every_gap: bool = False
    ) -> Iterator[Smoothed]:
        if is_scaled(draws):
            yield from map(Scaled.smoothed, Scaled.in_parts(draws, values))
            return
        process, series = Process.of(draws), Series(values, self.n_factors, self._orders, every_gap)
        for some in counted_off(slices(len(process.mean), series.at_once), "Smoothing"):
            yield series.smoothed(process.take(some))

    def _ahead(
        self, values: np.ndarray, steps: int, numbers: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Each draw's means and variances (draw, steps, p), and a path for each of `numbers`."""
        if is_scaled(self._draws):
            return ahead_of(self._draws, values, steps, numbers, rng)
        process, found = Process.of(self._draws), []
        for some in self._filtered_together(self._n_draws, values):
            (kalman := Filter(process.take(some))).run(values)
            own = numbers[(some.start <= numbers) & (numbers < some.stop)] - some.start
            paths = kalman.paths(own, steps, rng)
            ahead = kalman.run(np.full((steps, values.shape[1]), np.nan))
            found.append((ahead.cell_means, ahead.cell_variances, paths))
        return list(map(np.concatenate, zip(*found)))

    def _filtered_together(self, count: int, values: np.ndarray) -> Iterator[slice]:
        size = len(values) * (2 * values.shape[1] + self.n_factors**2)
        return counted_off(slices(count, max(1, _NUMBERS_TO_FILTER // size)), "Filtering")

    def _log_densities(self, draws: Arrays, values: np.ndarray) -> np.ndarray:
        parts = (
            Scaled.in_parts(draws, values) if is_scaled(draws) else self._filtered(draws, values)
        )
        return np.concatenate([part.log_densities for part in parts])

    def _complete(self, draws: Arrays, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if is_scaled(draws):
            return Scaled(draws, values).completed(rng)
        if np.isnan(values).all():
            return Process.of(draws).simulate(len(values), rng)[0]
        series = Series(values, self.n_factors, self._orders, every_gap=True)
        return series.completed(Process.of(draws), rng)[0]

    def _missing_moments(self, draws: Arrays, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = self._smoothed(draws, values, every_gap=True)
        return mixed((part.cell_means, part.cell_variances) for part in parts)

    def _score_table(self, table: Table) -> np.ndarray:
        densities = self._log_densities(self._thinned(len(table))._draws, table.values)
        return logsumexp(densities, axis=0) - np.log(len(densities))

    def _volatility(self, table: Table) -> np.ndarray:
        parts = Scaled.in_parts(self._thinned(len(table))._draws, table.values)
        return np.concatenate([part.scales[:, :-1] for part in parts]).mean(axis=0)

    def _one_step_errors(self, table: Table) -> np.ndarray:
        parts = self._filtered(self._thinned(len(table))._draws, table.values)
        means, variances = mixed((part.cell_means, part.cell_variances) for part in parts)
        return (table.values - means) / np.sqrt(variances)

    def _imputed(self, values: np.ndarray, filled: np.ndarray, moment: int) -> np.ndarray:
        if (gaps := np.isnan(values)).any():
            draws = self._thinned(len(values))._draws
            filled[gaps] = self._missing_moments(draws, values)[moment][gaps]
        return filled

    def _thinned(self, n_rows: int) -> Self:
        """Each draw costs a pass over the series, so predictions average over 200 or more."""
        step = self._n_draws // max(_FEWEST_DRAWS, _PERIODS_TIMES_DRAWS // max(n_rows, 200))
        if step < 2:
            return self
        return replace(self, _parameters={k: v[None, ::step] for k, v in self._draws.items()})

    # From rows as given to consecutive periods, and back

    def _periods(self, X: Data, method: str) -> tuple[Table, Timeline, np.ndarray]:
        table = self._conform(X, method)
        timeline = Timeline.of(table.index)
        return table, timeline, timeline.spread(table.values)

    def _map_rows(
        self,
        X: Data,
        function: Callable[[Table], np.ndarray],
        output: str | Sequence[Label],
        dtype: type = float,
    ) -> Labelled:
        table = self._conform(X, "A model of time series")
        return super()._map_rows(table, partial(_by_period, function), output, dtype)

    def _in_blocks(
        self, function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, label: str = "Rows"
    ) -> np.ndarray:
        return function(values)


def scores_after(fit: SeriesPredictions, test: Table) -> np.ndarray:
    """The log density of each `test` row that has a cell, given all earlier rows that are known."""
    training = view_of(fit).data
    test = conform(test, training.columns, "compare")
    scaling, is_seen = Scaling.of(training.columns), ~np.isnan(test.values).all(axis=1)

    def continued(rows: Table) -> np.ndarray:
        return fit.score_samples(with_history(training.rows, rows)).to_numpy()[-len(rows) :]

    return scaling.before(scaling.densities(continued))(test)[is_seen]


def as_periods(rows: Table) -> Table:
    """In order of time, with an empty row for each skipped period, and numbered from 0."""
    values = Timeline.of(rows.index).spread(rows.values)
    return Table(values, rows.columns, pd.RangeIndex(len(values)))


def mixed(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The moments of an equal mixture, from its members' means and variances or covariances."""
    count, origin, first, second = 0, np.zeros(()), np.zeros(()), np.zeros(())
    for means, spreads in parts:
        origin = origin if count else means[0]
        shifts, is_matrix = means - origin, spreads.ndim > means.ndim
        squares = shifts[..., None] * shifts[..., None, :] if is_matrix else shifts**2
        count += len(means)
        first, second = first + shifts.sum(axis=0), second + (spreads + squares).sum(axis=0)
    first = first / count
    square = first[..., None] * first[..., None, :] if is_matrix else first**2
    return origin + first, second / count - square


def _by_period(function: Callable[[Table], np.ndarray], rows: Table) -> np.ndarray:
    return function(as_periods(rows))[Timeline.of(rows.index).positions]
