"""Set a path model up for NUTS and SVI."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from latentia.errors import FitError
from latentia.inference.factor.scoring import Problem, Summit
from latentia.inference.standardized import Standardized
from latentia.inference.svi import Minibatches
from latentia.inference.whitening import Start, prior_parameters
from latentia.linalg.arrays import Arrays
from latentia.models.bound import BoundModel
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_model import observed_model, rows_model
from latentia.models.factor.paths_priors import PathPriors, resolve, signed_log_prior, site_values
from latentia.models.factor.priors import FactorPriors
from latentia.models.factor.reduction import JITTER, oriented, reflections
from latentia.models.factor.sites import typical_size
from latentia.runtime import blas_threads_for, double_precision

_STARTS, _STEPS = 3, 25
_MOST_PRIOR_ROUNDS = 200


class PathProblem:
    def __init__(
        self, paths: Paths, data: Standardized, groups: Sequence[Standardized], priors: FactorPriors
    ) -> None:
        self.paths, self.data, self.groups = paths, data, groups
        signed = (priors.loadings, priors.regressions, priors.factor_means)
        self._may_prefer_a_sign = any(prior is not None for prior in signed)
        self.priors, self.described = resolve(priors, paths, data.center, data.scale)

    def model(self) -> BoundModel:
        options = (("paths", self.paths), ("tail_df", self.data.tail_df))
        units = tuple(map(np.array, zip(*((own.center, own.scale) for own in self.groups))))
        x = [own.observation for own in self.groups]
        return BoundModel(observed_model, options, {"x": x, "priors": self.priors, "units": units})

    def minibatches(self, size: int) -> Minibatches:
        tables = [(own, own.table) for own in self.groups if own.table is not None]
        rows = np.vstack(
            [
                np.column_stack([own.standard(table), np.full(len(table), code)])
                for code, (own, table) in enumerate(tables)
            ]
        )
        weights = np.concatenate([table.counts for _, table in tables])
        model = replace(self.model(), function=rows_model).with_options(gaps=self.data.has_gaps)
        weighted = None if (weights == 1).all() else weights
        return Minibatches(model.with_arguments(x=rows), min(size, len(rows)), weighted)

    def aligned(self, points: np.ndarray) -> np.ndarray:
        """(chain, draw, d). A prior that prefers a sign has already chosen it."""
        flat = points.reshape(-1, self.paths.size)
        return oriented(self.paths, flat, self.data.scale, self._near_mode[1]).reshape(points.shape)

    @cached_property
    @double_precision()
    def _near_mode(self) -> tuple[Summit, list[int]]:
        """The likelihood's optimum, kept off the boundary; and the signs that the prior chose."""
        problem, rng = Problem(self.paths, self.data, self.groups), np.random.default_rng(0)
        weight, chosen = min(0.05, 1 / self.data.n), []
        with blas_threads_for(self.paths.size):
            starts = [problem.start(rng if number else None) for number in range(_STARTS)]
            found = [problem.climb(start, _STEPS, weight, weight) for start in starts]
        best = max(found, key=lambda own: own.log_likelihood)
        point = oriented(self.paths, best.point[None], self.data.scale)[0]
        for place, turned in reflections(self.paths).items() if self._may_prefer_a_sign else ():
            pair = point, np.where(turned, -point, point)
            heights = [signed_log_prior(self.paths, self.priors, own) for own in pair]
            if abs(heights[0] - heights[1]) > 1e-9:
                point = pair[int(np.argmax(heights))]
                chosen.append(place)
        return best._replace(point=point), chosen

    def start(self) -> Start:
        point, _, _, df = self._near_mode[0]
        unbounded = ~self.paths.entries.is_covariance[self.paths.leaders]
        values = site_values(self.paths, self.priors, point)
        moved = site_values(
            self.paths, self.priors, point + self.paths.units(self.data.scale) * unbounded
        )
        sizes = {k: moved[k] - v for k, v in values.items() if (moved[k] != v).all()}
        sizes = {k: size for k, size in sizes.items() if not _is_bounded(self.priors, k)}
        if self.data.tail_df is None:
            values["tail_df"] = np.array(np.clip(df, 2.5, 50.0))
        return Start(values, self.data.n, sizes)

    @double_precision()
    def prior_draws(self, count: int, seed: int) -> Arrays:
        """With a leading (1, count). Draws where the prior is cut off are made again."""
        model, kept = replace(self.model(), function=rows_model).with_arguments(x=None), []
        slack = np.diag(JITTER * self.priors.variances)
        for number in range(_MOST_PRIOR_ROUNDS):
            drawn = prior_parameters(model, count, seed * _MOST_PRIOR_ROUNDS + number)
            matrices = np.nan_to_num(self.paths.residuals(drawn["parameters"][0]) + slack, nan=-1)
            spread = np.sqrt(self.priors.variances)
            valid = (np.linalg.eigvalsh(matrices / np.outer(spread, spread)) > 0).all(axis=(1, 2))
            valid &= np.isfinite(drawn["parameters"][0]).all(axis=1)
            kept.append({name: values[:, valid] for name, values in drawn.items()})
            if sum(own["parameters"].shape[1] for own in kept) >= count:
                return {k: np.concatenate([own[k] for own in kept], 1)[:, :count] for k in drawn}
        raise FitError("The priors seldom give a valid covariance matrix with the fixed values.")


def _is_bounded(priors: PathPriors, site: str) -> bool:
    prior = priors.families[site.rpartition("_")[0]]
    return not typical_size(site, prior, np.ones(1))
