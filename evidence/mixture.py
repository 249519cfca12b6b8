"""Calibration of the mixture's samplers."""

from functools import partial

import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

import latentia as lt
from evidence.calibration import calibration, pooled, run

N, D, K = 60, 3, 2
GAPS = np.random.default_rng(0).random((N, D)) < 0.15
GAPS[GAPS.all(axis=1)] = False
STATED = lt.MixturePriors(
    weights=4.0,
    means=dist.Normal(0.0, 3.0),
    variances=dist.InverseGamma(4.0, 3.0),
    units="absolute",
)
# The default priors, for columns of mean 0 and variance 1 that are recorded in steps of `STEP`.
STEP = 1 / np.arange(13).std()
LEARNED = lt.MixturePriors(weights=4.0).scaled_to(STEP * np.tile(np.arange(-6, 7), (D, 1)).T)


def learned_scale(d, rng):
    """B (d, d) of the default prior, by rejection. For d = 1 it is the variances' rate."""
    while True:
        scale = np.atleast_2d(stats.wishart(d, np.eye(d) * (d + 4) / 8 / d).rvs(random_state=rng))
        # Each column given those after it.
        if np.linalg.cholesky(scale[::-1, ::-1]).diagonal().min() > STEP:
            return scale


def identified(rows, weights, means, variances):
    """Quantities that no relabelling changes. The last depends on the data, and is the keenest."""
    squares = np.nansum((rows[:, None] - means) ** 2 / variances[:, None], axis=2)
    cells = (~np.isnan(rows)).sum(axis=1, keepdims=True)
    fit = special.logsumexp(np.log(weights) - (squares + cells * np.log(variances)) / 2, axis=1)
    distance = np.linalg.norm(means[0] - means[1])
    return [
        weights.max(),
        weights @ means[:, 0],
        variances.min(),
        variances.max(),
        distance,
        fit.sum(),
    ]


def replicate(sampler, gaps, rng, learned=False):
    weights, means = rng.dirichlet(np.full(K, 4.0)), rng.normal(0, 2.5 if learned else 3, (K, D))
    shape, rate = (2.5, learned_scale(1, rng).item()) if learned else (4.0, 3.0)
    variances = stats.invgamma(shape, scale=rate).rvs(K, random_state=rng)
    labels = rng.choice(K, N, p=weights)
    rows = rng.normal(means[labels], np.sqrt(variances[labels, None]))
    if gaps:
        rows[GAPS] = np.nan
    model = lt.SphericalMixture(K, priors=LEARNED if learned else STATED)
    options = run(rng, 200, 6) if sampler == "gibbs" else run(rng, 200, 3, num_chains=1)
    drawn = pooled(model.fit_mcmc(rows, sampler=sampler, **options))
    draws = (drawn[name] for name in ("weights", "means", "variances"))
    of = partial(identified, rows)
    return np.array(of(weights, means, variances)), np.array(list(map(of, *draws)))


def calibration_of(sampler, gaps, learned=True):
    name, replications = ("Gibbs", 500) if sampler == "gibbs" else ("NUTS", 200)
    what = f"mixture{' with gaps' * gaps}{' under a stated prior' * (not learned)}, {name}"
    return [calibration(what, partial(replicate, sampler, gaps, learned=learned), replications)]


CASES = {
    "sbc-gibbs-mixture": partial(calibration_of, "gibbs", False, learned=False),
    "sbc-gibbs-mixture-gaps": partial(calibration_of, "gibbs", True),
    "sbc-nuts-mixture": partial(calibration_of, "nuts", False),
}
