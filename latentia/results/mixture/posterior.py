"""The posterior of a mixture, from MCMC or SVI."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from latentia.checks.clusters import misfit_findings, order_findings, rival_findings, units_findings
from latentia.checks.findings import Finding, failure, warning
from latentia.checks.predictive import CHECKED_ROWS
from latentia.data.table import BLOCK_CELLS, Columns, Data, Table
from latentia.data.weights import as_repeated
from latentia.errors import listing
from latentia.inference.chains import Draws
from latentia.inference.factor.alignment import implied_variances
from latentia.inference.mixture.log_priors import mixture_log_priors
from latentia.models.mixture.clusters import Clusters, pooled
from latentia.models.mixture.priors import MixturePriors
from latentia.models.mixture.shapes import Shape, clusters_from
from latentia.models.tails import DEFAULT_PRIOR
from latentia.results.factor.conditionals import Conditionals, factors_in_blocks
from latentia.results.mixture.fit import MixtureFit
from latentia.results.model_fit import Arrays
from latentia.results.posterior import Posterior, diagnosed
from latentia.results.storage import stored
from latentia.runtime import counted_off, require_memory, slices

if TYPE_CHECKING:
    from latentia.inference.mixture.bayes import Bayes, Relabelled

# A cluster is empty if its weight is under one row's in this share of the draws.
_EMPTY_SHARE_OF_DRAWS = 0.25
_SMALL_CLUSTER, _SURELY = 10, 0.9  # in rows, with the prior's; and a membership probability
_MOST_FROM_PRIOR, _FEW_ROWS = 0.25, 5


@stored("mixture_posterior")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixturePosterior(Posterior, MixtureFit):
    """Draws are relabelled within and across chains; `separation` is of the posterior means."""

    def _findings(self) -> list[Finding]:
        if self._data is None:  # one count's part of a posterior that was saved without its rows
            return []
        counts = self.n_obs * np.quantile(self._draws["weights"], _EMPTY_SHARE_OF_DRAWS, axis=0)
        centred = self._centred
        found = units_findings(self._covariance, *centred) + misfit_findings(self._shape, *centred)
        found += order_findings(self._covariance, centred[0], self._data, self._origin)
        lone = self._lone_rows()
        if len(empty := np.setdiff1d(np.flatnonzero(counts < 1), list(lone))):
            message = (
                f"Cluster {listing(empty)} is empty or all but empty, so its estimates are mostly "
                "the prior's. Ask for fewer clusters, or see lt.select."
            )
            found.insert(0, failure("empty_cluster", "identification", message, empty.tolist()))
        if lone:
            message = (
                f"Row {listing(lone.values())} lies so far from the others that it has a cluster "
                f"to itself ({listing(lone)}), whose variance is the prior's. Correct or remove "
                "it: the other rows are left with fewer clusters."
            )
            found.insert(0, failure("lone_rows", "identification", message, lone.values()))
        return found

    def _label_draws(self, X: Data, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = self._conform(X, "label_draws").values
        way_out = "Ask for fewer, or pass fewer rows."
        require_memory(8 * len(numbers) * len(values), "Drawing labels so often", way_out)
        labels = np.empty((len(numbers), len(values)), int)
        for rows in slices(len(values), BLOCK_CELLS // (self.n_clusters * values.shape[1])):
            block = self._block(values[rows])
            for own, number in zip(labels, counted_off(numbers, "Drawing labels")):
                own[rows] = block.draw_labels(self._clusters(self._draw(number)).take(0), rng)
        return labels

    def _latent_draws(self, X: Data, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not (q := self._shape.n_factors):
            return super()._latent_draws(X, numbers, rng)
        table = self._conform(X, "latent_draws")
        labels = self._label_draws(table, numbers, rng)

        def under(cluster: int, some: slice) -> Conditionals:
            draws = self._draw(numbers[some])
            own = {name: draws[name][:, cluster] for name in ("loadings", "noise_variances")}
            own |= {name: draws[name] for name in draws.keys() & {"tail_df"}}
            return Conditionals(own | {"mean": draws["means"][:, cluster]})

        drawn = np.empty((*labels.shape, q))
        for cluster in range(self.n_clusters):
            rows = np.flatnonzero((labels == cluster).any(axis=0))
            z = factors_in_blocks(partial(under, cluster), len(numbers), table.values[rows], q, rng)
            drawn[labels == cluster] = z[labels[:, rows] == cluster]
        return drawn

    def _standardized_loadings(self, arrays: Arrays) -> Arrays:
        if "loadings" not in arrays:
            return {}
        sds = np.sqrt(implied_variances(arrays))
        return {"standardized_loadings": arrays["loadings"] / sds[..., None]}

    def _lone_rows(self) -> dict[int, Hashable]:
        """For each cluster that holds one row and no more, that row's label."""
        if not len(small := np.flatnonzero(self.n_obs * self._means["weights"] < _SMALL_CLUSTER)):
            return {}
        rows = self._rows("diagnose")
        held = self._thinned(len(rows)).predict_proba(rows).to_numpy()[:, small] > _SURELY
        alone = np.flatnonzero(rows.counts @ held == 1)
        return {int(small[j]): rows.index[held[:, j].argmax()] for j in alone}

    @property
    def _centred(self) -> tuple[Clusters, Table]:
        """The posterior means and some of the rows, both about the origin."""
        rows = as_repeated(self._rows("diagnose"), CHECKED_ROWS, 0)
        rows = replace(rows, values=rows.values - self._origin)
        return self._clusters(self._means), rows


def from_run(
    shape: Shape,
    bayes: "Bayes",
    priors: MixturePriors,
    run: "Relabelled",
    findings: list[Finding],
    **fields: Any,
) -> MixturePosterior:
    findings = findings + rival_findings(run.rivals)
    findings += tight_cluster_findings(bayes, priors, run.draws.parameters)
    own = fields_of(shape, bayes, priors, run.draws)
    return diagnosed(MixturePosterior(findings=findings, **own, **fields))


def fields_of(shape: Shape, bayes: "Bayes", priors: MixturePriors, draws: Draws) -> dict[str, Any]:
    return {
        "n_obs": round(bayes.table.n_obs),
        "shared_variance": shape.shared,
        "covariance_type": shape.name,
        "priors": described(shape, bayes, priors),
        "_columns": bayes.table.columns,
        "_parameters": draws.parameters,
        "_data": bayes.table.snapshot(),
        "_signature": bayes.problem.signature(),
        "_how": draws.how,
        "_stats": draws.stats,
        "_prior": prior_of(shape, bayes),
        "_log_priors": partial(mixture_log_priors, shape, bayes.priors, bayes.center, bayes.unit),
    }


def described(shape: Shape, bayes: "Bayes", priors: MixturePriors) -> dict[str, str]:
    """Each prior in words."""
    scaled = (
        "standardised columns"
        if shape.covariance.unit_free
        else "centred columns over their common sd"
    )
    units = f", for {scaled}" * (priors.units == "relative")
    words = bayes.priors.describe(shape.covariance)
    words = {name: text if name == "weights" else text + units for name, text in words.items()}
    return words if shape.df else words | {"tail_df": DEFAULT_PRIOR}


def prior_of(shape: Shape, bayes: "Bayes") -> Callable[[int, int], MixtureFit]:
    """From a number of draws and a seed, to a fit that holds so many draws from the prior."""
    return partial(_prior_fit, bayes.prior_draws, shape, bayes.table.columns)


def _prior_fit(
    draw: Callable[[int, int], Arrays], shape: Shape, columns: Columns, n_draws: int, seed: int
) -> MixtureFit:
    draws = draw(n_draws, seed)
    return MixtureFit(
        n_obs=0,
        shared_variance=shape.shared,
        covariance_type=shape.name,
        _columns=columns,
        _parameters=draws,
    )


def tight_cluster_findings(bayes: "Bayes", priors: MixturePriors, draws: Arrays) -> list[Finding]:
    """Clusters of several rows that owe much of their spread in some direction to the prior."""
    if priors.variances is not None or priors.sds is not None:
        return []
    form, means = bayes.problem.covariance, {name: x.mean(axis=(0, 1)) for name, x in draws.items()}
    counts = bayes.table.n_obs * pooled(means["weights"], form.shared, 0)
    least = bayes.conjugate.rest.squares() * bayes.problem.scale**2 / _MOST_FROM_PRIOR
    own = clusters_from(form, means).variances
    is_thin = [form.is_thinner(own[[c]], least / count)[0] for c, count in enumerate(counts)]
    tight = np.flatnonzero(is_thin & (counts > _FEW_ROWS))
    if not len(tight):
        return []
    return [
        warning(
            "tight_cluster",
            "identification",
            f"The rows of cluster {listing(tight)} are tied or very close in some direction, and "
            "the default prior decides much of the variance there. Leave out any column that "
            "others determine, or set MixturePriors(variances=...) if so small a variance is real.",
            tight.tolist(),
        )
    ]
