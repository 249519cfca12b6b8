"""Headers of several lines, tables one under another, and the limits on a line."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import latentia as lt
from latentia.data.files import delimited
from tests.data.files.conftest import advice, read_noting


@pytest.fixture
def table(X):
    return pd.DataFrame(X[:60, :4].round(4), columns=list("abcd"))


def body(table):
    return table.to_csv(index=False, header=False)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("level_names", [None, ["Price", "Ticker"]])
def test_a_header_of_two_levels(tmp_path, table, suffix, level_names):
    table.index = pd.date_range("2023-03-01", periods=60, name="Day")
    table.columns = pd.MultiIndex.from_product([["High", "Low"], ["X", "Y"]], names=level_names)
    path = tmp_path / f"a.{suffix}"
    table.to_csv(path) if suffix == "csv" else table.to_excel(path)
    for options in ({}, {"header": [1, 2]}):
        read = lt.read_table(path, row_labels="Day", **options)
        assert list(read) == ["High X", "High Y", "Low X", "Low Y"]
        assert read.index.tolist() == table.index.tolist()
        assert_array_equal(read, table)


def test_the_line_of_index_names_is_not_a_row(saved, table):
    table.index = pd.date_range("2023-03-01", periods=60, name="Day")
    table.columns = pd.MultiIndex.from_product([list("abcd"), ["X"]], names=["Price", "Ticker"])
    read, _ = read_noting(saved(table.to_csv()))
    assert list(read) == list("abcd") and read.index.name == "Day"
    assert_array_equal(read, table)


@pytest.mark.parametrize(
    "header, names",
    [
        ("Rate these,,Age,Sex\nTea,Milk,Response,Response\n", ["Tea", "Milk", "Age", "Sex"]),
        ("Rate these,,,Age\nTea,Milk,Wine,\n", ["Tea", "Milk", "Wine", "Age"]),
        ("Age,Height,Rate these,\n,,Tea,Milk\n", ["Age", "Height", "Tea", "Milk"]),
        ("Before,,After,\nx,y,x,y\n", ["Before x", "Before y", "After x", "After y"]),
        ("A,A,A,A\nu,u,v,v\nx,y,x,y\n", ["A u x", "A u y", "A v x", "A v y"]),
    ],
)
def test_names_that_take_several_lines(saved, table, header, names):
    read = lt.read_table(saved("Export of 3 May\n\n" + header + body(table)))
    assert read.equals(table.set_axis(names, axis=1))


def test_a_dated_first_row_of_gaps_is_data(saved, table):
    table.columns = pd.MultiIndex.from_product([["High", "Low"], ["X", "Y"]])
    changes = table.set_axis(pd.date_range("2023-03-01", periods=60)).diff()
    assert_array_equal(read_noting(saved(changes.to_csv()))[0], changes)


@pytest.mark.parametrize("last", ["2,5;1", '"2,5",1'])
def test_a_decimal_comma_after_many_whole_numbers(saved, last):
    separator = last[-2]
    text = f"a{separator}b\n" + f"1{separator}2\n3{separator}1\n" * 10_000 + last
    assert lt.read_table(saved(text)).a.iloc[-1] == 2.5


def test_a_second_line_of_numbers_must_be_named(saved, table):
    path = saved("A,A,B,B\n2020,2021,2020,2021\n" + body(table))
    with pytest.raises(lt.DataError, match="repeated") as error:
        lt.read_table(path)
    read = lt.read_table(path, **advice(error.value, "header"))
    assert read.equals(table.set_axis(["A 2020", "A 2021", "B 2020", "B 2021"], axis=1))


@pytest.mark.parametrize("header", ["", "a b c d\n"])
def test_a_first_row_of_the_users_gaps_is_data(saved, table, header):
    text = header + "2.5 * * *\n" + body(table).replace(",", " ")
    read = lt.read_table(saved(text), missing="*", **({} if header else {"header": None}))
    assert len(read) == 61 and read.iloc[0].isna().sum() == 3
    if not header:
        assert read_noting(saved(text), missing="*")[0].equals(read)


def test_a_first_row_of_refusals_is_not_taken_for_units(saved, table):
    with pytest.raises(lt.DataError, match="Line 2, column 'a' holds 'lost'"):
        lt.read_table(saved("a,b,c,d\nlost,lost,lost,lost\n" + body(table) + "1,lost,2,3\n"))


@pytest.mark.parametrize(
    "between", ["\n", "Wave 2\n", "\n Wave 2, weighted\n\n", ",,,\nWave 2,,,\n"]
)
@pytest.mark.parametrize("names", ["abcd", "xy", "uvwxyz"])
def test_stacked_tables(saved, table, X, between, names):
    second = pd.DataFrame(X[60:70, : len(names)], columns=list(names))
    path = saved(table.to_csv(index=False) + between + second.to_csv(index=False))
    read, said = read_noting(path)
    assert read.equals(table) and "second table" in said
    assert lt.read_table(path, **advice(said, "header")).equals(second)


def test_a_narrow_table_above_a_wide_one_is_not_passed_over_in_silence(saved, table, X):
    wide = pd.DataFrame(X[60:90].round(4), columns=list("uvwxyz"))
    narrow = table[["a", "b"]][:8]
    path = saved(narrow.to_csv(index=False) + "\n" + wide.to_csv(index=False))
    read, said = read_noting(path)
    assert read.equals(wide) and "header=1 for the other" in said
    assert lt.read_table(path, **advice(said, "header")).equals(wide)
    assert read_noting(path, header=1)[0].equals(narrow)


def test_a_second_table_is_found_wherever_a_block_ends(saved, table, monkeypatch):
    monkeypatch.setattr(delimited, "_FEWEST_PLAIN_LINES", 1)
    monkeypatch.setattr(delimited, "BLOCK_CELLS", 1)
    path = saved("\nAgain\n".join([table[:12].to_csv(index=False)] * 2))
    for n_lines in range(1, 16):
        monkeypatch.setattr(delimited, "_FEWEST_BLOCK_LINES", n_lines)
        assert read_noting(path)[0].equals(table[:12])


def test_stacked_tables_on_a_sheet(tmp_path, table):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        table.to_excel(book, index=False)
        (table + 1).to_excel(book, index=False, startrow=63)
    read, said = read_noting(tmp_path / "a.xlsx")
    assert read.equals(table) and "second table starts on row 64" in said


def test_words_set_apart_below_the_table(saved, table):
    read, said = read_noting(saved(table.to_csv(index=False) + "\nSource: us, 3 May\n"))
    assert read.equals(table) and "Line 63, below the table" in said


def test_a_triangle_points_to_the_matrix_reader(saved):
    for text in (",a,b,c\na,1\nb,.5,1\nc,.4,.3,1\n", ",a,b,c\na,1,,\nb,.5**,1,\nc,.4*,.3,1\n"):
        with pytest.raises(lt.DataError, match=r"lt\.read_matrix"):
            lt.read_table(saved(text))


@pytest.mark.parametrize(
    "line, message",
    [
        ("1.5," * 600_000, "more than 500,000 cells"),
        ("x" * (delimited.LONGEST_LINE + 1), "more than 16,777,216 characters"),
    ],
    ids=["cells", "characters"],
)
@pytest.mark.parametrize("n_before", [0, 300])
def test_the_limits_on_a_line(saved, line, message, n_before):
    packed = gzip.compress(("1.5,2\n" * n_before + line).encode(), 1)
    with pytest.raises(lt.DataError, match=message):
        lt.read_table(saved(packed, "a.csv.gz"))


def test_a_short_line_in_a_long_file(saved):
    lines = ['"a, b",1.5,'] * 700
    lines[5], lines[600] = '"c",2,4', '"a, b",1.5'
    with pytest.raises(lt.DataError, match="Line 602 has 2 cells"):
        lt.read_table(saved("\n".join(["who,x,y", *lines])))


@pytest.mark.parametrize("line", ["1.5,2", "1.5", "1.5,2,x,y"])
def test_an_odd_line_in_a_long_file_that_ends_in_text(saved, line):
    lines = ["a,b,who", *["1.5,2,x"] * 600, line, "2,3,z"]
    with pytest.raises(lt.DataError, match=r"Line 602 has \d cell"):
        lt.read_table(saved("\n".join(lines)))


def test_a_long_file_keeps_every_digit(saved):
    values = np.random.default_rng(1).normal(size=(700, 2)) * [1e-17, 1e5]
    lines = (",".join(map(np.format_float_positional, row)) for row in values)
    assert_array_equal(lt.read_table(saved("\n".join(["a,b", *lines]))), values)
