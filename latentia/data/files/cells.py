"""One cell at a time: is it a number, a gap or a word?"""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple, cast

import numpy as np

# Text from a file, or a number that a workbook stored as one.
Cell = str | float

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "missing", "<na>", "nat", "\\n"}
    | {"#n/a", "#na", "#null!", ".", "..", "?", "-", "--", "\N{EM DASH}"}
    | {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"}  # Stata and SAS
)
COMMON_GAPS = dict.fromkeys(["", " ", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "."], "nan")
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
_CODE = r"(?P<code>[-+]?(?:0|[1-9]\d{0,2}))"
# A spreadsheet turns 1-2 or 1.2 into 2-Jan or 1. Feb, which must not pass for an answer.
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])(?:[ety]|ch|il)?\b"
_LABELLED = [
    # After a mere space the words need a capital, which "5 or more" and "3 days" lack.
    re.compile(
        rf"[(\[]?{_CODE}(?: ?[-=:.()\]\N{{EM DASH}}] ?| (?=(?-i:[A-Z][a-z])))(?!{_MONTH})"
        r"(?P<label>[^\W\d_]{2}.*)",
        re.IGNORECASE,
    ),
    re.compile(rf"(?P<label>[^\W\d_][^(]*?) (?:[(\[]|[-=] ){_CODE}[)\]]?"),
]
_STARS = re.compile(r"(?:(?<=\d) ?|^)[*\u2217\u204e†‡ᵃᵇᶜ]+$")


class Number(NamedTuple):
    value: float
    unit: str = ""  # a percent or currency sign
    grouped_by: str = ""  # what stands between thousands


def tidy(cell: object) -> str:
    """A name or label without what cannot be seen: stray spaces, control codes, split accents."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = str(cell)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def spelling(cell: object) -> str:
    """The form in which cells are compared."""
    text = tidy(cell).casefold()
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def to_number(cell: Cell, decimal: str) -> Number | None:
    """The number that a cell shows, if it is one when `decimal` is the decimal mark."""
    if not isinstance(cell, str):
        return Number(cell)
    if (digits := cell.removeprefix("-").replace(decimal, "", 1)).isascii() and digits.isdecimal():
        return Number(float(cell.replace(decimal, ".")))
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


def labelled_code(cell: Cell) -> tuple[float, str] | None:
    """The number and the words of an answer such as `1 - Not at all` or `Very much (5)`."""
    text = tidy(cell).translate(_TYPOGRAPHY)
    match = _LABELLED[0].fullmatch(text) or _LABELLED[1].fullmatch(text)
    return (float(match["code"]), match["label"].casefold()) if match else None


def without_stars(cell: Cell) -> Cell:
    """`.45**` without its marks of significance."""
    return _STARS.sub("", cell.rstrip()) if isinstance(cell, str) else cell


def is_starred(cell: Cell) -> bool:
    return not any_number(cell) and bool(any_number(without_stars(cell)))


def plain_numbers(cells: Sequence[Cell], decimal: str) -> np.ndarray | None:
    """The quick way through a column of bare numbers and common gaps; None for any other."""
    try:
        text = "\0".join(cast(Sequence[str], cells))  # a workbook's floats raise TypeError
        # float() would read the identifier 1_2 as twelve, and 1.234 means thousands beside commas.
        if "_" in text or (decimal == "," and "." in text):
            return None
        parts = text.replace(",", ".").split("\0") if decimal == "," else cast(list[str], cells)
        if len(parts) != len(cells):
            return None
        return np.fromiter(map(float, map(COMMON_GAPS.get, parts, parts)), float, len(parts))
    except (TypeError, ValueError):
        return None
