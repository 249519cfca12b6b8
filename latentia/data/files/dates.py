"""A series' row labels as times, however the file spells them."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from latentia.data.times import Timeline, as_times
from latentia.errors import DataError, listing

_QUARTERS = (r"(?P<year>\d{4})\W*q(?P<part>[1-4])", r"q(?P<part>[1-4])\W*(?P<year>\d{4})")
_MONTHS = (r"(?P<year>\d{4})(?:\W*m|[-/.]|(?=\d\d$))(?P<part>0?[1-9]|1[0-2])",)
# pandas guesses the others. In these, a dash stands for any separator.
_DAYS = ("%d-%m-%y", "%m-%d-%y", "%d-%b-%y", "%b-%d-%y", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y")
_WHOLE_MONTHS = ("%m-%Y", "%b-%y", "%b-%Y", "%B-%Y", "%Y-%b", "%Y-%B")
_SERIAL_DAYS, _SERIAL_ORIGIN = (10_000, 80_000), "1899-12-30"  # a spreadsheet's, 1927 to 2119
_TIME_NAME = re.compile(r"(.*[ _.])?(date|day|time|month|quarter|period)", re.IGNORECASE)


def times_in(labels: pd.Index, pattern: str | None = None) -> pd.Index | None:
    """The first column of `labels` that holds times, as times; None if there is none.

    Args:
        labels: as the file wrote them. A year may have its quarter or month in another column.
        pattern: as for `strptime`, in place of a search for the spelling.
    """
    levels = [labels.get_level_values(level) for level in range(labels.nlevels)]
    named = {str(level.name).lower(): level.astype(str) for level in levels}
    parts = [name for name in ("year", "quarter", "month", "day") if name in named]
    if pattern is None and parts[:2] == ["year", "quarter"]:
        levels.insert(0, (named["year"] + "Q" + named["quarter"].str[-1]).rename("quarter"))
    elif pattern is None and parts[:2] == ["year", "month"]:
        joined = map("-".join, zip(*(named[name] for name in parts)))
        levels.insert(0, pd.Index(joined, name=parts[-1]))
    for level in levels:
        if level.inferred_type != "string" and as_times(level) is not None:
            return level
        if (times := _read(level.astype(str).fillna("").str.strip(), pattern)) is not None:
            return times.rename(level.name)
    if pattern is not None:
        raise DataError(
            f"No row label, such as {listing(labels[:1])}, is written as {pattern!r}. Name the "
            "column of dates with --row-labels."
        )
    return None


def _read(text: pd.Index, pattern: str | None) -> pd.Index | None:
    readings = _readings(text) if pattern is None else {pattern: _dates(text, pattern)}
    counts = {name: times.notna().sum() for name, times in readings.items()}
    if (most := max(counts.values(), default=0)) <= len(text) / 2:
        return None
    best = {name: readings[name] for name, count in counts.items() if count == most}
    name, times = next(iter(best.items()))
    if most < len(text):
        raise DataError(
            f"The row labels are times such as {listing(text[times.notna()][:1])}, but "
            f"{listing(text[times.isna()], 3)} is not written so. Correct it, or leave its line "
            "out with --skip."
        )
    if all(map(times.equals, best.values())):
        return times
    # Monthly dates read the wrong way round are twelve days of each January.
    even = [own for own in best.values() if _is_even(own)]
    if even and all(map(even[0].equals, even)):
        return even[0]
    other = next(own for own in best if not best[own].equals(times))
    at = np.argmax(times != best[other])
    raise DataError(
        f"The date {listing([text[at]])} can be {times[at]:%d %B %Y} or "
        f"{best[other][at]:%d %B %Y}. Say which with --date-format, as in {name!r} or {other!r}."
    )


def _readings(text: pd.Index) -> dict[str, pd.Index]:
    """By pattern. A label that does not fit it is NaT."""
    if text.str.fullmatch(r"\d+(\.0)?").all():
        text, numbers = text.str.removesuffix(".0"), text.astype(float)
        if str(text.name).lower() == "year":
            return {"%Y": numbers.astype(int)}
        if not _TIME_NAME.fullmatch(str(text.name)) or numbers.min() < _SERIAL_DAYS[0]:
            return {}
        if numbers.max() < _SERIAL_DAYS[1]:
            return {"serial": pd.to_datetime(numbers, unit="D", origin=_SERIAL_ORIGIN)}
    for freq, forms in (("Q", _QUARTERS), ("M", _MONTHS)):
        for form in forms:
            found = text.str.lower().str.extract(f"^{form}$")
            if found["year"].notna().mean() > 0.5:
                joined = found["year"] + ("Q" if freq == "Q" else "-") + found["part"]
                return {form: pd.PeriodIndex(joined, freq=freq)}
    sample = text[len(text) // 2]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas remarks whenever the other order is the one
        guesses = [guess_datetime_format(sample, dayfirst=order) for order in (False, True)]
    patterns = [own for own in guesses if own and "%d" in own and not re.match("%Y.?%d", own)]
    separators = re.findall(r"\W+", sample)
    for form in (*_DAYS, *_WHOLE_MONTHS):
        if len(fields := form.split("-")) == len(separators) + 1:
            patterns.append("".join(map("".join, zip(fields, [*separators, ""]))))
    patterns += ["ISO8601"] * bool(re.match(r"\d{4}-\d\d-\d\d", sample))
    return {pattern: _dates(text, pattern) for pattern in patterns}


def _dates(text: pd.Index, pattern: str) -> pd.Index:
    try:
        dates = pd.to_datetime(text, format=pattern, errors="coerce")
    except ValueError:  # offsets that change with the clocks; a bad pattern is raised again
        dates = pd.to_datetime(text, format=pattern, errors="coerce", utc=True)
    if "%y" not in pattern or (years := np.unique(dates.dropna().year)).size < 2:
        return dates
    # Two digits stand for 1969 to 2068, which would put 1968 after 1999.
    gaps = np.diff(years)
    if gaps.max() <= 100 - np.ptp(years):
        return dates
    return dates.where(dates.year <= years[gaps.argmax()], dates - pd.DateOffset(years=100))


def _is_even(times: pd.Index) -> bool:
    """Whether nearly every period from the first to the last has a row."""
    with suppress(DataError):
        timeline = Timeline.of(times)
        return not timeline.is_uneven and timeline.n_skipped <= len(times) / 5
    return False
