"""From checked data, or given parameters, to a factor model's result. Nothing here needs JAX."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks import factors as checks
from latentia.checks.data import data_findings, few_rows_findings, no_noise_left
from latentia.checks.findings import Finding
from latentia.data.table import Columns
from latentia.errors import DataError, listing
from latentia.inference.factor import alignment, information, search
from latentia.inference.factor.chart import Chart
from latentia.inference.factor.overlap import undetermined
from latentia.inference.factor.rotation import Rotation
from latentia.inference.factor.scoring import Problem
from latentia.inference.factor.uncertainty import Uncertainty
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import Arrays
from latentia.models.factor.priors import FactorPriors
from latentia.models.factor.structure import Structure
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.ml import FactorMLFit
from latentia.results.model_fit import data_fields


class Setting(NamedTuple):
    data: Standardized
    structure: Structure
    priors: FactorPriors
    rotation: Rotation
    rotation_asked: bool = True  # or else it is only the default


class Errors(NamedTuple):
    """Which standard errors were asked for."""

    robust: bool = False
    sampled: bool = False  # whether the weights are a survey's

    def require(self, data: Standardized) -> None:
        if self.robust and data.tail_df != np.inf:
            raise ValueError(
                "robust and sampling_weights are for normal rows, not tails='student'."
            )
        if self.robust and data.table is None:
            raise DataError("robust needs the rows in memory, not moments, a stream or Dask.")


def maximum_likelihood(
    setting: Setting,
    plan: search.Plan,
    errors: Errors = Errors(),  # noqa: B008
) -> FactorMLFit:
    data, structure, q = setting.data, setting.structure, len(setting.structure.factors)
    errors.require(data)
    if fault := structure.unidentified(data.columns):
        raise DataError(fault)
    if 0 < data.n - 1 <= q:
        raise no_noise_left(round(data.n - 1), q)
    findings = data_findings(data, structure, noise_kept_off_zero=False)
    estimate, log_likelihood, converged = search.maximise(data, structure, plan)

    parameters = {
        "loadings": estimate.loadings * data.scale[:, None],
        "noise_variances": estimate.noise * data.scale**2,
        "mean": data.center + estimate.mean * data.scale,
    }
    heywood, standard_errors = [], None
    if not structure.noise.tied:
        heywood = data.columns.where(search.on_boundary(estimate, plan.floor))
    findings += checks.optimum_findings(converged, heywood, plan.floor)
    if q and not structure.noise.tied:
        findings += few_rows_findings(data.n, data.p)
    for df in estimate.tail_df:
        parameters["tail_df"] = np.array(df)
        findings += checks.tail_findings(df)
    if structure.symmetry != "rotation":
        correlations = parameters["factor_correlations"] = estimate.root @ estimate.root.T
        standard_errors = information.standard_errors(data, structure, estimate)
        findings += checks.confirmatory_findings(
            structure.factors,
            correlations,
            standard_errors is None,
            setting.priors.cross_loadings is not None,
        )
    parameters = {name: values[None, None] for name, values in parameters.items()}
    findings += checks.overlap_findings(
        data.columns, undetermined(data, structure, estimate), False
    )
    findings += orient(setting, parameters, alignment.alike_in_likelihood(structure))
    uncertainty = None
    if errors.robust:
        chart = Chart.pinned(structure, data.columns, {k: v[0] for k, v in parameters.items()})
        problem = Problem(chart.paths, data, [data], plan.floor * bool(heywood))
        found = Uncertainty.at(problem, chart.point, *errors)
        uncertainty = replace(found, anchors=chart.anchors)
    return FactorMLFit(
        **fields(setting, parameters),
        findings=findings,
        log_likelihood=float(log_likelihood + data.log_jacobian),
        converged=bool(converged),
        n_parameters=structure.n_parameters + len(estimate.tail_df),
        heywood=heywood,
        _errors=standard_errors,
        _uncertainty=uncertainty,
    )


def given(
    structure_for: Callable[[Columns], Structure],
    loadings: ArrayLike,
    noise: ArrayLike,
    mean: ArrayLike,
    correlations: ArrayLike | None,
    tail_df: float | None,
) -> FactorFit:
    if tail_df is None:
        raise ValueError(
            "with_parameters needs the degrees of freedom too: give the model tail_df=."
        )
    named = [x.index for x in (loadings, noise, mean) if isinstance(x, pd.DataFrame | pd.Series)]
    if np.ndim(loadings) != 2:
        raise DataError(f"loadings must have shape (columns, factors); got {np.shape(loadings)}.")
    p = np.shape(loadings)[0]
    columns = Columns.from_labels(named[0]) if named else Columns.numbered(p)
    structure = structure_for(columns)
    q = len(structure.factors)

    def checked(
        name: str, value: ArrayLike, shape: tuple[int, ...], by_column: bool = True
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
    if structure.noise.tied and np.ptp(parameters["noise_variances"]):
        raise DataError(
            "PPCA has one noise variance for all columns; use FactorAnalysis for several."
        )
    if (stray := parameters["loadings"] * ~structure.free).any():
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
        _parameters=_with_given_df({k: v[None, None] for k, v in parameters.items()}, tail_df),
        _structure=structure,
    )


def drawn_fit(
    draw: Callable[[int, int], Arrays],
    columns: Columns,
    structure: Structure,
    tail_df: float | None,
    n_draws: int,
    seed: int,
) -> FactorFit:
    """A fit that holds `draw(n_draws, seed)`, as they come."""
    parameters = _with_given_df(draw(n_draws, seed), tail_df)
    return FactorFit(
        n_obs=0, rotation="none", _columns=columns, _parameters=parameters, _structure=structure
    )


def orient(setting: Setting, parameters: Arrays, groups: list[alignment.Alike]) -> list[Finding]:
    """Align the draws in place, over what `groups` say that their density is indifferent to."""
    structure, rotation = setting.structure, setting.rotation.name
    if structure.symmetry == "rotation" and groups == alignment.alike_in_likelihood(structure):
        settled = alignment.rotate(parameters, setting.rotation, structure.noise.tied)
        return checks.rotation_findings(rotation, settled)
    alignment.align(parameters, setting.data.scale, groups, structure.markers)
    if structure.symmetry != "rotation":
        return []
    unused = setting.rotation_asked and rotation != "none" and len(structure.factors) > 1
    return checks.fixed_axes_findings(rotation if unused else None)


def fields(setting: Setting, parameters: Arrays) -> dict[str, Any]:
    data = setting.data
    return {
        **data_fields(data),
        "rotation": setting.rotation.label,
        "_parameters": _with_given_df(parameters, data.tail_df),
        "_structure": setting.structure,
        "_moments": data.complete if data.is_summarised else None,
    }


def _with_given_df(parameters: Arrays, tail_df: float | None) -> Arrays:
    if tail_df is None or tail_df == np.inf:
        return parameters
    return {**parameters, "tail_df": np.full(parameters["mean"].shape[:2], tail_df)}
