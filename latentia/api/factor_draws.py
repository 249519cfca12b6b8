"""From a user's own NumPyro run of `factor_model` to a posterior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from latentia.api.factor_posteriors import adopted
from latentia.checks.findings import Finding, warning
from latentia.checks.foreign import unlike_findings
from latentia.data.sources import as_source
from latentia.data.table import Data, as_table
from latentia.errors import DataError, listing
from latentia.inference.factor.alignment import implied_variances
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.foreign import ForeignRun, OwnRun
from latentia.linalg.arrays import Arrays
from latentia.models.factor.model import GIVEN_MEAN, MEAN_OVER_ROWS
from latentia.models.tails import GIVEN_DF
from latentia.results.factor.posterior import FactorPosterior, with_row_means


def from_draws(
    problem_for: Callable[[Data], FactorProblem],
    mcmc: OwnRun,
    data: Data,
    mean: ArrayLike | str | None,
) -> FactorPosterior:
    problem, run = problem_for(data), ForeignRun(mcmc, "noise_variances")
    parameters, p = _parameters(run, problem), problem.data.p
    if mean is None:
        if MEAN_OVER_ROWS in run or not (GIVEN_MEAN in run or "mean" in run):
            raise DataError(
                "This run's mean varies by row, or is not among its draws. Pass mean=, with the "
                "rows' means (chain, draw, n, p) or the name of a site that holds them."
            )
        parameters["mean"] = run.take(GIVEN_MEAN if GIVEN_MEAN in run else "mean", (p,))
        return adopted(problem, run.draws(parameters), _mismatch(problem, parameters))

    if (rows := problem.data.table) is None:
        raise DataError("mean= needs the rows themselves, in memory.")
    listed = rows.columns.labels if problem.structure.names_its_columns else None
    held = ~np.isnan(as_table(as_source(data, listed)).values).all(axis=1)
    means = _row_means(run, mean, len(held), p)
    findings = _unlike_the_run(run, means)
    offsets = means[:, held]
    center = offsets.mean(axis=1)
    offsets -= center[:, None]
    parameters["mean"] = (center * np.ones((np.prod(run.lead), 1))).reshape(*run.lead, p)
    problem = problem_for(replace(rows, values=rows.values - offsets.mean(axis=0)))
    findings += _mismatch(problem, parameters)
    return with_row_means(adopted(problem, run.draws(parameters), findings), rows, offsets)


def _parameters(run: ForeignRun, problem: FactorProblem) -> Arrays:
    """All but the mean, checked against the model."""
    structure, (p, q), df = problem.structure, problem.structure.free.shape, problem.data.tail_df
    loadings = run.take("loadings", (p, q)) if q else np.zeros((*run.lead, p, 0))
    noise = run.take_positive("noise_variances", structure.noise.shape(p))
    found = {
        "loadings": loadings,
        "noise_variances": noise.reshape(*run.lead, -1) * np.ones(p),
    }
    stray = loadings.any(axis=(0, 1)) != (
        structure.free | (problem.priors.cross_loadings is not None)
    )
    if stray.any() and structure.symmetry != "rotation":
        raise DataError(
            f"The run's zero loadings are not this model's in column "
            f"{listing(problem.data.columns.where(stray.any(axis=1)))}. The pattern's rows must "
            "follow the data's columns, and its columns the model's factors."
        )
    if structure.symmetry != "rotation":
        correlations = run.take("factor_correlations", (q, q))
        if np.linalg.eigvalsh(correlations).min() <= 0:
            raise DataError("The draws of 'factor_correlations' must be positive definite.")
        found["factor_correlations"] = (correlations + correlations.mT) / 2
    elif "factor_correlations" in run:
        raise DataError("The run had a pattern of loadings. Give the model the same factors=.")
    if df is None:
        found["tail_df"] = run.tail_df()
    elif "tail_df" in run or GIVEN_DF in run:
        drawn = run.take("tail_df" if "tail_df" in run else GIVEN_DF, ())
        if not np.allclose(drawn, df):
            option = "" if np.ptp(drawn) else f" and tail_df={drawn.flat[0]:g}"
            raise DataError(f"The run had Student rows. Give the model tails='student'{option}.")
    return found


def _row_means(run: ForeignRun, mean: ArrayLike | str, n: int, p: int) -> np.ndarray:
    """(draw, n, p), or (1, n, p) if every draw has the same."""
    means = run.take(mean, (n, p)) if isinstance(mean, str) else np.asarray(mean, float)
    shapes = [(*run.lead, n, p), (np.prod(run.lead), n, p), (n, p)]
    if means.shape not in shapes or not np.isfinite(means).all():
        raise DataError(
            f"mean must be finite, with shape {shapes[0]}, or {(n, p)} if it is the same in every "
            f"draw; got shape {means.shape}."
        )
    return means.reshape(-1, n, p)


def _unlike_the_run(run: ForeignRun, means: np.ndarray) -> list[Finding]:
    """Set the means beside the average over rows that `factor_model` recorded."""
    if MEAN_OVER_ROWS not in run:
        return []
    recorded = run.take(MEAN_OVER_ROWS, means.shape[-1:]).reshape(-1, means.shape[-1])
    rounding = 1e-4 * np.abs(means[0]).max(axis=0)
    if (np.abs(means.mean(axis=1) - recorded) <= rounding).all():
        return []
    if len(means) > 1:
        raise DataError("mean is not what the run gave factor_model, draw for draw.")
    text = (
        "The rows' means varied from draw to draw, and were given as fixed, so LOO leaves their "
        "uncertainty out and is too high. Pass mean= with shape (chain, draw, n, p)."
    )
    return [warning("fixed_row_means", "sampling", text)]


def _mismatch(problem: FactorProblem, parameters: Arrays) -> list[Finding]:
    data, step = problem.data, -(-parameters["mean"].shape[1] // 100)
    some = {name: values[:, ::step] for name, values in parameters.items()}
    drawn = some["mean"], implied_variances(some)
    return unlike_findings(
        data.columns,
        data.counts,
        (data.center, data.variances),
        drawn,
        problem.structure.noise.tied,
        not data.is_summarised,
    )
