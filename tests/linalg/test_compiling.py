"""Compiled densities and kernels against dense NumPy. Compilers fail at large shapes only."""

import gc

import jax
import jax.extend
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_likelihood
from scipy import special, stats
from scipy.spatial.distance import cdist

import latentia as lt
from latentia import baselines, models
from latentia.linalg import compiling

SHAPES = {"tall": (40_000, 3), "large": (17_000, 40), "wide": (12, 1_200)}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


# The longer tests compile as users do, so the large shapes are among them.
@pytest.fixture(
    params=[
        pytest.param((60, 5), id="small"),
        *(pytest.param(shape, id=name, marks=pytest.mark.long) for name, shape in SHAPES.items()),
    ]
)
def x(request):
    return np.random.default_rng(0).normal(size=request.param)


def with_gaps(x):
    """Three patterns of gaps, and complete rows."""
    gappy = x.copy()
    for start in range(3):
        gappy[start::4, start::3] = np.nan
    return gappy


def factor_parameters(p):
    rng = np.random.default_rng(1)
    sites = {"mean": rng.normal(size=p), "loadings": rng.normal(size=(p, 2))}
    sites["noise_variances"] = rng.uniform(0.5, 1.5, p)
    return sites, sites["loadings"] @ sites["loadings"].T + np.diag(sites["noise_variances"])


def row_densities(model, sites, x, **options):
    return log_likelihood(model, sites, x, 2, batch_ndims=0, **options)["x"]


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [False, True])
def test_the_factor_density_and_its_gradient(x, gaps):
    x, (sites, covariance) = with_gaps(x) if gaps else x, factor_parameters(x.shape[1])
    expected, slope = np.empty(len(x)), np.zeros(x.shape[1])
    for start in range(4):
        seen = ~np.isnan(x[start])
        centred, block = (x[start::4] - sites["mean"])[:, seen], covariance[seen][:, seen]
        solved = np.linalg.solve(block, centred.T).T
        constant = np.linalg.slogdet(2 * np.pi * block)[1]
        expected[start::4] = -(constant + np.vecdot(centred, solved)) / 2
        slope[seen] += solved.sum(axis=0)

    def total(sites, x):
        densities = row_densities(models.factor_model, sites, x, gaps=gaps)
        return densities.sum(), densities

    gradient, found = jax.jit(jax.grad(total, has_aux=True))(sites, x)
    assert_allclose(found, expected, rtol=1e-9)
    assert_allclose(gradient["mean"], slope, rtol=1e-7, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [False, True])
def test_the_mixture_density_its_gradient_and_memberships(x, gaps):
    x, means = with_gaps(x) if gaps else x, np.random.default_rng(1).normal(size=(2, x.shape[1]))
    weights, variances = np.array([0.3, 0.7]), np.array([0.5, 1.0])
    cells = stats.norm.logpdf(x[:, None], means, np.sqrt(variances)[:, None])
    joint = np.log(weights) + np.nansum(cells, axis=2)
    shares = special.softmax(joint, axis=1)
    found = jax.jit(models.membership_probabilities)(x, weights, means, variances)
    assert_allclose(found, shares, atol=1e-9)

    def total(sites, x):
        densities = row_densities(models.mixture_model, sites, x, gaps=gaps)
        return densities.sum(), densities

    sites = {"weights": weights, "means": means, "variances": variances}
    sites["variance_rates"] = np.ones(1)
    gradient, found = jax.jit(jax.grad(total, has_aux=True))(sites, x)
    assert_allclose(found, special.logsumexp(joint, axis=1), rtol=1e-9)
    slope = np.nansum(shares[..., None] * (x[:, None] - means), axis=0) / variances[:, None]
    assert_allclose(gradient["means"], slope, rtol=1e-7, atol=1e-7)


@pytest.mark.slow
def test_conditioning(x):
    p = x.shape[1]
    sites, covariance = factor_parameters(p)
    gain = np.linalg.solve(covariance, sites["loadings"])
    joint = np.block([[covariance, sites["loadings"]], [sites["loadings"].T, np.eye(2)]])
    dense = jax.jit(lambda mean, joint, x: models.condition(mean, joint, range(p), x))
    for found in (
        jax.jit(models.latent_posterior)(x, **sites),
        dense(np.r_[sites["mean"], 0, 0], joint, x),
    ):
        assert_allclose(found.mean, (x - sites["mean"]) @ gain, atol=1e-9)
        assert_allclose(found.covariance, np.eye(2) - sites["loadings"].T @ gain, atol=1e-9)


def test_the_pooled_prior(x):
    # Its rows are a matrix t, whose density is that of the rows' scatter alone.
    def dense(loadings):
        return -(len(x) + 4) / 2 * np.linalg.slogdet(np.eye(2) + 4 * loadings.T @ loadings)[1]

    density = jax.jit(models.PooledLoadings(0.5, (len(x), 2)).log_prob)
    first, second = x[:, :2], x[:, 1:3]
    assert density(first) - density(second) == pytest.approx(dense(first) - dense(second), 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("flipped", [False, True])
def test_kernels(x, flipped):
    x, y = (x[:7], x) if flipped else (x, x[:7])
    gamma = 1 / x.shape[1]
    for found, expected in (
        (baselines.linear_kernel(x, y), x @ y.T),
        (baselines.polynomial_kernel(x, y, gamma), (gamma * x @ y.T + 1) ** 3),
        (baselines.cosine_kernel(x, y), 1 - cdist(x, y, "cosine")),
        (baselines.rbf_kernel(x, y, gamma), np.exp(-gamma * cdist(x, y, "sqeuclidean"))),
        (baselines.laplacian_kernel(x, y, gamma), np.exp(-gamma * cdist(x, y, "cityblock"))),
    ):
        assert_allclose(found, expected, atol=1e-9)


def test_pca(x):
    centred = x - x.mean(axis=0)
    left, values, right = np.linalg.svd(centred, full_matrices=False)
    mean, components, variances = baselines.principal_axes(x, 2)
    assert_allclose(variances, values[:2] ** 2 / (len(x) - 1))
    back = baselines.reconstruct(baselines.project(x, mean, components), mean, components)
    assert_allclose(back - mean, left[:, :2] * values[:2] @ right[:2], atol=1e-8)


@pytest.mark.long
def test_decompositions_of_a_large_kernel():
    rows = np.random.default_rng(0).normal(size=(700, 3)) * [1, 2, 3]
    kernel, centring = np.exp(-cdist(rows, rows, "sqeuclidean") / 9), np.eye(700) - 1 / 700
    centred = centring @ kernel @ centring
    assert_allclose(baselines.center_kernel(kernel), centred, atol=1e-12)
    found = baselines.kernel_axes(kernel, 3)
    assert_allclose(found.eigenvalues, np.linalg.eigvalsh(centred)[:-4:-1])
    assert_allclose(centred @ found.coefficients, found.scores, atol=1e-9)
    normalized = kernel / np.sqrt(np.outer(kernel.sum(1), kernel.sum(1)))
    assert_allclose(baselines.normalized_affinity(kernel), normalized)
    values, vectors = baselines.laplacian_eigenpairs(kernel, 3)
    assert_allclose(values, 1 - np.linalg.eigvalsh(normalized)[:-4:-1], atol=1e-12)
    assert_allclose(normalized @ vectors, vectors * (1 - values), atol=1e-12)


# Shapes that no other test has, since what is already compiled is not traced again.
ODD = np.random.default_rng(0).normal(size=(37, 13))


@pytest.mark.parametrize(
    "work",
    [
        lambda: models.membership_probabilities(ODD, np.ones(1), ODD[:1], 1.0),
        lambda: jax.jit(models.latent_posterior)(ODD, ODD[:1].T, 1.0),
        lambda: baselines.rbf_kernel(ODD, ODD, 1.0),
        lambda: lt.SphericalMixture(1).fit_svi(ODD),
        lambda: lt.FactorAnalysis(1).fit_mcmc(np.random.default_rng(0).normal(size=(211, 203))),
        lambda: lt.FactorAnalysis(1).fit_mcmc(ODD, "nuts"),
    ],
)
def test_a_faulty_jaxlib_is_refused(work, monkeypatch):
    monkeypatch.setattr("jaxlib.__version__", "0.10.2")
    monkeypatch.setattr(compiling, "_FLAGS_AT_IMPORT", [])
    with pytest.raises(lt.FitError, match=r"jaxlib 0\.10\.2 miscompiles.*pip install"):
        work()


@pytest.mark.slow
def test_code_is_kept_for_recent_shapes_and_freed_for_the_rest(compilations):
    @compiling.jit("power")
    def total(x, power):
        return (x**power).sum()

    def programs_after(sizes):
        assert [total(np.full(size, 2.0), 3) for size in sizes] == [8 * size for size in sizes]
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    kept = compiling._SHAPES_KEPT
    full = programs_after(range(1, kept + 1))
    assert programs_after(range(kept + 1, 2 * kept + 1)) <= full
    compilations.clear()
    programs_after(range(kept + 1, 2 * kept + 1))
    assert not compilations
    assert total(np.full(2, 2.0), power=2) == 8
