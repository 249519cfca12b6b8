"""Two real worker processes on the loopback interface, against the same work in memory."""

import os
import sys
from operator import add

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from distributed import Client

import latentia as lt
from benchmarks.scale import local_cluster
from benchmarks.workloads import factor_data, mixture_data
from latentia.data.sources import as_source
from tests.data.checks import assert_moments_of, cut

HEIGHTS = (0, 1, 299, 0, 40, 3, 17, 140, 0, 100, 0)
FACTOR_ROWS = factor_data(600, 6, 2).rows
CLUSTER_ROWS = mixture_data(600, 6, 3, 1.0).rows


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster) as client:
        yield client


def divide(rows, kind, offset):
    """The same table in memory and in empty and uneven partitions."""
    rows = rows + np.eye(6)[0] * offset
    if kind == "array":
        return rows, da.from_array(rows, (HEIGHTS, (2, 4) if offset else -1))
    frame = pd.DataFrame(rows, columns=list("abcdef"))
    blocks = cut(frame, *np.cumsum(HEIGHTS[:-1]))
    return frame, dd.from_map(lambda block: block, blocks, meta=frame[:0])


def assert_same(actual, expected, *names):
    for name in names:
        np.testing.assert_allclose(
            getattr(actual, name), getattr(expected, name), rtol=1e-9, atol=1e-9, err_msg=name
        )


def assert_lazy_and_same(actual, expected, rows, divided, *methods):
    for method in methods:
        lazy, eager = getattr(actual, method)(divided), getattr(expected, method)(rows)
        assert isinstance(lazy, da.Array | dd.DataFrame | dd.Series)
        np.testing.assert_allclose(lazy.compute(), eager, rtol=1e-9, atol=1e-9, err_msg=method)


@pytest.mark.slow
def test_the_pass_runs_on_the_workers_without_jax(client):
    if any(client.run(lambda: "jax" in sys.modules).values()):
        client.restart()
    for kind in ("array", "frame"):
        rows, divided = divide(FACTOR_ROWS, kind, 1e9)
        assert_moments_of(lt.Moments.from_data(divided), rows)
    processes = as_source(divided).reduce(lambda rows: [os.getpid()], add)
    assert set(processes) <= set(client.run(os.getpid).values()) - {os.getpid()}
    assert not any(client.run(lambda: "jax" in sys.modules).values())
    assert all(address.startswith("tcp://127.0.0.1:") for address in client.nthreads())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_table_persisted_on_the_workers(client, kind):
    rows, divided = divide(CLUSTER_ROWS, kind, 0)
    held, model = divided.persist(), lt.SphericalMixture(3)
    assert_moments_of(lt.Moments.from_data(held), rows)
    actual, expected = model.fit_ml(held), model.fit_ml(rows)
    assert_same(actual, expected, "means")
    assert_lazy_and_same(actual, expected, rows, held, "predict")


def test_a_refusal_on_a_worker_reaches_the_user(client):
    rows = FACTOR_ROWS.copy()
    rows[310, 4] = np.nan
    with pytest.raises(lt.DataError, match=r"chunk 4: .*row 310, column 4"):
        lt.Moments.from_data(divide(rows, "array", 0)[1])


@pytest.mark.slow
def test_a_worker_killed_during_the_pass_changes_nothing(client, tmp_path):
    victim = tmp_path / "victim"

    def die_once(block, block_id=None):
        if block_id[0] == 17 and not victim.exists():
            victim.write_text(str(os.getpid()))
            psutil.Process().kill()
        return block

    rows = FACTOR_ROWS + 1e9
    before = set(client.run(os.getpid).values())
    divided = da.from_array(rows, (20, -1)).map_blocks(die_once, meta=rows[:0])
    survived = lt.Moments.from_data(divided)
    client.wait_for_workers(2, timeout=60)
    assert before - set(client.run(os.getpid).values()) == {int(victim.read_text())}
    assert_moments_of(survived, rows)


@pytest.mark.parametrize(
    ("kind", "offset"),
    [
        pytest.param("array", 0, marks=pytest.mark.long),
        pytest.param("array", 1e9, marks=pytest.mark.long),
        ("frame", 1e9),
    ],
)
class TestFitsEqualThoseInMemory:
    @pytest.mark.slow
    def test_pca(self, client, kind, offset):
        rows, divided = divide(FACTOR_ROWS, kind, offset)
        actual, expected = (lt.PCA(2).fit(data) for data in (divided, rows))
        assert_same(actual, expected, "components", "explained_variance")
        assert_lazy_and_same(actual, expected, rows, divided, "transform")

    @pytest.mark.slow
    @pytest.mark.parametrize("name", ["FactorAnalysis", "PPCA"])
    def test_maximum_likelihood(self, client, kind, offset, name):
        rows, divided = divide(FACTOR_ROWS, kind, offset)
        actual, expected = (getattr(lt, name)(2).fit_ml(data) for data in (divided, rows))
        assert_same(actual, expected, "loadings", "noise_variances", "mean", "log_likelihood")
        assert_lazy_and_same(actual, expected, rows, divided, "transform", "score_samples")

    @pytest.mark.slow
    def test_mcmc(self, client, kind, offset):
        rows, divided = divide(FACTOR_ROWS, kind, offset)
        actual, expected = (lt.FactorAnalysis(2).fit_mcmc(data) for data in (divided, rows))
        xr.testing.assert_allclose(actual.draws, expected.draws, rtol=1e-9, atol=1e-9)

    @pytest.mark.slow
    def test_mixture(self, client, kind, offset):
        rows, divided = divide(CLUSTER_ROWS, kind, offset)
        actual, expected = (lt.SphericalMixture(3).fit_ml(data) for data in (divided, rows))
        assert_same(actual, expected, "weights", "means", "variances", "log_likelihood")
        methods = "predict", "predict_proba", "score_samples"
        assert_lazy_and_same(actual, expected, rows, divided, *methods)
