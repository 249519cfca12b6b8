"""Where each row of a series stands in time: its order, skipped periods, and the dates to come."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentia.errors import DataError, counted, listing

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?")
_QUARTER = re.compile(r"\d{4}-?Q[1-4]")
_DAY = pd.Timedelta(days=1)
_LONGEST_HOLIDAY = 7  # working days
_MOST_PERIODS_A_ROW = 20
_JITTER = 0.3  # of a period: a week's Friday may be its Thursday, or its Wednesday


def as_times(index: pd.Index) -> pd.Index | None:
    """The index as dates, periods, durations or years; None if it holds anything else.

    Text counts if it is all ISO dates or all quarters, and whole numbers if they are named "year".
    """
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if index.nlevels > 1 or not len(index):
        return None
    kind = index.inferred_type
    if kind == "integer":
        return index if str(index.name).lower() == "year" else None
    try:
        if kind in ("date", "datetime"):
            return pd.DatetimeIndex(index)
        if kind == "string" and all(map(_ISO_DATE.fullmatch, index.dropna())):
            return pd.to_datetime(index, format="ISO8601")
        if kind == "string" and all(map(_QUARTER.fullmatch, index.dropna())):
            return pd.PeriodIndex(index, freq="Q")
    except ValueError:  # such as the thirteenth month, or several time zones
        pass
    return None


class _Spacing(NamedTuple):
    moves: np.ndarray  # (n - 1,): the periods from each time to the next
    step: Any  # one period, as something to add to a time; None if the times are uneven


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows as given, placed among evenly spaced periods that run from the first to the last.

    Rows whose index holds no times are consecutive, in the order given.
    """

    positions: np.ndarray  # (n,): the period of each row, from 0
    times: pd.Index  # the rows' times in order, or else their labels
    step: Any = None
    is_uneven: bool = False  # the times fit no period, so the rows count as consecutive

    @classmethod
    def of(cls, index: pd.Index) -> "Timeline":
        """It refuses a missing or repeated time, and times that are nearly all skipped."""
        times = as_times(index)
        if times is None:
            return cls(np.arange(len(index)), index, _even_step(index))
        _require_distinct(times, index)
        order = times.argsort()
        ordered = times[order]
        moves, step = _spacing(ordered)
        positions = np.empty(len(index), int)
        positions[order] = np.concatenate([[0], np.cumsum(moves)])[: len(index)]
        if moves.sum() > _MOST_PERIODS_A_ROW * len(index):
            ends = index[order[moves.argmax() + np.arange(2)]]
            raise DataError(
                f"The times span {counted(int(moves.sum()) + 1, 'period')}, of which only "
                f"{len(index):,} have a row; the longest gap is between {listing(ends)}. Correct "
                "those times, or take the rows as consecutive with reset_index(drop=True)."
            )
        return cls(positions, ordered, step, step is None and len(index) > 1)

    def __len__(self) -> int:
        """The periods, with the skipped ones."""
        return int(self.positions.max(initial=-1)) + 1

    @property
    def n_skipped(self) -> int:
        return len(self) - len(self.positions)

    @property
    def order(self) -> np.ndarray:
        """(n,): the rows' numbers, from the earliest to the latest."""
        return np.argsort(self.positions)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """(periods, p) from the rows (n, p), with NaN where skipped. `[positions]` undoes it."""
        series = np.full((len(self), *values.shape[1:]), np.nan)
        series[self.positions] = values
        return series

    def following(self, steps: int) -> pd.Index:
        """The labels of the next periods. With no step to go by, they are numbered on."""
        if self.step is None:
            return pd.RangeIndex(len(self), len(self) + steps)
        last = self.times[-1]
        labels = [last + ahead * self.step for ahead in range(1, steps + 1)]
        return pd.Index(labels, name=self.times.name).astype(self.times.dtype)


def _require_distinct(times: pd.Index, index: pd.Index) -> None:
    if times.hasnans:
        raise DataError(
            f"The time of row {listing(np.flatnonzero(times.isna()))}, counted from 0, is missing. "
            "Fill it in, or drop the row."
        )
    if not times.is_unique:
        raise DataError(
            f"The time {listing(index[times.duplicated()].unique())} is repeated, and a series has "
            "one row a period. Drop or average the repeats; for several subjects, fit each alone."
        )


def _even_step(index: pd.Index) -> int | None:
    """Of whole numbers that rise evenly."""
    if index.inferred_type != "integer" or len(index) < 2 or index.hasnans:
        return None
    gaps = np.diff(index.to_numpy(np.int64))
    return int(gaps[0]) if gaps[0] > 0 and (gaps == gaps[0]).all() else None


def _spacing(times: pd.Index) -> _Spacing:
    if len(times) < 2:
        step = 1 if isinstance(times, pd.PeriodIndex) else getattr(times, "freq", None)
        return _Spacing(np.zeros(0, int), step)
    if isinstance(times, pd.DatetimeIndex):
        return _spacing_of_dates(times)
    if isinstance(times, pd.TimedeltaIndex):
        moves, ticks = _multiples(np.diff(times.asi8))
        return _Spacing(moves, ticks and pd.Timedelta(ticks, times.unit))
    if not isinstance(times, pd.PeriodIndex):
        return _multiples(np.diff(times.to_numpy(np.int64)))
    if times.freqstr in ("D", "B"):
        moves = _spacing_of_dates(times.to_timestamp()).moves
        return _Spacing(moves, max(1, int(np.median(np.diff(times.asi8) / moves))))
    moves, step = _multiples(np.diff(times.asi8))
    return _Spacing(moves, step and max(1, step // times.freq.n))


def _spacing_of_dates(times: pd.DatetimeIndex) -> _Spacing:
    if times.freq is not None:
        return _Spacing(np.ones(len(times) - 1, int), times.freq * int(np.sign(times.freq.n)))
    # By the wall clock, a day on which the clocks change is as long as any other.
    dates = times.tz_localize(None).normalize()
    days = ((dates[1:] - dates[:-1]) // _DAY).to_numpy()
    if days.min() == 0:
        moves, ticks = _multiples(np.diff(times.asi8))
        return _Spacing(moves, ticks and pd.Timedelta(ticks, times.unit))
    months = np.diff(12 * dates.year + dates.month)
    is_by_month = dates.day.nunique() == 1 or dates.is_month_end.all() or (days % days.min()).any()
    if months.min() > 0 and np.median(days) >= 28 and is_by_month:
        moves, count = _multiples(months)
        return _Spacing(moves, count and _months(dates, count))
    if np.median(days) < 2 and (working := _working_days(dates)) is not None:
        return working
    moves, count = _multiples(days)
    return _Spacing(moves, count and pd.DateOffset(days=count))


def _months(dates: pd.DatetimeIndex, count: int) -> pd.DateOffset:
    for anchor in (pd.offsets.MonthEnd, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin):
        if dates.day.nunique() > 1 and all(map(anchor().is_on_offset, dates[-12:])):
            return anchor(count)
    return pd.DateOffset(months=count)


def _working_days(dates: pd.DatetimeIndex) -> _Spacing | None:
    """Of daily data that leave out some days of the week, whose holidays are then no gaps."""
    counts = np.bincount(dates.day_of_week, minlength=7)
    is_open = counts > counts.max() / 10
    if dates[-1] - dates[0] < 14 * _DAY:  # too short to show every working day
        is_open = np.arange(7) < (7 if counts[5:].any() else 5)
    if is_open.all():
        return None
    days = dates.to_numpy().astype("M8[D]")
    moves = np.busday_count(days[:-1], days[1:], is_open)
    step = pd.offsets.CustomBusinessDay(weekmask="".join(map(str, is_open.astype(int))))
    return _Spacing(np.where(moves > _LONGEST_HOLIDAY + 1, moves, 1), step)


def _multiples(gaps: np.ndarray) -> _Spacing:
    """Gaps between times as whole numbers of a usual short gap, if they nearly are."""
    for share in (0.5, 0.1):
        step = int(np.quantile(gaps, share, method="lower"))
        moves = np.rint(gaps / step).astype(int)
        if moves.min() > 0 and np.mean(np.abs(gaps / step - moves) <= _JITTER) >= 0.9:
            return _Spacing(moves, step)
    return _Spacing(np.ones(len(gaps), int), None)
