import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers
from scipy import integrate, stats

import latentia as lt
from latentia.models import membership_probabilities, mixture_model
from latentia.runtime import double_precision
from tests.dense import mixture as dense

KNOWN = {
    "weights": np.array([0.3, 0.7]),
    "means": np.array([[2.0, -1.0], [0.0, 0.5]]),
    "variances": np.array([0.25, 1.5]),
}
ROWS = np.array([[0.3, 0.1], [2.2, np.nan], [np.nan, np.nan], [1.0, -3.0]])


@pytest.fixture(scope="module")
def known():
    return lt.SphericalMixture(2).with_parameters(**KNOWN)


@given(
    st.integers(0, 10**6),
    st.sampled_from([0.0, 1e9]),
    st.sampled_from([1.0, 1e7]),
    st.sampled_from([0.0, 0.4]),
)
def test_densities_and_memberships_are_exact_at_any_offset_and_distance(seed, offset, far, gaps):
    rng = np.random.default_rng(seed)
    k, d = rng.integers(1, 5, 2)
    means = offset + far * rng.normal(size=(k, d))
    parameters = rng.dirichlet(np.ones(k)), means, rng.uniform(0.5, 2, k)
    x = dense.with_gaps(means[rng.integers(k, size=9)] + rng.normal(size=(9, d)), gaps, seed)
    fit = lt.SphericalMixture(k).with_parameters(**dict(zip(KNOWN, parameters)))
    np.testing.assert_allclose(fit.score_samples(x), dense.log_density(x, *parameters), atol=1e-7)
    np.testing.assert_allclose(fit.predict_proba(x), dense.memberships(x, *parameters), atol=1e-7)
    np.testing.assert_array_equal(fit.predict(x), dense.memberships(x, *parameters).argmax(1))


def test_a_far_point_has_probabilities_and_a_density(known):
    far = [[1e6, 1e6]]
    assert known.predict_proba(far).to_numpy().tolist() == [[0, 1]]
    np.testing.assert_allclose(known.score_samples(far), dense.log_density(far, *KNOWN.values()))
    with pytest.raises(lt.DataError, match="too large"):
        known.predict([[1e200, 0]])


def test_imputation_is_the_conditional_law_by_quadrature(known):
    grid = np.linspace(-12, 12, 4001)
    density = np.exp(dense.log_density(np.c_[np.full(4001, 2.2), grid], *KNOWN.values()))
    density /= density.sum()
    mean = density @ grid
    sd = np.sqrt(density @ (grid - mean) ** 2)
    np.testing.assert_allclose(known.impute(ROWS).iloc[1], [2.2, mean])
    np.testing.assert_allclose(known.impute_sd(ROWS).iloc[1], [0, sd])
    np.testing.assert_allclose(known.impute(ROWS).iloc[2], KNOWN["weights"] @ KNOWN["means"])
    (drawn,) = known.impute_draws(np.tile(ROWS[1], (4000, 1)), 1)
    assert (drawn[0] == 2.2).all()
    assert stats.kstest(drawn[1], lambda v: np.interp(v, grid, density.cumsum())).pvalue > 0.001


def mixture_cdf(values, column):
    cells = stats.norm.cdf(values[:, None], KNOWN["means"][:, column], np.sqrt(KNOWN["variances"]))
    return cells @ KNOWN["weights"]


def test_samples_follow_the_mixture_in_no_order(known):
    assert known.sample(7).shape == (7, 2)
    assert not np.allclose(known.sample(7, seed=1), known.sample(7, seed=2))
    rows = known.sample(8000).to_numpy()
    for part in (rows[:1000], rows):
        assert stats.kstest(part[:, 0], lambda v: mixture_cdf(v, 0)).pvalue > 0.001
    assert stats.kstest(rows[:, 1], lambda v: mixture_cdf(v, 1)).pvalue > 0.001


def test_overlap_is_the_mass_that_two_clusters_share():
    model = lt.SphericalMixture(2, shared_variance=True)
    fit = model.with_parameters(weights=[0.5, 0.5], means=[[0, 0], [3, 4]], variances=4)
    shared, _ = integrate.quad(lambda t: stats.norm.pdf(t, [0, 5], 2).min(), -20, 25, points=[2.5])
    np.testing.assert_allclose(fit.separation, [[0, 2.5], [2.5, 0]])
    np.testing.assert_allclose(fit.overlap, [[1, shared], [shared, 1]])


def test_known_parameters_keep_their_order_and_match_columns_by_name():
    means = pd.DataFrame(KNOWN["means"], columns=["a", "b"])
    fit = lt.SphericalMixture(2).with_parameters(**{**KNOWN, "means": means})
    assert fit.predict(means[["b", "a"]]).tolist() == [0, 1]
    with pytest.raises(lt.DataError, match="'b'"):
        fit.predict(means[["a"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [0.5, 0.6]}, "sum to 1"),
        ({"weights": [1.0]}, "2 finite numbers"),
        ({"variances": [1, 0]}, "positive"),
        ({"variances": [1, np.nan]}, "finite"),
        ({"means": np.zeros((3, 2))}, r"shape \(2, d\)"),
        ({"columns": ["a"]}, "1 names for 2 columns"),
    ],
)
def test_impossible_parameters_are_refused(change, message):
    with pytest.raises(lt.DataError, match=message):
        lt.SphericalMixture(2).with_parameters(**{**KNOWN, **change})


@double_precision()
def test_summing_the_explicit_labels_out_gives_the_marginal_model():
    @jax.jit
    def log_densities(x):
        def traced(values, **options):
            model = handlers.substitute(handlers.seed(mixture_model, 0), {**KNOWN, **values})
            sites = handlers.trace(model).get_trace(x, 2, **options)
            return sum(sites[name]["fn"].log_prob(sites[name]["value"]) for name in [*values, "x"])

        joints = [traced({"c": np.full(len(x), c)}, explicit_latent=True) for c in (0, 1)]
        return traced({}), jax.numpy.logaddexp(*joints), membership_probabilities(x, **KNOWN)

    marginal, summed, shares = log_densities(ROWS)
    np.testing.assert_allclose(marginal, dense.log_density(ROWS, *KNOWN.values()), atol=1e-12)
    np.testing.assert_allclose(summed, marginal, atol=1e-12)
    np.testing.assert_allclose(shares, dense.memberships(ROWS, *KNOWN.values()), atol=1e-12)


@pytest.mark.slow(but=["True"])
@pytest.mark.parametrize("explicit_latent", [False, True])
def test_the_numpyro_model_simulates_the_mixture(explicit_latent):
    def simulate(key):
        model = handlers.seed(handlers.substitute(mixture_model, KNOWN), key)
        sites = handlers.trace(model).get_trace(
            None, 2, shape=(4000, 2), explicit_latent=explicit_latent
        )
        return sites["x"]["value"]

    rows = np.asarray(jax.jit(simulate)(np.array([0, 1], np.uint32)))
    assert stats.kstest(rows[:, 0], lambda v: mixture_cdf(v, 0)).pvalue > 0.001


def test_the_numpyro_model_warns_when_its_default_priors_are_far_off(B):
    def run(**options):
        return jax.eval_shape(lambda: handlers.seed(mixture_model, 0)(B * 100, 2, **options))

    with pytest.raises(ValueError, match="scaled_to"):
        run()
    assert run(priors=lt.MixturePriors().scaled_to(B * 100))["means"].shape == (2, 2)


def test_a_model_prints_its_priors():
    priors = lt.MixturePriors(weights=0.5, sds=dist.HalfNormal(2.0), units="absolute")
    text = repr(lt.SphericalMixture(3, priors=priors))
    assert "Dirichlet(0.5)" in text
    assert "sds ~ HalfNormal(scale=2), in absolute units" in text
    assert "InverseGamma" not in text


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: lt.SphericalMixture(0), "n_clusters"),
        (lambda: lt.SphericalMixture(2, shared_variance="no"), "True or False"),
        (lambda: lt.MixturePriors(weights=dist.Beta(1.0, 2.0)), "labels are arbitrary"),
        (lambda: lt.MixturePriors(weights=0), "positive"),
        (lambda: lt.MixturePriors(variances=dist.Normal()), "positive values"),
        (lambda: lt.MixturePriors(sds=dist.HalfNormal(np.ones(2))), "shape"),
        (lambda: lt.MixturePriors(variances=dist.HalfNormal(), sds=dist.HalfNormal()), "both"),
        (
            lambda: lt.SphericalMixture(3, priors=lt.MixturePriors(weights=dist.Beta(5.0, 5.0))),
            "for 2 clusters",
        ),
    ],
)
def test_bad_options_are_refused_when_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()
