"""A mixture's evidence, against exact sums, draws from the prior, and the run over counts."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats
from scipy.special import softmax

import latentia as lt
from latentia.inference.mixture import evidence as estimator
from latentia.results.extensible import evidence_by_scale
from tests import reference
from tests.dense import mixture_evidence as dense

long = pytest.mark.long
pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

# So few rows that draws from the prior can average the likelihood. Their units are unlike.
ROWS = np.array([[1.0, 31, 0.2], [1.9, 38, 0.5], [1.4, 20, 0.25], [4.1, 62, -0.4], [3.3, 45, -0.1]])
GAPPED = np.where(np.eye(5, 3, -1, dtype=bool), np.nan, ROWS)
SPHERES = ROWS[:, :2] / [1, 9]
FACTOR = {"covariance": "factor", "n_factors": 1}


def unmixed(model, rows, scale=1.0, seed=0, **options):
    """As `select` asks for it, of draws that are only starts."""
    post = model.fit_mcmc(rows, num_samples=10, num_warmup=10, thin=1, **options)
    assert not post.diagnose().sampled
    return evidence_by_scale(post, (scale,), seed)[0]


def assert_agrees(found, value, error=0.0):
    assert found.error < 0.15 and error < 0.15 and not found.findings
    assert abs(found.log_evidence - value) < 4 * np.hypot(found.error, error)


def reference_model(case, fit):
    stated = case["params"]["priors"]
    priors = {
        name: getattr(dist, stated[name][0])(*map(float, stated[name][1:]))
        for name in ("means", "variances")
    }
    priors = lt.MixturePriors(weights=stated["weights"], units="absolute", **priors)
    return lt.SphericalMixture(fit["count"], shared_variance=fit["shared"], priors=priors)


@pytest.mark.slow(but=["2-dozen_rows"])
@pytest.mark.parametrize("name", ["dozen_rows", "galaxies"])
@pytest.mark.parametrize("at", [2, *(pytest.param(at, marks=long) for at in (0, 1, 3, 4))])
def test_the_reference_cases(name, at):
    case = reference.case(f"{name}_evidence")
    fit = case["expected"]["fits"][at]
    found = unmixed(reference_model(case, fit), reference.frame(case))
    reference.assert_matches(case, "log_evidence", found.log_evidence, fit["log_evidence"])
    assert found.error <= 0.15 and not found.findings


@long
def test_the_galaxies_have_their_published_value_from_a_default_fit():
    case = reference.case("galaxies_evidence")
    post = reference_model(case, {"count": 3, "shared": False}).fit_mcmc(reference.frame(case))
    assert_agrees(post.evidence(), -226.79, 0.01)


@pytest.mark.parametrize(
    ("rows", "k", "scale", "shape"),
    [
        (ROWS[:, :2], 2, 0.5, {"covariance": "full"}),
        (ROWS, 2, 1, {"covariance": "factor", "n_factors": 2}),
        (GAPPED, 2, 1, {"covariance": "diagonal", "shared": True, "tails": "student"}),
        *(
            pytest.param(*case, marks=long)
            for case in [
                (SPHERES, 3, 1, {"covariance": "spherical"}),
                (SPHERES, 2, 1, {"covariance": "spherical", "tails": "student", "tail_df": 2.5}),
                (ROWS, 3, 1, {"covariance": "diagonal"}),
                (GAPPED, 3, 1, {"covariance": "full"}),
                (GAPPED, 2, 1, {"covariance": "full", "shared": True, "tails": "student"}),
                (GAPPED, 2, 2, FACTOR | {"tails": "student"}),
                (ROWS, 2, 2, FACTOR | {"shared": True}),
            ]
        ),
    ],
)
def test_every_shape_has_the_likelihood_averaged_over_its_default_prior(rows, k, scale, shape):
    found = unmixed(lt.GaussianMixture(k, **shape), rows, scale)
    assert_agrees(found, *dense.by_default_prior(rows, k, 30_000, scale, **shape))


@long
@pytest.mark.parametrize("shape", [{"covariance": "full"}, FACTOR | {"n_factors": 2}])
def test_stated_priors_in_relative_units(shape):
    rng, size, sds = np.random.default_rng(0), (30_000, 2, 3), ROWS.std(axis=0)
    stated = {"weights": 0.4, "variances": dist.InverseGamma(3.0, 0.8)}
    if "n_factors" in shape:
        stated["loadings"], loadings = dist.Normal(0.0, 0.7), rng.normal(0, 0.7, (*size, 2))
        scatters = loadings @ loadings.mT + 0.8 * np.eye(3) / rng.gamma(3.0, size=(*size, 1))
    else:
        scatters = stats.invwishart(8, 1.6 * np.eye(3)).rvs(size[:2], rng)
    found = unmixed(lt.GaussianMixture(2, priors=lt.MixturePriors(**stated), **shape), ROWS)
    scatters *= sds * sds[:, None]
    assert_agrees(found, *dense.averaged(ROWS, scatters, ROWS.mean(axis=0), 2.5 * sds, rng, 0.4))


@pytest.mark.parametrize(
    ("scale", "shape"),
    [
        (2, {"covariance": "diagonal"}),
        pytest.param(1, {"covariance": "spherical", "shared": True}, marks=long),
        pytest.param(0.5, FACTOR | {"tails": "student", "tail_df": 4}, marks=long),
    ],
)
def test_priors_that_are_not_conjugate(scale, shape):
    """Cauchy means, and standard deviations whose bounds rule out the other scales' draws."""
    rng, count, rows = np.random.default_rng(0), 60_000, GAPPED / [1, 20, 0.3]
    stated = {"means": dist.Cauchy(1.5, 1.0), "sds": dist.Uniform(0.5, 0.9), "units": "absolute"}
    model = lt.GaussianMixture(2, priors=lt.MixturePriors(**stated), **shape)
    starts = lt.GaussianMixture(2, **shape).fit_mcmc(rows, num_samples=10, thin=1)._parameters
    bayes = model._stated.bayes(model._stated.all_rows(rows, "", None), 0)
    found = estimator.estimate(bayes, starts, False, scale, 0.1, 0)

    sizes = (count, 1 if shape.get("shared") else 2, 1 if shape.get("shared") else 3, 1)
    noise = (scale * rng.uniform(0.5, 0.9, sizes)) ** 2 * np.ones((2, 3, 1))
    loadings = rng.standard_normal((count, 2, 3, shape.get("n_factors", 0)))
    loadings *= np.sqrt(noise / rng.gamma(2.0, size=(count, 1, 1, 1)))
    scatters = noise * np.eye(3) + loadings @ loadings.mT
    spreads = scale / np.abs(rng.standard_normal((count, 2, 3)))
    value, error = dense.averaged(rows, scatters, 1.5, spreads, rng, df=shape.get("tail_df"))
    assert abs(found.log_evidence - value) < 4 * np.hypot(found.error, error) < 0.5


@long
def test_a_posterior_by_nuts_has_the_integral_over_its_two_parameters():
    x = ROWS[:, :1]
    stated = {"means": dist.Laplace(0.0, 1.0), "variances": dist.LogNormal(0.0, 0.5)}
    post = lt.GaussianMixture(
        1, covariance="diagonal", priors=lt.MixturePriors(units="absolute", **stated)
    ).fit_mcmc(x)
    means, logs = np.linspace(-8, 10, 901), np.linspace(-4, 5, 451)[:, None]
    heights = stats.norm.pdf(x[..., None], means, np.exp(logs / 2)).prod(axis=0)
    heights *= stats.laplace.pdf(means) * stats.norm.pdf(logs, 0, 0.5)
    assert post.sampler == "nuts"
    exact = integrate.trapezoid(integrate.trapezoid(heights, means), logs[:, 0])
    assert_agrees(post.evidence(), np.log(exact))


@pytest.mark.slow
def test_weights_count_as_repeated_rows_and_an_empty_row_as_none():
    rows, weights = np.vstack([SPHERES[1:], [np.nan, np.nan]]), [1, 2, 1, 2, 1]
    found = unmixed(lt.GaussianMixture(2, covariance="diagonal"), rows, weights=weights)
    repeated = rows.repeat(weights, axis=0)[:-1]
    assert_agrees(found, *dense.by_default_prior(repeated, 2, 30_000, covariance="diagonal"))


@long
def test_iris_agrees_with_chibs_method():
    rows = lt.load_example("iris").to_numpy()
    post = lt.GaussianMixture(3).fit_mcmc(rows)
    assert_agrees(post.evidence(), *dense.by_collapsing(post, rows))


@long
@pytest.mark.parametrize(
    ("name", "counts", "shape"),
    [
        ("galaxies", range(2, 6), {"covariance": "diagonal"}),
        ("iris", range(3, 6), {"covariance": "full"}),
        ("gapped", range(1, 4), FACTOR | {"tails": "student"}),
        ("gapped", range(1, 3), {"covariance": "diagonal", "shared": True}),
    ],
)
def test_a_run_over_counts_has_the_probabilities_of_their_evidences(name, counts, shape):
    if name == "galaxies":
        rows = reference.frame(reference.case("galaxies_evidence"))
    else:
        rows = GAPPED if name == "gapped" else lt.load_example(name)
    post = lt.GaussianMixture(counts, **shape).fit_mcmc(
        rows, num_chains=20, num_samples=250, thin=3 if name == "iris" else 1
    )
    own = [unmixed(lt.GaussianMixture(k, **shape), rows) for k in counts]
    expected, errors = softmax([x.log_evidence for x in own]), np.array([x.error for x in own])
    slopes = expected[:, None] * (np.eye(len(own)) - expected)

    drawn = post.draws["n_components"].to_numpy().reshape(20, -1, 1) == counts
    error = np.sqrt(slopes**2 @ errors**2 + drawn.mean(axis=1).var(axis=0, ddof=1) / 20)
    found = post.count_probabilities.loc[counts, "components"]
    assert error.max() < 0.06 and np.all(np.abs(found - expected) < 4 * error + 1e-3)


@pytest.mark.slow
def test_one_count_of_such_a_run_has_the_evidence_of_so_many_components():
    shape = {"covariance": "spherical", "shared": True}
    post = lt.GaussianMixture(range(1, 4), **shape).fit_mcmc(SPHERES, num_samples=1_500, thin=1)
    found = evidence_by_scale(post.given(3), (1.0,), 0)[0]
    assert [x.code for x in found.findings] == ["evidence_of_components"]
    assert_agrees(replace(found, findings=[]), *dense.by_default_prior(SPHERES, 3, 30_000, **shape))


@long
def test_select_weighs_counts_at_three_scales():
    rows = np.vstack([SPHERES, SPHERES[:1] + 0.3])
    shape = {"covariance": "spherical", "shared": True}
    table = lt.select(lt.GaussianMixture, rows, [1, 2], goal="evidence", **shape).table
    for ending, scale in {"": 1, "_halved": 0.5, "_doubled": 2}.items():
        exact = [dense.by_default_prior(rows, k, 30_000, scale, **shape)[0] for k in (1, 2)]
        np.testing.assert_allclose(table[f"probability{ending}"], softmax(exact), atol=0.06)


@pytest.mark.slow
def test_modes_that_no_chain_leaves_are_summed_whatever_their_share_of_the_chains():
    priors = {"means": dist.Normal(0.0, 10.0), "variances": dist.InverseGamma(2.0, 1.0)}
    model = lt.SphericalMixture(2, priors=lt.MixturePriors(units="absolute", **priors))
    half = np.repeat([6.0, 0.0], [40, 20]) + 0.3 * np.random.default_rng(0).standard_normal(60)
    x = np.r_[half, -half][:, None]  # three tight groups in a line, for two clusters
    draws = model.fit_mcmc(x, num_samples=400, thin=1)._parameters
    is_left = draws["variances"].mean(axis=1).argmax(axis=1) == 0
    bayes = model._stated.bayes(model._stated.all_rows(x, "", None), 0)

    def with_chains(sides):
        """Every chain joins the middle group to the one on its side."""
        flips = (is_left != np.array(sides))[:, None, None, None]
        mirrored = draws | {"means": np.where(flips, -draws["means"], draws["means"])}
        return estimator.estimate(bayes, mirrored, True, 1.0, 0.1, 0)

    # The rows are symmetric about zero, so each mode has half of the mass.
    one, both = with_chains([True] * 4), with_chains([True, True, True, False])
    assert both.log_evidence - one.log_evidence == pytest.approx(np.log(2), abs=4 * both.error)
    assert both.error < 0.1
    found = unmixed(model, x)
    assert_agrees(found, one.log_evidence + np.log(2), one.error)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=long) for seed in (1, 2))])
def test_an_estimate_from_modes_that_one_chain_found_fails(seed):
    """Twelve groups, all equally far apart, fall into four clusters in very many ways."""
    rows = np.repeat(30 * np.eye(12), 4, axis=0) + np.random.default_rng(seed).normal(size=(48, 12))
    found = unmixed(lt.SphericalMixture(4, shared_variance=True), rows, seed=seed)
    assert [x.code for x in found.findings if x.severity == "failure"] == ["unreliable_evidence"]


@long
def test_a_seed_fixes_it_and_a_loaded_fit_has_the_same(B, tmp_path):
    post = lt.GaussianMixture(2, shared=True).fit_mcmc(B)
    post.save(path := tmp_path / "fit.nc")
    found, other = post.evidence(), post.evidence(seed=1)
    assert lt.load(path, rows=B).evidence().log_evidence == pytest.approx(found.log_evidence)
    assert 0 < abs(other.log_evidence - found.log_evidence) < 4 * np.hypot(found.error, other.error)


@long
def test_it_imports_no_jax():
    code = (
        "import sys, latentia as lt; rows = lt.load_example('iris').iloc[:100];"
        "lt.GaussianMixture(2).fit_mcmc(rows).evidence(prior_scale=2);"
        "assert not {'jax', 'numpyro'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
