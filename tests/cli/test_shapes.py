"""Cluster shapes on the command line."""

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


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--covariance FULL --shared --stream", {"shared": True}),
        ("--covariance factor --factors 1", {"covariance": "factor", "n_factors": 1}),
        ("--tails student", {"covariance": "spherical", "tails": "student"}),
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


def test_auto_chooses_the_shape_for_the_posterior(run):
    found = run(
        "cluster x.csv --clusters 2 --covariance auto --method mcmc --samples 500 --json"
    ).json
    assert (found["covariance_type"], found["sampler"], found["warnings"]) == ("full", "gibbs", [])
    assert len(found["covariances"]) == 2


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--covariance factor", "go together"),
        ("--covariance full --method projection", "does not apply"),
    ],
)
def test_refusals(run, flags, text):
    run(f"cluster x.csv --clusters 2 {flags}").assert_refused(text, 2)
