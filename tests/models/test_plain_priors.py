import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from latentia.models.plain_priors import Plain, as_numpyro, plain, shape_of
from latentia.models.priors import describe_prior

SIZES = np.array([0.3, 1.0, 4.0])
PRIORS = [
    lambda: dist.Normal(0.5, SIZES),
    lambda: dist.Exponential(SIZES),
    lambda: dist.Gamma(SIZES, 2.0),
    lambda: dist.InverseGamma(3.0, SIZES),
    lambda: dist.HalfNormal(SIZES),
    lambda: dist.HalfCauchy(SIZES),
]


@pytest.mark.slow
@pytest.mark.parametrize("make", PRIORS)
def test_a_plain_prior_is_its_numpyro_twin(make):
    x = np.array([0.2, 1.7, 9.0])
    with jax.enable_x64(True):
        twin = make()
        prior = plain(twin)
        assert isinstance(prior, Plain) and type(as_numpyro(prior)) is type(twin)
        assert (shape_of(prior), describe_prior(prior)) == (twin.shape(), describe_prior(twin))
        slope = jax.grad(lambda x: twin.log_prob(x).sum())(x)
        np.testing.assert_allclose(prior.log_prob(x), twin.log_prob(x), rtol=1e-12)
        np.testing.assert_allclose(prior.slope(x), slope, rtol=1e-12)
        traced = jax.jit(lambda prior, x: prior.log_prob(x))(prior, x)
        np.testing.assert_allclose(traced, twin.log_prob(x), rtol=1e-12)


def test_a_relative_of_a_plain_prior_stays_as_it_is():
    class Normal(dist.Normal):
        pass

    for prior in (dist.Chi2(3.0), dist.LogNormal(), Normal(), None, 2.0):
        assert plain(prior) is prior
