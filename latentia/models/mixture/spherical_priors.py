"""Priors on spherical clusters: as NumPyro sites, and in conjugate form."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.special import gammaln, logsumexp

from latentia.linalg.arrays import Array, Arrays
from latentia.models.mixture.clusters import TINY, Clusters, Rng, Totals, pooled
from latentia.models.mixture.covariance import Piece
from latentia.models.mixture.priors import MixturePriors, inverse_gamma, variance_prior
from latentia.models.mixture.spherical import Spherical
from latentia.models.priors import describe_prior
from latentia.models.sites import sample_variances, variance_log_prior
from latentia.runtime import double_precision

# Log variances, about that within clusters, where a prior that is not conjugate is tabulated.
_TABULATED = np.linspace(-40, 40, 1601)
# Nodes of a quadrature in standard deviations: close near the peak, and reaching far.
_NODES, _STEP = np.linspace(-4, 4, 41, retstep=True)
_NO_CELLS = 0.01


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SphericalPrior:
    """A `CovariancePrior`. Its site is "variances", (k,) or (1,) if shared, or "variances_sqrt"."""

    variances: dist.Distribution | None
    sds: dist.Distribution | None
    within: float
    shared: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, stated: MixturePriors, within: np.ndarray, form: Spherical) -> "SphericalPrior":
        return cls(variance_prior(stated, within.item()), stated.sds, within.item(), form.shared)

    def describe(self) -> dict[str, str]:
        priors = {"variances": self.variances, "sds": self.sds}
        return {name: describe_prior(prior) for name, prior in priors.items() if prior is not None}

    def sample(self, n_clusters: int, n_columns: int) -> dict[str, Array]:
        shape = (1 if self.shared else n_clusters,)
        stated = sample_variances("variances", shape, self.variances, self.sds)
        return {"variances": jnp.broadcast_to(stated, (n_clusters,))}

    def near(self, named: Arrays) -> "SphericalPrior":
        return self

    def start(self, named: Arrays, weights: np.ndarray, n_columns: int) -> tuple[Arrays, Arrays]:
        shares = pooled(weights, self.shared, 0)
        variances, size = named["variances"][: len(shares)], np.sqrt(2 / (shares * n_columns))
        if self.sds is None:
            return {"variances": variances}, {"variances": size}
        return {"variances_sqrt": np.sqrt(variances)}, {"variances_sqrt": size / 2}

    def conjugate(self, center: np.ndarray, spread: np.ndarray, unit: np.ndarray) -> "NormalGamma":
        (shape, rate), table = inverse_gamma(self.variances, self.within), None
        if type(self.variances) is not dist.InverseGamma:
            logs = np.log(self.within) + _TABULATED
            with double_precision():
                density = np.asarray(_log_prior(np.exp(logs), self.variances, self.sds)) + logs
            table = logs + 2 * np.log(unit), np.fmax(density, -1e12)
        return NormalGamma(center, spread, shape, (unit**2 * rate).item(), self.shared, table)


class NormalGamma(NamedTuple):
    """A `Conjugate`: mu_cj ~ N(center_j, spread_j^2) and s_c^2 ~ InverseGamma(shape, rate)."""

    center: np.ndarray  # (d,)
    spread: np.ndarray  # (d,)
    shape: float
    rate: float
    shared: bool
    # Log variances and their log density, under a stated prior that this stands in for.
    stated: tuple[np.ndarray, np.ndarray] | None

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        return clusters

    def update(self, clusters: Clusters, totals: Totals, rng: Rng) -> Clusters:
        variances = clusters.variances[..., None]
        precision = totals.mass / variances + self.spread**-2
        pull = totals.residuals / variances + (self.center - clusters.means) / self.spread**2
        if rng is not None:
            pull += rng.standard_normal(pull.shape) * np.sqrt(precision)
        move = pull / precision
        gamma = self.shape + self._pooled(totals.n_cells) / 2
        if rng is not None:
            # A vague prior on an empty cluster can give a gamma variate of exactly zero.
            gamma = np.maximum(rng.standard_gamma(gamma), 1e-100)
        drawn = (self.rate + self._pooled(totals.about(move).squares) / 2) / gamma
        variances = np.broadcast_to(drawn, clusters.weights.shape)
        return Clusters(clusters.weights, clusters.means + move, variances)

    def log_density(self, clusters: Clusters) -> np.ndarray:
        logs = np.log(clusters.variances[..., : 1 if self.shared else None])
        distances = (((clusters.means - self.center) / self.spread) ** 2).sum(axis=(-2, -1))
        return self._of_logs(logs).sum(axis=-1) - distances / 2

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """The means are integrated out exactly, and the log variances by quadrature."""
        move = totals.residuals / np.maximum(totals.mass, TINY)
        squares, n_cells = self._pooled(totals.about(move).squares), self._pooled(totals.n_cells)
        spent = self._pooled(np.minimum(totals.cells, 1).mean(axis=-1) * move.shape[-1])
        shape = self.shape + (n_cells - spent) / 2
        width = np.maximum(shape, 1) ** -0.5
        nodes = _NODES.reshape(-1, *[1] * shape.ndim)
        logs = np.log((self.rate + squares / 2) / shape) + width * np.sinh(nodes)

        misses = totals.mass * (clusters.means + move - self.center) ** 2
        room = totals.mass * self.spread**2
        of_means = [
            (np.log1p(room / variances) + misses / (variances + room)).sum(axis=-1)
            for variances in np.exp(logs)[..., None]
        ]
        misfit = n_cells * logs + squares * np.exp(-logs) + self._pooled(np.array(of_means))
        prior = self._of_logs(logs) if self.stated is None else np.interp(logs, *self.stated)
        integral = logsumexp(prior - misfit / 2 + np.log(width * _STEP * np.cosh(nodes)), axis=0)
        own = totals.n_cells * np.log(clusters.variances) + totals.squares / clusters.variances
        return np.where(n_cells < _NO_CELLS, 0, integral + self._pooled(own) / 2).sum(axis=-1)

    def squares(self) -> float:
        return 2 * self.rate / len(self.center)

    def _of_logs(self, logs: np.ndarray) -> np.ndarray:
        excess = np.log(self.rate) - logs
        return self.shape * excess - np.exp(excess) - gammaln(self.shape)

    def _pooled(self, values: np.ndarray) -> np.ndarray:
        return pooled(values, self.shared, -1)


_log_prior = jax.jit(variance_log_prior)
