"""How many factors or clusters: fit each count, score it several ways, and recommend one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from html import escape
from inspect import signature
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args

import numpy as np
import pandas as pd

from latentia.api.bayes_factors import Weighed, priors_to_count_factors, ranked, weighed_count
from latentia.api.comparison import compare
from latentia.api.counting import Counting
from latentia.api.factor_problems import Opened
from latentia.api.model import Model, counting_of, folds_of, in_numbers_for, variants_of
from latentia.api.series_counting import DEFAULT_ORDERS, SeriesFactors
from latentia.checks.findings import Checked, Finding, announced, texts, warning
from latentia.data.folds import Folds
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, as_source, in_memory
from latentia.data.table import Data, Table
from latentia.data.weights import Weights, counted_rows
from latentia.errors import DataError, check_choice, check_count, collected_warnings, counted
from latentia.models.mixture.shapes import CovarianceName
from latentia.results.elpd import Elpd
from latentia.results.factor.estimate import FactorEstimate
from latentia.results.maximum import MaximumLikelihood
from latentia.results.posterior import Posterior
from latentia.runtime import progress_bar, shows_progress

Goal = Literal["structure", "prediction", "evidence"]
Outcome = TypeVar("Outcome")
Fit = TypeVar("Fit", bound=MaximumLikelihood | FactorEstimate, covariant=True)
_Ranking = tuple[pd.DataFrame, int, list[Finding]]  # columns by count, the choice, and doubts

_FIRST_RANGE = 8
_MARGIN = 2  # counts beyond the choice that the default range holds
_DEFAULT_FOLDS = 5
_SMALL_WEIGHT = 0.5  # on average


class Countable(Protocol[Fit]):
    def fit_ml(self, data: Data, *, seed: int) -> Fit: ...


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Checked, Generic[Fit]):
    """`best` is the recommended count, and `choices` what each criterion picks.

    `table` has a row for each count, and `fits` its maximum-likelihood fit.
    """

    best: int
    table: pd.DataFrame
    fits: dict[int, Fit]
    choices: dict[str, int]
    rule: str
    findings: list[Finding]

    def __repr__(self) -> str:
        warnings = (f"Warning: {text}" for text in self.warnings)
        return "\n".join([recommendation(self), *texts(self.findings, "note"), *warnings])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def recommendation(found: Selection[Fit]) -> str:
    """The table and the choice, without the warnings."""
    table, noun = found.table.drop(columns="warning"), str(found.table.index.name)[2:-1]
    parts, choice = [table], counted(found.best, noun)
    if "shape" in table:
        by_shape = table.loc[:, [name.split()[-1] in get_args(CovarianceName) for name in table]]
        parts = [table.drop(columns=list(by_shape)), by_shape.rename_axis(columns="BIC")]
        choice += f" of the {table.loc[found.best, 'shape']} shape"
    elif "lags" in table:
        by_orders = table.filter(like="lags=")
        parts = [table.drop(columns=list(by_orders)), by_orders.rename_axis(columns="BIC")]
        choice += " with " + " and ".join(f"{x}={table.loc[found.best, x]}" for x in DEFAULT_ORDERS)
    if "probability" in table:
        of_evidence = table.loc[:, "log_evidence":"probability_doubled"]
        parts = [parts[0].drop(columns=list(of_evidence)), *parts[1:], of_evidence]
    printed = (part.to_string(float_format="{:.2f}".format, na_rep="") for part in parts)
    return "\n\n".join([*printed, f"Recommended: {choice}, by {found.rule}."])


@shows_progress("Models")
@takes_keep_codes
def select(
    model: Callable[..., Countable[Fit]],
    data: Data,
    counts: Iterable[int] | None = None,
    *,
    goal: Goal = "structure",
    folds: Folds | None = None,
    weights: Weights | None = None,
    loo: bool = False,
    n_starts: int | None = None,
    seed: int = 0,
    progress: bool = True,
    keep_codes: bool = False,
    **options: object,
) -> Selection[Fit]:
    """Fit `model(count, **options)` to `data` (n, p) for each of `counts`, and recommend one.

    `model` is `FactorAnalysis`, `PPCA`, `GaussianMixture` or `SphericalMixture`. By default the
    counts run to 8, and on until two lie beyond the choice. Factor models are always set beside no
    factors at all. For `GaussianMixture` each count is fitted in six shapes, or in those that
    `covariance` and `shared` leave, and its best stands for it.

    For `DynamicFactorAnalysis`, each count is fitted with `lags` 0, 1 and 2 and `noise_lags` 0 and
    1, or with those given as a number or a range. The table has the best pair at each count. BIC
    seeks the structure, the folds look forward only, and the counts at first run to 3.

    `goal="structure"` seeks the factors or clusters worth naming: by parallel analysis and the
    drop in likelihood gains for factors, and by BIC for clusters. `goal="prediction"` seeks the
    highest held-out density over `folds` (5), which are as for `cross_validate`. With `loo`, each
    count is also fitted by MCMC and LOO decides: the highest elpd for prediction, and for
    structure the smallest count within two standard errors of it. `weights` are counts (n,), or
    name the column that holds them. With `ordinal=`, each count is fitted by `fit_wls`, and
    polychoric parallel analysis seeks the structure. Without it, a factor of columns with few
    categories counts only if their polychoric correlations show it too. `n_starts` goes to
    each `fit_ml`; a mixture's default search tries hundreds, so a few are much quicker. With
    `predictors=`, the factors counted are those of what the predictors leave.

    `goal="evidence"` also fits each count by MCMC, and seeks the highest `evidence()`. The table
    gains the columns of `compare(by="evidence")`, with each count's `probability`. Unless `priors`
    are given, factors' loadings are then Normal(0, 1), under which a surplus factor has a cost.

    Args:
        model: the model's class.
        data: the rows (n, p).
        counts: the counts to try.
        goal: "structure", "prediction" or "evidence".
        folds: for prediction, as for `cross_validate`.
        weights: counts (n,), or the name of their column.
        loo: let LOO decide.
        n_starts: goes to each `fit_ml`.
        seed: of the random numbers.
        progress: show a bar if it takes long.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
        options: these go to the model.
    """
    by_folds = check_choice("goal", goal, get_args(Goal)) == "prediction" and not loo
    if goal == "evidence" and loo:
        raise ValueError("loo=True would decide in place of goal='evidence'. Give one of them.")
    if folds is not None and not by_folds:
        raise ValueError("folds is an option of goal='prediction', without loo=True.")
    if not _takes_a_count(model):
        raise TypeError(
            "select takes the class lt.FactorAnalysis, lt.PPCA, lt.DynamicFactorAnalysis, "
            "lt.SphericalMixture or lt.GaussianMixture."
        )
    make: Any = model
    scores: _ByCount[Any] | None = None
    variants = variants_of(make, options)
    first = make(1, **next(iter(variants.values())))
    numbers = in_numbers_for(first, data)
    source: Rows | Scatter
    if by_folds or loo:
        asker = "goal='prediction'" if by_folds else "loo=True"
        source = table = in_memory(numbers, f"select with {asker}", weights=weights)
    else:
        source = as_source(numbers, weights=weights)
    _refuse_shares(source)
    family = counting_of(first, source, seed, data)
    if (goal != "structure" or loo) and family.artefact:
        raise DataError(f"A density would count factors that are not there. {family.artefact}")
    if (loo or goal == "evidence") and isinstance(family, SeriesFactors):
        raise ValueError(
            "select judges a time series by BIC, or with goal='prediction' by scoring each row "
            "from those before it; not by LOO or evidence. For the evidence of a few posteriors, "
            "use lt.compare(fits, by='evidence')."
        )
    if n_starts is not None and family.method != "ml":
        raise ValueError("n_starts is an option of fit_ml, and ordinal items go to fit_wls.")
    of_fits: dict[str, Any] = {"seed": seed} | ({} if n_starts is None else {"n_starts": n_starts})

    @cache
    def fitted(k: int, variant: str) -> Any:
        return getattr(make(k, **variants[variant]), f"fit_{family.method}")(
            family.source, **of_fits
        )

    @cache
    def held_out(k: int, variant: str) -> Elpd:
        return make(k, **variants[variant]).cross_validate(
            table, family.method, folds=plan, **of_fits
        )

    @cache
    def bic(k: int, variant: str) -> float:
        is_wide = isinstance(source, Table) and len(source) <= len(source.columns)
        if is_wide and variants[variant].get("covariance") == "full":
            return np.inf  # it would collapse, after the longest search of all
        try:
            return fitted(k, variant).bic
        except DataError:  # such as a shape too large for memory; the others may still serve
            return np.nan

    def best_variant(k: int) -> str:
        sound = [name for name in variants if len(variants) == 1 or bic(k, name) < np.inf]
        if len(sound) < 2:
            return [*sound, *variants][0]
        return min(sound, key=lambda x: -held_out(k, x).elpd if by_folds else bic(k, x))

    stated, of_priors = {}, list[Finding]()
    if goal == "evidence" and family.noun == "factor" and options.get("priors") is None:
        stated["priors"], *of_priors = priors_to_count_factors()

    def sampled(k: int) -> Posterior:
        return make(k, **variants[best_variant(k)] | stated).fit_mcmc(source, seed=seed)

    if by_folds:
        kept = None if weights is None else counted_rows(data, weights)
        plan = folds_of(first, table, _DEFAULT_FOLDS if folds is None else folds, seed, kept)
        scores = _ByCount(lambda k: held_out(k, best_variant(k)))
    elif loo:
        scores = _ByCount(sampled)
    elif goal == "evidence":
        scores = _ByCount(lambda k: weighed_count(sampled(k), seed))
    fits = _ByCount(lambda k: fitted(k, best_variant(k)))
    rule = "LOO" if loo else "held-out density" if by_folds else family.rule
    rule = "evidence" if goal == "evidence" else rule

    asked = _first_counts(counts, family)
    while True:
        found = _judged(family, asked, fits, scores, rule, goal, seed)
        top = min(found.choices[rule] + _MARGIN, family.most)
        if counts is not None or top <= asked[-1]:
            break
        asked = list(range(family.least, top + 1))
    if "" not in variants:
        rows = found.table.index
        if len(rows) == 1:  # only the shape was to be chosen
            found.findings[:] = [own for own in found.findings if own.code != "edge_of_range"]
        if not isinstance(family, SeriesFactors):
            found.table.insert(0, "shape", [best_variant(k) for k in rows])
        for name in variants:
            found.table.insert(found.table.shape[1] - 1, name, [bic(k, name) for k in rows])
    found.findings.extend(of_priors)
    return announced(found)


@dataclass
class _ByCount(Generic[Outcome]):
    """What `make` gives for each count, made once; and why it gave nothing for others."""

    make: Callable[[int], Outcome]
    made: dict[int, Outcome] = field(default_factory=dict)
    refused: dict[int, str] = field(default_factory=dict)

    def of(self, counts: Iterable[int]) -> dict[int, Outcome]:
        new = sorted(set(counts) - {*self.made, *self.refused})
        with collected_warnings(), progress_bar(len(new), "Models") as bar:
            for count in new:
                try:
                    self.made[count] = self.make(count)
                except DataError as error:
                    self.refused[count] = str(error)
                bar.update()
        if not (found := {k: self.made[k] for k in sorted(counts) if k in self.made}):
            raise DataError(self.refused[min(counts)])
        return found


def _takes_a_count(model: object) -> bool:
    if not (isinstance(model, type) and issubclass(model, Model)):
        return False
    return any(each.kind is not each.KEYWORD_ONLY for each in signature(model).parameters.values())


def _first_counts(counts: Iterable[int] | None, family: Counting) -> list[int]:
    if counts is None:
        most = min(family.most, getattr(family, "first_range", _FIRST_RANGE))
        return list(range(family.least, max(family.least, most) + 1))
    if not isinstance(counts, Iterable) or not (counts := list(counts)):
        raise ValueError("counts must hold the numbers to try, such as range(1, 7).")
    return sorted({check_count("Each count", count, family.least) for count in counts})


def _judged(
    family: Counting,
    asked: list[int],
    fits: _ByCount[Fit],
    scores: _ByCount[Any] | None,
    rule: str,
    goal: Goal,
    seed: int,
) -> Selection[Fit]:
    shown = fits.of([*fits.of(asked), *[0] * (family.least == 0)])
    own = family.criteria(fits.of(family.needs(asked)), list(shown))
    table, choices = own.table.rename_axis(f"n_{family.noun}s"), dict(own.choices)
    notes = pd.Series({count: " ".join(fit.warnings) for count, fit in shown.items()})
    # A collapsed fit has an infinite BIC, and wins by no criterion.
    eligible = [k for k, fit in shown.items() if getattr(fit, "bic", 0) < np.inf] or list(shown)
    refused, of_ranking = dict(fits.refused), list[Finding]()
    if scores is not None:
        if goal == "evidence":
            ranking, choices[rule], of_ranking = _by_evidence(scores.of(shown), asked)
        else:
            ranking, choices[rule], of_ranking = _by_elpd(scores.of(eligible), goal, seed)
        table = table.join(ranking.drop(columns="warning"))
        notes = (notes + " " + ranking["warning"].reindex(notes.index).fillna("")).str.strip()
        refused |= {k: f"In scoring it by {rule}: {why}" for k, why in scores.refused.items()}
    rows = [count for count in shown if count in asked or count == choices[rule]]
    best = min(rows, key=lambda count: abs(count - choices[rule]))
    table = table.assign(warning=notes).loc[rows]
    findings = [
        *_unfitted({count: refused[count] for count in asked if count in refused}),
        *_small_weights(family.source),
        *own.findings,
        *of_ranking,
        *_doubts(family, table, choices, rule, best),
    ]
    return Selection(best, table, {count: shown[count] for count in rows}, choices, rule, findings)


def _by_elpd(scores: dict[int, Elpd | Posterior], goal: Goal, seed: int) -> _Ranking:
    with collected_warnings():
        ranking = compare(scores, seed=seed)
    findings = []
    if "method" in ranking and (used := ranking.attrs["criterion"]) != "loo":
        text = f"LOO is unreliable for many rows, so its column is by cross-validation: {used}."
        findings = [warning("loo_replaced", "fit", text)]
    slack = 2 * ranking["dse"] if goal == "structure" else 0
    shown = ranking.filter(["elpd", "elpd_diff", "dse", "max_pareto_k", "method", "warning"])
    return shown, int(ranking.index[ranking["elpd_diff"] <= slack].min()), findings


def _by_evidence(counts: dict[int, Weighed], asked: list[int]) -> _Ranking:
    """Among the counts that the table will show, so that their probabilities add up to 1."""
    best = max(counts, key=lambda count: counts[count].evidence.log_evidence)
    table, findings = ranked({k: own for k, own in counts.items() if k in (*asked, best)})
    return table, best, findings


def _unfitted(refused: dict[int, str]) -> list[Finding]:
    if not refused:
        return []
    which = f"counts {sorted(refused)} were" if len(refused) > 1 else f"count {min(refused)} was"
    text = f"The {which} not fitted. {refused[min(refused)]}"
    return [warning("counts_refused", "identification", text, refused)]


def _refuse_shares(source: Data) -> None:
    if isinstance(source, Table) and source.is_weighted and source.n_obs < 2:
        raise DataError(
            f"Weights are counts, and those of these {len(source):,} rows add up to "
            f"{source.n_obs:.4g}, for which no criterion holds. If they are shares, multiply them "
            "by the number of cases."
        )


def _small_weights(source: Data) -> list[Finding]:
    source = source.source if isinstance(source, Opened) else source
    if not isinstance(source, Table) or source.n_obs > _SMALL_WEIGHT * len(source):
        return []
    text = (
        f"Weights are counts, so the criteria take these {len(source):,} rows for "
        f"{source.n_obs:.4g}. If the weights are shares, multiply them by the number of cases."
    )
    return [warning("small_weights", "data", text)]


def _doubts(
    family: Counting, table: pd.DataFrame, choices: dict[str, int], rule: str, best: int
) -> list[Finding]:
    found = {}
    if len(set(choices.values())) > 1:
        picks = ", ".join(f"{name} picks {count}" for name, count in choices.items())
        found["criteria_disagree"] = (
            f"The criteria disagree: {picks}. Look at those solutions before you choose."
        )
    if choices[rule] != best:
        found["choice_not_fitted"] = (
            f"By {rule} there are {counted(choices[rule], family.noun)}. That count is not among "
            f"those fitted, so the nearest, {best}, stands in for it."
        )
    edge = f"The choice, {best}, lies at the {{}} edge of the range tried."
    if best == table.index.max() and best > family.least:
        found["edge_of_range"] = f"{edge.format('upper')} {family.advice(best)}"
    elif best == table.index.min() and best > 1:
        found["edge_of_range"] = f"{edge.format('lower')} Try fewer."
    if own := table.loc[best, "warning"]:
        found["troubled_choice"] = f"The recommended fit has a warning of its own: {own}"
    return [warning(code, "fit", text) for code, text in found.items()]
