"""The one list of a factor model's checks. Each runs on every fit for which it is defined.

A posterior's draws are also judged for their mixing and their residuals, by the result that holds
them, since a rotation calls for that again.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from latentia.checks import factors, inferences, items
from latentia.checks.data import data_findings, few_rows_findings, no_noise_left
from latentia.checks.findings import Finding, in_group
from latentia.checks.predictors import require_near_zero, require_residuals, require_variance_left
from latentia.checks.serial import serial_findings
from latentia.errors import DataError, listing
from latentia.inference.factor import alignment
from latentia.inference.factor.envelope import estimate_at, is_pattern, pattern_of
from latentia.inference.factor.overlap import InPaths, has_thin_pairs, undetermined
from latentia.inference.factor.point_estimate import PointEstimate
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.scoring import Scoring
from latentia.linalg.arrays import Arrays
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.paths import Paths
from latentia.models.ordinal.cuts import has_cut

if TYPE_CHECKING:
    from latentia.inference.factor.rivals import Rival


class Engine(NamedTuple):
    """What the checks before a fit must know of the engine."""

    is_bayesian: bool = False
    keeps_noise_off_zero: bool = False  # by its prior
    fits_correlations: bool = False  # as least squares does


class Outcome(NamedTuple):
    """What an engine found."""

    parameters: Arrays  # as a result holds them
    estimate: PointEstimate | None = None  # None for a posterior
    rivals: Sequence["Rival"] = ()
    supported: int | None = None  # of a posterior's factors, those that fit more than noise


def check_problem(problem: FactorProblem, engine: Engine) -> list[Finding]:
    """Before a fit. What leaves no answer is refused, and what is doubtful is returned."""
    return [found for check in _OF_PROBLEMS for found in check(problem, engine)]


def check_fit(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    return [found for check in _OF_FITS for found in check(problem, outcome)]


def _predictors(problem: FactorProblem, engine: Engine) -> list[Finding]:
    if problem.paths is not None:
        require_near_zero(problem.paths, problem.data)
        for data in () if problem.answers else problem.groups:
            require_variance_left(data)
    else:
        require_residuals(problem.data)
    return []


def _identification(problem: FactorProblem, engine: Engine) -> list[Finding]:
    if problem.unidentified and not engine.is_bayesian:
        raise DataError(problem.unidentified)
    return factors.unidentified_findings(problem.unidentified)


def _continuous_rows(problem: FactorProblem, engine: Engine) -> list[Finding]:
    data, structure, q = problem.data, problem.structure, len(problem.structure.factors)
    if problem.answers:
        return []
    rank = data.n - 1
    if problem.paths is None:
        data, rank = data.residuals, rank - data.n_predictors
    if 0 < rank <= q and not engine.is_bayesian:
        raise no_noise_left(round(rank), q)
    for label, group in zip(problem.labels, problem.groups):
        try:
            data_findings(group, structure, engine.keeps_noise_off_zero)
        except DataError as error:
            raise DataError(f"Group {listing([label])}: {error}") from None
    found = data_findings(data, structure, engine.keeps_noise_off_zero)
    if q and not structure.noise.tied and not engine.is_bayesian:
        found += few_rows_findings(data.n, data.p)
    return found


def _absent_categories(problem: FactorProblem, engine: Engine) -> list[Finding]:
    """Only thresholds that another group has too can bound a category that nobody chose."""
    for label, answers in zip(problem.labels, problem.answers):
        assert problem.paths is not None
        sizes, counts = answers.pairs.items.sizes, answers.pairs.counts
        is_absent = (counts == 0) & (np.arange(sizes.max()) < sizes[:, None])
        is_own = np.zeros((len(sizes), sizes.max() + 1), bool)
        is_own[:, 1:-1][has_cut(sizes)] = ~problem.paths.shared_thresholds
        if engine.is_bayesian:
            is_absent &= is_own[:, :-1] | is_own[:, 1:]
        if is_absent.any():
            raise items.absent_category(answers.pairs.items, label, *np.argwhere(is_absent)[0])
    return []


def _item_pairs(problem: FactorProblem, engine: Engine) -> list[Finding]:
    found = [items.pair_findings(own.pairs, engine.fits_correlations) for own in problem.answers]
    if not problem.is_grouped:
        return [finding for part in found for finding in part]
    return [
        in_group(finding, label) for label, part in zip(problem.labels, found) for finding in part
    ]


def _optimum(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    if (estimate := outcome.estimate) is None:
        return []
    heywood = problem.columns.where(estimate.heywood)
    has_factors = bool(problem.structure.factors)
    found = factors.optimum_findings(estimate.converged, heywood, estimate.floor, has_factors)
    if problem.data.tail_df is None:
        found += factors.tail_findings(outcome.parameters["tail_df"].item())
    return found + items.grid_findings(estimate.grid_error, problem.data.n)


def _boundary(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    estimate, paths = outcome.estimate, problem.paths
    if estimate is None or paths is None or estimate.uncertainty is None:
        return []
    correlations = outcome.parameters["factor_correlations"]
    correlations = correlations.reshape(paths.n_groups, *correlations.shape[-2:])
    found = factors.confirmatory_findings(
        paths.factors,
        min(correlations, key=lambda one: np.linalg.eigvalsh(one).min(initial=1)),
        estimate.uncertainty.covariance is None,
        problem.priors.cross_loadings is not None,
    )
    stuck = [
        paths.terms[at] for at in paths.leaders[estimate.uncertainty.on_boundary[: paths.size]]
    ]
    # Without groups, a Heywood case has said all there is to say of a noise variance.
    unsaid = [t for t in stuck if problem.is_grouped or not t.row == t.col < paths.p]
    return found + factors.boundary_findings(list(map(paths.describe, unsaid)))


def _definitions(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    if problem.paths is None or not problem.paths.definitions:
        return []
    found = inferences.definition_findings(problem.paths, outcome.parameters["parameters"])
    uncertainty = outcome.estimate and outcome.estimate.uncertainty
    if found or not uncertainty or uncertainty.resamples is None:
        return found
    return inferences.definition_findings(problem.paths, uncertainty.resamples, "resamples")


def _inequalities(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    return [] if problem.paths is None else inferences.binding_findings(problem.paths.binding)


def _errors(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    if outcome.estimate is None or outcome.estimate.uncertainty is None:
        return []
    return inferences.error_findings(outcome.estimate.uncertainty)


def _rival_modes(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    return factors.rival_findings(problem.columns, outcome.rivals)


def _support(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    if outcome.supported is None or problem.unidentified:
        return []
    return factors.support_findings(outcome.supported, len(problem.structure.factors))


def _overlap(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    """Whether the columns that rows hold together settle those that no row does."""
    found, structure = [], problem.structure
    thin = [g for g, data in enumerate(problem.groups) if has_thin_pairs(data, structure)]
    last = {name: values[0, -1] for name, values in outcome.parameters.items()}
    for group in [] if problem.unidentified else thin:
        data, constraints = problem.groups[group], None
        if isinstance(structure, Paths):
            pattern, at = pattern_of(structure), estimate_at(structure, last["parameters"], group)
            if not is_pattern(structure):
                constraints = InPaths(Scoring(structure, problem.data, problem.groups), group)
            open_pairs = undetermined(data, pattern, at, constraints)
        else:
            data = data.residuals
            open_pairs = undetermined(data, structure, _standardized(problem, last))
        own = factors.overlap_findings(data.columns, open_pairs, outcome.estimate is None)
        found += [in_group(x, problem.labels[group]) for x in own] if problem.is_grouped else own
    return found


def _serial_dependence(problem: FactorProblem, outcome: Outcome) -> list[Finding]:
    uncertainty = outcome.estimate and outcome.estimate.uncertainty
    if problem.data.table is None or (uncertainty and uncertainty.n_clusters):
        return []  # errors by cluster allow for it
    for group, data in enumerate(problem.groups):
        for found in serial_findings(data.residuals.table, len(problem.groups)):
            return [in_group(found, problem.labels[group]) if problem.is_grouped else found]
    return []


def _standardized(problem: FactorProblem, draw: Arrays) -> Estimate:
    """A draw of a structure that has no paths, in the standard units of the rows."""
    data, structure = problem.data.residuals, problem.structure
    scale = np.sqrt(alignment.implied_variances(draw)) if problem.answers else data.scale
    return Estimate(
        (draw["mean"] - problem.gaussian.data.residuals.center) / scale,
        draw["loadings"] * structure.free / scale[:, None],
        draw["noise_variances"] / scale**2,
        np.linalg.cholesky(draw.get("factor_correlations", np.eye(len(structure.factors)))),
    )


_OF_PROBLEMS: tuple[Callable[[FactorProblem, Engine], list[Finding]], ...] = (
    _predictors,
    _identification,
    _continuous_rows,
    _absent_categories,
    _item_pairs,
)
_OF_FITS: tuple[Callable[[FactorProblem, Outcome], list[Finding]], ...] = (
    _optimum,
    _boundary,
    _definitions,
    _inequalities,
    _errors,
    _rival_modes,
    _support,
    _overlap,
    _serial_dependence,
)
