import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import entr, softmax
from sklearn.mixture import GaussianMixture

import latentia as lt
from benchmarks.workloads import mixture_data
from latentia.data.table import as_table
from latentia.inference.mixture import problem, search
from latentia.inference.mixture.passes import Passes
from latentia.models.mixture.spherical import Spherical
from tests import reference
from tests.dense import mixture as dense

OVERLAPPING = mixture_data(400, 3, 3, 1.5, seed=2).rows


def fit(rows, k=2, shared=False, **options):
    return lt.SphericalMixture(k, shared_variance=shared).fit_ml(rows, **options)


def gain_of_a_general_optimiser(found, rows):
    weights, means, variances = dense.parameters(found)
    k = len(weights)
    logs = np.log(variances[:1] if found.shared_variance else variances)

    def loss(vector):
        spread = np.exp(vector[k : k + len(logs)]) * np.ones(k)
        centres = vector[k + len(logs) :].reshape(means.shape)
        return -dense.log_density(rows, softmax(vector[:k]), centres, spread).sum()

    start = np.r_[np.log(weights), logs, means.ravel()]
    assert -loss(start) == pytest.approx(found.log_likelihood, rel=1e-12)
    return loss(start) - minimize(loss, start + 0.01, method="BFGS", tol=1e-3).fun


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iris_mixture", "faithful_mixture", "wine_mixture"])
def test_reference_optima_are_reached_by_default(name):
    case = reference.case(name)
    rows = reference.frame(case)
    for expected in case["expected"]["fits"]:
        found = fit(rows, expected["n_components"], expected["model"] == "EII")
        assert found.converged
        assert found.n_parameters == expected["n_params"]
        assert found.log_likelihood > expected["loglik"] - 1e-6
        if found.log_likelihood < expected["loglik"] + 1e-6:
            for field in ("bic", "weights", "means", "variances"):
                reference.assert_matches(case, field, getattr(found, field), expected[field])


def test_one_cluster_is_the_mean_and_the_mean_squared_distance(X):
    found = fit(X, 1)
    np.testing.assert_allclose(found.means, [X.mean(axis=0)])
    np.testing.assert_allclose(found.variances, ((X - X.mean(axis=0)) ** 2).sum() / X.size)
    assert found.icl == found.bic


def test_the_fit_and_its_criteria_agree_with_scikit_learn():
    peer = GaussianMixture(3, covariance_type="spherical", reg_covar=0, tol=1e-13, max_iter=5000)
    peer.set_params(random_state=0).fit(OVERLAPPING)
    found, order = fit(OVERLAPPING, 3), np.argsort(peer.means_[:, 0])
    np.testing.assert_allclose(found.means, peer.means_[order], atol=1e-4)
    np.testing.assert_allclose(found.variances, peer.covariances_[order], atol=1e-4)
    bic, shares = peer.bic(OVERLAPPING), peer.predict_proba(OVERLAPPING)
    np.testing.assert_allclose([found.bic, found.aic], [bic, peer.aic(OVERLAPPING)])
    np.testing.assert_allclose(found.icl, bic + 2 * entr(shares).sum(), atol=0.01)


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0.0, 0.3]))
def test_no_step_of_em_lowers_the_likelihood(seed, shared, gaps):
    rng = np.random.default_rng(seed)
    prepared = problem.prepare(
        as_table(dense.with_gaps(OVERLAPPING, gaps, seed)), 3, Spherical(shared), 0
    )
    em, clusters = prepared.em, prepared.clusters_of(rng.integers(3, size=len(prepared.sample)))
    heights = []
    for step in range(8):
        totals = em.expect(clusters)
        heights.append(totals.log_likelihood)
        leap = em.climb(clusters.take(None), 1)[0].take(0)
        clusters = leap if step % 2 else em.maximize(clusters, totals)
    assert np.diff(heights).min() > -1e-9


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_converged_means_at_the_optimum_when_clusters_overlap_heavily(shared):
    rng = np.random.default_rng(3)
    rows = rng.normal(size=(3000, 1)) + 0.9 * (rng.random((3000, 1)) < 0.4)
    found = fit(rows, 2, shared)
    assert found.converged
    assert gain_of_a_general_optimiser(found, rows) < 1e-5


def test_a_fit_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(problem, "_SAMPLED_ROWS", 300)
    with pytest.warns(lt.LatentiaWarning, match="did not converge"):
        found = fit(OVERLAPPING, 3, max_iter=1)
    assert not found.converged
    assert found.log_likelihood == pytest.approx(found.score_samples(OVERLAPPING).sum(), rel=1e-12)


def test_the_search_finds_every_one_of_many_uneven_clusters():
    rng = np.random.default_rng(0)
    centres = 7.0 * np.array([(a, b) for a in range(4) for b in range(4)])
    sizes = rng.permutation(np.geomspace(12, 300, 16).astype(int))
    rows = np.repeat(centres, sizes, axis=0) + rng.normal(size=(sizes.sum(), 2))
    means = fit(rows, 16).means.to_numpy()
    assert np.linalg.norm(centres[:, None] - means, axis=-1).min(axis=1).max() < 1


def test_clusters_that_share_a_centre_are_told_apart_by_their_variances():
    rows = np.random.default_rng(0).normal(size=(400, 80)) * np.repeat([1, 1.5], 200)[:, None]
    np.testing.assert_allclose(np.sort(fit(rows).variances), [1, 2.25], rtol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_gaps_are_fitted_by_the_likelihood_of_the_observed_cells(shared):
    rows = OVERLAPPING.copy()
    rows[np.arange(len(rows)), np.arange(len(rows)) % 3] = np.nan
    found = fit(rows, 2, shared)
    assert found.converged
    assert gain_of_a_general_optimiser(found, rows) < 1e-5


def test_an_empty_row_changes_nothing_and_gets_the_weights(B):
    rows = np.r_[np.full((1, 2), np.nan), B]
    found, expected = fit(rows), fit(B)
    dense.assert_same_estimates(found, expected, 1e-12)
    assert (found.n_obs, found.icl) == (100, pytest.approx(expected.icl))
    np.testing.assert_allclose(found.predict_proba(rows).iloc[0], found.weights)
    assert found.score_samples(rows)[0] == pytest.approx(0, abs=1e-15)


def test_a_mean_that_no_cell_informs_is_reported(B, y):
    B[y == 1, 1] = np.nan
    with pytest.warns(lt.LatentiaWarning, match="No row of cluster 1 has column 1"):
        fit(B)


def test_weights_count_as_repeated_rows():
    weights = np.random.default_rng(0).integers(0, 4, len(OVERLAPPING))
    repeated = fit(np.repeat(OVERLAPPING, weights, axis=0), 3)
    weighted = fit(OVERLAPPING, 3, weights=weights)
    dense.assert_same_estimates(weighted, repeated, 1e-6)
    assert weighted.icl == pytest.approx(repeated.icl)
    small = fit(OVERLAPPING, 3, weights=weights * 1e-9)
    dense.assert_same_estimates(small, repeated, 1e-6)
    assert small.log_likelihood == pytest.approx(repeated.log_likelihood * 1e-9)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(3), "each of the 100 rows"),
        (np.r_[1, -1, np.ones(98)], "row 1 is -1"),
        (np.r_[np.nan, np.ones(99)], "row 0 is nan"),
        (np.zeros(100), "Every weight is zero"),
        (pd.Series(1.0, index=range(100, 0, -1)), "another index"),
    ],
)
def test_bad_weights_are_refused(weights, message, B):
    with pytest.raises(lt.DataError, match=message):
        fit(pd.DataFrame(B, columns=["a", "b"]), weights=weights)


@pytest.mark.parametrize("weights", [None, np.arange(400) % 3])
def test_a_start_from_a_sample_ends_at_the_optimum_of_all_rows(weights, monkeypatch):
    expected = fit(OVERLAPPING, 2, weights=weights)
    monkeypatch.setattr(problem, "_SAMPLED_ROWS", 200)
    dense.assert_same_estimates(fit(OVERLAPPING, 2, weights=weights), expected, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 1e9])
def test_blocks_and_dask_give_the_fit_in_memory(offset):
    import dask.array as da

    rows = OVERLAPPING + offset
    rows[:50] = dense.with_gaps(rows[:50], 0.2)
    expected = fit(rows, 3)
    for source in (np.split(rows, [50, 50, 57]), da.from_array(rows, ((50, 0, 350), 3))):
        found = fit(source, 3)
        dense.assert_same_estimates(found, expected, 1e-9)
        assert (found.n_obs, found.icl) == (expected.n_obs, pytest.approx(expected.icl, rel=1e-9))
        moments = np.r_[found.n_obs, np.nanmean(rows, axis=0), np.nanvar(rows, axis=0)]
        np.testing.assert_allclose(found._signature, moments)


def test_a_pass_can_travel_to_another_process(B, y):
    class Remote:
        def reduce_tables(self, summarize, merge):
            summarize, merge = pickle.loads(pickle.dumps((summarize, merge)))
            return merge(summarize(as_table(B[:30])), summarize(as_table(B[30:])))

    clusters = fit(B)._clusters(fit(B)._means).shifted(B.mean(axis=0))
    expected = dense.log_density(B, *clusters).sum()
    assert Passes(Remote(), np.zeros(2), Spherical(False))(
        clusters
    ).log_likelihood == pytest.approx(expected)


@pytest.mark.slow
def test_the_memory_of_a_pass_does_not_grow_with_the_rows():
    table = as_table(mixture_data(1_600_000, 4, 8, 3.0).rows)
    clusters = problem.prepare(table.take(slice(64)), 8, Spherical(False), 0).clusters_of(
        np.arange(64) % 8
    )
    tracemalloc.start()
    Passes(table, np.ones(4), Spherical(False))(clusters)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * len(table) * 8  # of the n x k memberships, with 8 threads at the most


def test_a_loaded_fit_predicts_the_same(B, tmp_path):
    model = lt.SphericalMixture(2)
    known = model.with_parameters(weights=[0.5, 0.5], means=B[:2], variances=1)
    for found in (model.fit_ml(B), model.fit_projection(B), known):
        found.save(tmp_path / "fit.nc", rows=True)
        loaded = lt.load(tmp_path / "fit.nc")
        assert repr(loaded) == repr(found)
        assert loaded.predict_proba(B).equals(found.predict_proba(B))


@pytest.mark.slow(but=["1", "70"])
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize("n_starts", [1, 10, 70])
def test_select_climbs_from_as_many_starts_as_are_asked_for(n_starts, monkeypatch):
    rounds, climb = [], search._round

    def counted(problem, labels):
        rounds.append(len(labels))
        return climb(problem, labels)

    monkeypatch.setattr(search, "_round", counted)
    found = lt.select(lt.SphericalMixture, OVERLAPPING, [3], n_starts=n_starts).fits[3]
    assert sum(rounds) == n_starts
    peer = GaussianMixture(3, covariance_type="spherical", n_init=5, random_state=0)
    assert found.log_likelihood >= peer.fit(OVERLAPPING).score(OVERLAPPING) * len(OVERLAPPING)
    with pytest.raises(ValueError, match="n_starts"):
        fit(OVERLAPPING, n_starts=0)
