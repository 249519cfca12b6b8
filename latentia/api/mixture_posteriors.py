"""A mixture as it was stated: its rows, its sampler, and the posterior that its draws make."""

from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from latentia.api.model import draws_to_keep
from latentia.checks.factors import unidentified_findings
from latentia.checks.findings import Finding
from latentia.data.sources import in_memory
from latentia.data.table import Columns, Data, Table
from latentia.data.weights import Weights, require_whole
from latentia.errors import counted
from latentia.models.factor.exploratory import Exploratory
from latentia.models.mixture.priors import MixturePriors
from latentia.models.mixture.shapes import Shape
from latentia.models.tails import checked_df
from latentia.results.continuation import Continuation, Earlier, joined
from latentia.results.evidence import Evidence, EvidenceRequest
from latentia.results.mixture.counts import over_counts
from latentia.results.mixture.evidence import evidences
from latentia.results.mixture.posterior import MixturePosterior, described, from_run
from latentia.runtime import require_memory

if TYPE_CHECKING:
    from latentia.inference.mixture.bayes import Bayes, Relabelled

_MOST_PRODUCTS = 20  # for each cell, that a block keeps


class StatedMixture(NamedTuple):
    options: dict[str, Any]  # of the model object, all but the priors
    priors: MixturePriors

    @classmethod
    def kept_by(cls, kept: Earlier | EvidenceRequest) -> "StatedMixture":
        options = kept.model["options"]
        if isinstance(ends := options["n_clusters"], list):
            options = options | {"n_clusters": range(*ends)}
        return cls(options, kept.priors)

    @property
    def n_clusters(self) -> int | range:
        return self.options["n_clusters"]

    @property
    def most(self) -> int:
        """Of the clusters."""
        return self.n_clusters[-1] if isinstance(self.n_clusters, range) else self.n_clusters

    @property
    def shape(self) -> Shape:
        own = self.options
        if "covariance" in own:
            df = checked_df(own["tails"], own["tail_df"])
            return Shape.checked(own["covariance"], own["shared"], own["n_factors"], df)
        if not isinstance(shared := own["shared_variance"], bool | np.bool_):
            raise ValueError(f"shared_variance must be True or False: {shared!r}.")
        return Shape("spherical", bool(shared))

    def run_on(self, earlier: Earlier) -> MixturePosterior:
        table, run = earlier.rows, earlier.run
        assert isinstance(table, Table)
        if earlier.model.get("is_given") and run.resume is not None:
            raise ValueError(
                "These draws are one count's share of a run over counts. Extend that posterior, "
                f"and ask again: post.extend(num_samples).given({self.n_clusters})."
            )
        _, findings = draws_to_keep(earlier.total, run.num_chains, self.size(table))
        bayes = self.bayes(table, earlier.model["seed"])
        earlier.require_same_priors(described(self.shape, bayes, self.priors))
        if isinstance(self.n_clusters, range):
            together = bayes.over_counts(self.n_clusters, run, earlier.draws.parameters)
            return self.posterior(bayes, together, findings, sampler=earlier.sampler)
        new = (bayes.gibbs(run) if earlier.sampler == "gibbs" else bayes.nuts(run, None)).draws
        draws = new._replace(
            parameters=joined(earlier.draws.parameters, new.parameters),
            stats=joined(earlier.draws.stats, new.stats),
        )
        together = bayes.adopted(draws, run.num_chains)
        return self.posterior(bayes, together, findings, sampler=earlier.sampler)

    def posterior(
        self, bayes: "Bayes", run: "Relabelled", findings: list[Finding], **own: Any
    ) -> MixturePosterior:
        found = unidentified_findings(self.unidentified(bayes.table.columns))
        if run.draws.state is not None:
            k = self.n_clusters
            plain = {"n_clusters": [k.start, k.stop, k.step] if isinstance(k, range) else k}
            model = {"family": "mixture", "options": self.options | plain, "seed": bayes.seed}
            own["_continuation"] = Continuation.of(
                run.draws, run_on, self.priors, evidence_of, **model
            )
        stated = self.shape, bayes, self.priors
        if isinstance(self.n_clusters, range):
            return over_counts(*stated, self.n_clusters, run.draws, findings + found, **own)
        return from_run(*stated, run, findings + found, **own)

    def unidentified(self, columns: Columns) -> str | None:
        q = self.shape.n_factors
        return Exploratory(len(columns), q).unidentified(columns) if q else None

    def bayes(self, table: Table, seed: int) -> "Bayes":
        from latentia.inference.mixture.bayes import Bayes

        return Bayes.of(table, self.most, self.shape.covariance, self.priors, seed)

    def size(self, table: Table) -> int:
        d = len(table.columns)
        each = sum(prod(own) for own in self.shape.sites(d).values())
        return self.most * (d + 1 + each * (1 + 2 * (self.shape.name == "full")))

    def all_rows(self, data: Data, method: str, weights: Weights | None) -> Table:
        table = in_memory(data, method, weights=weights)
        d = len(table.columns)
        require_whole(table, method)
        table.require_observed_columns()
        require_memory(
            (4 if table.has_gaps else 2) * table.values.nbytes
            + 8 * len(table) * min(self.shape.covariance.work(d) - d, _MOST_PRODUCTS * d),
            f"{method} on {counted(len(table), 'row')}",
            "Pass a sample, or use fit_ml, whose memory does not grow with the rows.",
        )
        return table.without_empty_rows()

    def require_gradient_memory(self, table: Table, n_rows: int, way_out: str) -> None:
        d, form = len(table.columns), self.shape.covariance
        each = 4 + form.unit_free * (form.work(d) if table.has_gaps else d) * (
            1 + self.shape.n_factors
        )
        n_bytes = 8 * n_rows * (each * self.most + d)
        require_memory(n_bytes, "The gradient of the likelihood", way_out)


def run_on(earlier: Earlier) -> MixturePosterior:
    """The earlier draws and new ones, relabelled together."""
    return StatedMixture.kept_by(earlier).run_on(earlier)


def evidence_of(request: EvidenceRequest) -> list[Evidence]:
    assert isinstance(request.rows, Table)
    bayes = StatedMixture.kept_by(request).bayes(request.rows, request.model["seed"])
    return evidences(bayes, request)
