"""`compare` where PSIS-LOO fails, against closed forms and against fits made by hand."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt
from latentia.api.refits import made_valid
from latentia.data.folds import split
from latentia.data.table import as_table
from latentia.results.elpd import unreliable_rows, with_exact_terms
from latentia.results.extensible import held_out_scores, refittable_rows
from tests.results.workflow_kinds import KINDS, ROWS, fitted, quietly, short_fit

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
FULL = lt.FullGaussian()


def exact_scores(train, test):
    """The full Gaussian's posterior predictive density, a multivariate t."""
    n, centred = len(train), train - train.mean(axis=0)
    shape = (centred.T @ centred + np.diag(train.var(axis=0))) * (1 + 1 / (n + 0.01)) / (n + 3)
    return stats.multivariate_t(train.mean(axis=0), shape, n + 3).logpdf(test)


@pytest.fixture(scope="module")
def outlying():
    rows = 2 * np.random.default_rng(0).normal(size=(8, 1))
    rows[3] = 6
    return rows, quietly(FULL.fit_mcmc, rows, num_samples=4000, num_chains=1)


@pytest.mark.slow
def test_a_bad_row_gets_its_exact_score(outlying):
    rows, post = outlying
    loo, exact = post.loo(), [exact_scores(np.delete(rows, i, 0), rows[i]) for i in range(8)]
    assert list(np.flatnonzero(loo.pareto_k > loo.good_k)) == [3]
    table = lt.compare({"full": post})
    assert (
        table.loc["full", "method"] == "loo, 1 row refitted" and table.attrs["criterion"] == "loo"
    )
    assert "unreliable" not in table.loc["full", "warning"]
    ranked = made_valid({0: post}, {0: loo}, 0)[0][0]
    assert ranked.elpd == table.loc["full", "elpd"]
    assert abs(ranked.elpd_i[3] - exact[3]) < 0.3 < 0.6 < loo.elpd_i[3] - exact[3]
    assert ranked.elpd_i.drop(3).equals(loo.elpd_i.drop(3))


@pytest.mark.slow
def test_a_wide_table_is_cross_validated_and_says_so():
    rows = np.random.default_rng(0).normal(size=(30, 40))
    models = {"full": FULL, "diagonal": lt.DiagonalGaussian()}
    posts = {name: short_fit(model, rows) for name, model in models.items()}
    with pytest.warns(lt.LatentiaWarning, match="ranked by 10-fold cross-validation"):
        table = lt.compare(posts, seed=1)
    assert table.attrs["criterion"] == "10-fold (seed 1)" and (table["max_pareto_k"] > 0.7).all()
    # LOO flatters the model with 860 parameters so much that it would have won.
    assert posts["full"].loo().elpd > posts["diagonal"].loo().elpd and table.index[0] == "diagonal"
    options = {"num_chains": 2, "num_samples": 60, "thin": 1, "num_warmup": 60}
    by_hand = models["diagonal"].cross_validate(rows, "mcmc", seed=1, **options)
    assert table.loc["diagonal", "elpd"] == pytest.approx(by_hand.elpd, abs=5)


def test_folds_share_out_a_weighted_rows_copies():
    rng = np.random.default_rng(0)
    rows, counts = rng.normal(size=(20, 2)), rng.integers(1, 4, 20)
    post = FULL.fit_mcmc(rows, weights=counts, num_samples=500)
    loo = replace(post.loo(), good_k=-np.inf)
    folds = split(replace(as_table(rows), weights=counts * 1.0), 10, 0).folds
    trains = (np.repeat(rows[x.train], x.train_counts.astype(int), axis=0) for x in folds)
    exact = sum(exact_scores(own, rows[x.test]) @ x.test_counts for own, x in zip(trains, folds))
    assert made_valid({0: post}, {0: loo}, 0)[0][0].elpd == pytest.approx(exact, abs=0.3)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["predictors", "paths", "groups", "items", "full", "svi"])
def test_a_refit_is_a_fit_to_the_other_rows(kind):
    post, table = fitted(kind)
    rows = refittable_rows(post)
    # The oldest go, so that the predictor's mean moves.
    is_out = (table["age" if "age" in table else "x1"].rank(method="first") > 86).to_numpy()
    is_out = is_out if "item" not in kind else np.arange(len(table)) % 7 == 0
    scores, _ = held_out_scores(post, rows.take(~is_out), rows.take(is_out), 0)
    if kind == "svi":
        other = lt.FactorAnalysis(2).fit_svi(table[~is_out], num_samples=120, max_steps=200)
    else:
        other = short_fit(KINDS[kind][0], table[~is_out])
    assert_allclose(scores, other.score_samples(table[is_out]), atol=1e-6 if kind == "svi" else 1)
    assert abs(np.mean(scores - other.score_samples(table[is_out]))) < 0.3
    assert scores.sum() < post.score_samples(table[is_out]).sum()


def test_a_row_that_no_other_can_stand_for_is_left_out_of_all():
    rows = (ROWS[["x1", "x3", "x4"]] > ROWS[["x1", "x3", "x4"]].median()).astype(int)
    rows.iloc[5, 0] = 2
    posts = {q: short_fit(lt.FactorAnalysis(q, ordinal=True), rows) for q in (0, 1)}
    scores = {q: replace(post.loo(), good_k=np.inf) for q, post in posts.items()}
    scores[1].pareto_k.iloc[5] = np.nan
    with pytest.warns(lt.LatentiaWarning, match="left out of every elpd"):
        found = made_valid(posts, scores, 0)[0]
    assert all(own.elpd_i.index.equals(rows.index.delete(5)) for own in found.values())


def test_a_loaded_posterior_is_refitted_and_what_cannot_be_is_refused(outlying, tmp_path):
    post = short_fit(FULL, rows := outlying[0])
    post.save(tmp_path / "fit.nc")
    loaded = lt.compare({"full": lt.load(tmp_path / "fit.nc", rows=rows)})
    assert loaded["elpd"].item() == pytest.approx(lt.compare({"full": post})["elpd"].item())
    with pytest.raises(ValueError, match=r"cannot be refitted.*Pass the posteriors"):
        lt.compare({"full": post.loo()})
    far = ROWS.copy()
    far.iloc[0] += 30
    draws = {name: x.to_numpy() for name, x in fitted("svi")[0].draws.items()}
    with pytest.raises(ValueError, match=r"from_draws.*cross_validate"):
        lt.compare({"own": lt.FactorAnalysis(2).from_draws(draws, far)})


def test_rows_outside_a_subsample_follow_its_corrected_terms():
    loo = fitted("gaussian")[0].loo(subsample=20)
    loo = replace(loo, good_k=np.sort(loo.pareto_k)[-2])
    (row,) = unreliable_rows(loo)
    assert loo.elpd_i.index[row] == loo.pareto_k.idxmax()
    exact = with_exact_terms(loo, loo.elpd_i.to_numpy()[[row]] - 2)
    assert exact.elpd == pytest.approx(loo.elpd - 2 * len(ROWS) / 20)


@pytest.mark.long
def test_a_posterior_over_counts_is_refitted_and_so_is_one_count_of_it():
    rows = np.random.default_rng(0).normal(np.resize([0, 6], (60, 1)))
    post = short_fit(lt.SphericalMixture(range(1, 4)), rows, num_samples=150)
    for fit in (post, post.given(2)):
        own = refittable_rows(fit)
        scores, _ = held_out_scores(fit, own.take(slice(4, None)), own.take(slice(4)), 0)
        assert_allclose(scores, fit.loo().elpd_i[:4], atol=0.2)
    assert np.isfinite(post.given(2).to_arviz(log_prior=True)["log_prior"]["variances"]).all()
    assert lt.average({"any": post, "one": short_fit(FULL, rows)}).weights["any"] > 0.9


@pytest.mark.long
def test_select_says_when_it_has_cross_validated():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(24, 1)) + rng.normal(size=(24, 150))
    found = lt.select(lt.FactorAnalysis, rows, [1], loo=True)
    assert found.best == 1 and (found.table["method"] == "10-fold (seed 0)").all()
    assert "loo_replaced" in [finding.code for finding in found.findings]
