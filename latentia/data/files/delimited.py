"""CSV, TSV and other text with a separator, plain or compressed. pandas parses all of it."""

import io
import re
import string
from collections import Counter
from collections.abc import Iterator
from functools import partial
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
BLOCK_CELLS = 600_000  # over 4 MiB, from which NumPy asks for huge pages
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
_detect = partial(chardet.detect, include_encodings=_ENCODINGS, max_bytes=_SAMPLE_BYTES)
_SEPARATORS = "\t;|, "
_QUOTED_COMMA = r'"[^",\n]*\d,\d'
_DAMAGED = "damaged or cut short"
# Before 3.1, pandas drops digits unless it is asked not to; since then, asking is deprecated.
_ROUNDS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EVERY_DIGIT = {"float_precision": "round_trip"} if _ROUNDS else {}


def text_grid(path: Path, options: Options) -> Grid:
    options.allow_only(["separator", "encoding", "header", "skip"], "a text file")
    with path.open("rb") as raw, reading(_DAMAGED, options), xopen(raw, "rb", threads=0) as file:
        sample = file.read(_SAMPLE_BYTES)
        n_lines = max(sample.count(b"\n") or sample.count(b"\r"), 1)
        n_rows = n_lines * path.stat().st_size // max(raw.tell(), 1)
    encoding = options.encoding or _detect(sample)["encoding"]
    if encoding is None:
        raise DataError(
            "This does not look like text. Other files are known by their extension: .xlsx, .xls, "
            ".parquet, .sav or .dta. Unpack an archive first. If it is text, name its encoding, "
            f"such as {options.spell('encoding', 'utf-16-le')}."
        )

    def texts(start: int, size: int) -> Iterator[str]:
        """Whole lines from line `start` on, about `size` characters at a time."""
        with reading(_DAMAGED, options), xopen(path, "rt", encoding=encoding, threads=0) as file:
            for _ in range(start - 1):
                file.readline()
            while text := file.read(min(size, LONGEST_LINE)):
                text += file.readline(LONGEST_LINE + 1)
                text += "" if text.endswith("\n") else "\n"
                if len(text) - text.rfind("\n", 0, -1) - 2 > LONGEST_LINE:
                    raise _too_long(f"{LONGEST_LINE:,} characters")
                yield text

    opening = next(texts(1, _SAMPLE_BYTES), "\n")
    lines = opening.split("\n", _SAMPLE_LINES)[:-1]
    declared = re.fullmatch(r'\ufeff?"?sep=(.)"?[,;\s]*', lines[0], re.I)
    separator = options.separator or (declared[1] if declared else _separator(lines, options))
    has_commas = bool(re.search(_QUOTED_COMMA if separator == "," else ",", opening))

    def records() -> Iterator[Record]:
        start = 2 if declared else 1
        found = _batches(texts(start, _HEAD_CHARACTERS), separator, Body(start, 0, frozenset()))
        return chain.from_iterable(batch for batch in found if isinstance(batch, list))

    def batches(body: Body, request: Request) -> Iterator[Block | list[Record]]:
        # Cells cost far more as strings, and few tell enough unless the decimal mark is in doubt.
        n_cells = BLOCK_CELLS if request.plain or has_commas else BLOCK_CELLS // 20
        size = max(_FEWEST_BLOCK_LINES, n_cells // body.width) * len(sample) // n_lines
        return _batches(texts(body.start, size), separator, body, request)

    return Grid(records, batches, n_rows, separator)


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
    is_long = len(text.split("\n", _FEWEST_PLAIN_LINES)) > _FEWEST_PLAIN_LINES
    if not (request.plain and is_long) or mark == request.decimal:
        return None
    plain, gaps = set(request.plain), list(COMMON_GAPS)
    others = [j for j in range(body.width) if j not in plain]
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=mark,
            decimal=request.decimal,
            header=None,
            dtype=dict.fromkeys(others, object) or None,
            na_values=dict.fromkeys(plain, gaps) if others else gaps,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **_EVERY_DIGIT,
        )
    except (ValueError, OverflowError):
        return None
    places, parsed = range(first, first + len(frame)), [x.to_numpy() for _, x in frame.items()]
    if len(parsed) != body.width or any(parsed[j].dtype.kind not in "fi" for j in plain):
        return None
    columns, numbers = {j: parsed[j].tolist() for j in others}, {j: parsed[j] for j in plain}
    if '"' in text and text.count("\n") != len(places):
        return None
    if others or not all(np.isfinite(x).all() for x in numbers.values()):
        values = np.array(list(numbers.values()))
        # pandas pads a short line, which then shows only in the count of separators.
        quoted = sum("".join(column).count(mark) for column in columns.values())
        short = text.count(mark) - quoted != len(places) * (body.width - 1)
        if short or np.isinf(values).any() or np.isnan(values).all(axis=0).any():
            return None
    return None if any(x in places for x in body.skipped) else Block(places, columns, numbers)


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
