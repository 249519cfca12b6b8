"""What every result has: findings, a readable repr, a file and a report."""

from dataclasses import dataclass, field
from html import escape
from os import PathLike
from typing import Any, ClassVar

import pandas as pd

from latentia.checks.findings import Checked, Finding, texts
from latentia.results import storage

_MOST_ROWS_SHOWN = 60


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Checked):
    """Subclasses are frozen dataclasses of plain values, marked with `storage.stored`."""

    findings: list[Finding] = field(default_factory=list)

    # The public attributes that `--json` prints.
    _exported: ClassVar[tuple[str, ...]] = ()

    def summary(self) -> pd.DataFrame:
        """The estimates as one table."""
        raise NotImplementedError

    def save(self, path: str | PathLike[str]) -> None:
        """Write this result as netCDF, for `lt.load`. A failed write leaves an old file whole."""
        storage.save(self, path, self._netcdf_groups())

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML page: data, model, estimates, diagnostics and plots."""
        from latentia.report import write_report

        write_report(self, path)

    def _title(self) -> str:
        """One line: the model, the engine and the size of the data."""
        raise NotImplementedError

    def _facts(self) -> list[str]:
        """Short lines shown under the tables: likelihood, convergence, how the fit ran."""
        return []

    def _tables(self) -> dict[str, pd.DataFrame]:
        """The tables that the repr, the command line and the report show, by caption."""
        return {"Estimates": self.summary()}

    def _netcdf_groups(self) -> dict[str, Any]:
        """xarray Datasets, by group name, for other programs to read in a saved file."""
        return {}

    def _json(self) -> dict[str, Any]:
        """Values for `--json`, still as pandas and NumPy objects."""
        return {name: getattr(self, name) for name in (*self._exported, "warnings")}

    def _lines(self) -> list[str]:
        return [*self._facts(), *(f"Note: {text}" for text in texts(self.findings, "note"))]

    def _text(self, most_rows: int | None = None) -> str:
        parts = [self._title()]
        for caption, table in self._tables().items():
            body = table.to_string(float_format=format_number, max_rows=most_rows, na_rep="")
            parts.append(f"{caption}\n{body}")
        return "\n\n".join(filter(None, [*parts, "\n".join(self._lines())]))

    def __repr__(self) -> str:
        return self._text(_MOST_ROWS_SHOWN) + "".join(f"\nWarning: {w}" for w in self.warnings)

    def _repr_html_(self) -> str:
        parts = [f"<p><strong>{escape(self._title())}</strong></p>"]
        for caption, table in self._tables().items():
            body = table.to_html(float_format=format_number, max_rows=_MOST_ROWS_SHOWN, na_rep="")
            parts.append(f"<p>{escape(caption)}</p>{body}")
        lines = [*self._lines(), *(f"Warning: {message}" for message in self.warnings)]
        parts.append(f"<p>{'<br>'.join(map(escape, lines))}</p>")
        # The classes keep a notebook from reading a dollar sign in a name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def format_number(value: float) -> str:
    """Three decimals, except where that would hide a small number or sprawl a large one."""
    return f"{value:.3f}" if value == 0 or 1e-4 <= abs(value) < 1e7 else f"{value:.2e}"
