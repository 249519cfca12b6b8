"""The posterior of a path model, for its Hamiltonian sweep on moments, for NUTS and for SVI.

NumPyro is imported only where its model is needed, since that takes longer than most sweeps do.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import cycle, islice

import numpy as np

from latentia.errors import FitError
from latentia.inference.chains import Run
from latentia.inference.density import SweptDensity
from latentia.inference.factor import augmentation
from latentia.inference.factor.alignment import Alike
from latentia.inference.factor.centred import centred
from latentia.inference.factor.log_priors import of_points
from latentia.inference.factor.path_modes import PathSurface
from latentia.inference.factor.paths_density import PathDensity
from latentia.inference.factor.per_sd import per_sd
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rivals import Modes, Rival, find_modes
from latentia.inference.hmc import Augmentation, HamiltonianSampler
from latentia.inference.log_priors import of_tails
from latentia.inference.svi import Minibatches, batch_size_for, compiled
from latentia.inference.whitening import Start, climbed
from latentia.linalg.arrays import Array, Arrays
from latentia.models.bound import AUXILIARY, BoundModel
from latentia.models.factor.blocks import BlockMoments, Blocks
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_priors import (
    PathPriors,
    best_reflection,
    is_proper,
    resolve,
    sign_gains,
    site_sizes,
    site_values,
)
from latentia.models.factor.paths_sites import can_write
from latentia.models.factor.priors import for_columns
from latentia.models.factor.reduction import oriented
from latentia.models.priors import describe_prior
from latentia.models.tails import DEFAULT_PRIOR

_MOST_DENSE_COLUMNS = 100
_WORK_OF_CALLS, _WIDEST = 300_000, 32  # multiplications, and points
_STEPS_A_PASS = 4
_MOST_PRIOR_ROUNDS = 200
_FIRST_PASSES = 10  # at the mode, for moments to take the sampler's coordinates from
_KNEES_OF_AN_SD = 1.26  # where softplus bends as a square does
_FIRST_DF_RANGE = (2.5, 50.0)


class PathTarget:
    """A `Target`. Its draws are points of `paths`, in the data's units."""

    sweep, keeps_noise_off_zero = "hmc", False

    def __init__(self, problem: FactorProblem) -> None:
        assert problem.paths is not None
        self.problem, self.paths = problem, problem.paths
        self.data, self.groups = problem.gaussian.data, problem.gaussian.groups
        self.supported = len(self.paths.factors)
        priors = for_columns(
            problem.priors, self.data.columns, problem.items, self.paths.n_predictors
        )
        self.priors, self.described = resolve(
            priors, self.with_priors[0], self.data.center, self.data.scale
        )
        if self.data.tail_df is None:
            stated = priors.tail_df
            self.described["tail_df"] = DEFAULT_PRIOR if stated is None else describe_prior(stated)

    @property
    def alike(self) -> Sequence[Alike]:
        return self._surface.alike

    @property
    def prior_draws(self) -> Callable[[int, int], Arrays]:
        return self._prior_draws

    def log_priors(self, arrays: Arrays) -> Arrays:
        terms = of_points(self.paths, self.priors, arrays["parameters"][0])
        if self.data.tail_df is None:
            terms |= of_tails(self.priors.tail_df, arrays["tail_df"][0])
        return terms

    def obstacle(self) -> str | None:
        return None if self.priors.tail_df is None else "the default prior on tail_df"

    def suits_sweeps(self) -> bool:
        return not augmentation.fills_much(self._forms)

    def sampler(self, run: Run) -> HamiltonianSampler:
        start, centres = self.start(), self._signed_modes[0][: run.num_chains]
        auxiliary: Arrays = {}
        if (draws := self._augmentation()) is None:
            density = self.density(run.num_chains)
        else:
            passes = draws.begin(self._first_parameters(), np.random.default_rng(0))
            for _ in range(_FIRST_PASSES):
                moments, moved = passes(self._first_parameters())
            first = moments._make(None if part is None else part[0] for part in moments)
            auxiliary = {AUXILIARY: moved[AUXILIARY][0]} if AUXILIARY in moved else {}
            # The passes draw all else, so the sweep has these sites alone.
            values = self._sweep_values(centres[0]) | auxiliary
            density = self._centred(self._moments_density(first, values, run.num_chains))
        held, kept = self.with_priors
        density = per_sd(density, held, self._fitted_priors, centres[0][kept])
        # The likelihood's maxima can lie far out, where only the prior would bring a chain back.
        firsts = (density.unconstrained(self._sweep_values(own) | auxiliary) for own in centres)
        modes = [climbed(density, start, own) for own in firsts] if len(centres) > 1 else []
        starts = list(islice(cycle(modes), run.num_chains))
        options = self._aligned, self.problem.unidentified is None, draws, self._cheap_width(draws)
        return HamiltonianSampler(density, start, run, starts, *options)

    def density(self, width: int) -> SweptDensity:
        if (moments := self._dense_moments) is None:
            return self._centred(compiled(self.model(), self.start().values, width))
        return self._centred(self._moments_density(moments, self.start().values, width))

    def model(self) -> BoundModel:
        from latentia.models.factor.paths_model import observed_model

        if (moments := self._dense_moments) is not None:
            return self._moments_model(moments)
        x = [data.observation for data in self.groups]
        return self._bound(observed_model, x, self._fitted_priors)

    def start(self) -> Start:
        sizes = site_sizes(self.with_priors[0], self._fitted_priors, self.data.scale)
        return Start(self._values(self._centres(1)[0]), self.data.n, sizes)

    def chain_starts(self, num_chains: int) -> list[Arrays]:
        return list(map(self._values, self._centres(num_chains)))

    def minibatches(self, size: int | None) -> Minibatches | None:
        if (size := batch_size_for(self.data, size)) is None:
            return None
        from latentia.models.factor.paths_model import rows_model

        tables = [(data, data.table) for data in self.groups if data.table is not None]
        rows = with_codes([data.standard(table) for data, table in tables])
        weights = np.concatenate([table.counts for _, table in tables])
        model = self._bound(rows_model, rows, self._fitted_priors)
        model = model.with_options(gaps=self.data.has_gaps)
        unequal = None if (weights == 1).all() else weights
        return Minibatches(model, min(size, len(rows)), self.model(), unequal, self._centred)

    def reported(self, drawn: Arrays, n_started: int) -> tuple[Arrays, list[Rival]]:
        if not self._is_inside(drawn).all():
            raise FitError(
                "SVI's normal guide reaches values that the model rules out: covariances that make "
                "no valid matrix, an item with no noise, or thresholds out of order. Use fit_mcmc."
            )
        drawn = self._aligned(drawn)
        points = drawn["parameters"][:, :: self.modes.spacing(drawn["parameters"].shape[1])]
        rivals = self.modes.neglected(self._surface.loadings(points), n_started)
        return self.problem.reported(self.paths, drawn), rivals

    @property
    def with_priors(self) -> tuple[Paths, np.ndarray]:
        """The model whose parameters have priors, and where those are in a point."""
        return self.paths, np.arange(self.paths.size)

    def _is_inside(self, drawn: Arrays) -> np.ndarray:
        return np.asarray(is_proper(self.paths, drawn["parameters"]))

    @cached_property
    def _forms(self) -> list[augmentation.Form]:
        return augmentation.forms_of(self.groups)

    @property
    def _group_sizes(self) -> np.ndarray:
        return np.array([data.n for data in self.groups])

    @property
    def _has_fixed_moments(self) -> bool:
        return all(form.data.is_summarised for form in self._forms)

    def _cheap_width(self, draws: Augmentation | None) -> int:
        """How many chains can move in step before their work passes NumPy's cost for its calls."""
        if not can_write(self.priors):
            return 1
        work: float = len(self._blocks.n) * (self.paths.p + 1) ** 3 + self.paths.size**2
        work += 0 if draws is None else draws.pass_work / draws.paths_a_pass / _STEPS_A_PASS
        return min(int(_WORK_OF_CALLS // work), _WIDEST)

    @property
    def _dense_moments(self) -> BlockMoments | None:
        """Those of the table, if it shows them and is narrow enough for p x p algebra."""
        if not self._has_fixed_moments or self.paths.p > _MOST_DENSE_COLUMNS:
            return None
        return augmentation.observed_moments(self._forms, self.paths.p)

    @property
    def _blocks(self) -> Blocks:
        return augmentation.blocks_of(self._forms, self.groups)

    def _augmentation(self) -> Augmentation | None:
        if self._has_fixed_moments:
            return None
        return augmentation.ContinuousDraws(self.paths, self._forms, self._first_df)

    def _first_parameters(self) -> Arrays:
        """Of one chain at the best mode."""
        return {"parameters": self._centres(1)[0][None]}

    def _centred(self, density: SweptDensity) -> SweptDensity:
        (held, kept), mode = self.with_priors, self._centres(1)[0]
        return centred(density, held, self._fitted_priors, mode[kept], self._group_sizes)

    def _moments_density(self, moments: BlockMoments, values: Arrays, width: int) -> SweptDensity:
        if not can_write(self.priors):
            return compiled(self._moments_model(moments), values, width)
        return self._written_density(moments, values)

    def _written_density(self, moments: BlockMoments, values: Arrays) -> SweptDensity:
        return PathDensity(self.paths, self._fitted_priors, self._blocks, moments, values)

    def _moments_model(self, moments: BlockMoments) -> BoundModel:
        from latentia.models.factor.paths_model import moments_model

        arguments = {"x": moments, "priors": self._fitted_priors, "blocks": self._blocks}
        return BoundModel(moments_model, (("paths", self.paths),), arguments)

    def _simulator(self) -> BoundModel:
        from latentia.models.factor.paths_model import rows_model

        return self._bound(rows_model, None, self.priors)

    def _bound(
        self, function: Callable[..., dict[str, Array]], x: object, priors: PathPriors
    ) -> BoundModel:
        options = (("paths", self.paths), ("tail_df", self.data.tail_df))
        centres = np.array([data.center for data in self.groups])
        scales = np.array([data.scale for data in self.groups])
        return BoundModel(function, options, {"x": x, "priors": priors, "units": (centres, scales)})

    def _sweep_values(self, point: np.ndarray) -> Arrays:
        return site_values(self.paths, self._fitted_priors, point)

    def _values(self, point: np.ndarray) -> Arrays:
        tails = {"tail_df": self._first_df.reshape(())} if self._first_df.size else {}
        return self._sweep_values(point) | tails

    @property
    def _first_df(self) -> np.ndarray:
        """(1,), or (0,) if the rows have no degrees of freedom to estimate."""
        if self.data.tail_df is not None:
            return np.zeros(0)
        return np.clip([self._surface.tail_df()], *_FIRST_DF_RANGE)

    def _aligned(self, drawn: Arrays) -> Arrays:
        """With signs that agree. A prior that prefers a sign has already chosen it."""
        points = drawn["parameters"]
        flat = points.reshape(-1, self.paths.size)
        flat = oriented(self.paths, flat, self.data.scale, self._signed_modes[1])
        return {**drawn, "parameters": flat.reshape(points.shape)}

    def _prior_draws(self, count: int, seed: int) -> Arrays:
        """Draws where the prior is cut off are made again."""
        from latentia.inference.compiled import prior_parameters

        model, kept = self._simulator(), []
        for number in range(_MOST_PRIOR_ROUNDS):
            drawn = prior_parameters(model, count, seed * _MOST_PRIOR_ROUNDS + number)
            is_inside = self._is_inside(drawn)[0]
            kept.append({name: values[:, is_inside] for name, values in drawn.items()})
            if sum(part["parameters"].shape[1] for part in kept) >= count:
                drawn = {k: np.concatenate([part[k] for part in kept], 1)[:, :count] for k in drawn}
                return self.problem.reported(self.paths, drawn)
        raise FitError("The priors seldom give a valid covariance matrix with the fixed values.")

    @cached_property
    def _fitted_priors(self) -> PathPriors:
        """The same priors, with each variance's knee at its standard error given the rest.

        A factor's is higher if the variance is most of its own, so that its site is like an sd.
        """
        paths, mode, (_, kept) = self.paths, self._centres(1)[0], self.with_priors
        precision = (
            paths.information_at(mode, self._group_sizes).diagonal()[kept] * self.priors.unit**2
        )
        knee = np.maximum(precision, self.priors.knee**-2) ** -0.5
        row, col, group = (part[paths.leaders] for part in paths.entries[:3])
        totals = np.maximum(paths.matrices(mode).variances[group, row], 1e-300)
        like_sd = np.where((row == col) & (row >= paths.p), mode**2 / totals, 0) / _KNEES_OF_AN_SD
        return self.priors._replace(knee=np.maximum(knee, like_sd[kept] / self.priors.unit))

    @cached_property
    def _surface(self) -> PathSurface:
        return PathSurface(self.paths, self.data, self.groups)

    @cached_property
    def modes(self) -> Modes:
        return find_modes(self.data, self._surface)

    def _centres(self, count: int) -> list[np.ndarray]:
        """For `count` chains: the comparable modes in turn."""
        return list(islice(cycle(self._signed_modes[0]), count))

    @cached_property
    def _signed_modes(self) -> tuple[np.ndarray, list[int]]:
        """The comparable modes' points, and the parameters whose signs the prior chose."""
        points = np.array([mode.point for mode in self.modes.comparable])
        (held, kept), gains = self.with_priors, np.zeros(self.paths.size)
        gains[kept] = sign_gains(held, self.priors, points[0, kept])
        if not gains.any():
            return points, []
        pinned = np.flatnonzero(gains).tolist()
        points = np.where(best_reflection(self.paths, gains), -points, points)
        return oriented(self.paths, points, self.data.scale, pinned), pinned


def with_codes(groups: Sequence[np.ndarray]) -> np.ndarray:
    """All groups' rows, each followed by its group's code."""
    return np.vstack([np.insert(rows, rows.shape[1], code, 1) for code, rows in enumerate(groups)])
