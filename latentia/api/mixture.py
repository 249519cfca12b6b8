"""The Gaussian mixtures, as users hold them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from latentia.api import counting
from latentia.api.mixture_parameters import given, of_run
from latentia.api.mixture_posteriors import StatedMixture
from latentia.api.model import (
    DEFAULT_LEARNING_RATE,
    DEFAULT_MAX_STEPS,
    Model,
    Sampling,
    check_svi_options,
    draws_to_keep,
)
from latentia.checks.findings import announced
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, as_rows, in_memory
from latentia.data.table import Data, Label, Table
from latentia.data.weights import Weights
from latentia.errors import DataError, check_count
from latentia.inference.chains import Run
from latentia.inference.foreign import OwnRun
from latentia.inference.mixture.problem import Problem, prepare
from latentia.inference.mixture.search import maximum_likelihood
from latentia.models.mixture.covariance import Covariance
from latentia.models.mixture.priors import MixturePriors, concentration, is_conjugate
from latentia.models.mixture.shapes import CovarianceName, Shape
from latentia.models.tails import TailName
from latentia.results.extensible import refittable, run_until_mixed
from latentia.results.mixture.counts import CountPrior
from latentia.results.mixture.fit import MixtureFit
from latentia.results.mixture.point import (
    MixtureML,
    MixturePartition,
    from_optimum,
    from_partition,
)
from latentia.results.mixture.posterior import MixturePosterior, prior_of
from latentia.results.model_fit import ModelFit
from latentia.runtime import require_memory, shows_progress

_SVI_DRAWS = 4_000
_MOST_IN_A_RANGE = 1_000
_CONJUGATE = "that needs a Normal prior on means and an InverseGamma on variances"


class _Mixture(Model):
    n_clusters: int | range
    priors: MixturePriors | None

    @property
    def _stated(self) -> StatedMixture:
        names = (own.name for own in fields(self))  # type: ignore[arg-type]
        options = {name: getattr(self, name) for name in names if name != "priors"}
        return StatedMixture(options, self._priors)

    @property
    def _shape(self) -> Shape:
        return self._stated.shape

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_clusters", _checked_counts(self.n_clusters))
        if not isinstance(self.priors, MixturePriors | None):
            raise TypeError(f"priors must be an lt.MixturePriors, not {self.priors!r}.")
        concentration(self._priors, self._stated.most)
        self._shape.require_suitable(self._priors)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._stated.options.items())
        return f"{type(self).__name__}({options})\n{self._priors!r}"

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_ml(
        self,
        data: Data,
        *,
        weights: Weights | None = None,
        n_starts: int | None = None,
        max_iter: int = 2_000,
        seed: int = 0,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> MixtureML:
        """Maximise sum_i weight_i log p(x_i) over the rows of `data` (n, d) by accelerated EM.

        The start comes from a search on up to 20,000 rows. Each iteration after it is one pass over
        all rows.

        Args:
            data: the rows (n, d), which may be a stream or a Dask collection.
            weights: counts (n,), or the name of their column.
            n_starts: the partitions that the search climbs from: by default as many as still gain,
                and on a small table a few hundred.
            max_iter: the most iterations of a climb.
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        k = self._one_count("fit_ml", "lt.select compares counts by their maxima")
        check_count("max_iter", max_iter)
        if n_starts is not None:
            check_count("n_starts", n_starts)
        rows = as_rows(data, "A mixture", weights=weights)
        if fault := self._stated.unidentified(rows.columns):
            raise DataError(fault)
        problem = prepare(rows, k, self._covariance, seed)
        problem.require_distinct_rows()
        optimum = maximum_likelihood(problem, np.random.default_rng(seed), max_iter, n_starts)
        return announced(from_optimum(self._shape, problem, optimum))

    @shows_progress("Fitting")
    @takes_keep_codes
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
        keep_codes: bool = False,
    ) -> MixturePosterior:
        """Draw from the posterior given `data` (n, d).

        Chains start in the posterior's modes of comparable mass, and `diagnose()` fails unless they
        move between them.

        With a range for the count, Gibbs also draws the number of components, and splits and merges
        clusters. Chains start at different counts, and the result has `count_probabilities`.

        Args:
            data: the rows (n, d).
            weights: whole numbers (n,), or the name of their column. They give the posterior of the
                rows repeated.
            sampler: "auto" is Gibbs if the priors are conjugate, and otherwise NUTS.
            num_chains: the number of chains.
            num_samples: the draws that each chain keeps, by default 1,000.
            num_warmup: the iterations that each chain discards. By default the sampler chooses.
            thin: keep one iteration in so many. By default the sampler chooses.
            target_accept: the share of proposals that HMC and NUTS aim to accept.
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        run = Sampling(sampler, num_chains, num_samples, num_warmup, thin, target_accept).checked()
        if run.sampler == "nuts":
            self._one_count("NUTS", "leave out sampler and target_accept for Gibbs")
        if not is_conjugate(self._priors):
            self._one_count("A prior that Gibbs cannot take", _CONJUGATE)
        if run.sampler == "gibbs" and not is_conjugate(self._priors):
            raise ValueError(
                "The Gibbs sampler needs a Normal prior on means and an InverseGamma on "
                "variances. Use sampler='nuts' for other priors."
            )
        table = self._stated.all_rows(data, "fit_mcmc", weights)
        if self._shape.n_factors > len(table.columns):
            self._one_count("Having more factors than columns", "that needs fewer factors")
        count, findings = draws_to_keep(num_samples, num_chains, self._stated.size(table))
        length = Run(num_chains, count, num_warmup, thin, seed, progress)
        if run.sampler != "nuts" and is_conjugate(self._priors):
            bayes, name = self._stated.bayes(table, seed), "gibbs"
            k = self.n_clusters
            draws = bayes.over_counts(k, length) if isinstance(k, range) else bayes.gibbs(length)
        else:
            self._stated.require_gradient_memory(
                table, len(table) * num_chains, "Use sampler='gibbs'."
            )
            bayes, name = self._stated.bayes(table, seed), "nuts"
            draws = bayes.nuts(length, target_accept)
        posterior = self._stated.posterior(bayes, draws, findings, sampler=name)
        is_default = num_samples is None and thin is None
        return announced(run_until_mixed(posterior, progress) if is_default else posterior)

    @shows_progress("Fitting")
    @takes_keep_codes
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
        keep_codes: bool = False,
    ) -> MixturePosterior:
        """A Gaussian approximation to the posterior's best mode, given `data` (n, d).

        `diagnose()` fails if it leaves out a mode of comparable mass.

        Args:
            data: the rows (n, d).
            weights: whole numbers (n,), or the name of their column. They give the posterior of the
                rows repeated.
            batch_size: the rows that a step sees, by default all.
            num_samples: the number of draws, by default 4,000.
            learning_rate: the optimiser's first step size.
            max_steps: the most steps that it takes.
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        self._one_count("fit_svi")
        check_svi_options(batch_size, learning_rate, max_steps)
        table = self._stated.all_rows(data, "fit_svi", weights)
        num_samples, findings = draws_to_keep(num_samples, 1, self._stated.size(table), _SVI_DRAWS)
        rows_at_once = min(len(table), batch_size or len(table))
        self._stated.require_gradient_memory(table, 2 * rows_at_once, "Set a smaller batch_size.")
        bayes = self._stated.bayes(table, seed)
        run, (_, losses, settled) = bayes.svi(
            batch_size,
            num_samples=num_samples,
            learning_rate=learning_rate,
            max_steps=max_steps,
            progress=progress,
        )
        fit = self._stated.posterior(
            bayes, run, findings, sampler="svi", losses=losses, _settled=settled
        )
        options = {"batch_size": batch_size, "num_samples": num_samples}
        steps = {"learning_rate": learning_rate, "max_steps": max_steps}
        return announced(refittable(fit, self.fit_svi, **options, **steps))

    @takes_keep_codes
    def from_draws(
        self, mcmc: OwnRun, data: Data, mean: None = None, *, keep_codes: bool = False
    ) -> MixturePosterior:
        """Your own NumPyro run of `mixture_model` as a posterior: relabelled, checked, with LOO.

        Args:
            mcmc: the `MCMC` object, or a dict of draws (chain, draw, ...).
            data: the table (n, d) exactly as the run saw it.
            mean: for factor models only.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if mean is not None:
            raise ValueError("mean= is for factor models; a mixture's rows have their clusters'.")
        table = self._stated.all_rows(data, "from_draws", None)
        draws, findings = of_run(self._shape, self._one_count("from_draws"), mcmc, table)
        bayes = self._stated.bayes(table, 0)
        return announced(
            self._stated.posterior(bayes, bayes.adopted(draws), findings, sampler="own")
        )

    def _one_count(self, what: str, hint: str = "") -> int:
        if isinstance(self.n_clusters, range):
            raise ValueError(
                f"{what} needs one count of clusters, not {self.n_clusters}. Give a number, or use "
                f"fit_mcmc for a posterior over the counts{'; ' * bool(hint)}{hint}."
            )
        return self.n_clusters

    @property
    def _priors(self) -> MixturePriors:
        return self.priors or MixturePriors()

    def _counting(self, source: Rows | Scatter, seed: int, data: Data) -> counting.Counting:
        return counting.Clusters(source)

    @property
    def _covariance(self) -> Covariance:
        return self._shape.covariance

    def _prior_fit(self, table: Table, n_draws: int, seed: int) -> ModelFit:
        prior = prior_of(self._shape, self._stated.bayes(table, seed))
        if isinstance(self.n_clusters, range):
            return CountPrior(prior, tuple(self.n_clusters))(n_draws, seed)
        return prior(n_draws, seed)


@dataclass(frozen=True, repr=False)
class GaussianMixture(_Mixture):
    """c ~ Categorical(w), x | c ~ N(mu_c, Sigma_c), with `n_clusters` clusters.

    `covariance` is "full", "diagonal", "spherical", or "factor": L_c L_c' + Psi_c with `n_factors`
    factors. `shared` gives all clusters one Sigma. Only spheres depend on the columns' units.
    `tails="student"` divides each row's Sigma by its own u ~ Gamma(v/2, rate v/2); v is `tail_df`,
    and is estimated if that is left out. `priors` serve `fit_mcmc` and `fit_svi`.

    A range for `n_clusters`, such as `range(1, 11)`, makes the count unknown to `fit_mcmc`, with
    each of its numbers as likely beforehand.
    """

    n_clusters: int | range
    _: KW_ONLY
    covariance: CovarianceName = "full"
    shared: bool = False
    n_factors: int | None = None
    tails: TailName = "normal"
    tail_df: float | None = None
    priors: MixturePriors | None = None

    def with_parameters(
        self,
        *,
        weights: ArrayLike,
        means: Data,
        covariances: ArrayLike | None = None,
        variances: ArrayLike | None = None,
        loadings: ArrayLike | None = None,
        noise_variances: ArrayLike | None = None,
        columns: Sequence[Label] | None = None,
    ) -> MixtureFit:
        """The mixture with known `weights` (k,), `means` (k, d) and shapes, in the order given.

        Give `covariances`, or `variances`, or `loadings` and `noise_variances`. Leave the k out for
        what all clusters share.

        Args:
            weights: (k,).
            means: (k, d).
            covariances: (k, d, d).
            variances: (k, d), or (k,) for spheres.
            loadings: (k, d, q).
            noise_variances: (k, d).
            columns: their d names, if `means` is not a frame.
        """
        own = {"covariances": covariances, "variances": variances, "loadings": loadings}
        own["noise_variances"] = noise_variances
        stated = {name: x for name, x in own.items() if x is not None}
        return given(
            self._shape, self._one_count("with_parameters"), weights, means, stated, columns
        )

    @classmethod
    def _variants(cls, options: dict[str, Any]) -> dict[str, dict[str, Any]]:
        names: list[Any] = (
            ["spherical", "diagonal", "full"] if options.get("n_factors") is None else ["factor"]
        )
        return {
            Shape(name, shared).label: {**options, "covariance": name, "shared": shared}
            for name in ([options["covariance"]] if "covariance" in options else names)
            for shared in ([options["shared"]] if "shared" in options else [True, False])
        }


@dataclass(frozen=True, repr=False)
class SphericalMixture(_Mixture):
    """c ~ Categorical(w), x | c ~ N(mu_c, s_c^2 I), with `n_clusters` clusters.

    `shared_variance` gives all clusters one s^2. `priors` serve `fit_mcmc` and `fit_svi`. The
    model depends on the columns' units. Missing cells are left out of each row's likelihood.
    A range for `n_clusters` makes the count unknown to `fit_mcmc`, as for `GaussianMixture`.
    """

    n_clusters: int | range
    _: KW_ONLY
    shared_variance: bool = False
    priors: MixturePriors | None = None

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_projection(
        self, data: Data, *, seed: int = 0, progress: bool = True, keep_codes: bool = False
    ) -> MixturePartition:
        """Project `data` (n, d) onto its best k - 1 directions, and run k-means there.

        Each cluster then gets its own best Gaussian. The projection keeps the centres apart and
        drops the noise of the other directions. This is the first start of every engine.

        Args:
            data: the rows (n, d).
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        table = in_memory(data, "fit_projection")
        problem = self._whole_problem(table, seed)
        return announced(from_partition(self._shape, problem, table, "projection", seed))

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_distances(
        self, data: Data, *, seed: int = 0, progress: bool = True, keep_codes: bool = False
    ) -> MixturePartition:
        """Cluster `data` (n, d) on distances between rows (k-medoids): the baseline.

        It needs centres of order s d^(1/4) apart, where `fit_projection` needs s k^(1/4).

        Args:
            data: the rows (n, d).
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        table = in_memory(data, "fit_distances")
        problem = self._whole_problem(table, seed)
        return announced(from_partition(self._shape, problem, table, "distances", seed))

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
        k = self._one_count("with_parameters")
        return given(self._shape, k, weights, means, {"variances": variances}, columns)

    def _whole_problem(self, table: Table, seed: int) -> Problem:
        k = self._one_count("Clustering by projection or distances")
        table.require_complete("Clustering by projection or distances", "Use fit_ml, which can.")
        n_bytes = 3 * table.values.nbytes + 32 * len(table) * k
        require_memory(n_bytes, "Clustering all rows at once", "Pass a sample, or use fit_ml.")
        problem = prepare(table, k, self._covariance, seed, size=len(table))
        problem.require_distinct_rows()
        return problem


def _checked_counts(counts: object) -> int | range:
    if not isinstance(counts, range):
        return check_count("n_clusters", counts)
    if not counts or counts.step < 0 or counts[0] < 1 or counts[-1] > _MOST_IN_A_RANGE:
        raise ValueError(
            f"A range for n_clusters must rise from at least 1 to at most {_MOST_IN_A_RANGE}, as "
            f"range(1, 11) does, not {counts}."
        )
    return counts
