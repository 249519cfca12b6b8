from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS

import latentia as lt
from benchmarks.workloads import FACTOR_SHAPES, factor_data
from evidence import calibration
from evidence import factor as evidence
from latentia.inference.chains import collect
from latentia.models import factor_model
from tests.dense import factor as dense

FA = lt.FactorAnalysis(2)
SHORT = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


@pytest.mark.long
def test_gibbs_nuts_and_plain_numpyro_with_explicit_z_agree(X):
    rows = ((X - X.mean(axis=0)) / X.std(axis=0)).copy()
    gibbs, nuts = FA.fit_mcmc(rows), FA.fit_mcmc(rows, "nuts", target_accept=0.95)
    assert (gibbs.sampler, nuts.sampler) == ("gibbs", "nuts")
    with jax.enable_x64(True):
        plain = MCMC(NUTS(factor_model), num_warmup=400, num_samples=2500, progress_bar=False)
        plain.run(jax.random.key(0), rows, 2, explicit_latent=True)
        textbook = jax.device_get(plain.get_samples(group_by_chain=True))
    dense.assert_same_law(dense.invariants(gibbs.draws), dense.invariants(nuts.draws))
    dense.assert_same_law(dense.invariants(gibbs.draws), dense.invariants(textbook))
    dense.assert_same_law(
        gibbs.draws["loadings"].values.reshape(4, -1, 12),
        nuts.draws["loadings"].values.reshape(4, -1, 12),
    )


@SHORT
@pytest.mark.parametrize("model", [lt.PPCA(2), lt.FactorAnalysis(factors=dense.HS_FACTORS)])
@pytest.mark.long
def test_gibbs_and_nuts_agree_with_gaps(gappy, model):
    rows = gappy[:100]
    gibbs, nuts = model.fit_mcmc(rows, thin=5), model.fit_mcmc(rows, "nuts", num_samples=500)
    dense.assert_same_law(dense.invariants(gibbs.draws), dense.invariants(nuts.draws))


@pytest.mark.parametrize("kind", ["fa", "cfa"])
@pytest.mark.long
def test_gibbs_is_calibrated(kind):
    assert calibration.rank_p_value(partial(evidence.replicate, kind, "gibbs"), 60) > 0.001


@pytest.mark.long
def test_calibration_catches_a_broken_sampler():
    with evidence.broken_gibbs():
        assert calibration.rank_p_value(partial(evidence.replicate, "fa", "gibbs"), 60) < 0.001


@pytest.mark.long
@pytest.mark.parametrize("kind", ["gaps", "mar"])
def test_calibration_catches_a_sampler_that_drops_incomplete_rows(kind):
    dropping = partial(evidence.replicate, kind, "gibbs", drop_incomplete=True)
    assert calibration.rank_p_value(dropping, 60) < 0.001


@pytest.mark.parametrize("batch_size", [None, 250])
def test_svi_is_close_to_mcmc(batch_size):
    rows, model = factor_data(*FACTOR_SHAPES["FA-medium"]).rows, lt.FactorAnalysis(5)
    exact, approximate = model.fit_mcmc(rows).summary(), model.fit_svi(rows, batch_size)
    assert approximate.converged and approximate.diagnose().ok and len(approximate.losses) < 50_000
    found = approximate.summary()
    assert (abs(found["mean"] - exact["mean"]) / exact["sd"]).max() < 0.25
    assert abs(found["sd"] / exact["sd"] - 1).max() < 0.25


def test_svi_says_when_it_fails_or_stops_short(X):
    with pytest.raises(lt.FitError, match=r"at step \d+.*learning rate"):
        FA.fit_svi(X, learning_rate=1e6)
    with pytest.warns(lt.LatentiaWarning, match="SVI did not converge"):
        short = FA.fit_svi(X, max_steps=30)
    assert not short.converged and len(short.losses) == 30
    with pytest.warns(lt.LatentiaWarning, match="LOO on an SVI fit is unreliable"):
        FA.fit_svi(X).loo()
    with pytest.raises(lt.DataError, match="batch_size needs the rows"):
        FA.fit_svi(lt.Moments.from_data(X), batch_size=10)


def test_svi_fits_a_confirmatory_model_with_gaps_and_any_prior(gappy):
    priors = lt.FactorPriors(
        loadings=dist.LogNormal(0.0, 1.0), cross_loadings=dist.Laplace(0.0, 0.01)
    )
    model = lt.FactorAnalysis(factors=dense.HS_FACTORS, priors=priors)
    found, ml = model.fit_svi(gappy), lt.FactorAnalysis(factors=dense.HS_FACTORS).fit_ml(gappy)
    assert_allclose(found.loadings, ml.loadings, atol=0.08)
    with pytest.raises(ValueError, match="needs a normal prior on loadings, not LogNormal"):
        model.fit_mcmc(gappy, "gibbs")


@SHORT
def test_auto_falls_back_to_nuts_for_a_prior_gibbs_cannot_take(X):
    priors = lt.FactorPriors(loadings=dist.Uniform(0.0, 0.3))
    post = lt.FactorAnalysis(1, priors=priors).fit_mcmc(X / X.std(0), num_chains=1, num_samples=100)
    loadings = post.draws["loadings"]
    assert post.sampler == "nuts" and 0 < loadings.min() < loadings.max() < 0.3


def test_a_small_noise_variance_is_recovered():
    loadings = np.array([[0.995], [0.9], [0.9], [0.85], [0.8], [0.8]])
    noise = 1 - loadings[:, 0] ** 2
    post = lt.FactorAnalysis(1).fit_mcmc(
        lt.FactorAnalysis(1).with_parameters(loadings, noise).sample(1000)
    )
    lower, upper = post.interval("uniquenesses", 0.99)
    assert lower[0] < 0.01 < upper[0] < 0.03 and post.diagnose().ok


@SHORT
def test_a_wide_posterior_is_not_inflated():
    rows = factor_data(50, 1000, 2).rows
    post = lt.FactorAnalysis(2).fit_mcmc(rows, num_samples=100, thin=1)
    assert np.trace(post.covariance) == pytest.approx(rows.var(axis=0).sum(), rel=0.25)


@SHORT
@pytest.mark.parametrize(
    "fit", [partial(FA.fit_mcmc, thin=1), partial(FA.fit_mcmc, sampler="nuts"), FA.fit_svi]
)
def test_seeds_reproduce_and_new_data_compile_nothing(X, fit, compilations):
    first = fit(X, num_samples=50, seed=1)
    compilations.clear()
    assert fit(X, num_samples=50, seed=1).draws.equals(first.draws)
    assert not fit(X, num_samples=50, seed=2).draws.equals(first.draws)
    fit(3 * factor_data(5000, 6, 2).rows, num_samples=70)
    assert not compilations


@SHORT
def test_repeated_fits_hold_no_memory():
    import gc

    def live_arrays_after(seeds):
        for seed in seeds:
            FA.fit_mcmc(factor_data(200, 6, 2, seed).rows, num_samples=20, thin=1)
        gc.collect()
        return len(jax.live_arrays())

    assert live_arrays_after([0]) >= live_arrays_after(range(1, 21))


def test_a_matrix_gives_the_posterior_of_its_rows(X):
    matrix = lt.Moments.from_covariance(np.cov(X.T, ddof=0), 200, mean=X.mean(axis=0))
    post = FA.fit_mcmc(matrix)
    dense.assert_same_law(
        dense.invariants(post.draws), dense.invariants(FA.fit_mcmc(X, seed=1).draws)
    )
    with pytest.raises(lt.DataError, match="LOO needs the rows"):
        post.loo()


def test_an_interrupt_stops_every_chain():
    def chain(fails):
        for step in range(10**6):
            if fails and step == 3:
                raise KeyboardInterrupt
            yield {"x": np.zeros(1)}
        finished.append(True)

    for order in ((True, False), (False, True)):
        finished = []
        chains = [chain(fails) for fails in order]
        with pytest.raises(KeyboardInterrupt):
            collect(chains, 1, discard=10**7, progress=False)
        assert not finished
