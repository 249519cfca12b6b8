"""Decide from the start of a file what each column is: numbers, labels or nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentia.data.files import cells, suspects
from latentia.data.files.numbers import Notation, decimal_mark, infer_notation
from latentia.data.files.options import Options, find_columns
from latentia.data.files.source import Column, Plain, Source
from latentia.data.table import Columns, is_numeric
from latentia.errors import DataError, listing

_ENOUGH_CELLS = 20
_MOST_DISTINCT_CELLS = 1000
_MOST_LABELS = 3


@dataclass(frozen=True)
class Plan:
    names: list[str]  # of every column in the file
    numbers: dict[int, Notation]  # by position, in the order of the result
    labels: list[int]
    notes: list[str]

    @property
    def plain(self) -> Plain:
        positions = [j for j, notation in self.numbers.items() if not notation.unit]
        return Plain(positions, next(iter(self.numbers.values())).decimal)


def survey(source: Source, options: Options) -> Plan:
    names = [name or f"V{j + 1}" for j, name in enumerate(source.names)]
    codes = options.missing_codes(names)
    chosen = None if options.columns is None else find_columns(options.columns, names)
    asked = None if options.row_labels is None else find_columns(options.row_labels, names)
    if both := [names[j] for j in chosen or [] if j in (asked or [])]:
        raise DataError(f"Column {listing(both)} cannot be both fitted and a row label.")

    fixed = set(source.labels if asked is None else asked)
    candidates = chosen or [j for j in range(len(names)) if j not in fixed]
    samples = _samples(source, candidates, codes)
    kinds = {j: _kind(sample, codes[j]) for j, sample in samples.items()}
    numeric = chosen or [j for j in candidates if kinds[j] == "numbers"]
    written = {j: samples[j] for j in numeric if not isinstance(samples[j], pd.Series)}
    decimal, notes = decimal_mark(
        {names[j]: written[j] for j in written}, source.separator, options
    )

    def notation(j: int) -> Notation:
        if j not in written:
            return Notation(codes[j], decimal)
        return infer_notation(written[j], codes[j], decimal)

    notations = {j: notation(j) for j in kinds if j in written or kinds[j] == "numbers"}
    values = {j: notations[j].read(samples[j]) for j in notations}
    identifiers = [
        j
        for j in values
        if j not in (chosen or [])
        and j not in fixed
        and suspects.is_identifier(source.names[j], values[j], first=j == 0)
    ]
    numeric = [j for j in numeric if j not in identifiers]
    text = [j for j in kinds if kinds[j] == "text" and j not in fixed and j not in (chosen or [])]
    labels = asked
    if labels is None:
        labels = sorted([*fixed, *identifiers, *text][: max(_MOST_LABELS, len(fixed))])
    labels = [j for j in labels if j not in (chosen or [])]

    if empty := [names[j] for j in numeric if kinds[j] == "empty"]:
        raise DataError(f"No value is observed in column {listing(empty)}. Leave it out.")
    if not numeric:
        hint = f" If cells run together, give the separator: {options.spell('separator', ';')}"
        raise DataError(
            f"There is no column of numbers to fit among {listing(names)}."
            + (hint if source.separator else "")
        )
    Columns.from_labels(names[j] for j in numeric)

    if chosen is None:
        blank = [j for j in candidates if kinds[j] == "empty" and source.names[j]]
        for group, reason in [
            ([] if options.matrix and labels == text == [0] else text, "holds text or dates"),
            (identifiers, "looks like a row number or an identifier"),
            (blank, "is empty"),
        ]:
            notes += _left_out([names[j] for j in group], reason, [names[j] for j in labels])
        if unnamed := [names[j] for j in numeric if not source.names[j]]:
            notes.append(f"A column of numbers has no name, and is fitted as {listing(unnamed)}.")
        notes += suspects.row_number_notes({names[j]: values[j] for j in numeric}, options)
    notes += suspects.missing_code_notes(
        {names[j]: values[j] for j in numeric if j in values}, options
    )
    fitted = {j: notations.get(j) or notation(j) for j in numeric}
    return Plan(names, fitted, labels, [*source.notes, *notes])


def _samples(source: Source, needed: Sequence[int], codes: list[list[Any]]) -> dict[int, Column]:
    """The first block, and from later blocks the cells of columns that have shown too few."""
    samples: dict[int, Column] = {}
    for block in source.blocks(range(len(source.names)), Plain()):
        if not len(block.places):
            continue
        if not samples:
            samples = dict(block.columns)
        else:
            for j in needed:
                seen, more = (_observed(part, codes[j]) for part in (samples[j], block.columns[j]))
                if not len(seen):
                    samples[j] = more
                elif isinstance(seen, pd.Series):
                    samples[j] = pd.concat([seen, pd.Series(more)])
                else:
                    samples[j] = [*seen, *more]
        needed = [j for j in needed if not _shows_enough(samples[j], codes[j])]
        if not needed:
            break
    if not samples:
        raise DataError("The table has no rows.")
    return samples


def _observed(column: Column, codes: list[Any]) -> Column:
    if isinstance(column, pd.Series):
        return column.dropna()
    gaps = set(filter(Notation(codes).is_gap, set(column)))
    return [cell for cell in column if cell not in gaps]


def _shows_enough(column: Column, codes: list[Any]) -> bool:
    parts = (column[: 2 * _ENOUGH_CELLS], column)
    if not (codes or isinstance(column, pd.Series)):
        values = cells.plain_numbers(column[: 2 * _ENOUGH_CELLS], ".")
        if values is not None and np.isfinite(values).sum() >= _ENOUGH_CELLS:
            return True
    return any(len(_observed(part, codes)) >= _ENOUGH_CELLS for part in parts)


def _kind(column: Column, codes: list[Any]) -> str:
    """ "numbers" takes in a column with stray words, so that it is refused and not dropped."""
    if isinstance(column, pd.Series):
        return "empty" if column.isna().all() else "numbers" if is_numeric(column) else "text"
    if (values := cells.plain_numbers(column, ".")) is not None and not codes:
        return "empty" if np.isnan(values).all() else "numbers"
    counts = Counter(_observed(column, codes)).most_common(_MOST_DISTINCT_CELLS)
    if not counts:
        return "empty"
    numbers = [count for cell, count in counts if cells.any_number(cell)]
    by_cells = 2 * sum(numbers) >= sum(count for _, count in counts)
    return "numbers" if by_cells or 2 * len(numbers) >= len(counts) else "text"


def _left_out(names: list[str], reason: str, labels: list[str]) -> list[str]:
    fates = {
        "labels the rows and is not fitted": [name for name in names if name in labels],
        "is left out": [name for name in names if name not in labels],
    }
    return [
        f"Column {listing(group, 50)} {reason}, so it {fate}."
        for fate, group in fates.items()
        if group
    ]
