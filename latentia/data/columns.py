"""Column labels, and the rules by which one table's columns are found in another."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.errors import DataError, listing

Label = str | int


@dataclass(frozen=True)
class Columns:
    """Column labels. An array's columns are numbered from 0 and are not `named`."""

    labels: tuple[Label, ...]
    named: bool = True

    @classmethod
    def numbered(cls, count: int) -> "Columns":
        return cls(tuple(range(count)), named=False)

    @classmethod
    def as_found(cls, labels: Iterable[object]) -> "Columns":
        """Labels that may still repeat, which matters only for the columns that are kept."""
        return cls(tuple(int(x) if isinstance(x, Integral) else str(x) for x in labels))

    @classmethod
    def from_labels(cls, labels: Iterable[object]) -> "Columns":
        columns = cls.as_found(labels)
        columns._require_unique(columns.labels)
        return columns

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.labels)

    def where(self, selection: ArrayLike) -> list[Label]:
        """Labels at a boolean mask or at positions."""
        chosen = np.asarray(selection)
        positions = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return [self.labels[j] for j in positions]

    def take(self, positions: Sequence[int]) -> "Columns":
        return replace(self, labels=tuple(self.labels[j] for j in positions))

    def is_all(self, positions: Sequence[int]) -> bool:
        """Whether taking these positions would change nothing."""
        return list(positions) == list(range(len(self)))

    def positions_of(self, use: Sequence[Label] | None = None) -> list[int]:
        """Where the labels in `use` stand, in these columns' own order. By default, all."""
        wanted = dict.fromkeys(self.labels if use is None else Columns.as_found(use).labels)
        present = set(self.labels)
        if absent := [label for label in wanted if label not in present]:
            have = (
                f"The columns are {listing(self.labels, 20)}."
                if self.named
                else f"An array's columns are numbered, here {listing(self.labels)}; pass a "
                "data frame to use names."
            )
            raise DataError(f"The data have no column {listing(absent)}. {have}")
        self._require_unique(wanted)
        return [j for j, label in enumerate(self.labels) if label in wanted]

    def positions_in(
        self, given: "Columns", *, extra_ok: bool = False, owner: str = "the fit"
    ) -> list[int]:
        """Where each of `owner`'s columns stands in new data: by name if both have names."""
        if not (self.named and given.named):
            if len(given) == len(self):
                return list(range(len(self)))
            # Columns that were picked from an array by number are found by number again.
            if not (extra_ok and not self.named and set(self.labels) <= set(given.labels)):
                raise DataError(
                    f"{owner.capitalize()} has {len(self)} columns; the data have {len(given)}."
                )
        place = {label: j for j, label in enumerate(given.labels)}
        own = set(self.labels)
        differences = {
            "missing": [label for label in self.labels if label not in place],
            f"not in {owner}": [] if extra_ok else [x for x in given.labels if x not in own],
        }
        if any(differences.values()):
            found = "; ".join(f"{k}: {listing(v)}" for k, v in differences.items() if v)
            raise DataError(f"The columns differ from {owner}'s ({found}). Pass the same columns.")
        given._require_unique(own)
        return [place[label] for label in self.labels]

    def _require_unique(self, labels: Iterable[Label]) -> None:
        counts = Counter(self.labels)
        if repeated := [label for label in dict.fromkeys(labels) if counts[label] > 1]:
            raise DataError(
                f"Column names must be unique; rename the repeated {listing(repeated)}."
            )
