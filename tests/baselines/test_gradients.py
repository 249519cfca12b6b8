"""Ties among the eigenvalues that are left out do no harm."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from latentia.baselines import kernel_axes, principal_axes, top_eigenpairs
from latentia.runtime import double_precision


@pytest.mark.slow(but=["eigenpairs-4"])
@pytest.mark.parametrize("n", [30, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: principal_axes(x, 2),
        lambda x: top_eigenpairs(x.T @ x, 2),
        lambda x: kernel_axes(x @ x.T, 2),
    ],
    ids=["pca", "eigenpairs", "kernel"],
)
def test_gradients_match_finite_differences_with_constant_columns(X, function, n):
    rows = np.c_[X[:n, :4], np.zeros((n, 3))]
    with double_precision():
        check_grads(function, (jax.numpy.asarray(rows),), order=1, eps=1e-6, atol=1e-6, rtol=1e-6)
