"""A fit saved after --scale takes rows, and gives them, in the file's own units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
MODEL = "--model f=~a+b+c;g=~d+e+h"


@pytest.fixture
def rows(tmp_path, X):
    frame = pd.DataFrame(X * [2, 30, 0.1, 5, 400, 1] + [9, -70, 3, 0, 2e3, 50], columns=[*"abcdeh"])
    frame.to_csv(tmp_path / "x.csv", index=False)
    frame.assign(site=["n", "s"] * 100).to_csv(tmp_path / "sites.csv", index=False)
    return frame


@pytest.mark.slow(but=["cluster x.csv --clusters 2 --method spectral --save-rows-predict"])
@pytest.mark.parametrize(
    ("command", "method"),
    [
        ("factor x.csv --factors 2", "transform"),
        ("factor x.csv --factors 2 --ppca --stream", "transform"),
        (f"factor x.csv {MODEL}", "transform"),
        ("pca x.csv", "transform"),
        ("kernel-pca x.csv --save-rows", "transform"),
        ("cluster x.csv --clusters 2 --covariance spherical", "predict"),
        ("cluster x.csv --clusters 2 --method projection", "predict"),
        ("cluster x.csv --clusters 2 --method spectral --save-rows", "predict"),
    ],
)
def test_the_files_rows_get_the_scores_written(run, rows, command, method):
    assert run(command, "--scale --save f.nc --scores s.csv").status == 0
    written, predict = pd.read_csv("s.csv", index_col=0), getattr(lt.load("f.nc"), method)
    for given in (rows.iloc[:, ::-1], rows.to_numpy(), [rows[:90], rows[90:]]):
        expected = written["cluster"] if method == "predict" else written
        assert_allclose(predict(given), expected, atol=1e-7)


@pytest.mark.slow(but=["cluster x.csv --clusters 1 --covariance full-model1"])
@pytest.mark.parametrize(
    ("command", "model"),
    [
        ("factor x.csv --factors 2", lt.FactorAnalysis(2)),
        ("cluster x.csv --clusters 1 --covariance full", lt.GaussianMixture(1)),
    ],
)
def test_a_model_free_of_units_predicts_as_if_never_scaled(run, rows, command, model):
    run(command, "--scale --save f.nc")
    loaded, plain = lt.load("f.nc"), model.fit_ml(rows)
    gappy = rows[:20].mask(np.eye(20, 6, dtype=bool))
    for method in ("score_samples", "impute", "impute_sd"):
        assert_allclose(getattr(loaded, method)(gappy), getattr(plain, method)(gappy), rtol=1e-4)
    for drawn in (loaded.sample(400), *loaded.impute_draws(rows * np.nan, 1)):
        assert all(stats.ks_2samp(drawn[name], rows[name]).pvalue > 1e-3 for name in rows)
    elpd = lt.compare({"loaded": loaded}, test=rows)["elpd"].item()
    assert elpd == pytest.approx(plain.log_likelihood)


@pytest.mark.slow
def test_groups_and_rows_given_back(run, rows):
    sites = rows.assign(site=["n", "s"] * 100)
    run(f"factor sites.csv {MODEL} --group site --scale --save f.nc --scores s.csv")
    written = pd.read_csv("s.csv")[["f", "g"]]
    fit = lt.load("f.nc", rows=sites)
    assert_allclose(fit.transform(sites), written, atol=1e-7)
    assert_allclose(fit.groups["s"].transform(rows[1::2]), written[1::2], atol=1e-7)
    assert_allclose(fit.impute(sites)[list(rows)], rows)
    run(f"invariance sites.csv {MODEL} --group site --scale --save i.nc")
    assert_allclose(lt.load("i.nc").fits["configural"].transform(sites), written, atol=1e-3)


def test_pre_images_are_in_the_files_units(run, rows):
    run("kernel-pca x.csv --kernel linear --components 6 --scale --save f.nc --save-rows")
    fit = lt.load("f.nc")
    assert_allclose(fit.inverse_transform(fit.scores), rows, rtol=1e-4)


@pytest.mark.slow
def test_the_report_is_drawn_from_the_scaled_rows(run, rows):
    command = "cluster x.csv --clusters 2 --covariance spherical --scale"
    assert run(command, "--save f.nc --save-rows --report r.html").status == 0
    fit = lt.load("f.nc")
    held, given = (lt.plots.clusters(fit, data).collections[0] for data in (None, rows))
    assert_allclose(held.get_offsets(), given.get_offsets())
