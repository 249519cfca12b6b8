"""Mixtures with one value of each parameter: by maximum likelihood, or from a partition."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from latentia.checks.clusters import misfit_findings, order_findings, units_findings
from latentia.checks.findings import failure, texts, warning
from latentia.data.table import Data, Table
from latentia.data.weights import Weights
from latentia.errors import DataError, counted, listing
from latentia.inference.mixture.em import Optimum
from latentia.inference.mixture.partitions import by_distances, by_kmeans, project
from latentia.inference.mixture.problem import Problem
from latentia.inference.mixture.relabel import rotated
from latentia.models.mixture.clusters import Clusters, standard_order
from latentia.models.mixture.shapes import Shape
from latentia.results.maximum import MaximumLikelihood
from latentia.results.mixture.fit import EXPORTED, MixtureFit
from latentia.results.storage import stored
from latentia.views import Clustering

Partitioning = Literal["projection", "distances"]

# Of a row: a cluster, or a cluster's column, with less than this has nothing to go on.
_LEAST_COUNT = 0.5
_SAME_MEAN = 1e-10  # as a share of the largest cell


@stored("mixture_ml")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixtureML(MaximumLikelihood, MixtureFit):
    """A `degenerate` fit has a collapsed cluster. Its criteria are infinite, so it never wins."""

    degenerate: bool
    entropy: float  # -sum_i sum_c p(c | x_i) log p(c | x_i)
    total_weight: float  # the n of BIC: `n_obs`, or the sum of the row weights
    n_passes: int  # over all rows, from the start that the search chose

    _exported: ClassVar[tuple[str, ...]] = (*EXPORTED, "icl", "degenerate", "notes")

    @property
    def aic(self) -> float:
        """-2 log L + 2 m, for m = `n_parameters`. Lower is better."""
        return self._penalised(2)

    @property
    def bic(self) -> float:
        """-2 log L + m log n, for m = `n_parameters`. Lower is better."""
        return self._penalised(np.log(self.total_weight))

    @property
    def icl(self) -> float:
        """BIC + 2 `entropy`, which also counts overlap against a fit. Lower is better.

        mclust's ICL has the other sign, and in place of the entropy -sum_i log max_c p(c | x_i).
        """
        return self.bic + 2 * self.entropy

    def _penalised(self, cost: float) -> float:
        if self.degenerate:
            return np.inf
        return float(-2 * self.log_likelihood + cost * self.n_parameters)

    @property
    def notes(self) -> list[str]:
        """The sentence of each finding that only informs."""
        return texts(self.findings, "note")


@stored("mixture_partition")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixturePartition(MixtureFit):
    """The rows' `labels` (n,) from a clustering, and each cluster's own best Gaussian."""

    method: Partitioning
    _labels: pd.Series | None
    log_likelihood: float
    degenerate: bool
    _seed: int = 0  # of the clustering

    _exported: ClassVar[tuple[str, ...]] = (*EXPORTED, "log_likelihood", "degenerate")

    @property
    def labels(self) -> pd.Series:
        """(n,), the cluster of each training row."""
        self._rows("labels")
        return self._labels

    def _numbered(self) -> Self:
        labels = None if self._labels is None else self._labels.reset_index(drop=True)
        return replace(super()._numbered(), _labels=labels)

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        fit = super()._with_rows(data, weights)
        if self._labels is not None:
            return fit
        # A label is a value for each row, so no file without rows holds it. It is found again.
        rows, means = fit._rows("labels"), self._means["means"] - self._origin
        centred = rows.values - self._origin
        found = partition(centred, self.n_clusters, self.method, self._seed)
        centres = pd.DataFrame(centred).groupby(found).mean()
        distances = np.linalg.norm(centres.to_numpy()[:, None] - means, axis=2)
        if distances.min(axis=1).max() > _SAME_MEAN * np.abs(rows.values).max():
            raise DataError(
                "These are the fitted rows, but clustering them again does not give the saved "
                "clusters, so their labels cannot be given back. Save the fit with rows=True."
            )
        labels = distances.argmin(axis=1)[centres.index.get_indexer(found)]
        return replace(fit, _labels=pd.Series(labels, rows.index, name="cluster"))

    def _without_rows(self) -> Self:
        return replace(super()._without_rows(), _labels=None)

    def _engine_name(self) -> str:
        return f"clustering by {self.method}"

    def _clustering(self) -> Clustering:
        # A partition's labels need not be the most probable ones under its Gaussians.
        own = None if self._labels is None else self._labels.to_numpy()
        return super()._clustering()._replace(labels=own)

    def _facts(self) -> list[str]:
        return [f"Log-likelihood {self.log_likelihood:,.3f}.", *super()._facts()]


def from_optimum(shape: Shape, problem: Problem, optimum: Optimum) -> MixtureML:
    order = standard_order(optimum.clusters.means)
    clusters, totals, covariance = (
        optimum.clusters.permuted(order),
        optimum.totals,
        problem.covariance,
    )
    (k, d), n_rows = clusters.means.shape, float(totals.counts.sum())
    fields = _fields(shape, problem, clusters, n_rows)
    rows, unit = problem.passes.rows, problem.passes.weight_unit
    if isinstance(rows, Table):
        # Where there are gaps, leaving out the empty rows makes a copy already.
        fields["_data"] = rows.without_empty_rows() if rows.has_gaps else rows.snapshot()

    if not (optimum.converged or fields["degenerate"]):
        fields["findings"].append(
            failure(
                "not_converged",
                "sampling",
                f"EM did not converge in {optimum.n_passes:,} passes, so the estimates are short "
                "of the optimum. Raise max_iter or, if the clusters overlap heavily, ask for "
                "fewer.",
            )
        )
    held = totals.counts[order] >= _LEAST_COUNT
    for cluster, column in np.argwhere((totals.cells[order] < _LEAST_COUNT) & held[:, None])[:1]:
        fields["findings"].append(
            warning(
                "unobserved_mean",
                "identification",
                f"No row of cluster {cluster} has column {listing(rows.columns.where([column]))} "
                "observed, so its mean there is arbitrary, and so is what impute gives for it. Use "
                "fit_mcmc, which shows that uncertainty.",
                rows.columns.where([column]),
            )
        )
    if not fields["degenerate"]:
        fields["findings"] += misfit_findings(shape, clusters, problem.sample)
    stretch = np.sum(totals.cells.sum(axis=0) * np.log(problem.scale) * np.ones(d))
    return MixtureML(
        n_obs=round(n_rows),
        log_likelihood=unit * float(totals.log_likelihood - stretch),
        converged=optimum.converged,
        n_parameters=k - 1 + k * d + covariance.n_parameters(k, d),
        entropy=unit * problem.passes.entropy(clusters),
        total_weight=unit * n_rows if rows.is_weighted else float(round(n_rows)),
        n_passes=optimum.n_passes,
        **fields,
    )


def partition(rows: np.ndarray, n_clusters: int, method: Partitioning, seed: int) -> np.ndarray:
    """Labels (n,) for complete `rows` (n, d)."""
    rng = np.random.default_rng(seed)
    if method == "distances":
        return by_distances(rows, n_clusters, rng)
    return by_kmeans(project(rows, n_clusters), n_clusters, rng)


def from_partition(
    shape: Shape, problem: Problem, table: Table, method: Partitioning, seed: int
) -> MixturePartition:
    """The problem's sample is all of `table`, which has no gaps."""
    labels = partition(problem.sample.values, problem.n_clusters, method, seed)
    clusters = problem.clusters_of(labels, near=problem.clusters_of(labels))
    order = standard_order(clusters.means)
    clusters = clusters.permuted(order)
    return MixturePartition(
        n_obs=len(labels),
        method=method,
        _seed=seed,
        _labels=pd.Series(np.argsort(order)[labels], index=table.index, name="cluster"),
        log_likelihood=float(problem.passes(clusters).log_likelihood),
        _data=table.snapshot(),
        **_fields(shape, problem, clusters, len(labels)),
    )


def _fields(shape: Shape, problem: Problem, clusters: Clusters, n_rows: float) -> dict[str, Any]:
    """What both kinds of result hold, for `clusters` in their final order."""
    counts, collapsed = clusters.weights * n_rows, problem.em.collapsed(clusters, n_rows)
    findings = []
    if collapsed.any():
        cluster = int(np.argmax(collapsed))
        how = "that are tied or all but tied, with its variance at or near the floor"
        advice = "or use shared_variance=True or fit_mcmc"
        if problem.covariance.unit_free:
            how = "that are too few for its shape, or that do not vary in some direction"
            advice = "choose a simpler or a shared covariance, or use fit_mcmc"
        if problem.em.within_rounding(clusters)[cluster]:
            how += ", or that vary no more than the columns' rounding"
        text = (
            f"Cluster {cluster} has collapsed onto {counted(round(counts[cluster]), 'row')} {how}. "
            "The fit is degenerate and its likelihood means nothing. Remove duplicates and "
            f"outliers, ask for fewer clusters, {advice}."
        )
        findings.append(failure("collapsed_cluster", "identification", text, [cluster]))
    elif len(empty := np.flatnonzero(counts < _LEAST_COUNT)):
        findings.append(
            warning(
                "empty_cluster",
                "identification",
                f"Cluster {listing(empty)} is empty. Ask for fewer clusters.",
                empty.tolist(),
            )
        )
    rows = problem.passes.rows
    findings += order_findings(problem.covariance, clusters, rows, problem.origin, problem.scale)
    in_units = rotated(problem.in_data_units(clusters.take((None, None))), shape.shared)
    return {
        "shared_variance": shape.shared,
        "covariance_type": shape.name,
        "degenerate": bool(collapsed.any()),
        "findings": findings + units_findings(problem.covariance, clusters, problem.sample),
        "_columns": problem.sample.columns,
        "_signature": problem.signature(),
        "_parameters": in_units,
    }
