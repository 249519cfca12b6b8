"""Priors on diagonal clusters and on those with factors: as NumPyro sites, and for Gibbs."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.linalg import qr
from scipy.special import gammaln

from latentia.linalg.arrays import Array, Arrays
from latentia.linalg.wishart import bartlett_factors
from latentia.models.mixture.clusters import Clusters, Rng, Totals, normal_draw, pooled
from latentia.models.mixture.covariance import Piece
from latentia.models.mixture.low_rank import LowRank, errors_after, joined
from latentia.models.mixture.priors import MixturePriors, inverse_gamma, variance_prior
from latentia.models.priors import describe_prior
from latentia.models.sites import derived, sample_array, sample_variances


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LowRankPrior:
    """A `CovariancePrior`. A shared shape's sites have one row, not one for each cluster."""

    variances: dist.Distribution | None
    sds: dist.Distribution | None
    loading_sds: np.ndarray  # (d or 1,)
    within: np.ndarray
    form: LowRank = field(metadata={"static": True})
    anchors: np.ndarray | None = None  # (k or 1, q): columns whose loadings are lower triangular

    @classmethod
    def of(cls, stated: MixturePriors, within: np.ndarray, form: LowRank) -> "LowRankPrior":
        sds = np.sqrt(within) if stated.loadings is None else stated.loadings.scale
        return cls(variance_prior(stated, within), stated.sds, np.ravel(sds) * 1.0, within, form)

    def describe(self) -> dict[str, str]:
        priors = {self._name: self.variances, "sds": self.sds}
        priors["loadings"] = dist.Normal(0.0, self.loading_sds) if self.form.q else None
        return {name: describe_prior(prior) for name, prior in priors.items() if prior is not None}

    def sample(self, n_clusters: int, n_columns: int) -> dict[str, Array]:
        q, shape = self.form.q, (1 if self.form.shared else n_clusters, n_columns)
        found = {self._name: sample_variances(self._name, shape, self.variances, self.sds)}
        prior = dist.Normal(0.0, self.loading_sds[:, None])
        if self.anchors is not None:
            # This factor keeps the law of L L' (Leung and Drton, 2016).
            free, at = sample_array("free_loadings", prior, (*shape, q)), self._anchored
            corner = jnp.asarray(free)[at]
            logs = jnp.log(jnp.abs(corner.diagonal(0, 1, 2)[:, :-1]))
            numpyro.factor("rotations", (logs @ np.arange(q - 1.0, 0, -1)).sum())
            found["loadings"] = derived("loadings", jnp.asarray(free).at[at].set(jnp.tril(corner)))
        elif q:
            found["loadings"] = sample_array("loadings", prior, (*shape, q))
        return {name: jnp.broadcast_to(x, (n_clusters, *x.shape[1:])) for name, x in found.items()}

    def near(self, named: Arrays) -> "LowRankPrior":
        if self.form.q < 2:
            return self
        slopes = self._own(named["loadings"] / np.sqrt(named[self._name])[..., None])
        anchors = [qr(own.T, mode="r", pivoting=True)[1][: self.form.q] for own in slopes]
        return replace(self, anchors=np.array(anchors))

    def start(self, named: Arrays, weights: np.ndarray, n_columns: int) -> tuple[Arrays, Arrays]:
        noise, root = self._own(named[self._name]), self.sds is not None
        size = pooled(weights, self.form.shared, 0)[:, None] ** -0.5
        name = self._name + "_sqrt" * root
        values, sizes = {name: np.sqrt(noise) if root else noise}, {name: size}
        if self.form.q:
            name, loadings = "loadings", self._own(named["loadings"])
            if self.anchors is not None:
                turn, triangle = np.linalg.qr(loadings[self._anchored].mT)
                signs = np.where(triangle.diagonal(0, 1, 2) < 0, -1, 1)[:, None]
                name, loadings = "free_loadings", loadings @ turn * signs
            values[name], sizes[name] = loadings, (size * np.sqrt(noise))[..., None]
        return values, sizes

    def conjugate(self, center: np.ndarray, spread: np.ndarray, unit: np.ndarray) -> "Regressions":
        shape, rate = inverse_gamma(self.variances, self.within)
        return Regressions(
            center, spread, shape, unit**2 * rate, unit * self.loading_sds, self.form
        )

    @property
    def _name(self) -> str:
        return "noise_variances" if self.form.q else "variances"

    @property
    def _anchored(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.anchors is not None
        return np.arange(len(self.anchors))[:, None], self.anchors

    def _own(self, values: np.ndarray) -> np.ndarray:
        return values[:1] if self.form.shared else values


class Regressions(NamedTuple):
    """A `Conjugate`, with normal means and loadings and inverse-gamma noise. Arrays are (d,)."""

    center: np.ndarray
    spread: np.ndarray
    shape: float
    rate: np.ndarray
    loading_sds: np.ndarray
    form: LowRank

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        return clusters

    def update(self, clusters: Clusters, totals: Totals, rng: Rng) -> Clusters:
        loadings, noise, q = clusters.variances[..., :-1], clusters.variances[..., -1], self.form.q
        precision = totals.mass / noise + self.spread**-2
        pull = (totals.residuals - np.vecdot(totals.grams[..., q, :q], loadings)) / noise
        pull += (self.center - clusters.means) / self.spread**2
        if rng is not None:
            pull += rng.standard_normal(pull.shape) * np.sqrt(precision)
        move = pull / precision
        if q:
            cross = totals.cross[..., :q] - totals.grams[..., q, :q] * move[..., None]
            pull = self._pooled(cross / noise[..., None], 2)
            loadings = loadings * 0 + normal_draw(self._of_loadings(totals, noise), pull, rng)
        shape, rate = self._of_noise(totals, joined(loadings, move))
        noise = 0 * noise + rate / (
            shape if rng is None else rng.standard_gamma(shape).clip(1e-100)
        )
        means = clusters.means + move
        if q and rng is not None:
            means, loadings = self._with_factors_moved(means, loadings, totals, rng)
        return Clusters(clusters.weights, means, joined(loadings, noise))

    def log_density(self, clusters: Clusters) -> np.ndarray:
        own = clusters.variances[..., : 1 if self.form.shared else None, :, :]
        total = _of_logs(own[..., -1], self.shape, self.rate).sum(axis=(-2, -1))
        total -= ((own[..., :-1] / self.loading_sds[:, None]) ** 2).sum(axis=(-3, -2, -1)) / 2
        return total - (((clusters.means - self.center) / self.spread) ** 2).sum(axis=(-2, -1)) / 2

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """The prior's density over the posterior's, with the latter taken as its conditionals."""
        loadings, noise = clusters.variances[..., :-1], clusters.variances[..., -1]
        shape, rate = self._of_noise(totals, joined(loadings, 0 * noise))
        shape = shape - self._pooled(np.minimum(totals.cells, 1), 1) / 2
        own = _of_logs(noise[..., : shape.shape[-2], :], shape, rate)
        scaled = self._of_loadings(totals, noise) * self.loading_sds[:, None, None] ** 2
        own += np.linalg.slogdet(scaled)[1] / 2
        of_means = np.log1p(totals.mass / noise * self.spread**2).sum(axis=(-2, -1)) / 2
        return self.log_density(clusters) - own.sum(axis=(-2, -1)) - of_means

    def squares(self) -> np.ndarray:
        return 2 * self.rate

    def _of_loadings(self, totals: Totals, noise: np.ndarray) -> np.ndarray:
        """(..., k or 1, d, q, q): the precision of each column's."""
        from_rows = self._pooled(totals.grams[..., :-1, :-1] / noise[..., None, None], 3)
        return from_rows + np.eye(self.form.q) / self.loading_sds[:, None, None] ** 2

    def _of_noise(self, totals: Totals, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = self.rate + self._pooled(errors_after(totals, coefficients)[1], 1) / 2
        return self.shape + self._pooled(totals.cells, 1) / 2 + 0 * rate, rate

    def _with_factors_moved(
        self, means: np.ndarray, loadings: np.ndarray, totals: Totals, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Shift z against the means and stretch it against the loadings, as Gibbs does slowly."""
        (d, q), gram = loadings.shape[-2:], totals.gram
        sums, mass, scaled = gram[..., :q, q], gram[..., q:, q:], loadings / self.spread[:, None]
        pull = np.vecmat((means - self.center) / self.spread, scaled) - sums
        shift = normal_draw(mass * np.eye(q) + scaled.mT @ scaled, pull, rng)
        half = shift[..., None] * (sums + mass[..., 0] * shift / 2)[..., None, :]
        squares, df = (
            self._pooled(gram[..., :q, :q] + half + half.mT, 2),
            self._pooled(totals.counts, 0) - d,
        )
        usable = (df >= q)[..., None, None]
        fresh = bartlett_factors(rng, np.maximum(df, q), q, df.size).reshape(squares.shape)
        own = loadings[..., : df.shape[-1], :, :]
        stretched = (
            own @ np.linalg.cholesky(np.where(usable, squares, np.eye(q))) @ np.linalg.inv(fresh)
        )
        loss = ((stretched**2 - own**2) / self.loading_sds[:, None] ** 2).sum(axis=(-2, -1)) / 2
        usable &= (loss < rng.standard_exponential(loss.shape))[..., None, None]
        return means - np.matvec(loadings, shift), np.where(usable, stretched, loadings)

    def _pooled(self, values: np.ndarray, later_axes: int) -> np.ndarray:
        return pooled(values, self.form.shared, -1 - later_axes)


def _of_logs(variances: np.ndarray, shape: float | np.ndarray, rate: np.ndarray) -> np.ndarray:
    """The density of an inverse gamma's logarithm."""
    return shape * np.log(rate / variances) - rate / variances - gammaln(shape)
