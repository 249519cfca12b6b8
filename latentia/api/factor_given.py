"""A factor model whose parameters the user gives."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.data.table import Columns
from latentia.errors import DataError, listing
from latentia.models.factor.structure import Structure
from latentia.models.tails import with_given_df
from latentia.results.factor.fit import FactorFit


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
        _parameters=with_given_df({k: v[None, None] for k, v in parameters.items()}, tail_df),
        _structure=structure,
    )
