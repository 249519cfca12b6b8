"""Posteriors of dynamic factor models, against their NumPyro model and dense conditioning."""

import subprocess
import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats

import latentia as lt
from latentia.api.series_fits import problem_of
from latentia.data.table import as_table
from latentia.inference.convergence import rhat_and_ess
from latentia.inference.density import flattened
from latentia.inference.factor.rotation import Rotation
from latentia.inference.series.bayes import SeriesTarget
from latentia.inference.svi import compiled
from latentia.models import dynamic_factor_model
from latentia.models.series.process import Free, Orders
from latentia.models.series.smoothing import Series
from latentia.results.extensible import evidence_by_scale
from latentia.runtime import double_precision
from tests.api.test_series import MODEL, ROWS, months
from tests.dense.series import Joint

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

SHORT = {"num_chains": 2, "num_samples": 30, "num_warmup": 30}


@pytest.fixture(scope="module")
def post():
    return MODEL.fit_mcmc(ROWS, **SHORT)


def each_draw(post):
    arrays = {name: x.to_numpy().reshape(-1, *x.shape[2:]) for name, x in post.draws.items()}
    return [dict(zip(arrays, values)) for values in zip(*arrays.values())]


def test_predictions_mix_dense_conditioning_over_the_draws(post):
    rows = ROWS.iloc[-6:]
    joints = [Joint(draw, 8) for draw in each_draw(post)]  # which refuses a draw that wanders
    factors, spreads, cells, variances = map(np.array, zip(*(x.given(rows) for x in joints)))
    latent, ahead = post.latent(rows), post.forecast(rows, 2)
    assert_allclose(latent.mean, factors.mean(axis=0)[:6])
    wanted = np.linalg.diagonal(spreads).mean(axis=0) + factors.var(axis=0)
    assert_allclose(np.linalg.diagonal(latent.covariance), wanted[:6])
    assert_allclose(post.impute(rows), cells.mean(axis=0)[:6])
    assert_allclose(ahead.mean, cells.mean(axis=0)[6:])
    assert_allclose(ahead.sd**2, (variances.mean(axis=0) + cells.var(axis=0))[6:])
    below = stats.norm.cdf(ahead.interval(0.9)[1], cells[:, 6:], np.sqrt(variances[:, 6:]))
    assert_allclose(below.mean(axis=0), 0.95)
    last = [np.exp(joint.log_density(rows) - joint.log_density(rows[:5])) for joint in joints]
    assert_allclose(post.score_samples(rows).iloc[-1], np.log(np.mean(last)))
    drawn = post.latent_draws(rows[::-1], 1_200)[:, ::-1]
    assert (np.abs(drawn.mean(axis=0) - latent.mean) < 4 * np.sqrt(wanted[:6] / 1_200)).all().all()
    assert_allclose(drawn.var(axis=0), wanted[:6], rtol=0.2)


def test_rotation_and_extension_keep_every_draws_likelihood(post, tmp_path):
    def totals(fit):
        by_row = fit.to_arviz(log_likelihood=True)["log_likelihood"]["x"]
        return by_row.sum("row").to_numpy()

    post.rotate("varimax").save(tmp_path / "post.nc")
    longer = lt.load(tmp_path / "post.nc", rows=ROWS).extend(10)
    assert longer.rotation == "varimax" and longer.draws.sizes["draw"] == 40
    assert_allclose(totals(longer)[:, :30], totals(post))
    assert_allclose(totals(post)[0, 0], Joint(each_draw(post)[0], len(ROWS)).log_density(ROWS))


def test_it_refuses_loo_and_shows_the_rest(post):
    with pytest.raises(ValueError, match="cross_validate"):
        post.loo()
    lower, upper = post.interval("transition")
    assert ((lower < post.transition) & (post.transition < upper)).all().all()
    assert "noise_autocorrelations[a, 1]" in post.summary().index
    assert "Transition" in repr(post)


def test_a_predictive_check_sees_lags_that_are_left_out():
    post = lt.DynamicFactorAnalysis(2, lags=0).fit_mcmc(ROWS, **SHORT)
    assert post.predictive_check(40).loc["mean autocorrelation at lag 1", "p_value"] < 0.05


def test_a_surplus_factor_fails(post):
    assert post.diagnose().identified and post.diagnose().fits
    surplus = lt.DynamicFactorAnalysis(3, noise_lags=1).fit_svi(ROWS, num_samples=20, max_steps=5)
    assert "only 2 of the 3 factors" in " ".join(surplus.diagnose().reasons)


def small_target():
    priors, table = lt.FactorPriors(units="absolute"), as_table(ROWS.iloc[-30:, :4])
    return SeriesTarget(problem_of(table, 2, Orders(2, 2), priors, Rotation("none")))


def near_start(density):
    return np.random.default_rng(0).normal(flattened(density.layout), 0.1)


def test_the_samplers_coordinates_have_their_gradient_and_jacobian():
    density = small_target().density(1)
    point = near_start(density)
    steps = 1e-5 * np.eye(len(point))
    ahead, behind = (density.evaluate(point + way).potential for way in (steps, -steps))
    assert_allclose(density.gradient(point[None])[0], (ahead - behind) / 2e-5, atol=1e-5)
    ahead, behind = (density.inner(point + way)[0] for way in (steps, -steps))
    assert_allclose(density.inner(point[None])[1], np.linalg.slogdet((ahead - behind) / 2e-5)[1])


@pytest.mark.long
@double_precision()
def test_the_written_density_is_the_numpyro_models():
    target = small_target()
    written, definition = target.density(1), compiled(target.model(), target.start().values, 1)
    point = near_start(written)[None]
    inner, log_jacobian, pull = written.inner(point)
    places = np.split(np.arange(point.size), np.cumsum([x.size for x in written.layout.values()]))
    order = flattened({name: dict(zip(written.layout, places))[name] for name in definition.layout})
    ours, theirs = written.evaluate(point), definition.evaluate(inner[:, order])
    assert_allclose(ours.potential, theirs.potential - log_jacobian)
    assert_allclose(ours.gradient, pull(theirs.gradient[:, order.argsort()]), rtol=1e-6, atol=1e-8)


@pytest.mark.long
@double_precision()
@pytest.mark.parametrize("orders", [(2, 2), (0, 0)])
def test_the_model_has_the_dense_density_with_its_factors_or_without(orders):
    options = {"n_factors": 2, "lags": orders[0], "noise_lags": orders[1]}
    options["priors"] = lt.FactorPriors(units="absolute")
    simulate = handlers.seed(dynamic_factor_model, 0)
    sites = handlers.trace(simulate).get_trace(shape=(6, 3), explicit_latent=True, **options)
    draw = {name: np.asarray(site["value"]) for name, site in sites.items()}
    rows, joint = np.where(np.eye(6, 3, -1), np.nan, draw.pop("x")), Joint(draw, 6)

    def density(explicit):
        trace = log_density(dynamic_factor_model, (rows,), options | explicit, draw)[1]
        return sum(trace[k]["fn"].log_prob(trace[k]["value"]) for k in trace.keys() & {"x", "z"})

    assert_allclose(density({}), joint.log_density(rows))
    mean, covariance = joint.conditioned(rows)
    given = stats.multivariate_normal(mean[:12], covariance[:12, :12]).logpdf(draw["z"].ravel())
    assert_allclose(density({"explicit_latent": True}), joint.log_density(rows) + given)


@pytest.mark.long
@double_precision()
def test_the_model_simulates_its_own_law():
    draw = {
        "mean": np.arange(2.0),
        "loadings": np.array([[1.0], [-0.5]]),
        "noise_variances": np.array([0.5, 1.0]),
        "factor_partials": np.array([[[1.0]], [[-0.5]]]),
        "noise_partials": np.array([[0.7], [-0.7]]),
    }
    predictive = Predictive(handlers.condition(dynamic_factor_model, draw), num_samples=5_000)
    drawn = predictive(jax.random.key(0), shape=(4, 2), lags=2, noise_lags=1)
    joint = Joint({name: np.asarray(values[0]) for name, values in drawn.items()}, 4)
    assert_allclose(np.cov(drawn["x"].reshape(-1, 8).T), joint.covariance[4:, 4:], atol=0.12)


@pytest.mark.long
def test_hmc_agrees_with_nuts_and_svi_is_near():
    model, rows = lt.DynamicFactorAnalysis(1, noise_lags=1), months(40).iloc[:, :3]
    ours = model.fit_mcmc(rows, num_samples=400)
    theirs = model.fit_mcmc(rows, "nuts", 2, 400, num_warmup=150)
    assert (ours.sampler, theirs.sampler) == ("hmc", "nuts")
    for name in ours.draws:
        both = [fit.draws[name].to_numpy() for fit in (ours, theirs)]
        both = [values.reshape(*values.shape[:2], -1) for values in both]
        for cut in np.quantile(both[0], [0.1, 0.5, 0.9], axis=(0, 1)):
            below = [1.0 * (values < cut) for values in both]
            share = below[0].mean(axis=(0, 1))
            error = np.sqrt(
                share * (1 - share) * sum(1 / rhat_and_ess(values)[1] for values in both)
            )
            assert (np.abs(below[1].mean(axis=(0, 1)) - share) < 4 * error).all(), name
    near, exact = model.fit_svi(rows).summary(), ours.summary()
    assert (np.abs(near["mean"] - exact["mean"]) < 0.6 * exact["sd"]).all()


@pytest.mark.long
def test_a_default_posterior_passes_and_holds_the_truth_without_jax():
    program = """
import sys, numpy as np
from tests.api.test_series import MODEL, TRUTH, months
post = MODEL.fit_mcmc(months(300, 2, gaps=0))
post = post.rotate("target", target=TRUTH.standardized_loadings.values)
repr(post), post.forecast(months(20), 2), MODEL.fit_svi(months(100)).check_guide()
lower, upper = post.interval("transition", 0.999)
assert post.diagnose().ok and ((lower < TRUTH.transition) & (TRUTH.transition < upper)).all().all()
assert not {"jax", "numpyro"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.long
def test_stated_priors_are_used_and_can_be_checked():
    priors = lt.FactorPriors(noise_sds=dist.LogNormal(np.log(2), 0.01), units="absolute")
    model, rows = lt.DynamicFactorAnalysis(1, priors=priors), ROWS.iloc[:40, :3]
    post = model.fit_mcmc(rows, **SHORT)
    assert_allclose(post.noise_variances, 4, rtol=0.05)
    assert post.to_arviz(prior=True)["prior"]["transition"].std() > 0.5
    assert len(model.prior_predictive_check(rows, 10))
    with pytest.raises(ValueError, match="rotation leaves unchanged"):
        lt.DynamicFactorAnalysis(2, priors=lt.FactorPriors(loadings=dist.Normal(1, 1))).fit_svi(
            ROWS
        )


@pytest.mark.long
def test_the_evidence_is_the_likelihood_averaged_over_the_prior():
    rows, count = 0.3 * ROWS.iloc[:9, :3].sub([0, 10, 20]).to_numpy(), 100_000
    priors = lt.FactorPriors(
        loadings=dist.Normal(0.0, 0.5),
        noise_variances=dist.Gamma(4.0, 8.0),
        mean=dist.Normal(0.0, 0.5),
        units="absolute",
    )
    model = lt.DynamicFactorAnalysis(2, noise_lags=1, rotation="oblimin", priors=priors)
    post = model.fit_mcmc(rows, num_samples=400)
    (found,) = evidence_by_scale(post, (1.0,), 0)
    rng = np.random.default_rng(0)
    free = Free(
        *(rng.normal(0, 0.5, (count, *shape)) for shape in [(3,), (3, 2)]),
        rng.gamma(4, 1 / 8, (count, 3)),
        *(rng.standard_normal((count, *shape)) for shape in [(1, 2, 2), (3, 1)]),
    )
    ratios = np.exp(Series(rows, 2, (1, 1)).log_likelihood(free.process()[0]) - found.log_evidence)
    error = np.hypot(found.error, ratios.std() / np.sqrt(count))
    assert abs(np.log(ratios.mean())) < 4 * error < 0.5
