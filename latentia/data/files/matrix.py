"""A published covariance or correlation matrix, as moments."""

from collections.abc import Iterator
from itertools import chain, compress
from os import PathLike

import numpy as np
import pandas as pd

from latentia.data.files.cells import is_starred, tidy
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
from latentia.data.files.printed import Printed, bare, find_matrix, is_bracketed, is_dash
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
    covariances.

    Args:
        path: the file.
        n_obs: the number of rows behind the matrix (p, p).
        columns, missing, separator, decimal, encoding, header, skip, sheet: as for `read_table`.
        diagonal: what bare numbers on the diagonal are.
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
            printed.notes.extend(found.remarks({x.line for row in printed.square for x in row}))
        moments = _moments(printed, n_obs, found, options)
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


def _moments(printed: Printed, n_obs: int, found: Grid | Source, options: Options) -> Moments:
    kept, notes = (
        find_columns(options.columns, printed.names) or range(len(printed.names)),
        printed.notes,
    )
    names = [printed.names[j] for j in kept]
    # The square, and below it a row for each statistic.
    rows = [*(printed.square[i] for i in kept), *printed.statistics.values()]
    columns = [["" if is_dash(row[j].cell) else bare(row[j].cell) for row in rows] for j in kept]
    mark, doubts = decimal_mark({"the matrix": list(chain(*columns))}, found.separator, options)
    codes, p = options.missing_codes(printed.names), len(kept)
    values = np.transpose([Notation(codes[j], decimal=mark).read(x) for j, x in zip(kept, columns)])
    matrix, beside = values[:p], dict(zip(printed.statistics, values[p:]))
    for i, j in np.argwhere(np.isinf(matrix))[:1]:
        line, cell = rows[i][kept[j]]
        raise DataError(
            f"{found.place.capitalize()} {line}, column {names[j]!r} holds {tidy(cell)[:60]!r}, "
            "which is not a number. Correct it; or, if it only fills the place, pass "
            f"{options.spell('missing', [str(bare(cell))[:60]])}."
        )
    if gaps := [name for name, x in zip(names, beside.get("sd", [])) if not np.isfinite(x)]:
        notes.append(f"There is no standard deviation for {listing(gaps)}, so none is used.")
    whole = {kind: own for kind, own in beside.items() if np.isfinite(own).all()}
    mean, sd, counts = whole.get("mean"), whole.get("sd"), whole.get("n")
    if sd is not None and all(is_bracketed(printed.statistics["sd"][j].cell) for j in kept):
        sd = np.abs(sd)
    if counts is not None and not counts.min() <= n_obs <= counts.max():
        notes.append(f"The file gives a sample size of {counts.min():.0f}, but {n_obs} is used.")

    marked = np.isnan(matrix.diagonal()) | [is_bracketed(printed.square[j][j].cell) for j in kept]
    starred = any(is_starred(entry.cell) for row in rows[:p] for entry in row)
    ones, doubt = _holds_correlations(matrix, marked, sd, printed, starred, options)
    if not ones and marked.any():
        raise DataError(
            "These are covariances, but the diagonal has no variance for "
            f"{listing(compress(names, marked))}."
        )
    if ones:
        np.fill_diagonal(matrix, 1)
        if sd is None:
            mean = None  # it is in other units
        elif (sd <= 0).any():
            raise DataError("A standard deviation beside the matrix is not positive.")
        else:
            with np.errstate(over="ignore"):
                matrix *= np.outer(sd, sd)
    notes += filter(None, [*doubts, doubt])
    try:
        return Moments.from_covariance(pd.DataFrame(matrix, columns=names), n_obs, mean=mean)
    except DataError as error:
        raise DataError(f"{error} {doubt}".strip()) from None


def _holds_correlations(
    matrix: np.ndarray,
    marked: np.ndarray,
    sd: np.ndarray | None,
    printed: Printed,
    starred: bool,
    options: Options,
) -> tuple[bool, str]:
    """Whether the diagonal stands for ones, and a note if that had to be assumed.

    It is `marked` where it has a dash, a blank or brackets.
    """
    spell, said, diagonal = options.spell, options.diagonal, matrix.diagonal()
    bounded = not (np.abs(matrix[~np.eye(len(matrix), dtype=bool)]) > 1).any()
    if said == "reliabilities" and not bounded:
        raise DataError("Reliabilities go with correlations, but an entry lies beyond 1.")
    at_most_one = (diagonal[~marked] <= 1).all()
    if said or not bounded:
        return said == "reliabilities", ""
    if marked.any() or np.allclose(diagonal, 1):
        return bool(at_most_one or not marked.any()), ""
    if sd is not None and np.allclose(np.sqrt(np.abs(diagonal)), sd, 0.02):
        return False, ""
    from_a_journal = starred or printed.numbered or sd is not None
    plausible = at_most_one and (diagonal >= _LOWEST_RELIABILITY).all()
    if from_a_journal or plausible:
        ones = bool(sd is not None or (from_a_journal and plausible))
        read, other = ("reliabilities", "variances")[:: 1 if ones else -1]
        return ones, (
            f"The diagonal may hold variances, or reliabilities among correlations; it is read as "
            f"{read}. Pass {spell('diagonal', read)} to confirm that, or else "
            f"{spell('diagonal', other)}."
        )
    # Without names, a triangle does not show whether it includes the diagonal.
    in_doubt = not printed.named and at_most_one and np.isnan(matrix).any()
    return False, (
        "The triangle is read as covariances. If it is correlations without their diagonal, add "
        f"the ones; otherwise pass {spell('diagonal', 'variances')}."
    ) * bool(in_doubt)
