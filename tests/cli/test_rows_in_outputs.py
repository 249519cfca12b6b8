from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentia as lt
from latentia.views import view_of


@pytest.fixture
def named(run, X):
    """`X` with an outlier, and a column of addresses, as the file x.csv."""
    frame = pd.DataFrame(X[:200], columns=list("abcdef")).round(4)
    frame.iloc[9] = 60 * np.array([1, -1, 1, -1, 1, -1])
    frame.insert(0, "email", [f"p{i}@clinic.test" for i in range(len(frame))])
    frame.to_csv("x.csv", index=False)
    return frame


def names_someone(path):
    return b"@clinic.test" in Path(path).read_bytes()


@pytest.mark.slow(but=["cluster x.csv --clusters 1:3 --covariance spherical"])
@pytest.mark.parametrize(
    "command", ["factor x.csv --factors 1:2", "cluster x.csv --clusters 1:3 --covariance spherical"]
)
def test_outputs_name_nobody(run, named, command):
    assert "@clinic.test" in run(command, "--save f.nc --report r.html").err
    assert not names_someone("f.nc") and not names_someone("r.html")
    assert len(view_of(lt.load("f.nc", rows=named)).data.rows) == len(named)


@pytest.mark.slow
def test_flags_keep_the_rows_and_their_labels(run, named):
    run("factor x.csv --factors 1 --save f.nc --save-rows --report r.html --report-row-labels")
    assert names_someone("f.nc") and names_someone("r.html")


def test_a_fit_that_predicts_from_its_rows_asks_before_it_is_fitted(run, named):
    assert "--save-rows" in run("kernel-pca x.csv --save f.nc --scores s.csv").err
    assert not Path("s.csv").exists()
    run("kernel-pca x.csv --save f.nc --save-rows")
    assert lt.load("f.nc").n_obs == len(named)
