"""Values that were read as answers but may mean missing, and the reverse."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product

import numpy as np

from latentia.data.files.cells import labelled_code, spelling
from latentia.data.files.options import Options
from latentia.errors import listing

# 77, 888, 99.99, 98, 997, 999.25, and any negative whole number
_LIKE_A_CODE = re.compile(r"-?(([5-9])\2+(\.\2+)?|9+\d?|9{3,}\.\d+|9+\.9+8?|[78])|-\d+")
_NO_ANSWER = re.compile(
    r"\b(do(n'?t| not) know|can(no|')t (say|choose)|refus(ed|al)|declined?|prefer not"
    r"|no (answer|response|opinion)|not (applicable|asked|answered|stated|ascertained)"
    r"|inapplicable|does not apply|skipped|missing|dk|n/a|iap|weiss nicht|keine angabe"
    r"|ne sai[st] pas|no (sabe|contesta))\b|^na$"
)
_FEWEST_OTHERS = 8
_MOST_CODES_AT_AN_END = 5
_FEWEST_REPEATS = 3
_LONGEST_SCALE = 10


class CodeWatch:
    """Looks at each block of a pass, in bounded memory. `labels` are the columns' value labels."""

    def __init__(self, names: Sequence[str], labels: Sequence[Mapping[float, str]]) -> None:
        self._names = names
        self._labels = [_no_answers(own.items()) for own in labels]
        self._met: list[dict[float, str]] = [{} for _ in names]
        self._kept: list[np.ndarray] = []  # the first block, then the extremes of each later one

    def add(self, values: np.ndarray) -> None:
        for j, labels in enumerate(self._labels):
            self._met[j] |= {code: x for code, x in labels.items() if code in values[:, j]}
        if self._kept:
            values = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        self._kept.append(values)

    def notes(self, words: Sequence[Mapping[str, float]], options: Options) -> list[str]:
        """`words` holds the words that each column had, and the values that they were given."""
        if not self._kept:
            return []
        columns, notes = dict(zip(self._names, np.concatenate(self._kept).T)), []
        labelled = {
            name: met
            for name, own, read in zip(self._names, self._met, words)
            if (met := own | _no_answers((x, w) for w, x in read.items() if labelled_code(w)))
        }
        if labelled:
            pairs = {f"{_typed(x)} ({w!r})": x for own in labelled.values() for x, w in own.items()}
            notes.append(
                f"In column {listing(labelled)}, the code {', '.join(list(pairs)[:8])} is read as "
                f"a number. If it means missing, pass {_advice(labelled, columns, options)}."
            )
        far = {
            name: codes
            for name, values in columns.items()
            if (codes := [x for x in _far_codes(values) if x not in labelled.get(name, {})])
        }
        if far:
            shown = listing(sorted({_typed(code) for own in far.values() for code in own}))
            notes.append(
                f"{shown} lies far from the other values in column {listing(far)}, and is read as "
                f"a number. If it means missing, pass {_advice(far, columns, options)}."
            )
        # Of the usual words for missing, this one alone is also a usual answer.
        if names := [name for name, own in zip(self._names, words) if np.isnan(own.get("none", 0))]:
            notes.append(
                f"'None' in column {listing(names)} is read as missing. Pass "
                f"{options.spell('missing', ['None'])} to confirm that, or "
                f"{options.spell('levels', {'None': 0})} if it means zero."
            )
        return notes


def _no_answers(labels: Iterable[tuple[float, str]]) -> dict[float, str]:
    return {code: label for code, label in labels if _NO_ANSWER.search(spelling(label))}


def _far_codes(values: np.ndarray) -> list[float]:
    """The lowest and highest values, if they look like codes and stand apart from the rest."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 2 or counts.sum() <= _FEWEST_OTHERS:
        return []
    points, times = distinct.tolist(), counts.tolist()
    last = len(points) - 1
    lowest, highest = (x[:_MOST_CODES_AT_AN_END] for x in (range(last), range(last, 0, -1)))
    inner = points[highest[-1] - 1] - points[lowest[-1] + 1]
    if 2 * inner > points[-1] - points[0] and all(times[i] < _FEWEST_REPEATS for i in (0, last)):
        return []  # as for most measurements, and wide tables have many
    like = {i: _is_like_a_code(points[i]) for i in (*lowest, *highest)}

    def n_others(low: int, high: int) -> int:
        return int(counts[low : high + 1].sum())

    def is_apart(i: int, low: int, high: int) -> bool:
        code, span = points[i], points[high] - points[low]
        gap = max(points[low] - code, code - points[high])
        repeats = times[i] >= _FEWEST_REPEATS
        if not like[i]:
            rare = high - low > 1 and 2 * n_others(low, high) > counts.sum()
            return bool(rare and gap > (10 if repeats else 1000) * span)
        if abs(code) < 9 and (low == high or code == -points[-1]):
            return False  # one of two values, or the end of a scale from -3 to 3
        on_a_scale = span == high - low <= _LONGEST_SCALE and gap > 1
        only_negative = code < 0 <= points[low] and span > _LONGEST_SCALE
        return gap > span or (repeats and (on_a_scale or only_negative))

    def reach(end: range) -> range:
        """How many values from this end could be codes."""
        could = [like[i] or times[i] > 1 or i == end[0] for i in end]
        return range([*could, False].index(False), -1, -1)

    ends = product(reach(lowest), reach(highest))
    for n_low, n_high in sorted(ends, key=sum, reverse=True):
        low, high = n_low, last - n_high
        outer = [*range(low), *range(high + 1, last + 1)]
        apart = low <= high and all(is_apart(i, low, high) for i in outer)
        if apart and n_others(low, high) >= _FEWEST_OTHERS:
            return [points[i] for i in outer]
    return []


def _advice(
    found: Mapping[str, Collection[float]], columns: Mapping[str, np.ndarray], options: Options
) -> str:
    """By column, where another column may hold the same number as a real value."""
    codes = sorted({code for own in found.values() for code in own})
    for name, values in columns.items():
        real = values[np.isfinite(values) & ~np.isin(values, list(found.get(name, [])))]
        if len(real) and any(real.min() <= code <= real.max() for code in codes):
            return options.spell("missing", {k: list(map(_typed, v)) for k, v in found.items()})
    return options.spell("missing", list(map(_typed, codes)))


def _is_like_a_code(value: float) -> bool:
    return bool(_LIKE_A_CODE.fullmatch(str(_typed(value))))


def _typed(value: float) -> float:
    """As the user would type it: 99 for 99.0, and -99.9 for its single-precision neighbour."""
    if float(value).is_integer():
        return int(value) if abs(value) < 1e16 else value
    return float(str(single)) if float(single := np.float32(value)) == value else value
