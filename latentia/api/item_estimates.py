"""From ordinal items to their correlations, or to a point estimate. Nothing here needs JAX."""

from dataclasses import replace

import numpy as np
import pandas as pd

from latentia.checks import items as item_checks
from latentia.checks.findings import announced
from latentia.data.items import Ordinal, checked_ordinal
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.sources import as_source
from latentia.data.table import Data
from latentia.data.weights import Weights
from latentia.errors import DataError, listing
from latentia.inference.factor.point_estimate import PointEstimate, floored_columns
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.search import DEFAULT_FLOOR, Plan
from latentia.inference.ordinal import least_squares, likelihood
from latentia.inference.ordinal.answers import Answers, distinct_rows
from latentia.inference.ordinal.least_squares import SamplingError
from latentia.inference.ordinal.parameters import ItemParameters
from latentia.inference.ordinal.sampling_error import sampling_error
from latentia.models.ordinal.grid import MOST_FACTORS
from latentia.models.ordinal.unit_scale import LEAST_NOISE
from latentia.results.ordinal.polychoric import Polychoric
from latentia.runtime import shows_progress


@shows_progress("Correlations")
@takes_keep_codes
def polychoric(
    data: Data, ordinal: Ordinal = True, *, weights: Weights | None = None, keep_codes: bool = False
) -> Polychoric:
    """The correlations (p, p) of the normal responses behind the items of `data` (n, p).

    Each pair uses the rows that have both. Streams and Dask collections take several passes.

    Args:
        data: the rows (n, p).
        ordinal: a list of the items, if other columns are continuous. Their correlations with the
            items are then polyserial.
        weights: counts (n,), or the name of their column.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    if not (ordinal := checked_ordinal(ordinal)):
        raise ValueError(
            "polychoric needs some ordinal columns. Leave ordinal out for all of them."
        )
    pairs = Answers.of(data, ordinal, lambda rows: as_source(rows, weights=weights)).pairs
    return announced(Polychoric(_pairs=pairs, findings=item_checks.pair_findings(pairs, True)))


def weighted_least_squares(
    problem: FactorProblem, plan: Plan, error: SamplingError | None = None
) -> PointEstimate:
    """`error` is `checked_sampling_error`, if another model of the same rows has needed it."""
    error = error or checked_sampling_error(problem)
    groups = tuple(answers.pairs for answers in problem.answers)
    parameters = _parameters(problem, plan)
    fitted = least_squares.minimise(parameters, groups, error, plan.max_iter)
    item_checks.require_ordered_thresholds(fitted.path_point)
    return replace(
        _estimate(problem, parameters, fitted),
        indices=item_checks.least_squares_indices(fitted),
        least_squares=fitted.least_squares,
    )


def checked_sampling_error(problem: FactorProblem) -> SamplingError:
    """Of the statistics that least squares fits. It takes a pass over the rows."""
    for group, answers in enumerate(problem.answers):
        if len(apart := np.argwhere(answers.pairs.together == 0)):
            where = f" in group {listing([problem.labels[group]])}" if problem.is_grouped else ""
            raise DataError(
                f"Columns {listing(problem.columns.where(apart[0]))} are never observed together"
                f"{where}, so fit_wls has no correlation for them. Use fit_mcmc."
            )
    return sampling_error(problem.answers)


def maximum_likelihood(problem: FactorProblem, plan: Plan) -> PointEstimate:
    tables = [answers.table("fit_ml") for answers in problem.answers]
    paths, items = problem.paths, problem.answers[0].pairs.items
    count = (
        len(problem.structure.factors) if paths is None else likelihood.integrated_factors(paths)
    )
    if count > MOST_FACTORS:
        raise DataError(
            f"For ordinal items fit_ml integrates over at most {MOST_FACTORS} factors, and this "
            f"model needs {count}. Use fit_mcmc or fit_wls."
        )
    parameters = _parameters(problem, plan)
    fitted = likelihood.maximise(parameters, problem, plan.max_iter)
    estimate = _estimate(problem, parameters, fitted)
    indices = pd.Series(np.nan, ["g_squared", "df", "pvalue"])
    has_gaps = any(table.has_gaps for table in tables)
    if items.is_item.all() and not has_gaps and not problem.predictors:
        counts = [distinct_rows(table.values, table.counts)[1] for table in tables]
        indices = item_checks.pattern_test(
            counts, fitted.log_likelihood, np.prod(1.0 * items.sizes), estimate.n_parameters
        )
    return replace(
        estimate,
        log_likelihood=fitted.log_likelihood,
        indices=indices,
        grid_error=fitted.grid_error,
    )


def _parameters(problem: FactorProblem, plan: Plan) -> ItemParameters:
    if plan.floor != DEFAULT_FLOOR and plan.floor < LEAST_NOISE:
        raise ValueError(f"For ordinal items min_uniqueness must be at least {LEAST_NOISE}.")
    return ItemParameters(problem, plan)


def _estimate(
    problem: FactorProblem,
    parameters: ItemParameters,
    fitted: least_squares.Fitted | likelihood.Fitted,
) -> PointEstimate:
    """What the two kinds of estimate share."""
    paths = parameters.paths
    point, thresholds = np.split(fitted.path_point.point, [paths.size])
    drawn = {"parameters": point[None, None], "thresholds": thresholds[None, None]}
    reported = problem.reported(paths, drawn)
    if problem.paths is None:
        del reported["factor_correlations"]
    return PointEstimate(
        parameters=reported,
        converged=fitted.converged,
        n_parameters=parameters.size + len(thresholds),
        floor=parameters.floor,
        heywood=floored_columns(paths, fitted.uncertainty),
        path_point=fitted.path_point,
        uncertainty=fitted.uncertainty,
    )
