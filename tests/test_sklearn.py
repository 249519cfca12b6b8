import subprocess
import sys
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import latentia as lt
from latentia import sklearn as estimators

ESTIMATORS = [getattr(estimators, name)() for name in estimators.__all__]
TRANSFORMERS = [estimator for estimator in ESTIMATORS if hasattr(estimator, "transform")]
FOLDS = KFold(4, shuffle=True, random_state=0)
# The checks fit a few rows of noise, about which a fit is right to warn.
on_noise = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def arbitrary(estimator):
    why = "27 factors of 9 distinct rows: even the rows' order changes scikit-learn's answer."
    is_arbitrary = isinstance(estimator, estimators.FactorAnalysis)
    return {"check_sample_weight_equivalence_on_dense_data": why} if is_arbitrary else {}


@pytest.mark.long
@on_noise
@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=arbitrary)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow(but=["FactorAnalysis()", "GaussianMixture()"])
@on_noise
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_column_names_are_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency(str(estimator), estimator)


@pytest.mark.slow(but=["PPCA()"])
@on_noise
@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=str)
def test_output_columns_have_names(estimator):
    estimator_checks.check_transformer_get_feature_names_out_pandas(str(estimator), estimator)
    estimator_checks.check_set_output_transform_pandas(str(estimator), estimator)


def test_factor_analysis_agrees_with_scikit_learn(X):
    ours = estimators.FactorAnalysis(2).fit(X)
    theirs = decomposition.FactorAnalysis(2, tol=1e-10, max_iter=20_000, svd_method="lapack").fit(X)
    assert ours.method_ == "ml"
    np.testing.assert_allclose(ours.noise_variances_, theirs.noise_variance_, atol=1e-4)
    assert ours.score(X) == pytest.approx(theirs.score(X), abs=1e-8)


def test_ppca_scores_rows_by_their_gaussian_density(X):
    ppca = estimators.PPCA(2).fit(X)
    covariance = ppca.loadings_ @ ppca.loadings_.T + np.diag(ppca.noise_variances_)
    expected = multivariate_normal(ppca.mean_, covariance).logpdf(X)
    np.testing.assert_allclose(ppca.score_samples(X), expected)


@pytest.mark.parametrize(
    ("name", "options"), [("PCA", {"whiten": True}), ("KernelPCA", {"kernel": "rbf", "gamma": 0.1})]
)
def test_projections_agree_with_scikit_learn(X, name, options):
    ours, theirs = (
        getattr(module, name)(2, **options).fit(X[:150]).transform(X[150:])
        for module in (estimators, decomposition)
    )
    np.testing.assert_allclose(ours, theirs * np.sign(ours[0] * theirs[0]), atol=1e-8)


def test_all_components_give_the_rows_back(X):
    pca = estimators.PCA(None, scale=True).set_output(transform="pandas")
    np.testing.assert_allclose(pca.inverse_transform(pca.fit_transform(X)), X, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [estimators.FactorAnalysis(), estimators.PPCA()], ids=str)
def test_grid_search_finds_two_factors(X, estimator):
    search = GridSearchCV(estimator, {"n_factors": [0, 1, 2]}, cv=FOLDS, error_score="raise")
    assert search.fit(X).best_params_ == {"n_factors": 2}


def test_grid_search_finds_two_clusters(B, y):
    search = GridSearchCV(estimators.SphericalMixture(), {"n_clusters": [1, 2]}, cv=FOLDS).fit(B)
    assert search.best_params_ == {"n_clusters": 2}
    assert adjusted_rand_score(y, search.predict(B)) == 1


@pytest.mark.parametrize("name", ["SphericalMixture", "SpectralClustering"])
def test_clusterers_end_a_pipeline(B, y, name):
    pipeline = make_pipeline(StandardScaler(), estimators.PCA(2), getattr(estimators, name)(2))
    assert adjusted_rand_score(y, pipeline.fit_predict(B)) == 1


def test_a_pipeline_takes_gaps(X):
    high = X[:, :3].sum(axis=1) > 0
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    pipeline = make_pipeline(estimators.FactorAnalysis(2), LogisticRegression())
    assert cross_val_score(pipeline, X, high, cv=2, error_score="raise").min() > 0.9


@pytest.mark.slow
def test_a_precomputed_kernel_is_split_on_both_axes(B, y):
    pipeline = make_pipeline(estimators.KernelPCA(2, kernel="precomputed"), LogisticRegression())
    assert cross_val_score(pipeline, rbf_kernel(B, gamma=0.05), y, cv=2).min() == 1


def test_masked_values_are_never_used(X):
    X[3, 1] = np.nan
    masked = np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999)
    np.testing.assert_array_equal(*(estimators.PPCA(2).fit_transform(x) for x in (masked, X)))
    with pytest.raises(ValueError, match="NaN"):
        estimators.PCA().fit(masked)


def test_a_confirmatory_model_finds_its_columns_by_name(X):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(other=1.0)
    factors = {"second": ["d", "e", "f"], "first": ["a", "b", "c"]}
    expected = lt.FactorAnalysis(factors=factors).fit_ml(frame).transform(frame)
    actual = estimators.FactorAnalysis(factors=factors).fit_transform(frame)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_unidentified_factors_are_refused_or_announced(X):
    with pytest.raises(lt.DataError):
        estimators.FactorAnalysis(1, method="ml").fit(X[:30, :2])
    with pytest.warns(lt.LatentiaWarning) as caught:
        fitted = estimators.FactorAnalysis(1).fit(X[:30, :2])
    assert "2 columns cannot identify 1 factor" in str(caught[0].message)
    assert fitted.components_.shape == (1, 2)


def test_options_reach_the_fit_or_are_refused(B):
    options = {"num_samples": 600, "num_chains": 2}
    mixture = estimators.SphericalMixture(method="mcmc", fit_options=options).fit(B)
    assert mixture.result_.draws["weights"].shape == (2, 600, 2)
    with pytest.raises(ValueError, match="uses no priors"):
        estimators.SphericalMixture(priors=lt.MixturePriors()).fit(B)
    with pytest.raises(ValueError, match="method must be one of"):
        estimators.PPCA(method="em").fit(B)


def test_a_dask_array_is_not_gathered(X):
    with pytest.raises(lt.DataError, match=r"lt\.PCA"):
        estimators.PCA().fit(da.from_array(X))


def test_without_scikit_learn_the_extra_is_named():
    code = "import sys; sys.modules['sklearn'] = None; import latentia.sklearn"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError" in run.stderr
    assert "latentia[sklearn]" in run.stderr


def test_sample_weights_are_counts_matched_by_position(X):
    counts = np.arange(200) % 3
    frame, repeated = (
        pd.DataFrame(X, np.arange(200)[::-1], [*"abcdef"]),
        np.repeat(X, counts, axis=0),
    )
    weighted = estimators.FactorAnalysis(2).fit(frame, sample_weight=pd.Series(counts))
    theirs = decomposition.FactorAnalysis(2, tol=1e-10, max_iter=20_000, svd_method="lapack")
    expected = theirs.fit(repeated).score(repeated)
    assert weighted.score(frame, sample_weight=counts) == pytest.approx(expected, abs=1e-7)


def test_grid_search_finds_heavy_tails(heavy):
    grid = {"tails": ["normal", "student"]}
    best = GridSearchCV(estimators.PPCA(2), grid, cv=2, error_score="raise")
    with warnings.catch_warnings(action="ignore", category=lt.LatentiaWarning):
        assert best.fit(heavy).best_estimator_.tail_df_ < 10
