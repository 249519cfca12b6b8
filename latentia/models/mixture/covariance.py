"""What a cluster's shape must answer. Engines, checks and results know a shape by no other means.

A shape keeps all of its parameters in `Clusters.variances`, laid out as it likes after (..., k).
If they are shared, each cluster holds a copy.
"""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from latentia.linalg.arrays import Array
from latentia.models.mixture.clusters import Block, Clusters, Held, Rng, Totals

if TYPE_CHECKING:
    import jax

Piece = tuple[Block, np.ndarray | None]  # rows, and their counts


class Covariance(Protocol):
    """A frozen dataclass, so that it can be a static argument and travel to other processes."""

    @property
    def shared(self) -> bool: ...

    @property
    def unit_free(self) -> bool:
        """Whether each column has its own scale. Engines then see standardised columns."""

    @property
    def first_steps(self) -> int:
        """The M-steps that bring spheres near the best shapes for fixed labels."""

    def describe(self, n_clusters: int) -> str:
        """The model's name."""

    def n_parameters(self, n_clusters: int, n_columns: int) -> int:
        """Beside the weights and means."""

    def fewest_rows(self, n_columns: int) -> int:
        """That give a new cluster a sound likelihood."""

    def work(self, n_columns: int) -> int:
        """Multiplications in a row's distance from one cluster."""

    def draws_latents(self, gaps: bool) -> bool:
        """Whether Gibbs draws more than a label for a row, so that its copies must be apart."""

    def block(self, rows: Array, gaps: bool | None = None) -> Block:
        """Densities and sums over `rows` (m, d). For JAX arrays `gaps` cannot be looked up."""

    def named(self, variances: Array) -> dict[str, Array]:
        """The parameters as a result holds them."""

    def packed(self, named: dict[str, Array]) -> Array:
        """The inverse of `named`."""

    def layout(self, size: int) -> tuple[int, ...]:
        """The shape of one cluster's parameters, from their number."""

    def spheres(self, variances: np.ndarray, n_columns: int) -> np.ndarray:
        """The parameters of near spheres with these `variances` (..., k)."""

    def diagonal(self, variances: np.ndarray) -> np.ndarray:
        """(..., k, d or 1): the columns' variances."""

    def along(self, variances: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(..., k, r, r): the covariances along `directions` (d, r)."""

    def is_flat(self, clusters: Clusters, n_rows: float) -> np.ndarray:
        """Which clusters (..., k) lie in a plane, or have too few rows to show that they do not."""

    def is_thinner(self, variances: np.ndarray, least: np.ndarray) -> np.ndarray:
        """Which clusters (..., k) have v' Sigma v < v' diag(`least`) v in some direction v."""

    def widened(self, clusters: Clusters, least: float | np.ndarray) -> Clusters:
        """With a variance of about `least` or more, broadcast to (..., k), in every direction."""

    def standardized(self, cluster: Clusters, rows: np.ndarray) -> np.ndarray:
        """`rows` (m, d) as residuals that are N(0, I) if they are from this one cluster."""

    def simulate(self, variances: Array, key: "jax.Array", n_columns: int) -> Array:
        """Residuals (..., d), each from its own cluster's parameters, in JAX."""

    def maximize(self, clusters: Clusters, totals: Totals) -> Clusters:
        """The M-step for the means and shapes. A mean that no row informs stays where it is."""

    def step(self, base: Clusters, clusters: Clusters) -> np.ndarray:
        """(..., k, q): from `base`, in unconstrained coordinates of each mean and shape."""

    def moved(self, base: Clusters, step: np.ndarray) -> Clusters:
        """After a `step`, shortened where it is wild."""

    def gradient(self, base: Clusters, clusters: Clusters, totals: Totals) -> np.ndarray:
        """Of the log-likelihood at `clusters`, in the step from `base`."""

    def information(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """The diagonal of the Fisher information in a step, if the labels were known."""


class Conjugate(Protocol):
    """The prior on means and shapes, for Gibbs; the default stands in for one that is not."""

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        """After any step that integrates out what `Totals` are drawn with."""

    def update(self, clusters: Clusters, totals: Totals, rng: Rng, held: Held = None) -> Clusters:
        """Means and shapes drawn from their conditionals or, with no `rng`, at their modes.

        Clusters that are not `held` must have no rows. They are drawn afresh from the prior.
        """

    def log_density(self, clusters: Clusters) -> np.ndarray:
        """(...), up to a constant, in the coordinates whose modes `update` takes.

        A scale that is learned is at its mode.
        """

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """(...): log p(x | labels) - log p(x | labels, clusters), under the prior as stated."""

    def squares(self) -> float | np.ndarray:
        """The least that the prior adds to a cluster's sum of squares in each column."""


def pooled_variances(covariance: Covariance, clusters: Clusters) -> np.ndarray:
    """(..., d or 1): each column's variance within clusters."""
    return np.vecmat(clusters.weights, covariance.diagonal(clusters.variances))
