"""The inverse Wishart prior on full covariances: as NumPyro sites, and for Gibbs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.special import gammaln

from latentia.linalg.arrays import Array, Arrays
from latentia.linalg.wishart import bartlett_factors
from latentia.models.mixture.clusters import Clusters, Rng, Totals, normal_draw, pooled
from latentia.models.mixture.covariance import Piece
from latentia.models.mixture.full import Full, pivots, roots_of, with_inverses
from latentia.models.mixture.priors import MixturePriors, inverse_gamma, variance_prior
from latentia.models.priors import describe_prior
from latentia.models.sites import derived, sample_array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FullPrior:
    """A `CovariancePrior`, under which each variance is InverseGamma(shape, rate).

    Its sites are the squared diagonal and the rest of the precision's Bartlett factor.
    """

    shape: float
    rate: np.ndarray  # (d or 1,)
    shared: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, stated: MixturePriors, within: np.ndarray, form: Full) -> "FullPrior":
        return cls(*inverse_gamma(variance_prior(stated, within), within), form.shared)

    def describe(self) -> dict[str, str]:
        variances = describe_prior(dist.InverseGamma(self.shape, self.rate))
        return {"covariances": f"InverseWishart, with variances {variances}"}

    def sample(self, n_clusters: int, n_columns: int) -> dict[str, Array]:
        k, d, below = 1 if self.shared else n_clusters, n_columns, np.tril_indices(n_columns, -1)
        chi_squares = dist.Gamma(self.shape + np.arange(d)[::-1] / 2, 0.5)
        factor = sample_array("bartlett_squares", chi_squares, (k, d))[..., None] ** 0.5 * jnp.eye(
            d
        )
        if d > 1:
            normals = sample_array("bartlett_normals", dist.Normal(), (k, len(below[0])))
            factor = jnp.asarray(factor).at[:, *below].set(normals)
        root = jnp.linalg.inv(factor) * jnp.sqrt(2 * self.rate)
        covariances = derived("covariances", root.mT @ root, "bartlett_squares", "bartlett_normals")
        return {"covariances": jnp.broadcast_to(covariances, (n_clusters, d, d))}

    def near(self, named: Arrays) -> "FullPrior":
        return self

    def start(self, named: Arrays, weights: np.ndarray, n_columns: int) -> tuple[Arrays, Arrays]:
        size, sds = pooled(weights, self.shared, 0)[:, None] ** -0.5, np.sqrt(2 * self.rate)
        scaled, below = (
            named["covariances"][: len(size)] / sds / sds[:, None],
            np.tril_indices(n_columns, -1),
        )
        factor = roots_of(np.linalg.inv(scaled))
        values, sizes = (
            {"bartlett_squares": factor.diagonal(0, 1, 2) ** 2},
            {"bartlett_squares": size},
        )
        if n_columns > 1:
            values["bartlett_normals"] = factor[:, *below]
            sizes["bartlett_normals"] = size * np.linalg.norm(factor, axis=2)[:, below[0]]
        return values, sizes

    def conjugate(
        self, center: np.ndarray, spread: np.ndarray, unit: np.ndarray
    ) -> "NormalWishart":
        scatter = 2 * unit**2 * self.rate * np.ones(len(center))
        return NormalWishart(center, spread, 2 * self.shape + len(center) - 1, scatter, self.shared)


class NormalWishart(NamedTuple):
    """A `Conjugate`: mu_c ~ N(center, spread^2), and Sigma_c ~ InverseWishart(df, diag scatter)."""

    center: np.ndarray  # (d,)
    spread: np.ndarray  # (d,)
    df: float
    scatter: np.ndarray  # (d,)
    shared: bool

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        return clusters

    def update(self, clusters: Clusters, totals: Totals, rng: Rng) -> Clusters:
        move = normal_draw(*self._of_means(clusters, totals), rng)
        (df, root), d = self._of_covariances(totals, move), len(self.center)
        if rng is None:
            root = root / np.sqrt(df)[..., None, None]
        else:
            # Reversed, so that the covariance's root stays lower triangular.
            factors = bartlett_factors(rng, df, d, df.size).reshape(root.shape)[..., ::-1, ::-1].mT
            root = root @ with_inverses(factors)[..., 1, :, :]
        variances = np.broadcast_to(with_inverses(root), clusters.variances.shape)
        return Clusters(clusters.weights, clusters.means + move, variances)

    def log_density(self, clusters: Clusters) -> np.ndarray:
        distances = (((clusters.means - self.center) / self.spread) ** 2).sum(axis=(-2, -1))
        own = self._of_wishart(clusters, np.array(self.df), np.diag(np.sqrt(self.scatter)))
        return own - distances / 2

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """The prior's density over the posterior's, which is exact if the means' prior is wide."""
        df, root = self._of_covariances(totals, 0 * clusters.means)
        df = df - pooled(np.minimum(totals.counts, 1), self.shared, -1)
        scaled = self._of_means(clusters, totals)[0] * self.spread * self.spread[:, None]
        of_means = np.linalg.slogdet(scaled)[1].sum(axis=-1) / 2
        return self.log_density(clusters) - self._of_wishart(clusters, df, root) - of_means

    def squares(self) -> np.ndarray:
        return self.scatter

    def _of_means(self, clusters: Clusters, totals: Totals) -> tuple[np.ndarray, np.ndarray]:
        """The precision of their move, and its pull."""
        inverse = clusters.variances[..., 1, :, :]
        precision = inverse.mT @ inverse
        pull = (
            np.matvec(precision, totals.residuals) + (self.center - clusters.means) / self.spread**2
        )
        return totals.mass[..., None] * precision + np.diag(self.spread**-2), pull

    def _of_covariances(self, totals: Totals, move: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The degrees of freedom, and the scatter's Cholesky factor."""
        scatter = pooled(totals.about(move).squares, self.shared, -3) + np.diag(self.scatter)
        return self.df + pooled(totals.counts, self.shared, -1), roots_of(scatter)

    def _of_wishart(self, clusters: Clusters, df: np.ndarray, root: np.ndarray) -> np.ndarray:
        """The log density, against the measure that no linear change of the columns alters."""
        own = clusters.variances[..., : 1 if self.shared else None, :, :, :]
        logs = np.log(root.diagonal(0, -2, -1) / pivots(own) / np.sqrt(2)) * df[..., None]
        logs -= gammaln((df[..., None] - np.arange(len(self.center))) / 2)
        return (logs - ((own[..., 1, :, :] @ root) ** 2).sum(axis=-1) / 2).sum(axis=(-2, -1))
