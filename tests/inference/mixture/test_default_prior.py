"""The default prior learns the clusters' scale, and is the same for every count."""

import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import Predictive
from scipy import stats

import latentia as lt
from evidence import calibration, mixture, shapes
from latentia.models import mixture_model
from latentia.models.mixture.scale import gamma_above
from latentia.runtime import double_precision
from tests.dense.factor import assert_same_law

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

SHAPES = [
    {"covariance": "spherical"},
    {"covariance": "diagonal"},
    {"covariance": "full"},
    {"covariance": "factor", "n_factors": 1},
]
SHORT = {"num_samples": 100, "num_warmup": 50, "thin": 1}
LABELS = np.arange(120) % 3
CENTRES, NOISE = np.split(np.random.default_rng(0).normal(size=(123, 4)), [3])


def codes(post):
    return {finding.code for finding in post.findings}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "seed"),
    [
        ("iris", {}, 0),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("iris", {}, 1),
                ("wine", {}, 0),
                ("wine", {"covariance": "diagonal"}, 0),
                ("wine", {"covariance": "factor", "n_factors": 2}, 0),
                ("wine", {"covariance": "factor", "n_factors": 2}, 1),
            ]
        ),
    ],
    ids=str,
)
def test_three_clusters_are_the_three_classes(name, options, seed):
    table = lt.load_example(name)
    post = lt.GaussianMixture(3, **options).fit_mcmc(table, seed=seed)
    assert post.diagnose().ok and post.weights.min() > 0.25
    by_class = post.predict(table).groupby(level=0).value_counts()
    assert by_class.groupby(level=0).max().sum() > 0.93 * len(table)


@pytest.mark.slow
def test_a_default_posterior_needs_neither_jax_nor_numpyro():
    program = f"""
import sys, latentia as lt
for options in {[*SHAPES, {"tails": "student"}]}:
    print(lt.GaussianMixture(2, **options).fit_mcmc(lt.load_example("iris"), **{SHORT}))
assert not {{"jax", "jaxlib", "numpyro"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.slow
@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_the_prior_is_that_of_scaled_to_whatever_the_count(options):
    rows = stats.zscore(4 * CENTRES[LABELS] + NOISE)
    two, three = (lt.GaussianMixture(k, **options).fit_mcmc(rows, **SHORT) for k in (2, 3))
    assert two.priors == three.priors
    scaled = lt.GaussianMixture(3, **options, priors=lt.MixturePriors().scaled_to(rows))
    stated = scaled.fit_mcmc(rows, **SHORT).priors
    assert all(three.priors[name].startswith(stated[name]) for name in stated.keys() - {"means"})


@pytest.mark.slow
@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_tight_clusters_far_apart_keep_their_own_spread(options):
    units = [1, 1, 1, 1] if options["covariance"] == "spherical" else [1, 1e6, 1e-6, 1e3]
    rows = (CENTRES[LABELS] + 1e-6 * NOISE) * units
    post = lt.GaussianMixture(3, **options).fit_mcmc(rows, **SHORT)
    sds = np.sqrt(post.covariances.diagonal(0, 1, 2)) / units
    expected = [NOISE[c::3].std(axis=0) for c in np.argsort(CENTRES[:, 0])]
    assert_allclose(1e6 * sds, expected, rtol=0.25)
    assert post.diagnose().identified and "tight_cluster" not in codes(post)


@pytest.mark.slow
@pytest.mark.parametrize("column", [1.0 * (LABELS == 0), NOISE[:, :3].sum(axis=1)])
def test_ties_and_planes_leave_the_posterior_proper_and_are_named(column):
    rows = np.c_[NOISE[:, :3], column]
    post = lt.GaussianMixture(2).fit_mcmc(rows, **SHORT)
    assert np.linalg.eigvalsh(post.draws["covariances"]).min() > 1e-10
    assert "tight_cluster" in codes(post)


@pytest.mark.parametrize(("shape", "low"), [(0.5, 0.3), (0.5, 4.0), (8.0, 9.0), (8.0, 12.0)])
def test_gamma_variates_above_a_bound(shape, low):
    drawn, law = (
        gamma_above(shape, np.full(4_000, low), np.random.default_rng(0)),
        stats.gamma(shape),
    )
    assert stats.kstest(law.sf(drawn) / law.sf(low), "uniform").pvalue > 1e-3


@pytest.mark.slow
@double_precision()
def test_the_model_states_the_normalised_prior_on_full_covariances():
    options = {"priors": mixture.LEARNED, "shape": (1, 3), "covariance": "full"}

    @jax.jit
    def traced(key):
        sites = handlers.trace(handlers.seed(mixture_model, key)).get_trace(None, 2, **options)
        own = [sites[name] for name in ("variance_rates", "covariance_rates", "precision_roots")]
        return [site["value"] for site in own], [site["fn"].log_prob(site["value"]) for site in own]

    (squares, below, roots), logs = jax.device_get(traced(jax.random.key(0)))
    root = np.diag(np.sqrt(squares))
    root[np.tril_indices(3, -1)] = below
    scale, rng = stats.wishart(3, np.eye(3) * 7 / 24), np.random.default_rng(0)
    kept = np.linalg.cholesky(scale.rvs(40_000, rng)).diagonal(0, 1, 2).min(axis=1) > mixture.STEP
    # With the Jacobians from each matrix to its sites.
    of_scale = scale.logpdf(root.T @ root) + np.log(squares) @ [0, 0.5, 1] - np.log(kept.mean())
    assert logs[0] + logs[1] == pytest.approx(of_scale, abs=0.015)
    precision = stats.wishart(7, np.linalg.inv(2 * root.T @ root))
    each = [precision.logpdf(x @ x.T) + np.log(8) + np.log(x.diagonal()) @ [3, 2, 1] for x in roots]
    assert logs[2] == pytest.approx(sum(each))


@pytest.mark.slow
def test_the_model_simulates_the_default_prior():
    simulate, rng = Predictive(mixture_model, num_samples=2_000), np.random.default_rng(0)
    ours = simulate(jax.random.key(0), None, 1, priors=mixture.LEARNED, shape=(1, 3))["variances"]
    theirs = [mixture.learned_scale(1, rng).item() / rng.gamma(2.5) for _ in range(1_000)]
    assert stats.ks_2samp(np.ravel(ours), theirs).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tails", "gaps"), [("normal", 0), pytest.param("student", 0.15, marks=pytest.mark.long)]
)
def test_collapsed_steps_leave_the_posterior_alone(tails, gaps, monkeypatch):
    rows = NOISE[:12, :3] * (1 + 2 * (LABELS[:12, None] == 0))
    rows[np.random.default_rng(1).random(rows.shape) < gaps] = np.nan
    model = lt.GaussianMixture(2, tails=tails, priors=mixture.LEARNED)

    def invariants():
        draws = model.fit_mcmc(rows, num_chains=32, num_samples=300, num_warmup=100, thin=1).draws
        weights, own = draws["weights"].values, draws.get("scatters", draws.get("covariances"))
        log_dets = np.linalg.slogdet(own.values)[1]
        return np.dstack([weights.max(-1), np.sort(log_dets), np.vecdot(weights, log_dets)])

    collapsed = invariants()
    monkeypatch.setattr("latentia.inference.mixture.gibbs.is_sticky", lambda *_: False)
    plain = invariants()
    assert not np.array_equal(collapsed, plain)
    assert_same_law(collapsed, plain)


@pytest.mark.calibration
@pytest.mark.parametrize("name", ["full", "factor"])
def test_gibbs_is_calibrated(name):
    replicate = partial(shapes.replicate, shapes.SHAPES[name][1])
    assert calibration.rank_p_value(replicate, 60) > calibration.LEVEL
