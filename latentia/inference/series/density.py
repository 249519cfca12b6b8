"""The density of `series_model` with anchors, and its gradient, in NumPy."""

from typing import Any

import numpy as np
from scipy.special import expit

from latentia.inference.density import Evaluated, flattened
from latentia.inference.factor.loadings_density import triangular_layout
from latentia.inference.recoded import Recoded
from latentia.linalg.arrays import Arrays
from latentia.models.factor.paths_sites import Pullback
from latentia.models.factor.sites import ResolvedPriors
from latentia.models.plain_priors import Normal
from latentia.models.series.autoregression import prior_scales
from latentia.models.series.process import Free
from latentia.models.series.smoothing import Series

_SMALL_NOISE = 0.1  # of a column's variance
_NEWTON_STEPS = 12


class SeriesDensity:
    """A `SweptDensity` for a `series` less `origin`, made at the sites' `values`.

    The loadings are lower triangular once the `anchors` are put first. Their diagonal and the noise
    variances are positive, so a point holds their logarithms.
    """

    def __init__(
        self,
        series: Series,
        priors: ResolvedPriors,
        anchors: np.ndarray,
        origin: np.ndarray,
        values: Arrays,
    ) -> None:
        p, (m, r) = series.shape[1], series.orders
        self._series, self._origin = series, origin
        self._priors: Any = priors
        self._on_factors = Normal(0.0, prior_scales(m)[:, None, None])
        self._on_noise = Normal(0.0, prior_scales(r))
        self._diagonal, self._free, self._powers = triangular_layout(p, anchors)
        self.layout = self._unconstrained_sites(values)
        ends = np.cumsum([site.size for site in self.layout.values()])
        self._parts = list(map(slice, [0, *ends], ends))

    def unconstrained(self, values: Arrays) -> np.ndarray:
        return flattened(self._unconstrained_sites(values))

    def evaluate(self, points: np.ndarray) -> Evaluated:
        parameters, log_prior = self.with_prior(points)
        heights, slopes = self._with_slopes(Free(**parameters))
        return Evaluated(-(heights + log_prior), -slopes, parameters)

    def gradient(self, points: np.ndarray) -> np.ndarray:
        """Every point is inside the priors' support, so their densities are not needed."""
        return -self._with_slopes(self._free_at(points))[1]

    def with_prior(self, points: np.ndarray) -> tuple[Arrays, np.ndarray]:
        free, priors, k = self._free_at(points), self._priors, len(points)
        log_diagonal, log_noise = points[:, self._parts[0]], points[:, self._parts[3]]
        terms = [
            _or_nan(priors.loadings.log_prob, free.loadings, (k,)),
            log_diagonal * self._powers,
            priors.mean.log_prob(free.mean),
            priors.noise_variances.log_prob(free.noise_variances) + log_noise,
            self._on_factors.log_prob(free.factor_partials),
            self._on_noise.log_prob(free.noise_partials),
        ]
        log_prior = np.concatenate([term.reshape(k, -1) for term in terms], axis=1).sum(axis=1)
        return free._asdict(), log_prior

    def given(self, x: Any) -> "SeriesDensity":
        raise NotImplementedError("A series has no moments to draw.")

    def _free_at(self, points: np.ndarray) -> Free:
        k, (_, p, q) = len(points), self._series.shape
        log_diagonal, below, mean, log_noise, factors, noise = (
            points[:, part].reshape(k, *site.shape)
            for part, site in zip(self._parts, self.layout.values())
        )
        loadings = np.zeros((k, p, q))
        loadings[:, *self._diagonal], loadings[:, *self._free] = np.exp(log_diagonal), below
        return Free(mean, loadings, np.exp(log_noise), factors, noise)

    def _with_slopes(self, free: Free) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood (k,), and the gradient (k, d) of the log posterior."""
        priors, k = self._priors, len(free.mean)
        process, pull_back = free._replace(mean=free.mean - self._origin).process()
        heights, slopes = self._series.with_gradient(process)
        by, variances = pull_back(slopes), free.noise_variances
        by_loadings = by.loadings + _or_nan(
            priors.loadings.slope, free.loadings, free.loadings.shape
        )
        parts = [
            (by_loadings * free.loadings)[:, *self._diagonal] + self._powers,
            by_loadings[:, *self._free],
            by.mean + priors.mean.slope(free.mean),
            by.noise_variances + priors.noise_variances.slope(variances) * variances + 1,
            (by.factor_partials + self._on_factors.slope(free.factor_partials)).reshape(k, -1),
            (by.noise_partials + self._on_noise.slope(free.noise_partials)).reshape(k, -1),
        ]
        return heights, np.concatenate(parts, axis=1)

    def _unconstrained_sites(self, values: Arrays) -> Arrays:
        (_, p, q), (m, r) = self._series.shape, self._series.orders
        return {
            "anchor_loadings": np.log(values.get("anchor_loadings", np.zeros(0))),
            "free_loadings": values.get("free_loadings", np.zeros(0)),
            "mean": values["mean"],
            "noise_variances": np.log(values["noise_variances"]),
            "factor_partials": values.get("factor_partials", np.zeros((m, q, q))),
            "noise_partials": values.get("noise_partials", np.zeros((p, r))),
        }


def _or_nan(function: Any, loadings: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A path may stray to loadings so large that the pooled prior's algebra fails."""
    try:
        return function(loadings)
    except np.linalg.LinAlgError:
        if len(loadings) == 1:
            return np.full(shape, np.nan)
        return np.concatenate([_or_nan(function, x[None], (1, *shape[1:])) for x in loadings])


class Evened(Recoded):
    """A `SeriesDensity` of n periods in coordinates in which it is nearer to normal.

    The log of a noise variance that may be zero has a long left tail, which is drawn in. A mean is
    the less sure the more its noise persists, so it is measured in about its own standard error.
    """

    def __init__(
        self, density: SeriesDensity, n: int, origin: np.ndarray, spread: np.ndarray
    ) -> None:
        ends = np.cumsum([0, *(site.size for site in density.layout.values())])
        self._mean, self._noise, _, self._partials = map(slice, ends[2:], ends[3:])
        self._n, self._origin, self._variances = n, origin, spread**2
        self._knee = np.log(_SMALL_NOISE * self._variances)
        super().__init__(density)

    def inner(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, Pullback]:
        points, own = u.copy(), u[:, self._noise]
        depth, share = np.logaddexp(0, -own), expit(-own)
        points[:, self._noise] = self._knee + own - depth**2 / 2
        stretch = 1 + depth * share
        units, by_noise, by_partials = self._units_of_means(points)
        offsets = units * u[:, self._mean]
        points[:, self._mean] = self._origin + offsets

        def pull(gradient: np.ndarray) -> np.ndarray:
            pulled, by_log_units = gradient.copy(), gradient[:, self._mean] * offsets - 1
            pulled[:, self._mean] *= units
            pulled[:, self._noise] += by_log_units * by_noise
            pulled[:, self._noise] *= stretch
            pulled[:, self._noise] += share * (share + depth * (1 - share)) / stretch
            lags = (self._partials.stop - self._partials.start) // units.shape[1]
            pulled[:, self._partials] += (by_log_units * by_partials).repeat(lags, axis=1)
            return pulled

        return points, np.log(stretch * units).sum(axis=1), pull

    def _outer(self, inner: np.ndarray) -> np.ndarray:
        u, wanted = inner.copy(), inner[self._noise] - self._knee
        u[self._mean] = (inner[self._mean] - self._origin) / self._units_of_means(inner[None])[0]
        own = wanted
        for _ in range(_NEWTON_STEPS):
            depth = np.logaddexp(0, -own)
            own = own - (own - depth**2 / 2 - wanted) / (1 + depth * expit(-own))
        u[self._noise] = own
        return u

    def _units_of_means(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(k, p), times sqrt(n); and their logs' slopes in the log variance and in each partial."""
        log_noise = points[:, self._noise]
        total = points[:, self._partials].reshape(*log_noise.shape, -1).sum(axis=2)
        # The noise's long-run variance is exp(2 total) times its own, but no more than n times.
        bounded = expit(2 * total - np.log(self._n))
        long_run = self._n * bounded * np.exp(log_noise)
        squares = long_run + self._variances / 2
        shares = long_run / squares
        return np.sqrt(squares), shares / 2, shares * (1 - bounded)
