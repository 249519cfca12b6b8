"""The sampler over counts, against sums over labellings and the reference evidences."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import softmax

import latentia as lt
from latentia.checks.counts import count_error
from latentia.inference.mixture import telescoping
from latentia.inference.mixture.factor_proposals import Factors
from tests import reference
from tests.dense import counts as dense

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

ROWS = np.array([[-1.9, -1.2], [-1.5, -1.6], [-0.2, 0.3], [1.4, 0.9], [1.7, 1.5], [1.1, -1.8]])
GAPPY = np.where(np.arange(12).reshape(6, 2) % 5 == 3, np.nan, ROWS)
MEANS, VARIANCES = dist.Normal(0.3, 1.2), dist.InverseGamma(3.0, 2.0)
FACTOR = {"covariance": "factor", "n_factors": 1}
STUDENT = {"tails": "student"}
SHAPES = {
    "spherical": {"covariance": "spherical"},
    "diagonal": {"covariance": "diagonal"},
    "full": {"covariance": "full"},
    "factor": FACTOR,
}
PRIOR_DRAWS, COPIES = 30_000, 40
QUICK = [("full", False), ("diagonal", True), ("factor", False)]


@pytest.fixture
def mostly_moves(monkeypatch):
    """On so few rows plain Gibbs mixes well too, and would hide a fault in splits and merges."""
    monkeypatch.setattr(telescoping, "_SWEEPS_A_ROUND", 1)
    monkeypatch.setattr(telescoping, "_TRIES", 3)
    monkeypatch.setattr(telescoping, "_EARLY_TRIES", 1)


def stated_covariances(shape, size, rng):
    if shape == "full":
        return stats.invwishart(2 * 3 + 1, 4 * np.eye(2)).rvs(size, rng).reshape(*size, 2, 2)
    variances = 2 / rng.gamma(3, size=(*size, 1 if shape == "spherical" else 2, 1))
    loadings = rng.normal(0, 0.8 * (shape == "factor"), (*size, 2, 1))
    return variances * np.eye(2) + loadings @ loadings.mT


def learned_covariances(scaled, options, size, k, rng):
    """(draw, k, 2, 2) from the default prior. The draws that fall under its floor are lost."""
    steps = np.array([np.diff(np.unique(x[~np.isnan(x)])).min() for x in scaled.T])
    floor = np.minimum(steps**2, 0.1)
    if options["covariance"] == "full":
        scale = stats.wishart(2, 0.75 * np.eye(2)).rvs(size, rng) / 2
        pivots = np.column_stack([np.linalg.det(scale) / scale[:, 1, 1], scale[:, 1, 1]])
        roots = np.linalg.cholesky(2 * scale[(pivots > floor).all(axis=1)])[:, None]
        unit = stats.invwishart(6, np.eye(2)).rvs((len(roots), k), rng).reshape(-1, k, 2, 2)
        return roots @ unit @ roots.mT
    rates = rng.gamma(0.5, 2.5 / 4 / 0.5, (size, 2))
    rates = rates[(rates > floor).all(axis=1), None, :, None]
    noise = rates / rng.gamma(2.5, size=(len(rates), k, 2, 1))
    ratios = 1 / rng.gamma(2, size=(len(rates), 1, 1, 1))
    loadings = rng.normal(
        0, np.sqrt(ratios * noise), (len(rates), k, 2, options.get("n_factors", 0))
    )
    return noise * np.eye(2) + loadings @ loadings.mT


def assert_agrees(post, rows, exact):
    table, n_clusters = post.count_probabilities, post.draws["n_clusters"].to_numpy()
    table = table.reindex(range(1, len(exact.clusters) + 1), fill_value=0)
    # The prior's draws leave the sums an error of about 0.003.
    tolerance = 4 * np.hypot(count_error(n_clusters), 0.003)
    assert tolerance < 0.06
    np.testing.assert_allclose(table["clusters"], exact.clusters, atol=tolerance)
    np.testing.assert_allclose(table["components"], exact.components, atol=tolerance)
    np.testing.assert_allclose(post.similarity(rows), exact.similarity, atol=tolerance)


def sampled(model, rows, num_samples, **options):
    return model.fit_mcmc(
        rows, num_chains=64, num_samples=num_samples, num_warmup=20, thin=1, **options
    )


@pytest.mark.slow
@pytest.mark.usefixtures("mostly_moves")
@pytest.mark.parametrize(
    ("shape", "shared"),
    [
        pytest.param(name, shared, marks=[] if (name, shared) in QUICK else pytest.mark.long)
        for name in SHAPES
        for shared in (False, True)
    ],
)
def test_counts_and_similarity_equal_the_sum_over_labellings(shape, shared):
    rng, counts = np.random.default_rng(0), range(1, 4)
    covariances = stated_covariances(shape, (PRIOR_DRAWS, 1 if shared else 3), rng)
    by_component = dense.densities(ROWS, rng.normal(0.3, 1.2, (PRIOR_DRAWS, 3, 2)), covariances)
    loadings = dist.Normal(0, 0.8) if shape == "factor" else None
    priors = lt.MixturePriors(
        weights=2.0, means=MEANS, variances=VARIANCES, loadings=loadings, units="absolute"
    )
    model = lt.GaussianMixture(counts, **SHAPES[shape], shared=shared, priors=priors)
    exact = dense.over_labellings(by_component, counts, 2.0, independent=not shared)
    assert_agrees(sampled(model, ROWS, 100), ROWS, exact)


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "rows", "weights", "counts"),
    [
        (SHAPES["diagonal"] | {"shared": True}, GAPPY[:5], [1, 2, 1, 1, 1], range(1, 4, 2)),
        (SHAPES["diagonal"] | STUDENT, ROWS[:5], [1, 1, 1, 2, 1], range(2, 4)),
        (SHAPES["full"] | STUDENT, GAPPY, None, range(1, 4)),
        (FACTOR | {"n_factors": 2}, GAPPY, None, range(1, 4)),
    ],
)
def test_so_they_do_with_learned_scales_tails_gaps_and_weights(
    options, rows, weights, counts, monkeypatch
):
    monkeypatch.setattr(telescoping, "_SWEEPS_A_ROUND", 2)
    priors, rng = lt.MixturePriors(means=dist.Normal(0.0, 0.8)), np.random.default_rng(0)
    repeated = np.repeat(rows, weights or 1, axis=0)
    scaled = (repeated - np.nanmean(repeated, axis=0)) / np.nanstd(repeated, axis=0)
    # One draw of three components seldom fits all rows, so each scale serves many of them.
    k = 1 if options.get("shared") else 3 * COPIES
    covariances = learned_covariances(scaled, options, PRIOR_DRAWS, k, rng)
    means = rng.normal(0, 0.8, (len(covariances), 3 * COPIES, 2))
    df = 2 + rng.gamma(2, 10, (len(means), 1)) if "tails" in options else None
    by_component = dense.densities(scaled, means, covariances, df)
    exact = dense.over_labellings(by_component, counts, copies=COPIES)
    model = lt.GaussianMixture(counts, **options, priors=priors)
    assert_agrees(sampled(model, rows, 200, weights=weights), repeated, exact)


@pytest.mark.slow
@pytest.mark.parametrize(("q", "m"), [(3, 0), (1, 4), (2, 1)])
def test_a_factor_proposals_weights_average_to_the_marginal_likelihood(q, m):
    rng, d, size = np.random.default_rng(q), 4, 6_000
    rows, ones = 0.9 * rng.standard_normal((m, d)), np.ones((size, 1))
    law = Factors(3 * ones, np.full((size, 1, d), 2.0), 0.5 * ones[..., None], np.zeros(d), q)
    residuals, is_new = np.broadcast_to(rows.T, (size, 1, d, m)), ones > 0
    drawn, logs = law.weighed(residuals, m * ones, np.ones((size, 1, d, q + 1)), is_new, rng)
    noise = 2 / rng.gamma(3, size=(4 * size, 1, d, 1))
    loadings = np.sqrt(0.5 * noise) * rng.standard_normal((4 * size, 1, d, q))
    covariances = noise * np.eye(d) + loadings @ loadings.mT
    plain = dense.densities(rows, np.zeros(d), covariances).prod(axis=-1) if m else ones
    error = np.hypot(stats.sem(plain, None), stats.sem(np.exp(logs), None))
    assert error < 0.05 * plain.mean()
    assert np.exp(logs).mean() == pytest.approx(plain.mean(), rel=1e-6, abs=4 * error)
    assert (drawn[..., -1] > 0).all()


@pytest.mark.parametrize(
    "name",
    [
        "dozen_rows",
        pytest.param("galaxies", marks=pytest.mark.long),
    ],
)
def test_components_are_as_likely_as_the_reference_evidence_says(name):
    case = reference.case(f"{name}_evidence")
    stated = case["params"]["priors"]
    priors = lt.MixturePriors(
        means=dist.Normal(*map(float, stated["means"][1:])),
        variances=dist.InverseGamma(*map(float, stated["variances"][1:])),
        units="absolute",
    )
    fits = [fit for fit in case["expected"]["fits"] if not fit["shared"]]
    counts = range(fits[0]["count"], fits[-1]["count"] + 1)
    post = lt.SphericalMixture(counts, priors=priors).fit_mcmc(reference.frame(case))
    assert post.converged
    # An error in a log evidence moves its probability by at most a quarter as much.
    error = np.hypot(count_error(post.draws["n_clusters"].to_numpy()), fits[0]["error"] / 4)
    np.testing.assert_allclose(
        post.count_probabilities["components"][list(counts)],
        softmax([fit["log_evidence"] for fit in fits]),
        atol=3 * error,
    )


@pytest.mark.parametrize("options", [{}, pytest.param(FACTOR, marks=pytest.mark.long)])
def test_chains_from_every_count_find_clusters_that_no_prior_draw_would_hit(options):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((240, 10)) + 3 * rng.standard_normal((3, 10)).repeat(80, axis=0)
    model = lt.GaussianMixture(range(1, 8), **options)
    post = model.fit_mcmc(rows, num_samples=30, num_warmup=100, thin=1)
    assert (np.median(post.draws["n_clusters"], axis=1) == 3).all()
