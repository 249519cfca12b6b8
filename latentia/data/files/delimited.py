"""CSV, TSV and other text with a separator, plain or compressed."""

import bz2
import csv
import gzip
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet

from latentia.data.files.cells import any_number
from latentia.data.files.grid import Record, grid_source
from latentia.data.files.options import Options
from latentia.data.files.source import Source
from latentia.errors import DataError

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# A table of numbers has too few letters to tell one legacy code page from another.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SEPARATORS = "\t;|, "
_SAMPLE_BYTES = 2**22
_SAMPLE_LINES = 200
_SAMPLE_LINE_LENGTH = 1000


def text_source(path: Path, options: Options) -> Source:
    options.allow_only(["separator", "encoding", "header", "skip"], "a text file")
    with _opened(path, options, "rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    encoding = options.encoding or _encoding(sample, options)

    with _opened(path, options, "rt", encoding=encoding) as file:
        lines = list(islice(file, _SAMPLE_LINES))
    declared = re.fullmatch(r'\ufeff?"?sep=(.)"?[,;\s]*', lines[0], re.I) if lines else None
    separator = options.separator or (declared[1] if declared else _separator(lines))

    def records() -> Iterator[Record]:
        with _opened(path, options, "rt", encoding=encoding) as file:
            first = file.readline().removeprefix("\ufeff")
            yield from _records(chain(["\n" if declared else first], file), separator)

    n_rows = max(sample.count(b"\n"), sample.count(b"\r"), 1)
    if len(sample) == _SAMPLE_BYTES:
        stored = len(zlib.compress(sample)) if path.suffix.lower() in _OPENERS else len(sample)
        n_rows = n_rows * path.stat().st_size // stored
    return grid_source(records, n_rows, options, separator)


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


def _records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # The added blank line comes back as an empty record, unless an open quote swallows it.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=separator, skipinitialspace=True)
    held: tuple[int, list[Any]] | None = None
    start = 1
    try:
        for cells in reader:
            if held:
                yield held
            held, start = (start, cells), reader.line_num + 1
    except csv.Error:
        held = (start, ["a cell past the length limit"])
    if held and held[1]:
        raise DataError(f'A quote (") opened on line {held[0]} is not closed. Close or remove it.')


def _separator(lines: list[str]) -> str:
    """The separator that splits most lines alike and leaves the most digits in whole numbers."""
    lines = [line[:_SAMPLE_LINE_LENGTH] for line in lines if line.strip()]

    def merit(separator: str) -> tuple[bool, int]:
        rows = []
        with suppress(DataError):  # the sample may end inside a quote
            for _, cells in _records(lines, separator):
                rows.append(cells)
        widths = Counter(len(cells) > 1 for cells in rows)
        if widths[True] <= widths[False] / 2:
            return False, 0
        numbers = (str(cell) for cells in rows[-20:] for cell in cells if any_number(cell))
        return True, sum(character.isdigit() for character in "".join(numbers))

    return max(_SEPARATORS, key=merit)
