"""The prior on diagonal clusters and on those with factors, for Gibbs."""

from typing import NamedTuple

import numpy as np

from latentia.models.mixture.clusters import Clusters, Held, Rng, Totals, normal_draw, pooled
from latentia.models.mixture.covariance import Piece
from latentia.models.mixture.low_rank import LowRank, errors_after, joined
from latentia.models.mixture.scale import (
    Scale,
    bartlett,
    held_sum,
    identity,
    later_halves,
    log_inverse_gamma,
)
from latentia.models.plain_priors import InverseGamma

# Of r, where by default a loading is N(0, r psi) for its column's noise variance psi.
RATIO_PRIOR = InverseGamma(2.0, 1.0)


class Regressions(NamedTuple):
    """A `Conjugate`, with normal means and loadings and inverse-gamma noise. Arrays are (d,)."""

    center: np.ndarray
    spread: np.ndarray
    scale: Scale
    loading_sds: np.ndarray | None  # None if they follow the noise
    form: LowRank

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        return clusters

    def update(self, clusters: Clusters, totals: Totals, rng: Rng, held: Held = None) -> Clusters:
        (loadings, noise), q = self._own(clusters), self.form.q
        precision = totals.mass / noise + self.spread**-2
        pull = (totals.residuals - np.vecdot(totals.grams[..., q, :q], loadings)) / noise
        pull += (self.center - clusters.means) / self.spread**2
        if rng is not None:
            pull += rng.standard_normal(pull.shape) * np.sqrt(precision)
        move = pull / precision
        means, ratio = clusters.means + move, self._ratio(loadings, noise, rng, held)
        rates = None if held is None else self.scale.rates(noise, rng, held)
        if q and held is not None and rng is not None and not self.form.shared:
            # Loadings are drawn given the noise, which the rates no longer were.
            fresh = rates / rng.standard_gamma(self.scale.shape, noise.shape).clip(1e-100)
            noise = np.where(held[..., None], noise, fresh)
        if q:
            cross = totals.cross[..., :q] - totals.grams[..., q, :q] * move[..., None]
            pull = self._pooled(cross, 2) / noise[..., None]
            loadings = normal_draw(self._of_loadings(totals, noise, ratio), pull, rng)
        rates = self.scale.rates(noise, rng) if rates is None else rates
        shape, rate = self._of_noise(totals, loadings, move, rates, ratio)
        if ratio is not None:
            shape += q / 2
        noise = rate / (shape if rng is None else rng.standard_gamma(shape).clip(1e-100))
        if q and rng is not None:
            variances = self._loading_variances(noise, ratio)
            means, loadings = self._with_factors_moved(means, loadings, variances, totals, rng)
        variances = np.empty(clusters.variances.shape)
        variances[..., :-1], variances[..., -1] = loadings, noise
        return Clusters(clusters.weights, means, variances)

    def log_density(self, clusters: Clusters) -> np.ndarray:
        loadings, noise = self._own(clusters)
        rates, ratio = self.scale.rates(noise, None), self._ratio(loadings, noise, None)
        own = log_inverse_gamma(noise, self.scale.shape, rates)
        if self.form.q:
            variances = self._loading_variances(noise, ratio)
            own -= (np.vecdot(loadings, loadings) / variances + self.form.q * np.log(variances)) / 2
        total = own.sum(axis=(-2, -1)) + self.scale.log_density(rates)
        if ratio is not None:
            total += log_inverse_gamma(ratio, *RATIO_PRIOR)[..., 0, 0]
        return total - (((clusters.means - self.center) / self.spread) ** 2).sum(axis=(-2, -1)) / 2

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """The prior's density over the posterior's, with the latter taken as its conditionals."""
        loadings, noise = self._own(clusters)
        rates, ratio = self.scale.rates(noise, None), self._ratio(loadings, noise, None)
        shape, rate = self._of_noise(totals, loadings, 0 * clusters.means, rates, ratio)
        shape = shape - self._pooled(np.minimum(totals.cells, 1), 1) / 2
        own = log_inverse_gamma(noise, shape, rate)
        if self.form.q:
            own += np.linalg.slogdet(self._of_loadings(totals, noise, ratio))[1] / 2
        of_means = np.log1p(totals.mass / noise * self.spread**2).sum(axis=(-2, -1)) / 2
        of_scale = self.scale.log_width(self._pooled(totals.cells, 1) + 0 * noise).sum(axis=-1)
        return self.log_density(clusters) - own.sum(axis=(-2, -1)) - of_means + of_scale

    def squares(self) -> np.ndarray:
        return 2 * self.scale.floor

    def _own(self, clusters: Clusters) -> tuple[np.ndarray, np.ndarray]:
        """The loadings (..., k or 1, d, q) and the noise variances."""
        own = clusters.variances[..., : 1 if self.form.shared else None, :, :]
        return own[..., :-1], own[..., -1]

    def _ratio(
        self, loadings: np.ndarray, noise: np.ndarray, rng: Rng, held: Held = None
    ) -> np.ndarray | None:
        is_learned = self.form.q and self.loading_sds is None
        return loading_ratio(loadings, noise, rng, held) if is_learned else None

    def _loading_variances(self, noise: np.ndarray, ratio: np.ndarray | None) -> np.ndarray:
        return ratio * noise if self.loading_sds is None else self.loading_sds**2

    def _of_loadings(
        self, totals: Totals, noise: np.ndarray, ratio: np.ndarray | None
    ) -> np.ndarray:
        """(..., k or 1, d, q, q): the precision of each column's."""
        from_rows = self._pooled(totals.grams[..., :-1, :-1], 3) / noise[..., None, None]
        variances = self._loading_variances(noise, ratio)
        return from_rows + identity(self.form.q) / variances[..., None, None]

    def _of_noise(
        self,
        totals: Totals,
        loadings: np.ndarray,
        move: np.ndarray,
        rates: np.ndarray,
        ratio: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The shape that the rows give, and the rate."""
        each = loadings.repeat(move.shape[-2], axis=-3) if self.form.shared else loadings
        squares = self._pooled(errors_after(totals, joined(each, move))[1], 1)
        if ratio is not None:
            squares += np.vecdot(loadings, loadings) / ratio
        shape = self.scale.shape + self._pooled(totals.cells, 1) / 2
        return shape + np.zeros(squares.shape), rates + squares / 2

    def _with_factors_moved(
        self,
        means: np.ndarray,
        loadings: np.ndarray,
        variances: np.ndarray,
        totals: Totals,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Shift z against the means and stretch it against the loadings, as Gibbs does slowly."""
        (d, q), gram = loadings.shape[-2:], totals.gram
        sums, mass, scaled = gram[..., :q, q], gram[..., q:, q:], loadings / self.spread[:, None]
        pull = np.vecmat((means - self.center) / self.spread, scaled) - sums
        shift = normal_draw(mass * identity(q) + scaled.mT @ scaled, pull, rng)
        half = shift[..., None] * (sums + mass[..., 0] * shift / 2)[..., None, :]
        squares, df = (
            self._pooled(gram[..., :q, :q] + half + half.mT, 2),
            self._pooled(totals.counts, 0) - d,
        )
        usable = (df >= q)[..., None, None]
        shapes = np.maximum(df, q)[..., None] / 2 - later_halves(q)[::-1]
        fresh = 2**0.5 * bartlett(rng.standard_gamma(shapes), rng)
        root = np.linalg.cholesky(np.where(usable, squares, identity(q)))
        stretched = loadings @ root @ np.linalg.inv(fresh)
        loss = ((stretched**2 - loadings**2) / variances[..., None]).sum(axis=(-2, -1)) / 2
        usable &= (loss < rng.standard_exponential(loss.shape))[..., None, None]
        return means - np.matvec(loadings, shift), np.where(usable, stretched, loadings)

    def _pooled(self, values: np.ndarray, later_axes: int) -> np.ndarray:
        return pooled(values, self.form.shared, -1 - later_axes)


def loading_ratio(
    loadings: np.ndarray, noise: np.ndarray, rng: Rng, held: Held = None
) -> np.ndarray:
    """r (..., 1, 1) given `loadings` (..., k, d, q); with no `rng`, the mode of its logarithm."""
    k, by_column = held_sum(np.vecdot(loadings, loadings) / noise, held)
    squares, (d, q) = by_column.sum(axis=-1, keepdims=True), loadings.shape[-2:]
    shape = RATIO_PRIOR.concentration + k * d * q / 2
    gamma = shape if rng is None else rng.standard_gamma(shape, squares.shape)
    return (RATIO_PRIOR.rate + squares / 2) / gamma
