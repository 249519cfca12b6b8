import re

import numpy as np
import pytest

import latentia as lt
from benchmarks.workloads import mixture_data
from tests.dense import mixture as dense

TWO = lt.SphericalMixture(2)
NOISE = np.random.default_rng(0).normal(size=(600, 3))
CENTRES = 20.0 * np.repeat([0, 1], 300)[:, None]
SHAPES = {
    "sphericity: column variances": (NOISE * [1, 1, 1.6], "column 2 has 1.[5-8]. times"),
    "sphericity: correlations": (
        NOISE @ np.linalg.cholesky([[1, 0, 0.6], [0, 1, 0], [0.6, 0, 1]]).T,
        "columns 0, 2 correlate at 0.[56]",
    ),
    "tails": (NOISE * np.tile([0.5, 1.5], 300)[:, None], "heavy tails"),
}


@pytest.mark.slow
@pytest.mark.parametrize("statistic", SHAPES)
def test_each_kind_of_misfit_is_caught_and_named(statistic):
    residuals, words = SHAPES[statistic]
    posterior = TWO.fit_mcmc(CENTRES + residuals)
    assert posterior.predictive_check(50).loc[statistic, "p_value"] < 0.02
    for notes in (posterior.diagnose().notes, TWO.fit_ml(CENTRES + residuals).notes):
        assert len(notes) == 1
        assert re.search(words, notes[0])


@pytest.mark.slow
def test_true_spheres_pass_the_predictive_check_with_gaps():
    posterior = TWO.fit_mcmc(dense.with_gaps(CENTRES / 8 + NOISE, 0.2))
    assert posterior.predictive_check(100)["p_value"].min() > 0.02


@pytest.mark.slow(but=["shape0"])
@pytest.mark.parametrize(
    "shape", [(40, 2, 2, 3), (60, 300, 2, 1), (900, 8, 3, 0.7), (300, 1, 2, 4)]
)
def test_true_spheres_raise_no_alarm(shape):
    for seed in range(3):
        fit = lt.SphericalMixture(shape[2]).fit_ml(mixture_data(*shape, seed=seed).rows)
        assert fit.notes == []
