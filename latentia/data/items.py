"""The door for ordinal items: which columns they are, and the categories of each, in order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from latentia.data.categories import ordered_answers
from latentia.data.codes import refusal
from latentia.data.columns import Columns, Label
from latentia.data.keep_codes import codes_are_kept, keeping_codes
from latentia.data.no_answers import no_answers
from latentia.data.parquet import is_parquet, open_parquet
from latentia.data.sources import Rows
from latentia.data.streams import is_stream
from latentia.data.table import Data, Table, as_frame
from latentia.errors import DataError, listing

Ordinal = bool | Sequence[Label]
# For columns that are not plain numbers: the answers that a `Table` holds as 0, 1, ...
Words = Mapping[Label, tuple[Label, ...]]

MOST_CATEGORIES = 25


@dataclass(frozen=True, eq=False)
class Items:
    columns: Columns
    numbers: tuple[tuple[float, ...], ...]  # each column's categories; none if it is continuous
    words: dict[Label, tuple[Label, ...]]

    @classmethod
    def found_in(cls, rows: Rows, ordinal: Ordinal, words: Words, n_predictors: int = 0) -> "Items":
        """In one pass. The predictors, which end the rows, are not among its columns."""
        columns = rows.columns.take(range(len(rows.columns) - n_predictors))
        places = columns.positions_of(None if isinstance(ordinal, bool) else ordinal)
        found = dict(zip(places, rows.reduce(partial(_distinct, places), _united)))
        if many := columns.where([j for j in places if len(found[j]) > MOST_CATEGORIES]):
            raise DataError(
                f"Column {listing(many)} has over {MOST_CATEGORIES} distinct values, so it is not "
                "an ordinal item. List only the items in ordinal=, or merge categories."
            )
        if few := columns.where([j for j in places if len(found[j]) < 2]):
            raise DataError(f"Column {listing(few)} has fewer than two categories. Leave it out.")
        numbers = tuple(tuple(np.ravel(found.get(j, [])).tolist()) for j in range(len(columns)))
        return cls(columns, numbers, {k: own for k, own in words.items() if k in columns.labels})

    @cached_property
    def sizes(self) -> np.ndarray:
        """(p,): the number of categories, or 0."""
        return np.array(list(map(len, self.numbers)))

    @cached_property
    def _are_consecutive(self) -> np.ndarray:
        return np.array([(np.diff(numbers) == 1).all() for numbers in self.numbers])

    @property
    def is_item(self) -> np.ndarray:
        return self.sizes > 0

    @property
    def labels(self) -> list[Label]:
        return self.columns.where(self.is_item)

    def answers(self, column: int | np.integer) -> list[Label]:
        """An item's categories, as the user wrote them."""
        words, numbers = self.words.get(self.columns.labels[column]), self.numbers[column]
        return [words[int(x)] if words else int(x) if x.is_integer() else x for x in numbers]

    def coded(self, values: np.ndarray) -> np.ndarray:
        """A table's values (m, p), with each item's categories counted from 0.

        Any further columns stay as they are.
        """
        if values.shape[1] > (p := len(self.sizes)):
            return np.hstack([self.coded(values[:, :p]), values[:, p:]])
        # Answers that run 1, 2, 3 or so need no search.
        codes = values - np.array([numbers[0] if numbers else 0 for numbers in self.numbers])
        is_odd = (np.abs(codes - codes.round().clip(0, self.sizes - 1)) > 0).any(axis=0)
        for j in np.flatnonzero(self.is_item & (is_odd | ~self._are_consecutive)):
            own, numbers = values[:, j], np.array(self.numbers[j])
            places = np.searchsorted(numbers, own).clip(max=len(numbers) - 1)
            if (unseen := (numbers[places] != own) & ~np.isnan(own)).any():
                label, number = self.columns.labels[j], own[unseen.argmax()]
                words = dict(enumerate(self.words.get(label, ())))
                raise _unseen(label, words.get(number, float(number)), self.answers(j))
            codes[:, j] = np.where(np.isnan(own), np.nan, places)
        return codes

    def uncoded(self, codes: np.ndarray) -> np.ndarray:
        """The inverse of `coded`, for rows with no gaps."""
        values = np.array(codes, float)
        for j in np.flatnonzero(self.is_item):
            values[:, j] = np.take(self.numbers[j], codes[:, j].astype(int))
        return values

    def in_numbers(self, data: Data) -> Data:
        """New rows, with the answers that were fitted as words replaced by their numbers."""
        if self.words and isinstance(data, np.ndarray) and data.shape[1:] == self.sizes.shape:
            data = pd.DataFrame(data, columns=self.columns.index)
        with keeping_codes(self.columns.keep_codes):
            return in_numbers(data, self.words)

    def in_words(self, rows: Any) -> Any:
        """A frame of whole categories, with words where the fitted data had them."""
        return _each_frame(rows, partial(_spelt, self.words))


def checked_ordinal(ordinal: object) -> Ordinal:
    if isinstance(ordinal, bool | np.bool_):
        return bool(ordinal)
    if isinstance(ordinal, str) or not isinstance(ordinal, Iterable):
        raise ValueError(f"ordinal must be True, or a list of columns, not {ordinal!r}.")
    return Columns.from_labels(ordinal).labels or False


def words_in(
    data: Data, ordinal: Ordinal, predictors: Sequence[Label] = ()
) -> dict[Label, tuple[Label, ...]]:
    """The answers of those items that are ordered categoricals or booleans."""

    def is_item(label: Label) -> bool:
        is_listed = isinstance(ordinal, bool) or label in ordinal
        return is_listed and not _is_among(label, predictors)

    return ordered_answers(data, is_item)


def require_modelled(ordinal: Ordinal, predictors: Sequence[Label]) -> None:
    listed = () if isinstance(ordinal, bool) else ordinal
    if names := [label for label in listed if _is_among(label, predictors)]:
        raise ValueError(
            f"Column {listing(names)} is in ordinal=, but it only predicts, so it has no "
            "latent response. Leave it out of ordinal=, and pass it as numbers for one "
            "slope, or as text or a categorical for an effect of each category."
        )


def _is_among(label: Label, predictors: Sequence[Label]) -> bool:
    """A predictor may be named by one of its indicators, such as `site[north]`."""
    return any(str(x) == str(label) or str(x).startswith(f"{label}[") for x in predictors)


def in_numbers(data: Data, words: Words) -> Data:
    """Once it is a number from 0, an answer such as 99 or "Refused" could not be told."""
    if not words:
        return data
    refused = {} if codes_are_kept() else {label: no_answers(own) for label, own in words.items()}
    return _each_frame(data, partial(_counted, words, refused))


def _each_frame(data: Any, change: partial[pd.DataFrame]) -> Any:
    """`change` a table in memory now, and the blocks of any other as they are read."""
    if hasattr(data, "map_partitions"):
        return data.map_partitions(change, meta=change(data._meta))
    if is_parquet(data):
        stream = open_parquet(data)
        return replace(
            stream, blocks=lambda reader: ((at, n, change(x)) for at, n, x in stream.blocks(reader))
        )
    if is_stream(data):
        return map(change, data) if isinstance(data, Iterator) else _Changed(data, change)
    return data if isinstance(data, Table) or (frame := as_frame(data)) is None else change(frame)


@dataclass(frozen=True)
class _Changed:
    blocks: Iterable[Data]
    change: partial[pd.DataFrame]

    def __iter__(self) -> Iterator[Data]:
        return (_each_frame(block, self.change) for block in self.blocks)


def _counted(words: Words, refused: Words, frame: pd.DataFrame) -> pd.DataFrame:
    held = {
        k: [x for x in own if (frame[k] == x).any()] for k, own in refused.items() if k in frame
    }
    if held := {label: own for label, own in held.items() if own}:
        raise refusal(held)
    frame = frame.copy(deep=False)
    for label in (label for label in words if label in frame):
        answers = frame[label].astype(object)
        numbers = answers.map({word: float(k) for k, word in enumerate(words[label])}.get)
        if len(unseen := answers[numbers.isna() & answers.notna()]):
            raise _unseen(label, unseen.iloc[0], words[label])
        frame[label] = numbers.astype(float)
    return frame


def _spelt(words: Words, frame: pd.DataFrame) -> pd.DataFrame:
    for label, own in ((x, own) for x, own in words.items() if x in frame):
        answers = pd.Categorical.from_codes(frame[label].astype(int), own, ordered=True)
        frame[label] = answers.astype(bool) if isinstance(own[0], bool) else answers
    return frame


def _unseen(column: Label, answer: object, known: Sequence[Label]) -> DataError:
    shown = int(answer) if isinstance(answer, float) and answer.is_integer() else answer
    return DataError(
        f"Column {listing([column])} has the answer {listing([shown])}, which was not among those "
        f"fitted ({listing(known, MOST_CATEGORIES)}). Merge it with one of these, or make it NaN."
    )


def _distinct(places: Sequence[int], values: np.ndarray) -> list[np.ndarray]:
    found = (np.unique(values[:, j]) for j in places)
    return [own[~np.isnan(own)][: MOST_CATEGORIES + 1] for own in found]


def _united(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return [np.union1d(*pair)[: MOST_CATEGORIES + 1] for pair in zip(first, second)]
