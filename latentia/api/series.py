"""The model object for factor analysis of time series."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from latentia.api import series_fits
from latentia.api.counting import Counting
from latentia.api.factor_given import given
from latentia.api.model import (
    DEFAULT_LEARNING_RATE,
    DEFAULT_MAX_STEPS,
    Model,
    Sampling,
    check_svi_options,
)
from latentia.api.series_counting import SeriesFactors, order_variants
from latentia.checks.findings import announced
from latentia.data.folds import Fold, Folds, Split
from latentia.data.forward import forward_split, training_series
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, in_memory
from latentia.data.table import Data, Table
from latentia.data.weights import Weights
from latentia.errors import check_count
from latentia.inference.factor.rotation import Rotation, RotationName
from latentia.inference.factor.search import DEFAULT_MAX_ITER
from latentia.inference.series.problem import SeriesProblem
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.priors import FactorPriors, require_suitable
from latentia.models.series.process import Orders
from latentia.models.series.volatility import require_no_lags
from latentia.models.tails import TailName, checked_df
from latentia.results.model_fit import ModelFit
from latentia.results.series.estimate import SeriesEstimate
from latentia.results.series.fit import SeriesFit
from latentia.results.series.posterior import SeriesPosterior
from latentia.runtime import shows_progress


@dataclass(frozen=True)
class DynamicFactorAnalysis(Model):
    """x_t = mean + L z_t + e_t, where the factors z and each column's noise e are autoregressions.

    Both are stationary from the first row, and z_t has covariance I before any oblique rotation.
    With both orders 0 it is `FactorAnalysis`. Rows are fitted in order of time if their index holds
    times, and else in the order given.

    Args:
        n_factors: q, which is fewer than the columns.
        lags: the order of the factors' vector autoregression.
        noise_lags: the order of each noise's autoregression.
        tails: "student" divides each row's scatter by its own u ~ Gamma(v/2, rate v/2). It needs
            both orders 0.
        tail_df: v, which is estimated if it is left out.
        volatility: whether a scale s_t multiplies row t's scatter matrix. It needs both orders 0.
            s_1 = 1, and s_t+1 = (1 - a - b) + a w_t d_t / p + b s_t, for the row's squared
            Mahalanobis distance d_t and w_t = (v + p) / (v + d_t / s_t), or 1 for normal rows.
        rotation: as for `FactorAnalysis`. It turns the transition matrices too.
        priors: on the loadings, noise variances and means, as for `FactorAnalysis`.
    """

    n_factors: int
    _: KW_ONLY
    lags: int = 1
    noise_lags: int = 0
    tails: TailName = "normal"
    tail_df: float | None = None
    volatility: bool = False
    rotation: RotationName = "varimax"
    priors: FactorPriors | None = None

    def __post_init__(self) -> None:
        for name in ("n_factors", "lags", "noise_lags"):
            object.__setattr__(self, name, check_count(name, getattr(self, name), 0))
        priors = FactorPriors() if self.priors is None else self.priors
        if not isinstance(priors, FactorPriors):
            raise TypeError(f"priors must be a FactorPriors, not {type(priors).__name__}.")
        object.__setattr__(self, "priors", priors)
        Rotation(self.rotation).require_factors(self.n_factors)
        tail_df = checked_df(self.tails, self.tail_df)
        require_suitable(priors, True, tail_df)
        if not isinstance(self.volatility, bool | np.bool_):
            raise ValueError(f"volatility must be True or False, not {self.volatility!r}.")
        require_no_lags(self._orders, tail_df, self.volatility)

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_ml(
        self,
        data: Data,
        seed: int = 0,
        *,
        n_starts: int | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> SeriesEstimate:
        """Maximise the exact likelihood of the observed cells. Priors play no part.

        Args:
            data: the series (n, p), with any gaps.
            seed: of the random starts.
            n_starts: by default 8, or 1 for a large series whose factors are clear.
            max_iter: the most steps from each start.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        starts = None if n_starts is None else check_count("n_starts", n_starts)
        limits = check_count("max_iter", max_iter), check_count("seed", seed, 0)
        return announced(series_fits.maximum_likelihood(self._problem(data), starts, *limits))

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_mcmc(
        self,
        data: Data,
        sampler: Literal["auto", "hmc", "nuts"] = "auto",
        num_chains: int = 4,
        num_samples: int | None = None,
        seed: int = 0,
        *,
        num_warmup: int | None = None,
        thin: int | None = None,
        target_accept: float | None = None,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> SeriesPosterior:
        """Draw from the posterior of the parameters, with the factors and gaps integrated out.

        Args:
            data: the series (n, p), with any gaps.
            sampler: "auto" is "hmc", or Gibbs for Student rows without volatility.
                "nuts" runs `models.dynamic_factor_model`, far more slowly.
            num_chains: how many chains.
            num_samples: the draws that each keeps, by default 1,000.
            seed: of the random numbers.
            num_warmup: the iterations before the first draw.
            thin: the iterations for each draw.
            target_accept: NUTS's.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        sampling = Sampling(sampler, num_chains, num_samples, num_warmup, thin, target_accept)
        sampling, seed = sampling.checked(("hmc",)), check_count("seed", seed, 0)
        return announced(series_fits.markov_chains(self._problem(data), sampling, seed, progress))

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_svi(
        self,
        data: Data,
        seed: int = 0,
        *,
        num_samples: int | None = None,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        max_steps: int = DEFAULT_MAX_STEPS,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> SeriesPosterior:
        """Approximate the posterior by a correlated normal. Each step sees the whole series.

        Args:
            data: the series (n, p), with any gaps.
            seed: of the random numbers.
            num_samples: the draws from the approximation, by default 2,000.
            learning_rate: Adam's.
            max_steps: the most steps, if the approximation has not settled before.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        check_svi_options(None, learning_rate, max_steps)
        options = {"learning_rate": learning_rate, "max_steps": max_steps, "progress": progress}
        seed = check_count("seed", seed, 0)
        return announced(series_fits.variational(self._problem(data), num_samples, seed, **options))

    def with_parameters(
        self,
        loadings: ArrayLike,
        noise_variances: ArrayLike,
        mean: ArrayLike = 0.0,
        factor_correlations: ArrayLike | None = None,
        *,
        transition: ArrayLike = 0.0,
        noise_autocorrelations: ArrayLike = 0.0,
        volatility_weights: ArrayLike | None = None,
    ) -> SeriesFit:
        """This model with known parameters, taken as they are and not rotated.

        Args:
            loadings: (p, q). The labels of pandas objects name the columns.
            noise_variances: (p,) or a number; of the noise itself, not of its innovations.
            mean: (p,) or a number.
            factor_correlations: (q, q), by default I.
            transition: (q, q), or (lags, q, q). A number a is a I at the first lag.
            noise_autocorrelations: (p, noise_lags), or (p,) for one lag, or a number.
            volatility_weights: (a, b) with `volatility=True`, or a fit's own three.
        """
        if self.volatility != (volatility_weights is not None):
            raise ValueError("volatility_weights=(a, b) and volatility=True go together.")
        static = given(
            lambda columns: Exploratory(len(columns), self.n_factors),
            *(loadings, noise_variances, mean, factor_correlations, self._tail_df),
        )
        return series_fits.with_dynamics(
            static, self._orders, transition, noise_autocorrelations, volatility_weights
        )

    @property
    def _orders(self) -> Orders:
        return Orders(self.lags, self.noise_lags)

    @property
    def _tail_df(self) -> float | None:
        return checked_df(self.tails, self.tail_df)

    def _problem(self, data: Data) -> SeriesProblem:
        assert self.priors is not None
        table = self._used_columns(data, "DynamicFactorAnalysis", None)
        rotation = Rotation(self.rotation)
        return series_fits.problem_of(
            table,
            self.n_factors,
            self._orders,
            self.priors,
            rotation,
            self._tail_df,
            bool(self.volatility),
        )

    def _used_columns(self, data: Data, method: str, weights: Weights | None) -> Table:
        if (table := in_memory(data, method, weights=weights)).is_weighted:
            raise ValueError("A series has one row a period, so it takes no weights. Drop them.")
        return table

    def _folds(self, table: Table, folds: Folds, seed: int, kept: np.ndarray | None) -> Split:
        return forward_split(table, folds)

    def _training_rows(self, table: Table, fold: Fold) -> Table:
        return training_series(table, fold.train)

    def _held_out_scores(self, fit: ModelFit, table: Table, rows: np.ndarray) -> np.ndarray:
        return fit.score_samples(table).to_numpy()[rows]

    def _counting(self, source: Rows | Scatter, seed: int, data: Data) -> Counting:
        return SeriesFactors(self._used_columns(source, "select for a series", None))

    @classmethod
    def _variants(cls, options: dict[str, Any]) -> dict[str, dict[str, Any]]:
        return order_variants(options)

    def _prior_fit(self, table: Table, n_draws: int, seed: int) -> SeriesFit:
        return series_fits.from_prior(self._problem(table), n_draws, seed)
