import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentia.linalg.distances import whitener


@pytest.mark.parametrize("n", [4, 40])
def test_whitened_rows_have_the_ridged_inner_products(n):
    rng = np.random.default_rng(0)
    rows, others = rng.normal(size=(n, 7)) * np.arange(1, 8), rng.normal(size=(3, 7))
    shares = rng.dirichlet(np.ones(n))
    scatter = (rows.T * shares) @ rows
    expected = others @ np.linalg.solve(scatter + 0.3 * np.diag(scatter.diagonal()), others.T)
    whitened = whitener(rows, shares, 0.3)(others)
    assert_allclose(whitened @ whitened.T, expected)
