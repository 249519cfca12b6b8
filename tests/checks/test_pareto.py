import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from latentia.checks.pareto import left_out


@pytest.mark.parametrize("count", [100, 226, 4_000])
def test_the_values_are_arviz_s(count):
    spreads = np.geomspace(1e-3, 3, 12)[:, None]
    logs = -500 - spreads * np.random.default_rng(0).standard_t(5, (12, count)) ** 2
    weights, shapes = array_stats.psislw(logs.copy(), axis=-1)
    expected = [logsumexp(weights + logs, axis=1), logsumexp(logs, axis=1) - np.log(count), shapes]
    assert_allclose(left_out(logs), np.transpose(expected), rtol=1e-7)
