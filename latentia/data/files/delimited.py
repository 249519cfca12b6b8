"""CSV, TSV and other text with a separator, plain or compressed."""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd

from latentia.data.files.cells import COMMON_GAPS, any_number
from latentia.data.files.grid import Layout, Record, find_layout
from latentia.data.files.options import Options
from latentia.data.files.source import Block, Plain, Source
from latentia.errors import DataError

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# A table of numbers has too few letters to tell one legacy code page from another.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SEPARATORS = "\t;|, "
# As Python strings, a block takes about 20 MB.
BLOCK_CELLS = 2**18
_FEWEST_BLOCK_LINES = 64
_FEWEST_PLAIN_LINES = 500
_SAMPLE_BYTES = 2**22
_SAMPLE_LINES = 200
_SAMPLE_CELLS_A_LINE = 100


def text_source(path: Path, options: Options) -> Source:
    options.allow_only(["separator", "encoding", "header", "skip"], "a text file")
    with _opened(path, options, "rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    encoding = options.encoding or _encoding(sample, options)

    with _opened(path, options, "rt", encoding=encoding) as file:
        lines = file.readlines(_SAMPLE_BYTES)[:_SAMPLE_LINES]
    declared = re.fullmatch(r'\ufeff?"?sep=(.)"?[,;\s]*', lines[0], re.I) if lines else None
    separator = options.separator or (declared[1] if declared else _separator(lines))

    with _opened(path, options, "rt", encoding=encoding) as file:
        first = file.readline().removeprefix("\ufeff")
        records = _records(chain(["\n" if declared else first], file), separator)
        layout = find_layout(records, options, separator)

    def blocks(positions: Sequence[int], plain: Plain) -> Iterator[Block]:
        with _opened(path, options, "rt", encoding=encoding) as file:
            rest = islice(file, layout.start - 1, None)
            number, size = layout.start, max(_FEWEST_BLOCK_LINES, BLOCK_CELLS // len(layout.names))
            while batch := list(islice(rest, size)):
                if block := _plain_block(batch, number, layout, positions, plain):
                    yield block
                else:
                    # A quoted cell may run on past the batch, which then grows to take it in.
                    lines = chain(batch[:], _noting(rest, batch))
                    records = _records(lines, separator, number, len(batch))
                    yield from layout.block(records, positions)
                number += len(batch)

    n_rows = max(sample.count(b"\n"), sample.count(b"\r"), 1)
    if len(sample) == _SAMPLE_BYTES:
        stored = len(zlib.compress(sample)) if path.suffix.lower() in _OPENERS else len(sample)
        n_rows = n_rows * path.stat().st_size // stored
    return layout.source(blocks, n_rows)


@contextmanager
def _opened(path: Path, options: Options, mode: str, **text: str) -> Iterator[Any]:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, mode, **text) as file:
            yield file
    except UnicodeError as error:
        raise DataError(
            f"The text is not {text['encoding']} throughout. Name its encoding, such as "
            f"{options.spell('encoding', 'cp1252')} or {options.spell('encoding', 'cp932')}."
        ) from error
    except PermissionError:
        raise
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"The file is damaged or cut short ({error}).") from error


def _encoding(sample: bytes, options: Options) -> str:
    found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=_SAMPLE_BYTES)
    if found["encoding"] is None:
        raise DataError(
            "This does not look like text. Files other than text are known by their extension: "
            ".xlsx, .xls, .parquet, .sav or .dta. If it is text, name its encoding, such as "
            f"{options.spell('encoding', 'utf-16-le')}."
        )
    return found["encoding"]


def _records(
    lines: Iterable[str], separator: str, first: int = 1, enough: float = math.inf
) -> Iterator[Record]:
    """Cells, after the number of the line they start on, until `enough` lines have been read."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # The added blank line comes back as an empty record, unless an open quote swallows it.
    past_end: list[str] = []
    lines = chain(lines, _noting(["\n"], past_end))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = first
    with suppress(csv.Error):  # a cell past the length limit has run on from such a quote too
        while reader.line_num < enough:
            cells: list[Any] = next(reader, [])
            if past_end:
                if cells:
                    break
                return
            yield number, cells
            number = first + reader.line_num
        else:
            return
    raise DataError(f'A quote (") opened on line {number} is not closed. Close or remove it.')


def _noting(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    for line in lines:
        taken.append(line)
        yield line


def _plain_block(
    lines: list[str], first: int, layout: Layout, positions: Sequence[int], plain: Plain
) -> Block | None:
    """Regular lines of bare numbers go through pandas' parser, which is ten times as fast."""
    separator, places = str(layout.separator), range(first, first + len(lines))
    if not plain.positions or separator in (" ", plain.decimal) or not separator.isascii():
        return None
    # pandas spends more on each column than it saves on a few lines.
    if len(lines) < _FEWEST_PLAIN_LINES or any(number in places for number in layout.skipped):
        return None
    text = "".join(lines)
    quoted = "".join(text.split('"')[1::2])
    if separator in quoted or "\n" in quoted or "\0" in text:
        return None
    if {line.count(separator) for line in lines} != {len(layout.names) - 1}:
        return None
    numeric = set(plain.positions)
    frame = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        decimal=plain.decimal,
        header=None,
        usecols=positions,
        dtype={j: object for j in positions if j not in numeric},
        na_values=dict.fromkeys(numeric, tuple(COMMON_GAPS)),
        keep_default_na=False,
        skipinitialspace=True,
        low_memory=False,
    )
    numbers = frame[plain.positions]
    if len(frame) != len(lines) or any(kind.kind not in "fi" for kind in numbers.dtypes):
        return None
    values = numbers.to_numpy(float)
    if np.isnan(values).all(axis=1).any() or np.isinf(values).any():  # a blank row or a bad cell
        return None
    return Block(places, {j: frame[j] if j in numeric else frame[j].tolist() for j in positions})


def _separator(lines: list[str]) -> str:
    """The separator that splits most lines alike and leaves the most digits in whole numbers."""
    lines = [line for line in lines if line.strip()]

    def merit(separator: str) -> tuple[bool, int]:
        rows = []
        with suppress(DataError):  # the sample may end inside a quote
            for _, cells in _records(lines, separator):
                rows.append(cells[-_SAMPLE_CELLS_A_LINE:])
        widths = Counter(len(cells) > 1 for cells in rows)
        if widths[True] <= widths[False] / 2:
            return False, 0
        numbers = (str(cell) for cells in rows[-20:] for cell in cells if any_number(cell))
        return True, sum(character.isdigit() for character in "".join(numbers))

    return max(_SEPARATORS, key=merit)
