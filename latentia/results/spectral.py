"""The result of spectral clustering."""

from dataclasses import dataclass, replace
from typing import NoReturn, Self

import numpy as np
import pandas as pd

from latentia.baselines.solvers.gram import Kernel, require_measurable
from latentia.baselines.solvers.graph import require_affinities
from latentia.baselines.solvers.neighbors import nearest
from latentia.baselines.solvers.spectral import Spectrum, unit_rows
from latentia.checks.findings import Finding, failure, warning
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.sources import map_rows
from latentia.data.table import Columns, Data, Table
from latentia.errors import DataError, counted, listing
from latentia.linalg.kmeans import kmeans, nearest_centre
from latentia.results.result import Result
from latentia.results.storage import stored
from latentia.views import Clustering, Tables, Training, View

METHOD = "Spectral clustering"
_TIED = 1e-9


@stored("spectral_clustering")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpectralFit(Result):
    """k-means on the bottom eigenvectors of L = I - D^-1/2 W D^-1/2, each row at unit length.

    Clusters are numbered from 0 in the order of their first rows.
    """

    n_obs: int
    affinity: str
    gamma: float | None
    n_neighbors: int | None
    converged: bool
    _columns: Columns
    _index: pd.Index
    _rows: np.ndarray | None
    _labels: np.ndarray
    _eigenvalues: np.ndarray
    _vectors: np.ndarray
    _embedding: np.ndarray
    _extension: np.ndarray
    _centres: np.ndarray

    _exported = ("n_obs", "affinity", "labels", "embedding", "eigenvalues", "eigengap", "converged")

    @property
    def n_clusters(self) -> int:
        """k, the number of clusters."""
        return self._embedding.shape[1]

    @property
    def labels(self) -> pd.Series:
        """(n,), the cluster of each training row."""
        return pd.Series(self._labels, self._index, name="cluster", copy=True)

    @property
    def eigenvalues(self) -> pd.Series:
        """(k + 1,), the smallest of L, smallest first. Each piece of the graph gives one zero."""
        index = pd.RangeIndex(1, len(self._eigenvalues) + 1)
        return pd.Series(self._eigenvalues, index, name="eigenvalues", copy=True)

    @property
    def eigengap(self) -> float:
        """Eigenvalue k + 1 less eigenvalue k; large beside eigenvalue k if k clusters are clear."""
        return float(self._eigenvalues[-1] - self._eigenvalues[-2])

    @property
    def eigenvectors(self) -> pd.DataFrame:
        """(n, k), orthonormal columns for the first k `eigenvalues`."""
        return self._per_row(self._vectors)

    @property
    def embedding(self) -> pd.DataFrame:
        """(n, k), the rows of `eigenvectors` at unit length: what k-means clusters."""
        return self._per_row(self._embedding)

    def summary(self) -> pd.DataFrame:
        """The size of each cluster and its share of the rows."""
        sizes = np.bincount(self._labels, minlength=self.n_clusters)
        return pd.DataFrame({"size": sizes, "share": sizes / self.n_obs}).rename_axis("cluster")

    @takes_keep_codes
    def predict(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """(m,), clusters for new rows (m, p), placed in the embedding by their affinities.

        Args:
            X: the rows (m, p), or for a precomputed fit their affinities (m, n) to the training
                rows.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return map_rows(X, self._columns, self._labels_of, "cluster", dtype=int)

    def _per_row(self, values: np.ndarray) -> pd.DataFrame:
        names = [f"E{j + 1}" for j in range(self.n_clusters)]
        return pd.DataFrame(values, self._index, names, copy=True)

    def _labels_of(self, table: Table) -> np.ndarray:
        require_measurable(table, METHOD)
        if self._rows is None:
            require_affinities(table)
            if (unlinked := ~table.values.any(axis=1)).any():
                raise DataError(
                    f"Row {listing(table.index[unlinked])} has no affinity to any training row, so "
                    "it belongs to no cluster. Leave it out."
                )
            return nearest_centre(unit_rows(table.values @ self._extension), self._centres)
        distances, neighbours = nearest(table.values, self._rows, self.n_neighbors or 1)
        if self.gamma is None:
            directions = self._extension[neighbours].sum(axis=1)
        else:
            kernel = Kernel("rbf", {"gamma": self.gamma})
            directions = kernel.times(table.values, self._rows, self._extension)
        # A training row keeps its label, and a row beyond all affinity takes its neighbour's.
        placed = (distances[:, 0] > 0) & directions.any(axis=1)
        labels = nearest_centre(unit_rows(directions), self._centres)
        return np.where(placed, labels, self._labels[neighbours[:, 0]])

    def _title(self) -> str:
        return f"{METHOD}: {counted(self.n_clusters, 'cluster')} of {counted(self.n_obs, 'row')}"

    def _about(self) -> list[str]:
        return [
            "Rows are placed by the bottom eigenvectors of their graph's normalised Laplacian and "
            "grouped there by k-means. There is no probability model, so there are no intervals."
        ]

    def _row_numbers(self) -> pd.Series:
        return pd.Series(range(self.n_obs), self._index)

    def _numbered(self) -> Self:
        columns = Columns.numbered(self.n_obs) if self._rows is None else self._columns
        return replace(super()._numbered(), _index=pd.RangeIndex(self.n_obs), _columns=columns)

    def _without_rows(self) -> NoReturn:
        raise ValueError(
            "Spectral clustering places new rows by the training rows, so its file must hold "
            "them. Save it with rows=True, or share its summary() instead."
        )

    def _training(self) -> Training:
        rows = None if self._rows is None else Table(self._rows, self._columns, self._index)
        return Training(self.n_obs, self._columns, rows, precomputed=rows is None)

    def __view__(self) -> View:
        clusters = Clustering(
            self.summary()["share"].to_numpy(),
            lambda rows: (rows.values, self._labels_of(rows)),
            self._labels,
            embedding=self.embedding,
        )
        return replace(super().__view__(), clusters=clusters)

    def _tables(self) -> Tables:
        return {"Clusters": self.summary()}

    def _facts(self) -> list[str]:
        options = {"gamma": self.gamma, "n_neighbors": self.n_neighbors}
        used = "".join(f", {name}={value:.4g}" for name, value in options.items() if value)
        values = ", ".join(f"{value:.3g}" for value in self._eigenvalues)
        return [
            f"Affinity: {self.affinity}{used}.",
            f"Smallest eigenvalues of the Laplacian: {values}. Eigengap: {self.eigengap:.3g}.",
        ]


def spectral_result(
    found: Spectrum,
    table: Table,
    affinity: str,
    gamma: float | None,
    n_neighbors: int | None,
    rng: np.random.Generator,
) -> SpectralFit:
    n_clusters = found.embedding.shape[1]
    partition = kmeans(found.embedding, n_clusters, rng)
    used = pd.unique(partition.labels)
    labels = pd.Index(used).get_indexer(partition.labels)
    notes = _graph_notes(found, table, gamma, n_neighbors)
    if not (converged := found.converged and partition.converged):
        step = "k-means" if found.converged else "The eigensolver"
        notes.append(
            failure(
                "not_converged",
                "sampling",
                f"{step} did not converge, so the labels are doubtful. Try another affinity.",
            )
        )
    return SpectralFit(
        n_obs=len(table),
        affinity=affinity,
        gamma=gamma,
        n_neighbors=n_neighbors,
        converged=converged,
        findings=notes,
        _columns=table.columns,
        _index=table.index,
        _rows=None if affinity == "precomputed" else table.values.copy(),
        _labels=labels,
        _eigenvalues=found.eigenvalues,
        _vectors=found.vectors,
        _embedding=found.embedding,
        _extension=found.extension,
        _centres=partition.centres[used],
    )


def _graph_notes(
    found: Spectrum, table: Table, gamma: float | None, n_neighbors: int | None
) -> list[Finding]:
    n_clusters = found.embedding.shape[1]
    join = "link the pieces"
    if gamma or n_neighbors:
        join = f"lower gamma from {gamma:.4g}" if gamma else f"raise n_neighbors from {n_neighbors}"
    notes = []
    if found.isolated.any():
        notes.append(
            warning(
                "isolated_rows",
                "data",
                f"Row {listing(table.index[found.isolated])} has no affinity to any other and is a "
                f"piece of the graph by itself. Leave it out, or {join}.",
                table.index[found.isolated],
            )
        )
    if n_clusters == 1:
        return notes
    if found.n_pieces > n_clusters:
        notes.append(
            warning(
                "disconnected_graph",
                "identification",
                f"The graph is disconnected: it has {'' if found.pieces_counted else 'at least '}"
                f"{found.n_pieces:,} pieces, so the split into {counted(n_clusters, 'cluster')} is "
                f"arbitrary. Raise n_clusters, or {join}.",
            )
        )
    elif found.eigenvalues[-1] - found.eigenvalues[-2] <= _TIED * found.eigenvalues[-1]:
        notes.append(
            warning(
                "tied_eigenvalues",
                "identification",
                f"Eigenvalues {n_clusters} and {n_clusters + 1} of the Laplacian are equal, so the "
                "split is arbitrary. Try another n_clusters or a narrower affinity.",
            )
        )
    return notes
