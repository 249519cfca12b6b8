"""The joint density of a path model, in any groups and with any kind of row."""

import numpy as np
from scipy.special import gammaln

from latentia.inference.evidence.copies import Reflections
from latentia.inference.evidence.joint import Integral
from latentia.inference.evidence.loadings import OfArrays
from latentia.inference.evidence.priors import Entries, partials_log_prior, tail_log_prior
from latentia.inference.factor.paths_bayes import PathTarget
from latentia.inference.ordinal.paths_bayes import ItemPathTarget
from latentia.linalg.arrays import Arrays
from latentia.models.factor.paths_priors import (
    Site,
    is_proper,
    partials_at,
    plan_of,
    sites_of,
    with_covariances,
)
from latentia.models.factor.reduction import reflections
from latentia.models.ordinal.cuts import cut_sites
from latentia.models.ordinal.paths_sites import is_inside, threshold_places, whole_sizes
from latentia.models.ordinal.thresholds import ThresholdSets
from latentia.models.plain_priors import plain

_PRIOR_DRAWS_A_ROUND, _MOST_PRIOR_ROUNDS = 2_000, 250
_FEWEST_INSIDE = 20


class PathJoint:
    """A `Joint`. A point holds the parameters that have priors, and then what the rows add.

    A variance is there as its root, and a covariance as the angle whose tanh is its partial
    correlation. Student rows add the logarithm of their degrees of freedom, if that is free.
    """

    def __init__(
        self, target: PathTarget, parameters: Arrays, likelihood: OfArrays, work: float
    ) -> None:
        self._problem, self._paths, self._likelihood = target.problem, target.paths, likelihood
        (self._held, kept), self._priors = target.with_priors, target.priors
        self._covariances, self.work = plan_of(self._held).covariances, work
        self._sites = [(x, _entries(x)) for x in sites_of(self._held, self._priors)]
        self._is_variance = np.zeros(self._held.size, bool)
        for site, _ in self._sites:
            self._is_variance[site.parameters] = site.is_variance

        lead, drawn = parameters["mean"].shape[:2], self._problem.as_drawn(self._paths, parameters)
        held, rest = self._parted({k: x.reshape(-1, *x.shape[2:]) for k, x in drawn.items()})
        own = held.copy()
        own[:, self._is_variance] **= 0.5
        own[:, self._covariances] = np.arctanh(partials_at(self._held, held))
        points = np.hstack([own, rest])
        masks = np.zeros((len(found := reflections(self._paths)), points.shape[1]), bool)
        for mask, turned in zip(masks, found.values()):
            mask[: len(kept)] = turned[kept]
        self._reflections = Reflections.of(masks, points)
        self.draws = self._reflections.folded(points).reshape(*lead, -1)
        self.n_turns = len(self._reflections.masks)

    def log_prior(self, points: np.ndarray, turns: np.ndarray, scale: float) -> np.ndarray:
        priors, total = self._priors, self._reflections.log_volume(points)
        own, rest = np.split(self._reflections.turned(points, turns), [self._held.size], axis=1)
        total += np.log(2 * own[:, self._is_variance]).sum(axis=1)
        drawn = (np.where(self._is_variance, own**2, own) - priors.origin) / priors.unit
        for site, entries in self._sites:
            values = drawn[:, site.parameters] ** (1 / site.power)
            total += entries.log_prob(values, scale) - np.log(priors.unit[site.parameters]).sum()
            if site.power == 2:
                total -= np.log(2 * values).sum(axis=1)
        total += partials_log_prior(own[:, self._covariances], priors.shapes)
        total += self._of_rest(rest, scale)
        if self._is_cut:
            finite = np.flatnonzero(np.isfinite(total))
            total[finite[~self._is_inside(points[finite])]] = -np.inf
        return total

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        drawn = {name: values[None] for name, values in self._drawn(points).items()}
        arrays = self._problem.reported(self._paths, drawn)
        return self._likelihood({name: values[0] for name, values in arrays.items()})

    def log_mass(self, scale: float, aim: float, rng: np.random.Generator) -> Integral:
        """The share of draws from the whole prior that the model allows."""
        if not self._is_cut:
            return Integral(0.0, 0.0)
        inside = tried = 0
        for _ in range(_MOST_PRIOR_ROUNDS):
            with np.errstate(all="ignore"):
                inside += self._is_inside(self._prior_points(scale, rng)).sum()
            tried += _PRIOR_DRAWS_A_ROUND
            if inside >= _FEWEST_INSIDE and 1 / inside - 1 / tried <= aim**2:
                break
        if inside < _FEWEST_INSIDE:
            return Integral(np.nan, np.inf)
        return Integral(np.log(inside / tried), np.sqrt(1 / inside - 1 / tried))

    def _prior_points(self, scale: float, rng: np.random.Generator) -> np.ndarray:
        priors, count = self._priors, _PRIOR_DRAWS_A_ROUND
        own = np.zeros((count, self._held.size))
        for site, entries in self._sites:
            own[:, site.parameters] = entries.sample(count, scale, rng) ** site.power
        own = priors.origin + priors.unit * own
        own[:, self._is_variance] **= 0.5
        partials = 2 * rng.beta(priors.shapes, priors.shapes, (count, len(priors.shapes))) - 1
        own[:, self._covariances] = np.arctanh(partials)
        return np.hstack([own, self._rest_from_prior(count, scale, rng)])

    def _held_points(self, points: np.ndarray) -> np.ndarray:
        own = points[:, : self._held.size]
        partials = np.tanh(own[:, self._covariances])
        return with_covariances(self._held, np.where(self._is_variance, own**2, own), partials)

    # What items do otherwise

    @property
    def _is_cut(self) -> bool:
        return plan_of(self._paths).is_cut

    def _is_inside(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(is_proper(self._paths, self._held_points(points)))

    def _parted(self, drawn: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The parameters that have priors, and the coordinates that follow them."""
        points = drawn["parameters"]
        if self._problem.data.tail_df is None:
            return points, np.log(drawn["tail_df"])[:, None]
        return points, points[:, :0]

    def _drawn(self, points: np.ndarray) -> Arrays:
        """As an engine gives them."""
        tails = {"tail_df": np.exp(points[:, -1])} if self._problem.data.tail_df is None else {}
        return {"parameters": self._held_points(points), **tails}

    def _of_rest(self, rest: np.ndarray, scale: float) -> np.ndarray:
        return tail_log_prior(self._priors.tail_df, rest)

    def _rest_from_prior(self, count: int, scale: float, rng: np.random.Generator) -> np.ndarray:
        """As much as says whether a point is inside."""
        return np.zeros((count, 0))


class ItemPathJoint(PathJoint):
    """Its points are on the probit scale, and end with the free thresholds."""

    def __init__(
        self, target: ItemPathTarget, parameters: Arrays, likelihood: OfArrays, work: float
    ) -> None:
        self._scale, self._sizes = target.scale, target.items.sizes
        self._sets, self._on_probit_scale = ThresholdSets.of(target.paths), target.on_probit_scale
        every = np.ones(len(self._sets.leaders), bool)
        self._on_cuts = Entries.of_location(plain(target.thresholds), every)
        # (item, cut), for each number of categories: the thresholds that are drawn in order.
        whole = threshold_places(target.paths)[0], whole_sizes(target.paths, self._sizes)
        self._ordered = list(cut_sites(*whole).values())
        super().__init__(target, parameters, likelihood, work)

    @property
    def _is_cut(self) -> bool:
        return True

    def _is_inside(self, points: np.ndarray) -> np.ndarray:
        point, free = self._on_unit_scale(points)
        return np.asarray(is_inside(self._scale, self._sizes, point, free))

    def _parted(self, drawn: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return self._on_probit_scale(drawn)

    def _drawn(self, points: np.ndarray) -> Arrays:
        point, free = self._on_unit_scale(points)
        origins = self._sets.origins(self._paths, self._paths.matrices(point).mean)
        return {"parameters": point, "thresholds": free + origins[:, *self._sets.owners]}

    def _of_rest(self, rest: np.ndarray, scale: float) -> np.ndarray:
        orders = sum(len(own) * gammaln(own.shape[1] + 1) for own in self._ordered)
        return self._on_cuts.log_prob(rest, scale) + orders

    def _rest_from_prior(self, count: int, scale: float, rng: np.random.Generator) -> np.ndarray:
        cuts = self._on_cuts.sample(count, scale, rng)
        for own in self._ordered:
            cuts[:, own] = np.sort(cuts[:, own])
        return cuts

    def _on_unit_scale(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points of the model, and the thresholds less their origins."""
        point = np.asarray(self._scale.full(self._scale.from_probit(self._held_points(points))))
        noise = self._paths.residual_variances(point)[:, *self._sets.owners]
        return point, points[:, self._held.size :] * np.sqrt(noise)


def _entries(site: Site) -> Entries:
    if site.is_variance:
        return Entries(site.prior, site.mask, 2 // site.power)
    return Entries.of_location(site.prior, site.mask)
