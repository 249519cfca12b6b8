import warnings
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from scipy import linalg

import latentia as lt
from benchmarks.workloads import FACTOR_SHAPES, factor_data
from evidence import calibration
from evidence import factor as evidence
from latentia.inference.chains import collect
from latentia.inference.factor import sweeper
from latentia.models import factor_model
from tests.dense import factor as dense

FA = lt.FactorAnalysis(2)
SHORT = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


@pytest.fixture
def compiled_sweeps(monkeypatch):
    """Small models take the way of large ones."""
    monkeypatch.setattr(sweeper, "_MOST_SWEEP_WORK", 0)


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


@pytest.mark.parametrize("kind", ["fa", "cfa", "forms", "student-mar"])
@pytest.mark.calibration
def test_gibbs_is_calibrated(kind):
    assert calibration.rank_p_value(partial(evidence.replicate, kind, "gibbs"), 60) > 0.001


@pytest.mark.calibration
def test_calibration_catches_a_broken_sampler():
    with evidence.broken_gibbs():
        assert calibration.rank_p_value(partial(evidence.replicate, "fa", "gibbs"), 60) < 0.001


@pytest.mark.calibration
@pytest.mark.parametrize("kind", ["gaps", "mar"])
def test_calibration_catches_a_sampler_that_drops_incomplete_rows(kind):
    dropping = partial(evidence.replicate, kind, "gibbs", drop_incomplete=True)
    assert calibration.rank_p_value(dropping, 60) < 0.001


@pytest.mark.slow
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


@pytest.mark.long
def test_svi_fits_a_confirmatory_model_with_gaps_and_any_prior(gappy):
    priors = lt.FactorPriors(
        loadings=dist.LogNormal(0.0, 1.0), cross_loadings=dist.Laplace(0.0, 0.01)
    )
    model = lt.FactorAnalysis(factors=dense.HS_FACTORS, priors=priors)
    found, ml = model.fit_svi(gappy), lt.FactorAnalysis(factors=dense.HS_FACTORS).fit_ml(gappy)
    assert_allclose(found.loadings, ml.loadings, atol=0.08)
    with pytest.raises(ValueError, match="needs a normal prior on loadings, not LogNormal"):
        model.fit_mcmc(gappy, "gibbs")


@pytest.mark.slow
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


@pytest.mark.slow
@SHORT
def test_a_wide_posterior_is_not_inflated():
    rows = factor_data(50, 1000, 2).rows
    post = lt.FactorAnalysis(2).fit_mcmc(rows, num_samples=100, thin=1)
    assert np.trace(post.covariance) == pytest.approx(rows.var(axis=0).sum(), rel=0.25)


@pytest.mark.slow
@SHORT
@pytest.mark.parametrize(
    "fit", [partial(FA.fit_mcmc, thin=1), partial(FA.fit_mcmc, sampler="nuts"), FA.fit_svi]
)
def test_seeds_reproduce_and_new_data_compile_nothing(X, fit, compiled_sweeps, compilations):
    first = fit(X, num_samples=50, seed=1)
    compilations.clear()
    assert fit(X, num_samples=50, seed=1).draws.equals(first.draws)
    assert not fit(X, num_samples=50, seed=2).draws.equals(first.draws)
    fit(3 * factor_data(5000, 6, 2).rows, num_samples=70)
    assert not compilations


@pytest.mark.long
@SHORT
def test_repeated_fits_hold_no_memory(compiled_sweeps):
    import gc

    def live_arrays_after(seeds):
        for seed in seeds:
            FA.fit_mcmc(factor_data(200, 6, 2, seed).rows, num_samples=20, thin=1)
        gc.collect()
        return len(jax.live_arrays())

    assert live_arrays_after([0]) >= live_arrays_after(range(1, 21))


@pytest.mark.slow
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


@SHORT
@pytest.mark.long
@pytest.mark.parametrize(
    "tails, share, weighted",
    [("normal", 0.15, True), ("normal", 0.5, False), ("student", 0, True), ("student", 0.3, True)],
)
def test_each_observations_gibbs_agrees_with_plain_numpyro(tails, share, weighted):
    """The peer gets the rows repeated. Gaps depend on the first column, which is always seen."""
    rng, rows = np.random.default_rng(0), factor_data(80, 5, 1).rows
    rows /= np.sqrt(rng.gamma(2, 1 / 2, (80, 1))) if tails == "student" else 1
    rows[:, 1:][rng.random((80, 4)) < share * np.where(rows[:, :1] > 0, 1.5, 0.5)] = np.nan
    counts = rng.integers(1, 4, 80) if weighted else np.ones(80, int)
    priors = lt.FactorPriors(units="absolute").scaled_to(np.array([[-1.0] * 5, [1.0] * 5]))
    gibbs = lt.FactorAnalysis(1, priors=priors, tails=tails).fit_mcmc(
        rows, weights=counts, num_samples=2_000
    )
    with jax.enable_x64(True):
        model = partial(factor_model, np.repeat(rows, counts, axis=0), 1, tails=tails)
        plain = MCMC(NUTS(model), num_warmup=300, num_samples=3_000, progress_bar=False)
        plain.run(jax.random.key(0))
        textbook = jax.device_get(plain.get_samples(group_by_chain=True))
    assert gibbs.sampler == "gibbs"
    dense.assert_same_law(dense.invariants(gibbs.draws), dense.invariants(textbook))


@SHORT
@pytest.mark.long
def test_nuts_and_svi_agree_with_gibbs_on_student_rows_with_gaps(heavy, student_posterior):
    model = lt.FactorAnalysis(2, tails="student")
    nuts = model.fit_mcmc(heavy, "nuts", num_chains=2, num_samples=400, num_warmup=200)
    dense.assert_same_law(dense.invariants(student_posterior.draws), dense.invariants(nuts.draws))
    exact, found = student_posterior.summary(), model.fit_svi(heavy, 100).summary()
    assert (abs(found["mean"] - exact["mean"]) / exact["sd"]).max() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("tails", ["normal", "student"])
def test_weights_give_the_maximum_of_the_repeated_rows(heavy, tails):
    model, counts = lt.FactorAnalysis(2, tails=tails), np.arange(400) % 3
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* this Gaussian fit")
        weighted = model.fit_ml(heavy, weights=counts)
        repeated = model.fit_ml(np.repeat(heavy, counts, axis=0))
    assert weighted.n_obs == repeated.n_obs and weighted.bic == pytest.approx(
        repeated.bic, abs=1e-5
    )
    assert_allclose(weighted.loadings, repeated.loadings, atol=1e-4)
    assert_allclose(weighted.residual_correlations, repeated.residual_correlations, atol=1e-4)


@pytest.mark.long
def test_weights_give_the_posterior_of_the_repeated_rows(X):
    counts = np.arange(200) % 3
    repeated = FA.fit_mcmc(np.repeat(X, counts, axis=0), seed=1)
    dense.assert_same_law(
        dense.invariants(FA.fit_mcmc(X, weights=counts).draws), dense.invariants(repeated.draws)
    )
    exact, found = repeated.summary(), FA.fit_svi(X, 40, weights=counts).summary()
    assert (abs(found["mean"] - exact["mean"]) / exact["sd"]).max() < 0.5
    assert abs(np.median(found["sd"] / exact["sd"]) - 1) < 0.1
    with pytest.raises(lt.DataError, match="whole numbers"):
        FA.fit_mcmc(X, weights=counts + 0.5)


@pytest.mark.slow
@SHORT
@pytest.mark.parametrize("tails", ["normal", "student"])
def test_other_gaps_in_a_table_of_one_shape_compile_nothing(
    X, tails, compiled_sweeps, compilations
):
    for seed in range(3):
        compilations.clear()
        rows = np.where(np.random.default_rng(seed).random(X.shape) < 0.1, np.nan, X)
        lt.FactorAnalysis(2, tails=tails).fit_mcmc(rows, num_samples=10, num_warmup=0, thin=1)
        assert not (seed and compilations)


@SHORT
@pytest.mark.long
def test_a_wide_table_with_no_complete_row_is_sampled():
    rows, loadings, _ = factor_data(80, 2_000, 2)
    rows[np.random.default_rng(0).random(rows.shape) < 0.6] = np.nan
    post = FA.fit_mcmc(rows, num_chains=2, num_samples=50, thin=2)
    assert np.sin(linalg.subspace_angles(post.loadings, loadings)).max() < 0.35
    assert post.noise_variances.mean() == pytest.approx(0.5, abs=0.08)


@pytest.mark.slow
@SHORT
def test_check_guide_passes_a_good_guide_and_fails_a_poor_one(X, tmp_path):
    rows = factor_data(5_000, 6, 2).rows
    good = FA.fit_svi(rows)
    good.save(tmp_path / "fit.nc")
    assert (
        good.check_guide().ok and lt.load(tmp_path / "fit.nc").check_guide() == good.check_guide()
    )
    from_moments = FA.fit_svi(lt.Moments.from_data(rows)).check_guide()
    assert from_moments.pareto_k == pytest.approx(good.check_guide().pareto_k, abs=1e-3)
    with pytest.warns(lt.LatentiaWarning, match="far from the posterior"):
        # A surplus factor; and many draws, since k itself is noisy.
        assert lt.FactorAnalysis(3).fit_svi(X[:15], num_samples=8_000).check_guide().pareto_k > 0.7
