"""`factor_model` as a part of a user's own NumPyro model."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats

import latentia as lt
from latentia.models import factor_model

PATTERN = np.kron(np.eye(2), np.ones((3, 1))) > 0
CROSS = lt.FactorPriors(cross_loadings=dist.Normal(0.0, 0.1), noise_sds=dist.HalfNormal(1.0))


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def traced(model):
    """The value of each sample site under the prior."""

    def values():
        trace = handlers.trace(handlers.seed(model, 0)).get_trace()
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}

    return jax.device_get(jax.jit(values)())


def density(model, sites):
    return float(jax.jit(lambda sites: log_density(model, (), {}, sites)[0])(sites))


@pytest.mark.slow
def test_a_mean_for_each_row_takes_the_place_of_the_site():
    means = np.random.default_rng(0).normal(size=(7, 6))
    sites = traced(lambda: factor_model(n_factors=2, shape=(7, 6), mean=means))
    assert "mean" not in sites
    x, covariance = sites.pop("x"), sites["loadings"] @ sites["loadings"].T
    law = stats.multivariate_normal(cov=covariance + np.diag(sites["noise_variances"]))
    gain = density(lambda: factor_model(x, 2, mean=means), sites)
    gain -= density(lambda: factor_model(x, 2, mean=np.zeros(6)), sites)
    assert gain == pytest.approx((law.logpdf(x - means) - law.logpdf(x)).sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": np.zeros(5)}, "mean must have shape"),
        ({"mean": np.zeros((2, 7, 6))}, "Expected mean of shape"),
        ({"mean": 0.0, "priors": lt.FactorPriors(mean=dist.Normal())}, "unused"),
    ],
)
def test_a_mean_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        traced(lambda: factor_model(n_factors=2, shape=(7, 6), **options))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dim", "options"),
    [
        (-1, {"n_factors": 2, "anchors": [4, 1], "tails": "student"}),
        (-2, {"n_factors": 2, "shared_noise": True, "tails": "student", "tail_df": 4.0}),
        (-1, {"pattern": PATTERN, "priors": CROSS, "explicit_latent": True}),
        (-2, {"pattern": PATTERN, "explicit_latent": True, "tails": "student"}),
    ],
)
def test_in_a_plate_each_member_is_a_model_of_its_own(dim, options):
    def plated(x=None):
        with numpyro.plate("group", 3, dim=dim):
            factor_model(x, shape=(5, 6) if x is None else None, **options)

    sites = traced(plated)
    x = np.array(sites.pop("x"))
    sites.pop("loadings_prior", None)
    assert x.shape == (3, 5, 6) and ("z" not in sites or sites["z"].shape == (3, 5, 2))
    x[1, 2, 3] = np.nan
    alone = jax.jit(lambda x, own: log_density(factor_model, (x,), options, own)[0])
    apart = [
        {k: v[g] if dim == -1 or k in "zu" else v[g, 0] for k, v in sites.items()} for g in range(3)
    ]
    together = jax.jit(lambda x, sites: log_density(plated, (x,), {}, sites)[0])(x, sites)
    assert together == pytest.approx(sum(alone(x[g], apart[g]) for g in range(3)))


@pytest.mark.slow
@pytest.mark.parametrize("prior", [None, dist.Normal(0.0, 2.0)])
def test_anchors_simulate_the_same_covariances_as_free_loadings(prior):
    def products(anchors, seed):
        options = {"shape": (2, 4), "anchors": anchors, "priors": lt.FactorPriors(loadings=prior)}
        simulate = Predictive(factor_model, num_samples=4000, parallel=True)
        drawn = np.array(jax.jit(lambda key: simulate(key, None, 2, **options))(seed)["loadings"])
        return drawn, (drawn @ drawn.mT).reshape(-1, 16).T

    loadings, anchored = products([3, 1], jax.random.key(0))
    assert_allclose(loadings[:, 3, 1], 0)
    assert (loadings[:, 3, 0] > 0).all() and (loadings[:, 1, 1] > 0).all()
    for ours, free in zip(anchored, products(None, jax.random.key(1))[1]):
        assert stats.ks_2samp(ours, free).pvalue > 1e-4


@pytest.mark.parametrize(
    "handler",
    [
        handlers.condition,
        handlers.do,
        lambda model, given: (
            lambda: Predictive(model, {k: v[None] for k, v in given.items()})(jax.random.key(0))
        ),
    ],
)
@pytest.mark.parametrize(
    ("options", "site", "value", "source"),
    [
        ({"pattern": PATTERN}, "loadings", 0.7 * PATTERN, "free_loadings"),
        ({"pattern": PATTERN}, "factor_correlations", np.eye(2), "factor_correlations_root"),
        ({"pattern": PATTERN, "priors": CROSS}, "noise_variances", np.ones(6), "variances_sqrt"),
        ({"n_factors": 2, "anchors": [0, 3]}, "loadings", 0.7 * PATTERN, "anchor_loadings"),
    ],
)
def test_a_value_for_a_computed_site_names_the_site_to_use(handler, options, site, value, source):
    model = handlers.scope(lambda: factor_model(shape=(5, 6), **options), "items")
    with pytest.raises(ValueError, match=source):
        jax.eval_shape(handlers.seed(handler(model, {f"items/{site}": value}), 0))


@pytest.mark.slow
def test_the_named_site_and_substitution_are_honoured():
    def model():
        return factor_model(pattern=PATTERN, shape=(20_000, 6), explicit_latent=True)

    given = {"free_loadings": np.full(6, 0.7), "loadings": 0.7 * PATTERN}
    correlations = np.array([[1, -0.6], [-0.6, 1]])
    fixed = handlers.substitute(model, {"factor_correlations": correlations})
    found = jax.jit(lambda: handlers.seed(handlers.condition(fixed, given), 0)())()
    assert_allclose(found["loadings"], given["loadings"])
    assert_allclose(np.cov(found["z"].T), correlations, atol=0.04)
