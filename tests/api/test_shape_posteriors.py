"""Posteriors of mixtures of every shape: the NumPyro model, and the engines against each other."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import Predictive
from scipy import special, stats

import latentia as lt
from latentia.models import mixture_model
from latentia.runtime import double_precision
from tests.api.test_cluster_shapes import NAMES, model_of
from tests.dense import mixture as dense
from tests.dense.factor import assert_same_law

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def unrotated(post):
    own = {name: x.values.reshape(-1, *x.shape[2:]) for name, x in post.draws.items()}
    draws = [dict(zip(own, values)) for values in zip(*own.values())]
    found = [
        np.r_[
            x["weights"][0], x["means"].ravel(), dense.scatters_of(x).ravel(), x.get("tail_df", 0)
        ]
        for x in draws
    ]
    found = np.reshape(found, (post.draws.sizes["chain"], -1, len(found[0])))
    return found[..., np.ptp(found, axis=(0, 1)) > 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tails", "gaps", "explicit"),
    [
        ("diagonal", "normal", 0.2, True),
        ("full", "student", 0.2, False),
        ("factor", "student", 0, False),
    ],
)
@pytest.mark.parametrize("n", [20, pytest.param(30_000, marks=pytest.mark.long)])
@double_precision()
def test_the_model_states_the_dense_likelihood(name, tails, gaps, explicit, n):
    rows = stats.zscore(dense.shaped_rows(n, d=4, gaps=gaps)[0], nan_policy="omit")
    options = {"covariance": name, "n_factors": 1 if name == "factor" else None, "tails": tails}

    @jax.jit
    def traced(x):
        with handlers.trace() as sites, handlers.seed(rng_seed=0):
            found = mixture_model(x, 2, explicit_latent=explicit, gaps=bool(gaps), **options)
        return found, sites["x"]["fn"].log_prob(x)

    at, logs = jax.device_get(traced(rows))
    scatters, df = dense.scatters_of(at), at.get("tail_df", np.inf)
    joint = dense.shaped_log_joint(rows, at["weights"], at["means"], scatters, df)
    if explicit:
        assert_allclose(logs, (joint - np.log(at["weights"]))[np.arange(n), at["c"]], atol=1e-8)
    else:
        assert_allclose(logs, special.logsumexp(joint, axis=1), atol=1e-8)


@pytest.mark.slow
@double_precision()
def test_the_prior_on_full_covariances_is_the_inverse_wishart():
    priors = lt.MixturePriors(variances=dist.InverseGamma(4.0, 3.0), means=dist.Normal(0.0, 1e-6))
    simulate = Predictive(mixture_model, num_samples=3_000)
    drawn = simulate(jax.random.key(0), None, 1, priors=priors, shape=(1, 3), covariance="full")
    ours = np.asarray(drawn["covariances"])[:, 0]
    theirs = stats.invwishart(10, 6 * np.eye(3)).rvs(3_000, random_state=0)
    for i, j in [(0, 0), (2, 2), (0, 2)]:
        assert stats.ks_2samp(ours[:, i, j], theirs[:, i, j]).pvalue > 1e-3
    rows = np.asarray(drawn["x"])[:, 0]
    distances = np.vecdot(rows, np.linalg.solve(ours, rows[..., None])[..., 0])
    assert stats.kstest(distances, stats.chi2(3).cdf).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES[1:])
def test_the_default_posterior_is_sound_and_whole(name, tmp_path):
    rows = dense.shaped_rows(400)[0]
    post, fit = model_of(name).fit_mcmc(rows), model_of(name).fit_ml(rows)
    assert post.sampler == "gibbs" and post.diagnose().sampled
    lower, upper = post.interval("variances")
    assert ((lower < fit.variances) & (fit.variances < upper)).all(axis=None)
    assert post.loo().elpd == pytest.approx(-fit.aic / 2, abs=4)
    misses = post.predictive_check(40).loc["sphericity: correlations", "p_value"] == 0
    assert misses == (name == "diagonal")
    own = {site: x.values[:, :, ::-1] for site, x in post.draws.items()}
    assert_allclose(model_of(name).from_draws(own, rows).covariances, post.covariances)
    post.report(tmp_path / "page.html")
    assert "Standard deviations" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_counts_are_repeated_rows():
    rows, model = dense.shaped_rows(60, gaps=0.1)[0], model_of("factor", tails="student")
    counted = model.fit_mcmc(rows, weights=np.full(60, 3), thin=2, num_samples=400)
    repeated = model.fit_mcmc(rows.repeat(3, axis=0), thin=2, num_samples=400)
    assert_allclose(
        counted.draws["means"].std("draw"), repeated.draws["means"].std("draw"), rtol=0.3
    )


@pytest.mark.slow
def test_chains_that_mix_slowly_run_on():
    rows = dense.shaped_rows(100, d=3)[0]
    post = model_of("factor").fit_mcmc(rows, num_samples=300, num_warmup=0)
    assert "one every" in repr(post) and post.diagnose().min_ess > 200


@pytest.mark.slow
def test_single_precision_sweeps_give_the_exact_posterior():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3_000, 10)) + 0.9 * (np.arange(3_000) % 2)[:, None]
    quick = lt.SphericalMixture(2).fit_mcmc(rows)
    exact = lt.SphericalMixture(2).fit_mcmc(1e10 * rows, seed=1)  # too large for single precision
    assert_allclose(quick.means, exact.means / 1e10, atol=4e-3)
    assert_allclose(quick.variances, exact.variances / 1e20, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["spherical", pytest.param("full", marks=pytest.mark.long)])
def test_sure_rows_that_take_turns_leave_the_posterior_alone(name, monkeypatch):
    rng, model = np.random.default_rng(0), model_of(name)
    rows = rng.normal(size=(24_000, 3)) + 1.8 * (np.arange(24_000) % 2)[:, None]
    in_turns = unrotated(model.fit_mcmc(rows, num_samples=500, thin=1))
    monkeypatch.setattr("latentia.inference.mixture.gibbs._SURE", 1.0)
    plain = unrotated(model.fit_mcmc(rows, num_samples=500, thin=1))
    assert (np.abs(in_turns.mean((0, 1)) - plain.mean((0, 1))) < 0.3 * plain.std((0, 1))).all()
    assert_allclose(in_turns.std((0, 1)), plain.std((0, 1)), rtol=0.2)


def test_priors_that_do_not_suit_a_shape_are_refused():
    with pytest.raises(ValueError, match="inverse Wishart"):
        lt.GaussianMixture(2, priors=lt.MixturePriors(sds=dist.HalfNormal()))
    with pytest.raises(ValueError, match="is for covariance='factor'"):
        lt.GaussianMixture(2, priors=lt.MixturePriors(loadings=dist.Normal()))
    with pytest.raises(ValueError, match="one Normal about 0"):
        lt.MixturePriors(loadings=dist.Laplace())


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "gaps"),
    [
        ({"covariance": "spherical", "tails": "student"}, 0.1),
        ({"covariance": "diagonal", "shared": True}, 0.1),
        ({"covariance": "full"}, 0.1),
        ({"covariance": "full", "shared": True, "tails": "student"}, 0),
        ({"covariance": "factor", "n_factors": 2}, 0),
        ({"covariance": "factor", "n_factors": 1, "shared": True, "tails": "student"}, 0.1),
    ],
    ids=str,
)
def test_gibbs_agrees_with_nuts(options, gaps):
    rows, model = dense.shaped_rows(120, df=8, gaps=gaps)[0], lt.GaussianMixture(2, **options)
    rows = rows / np.arange(1, 6)
    sides = [
        unrotated(model.fit_mcmc(rows, sampler=name, num_chains=2)) for name in ("gibbs", "nuts")
    ]
    assert_same_law(*sides)


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES[1:])
def test_svi_is_near_gibbs(name):
    rows, model = dense.shaped_rows(1_000)[0], model_of(name)
    ours, theirs = unrotated(model.fit_svi(rows)), unrotated(model.fit_mcmc(rows))
    assert (np.abs(ours.mean((0, 1)) - theirs.mean((0, 1))) < 0.3 * theirs.std((0, 1))).all()
    assert_allclose(ours.std((0, 1)), theirs.std((0, 1)), rtol=0.2)
