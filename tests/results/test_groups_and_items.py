"""Results hold their groups and items, so each method answers for any of them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from latentia.cli.outputs import to_json
from latentia.results import format2, loading, storage
from latentia.views import view_of
from tests.results.kinds import FOLDER, ROWS

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

ITEMS = ["a", "b", "c", "d"]
LOADINGS, CUTS = np.array([0.8, 0.7, 0.6, 0.7]), np.array([-0.8, 0.0, 0.9])
HALVES = ROWS.assign(half=np.resize(["odd", "even"], len(ROWS)))


def saved(kind, version=2):
    return lt.load(FOLDER / f"format{version}" / f"{kind}.nc")


@pytest.fixture(scope="module")
def answers():
    """In the second site the responses are shifted, and spread more widely."""
    rng, sites = np.random.default_rng(3), []
    for site, shift, spread in ("north", 0.0, 1.0), ("south", 0.7, 1.5):
        common = rng.normal(size=(400, 1)) * LOADINGS
        responses = shift + spread * (common + rng.normal(size=(400, 4)) * (1 - LOADINGS**2) ** 0.5)
        sites.append(pd.DataFrame(np.digitize(responses, CUTS), columns=ITEMS).assign(site=site))
    return pd.concat(sites, ignore_index=True)


@pytest.fixture(scope="module")
def post(answers):
    model = lt.FactorAnalysis(
        factors={"f": ITEMS}, ordinal=True, group="site", equal=["thresholds"]
    )
    return model.fit_mcmc(answers, num_chains=2, num_samples=60, thin=2)


def test_a_later_groups_answers_have_the_probability_that_quadrature_gives(post, answers):
    rows = answers.iloc[[400, 555, 799]]
    south = post.draws.sel(group="south").stack(sample=("chain", "draw")).transpose("sample", ...)
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    centres = south["mean"].values[..., None] + south["loadings"].values * z
    sd = np.sqrt(south["noise_variances"].values)[..., None]
    cuts = south["thresholds"].values.reshape(-1, 4, 3)
    edges = np.pad(cuts, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    assert south["mean"].mean() > 0.4
    densities, scores = [], []
    for row in rows[ITEMS].to_numpy():
        lower, upper = (edges[:, range(4), row + end, None] for end in (0, 1))
        chances = stats.norm.cdf(upper, centres, sd) - stats.norm.cdf(lower, centres, sd)
        joint = chances.prod(axis=1) * weights / weights.sum()
        densities.append(np.log(joint.sum(axis=1).mean()))
        scores.append((joint @ z / joint.sum(axis=1)).mean())
    assert_allclose(post.score_samples(rows), densities, atol=1e-3)
    assert_allclose(post.transform(rows)["f"], scores, atol=1e-3)


def test_new_rows_have_each_groups_shares_of_the_categories(post, answers):
    def shares(rows):
        return pd.crosstab(rows["site"], rows["a"], normalize="index")

    assert_allclose(shares(post.sample(6000)), shares(answers), atol=0.05)


def test_what_is_standardised_is_as_in_the_group_alone(post, answers):
    alone = lt.FactorAnalysis(factors={"f": ITEMS}, ordinal=True).fit_wls(answers.iloc[400:])
    assert post.covariance.loc["south"].to_numpy().diagonal().min() > 1.5
    assert_allclose(post.residual_correlations.loc["south"], alone.residual_correlations, atol=0.04)
    assert_allclose(
        post.item_parameters().loc["south", "difficulties"],
        alone.item_parameters()["difficulties"],
        atol=0.2,
    )
    assert_allclose(
        post.reliability().loc["south", "omega_total"],
        alone.reliability()["omega_total"],
        atol=0.02,
    )
    edges = view_of(post.groups["south"]).curves.edges
    assert_allclose(edges, view_of(alone).curves.edges, atol=0.12)
    assert not {"poor_fit", "large_residual"} & {finding.code for finding in post.findings}
    assert post.predictive_check(20)["p_value"].min() > 0


def test_the_table_has_each_groups_thresholds(post):
    table = post.parameter_table().query("op == '|'")
    north, south = (table[table["group"] == site] for site in ("north", "south"))
    assert_allclose(south["estimate"], north["estimate"])
    assert_allclose(south["estimate"], post.thresholds.loc["south"].to_numpy().ravel())
    assert_allclose(north["standardized"], north["estimate"])
    sd = np.sqrt(post.covariance.loc["south"].to_numpy().diagonal())
    assert_allclose(south["standardized"], south["estimate"] / sd.repeat(3), atol=0.02)


@pytest.mark.slow
def test_items_in_groups_are_saved_reported_and_exported(post, answers, tmp_path):
    post.save(tmp_path / "fit.nc")
    bare = lt.load(tmp_path / "fit.nc")
    assert repr(bare) == repr(post)
    assert bare.residual_correlations.equals(post.residual_correlations)
    assert lt.load(tmp_path / "fit.nc", rows=answers).loo().elpd == pytest.approx(post.loo().elpd)
    assert json.loads(to_json(view_of(post).values()))["categories"]["a"] == [0, 1, 2, 3]
    assert post.to_arviz().posterior["thresholds"].dims == ("chain", "draw", "group", "cut")
    post.report(tmp_path / "fit.html")
    assert "Held equal across groups were: all thresholds." in (tmp_path / "fit.html").read_text()


def test_a_grouped_posterior_answers_as_its_groups_do():
    whole = saved("grouped_mcmc")
    for label, part in whole.groups.items():
        rows = HALVES[HALVES["half"] == label]
        errors = whole.reconstruction_error(HALVES)[HALVES["half"] == label]
        assert_allclose(errors, part.reconstruction_error(rows))
        assert_allclose(whole.portfolio_risk(np.ones(6))[label], part.portfolio_risk(np.ones(6)))
        for name in "loadings", "uniquenesses", "covariance":
            for ours, theirs in zip(whole.interval(name), part.interval(name)):
                assert_allclose(ours.loc[label], theirs)


@pytest.mark.slow
def test_tail_weights_use_each_rows_own_group():
    model = lt.FactorAnalysis(factors={"f": list(ROWS)}, group="half", tails="student", tail_df=5)
    fit = model.fit_ml(HALVES)
    expected = []
    for label, row in zip(HALVES["half"], ROWS.to_numpy()):
        centred = row - fit.mean[label].to_numpy()
        distance = centred @ np.linalg.solve(fit.covariance.loc[label] * 3 / 5, centred)
        expected.append((5 + 6) / (5 + distance))
    assert_allclose(fit.tail_weights(HALVES), expected, rtol=1e-6)


def test_the_prior_is_checked_on_the_models_columns_and_not_on_the_groups():
    grouped, plain = (
        lt.FactorAnalysis(factors={"f": list(ROWS)}, group=group).prior_predictive_check(HALVES, 3)
        for group in ("half", None)
    )
    assert_allclose(grouped["observed"], plain["observed"], atol=1e-12)


def test_standard_errors_of_groups_are_those_of_the_table():
    fit = saved("grouped_ml")
    table = fit.parameter_table().set_index(["group", "lhs", "op", "rhs"])["se"].sort_index()
    errors = fit.standard_errors
    assert errors["loadings"].loc[("even", "x2"), "visual"] == table["even", "visual", "=~", "x2"]
    assert errors["noise_variances"]["even", "x5"] == table["even", "x5", "~~", "x5"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name", "words"),
    [
        ("ordinal_wls", "log_likelihood", "maximises no likelihood"),
        ("ordinal_wls", "bic", "maximises no likelihood"),
        ("factor_ml", "thresholds", "not cut into categories"),
        ("factor_mcmc", "groups", "one group"),
    ],
)
def test_an_attribute_that_does_not_apply_says_why(kind, name, words):
    fit = saved(kind)
    with pytest.raises(ValueError, match=words):
        getattr(fit, name)
    assert not hasattr(fit, name)


def test_an_old_file_with_errors_and_no_rows_keeps_them():
    def without_rows(version, tag, fields):
        if tag != "factor_ml":
            return storage.instance(loading.class_of(tag), fields)
        tag, fields = format2.upgraded(
            tag, fields | dict.fromkeys(["uncertainty", "data", "moments"])
        )
        return storage.instance(loading.class_of(tag), fields)

    bare = storage.read(FOLDER / "format2" / "confirmatory_ml.nc", without_rows)
    for name, errors in saved("confirmatory_ml").standard_errors.items():
        assert_allclose(bare.standard_errors[name], errors)
    assert "(standard errors)" in repr(bare)
