"""What every result has: findings, a readable repr, a file and a report."""

from dataclasses import dataclass, field, replace
from html import escape
from os import PathLike
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from latentia.checks.findings import Checked, Finding, without_rows
from latentia.results import storage
from latentia.views import State, Tables, Training, View

if TYPE_CHECKING:
    import xarray as xr


class _Footnoted(pd.DataFrame):
    """Prints `attrs["scales"]` beneath. Whatever is derived from it is a plain frame."""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.attrs.get('scales', '')}"

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and f"{table}<p>{escape(self.attrs.get('scales', ''))}</p>"


def with_scales(table: pd.DataFrame, scales: str) -> pd.DataFrame:
    """A summary that says which of its numbers are in the data's units."""
    table = _Footnoted(table)
    table.attrs["scales"] = scales
    return table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Checked):
    """Subclasses are frozen dataclasses of plain values, marked with `storage.stored`."""

    findings: list[Finding] = field(default_factory=list)

    # The public attributes that `--json` prints.
    _exported: ClassVar[tuple[str, ...]] = ()

    def summary(self) -> pd.DataFrame:
        """The estimates as one table."""
        raise NotImplementedError

    def save(self, path: str | PathLike[str], *, rows: bool = True) -> None:
        """Write this result as netCDF, for `lt.load`. A failed write leaves an old file whole.

        With `rows=False` the file holds no training row and no row's label, so it can be shared.
        """
        if not isinstance(rows, bool | np.bool_):
            raise ValueError(f"rows must be True or False, not {rows!r}.")
        kept = self if rows else self._without_rows()
        storage.save(kept, path, kept._netcdf_groups())

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML page: data, model, estimates, diagnostics and plots."""
        from latentia.report import write_report

        write_report(self, path)

    def _without_rows(self) -> Self:
        """A subclass also drops the fields that hold rows, or a value for each."""
        return replace(self, findings=list(map(without_rows, self.findings)))

    def _title(self) -> str:
        """One line: the model, the engine and the size of the data."""
        raise NotImplementedError

    def _facts(self) -> list[str]:
        """Short lines shown under the tables: likelihood, convergence, how the fit ran."""
        return []

    def _tables(self) -> Tables:
        """The tables that the repr, the command line and the report show, by caption."""
        return {"Estimates": self.summary()}

    def _netcdf_groups(self) -> dict[str, "xr.Dataset"]:
        """xarray Datasets, by group name, for other programs to read in a saved file."""
        return {}

    def _json(self) -> dict[str, object]:
        """Values for `--json`, still as pandas and NumPy objects."""
        return {name: getattr(self, name) for name in (*self._exported, "warnings")}

    def _about(self) -> list[str]:
        """The model in words, for the report."""
        raise NotImplementedError

    def _training(self) -> Training:
        raise NotImplementedError

    def __view__(self) -> View:
        """A subclass adds the parts that it has, with `dataclasses.replace`."""
        data = self._training()
        state: State = "exact" if data.n_obs else "given"
        if getattr(self, "degenerate", False):
            state = "degenerate"
        elif (converged := getattr(self, "converged", None)) is not None:
            state = "converged" if converged else "not converged"
        return View(
            title=self._title(),
            about=" ".join(self._about()),
            state=state,
            findings=self.findings,
            data=data,
            facts=self._facts,
            tables=self._tables,
            values=self._json,
        )

    def __repr__(self) -> str:
        return repr(self.__view__())

    def _repr_html_(self) -> str:
        return self.__view__().html()


Kind = TypeVar("Kind", bound=Result)


def without_its_rows(result: Kind) -> Kind:
    """For a result that holds others."""
    return result._without_rows()
