"""Calibration of the sampler of series with volatility."""

import numpy as np
import numpyro.distributions as dist
from scipy import stats

import latentia as lt
from evidence.calibration import calibration, pooled, run
from latentia.models import PooledLoadings

N, P = 60, 4
PRIORS = lt.FactorPriors(
    loadings=PooledLoadings(0.5),
    noise_variances=dist.Gamma(4.0, 4.0),
    mean=dist.Normal(0.0, 10.0),
    units="absolute",
)


def simulated(n, loadings, noise, weights, df, rng):
    """Rows (n, p) with mean 0."""
    (baseline, shock, memory), p = weights, len(noise)
    root = np.linalg.cholesky(loadings @ loadings.T + np.diag(noise))
    rows, scale = np.empty((n, p)), 1.0
    for time in range(n):
        white = rng.normal(size=p) / (1 if df == np.inf else np.sqrt(rng.gamma(df / 2, 2 / df)))
        rows[time] = np.sqrt(scale) * root @ white
        weight = 1 if df == np.inf else (df + p) / (df + white @ white)
        scale = baseline + shock * weight * scale * (white @ white) / p + memory * scale
    return rows


def _quantities(loadings, noise, mean, weights, df):
    common = (loadings @ loadings.mT)[..., 0, :2]
    return np.concatenate([common, noise[..., :1], mean[..., :1], weights, df[..., None]], axis=-1)


def replicate(rng):
    """The parameters and the rows are drawn with no code of latentia's."""
    loadings = 0.5 * rng.standard_normal((P, 1)) * np.sqrt(stats.invwishart(3, 1).rvs(1, rng))
    noise, mean = rng.gamma(4, 1 / 4, P), rng.normal(0, 10, P)
    weights, df = rng.dirichlet(np.ones(3)), 2 + rng.gamma(2, 10)
    model = lt.DynamicFactorAnalysis(1, lags=0, tails="student", volatility=True, priors=PRIORS)
    post = model.fit_mcmc(
        mean + simulated(N, loadings, noise, weights, df, rng), **run(rng, 40, 3, num_chains=3)
    )
    names = "loadings", "noise_variances", "mean", "volatility_weights", "tail_df"
    drawn = (pooled(post)[name] for name in names)
    return _quantities(loadings, noise, mean, weights, np.array(df)), _quantities(*drawn)


def calibrated(replications=200):
    return [calibration("Student rows with volatility", replicate, replications)]


CASES = {"volatility-calibration": calibrated}
