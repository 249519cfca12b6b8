"""Calibration of the Gibbs sampler for ordinal items, and the error of its integrals."""

import warnings
from functools import partial

import numpy as np
import numpyro.distributions as dist
from scipy import stats

import latentia as lt
from benchmarks.workloads import bfi
from evidence.calibration import DRAWS, Check, calibration, run
from latentia.models import PooledLoadings
from tests.dense.ordinal import Truth, log_densities

N, P, Q = 60, 6, 2
PATTERN = np.kron(np.eye(Q), np.ones((3, 1)))
GAPS = np.random.default_rng(0).random((N, P)) < 0.1
# What it is, each column's number of categories, and whether the model is confirmatory.
TABLES = {
    "binary": ("binary items, confirmatory", np.full(P, 2), True),
    "five": ("five-point items, exploratory", np.full(P, 5), False),
    "mixed": ("items among continuous columns, exploratory", np.array([2, 0, 5, 3, 0, 4]), False),
}


def simulate(sizes, confirmatory, rng):
    """Parameters from the prior, by SciPy alone, and a table from them."""
    loadings = rng.standard_normal((P, Q))
    if confirmatory:
        correlation = rng.uniform(-1, 1)
        loadings = loadings * PATTERN @ np.linalg.cholesky([[1, correlation], [correlation, 1]])
    else:
        pool = stats.invwishart(Q + 2, np.eye(Q)).rvs(random_state=rng)
        loadings = loadings @ np.linalg.cholesky(pool).T
    noise = np.where(sizes, 1.0, rng.exponential(1.0, P))
    mean = np.where(sizes, 0.0, rng.normal(0, 10, P))
    cuts = [np.sort(rng.normal(0, 2, max(k - 1, 0))) for k in sizes]
    rows = mean + rng.normal(size=(N, Q)) @ loadings.T + rng.normal(size=(N, P)) * noise**0.5
    for j in np.flatnonzero(sizes):
        rows[:, j] = np.searchsorted(cuts[j], rows[:, j])
    sd = np.where(sizes, np.sqrt((loadings**2).sum(axis=1) + noise), 1.0)
    truth = Truth(mean, loadings / sd[:, None], noise / sd**2, [t / s for t, s in zip(cuts, sd)])
    return truth, np.where(GAPS, np.nan, rows)


def identified(rows, at):
    common = at.loadings @ at.loadings.T
    found = [at.noise[0], at.noise[1], common[0, 1], common[2, 5], at.cuts[0][0], at.cuts[-1][-1]]
    return [*found, at.mean[1] + at.cuts[2][0], log_densities(rows, at, nodes=25).sum()]


def replicate(sizes, confirmatory, rng):
    # A fit knows only the categories that it sees. Choosing tables by that keeps ranks uniform.
    seen = np.full(P, -1)
    while ((seen != sizes) & (sizes > 0)).any():
        truth, rows = simulate(sizes, confirmatory, rng)
        seen = np.array([len(np.unique(own[~np.isnan(own)])) for own in rows.T])
    priors = {"loadings": dist.Normal(0.0, 1.0) if confirmatory else PooledLoadings(1.0)}
    if not sizes.all():
        priors |= {"mean": dist.Normal(0.0, 10.0), "noise_variances": dist.Exponential(1.0)}
    shape = {"factors": {"a": [0, 1, 2], "b": [3, 4, 5]}} if confirmatory else {"n_factors": Q}
    model = lt.FactorAnalysis(
        **shape,
        rotation="none",
        ordinal=np.flatnonzero(sizes).tolist(),
        priors=lt.FactorPriors(**priors, units="absolute"),
    )
    post = model.fit_mcmc(rows, "gibbs", **run(rng, 1_000, 60))
    found = [identified(rows, Truth.of(post, draw)) for draw in range(DRAWS)]
    return np.array(identified(rows, truth)), np.array(found)


def calibration_of(what, *table):
    return [calibration(f"{what}, with gaps, Gibbs", partial(replicate, *table), 200)]


def further_binary():
    what, *table = TABLES["binary"]
    what = f"{what}, with gaps, Gibbs, on further tables"
    return [calibration(what, partial(replicate, *table), 400, seed=1)]


def integrals():
    """Expectation propagation beside SciPy's quasi-Monte Carlo over each row's rectangle."""
    warnings.simplefilter("ignore", lt.LatentiaWarning)
    rows = bfi().dropna().iloc[:100]
    fit = lt.FactorAnalysis(5, ordinal=True).fit_wls(bfi())
    edges = np.pad(fit.thresholds, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    law = stats.multivariate_normal(cov=fit.covariance, seed=0, maxpts=200_000, abseps=0)
    places = np.arange(len(edges))
    exact = [
        np.log(law.cdf(edges[places, row], lower_limit=edges[places, row - 1]))
        for row in rows.to_numpy(int)
    ]
    errors = np.abs(fit.score_samples(rows) - exact)
    result = f"{errors.mean():.4f} on average, {errors.max():.4f} at most"
    what = "The error in a row's log probability, for 100 rows of bfi under five ordinal factors"
    return [Check(what, result, "under 0.02", bool(errors.max() < 0.02))]


CASES = {
    **{f"sbc-ordinal-{name}": partial(calibration_of, *table) for name, table in TABLES.items()},
    "sbc-ordinal-binary-further": further_binary,
    "ordinal-integrals": integrals,
}
