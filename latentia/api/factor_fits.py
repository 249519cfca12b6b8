"""From checked data, through an engine, to a factor model's result."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentia.api.model import DEFAULT_DRAWS, Sampling, draws_to_keep
from latentia.checks import factors as checks
from latentia.checks.data import data_findings, few_rows_findings, no_noise_left
from latentia.checks.findings import Finding
from latentia.data.table import Columns
from latentia.errors import DataError, counted, listing
from latentia.inference.chains import Arrays, Draws
from latentia.inference.factor import alignment, gibbs, information, search
from latentia.inference.factor.bayes import BayesianProblem
from latentia.inference.factor.rotation import Rotation
from latentia.inference.factor.structure import Structure
from latentia.inference.nuts import run_nuts
from latentia.inference.standardized import Standardized
from latentia.inference.svi import Minibatches, run_svi
from latentia.inference.whitening import prior_parameters
from latentia.models.factor.priors import FactorPriors, is_symmetric
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.ml import FactorMLFit
from latentia.results.factor.posterior import FactorPosterior
from latentia.results.model_fit import data_fields
from latentia.results.posterior import diagnosed
from latentia.runtime import double_precision


class Setting(NamedTuple):
    data: Standardized
    structure: Structure
    priors: FactorPriors
    rotation: Rotation
    markers: list[int] | None  # each confirmatory factor's first listed column


def maximum_likelihood(setting: Setting, *, floor: float, **options: Any) -> FactorMLFit:
    data, structure = setting.data, setting.structure
    if fault := _identification(setting):
        raise DataError(fault)
    if 0 < data.n - 1 <= structure.q:
        raise no_noise_left(data.n - 1, structure.q)
    findings = data_findings(data, structure, noise_kept_off_zero=False)
    estimate, log_likelihood, converged = search.maximise(data, structure, floor=floor, **options)

    parameters = {
        "loadings": estimate.loadings * data.scale[:, None],
        "noise_variances": estimate.noise * data.scale**2,
        "mean": data.center + estimate.mean * data.scale,
    }
    if structure.pattern is not None:
        parameters["factor_correlations"] = estimate.root @ estimate.root.T
    parameters = {name: values[None, None] for name, values in parameters.items()}
    findings += _orient(setting, parameters, setting.markers)

    heywood = (
        [] if structure.shared_noise else data.columns.where(search.on_boundary(estimate, floor))
    )
    findings += checks.optimum_findings(converged, heywood, floor)
    if structure.q and not structure.shared_noise:
        findings += few_rows_findings(data.n, data.p)
    errors = None
    if structure.pattern is not None:
        errors = information.standard_errors(data, structure.pattern, estimate)
        findings += checks.confirmatory_findings(
            structure.factors,
            estimate.root @ estimate.root.T,
            errors is None,
            setting.priors.cross_loadings is not None,
        )
    if errors is not None:
        errors["loadings"] *= data.scale[:, None]
        errors["noise_variances"] *= data.scale**2
    return FactorMLFit(
        **_fields(setting, parameters),
        findings=findings,
        log_likelihood=float(log_likelihood + data.log_jacobian),
        converged=bool(converged),
        n_parameters=structure.parameter_count(data.p),
        heywood=heywood,
        _errors=errors,
    )


def markov_chains(
    setting: Setting, sampling: Sampling, seed: int, progress: bool
) -> FactorPosterior:
    problem, count, findings = _bayesian(setting, sampling.num_samples, sampling.num_chains)
    obstacle = gibbs.obstacle(problem.priors, setting.structure, setting.data.n)
    sampler = sampling.sampler
    if sampler == "auto":
        sampler = "gibbs" if obstacle is None and gibbs.suits(problem.priors) else "nuts"
    elif sampler == "gibbs" and obstacle is not None:
        raise ValueError(f"The Gibbs sampler needs {obstacle}. Use sampler='nuts'.")
    options: dict[str, Any] = {
        "num_chains": sampling.num_chains,
        "num_samples": count,
        "num_warmup": sampling.num_warmup,
        "thin": sampling.thin,
        "seed": seed,
        "progress": progress,
    }
    if sampler == "gibbs":
        draws = problem.run_gibbs(**options)
    else:
        draws = run_nuts(
            problem.model(), problem.start(), target_accept=sampling.target_accept, **options
        )
    return _posterior(setting, problem, draws, findings, sampler=sampler)


def variational(
    setting: Setting, batch_size: int | None, num_samples: int | None, **options: Any
) -> FactorPosterior:
    problem, count, findings = _bayesian(setting, num_samples, 1, 2 * DEFAULT_DRAWS)
    table, minibatches = setting.data.table, None
    if batch_size is not None:
        if table is None:
            raise DataError(
                "batch_size needs the rows in memory. Leave it out: moments give every step all "
                "of the rows at no cost."
            )
        minibatches = Minibatches(problem.model_of_rows(table.values), min(batch_size, len(table)))
    draws, losses, settled = run_svi(
        problem.model(), problem.start(), num_samples=count, minibatches=minibatches, **options
    )
    return _posterior(
        setting, problem, draws, findings, sampler="svi", losses=losses, _settled=settled
    )


@double_precision()
def from_prior(setting: Setting, n_draws: int, seed: int) -> FactorFit:
    problem = BayesianProblem(setting.data, setting.structure, setting.priors)
    parameters = problem.in_data_units(prior_parameters(problem.prior_model(), n_draws, seed))
    return FactorFit(**_fields(setting, parameters))


def given(
    structure_for: Callable[[Columns], Structure],
    loadings: Any,
    noise: Any,
    mean: Any,
    correlations: Any,
) -> FactorFit:
    named = [x.index for x in (loadings, noise, mean) if isinstance(x, pd.DataFrame | pd.Series)]
    if np.ndim(loadings) != 2:
        raise DataError(f"loadings must have shape (columns, factors); got {np.shape(loadings)}.")
    p = len(loadings)
    columns = Columns.from_labels(named[0]) if named else Columns.numbered(p)
    structure = structure_for(columns)
    q = structure.q

    def checked(
        name: str, value: Any, shape: tuple[int, ...], by_column: bool = True
    ) -> np.ndarray:
        if by_column and isinstance(value, pd.DataFrame | pd.Series):
            value = value.iloc[columns.positions_in(Columns.from_labels(value.index))]
        array = np.array(value, float)
        if array.shape not in (shape, ()) or not np.isfinite(array).all():
            raise DataError(f"{name} must be finite, with shape {shape}; got shape {array.shape}.")
        return array * np.ones(shape)

    if isinstance(loadings, pd.DataFrame) and set(loadings.columns) == set(structure.factors):
        loadings = loadings[list(structure.factors)]
    if isinstance(correlations, pd.DataFrame) and set(correlations) == set(structure.factors):
        correlations = correlations.loc[list(structure.factors), list(structure.factors)]
    parameters = {
        "loadings": checked("loadings", loadings, (p, q)),
        "noise_variances": checked("noise_variances", noise, (p,)),
        "mean": checked("mean", mean, (p,)),
    }
    if (unusable := parameters["noise_variances"] <= 0).any():
        raise DataError(
            f"The noise variance of column {listing(columns.where(unusable))} must be positive."
        )
    if structure.shared_noise and np.ptp(parameters["noise_variances"]):
        raise DataError(
            "PPCA has one noise variance for all columns; use FactorAnalysis for several."
        )
    if (
        structure.pattern is not None
        and (stray := parameters["loadings"] * ~structure.pattern).any()
    ):
        raise DataError(
            f"Column {listing(columns.where(stray.any(axis=1)))} has a loading that factors= "
            "fixes at zero."
        )
    if correlations is not None:
        phi = parameters["factor_correlations"] = checked(
            "factor_correlations", correlations, (q, q), False
        )
        if not (
            np.allclose(phi, phi.T)
            and np.allclose(phi.diagonal(), 1)
            and np.linalg.eigvalsh(phi)[0] > 0
        ):
            raise DataError(
                "factor_correlations must be symmetric and positive definite, with a unit diagonal."
            )
    return FactorFit(
        n_obs=0,
        rotation="none",
        _columns=columns,
        _parameters={name: values[None, None] for name, values in parameters.items()},
        _factors=structure.factors,
        _shared_noise=structure.shared_noise,
        _pattern=structure.pattern,
    )


def _bayesian(
    setting: Setting, num_samples: int | None, num_chains: int, default: int = DEFAULT_DRAWS
) -> tuple[BayesianProblem, int, list[Finding]]:
    data, structure = setting.data, setting.structure
    count, findings = draws_to_keep(num_samples, num_chains, data.p * (structure.q + 2), default)
    problem = BayesianProblem(data, structure, setting.priors)
    return (
        problem,
        count,
        findings + data_findings(data, structure, gibbs.has_conjugate_noise(problem.priors)),
    )


def _posterior(
    setting: Setting, problem: BayesianProblem, draws: Draws, findings: list[Finding], **fields: Any
) -> FactorPosterior:
    parameters, priors = problem.in_data_units(draws.parameters), problem.priors
    # A prior that prefers one sign has already chosen it.
    symmetric = all(is_symmetric(prior) for prior in (priors.loadings, priors.cross_loadings))
    findings = findings + _orient(setting, parameters, setting.markers if symmetric else None)
    findings += checks.support_findings(
        _identification(setting), problem.rough[1], setting.structure.q
    )
    units = (
        "for standardised columns" if setting.priors.units == "relative" else "in the data's units"
    )
    return diagnosed(
        FactorPosterior(
            **_fields(setting, parameters),
            **fields,
            findings=findings,
            priors={name: f"{text}, {units}" for name, text in priors.describe().items()},
            _how=draws.how,
            _stats=draws.stats,
        )
    )


def _identification(setting: Setting) -> str | None:
    structure, p = setting.structure, setting.data.p
    if structure.pattern is not None:
        return information.unidentified(structure, setting.data.columns)
    if structure.q > (most := structure.most_factors(p)):
        return (
            f"Too many factors: {counted(p, 'column')} can identify at most {most}, not "
            f"{structure.q}. Use fewer factors or more columns."
        )
    return None


def _orient(setting: Setting, parameters: Arrays, markers: list[int] | None) -> list[Finding]:
    if setting.structure.pattern is None:
        settled = alignment.rotate(parameters, setting.rotation, setting.structure.shared_noise)
        return checks.rotation_findings(setting.rotation.name, settled)
    alignment.align_signs(parameters, setting.data.scale, markers)
    return []


def _fields(setting: Setting, parameters: Arrays) -> dict[str, Any]:
    data, structure = setting.data, setting.structure
    return {
        **data_fields(data),
        "rotation": setting.rotation.label,
        "_parameters": parameters,
        "_factors": structure.factors,
        "_shared_noise": structure.shared_noise,
        "_pattern": structure.pattern,
        "_moments": None if data.has_gaps else data.complete,
    }
