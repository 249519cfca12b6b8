"""In a user's own model, tail_df, a concentration and a prior's scale may be sampled."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide
from numpyro.infer.util import log_density

import latentia as lt
from latentia.models import (
    PooledLoadings,
    dynamic_factor_model,
    factor_model,
    mixture_model,
    ordinal_model,
    path_model,
)
from latentia.runtime import double_precision

ROWS = np.random.default_rng(0).normal(size=(30, 4))
ANSWERS = np.column_stack([ROWS[:, :2] > 0, ROWS[:, 2:]])
NAMED = dict(zip("abcd", ROWS.T))
PATTERN, SYNTAX = np.kron(np.eye(2), [[1], [1]]) > 0, "f =~ a + k*b; g =~ c + d; a ~~ c"
F, M = lt.FactorPriors, lt.MixturePriors


def normal(h):
    return dist.Normal(0.0, h)


def on_variances(h):
    return dist.InverseGamma(h, h)


# Each takes one positive value for all that it can.
MODELS = {
    "factors": lambda h: factor_model(
        ROWS,
        2,
        anchors=[0, 2],
        tails="student",
        tail_df=h,
        priors=F(loadings=normal(h), mean=normal(h), noise_sds=dist.HalfNormal(h)),
    ),
    "pooled": lambda h: factor_model(
        ROWS,
        1,
        shared_noise=True,
        explicit_latent=True,
        tails="student",
        priors=F(
            loadings=PooledLoadings(h),
            noise_variances=dist.TruncatedNormal(1.0, h, low=h / 100),
            tail_df=dist.Gamma(h, 0.1),
        ),
    ),
    "pattern": lambda h: factor_model(
        lt.Moments.from_data(ROWS),
        pattern=PATTERN,
        priors=F(factor_correlations=h, cross_loadings=normal(h), units="absolute").scaled_to(ROWS),
    ),
    "lkj": lambda h: factor_model(
        ROWS, pattern=PATTERN, priors=F(factor_correlations=dist.LKJ(2, h))
    ),
    "paths": lambda h: path_model(
        NAMED,
        SYNTAX,
        tails="student",
        tail_df=h,
        priors=F(
            loadings=dist.StudentT(h, 0.0, h),
            by_label={"k": normal(h)},
            factor_variances=dist.Exponential(h),
            noise_sds=dist.HalfCauchy(h),
            residual_correlations=h,
            factor_correlations=dist.LKJCholesky(2, h),
        ),
    ),
    "regression": lambda h: path_model(
        NAMED,
        "a ~ b + c; d ~ a",
        priors=F(regressions=normal(h), mean=normal(h), noise_variances=on_variances(h)),
    ),
    "items": lambda h: ordinal_model(
        ANSWERS,
        [2, 2, 0, 0],
        pattern=PATTERN,
        explicit_latent=True,
        priors=F(loadings=normal(h), thresholds=normal(h), mean=normal(h), factor_correlations=h),
    ),
    "series": lambda h: dynamic_factor_model(
        ROWS, 1, anchors=[0], priors=F(loadings=normal(h), noise_sds=dist.HalfNormal(h))
    ),
    "volatility": lambda h: dynamic_factor_model(
        ROWS, 1, lags=0, volatility=True, tails="student", tail_df=h
    ),
    "spheres": lambda h: mixture_model(
        ROWS, 2, priors=M(weights=h, means=normal(h), sds=dist.HalfNormal(h))
    ),
    "full": lambda h: mixture_model(
        ROWS[:, :2],
        2,
        covariance="full",
        tails="student",
        tail_df=h,
        priors=M(weights=dist.Dirichlet(h * jnp.ones(2)), variances=on_variances(h)),
    ),
    "factor_clusters": lambda h: mixture_model(
        ROWS,
        2,
        covariance="factor",
        n_factors=1,
        priors=M(weights=dist.Beta(h, h), loadings=normal(h), variances=on_variances(h)),
    ),
}


def own_model(kind):
    def model():
        MODELS[kind](numpyro.sample("h", dist.LogNormal(1.0, 0.3)))

    return model


@pytest.mark.slow(
    but=[
        "pooled",
        "pattern",
        "lkj",
        "paths",
        "items",
        "series",
        "volatility",
        "full",
        "factor_clusters",
    ]
)
@pytest.mark.parametrize("kind", MODELS)
def test_every_model_traces_with_a_sampled_value(kind):
    def drawn(key):
        trace = handlers.trace(handlers.seed(own_model(kind), key)).get_trace()
        sites = [site for site in trace.values() if site["type"] == "sample"]
        return sum(site["fn"].log_prob(site["value"]).sum() for site in sites)

    assert jax.eval_shape(drawn, jax.random.PRNGKey(0)).shape == ()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["pattern", "paths", "full"])
def test_its_density_and_slope_are_those_with_the_value_stated(kind):
    def density(h, values):
        return log_density(MODELS[kind], (h,), {}, values)[0]

    def drawn():
        trace = handlers.trace(handlers.seed(MODELS[kind], 0)).get_trace(3.0)
        free = (x for x in trace.values() if x["type"] == "sample" and not x["is_observed"])
        return {site["name"]: site["value"] for site in free}

    def stated(values):
        return jnp.array([density(h, values) for h in (3.0, 3.0001, 2.9999)])

    with double_precision():
        values = jax.jit(drawn)()
        (here, above, below) = jax.jit(stated)(values).tolist()
        value, slope = map(float, jax.jit(jax.value_and_grad(density))(3.0, values))
    assert_allclose([value, slope], [here, (above - below) / 0.0002], rtol=1e-5)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_nuts_and_svi_learn_tail_df_and_from_draws_reads_it():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(400, 1)) + rng.normal(size=(400, 3))) / 2
    rows /= np.sqrt(rng.gamma(2, 1 / 2, (400, 1)))

    def model():
        nu = numpyro.sample("nu", dist.Gamma(2.0, 0.1))
        priors = F(loadings=normal(numpyro.sample("scale", dist.HalfNormal(1.0))))
        factor_model(rows, 1, tails="student", tail_df=2 + nu, priors=priors)

    student = lt.FactorAnalysis(1, tails="student")
    expected = student.fit_mcmc(rows).tail_df
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=300, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(0))
    assert student.from_draws(mcmc, rows).tail_df == pytest.approx(expected, abs=0.15)
    guide = autoguide.AutoNormal(model, init_loc_fn=numpyro.infer.init_to_median)
    svi = SVI(model, guide, numpyro.optim.Adam(0.02), Trace_ELBO())
    found = svi.run(jax.random.PRNGKey(0), 1500, progress_bar=False)
    assert 2 + guide.median(found.params)["nu"] == pytest.approx(expected, abs=0.6)


def test_a_value_that_can_be_read_is_still_checked():
    def run(**options):
        handlers.seed(factor_model, 0)(ROWS, 1, **options)

    with pytest.raises(ValueError, match="positive, finite"):
        run(tails="student", tail_df=jnp.array(-1.0))
    with pytest.raises(ValueError, match="option of tails"):
        run(tail_df=jnp.array(4.0))
    with pytest.raises(ValueError, match="with tail_df left out"):
        run(tails="student", tail_df=jnp.array(4.0), priors=F(tail_df=dist.Gamma(2.0, 0.1)))
    with pytest.raises(ValueError, match="must be positive"):
        F(factor_correlations=jnp.array(-1.0))
    with pytest.raises(ValueError, match="one positive concentration"):
        M(weights=jnp.array(0.0))
    with pytest.raises(ValueError, match="anchors need"):
        jax.eval_shape(lambda h: run(anchors=[0], priors=F(loadings=dist.Normal(h, 1.0))), 1.0)
