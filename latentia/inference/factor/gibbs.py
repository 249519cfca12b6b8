"""Run the Gibbs sampler: set up its constants, feed it variates, and choose how much to thin."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from latentia.inference.chains import Arrays, Chain, Draws, collect, describe_run, require_finite
from latentia.inference.convergence import rhat_and_ess
from latentia.inference.factor.alignment import uncorrelated_loadings
from latentia.inference.factor.structure import Estimate, Structure
from latentia.inference.factor.sweep import Constants, Kind, State, run_sweeps
from latentia.linalg.wishart import bartlett_factors
from latentia.models.factor.distributions import PooledLoadings
from latentia.models.factor.likelihood import Sufficient
from latentia.models.factor.priors import ResolvedPriors, is_rotation_invariant
from latentia.models.gaussian import stable_conditioning
from latentia.models.priors import describe_prior
from latentia.runtime import double_precision

DEFAULT_WARMUP = 250
_MOST_SWEEPS_A_CALL = 125
_MOST_COLLAPSED_STEPS = 6
_MOST_THINNING = 25
# Autocorrelation times, in draws. Thinning aims at the first if a sweep costs less than aligning
# and checking a draw, and otherwise at the second. Past the third, the chains are run again.
_AIMED_TIME_IF_CHEAP, _AIMED_TIME, _LONGEST_TIME = 1.25, 3.0, 4.5
_CHEAP_SWEEP = 20_000  # multiplications
_FEWEST_SWEEPS_TO_JUDGE = 100
_WATCHED_COLUMNS = 32
_MOST_RELAXATION = 0.95
# The share of sweeps without over-relaxation, which far from the posterior can stall a chain.
_PLAIN_SWEEPS = 0.05


def obstacle(priors: ResolvedPriors, structure: Structure, n: int) -> str | None:
    """Why Gibbs cannot sample this model, or None if it can."""
    for name in ("loadings", "cross_loadings", "mean"):
        prior = getattr(priors, name)
        if prior is not None and type(prior) not in (dist.Normal, PooledLoadings):
            return f"a normal prior on {name}, not {describe_prior(prior)}"
    if isinstance(priors.factor_correlations, dist.Distribution):
        return "an LKJ prior on factor_correlations"
    if structure.pattern is not None and n <= structure.q:
        return "more rows than factors"
    return None


def suits(priors: ResolvedPriors) -> bool:
    """Whether the noise prior is one under which the sweep's proposals are mostly accepted."""
    prior = priors.noise_variances if priors.noise_sds is None else priors.noise_sds
    if isinstance(prior, dist.Gamma):
        return bool(np.max(prior.concentration) <= 5)
    mild = dist.Exponential | dist.HalfNormal | dist.HalfCauchy
    return isinstance(prior, mild) or has_conjugate_noise(priors)


def has_conjugate_noise(priors: ResolvedPriors) -> bool:
    return type(priors.noise_variances) is dist.InverseGamma


@double_precision()
def run_gibbs(
    data: Sufficient,
    structure: Structure,
    priors: ResolvedPriors,
    centre: Estimate,
    starts: Sequence[Estimate],
    *,
    num_samples: int,
    num_warmup: int | None,
    thin: int | None,
    seed: int,
    progress: bool,
) -> Draws:
    """`centre` is a rough optimum, used only to tune. All arguments share the priors' units."""
    sampler = _Sampler(data, structure, priors, centre)
    generators = np.random.default_rng(seed).spawn(len(starts))
    chains = [sampler.chain(start, rng) for start, rng in zip(starts, generators)]
    num_warmup = DEFAULT_WARMUP if num_warmup is None else num_warmup
    most, discard, judged = thin or sampler.most_thinning, num_warmup, 4 * num_warmup // 5
    if thin is None and judged >= _FEWEST_SWEEPS_TO_JUDGE:
        early = collect(chains, judged, discard=discard - judged, keep=_watched, progress=progress)
        thin, discard = (
            min(most, int(np.ceil(_autocorrelation_time(early) / sampler.aimed_time))),
            0,
        )
    thin = thin or 1
    parameters = collect(chains, num_samples, discard=discard, thin=thin, progress=progress)
    while thin < most and (time := _autocorrelation_time(_watched(parameters))) > _LONGEST_TIME:
        # The draws so far become warm-up, which a chain that mixes slowly needs more of anyway.
        num_warmup += thin * num_samples
        thin = min(most, int(np.ceil(thin * time / sampler.aimed_time)))
        parameters.clear()
        parameters = collect(chains, num_samples, thin=thin, progress=progress)
    stats = {"acceptance_rate": parameters.pop("acceptance_rate")}
    require_finite(
        parameters, "A noise variance probably ran to zero; look for columns that others determine."
    )
    how = describe_run("Gibbs", len(starts), num_warmup, num_samples)
    return Draws(parameters, stats, how + (f", one every {thin} sweeps" if thin > 1 else ""))


def _watched(draws: Arrays) -> Arrays:
    """Some noise variances and covariances, which need no alignment."""
    some = slice(None, None, -(-draws["mean"].shape[-1] // _WATCHED_COLUMNS))
    loadings = uncorrelated_loadings({**draws, "loadings": draws["loadings"][..., some, :]})
    covariances = np.einsum("...pq,...pq->...p", loadings[..., 1:, :], loadings[..., :-1, :])
    if not loadings.shape[-1]:
        covariances = covariances[..., :0]
    return {"values": np.concatenate([draws["noise_variances"][..., some], covariances], axis=-1)}


def _autocorrelation_time(watched: Arrays) -> float:
    """Draws for each independent one, at worst; 1 if there are too few to tell."""
    _, ess = rhat_and_ess(watched["values"])
    return float(np.nan_to_num(watched["values"][..., 0].size / ess.min(), nan=1))


class _Sampler:
    def __init__(
        self, data: Sufficient, structure: Structure, priors: ResolvedPriors, centre: Estimate
    ) -> None:
        p, q = self.p, self.q = centre.loadings.shape
        self.incomplete = 0 if data.gaps is None else len(data.gaps.values)
        self.rows, self.n = len(data.rows) + self.incomplete, data.n_complete + self.incomplete
        missing = (
            None if data.gaps is None else (data.gaps.observed[data.gaps.pattern] == 0).nonzero()
        )
        self.missing_cells = 0 if missing is None else len(missing[0])
        correlated, conjugate = structure.pattern is not None, has_conjugate_noise(priors)
        loadings = "entrywise"
        if not correlated and is_rotation_invariant(priors.loadings) and q:
            loadings = "pooled" if isinstance(priors.loadings, PooledLoadings) else "isotropic"
        self.kind = Kind(loadings, correlated, structure.shared_noise, conjugate)
        self.pool_df = priors.loadings.df if loadings == "pooled" else 0
        move_df = {"pooled": self.n + self.pool_df, "isotropic": self.n - p}
        self.move_df = move_df.get(loadings, self.n if correlated else 0)

        noise_prior = priors.noise_variances
        cells = self.n * p if structure.shared_noise else np.full(p, self.n)
        self.noise_shape = cells / 2 + (np.asarray(noise_prior.concentration) if conjugate else 0)
        leverage = _leverage(centre)
        self.chances, steps = _collapsed_schedule(leverage, self.n)
        self.collapses = q > 0 and not structure.shared_noise
        uncorrelated = centre.loadings @ centre.root
        loading_mean, loading_precision, free = _loading_prior(priors, structure, p)
        self.constants = jax.device_put(
            Constants(
                data,
                np.float64(self.n),
                missing,
                loading_mean,
                loading_precision,
                free,
                mean_loc=np.ones(p) * np.asarray(priors.mean.loc),
                mean_variance=np.ones(p) * np.asarray(priors.mean.scale, float) ** 2,
                noise_priors=(noise_prior, priors.noise_sds),
                noise_rate=np.asarray(noise_prior.rate if conjugate else 0, float),
                concentration=np.float64(priors.factor_correlations or 1),
                variances=(uncorrelated**2).sum(axis=1) + centre.noise,
                noise_shape=self.noise_shape,
                collapsed_steps=np.int64(steps),
                relaxation=_relaxation(leverage),
            )
        )
        numbers = (self.rows + p) * (q + 3) + self.missing_cells
        self.sweeps = int(np.clip(2**19 // numbers, 1, _MOST_SWEEPS_A_CALL))
        work = self.rows * p * (q + 1)
        self.most_thinning = int(np.clip(2e7 // work, 2, _MOST_THINNING))
        self.aimed_time = _AIMED_TIME_IF_CHEAP if work < _CHEAP_SWEEP else _AIMED_TIME

    def chain(self, start: Estimate, rng: np.random.Generator) -> Chain:
        state = State(start.mean, start.loadings, start.noise, start.root @ start.root.T)
        while True:
            states, accepted = jax.device_get(
                run_sweeps(self.kind, self.constants, state, self._variates(rng))
            )
            state = State(*(values[-1] for values in states))
            block = {
                "mean": states.mean,
                "loadings": states.loadings,
                "noise_variances": states.noise,
            }
            if self.kind.correlated:
                block["factor_correlations"] = states.correlations
            yield {**block, "acceptance_rate": accepted}

    def _variates(self, rng: np.random.Generator) -> dict[str, Any]:
        """Drawn by NumPy: JAX's own generators would take ten times as long to compile."""
        count, p, q = self.sweeps, self.p, self.q
        noise = (count, *np.shape(self.noise_shape))
        # A slack is minus the log of a uniform: the loss in log density that a proposal survives.
        variates = {
            "mean": rng.standard_normal((count, p + q)),
            "scores": rng.standard_normal((count, self.rows, q)),
            "hidden": bartlett_factors(rng, self.n - self.rows, q, count),
            "loadings": rng.standard_normal((count, p, q)),
            "noise": rng.standard_normal(noise),
            "noise_slack": rng.standard_exponential(noise),
            "relax": rng.random(count) > _PLAIN_SWEEPS,
        }
        if self.pool_df:
            variates["pool"] = bartlett_factors(rng, self.pool_df + p, q, count)
        if self.move_df >= q > 0:
            factors = bartlett_factors(rng, self.move_df, q, count)
            if self.kind.correlated:  # reversed, so that its inverse transpose is lower triangular
                factors = factors[:, ::-1, ::-1].mT
            variates["move"] = np.linalg.inv(factors)
            variates["move_slack"] = rng.standard_exponential(count)
        if self.collapses:
            steps = (count, _MOST_COLLAPSED_STEPS)
            variates["column"] = rng.choice(p, steps, p=self.chances)
            variates["column_gamma"] = rng.standard_gamma(self.n / 2, steps)
            variates["column_normals"] = rng.standard_normal((*steps, q))
            variates["column_slack"] = rng.standard_exponential(steps)
        if self.incomplete:
            variates["gap_scores"] = rng.standard_normal((count, self.incomplete, q))
            variates["gap_cells"] = rng.standard_normal((count, self.missing_cells))
        return variates


def _loading_prior(priors: ResolvedPriors, structure: Structure, p: int) -> list[np.ndarray]:
    """Each loading's prior mean and precision, and whether it is free."""

    def moments(prior: Any) -> np.ndarray:
        pooled = isinstance(prior, PooledLoadings)
        scale = np.asarray(prior.scale, float)
        parts = (0.0, scale.reshape(-1, 1) ** -2, 1.0) if pooled else (prior.loc, scale**-2, 1.0)
        return np.array([np.broadcast_to(np.asarray(part), (p, structure.q)) for part in parts])

    found = moments(priors.loadings)
    if structure.pattern is None:
        return list(found)
    if priors.cross_loadings is not None:
        return list(np.where(structure.pattern, found, moments(priors.cross_loadings)))
    return [found[0] * structure.pattern, found[1], structure.pattern * 1.0]


def _leverage(centre: Estimate) -> np.ndarray:
    """Each column's share in its own fitted value. Near 1, z and its noise pin each other down."""
    loadings = centre.loadings @ centre.root
    gain, _, _ = stable_conditioning(loadings, 1 / centre.noise)
    return (gain * loadings).sum(axis=1).clip(0, 0.8)


def _collapsed_schedule(leverage: np.ndarray, n: float) -> tuple[np.ndarray, int]:
    """How likely each column is to get a collapsed update, and how many there are in a sweep."""
    chances = (1 - leverage) ** -3
    # With few rows, a column's leverage ranges well above its estimate.
    high = leverage > 0.5 - min(0.2, 2 / np.sqrt(n))
    return chances / chances.sum(), min(int(high.sum()), _MOST_COLLAPSED_STEPS)


def _relaxation(leverage: np.ndarray) -> np.ndarray:
    """Cancels plain Gibbs's autocorrelation: about h in loadings, and 1 - (1 - h)^2 in noise."""
    fresh = (1 - leverage) ** np.array([[1], [2]])
    return np.maximum(1 - 1 / fresh, -_MOST_RELAXATION)
