"""Iterators, lists of blocks, memory maps and Parquet."""

import subprocess
import sys
import tracemalloc
import weakref
from operator import add

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from latentia import DataError, Moments, runtime
from latentia.data import parquet, streams
from latentia.data.sources import as_moments, as_rows, as_source, in_memory, map_rows
from latentia.data.table import Columns, Table, as_table
from tests.data.checks import assert_moments_of, cut, first_minus_last, first_two

CUTS = (0, 1, 60, 60, 150, 200)
REPEATABLE = ["frames", "arrays", "polars", "arrow", "object", "memmap", "file", "folder"]


class Blocks:
    def __init__(self, blocks):
        self.blocks, self.passes = blocks, 0

    def __iter__(self):
        self.passes += 1
        return iter(self.blocks)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Makes a source of any kind from a frame, to be read in several blocks."""
    monkeypatch.setattr(streams, "BLOCK_CELLS", 6 * 45)
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 6 * 45)

    def store(frame, kind):
        blocks = cut(frame, *CUTS)
        if kind == "memmap":
            np.save(tmp_path / "rows.npy", frame.to_numpy())
            return np.load(tmp_path / "rows.npy", mmap_mode="r")
        if kind == "file":
            frame.to_parquet(tmp_path / "rows.parquet", row_group_size=70)
            return str(tmp_path / "rows.parquet")
        if kind == "folder":
            (tmp_path / "_SUCCESS").touch()
            for number, block in enumerate(blocks):
                block.to_parquet(tmp_path / f"part-{number}.parquet")
            return tmp_path
        return {
            "frames": lambda: blocks,
            "arrays": lambda: tuple(block.to_numpy() for block in blocks),
            "polars": lambda: [pl.from_pandas(block) for block in blocks],
            "arrow": lambda: pa.Table.from_pandas(frame, preserve_index=False).to_batches(45),
            "object": lambda: Blocks(blocks),
            "iterator": lambda: iter(blocks),
        }[kind]()

    return store


def as_given(frame, kind):
    """`frame` without the labels that a source of this kind does not keep."""
    if kind in ("arrays", "memmap"):
        return pd.DataFrame(frame.to_numpy())
    return frame.reset_index(drop=True) if kind in ("polars", "arrow") else frame


@pytest.mark.parametrize("kind", [*REPEATABLE, "iterator"])
class TestEverySource:
    def test_moments(self, stored, frame, kind):
        frame["a"] += 1e9
        moments = Moments.from_data(stored(frame, kind))
        assert_moments_of(moments, frame)
        assert list(moments.columns) == list(as_given(frame, kind).columns)

    def test_row_values(self, stored, frame, kind):
        expected = as_given(frame, kind)
        fitted = Columns.from_labels("abcdef")
        series = map_rows(stored(frame, kind), fitted, first_minus_last, "gap")
        gap = expected.iloc[:, 0] - expected.iloc[:, -1]
        pd.testing.assert_series_equal(series, gap.rename("gap"))

    def test_bad_cells_are_named(self, stored, frame, kind):
        labels = as_given(frame, kind)
        cell = f"row {labels.index[170]}, column {labels.columns.tolist()[2]!r}"
        frame.iloc[170, 2] = np.nan
        with pytest.raises(DataError, match=rf"In .*: PCA cannot .*{cell}\). Use PPCA."):
            as_moments(stored(frame, kind), "PCA", "Use PPCA.")
        gaps = as_rows(stored(frame, kind), "EM").reduce(lambda rows: np.isnan(rows).sum(), add)
        assert gaps == 1
        frame.iloc[170, 2] = np.inf
        with pytest.raises(DataError, match=f"Infinite value at {cell}"):
            as_rows(stored(frame, kind), "EM").reduce(len, add)

    def test_only_used_columns_are_checked(self, stored, frame, kind):
        data = frame.assign(b=np.inf) if kind in ("arrays", "memmap") else frame.assign(b="text")
        use = as_given(frame, kind).columns[[4, 0]]
        assert_moments_of(as_moments(as_source(stored(data, kind), use), "FA"), frame[["a", "e"]])

    def test_nothing_is_gathered(self, stored, frame, kind):
        source = as_source(stored(frame, kind))
        assert not isinstance(source, Table)
        with pytest.raises(DataError, match="Kernel PCA needs all rows in memory"):
            in_memory(source, "Kernel PCA")


@pytest.mark.parametrize("kind", REPEATABLE)
@pytest.mark.parametrize("size", [1, 30, 500])
def test_a_sample_does_not_depend_on_the_blocks(stored, frame, kind, size):
    sample = as_source(stored(frame, kind)).sample(size, seed=3).frame()
    expected = as_table(as_given(frame, kind)).sample(size, seed=3).frame()
    pd.testing.assert_frame_equal(sample, expected)


def test_moments_take_one_pass_and_no_scan_for_gaps(frame, monkeypatch):
    monkeypatch.setattr(Table, "all_finite", property(lambda table: pytest.fail("scanned")))
    blocks = Blocks(cut(frame, *CUTS))
    as_moments(as_source(blocks), "FA")
    assert blocks.passes == 1


def test_an_iterator_is_read_once(frame):
    source = as_source(iter(cut(frame, 50)))
    with pytest.raises(DataError, match="read only once"):
        source.sample(10, seed=0)
    assert source.reduce(len, add) == 200
    with pytest.raises(DataError, match=r"more than one pass.*Pass a list of blocks"):
        source.reduce(len, add)


def test_blocks_that_do_not_start_again_are_refused(frame):
    source = as_source(Blocks(iter(cut(frame, 50))))
    source.reduce(len, add)
    with pytest.raises(DataError, match="200 rows on one pass and 0 on the next"):
        source.reduce(len, add)


def test_a_generator_may_reuse_its_buffer(X):
    def refill(buffer):
        for block in np.split(X, 50):
            buffer[:] = block
            yield buffer

    assert_moments_of(Moments.from_data(refill(np.empty((4, 6)))), X)
    values = map_rows(refill(np.empty((4, 6))), Columns.numbered(6), first_two, ["u", "v"])
    np.testing.assert_array_equal(values, X[:, :2])


def test_blocks_are_let_go(X):
    seen, held = [], []

    def blocks():
        for _ in range(10):
            held.append(sum(block() is not None for block in seen))
            seen.append(weakref.ref(block := X.copy()))
            yield block

    as_moments(as_source(blocks()), "FA")
    assert max(held) == 1


def test_later_blocks_are_matched_by_name(frame):
    blocks = [pd.DataFrame(), frame[:50], frame[50:].iloc[:, ::-1]]
    assert_moments_of(Moments.from_data(blocks), frame)
    blocks[2] = blocks[2].assign(note="text")
    assert_moments_of(as_moments(as_source(blocks, list("abcdef")), "FA"), frame)
    table = map_rows(blocks, Columns.from_labels("fb"), first_two, ["f", "b"], extra_ok=True)
    pd.testing.assert_frame_equal(table, frame[["f", "b"]])


def test_blocks_that_do_not_belong_are_refused(frame, X):
    faults = {
        r"block 1: .*\(missing: 'c'\)": [frame, frame.drop(columns="c")],
        "block 1: .*not in the first block: 'g'": [frame, frame.assign(g=1)],
        "block 1: Column 'c' is not numeric": [frame, frame.assign(c="n/a")],
        "block 2: The first block has 6 columns; the data have 5": [X, X, X[:, :5]],
        "only frames or only arrays": [X, frame],
        r"block 0: .*got shape \(6,\)": iter(X),
        "no rows": [X[:0]],
        "used up": iter([]),
    }
    for message, blocks in faults.items():
        with pytest.raises(DataError, match=message):
            Moments.from_data(blocks)


def test_csv_chunks(frame, tmp_path):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pd.read_csv(tmp_path / "rows.csv", chunksize=64) as chunks:
        assert_moments_of(Moments.from_data(chunks), frame)


def test_a_memory_map_is_converted_a_block_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_CELLS", 2**14)
    rows = np.memmap(tmp_path / "rows", "f4", "w+", shape=(200_000, 4))
    rows[:] = np.random.default_rng(0).normal(size=rows.shape)
    tracemalloc.start()
    moments = Moments.from_data(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 4
    assert_moments_of(moments, rows)


def test_a_memory_map_that_fits_can_be_read_whole(stored, frame, monkeypatch):
    rows = stored(frame, "memmap")
    np.testing.assert_array_equal(in_memory(rows, "Kernel PCA").values, frame)
    monkeypatch.setattr(runtime, "usable_memory", lambda: 1e3)
    with pytest.raises(DataError, match=r"Kernel PCA .* needs .* GiB"):
        in_memory(rows, "Kernel PCA")


@pytest.mark.parametrize("use", [None, ["a", "b"]])
def test_parquet_keeps_row_labels(stored, frame, use):
    for index in (pd.RangeIndex(200), pd.RangeIndex(400, 0, -2), frame.index.map("id{}".format)):
        frame.index = index.rename("pupil")
        sample = as_source(stored(frame, "file"), use).sample(200, 0).frame()
        pd.testing.assert_frame_equal(sample, frame[use or frame.columns])


def test_parquet_files_may_differ_in_order_and_type_but_not_in_columns(frame, tmp_path):
    frame.iloc[:50] = frame[:50].round()
    frame[:50].astype(int).to_parquet(tmp_path / "0.parquet")
    frame[50:].iloc[:, ::-1].to_parquet(tmp_path / "1.parquet")
    assert_moments_of(Moments.from_data(tmp_path), frame)
    frame.drop(columns="c").to_parquet(tmp_path / "2.parquet")
    for use in (None, ["a", "c"], ["c"]):
        with pytest.raises(DataError, match=r"2\.parquet.*missing: 'c'"):
            as_moments(as_source(tmp_path, use), "FA")


def test_bad_parquet_paths_are_named(frame, tmp_path):
    with pytest.raises(DataError, match="no file or folder"):
        as_source(tmp_path / "absent.parquet")
    with pytest.raises(DataError, match="holds no Parquet file"):
        as_source(tmp_path)
    frame.to_parquet(tmp_path / "0.parquet")
    (tmp_path / "1.parquet").write_bytes((tmp_path / "0.parquet").read_bytes()[:-20])
    with pytest.raises(DataError, match=r"Cannot read .*1\.parquet"):
        Moments.from_data(tmp_path)


@pytest.mark.slow
def test_streams_load_neither_dask_nor_jax():
    code = (
        "import sys, numpy, latentia; latentia.Moments.from_data([numpy.eye(3)] * 2); "
        "assert not {'dask', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
