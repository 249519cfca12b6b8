"""What a cluster's shape must answer. Engines, checks and results know a shape by no other means.

A shape keeps all of its parameters in `Clusters.variances`, laid out as it likes after (..., k).
If they are shared, each cluster holds a copy.
"""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from latentia.linalg.arrays import Array, Arrays
from latentia.models.mixture.clusters import Block, Clusters, Totals
from latentia.models.mixture.priors import MixturePriors
from latentia.models.mixture.spherical import Spherical

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


class Covariance(Protocol):
    """A frozen dataclass, so that it can be a static argument and travel to other processes."""

    @property
    def shared(self) -> bool: ...

    def describe(self, n_clusters: int) -> str:
        """The model's name."""

    def n_parameters(self, n_clusters: int, n_columns: int) -> int:
        """Beside the weights and means."""

    def fewest_rows(self, n_columns: int) -> int:
        """That give a new cluster a sound likelihood."""

    def block(self, rows: Array, gaps: bool | None = None) -> Block:
        """Densities and sums over `rows` (m, d). For JAX arrays `gaps` cannot be looked up."""

    def spheres(self, variances: np.ndarray, n_columns: int) -> np.ndarray:
        """The parameters of spheres with these `variances` (..., k)."""

    def axes(self, variances: np.ndarray) -> np.ndarray:
        """(..., k, r): the variances along each cluster's axes. Equal ones may be given once."""

    def widened(self, clusters: Clusters, least: float | np.ndarray) -> Clusters:
        """With a variance of at least `least`, broadcast to (..., k), in every direction."""

    def standardized(self, cluster: Clusters, rows: np.ndarray) -> np.ndarray:
        """`rows` (m, d) as residuals that are N(0, I) if they are from this one cluster."""

    def maximize(self, clusters: Clusters, totals: Totals) -> Clusters:
        """The M-step for the means and shapes. A mean that no row informs stays where it is."""

    def coordinates(self, clusters: Clusters) -> np.ndarray:
        """(..., k, q): each cluster's mean and shape, unconstrained, for EM to leap in."""

    def moved(self, clusters: Clusters, step: np.ndarray) -> Clusters:
        """After a `step` in `coordinates`, shortened where it is wild."""

    def gradient(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """Of the log-likelihood, in `coordinates`."""

    def information(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """The diagonal of the Fisher information in `coordinates`, if the labels were known."""

    def prior(self, stated: MixturePriors, within: float) -> "CovariancePrior":
        """With defaults that follow the variance `within` clusters. This imports NumPyro."""


class CovariancePrior(Protocol):
    """A shape's part of the NumPyro model, as a pytree. The model sees the rows over `unit`."""

    def describe(self) -> dict[str, str]: ...

    def sample(self, n_clusters: int) -> Array:
        """The sites of the shapes' parameters; returns `Clusters.variances`."""

    def distribution(self, means: Array, variances: Array, seen: "Array | None") -> "Distribution":
        """Of the `seen` cells of rows, given each one's cluster."""

    def start(self, clusters: Clusters, unit: float) -> tuple[Arrays, Arrays]:
        """The sites' values, and their unconstrained standard errors times sqrt(n)."""

    def conjugate(self, center: np.ndarray, spread: np.ndarray, unit: float) -> "Conjugate":
        """In the rows' units, with means ~ N(center, spread^2)."""


class Conjugate(Protocol):
    """The prior on means and shapes, for Gibbs; the default stands in for one that is not."""

    def update(
        self, clusters: Clusters, totals: Totals, rng: np.random.Generator | None
    ) -> Clusters:
        """Means and shapes drawn from their conditionals or, with no `rng`, at their modes."""

    def log_density(self, clusters: Clusters) -> np.ndarray:
        """(...), up to a constant, in the coordinates whose modes `update` takes."""

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """(...): log p(x | labels) - log p(x | labels, clusters), under the prior as stated."""

    def decides(self, clusters: Clusters, n_rows: float) -> np.ndarray:
        """Which clusters (k,) owe much of their spread to the prior, and have several rows."""


def choose_covariance(shared: bool) -> Covariance:
    return Spherical(bool(shared))


def pooled_variance(covariance: Covariance, clusters: Clusters) -> np.ndarray:
    """(...): a cell's variance within clusters."""
    return np.vecdot(clusters.weights, covariance.axes(clusters.variances).mean(axis=-1))
