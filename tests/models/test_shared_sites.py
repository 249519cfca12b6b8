"""One run of expectation propagation for all draws, beside dense quadrature under each draw."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from latentia.data.columns import Columns
from latentia.data.items import Items
from latentia.models.ordinal.cuts import edges_of
from latentia.models.ordinal.propagation import Cells
from latentia.results.ordinal.conditionals import ItemConditionals

DRAWS, ROWS = 60, 40


def posterior(sizes, spread, seed=0):
    """Draws of two factors, each turned at random, and rows with gaps from the first draw."""
    rng, sizes = np.random.default_rng(seed), np.array(sizes)
    p, owners = len(sizes), np.repeat(range(len(sizes)), (sizes - 1).clip(0))

    def about(centre):
        return centre + spread * rng.standard_normal((DRAWS, *centre.shape))

    gaps = np.exp(2 * about(np.zeros(len(owners)))) / 2
    cuts = [gaps[:, owners == j].cumsum(axis=1) - sizes[j] / 4 for j in range(p)]
    draws = {
        "loadings": about(rng.uniform(-0.6, 0.6, (p, 2))) @ stats.ortho_group.rvs(2, DRAWS, rng),
        "noise_variances": np.exp(2 * about(rng.uniform(-0.4, -0.1, p))),
        "mean": about(np.where(sizes, 0, 50.0)),
        "thresholds": np.hstack(cuts),
    }
    mean, loadings, noise = (draws[x][0] for x in ("mean", "loadings", "noise_variances"))
    rows = rng.multivariate_normal(mean, loadings @ loadings.T + np.diag(noise), ROWS)
    for j in np.flatnonzero(sizes):
        rows[:, j] = np.searchsorted(cuts[j][0], rows[:, j])
    rows[rng.random(rows.shape) < 0.1] = np.nan
    rows[-1], rows[-2] = rows[0], np.nan
    numbers = tuple(tuple(map(float, range(size))) for size in sizes)
    return draws, Items(Columns(tuple(range(p)), False), numbers, {}), rows


def by_quadrature(draws, sizes, rows):
    """Log densities (draw, n), and the factors' means (n, 2) averaged over the draws."""
    line, weights = hermegauss(25)
    nodes = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    heights = np.log(np.outer(weights, weights).ravel() / (2 * np.pi)) + np.zeros((DRAWS, ROWS, 1))
    fitted = draws["mean"][..., None] + draws["loadings"] @ nodes.T
    edges, sds = edges_of(draws["thresholds"], sizes), np.sqrt(draws["noise_variances"])
    for j, size in enumerate(sizes):
        seen = ~np.isnan(rows[:, j])
        law = stats.norm(fitted[:, j, None], sds[:, j, None, None])
        if size:
            chances = np.diff(law.cdf(edges[:, j, : size + 1, None]), axis=1).clip(1e-300)
            heights[:, seen] += np.log(chances)[:, rows[seen, j].astype(int)]
        else:
            heights[:, seen] += law.logpdf(rows[seen, j, None])
    logs = logsumexp(heights, axis=-1)
    return logs, (np.exp(heights - logs[..., None]) @ nodes).mean(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[6] * 10, [2] * 10, [0, 3, 2, 5, 0, 4, 2, 7]], ids=str)
@pytest.mark.parametrize("spread", [0.02, 0.06, 0.15])
def test_draws_are_scored_well_however_wide_the_posterior(sizes, spread):
    draws, items, rows = posterior(sizes, spread)
    given = ItemConditionals(draws, items)
    logs, means = by_quadrature(draws, items.sizes, rows)
    found = given.log_densities(rows)
    assert np.abs(found - logs).mean() < 0.003
    assert_allclose(found, logs, atol=0.025)
    assert_allclose(given.scores(rows), means, atol=0.01)
    # Nearly all of that error is expectation propagation's own.
    settled = Cells.of(given._rows(rows), given.at, items.sizes).settled(tolerance=1e-4)
    assert np.abs(found - settled.log_densities).mean() < 0.001
    assert abs(np.mean(found - settled.log_densities)) < 2e-4


def test_covariances_are_those_of_each_draws_own_sites():
    draws, items, rows = posterior([5, 2, 0, 4] * 2, 0.02)
    given = ItemConditionals(draws, items)
    means, covariances = Cells.of(given._rows(rows), given.at, items.sizes).settled().moments()
    centred = means - means.mean(axis=0)
    total = (covariances + centred[..., None] * centred[..., None, :]).mean(axis=0)
    assert_allclose(given.latent_moments(rows)[:, 1:], total, atol=0.003)


@pytest.mark.parametrize(("spread", "least", "most"), [(0.02, 0, 0.5), (0.15, 1, 5)])
def test_the_measured_error_sets_the_effort(spread, least, most, monkeypatch):
    draws, items, rows = posterior([5] * 10, spread)
    step, cells = Cells.step, []

    def counted(self, *arguments):
        cells.append(self.lower.size)
        return step(self, *arguments)

    monkeypatch.setattr(Cells, "step", counted)
    many = {name: np.concatenate([values] * 5) for name, values in draws.items()}
    ItemConditionals(many, items).log_densities(rows)
    assert least < sum(cells) / (5 * DRAWS * rows.size) < most
