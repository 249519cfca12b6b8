"""The inverse Wishart prior on full covariances, for Gibbs."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from latentia.models.mixture.clusters import Clusters, Held, Rng, Totals, normal_draw, pooled
from latentia.models.mixture.covariance import Piece
from latentia.models.mixture.full import pivots, roots_of, with_inverses
from latentia.models.mixture.scale import Scale, bartlett, identity, later_halves


class NormalWishart(NamedTuple):
    """A `Conjugate`: mu_c ~ N(center, spread^2), and Sigma_c ~ InverseWishart(2a + d - 1, 2B)."""

    center: np.ndarray  # (d,)
    spread: np.ndarray  # (d,)
    scale: Scale
    shared: bool

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        return clusters

    def update(self, clusters: Clusters, totals: Totals, rng: Rng, held: Held = None) -> Clusters:
        precisions = _precisions(clusters)
        move = normal_draw(*self._of_means(clusters, precisions, totals), rng)
        scale_root = self._scale_root(precisions, rng, held)
        variances = self.drawn(*self._of_covariances(totals, move, scale_root), rng)
        if self.shared:
            variances = np.broadcast_to(variances, clusters.variances.shape)
        return Clusters(clusters.weights, clusters.means + move, variances)

    def log_density(self, clusters: Clusters) -> np.ndarray:
        distances = (((clusters.means - self.center) / self.spread) ** 2).sum(axis=(-2, -1))
        root = self._scale_root(_precisions(clusters), None)
        own = self._of_wishart(clusters, np.array(self.shape), root.mT)
        return own + self.scale.log_density_of_root(root) - distances / 2

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """The prior's density over the posterior's, which is exact if the means' prior is wide."""
        precisions, d = _precisions(clusters), len(self.center)
        scale_root = self._scale_root(precisions, None)
        shape, root = self._of_covariances(totals, 0 * clusters.means, scale_root)
        shape = shape - pooled(np.minimum(totals.counts, 1), self.shared, -1) / 2
        scaled = self._of_means(clusters, precisions, totals)[0] * self.spread
        of_means = np.linalg.slogdet(scaled * self.spread[:, None])[1].sum(axis=-1) / 2
        counts = pooled(totals.counts, self.shared, -1)[..., None]
        of_scale = self.scale.log_width(counts, (d - 1) / 2)[..., 0] * d * (d + 1) / 2
        posterior = self._of_wishart(clusters, shape, root) + of_means - of_scale
        return self.log_density(clusters) - posterior

    def squares(self) -> np.ndarray:
        return 2 * self.scale.floor

    @property
    def shape(self) -> float:
        """Half the degrees of freedom."""
        return self.scale.shape + (len(self.center) - 1) / 2

    def scale_matrix(self, clusters: Clusters, rng: Rng, held: Held = None) -> np.ndarray:
        """B (..., 1, d, d), given the clusters."""
        root = self._scale_root(_precisions(clusters), rng, held)
        return root.mT @ root

    def drawn(self, shape: np.ndarray, root: np.ndarray, rng: Rng) -> np.ndarray:
        """`Clusters.variances` from InverseWishart(2 shape, 2 root root'), or at its mode."""
        if rng is None:
            return with_inverses(root / np.sqrt(shape)[..., None, None])
        squares = rng.standard_gamma(shape[..., None] - later_halves(len(self.center)))
        return with_inverses(root @ with_inverses(bartlett(squares, rng))[..., 1, :, :])

    def _scale_root(self, precisions: np.ndarray, rng: Rng, held: Held = None) -> np.ndarray:
        return self.scale.root(precisions[..., :1, :, :] if self.shared else precisions, rng, held)

    def _of_means(
        self, clusters: Clusters, precisions: np.ndarray, totals: Totals
    ) -> tuple[np.ndarray, np.ndarray]:
        """The precision of their move, and its pull."""
        prior = self.spread**-2
        pull = np.matvec(precisions, totals.residuals) + (self.center - clusters.means) * prior
        return totals.mass[..., None] * precisions + prior * identity(len(prior)), pull

    def _of_covariances(
        self, totals: Totals, move: np.ndarray, scale_root: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Half the degrees of freedom, and the Cholesky factor of half the scatter."""
        squares = pooled(totals.about(move).squares, self.shared, -3)
        shape = self.shape + pooled(totals.counts, self.shared, -1) / 2
        return shape, roots_of(squares / 2 + scale_root.mT @ scale_root)

    def _of_wishart(self, clusters: Clusters, shape: np.ndarray, root: np.ndarray) -> np.ndarray:
        """The log density, against the measure that no linear change of the columns alters.

        `root` is any triangular root of half the scatter.
        """
        own, shape = (
            clusters.variances[..., : 1 if self.shared else None, :, :, :],
            shape[..., None],
        )
        logs = 2 * shape * np.log(root.diagonal(0, -2, -1) / pivots(own))
        logs -= gammaln(shape - later_halves(len(self.center)))
        return (logs - ((own[..., 1, :, :] @ root) ** 2).sum(axis=-1)).sum(axis=(-2, -1))


def _precisions(clusters: Clusters) -> np.ndarray:
    inverses = clusters.variances[..., 1, :, :]
    return inverses.mT @ inverses
