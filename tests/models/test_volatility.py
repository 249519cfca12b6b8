import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from latentia.models.factor.estimate import Estimate
from latentia.models.series.volatility import VolatileRows, scales_of
from latentia.runtime import double_precision
from tests.dense.volatility import by_loop

WEIGHTS = np.array([0.05, 0.3, 0.65])


def case(df, has_gaps):
    rng = np.random.default_rng(0)
    values = rng.standard_t(3, (40, 5))
    if has_gaps:
        values[rng.random(values.shape) < 0.3] = values[[0, 7, 8, -1]] = np.nan
    estimated = np.array([4.5] * (df is None))
    at = Estimate(
        *rng.normal(size=(1, 5)), rng.normal(size=(5, 2)), rng.gamma(3, 0.3, 5), np.eye(2)
    )
    return (
        values,
        VolatileRows.of(values, df)._replace(weights=WEIGHTS),
        at._replace(tail_df=estimated),
    )


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("df", [np.inf, 3.0, None])
def test_the_likelihood_is_that_of_a_loop_over_dense_densities(df, has_gaps):
    values, rows, at = case(df, has_gaps)
    scatter = at.loadings @ at.loadings.T + np.diag(at.noise)
    expected = by_loop(values, at.mean, scatter, WEIGHTS, df or 4.5).log_densities.sum()
    assert_allclose([rows.log_likelihood(at), rows.slopes(at).log_likelihood], expected, 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(("df", "has_gaps"), [(np.inf, True), (None, True), (None, False)])
@double_precision()
def test_the_gradient_is_that_of_jax(df, has_gaps):
    _, rows, at = case(df, has_gaps)
    gradient = jax.grad(lambda at, w: rows._replace(weights=w).log_likelihood(at), (0, 1))
    expected, found = jax.jit(gradient)(at, WEIGHTS), rows.slopes(at)
    for own, other in zip(jax.tree.leaves(found[1:]), jax.tree.leaves(expected), strict=True):
        assert_allclose(own, other, 1e-8, 1e-9)


@given(st.integers(0, 10**6), st.floats(0.5, 200), st.integers(1, 300))
def test_newtons_method_meets_the_plain_recursion_however_wild_the_rows(seed, df, p):
    rng = np.random.default_rng(seed)
    weights, cells = rng.dirichlet(np.full(3, 0.5)), rng.integers(p + 1, size=300)
    distances = cells * np.exp(rng.normal(size=300).cumsum() + 3 * rng.normal(size=300))
    both = scales_of(np.stack([distances] * 2), cells, p, np.stack([weights] * 2), np.full(2, df))
    assert_allclose(scales_of(distances, cells, p, weights, df), both[0], 1e-9)
