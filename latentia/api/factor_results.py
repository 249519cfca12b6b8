"""From what an engine found to a factor model's result: oriented, checked and labelled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentia.checks import factors as checks
from latentia.checks.factor_list import Outcome, check_fit
from latentia.checks.findings import Finding
from latentia.inference.factor import alignment
from latentia.inference.factor.point_estimate import PointEstimate
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rotation import Rotation
from latentia.linalg.arrays import Arrays
from latentia.models.factor.paths import Paths
from latentia.models.tails import with_given_df
from latentia.results.factor.estimate import FactorEstimate
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.posterior import FactorPosterior
from latentia.results.model_fit import data_fields
from latentia.results.posterior import diagnosed

PriorDraws = Callable[[int, int], Arrays]


def estimate_result(
    problem: FactorProblem, estimate: PointEstimate, findings: list[Finding]
) -> FactorEstimate:
    """`findings` are those of the problem, from before the fit."""
    parameters = estimate.parameters
    findings = findings + check_fit(problem, Outcome(parameters, estimate))
    if problem.paths is None:
        assert not isinstance(problem.structure, Paths)
        findings += _orient(problem, parameters, alignment.alike_in_likelihood(problem.structure))
    return FactorEstimate(
        **_fields(problem, parameters, problem.rotation.label),
        findings=findings,
        converged=estimate.converged,
        n_parameters=estimate.n_parameters,
        heywood=problem.columns.where(estimate.heywood),
        _log_likelihood=estimate.log_likelihood,
        _uncertainty=estimate.uncertainty,
        _fit_indices=estimate.indices,
        _least_squares=estimate.least_squares,
    )


def posterior_result(
    problem: FactorProblem,
    outcome: Outcome,
    alike: Sequence[alignment.Alike],
    prior_draws: PriorDraws,
    findings: list[Finding],
    criterion: Rotation | None = None,
    **of_engine: Any,
) -> FactorPosterior:
    """The draws are aligned in place, over what the posterior is indifferent to (`alike`).

    With a `criterion` they are rotated by that instead, as the result's `rotate` would.
    """
    findings, parameters = findings + check_fit(problem, outcome), outcome.parameters
    if criterion is None:
        findings += _orient(problem, parameters, alike)
        has_fixed_axes = any(found.code == checks.AXES_CODE for found in findings)
        label = "none" if has_fixed_axes else problem.rotation.label
    else:
        assert not isinstance(problem.structure, Paths)
        free = alignment.alike_in_likelihood(problem.structure)
        findings += _orient(replace(problem, rotation=criterion), parameters, free)
        findings += checks.left_axes_findings() * (alike != free)
        label = criterion.label
    fields = _fields(problem, parameters, label)
    template = replace(FactorFit(**fields), _parameters={})
    prior = partial(_with_draws, template, prior_draws, problem.data.tail_df)
    fields |= {"findings": findings, "_prior": prior, "_criterion": criterion}
    return diagnosed(FactorPosterior(**fields, **of_engine))


def prior_result(problem: FactorProblem, parameters: Arrays) -> FactorFit:
    """A fit that holds draws from the prior, as they come."""
    return FactorFit(**_fields(problem, parameters, "none"))


def _with_draws(
    template: FactorFit, draw: PriorDraws, tail_df: float | None, n_draws: int, seed: int
) -> FactorFit:
    return replace(template, _parameters=with_given_df(draw(n_draws, seed), tail_df))


def _orient(
    problem: FactorProblem, parameters: Arrays, alike: Sequence[alignment.Alike]
) -> list[Finding]:
    """Align the draws in place, by the moves that `alike` allows. A path model's already agree."""
    structure, rotation = problem.structure, problem.rotation
    if isinstance(structure, Paths):
        return []
    if structure.symmetry == "rotation" and alike == alignment.alike_in_likelihood(structure):
        settled = alignment.rotate(parameters, rotation, structure.noise.tied)
        return checks.rotation_findings(rotation.name, settled)
    alignment.align(parameters, problem.gaussian.data.residuals.scale, alike, structure.markers)
    if structure.symmetry != "rotation":
        return []
    is_unused = problem.rotation_asked and rotation.name != "none" and len(structure.factors) > 1
    return checks.fixed_axes_findings(rotation.name if is_unused else None)


def _fields(problem: FactorProblem, parameters: Arrays, rotation: str) -> dict[str, Any]:
    data = problem.data
    fields = data_fields(data) | {
        "_parameters": with_given_df(parameters, data.tail_df),
        "_structure": problem.structure,
        "_pairs": tuple(answers.pairs for answers in problem.answers),
        "_predictors": problem.predictors,
        "rotation": rotation,
    }
    if problem.coded is not None:
        sizes = np.array([group.n for group in problem.groups])
        return fields | {"_columns": problem.coded.columns, "_data": problem.coded, "_sizes": sizes}
    if data.is_summarised and not problem.answers:
        return fields | {"_moments": data.complete}
    return fields
