"""Frames to CSV that a spreadsheet can open safely."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api import types

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Write blocks of one table in turn: row labels first, text quoted, every digit kept."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames):
            names = [name or "label" for name in frame.index.names]
            table = frame.reset_index(names=names, allow_duplicates=True)
            for j, kind in enumerate(table.dtypes):
                if not (types.is_numeric_dtype(kind) or types.is_datetime64_any_dtype(kind)):
                    table.isetitem(j, table.iloc[:, j].map(_as_text))
            header = [_as_text(str(name)) for name in table.columns] if number == 0 else False
            text = table.to_csv(
                header=header, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
            )
            # Excel garbles accents without a byte-order mark; other programs trip over one.
            file.write(("\ufeff" if number == 0 and not text.isascii() else "") + text)


def _as_text(label: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    if isinstance(label, str) and label.lstrip().startswith(_FORMULA_STARTS):
        return f"'{label}"
    return label
