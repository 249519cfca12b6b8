import numpy as np
import pandas as pd
import pytest

import latentia as lt
from evidence.alarms import SHAPES, UNCORRELATED, dated, persistent
from latentia.checks.serial import clear_autocorrelation, serial_findings
from latentia.data.table import as_table
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


def severity(fit):
    findings = fit if isinstance(fit, list) else fit.findings
    found = [own.severity for own in findings if own.code == "serial_dependence"]
    assert len(found) < 2
    return found[0] if found else None


def judged(frame):
    return severity(serial_findings(as_table(frame)))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def series(rng):
    """Four columns of one persistent factor."""
    return dated(persistent(rng, 200, 1, 0.8) + rng.normal(size=(200, 4)))


@pytest.mark.slow
def test_random_walks_fail_and_name_the_model_to_use(rng):
    walks = dated(rng.normal(size=(500, 8)).cumsum(0))
    with pytest.warns(lt.LatentiaWarning, match="DynamicFactorAnalysis, after taking differences"):
        post = lt.FactorAnalysis(4).fit_mcmc(walks, num_samples=50, progress=False)
    assert not post.diagnose().fits
    assert severity(post.rotate("oblimin")) == "failure"


FITS = {
    "factors": lt.FactorAnalysis(1).fit_ml,
    "student": lt.FactorAnalysis(1, tails="student").fit_ml,
    "svi": lambda X: lt.FactorAnalysis(1).fit_svi(X, max_steps=20, num_samples=20),
    "items": lambda X: lt.FactorAnalysis(1, ordinal=True).fit_wls(1 * (X > 0)),
    "full": lt.FullGaussian().fit_ml,
    "full posterior": lambda X: lt.FullGaussian().fit_mcmc(X, num_samples=20),
    "mixture": lambda X: lt.GaussianMixture(1).fit_ml(X),
    "partition": lt.SphericalMixture(1).fit_projection,
    "mixture posterior": lambda X: lt.SphericalMixture(1).fit_mcmc(X, num_samples=20),
}


@pytest.mark.slow(but=["svi"])
@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_every_model_fails_with_times_and_notes_without(series, rng, fit):
    assert severity(fit(series)) == "failure"
    assert severity(fit(series.reset_index(drop=True))) == "note"
    assert severity(fit(dated(rng.permutation(series.to_numpy())))) is None


@pytest.mark.parametrize("n", [200, 5_000])
def test_rows_are_judged_in_order_of_time(rng, n):
    series = dated(persistent(rng, n, 3, 0.6))
    shuffled = series.sample(frac=1, random_state=0)
    assert serial_findings(as_table(shuffled)) == serial_findings(as_table(series))
    for index in (shuffled.index.to_period("D"), shuffled.index.strftime("%Y-%m-%d")):
        assert judged(shuffled.set_axis(index)) == "failure"
    assert judged(series[::-1]) == "failure"
    assert judged(shuffled.reset_index(drop=True)) is None


def test_independent_rows_that_were_sorted_are_cleared_by_their_dates(rng):
    table = dated(rng.normal(size=(300, 3))).sort_values(0)
    assert judged(table) is None and judged(table.reset_index(drop=True)) == "note"


def test_dates_that_many_rows_share_are_no_series(series):
    assert judged(series.set_axis(series.index[:20].repeat(10))) == "note"
    assert judged(pd.concat([series, series[-1:]])) == "failure"


@pytest.mark.parametrize("kind", UNCORRELATED)
def test_uncorrelated_rows_are_not_accused(rng, kind):
    assert not any(judged(dated(UNCORRELATED[kind](rng, *shape))) for shape in 3 * SHAPES)


def test_a_small_autocorrelation_is_not_clear_however_significant(rng):
    assert judged(dated(persistent(rng, 50_000, 5, 0.1))) is None


@pytest.mark.parametrize("size", [-0.5, 0.6])
def test_the_size_is_that_of_pandas_with_gaps_too(rng, size):
    frame = pd.DataFrame(rng.normal(size=(700, 3)), columns=list("abc"))
    frame["b"] = 1e6 + persistent(rng, 700, 1, size)
    table = as_table(frame := frame.mask(rng.random(frame.shape) < 0.2))
    found = clear_autocorrelation(table.values, table.columns)
    assert (found.columns, found.lag) == (["b"], 1)
    assert found.size == pytest.approx(frame["b"].autocorr(), abs=0.04)


def test_what_no_single_column_shows_is_found(rng):
    weak = 0.15 * persistent(rng, 700, 1, 0.9) + rng.normal(size=(700, 40))
    hidden = 6 * rng.normal(size=(700, 1)) + persistent(rng, 700, 6, 0.7)
    for values in (weak, hidden):
        assert "a combination of columns" in serial_findings(as_table(dated(values)))[0].text


def test_a_wild_cell_hides_nothing_and_a_cycle_shows_at_lag_two(rng):
    values = np.sin(np.arange(200)[:, None] * np.pi / 2) + 0.5 * rng.normal(size=(200, 1))
    values[50] = 1e6
    assert "at lag 2" in serial_findings(as_table(dated(values)))[0].text


def test_rows_sorted_by_what_the_model_explains_are_excused(X, B):
    assert severity(lt.SphericalMixture(2).fit_ml(B)) is None
    assert severity(lt.SphericalMixture(2).fit_ml(dated(B))) == "failure"
    later = np.arange(200) >= 100
    frame = dated(X + 3 * later[:, None]).set_axis(list("abcdef"), axis=1).assign(later=1 * later)
    syntax = "g =~ a + b + c; h =~ d + e + f"
    assert severity(lt.FactorAnalysis(syntax=syntax).fit_ml(frame)) == "failure"
    assert severity(lt.FactorAnalysis(syntax=syntax, group="later").fit_ml(frame)) is None
    assert severity(lt.FactorAnalysis(2, predictors=["later"]).fit_ml(frame)) is None


def test_each_group_is_a_series_of_its_own(series, rng):
    calm = dated(rng.permutation(series.to_numpy()))
    panel = pd.concat([calm.assign(site="x"), series.assign(site="y")]).sort_index()
    fit = lt.FactorAnalysis(factors={"f": [0, 1, 2, 3]}, group="site").fit_ml(panel)
    assert severity(fit) == "failure" and "In group y: The rows" in " ".join(fit.warnings)


def test_errors_by_cluster_allow_for_it(series):
    table = series.reset_index(drop=True).assign(spell=np.arange(200) // 10)
    model = lt.FactorAnalysis(factors={"f": [0, 1, 2, 3]})
    assert severity(model.fit_ml(table, cluster="spell")) is None


def test_daily_returns_pass_and_their_prices_fail():
    returns = pd.read_csv(reference.path("data/dow30_returns.csv"), index_col=0)
    assert judged(returns) is None and judged(returns.cumsum()) == "failure"
