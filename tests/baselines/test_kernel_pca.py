import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import pairwise_kernels
from sklearn.svm import SVC

import latentia as lt
from latentia.baselines.solvers import kernel_pca
from tests import reference

every_solver = pytest.mark.parametrize("solver", ["dense", "iterative", "cholesky"])


def rbf(x, y):
    return np.exp(-0.2 * cdist(x, y, "sqeuclidean"))


@pytest.mark.slow
@every_solver
def test_reference(solver):
    case = reference.case("iris_kernel_pca")
    frame, held = reference.frame(case), case["params"]["test_rows"]
    for expected in case["expected"]["fits"]:
        fit = lt.KernelPCA(4, solver=solver, **expected["kernel"]).fit(frame.drop(held))
        found = [fit.eigenvalues, fit.scores, fit.transform(frame.loc[held])]
        for field, values in zip(["eigenvalues", "train_scores", "test_scores"], found):
            reference.assert_matches(case, field, values, expected[field])


@every_solver
@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ("linear", {}),
        ("cosine", {}),
        ("rbf", {"gamma": 0.2}),
        ("laplacian", {"gamma": 0.2}),
        ("poly", {"gamma": 0.3, "degree": 2, "coef0": 0.5}),
    ],
)
def test_agrees_with_scikit_learn(X, solver, kernel, options):
    new = X[:7] * 0.5 + 1
    fit = lt.KernelPCA(3, kernel=kernel, solver=solver, **options).fit(X)
    peer = decomposition.KernelPCA(3, kernel="precomputed", eigen_solver="dense")
    scores = peer.fit_transform(pairwise_kernels(X, metric=kernel, **options))
    assert_allclose(fit.eigenvalues, peer.eigenvalues_)
    assert_allclose(fit.scores, scores, atol=1e-6)
    expected = peer.transform(pairwise_kernels(new, X, metric=kernel, **options))
    assert_allclose(fit.transform(new), expected, atol=1e-6)
    assert fit.trace_left_out == 0


@every_solver
def test_precomputed_and_callable_kernels_give_h_k_h(X, solver):
    centring = np.eye(200) - 1 / 200
    values = np.linalg.eigvalsh(centring @ rbf(X, X) @ centring)[::-1]
    given = lt.KernelPCA(3, kernel="precomputed", solver=solver).fit(rbf(X, X))
    called = lt.KernelPCA(3, kernel=rbf, solver=solver).fit(X)
    assert_allclose(given.eigenvalues, values[:3])
    assert_allclose(called.explained_variance_ratio, values[:3] / values.sum())
    assert_allclose(given.transform(rbf(X[:5] + 1, X)), called.transform(X[:5] + 1), atol=1e-7)
    with pytest.raises(lt.DataError, match="no rows to go back to"):
        given.inverse_transform(given.scores)


@every_solver
def test_linear_kernel_is_pca_at_any_offset(X, solver):
    fit, pca = lt.KernelPCA(kernel="linear", solver=solver).fit(X + 1e8), lt.PCA().fit(X)
    assert_allclose(fit.scores.abs(), pca.transform(X).abs(), atol=1e-6)
    assert_allclose(fit.reconstruction_error(X + 1e8), pca.reconstruction_error(X), atol=1e-6)


def test_larger_table_iterates_and_truncates_honestly(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(1200, 6))
    fit = lt.KernelPCA(5, gamma=0.2).fit(rows)
    peer = decomposition.KernelPCA(5, kernel="rbf", gamma=0.2, random_state=0).fit(rows)
    assert (fit.solver, fit.converged) == ("iterative", True)
    assert_allclose(fit.eigenvalues, peer.eigenvalues_, rtol=1e-10)
    assert_allclose(fit.transform(rows), fit.scores, atol=1e-10)
    with pytest.warns(lt.LatentiaWarning, match="did not converge"):
        assert not lt.KernelPCA(5, max_iter=2).fit(rows).converged

    low = lt.KernelPCA(5, gamma=0.2, rank=100).fit(rows)
    cross = rbf(low._basis, rows)
    captured = np.sum(cross * np.linalg.solve(rbf(low._basis, low._basis), cross))
    assert low.rank == 100
    assert_allclose(low.trace_left_out, 1 - captured / 1200)
    shortfall = fit.eigenvalues - low.eigenvalues
    assert shortfall.between(0, 1200 * low.trace_left_out).all()
    assert_allclose(low.transform(rows), low.scores, atol=1e-9)
    assert max(np.size(value) for value in vars(low).values()) <= rows.size

    monkeypatch.setattr(kernel_pca, "_MOST_ROWS_EXACT", 1000)
    with pytest.warns(lt.LatentiaWarning, match="approximate.*rank 500 leaves out"):
        lt.KernelPCA(5, gamma=0.2).fit(rows)


@pytest.mark.parametrize("solver", ["dense", "iterative"])
def test_a_kernel_too_large_for_memory_is_refused(solver):
    with pytest.raises(lt.DataError, match=r"2,000,000 x 2,000,000.*GiB.*cholesky"):
        lt.KernelPCA(solver=solver).fit(np.arange(2e6)[:, None])


@pytest.mark.slow
def test_defaults_make_rings_and_moons_linearly_separable():
    rings = make_circles(200, factor=0.3, noise=0.05, random_state=0)
    for (rows, labels), count in [(rings, 2), (make_moons(200, noise=0.05, random_state=0), 6)]:
        scores = lt.KernelPCA(count).fit(rows).scores
        assert SVC(kernel="linear", C=1e4).fit(scores, labels).score(scores, labels) == 1


@pytest.mark.slow
def test_pre_images_denoise():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 400)
    noisy = np.c_[np.cos(angles), np.sin(angles)] + 0.15 * rng.normal(size=(400, 2))
    fit = lt.KernelPCA(8).fit(noisy[:200])
    scores = fit.transform(noisy[200:])
    cleaned = fit.inverse_transform(scores)
    assert np.std(np.linalg.norm(cleaned, axis=1)) < 0.15 / 3
    distances = ((cleaned - noisy[200:]) ** 2).sum(axis=1)
    assert_allclose(fit.reconstruction_error(noisy[200:]), distances)
    assert distances.mean() < 2 * 0.15**2
    learnt = fit.inverse_transform(scores, method="regression")
    assert np.median(np.abs(learnt - noisy[200:])) < 0.02


@pytest.mark.slow
@every_solver
def test_offsets_units_and_outliers_cost_no_digits(B, solver):
    model = lt.KernelPCA(solver=solver)
    expected = model.fit(B).eigenvalues
    for rows in (B + 1e9, B * 1e3, B * 1e-5):
        assert_allclose(model.fit(rows).eigenvalues, expected, rtol=1e-6)
    apart = B + 1e7 * (np.arange(100) % 2)[:, None]
    fit = lt.KernelPCA(gamma=0.2, solver=solver).fit(apart)
    exact = lt.KernelPCA(kernel="precomputed").fit(rbf(apart, apart))
    assert_allclose(fit.eigenvalues, exact.eigenvalues)


@every_solver
def test_a_bandwidth_far_off_is_named(B, solver):
    with pytest.warns(lt.LatentiaWarning, match="gamma=1 is too large.*identity"):
        lt.KernelPCA(gamma=1, solver=solver).fit(B * 1e3)
    with pytest.raises(lt.DataError, match="gamma is too small"):
        lt.KernelPCA(gamma=1e-20, solver=solver).fit(B)


@pytest.mark.slow(but=["iterative"])
@every_solver
def test_components_beyond_the_rank_are_zero(B, solver):
    with pytest.warns(lt.LatentiaWarning, match="rank 2.*PC3 to PC5"):
        fit = lt.KernelPCA(5, kernel="linear", solver=solver).fit(B[:10])
    assert_array_equal(fit.scores.iloc[:, 2:], 0)
    assert_allclose(fit.transform(B[:10]), fit.scores, atol=1e-12)


@pytest.mark.slow(but=["20"])
@pytest.mark.filterwarnings("ignore:The centred kernel has rank")
@pytest.mark.parametrize("count", [2, 20])
def test_indefinite_kernel(X, count):
    matrix, centring = np.tanh(4 * X[:20] @ X[:20].T + 1), np.eye(20) - 1 / 20
    values = np.linalg.eigvalsh(centring @ matrix @ centring)[::-1]
    share = -values[values < 0].sum() / np.abs(values).sum()
    for solver in ("iterative", "dense"):
        with pytest.warns(lt.LatentiaWarning, match="indefinite"):
            fit = lt.KernelPCA(count, kernel="precomputed", solver=solver).fit(matrix)
        assert_allclose(fit.eigenvalues, values[:count].clip(0), atol=1e-9)
        assert 0 < fit.negative_share <= share + 1e-12
    assert_allclose(fit.negative_share, share)
    assert_allclose(fit.explained_variance_ratio.iloc[0], values[0] / values.clip(0).sum())
    with pytest.raises(lt.DataError, match="not positive semidefinite"):
        lt.KernelPCA(count, kernel="precomputed", solver="cholesky").fit(matrix)


def test_bad_kernels_are_refused(X, tmp_path):
    for kernel, data, message in [
        ("precomputed", np.triu(rbf(X, X)), "not symmetric"),
        ("precomputed", X, "square"),
        ("cosine", np.r_[X, np.zeros((1, 6))], "Row 200 is all zeros"),
        ("rbf", np.ones((9, 2)), "distinct rows"),
        (lambda x, y: np.sum(x * y), X, r"\(n, m\) matrix"),
        (lambda x, y: x @ (y + 1).T, X, "not symmetric"),
        (lambda x, y: x @ y.T * np.nan, X, "NaN"),
    ]:
        with pytest.raises(lt.DataError, match=message):
            lt.KernelPCA(kernel=kernel).fit(data)
    with pytest.raises(ValueError, match="callable kernel cannot be saved"):
        lt.KernelPCA(kernel=rbf).fit(X).save(tmp_path / "fit.nc")
