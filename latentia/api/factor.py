"""The model objects for factor analysis and probabilistic PCA."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.api import counting, item_estimates
from latentia.api.factor_given import given
from latentia.api.factor_problems import Confirmatory, Stated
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
from latentia.data.items import Ordinal, checked_ordinal
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.predictors import Predictors
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, in_memory
from latentia.data.table import Columns, Data, Label, Table
from latentia.data.weights import SurveyWeights, Weights, names_a_column
from latentia.errors import DataError, check_choice, check_count, listing
from latentia.inference.factor.point_estimate import Errors, maximum_likelihood
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rotation import Rotation, RotationName
from latentia.inference.factor.sandwich import Survey
from latentia.inference.factor.search import DEFAULT_FLOOR, DEFAULT_MAX_ITER, Plan
from latentia.inference.foreign import OwnRun
from latentia.inference.ordinal.answers import Answers
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.isotropic import Isotropic
from latentia.models.factor.pattern import Pattern
from latentia.models.factor.priors import FactorPriors, require_suitable
from latentia.models.factor.refusals import REFUSALS
from latentia.models.factor.specification import (
    Constraints,
    Equal,
    checked_statements,
    factors_in,
    simplest,
)
from latentia.models.factor.structure import Structure
from latentia.models.factor.terms import ScaleBy
from latentia.models.tails import TailName, checked_df
from latentia.results.extensible import refittable
from latentia.results.factor.estimate import FactorEstimate
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.posterior import FactorPosterior
from latentia.runtime import shows_progress


class _FactorModel(Model):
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

    def _settle(
        self, default_rotation: RotationName, confirmatory: Confirmatory | None = None
    ) -> None:
        """Check the options and fill in the defaults."""
        priors = FactorPriors() if self.priors is None else self.priors
        if not isinstance(priors, FactorPriors):
            raise TypeError(f"priors must be a FactorPriors, not {type(priors).__name__}.")
        rotation = Rotation(default_rotation if self.rotation is None else self.rotation)
        count = check_count("n_factors", self.n_factors, 0)
        rotation.require_factors(count)
        tail_df = checked_df(self.tails, self.tail_df)
        predictors = _checked_predictors(self.predictors)
        others = replace(priors, regressions=None) if predictors else priors
        require_suitable(others, confirmatory is None, tail_df, bool(self.ordinal))
        if predictors and confirmatory is not None:
            if confirmatory.statements:
                raise REFUSALS["predictors_syntax"].error()
            if both := [name for name in predictors if name in confirmatory.columns]:
                raise ValueError(f"Column {listing(both)} is both a predictor and in factors.")
            confirmatory = confirmatory._replace(regressors=predictors)
        stated = Stated(
            name=type(self).__name__,
            family=self._family,
            n_factors=count,
            confirmatory=confirmatory,
            group=self.group,
            ordinal=self.ordinal,
            tail_df=tail_df,
            priors=priors,
            rotation=rotation,
            rotation_asked=self.rotation is not None,
            predictors=predictors,
        )
        settled = {"priors": priors, "rotation": rotation.name, "n_factors": count}
        for name, value in (settled | {"predictors": predictors, "_stated": stated}).items():
            object.__setattr__(self, name, value)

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


@dataclass(frozen=True)
class FactorAnalysis(_FactorModel):
    """z ~ N(0, Phi), x | z ~ N(mean + L z, Psi), with Psi diagonal.

    For p columns and q factors, L is (p, q) and Phi is (q, q). Give one of `n_factors`, `factors`
    and `syntax`.

    Args:
        n_factors: q, for an exploratory model.
        rotation: of an exploratory model: varimax (the default), quartimax, promax, oblimin,
            geomin, bifactor or none.
        factors: a confirmatory model of the listed columns, as in `{"visual": ["x1", "x2", "x3"],
            ...}`. Other loadings are zero, and the factors are correlated.
        priors: for `fit_mcmc` and `fit_svi`. The defaults follow the data's scale.
        tails: "student" divides each row's covariance by its own u ~ Gamma(v/2, rate v/2), so that
            far rows count for less.
        tail_df: v. It is estimated if left out.
        syntax: a model as lavaan states it.
        scale_by: what is 1: each factor's first loading ("marker", the default with `syntax`) or
            its variance ("variance", the default with `factors`).
        group: the name of a column of groups.
        equal: what the groups share, such as "loadings" and "intercepts".
        free: the exceptions to `equal`, such as "x3 ~ 1".
        ordinal: True, or a list of the columns that are ordered categories. Such an item shows
            category c where t_c-1 < x_j <= t_c, for thresholds t and an x_j with variance 1.
        orthogonal: fix the factors' covariances at 0, unless the syntax says otherwise.
        growth: fix the columns' intercepts at 0 and free the factors' means, unless the syntax says
            otherwise.
        predictors: columns w on which every other is regressed, so that the factors are of what
            they leave: x | z, w ~ N(mean + B (w - mean of w) + L z, Psi). Text becomes indicator
            columns. With `factors` it is the same model as a `syntax` with each of those
            regressions.
    """

    n_factors: int | None = None
    rotation: RotationName | None = None
    _: KW_ONLY
    factors: Mapping[str, Sequence[Label]] | None = field(default=None, hash=False)
    priors: FactorPriors | None = None
    tails: TailName = "normal"
    tail_df: float | None = None
    syntax: str | None = None
    scale_by: ScaleBy | None = None
    group: Label | None = None
    equal: Sequence[Equal] = ()
    free: Sequence[str] = ()
    ordinal: Ordinal = False
    orthogonal: bool = False
    growth: bool = False
    predictors: Label | Sequence[Label] = ()

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_wls(
        self,
        data: Data,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> FactorEstimate:
        """Fit the polychoric correlations of `data` (n, p) by lavaan's WLSMV.

        It minimises F = sum_jk (r_jk - implied_jk)^2 / var(r_jk), with robust errors and scaled
        indices. Each pair uses the rows that have both.

        Args:
            data: the rows (n, p).
            seed: of the random numbers.
            weights: counts (n,), or the name of their column.
            max_iter: the most iterations of a climb.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if not self.ordinal:
            raise REFUSALS["continuous_wls"].error()
        limits = check_count("max_iter", max_iter), check_count("seed", seed, 0)
        plan = Plan("auto", DEFAULT_FLOOR, None, *limits)
        problem = self._stated.problem(data, weights)
        findings = check_problem(problem, Engine(fits_correlations=True))
        found = item_estimates.weighted_least_squares(problem, plan)
        return announced(estimate_result(problem, found, findings))

    def __post_init__(self) -> None:
        object.__setattr__(self, "ordinal", checked_ordinal(self.ordinal))
        if self.ordinal and self.tails != "normal":
            raise REFUSALS["student_items"].error()
        for name in ("equal", "free"):
            listed = getattr(self, name)
            object.__setattr__(self, name, (listed,) if isinstance(listed, str) else tuple(listed))
        usual: ScaleBy = "variance" if self.syntax is None else "marker"
        scale_by = usual if self.scale_by is None else self.scale_by
        how = Constraints(
            scale_by, tuple(self.equal), tuple(self.free), self.orthogonal, self.growth
        ).checked()
        if how.growth and self.ordinal:
            raise REFUSALS["growth_items"].error()
        if self.factors is None and self.syntax is None:
            if self.n_factors is None:
                raise ValueError(
                    "Give n_factors, or factors={...} or syntax= for a confirmatory model."
                )
            if self.group is not None:
                raise REFUSALS["exploratory_groups"].error()
            if how != Constraints():
                raise ValueError(
                    "growth, orthogonal, equal, free and scale_by need factors= or syntax=."
                )
            self._settle("varimax")
            return
        if self.factors is not None and self.syntax is not None:
            raise ValueError("Give factors or syntax, not both.")
        if (how.equal and self.group is None) or (how.free and not how.equal):
            raise ValueError("equal needs group=, and free lists exceptions to equal=.")
        of_items = "thresholds" in how.equal or any(x.op == "|" for x in how.exceptions)
        if of_items and not self.ordinal:
            raise ValueError("Only ordinal items have thresholds. Give the model ordinal=.")
        if self.factors is not None:
            object.__setattr__(self, "factors", _checked_factors(self.factors))
        statements = [] if self.syntax is None else checked_statements(self.syntax)
        count = len(self.factors or factors_in(statements))
        if self.n_factors not in (None, count):
            what = "factors" if self.factors else "syntax"
            raise ValueError(f"n_factors is {self.n_factors}, but {what} names {count}.")
        if self.rotation not in (None, "none"):
            raise ValueError("A confirmatory model is not rotated: its zeros fix the factors.")
        object.__setattr__(self, "n_factors", count)
        self._settle("none", Confirmatory(self.factors or {}, statements, how))
        if self.ordinal:
            self._require_no_inequality()


@dataclass(frozen=True)
class PPCA(_FactorModel):
    """z ~ N(0, I), x | z ~ N(mean + L z, s^2 I). Unrotated, L lies along the principal axes.

    Args:
        n_factors: q, the width of L (p, q).
        rotation: as for `FactorAnalysis`, but by default none.
        priors: for `fit_mcmc` and `fit_svi`. The defaults follow the data's scale.
        tails, tail_df, predictors: as for `FactorAnalysis`.
    """

    n_factors: int
    rotation: RotationName | None = None
    _: KW_ONLY
    priors: FactorPriors | None = None
    tails: TailName = "normal"
    tail_df: float | None = None
    predictors: Label | Sequence[Label] = ()

    _family: ClassVar[type[Exploratory]] = Isotropic

    def __post_init__(self) -> None:
        self._settle("none")


def stated_by(model: FactorAnalysis) -> Stated:
    """For the functions that fit several models to the same rows."""
    return model._stated


def _checked_predictors(given: object) -> tuple[Label, ...]:
    names = () if given is None else [given] if isinstance(given, str | int | np.integer) else given
    is_listed = isinstance(names, Sequence | pd.Index | np.ndarray)
    if not is_listed or not all(isinstance(x, Hashable) and x is not True for x in names):  # type: ignore[attr-defined]
        raise ValueError('predictors must name columns of the data, such as ["age", "site"].')
    return tuple(dict.fromkeys(Columns.as_found(names).labels))  # type: ignore[arg-type]


def _checked_factors(factors: object) -> dict[str, tuple[Label, ...]]:
    if not isinstance(factors, Mapping) or not factors:
        raise ValueError(
            'factors must map names to columns, such as {"visual": ["x1", "x2", "x3"]}.'
        )
    checked = {}
    for name, own in factors.items():
        if isinstance(own, str) or not hasattr(own, "__len__") or not len(own):
            raise ValueError(f"Factor {listing([name])} needs a list of columns, not {own!r}.")
        checked[str(name)] = Columns.from_labels(own).labels
    return checked
