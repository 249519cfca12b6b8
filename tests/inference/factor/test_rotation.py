"""The bifactor and target rotations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import latentia as lt
from tests import reference
from tests.rscript import run_r


def zeros_off_blocks(q, size):
    return np.where(np.kron(np.eye(q), np.ones((size, 1))), np.nan, 0)


def hidden(loadings, correlations, rng):
    """An unrotated fit with these standardised loadings, turned at random."""
    turn = np.linalg.qr(rng.normal(size=correlations.shape))[0]
    turned = loadings @ np.linalg.cholesky(correlations) @ turn
    return lt.FactorAnalysis(len(turn)).with_parameters(turned, 1 - (turned**2).sum(axis=1))


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_an_exact_bifactor_pattern_is_found(seed):
    rng = np.random.default_rng(seed)
    groups = np.isnan(zeros_off_blocks(3, 4)) * rng.uniform(0.3, 0.6, (12, 1))
    groups = groups[:, np.argsort(-(groups**2).sum(axis=0))]
    loadings = np.column_stack([rng.uniform(0.2, 0.7, 12), groups])
    fit = hidden(loadings, np.eye(4), rng).rotate("bifactor")
    assert_allclose(fit.loadings, loadings, atol=1e-3)
    assert_allclose(fit.factor_correlations, np.eye(4))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.booleans())
def test_a_target_that_holds_is_reached_in_its_own_order(seed, only_zeros):
    rng, target = np.random.default_rng(seed), zeros_off_blocks(3, 3)
    loadings = np.isnan(target) * rng.uniform(0.4, 0.8, (9, 1)) * [1, 1 if only_zeros else -1, 1]
    correlations = (np.eye(3) + np.corrcoef(rng.normal(size=(3, 5)))) / 2
    fit = hidden(loadings, correlations, rng)
    found = fit.rotate("target", target=target if only_zeros else loadings)
    assert_allclose(found.loadings, loadings, atol=1e-6)
    assert_allclose(found.factor_correlations, correlations, atol=1e-6)


def test_a_target_is_matched_by_name_and_is_saved(ml, tmp_path):
    target = pd.DataFrame(zeros_off_blocks(3, 3), ml.loadings.index)
    fit = ml.rotate("target", target=target[::-1])
    assert_allclose(fit.loadings, ml.rotate("target", target=target.to_numpy()).loadings)
    assert_allclose(fit.covariance, ml.covariance)
    fit.save(tmp_path / "fit.nc")
    assert lt.load(tmp_path / "fit.nc").reliability().equals(fit.reliability())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"), [("bifactor", {}), ("target", {"target": zeros_off_blocks(3, 3)})]
)
def test_a_posterior_is_rotated_as_the_point_estimate_is(hs_posterior, ml, name, options):
    post = hs_posterior.rotate(name, **options)
    lower, upper = post.interval("standardized_loadings")
    point = ml.rotate(name, **options).standardized_loadings
    assert ((lower < point) & (point < upper)).all(axis=None)
    assert (upper - lower).max(axis=None) < 0.6


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("target", {}, "go together"),
        ("oblimin", {"target": zeros_off_blocks(3, 3)}, "go together"),
        ("target", {"target": zeros_off_blocks(3, 2)}, r"shape \(9, 3\)"),
        ("target", {"target": np.full((9, 3), np.nan)}, "at least 2"),
        ("target", {"target": np.zeros((9, 3))}, "same target"),
        ("target", {"target": zeros_off_blocks(3, 3), "normalize": True}, "normalize"),
    ],
)
def test_refusals(ml, name, options, message):
    with pytest.raises(ValueError, match=message):
        ml.rotate(name, **options)


def test_a_bifactor_rotation_needs_three_factors():
    with pytest.raises(ValueError, match="3 or more factors"):
        lt.FactorAnalysis(2, "bifactor")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "q", "value"),
    [("bifactor", 4, 0), ("bifactor", 6, 0), ("target", 5, np.nan), ("target", 5, 0.7)],
)
def test_against_gparotation(name, q, value):
    fit = lt.FactorAnalysis(q, "none").fit_ml(reference.frame(reference.case("bfi_fa_ml")))
    target = np.nan_to_num(zeros_off_blocks(5, 5), nan=value)
    call = {"bifactor": "bifactorT(A", "target": "targetQ(A, Target = aim"}[name]
    code = f"""set.seed(1)
    runs <- lapply(1:8, function(i) {call}, Tmat = Random.Start(ncol(A)), eps = 1e-7, maxit = 3000))
    unclass(runs[[which.min(sapply(runs, function(run) tail(run$Table[, 2], 1)))]]$loadings)"""
    unrotated, aim = fit.standardized_loadings.to_numpy(), np.where(np.isnan(target), None, target)
    expected = np.array(run_r("GPArotation", code, A=unrotated.tolist(), aim=aim.tolist()))
    options = {"target": target} if name == "target" else {}
    found = fit.rotate(name, **options).standardized_loadings.to_numpy()
    order = np.linalg.norm(abs(found)[..., None] - abs(expected)[:, None], axis=0).argmin(axis=1)
    assert order[0] == 0 and (name == "bifactor" or list(order) == list(range(q)))
    assert_allclose(
        found, expected[:, order] * np.sign(np.vecdot(found.T, expected.T[order])), atol=1e-5
    )
