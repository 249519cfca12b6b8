"""What every result has: findings, a readable repr, a file and a report."""

from dataclasses import dataclass, field, replace
from html import escape
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd

from latentia.checks.findings import Checked, Finding, by_label, by_number
from latentia.data.table import Data, Label, Table
from latentia.data.weights import Weights
from latentia.errors import DataError
from latentia.results import storage
from latentia.runtime import shows_progress
from latentia.views import State, Tables, Training, View

if TYPE_CHECKING:
    import xarray as xr


class _Footnoted(pd.DataFrame):
    """Prints `attrs["scales"]` beneath. Whatever is derived from it is a plain frame."""

    @shows_progress("Printing")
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

    @shows_progress("Saving")
    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write this result as netCDF, for `lt.load`. A failed write leaves an old file whole.

        Args:
            path: the file to write.
            rows: keep the training rows and their labels too. By default the file holds neither.
        """
        kept = self if _checked_switch("rows", rows) else self._without_rows()
        storage.save(kept, path, kept._netcdf_groups())

    @shows_progress("Report")
    def report(
        self, path: str | PathLike[str], *, row_labels: bool = False, progress: bool = True
    ) -> None:
        """Write one self-contained HTML page: data, model, estimates, diagnostics and plots.

        Args:
            path: the file to write.
            row_labels: point to a row by its label. By default it is by its position, counted from
                0.
            progress: show a bar if it takes long.
        """
        from latentia.report import write_report

        write_report(self if _checked_switch("row_labels", row_labels) else self._numbered(), path)

    def _row_numbers(self) -> pd.Series | None:
        """Each row's position in the table that was fitted, under its label."""
        rows = self._training().rows
        return None if rows is None else pd.Series(rows.numbers, rows.index)

    def _numbered(self) -> Self:
        """With rows' positions for their labels. A subclass also relabels its own fields."""
        return replace(self, findings=by_number(self.findings, self._row_numbers()))

    def _labelled_again(self) -> Self:
        """With the findings naming rows by their labels, once the rows are back."""
        numbers = self._row_numbers()
        return self if numbers is None else replace(self, findings=by_label(self.findings, numbers))

    def _without_rows(self) -> Self:
        """A subclass also drops the fields that hold rows, or a value for each."""
        return Result._numbered(self)

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        """The inverse of `_without_rows`. It refuses any `data` but those that were fitted."""
        raise DataError(
            "This result takes no rows back: it never kept them, or cannot be saved without them, "
            "or was saved by a release that kept nothing to know them by. Load it without rows=."
        )

    def _with_scaling(self, scaling: dict[Label, tuple[float, float]]) -> Self:
        """For a result with `_columns`, which is any that takes new rows."""
        changed: dict[str, Any] = {"_columns": replace(vars(self)["_columns"], scaling=scaling)}
        return replace(self, **changed)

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
    """As `save` writes it by default. One that cannot predict without its rows refuses."""
    return result._without_rows()


def with_its_rows(result: Kind, data: Data, weights: Weights | None) -> Kind:
    """As it was before `without_its_rows`, if `data` and `weights` are those that were fitted."""
    return result._with_rows(data, weights)._labelled_again()


def with_scaling(result: Kind, scaling: dict[Label, tuple[float, float]]) -> Kind:
    """A fit to columns scaled by these means and sds, made to take rows in their own units."""
    return result._with_scaling(scaling)


def with_row_numbers(result: Kind) -> Kind:
    """With whatever rows it holds, but none of their labels."""
    return result._numbered()


def numbered(rows: Table | None) -> Table | None:
    """With each row's position as its label."""
    return None if rows is None else replace(rows, index=rows.numbers)


def _checked_switch(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)
