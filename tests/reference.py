"""The reference data and answers beside the checkout, read in place."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[2] / "shared" / "reference"


def path(name):
    if not ROOT.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI must have the reference data at {ROOT}")
        pytest.skip("the reference data (../shared/reference) are not beside this checkout")
    return ROOT / name


def case(name):
    return json.loads(path(f"expected/{name}.json").read_text())


def frame(case):
    """The rows or the matrix of a case, prepared as it says."""
    spec = case["data"]
    table = pd.read_csv(path(spec["file"]))[spec["columns"]]
    if spec["rows"] != "all":
        table = table.dropna(how="any" if spec["rows"] == "complete" else "all")
    if spec.get("transform") == "first_difference":
        table = table.diff().iloc[1:]
    return (table - table.mean()) / table.std() if spec["standardize"] else table


def assert_matches(case, field, actual, expected):
    """Compare within the case's own tolerance for `field`; with none given, exactly."""
    tolerance = case["tolerance"].get(field, {})
    np.testing.assert_allclose(
        np.asarray(actual, dtype=float),
        np.asarray(expected, dtype=float),
        atol=tolerance.get("abs", 0),
        rtol=tolerance.get("rel", 0),
        err_msg=field,
    )
