import json
import shutil
from dataclasses import replace

import arviz as az
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import latentia as lt
from latentia.results import loading, storage
from latentia.results.result import Result
from tests.results.kinds import FOLDER, KINDS, ROWS, answers, build, verdicts

FIXTURES = sorted(FOLDER.glob("format*/*.nc"))
CURRENT = max(path.parent for path in FIXTURES)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_result_answers_to_the_last_bit(kind, tmp_path):
    result = build(kind)
    result.save(tmp_path / "fit.nc")
    loaded = lt.load(tmp_path / "fit.nc")
    assert type(loaded) is type(result) and repr(loaded) == repr(result)
    assert loaded.findings == result.findings
    if (old := FOLDER / "format1" / f"{kind}.nc").exists():
        # An old sentence loads as the finding that says it today.
        today = {found.text: replace(found, subjects=()) for found in result.findings}
        for then in lt.load(old).findings:
            assert then.code != "remark" and today.get(then.text, then) == then
    found = answers(loaded)
    for name, expected in answers(result).items():
        assert_array_equal(found[name], expected, err_msg=name)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_every_release_still_give_their_answers(path):
    found = answers(lt.load(path))
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        # Another processor or BLAS rounds differently.
        assert_allclose(found[name], expected, rtol=1e-11, atol=1e-12, err_msg=name)
    assert verdicts(lt.load(path)) == json.loads(path.with_suffix(".verdicts.json").read_text())


def test_every_class_of_result_has_a_fixture():
    kept = {type(lt.load(path)) for path in FIXTURES}
    savable = {cls for cls in loading.CLASSES.values() if issubclass(cls, Result)}
    assert kept == savable


def test_what_is_saved_under_a_tag_is_loaded_by_it():
    assert {tag: cls for cls, tag in storage.TAGS.items()} == loading.CLASSES


def test_a_rotation_renews_the_mixing_findings_of_an_old_posterior():
    old = lt.load(FOLDER / "format1" / "factor_mcmc.nc")
    with pytest.warns(lt.LatentiaWarning):
        rotated = old.rotate("none")
    assert not set(old.warnings) & set(rotated.warnings)
    assert [found.code for found in rotated.findings] == ["high_rhat", "low_ess"]


def test_xarray_and_arviz_open_a_saved_posterior():
    path = CURRENT / "factor_mcmc.nc"
    with xr.open_datatree(path) as tree:
        assert tree.attrs["latentia_format"] == int(CURRENT.name.removeprefix("format"))
        assert_array_equal(tree["observed_data/x"], ROWS)
    summary = az.summary(az.from_netcdf(str(path)), kind="stats", round_to="none")
    expected = lt.load(path).loadings.loc["x1", "F1"]
    assert summary.loc["loadings[x1, F1]", "mean"] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_awkward_labels_and_dates_come_back(tmp_path):
    names = ["a/b", "<b>é</b>", 3, "", "chain", "x.y"]
    days = pd.date_range("2020-01-01", periods=len(ROWS), tz="Europe/Paris", name="day")
    rows = ROWS.set_axis(names, axis=1).set_axis(days)
    lt.FactorAnalysis(2).fit_mcmc(rows, num_samples=30, thin=1).save(tmp_path / "é fit.nc")
    loaded = lt.load(tmp_path / "é fit.nc")
    assert list(loaded.loadings.index) == names and loaded.loo().elpd_i.index.equals(days)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    shutil.copy(CURRENT / "pca.nc", path)

    def run_out_of_space(tree, target, **options):
        target.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", run_out_of_space)
    with pytest.raises(OSError, match="No space"):
        build("adequacy").save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == (CURRENT / "pca.nc").read_bytes()


def test_a_newer_or_foreign_file_is_refused(tmp_path):
    path = tmp_path / "fit.nc"
    shutil.copy(CURRENT / "pca.nc", path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["latentia_format"] = storage.FORMAT_VERSION + 1
    with pytest.raises(lt.DataError, match="newer latentia"):
        lt.load(path)
    xr.Dataset({"x": ("row", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(lt.DataError, match="not one that latentia saved"):
        lt.load(path)
    with pytest.raises(FileNotFoundError, match="no file"):
        lt.load(tmp_path / "absent.nc")


@given(st.floats(0, 0.99))
def test_a_file_cut_short_is_refused(tmp_path_factory, share):
    whole, path = (CURRENT / "pca.nc").read_bytes(), tmp_path_factory.mktemp("cut") / "fit.nc"
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(lt.DataError, match="damaged"):
        lt.load(path)


@pytest.mark.parametrize("part", ["an estimate", "the manifest"])
def test_one_changed_bit_is_noticed(part, tmp_path):
    content = bytearray((CURRENT / "ppca_ml.nc").read_bytes())
    loading = lt.load(CURRENT / "ppca_ml.nc").loadings.iloc[0, 0]
    content[content.index(np.float64(loading).tobytes() if part == "an estimate" else b"true")] ^= 1
    (tmp_path / "fit.nc").write_bytes(content)
    with pytest.raises(lt.DataError, match="fails its checksum"):
        lt.load(tmp_path / "fit.nc")
