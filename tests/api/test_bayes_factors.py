"""`compare(by="evidence")` and `select(goal="evidence")`."""

import json

import numpy as np
import pandas as pd
import pytest

import latentia as lt
from latentia.api.bayes_factors import Weighed, ranked
from latentia.cli import main
from latentia.results.evidence import Evidence

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

_RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(_RNG.normal(size=(90, 1)) + _RNG.normal(size=(90, 4)), columns=list("abcd"))


@pytest.fixture(scope="module")
def fits():
    models = {"none": lt.DiagonalGaussian(), "one": lt.FactorAnalysis(1), "full": lt.FullGaussian()}
    return {name: model.fit_mcmc(ROWS) for name, model in models.items()}


@pytest.fixture(scope="module")
def table(fits):
    return lt.compare(fits, by="evidence")


def test_it_gives_bayes_factors_and_probabilities_at_each_scale(fits, table):
    assert table.index[0] == "one" and table.attrs["criterion"] == "evidence"
    for ending, scale in {"": 1, "_halved": 0.5, "_doubled": 2}.items():
        logs = np.array([fits[x].evidence(prior_scale=scale).log_evidence for x in table.index])
        odds = np.exp(logs - logs[0])
        assert table[f"log_bayes_factor{ending}"].to_numpy() == pytest.approx(logs - logs[0])
        assert table[f"probability{ending}"].to_numpy() == pytest.approx(odds / odds.sum())
    assert table.loc["full", "error"] == 0 < table.loc["one", "error"]
    assert lt.plots.comparison(table).get_xlabel() == "Log evidence below the best"


def test_a_difference_within_its_error_is_too_close_to_call(fits):
    again = lt.FactorAnalysis(1).fit_mcmc(ROWS, seed=1)
    with pytest.warns(lt.LatentiaWarning, match="too close to call"):
        table = lt.compare({**fits, "again": again}, by="evidence")
    assert ["too close" in text for text in table["warning"]] == [False, True, False, False]


def model(own, halved, doubled):
    rescaled = {"halved": Evidence(halved, 0.1, ""), "doubled": Evidence(doubled, 0.1, "")}
    return Weighed(Evidence(own, 0.1, ""), rescaled, [])


def test_a_winner_that_changes_with_the_priors_is_said():
    table, (found,) = ranked({1: model(-10, -10, -10), 2: model(-11, -8, -9.9)})
    assert (found.code, found.subjects) == ("prior_decides", (1, 2)) and "halved" in found.text
    assert table.loc[2, "log_bayes_factor_halved"] == 2


def test_a_scale_with_no_evidence_leaves_the_others():
    table, findings = ranked({1: model(-10, -10, -10), 2: model(-12, np.nan, -12)})
    assert table["probability_halved"].isna().all() and not findings
    assert table["probability"].sum() == pytest.approx(1)


def test_what_cannot_be_compared_is_refused(fits):
    others = {
        "different data": lt.FullGaussian().fit_mcmc(ROWS[1:]),
        "'other' is none": lt.FullGaussian().fit_ml(ROWS),
        "'other': No evidence .* failed diagnose": lt.FullGaussian().fit_mcmc(ROWS, num_samples=9),
    }
    for message, other in others.items():
        with pytest.raises((ValueError, lt.FitError), match=message):
            lt.compare({**fits, "other": other}, by="evidence")
    given = lt.FactorAnalysis(0, predictors=["d"]).fit_mcmc(ROWS, num_samples=9)
    with pytest.raises(lt.DataError, match="different data"):
        lt.compare({**fits, "other outcomes": given}, by="evidence")
    with pytest.raises(ValueError, match="Leave test= out"):
        lt.compare(fits, by="evidence", test=ROWS)
    with pytest.raises(ValueError, match="by must be"):
        lt.compare(fits, by="bayes")
    with pytest.raises(ValueError, match="Give one of them"):
        lt.select(lt.FactorAnalysis, ROWS, goal="evidence", loo=True)


def test_select_gives_each_count_its_probability(table):
    found = lt.select(lt.FactorAnalysis, ROWS, goal="evidence", priors=lt.FactorPriors())
    assert (found.best, found.rule) == (1, "evidence")
    expected = table.loc[["none", "one"], "log_evidence"].to_numpy()
    assert found.table["log_evidence"].to_numpy() == pytest.approx(expected)
    assert found.table.filter(like="probability").sum().to_numpy() == pytest.approx([1, 1, 1])
    assert "probability_doubled" in repr(found)
    bars = lt.plots.comparison(found).patches
    assert [bar.get_height() for bar in bars] == found.table["probability"].tolist()


@pytest.mark.long
def test_unless_priors_are_given_a_surplus_factor_has_a_cost(X):
    found = lt.select(lt.FactorAnalysis, X, [2, 3], goal="evidence")
    assert found.best == 2 and found.table.loc[2, "probability"] > 0.9
    assert "under Normal(0, 1) priors" in repr(found)


@pytest.mark.long
def test_select_counts_clusters_too(B):
    found = lt.select(lt.SphericalMixture, B, [1, 2], goal="evidence")
    own = lt.SphericalMixture(2).fit_mcmc(B).evidence()
    assert found.best == 2 and found.table["probability"].sum() == pytest.approx(1)
    assert found.table.loc[2, "log_evidence"] == pytest.approx(own.log_evidence, abs=0.3)


def test_a_doubt_about_any_evidence_is_a_finding():
    doubtful = Evidence(-11.0, 0.1, "", [lt.Finding("rough", "sampling", "failure", (), "No.")])
    table, (found,) = ranked(
        {1: model(-9, -9, -9), 2: model(-11, -11, -11)._replace(evidence=doubtful)}
    )
    assert (found.code, found.subjects, table.loc[2, "warning"]) == ("rough", (2,), "No.")


def test_the_command_line_chooses_by_evidence_in_the_units_of_its_fit(table, tmp_path, capsys):
    ROWS.to_csv(path := tmp_path / "rows.csv", index=False)
    saved = tmp_path / "fit.nc"
    options = ["--goal", "evidence", "--method", "mcmc", "--scale", "--json"]
    main(["factor", str(path), *options, "--save", str(saved), "--save-rows"])
    selection = json.loads(capsys.readouterr().out)["selection"]
    assert selection["rule"] == "evidence" and selection["table"][1]["probability"] > 0.99
    # A fit to scaled columns gives the evidence of the table as it was.
    expected = table.loc["one", "log_evidence"]
    assert lt.load(saved).evidence().log_evidence == pytest.approx(expected, abs=0.1)
