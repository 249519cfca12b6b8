"""Numbers that are not measurements: row numbers, identifiers and totals."""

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
    r"((grand|sub)[ -]?)?totals?:?|sum|summe|gesamt|totaal|totale|mean|average|std|stdev",
    re.IGNORECASE,
)
# Whole numbers that all have so many digits are identifiers: perhaps, most likely, and surely.
_LONG, _VERY_LONG, _PAST_A_DOUBLE = 9, 11, 16
_LARGE = 2**24  # past which single precision skips whole numbers
_FEWEST_IN_A_COUNT = 8
_FEWEST_IN_A_TOTAL = 3


def is_identifier(name: str, values: np.ndarray, first: bool) -> bool:
    """Whether both its name and its values say that a column only tells rows apart."""
    values = values[np.isfinite(values)]
    if len(values) < 2 or (values != np.rint(values)).any():
        return False
    named = bool(_IDENTIFIER.fullmatch(name))
    hinted = named or name.casefold().endswith("id") or _COUNTER.fullmatch(name)
    # Long ones may repeat, as those of households do.
    if _shared_digits(values) >= _VERY_LONG or (name and hinted and values.min() >= _LARGE):
        return True
    if named or (first and not name):
        return len(np.unique(values)) in (len(values), 1 if named else 0)
    return bool(name and _COUNTER.fullmatch(name)) and _counts_rows(values)


def row_number_notes(columns: dict[str, np.ndarray], options: Options) -> list[str]:
    """For columns where only the name, or only the values, say so."""

    def suspect(name: str, values: np.ndarray) -> bool:
        values = values[np.isfinite(values)]
        if len(values) < _FEWEST_IN_A_COUNT or (values != np.rint(values)).any():
            return False
        named = bool(_IDENTIFIER.fullmatch(name))
        return named or _shared_digits(values) >= _LONG or _counts_rows(values)

    if found := [name for name, values in columns.items() if suspect(name, values)]:
        return [
            f"Column {listing(found)} looks like a row number or an identifier, but is fitted. "
            f"If it is one, pass {options.spell('row_labels', found[:8])}."
        ]
    return []


def _shared_digits(values: np.ndarray) -> int:
    """The length of whole numbers that are equally long, as identifiers are; else 0."""
    low, high = values.min(), values.max()
    if len(values) < _FEWEST_IN_A_COUNT or low < 10 ** (_LONG - 1) or high >= 1e20:
        return 0
    digits = len(f"{low:.0f}")
    # Large amounts are rounded, or vary in length.
    alike = (values % 10).any() and digits == len(f"{high:.0f}")
    return digits if alike or digits >= _PAST_A_DOUBLE else 0


def _counts_rows(values: np.ndarray) -> bool:
    """All different, and either one unbroken run or in order with some numbers skipped."""
    steps = np.diff(np.sort(values))
    if not steps.all():
        return False
    in_order = abs(np.sign(np.diff(values)).sum()) == len(steps)
    return bool((steps == 1).all() or (in_order and np.median(steps) <= 2))


def names_a_summary(label: object) -> bool:
    return isinstance(label, str) and bool(_SUMMARY.fullmatch(label))


def is_total(row: np.ndarray, sums: np.ndarray, n_rows: int) -> bool:
    """Whether most of `row` is, up to rounding, the `sums` of the `n_rows` above it."""
    shown = np.isfinite(row) & (row != 0)
    matches = np.isclose(row[shown], sums[shown], rtol=2e-3, atol=0).sum()
    return bool(n_rows >= _FEWEST_IN_A_TOTAL and matches > np.isfinite(row).sum() / 2)
