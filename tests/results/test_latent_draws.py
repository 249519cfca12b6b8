"""Draws of z and of labels, against dense conditioning under each draw of the parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import ndtr, softmax

import latentia as lt
from tests.results.workflow_kinds import ROWS, fitted, flat_draws, quietly, short_fit


def assert_uniform(levels):
    assert stats.kstest(np.ravel(levels), "uniform").pvalue > 1e-3


def levels_of(z, row, mean, loadings, correlations, noise, df=None):
    """Where z stands in its dense conditional law: along each whitened axis, and by its length."""
    seen = ~np.isnan(row)
    cross, centred = (loadings @ correlations)[seen], (row - mean)[seen]
    precision = np.linalg.inv(cross @ loadings[seen].T + np.diag(noise[seen]))
    root = np.linalg.cholesky(correlations - cross.T @ precision @ cross)
    white = np.linalg.solve(root, z - cross.T @ precision @ centred)
    if df is None:
        return *ndtr(white), stats.chi2.cdf(white @ white, len(z))
    white /= np.sqrt((df + centred @ precision @ centred) / (df := df + seen.sum()))
    return *stats.t.cdf(white, df), stats.f.cdf(white @ white / len(z), len(z), df)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exploratory", "student", "pattern", "predictors", "svi"])
def test_each_table_of_z_is_conditional_on_its_own_draw(kind):
    post, table = fitted(kind)
    rows = table[:10].copy()
    rows.iloc[:5, :6] += 3 * table.iloc[:, :6].std() * [1, -1, 1, -1, 1, 1]  # tails matter here
    z, draws, levels = post.latent_draws(rows, 120), flat_draws(post), []
    assert z.shape == (120, 10, 2)
    for number in range(120):
        at = {name: values[number] for name, values in draws.items()}
        means = np.tile(at["mean"], (10, 1))
        if kind == "predictors":
            means += np.outer(rows["age"] - table["age"].mean(), at["coefficients"])
        model = at["loadings"], at.get("factor_correlations", np.eye(2)), at["noise_variances"]
        own = zip(z[number], rows.to_numpy()[:, :6], means)
        levels += [levels_of(*each, *model, at.get("tail_df")) for each in own]
    for column in np.transpose(levels):
        assert_uniform(column)


@pytest.mark.slow(but=["groups", "items"])
@pytest.mark.parametrize("kind", ["paths", "groups", "items", "item_paths"])
def test_their_moments_are_those_of_latent(kind):
    post, table = fitted(kind)
    z, exact = post.latent_draws(table[:12], 480), post.latent(table[:12])
    roots = np.linalg.cholesky(exact.covariance)
    white = np.matvec(np.linalg.inv(roots), z - exact.mean.to_numpy())
    assert np.abs(white.mean(axis=0)).max() < 4 / np.sqrt(480)
    assert_allclose(np.atleast_2d(np.cov(np.vstack(white).T)), np.eye(z.shape[2]), atol=0.1)


def test_an_items_factor_has_its_skewed_law():
    rng = np.random.default_rng(0)
    answers = 1.0 * (rng.normal(size=(300, 1)) + 0.5 * rng.normal(size=(300, 4)) > 0)
    post = short_fit(lt.FactorAnalysis(1, ordinal=True), answers)
    rows = np.repeat([[1, 1, 1, 1], [0, 0, np.nan, 0], [1, 0, 0, 1]], 25, axis=0)
    z, draws, grid = post.latent_draws(rows, 120), flat_draws(post), np.linspace(-6, 6, 1201)
    levels = np.empty((120, 3, 25))
    for number, kind in np.ndindex(120, 3):
        at, signs = {k: v[number] for k, v in draws.items()}, 2 * rows[25 * kind] - 1
        probits = (grid[:, None] * at["loadings"].T - at["thresholds"]) / at[
            "noise_variances"
        ] ** 0.5
        density = stats.norm.pdf(grid) * np.nanprod(ndtr(signs * probits), axis=1)
        cumulative = (density.cumsum() - density / 2) / density.sum()
        levels[number, kind] = np.interp(z[number].reshape(3, 25)[kind], grid, cumulative)
    for kind in range(3):
        assert_uniform(levels[:, kind])


def test_they_turn_with_the_loadings():
    post, rows = fitted("exploratory")
    turned = quietly(post.rotate, "none")
    z = turned.latent_draws(rows, 240, seed=1)
    assert_allclose(z.mean(axis=0), turned.transform(rows), atol=0.25)
    assert np.abs(z.mean(axis=0) - post.transform(rows)).max(axis=None) > 0.5
    assert_array_equal(z, turned.latent_draws(rows, 240, seed=1))


def test_a_mean_for_each_row_is_taken_draw_by_draw():
    model, rng = lt.FactorAnalysis(2), np.random.default_rng(0)
    draws = {name: x.to_numpy() for name, x in fitted("svi")[0].draws.items()}
    means = draws.pop("mean")[:, :, None] + rng.normal(size=(1, 120, *ROWS.shape)) * [*ROWS.std()]
    post = quietly(model.from_draws, draws, ROWS, mean=means)
    z, at = post.latent_draws(ROWS[7:9], 120), flat_draws(post)
    own = zip(z[:, 1], means[0, :, 8], at["loadings"], at["noise_variances"])
    row = ROWS.to_numpy()[8]
    assert_uniform([levels_of(z, row, mean, L, np.eye(2), noise)[2] for z, mean, L, noise in own])


def dense_memberships(at, row):
    seen, logs = ~np.isnan(row), []
    for c, mean in enumerate(at["means"]):
        if "loadings" in at:
            scatter = at["loadings"][c] @ at["loadings"][c].T + np.diag(at["noise_variances"][c])
        else:
            scatter = (
                at["scatters"][c] if "scatters" in at else np.eye(len(row)) * at["variances"][c]
            )
        law = stats.multivariate_t(mean[seen], scatter[seen][:, seen], at.get("tail_df", np.inf))
        logs.append(law.logpdf(row[seen]))
    return softmax(np.log(at["weights"]) + logs)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["spherical", "diagonal", "full", "factor_mixture"])
def test_each_labelling_is_conditional_on_its_own_draw(kind):
    post, table = fitted(kind)
    row = table.to_numpy()[np.abs(post.predict_proba(table)[0] - 0.5).argmin()]
    labels, draws = post.label_draws(np.tile(row, (400, 1)), 120), flat_draws(post)
    assert labels.shape == (120, 400) and labels.dtype.kind == "i"
    exact = [dense_memberships({k: v[i] for k, v in draws.items()}, row)[1] for i in range(120)]
    assert np.std(exact) > 0.05  # twice a share's error, so the draws of the parameters matter
    law, counts = stats.binom(400, exact), labels.sum(axis=1)
    assert_uniform(law.cdf(counts) - np.random.default_rng(0).random(120) * law.pmf(counts))


def test_a_mixtures_z_is_on_the_axes_of_its_drawn_label():
    post, table = fitted("factor_mixture")
    rows, draws, levels = table.to_numpy()[:10], flat_draws(post), []
    z, labels = post.latent_draws(rows, 120, seed=3), post.label_draws(rows, 120, seed=3)
    for number, i in np.ndindex(labels.shape):
        mean, loadings, noise = (
            draws[name][number, labels[number, i]]
            for name in ("means", "loadings", "noise_variances")
        )
        df = draws["tail_df"][number]
        levels.append(levels_of(z[number, i], rows[i], mean, loadings, np.eye(2), noise, df))
    assert_uniform(np.array(levels)[:, 2])


def test_what_a_model_lacks_is_refused_by_name():
    for kind in ("gaussian", "spherical"):
        with pytest.raises(ValueError, match="latent_draws needs factors"):
            fitted(kind)[0].latent_draws(ROWS)
    with pytest.raises(ValueError, match="label_draws needs a mixture"):
        fitted("pattern")[0].label_draws(ROWS)
    with pytest.raises(ValueError, match="n_draws must be"):
        fitted("pattern")[0].latent_draws(ROWS, 0)
    with pytest.raises(lt.DataError, match="Ask for fewer"):
        fitted("pattern")[0].latent_draws(np.zeros((10**5, 6)), 10**6)
