import pandas as pd
import pytest

from latentia.data.files.dates import times_in
from latentia.errors import DataError

MONTHS = pd.date_range("1966-11-01", periods=40, freq="MS")
DAYS = pd.bdate_range("2023-12-20", periods=40)


def starts(times):
    return list(times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times)


WHOLE = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"]
WHOLE += ["%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%Y-%m-%d %H:%M:%S", "%m/%d/%Y %H:%M"]


@pytest.mark.parametrize("pattern", WHOLE)
def test_dates_are_read_in_any_spelling_and_order(pattern):
    for dates in (DAYS, MONTHS[::-1]):
        assert starts(times_in(dates.strftime(pattern).rename("date"))) == list(dates)


@pytest.mark.parametrize("pattern", ["%Y-%m", "%YM%m", "%Y%m", "%m/%Y", "%b-%y", "%B %Y", "%Y %b"])
def test_months(pattern):
    assert starts(times_in(MONTHS.strftime(pattern).rename("month"))) == list(MONTHS)


@pytest.mark.parametrize("pattern", ["%YQ%q", "%Y q%q", "%Y:Q%q", "Q%q %Y"])
def test_quarters(pattern):
    quarters = pd.period_range("1999Q3", periods=9, freq="Q")
    assert times_in(quarters.strftime(pattern)).equals(quarters)


def test_times_among_other_labels_and_in_several_columns():
    def labels(**columns):
        return pd.MultiIndex.from_frame(pd.DataFrame(columns).astype(str))

    assert starts(times_in(labels(site="a", when=DAYS))) == list(DAYS)
    assert starts(times_in(labels(Year=MONTHS.year, Month=MONTHS.month))) == list(MONTHS)
    assert starts(times_in(labels(year=DAYS.year, month=DAYS.month, day=DAYS.day))) == list(DAYS)
    assert str(times_in(labels(year=[2001, 2002], quarter=[4, 1]))[1]) == "2002Q1"
    assert times_in(labels(year=[2002, 2001])).tolist() == [2002, 2001]
    assert str(times_in(labels(date=[45292, 45293]))[0].date()) == "2024-01-01"
    assert times_in(labels(id=[45292, 45293], name=["Ann", "May"])) is None


def test_an_ambiguous_or_mistyped_date_is_refused_with_the_way_out():
    few = pd.Index(["01/02/2024", "03/05/2024", "04/05/2024", "11/12/2024"])
    with pytest.raises(DataError, match=r"02 January 2024 or 01 February 2024.*--date-format"):
        times_in(few)
    assert times_in(few, "%d/%m/%Y")[0].month == 2
    with pytest.raises(DataError, match="No row label"):
        times_in(few, "%Y-%m")
    with pytest.raises(DataError, match="'2024-02-30' is not written so"):
        times_in(DAYS.strftime("%Y-%m-%d").insert(3, "2024-02-30"))
