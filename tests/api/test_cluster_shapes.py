"""Mixtures of every shape by maximum likelihood, against SciPy's densities and mclust's optima."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import latentia as lt
from latentia.data.table import as_table
from latentia.errors import DataError
from latentia.inference.mixture.problem import prepare
from latentia.models.mixture.shapes import Shape
from tests import reference
from tests.dense import mixture as dense

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
NAMES = ["spherical", "diagonal", "full", "factor"]
MCLUST = {"II": "spherical", "EI": "diagonal", "VI": "diagonal", "EE": "full", "VV": "full"}


def model_of(name, k=2, **options):
    return lt.GaussianMixture(
        k, covariance=name, n_factors=1 if name == "factor" else None, **options
    )


def parameters(fit):
    scatters = fit.covariances * (1 - 2 / fit.tail_df)
    return fit.weights.to_numpy(), fit.means.to_numpy(), scatters, fit.tail_df


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iris", "wine"])
def test_reference_optima(name):
    case = reference.case(f"{name}_mixture_shapes")
    rows = reference.frame(case)
    for own in case["expected"]["fits"]:
        code, k = own["model"], own["n_components"]
        fit = model_of(MCLUST[code[1:]], k, shared=code[0] == "E").fit_ml(rows)
        mark = own["loglik"] if own["firm"] else own["loglik_reached_by_a_tenth_of_starts"]
        assert fit.converged and not fit.degenerate and fit.n_parameters == own["n_params"]
        assert fit.log_likelihood > mark - 0.01, (code, k)
        assert fit.weights.min() * len(rows) >= (2 * (rows.shape[1] + 1) if code == "VVV" else 5)
        if own["firm"]:
            spreads = {"I": fit.variances, "E": fit.covariances[0], "V": fit.covariances}[code[2]]
            found = {"bic": fit.bic, "weights": fit.weights, "means": fit.means}
            for field, value in (found | {"covariances": spreads}).items():
                reference.assert_matches(case, field, value, own[field])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("shared", "df", "gaps"),
    [(False, np.inf, 0), (True, 5, 0), (False, 5, 0.15), (True, np.inf, 0.15)],
)
def test_the_fit_is_a_maximum_of_the_dense_likelihood(name, shared, df, gaps):
    rows, labels = dense.shaped_rows(300, df=df, gaps=gaps)
    rows = rows / np.arange(1, 6) if name == "spherical" else rows
    fit = model_of(name, shared=shared, tails="normal" if df == np.inf else "student").fit_ml(rows)
    weights, means, scatters, df = parameters(fit)
    joint = dense.shaped_log_joint(rows, weights, means, scatters, df)
    assert fit.converged and adjusted_rand_score(labels, fit.predict(rows)) > 0.9
    assert_allclose(fit.score_samples(rows), special.logsumexp(joint, axis=1))
    assert_allclose(fit.predict_proba(rows), special.softmax(joint, axis=1), atol=1e-9)
    assert fit.log_likelihood == pytest.approx(special.logsumexp(joint, axis=1).sum())
    for by in (0.99, 1.01):
        column = np.r_[by, np.ones(4)] if name != "spherical" else np.full(5, by)
        moves = [(means, scatters * column * column[:, None], df), (means + by - 1, scatters, df)]
        for moved in moves + [(means, scatters, df * by**3)] * (df < np.inf):
            lower = special.logsumexp(dense.shaped_log_joint(rows, weights, *moved), axis=1).sum()
            assert lower < fit.log_likelihood


@given(
    st.sampled_from(NAMES),
    st.booleans(),
    st.sampled_from([np.inf, None]),
    st.sampled_from([0, 0.2]),
)
def test_em_climbs_and_its_sums_give_the_gradient(name, shared, df, gaps):
    rows, labels = dense.shaped_rows(60, gaps=gaps)
    form = Shape(name, shared, 2 * (name == "factor"), df).covariance
    problem = prepare(as_table(rows), 2, form, 0)
    base, em = problem.clusters_of(labels ^ (np.arange(60) < 9)), problem.em
    totals = em.expect(base)
    following = em.maximize(base, totals)
    assert em.expect(following).log_likelihood > totals.log_likelihood
    step = form.step(base, following)
    assert_allclose(form.moved(base, step).variances, following.variances, rtol=1e-9, atol=1e-12)
    direction = np.random.default_rng(0).normal(size=step.shape) * 1e-6
    ends = [em.expect(form.moved(base, step + side * direction)).log_likelihood for side in (1, -1)]
    at = form.moved(base, step)
    slope = np.sum(form.gradient(base, at, em.expect(at)) * direction)
    assert slope == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-4, abs=1e-11)


@pytest.mark.slow(but=["inf-diagonal", "9.0-spherical"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("df", [np.inf, 9.0])
def test_imputation_and_simulation_follow_the_conditionals(name, df):
    rows = dense.shaped_rows(200)[0]
    tails = {} if df == np.inf else {"tails": "student", "tail_df": df}
    fit = model_of(name, **tails).fit_ml(rows)
    (weights, means, scatters, _), row = (
        parameters(fit),
        np.r_[np.nan, rows[0, 1:3], np.nan, np.nan],
    )
    chances = special.softmax(dense.shaped_log_joint(row[None], weights, means, scatters, df)[0])
    gains, gaps = (
        np.linalg.solve(scatters[:, 1:3, 1:3], scatters[:, 1:3, :1])[..., 0],
        row[1:3] - means[:, 1:3],
    )
    centres = means[:, 0] + np.vecdot(gains, gaps)
    spreads = scatters[:, 0, 0] - np.vecdot(gains, scatters[:, 1:3, 0])
    spreads *= (
        1 + np.vecdot(gaps, np.linalg.solve(scatters[:, 1:3, 1:3], gaps[..., None])[..., 0]) / df
    )
    mean = chances @ centres
    sd = np.sqrt(chances @ (spreads + (centres - mean) ** 2))
    assert_allclose([fit.impute([row]).iloc[0, 0], fit.impute_sd([row]).iloc[0, 0]], [mean, sd])
    drawn = fit.impute_draws(np.tile(row, (8_000, 1)), 1)[0][0]
    assert_allclose([drawn.mean(), drawn.std()], [mean, sd], atol=0.05 * sd)
    centred = means - weights @ means
    total = np.tensordot(weights, fit.covariances + centred[:, None] * centred[..., None], 1)
    sds = np.sqrt(total.diagonal())
    assert_allclose((fit.sample(20_000).cov() - total) / np.outer(sds, sds), 0, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES[1:])
def test_units_counts_streams_and_distance_change_nothing(name):
    (rows, labels), model = dense.shaped_rows(200, gaps=0.05), model_of(name)
    fit, units = model.fit_ml(rows), np.array([1e6, 1, 1, 1e-5, 1])
    other = model.fit_ml(rows * units + 1e3 * units)
    assert_array_equal(other.predict(rows * units + 1e3 * units), fit.predict(rows))
    assert_allclose(other.separation, fit.separation, rtol=1e-3)
    twice = np.vstack([rows, rows])
    for own in (
        model.fit_ml(rows, weights=np.full(200, 2)),
        model.fit_ml([twice[:150], twice[150:]]),
        model.fit_ml(da.from_array(twice, (130, 5))),
    ):
        assert own.log_likelihood == pytest.approx(2 * fit.log_likelihood, abs=1e-3)
    near, far = (model.fit_ml(rows + gap * labels[:, None]) for gap in (1e2, 1e8))
    assert_allclose(far.covariances, near.covariances, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_the_choice_ignores_units(X):
    rows = X + 8 * (np.arange(200) % 2)[:, None]
    for name in ("diagonal", "full"):
        plain, stretched = (
            lt.select(
                lt.GaussianMixture, rows * [unit, 1, 1, 1, 1, 1], range(1, 4), covariance=name
            )
            for unit in (1, 1e6)
        )
        assert plain.best == stretched.best
        assert plain.table["shape"].equals(stretched.table["shape"])


@pytest.mark.slow(but=["diagonal"])
@pytest.mark.parametrize("name", NAMES[1:])
def test_a_flat_cluster_is_flagged_and_wins_nothing(name):
    rows, labels = dense.shaped_rows(120)
    rows[labels == 1, 0], rows[labels == 1, 1:] = 50.0, rows[labels == 1, 1:] + 300
    fit = model_of(name).fit_ml(rows)
    assert (
        fit.degenerate
        and fit.bic == np.inf
        and "collapsed_cluster" in [x.code for x in fit.findings]
    )
    post = model_of(name).fit_mcmc(rows, num_samples=50, thin=1)
    assert np.isfinite(post.covariances).all() and np.isfinite(post.score_samples(rows)).all()


@pytest.mark.slow
def test_fewer_rows_than_columns():
    rows = np.random.default_rng(0).normal(size=(16, 12)) + 30 * (np.arange(16) % 2)[:, None]
    assert lt.GaussianMixture(2).fit_ml(rows).degenerate
    assert np.isfinite(lt.GaussianMixture(2).fit_mcmc(rows, num_samples=50).covariances).all()
    choice = lt.select(lt.GaussianMixture, rows, range(1, 4))
    assert choice.best == 2 and not choice.fits[2].degenerate and choice.table["full"][2] == np.inf


@pytest.mark.slow
def test_select_chooses_count_and_shape(iris):
    choice = lt.select(lt.GaussianMixture, iris, range(1, 5))
    best = choice.fits[choice.best]
    assert (choice.best, best.covariance_type, best.shared_variance) == (2, "full", False)
    assert choice.table.loc[2, "full"] == best.bic == pytest.approx(574.02, abs=0.01)
    assert "2 clusters of the full shape" in repr(choice)
    ax = lt.plots.comparison(choice)
    assert len(ax.get_legend().get_texts()) == 6
    assert_allclose(ax.lines[0].get_ydata(), choice.table["shared spherical"] - best.bic)
    held_out = lt.select(lt.GaussianMixture, iris, [2], goal="prediction", folds=3, shared=False)
    assert held_out.fits[2].covariance_type == "full"
    assert "lt.GaussianMixture" in lt.SphericalMixture(3).fit_ml(iris).notes[0]


def test_spheres_are_the_spherical_mixture(iris):
    ours, released = model_of("spherical", 3).fit_ml(iris), lt.SphericalMixture(3).fit_ml(iris)
    assert repr(ours) == repr(released)
    assert_allclose(released.covariances, released.variances.to_numpy()[:, None, None] * np.eye(4))


def test_each_cluster_is_a_rotated_factor_model():
    rng = np.random.default_rng(0)
    loadings = np.kron(np.eye(2), np.full((3, 1), 0.8))
    first, second = rng.normal(size=(2, 400, 2)) @ loadings.T + 0.6 * rng.normal(size=(2, 400, 6))
    rows = np.vstack([first, 20 + second[:, [0, 3, 1, 4, 2, 5]]])
    fit = lt.GaussianMixture(2, covariance="factor", n_factors=2).fit_ml(rows)
    alone = lt.FactorAnalysis(2).fit_ml(first)
    assert_allclose(fit.loadings.loc[0], alone.loadings, atol=2e-3)
    assert_allclose(fit.noise_variances.loc[0], alone.noise_variances, atol=2e-3)
    own, gain = fit.loadings.loc[1].to_numpy(), np.linalg.inv(fit.covariances[1])
    found = fit.latent(rows[-3:], 1)
    assert_allclose(found.mean, (rows[-3:] - fit.means.loc[1].to_numpy()) @ gain @ own)
    assert_allclose(found.covariance, np.eye(2) - own.T @ gain @ own, atol=1e-12)
    assert fit.factor_model(0).rotate("oblimin").rotation == "oblimin"


@pytest.mark.slow
def test_the_factor_shape_forms_no_square_matrix():
    rows, labels = dense.shaped_rows(60, d=4_000)
    tracemalloc.start()
    fit = model_of("factor").fit_ml(rows)
    repr(fit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4_000**2 and adjusted_rand_score(labels, fit.predict(rows)) == 1


def test_known_parameters_and_their_ellipses():
    covariances = np.array([[[4.0, 1.5], [1.5, 1.0]], [[1.0, -0.5], [-0.5, 2.0]]])
    stated = {"weights": [0.3, 0.7], "means": [[0.0, 0.0], [5.0, 1.0]]}
    fit = lt.GaussianMixture(2).with_parameters(**stated, covariances=covariances)
    assert_allclose(fit.covariances, covariances)
    for patch, covariance in zip(lt.plots.clusters(fit).patches, covariances):
        squares = stats.chi2.ppf(0.9, 2) * np.linalg.eigvalsh(covariance)
        assert_allclose([patch.width, patch.height], 2 * np.sqrt(squares))
    tied = lt.GaussianMixture(2, shared=True).with_parameters(**stated, covariances=covariances[0])
    assert tied.separation.loc[0, 1] ** 2 == pytest.approx(
        [5, 1] @ np.linalg.solve(covariances[0], [5, 1])
    )
    with pytest.raises(DataError, match="positive definite"):
        lt.GaussianMixture(2).with_parameters(**stated, covariances=[[1, 2], [2, 1]])
    with pytest.raises(ValueError, match="give 'variances'"):
        model_of("diagonal").with_parameters(**stated, covariances=covariances)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: lt.GaussianMixture(2, covariance="tied"), "covariance must be"),
        (lambda X: lt.GaussianMixture(2, covariance="factor"), "go together"),
        (lambda X: lt.GaussianMixture(2, n_factors=1), "go together"),
        (lambda X: lt.GaussianMixture(2, tail_df=4), "option of tails='student'"),
        (lambda X: model_of("factor").fit_ml(X[:, :2]), "identif"),
        (lambda X: lt.GaussianMixture(2).fit_ml(X * [1, 1, 0, 1, 1, 1]), "Column 2 is constant"),
        (lambda X: lt.GaussianMixture(2).fit_ml(np.tile(X[:9], 20_000)), "covariance='factor'"),
    ],
)
def test_refusals(X, call, message):
    with pytest.raises(ValueError, match=message):
        call(X)
