"""Which rows each fold of a cross-validation trains on, and which it scores."""

import hashlib
from collections.abc import Iterable, Sized
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from latentia.data.table import Table
from latentia.errors import DataError, check_count, listing

Pairs = Iterable[tuple[ArrayLike, ArrayLike]]


@runtime_checkable
class Splitter(Protocol):
    def split(self, rows: np.ndarray, /) -> Pairs: ...


class Split(NamedTuple):
    """For one table, two splits have the same label only if they have the same folds."""

    label: str
    pairs: list[tuple[np.ndarray, np.ndarray]]  # positions in the table; none of an empty row


Folds = int | Splitter | Pairs


def split(table: Table, folds: Folds, seed: int) -> Split:
    held = ~np.isnan(table.values).all(axis=1)
    if isinstance(folds, str | bytes) or not isinstance(folds, Splitter | Iterable):
        rows = np.flatnonzero(held)
        if (count := check_count("folds", folds, 2)) > len(rows):
            raise DataError(f"{count} folds need as many rows; the data have {len(rows)}.")
        fold_of = np.random.default_rng(seed).permutation(len(rows)) % count
        pairs = [(rows[fold_of != fold], rows[fold_of == fold]) for fold in range(count)]
        return Split(f"{count}-fold (seed {seed})", pairs)
    given = folds.split(table.values) if isinstance(folds, Splitter) else folds
    pairs = [_checked(pair, number, table, held) for number, pair in enumerate(given)]
    if not pairs:
        raise ValueError("folds holds no (train, test) pair. A generator can be used only once.")
    marks = sorted(hashlib.sha256(np.r_[train, -1, test]).digest() for train, test in pairs)
    return Split(f"given folds ({hashlib.sha256(b''.join(marks)).hexdigest()[:8]})", pairs)


def _checked(
    pair: tuple[ArrayLike, ArrayLike], number: int, table: Table, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(pair, Sized) or len(pair) != 2:
        raise ValueError(f"Fold {number} of folds is not a (train, test) pair of row positions.")
    train, test = (
        _positions(rows, held, f"Fold {number} has {{}} {role} rows")
        for rows, role in zip(pair, ("training", "test"))
    )
    if len(both := np.intersect1d(train, test)):
        raise DataError(
            f"Fold {number} both trains and tests on row {listing(table.index[both])}, so its "
            "score would not be held out."
        )
    return train, test


def _positions(given: ArrayLike, held: np.ndarray, fault: str) -> np.ndarray:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == held.shape:
        rows = np.flatnonzero(rows)
    whole = rows.ndim == 1 and rows.dtype.kind in "iu"
    if rows.size and not (whole and rows.min() >= 0 and rows.max() < len(held)):
        raise DataError(
            f"{fault.format('unusable')}. Give positions from 0 to {len(held) - 1:,}, not labels, "
            f"or a mask of length {len(held):,}."
        )
    if not rows.size or not held[rows].any():
        raise DataError(f"{fault.format('no')} with an observed cell.")
    return np.sort(rows[held[rows]]).astype(np.int64)
