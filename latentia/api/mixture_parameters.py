"""A mixture's parameters as users hand them in: known values, or the draws of their own run."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from latentia.checks.findings import Finding
from latentia.checks.foreign import unlike_findings
from latentia.data.margins import Margins
from latentia.data.table import Columns, Data, Label, Table, as_table
from latentia.errors import DataError, counted, listing
from latentia.inference.chains import Draws
from latentia.inference.foreign import ForeignRun, OwnRun
from latentia.linalg.arrays import Arrays
from latentia.models.mixture.shapes import Shape, clusters_from
from latentia.results.mixture.fit import MixtureFit

_WEIGHT_SUM_TOLERANCE = 1e-6
_DRAWN_SUM_TOLERANCE = 1e-4  # draws may be in single precision


def given(
    shape: Shape,
    k: int,
    weights: ArrayLike,
    means: Data,
    stated: dict[str, ArrayLike],
    columns: Sequence[Label] | None,
) -> MixtureFit:
    centres = as_table(means)
    centres.require_complete("with_parameters", "Give every mean.")
    if len(centres) != k:
        raise DataError(f"means must have shape ({k}, d); got {centres.values.shape}.")
    names = centres.columns if columns is None else Columns.from_labels(columns)
    if len(names) != len(centres.columns):
        raise DataError(f"Got {len(names)} names for {counted(len(centres.columns), 'column')}.")
    if shape.df is None:
        raise ValueError("with_parameters needs the model's tail_df.")
    if stated.keys() != (sites := shape._replace(df=np.inf).sites(len(names))).keys():
        raise ValueError(f"For covariance={shape.name!r}, give {listing(sites)} and no others.")
    shares = _per_cluster("weights", weights, (k,))
    if (shares < 0).any() or abs(shares.sum() - 1) > _WEIGHT_SUM_TOLERANCE:
        raise DataError(f"weights must not be negative, and must sum to 1; got {shares}.")
    parameters = {"weights": shares / shares.sum(), "means": centres.values.copy()}
    for (name, own), kept in zip(sites.items(), shape.sites(len(names))):
        values = stated[name] if np.ndim(stated[name]) != len(own) else np.array([stated[name]] * k)
        parameters[kept] = _per_cluster(name, values, (k, *own))
        if shape.shared and np.ptp(parameters[kept], axis=0).any():
            raise DataError(f"The clusters share their {name}, so give one; got {values}.")
    _require_positive(parameters)
    if shape.df < np.inf:
        parameters["tail_df"] = np.array(shape.df)
    return MixtureFit(
        n_obs=0,
        shared_variance=shape.shared,
        covariance_type=shape.name,
        _columns=names,
        _parameters={name: values[None, None] for name, values in parameters.items()},
    )


def of_run(shape: Shape, k: int, mcmc: OwnRun, table: Table) -> tuple[Draws, list[Finding]]:
    run, d, seen = ForeignRun(mcmc, "means"), len(table.columns), Margins.of(table)
    means, weights = run.take("means", (k, d)), run.take("weights", (k,))
    if weights.min() < 0 or np.abs(weights.sum(axis=-1) - 1).max() > _DRAWN_SUM_TOLERANCE:
        raise DataError("The draws of 'weights' must not be negative, and must sum to 1.")
    parameters = {"weights": (weights := weights / weights.sum(-1, keepdims=True)), "means": means}
    for name, own in shape.sites(d).items():
        site = name.replace("scatters", "covariances")
        drawn = run.take(site, (1 if shape.shared else k, *own))
        parameters[name] = np.repeat(drawn, k // drawn.shape[2], axis=2)
    _require_positive(parameters)
    if shape.df != np.inf:
        parameters["tail_df"] = np.full(run.lead, shape.df or run.tail_df())
    form, center = shape.covariance, np.vecmat(weights, means)
    within = form.diagonal(clusters_from(form, parameters).variances)
    spread = np.vecmat(weights, (means - center[..., None, :]) ** 2 + within)
    findings = unlike_findings(
        table.columns,
        seen.counts,
        (seen.means, seen.variances),
        (center, spread),
        not form.unit_free,
        table.has_gaps or shape.df != np.inf,
    )
    return run.draws(parameters), findings


def _per_cluster(name: str, stated: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    values = np.array(stated, dtype=float)
    if values.shape != shape or not np.isfinite(values).all():
        wanted = (
            counted(shape[0], "finite number") if len(shape) == 1 else f"finite, of shape {shape}"
        )
        raise DataError(f"{name} must be {wanted}; got {values}.")
    return values


def _require_positive(parameters: Arrays) -> None:
    for name, values in parameters.items():
        if name in ("covariances", "scatters"):
            sds = np.sqrt(np.abs(values.diagonal(0, -2, -1)).clip(1e-300))[..., None]
            scaled = values / sds / sds.mT
            if (
                not np.allclose(scaled, scaled.mT, atol=1e-5)
                or np.linalg.eigvalsh(scaled).min() <= 0
            ):
                raise DataError("covariances must be symmetric and positive definite.")
        elif name.endswith("variances") and values.min() <= 0:
            raise DataError(f"{name} must be positive; one is {values.min():g}.")
