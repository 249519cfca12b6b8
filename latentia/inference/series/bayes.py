"""The posterior of a dynamic factor model, for HMC, NUTS and SVI."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any

import numpy as np
from scipy.special import chdtri

from latentia.inference.chains import Draws, Run
from latentia.inference.convergence import draws_for_one
from latentia.inference.density import SweptDensity
from latentia.inference.factor.loadings_density import can_write
from latentia.inference.factor.log_priors import LoadingLogPriors
from latentia.inference.factor.search import gain_from_noise
from latentia.inference.hmc import HamiltonianSampler
from latentia.inference.log_priors import LogPriors, summed
from latentia.inference.run_length import run_chains
from latentia.inference.series.density import Evened, SeriesDensity
from latentia.inference.series.orientation import uncorrelated
from latentia.inference.series.problem import SeriesProblem, in_units
from latentia.inference.series.search import Optima, maximise
from latentia.inference.svi import compiled
from latentia.inference.whitening import Start, climbed
from latentia.linalg.arrays import Array, Arrays
from latentia.models.bound import BoundModel
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.exploratory_sites import is_rotation_invariant
from latentia.models.factor.priors import for_columns
from latentia.models.factor.sites import resolve, typical_size
from latentia.models.plain_priors import Normal
from latentia.models.series.autoregression import prior_scales
from latentia.models.series.process import Free
from latentia.models.series.smoothing import Series
from latentia.runtime import double_precision

_SEARCH_STEPS, _LEAST_NOISE, _LARGEST_PARTIAL = 200, 0.05, 2.5
_RIVAL_GAP, _SAME_PEAK = 3.0, 0.05  # in log-likelihood
_MOST_IN_STEP, _WARMUP = 40, 150
_SLOW = 10.0  # draws for each independent one
_DYNAMICS = ("transition", "noise_autocorrelations")
_PARTIALS = "Normal(0, 1 / sqrt(lag)) for the inverse tanh of the partial autocorrelations"


class SeriesTarget:
    """In the priors' units: standardised if they are relative, the data's if absolute.

    The series is centred either way, and `origin` is where its centre lies in those units.
    """

    def __init__(self, problem: SeriesProblem) -> None:
        data, structure, priors = problem.data, problem.structure, problem.priors
        self.problem, self.sites = problem, structure.sites()
        self.scale, self.origin = data.scale, np.zeros(data.p)
        if priors.units == "absolute":
            self.scale, self.origin = np.ones(data.p), data.center
        self.spread = data.scale / self.scale
        stated = for_columns(priors, data.columns)
        resolved = resolve(stated, self.sites, structure.noise, self.origin, self.spread)
        self.priors = resolved.as_plain()
        if not is_rotation_invariant(self.priors.loadings):
            raise ValueError(
                "A dynamic model needs a prior on loadings that rotation leaves unchanged, such as "
                "Normal(0, s) or the default. Use rotate('target', target=...) to aim its factors."
            )
        units = "for standardised columns" if priors.units == "relative" else "in the data's units"
        self.described = {k: f"{text}, {units}" for k, text in self.priors.describe().items()}
        names = zip(_DYNAMICS, problem.orders)
        self.described |= {name: _PARTIALS for name, order in names if order}

    @cached_property
    def supported(self) -> int:
        """How many factors add more likelihood than one fitted to pure noise would."""
        (n, p, q), lags = self.problem.series.shape, self.problem.orders.lags
        height = self._optima.log_likelihoods[0]
        for count in range(q, 0, -1):
            fewer = replace(self.problem, structure=replace(self.problem.structure, q=count - 1))
            lower = maximise(fewer, None, _SEARCH_STEPS, 0).log_likelihoods[0]
            dynamics = chdtri(lags * (2 * count - 1), 0.01) if lags else 0.0
            if 2 * (height - lower) > gain_from_noise(n, p - count + 1) + dynamics:
                return count
            height = lower
        return 0

    def sampler_for(self, asked: str) -> str:
        return "hmc" if asked == "auto" else asked

    def drawn(
        self, sampler: str, run: Run, target_accept: float | None = None, patient: bool = True
    ) -> Draws:
        """With the parameters as `reported`."""
        if sampler == "nuts":
            from latentia.inference.nuts import run_nuts

            centres = [self._start(at).values for at in self._centres] * (len(self._centres) > 1)
            centres = list(islice(cycle(centres), run.num_chains))
            options = {"chain_starts": centres, "target_accept": target_accept, **run._asdict()}
            draws = run_nuts(self.model(), self.start(), **options)
        else:
            with double_precision() if "jaxlib" in sys.modules else nullcontext():
                draws = run_chains(self._sampler(run, patient), run)
        return draws._replace(parameters=self.reported(draws.parameters))

    def density(self, width: int) -> SweptDensity:
        values, problem = self.start().values, self.problem
        if not can_write(self.priors):
            return compiled(self.model(), values, width)
        series = Series(self.spread * problem.values, problem.structure.q, problem.orders)
        anchors = np.zeros(0, int) if self._anchors is None else self._anchors
        density = SeriesDensity(series, self.priors, anchors, self.origin, values)
        return Evened(density, len(problem.values), self.origin, self.spread)

    def model(self) -> BoundModel:
        """The NumPyro model, with its rotation fixed."""
        rows = self.origin + self.spread * self.problem.values
        return self._simulator.with_arguments(x=rows, anchors=self._anchors)

    def start(self) -> Start:
        return self._start(self._centres[0])

    def reported(self, drawn: Arrays) -> Arrays:
        """A result's arrays, not yet rotated."""
        return _reported(self.problem.data.center - self.origin, self.scale, drawn)

    @property
    def prior_draws(self) -> Callable[[int, int], Arrays]:
        """From a number of draws and a seed, in the data's units. It keeps no rows alive."""
        shift = self.problem.data.center - self.origin
        return partial(_prior_draws, self._simulator, shift, self.scale)

    @property
    def log_priors(self) -> LogPriors:
        units = self.scale, self.problem.data.center - self.origin, np.zeros(0)
        rows = False, np.zeros(len(self.scale), int)
        static = LoadingLogPriors(self.problem.structure, self.priors, *units, *rows)
        return partial(_log_priors, static)

    @property
    def _simulator(self) -> BoundModel:
        options = ("structure", self.problem.structure), ("orders", self.problem.orders)
        return BoundModel(_model, options, {"x": None, "priors": self.priors, "anchors": None})

    def _sampler(self, run: Run, patient: bool) -> HamiltonianSampler:
        density, start = self.density(run.num_chains), self.start()
        if isinstance(density, Evened):
            start = start._replace(sizes={**(start.sizes or {}), "mean": np.ones(())})
        modes = []
        if run.resume is None and len(self._centres) > 1:
            firsts = (density.unconstrained(self._start(at).values) for at in self._centres)
            modes = [climbed(density, start, first) for first in firsts]
        starts = list(islice(cycle(modes), run.num_chains))
        width = min(_MOST_IN_STEP, self.problem.series.at_once)
        return _Sampler(density, start, run, starts, patient=patient, width=width)

    @cached_property
    def _optima(self) -> Optima:
        return maximise(self.problem, None, _SEARCH_STEPS, 0)

    @cached_property
    def _centres(self) -> list[Free]:
        """The likelihood's comparable peaks, drawn in from the boundary, in the priors' units."""
        free, heights = self._optima[:2]
        is_new = np.append(True, -np.diff(heights) > _SAME_PEAK)
        # A factor with no loadings at all would sit on a saddle.
        jitter = 0.01 * np.random.default_rng(0).standard_normal(free.loadings.shape[1:])
        free = Free(
            self.origin + self.spread * free.mean,
            self.spread[:, None] * (free.loadings + jitter),
            self.spread**2 * np.maximum(free.noise_variances, _LEAST_NOISE),
            *(partials.clip(-_LARGEST_PARTIAL, _LARGEST_PARTIAL) for partials in free[3:]),
        )
        return [free.take(k) for k in np.flatnonzero(is_new & (heights > heights[0] - _RIVAL_GAP))]

    @cached_property
    def _anchors(self) -> np.ndarray | None:
        return self.sites.anchors(self.priors, self._centres[0].loadings / self.spread[:, None])

    def _start(self, at: Free) -> Start:
        (n, _, q), anchors = self.problem.series.shape, self._anchors
        static = Estimate(at.mean, at.loadings, at.noise_variances, np.eye(q))
        values, sizes = self.sites.start(self.priors, static, self.spread, anchors)
        values["mean"] = at.mean
        if self.priors.noise_sds is None:
            values["noise_variances"] = at.noise_variances
        else:
            values["noise_variances_sqrt"] = np.sqrt(at.noise_variances)
        if at.factor_partials.size:
            turn, triangle = np.linalg.qr(at.loadings[anchors].T)
            turn = turn * np.sign(triangle.diagonal())
            values["factor_partials"] = turn.T @ at.factor_partials @ turn
        if at.noise_partials.size:
            values["noise_partials"] = at.noise_partials
        return Start(values, n, sizes | typical_size("mean", self.priors.mean, self.spread))


class _Sampler(HamiltonianSampler):
    """A gradient costs a pass over the series, so it warms up briefly and seldom starts over."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.pace = self.pace._replace(warmup=_WARMUP)

    def retune(self, is_slow: bool) -> int:
        """Draws that are only a little too alike are kept, and the chains then run on."""
        return super().retune(is_slow and draws_for_one(self._last_stats["u"])[0] > _SLOW)


def _model(**arguments: Any) -> dict[str, Array]:
    """A fit keeps its simulator, and imports NumPyro only if that is run."""
    from latentia.models.series.model import series_model

    return series_model(**arguments)


def _log_priors(static: LogPriors, arrays: Arrays) -> Arrays:
    """The partials' normal density is unchanged when the factors are rotated."""
    free = Free.of({name: values[0] for name, values in uncorrelated(arrays).items()})
    by_lag = np.moveaxis(free.factor_partials, 1, -1), free.noise_partials
    return static(arrays) | {
        name: summed(Normal(0.0, prior_scales(partials.shape[-1])), partials)
        for name, partials in zip(_DYNAMICS, by_lag)
        if partials.size
    }


def _reported(shift: np.ndarray, scale: np.ndarray, drawn: Arrays) -> Arrays:
    return in_units(Free(**drawn).reported(), shift, scale)


@double_precision()
def _prior_draws(
    model: BoundModel, shift: np.ndarray, scale: np.ndarray, n_draws: int, seed: int
) -> Arrays:
    from latentia.inference.compiled import prior_parameters

    return _reported(shift, scale, prior_parameters(model, n_draws, seed))
