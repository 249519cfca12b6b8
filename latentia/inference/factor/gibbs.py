"""Run the Gibbs sampler: set up its constants, feed it variates, and choose how much to thin."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from latentia.inference.chains import (
    Arrays,
    Chain,
    Draws,
    bartlett_factors,
    collect,
    describe_run,
    require_finite,
)
from latentia.inference.convergence import rhat_and_ess
from latentia.inference.factor.alignment import uncorrelated_loadings
from latentia.inference.factor.structure import Estimate, Structure
from latentia.inference.factor.sweep import Constants, Kind, State, run_sweeps
from latentia.models.distributions import PooledLoadings
from latentia.models.factor_priors import ResolvedPriors, is_rotation_invariant
from latentia.models.gaussian import stable_conditioning
from latentia.models.likelihood import Sufficient
from latentia.models.priors import describe_prior
from latentia.runtime import double_precision

DEFAULT_WARMUP = 250
_MOST_SWEEPS_A_CALL = 125
_MOST_COLLAPSED_STEPS = 6
_MOST_THINNING = 25
# Autocorrelation times, in draws: past the first, sample again with thinning aimed at the second.
_LONGEST_TIME, _AIMED_TIME = 4.0, 2.5
_WATCHED_COLUMNS = 32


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
    most = thin or sampler.most_thinning
    thin = thin or 1
    parameters = collect(chains, num_samples, discard=num_warmup, thin=thin, progress=progress)
    while thin < most and (time := _autocorrelation_time(parameters)) > _LONGEST_TIME:
        # The draws so far become warm-up, which a chain that mixes slowly needs more of anyway.
        num_warmup += thin * num_samples
        thin = min(most, int(np.ceil(thin * time / _AIMED_TIME)))
        parameters.clear()
        parameters = collect(chains, num_samples, thin=thin, progress=progress)
    stats = {"acceptance_rate": parameters.pop("acceptance_rate")}
    require_finite(
        parameters, "A noise variance probably ran to zero; look for columns that others determine."
    )
    how = describe_run("Gibbs", len(starts), num_warmup, num_samples)
    return Draws(parameters, stats, how + (f", one every {thin} sweeps" if thin > 1 else ""))


def _autocorrelation_time(draws: Arrays) -> float:
    """Draws for each independent one, at worst, among some quantities that need no alignment."""
    some = slice(None, None, -(-draws["mean"].shape[-1] // _WATCHED_COLUMNS))
    loadings = uncorrelated_loadings({**draws, "loadings": draws["loadings"][:, :, some]})
    covariances = np.einsum("cdpq,cdpq->cdp", loadings[:, :, 1:], loadings[:, :, :-1])
    watched = [draws["noise_variances"][..., some], covariances[..., : loadings.size]]
    _, ess = rhat_and_ess(np.concatenate(watched, axis=-1))
    return float(draws["mean"][..., 0].size / ess.min())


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
        self.chances, steps = _collapsed_schedule(centre)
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
                collapsed_steps=np.int64(steps),
            )
        )
        numbers = (self.rows + p) * (q + 3) + self.missing_cells
        self.sweeps = int(np.clip(2**19 // numbers, 1, _MOST_SWEEPS_A_CALL))
        self.most_thinning = int(np.clip(2e7 // (self.rows * p * (q + 1)), 2, _MOST_THINNING))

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
            "noise_gamma": rng.standard_gamma(self.noise_shape, noise),
            "noise_slack": rng.standard_exponential(noise),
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


def _collapsed_schedule(centre: Estimate) -> tuple[np.ndarray, int]:
    """How likely each column is to get a collapsed update, and how many there are in a sweep."""
    loadings = centre.loadings @ centre.root
    gain, _, _ = stable_conditioning(loadings, 1 / centre.noise)
    # A column's share in its own fitted value. Near 1, z and its noise pin each other down.
    leverage = (gain * loadings).sum(axis=1).clip(0, 0.8)
    chances = (1 - leverage) ** -3
    return chances / chances.sum(), min(int((leverage > 0.5).sum()), _MOST_COLLAPSED_STEPS)
