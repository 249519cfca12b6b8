"""What a run leaves behind: files that replace no one's work, and strict JSON."""

import dataclasses
import json
import math
import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from latentia.cli import ledger
from latentia.cli.usage import UsageError, given

_NOT_CSV = (".xlsx", ".xls", ".parquet", ".sav", ".dta", ".tsv", ".json", ".gz")


def check_paths(args: Namespace) -> None:
    """Refuse now what would fail, or do harm, after the fit."""
    taken = {Path(args.file).expanduser().resolve(): "the input"}
    taken |= {
        Path(spec).resolve(): "the model" for spec in args.model or [] if os.path.isfile(spec)
    }
    taken |= {Path(args.target).expanduser().resolve(): "the target"} if args.target else {}
    for name, text in given(args, "scores", "predictions", "save", "report").items():
        path, option = Path(text).expanduser().resolve(), f"--{name} {text}"
        setattr(args, name, path)
        for other, role in taken.items():
            if path == other or (path.exists() and other.exists() and path.samefile(other)):
                raise UsageError(f"{option} would overwrite {role}. Choose another path.")
            if path.is_relative_to(other):
                raise UsageError(f"{option} lies inside {role}. Choose another path.")
        if text == "-" or text.endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
            raise UsageError(f"{option} is not a plain file. Give the name of one.")
        if not path.parent.is_dir():
            raise UsageError(f"{option}: there is no folder {path.parent}.")
        if name in ("scores", "predictions") and path.suffix.lower() in _NOT_CSV:
            raise UsageError(f"{option}: {name} are written as CSV. End the name with .csv.")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
            if path.exists():
                path.open("r+b").close()
        except OSError as error:
            raise UsageError(f"{option} cannot be written: {error.strerror}.") from None
        _require_replaceable(args, name)
        taken[path] = f"the file of --{name}"


@contextmanager
def writing(args: Namespace, name: str) -> Iterator[Path]:
    """The path of the output `name`, which later runs may replace if the block succeeds."""
    _require_replaceable(args, name)  # a file may have appeared, or been edited, during the fit
    path = getattr(args, name)
    yield path
    ledger.record(path, name)


def _require_replaceable(args: Namespace, name: str) -> None:
    path = getattr(args, name)
    if args.overwrite or not path.exists() or not path.stat().st_size:
        return
    if not ledger.is_own(path, name):
        raise UsageError(
            f"--{name} would replace {path}, which is not known as an earlier output of --{name} "
            "or has changed since. Choose another path, or add --overwrite."
        )


def to_json(values: Mapping[str, object]) -> str:
    """Vectors as lists, matrices as lists of rows, and null for what is not a finite number."""
    return json.dumps(_plain(values), allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, pd.DataFrame | pd.Series | pd.Index | np.ndarray | np.generic):
        value = np.asarray(value).tolist()
    elif dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or value is pd.NA:
        return None
    return value if isinstance(value, int | str) else str(value)
