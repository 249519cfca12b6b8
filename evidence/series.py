"""Calibration of the sampler of dynamic factor models, and the coverage of their intervals."""

import warnings
from functools import partial

import numpy as np
import numpyro.distributions as dist
from scipy import linalg, stats

import latentia as lt
from benchmarks.workloads import factor_data
from evidence.calibration import Check, calibration, pooled, run
from latentia.models import PooledLoadings

N, P, Q = 40, 5, 2
GAPS = np.random.default_rng(0).random((N, P)) < 0.1
GAPS[-2:, :2] = GAPS[N // 2] = True
_STEPS = 4


def simulate(loadings, noise, transition, autocorrelations, n, rng):
    """Both orders 1, row by row, with no code of latentia's."""
    (p, q), rows = loadings.shape, []
    root = np.linalg.cholesky(np.eye(q) - transition @ transition.T)
    z, e = rng.standard_normal(q), rng.standard_normal(p)
    for _ in range(n):
        rows.append(loadings @ z + np.sqrt(noise) * e)
        z = transition @ z + root @ rng.standard_normal(q)
        e = autocorrelations * e + np.sqrt(1 - autocorrelations**2) * rng.standard_normal(p)
    return np.array(rows)


def _quantities(loadings, noise, mean, transition, autocorrelations):
    """(..., 10), none of which rotation changes."""
    static, lagged = loadings @ loadings.mT, loadings @ transition @ loadings.mT
    parts = [static[..., 0, 0], static[..., 0, 1], lagged[..., 2, 3], lagged[..., 4, 4]]
    parts += [np.linalg.trace(transition), np.linalg.det(transition), noise[..., 1], mean[..., 2]]
    return np.stack([*parts, autocorrelations[..., 0], autocorrelations[..., 3]], axis=-1)


def replicate(rng):
    """The priors are the defaults in absolute units, drawn from by SciPy alone."""
    pool = stats.invwishart(Q + 2, np.eye(Q)).rvs(random_state=rng)
    loadings = 0.5 * rng.standard_normal((P, Q)) @ np.linalg.cholesky(pool).T
    left, values, right = linalg.svd(rng.standard_normal((Q, Q)))
    transition, autocorrelations = left * np.tanh(values) @ right, np.tanh(rng.standard_normal(P))
    noise, mean = rng.exponential(1.0, P), rng.normal(0, 10, P)
    rows = mean + simulate(loadings, noise, transition, autocorrelations, N, rng)
    priors = lt.FactorPriors(
        loadings=PooledLoadings(0.5),
        noise_variances=dist.Exponential(1.0),
        mean=dist.Normal(0.0, 10.0),
        units="absolute",
    )
    post = lt.DynamicFactorAnalysis(Q, noise_lags=1, rotation="none", priors=priors).fit_mcmc(
        np.where(GAPS, np.nan, rows), **run(rng, 80, 4, num_chains=11)
    )
    drawn = pooled(post)
    return _quantities(loadings, noise, mean, transition, autocorrelations), _quantities(
        *(drawn[name] for name in ("loadings", "noise_variances", "mean")),
        drawn["transition"][:, 0],
        drawn["noise_autocorrelations"][..., 0],
    )


def calibrated(replications=300):
    return [calibration("dynamic factor analysis with gaps", replicate, replications)]


def _covered(n, p, rng):
    """The shares of loadings, of transitions and of the forecasts' true laws in 90% intervals."""
    _, loadings, noise = factor_data(1, p, Q, rng.integers(2**31))
    transition, autocorrelations = np.array([[0.7, 0.1], [-0.2, 0.5]]), rng.uniform(-0.2, 0.5, p)
    rows = simulate(loadings, noise, transition, autocorrelations, n, rng)
    rows[rng.random(rows.shape) < 0.05] = rows[-1, :2] = np.nan
    model = lt.DynamicFactorAnalysis(Q, noise_lags=1)
    given = partial(model.with_parameters, noise_autocorrelations=autocorrelations)
    truth = given(loadings, noise, transition=transition).rotate("varimax")
    post = model.fit_mcmc(rows, num_chains=8, num_samples=60, num_warmup=60, progress=False)
    # The order and signs of factors are a convention.
    agreement = truth.loadings.to_numpy().T @ post.loadings.to_numpy()
    match = np.sign(agreement) * (np.abs(agreement) == np.abs(agreement).max(axis=0))
    wanted = {
        "loadings": truth.loadings.to_numpy() @ match,
        "transition": match.T @ truth.transition.to_numpy() @ match,
    }
    ends = {name: np.array(post.interval(name)) for name in wanted}
    shares = [((ends[k][0] < x) & (x < ends[k][1])).mean() for k, x in wanted.items()]
    future = truth.forecast(rows, _STEPS, n_draws=1)
    ends = np.array(post.forecast(rows, _STEPS, n_draws=1).interval(0.9))
    return [*shares, np.diff(stats.norm.cdf(ends, future.mean, future.sd), axis=0).mean()]


def coverage(replications=200, n=150, p=8):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        shares = np.array([_covered(n, p, x) for x in np.random.default_rng(0).spawn(replications)])
    errors = shares.std(axis=0) / np.sqrt(replications)
    names = "loadings", "transitions", f"forecasts 1 to {_STEPS} periods ahead"
    return [
        Check(
            f"Coverage of 90% intervals: dynamic {name}, {n} x {p} with gaps",
            f"{share:.1%} (Monte Carlo error {error:.1%}) over {replications} series",
            "87% to 93%",
            bool(0.87 <= share <= 0.93),
        )
        for name, share, error in zip(names, shares.mean(axis=0), errors)
    ]


CASES = {"series-calibration": calibrated, "series-coverage": coverage}
