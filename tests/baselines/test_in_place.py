"""Sparse matrices and JAX arrays give what dense host rows give, without becoming them."""

import tracemalloc
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import latentia as lt
from latentia.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def assert_same(found, expected, rows, values):
    assert_allclose(found.explained_variance_ratio, expected.explained_variance_ratio, rtol=1e-8)
    assert_allclose(found.transform(rows), expected.transform(values), atol=1e-5)


@pytest.mark.slow(but=["options1-shape0", "options1-shape1"])
@pytest.mark.parametrize("shape", [(300, 20), (80, 500)])
@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"n_components": 0.5}])
def test_sparse_pca_is_the_dense_one(shape, options):
    rng = np.random.default_rng(0)
    values = rng.exponential(size=shape) * (rng.random(shape) < 0.1)
    values[:, 0], values[:, 1] = 1e5 + rng.normal(size=shape[0]), 0
    matrix, counts, model = (
        sparse.csc_matrix(values),
        1 + np.arange(shape[0]) % 3,
        lt.PCA(**options),
    )
    found, expected = model.fit(matrix, weights=counts), model.fit(values, weights=counts)
    assert_same(found, expected, matrix, values)
    assert_allclose(found.reconstruction_error(matrix), expected.reconstruction_error(values), 1e-5)


def test_a_vast_sparse_matrix_stays_sparse():
    rng, n = np.random.default_rng(0), 30_000
    places = rng.integers(n, size=90_000), (n * rng.random(90_000) ** 6).astype(int)
    matrix = sparse.coo_array((np.ones(90_000), places), (n, n))
    tracemalloc.start()
    fit = lt.PCA(2).fit(matrix)
    scores, peak = fit.transform(matrix), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged and peak < 8 * n * n / 20
    assert_allclose(scores.cov(), np.diag(fit.explained_variance), atol=1e-8)
    with pytest.raises(DataError, match="NaN or infinite"):
        lt.PCA(1).fit(sparse.csr_array([[1.0, np.nan], [0, 2]]))


@pytest.mark.slow(but=["options1"])
@pytest.mark.parametrize("options", [{}, {"scale": True, "n_components": 0.8}])
def test_pca_of_a_jax_array_never_reads_it_on_the_host(X, options):
    rows = jnp.asarray(X)
    expected = lt.PCA(**options).fit(np.asarray(rows, float))
    with mock.patch("latentia.data.sources._open", side_effect=AssertionError):
        found = lt.PCA(**options).fit(rows)
        found.transform(rows)
    assert_same(found, expected, rows, np.asarray(rows))
    with pytest.raises(DataError, match="missing cells"):
        found.transform(rows.at[0, 0].set(jnp.nan))


@pytest.mark.slow(but=["iterative"])
@pytest.mark.parametrize("solver", ["dense", "iterative"])
def test_the_kernel_of_a_jax_array_stays_on_its_device(X, solver):
    rows, model = jnp.asarray(X), lt.KernelPCA(3, solver=solver)
    expected = model.fit(np.asarray(rows))
    with mock.patch("latentia.baselines.solvers.gram.Gram.whole", side_effect=AssertionError):
        assert_same(model.fit(rows), expected, rows, rows)
