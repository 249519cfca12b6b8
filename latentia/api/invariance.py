"""The ladder of models that asks whether groups are measured alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from latentia.api import item_estimates, item_steps
from latentia.api.factor import FactorAnalysis, stated_by
from latentia.api.factor_results import estimate_result
from latentia.api.nested import likelihood_ratio_test
from latentia.checks.factor_list import Engine, check_problem
from latentia.checks.findings import Finding, announced
from latentia.data.groups import Grouping
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Data, Label
from latentia.data.weights import Weights
from latentia.errors import check_count, collected_warnings, listing
from latentia.inference.factor.point_estimate import PointEstimate
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.search import DEFAULT_FLOOR, DEFAULT_MAX_ITER, Plan
from latentia.inference.ordinal.least_squares import SamplingError
from latentia.models.factor.refusals import REFUSALS
from latentia.models.factor.specification import (
    Equal,
    checked_statements,
    columns_in,
    factors_in,
    of_variables,
    predictors_in,
)
from latentia.models.factor.syntax import (
    CONSTRAINTS,
    OF_LABELS,
    REFERENCE,
    Statement,
    parse,
    refusal,
)
from latentia.results.factor.estimate import FactorEstimate
from latentia.results.factor.estimate_errors import most_strained
from latentia.results.invariance import Invariance
from latentia.runtime import counted_off, shows_progress

# What each step holds equal besides those before it, and the operator of those parameters.
_STEPS: dict[str, tuple[list[Equal], str]] = {
    "configural": ([], ""),
    "thresholds": (["thresholds"], "|"),
    "metric": (["loadings"], "=~"),
    "scalar": (["intercepts"], "~1"),
    "strict": (["residuals"], "~~"),
}
_INDICES = ("chisq", "df", "pvalue", "cfi", "tli", "rmsea", "srmr", "aic", "bic")

# From an operator: the equality that strains most, its score statistic and that statistic's df.
Strained = Callable[[str], tuple[str, float, int] | None]


@shows_progress("Invariance")
@takes_keep_codes
def invariance(
    model: FactorAnalysis,
    data: Data,
    group: Label | None = None,
    *,
    free: Sequence[str] = (),
    robust: bool = False,
    weights: Weights | None = None,
    sampling_weights: Weights | None = None,
    cluster: Weights | None = None,
    seed: int = 0,
    progress: bool = True,
    keep_codes: bool = False,
) -> Invariance:
    """Fit a model to groups that share more at each step, and test each against the one before.

    Continuous columns are fitted by `fit_ml`, with nothing equal (configural), and then loadings
    (metric), intercepts (scalar) and residual variances (strict). A model with ordinal items is
    fitted by `fit_wls`, and has equal thresholds as its second step (Wu and Estabrook, 2016).

    Only what measures a factor is held equal. Regressions stay free in each group, and so do the
    intercepts, thresholds and variances of outcomes and mediators.

    Args:
        model: a confirmatory model without `equal`. Its labels hold parameters equal within each
            group, and the steps alone hold them equal across groups.
        data: (n, p), with the column of groups.
        group: that column, unless the model names it.
        free: the parameters that stay free, such as "f =~ x2", "x3 ~ 1" or "x1 | t2".
        robust, weights, sampling_weights, cluster, seed: as for `fit_ml`. Items take only counts.
        progress: show a bar if it takes long.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    if not isinstance(model, FactorAnalysis) or (model.factors is None and model.syntax is None):
        raise TypeError("invariance needs a confirmatory FactorAnalysis, from factors= or syntax=.")
    if model.equal:
        raise ValueError("invariance sets equal= itself. Leave it out of the model.")
    if model.tails != "normal":
        raise ValueError("invariance needs chi-squares, which tails='student' does not have.")
    if (group := model.group if group is None else group) is None:
        raise ValueError("invariance needs group=, the column that holds the groups.")
    if model.ordinal and (robust or sampling_weights is not None or cluster is not None):
        raise REFUSALS["robust_not_normal"].error()
    exempt = parse(free if isinstance(free, str) else "\n".join(free), thresholds=True)
    if any(statement.op in ("~", *OF_LABELS) or any(statement.modifiers) for statement in exempt):
        raise ValueError(
            'free names loadings, intercepts, variances or thresholds, such as "x3 ~ 1".'
        )
    if not model.ordinal and any(statement.op == "|" for statement in exempt):
        raise ValueError("Only ordinal items have thresholds. Give the model ordinal=.")
    labelled, others = _labelled(model), _not_measures(model)
    exempt += [own for x in others for own in (Statement(x, "~1", ""), Statement(x, "~~", x))]
    n_groups = len(Grouping.found_in(data, group).labels) if labelled else 0
    model = replace(model, group=group)
    items = None
    if model.ordinal:
        items = _Items(stated_by(model).problem(data, weights), check_count("seed", seed, 0))
        cuts = (items.paths.statement(term) for term in items.paths.thresholds if not term.group)
        exempt += [statement for statement in cuts if statement.lhs in others]

    fits: dict[str, FactorEstimate] = {}
    deferred: dict[str, list[str]] = {}
    said: list[Finding] = []
    rows, findings, equal, ops = [], [], [], []
    steps = [step for step, (_, op) in _STEPS.items() if op != "|" or items is not None]
    for step in counted_off(steps, "Invariance"):
        kinds, op = _STEPS[step]
        equal += kinds
        ops.append(op)
        exceptions = [statement for statement in exempt if statement.op in ops]
        if items is not None and (more := item_steps.deferred(items.paths, ops, exceptions)):
            deferred[step] = list(map(str, more))
            exceptions += more
        syntax = model.syntax
        if labelled:
            syntax, exceptions = _labels_by_group(labelled, n_groups, ops, exceptions)
        quoted = [statement.quoted() for statement in exceptions]
        stepped = replace(model, syntax=syntax, equal=equal, free=quoted)
        with collected_warnings():
            if items is None:
                fit = stepped.fit_ml(
                    data,
                    seed,
                    weights=weights,
                    robust=robust,
                    sampling_weights=sampling_weights,
                    cluster=cluster,
                )
                strained: Strained = partial(most_strained, fit)
            else:
                fit, strained = items.fit(stepped)
            rows.append(_row(fit, next(reversed(fits.values()), None), partial(strained, op)))
        fits[step] = fit
        fresh = [finding for finding in fit.findings if finding not in said]
        findings += [replace(x, text=f"In the {step} model: {x.text}") for x in fresh]
        said += [finding for finding in fresh if finding.area == "data"]  # the same at every step
    table = pd.DataFrame(rows, pd.Index(list(fits), name="step"))
    for place, name in enumerate(("cfi", "rmsea"), table.columns.get_loc("strained")):
        change = table[name].diff().mask(table["df_diff"] == 0, 0.0)
        table.insert(place, f"{name}_diff", change)
    return announced(Invariance(table=table, fits=fits, deferred=deferred, findings=findings))


class _Items:
    """Fits each step by least squares, from the same passes over the rows."""

    def __init__(self, problem: FactorProblem, seed: int) -> None:
        assert problem.paths is not None
        self.problem, self.paths = problem, problem.paths
        self.plan = Plan("auto", DEFAULT_FLOOR, None, DEFAULT_MAX_ITER, seed)
        item_steps.require_free_loadings(self.paths)

    @cached_property
    def error(self) -> SamplingError:
        return item_estimates.checked_sampling_error(self.problem)

    def fit(self, model: FactorAnalysis) -> tuple[FactorEstimate, Strained]:
        problem = stated_by(model).on_rows_of(self.problem)
        findings = check_problem(problem, Engine(fits_correlations=True))
        estimate = item_estimates.weighted_least_squares(problem, self.plan, self.error)
        return estimate_result(problem, estimate, findings), partial(self._strained, estimate)

    def _strained(self, estimate: PointEstimate, op: str) -> tuple[str, float, int] | None:
        path_point, uncertainty = estimate.path_point, estimate.uncertainty
        assert path_point and uncertainty and estimate.least_squares
        if uncertainty.covariance is None:
            return None
        strains = estimate.least_squares.strains(
            path_point, uncertainty.on_boundary, op, self.error
        )
        if not strains:
            return None
        term, statistic, df = max(strains, key=lambda strain: strain[1] / strain[2])
        return str(path_point.paths.statement(term)), statistic, df


def _not_measures(model: FactorAnalysis) -> list[str]:
    """The modelled columns that have no loading. Groups may differ in these, and measure alike."""
    if not model.syntax:
        return []
    statements = checked_statements(model.syntax)
    if not factors_in(statements):
        raise ValueError(
            "invariance asks whether factors are measured alike, and this model has none. Fit it "
            "with group= and equal=['regressions'], and use lt.likelihood_ratio_test."
        )
    known = {*predictors_in(statements), *(found.rhs for found in statements if found.op == "=~")}
    return [name for name in columns_in(statements) if name not in known]


def _labelled(model: FactorAnalysis) -> list[Statement]:
    """All of the model's statements but its definitions, if any has a label."""
    statements = checked_statements(model.syntax) if model.syntax else []
    for statement in statements:
        if statement.op in CONSTRAINTS or any(map(REFERENCE.fullmatch, statement.modifiers.labels)):
            problem = "invariance takes no ==, <, > or equal(). Fix the value, or share a label."
            raise refusal(statement.line, problem)
        if len(statement.modifiers.labels) > 1:
            raise refusal(
                statement.line,
                f"{listing([str(statement)])} has a label for each group, but invariance itself "
                "sets what the groups share. Give it one label or none, and list exceptions in "
                "free=.",
            )
    has_labels = any(statement.modifiers.labels for statement in statements)
    return of_variables(statements) if has_labels else []


def _labels_by_group(
    statements: list[Statement], n_groups: int, ops: list[str], exempt: list[Statement]
) -> tuple[str, list[Statement]]:
    """A step's text, in which groups share a label only if the step holds its parameter equal.

    Also the exceptions that the labels do not already make.
    """
    factors, exempt_keys = factors_in(statements), {statement.key for statement in exempt}

    def is_held(statement: Statement) -> bool:
        of_a_column = statement.lhs not in factors and statement.rhs in ("", statement.lhs)
        in_step = statement.op in ops and (statement.op == "=~" or of_a_column)
        return in_step and statement.key not in exempt_keys

    shared = {statement.modifiers.labels for statement in statements if is_held(statement)}
    lines, apart = [""] * max(statement.line for statement in statements), set()
    for statement in statements:
        if any(labels := statement.modifiers.labels) and labels not in shared:
            by_group = tuple(f"{labels[0]}.g{number + 1}" for number in range(n_groups))
            statement = statement._replace(modifiers=statement.modifiers._replace(labels=by_group))
            apart.add(statement.key)
        lines[statement.line - 1] += f"{statement.quoted()}; "
    return "\n".join(lines), [statement for statement in exempt if statement.key not in apart]


def _row(
    fit: FactorEstimate,
    previous: FactorEstimate | None,
    strained: Callable[[], tuple[str, float, int] | None],
) -> dict[str, object]:
    """A step's row of the table. Scaled indices stand in for plain ones, where the fit has them."""
    indices = dict(fit.fit_indices)
    indices |= {name.removesuffix("_scaled"): x for name, x in indices.items() if "_scaled" in name}
    row = {name: indices[name] for name in _INDICES if name in indices}
    row |= dict.fromkeys(("chisq_diff", "df_diff", "pvalue_diff"), np.nan)
    row |= {"strained": "", "strain": np.nan, "strain_pvalue": np.nan}
    if previous is None:
        return row
    row["df_diff"] = previous.n_parameters - fit.n_parameters
    # Satorra's test needs the larger model's errors. A finding says why there are none.
    is_singular = any(finding.code == "singular_information" for finding in previous.findings)
    can_scale = not (is_singular and "shift" in indices)
    if row["df_diff"] > 0 and fit.converged and previous.converged and can_scale:
        test = likelihood_ratio_test(fit, previous)
        row |= {"chisq_diff": test.chisq, "pvalue_diff": test.pvalue}
        if (worst := strained()) is not None:
            name, statistic, df = worst
            row |= {"strained": name, "strain": statistic, "strain_pvalue": chdtrc(df, statistic)}
    return row
