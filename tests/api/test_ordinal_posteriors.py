"""The posterior of ordinal items: the NumPyro model, and each engine against another."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import special, stats

import latentia as lt
from latentia.models import ordinal_model
from latentia.models.factor.estimate import Estimate
from latentia.models.ordinal.observation import Ordinal
from latentia.runtime import double_precision
from tests import reference
from tests.dense import ordinal as dense
from tests.dense.factor import assert_same_law
from tests.fitted import ITEMS, SCALES

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
SIZES = (2, 2, 3, 5, 5, 4, 0, 0)


def unrotated(draws):
    loadings = np.asarray(draws["loadings"])
    among = np.asarray(draws.get("factor_correlations", np.eye(loadings.shape[-1])))
    common = (loadings @ among @ loadings.mT)[..., *np.tril_indices(loadings.shape[2])]
    return np.concatenate([common, np.asarray(draws["thresholds"])], axis=-1)


def assert_same_posterior(first, second):
    assert_same_law(unrotated(first), unrotated(second))


@pytest.mark.slow
@pytest.mark.parametrize(("q", "columns", "error"), [(1, 6, 1e-5), (2, 8, 0.02)])
@double_precision()
def test_the_model_states_the_dense_likelihood(answers, q, columns, error):
    rows, sizes, found = answers.to_numpy()[:50, :columns], SIZES[:columns], {}
    rows = np.where(sizes, rows, (rows - 10) / 3)
    priors = lt.FactorPriors(loadings=dist.Normal(0.0, 0.6), thresholds=dist.Normal(0.0, 0.7))
    priors = priors if q == 1 else lt.FactorPriors(**vars(priors) | {"mean": dist.Normal()})

    def model():
        found.update(ordinal_model(rows, sizes, q, priors=priors))

    site = handlers.trace(handlers.seed(model, 1)).get_trace()["x"]
    cuts = np.split(np.array(found["thresholds"]), np.maximum(np.array(sizes) - 1, 0).cumsum()[:-1])
    at = dense.Truth(*(np.array(found[k]) for k in ("mean", "loadings", "noise_variances")), cuts)
    assert_allclose(site["fn"].log_prob(site["value"]), dense.log_densities(rows, at), atol=error)


@pytest.mark.slow
def test_the_model_simulates_categories():
    drawn = Predictive(ordinal_model, num_samples=40)(
        jax.random.key(0), None, (2, 4, 0), 1, n_rows=9
    )
    rows = np.asarray(drawn["x"])
    assert rows.shape == (40, 9, 3)
    assert [np.unique(rows[..., j]).tolist() for j in (0, 1)] == [[0, 1], [0, 1, 2, 3]]


@pytest.mark.slow
@double_precision()
def test_a_pass_over_many_rows_draws_the_population_moments():
    """The compiled pass at a large shape, beside what the model says that it must give."""
    n, p, rng = 40_000, 12, np.random.default_rng(0)
    rows = dense.answers(n, [4] * p, q=1, gaps=0.1).to_numpy()
    cuts = stats.norm.ppf([0.25, 0.5, 0.75]) + 0.3 * (-1) ** np.arange(p)[:, None]
    ones = np.ones((1, p))
    at = Estimate(0 * ones, 0.7 * ones[..., None], 0.51 * ones, np.ones((1, 1, 1)), ones[:, :0])
    draw = Ordinal(rows, np.full(p, 4), cuts.ravel(), 0.25).moment_draws(at, rng, None)
    for _ in range(12):
        at, found = draw(at)
    moments = np.asarray(found.rows[0].T @ found.rows[0]) / n
    assert_allclose(0.51 * moments, 0.49 + 0.51 * np.eye(p), atol=0.03)
    assert_allclose(0.51**0.5 * found.cuts[0], cuts, atol=0.03)


def test_the_default_posterior_is_sound_and_near_the_maximum(items_posterior, items_ml):
    assert items_posterior.sampler == "gibbs" and items_posterior.diagnose().ok
    both = items_ml.parameter_table().merge(
        items_posterior.parameter_table(), on=["lhs", "op", "rhs"]
    )
    both = both[both["free_x"]]
    assert ((both["estimate_x"] - both["estimate_y"]).abs() < 0.5 * both["se_x"]).all()
    assert_allclose(both["se_y"], both["se_x"], rtol=0.25)


@pytest.mark.slow
def test_loo_and_scores_integrate_each_draw(answers):
    model = lt.FactorAnalysis(factors=SCALES, ordinal=ITEMS)
    post = model.fit_mcmc(answers, num_chains=1, num_samples=100, thin=6)
    logs = [dense.log_densities(answers, dense.Truth.of(post, k), 31) for k in range(100)]
    assert_allclose(post.to_arviz(log_likelihood=True).log_likelihood["x"][0], logs, atol=0.02)
    assert_allclose(
        post.score_samples(answers), special.logsumexp(logs, 0) - np.log(100), atol=0.02
    )
    plain = np.log(100) - special.logsumexp(-np.array(logs), 0)  # with no smoothing of weights
    assert post.loo().elpd == pytest.approx(plain.sum(), abs=1.5)


@pytest.mark.slow
def test_pairs_show_a_missing_factor(answers, items_posterior):
    name = "pairs: rms residual correlation"
    post = lt.FactorAnalysis(1, ordinal=True).fit_mcmc(answers[ITEMS], num_samples=200, thin=6)
    assert post.predictive_check(50).loc[name, "p_value"] < 0.05
    assert items_posterior.predictive_check(50).loc[name, "p_value"] > 0.05
    assert "mean" not in post.priors and "thresholds" in post.priors
    prior = lt.FactorAnalysis(1, ordinal=True).prior_predictive_check(answers[ITEMS], 20)
    assert np.isfinite(prior["p_value"]).all()


def test_priors_that_gibbs_cannot_take_are_refused(answers):
    model = lt.FactorAnalysis(1, ordinal=True, priors=lt.FactorPriors(thresholds=dist.Cauchy()))
    with pytest.raises(ValueError, match="normal prior about 0 on thresholds"):
        model.fit_mcmc(answers[ITEMS], "gibbs")
    with pytest.raises(ValueError, match="no free mean"):
        lt.FactorAnalysis(1, ordinal=True, priors=lt.FactorPriors(mean=dist.Normal())).fit_mcmc(
            answers[ITEMS]
        )


@pytest.mark.slow(but=["svi"])
@pytest.mark.parametrize("engine", ["nuts", "svi"])
def test_other_engines_agree_with_gibbs(engine):
    rows, model = dense.answers(300, [2, 3, 2, 2], q=1), lt.FactorAnalysis(1, ordinal=True)
    gibbs = model.fit_mcmc(rows, num_samples=400)
    if engine == "nuts":
        assert_same_posterior(model.fit_mcmc(rows, "nuts", 2, 500).draws, gibbs.draws)
        return
    ours, theirs = (unrotated(post.draws) for post in (model.fit_svi(rows), gibbs))
    assert (np.abs(ours.mean((0, 1)) - theirs.mean((0, 1))) < 0.3 * theirs.std((0, 1))).all()


@pytest.mark.long
@pytest.mark.parametrize("confirmatory", [False, True])
@double_precision()
def test_gibbs_agrees_with_nuts_on_the_model_with_explicit_factors(confirmatory):
    rows = dense.answers(100, SIZES, gaps=0.1)
    rows[["y6", "y7"]] = stats.zscore(rows[["y6", "y7"]], nan_policy="omit")
    priors = lt.FactorPriors(loadings=dist.Normal(0.1 * confirmatory, 1.0), units="absolute")
    shape = {"factors": SCALES} if confirmatory else {"n_factors": 2}
    post = lt.FactorAnalysis(**shape, ordinal=ITEMS, priors=priors).fit_mcmc(rows)
    rows = rows[post.loadings.index]
    sizes = [len(post.categories.get(name, ())) for name in rows]
    pattern = (post.loadings != 0).to_numpy() if confirmatory else None

    def model():
        found = ordinal_model(
            rows.to_numpy(),
            sizes,
            None if confirmatory else 2,
            priors=priors,
            pattern=pattern,
            explicit_latent=True,
        )
        for name, values in found.items():
            numpyro.deterministic(f"unit_{name}", values)

    mcmc = MCMC(NUTS(model, target_accept_prob=0.9), num_warmup=500, num_samples=4_000)
    mcmc.progress_bar = False
    mcmc.run(jax.random.key(0))
    draws = {k[5:]: v for k, v in mcmc.get_samples(True).items() if k.startswith("unit_")}
    assert_same_posterior(draws, post.draws)


@pytest.mark.long
def test_a_regression_among_factors_is_near_its_maximum(answers):
    model = lt.FactorAnalysis(
        syntax="a =~ y0 + y2 + y4; b =~ y1 + y3 + y5; b ~ a", scale_by="variance", ordinal=True
    )
    expected = model.fit_ml(answers).parameter_table().query("free")
    for post in (model.fit_mcmc(answers, num_samples=500), model.fit_svi(answers)):
        found = post.parameter_table().query("free")
        assert ((found["estimate"] - expected["estimate"]).abs() < 0.6 * expected["se"]).all()


@pytest.mark.long
@pytest.mark.parametrize("cuts", [0.0, np.repeat([-1.2, 1.2], 4)])
def test_binary_loadings_of_seven_tenths_are_found(cuts):
    rng = np.random.default_rng(0)
    x = 0.7 * rng.normal(size=(2_000, 1)) + 0.51**0.5 * rng.normal(size=(2_000, 8))
    post = lt.FactorAnalysis(1, ordinal=True).fit_mcmc(x > cuts)
    lower, upper = np.quantile(post.draws["loadings"], [0.002, 0.998], axis=(0, 1))
    assert post.diagnose().ok and (lower < 0.7).all() and (upper > 0.7).all()
    assert post.loadings["F1"].mean() == pytest.approx(0.7, abs=0.025)


@pytest.mark.long
@pytest.mark.parametrize(("name", "q"), [("lsat7", 1), ("bfi", 5)])
def test_real_items_pass_the_sampling_verdict(name, q):
    case = reference.case(f"{name}_ordinal")
    case["data"]["rows"] = "all"
    assert lt.FactorAnalysis(q, ordinal=True).fit_mcmc(reference.frame(case)).diagnose().sampled
