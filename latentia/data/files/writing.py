"""Writing files: whole or not at all, and CSV that a spreadsheet can open safely."""

import csv
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

import pandas as pd
from pandas.api import types

_FORMULA_STARTS = ("=", "+", "-", "@")


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """A scratch file that takes the place of `path`, and its permissions, if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    scratch = target.with_name(f".{uuid.uuid4().hex}")
    try:
        # Private from the start, so that no one can open it while it is being written.
        scratch.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            with suppress(PermissionError):  # only members may give a file to a group
                if (group := target.stat().st_gid) != scratch.stat().st_gid:
                    shutil.chown(scratch, group=group)
            same_group = target.stat().st_gid == scratch.stat().st_gid
            scratch.chmod(target.stat().st_mode & (0o777 if same_group else 0o707))
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_csv(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Write blocks of one table in turn: row labels first, text quoted, every digit kept."""
    with path.expanduser().open("w", encoding="utf-8", newline="") as file:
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


def _as_text(label: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    if isinstance(label, str) and label.lstrip().startswith(_FORMULA_STARTS):
        return f"'{label}"
    return label
