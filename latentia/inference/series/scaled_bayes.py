"""The posterior without lags, for rows that are Student or have a persistent scale.

It is a factor model's, whose search for modes, priors and starts it takes over.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit

from latentia.inference.chains import Draws, Run
from latentia.inference.density import Evaluated, SweptDensity, inside_only
from latentia.inference.factor.bayes import LoadingTarget
from latentia.inference.factor.loadings_density import LoadingDensity, can_write
from latentia.inference.factor.rivals import Rival
from latentia.inference.hmc import HamiltonianSampler
from latentia.inference.log_priors import LogPriors
from latentia.inference.recoded import Recoded
from latentia.inference.run_length import run_chains
from latentia.inference.series.bayes import SeriesTarget
from latentia.inference.series.problem import SeriesProblem
from latentia.inference.series.sticks import by_sticks, first_sticks, weights_of
from latentia.inference.svi import compiled
from latentia.inference.whitening import Start
from latentia.linalg.arrays import Arrays
from latentia.models.bound import BoundModel
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.paths_sites import Pullback
from latentia.models.plain_priors import Gamma
from latentia.models.series.volatility import WEIGHTS, VolatileRows
from latentia.models.tails import PRIOR_RATE, PRIOR_SHAPE, PRIOR_SHIFT, with_given_df
from latentia.runtime import double_precision

_DF_PRIOR = Gamma(PRIOR_SHAPE, PRIOR_RATE)
_OFFSETS = np.log([2.0, 1.0])  # of NumPyro's unconstrained simplex


class ScaledTarget(SeriesTarget):
    """Without volatility its own sampler is the static model's, which is Gibbs."""

    def __init__(self, problem: SeriesProblem) -> None:
        super().__init__(problem)
        is_volatile = problem.volatility
        self._static = _VolatileTarget(problem) if is_volatile else LoadingTarget(problem.static)
        self.described = self._static.described

    @property
    def supported(self) -> int:  # type: ignore[override]
        return self._static.supported

    def sampler_for(self, asked: str) -> str:
        if asked == "nuts" or self.problem.volatility:
            return super().sampler_for(asked)
        if asked == "hmc":
            raise ValueError(
                "Student rows without volatility are drawn by Gibbs, not by 'hmc'. Leave sampler "
                "out, or use 'nuts'."
            )
        is_suited = self._static.obstacle() is None and self._static.suits_sweeps()
        return "gibbs" if is_suited else "nuts"

    def drawn(
        self, sampler: str, run: Run, target_accept: float | None = None, patient: bool = True
    ) -> Draws:
        if sampler == "nuts":
            from latentia.inference.nuts import run_nuts

            options = {"target_accept": target_accept, **run._asdict()}
            centres = self._static.chain_starts(run.num_chains)
            draws = run_nuts(self.model(), self.start(), chain_starts=centres, **options)
        else:
            with double_precision() if "jaxlib" in sys.modules else nullcontext():
                draws = run_chains(self._static.sampler(run), run)
        return draws._replace(parameters=self.reported(draws.parameters))

    def density(self, width: int) -> Any:
        return self._static.density(width)

    def model(self) -> BoundModel:
        return self._static.model()

    def start(self) -> Start:
        return self._static.start()

    def reported(self, drawn: Arrays) -> Arrays:
        return with_given_df(self._static.reported(drawn, 0)[0], self.problem.data.tail_df)

    def neglected(self, loadings: np.ndarray, n_started: int) -> list[Rival]:
        """The modes that the draws weigh wrongly. Volatility would weigh them anew."""
        return [] if self.problem.volatility else self._static.neglected(loadings, n_started)

    @property
    def log_priors(self) -> LogPriors:
        """The prior on the weights of volatility is flat."""
        return self._static.log_priors

    @property
    def prior_draws(self) -> Callable[[int, int], Arrays]:
        own = self.problem.volatility, self.problem.data.tail_df
        return partial(_prior_draws, self._static.prior_draws, *own)


class _VolatileTarget(LoadingTarget):
    """A `Target` whose weights are uniform on their simplex. Its own sampler is Hamiltonian."""

    sweep = "hmc"

    def __init__(self, problem: SeriesProblem) -> None:
        super().__init__(problem.static)
        self._periods = VolatileRows.of(self.spread * problem.values, self.data.tail_df)
        self.described[WEIGHTS] = "Dirichlet(1, 1, 1)"

    def sampler(self, run: Run) -> HamiltonianSampler:  # type: ignore[override]
        density = self.density(run.num_chains)
        starts = [density.unconstrained(values) for values in self.chain_starts(run.num_chains)]
        return HamiltonianSampler(density, self.start(), run, starts)

    def model(self) -> BoundModel:
        from latentia.models.series.volatility_model import observed_volatile_model

        static = super().model().with_arguments(x=self._periods)
        return replace(static, function=observed_volatile_model)

    def density(self, width: int) -> SweptDensity:
        values, anchors = self.start().values, self._anchors
        if anchors is None or not can_write(self.priors) or self.priors.tail_df is not None:
            return compiled(self.model(), values, width)
        own = self._periods, self.structure.noise, self.priors, anchors, self.origin, values
        return _PerScale(_VolatileDensity(*own))

    def reported(self, drawn: Arrays, n_started: int) -> tuple[Arrays, list[Rival]]:
        parameters, rivals = super().reported(drawn, n_started)
        return parameters | {WEIGHTS: drawn[WEIGHTS]}, rivals

    def _start(self, at: Estimate) -> Start:
        start = super()._start(at)
        return start._replace(values=start.values | {WEIGHTS: self._first_weights})

    @cached_property
    def _first_weights(self) -> np.ndarray:
        return weights_of(first_sticks(self._periods, self._near_mode))


class _VolatileDensity(LoadingDensity):
    """That of `observed_volatile_model`. A point ends with any log(v - 2), and then the weights."""

    def __init__(self, rows: VolatileRows, *rest: Any) -> None:
        super().__init__(rows, *rest)  # type: ignore[arg-type]
        self._periods = rows

    def evaluate(self, points: np.ndarray) -> Evaluated:
        parameters, log_density = self.with_prior(points)
        mean, loadings, noise = (parameters[k] for k in ("mean", "loadings", "noise_variances"))
        df = parameters.get("tail_df", np.zeros((len(points), 0))).reshape(len(points), -1)
        priors, root, slopes = self._priors, np.eye(self._shape[1]), np.full_like(points, np.nan)
        for k in np.flatnonzero(np.isfinite(log_density)):
            at = Estimate(mean[k] - self._origin, loadings[k], noise[k], root, df[k])
            try:
                found = self._periods._replace(weights=parameters[WEIGHTS][k]).slopes(at)
            except np.linalg.LinAlgError:
                log_density[k] = np.nan
                continue
            log_density[k] += found.log_likelihood
            by, excess = found.by_estimate, df[k] - PRIOR_SHIFT
            by_loadings = by.loadings + priors.loadings.slope(loadings[k])
            sticks = expit(points[k, -2:] - _OFFSETS)
            by_logits = by_sticks(sticks, found.by_weights) * sticks * (1 - sticks)
            slopes[k] = np.hstack(
                [
                    (by_loadings * loadings[k])[self._diagonal] + self._powers,
                    by_loadings[self._free],
                    by.mean + priors.mean.slope(mean[k]),
                    (by.noise + priors.noise_variances.slope(noise[k])) * noise[k] + 1,
                    (by.tail_df + _DF_PRIOR.slope(excess)) * excess + 1,
                    by_logits + 1 - [3, 2] * sticks,
                ]
            )
        return Evaluated(-log_density, -slopes, parameters)

    def gradient(self, points: np.ndarray) -> np.ndarray:
        return inside_only(self.evaluate(points))

    def given(self, x: Any) -> SweptDensity:
        raise NotImplementedError("No moments are drawn for a series.")

    def with_prior(self, points: np.ndarray) -> tuple[Arrays, np.ndarray]:
        has_df = "tail_df" in self.layout
        parameters, log_prior = super().with_prior(points[:, : -2 - has_df])
        logits = points[:, -2:] - _OFFSETS
        parameters[WEIGHTS] = weights_of(expit(logits))
        log_prior += np.log(2) + log_expit(logits).sum(axis=1) + log_expit(-logits) @ [2, 1]
        if has_df:
            parameters["tail_df"] = PRIOR_SHIFT + (excess := np.exp(points[:, -3]))
            log_prior += _DF_PRIOR.log_prob(excess) + points[:, -3]
        return parameters, log_prior

    def _unconstrained_sites(self, values: Arrays) -> Arrays:
        sites, (baseline, shock, _) = super()._unconstrained_sites(values), values[WEIGHTS]
        if "tail_df" in values:
            sites["tail_df"] = np.log(values["tail_df"] - PRIOR_SHIFT)
        return sites | {WEIGHTS: logit([baseline, shock / (1 - baseline)]) + _OFFSETS}


class _PerScale(Recoded):
    """With the free loadings in units of the noise's typical sd.

    A persistent scale leaves the size of Sigma in doubt. Along that ridge all loadings grow as the
    root of the noise variances, and these coordinates make it straight.
    """

    def __init__(self, density: SweptDensity) -> None:
        names = np.concatenate([[name] * site.size for name, site in density.layout.items()])
        self._is_free, is_noise = names == "free_loadings", names == "noise_variances"
        self._to_log_sd = is_noise / (2 * is_noise.sum())
        self._origin = density.layout["noise_variances"].mean() / 2
        super().__init__(density)

    def inner(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, Pullback]:
        log_sds, count = u @ self._to_log_sd - self._origin, self._is_free.sum()
        units = np.exp(log_sds[:, None] * self._is_free)

        def pull(gradient: np.ndarray) -> np.ndarray:
            by_log_sd = (gradient * units * u) @ self._is_free - count
            return gradient * units + by_log_sd[:, None] * self._to_log_sd

        return u * units, count * log_sds, pull

    def _outer(self, inner: np.ndarray) -> np.ndarray:
        return inner / np.exp((inner @ self._to_log_sd - self._origin) * self._is_free)


def _prior_draws(
    static: Callable[[int, int], Arrays], is_volatile: bool, df: float | None, count: int, seed: int
) -> Arrays:
    draws = with_given_df(static(count, seed), df)
    if is_volatile:
        draws[WEIGHTS] = np.random.default_rng([seed, 1]).dirichlet(np.ones(3), (1, count))
    return draws
