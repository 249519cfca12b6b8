"""Posteriors of models given by syntax, and of groups."""

import arviz as az
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import latentia as lt
from benchmarks.measurement import SYNTAX
from evidence import calibration
from evidence import measurement as evidence
from latentia.data.table import Columns
from latentia.models.factor import specification as spec
from latentia.models.factor.reduction import oriented, reflections
from tests import reference
from tests.dense.factor import HS_FACTORS, assert_same_law

MODEL = lt.FactorAnalysis(syntax=SYNTAX, scale_by="variance")
SCALAR = {"factors": HS_FACTORS, "group": "school", "equal": ["loadings", "intercepts"]}
SHORT = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")


@pytest.fixture(scope="module")
def post(hs):
    return MODEL.fit_mcmc(hs)


@pytest.fixture(scope="module")
def schools(hs):
    return hs.assign(school=np.repeat(["Pasteur", "Grant-White"], [156, 145]))


@pytest.fixture(scope="module")
def grouped(schools):
    return lt.FactorAnalysis(**SCALAR).fit_mcmc(schools)


def joint_laws(post):
    """Each draw's mean of x, covariance of x, cov(z, x) and covariance of z, in dense algebra."""
    draws = post.draws.stack(sample=("chain", "draw")).transpose("sample", ...)
    loadings, factors = draws["loadings"].values, draws["factor_correlations"].values
    covariance = loadings @ factors @ loadings.mT + draws["noise_variances"].values[
        :, None
    ] * np.eye(9)
    for name, (i, j) in {"x7 ~~ x8": (6, 7), "x3 ~~ x5": (2, 4)}.items():
        covariance[:, [i, j], [j, i]] += draws["parameters"].sel(parameter=name).values[:, None]
    return draws["mean"].values, covariance, factors @ loadings.mT, factors


def log_densities(post, rows):
    mean, covariance, _, _ = joint_laws(post)
    centred = rows.to_numpy() - mean[:, None]
    distances = np.vecdot(centred @ np.linalg.inv(covariance), centred)
    return -(np.linalg.slogdet(2 * np.pi * covariance)[1][:, None] + distances) / 2


def assert_near_ml(post, fit, shift, spread):
    """Estimates within `shift` standard errors, and those within the share `spread`."""
    found, wanted = post.parameter_table(), fit.parameter_table()
    assert found.iloc[:, :6].equals(wanted.iloc[:, :6]) and found.columns.equals(wanted.columns)
    for estimate, error in [("estimate", "se"), ("standardized", "standardized_se")]:
        varies = wanted[error] > 1e-9
        assert (abs(found[estimate] - wanted[estimate]) / wanted[error])[varies].max() < shift
        assert abs(found[error] / wanted[error] - 1)[varies].max() < spread
        assert_allclose(found[estimate][~varies], wanted[estimate][~varies])


def test_the_default_posterior_passes_its_verdicts(post, grouped):
    assert post.sampler == "hmc" and post.diagnose().ok and post.diagnose().min_ess > 1_000
    assert grouped.diagnose().sampled and grouped.diagnose().identified
    assert post.priors["residual_correlations"] == "LKJ(1)"


@pytest.mark.slow
def test_a_large_matrix_gives_the_maximum_likelihood_answer_and_compiles_nothing(
    hs, post, compilations
):
    # The model must be true, or Fisher's information would not be the posterior's curvature.
    matrix = lt.Moments.from_covariance(post.covariance, 10**6, mean=hs.mean())
    assert_near_ml(MODEL.fit_mcmc(matrix), MODEL.fit_ml(matrix), 0.15, 0.08)
    assert not compilations


@pytest.mark.slow
def test_many_rows_in_groups_give_the_maximum_likelihood_answer(grouped):
    parts = [part.sample(50, 1).assign(school=label) for label, part in grouped.groups.items()]
    rng = np.random.default_rng(0)
    for part, own in zip(parts, grouped.groups.values()):
        # Rows with exactly the fitted moments, which count 10,000 times each.
        white = np.linalg.qr((rows := rng.normal(size=(50, 9))) - rows.mean(axis=0))[0] * 50**0.5
        part.iloc[:, :9] = own.mean.to_numpy() + white @ np.linalg.cholesky(own.covariance).T
    rows, model, weights = pd.concat(parts), lt.FactorAnalysis(**SCALAR), np.full(100, 10_000)
    fits = model.fit_mcmc(rows, weights=weights), model.fit_ml(rows, weights=weights)
    assert_near_ml(*fits, 0.15, 0.08)


@pytest.mark.slow
def test_units_and_signs_of_columns_change_nothing(hs, post):
    times = np.array([-1e6, 1, 1, 1e-6, 1, 1, 1, 1, 1])
    other = MODEL.fit_mcmc(hs * times + 1e3, seed=1).draws
    # The first indicator stays positive, so its factor turns and the other two loadings do.
    undone = other["loadings"].values / np.abs(times)[:, None]
    undone[:, :, 1:3] *= -1
    free = post.loadings.to_numpy() != 0
    assert_same_law(undone[..., free], post.draws["loadings"].values[..., free])
    assert_same_law(
        other["noise_variances"].values / times**2, post.draws["noise_variances"].values
    )


@pytest.mark.slow
def test_densities_scores_and_loo_are_those_of_the_dense_model(hs, post):
    densities = log_densities(post, hs)
    assert_allclose(post.score_samples(hs), special.logsumexp(densities, 0) - np.log(4_000), 1e-6)
    data = post.to_arviz(log_likelihood=True)
    assert_allclose(data["log_likelihood"]["x"].values.reshape(4_000, -1), densities, 1e-6)
    theirs = az.loo(data)
    assert post.loo().elpd == pytest.approx(
        getattr(theirs, "elpd", None) or theirs.elpd_loo, abs=0.1
    )

    mean, covariance, across, factors = joint_laws(post)
    gain, found = across @ np.linalg.inv(covariance), post.latent(hs[:1])
    scores = np.matvec(gain, hs.to_numpy()[0] - mean)
    assert_allclose(found.mean.iloc[0], scores.mean(axis=0), atol=1e-6)
    within = (factors - gain @ across.mT).mean(axis=0)
    assert_allclose(found.covariance[0], within + np.cov(scores.T, ddof=0), atol=1e-6)


def test_the_table_sums_up_the_draws(post):
    table = post.parameter_table(0.8).set_index(["lhs", "op", "rhs"])
    own = post.draws["parameters"].sel(parameter=["x7 ~~ x8", "x7 ~~ x7", "x8 ~~ x8"])
    covariance, first, second = own.values.reshape(-1, 3).T
    correlation, row = covariance / np.sqrt(first * second), table.loc["x7", "~~", "x8"]
    expected = [covariance.mean(), covariance.std(), *np.quantile(covariance, [0.1, 0.9])]
    assert_allclose(list(row[["estimate", "se", "lower", "upper"]]), expected)
    expected = [correlation.mean(), correlation.std(), *np.quantile(correlation, [0.1, 0.9])]
    assert_allclose(list(row["standardized":]), expected)
    fixed = table.drop(columns=["z", "pvalue"]).loc["speed", "~~", "speed"]
    assert list(fixed["estimate":]) == [1, 0, 1, 1, 1, 0, 1, 1]
    assert table[["z", "pvalue"]].isna().all(axis=None)


def test_fit_indices_follow_their_definition(hs, post):
    n, (mean, covariance, _, _) = len(hs), joint_laws(post)
    best = stats.multivariate_normal(hs.mean(), hs.cov(ddof=0)).logpdf(hs).sum()
    centre = stats.multivariate_normal(mean.mean(0), covariance.mean(0)).logpdf(hs).sum()
    deviances = 2 * (best - log_densities(post, hs).sum(axis=1))
    used, excess = deviances.mean() - 2 * (best - centre), np.maximum(deviances - 54, 0)
    found, baseline = post.fit_indices, -n * np.linalg.slogdet(hs.corr())[1]
    assert_allclose(found["rmsea"], np.sqrt(excess / (n * (54 - used))), atol=1e-4)
    assert_allclose(found["cfi"], 1 - excess / (baseline - 36), atol=1e-6)
    assert f"RMSEA {found['rmsea'].mean():.3f} [" in repr(post)


@pytest.mark.slow
def test_fit_indices_of_every_kind_of_posterior_centre_near_maximum_likelihood(
    hs, gappy, schools, grouped, hs_posterior, ml
):
    pattern = lt.FactorAnalysis(factors=HS_FACTORS)
    for post, fit in [
        (hs_posterior, ml),
        (pattern.fit_mcmc(gappy), pattern.fit_ml(gappy)),
        (grouped, lt.FactorAnalysis(**SCALAR).fit_ml(schools)),
    ]:
        found, wanted = post.fit_indices, fit.fit_indices
        assert found["df"][0] == pytest.approx(wanted["df"], abs=2)
        for name in ("rmsea", "cfi"):
            assert abs(found[name].median() - wanted[name]) < found[name].std()


def test_student_rows_have_no_fit_indices(student_posterior):
    with pytest.raises(ValueError, match="tails='student'"):
        _ = student_posterior.fit_indices


def test_each_group_is_a_posterior_of_its_own_rows(schools, grouped):
    densities = grouped.score_samples(schools)
    for label, part in grouped.groups.items():
        rows, table = schools[schools["school"] == label], grouped.parameter_table()
        assert_allclose(part.score_samples(rows), densities[rows.index])
        own = table[table["group"] == label]
        assert_allclose(part.parameter_table()["estimate"], own["estimate"])
        assert_allclose(
            part.draws["parameters"].sel(parameter="visual =~ x1").mean(), own.iloc[0, 6]
        )
        assert "visual =~ x1" in repr(part.summary().index.tolist()) and len(part.fit_indices)
    assert grouped.loo().elpd < densities.sum() and "Grant-White" in repr(grouped)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [True, False])
def test_saved_posteriors_come_back(post, grouped, rows, tmp_path):
    for fit in (post, grouped):
        fit.save(tmp_path / "fit.nc", rows=rows)
        loaded = lt.load(tmp_path / "fit.nc")
        assert loaded.parameter_table().equals(fit.parameter_table())
        assert loaded.diagnose().verdicts == fit.diagnose().verdicts and repr(loaded)


@pytest.mark.parametrize(
    ("options", "priors", "words"),
    [
        ({"sampler": "gibbs"}, {}, "Gibbs sampler for more than loadings"),
        ({}, {"regressions": dist.Normal(0, 1)}, "no free parameter for the prior on regressions"),
        ({}, {"cross_loadings": dist.Normal(0, 0.1)}, "cross_loadings needs"),
        ({}, {"loadings": dist.Normal(np.zeros(9), 1)}, r"does not fit \(9, 3\)"),
        ({}, {"factor_correlations": dist.Beta(2, 2)}, "must be LKJ"),
    ],
)
def test_what_is_not_built_is_refused_by_name(hs, options, priors, words):
    with pytest.raises(ValueError, match=words):
        lt.FactorAnalysis(
            syntax=SYNTAX, scale_by="variance", priors=lt.FactorPriors(**priors)
        ).fit_mcmc(hs, **options)


def test_foreign_draws_are_refused_by_name(hs):
    with pytest.raises(ValueError, match="from_draws"):
        MODEL.from_draws({}, hs)


@given(
    st.sampled_from(["", "g =~ a + b", "b ~ a", "a ~~ 0.3*b", "a =~ 2*x7", "a =~ e*x7; b =~ e*x8"]),
    st.sampled_from([(), ("loadings",), ("loadings", "intercepts")]),
    st.integers(0, 99),
)
def test_signs_are_aligned_by_the_flips_that_keep_the_moments(extra, equal, seed):
    statements = spec.checked_statements(f"a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; {extra}")
    columns = Columns(tuple(spec.columns_in(statements)))
    paths = spec.paths_from_syntax(statements, columns, ("A", "B"), spec.Constraints(equal=equal))
    rng = np.random.default_rng(seed)
    points = np.tile(rng.normal(size=paths.size), (8, 1))
    for turned in reflections(paths).values():
        points[:, turned] *= rng.choice([-1, 1], (8, 1))
    for moment in paths.moments(points):
        assert_allclose(moment, np.broadcast_to(moment[0], moment.shape), atol=1e-12)
    aligned = oriented(paths, points, np.ones(paths.p))
    assert np.ptp(points, axis=0).any() and not np.ptp(aligned, axis=0).any()


@pytest.mark.long
def test_the_prior_is_uniform_over_valid_correlations_and_draws_are_always_valid(hs):
    star = "x1 ~~ x2 + x4 + x7; x2 ~~ x4"
    ring = "x3 ~~ x5; x5 ~~ x6; x6 ~~ x8; x8 ~~ x3"
    model = lt.FactorAnalysis(
        syntax=f"{SYNTAX.partition('x7 ~~')[0]}{star}; {ring}", scale_by="variance"
    )
    table = model._used_columns(hs, "", None)
    prior = model._prior_fit(table, 4_000, 0)
    matrices = prior._paths.residuals(prior._draws["parameters"])[:, 0]
    assert np.linalg.eigvalsh(matrices).min() > 0
    spreads, rng = np.sqrt(np.linalg.diagonal(matrices)), np.random.default_rng(0)
    first, second = [0, 0, 0, 1, 9, 9, 10], [1, 3, 6, 3, 10, 11, 11]
    found = matrices[:, first, second] / (spreads[:, first] * spreads[:, second])
    tried = np.tile(np.eye(12), (20_000, 1, 1))
    tried[:, second, first] = rng.uniform(-1, 1, (20_000, 7))
    kept = tried[np.linalg.eigvalsh(tried)[:, 0] > 0][:, second, first]
    assert stats.ks_2samp(found, kept).pvalue.min() > 0.001


@pytest.mark.long
def test_svi_and_a_prior_that_prefers_a_sign(hs, post):
    loc = np.where(np.arange(3) == 1, -0.1, 0.0) * np.ones((9, 1))
    model = lt.FactorAnalysis(
        syntax=SYNTAX, scale_by="variance", priors=lt.FactorPriors(loadings=dist.Normal(loc, 1.0))
    )
    approximate = model.fit_svi(hs)
    assert approximate.diagnose().ok and (approximate.loadings["textual"] <= 0).all()
    found, wanted = approximate.parameter_table(), post.parameter_table().query("free")
    assert (abs(found["estimate"].abs() - wanted["estimate"].abs()) / wanted["se"]).max() < 0.4


@pytest.mark.long
def test_groups_of_student_rows_with_gaps_agree_with_maximum_likelihood():
    rng = np.random.default_rng(0)
    rows = 0.8 * rng.normal(size=(600, 1)) + 0.6 * rng.normal(size=(600, 4))
    rows[:, :2] += 0.4 * rng.normal(size=(600, 1))
    rows /= np.sqrt(rng.gamma(2.5, 1 / 2.5, (600, 1)))
    rows[rng.random(rows.shape) < 0.1] = np.nan
    rows = pd.DataFrame(rows, columns=list("wxyz")).assign(g=np.arange(600) % 2)
    options = {"group": "g", "equal": ["loadings", "intercepts"], "tails": "student"}
    model = lt.FactorAnalysis(syntax="f =~ w + x + y + z; w ~~ x", **options)
    post, fit = model.fit_mcmc(rows), model.fit_ml(rows)
    assert post.diagnose().ok and post.tail_df == pytest.approx(fit.tail_df, rel=0.15)
    assert_near_ml(post, fit, 0.8, 0.2)


@pytest.mark.long
@pytest.mark.parametrize("name", ["second_order", "bifactor", "regressions", "equal_and_fixed"])
@SHORT
def test_the_other_reference_models_pass(hs, name):
    syntax = reference.case("hs_sem")["params"]["models"][name]
    found = lt.FactorAnalysis(syntax=syntax, scale_by="variance").fit_mcmc(hs).diagnose()
    assert found.sampled and found.identified


@pytest.mark.long
def test_a_covariance_that_the_model_makes_zero_is_not_judged(hs):
    syntax = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9; b ~~ 0*c"
    with pytest.warns(lt.LatentiaWarning, match="fits poorly"):
        found = lt.FactorAnalysis(syntax=syntax).fit_mcmc(hs).diagnose()
    assert found.sampled and found.table.loc["covariance", "checked"] == 45 - 9


@pytest.mark.long
def test_the_sampler_is_calibrated():
    def replicate(rng):
        return evidence.replicate(evidence.with_residual_covariances, rng)

    assert calibration.rank_p_value(replicate, 40) > 0.001


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
@pytest.mark.parametrize("ordinal", [False, True])
def test_chains_start_from_the_posteriors_mode_where_the_likelihoods_is_far_out(ordinal):
    # The third factor is more general than any can be, so its loading's estimate has no bound.
    rng = np.random.default_rng(3)
    factors = (rng.normal(size=(150, 1)) + rng.normal(size=(150, 2))) @ [[1, 0, 0.6], [0, 1, 0.6]]
    rows = np.repeat(factors, 2, axis=1) + rng.normal(size=(150, 6))
    rows = pd.DataFrame(np.digitize(rows, [-1, 0, 1]) if ordinal else rows).add_prefix("x")
    syntax = "a =~ x0 + x1; b =~ x2 + x3; c =~ x4 + x5; g =~ a + b + c"
    model = lt.FactorAnalysis(syntax=syntax, scale_by="variance", ordinal=ordinal)
    point = model.fit_wls(rows) if ordinal else model.fit_ml(rows)
    assert point.parameter_table().set_index(["lhs", "rhs"])["estimate"]["g", "c"] > 50
    post = model.fit_mcmc(rows, num_samples=100, num_warmup=100, thin=1)
    general = post.draws["parameters"].sel(parameter="g =~ c").values
    assert np.abs(general).max() < 5 * 2.5 and general.std(axis=1).min() > 0.3
