"""What each plot draws, against values worked out another way."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import block_diag
from scipy.spatial.distance import pdist

import latentia as lt
from latentia import plots
from latentia.checks.findings import warning
from tests.plots.common import bars, cells, hollow, note, points, scatters, texts


def standardized(fit):
    return fit.loadings.to_numpy() / np.sqrt(np.diag(fit.covariance))[:, None]


def conditional(fit, row):
    """z given the observed cells of a row, by the p x p formula."""
    seen, phi = ~np.isnan(row), fit.factor_correlations.to_numpy()
    cross = phi @ fit.loadings.to_numpy()[seen].T
    gain = cross @ np.linalg.inv(fit.covariance.to_numpy()[np.ix_(seen, seen)])
    return gain @ (row - fit.mean.to_numpy())[seen], phi - gain @ cross.T


def share_inside(patch, draws):
    """The patch's own transform carries the unit circle to its outline."""
    return np.mean(np.hypot(*patch.get_patch_transform().inverted().transform(draws).T) <= 1)


def test_heat_map_cells_labels_and_scale(ml, hs):
    ax = plots.loadings(ml)
    assert_allclose(cells(ax), standardized(ml))
    assert texts(ax.get_yticklabels()) == list(hs)
    assert ax.images[0].get_clim() == (-1, 1)
    assert len(ax.texts) == 27
    for text in ax.texts:
        factor, column = text.get_position()
        assert float(text.get_text()) == pytest.approx(standardized(ml)[column, factor], abs=0.005)


def test_heat_map_in_large_units_writes_plain_numbers(given):
    ax = plots.loadings(given, standardized=False)
    assert texts(ax.texts) == ["1", "0.5", "215"]
    assert ax.images[0].get_clim() == (-215, 215)


def test_sorting_and_choosing_keep_names_with_their_cells(ml):
    ax = plots.loadings(ml, sort=True, factors=["F3", 0], max_columns=6, standardized=False)
    rows, columns = texts(ax.get_yticklabels()), texts(ax.get_xticklabels())
    assert (rows, columns) == (["x8", "x7", "x9", "x5", "x4", "x6"], ["F3", "F1"])
    assert_allclose(cells(ax), ml.loadings.loc[rows, columns])
    assert "6 strongest of 9" in note(ax)


def test_weak_factors_never_crowd_out_a_strong_column():
    # One factor has 30 strong columns, and 15 others have two faint ones each.
    loadings = block_diag(np.linspace(0.6, 0.8, 30)[:, None], *[[[0.2], [0.1]]] * 15)
    noise = 1 - (loadings**2).sum(axis=1)
    ax = plots.loadings(lt.FactorAnalysis(16).with_parameters(loadings, noise), max_columns=30)
    assert texts(ax.get_yticklabels()) == list(map(str, range(30)))
    assert "The others reach 0.20." in note(ax)


def test_fixed_zeros_are_blank(confirmatory):
    assert_array_equal(~np.isnan(cells(plots.loadings(confirmatory))), np.eye(3).repeat(3, axis=0))


def test_components_and_their_shares(pca, iris):
    values, vectors = np.linalg.eigh(iris.corr())
    assert_allclose(np.abs(cells(plots.loadings(pca))), np.abs(vectors[:, :0:-1]))
    each, cumulative = plots.scree(pca).lines
    assert_allclose(each.get_ydata(), 25 * values[:0:-1])
    assert_allclose(cumulative.get_ydata(), 25 * values[:0:-1].cumsum())


@pytest.mark.parametrize("unit_free", [True, False])
def test_posterior_intervals_are_quantiles_of_the_draws(posterior, unit_free):
    draws, noise = (posterior.draws[name].to_numpy() for name in ("loadings", "noise_variances"))
    if unit_free:
        draws = draws / np.sqrt((draws**2).sum(axis=-1) + noise)[..., None]
    ends = np.quantile(draws, [0.1, 0.9], axis=(0, 1)).T
    ax = plots.loading_intervals(posterior, prob=0.8, standardized=unit_free)
    assert_allclose(np.array(bars(ax))[..., 0], ends)
    assert_allclose(np.array(points(ax))[..., 0], draws.mean(axis=(0, 1)).T)
    assert_array_equal(np.array(points(ax))[..., 1].round(), [range(8)] * 2)
    across_zero = ends.prod(axis=-1) < 0
    assert 0 < across_zero.sum() < across_zero.size
    assert_array_equal([hollow(marks) for marks in scatters(ax)], across_zero)


def test_confidence_intervals_match_lavaan(confirmatory):
    ax = plots.loading_intervals(confirmatory, prob=0.95)
    estimates = [0.900, 0.498, 0.656, 0.990, 1.102, 0.917, 0.619, 0.731, 0.670]
    errors = [0.081, 0.077, 0.074, 0.057, 0.063, 0.054, 0.070, 0.066, 0.065]
    drawn = np.concatenate(bars(ax))
    assert_allclose(drawn[..., 0].T, stats.norm.interval(0.95, estimates, errors), atol=0.002)
    assert_allclose(drawn[:, 0, 1], range(9))


def test_scree_against_simulated_noise(hs, ml):
    rng = np.random.default_rng(0)
    noise = [np.linalg.eigvalsh(np.corrcoef(rng.normal(size=(9, 301)))) for _ in range(1000)]
    for source in (hs, ml, lt.Moments.from_covariance(hs.cov(), n_obs=301)):
        ax = plots.scree(source, max_factors=5)
        assert_allclose(ax.lines[0].get_ydata(), np.linalg.eigvalsh(hs.corr())[:3:-1])
        assert_allclose(ax.lines[1].get_ydata(), np.quantile(noise, 0.95, axis=0)[:3:-1], atol=0.03)
        assert note(ax) == "Parallel analysis suggests 3 factors. Showing the first 5 of 9."


def test_each_ellipse_holds_its_probability(confirmatory, hs):
    rows, rng = hs.to_numpy()[:3].copy(), np.random.default_rng(0)
    rows[1, :3] = np.nan
    data = pd.DataFrame(rows, columns=confirmatory.mean.index)
    ax = plots.scores(confirmatory, data, factors=[2, 0], prob=0.7)
    laws = [conditional(confirmatory, row) for row in rows]
    assert_allclose(points(ax)[0], [mean[[2, 0]] for mean, _ in laws])
    assert len(ax.patches) == 3
    for mean, covariance in laws:
        (ellipse,) = (patch for patch in ax.patches if np.allclose(patch.center, mean[[2, 0]]))
        draws = rng.multivariate_normal(mean, covariance, 100_000)[:, [2, 0]]
        assert share_inside(ellipse, draws) == pytest.approx(0.7, abs=0.005)
        # Of all regions with that probability, it is the one along a contour of the density.
        outline = ellipse.get_patch_transform().transform([(1, 0), (0, 1), (0.6, 0.8)])
        law = stats.multivariate_normal(mean[[2, 0]], covariance[np.ix_([2, 0], [2, 0])])
        assert np.ptp(law.logpdf(outline)) < 1e-8


def test_one_factor_has_bars_at_its_rank(given):
    row = np.array([1.0, 2.0, 100.0])
    ax = plots.scores(given, np.array([row, -row]), prob=0.5)
    mean, variance = (part.item() for part in conditional(given, row))
    assert_allclose(points(ax)[0], [[2, mean], [1, -mean]])
    (bar,) = (bar for bar in bars(ax)[0] if bar[0, 0] == 2)
    assert_allclose(bar[:, 1], stats.norm.interval(0.5, mean, np.sqrt(variance)))


def test_many_rows_are_sampled_and_the_plot_says_so(kernel_pca):
    ax = plots.scores(kernel_pca, max_rows=40)
    assert len(points(ax)[0]) == 40 and not ax.patches
    assert set(map(tuple, points(ax)[0])) <= set(map(tuple, kernel_pca.scores.to_numpy()))
    assert note(ax) == "Showing a random 40 of 150 rows."


def arrows(ax):
    """By name, without the stretch that the plot states."""
    stretch = float(re.search(r"times ([\d.]+)\.", note(ax))[1])
    return {t.get_text(): np.array(t.xy) / stretch for t in ax.texts[:-1] if t.get_text()}


@pytest.mark.parametrize("whiten", [False, True])
def test_a_biplot_multiplies_out_to_the_best_rank_two_table(iris, whiten):
    ax = plots.biplot(lt.PCA(2, whiten=whiten).fit(iris))
    u, s, vt = np.linalg.svd(iris - iris.mean(), full_matrices=False)
    tips = np.column_stack([arrows(ax)[name] for name in iris])
    assert_allclose(points(ax)[0] @ tips, u[:, :2] * s[:2] @ vt[:2], atol=1e-9)


def test_a_biplot_leaves_out_columns_held_at_zero(confirmatory):
    found = arrows(plots.biplot(confirmatory))
    assert list(found) == list(confirmatory.mean.index[:6])
    assert_allclose(list(found.values()), standardized(confirmatory)[:6, :2])


def test_clusters_keep_their_distances_members_and_probability(mixture, blobs):
    ax, rng = plots.clusters(mixture, prob=0.8), np.random.default_rng(0)
    centres = np.array([circle.center for circle in ax.patches])
    assert_allclose(pdist(centres), pdist(mixture.means), rtol=1e-6)
    for k, (circle, drawn) in enumerate(zip(ax.patches, points(ax), strict=True)):
        assert len(drawn) == (mixture.predict(blobs) == k).sum()
        assert_allclose(drawn.mean(axis=0), circle.center, atol=1e-3)
        draws = rng.normal(circle.center, np.sqrt(mixture.variances[k]), (100_000, 2))
        assert share_inside(circle, draws) == pytest.approx(0.8, abs=0.005)
    shares = sorted(label.split()[1] for label in texts(ax.get_legend().get_texts()))
    assert shares == ["(20.0%)", "(30.0%)", "(50.0%)"]


def test_one_column_is_drawn_as_densities():
    fit = lt.SphericalMixture(2).with_parameters(
        weights=[0.3, 0.7], means=[[0.0], [5.0]], variances=[1.0, 4.0]
    )
    for line, weight, mean, sd in zip(
        plots.clusters(fit).lines, [0.3, 0.7], [0, 5], [1, 2], strict=True
    ):
        assert_allclose(line.get_ydata(), weight * stats.norm.pdf(line.get_xdata(), mean, sd))


def test_spectral_clusters_in_the_embedding_and_in_the_data(spectral, pair):
    for data, table in ((None, spectral.embedding), (pair, pair)):
        ax = plots.clusters(spectral, data)
        ax.figure.canvas.draw()
        assert len(points(ax)) == 2
        for k, drawn in enumerate(points(ax)):
            assert_allclose(drawn, table[spectral.labels == k])
            number = ax.texts[k].get_bbox_patch().get_window_extent()
            assert not number.count_contains(ax.transData.transform(drawn))


def test_residual_correlations(ml, hs):
    def expected(sample):
        sds = np.sqrt(np.diag(sample))
        return (sample - ml.covariance) / np.outer(sds, sds)

    half = hs[:150]
    for data, rows in ((None, hs), (half[half.columns[::-1]], half)):
        ax = plots.residual_correlations(ml, data)
        table = expected(rows.cov(ddof=0)).where(np.tri(9, k=-1, dtype=bool))
        shown = table.loc[texts(ax.get_yticklabels()), texts(ax.get_xticklabels())]
        assert_allclose(cells(ax), shown, atol=1e-12)
        assert shown.count().sum() == 36
    largest = table.abs().stack().idxmax()
    ax = plots.residual_correlations(ml, half, max_columns=2)
    assert (*texts(ax.get_yticklabels()), *texts(ax.get_xticklabels())) == largest


def test_columns_never_seen_together_have_no_residual(ml, hs):
    data = hs.astype(float)
    data.iloc[:150, 0] = data.iloc[150:, 1] = np.nan
    drawn = cells(plots.residual_correlations(ml, data))
    assert np.isnan(drawn[0, 0]) and np.isfinite(drawn).sum() == 35


def test_comparison_by_bic_and_on_held_out_rows(ml, hs):
    diagonal = lt.DiagonalGaussian().fit_ml(hs)
    fits = {
        "$none^$": replace(diagonal, findings=[warning("remark", "data", "Beware.")]),
        "three": ml,
    }
    ax = plots.comparison(lt.compare(fits))
    ax.figure.canvas.draw()
    assert texts(ax.get_yticklabels()) == ["three", "$none^$"]
    assert_allclose(points(ax)[0], [[0, 0], [diagonal.bic - ml.bic, 1]])
    assert_array_equal(hollow(scatters(ax)[0]), [False, True])

    gaps = ml.score_samples(hs[:50]) - diagonal.score_samples(hs[:50])
    ax = plots.comparison(lt.compare(fits, test=hs[:50]))
    reach = 2 * np.sqrt(50) * gaps.std(ddof=0)
    assert_allclose(bars(ax)[0][1, :, 0], [gaps.sum() - reach, gaps.sum() + reach])


def test_comparison_of_counts(hs):
    selection = lt.select(lt.FactorAnalysis, hs, range(1, 5))
    ax = plots.comparison(selection)
    bic = np.array([selection.fits[k].bic for k in range(1, 5)])
    assert_allclose(ax.lines[0].get_xydata(), np.c_[1:5, bic - bic.min()], atol=1e-9)
    assert_array_equal(ax.lines[-1].get_xdata(), [3, 3])


def test_svi_loss_is_not_flattened_by_its_first_steps(variational):
    losses = np.r_[1e6, 1e5, 100 + np.sin(np.arange(123))]
    ax = plots.svi_loss(replace(variational, losses=losses, _settled=False))
    assert_allclose(ax.lines[0].get_xydata(), np.c_[1:126, losses])
    assert_allclose(ax.lines[1].get_ydata()[2:-2], np.convolve(losses, np.ones(5) / 5, "valid"))
    assert ax.get_ylim()[0] < 99 < 101 < ax.get_ylim()[1] < 120
    assert note(ax) == "SVI did NOT converge. Above the top of the plot: 2 steps."
