import itertools

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import latentia as lt
from benchmarks.workloads import mixture_data
from latentia.inference.convergence import rhat_and_ess
from latentia.inference.mixture import passes
from latentia.inference.mixture.relabel import relabel
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.spherical import Spherical
from tests import reference
from tests.dense import mixture as dense

TWO = lt.SphericalMixture(2)
UNEVEN = TWO.with_parameters(weights=[0.3, 0.7], means=[[0, 50], [4, 52]], variances=[0.5, 1.5])
ROWS = dense.with_gaps(UNEVEN.sample(500).to_numpy(), 0.15)
QUICK = {"num_samples": 200, "num_warmup": 50}


@pytest.fixture(scope="module")
def gibbs():
    return TWO.fit_mcmc(ROWS)


@pytest.fixture(scope="module")
def nuts():
    return TWO.fit_mcmc(ROWS, sampler="nuts")


def mean_and_error(draws):
    flat = draws.reshape(*draws.shape[:2], -1)
    return flat.mean(axis=(0, 1)), flat.std(axis=(0, 1)) / np.sqrt(rhat_and_ess(flat)[1])


def assert_same_means(first, second):
    (one, error), (other, other_error) = mean_and_error(first), mean_and_error(second)
    assert (np.abs(one - other) < 4 * np.hypot(error, other_error)).all()


def exact_posterior_means(rows, shared):
    """Of sum w^2, sum w mu and sum w log s^2: over all labellings, and by quadrature over s^2."""
    logs = np.linspace(-7, 7, 561)
    variances = np.exp(logs)
    log_prior = stats.invgamma.logpdf(variances, 3, scale=2) + logs
    log_masses, found = [], []
    for labels in map(np.array, itertools.product([0, 1], repeat=len(rows))):
        groups = [rows[labels == c] for c in (0, 1)]
        n = np.array([(~np.isnan(group)).sum(axis=0) for group in groups])[..., None]
        sums = np.array([np.nansum(group - 1, axis=0) for group in groups])[..., None]
        squares = np.array([np.nansum((group - 1) ** 2, axis=0) for group in groups])[..., None]
        shifts = sums / (n + variances / 4)
        misfit = n * logs + np.log1p(4 * n / variances) + (squares - sums * shifts) / variances
        terms = -0.5 * misfit.sum(axis=1)
        terms = log_prior + (terms.sum(axis=0, keepdims=True) if shared else terms)
        counts, on_grid = 2 + np.bincount(labels, minlength=2), softmax(terms, axis=1)
        log_masses.append(gammaln(counts).sum() + logsumexp(terms, axis=1).sum())
        w, total = counts / counts.sum(), counts.sum()
        means = 1 + (shifts * on_grid[:, None]).sum(axis=-1)
        spread = np.sum(w * (on_grid @ logs))
        found.append([counts @ (counts + 1) / total / (total + 1), *(w @ means), spread])
    return softmax(log_masses) @ np.array(found)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize("shared", [False, True])
def test_gibbs_matches_the_exact_posterior_of_a_tiny_table_with_gaps(shared):
    rows = np.array([[-1, 0.2], [-0.4, np.nan], [0.3, -0.5], [2.5, 3], [np.nan, 2.2], [3.9, 1.7]])
    priors = lt.MixturePriors(
        weights=2,
        means=dist.Normal(1.0, 2.0),
        variances=dist.InverseGamma(3.0, 2.0),
        units="absolute",
    )
    model = lt.SphericalMixture(2, shared_variance=shared, priors=priors)
    draws = model.fit_mcmc(rows, num_chains=64, thin=1).draws
    w, means, variances = (draws[name].values for name in ("weights", "means", "variances"))
    found = np.dstack(
        [(w**2).sum(-1), (w[..., None] * means).sum(-2), (w * np.log(variances)).sum(-1)]
    )
    mean, error = mean_and_error(found)
    assert (np.abs(mean - exact_posterior_means(rows, shared)) < 4 * error).all()


@pytest.mark.long
def test_gibbs_and_nuts_agree_with_gaps(gibbs, nuts):
    assert (gibbs.sampler, nuts.sampler) == ("gibbs", "nuts")
    assert gibbs.diagnose().ok
    assert nuts.diagnose().ok
    for name in ("weights", "means", "variances"):
        first, second = gibbs.draws[name].values, nuts.draws[name].values
        assert_same_means(first, second)
        centre = first.mean(axis=(0, 1))
        assert_same_means((first - centre) ** 2, (second - centre) ** 2)


@pytest.mark.long
def test_gibbs_with_rows_shared_among_threads_has_the_same_posterior(gibbs, monkeypatch):
    monkeypatch.setattr(passes, "_LEAST_WORK_OF_A_TASK", 150_000)
    threaded = TWO.fit_mcmc(ROWS, thin=2, seed=1)
    assert_same_means(threaded.draws["means"].values, gibbs.draws["means"].values)


@pytest.mark.slow(but=["100"])
@pytest.mark.parametrize("batch_size", [None, 100])
def test_svi_is_close_to_the_posterior(batch_size, gibbs):
    fit = TWO.fit_svi(ROWS, batch_size=batch_size)
    found, expected = fit.summary(), gibbs.summary()
    assert fit.converged
    assert ((found["mean"] - expected["mean"]).abs() < 0.2 * expected["sd"]).all()
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.2)


@pytest.mark.long
def test_the_posteriordb_posterior_under_its_own_priors():
    rows = pd.read_csv(reference.path("published/low_dim_gauss_mix.csv"))
    expected = pd.read_csv(reference.path("published/low_dim_gauss_mix_reference.csv"))
    priors = lt.MixturePriors(
        weights=dist.Beta(5.0, 5.0),
        means=dist.Normal(0.0, 2.0),
        sds=dist.HalfNormal(2.0),
        units="absolute",
    )
    draws = lt.SphericalMixture(2, priors=priors).fit_mcmc(rows).draws
    found = np.dstack([draws["means"][..., 0], draws["variances"] ** 0.5, draws["weights"][..., 0]])
    mean, error = mean_and_error(found)
    assert (np.abs(mean - expected["mean"]) < 4 * np.hypot(error, expected["sd"] / 100)).all()
    square, error = mean_and_error((found - mean) ** 2)
    variance = expected["sd"] ** 2
    assert (np.abs(square - variance) < 4 * np.hypot(error, variance * np.sqrt(2) / 100)).all()


@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.long
def test_one_cluster_and_a_prior_that_is_not_conjugate_match_quadrature():
    rows = np.array([[1.0], [2.5], [0.2], [1.9], [3.1], [1.4]])
    priors = lt.MixturePriors(means=dist.Laplace(0.0, 1.0), sds=dist.HalfNormal(1.0))
    model = lt.SphericalMixture(1, shared_variance=True, priors=priors)
    with pytest.raises(ValueError, match="sampler='nuts'"):
        model.fit_mcmc(rows, sampler="gibbs")
    fit = model.fit_mcmc(rows)
    mean, sd = np.meshgrid(np.linspace(-5, 5, 401), np.linspace(0.05, 6, 400))
    cells = stats.norm.logpdf(stats.zscore(rows)[..., None], mean, sd).sum(axis=0)
    mass = softmax(cells - np.abs(mean) - sd**2 / 2)
    found, error = mean_and_error(np.dstack([fit.draws["means"][..., 0], fit.draws["variances"]]))
    expected = rows.mean() + rows.std() * np.sum(mass * mean), rows.var() * np.sum(mass * sd**2)
    assert (np.abs(found - expected) < 4 * error).all()
    assert "weights" not in fit.diagnose().table.index
    assert model.fit_svi(rows).means.iat[0, 0] == pytest.approx(expected[0], abs=0.1)


@pytest.mark.slow
def test_one_cluster_by_gibbs_passes_its_diagnostics(B, y):
    fit = lt.SphericalMixture(1).fit_mcmc(B[y == 0])
    assert fit.diagnose().ok
    np.testing.assert_allclose(fit.means, [B[y == 0].mean(axis=0)], atol=0.01)


def test_every_chain_finds_the_right_mode_of_mix_small():
    data = mixture_data(2_000, 10, 4, 2.0, seed=1)
    fit = lt.SphericalMixture(4).fit_mcmc(data.rows)
    by_chain = fit.draws["means"].mean("draw").values
    assert np.abs(by_chain - data.centres[np.argsort(data.centres[:, 0])]).max() < 0.2
    assert fit.diagnose().ok
    assert fit.diagnose().notes == []


@pytest.mark.parametrize("means", [[[0, 0], [0, 8]], [[0, 0], [0, 0]]])
def test_relabelling_undoes_any_switching_and_moves_parameters_together(means):
    rng = np.random.default_rng(0)
    truth = Clusters(np.array([0.4, 0.6]), np.array(means, float), np.array([0.2, 5.0]))
    rows = TWO.with_parameters(**truth._asdict()).sample(200).to_numpy()
    draws = Clusters(*(part + 0.02 * rng.normal(size=(4, 50, *part.shape)) for part in truth))
    switched = draws.permuted(rng.permuted(np.tile([0, 1], (4, 50, 1)), axis=-1))
    order = np.argsort(draws.means[..., 0].mean(axis=(0, 1)))
    for found, expected in zip(relabel(switched, rows, truth, Spherical(False)), draws):
        np.testing.assert_array_equal(found, expected[:, :, order])


def test_chains_in_truly_different_modes_fail_the_diagnostics():
    blob = np.random.default_rng(0).normal(size=(60, 2)) + 6
    corners = np.vstack([blob @ np.linalg.matrix_power([[0, 1], [-1, 0]], i) for i in range(4)])
    with pytest.warns(lt.LatentiaWarning) as raised:
        fit = lt.SphericalMixture(3).fit_mcmc(corners, **QUICK)
    assert not fit.diagnose().ok
    assert any("different modes" in str(warning.message) for warning in raised)


@pytest.mark.slow
def test_empty_clusters_are_reported_and_keep_the_density_finite(B):
    model = lt.SphericalMixture(6, priors=lt.MixturePriors(weights=0.001))
    with pytest.warns(lt.LatentiaWarning):
        fit = model.fit_mcmc(B, num_samples=300, num_warmup=1000, thin=1)
    assert any("is empty" in reason for reason in fit.diagnose().reasons)
    assert np.sort(fit.weights)[-2:].sum() > 0.9
    assert np.isfinite(fit.score_samples(B)).all()
    assert np.isfinite(fit.summary()).all(axis=None)


def test_more_clusters_than_distinct_rows_has_a_posterior_that_says_so():
    with pytest.warns(lt.LatentiaWarning):
        fit = lt.SphericalMixture(3).fit_mcmc(np.repeat([[0.0, 0], [1, 1]], 10, 0), **QUICK)
    assert any("prior decides" in message for message in fit.warnings)
    assert np.isfinite(fit.summary()).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "offset"), [(1e-5, 0), (1, 1e9)])
def test_default_priors_follow_the_data(scale, offset, gibbs):
    fit = TWO.fit_mcmc(ROWS * scale + offset)
    assert_same_means((fit.draws["means"].values - offset) / scale, gibbs.draws["means"].values)
    assert_same_means(fit.draws["variances"].values / scale**2, gibbs.draws["variances"].values)


@pytest.mark.slow
def test_predictions_are_averages_over_the_draws(gibbs):
    rows = np.array([[2.0, 51], [np.nan, 51], [9, 44]])
    draws = list(zip(*(gibbs._draws[name] for name in ("weights", "means", "variances"))))
    densities = np.exp([dense.log_density(rows, *draw) for draw in draws])
    shares = np.array([dense.memberships(rows, *draw) for draw in draws])
    np.testing.assert_allclose(gibbs.score_samples(rows), np.log(densities.mean(axis=0)))
    np.testing.assert_allclose(gibbs.predict_proba(rows), shares.mean(axis=0))
    centres, variances = gibbs._draws["means"][..., 0], gibbs._draws["variances"]
    mean = np.sum(shares[:, 1] * centres) / len(draws)
    variance = np.sum(shares[:, 1] * (variances + (centres - mean) ** 2)) / len(draws)
    assert gibbs.impute(rows).iat[1, 0] == pytest.approx(mean)
    assert gibbs.impute_sd(rows).iat[1, 0] == pytest.approx(np.sqrt(variance))


def test_loo_has_a_term_a_row_with_the_labels_summed_out(gibbs):
    loo = gibbs.loo()
    assert len(loo.elpd_i) == gibbs.n_obs == (~np.isnan(ROWS).all(axis=1)).sum()
    assert loo.p == pytest.approx(7, abs=1.5)


@pytest.mark.slow
def test_a_posterior_is_exported_saved_and_seeded(gibbs, tmp_path):
    *leading, last = gibbs.to_arviz().posterior["means"].dims
    assert leading == ["chain", "draw", "cluster"] and last in ("column", "feature")
    gibbs.save(tmp_path / "fit.nc", rows=True)
    loaded = lt.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(gibbs)
    assert loaded.score_samples(ROWS[:9]).equals(gibbs.score_samples(ROWS[:9]))
    assert TWO.fit_mcmc(ROWS).draws.equals(gibbs.draws)


@pytest.mark.slow
def test_other_data_of_the_same_shape_compile_nothing(nuts, compilations):
    TWO.fit_mcmc(ROWS[::-1] * 3, sampler="nuts", seed=1)
    assert compilations == []


@pytest.mark.slow
def test_the_prior_predictive_covers_the_data(B):
    check = TWO.prior_predictive_check(B * 1e3 + 1e7, n_draws=100)
    assert check["p_value"].between(0.02, 0.98).all()


def test_samplers_need_the_rows_in_memory(B):
    with pytest.raises(lt.DataError, match="in memory"):
        TWO.fit_mcmc([B[:50], B[50:]])
