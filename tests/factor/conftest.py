import numpy as np
import pytest

import latentia as lt


@pytest.fixture(scope="package")
def hs():
    return lt.load_example("holzinger_swineford")


@pytest.fixture(scope="package")
def gappy(hs):
    return hs.mask(np.random.default_rng(0).random(hs.shape) < 0.1)


@pytest.fixture(scope="package")
def hs_posterior(hs):
    return lt.FactorAnalysis(3).fit_mcmc(hs)
