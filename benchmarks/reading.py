"""Reading a clean CSV, with every check, beside pandas' bare parse of it."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import latentia as lt
from benchmarks.harness import measure, speed_row

N_ROWS, N_COLUMNS, MOST_RATIO = 400_000, 25, 2
_TABLES = {
    "every digit": lambda x: x,
    "four decimals": lambda x: x.round(4),
    "answers from 1 to 5": lambda x: (x + 3).round().clip(1, 5).astype(int),
}


def _reader(ours, path):
    read = lt.read_table if ours else pd.read_csv
    return partial(read, path), lambda frame: frame.to_numpy(float)[::100]


def csv():
    draws, rows = np.random.default_rng(0).normal(size=(N_ROWS, N_COLUMNS)), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, shape in _TABLES.items():
            pd.DataFrame(values := shape(draws)).add_prefix("x").to_csv(path, index=False)
            ours, theirs = (measure(_reader, side, path) for side in (True, False))
            exact = np.array_equal(ours.answer, values[::100])
            rows.append(
                speed_row(
                    f"`read_table` of a {N_ROWS:,} x {N_COLUMNS} CSV, {name}",
                    "`pandas.read_csv`",
                    ours,
                    theirs,
                    1 / MOST_RATIO,
                    f"values {'equal' if exact else 'differ from'} those written",
                    exact and np.allclose(ours.answer, theirs.answer),
                    f"at most {MOST_RATIO} times the time",
                )
            )
    return rows


CASES = {"csv": csv}
