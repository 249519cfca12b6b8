"""What the command line reads beside the table: scales, and a rotation's target."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from latentia.cli.usage import UsageError
from latentia.data.files.options import find_columns
from latentia.errors import DataError


def read_scales(specs: Sequence[str]) -> dict[str, list[str]]:
    """Each scale's items as they were typed."""
    scales: dict[str, list[str]] = {}
    for part in filter(str.strip, ";".join(specs).replace("\n", ";").split(";")):
        name, _, listed = map(str.strip, part.partition("="))
        items = [item.strip() for item in listed.split(",") if item.strip()]
        if not name or not items or name in scales:
            raise UsageError(
                f'--scales takes each scale once, as in "calm = -q1, q2, q3"; got {part.strip()!r}.'
            )
        scales[name] = items
    return scales


def with_columns(items: list[str], columns: list[str]) -> list[str]:
    """With runs written out, and names as the file spells them."""
    return [
        "-" * item.startswith("-") + columns[j]
        for item in items
        for j in find_columns([item.removeprefix("-")], columns)
    ]


def read_target(path: str) -> pd.DataFrame:
    try:
        options = {"index_col": 0, "converters": {0: str.strip}, "encoding": "utf-8-sig"}
        return pd.read_csv(Path(path).expanduser(), **options).astype(float)
    except (OSError, ValueError) as error:
        raise DataError(
            f"--target {path} must be a CSV with a header, a name first on each line, and then "
            f"numbers or blanks: {error}"
        ) from None
