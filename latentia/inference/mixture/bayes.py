"""A mixture's posterior by any engine: its units, its priors, its starts, and relabelled draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from latentia.data.table import Table
from latentia.inference.chains import Arrays, Draws
from latentia.inference.mixture.gibbs import ConjugatePrior, run_gibbs
from latentia.inference.mixture.problem import Problem, prepare
from latentia.inference.mixture.relabel import relabel
from latentia.inference.mixture.search import search
from latentia.inference.nuts import run_nuts
from latentia.inference.svi import Approximation, Minibatches, ScaledLikelihood, run_svi
from latentia.inference.whitening import Start, prior_parameters
from latentia.models.bound import BoundModel
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.model import mixture_model
from latentia.models.mixture.priors import MixturePriors, ResolvedPriors, Scales
from latentia.runtime import double_precision

# An optimum within this of the best log-likelihood may hold real mass, so a chain starts there.
_RIVAL_GAP = 5.0
_START_SPREAD = 2.0  # in standard errors
_NARROWEST_START = 1e-3
_ROUNDING = 1e-9
_VARIANCE_WITHOUT_CLUSTERS = 0.01  # of the columns', if every cluster collapsed
_ROWS_FOR_COORDINATES, _ROWS_FOR_COORDINATES_PER_CLUSTER = 5_000, 200


@dataclass(frozen=True, eq=False)
class Bayes:
    """`modes` are about the problem's origin; NumPyro sees (x - center) / unit."""

    table: Table
    problem: Problem
    modes: Clusters
    priors: ResolvedPriors
    center: np.ndarray
    unit: float

    @classmethod
    def of(
        cls, table: Table, n_clusters: int, shared_variance: bool, priors: MixturePriors, seed: int
    ) -> "Bayes":
        problem = prepare(table, n_clusters, shared_variance, seed)
        scales = Scales.of(problem.sample.values)
        clusters, heights = search(problem, np.random.default_rng(seed))
        modes = clusters.take(heights >= heights[0] - _RIVAL_GAP)
        within = float(modes.pooled_variance[0])
        if (modes.variances[0] <= 2 * problem.floor).all():
            within = _VARIANCE_WITHOUT_CLUSTERS * scales.within
        if heights[0] == -np.inf:
            modes = modes._replace(variances=np.maximum(modes.variances, _NARROWEST_START * within))
        weights = modes.weights + 1 / len(table)
        modes = modes._replace(weights=weights / weights.sum(axis=-1, keepdims=True))

        center, unit = np.zeros_like(scales.center), 1.0
        if priors.units == "relative":
            center, unit = problem.origin + scales.center, scales.common_sd
        offset = (problem.origin - center) + scales.center
        offset[np.abs(offset) < _ROUNDING * unit] = 0  # or the printed prior shows the rounding
        seen = Scales(offset / unit, scales.sds / unit, within / unit**2)
        with double_precision():
            resolved = priors._resolve(seen, n_clusters)
        return cls(table, problem, modes, resolved, center, unit)

    def conjugate_prior(self) -> ConjugatePrior:
        means, variances = self.priors.means, self.priors.variances
        return ConjugatePrior(
            self.priors.weights,
            self._offset + self.unit * np.asarray(means.loc, float),
            self.unit * np.asarray(means.scale, float),
            np.asarray(variances.concentration, float).item(),
            self.unit**2 * np.asarray(variances.rate, float).item(),
        )

    def gibbs(self, num_chains: int, seed: int, **options: Any) -> Draws:
        rng, origin = np.random.default_rng([seed, 1]), self.problem.origin
        starts = self._chain_modes(num_chains)
        errors = np.sqrt(starts.variances / (starts.weights * len(self.table)))[..., None]
        starts = starts.shifted(_START_SPREAD * errors * rng.standard_normal(starts.means.shape))
        rows = self.table.values - origin if origin.any() else self.table.values
        shared = self.problem.shared_variance
        draws, how = run_gibbs(rows, starts, self.conjugate_prior(), shared, rng, **options)
        return Draws(self._aligned(draws), {}, how)

    def nuts(self, num_chains: int, seed: int, **options: Any) -> Draws:
        modes = self._chain_modes(num_chains)
        rivals = range(num_chains if len(self.modes.weights) > 1 else 0)
        draws = run_nuts(
            self._model(self.table),
            self._start(),
            num_chains=num_chains,
            seed=seed,
            chain_starts=[self._sites(modes.take(chain)) for chain in rivals],
            **options,
        )
        return self._from_model(draws)

    def svi(self, batch_size: int | None, seed: int, **options: Any) -> Approximation:
        model, minibatches, n = self._model(self.table), None, len(self.table)
        if batch_size is not None and batch_size < n:
            minibatches = Minibatches(model, batch_size)
            size = _ROWS_FOR_COORDINATES_PER_CLUSTER / self.modes.weights[0].min()
            some = self.table.sample(int(max(size, _ROWS_FOR_COORDINATES)), seed)
            model = replace(self._model(some), function=_weighted_model)
            model = model.with_arguments(weight=np.float64(n / len(some)))
        found = run_svi(model, self._start(), seed=seed, minibatches=minibatches, **options)
        return found._replace(draws=self._from_model(found.draws))

    @double_precision()
    def prior_draws(self, n_draws: int, seed: int) -> Arrays:
        drawn = prior_parameters(self._model(self.table.take(slice(1))), n_draws, seed)
        return self._unscaled(drawn).shifted(self.problem.origin)._asdict()

    @cached_property
    def _offset(self) -> np.ndarray:
        return self.center - self.problem.origin

    def _chain_modes(self, num_chains: int) -> Clusters:
        return self.modes.take(np.arange(num_chains) % len(self.modes.weights))

    def _model(self, table: Table) -> BoundModel:
        options = {
            "n_clusters": self.problem.n_clusters,
            "shared_variance": self.problem.shared_variance,
            "gaps": self.table.has_gaps,
        }
        arguments = {"x": (table.values - self.center) / self.unit, "priors": self.priors}
        return BoundModel(mixture_model, tuple(options.items()), arguments)

    def _sites(self, mode: Clusters) -> Arrays:
        variances = mode.variances[: 1 if self.problem.shared_variance else None] / self.unit**2
        sites = {"means": (mode.means - self._offset) / self.unit}
        if self.problem.n_clusters > 1:
            sites["weights"] = mode.weights
        if self.priors.sds is None:
            return {**sites, "variances": variances}
        return {**sites, "variances_sqrt": np.sqrt(variances)}

    def _start(self) -> Start:
        """At the best mode, with each site's standard error times sqrt(n) as its size."""
        best = self.modes.take(0)
        shares = np.ones(1) if self.problem.shared_variance else best.weights
        spread = np.sqrt(2 / (shares * best.means.shape[1]))
        sizes = {"weights": best.weights[:-1] ** -0.5, "variances": spread}
        sizes["variances_sqrt"] = spread / 2
        if self.priors.means.support in (constraints.real, constraints.real_vector):
            sizes["means"] = np.sqrt(best.variances / best.weights)[:, None] / self.unit
        return Start(self._sites(best), len(self.table), sizes)

    def _unscaled(self, sites: Arrays) -> Clusters:
        means = self._offset + self.unit * sites["means"]
        return Clusters(sites["weights"], means, self.unit**2 * sites["variances"])

    def _from_model(self, draws: Draws) -> Draws:
        return draws._replace(parameters=self._aligned(self._unscaled(draws.parameters)))

    def _aligned(self, draws: Clusters) -> Arrays:
        aligned = relabel(draws, self.problem.sample.values, self.modes.take(0))
        return aligned.shifted(self.problem.origin)._asdict()


def _weighted_model(weight: Any, **arguments: Any) -> dict[str, Any]:
    """Some rows standing for all, which is enough to set the guide's coordinates."""
    return ScaledLikelihood(mixture_model, weight)(**arguments)
