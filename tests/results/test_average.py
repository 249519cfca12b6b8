"""Stacking, against ArviZ's weights, a direct optimum and dense mixtures."""

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize_scalar

import latentia as lt
from tests.results.workflow_kinds import ANSWERS, ROWS, WITH_AGE, fitted, quietly, short_fit

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
FULL = lt.FullGaussian()


@pytest.fixture(scope="module")
def rows():
    """Half of them on a line and half not, so that neither model alone is right."""
    cells = np.random.default_rng(0).normal(size=(300, 2))
    cells[::2, 1] = cells[::2, 0] + 0.2 * cells[::2, 1]
    return cells


@pytest.fixture(scope="module")
def pair(rows):
    """Two Gaussians, the densities that they are, and their average."""
    fits = {
        name: lt.FactorAnalysis(1).with_parameters(loadings, noise)
        for name, loadings, noise in [
            ("apart", [[0.0], [0.0]], 1.0),
            ("along", [[1.0], [1.0]], 0.02),
        ]
    }
    laws = [stats.multivariate_normal(fit.mean, fit.covariance) for fit in fits.values()]
    return laws, lt.average(fits, test=rows)


@pytest.mark.slow
def test_the_weights_are_arvizs_and_the_optimum(rows):
    models = {"full": FULL, "spheres": lt.SphericalMixture(3)}
    posts = {name: short_fit(model, rows, num_samples=400) for name, model in models.items()}
    weights = lt.average(posts).weights
    assert list(weights.index) == list(posts) and 0.1 < weights["full"] < 0.9
    theirs = az.compare({name: post.to_arviz(log_likelihood=True) for name, post in posts.items()})
    assert_allclose(weights, theirs["weight"][list(posts)].astype(float), atol=0.02)
    one, other = (np.exp(post.loo().elpd_i) for post in posts.values())
    best = minimize_scalar(lambda w: -np.log(w * one + (1 - w) * other).sum(), bounds=(0, 1))
    assert_allclose(weights, [best.x, 1 - best.x], atol=1e-4)


def test_it_predicts_as_the_mixture_of_its_fits(pair, rows):
    laws, mixed = pair
    w = mixed.weights.to_numpy()
    assert_allclose(w, 0.5, atol=0.07)
    assert_allclose(mixed.score_samples(rows), np.log(w @ [law.pdf(rows) for law in laws]))
    grid = np.linspace(-9, 9, 3601)
    density = w @ [law.pdf(np.column_stack([0 * grid + 2.5, grid])) for law in laws]
    assert_allclose(mixed.impute([[2.5, np.nan]]), [[2.5, density @ grid / density.sum()]])
    assert_array_equal(mixed.impute(rows), rows)
    gaps = mixed.sample(3000, seed=1).diff(axis=1)[1]
    levels = w @ [stats.norm.cdf(gaps, 0, sd) for sd in (2**0.5, 0.2)]
    assert stats.kstest(levels, "uniform").pvalue > 1e-3
    assert 0.8 < gaps[:1500].std() / gaps[1500:].std() < 1.25  # the fits' rows are shuffled


def test_fits_may_differ_in_family_and_predictors():
    fits = {kind: fitted(kind)[0] for kind in ("student", "predictors", "paths")}
    mixed = lt.average(fits, test=WITH_AGE)
    assert (mixed.weights > 0).sum() > 1
    scores = mixed.score_samples(WITH_AGE)
    assert scores.index.equals(WITH_AGE.index) and np.isfinite(scores).all()
    filled = mixed.impute(WITH_AGE)[list(ROWS)]
    assert filled.notna().all(axis=None) and filled.where(WITH_AGE.notna()).equals(
        WITH_AGE[list(ROWS)]
    )
    assert list(mixed.sample(5))[:6] == list(ROWS)


def test_an_imputed_answer_is_one_of_the_items():
    items = ANSWERS[["x1", "x3", "x4"]]
    items = items.assign(
        x3=items["x3"].map({0: "a", 1: "b", 2: "c"}).astype("category").cat.as_ordered()
    )
    fits = {q: lt.FactorAnalysis(q, ordinal=True).fit_ml(items) for q in (0, 1)}
    mixed = lt.average(fits, test=fits[0].sample(200))
    asked = items.assign(x3=items["x3"].mask(np.arange(len(items)) < 60))
    each = [fit.impute(asked)["x3"] for fit in fits.values()]
    joint = [w * np.exp(fit.score_samples(asked)) for fit, w in zip(fits.values(), mixed.weights)]
    assert mixed.impute(asked)["x3"].equals(each[0].where(joint[0] >= joint[1], each[1]))


@pytest.mark.slow
def test_it_is_saved_and_reported_without_rows(tmp_path):
    mixed = lt.average({kind: fitted(kind)[0] for kind in ("exploratory", "gaussian")})
    mixed.save(tmp_path / "fit.nc")
    mixed.report(tmp_path / "fit.html")
    assert "Weights" in (tmp_path / "fit.html").read_text()
    assert all(b"pupil" not in path.read_bytes() for path in tmp_path.iterdir())
    loaded = lt.load(tmp_path / "fit.nc", rows=ROWS)
    assert loaded.score_samples(ROWS).equals(mixed.score_samples(ROWS))
    assert loaded.fits["gaussian"].loo().elpd == mixed.fits["gaussian"].loo().elpd


def test_what_cannot_be_mixed_is_refused(rows):
    post = short_fit(FULL, rows)
    for other, error, text in [
        (short_fit(FULL, 10 * rows), lt.DataError, "different data"),
        (short_fit(FULL, rows[:, ::-1]), lt.DataError, "same names or places"),
        (FULL.fit_ml(rows), ValueError, "no posterior"),
        (quietly(post.loo), TypeError, "no density"),
        (lt.PCA(1).fit(rows), TypeError, "no density"),
    ]:
        with pytest.raises(error, match=text):
            lt.average({"a": post, "b": other})
    with pytest.raises(TypeError, match="named fits"):
        lt.average([post])
    with pytest.raises(lt.DataError, match="iterator"):
        lt.average({"a": post}).score_samples(iter([rows]))
