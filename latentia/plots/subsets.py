"""Which rows, columns and factors of a fit a plot shows, and the notes that say so."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from latentia.data.sources import conform
from latentia.data.table import Table
from latentia.errors import DataError, check_count, listing
from latentia.results.factor.fit import FactorFit
from latentia.results.model_fit import ModelFit
from latentia.results.pca import PCAFit
from latentia.results.result import Result

Fit = TypeVar("Fit", bound=ModelFit)

NO_FACTORS = "This model has no factors."
MOST_ROWS = 2_000
_ROWS_TIMES_DRAWS, _FEWEST_DRAWS = 1_500_000, 200


def require_kind(fit: Any, kinds: Any, plot: str, wanted: str) -> None:
    if not isinstance(fit, kinds):
        found = f"this result ({fit._title()})" if isinstance(fit, Result) else type(fit).__name__
        raise TypeError(f"plots.{plot} takes {wanted}, not {found}.")


def check_probability(prob: float) -> None:
    if not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise ValueError(f"prob must be between 0 and 1, not {prob!r}.")


def unit_free_loadings(fit: FactorFit | PCAFit) -> pd.DataFrame:
    """(p, q): standardised loadings, or PCA's unit vectors."""
    return fit.components.T if isinstance(fit, PCAFit) else fit.standardized_loadings


def strongest(loadings: np.ndarray, count: int) -> np.ndarray:
    """Sorted positions of at most `count` rows. Factors take turns, so a weak one has its own."""
    sizes = np.abs(loadings)
    ranks = np.argsort(np.argsort(-sizes, axis=0, kind="stable"), axis=0).min(axis=1)
    return np.sort(np.lexsort((-sizes.max(axis=1), ranks))[:count])


def column_note(shown: int, total: int) -> list[str]:
    return [f"Showing the {shown:,} strongest of {total:,} columns."] * (shown < total)


def row_note(shown: int, total: int) -> list[str]:
    return [f"Showing a random {shown:,} of {total:,} rows."] * (shown < total)


def chosen_factors(names: pd.Index, wanted: Sequence[Any] | None, most: int) -> list[int]:
    """Positions of `wanted`, which holds names or positions; by default the first `most`."""
    if wanted is None:
        return list(range(min(len(names), most)))
    found = []
    for factor in [wanted] if isinstance(wanted, str | Integral) else wanted:
        if isinstance(factor, Integral) and 0 <= int(factor) < len(names):
            found.append(int(factor))
        elif factor in names:
            found.append(names.get_loc(factor))
        else:
            raise ValueError(
                f"There is no factor {factor!r}. Give positions from 0, or names: {listing(names)}."
            )
    if not 1 <= len(set(found)) == len(found) <= most:
        raise ValueError(f"factors must hold 1 to {most} different factors, not {wanted!r}.")
    return found


def rows_to_show(
    fit: Any, data: Any, plot: str, max_rows: int, seed: int
) -> tuple[Table, list[str]]:
    """A sample of `data`, or of the rows that the fit holds, without empty rows."""
    table: Table | None
    if data is not None:
        extra_ok = isinstance(fit, ModelFit) and fit._takes_extra_columns
        table = conform(data, fit._columns, f"plots.{plot}", extra_ok=extra_ok).without_empty_rows()
        if not len(table):
            raise DataError(f"plots.{plot} needs a row with an observed cell; data has none.")
        total = len(table)
    else:
        table, total = fit._sample if isinstance(fit, PCAFit) else fit._data, fit.n_obs
    if table is None:
        raise DataError(
            f"plots.{plot} needs rows, and this fit holds none: it came from moments, given "
            "parameters or a table that was never in memory. Pass some rows as data."
        )
    table = table.sample(check_count("max_rows", max_rows), seed)
    return table, row_note(len(table), total)


def thinned(fit: Fit, n_rows: int) -> Fit:
    """The fit with only as many draws as placing `n_rows` points needs."""
    step = fit._n_draws // max(_FEWEST_DRAWS, _ROWS_TIMES_DRAWS // n_rows)
    if step < 2:
        return fit
    return replace(fit, _parameters={k: v[None, ::step] for k, v in fit._draws.items()})
