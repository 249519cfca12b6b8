"""A dynamic factor model's likelihood and prior with every constant, for its evidence."""

import numpy as np

from latentia.inference.evidence.copies import Triangles
from latentia.inference.evidence.joint import Integral
from latentia.inference.evidence.priors import Entries
from latentia.inference.series.bayes import SeriesTarget
from latentia.inference.series.orientation import following, uncorrelated
from latentia.inference.series.problem import in_units
from latentia.linalg.arrays import Arrays
from latentia.models.plain_priors import Normal
from latentia.models.series.autoregression import prior_scales
from latentia.models.series.process import Free
from latentia.models.series.smoothing import Series

_WORK_A_CELL = 50


class SeriesJoint:
    """A `Joint`. `parameters` are the posterior's draws, as its result holds them.

    A point has triangular loadings, the mean, the noise's sds and the partials, in the priors'
    units. Rotation changes neither the partials' prior nor their volume.
    """

    n_turns = 0

    def __init__(self, target: SeriesTarget, parameters: Arrays) -> None:
        problem, lead, self._target = target.problem, parameters["mean"].shape[:2], target
        self._series = Series(target.spread * problem.values, problem.structure.q, problem.orders)
        self._log_jacobian = -problem.data.counts @ np.log(target.scale)
        self.work = _WORK_A_CELL * problem.values.size
        draws = {name: x.reshape(np.prod(lead), *x.shape[2:]) for name, x in parameters.items()}
        shift = (target.origin - problem.data.center) / target.scale
        draws = in_units(uncorrelated(draws), shift, 1 / target.scale)
        self._triangles = Triangles.of(draws["loadings"], draws["noise_variances"])
        entries = self._triangles.coordinates(draws["loadings"])
        free = Free.of(following(draws, draws | {"loadings": self._triangles.loadings(entries)}))
        parts = free._replace(loadings=entries, noise_variances=np.sqrt(free.noise_variances))
        self._shapes = [part.shape[1:] for part in parts]
        self._ends = np.cumsum([part[0].size for part in parts])[:-1]
        self.draws = np.hstack([part.reshape(len(part), -1) for part in parts]).reshape(*lead, -1)

    def log_prior(self, points: np.ndarray, turns: np.ndarray, scale: float) -> np.ndarray:
        mean, entries, sds, factors, noise = self._parts(points)
        priors, (m, r), k = self._target.priors, self._series.orders, len(points)
        loadings, columns = self._triangles.loadings(entries), np.ones(mean.shape[1], bool)
        on_loadings = Entries.of_location(priors.loadings, np.ones(loadings.shape[1:], bool))
        total = self._triangles.log_volume(entries)
        total += on_loadings.log_prob(loadings.reshape(k, -1), scale)
        total += Entries.of_location(priors.mean, columns).log_prob(mean, scale)
        # The logarithms also rule out negative sds.
        if priors.noise_sds is None:
            total += Entries(priors.noise_variances, columns, 2).log_prob(sds**2, scale)
            total += np.log(2 * sds).sum(axis=1)
        else:
            total += Entries(priors.noise_sds, columns, 1).log_prob(sds, scale)
            total += 0 * np.log(sds).sum(axis=1)
        total += Normal(0.0, prior_scales(m)[:, None, None]).log_prob(factors).sum(axis=(1, 2, 3))
        return total + Normal(0.0, prior_scales(r)).log_prob(noise).sum(axis=(1, 2))

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        mean, entries, sds, *partials = self._parts(points)
        free = Free(
            mean - self._target.origin, self._triangles.loadings(entries), sds**2, *partials
        )
        return self._series.log_likelihood(free.process()[0]) + self._log_jacobian

    def log_mass(self, scale: float, aim: float, rng: np.random.Generator) -> Integral:
        return Integral(0.0, 0.0)

    def _parts(self, points: np.ndarray) -> list[np.ndarray]:
        parts = zip(np.split(points, self._ends, axis=1), self._shapes)
        return [part.reshape(len(points), *shape) for part, shape in parts]
