"""Row labels: as the file wrote them, then as whole numbers or dates where that is certain."""

import re
import warnings
from collections.abc import Hashable, Sequence

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from latentia.data.files.cells import tidy
from latentia.data.files.source import Column

_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})(\.0)?")


def label_index(columns: Sequence[Column | pd.Index], names: Sequence[Hashable]) -> pd.Index:
    levels = [
        pd.Index(column if isinstance(column, pd.Series | pd.Index) else list(map(tidy, column)))
        for column in columns
    ]
    if len(levels) == 1:
        return levels[0].rename(names[0])
    return pd.MultiIndex.from_arrays(levels, names=names)


def typed_index(index: pd.Index, saved: Sequence[bool]) -> pd.Index:
    """Text that a file `saved` as its index stays text."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    levels = [
        x if kept and x.inferred_type == "string" else _typed(x) for x, kept in zip(levels, saved)
    ]
    return label_index(levels, index.names)


def _typed(labels: pd.Index) -> pd.Index:
    if labels.inferred_type == "floating" and all(map(float.is_integer, labels)):
        labels = pd.Index(list(map(tidy, labels)))  # SPSS stores every number as a float
    if labels.inferred_type == "date":
        labels = labels.astype(str)
    if labels.inferred_type != "string":
        return labels
    if all(map(_WHOLE.fullmatch, labels)):
        return labels.str.removesuffix(".0").astype("int64")
    readings = _date_readings(labels)
    # 01/02/2024 can be read two ways, and then stays as it was written.
    return readings[0] if readings and readings[0].equals(readings[-1]) else labels


def _date_readings(labels: pd.Index) -> list[pd.Index]:
    first = next(filter(None, labels), "")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas remarks whenever the other order is the one
        patterns = {guess_datetime_format(first, dayfirst=order) for order in (False, True)}
    readings = []
    for pattern in filter(None, patterns):
        whole_date = "%Y" in pattern and "%d" in pattern and "%Y%m" not in pattern
        if whole_date and "%z" not in pattern and not re.match("%Y.?%d", pattern):
            dates = pd.to_datetime(labels, format=pattern, errors="coerce")
            if (dates.notna() | (labels == "")).all():
                readings.append(dates)
    return readings
