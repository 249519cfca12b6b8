import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_array_equal
from scipy import stats

from latentia.inference import hmc
from latentia.inference.chains import Run
from latentia.inference.density import Evaluated, inside_only
from latentia.inference.run_length import run_chains
from latentia.inference.whitening import Start


class Toy:
    """The logarithm of a Gamma(3), a normal cut off at `wall`, and a funnel of depth `neck`."""

    def __init__(self, wall, neck):
        self.wall, self.neck, self.layout = wall, neck, {"point": np.full(4, 0.1)}

    def evaluate(self, points):
        log_skewed, cut, width, inside = points.T
        skewed, narrowing = np.exp(log_skewed), np.exp(-self.neck * width)
        inside = inside * narrowing
        potential = skewed - 3 * log_skewed + (cut**2 + width**2 + inside**2) / 2
        potential += self.neck * width + np.where(cut < self.wall, 0, np.inf)
        slopes = [skewed - 3, cut, width + self.neck * (1 - inside**2), inside * narrowing]
        values = np.array([skewed, cut, width, inside]).T
        return Evaluated(potential, np.array(slopes).T, {"values": values})

    def gradient(self, points):
        return inside_only(self.evaluate(points))


def run(wall=np.inf, neck=0.0, patient=True, draws=2_000, seed=0, width=1):
    run = Run(4, draws, None, None, seed, False)
    sampler = hmc.HamiltonianSampler(
        Toy(wall, neck), Start({}, 1), run, patient=patient, width=width
    )
    return run_chains(sampler, run)


def assert_exact(draws, wall):
    laws = stats.gamma(3), stats.truncnorm(-np.inf, wall), stats.norm(), stats.norm()
    values = draws.parameters["values"]
    standard = (values - [law.mean() for law in laws]) / [law.std() for law in laws]
    for misses in (standard, standard**2 - 1):
        errors = array_stats.mcse(misses, chain_axis=0, draw_axis=1, method="mean")
        assert np.abs(misses.mean(axis=(0, 1)) / errors).max() < 4


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 32])
def test_draws_follow_a_known_law_and_a_wall_is_no_divergence(width):
    draws = run(wall=1.0, width=width)
    assert_exact(draws, 1.0)
    assert draws.parameters["values"][..., 1].max() < 1 and not draws.stats["diverging"].any()


@pytest.mark.long
def test_a_funnel_diverges_far_less_once_the_run_is_made_again_with_smaller_steps():
    # Rounding differs between processors and paths magnify it, so one run's count is chance.
    hasty, patient = (
        [run(neck=0.6, patient=waits, seed=seed) for seed in range(6)] for waits in (False, True)
    )
    many, few = (sum(own.stats["diverging"].sum() for own in runs) for runs in (hasty, patient))
    assert 4 * few < many
    for first, last in zip(hasty, patient):
        assert "250 warm-up" in first.how
        assert "250 warm-up" not in last.how or not first.stats["diverging"].any()
    assert_exact(patient[0], np.inf)


def test_draws_do_not_depend_on_where_calls_end(monkeypatch):
    whole = run(draws=30).parameters["values"]
    monkeypatch.setattr(hmc, "_SECONDS_A_BLOCK", 0)
    assert_array_equal(run(draws=30).parameters["values"], whole)
