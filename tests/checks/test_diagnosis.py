"""The three verdicts stand apart, wherever they are shown."""

import json
from pathlib import Path

import pytest

import latentia as lt
from latentia.cli import main
from tests.cli.conftest import SCORES
from tests.report.test_report import Page

OLD = Path(__file__).parents[1] / "results" / "format1"
QUESTIONS = ("Sampling", "Identification", "Fit")


def passed(text):
    assert all(text.count(f"{question}: ") == 1 for question in QUESTIONS)
    return tuple(f"{question}: passed." in text for question in QUESTIONS)


def assert_verdicts(fit, expected, folder):
    found = fit.diagnose()
    assert (found.sampled, found.identified, found.fits) == expected
    assert (found.ok, bool(found), fit.converged) == (all(expected), all(expected), expected[0])
    for text in (repr(found), repr(fit), fit._repr_html_(), Page(fit, folder).words["verdict"]):
        assert passed(text) == expected


@pytest.mark.slow(but=["posterior_that_passed-expected0"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("posterior_that_passed", (True, True, True)),
        ("posterior_with_a_poor_fit", (True, True, False)),
        ("posterior_with_a_spare_factor", (False, False, True)),
        ("posterior_unidentified", (False, False, True)),
    ],
)
def test_files_of_format_1_give_each_verdict(name, expected, tmp_path):
    assert_verdicts(lt.load(OLD / f"{name}.nc"), expected, tmp_path)


@pytest.mark.slow
def test_a_short_run_of_a_sound_model_fails_only_its_sampling(pair, tmp_path):
    with pytest.warns(lt.LatentiaWarning):
        short = lt.SphericalMixture(2).fit_mcmc(pair, num_samples=10)
    assert_verdicts(short, (False, True, True), tmp_path)


@pytest.mark.slow
def test_a_converged_chain_on_a_poor_model_is_no_failed_run(capsys, tmp_path):
    saved = tmp_path / "fit.nc"
    command = ["factor", SCORES, "--columns=x1:x9", "--factors=1", "--method=mcmc"]
    assert main([*command, f"--save={saved}"]) == 0
    out, err = capsys.readouterr()
    assert passed(out) == (True, True, False)
    assert "FAILED" not in out + err and "fits poorly" in err
    assert_verdicts(lt.load(saved), (True, True, False), tmp_path)

    assert main([*command, "--json"]) == 0
    values = json.loads(capsys.readouterr().out)
    found = [values["diagnosis"][name] for name in ("sampled", "identified", "fits", "ok")]
    assert found == [True, True, False, False] and values["converged"]
    failures = [(f["code"], f["area"]) for f in values["findings"] if f["severity"] == "failure"]
    assert failures == [("poor_fit", "fit")]
