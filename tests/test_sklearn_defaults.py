"""The same arguments, the defaults among them, give what scikit-learn gives."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster, decomposition, mixture
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel

import latentia as lt
from latentia import sklearn as estimators

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

PEERS = {
    "PCA": decomposition,
    "KernelPCA": decomposition,
    "FactorAnalysis": decomposition,
    "GaussianMixture": mixture,
    "SpectralClustering": cluster,
}
rng = np.random.default_rng(11)
LOADINGS = np.array([[1.2, 1.0, 0.9, 0.5, 0.2, 0.0, 0.3], [0.0, -0.3, 0.2, 0.7, 1.0, 0.9, -0.8]])
ROWS = (rng.normal(size=(140, 2)) @ LOADINGS + rng.normal(size=(140, 7))) * 0.4
ROWS *= np.linspace(0.6, 1.5, 7)
TRAIN, NEW = ROWS[:120], ROWS[120:]
BLOBS = rng.normal(size=(150, 3)) + 7 * np.eye(3)[np.arange(150) % 3]


def both(name, rows=TRAIN, **options):
    return [getattr(module, name)(**options).fit(rows) for module in (estimators, PEERS[name])]


def assert_same_attributes(ours, theirs, but=(), **tolerances):
    for name in vars(theirs):
        if name.endswith("_") and not name.startswith("_") and name not in but:
            assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
            assert_allclose(getattr(ours, name), getattr(theirs, name), err_msg=name, **tolerances)


def assert_same_answers(ours, theirs, methods, rows=NEW, **tolerances):
    for name in methods:
        found, expected = (getattr(own, name)(rows) for own in (ours, theirs))
        assert_allclose(found, expected, err_msg=name, **tolerances)


@pytest.mark.parametrize("name", PEERS)
def test_signatures(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(own).parameters.values()]
        for own in (getattr(estimators, name), getattr(PEERS[name], name))
    )
    assert set(theirs) <= set(ours) and ours[0] == theirs[0]


@pytest.mark.slow(but=["{'whiten': True}", "{'n_components': 'mle'}"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"whiten": True},
        {"n_components": 3, "whiten": True},
        {"n_components": 0.8},
        {"n_components": "mle"},
        {"svd_solver": "arpack"},
        {"svd_solver": "randomized", "n_oversamples": 20},
    ],
    ids=str,
)
def test_pca(options):
    ours, theirs = both("PCA", **options)
    assert_same_attributes(ours, theirs, atol=1e-8)
    assert_same_answers(ours, theirs, ["transform", "score_samples"], atol=1e-7)
    assert_same_answers(ours, theirs, ["inverse_transform"], theirs.transform(NEW), atol=1e-7)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-8)


def test_pca_of_few_rows_has_a_component_for_each():
    ours, theirs = both("PCA", TRAIN[:5])
    assert_same_attributes(ours, theirs, but=["components_"], atol=1e-8)
    assert_same_answers(ours, theirs, ["transform"], TRAIN[:5], atol=1e-8)
    assert_allclose(ours.components_ @ ours.components_.T, np.eye(5), atol=1e-10)
    assert_allclose(ours.transform(ours.inverse_transform(NEW[:, :5])), NEW[:, :5])


def test_pca_of_sparse_rows():
    assert_same_attributes(*both("PCA", sparse.csr_array(TRAIN)), atol=1e-7)


@pytest.mark.slow(but=["2", "5", "7"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "rbf"},
        {"kernel": "poly", "degree": 2},
        {"n_components": 9, "remove_zero_eig": True, "gamma": 3.0},
        {"n_components": 3, "kernel": "poly", "degree": 2.5, "coef0": 9},
        {"n_components": 3, "kernel": "sigmoid", "eigen_solver": "dense", "tol": 1e-3},
        {"n_components": 3, "kernel": "cosine", "eigen_solver": "arpack"},
        {"n_components": 3, "kernel": "rbf", "fit_inverse_transform": True, "alpha": 0.1},
        {"n_components": 2, "kernel": lambda x, y, c: (x @ y + c) ** 2, "kernel_params": {"c": 2}},
    ],
    ids=range(9),
)
def test_kernel_pca(options):
    ours, theirs = both("KernelPCA", **options)
    assert_same_attributes(ours, theirs, atol=1e-6)
    assert_same_answers(ours, theirs, ["transform"], atol=1e-6)
    if theirs.fit_inverse_transform:
        assert_same_answers(ours, theirs, ["inverse_transform"], NEW[:, :3], atol=1e-6)
    else:
        with pytest.raises(NotFittedError, match="fit_inverse_transform=True"):
            ours.inverse_transform(NEW)


@pytest.mark.parametrize("rotation", [None, "varimax", "quartimax"])
def test_factors_have_the_same_order_and_signs(rotation):
    ours = estimators.FactorAnalysis(2, rotation=rotation).fit(TRAIN)
    theirs = decomposition.FactorAnalysis(2, rotation=rotation, tol=1e-11, max_iter=9999).fit(TRAIN)
    assert_same_attributes(ours, theirs, but=["loglike_", "n_iter_"], atol=3e-3)
    assert_same_answers(ours, theirs, ["transform", "score_samples"], atol=1e-2)


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        (TRAIN, {}, "7 columns cannot identify 7 factors"),
        (TRAIN[:, :4], {"n_components": 2}, "cannot identify 2 factors"),
        (np.c_[TRAIN, np.ones(120)], {"n_components": 2}, "constant"),
        (np.c_[TRAIN, TRAIN[:, 0] - TRAIN[:, 1]], {"n_components": 2}, "dependent"),
    ],
)
def test_factors_without_a_unique_maximum_are_scikit_learns(rows, options, reason):
    with pytest.warns(lt.LatentiaWarning, match=reason):
        ours, theirs = both("FactorAnalysis", rows, **options)
    assert_same_attributes(ours, theirs, atol=1e-8)
    assert_same_answers(ours, theirs, ["transform"], rows, atol=1e-6)


def test_unidentified_factors_take_weights_and_gaps():
    counts = np.arange(120) % 3
    ours = estimators.FactorAnalysis().fit(TRAIN, sample_weight=counts)
    theirs = decomposition.FactorAnalysis().fit(np.repeat(TRAIN, counts, axis=0))
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-8)
    gappy = np.where(np.eye(120, 7), np.nan, TRAIN)
    found, whole = (estimators.FactorAnalysis().fit(rows) for rows in (gappy, TRAIN))
    assert_allclose(found.get_covariance(), whole.get_covariance(), atol=0.05)


def test_one_gaussian():
    ours, theirs = both("GaussianMixture")
    assert_same_attributes(ours, theirs, but=["n_iter_", "lower_bounds_"])


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (BLOBS, {"reg_covar": 0.1}),
        (BLOBS * 1e-3, {}),
        (np.c_[BLOBS, np.ones(150)], {}),
        (BLOBS, {"means_init": 7 * np.eye(3)[::-1]}),
    ],
    ids=["reg_covar", "small units", "a constant column", "a start"],
)
def test_mixtures_keep_their_start_and_added_variance(rows, options, kind):
    options = {"n_components": 3, "covariance_type": kind, "random_state": 1, **options}
    ours, theirs = both("GaussianMixture", rows, **options)
    assert_same_attributes(ours, theirs, but=["lower_bounds_"], rtol=1e-6, atol=1e-9)
    assert_same_answers(ours, theirs, ["predict", "score_samples", "bic"], rows, rtol=1e-6)


def test_a_warm_start_goes_on_from_the_last_fit():
    ours = estimators.GaussianMixture(3, warm_start=True).fit(BLOBS)
    before = ours.means_
    assert_allclose(ours.fit(BLOBS + 0.5).means_, before + 0.5, atol=1e-3)
    with pytest.raises(ValueError, match="'warm_start' is for what scikit-learn fits"):
        ours.fit(BLOBS, sample_weight=np.ones(150))


def test_samples_come_cluster_by_cluster_and_differ_without_a_random_state():
    ours = estimators.GaussianMixture(3).fit(BLOBS)
    rows, labels = ours.sample(50)
    assert_array_equal(labels, np.sort(ours.predict(rows)))
    assert (ours.sample(50)[0] != rows).all()


@pytest.mark.slow(but=["neighbours", "precomputed"])
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (TRAIN, {}),
        (TRAIN, {"n_clusters": 3, "affinity": "nearest_neighbors", "assign_labels": "cluster_qr"}),
        (TRAIN, {"n_clusters": 3, "affinity": "laplacian", "n_components": 5}),
        (rbf_kernel(TRAIN), {"n_clusters": 3, "affinity": "precomputed"}),
    ],
    ids=["defaults", "neighbours", "laplacian", "precomputed"],
)
def test_spectral_clustering(rows, options):
    ours, theirs = both("SpectralClustering", rows, random_state=2, **options)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.predict(rows), theirs.labels_)
    graph = sparse.csr_array(theirs.affinity_matrix_).toarray()
    spectrum = np.linalg.eigvalsh(sparse.csgraph.laplacian(graph, normed=True))
    assert_allclose(ours.eigenvalues_, spectrum[: ours.n_clusters + 1], atol=1e-8)


def test_affinity_auto_is_latentias_own_clustering():
    ours = estimators.SpectralClustering(3, affinity="auto").fit(TRAIN)
    expected = lt.SpectralClustering(3).fit(TRAIN)
    assert_array_equal(ours.labels_, expected.labels)
    assert_array_equal(ours.predict(NEW), expected.predict(NEW))


@pytest.mark.slow
def test_a_bandwidth_that_links_no_rows_is_refused_and_can_come_from_the_data():
    with pytest.raises(lt.DataError, match="leave it as None"):
        estimators.SpectralClustering(3).fit(BLOBS * 100)
    labels = estimators.SpectralClustering(3, gamma=None, random_state=0).fit_predict(BLOBS * 100)
    assert_array_equal(labels, np.tile(labels[:3], 50))
    assert len(set(labels)) == 3
