"""Decide from the start of a file what each column is: numbers, labels or nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from latentia.data.files import cells, suspects
from latentia.data.files.decimals import find_decimals
from latentia.data.files.numbers import Notation, are_labelled
from latentia.data.files.options import Options, find_columns, find_predictors
from latentia.data.files.source import Column, Request, Source
from latentia.data.table import is_numeric
from latentia.errors import DataError, listing

_ENOUGH_CELLS = 20
_MOST_DISTINCT_CELLS = 1000
_MOST_LABELS = 3
_MOST_ANSWERS = 12


@dataclass(frozen=True)
class Plan:
    names: list[str]  # of every column in the file
    numbers: dict[int, Notation]  # by position, in the order of the result
    labels: list[int]
    notes: list[str]
    group: list[int]  # the positions of any groups, clusters and predictors in words

    @property
    def request(self) -> Request:
        plain = [j for j, notation in self.numbers.items() if notation.is_plain]
        decimal = next(iter(self.numbers.values())).decimal
        return Request([*self.numbers, *dict.fromkeys(self.labels + self.group)], plain, decimal)


def survey(source: Source, options: Options) -> Plan:
    names = [name or f"V{j + 1}" for j, name in enumerate(source.names)]
    given = list(map(Notation, options.missing_codes(names), options.scales(names)))
    chosen, asked = find_columns(options.columns, names), find_columns(options.row_labels, names)
    predictors = find_predictors(options.predictors, names)
    if both := [names[j] for j in (*chosen, *predictors) if j in asked]:
        raise DataError(f"Column {listing(both)} cannot be both fitted and a row label.")
    group = find_columns(options.group, names)
    if len(group) > 1 or set(group) & {*chosen, *predictors}:
        raise DataError(f"The groups, {options.group!r}, must be one column that is not fitted.")
    cluster = find_columns(options.cluster, names)
    if len(cluster) > 1 or set(cluster) & {*chosen, *predictors, *group}:
        raise DataError(
            f"The clusters, {options.cluster!r}, must be one column that is neither fitted nor "
            "the groups."
        )

    fixed = set(source.labels if options.row_labels is None else asked)
    candidates = chosen or [j for j in range(len(names)) if j not in {*fixed, *cluster}]
    candidates = list(dict.fromkeys([*candidates, *predictors]))
    samples = _samples(source, candidates, given)
    # Most columns are bare numbers with a decimal point, and those are converted only once.
    bare = {j: x for j in samples if (x := _bare(samples[j], given[j])) is not None}
    kinds = {j: "numbers" if j in bare else _kind(samples[j], given[j]) for j in samples}
    worded = [j for j in predictors if kinds[j] == "text"]
    chosen = [j for j in candidates if j not in worded] if chosen else []
    numeric = chosen or [j for j in candidates if kinds[j] == "numbers"]
    written = {j: samples[j] for j in numeric if not isinstance(samples[j], pd.Series)}
    decimal, lists, notes = find_decimals(written, names, source.separator, options)

    usable = {*chosen, *(j for j in kinds if kinds[j] == "numbers")}
    shown = {j: bare[j] if j in bare and decimal == "." else samples[j] for j in sorted(usable)}
    notations = {j: given[j].fitted_to(shown[j], decimal) for j in shown}
    values = {j: notations[j].read(shown[j]) for j in shown}
    free = set(kinds).difference(fixed, chosen, predictors)
    identifiers = [
        j
        for j in values
        if j in free and suspects.is_identifier(source.names[j], values[j], first=j == 0)
    ]
    text = [j for j in kinds if j in free and kinds[j] == "text"]
    lists = [j for j in lists if j in free]
    unfitted = {*identifiers, *lists}
    numeric = [j for j in numeric if j not in unfitted]
    labels, words = asked, {j: _few_words(samples[j]) for j in text}
    if options.row_labels is None:
        answers = _shared(words.values(), _MOST_LABELS + 1)
        others = [j for j in text if len(words[j] & answers) < 2]
        labels = sorted([*fixed, *identifiers, *others][: max(_MOST_LABELS, len(fixed))])
    labels = [j for j in labels if j not in chosen]

    in_words = _words_advice(_shared(words.values(), 2 if numeric else 1), options)
    if empty := [names[j] for j in numeric if kinds[j] == "empty"]:
        raise _refusal(f"No value is observed in column {listing(empty)}. Leave it out.", source)
    if not numeric:
        hint = f" If cells run together, give the separator: {options.spell('separator', ';')}"
        hint = in_words or (hint if source.separator else "")
        raise _refusal(
            f"There is no column of numbers to fit among {listing(names)}.{hint}", source
        )
    top = source.top or 1
    two_lines = (
        f" If the names take two {source.place}s, pass {options.spell('header', [top, top + 1])}."
    )
    two_lines = two_lines if source.top and len(options.header_lines) < 2 else ""
    if repeated := [name for name, n in Counter(names[j] for j in numeric).items() if n > 1]:
        raise DataError(
            f"Column names must be unique; rename the repeated {listing(repeated)}.{two_lines}"
        )

    if not chosen:
        blank = [j for j in candidates if kinds[j] == "empty" and source.names[j]]
        for places, reason, advice in [
            (text, "holds text or dates", in_words),
            (identifiers, "looks like a row number or an identifier", ""),
            (lists, "holds lists such as '1,3'", ""),
            (blank, "is empty", ""),
        ]:
            found = _left_out([names[j] for j in places], reason, [names[j] for j in labels])
            notes += found[:-1] + [note + advice for note in found[-1:]]
        if unnamed := [names[j] for j in numeric if not source.names[j]]:
            notes.append(
                f"A column of numbers has no name, and is fitted as {listing(unnamed)}."
                + (two_lines if len(unnamed) > 1 else "")
            )
        notes += suspects.row_number_notes({names[j]: values[j] for j in numeric}, options)
    for j, notation in enumerate(given):
        if notation.scale.named and j not in numeric and not chosen:
            raise DataError(f"Column {names[j]!r} has levels, but it is not fitted.")
    return Plan(names, {j: notations[j] for j in numeric}, labels, notes, group + cluster + worded)


def _refusal(message: str, source: Source) -> DataError:
    """What the format noticed, such as formulas without values, may be the cause."""
    return DataError(" ".join([message, *source.notes]))


def _samples(source: Source, needed: Sequence[int], given: list[Notation]) -> dict[int, Column]:
    """The first block, and from later blocks the cells of columns that have shown too few."""
    samples: dict[int, Column] = {}
    for block in source.blocks(Request(range(len(source.names)))):
        if not len(block.places):
            continue
        if not samples:
            samples = dict(block.columns)
        else:
            for j in needed:
                seen, more = (_observed(part, given[j]) for part in (samples[j], block.columns[j]))
                if not len(seen):
                    samples[j] = more
                elif isinstance(seen, pd.Series):
                    samples[j] = pd.concat([seen, pd.Series(more)])
                else:
                    samples[j] = [*seen, *more]
        needed = [j for j in needed if not _shows_enough(samples[j], given[j])]
        if not needed:
            break
    if not samples:
        raise _refusal("The table has no rows.", source)
    return samples


def _observed(column: Column, given: Notation) -> Column:
    if isinstance(column, pd.Series):
        return column.dropna()
    gaps = set(filter(given.is_gap, set(column)))
    return [cell for cell in column if cell not in gaps]


def _shows_enough(column: Column, given: Notation) -> bool:
    start = column[: 2 * _ENOUGH_CELLS]
    if (values := _bare(start, given)) is not None and np.isfinite(values).sum() >= _ENOUGH_CELLS:
        return True
    return any(len(_observed(part, given)) >= _ENOUGH_CELLS for part in (start, column))


def _bare(column: Column, given: Notation) -> np.ndarray | None:
    if isinstance(column, pd.Series) or not given.is_plain:
        return None
    values = cells.plain_numbers(column, ".")
    if values is None or np.isnan(values := given.read(values)).all():
        return None
    return values


def _kind(column: Column, given: Notation) -> Literal["numbers", "text", "empty"]:
    """A column with stray words counts as numbers, so that it is refused and not dropped."""
    if isinstance(column, pd.Series):
        numeric = is_numeric(column) or given.scale.named
        return "empty" if column.isna().all() else "numbers" if numeric else "text"
    counts = dict(Counter(_observed(column, given)).most_common(_MOST_DISTINCT_CELLS))
    if not counts:
        return "empty"
    levels = given.scale.values.keys() & map(cells.spelling, counts)
    if given.scale.named or len(levels) > 1:
        return "numbers"
    labelled = are_labelled(counts)
    numbers = [
        count
        for cell, count in counts.items()
        if cells.any_number(cells.without_stars(cell))
        or cells.spelling(cell) in levels
        or (labelled and cells.labelled_code(cell))
    ]
    by_cells = 2 * sum(numbers) >= sum(counts.values())
    return "numbers" if by_cells or 2 * len(numbers) >= len(counts) else "text"


def _few_words(column: Column) -> set[str]:
    """Those of a column in which a few words recur, and otherwise none."""
    if isinstance(column, pd.Series) or len(set(column)) > min(_MOST_ANSWERS, len(column) - 1):
        return set()
    return {cells.tidy(word) for word in set(column) if cells.spelling(word) not in cells.MISSING}


def _shared(words: Iterable[set[str]], fewest_columns: int) -> set[str]:
    """What so many columns have in common, as the items of a questionnaire do."""
    columns = Counter(word for own in words for word in own)
    return {word for word, count in columns.items() if count >= fewest_columns}


def _words_advice(shared: set[str], options: Options) -> str:
    if len(shared) < 2:
        return ""
    example = options.spell("levels", ["Never", "Sometimes", "Often"])
    return (
        f" To fit answers in words ({listing(sorted(shared), _MOST_ANSWERS)}), list them from "
        f"lowest to highest, as in {example}."
    )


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
