"""What every format hands on: column names, and the cells below them a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from latentia.data.files.cells import Cell
from latentia.errors import DataError

# Cells as they were typed, or a column that the file itself gave a type.
Column: TypeAlias = Sequence[Cell] | pd.Series


class Block(NamedTuple):
    places: Sequence[int]  # each row's line or row number in the file, from 1
    columns: dict[int, Column]  # by position


class Plain(NamedTuple):
    """Columns known to hold bare numbers, which a format may hand on already converted."""

    positions: Sequence[int] = ()
    decimal: str = "."


# Starts a new pass over the columns at these positions.
Blocks = Callable[[Sequence[int], Plain], Iterator[Block]]


@dataclass(frozen=True)
class Source:
    names: list[str]  # "" where the header has none
    blocks: Blocks
    n_rows: int  # for text, an estimate
    place: str = "row"  # what messages call a row's number
    separator: str | None = None
    has_lines: bool = False  # laid out by hand, so that a row can be a note or a total
    streams: bool = False  # whether blocks come without the whole file being held
    labels: tuple[int, ...] = ()  # columns that the file itself marks as its index
    notes: tuple[str, ...] = ()


def import_extra(module: str, extra: str, kind: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Reading {kind} needs {module.partition('.')[0]}: pip install 'latentia[{extra}]'"
        ) from error


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Around a library's reader, which reports damage through many kinds of exception."""
    try:
        yield
    except (DataError, ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise DataError(
            f"The file is damaged, or is not {kind} as its name says ({error})."
        ) from error
