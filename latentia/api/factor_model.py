"""What factor analysis and probabilistic PCA share: the methods that fit them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from latentia.api import counting, item_estimates
from latentia.api.factor_given import given
from latentia.api.factor_problems import Stated
from latentia.api.factor_results import estimate_result
from latentia.api.inequalities import within_inequalities
from latentia.api.model import (
    DEFAULT_LEARNING_RATE,
    DEFAULT_MAX_STEPS,
    Model,
    Sampling,
    check_svi_options,
)
from latentia.checks.factor_list import Engine, check_problem
from latentia.checks.findings import announced
from latentia.data.groups import Clusters, cluster_labels, without_column
from latentia.data.items import Ordinal
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.predictors import Predictors
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, in_memory
from latentia.data.table import Columns, Data, Label, Table
from latentia.data.weights import SurveyWeights, Weights, names_a_column
from latentia.errors import DataError, check_choice, check_count, listing
from latentia.inference.factor.point_estimate import Errors, maximum_likelihood
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rotation import RotationName
from latentia.inference.factor.sandwich import Survey
from latentia.inference.factor.search import DEFAULT_FLOOR, DEFAULT_MAX_ITER, Plan
from latentia.inference.foreign import OwnRun
from latentia.inference.ordinal.answers import Answers
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.pattern import Pattern
from latentia.models.factor.priors import FactorPriors
from latentia.models.factor.refusals import REFUSALS
from latentia.models.factor.specification import simplest
from latentia.models.factor.structure import Structure
from latentia.models.tails import TailName
from latentia.results.extensible import refittable
from latentia.results.factor.estimate import FactorEstimate
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.posterior import FactorPosterior
from latentia.runtime import shows_progress


class FactorModel(Model):
    """A subclass checks its options, and keeps them as `_stated`."""

    n_factors: int | None
    rotation: RotationName | None
    priors: FactorPriors | None
    tails: TailName
    tail_df: float | None
    factors: Mapping[str, Sequence[Label]] | None = None
    ordinal: Ordinal = False
    group: Label | None = None
    predictors: Label | Sequence[Label] = ()
    _stated: Stated
    _family: ClassVar[type[Exploratory]] = Exploratory

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_ml(
        self,
        data: Data,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        method: Literal["auto", "em"] = "auto",
        min_uniqueness: float = DEFAULT_FLOOR,
        n_starts: int | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        robust: bool = False,
        sampling_weights: Weights | None = None,
        cluster: Weights | None = None,
        bootstrap: int | None = None,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> FactorEstimate:
        """Maximise the likelihood of the observed cells of `data` (n, p). Priors play no part.

        With `group`, the fit has each group's part in `.groups`. Ordinal items can have up to three
        factors.

        Args:
            data: the rows (n, p).
            seed: of the random numbers.
            weights: counts (n,), or the name of their column.
            method: "auto" is the closed form for PPCA, the profile likelihood for complete data,
                and otherwise L-BFGS. "em" is accelerated EM.
            min_uniqueness: the least noise variance, as a share of its column's variance.
            n_starts: the number of starts. By default up to 30 are tried.
            max_iter: the most iterations of a climb.
            robust: give sandwich errors and scaled statistics (lavaan's MLR).
            sampling_weights: a survey's weights (n,), or the name of their column. They are not
                counts: their scale is irrelevant, and they imply `robust`.
            cluster: a label (n,) for each row, or the name of their column. Rows that share a label
                may depend on each other. It implies `robust`.
            bootstrap: a number of resamples of the rows, or of the clusters, from which errors and
                percentile intervals then come.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        check_choice("method", method, ("auto", "em"))
        if not 1e-10 <= min_uniqueness < 1:
            raise ValueError(
                f"min_uniqueness must be from 1e-10 to below 1, not {min_uniqueness!r}."
            )
        if self._family.noise.fixed_floor and min_uniqueness != DEFAULT_FLOOR:
            raise ValueError("min_uniqueness is an option of FactorAnalysis, not of PPCA.")
        starts = None if n_starts is None else check_count("n_starts", n_starts)
        plan = Plan(
            method,
            min_uniqueness,
            starts,
            check_count("max_iter", max_iter),
            check_count("seed", seed, 0),
        )
        if not isinstance(robust, bool | np.bool_):
            raise ValueError(f"robust must be True or False, not {robust!r}.")
        sampled = sampling_weights is not None
        if sampled and weights is not None:
            raise ValueError("Give weights, which are counts, or sampling_weights, but not both.")
        robust = bool(robust or sampled or cluster is not None)
        if robust and (self.ordinal or self.tails != "normal"):
            raise REFUSALS["robust_not_normal"].error()
        n_resamples = 0 if bootstrap is None else check_count("bootstrap", bootstrap, 2)
        if n_resamples and (self.ordinal or self._stated.confirmatory is None):
            raise REFUSALS["bootstrap_items" if self.ordinal else "bootstrap_exploratory"].error()
        if n_resamples:
            self._require_no_inequality()
        if self.ordinal and method == "em":
            raise REFUSALS["paths_em"].error()
        weights = weights if sampling_weights is None else SurveyWeights(sampling_weights)
        problem, clusters = self._clustered_problem(data, weights, sampled, cluster)
        errors = Errors(robust, Survey(sampled, clusters), n_resamples)
        findings = check_problem(problem, Engine())
        if problem.answers:
            found = item_estimates.maximum_likelihood(problem, plan)
        else:
            maximise = partial(maximum_likelihood, plan=plan, errors=errors)
            problem, found = within_inequalities(self._stated, problem, maximise)
        return announced(estimate_result(problem, found, findings))

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_mcmc(
        self,
        data: Data,
        sampler: Literal["auto", "gibbs", "hmc", "nuts"] = "auto",
        num_chains: int = 4,
        num_samples: int | None = None,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        num_warmup: int | None = None,
        thin: int | None = None,
        target_accept: float | None = None,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> FactorPosterior:
        """Draw from the posterior given `data` (n, p), by "gibbs", "hmc" or "nuts".

        Args:
            data: the rows (n, p).
            sampler: "auto" sweeps on moments where the priors allow: by Gibbs for loadings on
                correlated factors, and by HMC for any other syntax or for groups.
            num_chains: the number of chains.
            num_samples: the draws that each chain keeps: 1,000, unless those would pass 2.5 GiB.
            seed: of the random numbers.
            weights: whole numbers (n,), or the name of their column. They give the posterior of the
                rows repeated.
            num_warmup: the iterations that each chain discards. By default the sampler chooses.
            thin: keep one iteration in so many. By default the sampler chooses.
            target_accept: NUTS's aim, by default 0.85. Giving it selects NUTS.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        from latentia.api.factor_posteriors import markov_chains

        sampling = Sampling(sampler, num_chains, num_samples, num_warmup, thin, target_accept)
        sampling, seed = sampling.checked(("gibbs", "hmc")), check_count("seed", seed, 0)
        return announced(
            markov_chains(self._stated.problem(data, weights), sampling, seed, progress)
        )

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_svi(
        self,
        data: Data,
        batch_size: int | None = None,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        num_samples: int | None = None,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        max_steps: int = DEFAULT_MAX_STEPS,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> FactorPosterior:
        """Approximate the posterior given `data` (n, p) by a correlated normal, and draw from it.

        Args:
            data: the rows (n, p).
            batch_size: the rows that a step sees. By default it sees them all through their
                moments, at no cost in n. If moments cannot stand for them and they are many, it
                sees 256.
            seed: of the random numbers.
            weights: whole numbers (n,), or the name of their column. They give the posterior of the
                rows repeated.
            num_samples: the number of draws, by default 2,000.
            learning_rate: the optimiser's first step size.
            max_steps: the most steps that it takes.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        from latentia.api.factor_posteriors import variational

        check_svi_options(batch_size, learning_rate, max_steps)
        options: dict[str, Any] = {"batch_size": batch_size, "num_samples": num_samples}
        options |= {"learning_rate": learning_rate, "max_steps": max_steps}
        problem, seed = self._stated.problem(data, weights), check_count("seed", seed, 0)
        posterior = variational(problem, **options, seed=seed, progress=progress)
        return announced(refittable(posterior, self.fit_svi, **options))

    @takes_keep_codes
    def from_draws(
        self,
        mcmc: OwnRun,
        data: Data,
        mean: ArrayLike | str | None = None,
        *,
        keep_codes: bool = False,
    ) -> FactorPosterior:
        """Your own NumPyro run of `factor_model` as a posterior: aligned, checked, with LOO.

        This model must state the run's factors, tails and priors.

        Args:
            mcmc: the `MCMC` object, or a dict of draws (chain, draw, ...).
            data: the table (n, p) exactly as the run saw it.
            mean: if the run's mean varies by row, those means (chain, draw, n, p), or (n, p) if
                they are known, or the name of a site that holds them.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        from latentia.api.factor_draws import from_draws

        return announced(from_draws(self._foreign_problem, mcmc, data, mean))

    def with_parameters(
        self,
        loadings: ArrayLike,
        noise_variances: ArrayLike,
        mean: ArrayLike = 0.0,
        factor_correlations: ArrayLike | None = None,
    ) -> FactorFit:
        """This model with known parameters, taken as they are and not rotated.

        The labels of pandas objects name the columns.

        Args:
            loadings: (p, q).
            noise_variances, mean: (p,), or numbers.
            factor_correlations: (q, q), or None for the identity.
        """
        tail_df = self._stated.tail_df
        return given(self._structure, loadings, noise_variances, mean, factor_correlations, tail_df)

    def _require_no_inequality(self) -> None:
        if (model := self._stated.confirmatory) is not None and model.inequalities:
            raise REFUSALS["inequalities"].error()

    def _clustered_problem(
        self, data: Data, weights: Weights | None, sampled: bool, cluster: Weights | None
    ) -> tuple[FactorProblem, Clusters | None]:
        if cluster is None:
            return self._stated.problem(data, weights, sampled), None
        labels = cluster_labels(data, cluster)
        is_whole = self._stated.confirmatory is None
        if names_a_column(cluster) and is_whole and cluster not in self._stated.predictors:
            data = without_column(data, cluster)
        problem = self._stated.problem(data, weights, sampled)
        if names_a_column(cluster) and problem.columns.find(cluster) is not None:
            raise DataError(f"Column {listing([cluster])} is both the cluster and in the model.")
        tables = [group.table for group in problem.groups if group.table is not None]
        return problem, Clusters.among(labels, tables)

    def _structure(self, columns: Columns) -> Structure:
        """Of `factor_model`, whose parameters `from_draws` and `with_parameters` take."""
        if self.predictors:
            raise REFUSALS["foreign_predictors"].error()
        if (confirmatory := self._stated.confirmatory) is None:
            structure: object = self._family(len(columns), self._stated.n_factors)
        else:
            structure = simplest(confirmatory.paths(columns)) if self.group is None else None
        if self.ordinal or not isinstance(structure, Exploratory | Pattern):
            raise REFUSALS["foreign_parameters"].error()
        return structure

    def _foreign_problem(self, data: Data) -> FactorProblem:
        if self.ordinal or self.group is not None:
            raise REFUSALS["foreign_parameters"].error()
        problem = self._stated.problem(data)
        return replace(problem, structure=self._structure(problem.columns))

    def _in_numbers(self, data: Data) -> Data:
        data = self._stated.in_numbers(data)
        return Predictors.found_in(data, self._stated.predictors).coded(data)

    def _used_columns(self, data: Data, method: str, weights: Weights | None) -> Table:
        source, labels, predictors = self._stated.opened(data, weights)
        table = in_memory(source, method)
        if not (table.has_gaps and (others := bool(labels) + len(predictors or ()))):
            return table
        # A row that has only predictors or a group is an empty row.
        is_empty = np.isnan(table.values[:, :-others]).all(axis=1, keepdims=True)
        return replace(table, values=np.where(is_empty, np.nan, table.values))

    def _counting(self, source: Rows | Scatter, seed: int, data: Data) -> counting.Counting:
        if self._stated.confirmatory is not None:
            raise ValueError("select counts exploratory factors: it takes no factors= or syntax=.")
        if self.ordinal:
            if self.predictors:
                raise REFUSALS["select_items_predictors"].error()
            return counting.ItemFactors(Answers.of(data, self.ordinal, lambda _: source), seed)
        return counting.Factors(self._stated.reopened(source, data), self._stated, seed)

    def _prior_fit(self, table: Table, n_draws: int, seed: int) -> FactorFit:
        from latentia.api.factor_posteriors import from_prior

        return from_prior(self._stated.problem(table), n_draws, seed)
