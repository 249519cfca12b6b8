"""What every fitted mixture can do, however it was fitted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtr

from latentia.checks.clusters import check_statistics
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Data, Table
from latentia.errors import DataError, check_count
from latentia.models.factor.exploratory import Exploratory
from latentia.models.gaussian import Gaussian
from latentia.models.mixture.clusters import Block, Clusters
from latentia.models.mixture.covariance import Covariance, pooled_variances
from latentia.models.mixture.separation import separations
from latentia.models.mixture.shapes import CovarianceName, Shape, clusters_from
from latentia.results.factor.fit import FactorFit
from latentia.results.model_fit import Arrays, Labelled, ModelFit
from latentia.results.storage import stored
from latentia.runtime import counted_off, require_memory, shows_progress, slices
from latentia.views import Clustering, Gaussians, Tables, View

EXPORTED = ("covariance_type", "weights", "means", "variances", "separation", "overlap")
_MEMBERSHIPS_AT_ONCE = 2**18
_PAIRS_TIMES_DRAWS, _FEWEST_FOR_PAIRS = 2**30, 200
_ABOUT = {
    "spherical": "one variance in every direction",
    "diagonal": "a variance for each column and no correlations",
    "full": "a full covariance matrix",
    "factor": "the covariance L L' + Psi of a factor model, rotated by varimax",
}


@stored("mixture")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixtureFit(ModelFit):
    """c ~ Categorical(w), x | c ~ N(mu_c, Sigma_c); for Student rows, Sigma_c is over a gamma.

    Fitted clusters are numbered 0 to k - 1 by increasing mean in the first column.
    """

    shared_variance: bool
    covariance_type: CovarianceName = "spherical"

    _exported: ClassVar[tuple[str, ...]] = EXPORTED

    @property
    def n_clusters(self) -> int:
        """k, the number of clusters."""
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
    def variances(self) -> Labelled:
        """The diagonal of each Sigma_c, (k, d); for spheres, s^2 (k,)."""
        return self._labelled("variances", self._draws_of("variances").mean(axis=0))

    @property
    def covariances(self) -> np.ndarray:
        """Sigma_c, (k, d, d); for Student rows, v / (v - 2) times that."""
        d, stacked = len(self._columns), self._stacked.variances
        require_memory(24 * self.n_clusters * d * d, "These matrices", "Use the variances.")
        df = self._draws.get("tail_df", np.full(self._n_draws, np.inf))
        if df.min() <= 2:
            raise DataError(
                f"The covariances do not exist: tail_df is as low as {df.min():.2f}, and must be "
                "above 2. variances are those of the clusters' scatter matrices."
            )
        parts = (
            np.tensordot(
                1 / (1 - 2 / df[some]), self._covariance.along(stacked[some], np.eye(d)), 1
            )
            for some in slices(len(df), _MEMBERSHIPS_AT_ONCE // (self.n_clusters * d * d))
        )
        return np.asarray(sum(parts)) / len(df)

    @property
    def tail_df(self) -> float:
        """v, which all clusters share. It is infinite for normal rows."""
        return float(self._means.get("tail_df", np.inf))

    @property
    def loadings(self) -> pd.DataFrame:
        """Of the factor shape: (k d, q), indexed by cluster and column."""
        return self._labelled(self._of_factors("loadings"))

    @property
    def noise_variances(self) -> pd.DataFrame:
        """Of the factor shape: (k, d)."""
        return self._labelled(self._of_factors("noise_variances"))

    def factor_model(self, cluster: int) -> FactorFit:
        """One cluster of the factor shape as a factor model, to score rows, rotate or plot."""
        own = {name: self._parameters[self._of_factors(name)] for name in self._shape.sites(0)}
        if check_count("cluster", cluster, 0) >= self.n_clusters:
            raise ValueError(f"cluster must be below {self.n_clusters}, not {cluster}.")
        own["mean"] = self._parameters["means"]
        parameters = {name: np.ascontiguousarray(x[:, :, cluster]) for name, x in own.items()}
        parameters |= {name: x for name, x in self._parameters.items() if name == "tail_df"}
        structure = Exploratory(len(self._columns), self._shape.n_factors)
        return FactorFit(
            n_obs=0,
            rotation="varimax",
            _columns=self._columns,
            _parameters=parameters,
            _structure=structure,
        )

    @takes_keep_codes
    def latent(self, X: Data, cluster: int, *, keep_codes: bool = False) -> Gaussian:
        """z given each row of X (n, d) and its `cluster`: `.mean` (n, q) and `.covariance`.

        Args:
            X: the rows (n, d).
            cluster: its number, from 0.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return self.factor_model(cluster).latent(X)

    @cached_property
    def _separations(self) -> np.ndarray:
        return separations(self._means)

    @property
    def separation(self) -> pd.DataFrame:
        """|mu_a - mu_b| / ((s_a + s_b) / 2), (k, k), along the line that best parts a from b."""
        index = self.weights.index
        return pd.DataFrame(self._separations, index=index, columns=index, copy=True)

    @property
    def overlap(self) -> pd.DataFrame:
        """2 Phi(-separation / 2), of shape (k, k): 1 for clusters that coincide, 0 if far apart.

        It is the mass that two clusters' densities share, or if their variances differ an upper
        bound on it. A plane between the two leaves half this share of each on the wrong side.
        """
        return 2 * ndtr(-self.separation / 2)

    @takes_keep_codes
    def predict_proba(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """p(c | x) = w_c N(x; mu_c, Sigma_c) / p(x) for the rows X (n, d), as a frame (n, k).

        Only observed cells count. On a posterior the probabilities are averaged over draws.

        Args:
            X: the rows (n, d).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return self._map_rows(X, self._probabilities, range(self.n_clusters))

    @takes_keep_codes
    def predict(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """The most probable cluster of each row of X (n, d), as a series (n,).

        Args:
            X: the rows (n, d).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return self._map_rows(X, self._most_probable, "cluster", int)

    @shows_progress("Similarity")
    @takes_keep_codes
    def similarity(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """P(c_i = c_j) = E[sum_c p(c | x_i) p(c | x_j)], which no labelling of clusters changes.

        On a posterior it is averaged over draws, and so over any range of counts. For a long table
        the draws are thinned, to no fewer than 200.

        Args:
            X: (n, d) rows, with any gaps.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.

        Returns:
            (n, n), symmetric with ones on the diagonal, and labelled like the rows.
        """
        table = self._conform(X, "similarity")
        way_out = "Pass a sample of the rows, or use predict_proba."
        require_memory(2 * 8 * len(table) ** 2, f"The similarity of {len(table):,} rows", way_out)
        return pd.DataFrame(self._quick_similarity(table), table.index, table.index, copy=False)

    def _quick_similarity(self, table: Table) -> np.ndarray:
        n = len(table)
        step = max(1, self._n_draws // max(_FEWEST_FOR_PAIRS, _PAIRS_TIMES_DRAWS // max(n, 1) ** 2))
        draws, block = self._draw(slice(None, None, step)), self._block(table.values)
        count, total = len(draws["weights"]), np.zeros((n, n))
        for some in counted_off(slices(count, _FEWEST_FOR_PAIRS), "Similarity"):
            parts = self._memberships({name: x[some] for name, x in draws.items()}, block)
            shares = np.concatenate([own[at.weights > 0] for at, own, _ in parts])
            total += shares.T @ shares
        total /= count
        np.fill_diagonal(total, 1)
        return np.minimum(total, 1, out=total)

    def summary(self) -> pd.DataFrame:
        """One row a cluster: its weight, a sphere's variance, and its mean in each column."""
        return pd.concat([self._sizes, self.means], axis=1)

    @property
    def _sizes(self) -> pd.DataFrame:
        spheres = {} if self._covariance.unit_free else {"variance": self.variances}
        return pd.DataFrame({"weight": self.weights, **spheres})

    def _json(self) -> dict[str, object]:
        own = {name: x for name, x in self._means.items() if name not in EXPORTED}
        return super()._json() | own

    def _tables(self) -> Tables:
        tables = {"Clusters": self._sizes, "Means": self.means.T}
        shown = range(1 if self.shared_variance else self.n_clusters)
        if self._covariance.unit_free:
            caption = "Standard deviations" if self.tail_df == np.inf else "Scales"
            tables[caption] = np.sqrt(self.variances.T)
        if self._shape.n_factors:
            own = [self.factor_model(c).standardized_loadings for c in shown]
            if len(own) > 1:
                own = [table.add_suffix(f" of {c}") for c, table in enumerate(own)]
            tables["Standardised loadings"] = pd.concat(own, axis=1)
        if self.n_clusters > 1:
            tables["Separation, in standard deviations"] = self.separation
        return tables

    def _facts(self) -> list[str]:
        facts = super()._facts()
        facts += [f"The rows have {self.tail_df:.3g} degrees of freedom."] * (self.tail_df < np.inf)
        if self.n_clusters == 1:
            return facts
        pairs = np.triu_indices(self.n_clusters, 1)
        closest = np.argmin(self.separation.to_numpy()[pairs])
        a, b = pairs[0][closest], pairs[1][closest]
        line = (
            f"The closest clusters, {a} and {b}, are {self.separation.iat[a, b]:.2f} standard "
            f"deviations apart and overlap by {self.overlap.iat[a, b]:.1%}."
        )
        return [*facts, line]

    def _about(self) -> list[str]:
        return [
            "Each row belongs to cluster c with probability weight(c), and is then "
            f"{'normal' if self.tail_df == np.inf else 'Student'} about that cluster's mean, with "
            f"{_ABOUT[self.covariance_type]}.",
            *["All clusters share that spread."] * self.shared_variance,
        ]

    def _clustering(self) -> Clustering:
        def place(rows: Table) -> tuple[np.ndarray, np.ndarray]:
            quick = self._thinned(len(rows))
            return quick.impute(rows).to_numpy(), quick.predict(rows).to_numpy()

        form, at = self._covariance, self._clusters(self._means)
        scale = np.sqrt(pooled_variances(form, at)) if form.unit_free else None
        along = partial(form.along, at.variances)
        gaussians = Gaussians(self._means["means"], along, scale, self.tail_df)
        return Clustering(
            self._means["weights"], place, gaussians=gaussians, similarity=self._quick_similarity
        )

    def __view__(self) -> View:
        return replace(super().__view__(), clusters=self._clustering())

    def _model_name(self) -> str:
        return self._covariance.describe(self.n_clusters)

    @property
    def _shape(self) -> Shape:
        loadings, df = (
            self._parameters.get("loadings"),
            None if "tail_df" in self._draws else np.inf,
        )
        q = 0 if loadings is None else loadings.shape[-1]
        return Shape(self.covariance_type, self.shared_variance, q, df)

    @cached_property
    def _covariance(self) -> Covariance:
        return self._shape.covariance

    @property
    def _dims(self) -> dict[str, tuple[str, ...]]:  # type: ignore[override]
        cells = ("cluster", "column")
        dims = {
            "weights": cells[:1],
            "means": cells,
            "variances": cells[: 1 + self._covariance.unit_free],
        }
        others = {"loadings": (*cells, "factor"), "noise_variances": cells, "tail_df": ()}
        others |= dict.fromkeys(("covariances", "scatters"), (*cells, "other_column"))
        return dims | {name: own for name, own in others.items() if name in self._parameters}

    def _coords(self) -> dict[str, pd.Index]:
        return {
            **super()._coords(),
            "other_column": self._columns.index,
            "cluster": pd.RangeIndex(self.n_clusters, name="cluster"),
            "factor": pd.Index([f"F{a + 1}" for a in range(self._shape.n_factors)]),
        }

    def _labelled(self, name: str, values: np.ndarray | None = None) -> Labelled:
        if len(self._dims[name]) < 3:
            return super()._labelled(name, values)
        values = self._means[name] if values is None else values
        *rows, columns = (self._axes[dim] for dim in self._dims[name])
        index = pd.MultiIndex.from_product([own.to_flat_index() for own in rows])
        return pd.DataFrame(values.reshape(len(index), -1), index, columns, copy=True)

    def _draws_of(self, name: str) -> np.ndarray:
        if name == "variances" and name not in self._draws:
            return self._covariance.diagonal(self._stacked.variances)
        return super()._draws_of(name)

    def _of_factors(self, name: str) -> str:
        if not self._shape.n_factors:
            raise AttributeError(f"Only a mixture with covariance='factor' has {name} and factors.")
        return name

    @cached_property
    def _stacked(self) -> Clusters:
        return clusters_from(self._covariance, self._draws)

    @cached_property
    def _origin(self) -> np.ndarray:
        """Amid the clusters. Distances are taken from here, so that an offset costs no digits."""
        return self._means["weights"] @ self._means["means"]

    def _clusters(self, draws: Arrays) -> Clusters:
        return clusters_from(self._covariance, draws).shifted(-self._origin)

    def _block(self, values: np.ndarray) -> Block:
        return self._covariance.block(values - self._origin)

    def _memberships(
        self, draws: Arrays, block: Block
    ) -> Iterator[tuple[Clusters, np.ndarray, np.ndarray]]:
        """A few draws at a time: their clusters, p(c | x) (s, k, m) and log p(x) (s, m)."""
        stacked = self._stacked if draws is self._draws else clusters_from(self._covariance, draws)
        width = max(len(block.rows) * (1 + self._shape.n_factors), stacked.variances[0, 0].size)
        size = _MEMBERSHIPS_AT_ONCE // (stacked.weights.shape[1] * max(width, len(self._columns)))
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
