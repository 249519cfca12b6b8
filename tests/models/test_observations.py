"""Every Observation against dense conditioning: its likelihood, and the moments that it draws."""

import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.workloads import factor_data
from latentia.data.sources import as_source
from latentia.inference.standardized import standardize
from latentia.models.factor.estimate import Estimate
from tests.dense import factor as dense

P, CHAINS = 6, 1500
ROOT = np.linalg.cholesky([[1, 0.4], [0.4, 1]])
AT = Estimate(np.linspace(-0.3, 0.3, P), factor_data(1, P, 2).loadings, np.full(P, 0.5), ROOT)
SCATTER = AT.uncorrelated @ AT.uncorrelated.T + np.diag(AT.noise)


def table(gaps, weighted):
    rng, rows = np.random.default_rng(1), factor_data(60, P, 2).rows
    masks = {
        "none": False,
        "scattered": rng.random(rows.shape) < 0.15,
        "most": rng.random(rows.shape) < 0.6,
        "forms": np.arange(P) // 2 == np.arange(60)[:, None] % 3,
    }
    weights = rng.integers(1, 4, 60) if weighted else None
    return as_source(np.where(masks[gaps], np.nan, rows), weights=weights)


def expected_products(rows, counts, df):
    """E[sum u [x, 1] [x, 1]' | the observed cells]."""
    total = np.zeros((P + 1, P + 1))
    for row, count in zip(rows, counts):
        gaps, filled, spread = np.isnan(row), np.append(row, 1), np.zeros_like(total)
        own = np.flatnonzero(gaps)
        filled[own], spread[np.ix_(own, own)] = dense.conditional(row, AT.mean, SCATTER)
        centred = (row - AT.mean)[~gaps]
        distance = centred @ np.linalg.solve(SCATTER[~gaps][:, ~gaps], centred)
        u = 1 if df == np.inf else (df + len(centred)) / (df + distance)
        total += count * (u * np.outer(filled, filled) + spread)
    return total


@pytest.mark.slow(but=["none-True-3.0", "most-False-inf"])
@pytest.mark.parametrize("df", [np.inf, 3.0])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("gaps", ["none", "scattered", "most", "forms"])
def test_the_likelihood_and_the_drawn_moments_are_those_of_dense_conditioning(gaps, weighted, df):
    data = standardize(table(gaps, weighted), "test", tail_df=df)
    rows, counts, observation = data.standard(data.table), data.table.counts, data.observation
    expected = counts @ dense.log_densities(rows, AT.mean, SCATTER, df)
    assert observation.log_likelihood(AT) == pytest.approx(expected, rel=1e-11)
    assert observation.expect(AT).log_likelihood == pytest.approx(expected, rel=1e-11)

    state = Estimate(*(np.broadcast_to(part, (CHAINS, *part.shape)) for part in AT))
    draw = observation.moment_draws(state, np.random.default_rng(0), lambda state, sums: state)
    for _ in range(12):  # cell by cell, the gaps are a Markov chain
        _, (drawn, ones, *_) = draw(state)
    whole = np.concatenate([drawn, ones[..., None]], axis=2)
    products = whole.mT @ whole
    error = products.std(axis=0) / np.sqrt(len(products)) + 1e-9
    assert np.abs((products.mean(axis=0) - expected_products(rows, counts, df)) / error).max() < 4.5


@pytest.mark.slow
@pytest.mark.parametrize("df", [np.inf, 4.0])
@pytest.mark.parametrize("shape", [(30_000, 12, 3), (40, 1_500, 4)])
def test_compiled_likelihoods_with_gaps_match_numpy_at_large_shapes(shape, df):
    rows, loadings, noise = factor_data(*shape)
    rows[np.random.default_rng(0).random(rows.shape) < 0.2] = np.nan
    observation = standardize(as_source(rows), "test", tail_df=df).observation
    at = Estimate(np.zeros(shape[1]), loadings, noise, np.eye(shape[2]))
    with jax.enable_x64(True):
        value, slope = jax.jit(jax.value_and_grad(type(observation).log_likelihood, 1))(
            observation, at
        )
    sums = observation.expect(at)
    assert float(value) == pytest.approx(sums.log_likelihood, rel=1e-11)
    assert_allclose(slope.loadings, sums.cross[:, :-1] / noise[:, None], rtol=1e-7, atol=1e-7)


def test_rows_that_share_a_pattern_cost_their_moments():
    rows = factor_data(9_000, P, 2).rows
    rows[np.arange(P) // 2 == np.arange(9_000)[:, None] % 3] = np.nan
    assert len(standardize(as_source(rows), "test").observation.rows) == 3 * (P - 2 + 1)


def test_a_chain_that_fills_scattered_gaps_keeps_no_copy_of_the_rows():
    rows, loadings, noise = factor_data(20_000, 25, 2)
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    observation = standardize(as_source(rows), "test").observation
    state = Estimate(np.zeros((1, 25)), loadings[None], noise[None], np.eye(2)[None])
    tracemalloc.start()
    draw = observation.moment_draws(state, np.random.default_rng(0), None)
    draw(state)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 0.5 * observation.rows.nbytes
