"""Text files as people save them give the clean file's numbers, or say why they cannot."""

import bz2
import gzip
import lzma
import os
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import latentia as lt
from latentia.data.files import delimited

CLEAN = "größe,b,c\n1.5,1234.5,-0.25\n2.75,,3\n0.125,2000,-4.5\n7,12,0.5\n"
EXPECTED = pd.DataFrame(
    {"größe": [1.5, 2.75, 0.125, 7], "b": [1234.5, np.nan, 2000, 12], "c": [-0.25, 3, -4.5, 0.5]}
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)

SAME = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": " " + CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "numpy's header": "# " + CLEAN.replace(",,", ",nan,").replace(",", " "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": "".join(
        '"' + line.replace(";", '","') + '"\n' for line in EUROPEAN.splitlines()
    ),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("2000", '"2,000"'),
    "thousands points": EUROPEAN.replace("1234", "1.234").replace("2000", "2.000"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u202f234").replace("2000", "2\xa0000"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "accountants' minus": CLEAN.replace("-0.25", "(0.25)").replace("-4.5", "4.5-"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "split accents": CLEAN.replace("ö", "o\u0308"),
    "blank rows": "\n" + CLEAN.replace("3\n", "3\n\n  \n,,\n") + ",,\n\n",
    "separator at each end": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "separator after data only": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "separator declared": "sep=;\n" + EUROPEAN,
    "title": "Survey of 2024, wave 2\n\n" + CLEAN,
    "padded title": "Survey;;\n;;\n" + EUROPEAN,
    "export details": "Exported,2024-01-31\nRows,4\n# by the lab\n" + CLEAN,
    "group names": "Body,Tests,Tests\n" + CLEAN,
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ["NA", "n/a", "NaN", "Null", "#N/A", ".", "?", "-", ".b"]
    },
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(saved, name):
    pd.testing.assert_frame_equal(lt.read_table(saved(SAME[name])), EXPECTED, check_exact=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-32"])
def test_byte_order_marks_and_windows_encodings(saved, encoding):
    assert lt.read_table(saved(EUROPEAN, encoding=encoding)).equals(EXPECTED)


def test_another_code_page_by_name(saved):
    path = saved("рост,вес\n1.5,2\n3,4\n", encoding="cp1251")
    assert list(lt.read_table(path, encoding="cp1251")) == ["рост", "вес"]
    with pytest.raises(lt.DataError, match=r"not utf-8 throughout.*encoding="):
        lt.read_table(path, encoding="utf-8")


@pytest.mark.parametrize("suffix, library", [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_text(saved, suffix, library):
    packed = library.compress(CLEAN.encode())
    assert lt.read_table(saved(packed, f"data.csv.{suffix}")).equals(EXPECTED)
    with pytest.raises(lt.DataError, match="damaged or cut short"):
        lt.read_table(saved(packed[:-12], f"cut.csv.{suffix}"))


@pytest.mark.slow
@given(
    values=arrays(float, (4, 3), elements=st.floats(-1e12, 1e12) | st.just(np.nan)),
    dialect=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), (",", ",")]),
)
def test_every_double_comes_back_exactly(tmp_path_factory, values, dialect):
    frame = pd.DataFrame(np.r_[[[0.5, -1.25, 3.0]], values, [[1, 2, 4e13]]], columns=list("abc"))
    path = tmp_path_factory.getbasetemp() / "doubles.csv"
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False, na_rep="NA")
    assert lt.read_table(path).equals(frame)


REFUSED = {
    "stray word": (CLEAN.replace("2000", "lost"), r"Line 4, column 'b' holds 'lost'.*missing=\["),
    "mostly one word": (
        "a,b\n1,refused\n2,refused\n3,refused\n4,7\n5,refused\n6,9\n",
        "Line 2, column 'b' holds 'refused'",
    ),
    "spreadsheet error": (CLEAN.replace("2000", "#DIV/0!"), "Line 4, column 'b' holds '#DIV/0!'"),
    "below a limit": (CLEAN.replace("0.125", "<0.2"), "Line 4, column 'größe' holds '<0.2'"),
    "underscore": (CLEAN.replace("2000", "2_0"), "holds '2_0'"),
    "infinity": (CLEAN.replace("2000", "-Inf"), "Line 4, column 'b'.*infinite"),
    "overflow": (CLEAN.replace("2000", "1e999"), "Line 4, column 'b'.*infinite"),
    "two decimal marks": (EUROPEAN.replace("2,75", "2.75"), "Line 3.*decimal mark elsewhere"),
    "slip of the mark": ("a;b\n0.125;1\n1.250;2\n1,375;3\n", "Line 4, column 'a' holds '1,375'"),
    "two units": ("a,b\n5%,1\n6%,2\n0.07,3\n", "Line 4, column 'a'.*one unit"),
    "comma either way": ('a,b\n"1,234",5\n"2,345",6\n', "column 'a'.*'1,234'.*decimal=','"),
    "point either way": ("a;b\n1.234;5\n2.345;6\n", "column 'a'.*'1.234'.*decimal=','"),
    "short line": (CLEAN.replace("0.125,", ""), r"Line 4 has 2 cells.*has 3.*skip=\[4\]"),
    "long line": (CLEAN.replace("0.125", "0,125"), "Line 4 has 4 cells"),
    "every line long": ("a,b\n1,5,2,5\n3,5,4,5\n", "Line 2 has 4 cells"),
    "footnote": (CLEAN + "Source: us\n", r"Line 6 has 1 cell.*skip=\[6\]"),
    "header again": (CLEAN + CLEAN, r"Line 6.*row of no numbers.*skip=\[6\]"),
    "open quote": ('a,b,c\n1,2,x\n3,4,"y\n5,6,z\n', "quote.*line 3 is not closed"),
    "numbers on top": ("400.5,401,402\n3.5,1.5,2\n4,1,1\n", "header=1 for names.*header=None"),
    "falling years": ("who,2021,2020,2019\nA,15,25,3\nB,22,11,4\n", "header=1 for names"),
    "codes on top": ("gene,1007,117,121\nA,1.5,2.5,3.1\nB,2.2,1.1,0.4\n", "header=1 for names"),
    "repeated name": (CLEAN.replace("b,c", "b,b"), "repeated 'b'"),
    "no numbers": ("a,b\nx,y\nz,w\n", "no column of numbers"),
    "header only": ("a,b,c\n", "no rows below the header"),
    "empty": ("", "file is empty"),
    "binary": (bytes(range(256)) * 20, "does not look like text"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_file_and_the_cause(saved, name):
    content, message = REFUSED[name]
    with pytest.raises(lt.DataError, match=f"data.csv: .*{message}"):
        lt.read_table(saved(content))


@pytest.mark.parametrize(
    "name, options, first_column",
    [
        ("comma either way", {"decimal": ","}, [1.234, 2.345]),
        ("comma either way", {"decimal": "."}, [1234, 2345]),
        ("point either way", {"decimal": ","}, [1234, 2345]),
        ("numbers on top", {"header": 1}, [3.5, 4]),
        ("numbers on top", {"header": None}, [400.5, 3.5, 4]),
        ("footnote", {"skip": 6}, [1.5, 2.75, 0.125, 7]),
        ("below a limit", {"missing": "<0.2"}, [1.5, 2.75, np.nan, 7]),
        ("stray word", {"row_labels": "b"}, [1.5, 2.75, 0.125, 7]),
        ("stray word", {"columns": "c"}, [-0.25, 3, -4.5, 0.5]),
    ],
)
def test_the_option_in_the_message_settles_it(saved, name, options, first_column):
    frame = lt.read_table(saved(REFUSED[name][0]), **options)
    np.testing.assert_array_equal(frame.iloc[:, 0], first_column)


def test_one_column_of_decimal_commas_needs_its_separator(saved):
    path = saved("x\n1,5\n2,5\n")
    with pytest.raises(lt.DataError, match="separator=';'"):
        lt.read_table(path)
    assert lt.read_table(path, separator=";")["x"].tolist() == [1.5, 2.5]


def test_line_numbers_count_titles_blank_lines_and_breaks_in_quotes(saved):
    with pytest.raises(lt.DataError, match="Line 7, column 'b'"):
        lt.read_table(saved('Title\n\nname,a,b\n"two\nlines",1,2\n\nc,3,oops\nd,5,6\n'))


@pytest.mark.parametrize(
    "content, message",
    [
        (f"{HEADER}\ncm,kg,-\n{BODY}", "Line 2, below the header, holds units"),
        (f"{HEADER}\n-,-,-\n{BODY}", "Line 2, below the header"),
        (f"{HEADER}\nHow tall?,How heavy?,Why?\n{{q1}},{{q2}},{{q3}}\n{BODY}", "Line 2, 3, below"),
    ],
)
def test_rows_of_units_are_left_out_by_name(saved, content, message):
    with pytest.warns(lt.LatentiaWarning, match=message):
        assert lt.read_table(saved(content)).equals(EXPECTED)


def test_a_first_row_of_gaps_is_data(saved):
    frame = lt.read_table(saved(f"{HEADER}\nNA,NA,NA\n{BODY}"))
    assert frame.shape == (5, 3) and frame.iloc[0].isna().all()


def test_no_header_loses_no_row(saved):
    with pytest.warns(lt.LatentiaWarning, match="no column names.*line 1 is read as data"):
        frame = lt.read_table(saved(BODY))
    assert frame.equals(EXPECTED.set_axis(["V1", "V2", "V3"], axis=1))


def test_numbered_columns_are_a_header(saved, X):
    frame = lt.read_table(saved(pd.DataFrame(X).to_csv(index=False)))
    assert list(frame) == list("012345")
    np.testing.assert_array_equal(frame, X)


def test_three_decimals_after_tabs_are_read_with_a_warning(saved):
    with pytest.warns(lt.LatentiaWarning, match="read as decimals"):
        assert lt.read_table(saved("a\tb\n1.234\t5\n2.345\t6\n"))["a"].tolist() == [1.234, 2.345]


def test_long_text_does_not_hide_the_separator(saved):
    rows = "".join(f'"{"word; " * 300}",{i}.5,2\n' for i in range(3))
    assert lt.read_table(saved("note,a,b\n" + rows), columns="a").a.tolist() == [0.5, 1.5, 2.5]


def test_percent_currency_and_truth_values(saved):
    frame = lt.read_table(saved('a,b,c\n12.3%,"$1,200.50",TRUE\n7 %,-$3,false\n'))
    assert frame.to_numpy().tolist() == [[0.123, 1200.5, 1], [0.07, -3, 0]]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"header": 0}, "counted from 1"),
        ({"skip": [0]}, "counted from 1"),
        ({"decimal": ";"}, "decimal must be one of"),
        ({"separator": "::"}, "one character"),
        ({"encoding": "klingon"}, "no text encoding"),
        ({"sheet": 1}, "sheet=1 does not apply to a text file"),
        ({"columns": []}, "at least one"),
        ({"header": 40}, "nothing on line 40"),
    ],
)
def test_bad_options(saved, options, message):
    with pytest.raises(ValueError, match=message):
        lt.read_table(saved(CLEAN), **options)


def test_no_such_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        lt.read_table(tmp_path / "absent.csv")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(lt.DataError, match="read twice"):
        lt.read_table(tmp_path / "pipe")


def _outcome(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        try:
            return lt.read_table(path).to_csv()
        except lt.DataError as error:
            return str(error)


@pytest.mark.parametrize("name", [*SAME, *REFUSED, "labels"])
def test_the_quick_parser_and_the_block_size_change_nothing(saved, monkeypatch, name):
    labels = 'who,a\nNA,1.5\n" x ",2\n007,\n,4\n"two\nlines",5\n5" tall,6\n'
    path = saved({**SAME, "labels": labels}.get(name) or REFUSED[name][0])
    expected = _outcome(path)
    monkeypatch.setattr(delimited, "_FEWEST_PLAIN_LINES", 1)
    assert _outcome(path) == expected
    if name not in REFUSED:
        monkeypatch.setattr(delimited, "BLOCK_CELLS", 1)
        monkeypatch.setattr(delimited, "_FEWEST_BLOCK_LINES", 1)
        assert _outcome(path) == expected
