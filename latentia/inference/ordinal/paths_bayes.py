"""The posterior of a path model of ordinal items, for its sweep, for NUTS and for SVI."""

from functools import cached_property

import numpy as np

from latentia.inference.density import SweptDensity
from latentia.inference.factor.gibbs import threshold_obstacle
from latentia.inference.factor.log_priors import of_points
from latentia.inference.factor.paths_bayes import PathTarget, with_codes
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rivals import Rival
from latentia.inference.log_priors import summed
from latentia.inference.ordinal.augmentation import ItemDraws
from latentia.inference.ordinal.bayes import distinct, item_minibatches, repeated, with_thresholds
from latentia.inference.ordinal.paths_density import ItemPathDensity
from latentia.inference.svi import Minibatches
from latentia.linalg.arrays import Arrays
from latentia.models.bound import BoundModel
from latentia.models.factor.blocks import BlockMoments, Blocks
from latentia.models.factor.labels import labelled_terms
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_priors import site_values
from latentia.models.factor.priors import label_site
from latentia.models.ordinal.cuts import threshold_prior
from latentia.models.ordinal.paths_sites import is_inside, threshold_sites
from latentia.models.ordinal.thresholds import ThresholdSets
from latentia.models.ordinal.unit_scale import UnitScale
from latentia.models.plain_priors import plain

_START_NOISE = 0.05


class ItemPathTarget(PathTarget):
    """Its priors are on the probit scale, and its draws are on the unit scale."""

    def __init__(self, problem: FactorProblem) -> None:
        assert problem.paths is not None and problem.items is not None
        self.scale, self.items = UnitScale(problem.paths), problem.items
        self.scale.require_probit_scale()
        self.tables = [answers.table("A posterior") for answers in problem.answers]
        super().__init__(problem)
        self.thresholds = threshold_prior(problem.priors.thresholds)
        self.described = with_thresholds(self.described, self.thresholds)
        for label, term in labelled_terms(self.paths, problem.priors.by_label or ()).items():
            if any(level.shrinks[:, term.parameter].any() for level in self.scale.levels):
                self.described[label_site(label)] += "; as a slope, with a noise variance of 1"
        self._sets = ThresholdSets.of(self.paths)
        self._sizes = np.pad(self.items.sizes, (0, self.paths.n_predictors))
        is_item = self._sizes > 0
        self._units = (
            np.where(is_item, 0.0, self.data.center),
            np.where(is_item, 1.0, self.data.scale),
        )

    def on_probit_scale(self, drawn: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """What has priors: points (k, d) of `scale.held`, and the free thresholds (k, t)."""
        paths, scale, owners = self.paths, self.scale, self._sets.owners
        both = np.hstack([drawn["parameters"], drawn["thresholds"]]) @ scale.centring.T
        points, thresholds = np.hsplit(both, [paths.size])
        thresholds -= self._sets.origins(paths, paths.matrices(points).mean)[:, *owners]
        cuts = thresholds / np.sqrt(paths.residual_variances(points)[:, *owners])
        return scale.to_probit(points[:, scale.kept]), cuts

    def log_priors(self, arrays: Arrays) -> Arrays:
        drawn = self.problem.as_drawn(self.paths, arrays)
        points, cuts = self.on_probit_scale({name: values[0] for name, values in drawn.items()})
        terms = of_points(self.scale.held, self.priors, points)
        return terms | {"thresholds": summed(self.thresholds, cuts)}

    def obstacle(self) -> str | None:
        return threshold_obstacle(self.thresholds)

    def suits_sweeps(self) -> bool:
        return True

    def model(self) -> BoundModel:
        rows = distinct(with_codes(self._coded), self._counts, coded=True)
        return self._of_items(priors=self._fitted_priors, **rows)

    def minibatches(self, size: int | None) -> Minibatches | None:
        return item_minibatches(self.model(), with_codes(self._coded), self._counts, size)

    def reported(self, drawn: Arrays, n_started: int) -> tuple[Arrays, list[Rival]]:
        return super().reported(self._at_zero(drawn), n_started)

    def _prior_draws(self, count: int, seed: int) -> Arrays:
        arrays = super()._prior_draws(count, seed)
        if not len(self.scale.means):
            return arrays
        drawn = self.problem.as_drawn(self.paths, arrays)
        return self.problem.reported(self.paths, self._at_zero(drawn))

    def _at_zero(self, drawn: Arrays) -> Arrays:
        """Draws that are there already, as those of a run that is extended are, stay there."""
        if not len(self.scale.means):
            return drawn
        both = np.concatenate([drawn["parameters"], drawn["thresholds"]], axis=-1)
        points, thresholds = np.split(self.scale.at_zero(both), [self.paths.size], axis=-1)
        return drawn | {"parameters": points, "thresholds": thresholds}

    @cached_property
    def _coded(self) -> list[np.ndarray]:
        center, scale = self._units
        return [(self.items.coded(table.values) - center) / scale for table in self.tables]

    @property
    def _counts(self) -> np.ndarray:
        return np.concatenate([table.counts for table in self.tables])

    @property
    def with_priors(self) -> tuple[Paths, np.ndarray]:
        return self.scale.held, self.scale.kept

    def _is_inside(self, drawn: Arrays) -> np.ndarray:
        found = is_inside(self.scale, self.items.sizes, drawn["parameters"], drawn["thresholds"])
        return np.asarray(found)

    def _augmentation(self) -> ItemDraws:
        rows = repeated(self._coded, [table.counts for table in self.tables])
        precision = float(plain(self.thresholds).scale) ** -2
        return ItemDraws(self.paths, rows, self._sizes, self._units, precision)

    def _first_parameters(self) -> Arrays:
        point = np.asarray(self.scale.full(self._held(self._centres(1)[0])))
        origins = self._sets.origins(self.paths, self.paths.matrices(point).mean)
        thresholds = self._first_thresholds + origins[self._sets.owners]
        return {"parameters": point[None], "thresholds": thresholds[None]}

    @property
    def _dense_moments(self) -> None:
        return None

    @property
    def _blocks(self) -> Blocks:
        n = np.array([table.n_obs for table in self.tables], float)
        return Blocks(n, *(np.tile(part, (len(n), 1)) for part in self._units))

    def _written_density(self, moments: BlockMoments, values: Arrays) -> SweptDensity:
        priors = self._fitted_priors, plain(self.thresholds)
        return ItemPathDensity(self.scale, *priors, self._blocks, moments, values)

    def _moments_model(self, moments: BlockMoments) -> BoundModel:
        from latentia.models.ordinal.paths_model import item_moments_model

        arguments = {"x": moments, "priors": self._fitted_priors, "blocks": self._blocks}
        options = (("scale", self.scale),)
        return BoundModel(item_moments_model, options, arguments | {"thresholds": self.thresholds})

    def _simulator(self) -> BoundModel:
        return self._of_items(x=None, priors=self.priors)

    def _of_items(self, **arguments: object) -> BoundModel:
        from latentia.models.ordinal.paths_model import item_paths_model

        options = ("scale", self.scale), ("sizes", tuple(self.items.sizes.tolist()))
        shared = {"thresholds": self.thresholds, "units": self._units}
        return BoundModel(item_paths_model, options, shared | arguments)

    @property
    def _first_thresholds(self) -> np.ndarray:
        return self.problem.gaussian.thresholds.ravel()[self._sets.leaders]

    def _held(self, point: np.ndarray) -> np.ndarray:
        """A Gaussian fit's `point` as one of `scale.held`, on the unit scale."""
        return self.scale.inside(point[self.scale.kept], _START_NOISE)

    def _sweep_values(self, point: np.ndarray) -> Arrays:
        probit = self.scale.to_probit(self._held(point))
        return site_values(self.scale.held, self._fitted_priors, probit)

    def _values(self, point: np.ndarray) -> Arrays:
        noise = self.paths.residual_variances(self.scale.full(self._held(point)))
        cuts = self._first_thresholds / np.sqrt(noise[self._sets.owners])
        return self._sweep_values(point) | threshold_sites(self.paths, self.items.sizes, cuts)
