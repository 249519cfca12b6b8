import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import latentia as lt
from latentia.baselines.solvers.neighbors import nearest
from latentia.linalg.kmeans import kmeans

both_affinities = pytest.mark.parametrize("affinity", ["auto", "rbf"])
BLOCKS = np.kron(np.eye(3), np.ones((4, 4)))


@pytest.mark.slow(but=["1200-auto"])
@both_affinities
@pytest.mark.parametrize("n", [200, 1200])
def test_rings_and_moons_at_default_settings(affinity, n):
    for rows, labels in [
        make_circles(n + 50, factor=0.4, noise=0.04, random_state=0),
        make_moons(n + 50, noise=0.05, random_state=0),
    ]:
        fit = lt.SpectralClustering(affinity=affinity).fit(rows[:n])
        assert adjusted_rand_score(labels, [*fit.labels, *fit.predict(rows[n:])]) == 1
        assert_array_equal(fit.predict(rows[:n]), fit.labels)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_finds_close_rings_that_seven_neighbours_bridge(seed):
    rows, labels = make_circles(100, factor=0.5, noise=0.05, random_state=seed)
    assert adjusted_rand_score(labels, lt.SpectralClustering().fit(rows).labels) == 1
    assert adjusted_rand_score(labels, lt.SpectralClustering(n_neighbors=7).fit(rows).labels) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "options"),
    [
        (200, 2, {"gamma": 0.5}),
        (1100, 2, {"n_neighbors": 8}),  # a sparse factor
        (1100, 12, {"n_neighbors": 8}),  # sparse products
        (1100, 12, {"gamma": 0.1}),  # dense products
        (1100, 1, {"gamma": 3000}),  # a dense factor
    ],
)
def test_eigenpairs_are_those_of_the_normalised_laplacian(n, p, options):
    rows = np.random.default_rng(0).uniform(size=(n, p))
    if "gamma" in options:
        affinity = np.exp(-options["gamma"] * cdist(rows, rows, "sqeuclidean")) - np.eye(n)
    else:
        links = kneighbors_graph(rows, 8).toarray()
        affinity = (links + links.T) / 2
    values, vectors = linalg.eigh(csgraph.laplacian(affinity, normed=True), subset_by_index=(0, 3))
    fit = lt.SpectralClustering(3, **options).fit(rows)
    assert_allclose(fit.eigenvalues, values, atol=1e-11)
    assert_allclose(fit.eigengap, values[3] - values[2], atol=1e-11)
    directions = vectors[:, :3] / np.linalg.norm(vectors[:, :3], axis=1, keepdims=True)
    assert_allclose(fit.embedding.abs(), np.abs(directions), atol=1e-4)


def test_agrees_with_scikit_learn():
    rows = make_blobs(200, centers=[[0, 0], [5, 0], [0, 6]], random_state=0)[0]
    peer = SpectralClustering(3, gamma=0.5, random_state=0).fit(rows)
    fit = lt.SpectralClustering(3, gamma=0.5).fit(rows)
    given = lt.SpectralClustering(3, affinity="precomputed").fit(peer.affinity_matrix_)
    assert adjusted_rand_score(fit.labels, peer.labels_) > 0.97
    assert adjusted_rand_score(given.labels, peer.labels_) > 0.97
    assert_array_equal(given.predict(peer.affinity_matrix_), given.labels)


@both_affinities
def test_labels_ignore_offsets_and_units(B, y, affinity):
    model = lt.SpectralClustering(affinity=affinity)
    for rows in (B + 1e9, B * 1e-5, B * 1e3, (B + 1e4).astype("f4")):
        assert_array_equal(model.fit(rows).labels, y)
    assert list(model.fit(B).predict([[1e6, 1e6], [-1e6, -1e6]])) == [1, 0]


def test_a_faintly_linked_row_joins_its_neighbours(B, y):
    model = lt.SpectralClustering(gamma=1)
    assert_array_equal(model.fit(np.r_[B, [[20, 20], [-12, -12]]]).labels, [*y, 1, 0])
    with pytest.warns(lt.LatentiaWarning, match="Row 100 has no affinity"):
        fit = lt.SpectralClustering(3, gamma=1).fit(np.r_[B, [[1e3, 1e3]]])
    assert_array_equal(fit.labels, [*y, 2])


@pytest.mark.parametrize("size", [4, 400])
def test_disconnected_graph(size):
    blocks = np.kron(np.eye(3), np.ones((size, size)))
    fit = lt.SpectralClustering(3, affinity="precomputed").fit(blocks)
    assert_array_equal(fit.labels, np.repeat([0, 1, 2], size))
    with pytest.warns(lt.LatentiaWarning, match="3 pieces.*arbitrary"):
        labels = lt.SpectralClustering(2, affinity="precomputed").fit(blocks).labels
    assert not np.ptp(labels.to_numpy().reshape(3, size), axis=1).any()


def test_a_graph_without_structure_is_reported():
    with pytest.warns(lt.LatentiaWarning, match="equal, so the split is arbitrary"):
        lt.SpectralClustering(affinity="precomputed").fit(1 - np.eye(12))


def test_bad_graphs_are_refused(B):
    given = lt.SpectralClustering(affinity="precomputed")
    for model, data, message in [
        (given, np.triu(BLOCKS), "not symmetric"),
        (given, BLOCKS[:5], "square"),
        (given, BLOCKS - 0.1, "negative"),
        (lt.SpectralClustering(gamma=1), B * 1e3, "gamma=1 is too large"),
        (lt.SpectralClustering(3), np.repeat([[0.0, 0], [1, 1]], 10, 0), "3 distinct.*have 2"),
        (lt.SpectralClustering(n_neighbors=100), B, "n_neighbors=100"),
        (lt.SpectralClustering(gamma=1), np.arange(2e6)[:, None], "GiB.*nearest_neighbors"),
    ]:
        with pytest.raises(lt.DataError, match=message):
            model.fit(data)


@pytest.mark.parametrize("gap", [0, 1e9])
def test_neighbours_are_exact_in_many_columns(gap):
    rows = np.random.default_rng(0).normal(size=(601, 12)) + gap * (np.arange(601) % 2)[:, None]
    assert_array_equal(nearest(rows, rows, 6)[1], cdist(rows, rows).argsort(axis=1)[:, :6])


def test_kmeans_reaches_the_inertia_of_scikit_learn():
    rows = make_blobs(300, centers=6, random_state=1)[0]
    expected = KMeans(6, n_init=10, random_state=0).fit(rows).inertia_
    assert_allclose(kmeans(rows + 1e8, 6).inertia, expected, rtol=1e-4)
