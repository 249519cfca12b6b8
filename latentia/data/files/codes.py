"""Values that were read as answers but may mean missing, and the reverse."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import filterfalse
from numbers import Real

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
    return {
        code: label
        for code, label in labels
        if isinstance(code, Real) and _NO_ANSWER.search(spelling(label))
    }


def _far_codes(values: np.ndarray) -> list[float]:
    """The body of a column grows from its middle, until all that is left stands apart from it."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if counts.sum() <= _FEWEST_OTHERS:
        return []
    points, times, total = distinct.tolist(), counts.tolist(), int(counts.sum())
    places = range(len(points))
    outer = sorted({*places[:_MOST_CODES_AT_AN_END], *places[-_MOST_CODES_AT_AN_END:]})
    inner = places[_MOST_CODES_AT_AN_END:-_MOST_CODES_AT_AN_END]
    filled = inner and 2 * (points[inner[-1]] - points[inner[0]]) > points[-1] - points[0]
    if filled and max(times[0], times[-1]) < _FEWEST_REPEATS:
        return []  # as for most measurements, and wide tables have many
    like = {i: bool(_LIKE_A_CODE.fullmatch(str(_typed(points[i])))) for i in outer}
    inner = inner or range(usual := min(outer, key=lambda i: (like[i], -times[i])), usual + 1)
    low, high = inner[0], inner[-1]

    def distance(i: int) -> float:
        return max(points[low] - points[i], points[i] - points[high])

    def is_apart(i: int) -> bool:
        code, gap, span = points[i], distance(i), points[high] - points[low]
        repeats = times[i] >= _FEWEST_REPEATS
        if not like[i]:
            rare = high - low > 1 and 2 * n_others > total
            return rare and gap > (10 if repeats else 1000) * span
        if abs(code) < 9 and (low == high or code == -points[-1]):
            return False  # one of two values, or the end of a scale from -3 to 3
        on_a_scale = span == high - low <= _LONGEST_SCALE and gap > 1
        only_negative = code < 0 <= points[low] and span > _LONGEST_SCALE
        return gap > span or (repeats and (on_a_scale or only_negative or 2 * gap > span > 20))

    while True:
        outer = [i for i in outer if not low <= i <= high]
        n_others = total - sum(times[i] for i in outer)
        near = next(filterfalse(is_apart, sorted(outer, key=distance)), None)
        if near is None:
            return [points[i] for i in outer] if n_others >= _FEWEST_OTHERS else []
        low, high = min(low, near), max(high, near)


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


def _typed(value: float) -> float:
    """As the user would type it: 99 for 99.0, and -99.9 for its single-precision neighbour."""
    if float(value).is_integer():
        return int(value) if abs(value) < 1e16 else value
    return float(str(single)) if float(single := np.float32(value)) == value else value
