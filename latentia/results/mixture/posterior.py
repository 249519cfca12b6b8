"""The posterior of a spherical mixture, from MCMC or SVI."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentia.checks.clusters import misfit_findings, units_findings
from latentia.checks.findings import Finding, failure, warning
from latentia.checks.predictive import CHECKED_ROWS
from latentia.data.table import Table
from latentia.errors import listing
from latentia.inference.chains import Draws
from latentia.inference.mixture.bayes import Bayes
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.priors import MixturePriors
from latentia.results.mixture.fit import MixtureFit
from latentia.results.posterior import Posterior, diagnosed
from latentia.results.storage import stored

# A cluster is empty if its weight is under one row's in this share of the draws.
_EMPTY_SHARE_OF_DRAWS = 0.25
_MOST_FROM_DEFAULT_PRIOR = 0.25
_FEW_ROWS = 5


@stored("mixture_posterior")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixturePosterior(Posterior, MixtureFit):
    """Draws are relabelled within and across chains; `separation` is of the posterior means."""

    def _findings(self) -> list[Finding]:
        counts = self.n_obs * np.quantile(self._draws["weights"], _EMPTY_SHARE_OF_DRAWS, axis=0)
        found = misfit_findings(*self._centred())
        if len(empty := np.flatnonzero(counts < 1)):
            message = (
                f"Cluster {listing(empty)} is empty or all but empty, so its estimates are mostly "
                "the prior's. Ask for fewer clusters, or see lt.select."
            )
            found.insert(0, failure("empty_cluster", "identification", message, empty.tolist()))
        return found

    def _centred(self) -> tuple[Clusters, Table]:
        """The posterior means and some of the rows, both about the origin."""
        rows = self._rows("diagnose").sample(CHECKED_ROWS, 0)
        return self._clusters(self._means), replace(rows, values=rows.values - self._origin)


def from_draws(
    bayes: Bayes, priors: MixturePriors, draws: Draws, findings: list[Finding], **fields: Any
) -> MixturePosterior:
    units = {"absolute": "", "relative": ", for centred columns over their common sd"}[priors.units]
    fit = MixturePosterior(
        n_obs=len(bayes.table),
        shared_variance=bayes.problem.shared_variance,
        priors={
            name: text if name == "weights" else text + units
            for name, text in bayes.priors.describe().items()
        },
        _columns=bayes.table.columns,
        _parameters=draws.parameters,
        _data=bayes.table.snapshot(),
        _signature=bayes.problem.signature(),
        _how=draws.how,
        _stats=draws.stats,
        **fields,
    )
    findings = findings + units_findings(*fit._centred())
    if priors.variances is None and priors.sds is None:
        findings += _tight_cluster_findings(fit, bayes.unit**2 * float(bayes.priors.variances.rate))
    return diagnosed(replace(fit, findings=findings))


def _tight_cluster_findings(fit: MixturePosterior, rate: float) -> list[Finding]:
    """The default prior adds 2 * rate to each sum of squares, which a very tight cluster feels."""
    counts = fit.n_obs * (1.0 if fit.shared_variance else fit._means["weights"])
    squares = counts * len(fit._columns) * fit._means["variances"]
    tight = np.flatnonzero((2 * rate > _MOST_FROM_DEFAULT_PRIOR * squares) & (counts > _FEW_ROWS))
    if not len(tight):
        return []
    return [
        warning(
            "tight_cluster",
            "identification",
            f"The rows of cluster {listing(tight)} are tied or very close, and the default prior "
            "decides much of the variance there. Set MixturePriors(variances=...) if so small a "
            "variance is real.",
            tight.tolist(),
        )
    ]
