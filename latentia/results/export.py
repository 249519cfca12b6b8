"""A posterior as xarray groups: for ArviZ, and for other programs to read in a saved file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from latentia.data.table import Table
from latentia.data.weights import as_repeated
from latentia.results.extensible import Extensible
from latentia.results.model_fit import (
    Arrays,
    ModelFit,
    parameters_of,
    replicated_tables,
)
from latentia.results.storage import NOT_SAVED
from latentia.runtime import (
    require_memory,
    shows_progress,
)
from latentia.version import __version__

if TYPE_CHECKING:
    import xarray as xr

_PRIOR_DRAWS, _PRIOR_CELLS = 500, 2**25


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Exportable(Extensible):
    """The part of `Posterior` that labels its draws."""

    # From a number of draws and a seed, to a fit that holds so many draws from the prior.
    _prior: Callable[[int, int], ModelFit] | None = field(default=None, metadata=NOT_SAVED)

    @property
    def draws(self) -> "xr.Dataset":
        """An xarray Dataset of read-only draws, with `chain` and `draw` first."""
        return self._dataset(self._parameters, self._dims)

    @shows_progress("Exporting")
    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        prior: bool = False,
        seed: int = 0,
        progress: bool = True,
    ) -> Any:
        """The object that the installed ArviZ takes: a DataTree, or before 1.0 an InferenceData.

        `log_likelihood` adds each row's marginal log-likelihood (chain, draw, row), which `az.loo`
        and `az.compare` need. `posterior_predictive` adds a replicated table for each draw.
        `prior` adds the groups `prior`, of 500 draws that are not aligned, and `prior_predictive`,
        of a table for as many of them as fit in 256 MiB. With any of these, weighted rows are
        repeated, since ArviZ knows no weights.
        """
        import arviz
        import xarray as xr

        groups: dict[str, Any] = self._netcdf_groups()
        if self._data is not None and (log_likelihood or posterior_predictive or prior):
            groups.pop("constant_data", None)
            groups |= self._data_groups(self._repeated_rows("to_arviz"))
        if log_likelihood:
            groups["log_likelihood"] = self._by_row(self._pointwise_log_likelihood(), ("row",))
        if posterior_predictive:
            groups["posterior_predictive"] = self._by_row(self._replicates(seed), ("row", "column"))
        if prior:
            groups |= self._prior_groups(seed)
        if int(arviz.__version__.partition(".")[0]) < 1:
            return arviz.InferenceData(**groups)
        return xr.DataTree.from_dict(groups)

    def _without_rows(self) -> Self:
        return replace(super()._without_rows(), _prior=None)

    def _netcdf_groups(self) -> dict[str, "xr.Dataset"]:
        groups = {"posterior": self.draws}
        if self._stats:
            groups["sample_stats"] = self._dataset(self._stats, {})
        return groups if self._data is None else groups | self._data_groups(self._data)

    def _data_groups(self, rows: Table) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        numbers = {"row": np.arange(len(rows))}
        cells = {"x": (("row", "column"), _read_only(rows.values))}
        columns = {"column": _coordinate(self._columns.index)}
        groups = {"observed_data": xr.Dataset(cells, numbers | columns)}
        if rows.weights is not None:
            counts = {"row_weight": ("row", _read_only(rows.weights))}
            groups["constant_data"] = xr.Dataset(counts, numbers)
        return groups

    def _prior_groups(self, seed: int) -> dict[str, "xr.Dataset"]:
        if self._prior is None:
            raise ValueError(
                "prior=True needs the model, and a loaded fit has its priors only in words. Fit "
                "again, or use model.prior_predictive_check."
            )
        prior, rng = self._prior(_PRIOR_DRAWS, seed), np.random.default_rng(seed)
        n, p = round(self.n_obs), len(self._columns)
        require_memory(3 * 8 * n * p, "A table from the prior", "Use model.prior_predictive_check.")
        count = int(np.clip(_PRIOR_CELLS // (n * p), 1, _PRIOR_DRAWS))
        tables = replicated_tables(prior, count, n, rng)[None]
        return {
            "prior": self._dataset(parameters_of(prior), self._dims),
            "prior_predictive": self._dataset({"x": tables}, {"x": ("row", "column")}),
        }

    def _repeated_rows(self, method: str) -> Table:
        rows = self._rows(method)
        if rows.weights is None:
            return rows
        n, way_out = round(rows.n_obs), "Use loo(), lt.compare or predictive_check()."
        require_memory(2 * 8 * n * len(rows.columns), f"Writing out all {n:,} rows", way_out)
        return as_repeated(rows, n, 0)

    def _dataset(self, arrays: Arrays, dims: dict[str, tuple[str, ...]]) -> "xr.Dataset":
        import xarray as xr

        dataset = xr.Dataset(
            {
                name: (("chain", "draw", *dims.get(name, ())), _read_only(values))
                for name, values in arrays.items()
                if values.size
            },
            attrs={"inference_library": "latentia", "inference_library_version": __version__},
        )
        coords = {name: np.arange(size) for name, size in dataset.sizes.items()}
        coords.update({k: _coordinate(v) for k, v in self._axes.items() if k in coords})
        return dataset.assign_coords(coords)

    def _by_row(self, values: np.ndarray, dims: tuple[str, ...]) -> "xr.Dataset":
        chains = len(next(iter(self._parameters.values())))
        return self._dataset({"x": values.reshape(chains, -1, *values.shape[1:])}, {"x": dims})

    def _pointwise_log_likelihood(self) -> np.ndarray:
        values = self._repeated_rows("The pointwise log-likelihood").values
        require_memory(
            2 * 8 * self._n_draws * len(values),
            f"The log-likelihood of {len(values):,} rows under {self._n_draws:,} draws",
            "Use loo() or lt.compare, which work a block of rows at a time.",
        )
        return self._in_blocks(lambda block: self._log_densities(self._draws, block).T, values).T

    def _replicates(self, seed: int) -> np.ndarray:
        shape = self._repeated_rows("posterior_predictive").values.shape
        require_memory(
            8 * self._n_draws * shape[0] * shape[1],
            f"A replicated table for each of {self._n_draws:,} draws",
            "Use sample(n) or predictive_check(), or fit with fewer draws.",
        )
        return replicated_tables(self, self._n_draws, shape[0], np.random.default_rng(seed))


def _read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


def _coordinate(labels: pd.Index) -> np.ndarray:
    """netCDF holds numbers, dates with no time zone, or text."""
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM":
        return labels.to_numpy()
    return np.array(list(map(str, labels)))
