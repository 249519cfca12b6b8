"""The posterior of an exploratory model or a pattern of loadings, for Gibbs, NUTS and SVI."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from latentia.inference.chains import Run
from latentia.inference.density import Density
from latentia.inference.factor import gibbs
from latentia.inference.factor.alignment import Alike, alike_in_likelihood
from latentia.inference.factor.density import Prior
from latentia.inference.factor.loading_modes import LoadingSurface
from latentia.inference.factor.loadings_density import LoadingDensity, can_write
from latentia.inference.factor.log_priors import LoadingLogPriors
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.regression import Regression
from latentia.inference.factor.rivals import Mode, Modes, Rival, find_modes
from latentia.inference.factor.search import rough_estimate
from latentia.inference.svi import Minibatches, batch_size_for, compiled
from latentia.inference.whitening import Start
from latentia.linalg.arrays import Array, Arrays
from latentia.models.bound import BoundModel
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.observation import Completable
from latentia.models.factor.paths import Paths
from latentia.models.factor.priors import for_columns, given_priors
from latentia.models.factor.sites import resolve, typical_size
from latentia.models.factor.structure import scattered
from latentia.models.plain_priors import Normal
from latentia.models.tails import DEFAULT_PRIOR
from latentia.runtime import double_precision

# Of chains about a mode. With rivals, each must stay in its own mode's basin.
_START_SPREAD, _RIVAL_SPREAD = 0.2, 0.02
_LEAST_STANDING_IN = 20_000


class LoadingTarget:
    """A `Target` in the priors' units: standardised if they are relative, the data's if absolute.

    The rows are centred either way, and `origin` is where their centre lies in those units.
    With predictors, `data` is what least squares leaves, which sets the units and the starts.
    """

    sweep = "gibbs"

    def __init__(self, problem: FactorProblem) -> None:
        whole, structure, priors = problem.gaussian.data, problem.structure, problem.priors
        assert not isinstance(structure, Paths)
        self.data = data = whole.residuals
        self.structure, self.sites = structure, structure.sites()
        self.scale, self.origin = data.scale, np.zeros(data.p)
        if priors.units == "absolute":
            self.scale, self.origin = np.ones(data.p), data.center
        self.regression = Regression.standard(whole, self.scale)
        self.rows, self.spread = self.regression.rows, data.scale / self.scale
        stated = for_columns(priors, data.columns, problem.items)
        priors = replace(stated, regressions=None) if problem.predictors else stated
        resolved = resolve(priors, self.sites, structure.noise, self.origin, self.spread)
        self.priors = resolved.as_plain()
        self.prior = Prior(structure, self.priors, self.origin, self.spread)
        self._stated = bool(given_priors(priors).keys() - {"tail_df", "thresholds"})
        self.keeps_noise_off_zero = gibbs.has_conjugate_noise(self.priors)
        words = self.priors.describe()
        units = "for standardised columns" if priors.units == "relative" else "in the data's units"
        if problem.predictors and priors.units == "relative":
            units = "for what the predictors leave of the columns, standardised"
        self.described = {name: f"{text}, {units}" for name, text in words.items()}
        if problem.predictors:
            sds = whole.scale[: data.p]
            prior, self.described["regressions"] = self.regression.prior(stated, sds)
            self.priors = self.priors._replace(coefficients=prior)
        if data.tail_df is None:
            self.described["tail_df"] = words.get("tail_df", DEFAULT_PRIOR)

    @cached_property
    def rough(self) -> tuple[Estimate, int]:
        """A standardised estimate near an optimum, and the number of factors the data support."""
        return rough_estimate(self.data, self.structure)

    @cached_property
    def alike(self) -> list[Alike]:
        """What the posterior is indifferent to. The default priors break no symmetry."""
        return self.prior.alike() if self._stated else alike_in_likelihood(self.structure)

    @property
    def supported(self) -> int:
        return self.rough[1]

    @cached_property
    def modes(self) -> Modes:
        rough, q = self.rough[0], len(self.structure.factors)
        # A factor that fits noise has many modes, all of them too low to hold a chain.
        if not q or (self.supported < q and not self._stated):
            return Modes([Mode.at(rough, 0.0)], np.zeros(1), self.alike)
        surface = LoadingSurface(self.data, rough, self.prior, self.alike, self._stated)
        return find_modes(self.data, surface)

    def observation(self) -> Completable:
        return self.rows.observation

    def obstacle(self) -> str | None:
        return gibbs.obstacle(self.priors, self.data.n, len(self.structure.factors))

    def suits_sweeps(self) -> bool:
        return gibbs.suits(self.priors)

    def sampler(self, run: Run) -> gibbs.GibbsSampler:
        rng, centres = np.random.default_rng([run.seed, 1]), self._centres(run.num_chains)
        spread = _START_SPREAD if len(self.modes.comparable) == 1 else _RIVAL_SPREAD
        starts = [
            self._in_prior_units(scattered(at, self.structure, rng, spread)) for at in centres
        ]
        mean = Normal(self.priors.mean.loc - self.origin, self.priors.mean.scale)
        return gibbs.GibbsSampler(
            self.observation(),
            self.structure,
            self.priors._replace(mean=mean),
            self._in_prior_units(centres[0]),
            starts,
            self.origin,
            run,
        )

    def model(self) -> BoundModel:
        """The NumPyro model of the observation, with its rotation fixed where it can be."""
        from latentia.models.factor.model import observed_model

        arguments = {"priors": self.priors, "anchors": self._anchors, "origin": self.origin}
        return BoundModel(observed_model, self._options, {"x": self.rows.observation, **arguments})

    def density(self, width: int) -> Density:
        values, anchors = self.start().values, self._anchors
        if anchors is None or not (self.data.is_summarised and can_write(self.priors)):
            return compiled(self.model(), values, width)
        rows, noise = self.rows.observation, self.structure.noise
        return LoadingDensity(rows, noise, self.priors, anchors, self.origin, values)

    def minibatches(self, size: int | None) -> Minibatches | None:
        if (size := batch_size_for(self.data, size)) is None:
            return None
        from latentia.models.factor.model import rows_model

        table = self.rows.table
        assert table is not None
        model = replace(self.model(), function=rows_model).with_options(gaps=self.data.has_gaps)
        model = model.with_arguments(x=self.regression.values(table))
        # With fewer rows standing for all, the error in the curvature would show in the guide.
        by_column = len(self.structure.factors) + self.rows.n_predictors + 2
        enough = max(_LEAST_STANDING_IN, (self.data.p * by_column) ** 2)
        stand_in = self.model()
        if len(self.rows.observation.rows) > enough:
            stand_in = stand_in.with_arguments(x=self.rows.stood_for_by(enough).observation)
        return Minibatches(model, min(size, len(table)), stand_in, table.weights)

    @property
    def prior_draws(self) -> Callable[[int, int], Arrays]:
        """From a number of draws and a seed, in the data's units. It keeps no rows alive."""
        return partial(_prior_draws, self._simulator(), self._to_data_units)

    @property
    def log_priors(self) -> LoadingLogPriors:
        rows = self.data.tail_df is None, np.zeros(self.data.p, int)
        return LoadingLogPriors(self.structure, self.priors, *self._units, *rows)

    @property
    def _units(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.scale, self.data.center - self.origin, self.regression.turn.diagonal()

    @property
    def _to_data_units(self) -> Callable[[Arrays], Arrays]:
        return partial(_in_data_units, *self._units)

    def _simulator(self) -> BoundModel:
        arguments = {"x": None, "priors": self.priors, "anchors": None, "origin": self.origin}
        return BoundModel(_simulated, self._options, arguments)

    def start(self) -> Start:
        return self._start(self._near_mode)

    def chain_starts(self, num_chains: int) -> list[Arrays]:
        """Site values in each of the rival modes in turn; none if there is just one mode."""
        centres = self._centres(num_chains) * (len(self.modes.comparable) > 1)
        return [self._start(self._near(centre)).values for centre in centres]

    def _start(self, at: Estimate) -> Start:
        noise = self.structure.noise.free(at.noise)
        values, sizes = self.sites.start(self.priors, at, self.spread, self._anchors)
        values["mean"] = self.origin + at.mean
        if self.priors.noise_sds is None:
            values["noise_variances"] = np.asarray(noise)
        else:
            values["noise_variances_sqrt"] = np.asarray(np.sqrt(noise))
        if len(at.tail_df):
            values["tail_df"] = at.tail_df.reshape(())
        if self.priors.coefficients is not None:
            prior, units = self.priors.coefficients
            values["regressions"] = at.coefficients / units
            sizes = sizes | typical_size("regressions", prior, self.spread[:, None] / units)
        return Start(
            values, self.data.n, sizes | typical_size("mean", self.priors.mean, self.spread)
        )

    def reported(self, drawn: Arrays, n_started: int) -> tuple[Arrays, list[Rival]]:
        """Converts in place: a wide model's draws are too large to copy."""
        parameters = self._to_data_units(drawn)
        return parameters, self.neglected(parameters["loadings"], n_started)

    def neglected(self, loadings: np.ndarray, n_started: int) -> list[Rival]:
        """The modes that `loadings` (chain, draw, p, q), in the data's units, weigh wrongly."""
        some = loadings[:, :: self.modes.spacing(loadings.shape[1])]
        return self.modes.neglected(some / self.data.scale[:, None], n_started)

    @property
    def _options(self) -> tuple[tuple[str, Hashable], ...]:
        return ("structure", self.structure), ("tail_df", self.data.tail_df)

    def to_prior_units(self, parameters: Arrays) -> None:
        """The reverse of what `reported` does, also in place."""
        parameters["loadings"] /= self.scale[:, None]
        parameters["noise_variances"] /= self.scale**2
        parameters["mean"] -= self.data.center - self.origin
        parameters["mean"] /= self.scale

    @cached_property
    def _near_mode(self) -> Estimate:
        return self._near(self._centres(1)[0])

    def _near(self, centre: Estimate) -> Estimate:
        # A factor with no loadings at all would sit on a saddle.
        moved = scattered(centre, self.structure, np.random.default_rng(0), 0.01)
        return self._in_prior_units(self.prior.inside(moved))

    def _centres(self, count: int) -> list[Estimate]:
        """For `count` chains: the comparable modes in turn, each drawn in from the boundary."""
        found = []
        for at in islice(cycle(mode.estimate for mode in self.modes.comparable), count):
            root = np.linalg.cholesky(0.95 * at.root @ at.root.T + 0.05 * np.eye(len(at.root)))
            noise = np.maximum(at.noise, self.structure.noise.least_start)
            found.append(at._replace(noise=noise, root=root, tail_df=self.rough[0].tail_df))
        return found

    @cached_property
    def _anchors(self) -> np.ndarray | None:
        return self.sites.anchors(self.priors, self._near_mode.loadings / self.spread[:, None])

    def _in_prior_units(self, estimate: Estimate) -> Estimate:
        return self.regression.started(estimate)._replace(
            mean=self.spread * estimate.mean,
            loadings=self.spread[:, None] * estimate.loadings,
            noise=self.spread**2 * estimate.noise,
        )


def _simulated(**arguments: Any) -> dict[str, Array]:
    """A fit keeps its simulator, and imports NumPyro only if that is run."""
    from latentia.models.factor.model import rows_model

    return rows_model(**arguments)


def _in_data_units(
    scale: np.ndarray, shift: np.ndarray, per_predictor: np.ndarray, parameters: Arrays
) -> Arrays:
    if "coefficients" in parameters:
        parameters["coefficients"] *= np.outer(scale, per_predictor)
    if (noise := parameters["noise_variances"]).ndim == 2:
        parameters["noise_variances"] = noise[..., None] * np.ones_like(scale)
    parameters["loadings"] *= scale[:, None]
    parameters["noise_variances"] *= scale**2
    parameters["mean"] *= scale
    parameters["mean"] += shift
    order = ("loadings", "noise_variances", "mean", "factor_correlations", "tail_df", "thresholds")
    return {name: parameters[name] for name in (*order, "coefficients") if name in parameters}


@double_precision()
def _prior_draws(
    model: BoundModel, convert: Callable[[Arrays], Arrays], n_draws: int, seed: int
) -> Arrays:
    from latentia.inference.compiled import prior_parameters

    return convert(prior_parameters(model, n_draws, seed))
