"""A posterior as xarray groups: for ArviZ, and for other programs to read in a saved file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from latentia.data.table import Table
from latentia.data.weights import as_repeated
from latentia.inference.log_priors import LogPriors
from latentia.results.extensible import Extensible
from latentia.results.model_fit import (
    Arrays,
    ModelFit,
    parameters_of,
    replicated_tables,
)
from latentia.results.storage import NOT_SAVED
from latentia.runtime import require_memory, shows_progress, slices
from latentia.version import __version__

if TYPE_CHECKING:
    import xarray as xr

_PRIOR_DRAWS, _PRIOR_CELLS = 500, 2**25
_NUMBERS_AT_ONCE = 2**20
# From 1.0 on, ArviZ's forest plots fail on a dimension "column", and its summaries on "variable".
_RESERVED = {
    first + name: f"{first}feature" for first in ("", "other_") for name in ("column", "variable")
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Exportable(Extensible):
    """The part of `Posterior` that labels its draws."""

    # From a number of draws and a seed, to a fit that holds so many draws from the prior.
    _prior: Callable[[int, int], ModelFit] | None = field(default=None, metadata=NOT_SAVED)
    _log_priors: LogPriors | None = field(default=None, metadata=NOT_SAVED)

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
        log_prior: bool = False,
        seed: int = 0,
        progress: bool = True,
    ) -> Any:
        """The object that the installed ArviZ takes: a DataTree, or before 1.0 an InferenceData.

        `posterior` holds `draws` and any "standardized_loadings". `observed_data` holds the table
        "x", with its rows' labels; a label that repeats gains "#1", "#2" and so on. With any of
        the first three options, weighted rows are repeated, since ArviZ knows no weights. From 1.0
        on ArviZ keeps "column" and "variable" for itself, so there those dimensions are "feature".

        With both of the first two, the groups suit `az.loo_pit`. "x" then has only the cells that
        the likelihood scores: (row, column), or with gaps (cell,). The rows' log-likelihood is
        named "x_row", and a coordinate "x" repeats it for each of a row's cells.

        Args:
            log_likelihood: add each row's marginal log-likelihood "x" (chain, draw, row), which
                `az.loo` and `az.compare` need.
            posterior_predictive: add a replicated table "x" for each draw.
            prior: add the groups `prior`, of 500 draws that are not aligned, and
                `prior_predictive`, of a table for as many of them as fit in 256 MiB.
            log_prior: add each prior's log density (chain, draw), up to a constant, for
                power-scaling. It is the density of what the prior is stated on, such as an item's
                slope, with any learned scale integrated out.
            seed: of the replicates and the prior's draws.
            progress: show a bar if it takes long.
        """
        import arviz
        import xarray as xr

        groups: dict[str, Any] = self._netcdf_groups()
        groups["posterior"] = self._with_standardized(groups["posterior"], self._parameters)
        if log_prior:
            groups["log_prior"] = self._dataset(self._log_prior_terms(), {})
        rows = self._data
        if rows is not None and (log_likelihood or posterior_predictive or prior):
            groups.pop("constant_data", None)
            groups |= self._data_groups(rows := self._repeated_rows("to_arviz"))
        if log_likelihood:
            groups["log_likelihood"] = self._by_row(self._pointwise_log_likelihood(), ("row",))
        if posterior_predictive:
            groups["posterior_predictive"] = self._by_row(self._replicates(seed), ("row", "column"))
        if prior:
            groups |= self._prior_groups(seed)
        if rows is not None:
            labels = _distinct(rows.index)
            by_row = (name for name, group in groups.items() if "row" in group.dims)
            groups |= {name: groups[name].assign_coords(row=labels) for name in by_row}
        if log_likelihood and posterior_predictive:
            groups |= _by_cell(groups, self._training().n_modelled)
        if int(arviz.__version__.partition(".")[0]) < 1:
            return arviz.InferenceData(**groups)
        for name, group in groups.items():
            groups[name] = group.rename({k: v for k, v in _RESERVED.items() if k in group.dims})
        return xr.DataTree.from_dict(groups)

    def _without_rows(self) -> Self:
        return replace(super()._without_rows(), _prior=None, _log_priors=None)

    def _standardized_loadings(self, arrays: Arrays) -> Arrays:
        """Of `arrays` (chain, draw, ...), by their name; nothing if the model has no loadings."""
        return {}

    def _with_standardized(self, group: "xr.Dataset", arrays: Arrays) -> "xr.Dataset":
        if "loadings" in arrays:
            require_memory(2 * arrays["loadings"].nbytes, "Standardising the draws", "Use draws.")
        found = self._standardized_loadings(arrays)
        return group.assign({name: (group["loadings"].dims, x) for name, x in found.items()})

    def _log_prior_terms(self) -> Arrays:
        if self.sampler == "own":
            raise ValueError(
                "log_prior=True needs the run's own priors, which from_draws cannot see. Take them "
                "from your NumPyro model, or use fit_mcmc."
            )
        if self._log_priors is None:
            raise ValueError(
                "log_prior=True needs the model, and a loaded fit does not hold it. Fit again, or "
                "export extend(1), which makes it anew."
            )
        size = sum(values[0].size for values in self._draws.values())
        parts = [
            self._log_priors({name: values[None] for name, values in self._draw(some).items()})
            for some in slices(self._n_draws, _NUMBERS_AT_ONCE // size)
        ]
        lead = next(iter(self._parameters.values())).shape[:2]
        return {name: np.concatenate([x[name] for x in parts]).reshape(lead) for name in parts[0]}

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
        # A series keeps its empty periods, which `n_obs` does not count.
        n = round(self.n_obs if self._data is None else self._rows("prior=True").n_obs)
        p = len(self._columns)
        require_memory(3 * 8 * n * p, "A table from the prior", "Use model.prior_predictive_check.")
        count = int(np.clip(_PRIOR_CELLS // (n * p), 1, _PRIOR_DRAWS))
        tables = replicated_tables(prior, count, n, rng)[None]
        drawn = parameters_of(prior)
        return {
            "prior": self._with_standardized(self._dataset(drawn, self._dims), drawn),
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


def _by_cell(groups: dict[str, "xr.Dataset"], p: int) -> dict[str, "xr.Dataset"]:
    """The groups of tables, with only the observed cells of the first `p` columns.

    ArviZ's LOO takes the one variable of `log_likelihood`, and needs a value for each row. Its
    LOO-PIT asks that group for the table's name, and needs a value for each cell. A coordinate
    answers to a name and is no variable, so one export serves both.
    """
    import xarray as xr

    whole, likelihood = groups["observed_data"], groups["log_likelihood"]["x"]
    names = groups.keys() & {"observed_data", "posterior_predictive", "prior_predictive"}
    found = {name: groups[name].isel(column=slice(p)) for name in names}
    seen = found["observed_data"]["x"].notnull()
    if seen.all():
        repeated = likelihood.expand_dims(column=seen["column"].to_numpy(), axis=-1)
    else:
        # ArviZ would give a gap the PIT 0.
        rows, columns = (xr.DataArray(own, dims="cell") for own in seen.to_numpy().nonzero())
        apart = {"row": "cell_row", "column": "cell_column"}
        for name, group in found.items():
            cells = group.isel(row=rows, column=columns).rename(apart)
            found[name] = cells.assign_coords(cell=np.arange(len(rows)))
        repeated = likelihood.isel(row=rows).drop_vars("row")
        repeated = repeated.assign_coords(cell=np.arange(len(rows)))
    found["log_likelihood"] = groups["log_likelihood"].rename(x="x_row").assign_coords(x=repeated)
    if p < whole.sizes["column"]:
        found["constant_data"] = whole.isel(column=slice(p, None)).rename(x="given")
    return found


def _distinct(labels: pd.Index) -> np.ndarray:
    """As a coordinate. ArviZ cannot select or align by a label that repeats."""
    own = pd.Series(_coordinate(labels))
    if own.is_unique:
        return _coordinate(labels)
    own = own.map(str)
    numbered = own + " #" + (own.groupby(own).cumcount() + 1).map(str)
    return _distinct(pd.Index(numbered.where(own.duplicated(keep=False), own)))


def _read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


def _coordinate(labels: pd.Index) -> np.ndarray:
    """netCDF holds numbers, dates with no time zone, or text."""
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM":
        return labels.to_numpy()
    return np.array(list(map(str, labels)))
