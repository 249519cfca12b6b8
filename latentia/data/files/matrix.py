"""A published covariance or correlation matrix, as moments."""

from collections.abc import Iterator, Sequence
from os import PathLike

import numpy as np
import pandas as pd

from latentia.data.files.cells import Cell, is_starred, tidy
from latentia.data.files.decimals import decimal_mark
from latentia.data.files.formats import naming, open_file
from latentia.data.files.layout import filled_records
from latentia.data.files.numbers import Notation
from latentia.data.files.options import (
    Diagonal,
    Header,
    Lines,
    Mark,
    Missing,
    Names,
    Options,
    find_columns,
)
from latentia.data.files.printed import Entry, Printed, bare, find_matrix, is_dash
from latentia.data.files.source import Grid, Record, Request, Source
from latentia.data.moments import Moments
from latentia.errors import DataError, check_count, listing, warn

_LOWEST_RELIABILITY = 0.5


def read_matrix(
    path: str | PathLike[str],
    n_obs: int,
    *,
    columns: Names | None = None,
    diagonal: Diagonal | None = None,
    missing: Missing | None = None,
    separator: str | None = None,
    decimal: Mark | None = None,
    encoding: str | None = None,
    header: Header = "auto",
    skip: Lines | None = None,
    sheet: str | int | None = None,
) -> Moments:
    """Read a covariance or correlation matrix of `n_obs` rows, as journals and programs print it.

    Either triangle is enough. Standard deviations and means beside correlations turn them into
    covariances. `diagonal` says what bare numbers there are; the rest is as in `read_table`.
    """
    options = Options(
        columns=columns,
        diagonal=diagonal,
        missing=missing,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        skip=skip,
        sheet=sheet,
        matrix=True,
    )
    return matrix_moments(path, n_obs, options)


def matrix_moments(path: str | PathLike[str], n_obs: int, options: Options) -> Moments:
    check_count("n_obs", n_obs, 2)
    with naming(path):
        found = open_file(path, options)
        records = filled_records(found, options) if isinstance(found, Grid) else _records(found)
        printed = find_matrix(records, found.separator, options)
        if isinstance(found, Grid):
            printed.notes += found.remarks({entry.line for row in printed.square for entry in row})
        moments = _Reading(printed, found, options).moments(n_obs)
    for note in printed.notes:
        warn(note)
    return moments


def _records(source: Source) -> Iterator[Record]:
    """A file of typed columns as rows of cells, with its row labels first."""
    order = sorted(range(len(source.names)), key=lambda j: j not in source.labels)
    yield 0, [source.names[j] for j in order]
    for block in source.blocks(Request(order)):
        for place, *values in zip(block.places, *(block.columns[j] for j in order)):
            yield (
                place,
                ["" if pd.isna(x) else x if isinstance(x, float) else tidy(x) for x in values],
            )


class _Reading:
    """The numbers in the chosen part of a printed matrix."""

    def __init__(self, printed: Printed, found: Grid | Source, options: Options) -> None:
        self._printed, self._place, self._options = printed, found.place, options
        self._kept = find_columns(options.columns, printed.names) or range(len(printed.names))
        self._names = [printed.names[j] for j in self._kept]
        self._square = [[printed.square[i][j] for j in self._kept] for i in self._kept]
        everything = [*self._square, *printed.statistics.values()]
        cells = {"the matrix": [bare(entry.cell) for row in everything for entry in row]}
        mark, notes = decimal_mark(cells, found.separator, options)
        printed.notes += notes
        codes = options.missing_codes(printed.names)
        self._notations = [Notation(codes[j], decimal=mark) for j in self._kept]

    def moments(self, n_obs: int) -> Moments:
        matrix = np.array([self._read(row) for row in self._square])
        for i, j in np.argwhere(np.isinf(matrix))[:1]:
            line, cell = self._square[i][j]
            raise DataError(
                f"{self._place.capitalize()} {line}, column {self._names[j]!r} holds "
                f"{tidy(cell)[:60]!r}, which is not a number. Correct it; or, if it only fills "
                f"the place, pass {self._options.spell('missing', [tidy(cell)[:60]])}."
            )
        mean, sd, counts = (self._statistic(kind) for kind in ("mean", "sd", "n"))
        correlations, doubt = self._holds_correlations(matrix, sd)
        if correlations:
            np.fill_diagonal(matrix, 1)
            if sd is None:
                mean = None  # it is in other units
            elif (sd <= 0).any():
                raise DataError("A standard deviation beside the matrix is not positive.")
            else:
                with np.errstate(over="ignore"):
                    matrix *= np.outer(sd, sd)
        if counts is not None and not counts.min() <= n_obs <= counts.max():
            self._printed.notes.append(
                f"The file gives a sample size of {counts.min():.0f}, but {n_obs} is used."
            )
        self._printed.notes += filter(None, [doubt])
        try:
            return Moments.from_covariance(
                pd.DataFrame(matrix, columns=self._names), n_obs, mean=mean
            )
        except DataError as error:
            raise DataError(f"{error} {doubt}".strip()) from None

    def _read(self, entries: Sequence[Entry]) -> np.ndarray:
        cells: list[Cell] = ["" if is_dash(cell) else bare(cell) for _, cell in entries]
        if len({tuple(notation.codes) for notation in self._notations}) == 1:
            return self._notations[0].read(cells)
        return np.concatenate([x.read([cell]) for x, cell in zip(self._notations, cells)])

    def _statistic(self, kind: str) -> np.ndarray | None:
        if (entries := self._printed.statistics.get(kind)) is None:
            return None
        values = self._read([entries[j] for j in self._kept])
        if kind == "sd" and (gaps := np.flatnonzero(~np.isfinite(values))).size:
            self._printed.notes.append(
                f"There is no standard deviation for {listing(self._names[j] for j in gaps)}, so "
                "none is used."
            )
        if kind == "sd" and all("(" in str(entries[j].cell) for j in self._kept):
            values = np.abs(values)
        return values if np.isfinite(values).all() else None

    def _holds_correlations(self, matrix: np.ndarray, sd: np.ndarray | None) -> tuple[bool, str]:
        """Whether the diagonal stands for ones, and a note if that had to be assumed."""
        spell, said = self._options.spell, self._options.diagonal
        diagonal = matrix.diagonal()
        bracketed = np.array(["(" in str(bare(row[i].cell)) for i, row in enumerate(self._square)])
        marked = bracketed | np.isnan(diagonal)
        bounded = not (np.abs(matrix[~np.eye(len(matrix), dtype=bool)]) > 1).any()
        if said == "variances" or (said is None and not bounded):
            if marked.any():
                raise DataError(
                    "These are covariances, but the diagonal has no variance for "
                    f"{listing(np.array(self._names)[marked].tolist())}."
                )
            return False, ""
        if not bounded:
            raise DataError("Reliabilities go with correlations, but an entry lies beyond 1.")
        if said or (marked.any() and not (diagonal[~marked] > 1).any()) or np.allclose(diagonal, 1):
            return True, ""
        if marked.any() or (sd is not None and np.allclose(np.sqrt(np.abs(diagonal)), sd, 0.02)):
            return False, ""
        starred = any(is_starred(entry.cell) for row in self._square for entry in row)
        from_a_journal = starred or self._printed.numbered or sd is not None
        at_most_one = (diagonal <= 1).all()
        plausible = at_most_one and (diagonal >= _LOWEST_RELIABILITY).all()
        ones = bool(sd is not None or (from_a_journal and plausible))
        if not (from_a_journal or plausible):
            # Without names, a triangle does not show whether it includes the diagonal.
            if self._printed.named or not (at_most_one and np.isnan(matrix).any()):
                return False, ""
            return False, (
                "The triangle is read as covariances. If it is correlations without their "
                f"diagonal, add the ones; otherwise pass {spell('diagonal', 'variances')}."
            )
        read, other = ("reliabilities", "variances")[:: 1 if ones else -1]
        return ones, (
            f"The diagonal may hold variances, or reliabilities among correlations; it is read as "
            f"{read}. Pass {spell('diagonal', read)} to confirm that, or else "
            f"{spell('diagonal', other)}."
        )
