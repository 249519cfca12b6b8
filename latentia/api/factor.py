"""The model objects for factor analysis and probabilistic PCA, and the checks of their options."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from latentia.api import item_estimates
from latentia.api.factor_model import FactorModel
from latentia.api.factor_problems import Confirmatory, Stated
from latentia.api.factor_results import estimate_result
from latentia.checks.factor_list import Engine, check_problem
from latentia.checks.findings import announced
from latentia.data.items import Ordinal, checked_ordinal
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Columns, Data, Label
from latentia.data.weights import Weights
from latentia.errors import check_count, listing
from latentia.inference.factor.rotation import Rotation, RotationName
from latentia.inference.factor.search import DEFAULT_FLOOR, DEFAULT_MAX_ITER, Plan
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.isotropic import Isotropic
from latentia.models.factor.priors import FactorPriors, require_suitable
from latentia.models.factor.refusals import REFUSALS
from latentia.models.factor.specification import (
    Constraints,
    Equal,
    checked_statements,
    factors_in,
)
from latentia.models.factor.terms import ScaleBy
from latentia.models.tails import TailName, checked_df
from latentia.results.factor.estimate import FactorEstimate
from latentia.runtime import shows_progress


@dataclass(frozen=True)
class FactorAnalysis(FactorModel):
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
            _settle(self, "varimax")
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
        _settle(self, "none", Confirmatory(self.factors or {}, statements, how))
        if self.ordinal:
            self._require_no_inequality()


@dataclass(frozen=True)
class PPCA(FactorModel):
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
        _settle(self, "none")


def stated_by(model: FactorAnalysis) -> Stated:
    """For the functions that fit several models to the same rows."""
    return model._stated


def _settle(
    model: FactorModel, default_rotation: RotationName, confirmatory: Confirmatory | None = None
) -> None:
    """Check the options and fill in the defaults."""
    priors = FactorPriors() if model.priors is None else model.priors
    if not isinstance(priors, FactorPriors):
        raise TypeError(f"priors must be a FactorPriors, not {type(priors).__name__}.")
    rotation = Rotation(default_rotation if model.rotation is None else model.rotation)
    count = check_count("n_factors", model.n_factors, 0)
    rotation.require_factors(count)
    tail_df = checked_df(model.tails, model.tail_df)
    predictors = _checked_predictors(model.predictors)
    others = replace(priors, regressions=None) if predictors else priors
    require_suitable(others, confirmatory is None, tail_df, bool(model.ordinal))
    if predictors and confirmatory is not None:
        if confirmatory.statements:
            raise REFUSALS["predictors_syntax"].error()
        if both := [name for name in predictors if name in confirmatory.columns]:
            raise ValueError(f"Column {listing(both)} is both a predictor and in factors.")
        confirmatory = confirmatory._replace(regressors=predictors)
    stated = Stated(
        name=type(model).__name__,
        family=model._family,
        n_factors=count,
        confirmatory=confirmatory,
        group=model.group,
        ordinal=model.ordinal,
        tail_df=tail_df,
        priors=priors,
        rotation=rotation,
        rotation_asked=model.rotation is not None,
        predictors=predictors,
    )
    settled = {"priors": priors, "rotation": rotation.name, "n_factors": count}
    for name, value in (settled | {"predictors": predictors, "_stated": stated}).items():
        object.__setattr__(model, name, value)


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
