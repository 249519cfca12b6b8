"""Set a factor model up for Gibbs, NUTS and SVI, and bring their draws back to the data's units."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import numpyro.distributions as dist

from latentia.inference.chains import Draws, Run
from latentia.inference.factor import gibbs
from latentia.inference.factor.search import rough_estimate
from latentia.inference.standardized import Standardized
from latentia.inference.svi import Minibatches
from latentia.inference.whitening import Start, prior_parameters
from latentia.linalg.arrays import Arrays
from latentia.models.bound import BoundModel
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.model import observed_model, rows_model
from latentia.models.factor.priors import FactorPriors
from latentia.models.factor.sites import resolve, typical_size
from latentia.models.factor.structure import Structure, scattered
from latentia.runtime import double_precision

_START_SPREAD = 0.2


class BayesianProblem:
    """Fitted in the priors' units: standardised if they are relative, the data's if absolute.

    The rows are centred either way, and `origin` is where their centre lies in those units.
    """

    def __init__(self, data: Standardized, structure: Structure, priors: FactorPriors) -> None:
        self.data, self.structure, self.sites = data, structure, structure.sites()
        self.rows, self.origin = data, np.zeros(data.p)
        if priors.units == "absolute":
            self.rows, self.origin = replace(data, scale=np.ones(data.p)), data.center
        self.spread = data.scale / self.rows.scale
        self.priors = resolve(priors, self.sites, structure.noise, self.origin, self.spread)

    @cached_property
    def rough(self) -> tuple[Estimate, int]:
        """A standardised estimate near the mode, and the number of factors the data support."""
        estimate, supported = rough_estimate(self.data, self.structure)
        shrunk = 0.95 * estimate.root @ estimate.root.T + 0.05 * np.eye(len(estimate.root))
        noise = np.maximum(estimate.noise, self.structure.noise.least_start)
        return estimate._replace(noise=noise, root=np.linalg.cholesky(shrunk)), supported

    def run_gibbs(self, run: Run) -> Draws:
        rng, centre = np.random.default_rng([run.seed, 1]), self.rough[0]
        starts = [
            self._in_prior_units(scattered(centre, self.structure, rng, _START_SPREAD))
            for _ in range(run.num_chains)
        ]
        mean = dist.Normal(np.asarray(self.priors.mean.loc) - self.origin, self.priors.mean.scale)
        draws = gibbs.run_gibbs(
            self.rows.observation,
            self.structure,
            self.priors._replace(mean=mean),
            self._in_prior_units(centre),
            starts,
            run,
        )
        draws.parameters["mean"] += self.origin
        return draws

    def model(self) -> BoundModel:
        """The NumPyro model of the observation, with its rotation fixed where it can be."""
        arguments = {"priors": self.priors, "anchors": self._anchors, "origin": self.origin}
        return BoundModel(observed_model, self._options, {"x": self.rows.observation, **arguments})

    def minibatches(self, size: int) -> Minibatches:
        table = self.data.table
        assert table is not None
        model = replace(self.model(), function=rows_model).with_options(gaps=self.data.has_gaps)
        model = model.with_arguments(x=self.rows.standard(table))
        return Minibatches(model, min(size, len(table)), table.weights, exact_mode=True)

    @property
    def prior_draws(self) -> Callable[[int, int], Arrays]:
        """From a number of draws and a seed, in the data's units. It keeps no rows alive."""
        arguments = {"x": None, "priors": self.priors, "anchors": None, "origin": self.origin}
        model = BoundModel(rows_model, self._options, arguments)
        return partial(_prior_draws, model, self.rows.scale, self.data.center - self.origin)

    def start(self) -> Start:
        """Values and typical sizes for the sample sites of `model()`."""
        at, noise = self._near_mode, self.structure.noise.free(self._near_mode.noise)
        values, sizes = self.sites.start(self.priors, at, self.spread, self._anchors)
        values["mean"] = self.origin + at.mean
        if self.priors.noise_sds is None:
            values["noise_variances"] = np.asarray(noise)
        else:
            values["noise_variances_sqrt"] = np.asarray(np.sqrt(noise))
        if len(at.tail_df):
            values["tail_df"] = at.tail_df.reshape(())
        return Start(
            values, self.data.n, sizes | typical_size("mean", self.priors.mean, self.spread)
        )

    def in_data_units(self, parameters: Arrays) -> Arrays:
        """Converts in place: a wide model's draws are too large to copy."""
        return _in_data_units(parameters, self.rows.scale, self.data.center - self.origin)

    @property
    def _options(self) -> tuple[tuple[str, Hashable], ...]:
        return ("structure", self.structure), ("tail_df", self.data.tail_df)

    @cached_property
    def _near_mode(self) -> Estimate:
        # A factor with no loadings at all would sit on a saddle.
        rng = np.random.default_rng(0)
        return self._in_prior_units(scattered(self.rough[0], self.structure, rng, 0.01))

    @cached_property
    def _anchors(self) -> np.ndarray | None:
        return self.sites.anchors(self.priors, self._near_mode.loadings / self.spread[:, None])

    def _in_prior_units(self, estimate: Estimate) -> Estimate:
        return estimate._replace(
            mean=self.spread * estimate.mean,
            loadings=self.spread[:, None] * estimate.loadings,
            noise=self.spread**2 * estimate.noise,
        )


def _in_data_units(parameters: Arrays, scale: np.ndarray, shift: np.ndarray) -> Arrays:
    if (noise := parameters["noise_variances"]).ndim == 2:
        parameters["noise_variances"] = noise[..., None] * np.ones_like(scale)
    parameters["loadings"] *= scale[:, None]
    parameters["noise_variances"] *= scale**2
    parameters["mean"] *= scale
    parameters["mean"] += shift
    order = ("loadings", "noise_variances", "mean", "factor_correlations", "tail_df")
    return {name: parameters[name] for name in order if name in parameters}


@double_precision()
def _prior_draws(
    model: BoundModel, scale: np.ndarray, shift: np.ndarray, n_draws: int, seed: int
) -> Arrays:
    return _in_data_units(prior_parameters(model, n_draws, seed), scale, shift)
