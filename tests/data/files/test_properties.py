"""Any table in any dialect reads back, and any bytes give a table or a `DataError`."""

import csv
import gzip
import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

import latentia as lt
from latentia.data.files import delimited

pytestmark = [
    pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

NAMES = ["größe", "Item 2", "a,b", "x;y", 'say "so"', "q|r", "two\nlines", "t_0"]
LABELS = ["Ada", "Bo, Jr", "é; è", '5" tall', "x\ny", "O'Neil"]
NUMBERS = ["0", "1", "2", "3", "17", "-4", "0.5"]
PIECES = [
    *["1,5", ".45**", "(.8)", "1.234", "1,234", "1e3", "1e308", "1e999", "-1e308", "99", "5%"],
    *["a", "b", "id", "M", "SD", "N", "CORR", "Total", "None", "NA", "-", "TRUE", "2024-01-31"],
    *["", " ", '"', '""', "\0", "\ufeff", "\x1a", "\r", "1 - No", "9" * 30, "9" * 400],
    *["$3", "٣", "²", "1.a", "sep=", "#", "Note."],
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def outcome(read, path, **options):
    try:
        return read(path, **options)
    except lt.DataError as error:
        return str(error)


@pytest.mark.slow
@settings(max_examples=80)
@given(data=st.data())
def test_a_random_table_in_a_random_dialect(folder, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    names = data.draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=5, unique=True))
    cells = st.floats(-1e9, 1e9) | st.integers(-999, 999) | st.just(np.nan)
    values = data.draw(arrays(float, (data.draw(st.integers(1, 12)), len(names)), elements=cells))
    values = np.r_[np.full((1, len(names)), 0.25), values, np.full((1, len(names)), -7e9 - 0.5)]
    separator, decimal = one_of(*",;\t| "), one_of(".", ",")
    gap = one_of("NA", "n/a", ".", "NaN", *[""] * (separator != " "))
    text = io.StringIO()
    text.write(one_of("", "Results\n\n", "#exported\n"))
    writer = csv.writer(
        text,
        delimiter=separator,
        lineterminator=one_of("\n", "\r\n"),
        quoting=one_of(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    )
    labels = [one_of(*LABELS) for _ in values]
    writer.writerow(["who", *names])
    for label, row in zip(labels, values.tolist()):
        writer.writerow([label, *(gap if x != x else repr(x).replace(".", decimal) for x in row)])
    content = text.getvalue().encode(one_of("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    path = folder / one_of("a.csv", "a.txt.gz")
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_FEWEST_PLAIN_LINES", one_of(1, 500))
        patch.setattr(delimited, "_FEWEST_BLOCK_LINES", one_of(2, 48))
        patch.setattr(delimited, "BLOCK_CELLS", 1)
        read = lt.read_table(path)
    assert list(read) == [" ".join(name.split()) for name in names]
    assert read.index.tolist() == [" ".join(label.split()) for label in labels]
    assert_array_equal(read, values)


@st.composite
def grids(draw):
    """Rows of nearly one length, of cells that the header and number rules care about."""
    width, separator = draw(st.integers(1, 5)), draw(st.sampled_from(",;\t "))
    cells = st.sampled_from(PIECES) | st.sampled_from(NUMBERS)
    rows = st.lists(cells, min_size=width, max_size=width) | st.lists(cells, max_size=width + 1)
    return "\n".join(map(separator.join, draw(st.lists(rows, max_size=8)))).encode()


@pytest.mark.slow
@settings(max_examples=150)
@given(content=grids() | st.binary(max_size=60), header=st.sampled_from(["auto", None, 1]))
def test_any_bytes_give_a_table_or_a_refusal(folder, content, header):
    (path := folder / "any.csv").write_bytes(content)
    with suppress(lt.DataError):
        assert np.isfinite(lt.read_matrix(path, n_obs=50, header=header).covariance).all(axis=None)
    read = outcome(lt.read_table, path, header=header)
    if not isinstance(read, str):
        assert read.size and (read.dtypes == "f8").all() and not np.isinf(read).any(axis=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_FEWEST_PLAIN_LINES", 1)
        converted = outcome(lt.read_table, path, header=header)
    assert read == converted if isinstance(read, str) else read.equals(converted)


@given(
    content=st.binary(max_size=60),
    suffix=st.sampled_from(["gz", "xlsx", "xls", "pq", "sav", "dta"]),
)
def test_any_bytes_under_another_extension(folder, content, suffix):
    (path := folder / f"any.{suffix}").write_bytes(content)
    with pytest.raises(lt.DataError):
        lt.read_table(path)
