import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, timedelta, timezone

import arviz as az
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import latentia as lt
from latentia.results import labels, loading, storage
from latentia.results.result import Result
from tests.results.kinds import FOLDER, GAPPY, KINDS, ROWS, answers, build, verdicts

FIXTURES = sorted(FOLDER.glob("format*/*.nc"))
CURRENT = max(path.parent for path in FIXTURES)


@pytest.mark.slow(
    but=[
        "factor_given",
        "mixture_svi",
        "invariance",
        "ordinal_mcmc",
        "series_volatile",
        "series_mcmc",
        "average",
        "row_means",
    ]
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_result_answers_to_the_last_bit(kind, tmp_path):
    result = build(kind)
    result.save(tmp_path / "fit.nc", rows=True)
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


@pytest.mark.slow(
    but=[
        "format1-adequacy",
        "format1-gaussian_ml",
        "format1-kernel_pca_cholesky",
        "format2-grouped_ml",
        "format2-row_means",
        "format2-scale_scores",
        "format3-mixture_full_mcmc",
        "format3-mixture_with_a_collapse",
        "format3-mixture_with_a_note",
        "format3-polychoric",
    ]
)
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_every_release_still_give_their_answers(path):
    found = answers(lt.load(path))
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        # Another processor or BLAS rounds differently.
        assert_allclose(found[name], expected, rtol=1e-11, atol=1e-12, err_msg=name)
    assert verdicts(lt.load(path)) == json.loads(path.with_suffix(".verdicts.json").read_text())


@pytest.mark.slow
def test_every_class_of_result_has_a_fixture():
    kept = {type(lt.load(path)) for path in FIXTURES}
    savable = {cls for cls in map(loading.class_of, loading.CLASSES) if issubclass(cls, Result)}
    assert kept == savable


def test_what_is_saved_under_a_tag_is_loaded_by_it():
    opened = {tag: loading.class_of(tag) for tag in loading.CLASSES}
    assert {tag: cls for cls, tag in storage.TAGS.items()} == opened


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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_awkward_labels_and_dates_come_back(tmp_path):
    names = ["a/b", "<b>é</b>", 3, "", "chain", "x.y"]
    days = pd.date_range("2020-01-01", periods=len(ROWS), tz="Europe/Paris", name="day")
    rows = ROWS.set_axis(names, axis=1).set_axis(days)
    lt.FactorAnalysis(2).fit_mcmc(rows, num_samples=30, thin=1).save(
        tmp_path / "é fit.nc", rows=True
    )
    loaded = lt.load(tmp_path / "é fit.nc")
    assert list(loaded.loadings.index) == names and loaded.loo().elpd_i.index.equals(days)


ZONES = {
    "dateutil_utc": tz.tzutc(),
    "dateutil_berlin": "dateutil/Europe/Berlin",
    "dateutil_offset": tz.tzoffset("IST", 19800),
    "named_offset": timezone(timedelta(hours=-7), "PDT"),
    "offset_named_like_a_zone": timezone(timedelta(hours=1), "CET"),
    "offset": timezone(timedelta(hours=3)),
    "utc": "UTC",
}


def dated(zone):
    return pd.date_range("2020-03-01", periods=len(ROWS), freq="3D", tz=ZONES[zone], unit="s")


@pytest.mark.slow(but=["dateutil_utc", "named_offset"])
@pytest.mark.parametrize("zone", ZONES)
def test_rows_dated_in_any_zone_come_back(zone, tmp_path):
    lt.SphericalMixture(1).fit_projection(ROWS.set_axis(dated(zone))).save(
        tmp_path / "fit.nc", rows=True
    )
    index = lt.load(tmp_path / "fit.nc").labels.index
    assert list(index.strftime("%c %z %Z")) == list(dated(zone).strftime("%c %z %Z"))
    assert index.equals(dated(zone))


@pytest.mark.parametrize("zone", ["dateutil_berlin", "named_offset"])
def test_rows_that_the_release_dated_in_such_a_zone_come_back(zone):
    index = lt.load(FOLDER / "labels1" / f"{zone}.nc").labels.index
    assert list(index) == list(dated(zone))
    # Of a named offset it kept only the name.
    assert index.equals(dated(zone).tz_convert("UTC") if zone == "named_offset" else dated(zone))


@pytest.mark.parametrize("text", ["tzfile('/etc/localtime')", "tzoffset(", "tzoffset(x)", "Mars"])
def test_a_zone_that_cannot_be_made_again_is_utc(text):
    assert labels.zone_from(text) is UTC


LABELS = {
    "wavelengths": pd.Index(np.linspace(400, 402.5, 6), name="nm"),
    "dates": pd.date_range("2024-01-01", periods=6),
    "tuples": pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]], names=["scale", "item"]),
    "zoned": pd.date_range("2024-01-01", periods=6, tz="dateutil/Asia/Tokyo"),
    "days": pd.Index([date(2024, 1, day) for day in range(1, 7)]),
    "months": pd.period_range("2024-01", periods=6, freq="M"),
    "lags": pd.to_timedelta(range(6), unit="h"),
    "bins": pd.interval_range(0.0, 3.0, 6),
    "mixed": pd.Index(["a", 1, 2.5, ("b", 2), ("c",), pd.Timestamp("2024-01-01")]),
}


@pytest.mark.slow(but=["days", "months", "lags", "bins", "mixed"])
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize("kind", LABELS)
def test_column_labels_stay_what_they_are(kind, tmp_path):
    gappy, whole = (rows.set_axis(LABELS[kind], axis=1) for rows in (GAPPY, ROWS))
    for fit in lt.PPCA(1).fit_ml(gappy), lt.FullGaussian().fit_mcmc(whole, num_samples=8, thin=1):
        fit.save(tmp_path / "fit.nc")
        for each in fit, lt.load(tmp_path / "fit.nc"):
            assert each.mean.index.equals(gappy.columns)
            assert each.mean.index.names == gappy.columns.names
            filled = each.impute(gappy.iloc[:, ::-1])
            assert filled.notna().all(axis=None) and gappy.fillna(filled).equals(filled)


@pytest.mark.parametrize("kind", ["wavelengths", "dates", "tuples"])
def test_a_fit_that_the_release_saved_with_such_labels_as_text_still_matches(kind):
    fit, rows = lt.load(FOLDER / "labels1" / f"{kind}.nc"), ROWS.set_axis(LABELS[kind], axis=1)
    assert_array_equal(fit.transform(rows.iloc[:, ::-1]), fit.transform(ROWS.to_numpy()))


def test_a_finding_that_names_a_dated_row_is_saved(tmp_path):
    rows = ROWS.set_axis(dated("utc"))
    rows.iloc[7] = 90
    with pytest.warns(lt.LatentiaWarning):
        fit = lt.PPCA(1).fit_ml(rows)
    fit.save(tmp_path / "fit.nc", rows=True)
    assert [x.subjects for x in lt.load(tmp_path / "fit.nc").findings] == [(rows.index[7],)]

    fit.save(tmp_path / "fit.nc", rows=False)
    assert [x.code for x in lt.load(tmp_path / "fit.nc").findings] == ["dominant_rows"]
    assert b"2020-03" not in (tmp_path / "fit.nc").read_bytes()


def holds_any(path, values):
    content = path.read_bytes()
    return any(np.float64(value).tobytes() in content for value in values)


@pytest.mark.slow(
    but=[
        "average",
        "factor_ml_cut_short",
        "kernel_pca",
        "mixture_svi",
        "row_means",
        "spectral",
        "student_mcmc",
    ]
)
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize(
    "path", sorted({*CURRENT.glob("*.nc")} - {CURRENT / "factor_ml.nc"}), ids=lambda path: path.stem
)
def test_a_fit_saved_without_rows_answers_alike_or_says_why_not(path, tmp_path):
    fit, shared = lt.load(path), tmp_path / "fit.nc"
    if path.stem.startswith(("kernel_pca", "spectral")):
        with pytest.raises(ValueError, match="by the training rows"):
            fit.save(shared, rows=False)
        return
    fit.save(shared, rows=False)
    loaded = lt.load(shared)
    if path.stem == "row_means":  # which answers for its own rows alone
        with pytest.raises(lt.DataError, match="rows=False"):
            loaded.transform(ROWS)
        assert loaded.summary().equals(fit.summary())
    else:
        assert answers(loaded) == answers(fit)
    assert [x.code for x in loaded.findings] == [x.code for x in fit.findings]
    if not any(x.code.endswith("_rows") for x in fit.findings):
        assert verdicts(loaded) == verdicts(fit)
    assert repr(loaded).splitlines()[0] == repr(fit).splitlines()[0]
    if "given" not in path.stem and "collapse" not in path.stem:  # whose means are rows
        assert not holds_any(shared, [x for x in ROWS["x4"] if x % 1])
    for name in "labels", "fit_indices", "loo", "predictive_check":
        if hasattr(type(fit), name) and "given" not in path.stem:
            try:
                found = getattr(loaded, name)
                found, expected = found() if callable(found) else found, getattr(fit, name)
                # Without a row as their origin, the moments' means are rounded once more.
                assert found.index.equals(expected.index)
                assert_allclose(found, expected, rtol=1e-12, atol=1e-11)
            except lt.DataError as error:
                reasons = ("rows=False", "indices are not defined", "against its saturated model")
                assert any(reason in str(error) for reason in (*reasons, "not for a time series"))


@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
def test_the_moments_of_a_wide_table_are_not_shared(tmp_path):
    rows = np.random.default_rng(0).normal(size=(8, 500))
    fit, path = lt.PPCA(1).fit_ml(lt.Moments.from_data(rows)), tmp_path / "fit.nc"
    for keep in True, False:
        fit.save(path, rows=keep)
        with xr.open_datatree(path) as tree:
            arrays = tree["latentia"].to_dataset().drop_vars("manifest").values()
            assert any(x.size >= 7 * 500 for x in arrays) == keep


@pytest.mark.slow
def test_a_full_disk_is_an_error_and_leaves_the_old_file_whole(tmp_path):
    pytest.importorskip("resource")
    shutil.copy(CURRENT / "pca.nc", path := tmp_path / "fit.nc")
    program = f"""
import gc, resource, latentia as lt
fit = lt.load({str(CURRENT / "factor_mcmc.nc")!r})
for limit in (100, 5_000, 20_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    try:
        fit.save({str(path)!r})
    except OSError:
        print("refused", gc.collect() >= 0)
"""
    done = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, check=True)
    assert done.stdout.count(b"refused") == 3 and list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == (CURRENT / "pca.nc").read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_a_private_file_in_the_home_folder_stays_private(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "fit.nc").touch(0o600)
    lt.load(CURRENT / "pca.nc").save("~/fit.nc")
    assert lt.load("~/fit.nc").n_components == 2
    assert (tmp_path / "fit.nc").stat().st_mode & 0o777 == 0o600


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


@pytest.mark.slow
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
