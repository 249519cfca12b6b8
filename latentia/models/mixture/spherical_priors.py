"""The prior on spherical clusters, in conjugate form."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from latentia.models.mixture.clusters import TINY, Clusters, Held, Rng, Totals, pooled
from latentia.models.mixture.covariance import Piece
from latentia.models.mixture.scale import Scale, log_inverse_gamma

# Nodes of a quadrature in standard deviations: close near the peak, and reaching far.
_NODES, _STEP = np.linspace(-4, 4, 41, retstep=True)
_NO_CELLS = 0.01


class NormalGamma(NamedTuple):
    """A `Conjugate`: mu_cj ~ N(center_j, spread_j^2) and s_c^2 ~ InverseGamma(a, rate b)."""

    center: np.ndarray  # (d,)
    spread: np.ndarray  # (d,)
    scale: Scale
    shared: bool
    # Log variances and their log density, under a stated prior that this stands in for.
    stated: tuple[np.ndarray, np.ndarray] | None

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        return clusters

    def update(self, clusters: Clusters, totals: Totals, rng: Rng, held: Held = None) -> Clusters:
        variances = clusters.variances[..., None]
        precision = totals.mass / variances + self.spread**-2
        pull = totals.residuals / variances + (self.center - clusters.means) / self.spread**2
        if rng is not None:
            pull += rng.standard_normal(pull.shape) * np.sqrt(precision)
        move = pull / precision
        gamma = self.scale.shape + self._pooled(totals.n_cells) / 2
        if rng is not None:
            # A vague prior on an empty cluster can give a gamma variate of exactly zero.
            gamma = np.maximum(rng.standard_gamma(gamma), 1e-100)
        rate = self._rate(clusters, rng, held) + self._pooled(totals.about(move).squares) / 2
        variances = np.broadcast_to(rate / gamma, clusters.weights.shape)
        return Clusters(clusters.weights, clusters.means + move, variances)

    def log_density(self, clusters: Clusters) -> np.ndarray:
        own, rate = self._own(clusters), self._rate(clusters, None)
        distances = (((clusters.means - self.center) / self.spread) ** 2).sum(axis=(-2, -1))
        of_variances = log_inverse_gamma(own, self.scale.shape, rate).sum(axis=-1)
        return of_variances + self.scale.log_density(rate[..., None]) - distances / 2

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """The means are integrated out exactly, and the log variances by quadrature."""
        move = totals.residuals / np.maximum(totals.mass, TINY)
        squares, n_cells = self._pooled(totals.about(move).squares), self._pooled(totals.n_cells)
        spent = self._pooled(np.minimum(totals.cells, 1).mean(axis=-1) * move.shape[-1])
        shape, rate = self.scale.shape + (n_cells - spent) / 2, self._rate(clusters, None)
        width = np.maximum(shape, 1) ** -0.5
        nodes = _NODES.reshape(-1, *[1] * shape.ndim)
        logs = np.log((rate + squares / 2) / shape) + width * np.sinh(nodes)

        misses = totals.mass * (clusters.means + move - self.center) ** 2
        room = totals.mass * self.spread**2
        of_means = [
            (np.log1p(room / variances) + misses / (variances + room)).sum(axis=-1)
            for variances in np.exp(logs)[..., None]
        ]
        misfit = n_cells * logs + squares * np.exp(-logs) + self._pooled(np.array(of_means))
        if self.stated is None:
            prior = log_inverse_gamma(np.exp(logs), self.scale.shape, rate)
            of_scale = self.scale.log_density(rate[..., None])
            of_scale = of_scale + self.scale.log_width(n_cells[..., None])[..., 0]
        else:
            prior, of_scale = np.interp(logs, *self.stated), 0.0
        integral = logsumexp(prior - misfit / 2 + np.log(width * _STEP * np.cosh(nodes)), axis=0)
        own = totals.n_cells * np.log(clusters.variances) + totals.squares / clusters.variances
        of_clusters = np.where(n_cells < _NO_CELLS, 0, integral + self._pooled(own) / 2)
        return of_clusters.sum(axis=-1) + of_scale

    def squares(self) -> np.ndarray:
        return 2 * self.scale.floor / len(self.center)

    def _own(self, clusters: Clusters) -> np.ndarray:
        return clusters.variances[..., : 1 if self.shared else None]

    def _rate(self, clusters: Clusters, rng: Rng, held: Held = None) -> np.ndarray:
        """b, (..., 1)."""
        return self.scale.rates(self._own(clusters)[..., None], rng, held)[..., 0]

    def _pooled(self, values: np.ndarray) -> np.ndarray:
        return pooled(values, self.shared, -1)
