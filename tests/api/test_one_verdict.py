"""One model gets one verdict and one answer, however it is written and whichever engine fits it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from latentia.api.factor_posteriors import target_of

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
NAMES = list("stuvwxyz")
TWO = "A =~ s + t + u + v; B =~ w + x + y + z"


def codes(fit):
    return {found.code for found in fit.findings}


def one_factor(n=500, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 8)), None, NAMES)


def two_forms():
    rows = one_factor()
    rows.iloc[:250, 4:] = rows.iloc[250:, :4] = np.nan
    return rows


@pytest.mark.slow(
    but=[
        "A =~ s + t + u + v; B =~ w + x + y + z-True-marker",
        "A =~ s + t + u + v; B =~ w + x + y + z; B ~ A-True-marker",
    ]
)
@pytest.mark.parametrize("scale_by", ["marker", "variance"])
@pytest.mark.parametrize(
    ("syntax", "is_open"),
    [
        (TWO, True),  # the factors' covariance
        (f"{TWO}; s ~~ t", True),
        (f"{TWO}; B ~ A", True),
        (f"{TWO}; A ~~ 0*B", False),
        (f"A =~ {' + '.join(NAMES)}; s ~~ t", True),  # the sign of the second form's loadings
        ("A =~ s + a*t + u + v + w + a*x + y + z", False),
    ],
)
def test_forms_that_share_no_column_are_judged_by_the_whole_model(syntax, is_open, scale_by):
    fit = lt.FactorAnalysis(syntax=syntax, scale_by=scale_by).fit_ml(two_forms())
    assert ("unlinked_columns" in codes(fit)) == is_open


@pytest.mark.slow
def test_another_group_can_link_the_forms():
    rows = pd.concat([two_forms().assign(g="forms"), one_factor(seed=1).assign(g="whole")])
    for equal, is_open in [([], True), (["loadings"], False)]:
        fit = lt.FactorAnalysis(factors={"A": NAMES}, group="g", equal=equal).fit_ml(rows)
        said = [found.text for found in fit.findings if found.code == "unlinked_columns"]
        assert [text.startswith("In group forms") for text in said] == [True] * is_open


def test_a_posterior_of_unlinked_forms_is_not_identified():
    post = lt.FactorAnalysis(syntax=f"{TWO}; s ~~ t").fit_mcmc(two_forms(), num_samples=50)
    assert "unlinked_columns" in codes(post) and not post.diagnose().identified


def test_paths_and_patterns_find_the_same_rival_modes():
    """Two uncorrelated blocks of columns, either of which one factor can explain."""
    rng = np.random.default_rng(2)
    half = 0.8 * np.repeat(rng.normal(size=(300, 2)), 4, 1) + 0.6 * rng.normal(size=(300, 8))
    rows = pd.DataFrame(np.vstack([half, np.roll(half, 4, axis=1)]), columns=NAMES)
    syntax = f"A =~ {' + '.join(NAMES)}"
    pattern, paths = (
        target_of(lt.FactorAnalysis(syntax=text, scale_by="variance")._stated.problem(rows))
        for text in (syntax, f"{syntax}; s ~~ 0*z")
    )
    for modes in (pattern.modes, paths.modes):
        assert len(modes.comparable) == 2
        assert_allclose(modes.log_masses[0], modes.log_masses[1], atol=0.1)
        stuck = np.array([mode.loadings for mode in modes.comparable])[:, None]
        assert len(modes.neglected(stuck, 2)) == 2
        assert not modes.neglected(np.tile(stuck.swapaxes(0, 1), (2, 1, 1, 1)), 2)


@pytest.mark.slow(but=["normal-variance"])
@pytest.mark.parametrize("scale_by", ["marker", "variance"])
@pytest.mark.parametrize("tails", ["normal", "student"])
def test_em_scoring_and_a_stream_give_one_table(scale_by, tails):
    rng = np.random.default_rng(3)
    rows = one_factor() * np.geomspace(0.1, 100, 8) + 5
    rows.iloc[:, 4:] += 0.6 * rng.normal(size=(500, 1)) * np.geomspace(0.1, 100, 8)[4:]
    rows = (rows - 5) / np.sqrt(rng.gamma(3, 1 / 3, (500, 1)))
    rows = rows.mask(rng.random(rows.shape) < 0.05)
    model = lt.FactorAnalysis(syntax=TWO, scale_by=scale_by, tails=tails)
    expected = model.fit_ml(rows).parameter_table().query("op != '~1'")
    for fit in (model.fit_ml(rows, method="em"), model.fit_ml([rows[:200], rows[200:]])):
        table = fit.parameter_table().query("op != '~1'")
        assert_allclose(table[["estimate", "se"]], expected[["estimate", "se"]], rtol=5e-3)


@pytest.mark.parametrize("method", ["auto", "em"])
def test_a_variance_on_its_boundary_has_no_error_anywhere(method):
    correlations = np.array([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]])
    model = lt.FactorAnalysis(factors={"f": [0, 1, 2]})
    fit = model.fit_ml(lt.Moments.from_covariance(correlations, 200), method=method)
    listed = fit.parameter_table().query("op == '~~' and lhs != 'f'")["se"]
    assert listed.isna().tolist() == [True, False, False]
    assert_allclose(fit.standard_errors["noise_variances"], listed)


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [0.0, 0.1])
def test_gaussian_fits_to_heavy_tails_are_told_so(gaps):
    for seed in range(10):
        rng, rows = np.random.default_rng(seed), one_factor(800, seed)
        rows = rows.mask(rng.random(rows.shape) < gaps)
        assert "heavy_tails" not in codes(lt.FactorAnalysis(1).fit_ml(rows))
        rows /= np.sqrt(rng.gamma(3, 1 / 3, (800, 1)))
        assert codes(lt.FactorAnalysis(1).fit_ml(rows)) & {"heavy_tails", "dominant_rows"}
    assert "heavy_tails" not in codes(lt.FactorAnalysis(1, tails="student").fit_ml(rows))


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"factors": {"A": NAMES}}, {"syntax": f"A =~ {'+'.join(NAMES)}"}])
def test_the_sampler_that_ran_can_be_asked_for(how):
    model, options = lt.FactorAnalysis(**how), {"num_samples": 20, "num_chains": 1}
    post = model.fit_mcmc(one_factor(), **options)
    again = model.fit_mcmc(one_factor(), post.sampler, **options)
    assert again.sampler == post.sampler and again.draws.equals(post.draws)
