"""The spherical Gaussian mixture, as users hold it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from latentia.api import counting
from latentia.api.model import (
    DEFAULT_LEARNING_RATE,
    DEFAULT_MAX_STEPS,
    Model,
    Sampling,
    check_svi_options,
    draws_to_keep,
)
from latentia.checks.findings import announced
from latentia.checks.foreign import unlike_findings
from latentia.data.margins import Margins
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, as_rows, in_memory
from latentia.data.table import Columns, Data, Label, Table, as_table
from latentia.data.weights import Weights, require_whole
from latentia.errors import DataError, check_count, counted
from latentia.inference.foreign import ForeignRun, OwnRun
from latentia.inference.mixture.partitions import by_distances, by_kmeans, project
from latentia.inference.mixture.problem import Problem, prepare
from latentia.inference.mixture.search import maximum_likelihood
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.covariance import Covariance, choose_covariance
from latentia.models.mixture.priors import MixturePriors, concentration, is_conjugate
from latentia.results.mixture.fit import MixtureFit
from latentia.results.mixture.point import (
    MixtureML,
    MixturePartition,
    from_optimum,
    from_partition,
)
from latentia.results.mixture.posterior import MixturePosterior, from_run, prior_of
from latentia.runtime import require_memory

if TYPE_CHECKING:
    from latentia.inference.mixture.bayes import Bayes

_SVI_DRAWS = 4_000
_WEIGHT_SUM_TOLERANCE = 1e-6
_DRAWN_SUM_TOLERANCE = 1e-4  # draws may be in single precision


@dataclass(frozen=True, repr=False)
class SphericalMixture(Model):
    """c ~ Categorical(w), x | c ~ N(mu_c, s_c^2 I), with `n_clusters` clusters.

    `shared_variance` gives all clusters one s^2. `priors` serve `fit_mcmc` and `fit_svi`. The
    model depends on the columns' units. Missing cells are left out of each row's likelihood.
    """

    n_clusters: int
    _: KW_ONLY
    shared_variance: bool = False
    priors: MixturePriors | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_clusters", check_count("n_clusters", self.n_clusters))
        if not isinstance(self.shared_variance, bool | np.bool_):
            raise ValueError(f"shared_variance must be True or False: {self.shared_variance!r}.")
        if not isinstance(self.priors, MixturePriors | None):
            raise TypeError(f"priors must be an lt.MixturePriors, not {self.priors!r}.")
        concentration(self._priors, self.n_clusters)

    def __repr__(self) -> str:
        options = f"n_clusters={self.n_clusters}, shared_variance={self.shared_variance}"
        return f"SphericalMixture({options})\n{self._priors!r}"

    def fit_ml(
        self, data: Data, *, weights: Weights | None = None, max_iter: int = 2_000, seed: int = 0
    ) -> MixtureML:
        """Maximise sum_i weight_i log p(x_i) over the rows of `data` (n, d) by accelerated EM.

        The start comes from a search on up to 20,000 rows. Then each of at most about `max_iter`
        iterations is one pass over all rows, which may be a stream or a Dask collection. A row
        with a weight of 2 in `weights` (n,) counts as two rows; `weights` may name a column.
        """
        check_count("max_iter", max_iter)
        rows = as_rows(data, "A mixture", weights=weights)
        problem = prepare(rows, self.n_clusters, self._covariance, seed)
        problem.require_distinct_rows()
        optimum = maximum_likelihood(problem, np.random.default_rng(seed), max_iter)
        return announced(from_optimum(problem, optimum))

    def fit_projection(self, data: Data, *, seed: int = 0) -> MixturePartition:
        """Project `data` (n, d) onto its best k - 1 directions, and run k-means there.

        Each cluster then gets its own best Gaussian. The projection keeps the centres apart and
        drops the noise of the other directions. This is the first start of every engine.
        """
        table = in_memory(data, "fit_projection")
        problem = self._whole_problem(table, seed)
        scores = project(problem.sample.values, self.n_clusters)
        labels = by_kmeans(scores, self.n_clusters, np.random.default_rng(seed))
        return announced(from_partition(problem, table, labels, "projection"))

    def fit_distances(self, data: Data, *, seed: int = 0) -> MixturePartition:
        """Cluster `data` (n, d) on distances between rows (k-medoids): the baseline.

        It needs centres of order s d^(1/4) apart, where `fit_projection` needs s k^(1/4).
        """
        table = in_memory(data, "fit_distances")
        problem = self._whole_problem(table, seed)
        labels = by_distances(problem.sample.values, self.n_clusters, np.random.default_rng(seed))
        return announced(from_partition(problem, table, labels, "distances"))

    def fit_mcmc(
        self,
        data: Data,
        *,
        weights: Weights | None = None,
        sampler: Literal["auto", "gibbs", "nuts"] = "auto",
        num_chains: int = 4,
        num_samples: int | None = None,
        num_warmup: int | None = None,
        thin: int | None = None,
        target_accept: float | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> MixturePosterior:
        """Draw from the posterior given `data` (n, d): `num_samples` (1,000) for each chain.

        "auto" is Gibbs if the priors are conjugate, and otherwise NUTS. Chains start in the
        posterior's modes of comparable mass, and `diagnose()` fails unless they move between them.
        `weights` (n,) are whole numbers, and give the posterior of the rows repeated.
        """
        run = Sampling(sampler, num_chains, num_samples, num_warmup, thin, target_accept).checked()
        if run.sampler == "gibbs" and not is_conjugate(self._priors):
            raise ValueError(
                "The Gibbs sampler needs a Normal prior on means and an InverseGamma on "
                "variances. Use sampler='nuts' for other priors."
            )
        table = self._all_rows(data, "fit_mcmc", weights)
        num_samples, findings = draws_to_keep(num_samples, num_chains, self._size(table))
        options = {"num_samples": num_samples, "num_warmup": num_warmup, "thin": thin}
        if run.sampler != "nuts" and is_conjugate(self._priors):
            bayes = self._bayes(table, seed)
            name, draws = "gibbs", bayes.gibbs(num_chains, progress=progress, **options)
        else:
            self._require_gradient_memory(table, len(table) * num_chains, "Use sampler='gibbs'.")
            bayes, name = self._bayes(table, seed), "nuts"
            draws = bayes.nuts(
                num_chains, target_accept=target_accept, progress=progress, **options
            )
        return announced(from_run(bayes, self._priors, draws, findings, sampler=name))

    def fit_svi(
        self,
        data: Data,
        *,
        weights: Weights | None = None,
        batch_size: int | None = None,
        num_samples: int | None = None,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        max_steps: int = DEFAULT_MAX_STEPS,
        seed: int = 0,
        progress: bool = True,
    ) -> MixturePosterior:
        """A Gaussian approximation to the posterior's best mode, given `data` (n, d).

        Each step uses `batch_size` rows, or all. The result has `num_samples` (4,000) draws.
        `diagnose()` fails if it leaves out a mode of comparable mass. `weights` are as for MCMC.
        """
        check_svi_options(batch_size, learning_rate, max_steps)
        table = self._all_rows(data, "fit_svi", weights)
        num_samples, findings = draws_to_keep(num_samples, 1, self._size(table), _SVI_DRAWS)
        rows_at_once = min(len(table), batch_size or len(table))
        self._require_gradient_memory(table, 2 * rows_at_once, "Set a smaller batch_size.")
        bayes = self._bayes(table, seed)
        run, (_, losses, settled) = bayes.svi(
            batch_size,
            num_samples=num_samples,
            learning_rate=learning_rate,
            max_steps=max_steps,
            progress=progress,
        )
        return announced(
            from_run(
                bayes, self._priors, run, findings, sampler="svi", losses=losses, _settled=settled
            )
        )

    def from_draws(self, mcmc: OwnRun, data: Data, mean: None = None) -> MixturePosterior:
        """Your own NumPyro run of `mixture_model` as a posterior: relabelled, checked, with LOO.

        `mcmc` is the `MCMC` object, or a dict of draws (chain, draw, ...). `data` (n, d) is the
        table exactly as the run saw it. `mean` is for factor models only.
        """
        if mean is not None:
            raise ValueError("mean= is for factor models; a mixture's rows have their clusters'.")
        table, run = self._all_rows(data, "from_draws", None), ForeignRun(mcmc, "means")
        k, seen = self.n_clusters, Margins.of(table)
        means, weights = run.take("means", (k, len(table.columns))), run.take("weights", (k,))
        variances = run.take_positive("variances", (1 if self.shared_variance else k,)) * np.ones(k)
        if weights.min() < 0 or np.abs(weights.sum(axis=-1) - 1).max() > _DRAWN_SUM_TOLERANCE:
            raise DataError("The draws of 'weights' must not be negative, and must sum to 1.")
        weights /= weights.sum(axis=-1, keepdims=True)
        center = np.vecmat(weights, means)
        spread = np.vecmat(weights, (means - center[..., None, :]) ** 2 + variances[..., None])
        findings = unlike_findings(
            table.columns,
            seen.counts,
            (seen.means, seen.variances),
            (center, spread),
            True,
            table.has_gaps,
        )
        bayes = self._bayes(table, 0)
        adopted = bayes.adopted(run.draws(Clusters(weights, means, variances)._asdict()))
        return announced(from_run(bayes, self._priors, adopted, findings, sampler="own"))

    def with_parameters(
        self,
        *,
        weights: ArrayLike,
        means: Data,
        variances: ArrayLike,
        columns: Sequence[Label] | None = None,
    ) -> MixtureFit:
        """The mixture with known `weights` (k,), `means` (k, d) and `variances` (k,), or one.

        Clusters keep the order given. Column names come from `columns` or a frame of means.
        """
        k, centres = self.n_clusters, as_table(means)
        centres.require_complete("with_parameters", "Give every mean.")
        if len(centres) != k:
            raise DataError(f"means must have shape ({k}, d); got {centres.values.shape}.")
        names = centres.columns if columns is None else Columns.from_labels(columns)
        if len(names) != len(centres.columns):
            raise DataError(
                f"Got {len(names)} names for {counted(len(centres.columns), 'column')}."
            )
        if np.ndim(variances) == 0:
            variances = np.full(k, variances)
        weights = _per_cluster("weights", weights, k)
        variances = _per_cluster("variances", variances, k)
        if (weights < 0).any() or abs(weights.sum() - 1) > _WEIGHT_SUM_TOLERANCE:
            raise DataError(f"weights must not be negative, and must sum to 1; got {weights}.")
        if (variances <= 0).any():
            raise DataError(f"variances must be positive; got {variances}.")
        if self.shared_variance and np.ptp(variances):
            raise DataError(f"With shared_variance=True, give one variance; got {variances}.")
        clusters = Clusters(weights / weights.sum(), centres.values.copy(), variances)
        parameters = clusters.take((None, None))._asdict()
        return MixtureFit(
            n_obs=0, shared_variance=self.shared_variance, _columns=names, _parameters=parameters
        )

    @property
    def _priors(self) -> MixturePriors:
        return self.priors or MixturePriors()

    def _counting(self, source: Rows | Scatter, seed: int, data: Data) -> counting.Counting:
        return counting.Clusters(source)

    @property
    def _covariance(self) -> Covariance:
        return choose_covariance(self.shared_variance)

    def _prior_fit(self, table: Table, n_draws: int, seed: int) -> MixtureFit:
        return prior_of(self._bayes(table, seed))(n_draws, seed)

    def _bayes(self, table: Table, seed: int) -> "Bayes":
        from latentia.inference.mixture.bayes import Bayes

        return Bayes.of(table, self.n_clusters, self._covariance, self._priors, seed)

    def _size(self, table: Table) -> int:
        return self.n_clusters * (len(table.columns) + 2)

    def _all_rows(self, data: Data, method: str, weights: Weights | None) -> Table:
        table = in_memory(data, method, weights=weights)
        require_whole(table, method)
        table.require_observed_columns()
        require_memory(
            (4 if table.has_gaps else 2) * table.values.nbytes,
            f"{method} on {counted(len(table), 'row')}",
            "Pass a sample, or use fit_ml, whose memory does not grow with the rows.",
        )
        return table.without_empty_rows()

    def _require_gradient_memory(self, table: Table, n_rows: int, way_out: str) -> None:
        n_bytes = 8 * n_rows * (4 * self.n_clusters + len(table.columns))
        require_memory(n_bytes, "The gradient of the likelihood", way_out)

    def _whole_problem(self, table: Table, seed: int) -> Problem:
        table.require_complete("Clustering by projection or distances", "Use fit_ml, which can.")
        n_bytes = 3 * table.values.nbytes + 32 * len(table) * self.n_clusters
        require_memory(n_bytes, "Clustering all rows at once", "Pass a sample, or use fit_ml.")
        problem = prepare(table, self.n_clusters, self._covariance, seed, size=len(table))
        problem.require_distinct_rows()
        return problem


def _per_cluster(name: str, given: ArrayLike, n_clusters: int) -> np.ndarray:
    values = np.array(given, dtype=float)
    if values.shape != (n_clusters,) or not np.isfinite(values).all():
        raise DataError(f"{name} must be {counted(n_clusters, 'finite number')}; got {values}.")
    return values
