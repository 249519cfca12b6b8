"""Rows find their place in time, whatever the calendar."""

import numpy as np
import pandas as pd
import pytest

import latentia as lt
from latentia.data.times import Timeline, as_times

CALENDARS = {
    "months": pd.date_range("2019-01-01", periods=43, freq="MS"),
    "month ends": pd.date_range("2019-01-31", periods=43, freq="ME"),
    "last working days": pd.date_range("2019-01-31", periods=43, freq="BME"),
    "quarters": pd.date_range("1959-04-01", periods=43, freq="QS", name="date"),
    "years": pd.date_range("1980-12-31", periods=43, freq="YE"),
    "weeks": pd.date_range("2020-01-03", periods=43, freq="W-FRI"),
    "four weeks": pd.date_range("2020-01-03", periods=43, freq="28D"),
    "days as the clocks change": pd.date_range("2021-03-01", periods=43, tz="Europe/Paris"),
    "hours as they do": pd.date_range("2021-03-27", periods=43, freq="h", tz="Europe/Paris"),
    "periods": pd.period_range("2001Q1", periods=43, freq="Q"),
    "durations": pd.timedelta_range(0, periods=43, freq="4ms"),
    "numbered years": pd.Index(range(1980, 2023), name="Year"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_shuffled_times_with_skipped_periods_are_placed_and_continued(name):
    times = CALENDARS[name]
    kept = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(40), [5, 17, 18]))
    timeline = Timeline.of(times[kept])
    assert list(timeline.positions) == list(kept)
    assert (len(timeline), timeline.n_skipped) == (40, 3)
    assert list(timeline.following(3)) == list(times[40:])
    assert list(Timeline.of(times[:40][::-1]).following(3)) == list(times[40:])
    series = timeline.spread(kept[:, None] * 1.0)
    assert list(np.flatnonzero(np.isnan(series))) == [5, 17, 18]


def test_weekends_and_holidays_are_no_gaps_but_a_lost_month_is():
    days = pd.bdate_range("2021-01-04", periods=100)
    timeline = Timeline.of(days.delete([10, 40, 41]))
    assert timeline.n_skipped == 0
    assert list(timeline.following(2).day_name()) == ["Monday", "Tuesday"]
    assert Timeline.of(days.delete(range(30, 52))).n_skipped == 22


def test_text_is_a_time_only_where_that_is_certain():
    assert Timeline.of(pd.Index(["2020-04-01", "2020-01-01", "2020-10-01"])).n_skipped == 1
    assert list(Timeline.of(pd.Index(["2020Q2", "2020Q1"])).positions) == [1, 0]
    for labels in (["01/02/2020", "01/03/2020"], ["2020-13", "2020-14"], [3, 1, 2], ["a", "b"]):
        assert as_times(pd.Index(labels)) is None
        assert list(Timeline.of(pd.Index(labels)).positions) == list(range(len(labels)))
    assert list(Timeline.of(pd.RangeIndex(10, 20, 2)).following(2)) == [20, 22]


def test_uneven_times_count_as_consecutive():
    seconds = np.random.default_rng(0).exponential(100, 200).cumsum()
    timeline = Timeline.of(pd.to_datetime(seconds, unit="s"))
    assert timeline.is_uneven and len(timeline) == 200


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["2020-01-01", "2020-02-01", "2020-01-01"], "2020-01-01.* is repeated"),
        (["2020-01-01", None, "2020-03-01"], "row 1, counted from 0, is missing"),
        (["1920-01-01", "2020-02-01", "2020-03-01", "2020-04-01"], "longest gap is between 1920"),
    ],
)
def test_bad_times_are_refused(labels, message):
    with pytest.raises(lt.DataError, match=message):
        Timeline.of(pd.DatetimeIndex(labels))
