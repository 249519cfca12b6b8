"""Code written for scikit-learn runs with only its import changed, and gives the same numbers."""

import pickle

import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition, mixture
from sklearn.model_selection import GridSearchCV

import latentia as lt
from latentia import sklearn as estimators
from tests.dense.mixture import shaped_rows

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


@pytest.mark.slow(but=["spherical"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_gaussian_mixture(kind):
    rows, options = shaped_rows(300)[0], {"n_components": 2, "covariance_type": kind}
    ours = estimators.GaussianMixture(**options, random_state=0, max_iter=500).fit(rows)
    theirs = mixture.GaussianMixture(**options, means_init=ours.means_, tol=1e-12, reg_covar=0).fit(
        rows
    )
    for name in (
        "weights",
        "means",
        "covariances",
        "precisions",
        "precisions_cholesky",
        "lower_bound",
    ):
        assert_allclose(
            getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), rtol=1e-4, atol=1e-5
        )
    for name in ("bic", "aic", "score", "predict"):
        assert_allclose(getattr(ours, name)(rows[:99]), getattr(theirs, name)(rows[:99]), rtol=1e-5)
    drawn, labels = ours.sample(4_000)
    assert ours.converged_ and labels.mean() == pytest.approx(ours.weights_[1], abs=0.03)
    assert_allclose(drawn[labels == 1].mean(axis=0), ours.means_[1], atol=0.5)


def test_factor_analysis(X):
    ours = estimators.FactorAnalysis(n_components=2, max_iter=500).fit(X)
    theirs = decomposition.FactorAnalysis(2, tol=1e-10, max_iter=20_000, svd_method="lapack").fit(X)
    assert_allclose(
        ours.components_.T @ ours.components_, theirs.components_.T @ theirs.components_, atol=1e-4
    )
    assert_allclose(ours.noise_variance_, theirs.noise_variance_, atol=1e-4)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-4)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-3)
    assert ours.loglike_[-1] == pytest.approx(theirs.loglike_[-1])
    rebuilt = theirs.mean_ + theirs.transform(X) @ theirs.components_
    assert_allclose(ours.inverse_transform(ours.transform(X)), rebuilt, atol=1e-3)
    assert ours.bic(X) == pytest.approx(ours.result_.bic_with_means) and ours.sample(3).shape == (
        3,
        6,
    )


@pytest.mark.parametrize("count", [2, None])
def test_pca(X, count):
    ours, theirs = (
        own.PCA(n_components=count, svd_solver="full").fit(X) for own in (estimators, decomposition)
    )
    for name in ("components_", "noise_variance_", "n_components_", "n_samples_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-10)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert_allclose(ours.fit_transform(sparse.csr_array(X)), theirs.transform(X), atol=1e-8)


def test_kernel_pca(X):
    options = {
        "kernel": "rbf",
        "gamma": 0.1,
        "eigen_solver": "arpack",
        "fit_inverse_transform": True,
    }
    ours, theirs = (own.KernelPCA(2, **options).fit(X) for own in (estimators, decomposition))
    assert_allclose(ours.eigenvectors_, theirs.eigenvectors_, atol=1e-6)


def test_a_search_over_scikit_learn_names():
    grid = {"n_components": [1, 2], "covariance_type": ["diag", "full"]}
    search = GridSearchCV(estimators.GaussianMixture(), grid, cv=2).fit(shaped_rows(200)[0])
    assert search.best_params_ == {"n_components": 2, "covariance_type": "full"}


def test_options_are_never_ignored_in_silence(X):
    with pytest.warns(lt.LatentiaWarning, match="'n_init', 'tol' has no effect"):
        estimators.GaussianMixture(n_init=5, tol=1e-5).fit(X)
    with pytest.raises(ValueError, match="another name for n_factors"):
        estimators.FactorAnalysis(1, n_factors=2).fit(X)
    with pytest.raises(ValueError, match="but not both"):
        estimators.GaussianMixture(covariance_type="diag", shared=True).fit(X)


@pytest.mark.parametrize(
    "name", ["FactorAnalysis", "PPCA", "GaussianMixture", "SphericalMixture", "PCA"]
)
def test_pickles_can_leave_the_rows_out(name):
    rows = shaped_rows(4_000)[0]
    kept, light = (
        getattr(estimators, name)(n_components=1, keep_rows=keep).fit(rows)
        for keep in (True, False)
    )
    assert len(pickle.dumps(light)) < 10_000 < len(pickle.dumps(kept))
    assert_allclose(pickle.loads(pickle.dumps(light)).score(rows), kept.score(rows))
