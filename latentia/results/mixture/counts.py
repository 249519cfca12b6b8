"""The posterior of a mixture whose number of components is unknown."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from latentia.checks.counts import count_error, count_findings
from latentia.checks.diagnosis import Monitored
from latentia.checks.findings import Finding, announced, note
from latentia.data.table import Data
from latentia.errors import check_count, counted
from latentia.inference.chains import Draws
from latentia.inference.mixture.over_counts import label_free, watched_rows
from latentia.inference.mixture.relabel import rotated
from latentia.inference.mixture.telescoping import COUNTS, components_given_clusters
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.priors import MixturePriors
from latentia.models.mixture.shapes import Shape
from latentia.results.factor.fit import FactorFit
from latentia.results.mixture.posterior import (
    MixturePosterior,
    fields_of,
    prior_of,
    tight_cluster_findings,
)
from latentia.results.model_fit import Arrays, ModelFit, parameters_of
from latentia.results.posterior import diagnosed
from latentia.results.storage import stored
from latentia.views import Clustering, Tables

if TYPE_CHECKING:
    import xarray as xr

    from latentia.inference.mixture.bayes import Bayes

_OF_EVERY_COUNT = ("counts_unmixed", "unidentified")  # findings, beside those about the data
_COST_OF_MOVES = 4  # a run with splits and merges, over one with a fixed count
_LEAST_SHOWN = 5e-4  # a count's probability, in the printed table


@stored("mixture_count_posterior")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CountPosterior(MixturePosterior):
    """K ~ Uniform(counts), and then a mixture of K components. Those with rows are clusters.

    Estimates and `predict` are for the likeliest number of clusters, `n_clusters`. Densities, LOO,
    imputation, simulation, `label_draws` and `similarity` average over all counts. `draws` holds
    what no labelling changes, and `given(k).draws` the clusters' parameters.
    """

    # A draw has its clusters, then its empty components, and then padding of no weight.
    _counts: tuple[int, ...]  # that the components may number
    _concentration: float

    @property
    def count_probabilities(self) -> pd.DataFrame:
        """By count, the probability of so many "components", and of so many "clusters".

        Clusters are the components that hold rows. The first column is in proportion to each
        count's evidence.
        """
        clusters = np.bincount(self._draws["n_clusters"], minlength=self._counts[-1] + 1)
        given = components_given_clusters(self._counts, self.n_obs, self._concentration)
        table = pd.DataFrame({"components": clusters @ given, "clusters": clusters}) / self._n_draws
        return table[table.index.isin(self._counts) | (clusters > 0)].rename_axis("count")

    @property
    def n_clusters(self) -> int:
        """The likeliest number of clusters."""
        return int(np.bincount(self._draws["n_clusters"]).argmax())

    def given(self, k: int) -> MixturePosterior:
        """The draws with k clusters, as an ordinary posterior with a verdict of its own.

        It is the posterior of a mixture of k components, given that none of them is empty.

        Args:
            k: a number of clusters that the chains visited.
        """
        k = check_count("k", k)
        found = int(np.count_nonzero(self._draws["n_clusters"] == k))
        if found < len(self._n_clusters):
            raise ValueError(
                f"{counted(found, 'draw')} of {self._n_draws:,} had {counted(k, 'cluster')}, too "
                f"few for a posterior. See count_probabilities, or fit the model with {k} for its "
                "count."
            )
        return announced(diagnosed(self._given(k)))

    @property
    def covariances(self) -> np.ndarray:
        """Sigma_c, (k, d, d), for the likeliest number of clusters k."""
        return self._likeliest.covariances

    def factor_model(self, cluster: int) -> FactorFit:
        """One of the likeliest number of clusters, as a factor model.

        Args:
            cluster: its number, from 0.
        """
        return self._likeliest.factor_model(cluster)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd and central interval, for the likeliest number of clusters.

        Args:
            prob: the probability that an interval holds.
        """
        return self._likeliest.summary(prob)

    @property
    def _n_clusters(self) -> np.ndarray:
        """(chain, draw)."""
        return self._parameters["n_clusters"]

    @cached_property
    def _likeliest(self) -> MixturePosterior:
        return self._given(self.n_clusters)

    def _given(self, k: int) -> MixturePosterior:
        """Not yet diagnosed. The chains' draws are put end to end, and cut into equal lengths."""
        numbers = np.flatnonzero(self._draws["n_clusters"] == k)
        chains = min(len(self._n_clusters), len(numbers))
        at = numbers[: len(numbers) // chains * chains].reshape(chains, -1)
        own = {name: x for name, x in self._draws.items() if name not in COUNTS}
        own = {name: x[at, :k] if x.ndim > 1 else x[at] for name, x in own.items()}
        own["weights"] /= own["weights"].sum(axis=-1, keepdims=True)
        kept = {field.name: getattr(self, field.name) for field in fields(MixturePosterior)}
        kept |= {
            "findings": [x for x in self.findings if x.area == "data" or x.code in _OF_EVERY_COUNT],
            "priors": {name: text for name, text in self.priors.items() if name != "components"},
            "_parameters": rotated(own, self.shared_variance),
            "_how": f"The {at.size:,} draws with {counted(k, 'cluster')}, of a run over counts",
        }
        if isinstance(self._prior, CountPrior):
            kept["_prior"] = self._prior._replace(counts=(k,))
        if (earlier := self._continuation) is not None:
            options = earlier.model["options"] | {"n_clusters": k}
            model = earlier.model | {"options": options, "is_given": True}
            kept["_continuation"] = replace(earlier, model=model)
        return MixturePosterior(**kept)

    # Estimates

    @cached_property
    def _means(self) -> Arrays:
        return self._likeliest._means

    def _draws_of(self, name: str) -> np.ndarray:
        return self._draws[name] if name in COUNTS else self._likeliest._draws_of(name)

    def _averaged_shares(self, values: np.ndarray) -> np.ndarray:
        return self._likeliest._averaged_shares(values)

    def _clustering(self) -> Clustering:
        return self._likeliest._clustering()._replace(
            similarity=self._quick_similarity, counts=self.count_probabilities
        )

    def _all_parameters(self) -> Tables:
        return self._likeliest._all_parameters()

    @property
    def _dims(self) -> dict[str, tuple[str, ...]]:  # type: ignore[override]
        return super()._dims | dict.fromkeys(COUNTS, ())

    # Checks

    @property
    def _work_of_a_draw(self) -> int:
        return _COST_OF_MOVES * super()._work_of_a_draw

    def _findings(self) -> list[Finding]:
        likeliest = diagnosed(self._likeliest)
        found = count_findings(self._n_clusters, self.count_probabilities, self._counts)
        for own in likeliest.findings:
            if own.code == "lone_rows":
                # Here the other rows keep all the clusters that they need.
                found.append(
                    replace(own, severity="warning", text=own.text.rpartition(":")[0] + ".")
                )
            elif own.area != "sampling" and own.code != "empty_cluster":
                found.append(own)
        if not (verdict := likeliest.diagnose()).sampled:
            text = (
                f"The estimates for {counted(self.n_clusters, 'cluster')} are rough: their "
                f"{likeliest._n_draws:,} draws have R-hat up to {verdict.max_rhat:.3f} and ESS "
                f"down to {verdict.min_ess:,.0f}. The verdict is on the counts and the densities."
            )
            found.append(note("rough_estimates", "sampling", text))
        return found

    def _monitored(self) -> dict[str, Monitored]:
        block = self._block(watched_rows(self._rows("diagnose")))
        stacked = self._stacked.shifted(-self._origin)
        clusters = Clusters(*(x.reshape(*self._n_clusters.shape, *x.shape[1:]) for x in stacked))
        draws = label_free(clusters, self._n_clusters, block)
        groups = {
            "n_clusters": Monitored(draws[..., :1], lambda _: "the number of clusters"),
            "weights": Monitored(draws[..., 1:2], lambda _: "the largest weight"),
            "densities": Monitored(draws[..., 2:], lambda _: "the density of a row"),
        }
        if (df := self._parameters.get("tail_df")) is not None:
            groups["tail_df"] = Monitored(df[..., None], lambda _: "tail_df")
        return groups

    def _check_statistics(self, draws: Arrays, values: np.ndarray) -> dict[str, float]:
        used = draws["n_components"][0]
        own = {name: x[:, :used] if x.ndim > 1 else x for name, x in draws.items()}
        return super()._check_statistics(own, values)

    # What needs one count

    def _latent_draws(self, X: Data, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._shape.n_factors:
            raise self._needs_one_count("latent_draws")
        return super()._latent_draws(X, numbers, rng)

    def _log_prior_terms(self) -> Arrays:
        raise self._needs_one_count("log_prior=True")

    def _evidence_request(self, *arguments: Any, **options: Any) -> Any:
        raise self._needs_one_count("The evidence", "count_probabilities has the counts' ratios")

    def _needs_one_count(self, what: str, hint: str = "") -> ValueError:
        return ValueError(
            f"{what} needs one count of clusters, and this posterior has a range. Ask "
            f"post.given({self.n_clusters}) for it{'; ' * bool(hint)}{hint}."
        )

    # Export and words

    def _dataset(self, arrays: Arrays, dims: dict[str, tuple[str, ...]]) -> "xr.Dataset":
        if "means" in arrays:
            ordered = np.sort(arrays["weights"], axis=-1)[..., ::-1]
            arrays = {name: x for name, x in arrays.items() if x.ndim == 2} | {"weights": ordered}
            dims = {"weights": ("rank",)}
        return super()._dataset(arrays, dims)

    def _standardized_loadings(self, arrays: Arrays) -> Arrays:
        return {}

    def _model_name(self) -> str:
        counts = f"{self._counts[0]} to {self._counts[-1]} components"
        return self._covariance.describe(2).replace("2 clusters", counts)

    def _tables(self) -> Tables:
        table = self.count_probabilities
        shown = table[table.max(axis=1) >= _LEAST_SHOWN]
        return {"Probability of each count": shown, **super()._tables()}

    def _facts(self) -> list[str]:
        k = self.n_clusters
        line = (
            f"Estimates are for the likeliest number of clusters, {k}, whose probability is "
            f"{self.count_probabilities.at[k, 'clusters']:.2f}. Each probability has a Monte Carlo "
            f"error of up to {count_error(self._n_clusters):.3f}."
        )
        return [line, *super()._facts()]

    def _about(self) -> list[str]:
        return [
            *super()._about(),
            "The number of components is unknown, and those that hold rows are clusters.",
        ]

    def _json(self) -> dict[str, object]:
        own = {"n_clusters": self.n_clusters, "count_probabilities": self.count_probabilities}
        return super()._json() | own


class CountPrior(NamedTuple):
    """From a number of draws and a seed, to a fit that holds so many draws from the prior."""

    widest: Callable[[int, int], ModelFit]  # the same, for at least as many components
    counts: tuple[int, ...]

    def __call__(self, n_draws: int, seed: int) -> ModelFit:
        fit, most = self.widest(n_draws, seed), self.counts[-1]
        draws = {
            name: x[:, :, :most] if x.ndim > 2 else x for name, x in parameters_of(fit).items()
        }
        counts = np.random.default_rng(seed).choice(self.counts, (1, n_draws))
        # The first weights of a symmetric Dirichlet, over their sum, are Dirichlet again.
        weights = draws["weights"] * (np.arange(most) < counts[..., None])
        draws["weights"] = weights / weights.sum(axis=-1, keepdims=True)
        return replace(
            fit, _parameters=draws | ({"n_components": counts} if self.counts[1:] else {})
        )


def over_counts(
    shape: Shape,
    bayes: "Bayes",
    priors: MixturePriors,
    counts: range,
    draws: Draws,
    findings: list[Finding],
    **others: Any,
) -> CountPosterior:
    own = fields_of(shape, bayes, priors, draws) | others
    own["priors"] = {"components": f"uniform on {counts}", **own["priors"]}
    own["_prior"] = CountPrior(prior_of(shape, bayes), tuple(counts))
    fit = CountPosterior(_counts=tuple(counts), _concentration=bayes.priors.weights, **own)
    findings = findings + tight_cluster_findings(bayes, priors, parameters_of(fit._likeliest))
    return diagnosed(replace(fit, findings=findings))
