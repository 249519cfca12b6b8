import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.metrics import adjusted_rand_score

import latentia as lt
from benchmarks.workloads import mixture_data, separated_data
from latentia.inference.mixture.partitions import best_subspace, project
from tests.dense import mixture as dense


@pytest.mark.parametrize("shape", [(300, 40), (60, 400)])
def test_the_best_subspace_is_that_of_the_svd(shape):
    rows = mixture_data(*shape, 4, 1.0).rows + 5
    exact = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)[2][:3].T
    assert subspace_angles(best_subspace(rows, 3), exact).max() < 2e-3


def test_k_directions_hold_the_centres_and_k_minus_one_do_once_centred():
    # Rows with the population's moments: each centre, plus and minus s sqrt(d) on each axis.
    k, d = 3, 7
    centres = np.random.default_rng(0).normal(size=(k, d)) * 3
    axes = np.sqrt(d) * np.r_[np.eye(d), -np.eye(d)]
    rows = np.vstack([centre + s * axes for centre, s in zip(centres, (0.5, 1, 2))])
    through_origin = best_subspace(np.r_[rows, -rows], k)
    np.testing.assert_allclose(centres @ through_origin @ through_origin.T, centres, atol=1e-9)
    centred, plane = centres - centres.mean(axis=0), best_subspace(rows, k - 1)
    np.testing.assert_allclose(centred @ plane @ plane.T, centred, atol=1e-9)
    for cluster, s in zip(np.split(project(rows, k), k), (0.5, 1, 2)):
        np.testing.assert_allclose(np.cov(cluster.T, ddof=0), s**2 * np.eye(k - 1), atol=1e-9)


def accuracy(method, data):
    fit = getattr(lt.SphericalMixture(len(data.centres)), method)(data.rows)
    return adjusted_rand_score(data.labels, fit.labels)


@pytest.mark.slow
def test_distances_need_a_separation_that_grows_with_dimension_and_projection_does_not():
    low, high = (separated_data(d, 7.0, n=900, k=3) for d in (4, 1024))
    assert accuracy("fit_distances", low) > 0.98
    assert accuracy("fit_distances", high) < 0.7
    assert accuracy("fit_projection", high) > 0.98
    assert accuracy("fit_distances", separated_data(1024, 3 * 1024**0.25, n=900, k=3)) > 0.98


def test_two_clusters_are_invisible_to_projection_below_the_threshold():
    n, d = 300, 1200
    threshold = 2 * (d / n) ** 0.25
    assert accuracy("fit_projection", separated_data(d, 0.6 * threshold, n=n, k=2)) < 0.05
    assert accuracy("fit_projection", separated_data(d, 2 * threshold, n=n, k=2)) > 0.9


@pytest.mark.parametrize("method", ["fit_projection", "fit_distances"])
@pytest.mark.parametrize(("offset", "gap"), [(0, 0), (1e9, 0), (0, 1e8)])
def test_each_cluster_gets_its_own_best_gaussian(method, offset, gap, B, y):
    rows = (B + offset + gap * y[:, None])[::-1]
    fit = getattr(lt.SphericalMixture(2), method)(rows)
    assert fit.labels.tolist() == y[::-1].tolist() == fit.predict(rows).tolist()
    groups = [rows[fit.labels == c] for c in (0, 1)]
    means = [group.mean(axis=0) for group in groups]
    np.testing.assert_allclose(fit.means, means, rtol=0, atol=8 * np.spacing(rows.max()))
    np.testing.assert_allclose(fit.variances, [group.var(axis=0).mean() for group in groups])
    expected = dense.log_density(rows, *dense.parameters(fit)).sum()
    np.testing.assert_allclose(fit.log_likelihood, expected)


def test_clustering_without_a_likelihood_refuses_gaps(B):
    with pytest.raises(lt.DataError, match=r"missing cells.*fit_ml"):
        lt.SphericalMixture(2).fit_projection(dense.with_gaps(B, 0.1))
