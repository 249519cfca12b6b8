"""Maximum likelihood and the posterior of a factor model whose rows' scale persists.

Both start from the model without volatility, which has searched for the loadings' best mode.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import Bounds
from scipy.special import expit, log_expit, logit

from latentia.inference.chains import Run
from latentia.inference.density import Evaluated, SweptDensity, inside_only
from latentia.inference.factor import search
from latentia.inference.factor.bayes import LoadingTarget
from latentia.inference.factor.direct import Objective
from latentia.inference.factor.loadings_density import LoadingDensity, can_write
from latentia.inference.factor.point_estimate import PointEstimate
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rivals import Rival
from latentia.inference.hmc import HamiltonianSampler
from latentia.inference.recoded import Recoded
from latentia.inference.svi import compiled
from latentia.inference.whitening import Start
from latentia.linalg.arrays import Arrays
from latentia.linalg.minimize import GRADIENT_TOLERANCE, descend
from latentia.models.bound import BoundModel
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_sites import Pullback
from latentia.models.plain_priors import Gamma
from latentia.models.series.volatility import WEIGHTS, VolatileRows
from latentia.models.tails import PRIOR_RATE, PRIOR_SHAPE, PRIOR_SHIFT
from latentia.runtime import blas_threads_for

# The weights are c, (1 - c) r and (1 - c) (1 - r), for "sticks" c and r. These are tried as starts.
_FIRST_BASELINES, _FIRST_SHARES = (0.01, 0.05, 0.2, 0.7), (0.02, 0.08, 0.25, 0.7)
_LEAST_BASELINE = 1e-6
_DF_PRIOR = Gamma(PRIOR_SHAPE, PRIOR_RATE)
_OFFSETS = np.log([2.0, 1.0])  # of NumPyro's unconstrained simplex


def maximum_likelihood(
    problem: FactorProblem, values: np.ndarray, plan: search.Plan
) -> PointEstimate:
    """For the periods `values` (n, p), which are the problem's rows and any empty ones."""
    data, structure = problem.data, problem.structure
    assert not isinstance(structure, Paths)
    rows = VolatileRows.of((values - data.center) / data.scale, data.tail_df)
    static = Objective(data.likelihood, structure, structure.noise.floor(plan.floor))
    first = search.maximise(data, structure, plan).estimate

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        """The point ends with log c and r."""
        at, sticks = static.unpack(point[:-2]), np.array([np.exp(point[-2]), point[-1]])
        found = rows._replace(weights=_weights(sticks)).slopes(at)
        by_static = static.chained(point[:-2], at, found.by_estimate)
        by_sticks = -2 / data.n * _by_sticks(sticks, found.by_weights) * [sticks[0], 1]
        return -2 / data.n * found.log_likelihood, np.append(by_static, by_sticks)

    lowest = [np.log(_LEAST_BASELINE), 0]
    bounds = Bounds(np.append(static.bounds.lb, lowest), np.append(static.bounds.ub, [0, 1]))
    with blas_threads_for(data.p):
        baseline, share = _first_sticks(rows, first)
        start = np.append(static.pack(first), [np.log(baseline), share])
        point, value, converged = descend(
            objective, start, bounds, plan.max_iter, GRADIENT_TOLERANCE / 20
        )
    # With no shock the scale stays at 1, whatever its memory.
    at, baseline = static.unpack(point[:-2]), np.exp(point[-2]) if point[-1] else 1.0
    draw = {
        "loadings": at.loadings * data.scale[:, None],
        "noise_variances": at.noise * data.scale**2,
        "mean": data.center + at.mean * data.scale,
        WEIGHTS: _weights(np.array([baseline, point[-1]])),
    } | ({"tail_df": at.tail_df.reshape(())} if at.tail_df.size else {})
    return PointEstimate(
        parameters={name: own[None, None] for name, own in draw.items()},
        converged=bool(converged),
        n_parameters=structure.n_parameters + len(at.tail_df) + 2,
        floor=plan.floor,
        heywood=np.flatnonzero(search.on_boundary(at, plan.floor)).tolist(),
        log_likelihood=float(-data.n / 2 * value + data.log_jacobian),
    )


class VolatileTarget(LoadingTarget):
    """A `Target` whose weights are uniform on their simplex. Its own sampler is Hamiltonian."""

    sweep = "hmc"

    def __init__(self, problem: FactorProblem, values: np.ndarray) -> None:
        super().__init__(problem)
        self._periods = VolatileRows.of((values - self.data.center) / self.scale, self.data.tail_df)
        self.described[WEIGHTS] = "Dirichlet(1, 1, 1)"

    def obstacle(self) -> None:
        return None

    def suits_sweeps(self) -> bool:
        return self._anchors is not None or not self.structure.factors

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

    def minibatches(self, size: int | None) -> None:
        if size is not None:
            raise ValueError(
                "batch_size does not go with volatility=True, where each row's scale depends on "
                "all the rows before it. Leave it out."
            )

    @property
    def prior_draws(self) -> Callable[[int, int], Arrays]:
        return partial(_prior_draws, super().prior_draws)

    def reported(self, drawn: Arrays, n_started: int) -> tuple[Arrays, list[Rival]]:
        parameters, rivals = super().reported(drawn, n_started)
        return parameters | {WEIGHTS: drawn[WEIGHTS]}, rivals

    def _start(self, at: Estimate) -> Start:
        start = super()._start(at)
        return start._replace(values=start.values | {WEIGHTS: self._first_weights})

    @cached_property
    def _first_weights(self) -> np.ndarray:
        return _weights(_first_sticks(self._periods, self._near_mode))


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
            by_sticks = _by_sticks(sticks, found.by_weights) * sticks * (1 - sticks)
            slopes[k] = np.hstack(
                [
                    (by_loadings * loadings[k])[self._diagonal] + self._powers,
                    by_loadings[self._free],
                    by.mean + priors.mean.slope(mean[k]),
                    (by.noise + priors.noise_variances.slope(noise[k])) * noise[k] + 1,
                    (by.tail_df + _DF_PRIOR.slope(excess)) * excess + 1,
                    by_sticks + 1 - [3, 2] * sticks,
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
        parameters[WEIGHTS] = _weights(expit(logits))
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


def _weights(sticks: np.ndarray) -> np.ndarray:
    """(..., 3), from c and r (..., 2)."""
    baseline, share = sticks.T
    return np.array([baseline, (1 - baseline) * share, (1 - baseline) * (1 - share)]).T


def _by_sticks(sticks: np.ndarray, by_weights: np.ndarray) -> np.ndarray:
    baseline, share = sticks
    return np.array([[1, -share, share - 1], [0, 1 - baseline, baseline - 1]]) @ by_weights


def _first_sticks(rows: VolatileRows, at: Estimate) -> np.ndarray:
    tried = np.array(list(product(_FIRST_BASELINES, _FIRST_SHARES)))
    heights = [rows._replace(weights=own).log_likelihood(at) for own in _weights(tried)]
    return tried[np.argmax(heights)]


def _prior_draws(static: Callable[[int, int], Arrays], n_draws: int, seed: int) -> Arrays:
    weights = np.random.default_rng([seed, 1]).dirichlet(np.ones(3), (1, n_draws))
    return static(n_draws, seed) | {WEIGHTS: weights}
