"""A mixture's posterior by any engine: its units, its priors, its starts, and relabelled draws.

Gibbs needs neither JAX nor NumPyro, so whatever does is imported where it is used.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from latentia.data.table import Table
from latentia.inference.chains import Draws, Run
from latentia.inference.mixture.gibbs import ConjugatePrior, GibbsSampler, sweeps_from
from latentia.inference.mixture.over_counts import CountSampler
from latentia.inference.mixture.problem import Problem, prepare
from latentia.inference.mixture.relabel import relabel, relabel_by_count, rotated
from latentia.inference.mixture.rivals import Modes, Rival, find_modes
from latentia.inference.mixture.telescoping import COUNTS, resized
from latentia.inference.run_length import run_chains
from latentia.linalg.arrays import Arrays
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.covariance import Covariance
from latentia.models.mixture.priors import MixturePriors, Scales, for_columns
from latentia.models.mixture.resolved import ResolvedPriors
from latentia.models.mixture.shapes import clusters_from, named, rescaled
from latentia.models.plain_priors import Normal, plain
from latentia.runtime import single_threaded_blas

if TYPE_CHECKING:
    from latentia.inference.mixture.definition import Definition
    from latentia.inference.svi import Approximation
    from latentia.inference.whitening import Start

_START_SPREAD = 2.0  # in standard errors


class Relabelled(NamedTuple):
    draws: Draws  # relabelled, in the data's units
    rivals: list[Rival]  # the modes of comparable mass, if the draws do not move between them


@dataclass(frozen=True, eq=False)
class Bayes:
    """Clusters are in the problem's units; NumPyro sees (x - center) / unit."""

    table: Table
    problem: Problem
    scales: Scales  # as NumPyro sees them
    priors: ResolvedPriors
    center: np.ndarray
    unit: np.ndarray  # (d,), or (1,) for spheres
    seed: int

    @classmethod
    def of(
        cls, table: Table, n_clusters: int, covariance: Covariance, priors: MixturePriors, seed: int
    ) -> "Bayes":
        priors = for_columns(priors, table.columns)
        problem = prepare(table, n_clusters, covariance, seed)
        values = problem.sample.values
        scales = Scales.of(values, problem.sample.weights).with_steps(values)
        scales = scales.rescaled(problem.origin, problem.scale)
        center, unit = np.zeros_like(scales.center), np.ones(1)
        if priors.units == "relative":
            center = scales.center
            unit = scales.sds if covariance.unit_free else np.array([scales.common_sd])
        seen = scales.rescaled(-center / unit, 1 / unit)
        resolved = ResolvedPriors.of(priors, seen, n_clusters, covariance)
        return cls(table, problem, seen, resolved, center, unit, seed)

    @cached_property
    def conjugate(self) -> ConjugatePrior:
        """The prior, with the default in place of any part that is not conjugate."""
        rest = self.priors.conjugate(self._form, self.scales, self._offset, self._ratio)
        return ConjugatePrior(self.priors.weights, rest)

    @cached_property
    def modes(self) -> Modes:
        rng = np.random.default_rng([self.seed, 2])
        with single_threaded_blas():
            return find_modes(self.problem, self.conjugate, self._log_correction, rng)

    def gibbs(self, run: Run) -> Relabelled:
        rng = np.random.default_rng([run.seed, 1])
        if run.resume is None:
            starts = self._starts(run.num_chains)
            # A drawn mean errs along its cluster's axes. Across thin ones a chain would be lost.
            drawn = next(sweeps_from(self._shifted(), starts, self.conjugate, self._form, rng))
            starts = starts.shifted(_START_SPREAD * (drawn.means - starts.means))
        else:
            starts = Clusters(*(run.resume[name] for name in Clusters._fields))
        draws = run_chains(
            GibbsSampler(self._shifted(), starts, self.conjugate, self._form, rng, run.progress),
            run,
        )
        return self._relabelled(Clusters(**draws.parameters), draws, run.num_chains)

    def over_counts(self, counts: range, run: Run, earlier: Arrays | None = None) -> Relabelled:
        """With any number of components in `counts`, after the `earlier` draws, if there are any.

        The problem's own count is their largest. Draws with as many clusters are relabelled alike.
        """
        sampler = CountSampler(self._shifted(), self.problem, self.conjugate, counts, run)
        draws = run_chains(sampler, run)
        parts = [draws.parameters]
        if earlier is not None:
            numbers = {name: earlier[name] for name in COUNTS}
            parts.insert(0, self._in_own_units(earlier)._asdict() | numbers)
        width = max(part["n_components"].max(initial=1) for part in parts)
        parts = [resized(part, width) for part in parts]
        found = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
        numbers = {name: found.pop(name) for name in COUNTS}
        clusters = Clusters(**found)
        relabel_by_count(clusters, numbers["n_clusters"], self.problem.sample.values, self._form)
        parameters = self.problem.in_data_units(clusters) | numbers
        return Relabelled(draws._replace(parameters=parameters), [])

    def nuts(self, run: Run, target_accept: float | None) -> Relabelled:
        from latentia.inference.nuts import run_nuts

        modes = self._starts(run.num_chains)
        starts = [self._start(modes.take(chain)) for chain in range(run.num_chains)]
        draws = run_nuts(
            self._near_mode.model(self.table),
            starts[0],
            target_accept=target_accept,
            chain_starts=[start.values for start in starts if len(self.modes) > 1],
            **run._asdict(),
        )
        return self._relabelled(self._unscaled(draws.parameters), draws, run.num_chains)

    def svi(self, batch_size: int | None, **options: Any) -> tuple[Relabelled, "Approximation"]:
        from latentia.inference.svi import compiled, run_svi

        best, definition = self._starts(1).take(0), self._near_mode
        model, start = definition.model(self.table), self._start(best)
        found = run_svi(
            partial(compiled, model, start.values),
            start,
            seed=self.seed,
            minibatches=definition.minibatches(
                model, self.table, batch_size, best.weights, self.seed
            ),
            **options,
        )
        return self._relabelled(self._unscaled(found.draws.parameters), found.draws, 1), found

    def adopted(self, draws: Draws, n_started: int = 0) -> Relabelled:
        """Of a run made elsewhere, or of several end to end, in the data's units."""
        return self._relabelled(self._in_own_units(draws.parameters), draws, n_started)

    @property
    def prior_draws(self) -> Callable[[int, int], Arrays]:
        """From a number of draws and a seed. It keeps no row of the table alive."""
        return partial(_prior_draws, self._defined_by)

    @property
    def _form(self) -> Covariance:
        return self.problem.covariance

    @cached_property
    def _offset(self) -> np.ndarray:
        """The problem's rows are this plus `_ratio` times NumPyro's."""
        return (self.center - self.problem.origin) / self.problem.scale

    @cached_property
    def _ratio(self) -> np.ndarray:
        return self.unit / self.problem.scale

    @property
    def _defined_by(self) -> tuple[Any, ...]:
        """The fields of a `Definition`."""
        return self.priors, self.problem.n_clusters, self._form, self.center, self.unit

    @cached_property
    def _near_mode(self) -> "Definition":
        from latentia.inference.mixture.definition import Definition

        return Definition(*self._defined_by).near(self._sites(self._starts(1).take(0)))

    def _start(self, mode: Clusters) -> "Start":
        errors = self._mean_errors(mode) / self._ratio
        return self._near_mode.start(self._sites(mode), errors, self.table.n_obs)

    def _sites(self, mode: Clusters) -> Arrays:
        return rescaled(named(self._form, mode), -self._offset / self._ratio, 1 / self._ratio)

    def _log_correction(self, mode: Clusters) -> float:
        """The stated prior on means over the normal that stands in for it."""
        if isinstance(plain(self.priors.means), Normal):
            return 0.0
        from latentia.inference.mixture.definition import log_prior

        means = (mode.means - self._offset) / self._ratio
        center, spread = self.priors.normal_means(self.scales, self._form)
        return log_prior(self.priors.means, means) + np.sum(((means - center) / spread) ** 2) / 2

    def _shifted(self) -> Table:
        return replace(self.table, values=self.problem.passes.units(self.table.values))

    def _starts(self, num_chains: int) -> Clusters:
        """The modes in turn, with at least a row's weight in each cluster."""
        modes = self.modes.clusters.take(np.arange(num_chains) % len(self.modes))
        return modes.weighted(np.maximum(modes.weights, 1 / self.table.n_obs))

    def _in_own_units(self, parameters: Arrays) -> Clusters:
        origin, scale = self.problem.origin, self.problem.scale
        return clusters_from(self._form, rescaled(parameters, -origin / scale, 1 / scale))

    def _mean_errors(self, clusters: Clusters) -> np.ndarray:
        """(..., k, d or 1), times sqrt(n)."""
        return np.sqrt(self._form.diagonal(clusters.variances) / clusters.weights[..., None])

    def _unscaled(self, sites: Arrays) -> Clusters:
        return clusters_from(self._form, rescaled(sites, self._offset, self._ratio))

    def _relabelled(self, clusters: Clusters, draws: Draws, n_started: int) -> Relabelled:
        """`draws`, whose parameters are `clusters`. `n_started` chains began in the modes."""

        def sweeps(starts: Clusters) -> Iterator[Clusters]:
            rng = np.random.default_rng([self.seed, 3])
            return sweeps_from(self._shifted(), starts, self.conjugate, form, rng)

        modes, form = self.modes, self._form
        is_neglected = modes.neglected(clusters, n_started, sweeps)
        aligned = relabel(clusters, modes.sample.values, modes.clusters.take(0), form)
        parameters = rotated(self.problem.in_data_units(aligned), form.shared)
        rivals = modes.described(self.problem) if is_neglected else []
        return Relabelled(draws._replace(parameters=parameters), rivals)


def _prior_draws(defined_by: tuple[Any, ...], n: int, seed: int) -> Arrays:
    from latentia.inference.mixture.definition import Definition

    return Definition(*defined_by).prior_draws(n, seed)
