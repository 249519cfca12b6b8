"""Set a model of ordinal items up for Gibbs, HMC, NUTS and SVI.

Starts and rival modes come from the Gaussian fit to the polychoric correlations.
"""

from functools import cached_property

import numpy as np

from latentia.data.table import Table
from latentia.inference.factor.bayes import BayesianProblem
from latentia.inference.factor.paths_bayes import PathProblem
from latentia.inference.factor.scoring import Summit
from latentia.inference.ordinal.likelihood import distinct_rows
from latentia.inference.ordinal.pairs import Pairs
from latentia.inference.svi import Minibatches
from latentia.inference.whitening import Start
from latentia.linalg.arrays import Arrays
from latentia.models.bound import BoundModel
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_priors import is_proper, site_values
from latentia.models.factor.priors import FactorPriors
from latentia.models.factor.structure import Structure
from latentia.models.ordinal.cuts import has_cut
from latentia.models.ordinal.model import cut_sites, item_model, item_paths_model, threshold_prior
from latentia.models.ordinal.observation import Ordinal
from latentia.models.ordinal.unit_scale import UnitScale
from latentia.runtime import require_memory

_STANDING_IN = 5_000  # rows, from which SVI takes its coordinates
_START_NOISE = 0.05


class ItemProblem(BayesianProblem):
    """Items are fitted on the probit scale, and their draws come back on the unit scale."""

    def __init__(
        self, pairs: Pairs, table: Table, structure: Structure, priors: FactorPriors
    ) -> None:
        super().__init__(pairs.stand_in, structure, priors)
        self.pairs, self.table, self.sizes = pairs, table, pairs.items.sizes
        self.priors = self.priors._replace(thresholds=threshold_prior(priors.thresholds))

    def observation(self) -> Ordinal:
        require_memory(
            200.0 * self.pairs.n * self.data.p, "Gibbs on these items", "Use fit_svi or fit_wls."
        )
        rows = np.repeat(self._coded, self.table.counts.astype(int), axis=0)
        precision = float(self.priors.thresholds.scale) ** -2  # type: ignore[union-attr]
        return Ordinal(rows, self.sizes, self.pairs.thresholds, precision)

    def model(self) -> BoundModel:
        return self._bound(anchors=self._anchors, **_distinct(self._coded, self.table.counts))

    def minibatches(self, size: int) -> Minibatches:
        return _minibatches(self.model(), self._coded, self.table, size)

    def _simulator(self) -> BoundModel:
        return self._bound(x=None)

    def _bound(self, **arguments: object) -> BoundModel:
        options = ("structure", self.structure), ("sizes", tuple(self.sizes.tolist()))
        return BoundModel(
            item_model, options, {"priors": self.priors, "origin": self.origin, **arguments}
        )

    @cached_property
    def _coded(self) -> np.ndarray:
        return self.pairs.standard(self.table) * np.where(self.sizes, 1, self.spread)

    def _start(self, at: Estimate) -> Start:
        values, _, sizes = super()._start(at)
        sd, sizes = np.sqrt((at.uncorrelated**2).sum(axis=1) + at.noise), dict(sizes or {})
        for own in (values, sizes):
            for name in own.keys() & {"mean", "noise_variances", "noise_variances_sqrt"}:
                if (kept := own.pop(name)[self.sizes == 0]).size:
                    own[name] = kept
        cuts = self.pairs.thresholds * sd[has_cut(self.sizes).nonzero()[0]]
        return Start(values | cut_sites(cuts, self.sizes), self.data.n, sizes)

    def _in_prior_units(self, estimate: Estimate) -> Estimate:
        at = super()._in_prior_units(estimate)
        sd = np.where(self.sizes, np.sqrt(at.noise), 1.0)
        return at._replace(loadings=at.loadings / sd[:, None], noise=at.noise / sd**2)


class ItemPathProblem(PathProblem):
    def __init__(self, pairs: Pairs, table: Table, paths: Paths, priors: FactorPriors) -> None:
        self.scale = UnitScale(paths, tuple(np.flatnonzero(pairs.items.is_item).tolist()))
        super().__init__(paths, pairs.stand_in, [pairs.stand_in], priors)
        self.pairs, self.table, self.thresholds = pairs, table, threshold_prior(priors.thresholds)

    @property
    def sampled(self) -> tuple[Paths, np.ndarray]:
        return self.scale.held, self.scale.kept

    def model(self) -> BoundModel:
        rows = _distinct(self.pairs.standard(self.table), self.table.counts)
        return self._of_items(priors=self._fitted_priors, **rows)

    def minibatches(self, size: int) -> Minibatches:
        return _minibatches(self.model(), self.pairs.standard(self.table), self.table, size)

    def is_proper(self, points: np.ndarray) -> np.ndarray:
        has_noise = (points[..., self.scale.noises] > 0).all(axis=-1)
        return np.asarray(is_proper(self.paths, points)) & has_noise

    def _simulator(self) -> BoundModel:
        return self._of_items(x=None, priors=self._priors)

    def _of_items(self, **arguments: object) -> BoundModel:
        options = ("scale", self.scale), ("sizes", tuple(self.pairs.items.sizes.tolist()))
        own = {"thresholds": self.thresholds, "units": (self.pairs.mean, self.pairs.sd)}
        return BoundModel(item_paths_model, options, own | arguments)

    def _values(self, summit: Summit) -> Arrays:
        scale, sizes = self.scale, self.pairs.items.sizes
        point = scale.inside(summit.point[scale.kept], _START_NOISE)
        cuts = self.pairs.thresholds / np.sqrt(1 - scale.common(point)[has_cut(sizes).nonzero()[0]])
        values = site_values(scale.held, self._fitted_priors, scale.to_slopes(point))
        return values | cut_sites(cuts, sizes)


def _distinct(rows: np.ndarray, counts: np.ndarray) -> Arrays:
    """Padded to one of a few lengths with empty rows, so that other answers seldom compile."""
    rows, counts = distinct_rows(rows, counts)
    spare = -len(rows) % 2 ** max(4, len(rows).bit_length() - 3)
    x = np.pad(rows, [(0, spare), (0, 0)], constant_values=np.nan)
    return {"x": x, "weights": np.pad(counts, (0, spare), constant_values=1)}


def _minibatches(model: BoundModel, rows: np.ndarray, table: Table, size: int) -> Minibatches:
    stand_in = None
    if len(model.arguments["x"]) > _STANDING_IN:
        some = np.random.default_rng(0).choice(
            len(rows), _STANDING_IN, replace=len(rows) < _STANDING_IN
        )
        counts = table.counts[some] * table.n_obs / table.counts[some].sum()
        stand_in = model.with_arguments(x=rows[some], weights=counts)
    every = model.with_arguments(x=rows, weights=None)
    return Minibatches(every, min(size, len(rows)), table.weights, stand_in)
