"""CSV, TSV and other text with a separator, plain or compressed. pandas parses all of it."""

import io
import re
import string
import zlib
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import chardet
import numpy as np
import pandas as pd
from xopen import xopen

from latentia.data.files.cells import COMMON_GAPS, any_number, labelled_code, without_stars
from latentia.data.files.options import Options
from latentia.data.files.source import Block, Body, Grid, Record, Request, reading
from latentia.errors import DataError

LONGEST_LINE = 2**24  # characters
MOST_COLUMNS = 500_000
BLOCK_CELLS = 2**18
_FEWEST_BLOCK_LINES = 48
# pandas spends more on converting each column than it saves on a few lines.
_FEWEST_PLAIN_LINES = 500
_LONGEST_QUOTE = 2**20
_SAMPLE_BYTES = 2**22
_SAMPLE_LINES = 200
_SAMPLE_CELLS_A_LINE = 100
_HEAD_CHARACTERS = 2**16
# A table of numbers has too few letters to tell one legacy code page from another.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SEPARATORS = "\t;|, "
_QUOTED_COMMA = r'"[^",\n]*\d,\d'
_DAMAGED = "damaged or cut short"
# Before 3.1, pandas drops digits unless it is asked not to; since then, asking is deprecated.
_ROUNDS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EVERY_DIGIT = {"float_precision": "round_trip"} if _ROUNDS else {}


def text_grid(path: Path, options: Options) -> Grid:
    options.allow_only(["separator", "encoding", "header", "skip"], "a text file")
    with reading(_DAMAGED), xopen(path, "rb", threads=0) as file:
        sample = file.read(_SAMPLE_BYTES)
    encoding = options.encoding or _encoding(sample, options)

    def texts(start: int, size: int) -> Iterator[str]:
        return _texts(path, encoding, options, start, size)

    with closing(_texts(path, encoding, options, 1, _SAMPLE_BYTES)) as opening:
        text = next(opening, "\n")
    lines = text.split("\n", _SAMPLE_LINES)[:-1]
    declared = re.fullmatch(r'\ufeff?"?sep=(.)"?[,;\s]*', lines[0], re.I)
    separator = options.separator or (declared[1] if declared else _separator(lines, options))
    has_commas = separator == ";" or bool(
        re.search(_QUOTED_COMMA if separator == "," else ",", text)
    )
    n_rows = text.count("\n")
    line_length = len(text) / n_rows
    if len(sample) == _SAMPLE_BYTES:
        packed = path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst")
        stored = len(zlib.compress(sample, 1) if packed else sample)
        n_rows = max(sample.count(b"\n"), sample.count(b"\r"), 1) * path.stat().st_size // stored

    def records() -> Iterator[Record]:
        start = 2 if declared else 1
        found = _batches(texts(start, _HEAD_CHARACTERS), separator, Body(start, 0, frozenset()))
        return chain.from_iterable(batch for batch in found if isinstance(batch, list))

    def batches(body: Body, request: Request) -> Iterator[Block | list[Record]]:
        # Cells cost far more as strings, and few tell enough unless the decimal mark is in doubt.
        n_cells = BLOCK_CELLS if request.plain or has_commas else BLOCK_CELLS // 8
        n_lines = max(_FEWEST_BLOCK_LINES, n_cells // body.width)
        return _batches(texts(body.start, int(n_lines * line_length)), separator, body, request)

    return Grid(records, batches, n_rows, separator)


def _encoding(sample: bytes, options: Options) -> str:
    found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=_SAMPLE_BYTES)
    if found["encoding"] is None:
        raise DataError(
            "This does not look like text. Files other than text are known by their extension: "
            ".xlsx, .xls, .parquet, .sav or .dta. If it is text, name its encoding, such as "
            f"{options.spell('encoding', 'utf-16-le')}."
        )
    return found["encoding"]


def _texts(
    path: Path, encoding: str, options: Options, start: int, size: int
) -> Generator[str, None, None]:
    """Whole lines from line `start` on, about `size` characters at a time."""
    with reading(_DAMAGED), xopen(path, "rt", encoding=encoding, threads=0) as file:
        try:
            for _ in range(start - 1):
                file.readline()
            while text := file.read(min(size, LONGEST_LINE)):
                text += file.readline(LONGEST_LINE + 1)
                text += "" if text.endswith("\n") else "\n"
                if len(text) - text.rfind("\n", 0, -1) - 2 > LONGEST_LINE:
                    raise _too_long(f"{LONGEST_LINE:,} characters")
                yield text
        except UnicodeError as error:
            raise DataError(
                f"The text is not {encoding} throughout. Name its encoding, such as "
                f"{options.spell('encoding', 'cp1252')} or {options.spell('encoding', 'cp932')}."
            ) from error


def _too_long(limit: str) -> DataError:
    return DataError(
        f"A line has more than {limit}, which is the limit. Check that each row ends with a line "
        "break, or save so wide a table as Parquet."
    )


def _batches(
    texts: Iterator[str], separator: str, body: Body, request: Request | None = None
) -> Iterator[Block | list[Record]]:
    number, rest, settled = body.start, "", True
    for more in texts:
        text, mark = _prepared(rest + more, separator)
        if request and settled and (block := _converted(text, mark, number, body, request)):
            yield block
            number += len(block.places)
            continue
        records, n_lines = _records(text, mark, number)
        yield records
        number += n_lines
        # A quoted cell may run on past these lines; its row then starts the next batch.
        rest = text.split("\n", n_lines)[-1]
        if len(rest) - rest.find("\n") > _LONGEST_QUOTE:
            break
        # What a row of no numbers is depends on the rows after it, so those stay records too.
        settled = not rest and any(map(any_number, records[-1][1]))
    if rest:
        raise DataError(f'A quote (") opened on line {number} is not closed. Close or remove it.')


def _prepared(text: str, separator: str) -> tuple[str, str]:
    """For pandas, which splits at one byte and would end a cell at a NUL."""
    mark = separator if separator in string.printable else "\x1f"
    text = text.replace(separator, mark).replace("\0", "")
    if mark == " ":
        text = re.sub("  +", " ", text.replace("\t", " "))
        text = text.replace(" \n", "\n").replace("\n ", "\n").lstrip(" ")
    return text, mark


def _records(text: str, mark: str, first: int) -> tuple[list[Record], int]:
    """The complete rows in `text`, and how many lines they take.

    pandas pads short rows, which would hide them. So it is given one column, with the separator
    as the line end, and each real line end is a cell of its own.
    """
    if text.count(mark) >= MOST_COLUMNS and any(
        line.count(mark) >= MOST_COLUMNS for line in text.split("\n")
    ):
        raise _too_long(f"{MOST_COLUMNS:,} cells")
    end = f"{mark}\n{mark}"
    column = pd.read_csv(
        io.BytesIO(f'{text.replace(chr(10), end)}x"'.encode()),  # the tail closes any open quote
        sep="\r",
        lineterminator=mark,
        names=[0],
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )[0].to_numpy()
    ends = np.flatnonzero(column == "\n").tolist()
    cells, has_breaks = column.tolist(), len(ends) != text.count("\n")
    records, number = [], first
    for start, stop in zip([-1, *ends], ends):
        row = cells[start + 1 : stop]
        breaks = "".join(row).count("\n") if has_breaks else 0
        records.append((number, [cell.replace(end, "\n") for cell in row] if breaks else row))
        number += 1 + breaks
    return records, number - first


def _converted(text: str, mark: str, first: int, body: Body, request: Request) -> Block | None:
    """If all lines are regular and their numbers bare, pandas converts those as it parses."""
    if not request.plain or mark == request.decimal:
        return None
    data, plain = text.encode(), set(request.plain)
    places = range(first, first + _count(data, "\n"))
    if len(places) < _FEWEST_PLAIN_LINES or any(number in places for number in body.skipped):
        return None
    others, gaps = [j for j in range(body.width) if j not in plain], list(COMMON_GAPS)
    try:
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=mark,
            decimal=request.decimal,
            header=None,
            dtype=dict.fromkeys(others, object) or None,
            na_values=dict.fromkeys(plain, gaps) if others else gaps,
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
            **_EVERY_DIGIT,
        )
    except (ValueError, OverflowError):
        return None
    kinds = frame.dtypes.tolist()
    if frame.shape != (len(places), body.width) or any(kinds[j].kind not in "fi" for j in plain):
        return None
    columns = {j: frame[j].tolist() for j in others}
    # pandas pads a short line, which then shows only in the count of separators.
    quoted = sum("".join(column).count(mark) for column in columns.values()) if '"' in text else 0
    if _count(data, mark) - quoted != len(places) * (body.width - 1):
        return None
    values = frame.take(request.plain, axis=1).to_numpy()
    finite = values.dtype.kind == "i" or np.isfinite(values).all()
    if not finite and (np.isinf(values).any() or np.isnan(values).all(axis=1).any()):
        return None  # a bad cell or a blank row
    return Block(places, columns, dict(zip(request.plain, values.T)))


def _count(data: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _separator(lines: list[str], options: Options) -> str:
    """The separator that splits most lines and leaves the most digits in whole numbers."""
    text = "".join(f"{line}\n" for line in lines if line.strip())

    split = {
        separator: [cells for _, cells in _records(*_prepared(text, separator), 1)[0]]
        for separator in _SEPARATORS
        if separator in text
    }
    even = {
        x
        for x, rows in split.items()
        if len(rows) > 1 and {*map(len, rows)} == {max(2, len(rows[0]))}
    }

    def merit(separator: str) -> tuple[bool, int]:
        rows = split.get(separator, [])
        if 3 * sum(len(row) > 1 for row in rows) <= len(rows):
            return False, 0
        rows = rows[-20:]
        # Spaces also part words, and then they split each line differently.
        alike = options.matrix or 2 * max(Counter(map(len, rows)).values()) > len(rows)
        if separator == " " and " " not in even and (even or not alike):
            return True, 0
        cells = (str(without_stars(cell)) for row in rows for cell in row[-_SAMPLE_CELLS_A_LINE:])
        numbers = (cell for cell in cells if any_number(cell) or labelled_code(cell))
        # They also cut a few numbers out of names such as "Item 2", so they must win clearly.
        return True, sum(map(str.isdigit, "".join(numbers))) * (3 if separator == " " else 4)

    return max(_SEPARATORS, key=merit)
