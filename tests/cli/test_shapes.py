"""Cluster shapes on the command line."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from tests.dense.mixture import shaped_rows


@pytest.fixture(autouse=True)
def rows(tmp_path):
    frame = pd.DataFrame(shaped_rows(200)[0], columns=list("abcde"))
    frame.to_csv(tmp_path / "x.csv", index=False)
    return frame


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--covariance FULL --shared --stream", {"shared": True}),
        ("--covariance factor --factors 1", {"covariance": "factor", "n_factors": 1}),
        ("--covariance spherical --tails student", {"covariance": "spherical", "tails": "student"}),
    ],
)
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_fits_are_those_of_python(run, rows, flags, options):
    found = run(f"cluster x.csv --clusters 2 {flags} --json").json
    fit = lt.GaussianMixture(2, **options).fit_ml(rows)
    assert (
        found["bic"] == pytest.approx(fit.bic) and found["covariance_type"] == fit.covariance_type
    )
    assert_allclose(found["variances"], fit.variances, rtol=1e-4)


@pytest.mark.slow
def test_auto_chooses_the_shape_for_the_posterior(run):
    found = run("cluster x.csv --clusters 2 --method mcmc --samples 500 --json").json
    assert (found["covariance_type"], found["sampler"], found["warnings"]) == ("full", "gibbs", [])
    assert len(found["covariances"]) == 2


@pytest.mark.slow
def test_long_clusters_are_not_tiled_with_spheres(run):
    groups = np.arange(150) % 2
    rows = np.random.default_rng(0).normal(size=(150, 2)) * [8, 0.4] + np.outer(groups, [0, 4])
    pd.DataFrame(rows @ [[1, 1], [-1, 1]], columns=["u", "v"]).to_csv("long.csv", index=False)
    found = run("cluster long.csv --clusters 1:3 --json --scores s.csv").json
    assert (found["selection"]["best"], found["covariance_type"]) == (2, "full")
    assert abs(np.corrcoef(pd.read_csv("s.csv").cluster, groups)[0, 1]) == pytest.approx(1)


@pytest.mark.slow
def test_a_limit_on_iterations_holds_for_the_chosen_shape(run, monkeypatch):
    fit_ml, limits = lt.GaussianMixture.fit_ml, []

    def record(model, data, **options):
        limits.append((model.covariance, options.get("max_iter")))
        return fit_ml(model, data, **options)

    monkeypatch.setattr(lt.GaussianMixture, "fit_ml", record)
    assert run("cluster x.csv --clusters 2 --max-iter 7").status == 0 and limits[-1] == ("full", 7)


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--covariance factor", "go together"),
        ("--shared-variance", "not an option"),
        ("--covariance full --method projection", "does not apply"),
    ],
)
def test_refusals(run, flags, text):
    run(f"cluster x.csv --clusters 2 {flags}").assert_refused(text, 2)
