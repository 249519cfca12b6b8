"""x_t = mean + L z_t + e_t, with autoregressive z and e, under k values of the parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latentia.linalg.arrays import Arrays
from latentia.models.series import autoregression as ar


class Orders(NamedTuple):
    lags: int
    noise_lags: int


class Process(NamedTuple):
    """In the form that conditioning takes. Gradients have the same fields."""

    mean: np.ndarray  # (k, p)
    loadings: np.ndarray  # (k, p, q)
    factor_filters: np.ndarray  # (k, m + 1, q, (m + 1) q)
    noise_filters: np.ndarray  # (k, p, r + 1, 1, r + 1)

    @classmethod
    def of(cls, draws: Arrays) -> "Process":
        """From a result's arrays, each (k, ...)."""
        factors, noise = _autocorrelations(draws)
        noise = noise * draws["noise_variances"][..., None, None, None]
        return cls(draws["mean"], draws["loadings"], *map(ar.filters_from, (factors, noise)))

    @property
    def orders(self) -> Orders:
        return Orders(self.factor_filters.shape[-3] - 1, self.noise_filters.shape[-3] - 1)

    def take(self, draws: slice | np.ndarray) -> "Process":
        return Process(*(values[draws] for values in self))

    def simulate(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """(k, n, p): a series under each."""
        k, p, q = self.loadings.shape
        factors = ar.simulate(self.factor_filters, rng.standard_normal((k, n, q)))
        noise = ar.simulate(self.noise_filters, rng.standard_normal((k, p, n, 1)))
        return self.mean[:, None] + factors @ self.loadings.mT + noise[..., 0].mT


class Free(NamedTuple):
    """The parameters as engines move them: any values with positive variances are stationary."""

    mean: np.ndarray  # (k, p)
    loadings: np.ndarray  # (k, p, q)
    noise_variances: np.ndarray  # (k, p), of the noise itself and not of its innovations
    factor_partials: np.ndarray  # (k, m, q, q)
    noise_partials: np.ndarray  # (k, p, r)

    @classmethod
    def of(cls, draws: Arrays) -> "Free":
        """The inverse of `reported`, for uncorrelated factors."""
        factors, noise = map(ar.partials_of, _autocorrelations(draws))
        return cls(
            draws["mean"], draws["loadings"], draws["noise_variances"], factors, noise[..., 0, 0]
        )

    def process(self) -> tuple[Process, Callable[[Process], "Free"]]:
        """Also what takes a gradient back. That in the variances is in their logarithms."""
        factor_filters, pull_factors = ar.filters_of(self.factor_partials)
        unit_filters, pull_noise = ar.filters_of(self.noise_partials[..., None, None])
        weights = self.noise_variances[..., None, None, None] ** -0.5
        process = Process(self.mean, self.loadings, factor_filters, unit_filters * weights)

        def pull_back(by: Process) -> Free:
            return Free(
                by.mean,
                by.loadings,
                -(by.noise_filters * process.noise_filters).sum(axis=(-3, -2, -1)) / 2,
                pull_factors(by.factor_filters),
                pull_noise(by.noise_filters * weights)[..., 0, 0],
            )

        return process, pull_back

    def take(self, draws: np.integer | slice | np.ndarray) -> "Free":
        return Free(*(values[draws] for values in self))

    def reported(self) -> dict[str, ar.Alike]:
        """As a result holds them, in NumPy or JAX. An order of 0 has no arrays."""
        found = {name: getattr(self, name) for name in ("loadings", "noise_variances", "mean")}
        if np.prod(self.factor_partials.shape[-3:]):
            filters = ar.filters_of(self.factor_partials)[0]
            found["transition"] = ar.transitions_of(filters)
            found["factor_autocorrelations"] = ar.autocovariances_of(filters)[..., 1:, :, :]
        if self.noise_partials.shape[-1]:
            filters = ar.filters_of(self.noise_partials[..., None, None])[0]
            found["noise_autocorrelations"] = ar.autocovariances_of(filters)[..., 1:, 0, 0]
        return found


def _autocorrelations(draws: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """From lag 0: the factors' (k, m + 1, q, q), and the noise's (k, p, r + 1, 1, 1)."""
    k, p, q = draws["loadings"].shape
    first = draws.get("factor_correlations", np.broadcast_to(np.eye(q), (k, q, q)))
    later = draws.get("factor_autocorrelations", np.zeros((k, 0, q, q)))
    noise = [np.ones((k, p, 1)), draws.get("noise_autocorrelations", np.zeros((k, p, 0)))]
    factors = np.concatenate([first[:, None], later], axis=1)
    return factors, np.concatenate(noise, axis=2)[..., None, None]
