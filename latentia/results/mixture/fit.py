"""What every fitted spherical mixture can do, however it was fitted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from latentia.checks.clusters import check_statistics
from latentia.data.table import Data, Table
from latentia.models.mixture.clusters import Block, Clusters
from latentia.models.mixture.covariance import Covariance, choose_covariance
from latentia.results.model_fit import Arrays, ModelFit
from latentia.results.storage import stored
from latentia.runtime import slices
from latentia.views import Clustering, Gaussians, Tables, View

EXPORTED = ("weights", "means", "variances", "separation", "overlap")
_MEMBERSHIPS_AT_ONCE = 2**18


@stored("mixture")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixtureFit(ModelFit):
    """c ~ Categorical(w), x | c ~ N(mu_c, s_c^2 I).

    Fitted clusters are numbered 0 to k - 1 by increasing mean in the first column.
    """

    shared_variance: bool

    _dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "weights": ("cluster",),
        "means": ("cluster", "column"),
        "variances": ("cluster",),
    }
    _exported: ClassVar[tuple[str, ...]] = EXPORTED

    @property
    def n_clusters(self) -> int:
        return self._parameters["weights"].shape[-1]

    @property
    def weights(self) -> pd.Series:
        """w, of shape (k,)."""
        return self._labelled("weights")

    @property
    def means(self) -> pd.DataFrame:
        """mu, of shape (k, d)."""
        return self._labelled("means")

    @property
    def variances(self) -> pd.Series:
        """s^2, of shape (k,); all equal if the variance is shared."""
        return self._labelled("variances")

    @property
    def separation(self) -> pd.DataFrame:
        """|mu_a - mu_b| / ((s_a + s_b) / 2): distances in standard deviations, (k, k)."""
        means, axes = self._means["means"], self._covariance.axes(self._means["variances"])
        sds = np.sqrt(axes.mean(axis=-1))
        distances = cdist(means, means) / ((sds + sds[:, None]) / 2)
        return pd.DataFrame(distances, index=self.weights.index, columns=self.weights.index)

    @property
    def overlap(self) -> pd.DataFrame:
        """2 Phi(-separation / 2), of shape (k, k): 1 for clusters that coincide, 0 if far apart.

        It is the mass that two clusters' densities share, or if their variances differ an upper
        bound on it. A plane between the two leaves half this share of each on the wrong side.
        """
        return 2 * ndtr(-self.separation / 2)

    def predict_proba(self, X: Data) -> pd.DataFrame:
        """p(c | x) = w_c N(x; mu_c, s_c^2 I) / p(x) for the rows X (n, d), as a frame (n, k).

        Only observed cells count. On a posterior the probabilities are averaged over draws.
        """
        return self._map_rows(X, self._probabilities, range(self.n_clusters))

    def predict(self, X: Data) -> pd.Series:
        """The most probable cluster of each row of X (n, d), as a series (n,)."""
        return self._map_rows(X, self._most_probable, "cluster", int)

    def summary(self) -> pd.DataFrame:
        """One row a cluster: its weight, its variance and its mean in each column."""
        sizes = pd.DataFrame({"weight": self.weights, "variance": self.variances})
        return pd.concat([sizes, self.means], axis=1)

    def _tables(self) -> Tables:
        tables = {"Clusters": pd.DataFrame({"weight": self.weights, "variance": self.variances})}
        tables["Means"] = self.means.T
        if self.n_clusters > 1:
            tables["Separation, in standard deviations"] = self.separation
        return tables

    def _facts(self) -> list[str]:
        if self.n_clusters == 1:
            return super()._facts()
        pairs = np.triu_indices(self.n_clusters, 1)
        closest = np.argmin(self.separation.to_numpy()[pairs])
        a, b = pairs[0][closest], pairs[1][closest]
        line = (
            f"The closest clusters, {a} and {b}, are {self.separation.iat[a, b]:.2f} standard "
            f"deviations apart and overlap by {self.overlap.iat[a, b]:.1%}."
        )
        return [*super()._facts(), line]

    def _about(self) -> list[str]:
        return [
            "Each row belongs to cluster c with probability weight(c), and is then normal about "
            "that cluster's mean, with one variance in every direction.",
            *["All clusters share that variance."] * self.shared_variance,
        ]

    def _clustering(self) -> Clustering:
        def place(rows: Table) -> tuple[np.ndarray, np.ndarray]:
            quick = self._thinned(len(rows))
            return quick.impute(rows).to_numpy(), quick.predict(rows).to_numpy()

        def along(directions: np.ndarray) -> np.ndarray:
            return self._means["variances"][:, None, None] * (directions.T @ directions)

        gaussians = Gaussians(self._means["means"], along)
        return Clustering(self._means["weights"], place, gaussians=gaussians)

    def __view__(self) -> View:
        return replace(super().__view__(), clusters=self._clustering())

    def _model_name(self) -> str:
        return self._covariance.describe(self.n_clusters)

    @property
    def _covariance(self) -> Covariance:
        return choose_covariance(self.shared_variance)

    def _coords(self) -> dict[str, pd.Index]:
        return {**super()._coords(), "cluster": pd.RangeIndex(self.n_clusters, name="cluster")}

    @cached_property
    def _origin(self) -> np.ndarray:
        """Amid the clusters. Distances are taken from here, so that an offset costs no digits."""
        return self._means["weights"] @ self._means["means"]

    def _clusters(self, draws: Arrays) -> Clusters:
        return Clusters(**draws).shifted(-self._origin)

    def _block(self, values: np.ndarray) -> Block:
        return self._covariance.block(values - self._origin)

    def _memberships(
        self, draws: Arrays, block: Block
    ) -> Iterator[tuple[Clusters, np.ndarray, np.ndarray]]:
        """A few draws at a time: their clusters, p(c | x) (s, k, m) and log p(x) (s, m)."""
        stacked = Clusters(**draws)
        size = _MEMBERSHIPS_AT_ONCE // (self.n_clusters * max(block.rows.shape))
        for part in slices(len(stacked.weights), size):
            clusters = stacked.take(part).shifted(-self._origin)
            yield clusters, *block.memberships(clusters)

    def _probabilities(self, table: Table) -> np.ndarray:
        return self._in_blocks(self._averaged_shares, table.values)

    def _most_probable(self, table: Table) -> np.ndarray:
        return self._in_blocks(lambda rows: self._averaged_shares(rows).argmax(1), table.values)

    def _averaged_shares(self, values: np.ndarray) -> np.ndarray:
        total = np.zeros((self.n_clusters, len(values)))
        for _, shares, _ in self._memberships(self._draws, self._block(values)):
            total += shares.sum(axis=0)
        return total.T / self._n_draws

    def _log_densities(self, draws: Arrays, values: np.ndarray) -> np.ndarray:
        parts = self._memberships(draws, self._block(values))
        return np.concatenate([found for *_, found in parts])

    def _complete(self, draws: Arrays, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        block, clusters = self._block(values), self._clusters(draws).take(0)
        drawn = block.draw_cells(clusters, block.draw_labels(clusters, rng), rng)
        return np.where(np.isnan(values), self._origin + drawn, values)

    def _missing_moments(self, draws: Arrays, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        block, sums = self._block(values), np.zeros((3, *values.shape))
        for clusters, shares, _ in self._memberships(draws, block):
            sums += block.cell_sums(clusters, shares)
        first, second, within = sums / len(draws["weights"])
        return self._origin + first, within + np.maximum(second - first**2, 0)

    def _check_statistics(self, draws: Arrays, values: np.ndarray) -> dict[str, float]:
        clusters = self._clusters(draws).take(0)
        return check_statistics(self._covariance, clusters, values - self._origin)
