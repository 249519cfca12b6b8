"""One cell at a time: is it a number, a gap or a word?"""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

# Text from a file, or a number that a workbook stored as one.
Cell = str | float

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "missing", "<na>", "nat", "\\n"}
    | {"#n/a", "#na", "#null!", ".", "..", "?", "-", "--", "\N{EM DASH}"}
    | {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"}  # Stata and SAS
)
COMMON_GAPS = dict.fromkeys(["", " ", "NA", "N/A", "NULL"], "nan")
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: np.inf for sign in ("", "+", "-") for word in ("inf", "infinity", "\N{INFINITY}")
}
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2019\uff0b\uff0c\uff0d\uff0e", "--'+,-.")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\u200e\u200f\ufeff]")
_UNIT = re.compile(r"(?<![\d.,])[$€£¥₹] ?| ?[%$€£¥₹](?![\d.,])")
_NEGATIVE = re.compile(r"\(([\d.,].*)\)|([\d.,].*)-")
_NUMBER = {
    decimal: re.compile(
        rf"[-+]?(?:(?:\d+|(?!0)\d{{1,3}}([{other} '])\d{{3}}(?:\1\d{{3}})*)(?:[{decimal}]\d*)?"
        rf"|[{decimal}]\d+)(?:e[-+]?\d+)?"
    )
    for decimal, other in (".,", ",.")
}


class Number(NamedTuple):
    value: float
    unit: str = ""  # a percent or currency sign
    grouped_by: str = ""  # what stands between thousands


def tidy(cell: Any) -> str:
    """A name or label without what cannot be seen: stray spaces, control codes, split accents."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = str(cell)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def spelling(cell: Cell) -> str:
    """The form in which cells are compared."""
    return tidy(cell).casefold().translate(_TYPOGRAPHY)


def is_missing(cell: Cell) -> bool:
    return isinstance(cell, str) and spelling(cell) in MISSING


def to_number(cell: Cell, decimal: str) -> Number | None:
    """The number that a cell shows, if it is one when `decimal` is the decimal mark."""
    if not isinstance(cell, str):
        return Number(cell)
    text = spelling(cell)
    if text in _WORDS:
        return Number(_WORDS[text])
    unit = "".join(_UNIT.findall(text)).strip()
    if unit:
        text = _UNIT.sub("", text)
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    match = _NUMBER[decimal].fullmatch(text)
    if match is None:
        return None
    grouped_by = match[1] or ""
    value = float(text.replace(grouped_by, "").replace(decimal, "."))
    if unit == "%":
        value = float(Decimal(repr(value)) / 100)  # the same double as the fraction written out
    return Number(value, unit, grouped_by)


def any_number(cell: Cell) -> Number | None:
    """The number under either decimal mark, for use before the mark is known."""
    return to_number(cell, ".") or to_number(cell, ",")


def plain_numbers(cells: Sequence[Any], decimal: str) -> np.ndarray | None:
    """The quick way through a column of bare numbers and common gaps; None for any other."""
    try:
        text = "\0".join(cells)
        # float() would read the identifier 1_2 as twelve, and 1.234 means thousands beside commas.
        if "_" in text or (decimal == "," and "." in text):
            return None
        parts = text.replace(",", ".").split("\0") if decimal == "," else cells
        if len(parts) != len(cells):
            return None
        return np.fromiter(map(float, map(COMMON_GAPS.get, parts, parts)), float, len(parts))
    except (TypeError, ValueError):
        return None
