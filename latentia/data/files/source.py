"""What every format hands on: rows of cells, or named columns a block at a time."""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from types import MappingProxyType, ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from latentia.data.files.cells import Cell
from latentia.data.files.options import Options
from latentia.errors import DataError

# Cells as they were typed, or a column that already has a type.
Column: TypeAlias = Sequence[Cell] | pd.Series
Record: TypeAlias = tuple[int, list[Cell]]  # a line or row number, from 1, and its cells


class Block(NamedTuple):
    places: Sequence[int]  # each row's line or row number in the file, from 1
    columns: Mapping[int, Column]  # by position
    numbers: Mapping[int, np.ndarray] = MappingProxyType({})  # the columns that came converted


class Request(NamedTuple):
    """The columns of a pass. Those in `plain` hold bare numbers, and may come converted."""

    positions: Sequence[int]
    plain: Sequence[int] = ()
    decimal: str = "."


class Body(NamedTuple):
    """Where a table's rows are."""

    start: int
    width: int
    skipped: frozenset[int]


@dataclass(frozen=True)
class Grid:
    """Cells as people lay them out, in a text file or on a sheet."""

    records: Callable[[], Iterator[Record]]
    # The rows of a table in batches, which may be blocks already if they are regular.
    batches: Callable[[Body, Request], Iterator[Block | list[Record]]]
    n_rows: int  # for text, an estimate
    separator: str | None = None  # a sheet has none
    # What the cells do not show about the rows with these numbers.
    remarks: Callable[[Container[int]], list[str]] = lambda rows: []

    @property
    def place(self) -> str:
        return "line" if self.separator else "row"


@dataclass(frozen=True)
class Source:
    names: list[str]  # "" where the header has none
    blocks: Callable[[Request], Iterator[Block]]  # starts a new pass
    n_rows: int  # for text, an estimate
    place: str = "row"  # what messages call a row's number
    separator: str | None = None
    top: int | None = None  # where a table laid out by hand starts; its rows can be notes or totals
    streams: bool = False  # whether blocks come without the whole file being held
    labels: tuple[int, ...] = ()  # columns that the file itself marks as its index
    saved_names: pd.Series | None = None  # positions, under the labels that pandas saved
    value_labels: Mapping[int, Mapping[float, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # a pass may add to them


def import_extra(module: str, extra: str, kind: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Reading {kind} needs {module.partition('.')[0]}: pip install 'latentia[{extra}]'"
        ) from error


@contextmanager
def reading(fault: str, options: Options) -> Iterator[None]:
    """Around a library's reader, which reports damage through many kinds of exception."""
    try:
        yield
    except (DataError, ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise DataError(
                f"The text is not {options.encoding or 'in one known encoding'} throughout. Name "
                f"its encoding, such as {options.spell('encoding', 'cp1252')}."
            ) from error
        raise DataError(f"The file is {fault} ({error}).") from error
