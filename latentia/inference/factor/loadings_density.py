"""The density of an exploratory `observed_model` with anchors, and its gradient, in NumPy."""

from typing import Any

import numpy as np

from latentia.inference.density import Evaluated, flattened
from latentia.linalg.arrays import Arrays
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.noise import Noise
from latentia.models.factor.observation import Likelihood, gradient
from latentia.models.factor.sites import ResolvedPriors
from latentia.models.plain_priors import Normal, Plain

Places = tuple[np.ndarray, np.ndarray]  # rows and columns


def can_write(priors: ResolvedPriors) -> bool:
    """Whether `LoadingDensity` takes these priors, given that they allow anchors."""
    normal = [priors.mean, *(priors.coefficients or ())[:1]]
    return all(isinstance(x, Normal) for x in normal) and isinstance(priors.noise_variances, Plain)


def triangular_layout(p: int, anchors: np.ndarray) -> tuple[Places, Places, np.ndarray]:
    """Where the diagonal and the entries below it lie in L (p, q); and the diagonal's powers.

    Those are the Jacobians of its logarithm, and of L = T Q (Leung and Drton).
    """
    q = len(anchors)
    order = np.append(anchors, np.delete(np.arange(p), anchors))
    below, factor = np.tril_indices(p, -1, q)
    return (anchors, np.arange(q)), (order[below], factor), np.arange(q, 0.0, -1)


class LoadingDensity:
    """A `Density` for normal rows less `origin`, made at the sites' `values`.

    The loadings are lower triangular once the `anchors` are put first. Their diagonal and the noise
    variances are positive, so a point holds their logarithms.
    """

    def __init__(
        self,
        rows: Likelihood,
        noise: Noise,
        priors: ResolvedPriors,
        anchors: np.ndarray,
        origin: np.ndarray,
        values: Arrays,
    ) -> None:
        self._rows, self._noise, self._origin = rows, noise, origin
        self._priors: Any = priors
        p, _ = self._shape = len(origin), len(anchors)
        self._diagonal, self._free, self._powers = triangular_layout(p, anchors)
        self.layout = self._unconstrained_sites(values)
        self._splits = np.cumsum([site.size for site in self.layout.values()])[:4]

    def unconstrained(self, values: Arrays) -> np.ndarray:
        return flattened(self._unconstrained_sites(values))

    def evaluate(self, points: np.ndarray) -> Evaluated:
        parameters, log_density = self.with_prior(points)
        mean, loadings, variances = (parameters[k] for k in ("mean", "loadings", "noise_variances"))
        priors, root, slopes = self._priors, np.eye(self._shape[1]), np.full_like(points, np.nan)
        for k in np.flatnonzero(np.isfinite(log_density)):
            noise = np.broadcast_to(variances[k], mean[k].shape)
            at = Estimate(mean[k] - self._origin, loadings[k], noise, root)
            if priors.coefficients is not None:
                at = at._replace(coefficients=parameters["coefficients"][k])
            try:
                sums = self._rows.expect(at)
            except np.linalg.LinAlgError:
                log_density[k] = np.nan
                continue
            log_density[k] += sums.log_likelihood
            by = gradient(at, sums)
            by_loadings = by.loadings + priors.loadings.slope(loadings[k])
            by_noise = self._noise.summed(by.noise) + priors.noise_variances.slope(variances[k])
            slopes[k] = np.hstack(
                [
                    (by_loadings * loadings[k])[self._diagonal] + self._powers,
                    by_loadings[self._free],
                    by.mean + priors.mean.slope(mean[k]),
                    by_noise * variances[k] + 1,
                    self._by_regressions(at.coefficients, by.coefficients),
                ]
            )
        return Evaluated(-log_density, -slopes, parameters)

    def with_prior(self, points: np.ndarray) -> tuple[Arrays, np.ndarray]:
        log_diagonal, free, mean, log_noise, regressions = np.split(points, self._splits, axis=1)
        loadings, variances = np.zeros((len(points), *self._shape)), np.exp(log_noise)
        loadings[:, *self._diagonal], loadings[:, *self._free] = np.exp(log_diagonal), free
        priors = self._priors
        try:
            log_prior = priors.loadings.log_prob(loadings).reshape(len(points), -1).sum(axis=1)
        except np.linalg.LinAlgError:
            log_prior = np.full(len(points), np.nan)
        log_prior += log_diagonal @ self._powers + priors.mean.log_prob(mean).sum(axis=1)
        log_prior += (priors.noise_variances.log_prob(variances) + log_noise).sum(axis=1)
        variances = variances.reshape(len(points), *self._noise.shape(self._shape[0]))
        parameters = {"mean": mean.copy(), "noise_variances": variances, "loadings": loadings}
        if priors.coefficients is not None:
            prior, units = priors.coefficients
            regressions = regressions.reshape(len(points), *units.shape)
            log_prior += prior.log_prob(regressions).sum(axis=(1, 2))
            parameters["coefficients"] = regressions * units
        return parameters, log_prior

    def _by_regressions(self, coefficients: np.ndarray, slope: np.ndarray) -> np.ndarray:
        if self._priors.coefficients is None:
            return np.zeros(0)
        prior, units = self._priors.coefficients
        return np.ravel(slope * units + prior.slope(coefficients / units))

    def _unconstrained_sites(self, values: Arrays) -> Arrays:
        return {
            "anchor_loadings": np.log(values["anchor_loadings"]),
            "free_loadings": values["free_loadings"],
            "mean": values["mean"],
            "noise_variances": np.log(values["noise_variances"]),
        } | {name: values[name] for name in values.keys() & {"regressions"}}
