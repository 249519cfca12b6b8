"""Numbers that are not measurements: row numbers, codes for missing, and totals."""

import re

import numpy as np

from latentia.data.files.options import Options
from latentia.errors import listing

# Names that say "identifier" outright, and names that do so only above a running count.
_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?id([ _.-].*)?|unnamed: 0|rownames|date|timestamp)|.*[a-z](ID|Id)"
)
_COUNTER = re.compile(
    r"(row|case|obs|observation|record|subject|participant|respondent|person|sample|serial|index)?"
    r"[ _.]?(id|no\.?|nr\.?|num|number|#)?|\.\.\.1",
    re.IGNORECASE,
)
_SUMMARY = re.compile(
    r"((grand|sub)[ -]?)?totals?:?|sum|summe|gesamt|totaal|totale|mean|average", re.IGNORECASE
)
_USUAL_CODES = (-9, -99, -999, -9999, 99, 999, 9999)
_FEWEST_IN_A_COUNT = 8
_FEWEST_IN_A_TOTAL = 3


def is_identifier(name: str, values: np.ndarray, first: bool) -> bool:
    """Whether both its name and its values say that a column only tells rows apart."""
    values = values[np.isfinite(values)]
    if len(values) < 2 or (values % 1).any():
        return False
    if _IDENTIFIER.fullmatch(name) or (first and not name):
        return len(np.unique(values)) == len(values)
    return bool(name and _COUNTER.fullmatch(name)) and _counts_rows(values)


def row_number_notes(columns: dict[str, np.ndarray], options: Options) -> list[str]:
    """For columns where only the name, or only the values, say so."""

    def suspect(name: str, values: np.ndarray) -> bool:
        values = values[np.isfinite(values)]
        if len(values) < _FEWEST_IN_A_COUNT or (values % 1).any():
            return False
        return bool(_IDENTIFIER.fullmatch(name)) or _counts_rows(values)

    if found := [name for name, values in columns.items() if suspect(name, values)]:
        return [
            f"Column {listing(found)} looks like a row number or an identifier, but is fitted. "
            f"If it is one, pass {options.spell('row_labels', found[:8])}."
        ]
    return []


def _counts_rows(values: np.ndarray) -> bool:
    """All different, and either one unbroken run or in order with some numbers skipped."""
    steps = np.diff(np.sort(values))
    if not steps.all():
        return False
    in_order = abs(np.sign(np.diff(values)).sum()) == len(steps)
    return bool((steps == 1).all() or (in_order and np.median(steps) <= 2))


def missing_code_notes(columns: dict[str, np.ndarray], options: Options) -> list[str]:
    """For a value such as -999 that lies far outside the rest of its column."""
    found: dict[int, list[str]] = {}
    for name, values in columns.items():
        values = values[np.isfinite(values)]
        for code in {values.min(initial=0), values.max(initial=0)}.intersection(_USUAL_CODES):
            rest = values[~np.isin(values, _USUAL_CODES)]
            if len(rest) >= _FEWEST_IN_A_COUNT and np.abs(rest - code).min() > np.ptp(rest):
                found.setdefault(int(code), []).append(name)
    return [
        f"{code} lies far from the other values in column {listing(names)}, and is read as a "
        f"number. If it means missing, pass {options.spell('missing', [code])}."
        for code, names in found.items()
    ]


def names_a_summary(label: object) -> bool:
    return isinstance(label, str) and bool(_SUMMARY.fullmatch(label))


def is_total(row: np.ndarray, sums: np.ndarray, n_rows: int) -> bool:
    """Whether most of `row` is, up to rounding, the `sums` of the `n_rows` above it."""
    shown = np.isfinite(row) & (row != 0)
    matches = np.isclose(row[shown], sums[shown], rtol=2e-3, atol=0).sum()
    return bool(n_rows >= _FEWEST_IN_A_TOTAL and matches > np.isfinite(row).sum() / 2)
